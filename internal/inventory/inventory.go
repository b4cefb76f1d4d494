// Package inventory joins the cloud's disks with the cluster's PVs, PVCs and pods.
package inventory

import (
	"cmp"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/platter-csi/platter/api/v1alpha1"
	"github.com/platter-csi/platter/internal/kube"
	"github.com/platter-csi/platter/internal/slice"
	"github.com/platter-csi/platter/internal/state"
	"github.com/platter-csi/platter/internal/usage"
	"github.com/platter-csi/platter/pkg/cloud"
)

// LeakGrace is how old a disk without a PV must be to count as leaked. It
// covers a slow create, a provisioner's retries and clocks that differ.
const LeakGrace = time.Hour

// Use says what a disk is to the cluster.
type Use string

// The uses of a disk.
const (
	// InUse disks have a pod, or a PV and a machine that holds them.
	InUse Use = "in-use"
	// Idle disks have no pod, but a PVC, PV or move that wants them.
	Idle Use = "idle"
	// Released disks have a PV whose PVC was deleted.
	Released Use = "released"
	// Leaked disks carry this cluster's ID, and nothing refers to them.
	Leaked Use = "leaked"
	// OtherCluster disks carry another cluster's ID.
	OtherCluster Use = "other-cluster"
	// OwnerUnknown disks have no PV here, and nothing that proves whose they are.
	OwnerUnknown Use = "owner-unknown"
	// Missing is for a PV whose disk the cloud confirms is gone.
	Missing Use = "missing"
)

// Entry is one disk of the inventory.
type Entry struct {
	// ID is the CSI volume ID.
	ID      string    `json:"id"`
	Name    string    `json:"name"`
	Use     Use       `json:"use"`
	SizeGiB int64     `json:"sizeGiB"`
	Type    string    `json:"type,omitempty"`
	Zones   []string  `json:"zones"`
	Created time.Time `json:"created,omitzero"`
	// Verified is false if the entry rests on a PV alone, because the cloud could not be asked.
	Verified bool   `json:"verified"`
	Volume   string `json:"volume,omitempty"`
	// Namespace and Claim come from the tags if there is no PV, unless those are another cluster's.
	Namespace string   `json:"namespace,omitempty"`
	Claim     string   `json:"claim,omitempty"`
	Pods      []string `json:"pods,omitempty"`
	Note      string   `json:"note,omitempty"`

	// Usage is nil unless a pod writes to the disk's filesystem and its kubelet has measured that.
	Usage *usage.Usage `json:"usage,omitempty"`
	// IOPS and ThroughputMiB are zero for a type whose rates follow from its size.
	IOPS          int64     `json:"iops,omitempty"`
	ThroughputMiB int64     `json:"throughputMiB,omitempty"`
	LastBackup    time.Time `json:"lastBackup,omitzero"`
	// IdleSince is when a disk that is not attached was last detached, or else created.
	IdleSince time.Time `json:"idleSince,omitzero"`
}

// List joins the cloud's disks with the cluster's PVs, PVCs and
// pods. It leaves out disks that are attached and have nothing to do with
// Kubernetes PVs, such as boot disks.
func List(cluster *state.State) []Entry {
	s := inventory{cluster}
	entries := map[string]Entry{}
	add := func(volume *corev1.PersistentVolume, describe func(*Entry)) {
		for _, e := range s.entriesOf(volume) {
			describe(&e)
			// Several PVs can name one disk. The one that needs it most speaks for it.
			if other, ok := entries[e.ID]; !ok || need(e.Use) < need(other.Use) {
				entries[e.ID] = e
			}
		}
	}
	for i := range s.Volumes {
		add(&s.Volumes[i], func(e *Entry) { s.describeVolume(e, &s.Volumes[i]) })
	}
	for i := range s.Pods {
		for _, volume := range kube.InlineVolumes(&s.Pods[i]) {
			add(volume, func(e *Entry) { describeInline(e, &s.Pods[i]) })
		}
	}
	wanted, unverified := s.claimsByDisk(), sets.Set[string]{}
	for _, e := range entries {
		if !e.Verified {
			unverified.Insert(e.Name)
		}
	}
	for _, disk := range s.Disks() {
		unrelated := wanted[disk.ID] == nil && disk.Tags == cloud.Tags{} && len(disk.Users) > 0
		if _, listed := entries[disk.ID.String()]; !listed && !unrelated {
			entries[disk.ID.String()] = s.withoutVolume(disk, wanted[disk.ID], unverified.Has(disk.ID.Name))
		}
	}
	s.markMoves(entries)
	return slices.SortedFunc(maps.Values(entries), func(a, b Entry) int {
		return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Claim, b.Claim), cmp.Compare(a.ID, b.ID))
	})
}

