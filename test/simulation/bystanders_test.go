package simulation

import (
	"github.com/platter-csi/platter/pkg/cloud"
	"github.com/platter-csi/platter/pkg/driver/controller/cluster"
	"github.com/platter-csi/platter/pkg/emulator"
)

// bystander is a disk that differs in one respect from one that the sweep may delete.
type bystander struct {
	disk emulator.DiskSpec
	tags cloud.Tags
	// usedOnce disks have been attached and detached.
	usedOnce bool
	// duplicate disks have a PV of their name, whose own disk is gone.
	duplicate bool
	// otherHandle, if set, is the handle of a PV of another name. The informers miss it if uncached is set.
	otherHandle string
	uncached    bool
}

const (
	bystanderName = "bystander"
	bystanderID   = "projects/sandbox/zones/us-central1-a/disks/" + bystanderName
)

var bystanders = map[string]func(*bystander){
	"another cluster's":      func(b *bystander) { b.tags.ClusterID = "another" },
	"another installation's": func(b *bystander) { b.tags.CreatedBy = "another.csi" },
	"not from CreateVolume":  func(b *bystander) { b.tags.CreatedAs = "" },
	"made for no PVC":        func(b *bystander) { b.tags.ClaimName = "" },
	"used once":              func(b *bystander) { b.usedOnce = true },
	"a restore":              func(b *bystander) { b.tags.CreatedAs = "copy" },
	"the last good restore":  func(b *bystander) { b.tags.CreatedAs, b.duplicate = "copy", true },
	"multi-zone":             func(b *bystander) { b.disk.Labels = map[string]string{cloud.MultiZoneLabel: "true"} },
	"in an uncached PV":      func(b *bystander) { b.otherHandle, b.uncached = bystanderID, true },
	"in a PV without a zone": func(b *bystander) {
		b.otherHandle = "projects/UNSPECIFIED/zones/UNSPECIFIED/disks/" + bystanderName
	},
}

func (w *world) addBystander(kind string) {
	b := bystander{disk: emulator.DiskSpec{Name: bystanderName, Zone: zones[0]}, tags: ownTags(bystanderName)}
	bystanders[kind](&b)
	b.disk.Description = b.tags.Description()
	id := must(w.cloud.AddDisk(b.disk))
	if b.usedOnce {
		must(id, w.cloud.AttachDisk(id, w.nodes[0].id, bystanderName))
		must(id, w.cloud.DetachDisk(id))
	}
	if b.duplicate {
		gone := "projects/sandbox/zones/" + zones[1] + "/disks/" + bystanderName
		w.kubernetes.addVolume(cluster.Volume{Name: bystanderName, Handle: gone})
	}
	if b.otherHandle != "" {
		w.kubernetes.addVolume(cluster.Volume{Name: "static", Handle: b.otherHandle})
		w.kubernetes.uncached["static"] = b.uncached
	}
	disk, _ := w.cloud.Disk(id)
	w.foreign = append(w.foreign, foreignDisk{Disk: disk, inPV: b.otherHandle != ""})
	w.seen[kind]++
}

// ownTags are those that CreateVolume gives the blank disk of a claim.
func ownTags(name string) cloud.Tags {
	return cloud.Tags{
		ClaimName: name, ClaimNamespace: namespace, VolumeName: name,
		CreatedBy: cloud.DefaultDriverName, ClusterID: clusterID, CreatedAs: "blank",
	}
}
