//go:build e2e

package controlplane_test

import (
	"context"
	"encoding/binary"
	"errors"
	"os"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/platter-csi/platter/internal/kube"
	"github.com/platter-csi/platter/pkg/cloud"
	"github.com/platter-csi/platter/pkg/emulator"
	"github.com/platter-csi/platter/test/e2e/cluster"
)

// workloads has each test's workload, by namespace.
var workloads sync.Map

// kubelets start and stop the pods of NodeA1 and NodeB1. A pod writes to its disks as its first and its last act.
type kubelets struct {
	// mounts has the disk of each claim of each running pod.
	mounts map[types.UID]map[string]string
}

func runKubelets(ctx context.Context) {
	k := kubelets{mounts: map[types.UID]map[string]string{}}
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		var pods corev1.PodList
		_ = c.Client.List(ctx, &pods) // every failure here is followed by another round
		for i := range pods.Items {
			pod := &pods.Items[i]
			found, _ := workloads.Load(pod.Namespace)
			w, _ := found.(*workload)
			zone := map[string]string{cluster.NodeA1: cluster.ZoneA, cluster.NodeB1: cluster.ZoneB}[pod.Spec.NodeName]
			switch {
			case w == nil || zone == "":
			case pod.DeletionTimestamp != nil:
				k.stop(ctx, w, pod)
			case pod.Status.Phase == corev1.PodPending && !w.frozen.Load():
				_ = k.start(ctx, w, pod, instanceOf(pod.Spec.NodeName, zone))
			}
		}
	}, 200*time.Millisecond)
}

func (k kubelets) start(ctx context.Context, w *workload, pod *corev1.Pod, instance string) error {
	if k.mounts[pod.UID] == nil {
		k.mounts[pod.UID] = map[string]string{}
	}
	for _, name := range kube.ClaimNames(pod) {
		if k.mounts[pod.UID][name] != "" {
			continue
		}
		disk, err := diskFor(ctx, pod.Namespace, name)
		if err == nil {
			err = gce.AttachDisk(disk.String(), instance, disk.DeviceName())
		}
		if err != nil {
			return err
		}
		k.mounts[pod.UID][name] = disk.String()
		w.write(name, disk.String())
	}
	pod.Status.Phase, pod.Status.Conditions = corev1.PodRunning, []corev1.PodCondition{{
		Type: corev1.PodReady, Status: corev1.ConditionTrue,
	}}
	return c.Client.Status().Update(ctx, pod)
}

func diskFor(ctx context.Context, namespace, name string) (cloud.DiskID, error) {
	var claim corev1.PersistentVolumeClaim
	var volume corev1.PersistentVolume
	err := c.Client.Get(ctx, client.ObjectKey{Namespace: namespace, Name: name}, &claim)
	if err != nil || claim.DeletionTimestamp != nil || claim.Status.Phase != corev1.ClaimBound {
		return cloud.DiskID{}, errors.New("the claim cannot be used")
	}
	err = c.Client.Get(ctx, client.ObjectKey{Name: claim.Spec.VolumeName}, &volume)
	id, _ := kube.DiskID(&volume)
	id.Project = emulator.DefaultProject
	return id, err
}

func (k kubelets) stop(ctx context.Context, w *workload, pod *corev1.Pod) {
	for claim, disk := range k.mounts[pod.UID] {
		w.write(claim, disk)
		_ = gce.DetachDisk(disk) // a test may have deleted it
	}
	delete(k.mounts, pod.UID)
	_ = c.Client.Delete(ctx, pod, client.GracePeriodSeconds(0), client.Preconditions{UID: &pod.UID})
}

// bump raises the counter at the start of a disk, and returns what it was.
func bump(disk string) (was uint64, err error) {
	path, err := gce.DiskFile(disk)
	if err != nil {
		return 0, err
	}
	file, err := os.OpenFile(path, os.O_RDWR, 0)
	if err != nil {
		return 0, err
	}
	defer file.Close()
	if err := binary.Read(file, binary.BigEndian, &was); err != nil {
		return 0, err
	}
	_, err = file.WriteAt(binary.BigEndian.AppendUint64(nil, was+1), 0)
	return was, err
}
