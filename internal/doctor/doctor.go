// Package doctor says what is wrong with a cluster's storage, whether the data is safe, and what to do next.
// It makes no requests: it works on a state and on what the kubelets reported.
//
// A check looks at one object and returns a finding or nil. The lists below hold them all.
package doctor

import (
	"cmp"
	"slices"
	"time"

	groupv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumegroupsnapshot/v1"
	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/platter-csi/platter/api/v1alpha1"
	"github.com/platter-csi/platter/internal/kube"
	"github.com/platter-csi/platter/internal/scheduling"
	"github.com/platter-csi/platter/internal/state"
	"github.com/platter-csi/platter/internal/usage"
	"github.com/platter-csi/platter/pkg/cloud"
)

type (
	pvc = corev1.PersistentVolumeClaim
	pv  = corev1.PersistentVolume

	checks[T any] []func(*doctor, *T) *Finding
)

var (
	pvcChecks = checks[pvc]{
		(*doctor).lostPVC, (*doctor).terminatingPVC, (*doctor).replacedPVC, (*doctor).unboundPVC,
		(*doctor).brokenDisk, (*doctor).terminatingPV, (*doctor).sharedDisk, (*doctor).unhealthyVolume,
		(*doctor).heldDisk, (*doctor).detachedDisk, (*doctor).unreachableIdlePVC,
		(*doctor).fullVolume, (*doctor).blockedGrowth, (*doctor).stuckResize, (*doctor).stuckModify,
	}
	pvChecks  = checks[pv]{(*doctor).undeletedPV, (*doctor).pvUnderPlatter}
	podChecks = checks[corev1.Pod]{
		(*doctor).missingPVC, (*doctor).unschedulablePod, (*doctor).startingPod, (*doctor).stoppingPod,
	}
	attachmentChecks = checks[storagev1.VolumeAttachment]{(*doctor).stuckAttachment}
	setChecks        = checks[appsv1.StatefulSet]{
		(*doctor).pvcNotCreated, (*doctor).staleTemplate, (*doctor).replicasShareZone,
	}
	backupChecks = checks[corev1.ConfigMap]{(*doctor).unfinishedTemplateUpdate}
	classChecks  = checks[storagev1.StorageClass]{
		(*doctor).badClass, (*doctor).unknownDiskType, (*doctor).immediateBinding, (*doctor).hiddenZones,
		(*doctor).severalDefaults, (*doctor).badKeepAfterDelete,
	}
	snapshotChecks = checks[snapshotv1.VolumeSnapshot]{(*doctor).stuckSnapshot}
	groupChecks    = checks[groupv1.VolumeGroupSnapshot]{(*doctor).stuckGroupSnapshot}
	contentChecks  = checks[snapshotv1.VolumeSnapshotContent]{(*doctor).stuckContent}
	scheduleChecks = checks[v1alpha1.SnapshotSchedule]{(*doctor).missedBackup}
	moveChecks     = checks[v1alpha1.VolumeMove]{(*doctor).moveStatus}
)

// Kinds is what Diagnose needs beyond what the scheduler weighs.
const Kinds = state.AttributesClasses | state.SnapshotClasses | state.Snapshots | state.SnapshotContents |
	state.GroupSnapshots | state.Schedules |
	state.CSIDrivers | state.WarningEvents | state.Leases | state.TemplateBackups

// stuckAfter is how long a step, such as provisioning or attaching, may take without an error before it is stuck.
const stuckAfter = 2 * time.Minute

// doctor is one run of Diagnose.
type doctor struct {
	*scheduling.Cluster
	usage usage.Report

	defaultClasses  []*storagev1.StorageClass
	nodesByInstance map[cloud.InstanceID]*corev1.Node
	// unboundPVs has, by the name of their PVC, the PVs that are reserved for it or were released by it. Newest first.
	unboundPVs map[kube.Ref][]*pv
	// events has the warnings about each object, by its UID. Latest first.
	events map[types.UID][]*corev1.Event
	// drivers holds the drivers that some node runs. It is nil if no node has a CSINode to tell.
	drivers   sets.Set[string]
	snapshots map[kube.Ref]*snapshotv1.VolumeSnapshot
	contents  map[string]*snapshotv1.VolumeSnapshotContent
	// switched is set if Platter runs, and not the GCE PD CSI driver or none.
	switched bool
	// zones caches usableZones.
	zones []string
	// plannerBudget is how many more moves can be planned in full.
	plannerBudget int
}

