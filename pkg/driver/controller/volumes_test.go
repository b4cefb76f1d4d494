package controller_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"

	"github.com/platter-csi/platter/pkg/emulator"
)

func (r *rig) expand(id string, required, limit int64) (*csi.ControllerExpandVolumeResponse, error) {
	return r.ControllerExpandVolume(r.ctx(), &csi.ControllerExpandVolumeRequest{
		VolumeId: id, CapacityRange: &csi.CapacityRange{RequiredBytes: required, LimitBytes: limit},
	})
}

func (r *rig) modify(id string, mutable values) error {
	return errorOf(r.ControllerModifyVolume(r.ctx(),
		&csi.ControllerModifyVolumeRequest{VolumeId: id, MutableParameters: mutable}))
}

// validate returns the objection, or "" if the volume is confirmed.
func (r *rig) validate(id string, parameters values, capability *csi.VolumeCapability) string {
	r.Helper()
	reply := must(r.ValidateVolumeCapabilities(r.ctx(), &csi.ValidateVolumeCapabilitiesRequest{
		VolumeId: id, Parameters: parameters, VolumeCapabilities: []*csi.VolumeCapability{capability},
	}))(r)
	r.equal(reply.GetConfirmed() != nil, reply.GetMessage() == "")
	return reply.GetMessage()
}

// listVolumes follows every page, and gives each volume's nodes.
func (r *rig) listVolumes(pageSize int32) map[string][]string {
	r.Helper()
	nodes := map[string][]string{}
	for req, more := (&csi.ListVolumesRequest{MaxEntries: pageSize}), true; more; more = req.StartingToken != "" {
		page := must(r.ListVolumes(r.ctx(), req))(r)
		if pageSize > 0 && len(page.GetEntries()) > int(pageSize) {
			r.Errorf("a page has %d entries, want at most %d", len(page.GetEntries()), pageSize)
		}
		for _, entry := range page.GetEntries() {
			id := entry.GetVolume().GetVolumeId()
			if _, seen := nodes[id]; seen {
				r.Errorf("%s is listed twice", id)
			}
			nodes[id] = entry.GetStatus().GetPublishedNodeIds()
		}
		req.StartingToken = page.GetNextToken()
	}
	return nodes
}

func TestExpand(t *testing.T) {
	scenarios(t, map[string]option{"zonal": offered("a b"), "regional": regional}, func(r *rig, kind option) {
		volume := r.create("data", offered("a b"), kind)
		id := volume.GetVolumeId()
		r.ok(r.publish(volume, r.node("n1", "a", "")))
		for _, required := range []int64{19*gib + 1, 20 * gib, 5 * gib} {
			reply := must(r.expand(id, required, 0))(r)
			r.equal(reply.GetCapacityBytes(), int64(20*gib))
			r.equal(reply.GetNodeExpansionRequired(), true)
		}
		r.fails(errorOf(r.expand(id, 30*gib+1, 30*gib+2)), codes.OutOfRange, "limit")
		r.fails(errorOf(r.expand(id, 65537*gib, 0)), codes.OutOfRange, "65536")
		r.fails(errorOf(r.expand(id, 0, 0)), codes.InvalidArgument)
		r.fails(errorOf(r.ControllerExpandVolume(r.ctx(), &csi.ControllerExpandVolumeRequest{
			VolumeId: id, CapacityRange: &csi.CapacityRange{RequiredBytes: 30 * gib}, VolumeCapability: mount(manyWriters),
		})), codes.InvalidArgument)
		r.fails(errorOf(r.expand(id+"-gone", 30*gib, 0)), codes.NotFound)
		r.equal(r.disk(volume).SizeGiB, int64(20))
	})
}

func TestExpandRaisesAHyperdiskToItsFloorInOneChange(t *testing.T) {
	scenario(t, func(r *rig) {
		volume := r.create("data", class("type", "hyperdisk-balanced"), sized(4*gib, 0))
		r.cloud.FailNext("disks.update", 1, emulator.Fault{Slow: 20 * time.Second})
		grow := &csi.ControllerExpandVolumeRequest{
			VolumeId: volume.GetVolumeId(), CapacityRange: &csi.CapacityRange{RequiredBytes: 100 * gib},
		}
		r.undecided(errorOf(r.ControllerExpandVolume(r.within(10*time.Second), grow)))
		r.ok(errorOf(r.ControllerExpandVolume(r.ctx(), grow)))
		r.equal([]int64{r.disk(volume).SizeGiB, r.disk(volume).IOPS}, []int64{100, 3000})
		r.equal(r.cloud.Calls()["disks.update"], 1)
	})
}

