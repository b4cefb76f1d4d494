//go:build e2e

package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"slices"
	"sync"

	"github.com/container-storage-interface/spec/lib/go/csi"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	corelisters "k8s.io/client-go/listers/core/v1"
	storagelisters "k8s.io/client-go/listers/storage/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// nodeIDAnnotation keeps the node's ID for a detach after the node has been deleted.
const nodeIDAnnotation = "csi.alpha.kubernetes.io/node-id"

type queue = workqueue.TypedRateLimitingInterface[string]

type attacher struct {
	kube   kubernetes.Interface
	driver driver

	informers   informers.SharedInformerFactory
	attachments storagelisters.VolumeAttachmentLister
	volumes     corelisters.PersistentVolumeLister
	nodes       storagelisters.CSINodeLister

	attachmentQueue, volumeQueue queue
	// disputed holds the names of the attachments that ListVolumes contradicts.
	disputed sync.Map
}

func newAttacher(kube kubernetes.Interface, d driver) *attacher {
	newQueue := func() queue {
		backOff := workqueue.NewTypedItemExponentialFailureRateLimiter[string](*retryStart, *retryMax)
		return workqueue.NewTypedRateLimitingQueue(backOff)
	}
	factory := informers.NewSharedInformerFactory(kube, 0)
	return &attacher{
		kube: kube, driver: d, informers: factory,
		attachments:     factory.Storage().V1().VolumeAttachments().Lister(),
		volumes:         factory.Core().V1().PersistentVolumes().Lister(),
		nodes:           factory.Storage().V1().CSINodes().Lister(),
		attachmentQueue: newQueue(), volumeQueue: newQueue(),
	}
}

func (a *attacher) run(ctx context.Context) {
	if err := a.watch(); err != nil {
		log.Fatal(err)
	}
	a.informers.Start(ctx.Done())
	a.informers.WaitForCacheSync(ctx.Done())
	for range *workers {
		go work(ctx, a.attachmentQueue, a.syncAttachment)
		go work(ctx, a.volumeQueue, a.releaseVolume)
	}
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		if err := a.reconcile(ctx); err != nil {
			log.Printf("compare with ListVolumes: %v", err)
		}
	}, *reconcileSync)
}

func (a *attacher) watch() error {
	_, err := a.informers.Storage().V1().VolumeAttachments().Informer().AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc: func(object any) { a.attachmentQueue.Add(object.(*storagev1.VolumeAttachment).Name) },
		// Its own writes must not bring an attachment back, or a failing one would skip its pause.
		UpdateFunc: func(before, after any) {
			va := after.(*storagev1.VolumeAttachment)
			if !va.DeletionTimestamp.Equal(before.(*storagev1.VolumeAttachment).DeletionTimestamp) {
				a.attachmentQueue.Add(va.Name)
			}
		},
		DeleteFunc: func(object any) {
			if va, ok := object.(*storagev1.VolumeAttachment); ok && va.Spec.Source.PersistentVolumeName != nil {
				a.volumeQueue.Add(*va.Spec.Source.PersistentVolumeName)
			}
		},
	})
	addVolume := func(object any) { a.volumeQueue.Add(object.(*corev1.PersistentVolume).Name) }
	_, volumeErr := a.informers.Core().V1().PersistentVolumes().Informer().AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc:    addVolume,
		UpdateFunc: func(_, after any) { addVolume(after) },
	})
	return errors.Join(err, volumeErr)
}

// work retries every failure, whatever its code, with a pause that doubles.
func work(ctx context.Context, q queue, sync func(context.Context, string) error) {
	for {
		name, _ := q.Get()
		if err := sync(ctx, name); err != nil {
			log.Printf("%s: %v", name, err)
			q.AddRateLimited(name)
		} else {
			q.Forget(name)
		}
		q.Done(name)
	}
}

func (a *attacher) syncAttachment(ctx context.Context, name string) error {
	va, err := a.attachments.Get(name)
	if err != nil || va.Spec.Attacher != a.driver.name {
		return client.IgnoreNotFound(err)
	}
	va = va.DeepCopy()
	if va.DeletionTimestamp != nil {
		if err = a.detach(ctx, va); err != nil {
			return errors.Join(err, a.patchAttachment(ctx, va, func() { va.Status.DetachError = volumeError(err) }, "status"))
		}
		return nil
	}
	if _, disputed := a.disputed.Load(name); va.Status.Attached && !disputed {
		return nil
	}
	publishContext, err := a.attach(ctx, va)
	if err != nil {
		return errors.Join(err, a.patchAttachment(ctx, va, func() { va.Status.AttachError = volumeError(err) }, "status"))
	}
	a.disputed.Delete(name)
	return a.patchAttachment(ctx, va, func() {
		va.Status = storagev1.VolumeAttachmentStatus{Attached: true, AttachmentMetadata: publishContext}
	}, "status")
}