// Diagnose examines what is in scope. Problems come first.
func Diagnose(s *state.State, in *Scope, measured usage.Report) []Finding {
	d := newDoctor(s, measured)
	findings := slices.Concat(
		pvcChecks.run(d, in.pvcs), pvChecks.run(d, in.pvs), podChecks.run(d, in.pods),
		attachmentChecks.run(d, in.attachments), setChecks.run(d, in.sets), backupChecks.run(d, in.backups),
		classChecks.run(d, in.classes), d.badDriverClasses(in), d.missingDrivers(in),
		snapshotChecks.run(d, in.snapshots), contentChecks.run(d, in.contents), groupChecks.run(d, in.groups),
		scheduleChecks.run(d, in.schedules), moveChecks.run(d, in.moves), d.nodesUnderPlatter(in),
		d.hyperdiskLimits(in),
	)
	findings = append(findings, d.unexplained(in, findings)...)
	rank := func(f Finding) int { return slices.Index([]Severity{Problem, Warning, Note}, f.Severity) }
	slices.SortFunc(findings, func(a, b Finding) int {
		return cmp.Or(cmp.Compare(rank(a), rank(b)), cmp.Compare(a.Object.Namespace, b.Object.Namespace),
			cmp.Compare(a.Object.Name, b.Object.Name), cmp.Compare(a.Code, b.Code), cmp.Compare(a.Cause, b.Cause))
	})
	return findings
}

func (c checks[T]) run(d *doctor, objects []*T) (findings []Finding) {
	for _, object := range objects {
		for _, check := range c {
			if finding := check(d, object); finding != nil {
				findings = append(findings, *finding)
			}
		}
	}
	return findings
}

// first returns the first finding of the checks, without running the later ones.
func first(checks ...func() *Finding) *Finding {
	for _, check := range checks {
		if finding := check(); finding != nil {
			return finding
		}
	}
	return nil
}

func newDoctor(s *state.State, measured usage.Report) *doctor {
	d := &doctor{
		Cluster: scheduling.NewCluster(s, nil), usage: measured, defaultClasses: s.DefaultClasses(),
		nodesByInstance: map[cloud.InstanceID]*corev1.Node{}, unboundPVs: map[kube.Ref][]*pv{},
		events: indexEvents(s.Events), drivers: registeredDrivers(s), switched: platterRuns(s),
		snapshots:     map[kube.Ref]*snapshotv1.VolumeSnapshot{},
		contents:      map[string]*snapshotv1.VolumeSnapshotContent{},
		plannerBudget: plannerWork / (1 + len(s.Pods) + len(s.Volumes)),
	}
	for _, node := range d.NodeInfos {
		if id, ok := kube.NodeInstance(node.Node); ok {
			d.nodesByInstance[id] = node.Node
		}
	}
	for i := range s.Volumes {
		if volume := &s.Volumes[i]; volume.Spec.ClaimRef != nil && boundPVC(s, volume) == nil {
			d.unboundPVs[claimRef(volume)] = append(d.unboundPVs[claimRef(volume)], volume)
		}
	}
	for _, volumes := range d.unboundPVs {
		slices.SortFunc(volumes, func(a, b *pv) int { return b.CreationTimestamp.Compare(a.CreationTimestamp.Time) })
	}
	for i := range s.Snapshots {
		d.snapshots[kube.RefTo(kindSnapshot, &s.Snapshots[i])] = &s.Snapshots[i]
	}
	for i := range s.SnapshotContents {
		d.contents[s.SnapshotContents[i].Name] = &s.SnapshotContents[i]
	}
	return d
}

// recent reports whether a step that began at that time may still be under way.
func (d *doctor) recent(began metav1.Time) bool { return d.Now.Sub(began.Time) < stuckAfter }

// The kinds that only findings are about.
const (
	kindPV         kube.Kind = "pv"
	kindAttachment kube.Kind = "volumeattachment"
	kindSnapshot   kube.Kind = "volumesnapshot"
	kindContent    kube.Kind = "volumesnapshotcontent"
	kindGroup      kube.Kind = "volumegroupsnapshot"
	kindNode       kube.Kind = "node"
	kindSchedule   kube.Kind = "snapshotschedule"
	kindMove       kube.Kind = "volumemove"
)

func pvcRef(claim *pvc) kube.Ref      { return kube.RefTo(kube.KindClaim, claim) }
func pvRef(volume *pv) kube.Ref       { return kube.RefTo(kindPV, volume) }
func podRef(pod *corev1.Pod) kube.Ref { return kube.RefTo(kube.KindPod, pod) }

// claimRef names the PVC of a PV that has one.
func claimRef(volume *pv) kube.Ref {
	return kube.Ref{Kind: kube.KindClaim, Namespace: volume.Spec.ClaimRef.Namespace, Name: volume.Spec.ClaimRef.Name}
}

// boundPVC returns the PVC that the PV is bound to, or nil.
func boundPVC(s *state.State, volume *pv) *pvc {
	if ref := volume.Spec.ClaimRef; ref != nil {
		if claim := s.Claim(ref.Namespace, ref.Name); claim != nil && claim.UID == ref.UID {
			return claim
		}
	}
	return nil
}
