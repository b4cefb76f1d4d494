package backup

import (
	"cmp"
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	groupv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumegroupsnapshot/v1"
	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// This file hides the difference between the API for one snapshot and the API for a group.

// progress is what the statuses of snapshot objects and of contents have in common.
type progress struct {
	cutAt *metav1.Time
	ready *bool
	err   *snapshotv1.VolumeSnapshotError
}

func (b *Backup) setProgress(p progress, object client.Object) {
	b.Time, b.Cut = object.GetCreationTimestamp().Time, p.cutAt != nil
	if b.Cut {
		b.Time = p.cutAt.Time
	}
	b.Ready = ptr.Deref(p.ready, false)
	if !b.Ready && p.err != nil {
		b.Problem = ptr.Deref(p.err.Message, "")
	}
	if m := driverError.FindStringSubmatch(b.Problem); m != nil {
		b.Problem, b.Refused = strings.ReplaceAll(m[2], `\"`, `"`), !slices.Contains(passingCodes, m[1])
	}
}

// driverError finds the driver's own words at the end of the snapshotter's, which list every volume's handle first.
var driverError = regexp.MustCompile(`rpc error: code = (\w+) desc = (.*?)"?$`)

// passingCodes are the gRPC codes after which trying again can help.
var passingCodes = []string{"Canceled", "DeadlineExceeded", "Unavailable", "ResourceExhausted", "Aborted", "Unknown"}

func (b *Backup) setProblem(format string, args ...any) {
	b.Ready, b.Refused, b.Problem = false, true, fmt.Sprintf(format, args...)
}

// snapshotStatus returns the progress of a snapshot object, and the content that it is bound to, with only a name.
func snapshotStatus(object client.Object) (p progress, content client.Object) {
	var name *string
	switch o := object.(type) {
	case *snapshotv1.VolumeSnapshot:
		content = &snapshotv1.VolumeSnapshotContent{}
		if s := o.Status; s != nil {
			p, name = progress{s.CreationTime, s.ReadyToUse, s.Error}, s.BoundVolumeSnapshotContentName
		}
	case *groupv1.VolumeGroupSnapshot:
		content = &groupv1.VolumeGroupSnapshotContent{}
		if s := o.Status; s != nil {
			p, name = progress{s.CreationTime, s.ReadyToUse, s.Error}, s.BoundVolumeGroupSnapshotContentName
		}
	}
	if ptr.Deref(name, "") == "" {
		return p, nil
	}
	content.SetName(*name)
	return p, content
}

// contentView is a VolumeSnapshotContent or a VolumeGroupSnapshotContent.
type contentView struct {
	progress
	driver string
	// ref names the snapshot object, of which owner is an empty instance.
	ref   corev1.ObjectReference
	owner client.Object
	// releasedAnnotation is how the snapshot controller tells the snapshotter that the snapshot object is gone.
	releasedAnnotation string
	// policy points into the content.
	policy *snapshotv1.DeletionPolicy
	// volumes is empty if an administrator made the content for a snapshot that existed already.
	volumes   []string
	snapshots []groupv1.VolumeSnapshotInfo
}

func viewContent(content client.Object) (v contentView) {
	switch c := content.(type) {
	case *snapshotv1.VolumeSnapshotContent:
		v.driver, v.ref, v.policy = c.Spec.Driver, c.Spec.VolumeSnapshotRef, &c.Spec.DeletionPolicy
		v.owner = &snapshotv1.VolumeSnapshot{}
		v.releasedAnnotation = "snapshot.storage.kubernetes.io/volumesnapshot-being-deleted"
		volume := ptr.Deref(c.Spec.Source.VolumeHandle, "")
		if volume != "" {
			v.volumes = []string{volume}
		}
		if s := c.Status; s != nil {
			v.progress = progress{ready: s.ReadyToUse, err: s.Error}
			if s.CreationTime != nil {
				v.cutAt = &metav1.Time{Time: time.Unix(0, *s.CreationTime)}
			}
			v.snapshots = []groupv1.VolumeSnapshotInfo{{
				VolumeHandle: volume, SnapshotHandle: ptr.Deref(s.SnapshotHandle, ""), RestoreSize: s.RestoreSize,
			}}
		}
	case *groupv1.VolumeGroupSnapshotContent:
		v.driver, v.ref, v.policy = c.Spec.Driver, c.Spec.VolumeGroupSnapshotRef, &c.Spec.DeletionPolicy
		v.owner, v.volumes = &groupv1.VolumeGroupSnapshot{}, c.Spec.Source.VolumeHandles
		v.releasedAnnotation = "groupsnapshot.storage.kubernetes.io/volumegroupsnapshot-being-deleted"
		if s := c.Status; s != nil {
			v.progress, v.snapshots = progress{s.CreationTime, s.ReadyToUse, s.Error}, s.VolumeSnapshotInfoList
		}
	}
	return v
}

// FromSnapshot reads a VolumeGroupSnapshot or VolumeSnapshot. It returns false if that is not a backup.
func FromSnapshot(object client.Object) (Backup, bool) {
	b := Backup{Namespace: object.GetNamespace(), UID: object.GetUID(), Object: object}
	if b.Namespace == "" || !readAnnotation(object, recordAnnotation, &b.Record) || len(b.Claims) == 0 {
		return Backup{}, false
	}
	p, _ := snapshotStatus(object)
	b.setProgress(p, object)
	return b, true
}

// FromContent reads a VolumeGroupSnapshotContent or VolumeSnapshotContent.
// It returns false if that is not the retained content of a backup.
func FromContent(content client.Object) (Backup, bool) {
	v := viewContent(content)
	b := Backup{Namespace: v.ref.Namespace, UID: v.ref.UID, Content: content, Driver: v.driver}
	// A copy of a content, such as one that a tool restored in another cluster, names no volume and owns nothing.
	if len(v.volumes) == 0 || !readAnnotation(content, recordAnnotation, &b.Record) ||
		!readAnnotation(content, retentionAnnotation, &b.Retention) {
		return Backup{}, false
	}
	b.setProgress(v.progress, content)
	for i := range b.Claims {
		claim := &b.Claims[i]
		for _, s := range v.snapshots {
			if s.VolumeHandle == claim.VolumeHandle {
				claim.SnapshotHandle, claim.SizeBytes = s.SnapshotHandle, ptr.Deref(s.RestoreSize, 0)
			}
		}
		// A PVC can be replaced, or lose its label, before the snapshot controller reads it.
		if b.Ready && claim.SnapshotHandle == "" {
			b.setProblem("it has no snapshot of PVC %s, which changed while the backup was taken", claim.Name)
		}
	}
	if b.Retention.Deleting || content.GetDeletionTimestamp() != nil {
		b.setProblem("it is being deleted")
	}
	return b, true
}

// withoutRecord reads a retained content whose annotations the snapshot controller overwrote just as its snapshot
// object went. Such a backup cannot be restored as one, but it has to be listed and deleted like any other.
func withoutRecord(content client.Object) (Backup, bool) {
	v := viewContent(content)
	b := Backup{Namespace: v.ref.Namespace, UID: v.ref.UID, Content: content, Driver: v.driver}
	if !readAnnotation(content, retentionAnnotation, &b.Retention) {
		b.Retention = firstRetention(content)
	}
	b.Name, b.Replica, _ = strings.Cut(v.ref.Name, ".")
	b.setProgress(v.progress, content)
	b.setProblem("its list of PVCs is lost, and only %s names its snapshots", content.GetName())
	return b, len(v.volumes) > 0 && content.GetLabels()[UIDLabel] == string(b.UID)
}

// NamespaceOf returns the namespace of a backup's snapshot object, or the one that any content belongs to.
func NamespaceOf(object client.Object) string {
	if object.GetNamespace() == "" {
		return viewContent(object).ref.Namespace
	}
	if object.GetLabels()[NameLabel] == "" {
		return ""
	}
	return object.GetNamespace()
}

func readAnnotation(object client.Object, key string, into any) bool {
	return json.Unmarshal([]byte(object.GetAnnotations()[key]), into) == nil
}

func writeAnnotation(object client.Object, key string, value any) {
	text, _ := json.Marshal(value) // the package's own types cannot fail
	annotations := object.GetAnnotations()
	if annotations == nil {
		annotations = map[string]string{}
	}
	annotations[key] = string(text)
	object.SetAnnotations(annotations)
}

func sortBackups(backups []Backup) {
	slices.SortFunc(backups, func(a, b Backup) int {
		return cmp.Or(
			cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Replica, b.Replica),
			b.Time.Compare(a.Time), cmp.Compare(b.Name, a.Name), cmp.Compare(a.UID, b.UID),
		)
	})
}
