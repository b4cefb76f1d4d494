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
	// disk is the volume's ID, and diskUID tells it from a later disk of that name.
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
	// gone holds the volumes and snapshots that were reported deleted.
	gone []string
}

func (c *claim) promiseDisk(id string, requisite []string) {
	disk, _ := c.cloud.Disk(id)
	actual := []string{path.Base(disk.Zone)}
	if disk.Zone == "" && len(disk.ReplicaZones) == 2 {
		actual = []string{path.Base(disk.ReplicaZones[0]), path.Base(disk.ReplicaZones[1])}
	}
	switch {
	case c.disk != "" && (c.disk != id || c.diskUID != disk.ID):
		c.fail("two answers", c.name, "the volume was given as %s, and now as another disk, %s", c.disk, id)
	case slices.ContainsFunc(c.foreign, func(f foreignDisk) bool { return f.Path() == id }):
		c.fail("foreign disk touched", c.name, "%s was handed out", id)
	case disk.ID != 0 && (!slices.Equal(slices.Sorted(slices.Values(c.zones)), slices.Sorted(slices.Values(actual))) || !slices.Contains(requisite, actual[0])):
		c.fail("wrong zone", c.name, "%s is in %v, was reported in %v and was wanted in %v", id, actual, c.zones, requisite)
	}
	c.disk, c.diskUID = id, disk.ID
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
	}
	for _, f := range w.foreign {
		d := now.disks[f.Path()]
		sameUsers := slices.Equal(d.Users, f.Users) || (f.holder != nil && f.holder.generation > 0)
		if d.ID != f.ID || d.Status != f.Status || d.SizeGiB != f.SizeGiB || d.LabelFingerprint != f.LabelFingerprint || !sameUsers {
			w.fail("foreign disk touched", f.claim, "%s was %+v, and is %+v", f.Path(), f.Disk, d)
		}
	}
}

// broken returns the first promise that is not true.
func (p *promises) broken(now state) (kind, detail string) {
	for _, id := range p.gone {
		if now.disks[id].ID != 0 || now.snapshots[id].ID != 0 {
			return "not deleted", id + " was reported deleted"
		}
	}
	if status := now.snapshots[p.readySnapshot].Status; p.readySnapshot != "" && status != "READY" {
		return "snapshot not ready", fmt.Sprintf("%s was reported ready, and its status is %q", p.readySnapshot, status)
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

// auditLeaks runs once all is quiet: nothing may exist but the bound claims' disks and the foreign ones.
func (w *world) auditLeaks() {
	left := w.look()
	for _, c := range w.claims {
		delete(left.disks, c.disk)
	}
	for _, f := range w.foreign {
		delete(left.disks, f.Path())
	}
	for id, d := range left.disks {
		w.fail("leaked disk", d.Name, "%s (%s) belongs to no claim", id, d.Status)
	}
	for id, s := range left.snapshots {
		// The one known exception. The driver cannot tell whether it has handed out a failed snapshot,
		// and if it deleted one, a retry would put a later point in time under that ID.
		if s.Status == "FAILED" && s.Kind == "compute#snapshot" {
			w.seen["failed snapshot left behind"]++
			continue
		}
		w.fail("leaked snapshot", s.Name, "%s (%s) belongs to no VolumeSnapshot", id, s.Status)
	}
}
