package simulation

import (
	"context"
	"fmt"
	"math/rand/v2"
	"path"
	"slices"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"

	"github.com/platter-csi/platter/pkg/driver"
	"github.com/platter-csi/platter/pkg/driver/controller/cluster"
	"github.com/platter-csi/platter/pkg/emulator"
)

const (
	gib = 1 << 30
	// copySuffix ends the names of the claims that have a source.
	copySuffix = "-copy"
)

var capability = &csi.VolumeCapability{
	AccessType: &csi.VolumeCapability_Mount{Mount: &csi.VolumeCapability_MountVolume{}},
	AccessMode: &csi.VolumeCapability_AccessMode{Mode: csi.VolumeCapability_AccessMode_SINGLE_NODE_WRITER},
}

// claim plays Kubernetes' part for one PersistentVolumeClaim.
type claim struct {
	*world
	claimPlan
	// name is the PersistentVolume's.
	name   string
	source *csi.VolumeContentSource
	dice   *rand.Rand
	// zones are those of the volume, once it has been made.
	zones []string
	promises
}

func (w *world) newClaim(name string, plan claimPlan, seed uint64) *claim {
	w.mu.Lock()
	defer w.mu.Unlock()
	c := &claim{world: w, claimPlan: plan, name: name, dice: rand.New(rand.NewPCG(seed, 0))}
	c.sizeGiB = 10
	w.claims = append(w.claims, c)
	return c
}

func (c *claim) live() {
	if sleep(c.ctx, c.Start) && c.provision() {
		c.use()
	}
}

func (c *claim) use() {
	for i, s := range c.Steps {
		switch name := fmt.Sprintf("%s-%d", c.name, i); s.Action {
		case runPod, bouncePod:
			c.runPod(s)
		case expand:
			c.expand(s)
		case relabel:
			c.relabel(s)
		case snapshot, restore:
			c.snapshot(s, name)
		case clone:
			c.copy(s, name, &csi.VolumeContentSource{
				Type: &csi.VolumeContentSource_Volume{Volume: &csi.VolumeContentSource_VolumeSource{VolumeId: c.handle()}},
			})
		}
	}
	switch {
	case c.Deleted && c.Retained:
		if !c.RetainedByClass {
			// Until a sweep has labelled the disk, only the running controllers know that its PV was changed.
			sleep(c.ctx, time.Until(c.calm)+3*time.Second)
		}
		c.setPVC(false)
		c.kubernetes.deleteVolume(c.name)
	case c.Deleted:
		c.delete()
	}
}

func (c *claim) handle() string {
	if !c.Migrated || c.Regional || c.Neighbour == namesake {
		return c.disk
	}
	return "projects/UNSPECIFIED/zones/UNSPECIFIED/disks/" + path.Base(c.disk)
}

// change alters the promises, which the audit reads.
func (c *claim) change(f func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	f()
}

func impatient(patience int) func(int, codes.Code) bool {
	return func(failures int, _ codes.Code) bool { return patience > 0 && failures >= patience }
}

func (c *claim) setPVC(exists bool) {
	c.kubernetes.change(func() {
		c.kubernetes.claims[c.name], c.kubernetes.retaining[c.name] = exists, c.Retained && c.RetainedByClass
	})
}

// provision reports whether the claim is bound. Unless it forgets a deleted claim, the provisioner
// goes on for it until it gets a final answer, and then deletes the volume if there is one.
func (c *claim) provision() bool {
	var deleted bool
	var selected, tries int
	c.setPVC(true)
	made := c.run(task{
		name: "CreateVolume", sidecar: provisioner,
		call: func() rpc {
			if tries++; !c.Pinned {
				selected = c.dice.IntN(len(zones))
			} else if c.Drifts && tries == 2 {
				selected = (selected + 1) % len(zones)
			}
			return c.createVolume(slices.Concat(zones[selected:], zones[:selected]))
		},
		quit: func(failures int, code codes.Code) (quit bool) {
			if code == codes.ResourceExhausted {
				selected = (selected + 1) % len(zones)
			}
			if deleted = deleted || impatient(c.Patience)(failures, code); deleted {
				c.setPVC(false)
				c.change(func() {
					quit = c.Forgotten || (final(code) && len(c.answers) == 0)
					c.mayLeaveDisks = c.mayLeaveDisks || c.Forgotten
				})
			}
			return quit
		},
	})
	if !made {
		c.change(func() { c.answers = nil })
		return false
	}
	c.saveVolume(deleted)
	if deleted {
		c.delete()
	}
	return !deleted
}

