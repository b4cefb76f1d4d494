package simulation

import (
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/platter-csi/platter/pkg/emulator"
)

// promises are what the driver's successes have told Kubernetes about a claim.
// Each holds from that answer until Kubernetes asks for something else. They are guarded by world.mu.
type promises struct {
	// answers holds each disk that CreateVolume has returned while there is no PV yet. Any of them may get into it.
	answers []answer
	// disk is the ID in the PV, and diskUID tells it from a later disk of that name.
	disk    string
	diskUID uint64
	// askedGiB is the largest size ever requested; it is no promise.
	sizeGiB, askedGiB int64
	label             string
	// holder has the disk for as long as its instance is the same.
	holder           *node
	holderGeneration int
	// mayHold is the only node that may have the disk: the one with a VolumeAttachment.
	mayHold       *node
	readySnapshot string
	// snapshotUID is that of the first answer for the current VolumeSnapshot.
	snapshotUID uint64
	// gone holds the snapshots that were reported deleted, and goneDisk the UID of the disk that was.
	gone     []string
	goneDisk uint64
}

// answer is a disk that CreateVolume returned, and the zones that it reported.
type answer struct {
	id    string
	uid   uint64
	zones []string
}

func (c *claim) promiseDisk(id string, reported, requisite []string) {
	disk, _ := c.cloud.Disk(id)
	actual := []string{path.Base(disk.Zone)}
	if disk.Zone == "" && len(disk.ReplicaZones) == 2 {
		actual = []string{path.Base(disk.ReplicaZones[0]), path.Base(disk.ReplicaZones[1])}
	}
	asReported := slices.Equal(slices.Sorted(slices.Values(reported)), slices.Sorted(slices.Values(actual)))
	switch {
	case slices.ContainsFunc(c.foreign, func(f foreignDisk) bool { return f.Path() == id }):
		c.fail("foreign disk touched", c.name, "%s was handed out", id)
	case disk.ID != 0 && (!asReported || !slices.Contains(requisite, actual[0])):
		c.fail("wrong zone", c.name, "%s is in %v, was reported in %v and was wanted in %v", id, actual, reported, requisite)
	}
	c.answers = append(c.answers, answer{id, disk.ID, reported})
}

func (c *claim) diskName() string { return clusterName + "-dynamic-" + c.name }

// disksIn returns the claim's own disks.
func (c *claim) disksIn(now state) (own []emulator.Disk) {
	for _, d := range now.disks {
		foreign := func(f foreignDisk) bool { return f.ID == d.ID }
		if (d.Name == c.diskName() || d.Name == c.name) && !slices.ContainsFunc(c.foreign, foreign) {
			own = append(own, d)
		}
	}
	return own
}

// auditSecondDisk allows one only after an outage, two leaders, or a change of the zones on offer.
func (c *claim) auditSecondDisk(now state) {
	ready := slices.DeleteFunc(c.disksIn(now), func(d emulator.Disk) bool { return d.Status != "READY" })
	if len(ready) > 1 && c.mayLeaveDisks {
		c.seen[secondDisk] = 1
	} else if len(ready) > 1 {
		c.fail("needless second disk", c.name, "%s and %s", ready[0].Path(), ready[1].Path())
	}
}

// promiseSnapshot checks that the point in time was fixed. An upload may still fail.
func (c *claim) promiseSnapshot(id string, ready bool) {
	if ready {
		c.readySnapshot = id
	}
	for _, s := range c.cloud.Snapshots() {
		switch {
		case s.Path() != id:
			continue
		case s.SourceDiskID != c.diskUID || s.Status == "CREATING" || s.Status == "PENDING":
			c.fail("snapshot not cut", c.name, "%s is %s, and is of %s", id, s.Status, s.SourceDisk)
		case c.snapshotUID != 0 && c.snapshotUID != s.ID:
			c.fail("snapshot retaken", c.name, "%s was handed out before, for an earlier point in time", id)
		}
		c.snapshotUID = s.ID
		return
	}
	c.fail("snapshot not cut", c.name, "%s does not exist", id)
}

// state is the cloud at one moment, by path.
type state struct {
	disks     map[string]emulator.Disk
	snapshots map[string]emulator.Snapshot
}

func (w *world) look() state {
	s := state{map[string]emulator.Disk{}, map[string]emulator.Snapshot{}}
	for _, d := range w.cloud.Disks() {
		s.disks[d.Path()] = d
	}
	for _, snapshot := range w.cloud.Snapshots() {
		s.snapshots[snapshot.Path()] = snapshot
	}
	return s
}