func TestModify(t *testing.T) {
	scenarios(t, map[string]string{"zonal": "hyperdisk-balanced", "regional": "hyperdisk-balanced-high-availability"},
		func(r *rig, diskType string) {
			volume := r.create("data", claim("orders"), class("type", diskType, "labels", "team=db,tier=silver"),
				sized(100*gib, 0), offered("a b"))
			id := volume.GetVolumeId()
			for range 2 {
				r.ok(r.modify(id, values{"IOPS": "6k", "throughput": "300MiB/s", "labels": "tier=gold,claim=${pvc.name}"}))
			}
			disk := r.disk(volume)
			r.equal([]int64{disk.IOPS, disk.Throughput}, []int64{6000, 300})
			r.equal(disk.Labels, values{"team": "db", "tier": "gold", "claim": "orders"})
			r.ok(r.modify(id, values{"labels": "claim=${pvc.name}", "csi.storage.k8s.io/pvc/name": "renamed"}))
			r.equal(r.disk(volume).Labels["claim"], "renamed")
		})
}

func TestModifyRefusals(t *testing.T) {
	scenario(t, func(r *rig) {
		id := r.seed(emulator.DiskSpec{Name: "data"}).GetVolumeId()
		r.fails(r.modify(id, values{"provisioned-throughput": "250"}), codes.InvalidArgument, `key is "throughput"`)
		r.fails(r.modify(id, values{"iops": "-1"}), codes.InvalidArgument, "negative")
		r.equal(r.calls(), 0)
		r.fails(r.modify(id, values{"iops": "3000"}), codes.InvalidArgument, "pd-balanced")
		r.fails(r.modify(id, values{"labels": "claim=${pvc.name}"}), codes.InvalidArgument, "${pvc.name}")
		r.fails(r.modify(id+"-gone", nil), codes.NotFound)
		r.fails(r.modify("malformed", nil), codes.NotFound)
	})
}

func TestValidateComparesWithTheDisk(t *testing.T) {
	scenario(t, func(r *rig) {
		plain := r.create("plain").GetVolumeId()
		shared := r.create("shared", class("type", "pd-ssd"), using(block(manyWriters))).GetVolumeId()
		hyperdisk := r.create("hyperdisk", class("type", "hyperdisk-balanced")).GetVolumeId()
		r.equal(r.validate(plain, values{"type": "pd-balanced"}, mount(manyReaders)), "")
		r.equal(r.validate(shared, nil, block(manyWriters)), "")
		r.equal(r.validate(plain, values{"type": "pd-ssd"}, mount(writer)),
			"disk plain does not fit: its type is pd-balanced, not pd-ssd")
		r.equal(r.validate(hyperdisk, nil, block(manyWriters)),
			"disk hyperdisk does not fit: its access mode is READ_WRITE_SINGLE, not READ_WRITE_MANY")
		if r.validate(plain, nil, block(manyWriters)) == "" || r.validate(shared, nil, mount(manyWriters)) == "" {
			r.Error("unsafe sharing was confirmed")
		}
	})
}

func TestListVolumesHasEveryDiskWithItsNodes(t *testing.T) {
	scenario(t, func(r *rig) {
		node := r.node("n1", "a", "")
		want := map[string][]string{"projects/sandbox/zones/us-central1-a/disks/n1": {node}}
		for _, volume := range []*csi.Volume{r.create("zonal"), r.create("regional", regional, offered("a b"))} {
			r.ok(r.publish(volume, node))
			want[volume.GetVolumeId()] = []string{node}
			got := must(r.ControllerGetVolume(r.ctx(), &csi.ControllerGetVolumeRequest{VolumeId: volume.GetVolumeId()}))(r)
			r.equal(got.GetStatus().GetPublishedNodeIds(), []string{node})
			r.equal(zonesOf(got.GetVolume()), zonesOf(volume))
		}
		for i := range 7 {
			want[r.seed(emulator.DiskSpec{Name: fmt.Sprint("idle-", i), Zone: zone("f")}).GetVolumeId()] = nil
		}
		for _, pageSize := range []int32{0, 1, 3, 1000} {
			r.equal(r.listVolumes(pageSize), want)
		}
		r.fails(errorOf(r.ListVolumes(r.ctx(), &csi.ListVolumesRequest{StartingToken: "stale"})), codes.Aborted)
		r.fails(errorOf(r.ListVolumes(r.ctx(), &csi.ListVolumesRequest{MaxEntries: -1})), codes.InvalidArgument)
		r.cloud.SetLocation(zone("a"), emulator.Unreachable)
		r.undecided(errorOf(r.ListVolumes(r.ctx(), &csi.ListVolumesRequest{})))
	}, func(c *emulator.Config) { c.PageSize = 2 })
}