// saveVolume makes the PV from any of the answers, since a former leader may be the first to save one.
func (c *claim) saveVolume(claimDeleted bool) {
	if claimDeleted {
		c.SaveDelay = min(c.SaveDelay, time.Minute) // the sweep waits only an hour for this
	}
	sleep(c.ctx, c.SaveDelay)
	c.change(func() {
		saved := c.answers[c.dice.IntN(len(c.answers))]
		c.disk, c.diskUID, c.zones, c.answers = saved.id, saved.uid, saved.zones, nil
	})
	c.trace.add("%s is saved with %s", c.name, c.disk)
	c.kubernetes.addVolume(cluster.Volume{Name: c.name, Handle: c.disk, Retained: c.Retained && !claimDeleted})
}

func (c *claim) createVolume(preferred []string) rpc {
	req := &csi.CreateVolumeRequest{
		Name: c.name, CapacityRange: &csi.CapacityRange{RequiredBytes: c.sizeGiB * gib},
		VolumeCapabilities: []*csi.VolumeCapability{capability}, VolumeContentSource: c.source,
		Parameters: map[string]string{
			"type": "pd-balanced", "csi.storage.k8s.io/pvc/name": c.name, "csi.storage.k8s.io/pvc/namespace": namespace,
		},
		AccessibilityRequirements: &csi.TopologyRequirement{},
	}
	if c.Regional {
		req.Parameters["replication-type"] = "regional-pd"
	} else if c.Pinned && c.Neighbour != inherited {
		preferred = preferred[:1]
		// A disk outside the one zone on offer is left to the sweep.
		c.change(func() { c.mayLeaveDisks = c.mayLeaveDisks || c.Drifts || c.Neighbour == wreck })
	}
	for _, zone := range preferred {
		term := &csi.Topology{Segments: map[string]string{driver.ZoneKey: zone}}
		req.AccessibilityRequirements.Requisite = append(req.AccessibilityRequirements.Requisite, term)
	}
	req.AccessibilityRequirements.Preferred = req.AccessibilityRequirements.Requisite
	return func(ctx context.Context, server csi.ControllerServer) (func(), error) {
		reply, err := server.CreateVolume(ctx, req)
		return func() {
			var reported []string
			for _, term := range reply.GetVolume().GetAccessibleTopology() {
				reported = append(reported, term.GetSegments()[driver.ZoneKey])
			}
			c.promiseDisk(reply.GetVolume().GetVolumeId(), reported, preferred)
		}, err
	}
}

func (c *claim) delete() {
	id, disk := c.handle(), c.diskUID
	c.setPVC(false)
	c.change(func() { c.disk = "" })
	c.run(task{name: "DeleteVolume", sidecar: provisioner, call: func() rpc {
		return func(ctx context.Context, server csi.ControllerServer) (func(), error) {
			_, err := server.DeleteVolume(ctx, &csi.DeleteVolumeRequest{VolumeId: id})
			return func() { c.goneDisk = disk }, err
		}
	}})
	c.kubernetes.deleteVolume(c.name)
}

// runPod is one VolumeAttachment. However the attach went, the attacher detaches
// until that succeeds, unless an operator removes its finalizer so that the pod can come back.
func (c *claim) runPod(s step) {
	near := slices.DeleteFunc(slices.Clone(c.nodes), func(n *node) bool { return !slices.Contains(c.zones, n.spec.Zone) })
	if len(near) == 0 {
		return // the audit has reported the zones
	}
	n := near[s.Choice%len(near)]
	if c.Neighbour == squatter {
		s.Patience = max(s.Patience, 1) // the attach may never work
	}
	c.publish(n, s)
	if s.Action == bouncePod {
		c.unpublish(n, 1)
		s.Hold += time.Minute // long enough for the first detach to do harm
		c.publish(n, s)
	}
	c.unpublish(n, 0)
}

func (c *claim) publish(n *node, s step) {
	req := &csi.ControllerPublishVolumeRequest{VolumeId: c.handle(), NodeId: n.id, VolumeCapability: capability}
	c.change(func() { c.mayHold = n })
	published := c.run(task{name: "Publish to " + n.spec.Name, sidecar: attacher,
		quit: impatient(s.Patience), call: func() rpc {
			var generation int
			c.change(func() { generation = n.generation })
			return func(ctx context.Context, server csi.ControllerServer) (func(), error) {
				_, err := server.ControllerPublishVolume(ctx, req)
				return func() { c.holder, c.holderGeneration = n, generation }, err
			}
		}})
	if published {
		sleep(c.ctx, s.Hold)
	}
}

func (c *claim) unpublish(n *node, patience int) {
	req := &csi.ControllerUnpublishVolumeRequest{VolumeId: c.handle(), NodeId: n.id}
	c.change(func() { c.holder = nil })
	c.run(task{name: "Unpublish from " + n.spec.Name, sidecar: attacher, quit: impatient(patience), call: func() rpc {
		return func(ctx context.Context, server csi.ControllerServer) (func(), error) {
			_, err := server.ControllerUnpublishVolume(ctx, req)
			return func() { c.mayHold = nil }, err
		}
	}})
}

