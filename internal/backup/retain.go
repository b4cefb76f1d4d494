package backup

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	groupv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumegroupsnapshot/v1"
	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// Retain makes a backup outlive its snapshot object: it copies the record to the content and sets that to Retain.
// It does nothing while the object has no content, or if the content is retained already.
func Retain(ctx context.Context, c client.Client, b Backup) error {
	_, content := snapshotStatus(b.Object)
	if content == nil || CheckName(b.Name) != nil {
		return nil
	}
	if err := c.Get(ctx, client.ObjectKeyFromObject(content), content); err != nil {
		return client.IgnoreNotFound(err)
	}
	v := viewContent(content)
	// An object can name any content, and an administrator can bind it to a snapshot that others use too.
	if _, done := FromContent(content); done || v.ref.UID != b.UID || len(v.volumes) == 0 {
		return nil
	}
	// Too late: the content would go, and leave its snapshots in the cloud for good.
	if content.GetDeletionTimestamp() != nil || b.Object.GetDeletionTimestamp() != nil {
		return nil
	}
	var namespace corev1.Namespace
	if err := c.Get(ctx, client.ObjectKey{Name: b.Namespace}, &namespace); err != nil {
		return err
	}
	for i := range b.Claims {
		if err := b.Claims[i].readVolume(ctx, c, b.Namespace); err != nil {
			return err
		}
	}
	patch := lockedPatch(content)
	// The snapshotter replaces all annotations with those in its cache, so this may be a second try.
	// The policy is then Retain already, and only the label still tells what the class said.
	classPolicy := cmp.Or(content.GetLabels()[classPolicyLabel], string(*v.policy))
	content.SetLabels(labels.Merge(content.GetLabels(), labels.Set{
		NameLabel: b.Name, NamespaceLabel: b.Namespace, UIDLabel: string(b.UID), classPolicyLabel: classPolicy,
		namespaceUIDLabel: string(namespace.UID),
	}))
	if schedule := b.Object.GetLabels()[ScheduleLabel]; schedule != "" {
		content.GetLabels()[ScheduleLabel] = schedule
	}
	writeAnnotation(content, recordAnnotation, b.Record)
	writeAnnotation(content, retentionAnnotation, firstRetention(content))
	*v.policy = snapshotv1.VolumeSnapshotContentRetain
	return c.Patch(ctx, content, patch)
}

// firstRetention is what the labels of a retained content tell.
func firstRetention(content client.Object) Retention {
	return Retention{
		NamespaceUID:    types.UID(content.GetLabels()[namespaceUIDLabel]),
		RetainedByClass: content.GetLabels()[classPolicyLabel] == string(snapshotv1.VolumeSnapshotContentRetain),
	}
}

// MarkRetained tells the user who took a retained backup by hand, and who may be waiting for that.
func MarkRetained(ctx context.Context, c client.Client, b Backup) error {
	if b.Schedule != "" || !b.Cut || b.Object.GetAnnotations()[retainedAnnotation] != "" {
		return nil
	}
	object := b.Object.DeepCopyObject().(client.Object)
	patch := lockedPatch(object)
	writeAnnotation(object, retainedAnnotation, true)
	return client.IgnoreNotFound(c.Patch(ctx, object, patch))
}

// readVolume completes a record whose writer could not read PVs.
func (c *Claim) readVolume(ctx context.Context, reader client.Reader, namespace string) error {
	if c.VolumeHandle != "" || c.VolumeName == "" {
		return nil
	}
	var pv corev1.PersistentVolume
	if err := reader.Get(ctx, client.ObjectKey{Name: c.VolumeName}, &pv); err != nil {
		return client.IgnoreNotFound(err)
	}
	if ref := pv.Spec.ClaimRef; ref != nil && ref.Namespace == namespace {
		c.describeVolume(&pv)
	}
	return nil
}

// lockedPatch fails with a conflict if the content has changed since it was read.
// That is what orders the start of a restore and the start of a deletion.
func lockedPatch(content client.Object) client.Patch {
	return client.MergeFromWithOptions(content.DeepCopyObject().(client.Object), client.MergeFromWithOptimisticLock{})
}

func updateRetention(ctx context.Context, c client.Client, b Backup, next Retention) error {
	content := b.Content.DeepCopyObject().(client.Object)
	patch := lockedPatch(content)
	writeAnnotation(content, retentionAnnotation, next)
	if v := viewContent(content); next.Deleting {
		*v.policy = snapshotv1.VolumeSnapshotContentDelete
		content.GetAnnotations()[v.releasedAnnotation] = "yes"
	}
	return c.Patch(ctx, content, patch)
}