func TestListAmongManyForeignDisksTakesBoundedCalls(t *testing.T) {
	scenario(t, func(r *rig) {
		const foreign = 20_000
		for i := range foreign {
			r.seed(emulator.DiskSpec{Name: fmt.Sprint("foreign-", i), Zone: zone("abcf"[i%4 : i%4+1])})
		}
		old := r.seed(emulator.DiskSpec{Name: "old-and-unlabelled"})
		listed := r.listVolumes(0)
		if _, ok := listed[old.GetVolumeId()]; !ok || len(listed) != foreign+1 {
			r.Errorf("listed %d disks, the old one among them: %t", len(listed), ok)
		}
		if r.Log(r.calls(), "calls"); r.calls() > foreign/500+6 {
			r.Error("that is more than one for each page and each location")
		}
	})
}

func TestCapacityIsWhatTheQuotaLeaves(t *testing.T) {
	scenario(t, func(r *rig) {
		r.cloud.SetQuota(region, "SSD_TOTAL_GB", 110)
		r.create("data")
		anyMode := mount(csi.VolumeCapability_AccessMode_UNKNOWN)
		capacity := func(letter string, capability *csi.VolumeCapability, pairs ...string) []int64 {
			reply := must(r.GetCapacity(r.ctx(), &csi.GetCapacityRequest{
				Parameters: request("", class(pairs...)).GetParameters(), AccessibleTopology: terms(letter)[0],
				VolumeCapabilities: []*csi.VolumeCapability{capability},
			}))(r)
			return []int64{
				reply.GetAvailableCapacity() / gib, reply.GetMinimumVolumeSize().GetValue() / gib,
				reply.GetMaximumVolumeSize().GetValue() / gib,
			}
		}
		none := []int64{0, 0, 0}
		r.equal(capacity("a", anyMode, "csi.storage.k8s.io/fstype", "xfs"), []int64{100, 1, 100})
		r.equal(capacity("a", mount(writer), "replication-type", "regional-pd"), []int64{50, 10, 50})
		r.equal(capacity("europe-west1-b", anyMode)[2], int64(65536))
		r.equal(capacity("a", anyMode, "type", "hyperdisk-throughput")[1:], []int64{2048, 32768})
		r.equal(capacity("a", anyMode, "zone", zone("b")), none)
		r.equal(capacity("a", mount(manyWriters)), none)
		r.cloud.SetQuota(region, "SSD_TOTAL_GB", 20)
		r.equal(capacity("a", anyMode, "replication-type", "regional-pd"), []int64{0, 10, 0})
		if capacity("a", anyMode, "tpye", "pd-ssd")[0] < 65536 {
			r.Error("a mistyped class has no room, so no claim would show the mistake")
		}
	})
}

func (r *rig) health(id string) (reasons []string) {
	r.Helper()
	reply := must(r.ControllerGetVolumeHealth(r.ctx(), &csi.ControllerGetVolumeHealthRequest{VolumeId: id}))(r)
	for _, condition := range reply.GetVolumeHealth().GetHealthStatuses() {
		reasons = append(reasons, condition.GetStatus().String()+" "+condition.GetReason())
	}
	return reasons
}

// unhealthy follows pages of one entry, and gives each volume's reason.
func (r *rig) unhealthy() values {
	r.Helper()
	reasons := values{}
	for req, more := (&csi.ControllerListVolumeHealthRequest{MaxEntries: 1}), true; more; more = req.StartingToken != "" {
		page := must(r.ControllerListVolumeHealth(r.ctx(), req))(r)
		if len(page.GetEntries()) > 1 {
			r.Errorf("a page has %d entries, want at most 1", len(page.GetEntries()))
		}
		for _, entry := range page.GetEntries() {
			reasons[entry.GetVolumeId()] = entry.GetHealthStatuses()[0].GetReason()
		}
		req.StartingToken = page.GetNextToken()
	}
	return reasons
}

func TestHealthWithoutKubernetes(t *testing.T) {
	scenario(t, func(r *rig) {
		good, failed := r.create("good").GetVolumeId(), r.create("failed").GetVolumeId()
		away := r.create("away", regional, offered("a b")).GetVolumeId()
		r.ok(r.cloud.SetDiskStatus(failed, "FAILED"))
		r.ok(r.cloud.SetDiskStatus(away, "UNAVAILABLE"))
		r.equal(r.health(good), []string{})
		r.equal(r.health(failed), []string{"DATA_LOSS DiskFailed"})
		r.equal(r.health(away), []string{"INACCESSIBLE DiskUnavailable"})
		r.equal(r.unhealthy(), values{failed: "DiskFailed", away: "DiskUnavailable"})
		r.fails(errorOf(r.ControllerGetVolumeHealth(r.ctx(),
			&csi.ControllerGetVolumeHealthRequest{VolumeId: good + "-gone"})), codes.NotFound)
		r.fails(errorOf(r.ControllerListVolumeHealth(r.ctx(),
			&csi.ControllerListVolumeHealthRequest{StartingToken: "stale"})), codes.Aborted)
	})
}