// audit runs at each success and at the end of each operation. It needs w.mu held.
func (w *world) audit() {
	now := w.look()
	for _, c := range w.claims {
		if kind, detail := c.broken(now); kind != "" {
			w.fail(kind, c.name, "%s", detail)
		}
		if len(now.disks) > 1 {
			c.auditSecondDisk(now)
		}
	}
	for _, f := range w.foreign {
		d := now.disks[f.Path()]
		sameUsers := slices.Equal(d.Users, f.Users) || (f.holder != nil && f.holder.generation > 0)
		sameLabels := d.LabelFingerprint == f.LabelFingerprint || f.inPV
		if d.ID != f.ID || d.Status != f.Status || d.SizeGiB != f.SizeGiB || !sameLabels || !sameUsers {
			w.fail("foreign disk touched", f.claim, "%s was %+v, and is %+v", f.Path(), f.Disk, d)
		}
	}
}

// broken returns the first promise that is not true.
func (p *promises) broken(now state) (kind, detail string) {
	for _, id := range p.gone {
		if now.snapshots[id].ID != 0 {
			return "not deleted", id + " was reported deleted"
		}
	}
	for id, d := range now.disks {
		if d.ID == p.goneDisk {
			return "not deleted", id + " was reported deleted"
		}
	}
	if status := now.snapshots[p.readySnapshot].Status; p.readySnapshot != "" && status != "READY" {
		return "snapshot not ready", fmt.Sprintf("%s was reported ready, and its status is %q", p.readySnapshot, status)
	}
	for _, a := range p.answers {
		if d := now.disks[a.id]; d.ID == 0 || d.ID != a.uid || d.Status != "READY" {
			return "disk not usable", fmt.Sprintf("%s is about to be in a PV, and its status is %q", a.id, d.Status)
		}
	}
	if p.disk == "" {
		return "", ""
	}
	d := now.disks[p.disk]
	switch {
	case d.ID == 0 || d.ID != p.diskUID || d.Status != "READY":
		return "disk not usable", fmt.Sprintf("%s was handed out, and its status is %q", p.disk, d.Status)
	case d.SizeGiB < p.sizeGiB:
		return "too small", fmt.Sprintf("%s has %d GiB, not %d", p.disk, d.SizeGiB, p.sizeGiB)
	case p.label != "" && d.Labels["tier"] != p.label:
		return "wrong label", fmt.Sprintf("%s has %v, not tier=%s", p.disk, d.Labels, p.label)
	case p.holder != nil && p.holder.generation == p.holderGeneration && !slices.ContainsFunc(d.Users, p.holder.is):
		return "not attached", fmt.Sprintf("%s was published to %s", p.disk, p.holder.spec.Name)
	case slices.ContainsFunc(d.Users, func(user string) bool { return !p.mayHold.is(user) }):
		return "still attached", fmt.Sprintf("%s is on %v without a VolumeAttachment", p.disk, d.Users)
	}
	return "", ""
}

func (n *node) is(link string) bool { return n != nil && strings.HasSuffix(link, n.id) }

// moment is when leaks are looked for. The faults have stopped, and every claim is bound or gone.
type moment bool

const beforeSweep, afterSweep moment = false, true

type leftover struct{ kind, name, detail string }

func (w *world) auditLeaks(when moment) {
	for _, l := range w.leftovers(when) {
		w.fail(l.kind, l.name, "%s", l.detail)
	}
}

// leftovers returns what should not exist: anything but the disks of the PVs and the foreign ones.
func (w *world) leftovers(when moment) (left []leftover) {
	now := w.look()
	for _, c := range w.claims {
		for _, d := range c.disksIn(now) {
			if d.Path() != c.disk && !c.mayLeave(d, when) {
				left = append(left, leftover{"leaked disk", d.Name, fmt.Sprintf("%s (%s) is in no PV", d.Path(), d.Status)})
			}
		}
	}
	for id, s := range now.snapshots {
		// A call cannot delete a failed snapshot: if it was handed out, a retry would put a later
		// point in time under its ID. The sweep does so once the VolumeSnapshotContent is gone.
		if when == afterSweep || (s.Status != "FAILED" && s.Status != "DELETING") || s.Kind != "compute#snapshot" {
			left = append(left, leftover{"leaked snapshot", s.Name, fmt.Sprintf("%s (%s) has no VolumeSnapshot", id, s.Status)})
		}
	}
	return left
}

// mayLeave reports whether a disk of the claim that is not in its PV may exist.
func (c *claim) mayLeave(d emulator.Disk, when moment) bool {
	switch {
	case !c.mayLeaveDisks:
		return false
	case when == beforeSweep:
		return true
	case d.Name == c.name:
		return true // another driver began it, and did not tag it with the cluster
	}
	// The sweep only reports what may have had a retained PV, or may be the only copy of its source by now.
	mayBeRetained := c.Retained && c.RetainedByClass && (c.disk == "" || c.Deleted)
	return d.Status == "READY" && (mayBeRetained || (c.source != nil && c.disk == ""))
}