// Hold keeps a backup from being deleted until the VolumeMove has ended or is gone. The backup comes from Resolve;
// after a conflict, resolve it again. Hold refuses one that is not ready.
func Hold(ctx context.Context, c client.Client, b Backup, move client.ObjectKey) error {
	switch {
	case slices.Contains(b.Retention.UsedBy, move.String()):
		return nil
	case !b.Ready:
		return fmt.Errorf("backup %s of %s is not ready: %s", b.Name, b.Replica, b.State())
	}
	next := b.Retention
	next.UsedBy = append(slices.Clone(next.UsedBy), move.String())
	return updateRetention(ctx, c, b, next)
}

// Release undoes Hold.
func Release(ctx context.Context, c client.Client, b Backup, move client.ObjectKey) error {
	i := slices.Index(b.Retention.UsedBy, move.String())
	if i < 0 {
		return nil
	}
	next := b.Retention
	next.UsedBy = slices.Delete(slices.Clone(next.UsedBy), i, i+1)
	return client.IgnoreNotFound(updateRetention(ctx, c, b, next))
}

// SetExpiry records when a backup that has lost its namespace may be deleted.
func SetExpiry(ctx context.Context, c client.Client, b Backup, expires time.Time) error {
	next := b.Retention
	next.Expires = metav1.NewTime(expires)
	return updateRetention(ctx, c, b, next)
}

// Delete deletes a backup. If it has a snapshot object, the recovery controller deletes the content once that is gone.
func Delete(ctx context.Context, c client.Client, members Members, b Backup) error {
	if b.Object == nil {
		return DeleteContent(ctx, c, members, b)
	}
	return client.IgnoreNotFound(c.Delete(ctx, b.Object, client.Preconditions{UID: &b.UID}))
}

// DeleteContent deletes the content of a backup whose snapshot object is gone.
// The CSI snapshotter then deletes the snapshots in the cloud.
func DeleteContent(ctx context.Context, c client.Client, members Members, b Backup) error {
	if b.Retention.RetainedByClass {
		return fmt.Errorf("its class has the deletionPolicy Retain, so %s and its snapshots are yours to delete",
			b.Content.GetName())
	}
	if len(b.Retention.UsedBy) > 0 {
		return fmt.Errorf("VolumeMove %s is restoring it", b.Retention.UsedBy[0])
	}
	if !b.Retention.Deleting {
		next := b.Retention
		next.Deleting = true
		if err := updateRetention(ctx, c, b, next); err != nil {
			return client.IgnoreNotFound(err)
		}
	}
	if err := deleteMemberContents(ctx, c, members, b.Content); err != nil {
		return err
	}
	return client.IgnoreNotFound(c.Delete(ctx, b.Content, client.Preconditions{UID: new(b.Content.GetUID())}))
}

// groupHandleAnnotation is how the snapshot controller marks the contents that it makes for a group's members.
const groupHandleAnnotation = "groupsnapshot.storage.k8s.io/volumeGroupSnapshotHandle"

// Members returns the names of the contents of each group's members, by the group's handle.
type Members func() (map[string][]string, error)

// ReadMembers lists them at most once, however many backups are deleted. The reader may be a cache.
func ReadMembers(ctx context.Context, reader client.Reader) Members {
	return sync.OnceValues(func() (map[string][]string, error) {
		var all snapshotv1.VolumeSnapshotContentList
		err := reader.List(ctx, &all, client.UnsafeDisableDeepCopy)
		names := map[string][]string{}
		for i := range all.Items {
			if handle, ok := all.Items[i].Annotations[groupHandleAnnotation]; ok {
				names[handle] = append(names[handle], all.Items[i].Name)
			}
		}
		return names, err
	})
}

// deleteMemberContents deletes objects that would be left for good, because they inherit Retain from their group.
func deleteMemberContents(ctx context.Context, c client.Client, members Members, content client.Object) error {
	group, ok := content.(*groupv1.VolumeGroupSnapshotContent)
	if !ok || group.Status == nil || group.Status.VolumeGroupSnapshotHandle == nil {
		return nil
	}
	names, err := members()
	if err != nil {
		return err
	}
	for _, name := range names[*group.Status.VolumeGroupSnapshotHandle] {
		member := &snapshotv1.VolumeSnapshotContent{ObjectMeta: metav1.ObjectMeta{Name: name}}
		if err := c.Delete(ctx, member); client.IgnoreNotFound(err) != nil {
			return err
		}
	}
	return nil
}

// ReadObject returns the snapshot object of a backup that was read from its content, or nil if it is gone.
func ReadObject(ctx context.Context, reader client.Reader, b Backup) (client.Object, error) {
	v := viewContent(b.Content)
	err := reader.Get(ctx, client.ObjectKey{Namespace: v.ref.Namespace, Name: v.ref.Name}, v.owner)
	if err != nil || v.owner.GetUID() != b.UID {
		return nil, client.IgnoreNotFound(err)
	}
	return v.owner, nil
}
