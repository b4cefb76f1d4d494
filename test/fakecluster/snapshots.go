package fakecluster

import (
	"github.com/container-storage-interface/spec/lib/go/csi"
	groupv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumegroupsnapshot/v1"
	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"github.com/platter-csi/platter/pkg/driver"
)

// This file follows the snapshot controller and the snapshotter, for snapshots and groups that name their class.
// It makes no VolumeSnapshot for a group's members.

const snapshotFinalizer = "snapshot.storage.kubernetes.io/bound-protection"

// SnapshotClasses returns a VolumeSnapshotClass and a VolumeGroupSnapshotClass like the chart's.
func SnapshotClasses() []client.Object {
	meta, parameters := metav1.ObjectMeta{Name: "backup"}, map[string]string{"snapshot-type": "instant"}
	const policy = snapshotv1.VolumeSnapshotContentDelete
	return []client.Object{
		&snapshotv1.VolumeSnapshotClass{ObjectMeta: meta, Driver: driverName, Parameters: parameters, DeletionPolicy: policy},
		&groupv1.VolumeGroupSnapshotClass{ObjectMeta: meta, Driver: driverName, DeletionPolicy: policy},
	}
}

func contentMeta(owner client.Object) metav1.ObjectMeta {
	return metav1.ObjectMeta{Name: "content-" + string(owner.GetUID()), Finalizers: []string{snapshotFinalizer}}
}

func ownerRef(owner client.Object) corev1.ObjectReference {
	return corev1.ObjectReference{Namespace: owner.GetNamespace(), Name: owner.GetName(), UID: owner.GetUID()}
}

func snapshotError(err error) *snapshotv1.VolumeSnapshotError {
	if err == nil {
		return nil
	}
	return &snapshotv1.VolumeSnapshotError{Message: new(driver.StatusOf(err).Err().Error())}
}

// releaseContent lets a snapshot object go, and deletes its content if the policy says so.
func releaseContent[T client.Object](c *Cluster, object T, content client.Object, policy snapshotv1.DeletionPolicy) {
	if policy == snapshotv1.VolumeSnapshotContentDelete {
		c.remove(content, false)
	}
	dropSnapshotFinalizer(c, object)
}

func dropSnapshotFinalizer[T client.Object](c *Cluster, object T) {
	edit(c, object, func(o T) { controllerutil.RemoveFinalizer(o, snapshotFinalizer) })
}

func (c *Cluster) syncSnapshots() {
	for _, snapshot := range all[*snapshotv1.VolumeSnapshot](c) {
		c.syncSnapshot(snapshot)
	}
	for _, content := range all[*snapshotv1.VolumeSnapshotContent](c) {
		c.syncSnapshotContent(content)
	}
	for _, group := range all[*groupv1.VolumeGroupSnapshot](c) {
		c.syncGroup(group)
	}
	for _, content := range all[*groupv1.VolumeGroupSnapshotContent](c) {
		c.syncGroupContent(content)
	}
}

