package controller_test

import (
	"fmt"
	"net/http"
	"path"
	"testing"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"

	"github.com/platter-csi/platter/pkg/cloud"
	"github.com/platter-csi/platter/pkg/driver/controller"
	"github.com/platter-csi/platter/pkg/emulator"
)

func refusal(message string) emulator.Fault {
	return emulator.Fault{Refuse: &emulator.Error{Status: http.StatusBadRequest, Reason: "badRequest", Message: message}}
}

func TestResizeThatMustWaitIsNotCalledInfeasible(t *testing.T) {
	scenario(t, func(r *rig) {
		volume := r.create("data", class("type", "hyperdisk-balanced"))
		grow := func(size int64) error {
			return errorOf(r.ControllerExpandVolume(r.ctx(), &csi.ControllerExpandVolumeRequest{
				VolumeId: volume.GetVolumeId(), CapacityRange: &csi.CapacityRange{RequiredBytes: size * gib},
			}))
		}
		r.cloud.FailNext("disks.resize", 1, refusal("Disk cannot be resized while there is an ongoing mutation."))
		r.fails(grow(11), codes.Unavailable, "running operation")
		r.ok(grow(11))
		r.ok(grow(12))
		r.fails(grow(13), codes.ResourceExhausted, "rate limited", "4 to 6 hours")
		time.Sleep(4 * time.Hour)
		r.ok(grow(13))
	})
}

func TestFullStoragePoolLetsTheSchedulerChooseAgain(t *testing.T) {
	scenario(t, func(r *rig) {
		r.cloud.FailNext("disks.insert", 1, refusal("Adding/updating the disk brings the storage pool's used iops "+
			"to 52000, which exceeds the overprovisioning limit of 50000."))
		pooled := class("type", "hyperdisk-balanced", "storage-pools", "projects/sandbox/zones/us-central1-a/storagePools/p")
		r.fails(r.tryCreate("data", pooled), codes.ResourceExhausted, "pool is full")
	})
}

func TestHyperdiskLimitOfAMachineNamesTheLabelThatLowersIt(t *testing.T) {
	scenario(t, func(r *rig) {
		node := r.node("n1", "a", "h3-standard-88")
		for i := range 8 {
			r.seed(emulator.DiskSpec{Name: fmt.Sprint("held-", i), Type: "hyperdisk-balanced", AttachedTo: node})
		}
		ninth := r.create("ninth", class("type", "hyperdisk-balanced"))
		r.fails(r.publish(ninth, node), codes.ResourceExhausted, "[8]", cloud.AttachLimitLabel)
		r.ok(r.publish(r.create("persistent"), node))
	})
}

func TestTablesNeverRefuseWhatTheCloudAllows(t *testing.T) {
	scenario(t, func(r *rig) {
		volume := r.create("data", class("type", "hyperdisk-balanced"))
		r.ok(r.publish(volume, r.node("n1", "a", "n2-standard-4")))

		shared := []option{class("type", "hyperdisk-balanced"), using(mount(manyReaders)), cloning(volume.GetVolumeId())}
		r.fails(r.tryCreate("shared", shared...), codes.InvalidArgument, "does not offer ReadOnlyMany", "hyperdisk-ml")
		r.equal(r.cloud.Calls()["disks.insert"], 2)
	}, func(config *emulator.Config) { config.HyperdiskArranged = true })
}

func TestDynamicTypeNeedsNoDiskTypeLabels(t *testing.T) {
	type dynamic struct {
		inA, inB, selected string
		option             option
		wantType, wantIn   string
	}
	preferPD := class("disk-type-preference", "pd-type")
	// Among a and b, the PVC's name gives a.
	scenarios(t, map[string]dynamic{
		"older node":             {"n2-standard-4", "n4-standard-4", "node-a", class(), "pd-balanced", "a"},
		"newer node":             {"n4-standard-4", "n2-standard-4", "node-a", preferPD, "hyperdisk-balanced", "a"},
		"node that takes both":   {"c3-standard-4", "n2-standard-4", "node-a", preferPD, "pd-balanced", "a"},
		"immediate, older nodes": {"e2-medium", "n2-standard-4", "", class(), "pd-balanced", "a"},
		"immediate, mixed nodes": {"e2-medium", "n4-standard-4", "", class(), "hyperdisk-balanced", "b"},
		"immediate, older nodes in the allowed zone": {
			"e2-medium", "n4-standard-4", "", class("allowed-zones", zone("a")), "pd-balanced", "a",
		},
		"regional on a node without regional persistent disks": {
			"c3-standard-4", "c3-standard-4", "node-a",
			class("disk-type-preference", "pd-type", "replication-type", "regional-pd"),
			"hyperdisk-balanced-high-availability", "a b",
		},
	}, func(r *rig, c dynamic) {
		a := r.inCluster("", controller.Config{})
		for letter, machineType := range map[string]string{"a": c.inA, "b": c.inB} {
			a.put(nodes, "node-"+letter, `{"metadata": {"labels": {"topology.kubernetes.io/zone": %q, %q: %q}}}`,
				zone(letter), cloud.MachineTypeLabel, machineType)
		}
		a.put(claims, "data-web-1", `{"metadata": {"annotations": {"volume.kubernetes.io/selected-node": %q}}}`, c.selected)
		volume := r.create("data", claim("data-web-1"), class("type", "dynamic"), c.option, offered("a b"))
		r.equal(path.Base(r.disk(volume).Type), c.wantType)
		r.equal(zonesOf(volume), c.wantIn)
	})
}

func TestDynamicClassForcesNoAttachOfAZonalDisk(t *testing.T) {
	scenario(t, func(r *rig) {
		volume := r.create("data", class("type", "dynamic", "availability-class", "regional-hard-failover"))
		r.ok(r.publish(volume, r.node("n1", "a", "n4-standard-4")))
	})
}

func TestExt2IsCreatedAttachedAndGrown(t *testing.T) {
	scenario(t, func(r *rig) {
		ext2 := mount(writer)
		ext2.GetMount().FsType = "ext2"
		volume := r.create("data", using(ext2))
		r.ok(r.publishAs(volume, r.node("n1", "a", ""), ext2))
		r.ok(errorOf(r.ControllerExpandVolume(r.ctx(), &csi.ControllerExpandVolumeRequest{
			VolumeId: volume.GetVolumeId(), VolumeCapability: ext2, CapacityRange: &csi.CapacityRange{RequiredBytes: 20 * gib},
		})))
		r.equal(r.disk(volume).SizeGiB, int64(20))
	})
}
