// Package backup says how the backup of a replica is stored in a cluster, and takes, finds and deletes backups.
//
// A backup is one VolumeGroupSnapshot, or one VolumeSnapshot if the replica has a single PVC. That object carries
// NameLabel and a Record of the PVCs. The recovery controller, or a plugin that may, copies the record to the object's
// content, which has no namespace, and retains the content. So a backup can be found and restored after its
// namespace is gone.
//
// Whoever can write to a namespace can write any record. Snapshot handles therefore come only from contents.
package backup

import (
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/platter-csi/platter/api/v1alpha1"
)

// These keys are stored in clusters, and keep their meaning in later releases.
const (
	// NameLabel gives the backup's name, on its snapshot object and on the content.
	NameLabel = v1alpha1.Group + "/backup"
	// ScheduleLabel, on both, gives the SnapshotSchedule that took the backup, if one did.
	ScheduleLabel = v1alpha1.Group + "/backup-schedule"
	// NamespaceLabel and UIDLabel, on a content, give the namespace and the UID of the snapshot object.
	NamespaceLabel = v1alpha1.Group + "/backup-namespace"
	UIDLabel       = v1alpha1.Group + "/backup-uid"
	// classPolicyLabel, on a content, gives the deletionPolicy that it had from its class.
	classPolicyLabel = v1alpha1.Group + "/backup-class-policy"

	// namespaceUIDLabel, on a content, is Retention.NamespaceUID for when the annotations have been overwritten.
	namespaceUIDLabel = v1alpha1.Group + "/backup-namespace-uid"

	// recordAnnotation holds a Record as JSON, on the snapshot object and on the content.
	recordAnnotation = v1alpha1.Group + "/backup"
	// retentionAnnotation holds a Retention as JSON, on the content.
	retentionAnnotation = v1alpha1.Group + "/backup-retention"
	// retainedAnnotation, on the snapshot object, tells those who may not read contents that it has been retained.
	retainedAnnotation = v1alpha1.Group + "/backup-retained"
	// groupLabelPrefix begins the labels by which a VolumeGroupSnapshot selects a replica's PVCs.
	groupLabelPrefix = "backup." + v1alpha1.Group + "/"
)

// Record is what is written down when a backup is taken.
type Record struct {
	// Name is shared by the backups of all replicas that were taken together.
	Name string `json:"name"`
	// Replica is the name of the StatefulSet's pod, or else of the first PVC.
	Replica string `json:"replica"`
	// Schedule names the SnapshotSchedule that took the backup, if one did.
	Schedule string `json:"schedule,omitempty"`
	// KeepFor is the longest that the schedule could keep the backup.
	KeepFor metav1.Duration `json:"keepFor,omitzero"`
	// Claims are sorted by name.
	Claims []Claim `json:"claims"`
}

// Claim is one PVC of a backup.
type Claim struct {
	Name        string            `json:"name"`
	Labels      map[string]string `json:"labels,omitempty"`
	Annotations map[string]string `json:"annotations,omitempty"`
	// Spec has no volume name, selector or data source, and requests the size that the volume had.
	Spec corev1.PersistentVolumeClaimSpec `json:"spec"`

	// These describe the PV. All but its name are empty until someone who may read PVs has filled them in.
	VolumeName   string   `json:"volumeName"`
	VolumeHandle string   `json:"volumeHandle,omitempty"`
	FSType       string   `json:"fsType,omitempty"`
	Zones        []string `json:"zones,omitempty"`

	// SnapshotHandle and SizeBytes come from the content. They are empty unless Backup.Content is set.
	SnapshotHandle string `json:"-"`
	SizeBytes      int64  `json:"-"`
}

// PVC returns a new, unbound PVC like the one that was backed up.
func (c Claim) PVC(namespace string) *corev1.PersistentVolumeClaim {
	return &corev1.PersistentVolumeClaim{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: namespace, Name: c.Name,
			Labels:      without(c.Labels, isGroupLabel),
			Annotations: without(c.Annotations, isSystemAnnotation),
		},
		Spec: unboundSpec(c.Spec),
	}
}