func (c *Cluster) syncSnapshot(snapshot *snapshotv1.VolumeSnapshot) {
	content := get[*snapshotv1.VolumeSnapshotContent](c, "", contentMeta(snapshot).Name)
	class := get[*snapshotv1.VolumeSnapshotClass](c, "", ptr.Deref(snapshot.Spec.VolumeSnapshotClassName, ""))
	pv := c.boundPV(snapshot.Namespace, ptr.Deref(snapshot.Spec.Source.PersistentVolumeClaimName, ""))
	switch {
	case content != nil && terminating(snapshot):
		releaseContent(c, snapshot, content, content.Spec.DeletionPolicy)
	case content != nil:
		status := ptr.Deref(content.Status, snapshotv1.VolumeSnapshotContentStatus{})
		edit(c, snapshot, func(s *snapshotv1.VolumeSnapshot) {
			controllerutil.AddFinalizer(s, snapshotFinalizer)
			s.Status = &snapshotv1.VolumeSnapshotStatus{
				BoundVolumeSnapshotContentName: &content.Name, ReadyToUse: status.ReadyToUse, Error: status.Error,
			}
			if status.CreationTime != nil {
				s.Status.CreationTime = new(metav1.Unix(*status.CreationTime/1e9, 0))
			}
		})
	case class != nil && pv != nil && !terminating(snapshot):
		_ = c.create(&snapshotv1.VolumeSnapshotContent{ // the next change tries again
			ObjectMeta: contentMeta(snapshot),
			Spec: snapshotv1.VolumeSnapshotContentSpec{
				VolumeSnapshotRef: ownerRef(snapshot), DeletionPolicy: class.DeletionPolicy, Driver: class.Driver,
				VolumeSnapshotClassName: &class.Name,
				Source:                  snapshotv1.VolumeSnapshotContentSource{VolumeHandle: &pv.Spec.CSI.VolumeHandle},
			},
		}, false)
	}
}

func (c *Cluster) syncSnapshotContent(content *snapshotv1.VolumeSnapshotContent) {
	status := ptr.Deref(content.Status, snapshotv1.VolumeSnapshotContentStatus{})
	class := get[*snapshotv1.VolumeSnapshotClass](c, "", ptr.Deref(content.Spec.VolumeSnapshotClassName, ""))
	switch {
	case c.calls[callKey{"snapshotter", content.UID}]:
	case terminating(content) &&
		(status.SnapshotHandle == nil || content.Spec.DeletionPolicy == snapshotv1.VolumeSnapshotContentRetain):
		dropSnapshotFinalizer(c, content)
	case terminating(content):
		request := &csi.DeleteSnapshotRequest{SnapshotId: *status.SnapshotHandle}
		call(c, "snapshotter", content, request, c.driver.DeleteSnapshot, func(_ *csi.DeleteSnapshotResponse, err error) {
			if err == nil {
				dropSnapshotFinalizer(c, content)
			}
		})
	case class != nil && !ptr.Deref(status.ReadyToUse, false):
		request := &csi.CreateSnapshotRequest{
			Name: "snapshot-" + string(content.Spec.VolumeSnapshotRef.UID), Parameters: class.Parameters,
			SourceVolumeId: *content.Spec.Source.VolumeHandle,
		}
		call(c, "snapshotter", content, request, c.driver.CreateSnapshot, func(reply *csi.CreateSnapshotResponse, err error) {
			if s := reply.GetSnapshot(); s != nil {
				status.SnapshotHandle, status.ReadyToUse, status.RestoreSize = &s.SnapshotId, &s.ReadyToUse, &s.SizeBytes
				status.CreationTime = new(s.GetCreationTime().AsTime().UnixNano())
			}
			status.Error = snapshotError(err)
			edit(c, content, func(content *snapshotv1.VolumeSnapshotContent) { content.Status = &status })
		})
	}
}