type inventory struct{ *state.State }

func need(use Use) int { return slices.Index([]Use{InUse, Idle, Released, Missing}, use) }

func entryOf(disk *cloud.Disk) Entry {
	e := Entry{
		ID: disk.ID.String(), Name: disk.ID.Name, SizeGiB: disk.SizeGiB, Type: disk.Type,
		Zones: slice.SortedSet(disk.Zones), Created: disk.Created, Verified: true,
		IOPS: disk.IOPS, ThroughputMiB: disk.ThroughputMiB,
	}
	if len(disk.Users) == 0 {
		e.IdleSince = cmp.Or(disk.LastDetached, disk.Created)
	}
	return e
}

// entriesOf has an entry for each disk that the PV can mean, or one made
// from the PV if none was seen. Use is set only where the cloud decides it.
func (s inventory) entriesOf(volume *corev1.PersistentVolume) []Entry {
	id, ok := kube.DiskID(volume)
	if !ok {
		return nil
	}
	disks, complete := s.DisksMatching(id)
	entries := make([]Entry, len(disks))
	for i, disk := range disks {
		if entries[i] = entryOf(disk); len(disk.Users) > 0 {
			entries[i].Use = InUse
		}
	}
	if len(entries) > 0 {
		return entries
	}
	e := Entry{
		ID: id.String(), Name: id.Name, Created: volume.CreationTimestamp.Time, Verified: complete,
		SizeGiB: (volume.Spec.Capacity.Storage().Value() + cloud.GiB - 1) / cloud.GiB,
	}
	if e.Zones, e.Type = s.DiskFacts(volume); complete {
		e.Use = Missing
	}
	return []Entry{e}
}

func (s inventory) describeVolume(e *Entry, volume *corev1.PersistentVolume) {
	e.Volume = volume.Name
	use := Idle
	if ref := volume.Spec.ClaimRef; ref != nil {
		e.Namespace, e.Claim = ref.Namespace, ref.Name
		if claim := s.Claim(ref.Namespace, ref.Name); claim != nil && claim.UID == ref.UID {
			for _, pod := range s.PodsUsing(ref.Namespace, ref.Name) {
				e.Pods, use = append(e.Pods, pod.Name), InUse
			}
		}
	}
	if phase := volume.Status.Phase; phase == corev1.VolumeReleased || phase == corev1.VolumeFailed {
		use = Released
		if volume.Spec.PersistentVolumeReclaimPolicy == corev1.PersistentVolumeReclaimDelete {
			e.Note = "to be deleted"
		} else if after := volume.Annotations[v1alpha1.DeleteAfterAnnotation]; after != "" {
			e.Note = "kept until " + after
		}
	}
	if e.Use == InUse && use != InUse {
		e.Note = "attached, but by no pod here"
	}
	e.Use = cmp.Or(e.Use, use)
}

func describeInline(e *Entry, pod *corev1.Pod) {
	e.Namespace, e.Pods, e.Note = pod.Namespace, []string{pod.Name}, "named in the pod itself"
	if e.Use = cmp.Or(e.Use, InUse); e.Use == InUse && kube.Finished(pod) {
		e.Use = Idle
	}
}