// expand asks for at least 1 GiB more than any earlier request.
func (c *claim) expand(s step) {
	c.askedGiB = max(c.askedGiB, c.sizeGiB) + 1
	req := &csi.ControllerExpandVolumeRequest{
		VolumeId: c.handle(), CapacityRange: &csi.CapacityRange{RequiredBytes: c.askedGiB * gib},
	}
	c.run(task{name: "Expand", sidecar: resizer, quit: impatient(s.Patience), call: func() rpc {
		return func(ctx context.Context, server csi.ControllerServer) (func(), error) {
			reply, err := server.ControllerExpandVolume(ctx, req)
			return func() { c.sizeGiB = max(c.askedGiB, reply.GetCapacityBytes()/gib) }, err
		}
	}})
}

// relabel switches between two VolumeAttributesClasses, so that a late write for one can undo the other.
func (c *claim) relabel(s step) {
	for _, value := range []string{"gold", "silver", "gold"}[:2+s.Choice%2] {
		c.change(func() { c.label = "" })
		req := &csi.ControllerModifyVolumeRequest{
			VolumeId: c.handle(), MutableParameters: map[string]string{"labels": "tier=" + value},
		}
		c.run(task{name: "Modify to " + value, sidecar: resizer, quit: impatient(s.Patience), call: func() rpc {
			return func(ctx context.Context, server csi.ControllerServer) (func(), error) {
				_, err := server.ControllerModifyVolume(ctx, req)
				return func() { c.label = value }, err
			}
		}})
	}
}

// snapshot is one VolumeSnapshot. Its user deletes it after using it, or once it reports a final error.
func (c *claim) snapshot(s step, name string) {
	var id string
	var ready bool
	c.change(func() { c.snapshotUID = 0 })
	c.kubernetes.change(func() { c.kubernetes.contents[name] = true })
	defer c.kubernetes.change(func() { delete(c.kubernetes.contents, name) })
	req := &csi.CreateSnapshotRequest{Name: name, SourceVolumeId: c.handle(), Parameters: map[string]string{
		"snapshot-type": []string{"snapshots", "images"}[s.Choice%2],
		"csi.storage.k8s.io/volumesnapshotcontent/name": name,
	}}
	create := task{name: "CreateSnapshot", sidecar: snapshotter,
		quit: func(_ int, code codes.Code) bool { return final(code) && code != codes.ResourceExhausted },
		call: func() rpc {
			return func(ctx context.Context, server csi.ControllerServer) (func(), error) {
				reply, err := server.CreateSnapshot(ctx, req)
				return func() {
					id, ready = reply.GetSnapshot().GetSnapshotId(), reply.GetSnapshot().GetReadyToUse()
					c.promiseSnapshot(id, ready)
				}, err
			}
		},
	}
	for c.run(create) && !ready {
		sleep(c.ctx, 10*time.Second)
	}
	// The snapshotter tries again for as long as the user leaves a snapshot that has failed.
	if id != "" && !ready && sleep(c.ctx, 5*s.Hold) {
		c.run(create)
	}
	if ready && s.Action == restore {
		c.copy(s, name, &csi.VolumeContentSource{
			Type: &csi.VolumeContentSource_Snapshot{Snapshot: &csi.VolumeContentSource_SnapshotSource{SnapshotId: id}},
		})
	}
	// Under the deletion policy Retain, a failed snapshot is left to the sweep.
	failed := func(s emulator.Snapshot) bool { return s.Path() == id && s.Status == "FAILED" }
	if id == "" || (s.Patience > 0 && slices.ContainsFunc(c.cloud.Snapshots(), failed)) {
		return
	}
	c.change(func() { c.readySnapshot = "" })
	c.run(task{name: "DeleteSnapshot", sidecar: snapshotter, call: func() rpc {
		return func(ctx context.Context, server csi.ControllerServer) (func(), error) {
			_, err := server.DeleteSnapshot(ctx, &csi.DeleteSnapshotRequest{SnapshotId: id})
			return func() { c.gone = append(c.gone, id) }, err
		}
	}})
}

// copy makes a claim from a source, which a finalizer protects until the claim is bound or gone.
func (c *claim) copy(s step, name string, source *csi.VolumeContentSource) {
	plan := claimPlan{
		Regional: c.Regional, Patience: s.Patience, Forgotten: c.Forgotten,
		Steps: []step{{Action: runPod}}, Deleted: s.Hold > 0,
	}
	child := c.newClaim(name+copySuffix, plan, c.dice.Uint64())
	child.change(func() { child.source, child.sizeGiB = source, max(c.sizeGiB, c.askedGiB) })
	if child.provision() {
		c.users.Go(child.use)
	}
}
