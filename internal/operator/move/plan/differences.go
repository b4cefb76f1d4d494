package plan

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/utils/ptr"

	"github.com/platter-csi/platter/api/v1alpha1"
	"github.com/platter-csi/platter/internal/kube"
	"github.com/platter-csi/platter/internal/operator/recyclebin"
	"github.com/platter-csi/platter/internal/operator/swap"
	"github.com/platter-csi/platter/internal/slice"
	"github.com/platter-csi/platter/pkg/cloud"
	"github.com/platter-csi/platter/pkg/driver"
)

// Difference is something about a PVC, its PV or its disk that the move changes.
type Difference struct {
	Claim string `json:"claim"`
	What  string `json:"what"`
	From  string `json:"from"`
	To    string `json:"to"`
}

// end is all that Differences compares.
type end struct {
	v1alpha1.Location
	disk            cloud.DiskSpec
	pv              *corev1.PersistentVolume
	policy          corev1.PersistentVolumeReclaimPolicy
	attributesClass string
	expandable      bool
	dataSource      string
	selector        string
}

// alwaysShown counts the first properties, which are listed also for a PVC that leaves no PV.
const alwaysShown = 5

var properties = []struct {
	name string
	of   func(end) any
}{
	{"zone", func(e end) any { return strings.Join(e.Zones, "+") }},
	{"class", func(e end) any { return e.Class }},
	{"type", func(e end) any { return e.Type }},
	{"size", func(e end) any { return e.pv.Spec.Capacity.Storage() }},
	{"reclaim policy", func(e end) any { return e.policy }},
	{"IOPS", func(e end) any { return rate(e.disk.IOPS, cloud.LookupDiskType(e.Type).IOPS) }},
	{"throughput (MiB/s)", func(e end) any { return rate(e.disk.ThroughputMiB, cloud.LookupDiskType(e.Type).Throughput) }},
	{"attributes class", func(e end) any { return e.attributesClass }},
	{"snapshot schedules", func(e end) any { return strings.Join(slice.SortedSet(e.disk.SnapshotSchedules), ",") }},
	{"encryption key", func(e end) any { return cloud.UnversionedKey(e.disk.KMSKey) }},
	{"confidential", func(e end) any { return e.disk.Confidential }},
	{"storage pool", func(e end) any { return e.disk.StoragePool }},
	{"disk labels", func(e end) any { return labels.Set(e.disk.Labels) }},
	{"can be expanded", func(e end) any { return e.expandable }},
	{"filesystem", func(e end) any { return e.pv.Spec.CSI.FSType }},
	{"forced attach", func(e end) any {
		context, _ := driver.ParseVolumeContext(e.pv.Spec.CSI.VolumeAttributes) // the plan has checked it
		return context.ForceAttach
	}},
	{"PVC's dataSource", func(e end) any { return e.dataSource }},
	{"PVC's selector", func(e end) any { return e.selector }},
}

func rate(value int64, facts cloud.Rate) any {
	switch {
	case !facts.Settable:
		return "by size"
	case value == 0:
		return "the cloud's default"
	}
	return value
}

// Differences lists all that will differ after the move. A PVC that has no PV now shows only what it gets.
func (p Planner) Differences(plan Plan) (differences []Difference) {
	for i, v := range plan.Move.Status.Volumes {
		if p.staysOnItsPV(plan, v) {
			if from := recyclebin.ChosenPolicy(plan.Volumes[i].PV); from != v.NewReclaimPolicy {
				differences = append(differences,
					Difference{v.Claim.Name, "reclaim policy", string(from), string(v.NewReclaimPolicy)})
			}
			continue
		}
		before, after := p.ends(plan.Move.Namespace, v, plan.Volumes[i])
		for j, property := range properties {
			to := cmp.Or(fmt.Sprint(property.of(after)), "none")
			if before.pv == nil && j < alwaysShown {
				differences = append(differences, Difference{v.Claim.Name, property.name, "-", to})
			} else if before.pv != nil {
				if from := cmp.Or(fmt.Sprint(property.of(before)), "none"); from != to {
					differences = append(differences, Difference{v.Claim.Name, property.name, from, to})
				}
			}
		}
	}
	return differences
}

func (p Planner) ends(namespace string, v v1alpha1.MovedVolume, made NewVolume) (before, after end) {
	expandable := func(name string) bool {
		return p.Class(name) != nil && ptr.Deref(p.Class(name).AllowVolumeExpansion, false)
	}
	after = end{
		Location: v.Target, disk: made.Disk, pv: kube.AsCSI(made.PV), policy: v.NewReclaimPolicy,
		expandable: expandable(v.Target.Class),
	}
	if !v.DropAttributesClass {
		after.attributesClass = v.Claim.AttributesClass
	}
	if made.Origin.PV == nil {
		return end{}, after
	}
	before = end{
		Location: v.Source, disk: made.Origin.Disk.DiskSpec, pv: kube.AsCSI(made.Origin.PV), policy: v.ReclaimPolicy,
		attributesClass: v.Claim.AttributesClass, expandable: expandable(v.Source.Class),
	}
	before.disk.Labels = maps.Clone(before.disk.Labels)
	delete(before.disk.Labels, collectedLabel)
	if made.Origin.Disk.UID == 0 {
		after.disk.Labels = nil // the disk's own are not known
	}
	if pvc := p.Claim(namespace, v.Claim.Name); pvc != nil {
		if source := pvc.Spec.DataSource; source != nil {
			before.dataSource = source.Kind + "/" + source.Name
		}
		if pvc.Spec.Selector != nil {
			before.selector = "set"
		}
	}
	return before, after
}

// LeftOut lists the replicas' other PVCs that the pods write to and that the move does not take.
// It lists none if every PVC stays on its PV, as a terminating one does, since the replica then stays of one instant.
func (p Planner) LeftOut(plan Plan) []string {
	if !slices.ContainsFunc(plan.Move.Status.Volumes, func(v v1alpha1.MovedVolume) bool {
		return !p.staysOnItsPV(plan, v)
	}) {
		return nil
	}
	return swap.Companions(p.State, plan.Move.Namespace, plan.Move.ClaimNames())
}

func (p Planner) staysOnItsPV(plan Plan, v v1alpha1.MovedVolume) bool {
	pvc := p.Claim(plan.Move.Namespace, v.Claim.Name)
	return pvc != nil && pvc.Spec.VolumeName == v.Target.Volume
}

// These figures come from reports of Compute Engine, since Google promises none. docs/reference/moves.md gives them.
const (
	restartTime      = time.Minute
	leastCopyTime    = 2 * time.Minute
	copyMiBPerSecond = 100
)

// Downtime estimates how long the pods are down. It is longest if the disks are full.
func Downtime(plan Plan) (least, most time.Duration) {
	if len(plan.Move.Spec.Sources) > 0 {
		return 0, restartTime
	}
	var largestGiB int64
	for _, v := range plan.Volumes {
		largestGiB = max(largestGiB, v.Origin.Disk.SizeGiB)
	}
	copyTime := time.Duration(largestGiB) * 1024 * time.Second / copyMiBPerSecond
	return leastCopyTime, (restartTime + leastCopyTime + copyTime).Round(time.Minute)
}
