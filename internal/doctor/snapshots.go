package doctor

import (
	"cmp"
	"time"

	groupv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumegroupsnapshot/v1"
	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/duration"
	"k8s.io/utils/ptr"

	"github.com/platter-csi/platter/api/v1alpha1"
	"github.com/platter-csi/platter/internal/kube"
	"github.com/platter-csi/platter/internal/slice"
	"github.com/platter-csi/platter/internal/state"
	"github.com/platter-csi/platter/internal/takeover"
)

// slowUploadAfter is when an upload is worth a warning. The first snapshot of a very large disk can take longer.
const slowUploadAfter = time.Hour

// progress is the part of the status that VolumeSnapshots and VolumeGroupSnapshots share.
type progress struct {
	content *string
	taken   *metav1.Time
	ready   *bool
	failure *snapshotv1.VolumeSnapshotError
}

func (d *doctor) stuckSnapshot(snapshot *snapshotv1.VolumeSnapshot) *Finding {
	ref, status := kube.RefTo(kindSnapshot, snapshot), ptr.Deref(snapshot.Status, snapshotv1.VolumeSnapshotStatus{})
	contentName := ptr.Deref(status.BoundVolumeSnapshotContentName, "")
	contentsRead := d.Unread[state.SnapshotContents] == nil
	switch content := d.contents[contentName]; {
	case snapshot.DeletionTimestamp != nil && content != nil && content.DeletionTimestamp != nil:
		return d.notDeleted(ref, content)
	case snapshot.DeletionTimestamp == nil && status.VolumeGroupSnapshotName != nil:
		return nil // the group's status is the one that counts
	case snapshot.DeletionTimestamp == nil && contentName != "" && content == nil && contentsRead:
		return problem(SnapshotFailed, ref, "Its VolumeSnapshotContent %s was deleted, so it cannot be restored from.",
			contentName).withData(Data{Unverified, "the snapshot may still be in the cloud"}).
			advise("Take another snapshot, and delete this one.", Describe, ref)
	}
	return d.snapshotProgress(ref, snapshot,
		progress{status.BoundVolumeSnapshotContentName, status.CreationTime, status.ReadyToUse, status.Error})
}

func (d *doctor) stuckGroupSnapshot(group *groupv1.VolumeGroupSnapshot) *Finding {
	status := ptr.Deref(group.Status, groupv1.VolumeGroupSnapshotStatus{})
	return d.snapshotProgress(kube.RefTo(kindGroup, group), group,
		progress{status.BoundVolumeGroupSnapshotContentName, status.CreationTime, status.ReadyToUse, status.Error})
}

// snapshotProgress follows a snapshot through the snapshot controller, which gives
// it a content object, and the snapshotter, which has the driver take and upload it.
func (d *doctor) snapshotProgress(ref kube.Ref, snapshot metav1.Object, status progress) *Finding {
	switch age := d.Now.Sub(snapshot.GetCreationTimestamp().Time); {
	case snapshot.GetDeletionTimestamp() != nil:
		return d.notDeleted(ref, snapshot)
	case ptr.Deref(status.ready, false):
		return nil
	case status.failure != nil:
		return problem(SnapshotFailed, ref, "The snapshot cannot be restored from: %s", snapshotError(status.failure)).
			advise("Fix what the error names, or delete the snapshot. Kubernetes keeps trying.", Describe, ref)
	case age < stuckAfter:
		return nil
	case status.content == nil:
		return problem(SnapshotStuck, ref, "It has not been given a content object in two minutes.").
			advise("See whether the snapshot controller runs. It is not part of a CSI driver.", ListControllers)
	case status.taken == nil:
		return problem(SnapshotStuck, ref, "The snapshot was not taken in two minutes, and no error was recorded.").
			advise("See whether the driver's controller runs, with its snapshotter.", ListControllers)
	case age > slowUploadAfter:
		return warning(SnapshotStuck, ref, "The snapshot is not ready after %s.", duration.HumanDuration(age)).
			advise("A large disk can take hours. Keep the PVC until the snapshot is ready.", Describe, ref)
	}
	return nil
}

// stuckContent covers what the content's VolumeSnapshot does not show.
func (d *doctor) stuckContent(content *snapshotv1.VolumeSnapshotContent) *Finding {
	ref, owner := kube.RefTo(kindContent, content), content.Spec.VolumeSnapshotRef
	status := ptr.Deref(content.Status, snapshotv1.VolumeSnapshotContentStatus{})
	snapshot := d.snapshots[kube.Ref{Kind: kindSnapshot, Namespace: owner.Namespace, Name: owner.Name}]
	if snapshot != nil && (owner.UID == "" || owner.UID == snapshot.UID) {
		if snapshot.DeletionTimestamp != nil || d.stuckSnapshot(snapshot) != nil {
			return nil
		}
	} else if owner.UID != "" && content.DeletionTimestamp == nil && d.Unread[state.Snapshots] == nil &&
		content.Spec.DeletionPolicy == snapshotv1.VolumeSnapshotContentDelete && !d.recent(content.CreationTimestamp) {
		return warning(SnapshotStuck, ref, "Its VolumeSnapshot is gone and its policy is Delete, but nothing deletes it.").
			advise("Delete it if the snapshot is not needed. It is billed for as long as it exists.", Describe, ref)
	}
	switch handle := ptr.Deref(cmp.Or(status.SnapshotHandle, content.Spec.Source.SnapshotHandle), ""); {
	case content.DeletionTimestamp != nil:
		f := d.notDeleted(ref, content)
		if f != nil && snapshot != nil && content.Spec.DeletionPolicy == snapshotv1.VolumeSnapshotContentDelete {
			f.Data = Data{AtRisk, "the snapshot goes when VolumeSnapshot " + snapshot.Name + " does"}
		}
		return f
	case status.Error != nil && !ptr.Deref(status.ReadyToUse, false):
		return problem(SnapshotFailed, ref, "The snapshot cannot be restored from: %s", snapshotError(status.Error)).
			advise("Fix what the error names.", Describe, ref)
	case content.Spec.Driver == d.DriverName && handle != "":
		return d.differences(ref, takeover.SnapshotHandle(handle))
	}
	return nil
}

func (d *doctor) missedBackup(schedule *v1alpha1.SnapshotSchedule) *Finding {
	why, ref := schedule.Problem(d.Now), kube.RefTo(kindSchedule, schedule)
	if why == "" {
		return nil
	}
	return problem(BackupMissed, ref, "The schedule is not keeping its backups current: %s", sentence(why)).
		advise("Fix what that names. Meanwhile, kubectl platter snapshot takes a backup by hand.", Describe, ref)
}

// notDeleted reports, under ref, an object that has been terminating for too long.
func (d *doctor) notDeleted(ref kube.Ref, object metav1.Object) *Finding {
	if d.recent(*object.GetDeletionTimestamp()) {
		return nil
	}
	why := cmp.Or(d.lastWarning(object), "It stays for the finalizer "+slice.And(object.GetFinalizers())+".")
	return problem(SnapshotStuck, ref, "It has been terminating for over two minutes. %s", why).
		advise("A restore from it has to end first. Do not remove the finalizers: the snapshot would stay, "+
			"and be billed.", Describe, ref)
}

func snapshotError(err *snapshotv1.VolumeSnapshotError) string {
	return sentence(ptr.Deref(err.Message, "no reason was given"))
}
