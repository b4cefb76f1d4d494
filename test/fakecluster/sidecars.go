package fakecluster

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	volumehelper "k8s.io/component-helpers/storage/volume"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
)

const (
	callTimeout = 250 * time.Second
	// retryPause stands in for the sidecars' pause, which doubles from one second to five minutes.
	retryPause           = 20 * time.Second
	provisionerFinalizer = "external-provisioner.volume.kubernetes.io/finalizer"
)

type callKey struct {
	sidecar string
	object  types.UID
}

// call sends one CSI request in the background, unless the sidecar has one for the object already.
// It runs done under the lock. After a failure, the object is looked at again when a pause has passed.
func call[Request, Reply any](
	c *Cluster, sidecar string, object client.Object,
	request Request, send func(context.Context, Request) (Reply, error), done func(Reply, error),
) {
	key := callKey{sidecar, object.GetUID()}
	if c.calls[key] {
		return
	}
	c.calls[key] = true
	c.running.Go(func() {
		ctx, cancel := context.WithTimeout(c.ctx, callTimeout)
		defer cancel()
		reply, err := send(ctx, request)
		c.mu.Lock()
		done(reply, err)
		c.mu.Unlock()
		if err != nil {
			sleep(c.ctx, retryPause)
		}
		c.mu.Lock()
		defer c.mu.Unlock()
		delete(c.calls, key)
		c.notify()
	})
}

func capability() *csi.VolumeCapability {
	return &csi.VolumeCapability{
		AccessType: &csi.VolumeCapability_Mount{Mount: &csi.VolumeCapability_MountVolume{}},
		AccessMode: &csi.VolumeCapability_AccessMode{Mode: csi.VolumeCapability_AccessMode_SINGLE_NODE_WRITER},
	}
}

// syncSidecars follows the provisioner, the resizer and the attacher. Every volume is a filesystem with one writer.
func (c *Cluster) syncSidecars() {
	for _, pvc := range all[*corev1.PersistentVolumeClaim](c) {
		if pv := c.boundPV(pvc.Namespace, pvc.Name); pv != nil {
			c.expand(pvc, pv)
			c.modify(pvc, pv)
		} else if pvc.Spec.VolumeName == "" && pvc.Annotations[volumehelper.AnnStorageProvisioner] == driverName {
			c.provision(pvc)
		}
	}
	for _, pv := range all[*corev1.PersistentVolume](c) {
		c.reclaim(pv)
	}
	c.syncAttacher()
}

// zonesFor lists the zones that have nodes and that the class's allowedTopologies allow.
func (c *Cluster) zonesFor(class *storagev1.StorageClass) (zones []string) {
	var allowed []string
	for _, term := range class.AllowedTopologies {
		for _, expression := range term.MatchLabelExpressions {
			allowed = append(allowed, expression.Values...)
		}
	}
	for _, node := range all[*corev1.Node](c) {
		if zone := node.Labels[zoneKey]; !slices.Contains(zones, zone) && (allowed == nil || slices.Contains(allowed, zone)) {
			zones = append(zones, zone)
		}
	}
	return zones
}

func (c *Cluster) attributesOf(pvc *corev1.PersistentVolumeClaim) map[string]string {
	class := get[*storagev1.VolumeAttributesClass](c, "", ptr.Deref(pvc.Spec.VolumeAttributesClassName, ""))
	return ptr.Deref(class, storagev1.VolumeAttributesClass{}).Parameters
}

func (c *Cluster) provision(pvc *corev1.PersistentVolumeClaim) {
	name, class := "pvc-"+string(pvc.UID), c.classFor(pvc)
	if class == nil || get[*corev1.PersistentVolume](c, "", name) != nil {
		return
	}
	const reserved = "csi.storage.k8s.io/"
	parameters := map[string]string{
		reserved + "pvc/name": pvc.Name, reserved + "pvc/namespace": pvc.Namespace, reserved + "pv/name": name,
	}
	for key, value := range class.Parameters {
		if !strings.HasPrefix(key, reserved) {
			parameters[key] = value
		}
	}
	topology := &csi.TopologyRequirement{}
	if node := get[*corev1.Node](c, "", pvc.Annotations[volumehelper.AnnSelectedNode]); node != nil {
		topology.Preferred = []*csi.Topology{{Segments: map[string]string{zoneKey: node.Labels[zoneKey]}}}
	}
	for _, zone := range c.zonesFor(class) {
		topology.Requisite = append(topology.Requisite, &csi.Topology{Segments: map[string]string{zoneKey: zone}})
	}
	topology.Preferred = append(topology.Preferred, topology.Requisite...)
	request := &csi.CreateVolumeRequest{
		Name: name, Parameters: parameters, MutableParameters: c.attributesOf(pvc), AccessibilityRequirements: topology,
		CapacityRange:      &csi.CapacityRange{RequiredBytes: requestOf(pvc)},
		VolumeCapabilities: []*csi.VolumeCapability{capability()},
	}
	call(c, "provisioner", pvc, request, c.driver.CreateVolume, func(reply *csi.CreateVolumeResponse, err error) {
		if err == nil {
			_ = c.create(provisionedPV(name, pvc, class, reply.GetVolume()), false) // the next change tries again
		}
	})
}

