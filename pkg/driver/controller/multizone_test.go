package controller_test

import (
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"

	"github.com/platter-csi/platter/pkg/cloud"
	"github.com/platter-csi/platter/pkg/driver/controller"
	"github.com/platter-csi/platter/pkg/emulator"
)

const (
	multiZoneHandle = "projects/sandbox/zones/multi-zone/disks/model"
	mlMachine       = "g2-standard-8"
)

// multiZone asks for read-only copies of a new snapshot in the zones a, b and c.
func (r *rig) multiZone() []option {
	source := r.create("source")
	snapshot := r.snapshot("weights", source)
	r.ok(r.remove(source.GetVolumeId()))
	return []option{
		class("type", "hyperdisk-ml", "enable-multi-zone-provisioning", "true"),
		using(mount(manyReaders)), restoring(snapshot), offered("a b c"),
	}
}

// copies lists the zones that have a disk named model.
func (r *rig) copies() string {
	var letters []string
	for _, letter := range strings.Fields("a b c f europe-west1-b") {
		if _, ok := r.cloud.Disk("projects/sandbox/zones/" + zone(letter) + "/disks/model"); ok {
			letters = append(letters, letter)
		}
	}
	return strings.Join(letters, " ")
}

func (r *rig) seedCopy(letter string, labels values) *csi.Volume {
	return r.seed(emulator.DiskSpec{Name: "model", Zone: zone(letter), Type: "hyperdisk-ml", Labels: labels})
}

var copyLabels = values{cloud.MultiZoneLabel: "true"}

// listedNodes reads ListVolumes as the attacher does: a later entry of a volume replaces an earlier one.
func (r *rig) listedNodes(pageSize int32) (nodes []string) {
	for token, more := "", true; more; more = token != "" {
		page := must(r.ListVolumes(r.ctx(), &csi.ListVolumesRequest{MaxEntries: pageSize, StartingToken: token}))(r)
		if pageSize > 0 && len(page.GetEntries()) > int(pageSize) {
			r.Errorf("a page has %d entries, and %d were asked for", len(page.GetEntries()), pageSize)
		}
		for _, entry := range page.GetEntries() {
			if entry.GetVolume().GetVolumeId() == multiZoneHandle {
				nodes = slices.Sorted(slices.Values(entry.GetStatus().GetPublishedNodeIds()))
			}
		}
		token = page.GetNextToken()
	}
	return nodes
}

func TestMultiZoneVolumeServesEachZoneFromItsOwnCopy(t *testing.T) {
	scenario(t, func(r *rig) {
		options := r.multiZone()
		volume := r.create("model", options...)
		r.equal([]string{volume.GetVolumeId(), zonesOf(volume), r.copies()}, []string{multiZoneHandle, "a b c", "a b c"})
		r.equal(r.create("model", options...).GetVolumeId(), multiZoneHandle)
		r.equal(r.cloud.Calls()["disks.insert"], 1+3)

		nodes := []string{r.node("a1", "a", mlMachine), r.node("a2", "a", mlMachine), r.node("b1", "b", mlMachine)}
		for _, node := range slices.Concat(nodes, nodes) {
			r.ok(r.publishAs(volume, node, mount(manyReaders)))
			r.equal(r.attachments(node), values{"model": "READ_ONLY"})
		}
		for pageSize := range int32(4) {
			r.equal(r.listedNodes(pageSize), nodes)
		}
		got := must(r.ControllerGetVolume(r.ctx(), &csi.ControllerGetVolumeRequest{VolumeId: multiZoneHandle}))(r)
		r.equal(len(got.GetStatus().GetPublishedNodeIds()), 3)
		r.fails(r.publishAs(volume, r.node("f1", "f", mlMachine), mount(manyReaders)), codes.NotFound, zone("f"))

		r.ok(r.unpublish(volume, nodes[0]))
		r.equal(r.listedNodes(0), nodes[1:])
		r.fails(r.remove(multiZoneHandle), codes.FailedPrecondition, "attached")
		r.equal(r.copies(), "a b c")
		r.ok(r.unpublish(volume, ""))
		r.ok(r.remove(multiZoneHandle))
		r.ok(r.remove(multiZoneHandle))
		r.equal(r.copies(), "")
	})
}