func unboundSpec(spec corev1.PersistentVolumeClaimSpec) corev1.PersistentVolumeClaimSpec {
	spec = *spec.DeepCopy()
	spec.VolumeName, spec.Selector, spec.DataSource, spec.DataSourceRef = "", nil, nil, nil
	return spec
}

func without(pairs map[string]string, drop func(key string) bool) map[string]string {
	kept := maps.Clone(pairs)
	maps.DeleteFunc(kept, func(key, _ string) bool { return drop(key) })
	return kept
}

func isGroupLabel(key string) bool { return strings.HasPrefix(key, groupLabelPrefix) }

// isSystemAnnotation reports whether an annotation describes one binding of a PVC, and so must not be on the next.
func isSystemAnnotation(key string) bool {
	prefix, _, _ := strings.Cut(key, "/")
	return strings.HasSuffix(prefix, ".kubernetes.io") || key == v1alpha1.DiskAnnotation
}

// Retention is what the recovery controller knows of a backup. It is stored on the content, out of a namespace's reach.
type Retention struct {
	// NamespaceUID tells the backup's namespace from a later one of the same name.
	NamespaceUID types.UID `json:"namespaceUID"`
	// RetainedByClass is true if the class said Retain. Platter then never deletes the snapshots.
	RetainedByClass bool `json:"retainedByClass,omitempty"`
	// UsedBy lists the VolumeMoves that restore from the backup, each as NAMESPACE/NAME.
	UsedBy []string `json:"usedBy,omitempty"`
	// Expires is set once the namespace is gone.
	Expires metav1.Time `json:"expires,omitzero"`
	// Deleting is set when the deletion begins. No restore can start from then on.
	Deleting bool `json:"deleting,omitempty"`
}

// Backup is the backup of one replica.
type Backup struct {
	Record
	Namespace string
	// UID is that of the snapshot object. Only someone who may read the backup can know it.
	UID types.UID
	// Time is the instant that the backup holds or, until Cut is true, when it was asked for.
	Time time.Time
	Cut  bool
	// Ready is true if the backup can be restored, even when its disks and their zone are gone. No other backup counts.
	Ready bool
	// Problem is the latest error of a backup that is not ready.
	Problem string
	// Refused is true if the problem will last until someone acts.
	Refused bool

	// Object is the VolumeGroupSnapshot or VolumeSnapshot. It is nil if it is gone, or was not read.
	Object client.Object
	// Content is the retained content. It is nil if it was not retained yet, or if the reader may not list contents.
	Content client.Object
	// Driver and Retention are set if Content is.
	Driver    string
	Retention Retention
}

// Retained reports whether the backup is known to outlive its namespace.
func (b Backup) Retained() bool {
	return b.Content != nil || b.Object.GetAnnotations()[retainedAnnotation] != ""
}

// Claim returns the backup of the named PVC.
func (b Backup) Claim(name string) (Claim, bool) {
	i := slices.IndexFunc(b.Claims, func(c Claim) bool { return c.Name == name })
	if i < 0 {
		return Claim{}, false
	}
	return b.Claims[i], true
}

// ClaimNames returns the names of the PVCs, sorted.
func (r Record) ClaimNames() []string {
	names := make([]string, len(r.Claims))
	for i, c := range r.Claims {
		names[i] = c.Name
	}
	return names
}

// StalledAdvice is for a backup that is neither cut nor has a problem, long after it was asked for.
const StalledAdvice = "check that the snapshot controller and the driver's snapshotter run, " +
	"and were started after the snapshot CRDs were installed"

// State says in a few words how far the backup is.
func (b Backup) State() string {
	switch {
	case b.Ready:
		return "Ready"
	case b.Problem != "":
		return b.Problem
	case b.Cut:
		return "Uploading"
	}
	return "Pending"
}