func provisionedPV(
	name string, pvc *corev1.PersistentVolumeClaim, class *storagev1.StorageClass, volume *csi.Volume,
) *corev1.PersistentVolume {
	nodes := &corev1.NodeSelector{}
	for _, topology := range volume.GetAccessibleTopology() {
		var term corev1.NodeSelectorTerm
		for key, value := range topology.GetSegments() {
			term.MatchExpressions = append(term.MatchExpressions,
				corev1.NodeSelectorRequirement{Key: key, Operator: corev1.NodeSelectorOpIn, Values: []string{value}})
		}
		nodes.NodeSelectorTerms = append(nodes.NodeSelectorTerms, term)
	}
	return &corev1.PersistentVolume{
		ObjectMeta: metav1.ObjectMeta{
			Name: name, Annotations: map[string]string{volumehelper.AnnDynamicallyProvisioned: driverName},
		},
		Spec: corev1.PersistentVolumeSpec{
			Capacity: storage(volume.GetCapacityBytes()), AccessModes: pvc.Spec.AccessModes, ClaimRef: referenceTo(pvc),
			StorageClassName: class.Name, PersistentVolumeReclaimPolicy: *class.ReclaimPolicy,
			MountOptions: class.MountOptions, VolumeMode: pvc.Spec.VolumeMode,
			VolumeAttributesClassName: pvc.Spec.VolumeAttributesClassName,
			NodeAffinity:              &corev1.VolumeNodeAffinity{Required: nodes},
			PersistentVolumeSource: corev1.PersistentVolumeSource{CSI: &corev1.CSIPersistentVolumeSource{
				Driver: driverName, VolumeHandle: volume.GetVolumeId(), VolumeAttributes: volume.GetVolumeContext(),
				FSType: "ext4",
			}},
		},
	}
}

func storage(bytes int64) corev1.ResourceList {
	return corev1.ResourceList{corev1.ResourceStorage: *resource.NewQuantity(bytes, resource.BinarySI)}
}

// reclaim deletes the disk of a released PV with the Delete policy. The finalizer covers a PV that is deleted first.
func (c *Cluster) reclaim(pv *corev1.PersistentVolume) {
	has := controllerutil.ContainsFinalizer(pv, provisionerFinalizer)
	switch {
	case has && !deletable(pv):
		edit(c, pv, func(pv *corev1.PersistentVolume) { controllerutil.RemoveFinalizer(pv, provisionerFinalizer) })
	case !deletable(pv) || pv.Spec.CSI == nil || (terminating(pv) && !has):
	case !has && pv.Status.Phase == corev1.VolumeBound:
		edit(c, pv, func(pv *corev1.PersistentVolume) { controllerutil.AddFinalizer(pv, provisionerFinalizer) })
	case pv.Status.Phase == corev1.VolumeReleased && !c.hasAttachment(pv.Name):
		request := &csi.DeleteVolumeRequest{VolumeId: pv.Spec.CSI.VolumeHandle}
		call(c, "provisioner", pv, request, c.driver.DeleteVolume, func(_ *csi.DeleteVolumeResponse, err error) {
			if err == nil {
				edit(c, pv, func(pv *corev1.PersistentVolume) { controllerutil.RemoveFinalizer(pv, provisionerFinalizer) })
				c.remove(pv, false)
			}
		})
	}
}

// expand takes the filesystem to grow together with its disk.
func (c *Cluster) expand(pvc *corev1.PersistentVolumeClaim, pv *corev1.PersistentVolume) {
	if requestOf(pvc) <= pvc.Status.Capacity.Storage().Value() {
		return
	}
	request := &csi.ControllerExpandVolumeRequest{
		VolumeId: pv.Spec.CSI.VolumeHandle, VolumeCapability: capability(),
		CapacityRange: &csi.CapacityRange{RequiredBytes: requestOf(pvc)},
	}
	call(c, "resizer", pvc, request, c.driver.ControllerExpandVolume,
		func(reply *csi.ControllerExpandVolumeResponse, err error) {
			if size := storage(reply.GetCapacityBytes()); err == nil {
				edit(c, pv, func(pv *corev1.PersistentVolume) { pv.Spec.Capacity = size })
				edit(c, pvc, func(pvc *corev1.PersistentVolumeClaim) { pvc.Status.Capacity = size })
			}
		})
}

func (c *Cluster) modify(pvc *corev1.PersistentVolumeClaim, pv *corev1.PersistentVolume) {
	class, parameters := pvc.Spec.VolumeAttributesClassName, c.attributesOf(pvc)
	if parameters == nil || ptr.Equal(class, pvc.Status.CurrentVolumeAttributesClassName) {
		return
	}
	request := &csi.ControllerModifyVolumeRequest{VolumeId: pv.Spec.CSI.VolumeHandle, MutableParameters: parameters}
	call(c, "resizer", pvc, request, c.driver.ControllerModifyVolume,
		func(_ *csi.ControllerModifyVolumeResponse, err error) {
			if err == nil {
				edit(c, pv, func(pv *corev1.PersistentVolume) { pv.Spec.VolumeAttributesClassName = class })
				edit(c, pvc, func(pvc *corev1.PersistentVolumeClaim) { pvc.Status.CurrentVolumeAttributesClassName = class })
			}
		})
}