func (c *Cluster) syncGroup(group *groupv1.VolumeGroupSnapshot) {
	content := get[*groupv1.VolumeGroupSnapshotContent](c, "", contentMeta(group).Name)
	class := get[*groupv1.VolumeGroupSnapshotClass](c, "", ptr.Deref(group.Spec.VolumeGroupSnapshotClassName, ""))
	switch {
	case content != nil && terminating(group):
		releaseContent(c, group, content, content.Spec.DeletionPolicy)
	case content != nil:
		status := ptr.Deref(content.Status, groupv1.VolumeGroupSnapshotContentStatus{})
		edit(c, group, func(g *groupv1.VolumeGroupSnapshot) {
			controllerutil.AddFinalizer(g, snapshotFinalizer)
			g.Status = &groupv1.VolumeGroupSnapshotStatus{
				BoundVolumeGroupSnapshotContentName: &content.Name,
				CreationTime:                        status.CreationTime, ReadyToUse: status.ReadyToUse, Error: status.Error,
			}
		})
	case class != nil && !terminating(group):
		spec := groupv1.VolumeGroupSnapshotContentSpec{
			VolumeGroupSnapshotRef: ownerRef(group), DeletionPolicy: class.DeletionPolicy, Driver: class.Driver,
			VolumeGroupSnapshotClassName: &class.Name,
		}
		selector := labels.SelectorFromSet(group.Spec.Source.Selector.MatchLabels)
		for _, pvc := range all[*corev1.PersistentVolumeClaim](c) {
			if pv := c.boundPV(group.Namespace, pvc.Name); pv != nil && pvc.Namespace == group.Namespace &&
				selector.Matches(labels.Set(pvc.Labels)) {
				spec.Source.VolumeHandles = append(spec.Source.VolumeHandles, pv.Spec.CSI.VolumeHandle)
			}
		}
		// After a failure, the next change tries again.
		_ = c.create(&groupv1.VolumeGroupSnapshotContent{ObjectMeta: contentMeta(group), Spec: spec}, false)
	}
}

func (c *Cluster) syncGroupContent(content *groupv1.VolumeGroupSnapshotContent) {
	status := ptr.Deref(content.Status, groupv1.VolumeGroupSnapshotContentStatus{})
	class := get[*groupv1.VolumeGroupSnapshotClass](c, "", ptr.Deref(content.Spec.VolumeGroupSnapshotClassName, ""))
	switch {
	case c.calls[callKey{"snapshotter", content.UID}]:
	case terminating(content) &&
		(status.VolumeGroupSnapshotHandle == nil || content.Spec.DeletionPolicy == snapshotv1.VolumeSnapshotContentRetain):
		dropSnapshotFinalizer(c, content)
	case terminating(content):
		request := &csi.DeleteVolumeGroupSnapshotRequest{GroupSnapshotId: *status.VolumeGroupSnapshotHandle}
		for _, member := range status.VolumeSnapshotInfoList {
			request.SnapshotIds = append(request.SnapshotIds, member.SnapshotHandle)
		}
		done := func(_ *csi.DeleteVolumeGroupSnapshotResponse, err error) {
			if err == nil {
				dropSnapshotFinalizer(c, content)
			}
		}
		call(c, "snapshotter", content, request, c.driver.DeleteVolumeGroupSnapshot, done)
	case class != nil && !ptr.Deref(status.ReadyToUse, false):
		request := &csi.CreateVolumeGroupSnapshotRequest{
			Name: "groupsnapshot-" + string(content.Spec.VolumeGroupSnapshotRef.UID), Parameters: class.Parameters,
			SourceVolumeIds: content.Spec.Source.VolumeHandles,
		}
		done := func(reply *csi.CreateVolumeGroupSnapshotResponse, err error) {
			if err == nil {
				status = groupStatus(reply.GetGroupSnapshot())
			}
			status.Error = snapshotError(err)
			edit(c, content, func(content *groupv1.VolumeGroupSnapshotContent) { content.Status = &status })
		}
		call(c, "snapshotter", content, request, c.driver.CreateVolumeGroupSnapshot, done)
	}
}

func groupStatus(group *csi.VolumeGroupSnapshot) groupv1.VolumeGroupSnapshotContentStatus {
	status := groupv1.VolumeGroupSnapshotContentStatus{
		VolumeGroupSnapshotHandle: &group.GroupSnapshotId, ReadyToUse: &group.ReadyToUse,
		CreationTime: new(metav1.Unix(group.GetCreationTime().GetSeconds(), 0)),
	}
	for _, s := range group.GetSnapshots() {
		status.VolumeSnapshotInfoList = append(status.VolumeSnapshotInfoList, groupv1.VolumeSnapshotInfo{
			VolumeHandle: s.GetSourceVolumeId(), SnapshotHandle: s.GetSnapshotId(), RestoreSize: &s.SizeBytes,
		})
	}
	return status
}