// claimsByDisk finds the disks of PVCs that have no PV: not yet, or no longer.
func (s inventory) claimsByDisk() map[cloud.DiskID]*corev1.PersistentVolumeClaim {
	wanted := map[cloud.DiskID]*corev1.PersistentVolumeClaim{}
	for i := range s.Claims {
		claim := &s.Claims[i]
		var disks []*cloud.Disk
		switch {
		case claim.Spec.VolumeName == "":
			disks, _ = s.DisksMadeFor(kube.ProvisionedName(claim))
		case s.Volume(claim.Spec.VolumeName) == nil:
			disks, _ = s.DisksOfLost(claim)
		}
		for _, disk := range disks {
			wanted[disk.ID] = claim
		}
	}
	return wanted
}

// withoutVolume describes a disk that no PV is known to name. claim, which may
// be nil, wants it. With sameName, a PV that could not be looked up has a
// disk of this name, and may mean this one: a project goes by a number too.
func (s inventory) withoutVolume(disk *cloud.Disk, claim *corev1.PersistentVolumeClaim, sameName bool) Entry {
	e := entryOf(disk)
	e.Namespace, e.Claim = disk.Tags.ClaimNamespace, disk.Tags.ClaimName
	switch {
	case claim != nil:
		e.Use, e.Namespace, e.Claim, e.Note = Idle, claim.Namespace, claim.Name, "its PVC is "+string(claim.Status.Phase)
	case disk.Tags.OtherCluster(s.ClusterID()):
		e.Use, e.Namespace, e.Claim, e.Note = OtherCluster, "", "", "cluster "+disk.Tags.ClusterID
	case disk.Tags.ClusterID == "" || s.ClusterID() == "":
		e.Use, e.Note = OwnerUnknown, "no cluster ID"
	case len(disk.Users) > 0:
		e.Use, e.Note = OwnerUnknown, "no PV, but attached to "+disk.Users[0].Name
	case s.Now.Sub(disk.Created) < LeakGrace:
		e.Use, e.Note = Idle, "no PV, but too new to call leaked"
	case s.Unread[state.Moves] != nil || sameName:
		e.Use, e.Note = OwnerUnknown, "something that could not be checked may need it"
	default:
		e.Use = Leaked
	}
	return e
}

// markMoves keeps a move's disks from looking like waste.
func (s inventory) markMoves(entries map[string]Entry) {
	for i := range s.Moves {
		for _, text := range s.Moves[i].Disks() {
			id, _ := cloud.ParseDiskID(text) // a malformed one matches no disk
			disks, _ := s.DisksMatching(id)
			if len(disks) == 1 {
				id = disks[0].ID
			}
			if e, ok := entries[id.String()]; ok {
				entries[e.ID] = heldBy(e, &s.Moves[i])
			}
		}
	}
}

func heldBy(e Entry, move *v1alpha1.VolumeMove) Entry {
	e.Namespace, e.Note = move.Namespace, "held by move "+move.Name
	if e.Use != InUse && e.Use != Missing {
		e.Use = Idle
	}
	return e
}

// Total sums the disks of a zone or a namespace.
type Total struct {
	Name    string `json:"name"`
	Disks   int    `json:"disks"`
	SizeGiB int64  `json:"sizeGiB"`
	// UnusedGiB is the part that is idle, released or leaked.
	UnusedGiB int64 `json:"unusedGiB"`
}

// Totals sums the disks that exist. A regional disk counts in both of its
// zones. Those with no namespace in this cluster are summed under "".
func Totals(entries []Entry) (byZone, byNamespace []Total) {
	byZone = sum(entries, func(e Entry) []string { return e.Zones })
	return byZone, sum(entries, func(e Entry) []string { return []string{e.Namespace} })
}

func sum(entries []Entry, keys func(Entry) []string) []Total {
	byName := map[string]Total{}
	for _, e := range entries {
		if e.Use == Missing {
			continue
		}
		for _, name := range keys(e) {
			total := byName[name]
			total.Name, total.Disks, total.SizeGiB = name, total.Disks+1, total.SizeGiB+e.SizeGiB
			if e.Use == Idle || e.Use == Released || e.Use == Leaked {
				total.UnusedGiB += e.SizeGiB
			}
			byName[name] = total
		}
	}
	return slices.SortedFunc(maps.Values(byName), func(a, b Total) int { return cmp.Compare(a.Name, b.Name) })
}