func TestMultiZoneHandleStandsOnlyForLabelledDisksOfTheRegion(t *testing.T) {
	scenario(t, func(r *rig) {
		filled := r.seedCopy("a", values{cloud.MultiZoneLabel: ""})
		r.seedCopy("b", nil)
		r.seedCopy("europe-west1-b", copyLabels)
		volume, node := &csi.Volume{VolumeId: multiZoneHandle}, r.node("a1", "a", mlMachine)
		r.fails(r.publishAs(volume, r.node("b1", "b", mlMachine), mount(manyReaders)), codes.InvalidArgument, "label")
		r.ok(r.publishAs(volume, node, mount(manyReaders)))
		r.equal(r.disk(filled).AccessMode, "READ_ONLY_MANY")
		r.ok(r.unpublish(volume, node))
		r.ok(r.remove(multiZoneHandle))
		r.equal(r.copies(), "b europe-west1-b")
	})
}

func TestCopiesOfAMultiZoneVolumeAreNeverMadeToDiffer(t *testing.T) {
	scenario(t, func(r *rig) {
		options := r.multiZone()
		volume := r.create("model", options...)
		for _, err := range []error{
			r.publish(volume, r.node("a1", "a", mlMachine)),
			errorOf(r.trySnapshot("again", multiZoneHandle, nil)),
			errorOf(r.ControllerExpandVolume(r.ctx(), &csi.ControllerExpandVolumeRequest{
				VolumeId: multiZoneHandle, CapacityRange: &csi.CapacityRange{RequiredBytes: 20 * gib},
			})),
			r.tryCreate("writable", append(options, using(mount(writer)))...),
			r.tryCreate("clone", append(options, cloning(r.create("other").GetVolumeId()))...),
		} {
			r.fails(err, codes.InvalidArgument, "multi-zone")
		}
	})
}

func TestMultiZoneCreateNeverForgetsACopy(t *testing.T) {
	for name, state := range map[string]emulator.LocationState{
		"no stock": emulator.StockedOut, "down": emulator.Unreachable,
	} {
		t.Run(name, func(t *testing.T) {
			scenario(t, func(r *rig) {
				options := r.multiZone()
				r.cloud.SetLocation(zone("c"), state)
				r.fails(r.tryCreate("model", options...), codes.Unavailable, "2 of 3", zone("c"))
				r.cloud.SetLocation(zone("c"), emulator.Up)
				r.wait(cloneInterval)
				r.equal(zonesOf(r.create("model", options...)), "a b c")
			})
		})
	}
}

func TestMultiZoneCreateLeavesOutAZoneWithoutTheType(t *testing.T) {
	scenario(t, func(r *rig) {
		options := r.multiZone()
		r.cloud.SetFaults(func(call emulator.Call) (fault emulator.Fault) {
			if call.Method == "disks.insert" && strings.Contains(call.Path, zone("b")) {
				fault.Refuse = &emulator.Error{
					Status: http.StatusBadRequest, Reason: "invalid", Message: "The referenced diskType resource cannot be found.",
				}
			}
			return fault
		})
		r.equal(zonesOf(r.create("model", options...)), "a c")
		r.fails(r.tryCreate("other", append(options, offered("b"))...), codes.InvalidArgument, "diskType")
	})
}

func TestMultiZoneVolumeWithAZoneDown(t *testing.T) {
	scenario(t, func(r *rig) {
		volume, node := r.create("model", r.multiZone()...), r.node("a1", "a", mlMachine)
		r.cloud.SetLocation(zone("c"), emulator.Unreachable)
		r.ok(r.publishAs(volume, node, mount(manyReaders)))
		r.ok(r.unpublish(volume, node))
		r.fails(r.remove(multiZoneHandle), codes.Unavailable, zone("c"))
		r.cloud.SetLocation(zone("c"), emulator.Up)
		r.wait(cloneInterval)
		r.ok(r.remove(multiZoneHandle))
		r.equal(r.copies(), "")
	})
}

func TestMultiZoneVolumeIsListedAsAttachedWhileAllItsZonesAreDown(t *testing.T) {
	scenarios(t, outages, func(r *rig, outage emulator.LocationState) {
		a := r.inCluster("a b", controller.Config{})
		r.seedCopy("b", copyLabels)
		node := r.node("b1", "b", mlMachine)
		r.ok(r.publishAs(&csi.Volume{VolumeId: multiZoneHandle}, node, mount(manyReaders)))
		a.register("node-b", "", cloud.DefaultDriverName, node)
		a.bind("model", multiZoneHandle)
		a.put(attachments, "model", `{"spec": {"nodeName": "node-b", "source": {"persistentVolumeName": "model"}},
			"status": {"attached": true}}`)
		r.cloud.SetLocation(zone("b"), outage)
		r.equal(r.listedNodes(0), []string{node})
	})
}