// attach sets both finalizers before it calls the driver, so that an attach
// whose outcome is unknown is always followed by a detach.
func (a *attacher) attach(
	ctx context.Context, va *storagev1.VolumeAttachment,
) (publishContext map[string]string, err error) {
	if err := a.holdVolume(ctx, va); err != nil {
		return nil, err
	}
	request, err := a.publishRequest(va)
	if err != nil {
		return nil, err
	}
	err = a.patchAttachment(ctx, va, func() {
		metav1.SetMetaDataAnnotation(&va.ObjectMeta, nodeIDAnnotation, request.NodeId)
		va.Finalizers = append(a.withoutFinalizer(va.Finalizers), a.driver.finalizer())
	})
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, *timeout)
	defer cancel()
	response, err := a.driver.ControllerPublishVolume(ctx, request)
	return response.GetPublishContext(), err
}

func (a *attacher) detach(ctx context.Context, va *storagev1.VolumeAttachment) error {
	if !slices.Contains(va.Finalizers, a.driver.finalizer()) {
		return nil
	}
	request, err := a.publishRequest(va)
	if err != nil {
		return err
	}
	call, cancel := context.WithTimeout(ctx, *timeout)
	defer cancel()
	_, err = a.driver.ControllerUnpublishVolume(call, &csi.ControllerUnpublishVolumeRequest{
		VolumeId: request.VolumeId, NodeId: request.NodeId,
	})
	if err != nil {
		return err
	}
	a.disputed.Delete(va.Name)
	if err := a.patchAttachment(ctx, va, func() { va.Status = storagev1.VolumeAttachmentStatus{} }, "status"); err != nil {
		return err
	}
	return a.patchAttachment(ctx, va, func() { va.Finalizers = a.withoutFinalizer(va.Finalizers) })
}

// holdVolume keeps the PersistentVolume, which a detach needs, for as long as it has attachments.
func (a *attacher) holdVolume(ctx context.Context, va *storagev1.VolumeAttachment) error {
	if va.Spec.Source.PersistentVolumeName == nil {
		return nil
	}
	pv, err := a.volumes.Get(*va.Spec.Source.PersistentVolumeName)
	switch {
	case err != nil:
		return err
	case pv.DeletionTimestamp != nil:
		return fmt.Errorf("PersistentVolume %q is marked for deletion", pv.Name)
	case slices.Contains(pv.Finalizers, a.driver.finalizer()):
		return nil
	}
	return a.setFinalizers(ctx, pv, append(slices.Clone(pv.Finalizers), a.driver.finalizer()))
}

func (a *attacher) releaseVolume(ctx context.Context, name string) error {
	pv, err := a.volumes.Get(name)
	if err != nil || pv.DeletionTimestamp == nil || !slices.Contains(pv.Finalizers, a.driver.finalizer()) {
		return client.IgnoreNotFound(err)
	}
	attachments, err := a.attachments.List(labels.Everything())
	if err != nil || slices.ContainsFunc(attachments, func(va *storagev1.VolumeAttachment) bool {
		return va.Spec.Source.PersistentVolumeName != nil && *va.Spec.Source.PersistentVolumeName == name
	}) {
		return err
	}
	return a.setFinalizers(ctx, pv, a.withoutFinalizer(pv.Finalizers))
}

func (a *attacher) withoutFinalizer(finalizers []string) []string {
	return slices.DeleteFunc(slices.Clone(finalizers), func(f string) bool { return f == a.driver.finalizer() })
}

func (a *attacher) setFinalizers(ctx context.Context, pv *corev1.PersistentVolume, finalizers []string) error {
	changed := pv.DeepCopy()
	changed.Finalizers = finalizers
	patch, err := client.StrategicMergeFrom(pv).Data(changed)
	if err != nil {
		return err
	}
	volumes := a.kube.CoreV1().PersistentVolumes()
	_, err = volumes.Patch(ctx, pv.Name, types.StrategicMergePatchType, patch, metav1.PatchOptions{})
	return err
}

func (a *attacher) patchAttachment(
	ctx context.Context, va *storagev1.VolumeAttachment, change func(), subresource ...string,
) error {
	before := va.DeepCopy()
	change()
	patch, err := client.MergeFrom(before).Data(va)
	if err != nil {
		return err
	}
	attachments := a.kube.StorageV1().VolumeAttachments()
	_, err = attachments.Patch(ctx, va.Name, types.MergePatchType, patch, metav1.PatchOptions{}, subresource...)
	return err
}

func volumeError(err error) *storagev1.VolumeError {
	return &storagev1.VolumeError{Time: metav1.Now(), Message: fmt.Sprintf("%.1000s", err)}
}
