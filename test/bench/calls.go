//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/platter-csi/platter/internal/sandbox"
)

// step is one call to time.
type step struct {
	work  string
	floor time.Duration
	do    func() error
}

// recordSteps times each step, in order.
func (r *rig) recordSteps(times int, steps []step) error {
	for _, s := range steps {
		c, err := median(times, func() (cost, error) { return r.time(s.do) })
		f := duration(s.work+r.conditions(), c.elapsed, s.floor)
		f.calls = c.calls
		if notOffered(err) {
			f.absent = "not offered"
		} else if err != nil {
			return fmt.Errorf("%s: %w", s.work, err)
		}
		r.record(f)
	}
	return nil
}

func notOffered(err error) bool { return status.Code(err) == codes.Unimplemented }

func call[Request, Response any](
	ctx context.Context, method func(context.Context, Request, ...grpc.CallOption) (Response, error), request Request,
) func() error {
	return func() error {
		_, err := method(ctx, request)
		return err
	}
}

func (r *rig) attached(ctx context.Context, request *csi.CreateVolumeRequest) (*sandbox.Volume, error) {
	v, err := r.controller.Create(ctx, request)
	if err != nil {
		return nil, err
	}
	return v, r.controller.Attach(ctx, v, r.node.Machine)
}

func controllerCalls(ctx context.Context, r *rig) error {
	c, l, zone := r.controller, r.latency, r.node.Machine.Zone
	hyperdisk, regional := request(zone, 100, "ext4"), request(zone, 10, "ext4")
	hyperdisk.Parameters["type"], regional.Parameters["replication-type"] = "hyperdisk-balanced", "regional-pd"
	v, err := c.Create(ctx, request(zone, 10, "ext4"))
	tunable, otherErr := c.Create(ctx, hyperdisk)
	if err := errors.Join(err, otherErr); err != nil {
		return err
	}
	id, snapshot := v.VolumeId, "projects/"+r.Cloud.Project()+"/global/snapshots/snapshot-1"
	restore, clone := request(zone, 10, "ext4"), request(zone, 10, "ext4")
	restore.VolumeContentSource = sandbox.FromSnapshot(snapshot)
	clone.VolumeContentSource = &csi.VolumeContentSource{
		Type: &csi.VolumeContentSource_Volume{Volume: &csi.VolumeContentSource_VolumeSource{VolumeId: id}},
	}
	steps := []step{
		{"CreateVolume, regional", r.cloudTime(l.Create), call(ctx, c.CreateVolume, regional)},
		{"CreateVolume, repeated", l.Read, call(ctx, c.CreateVolume, regional)},
		{"CreateSnapshot", r.cloudTime(l.SnapshotCut),
			call(ctx, c.CreateSnapshot, &csi.CreateSnapshotRequest{Name: "snapshot-1", SourceVolumeId: id})},
		{"CreateVolume, from a snapshot", r.cloudTime(l.Restore), call(ctx, c.CreateVolume, restore)},
		{"CreateVolume, as a clone", r.cloudTime(l.Clone), call(ctx, c.CreateVolume, clone)},
		{"ControllerExpandVolume", r.cloudTime(l.Resize), func() error { return c.Expand(ctx, v, 20) }},
		{"ControllerModifyVolume", r.cloudTime(l.Resize),
			call(ctx, c.ControllerModifyVolume, &csi.ControllerModifyVolumeRequest{
				VolumeId: tunable.VolumeId, MutableParameters: map[string]string{"iops": "5000"},
			})},
		{"ValidateVolumeCapabilities", l.Read, call(ctx, c.ValidateVolumeCapabilities, &csi.ValidateVolumeCapabilitiesRequest{
			VolumeId: id, VolumeCapabilities: []*csi.VolumeCapability{v.Capability},
		})},
		{"ControllerGetVolume", l.Read, call(ctx, c.ControllerGetVolume, &csi.ControllerGetVolumeRequest{VolumeId: id})},
		{"ControllerGetVolumeHealth", l.Read,
			call(ctx, c.ControllerGetVolumeHealth, &csi.ControllerGetVolumeHealthRequest{VolumeId: id})},
		{"GetCapacity", l.Read, call(ctx, c.GetCapacity, &csi.GetCapacityRequest{
			AccessibleTopology: sandbox.Topologies(zone)[0],
		})},
		{"ListSnapshots", l.Read, call(ctx, c.ListSnapshots, &csi.ListSnapshotsRequest{})},
		{"GetSnapshot", l.Read, call(ctx, c.GetSnapshot, &csi.GetSnapshotRequest{SnapshotId: snapshot})},
		{"DeleteSnapshot", r.cloudTime(l.DeleteSnapshot),
			call(ctx, c.DeleteSnapshot, &csi.DeleteSnapshotRequest{SnapshotId: snapshot})},
	}
	// The scenario list-x10 times the list of a busy project.
	if r.project.foreignDisks == 0 {
		steps = append(steps, []step{
			{"ControllerListVolumeHealth", l.Read,
				call(ctx, c.ControllerListVolumeHealth, &csi.ControllerListVolumeHealthRequest{})},
			{"ListVolumes, a few", l.Read, call(ctx, c.ListVolumes, &csi.ListVolumesRequest{})},
		}...)
	}
	return r.recordSteps(1, steps)
}

func repeatedCreate(ctx context.Context, r *rig) error {
	create := call(ctx, r.controller.CreateVolume, request(r.node.Machine.Zone, 10, "ext4"))
	if err := create(); err != nil {
		return err
	}
	return r.recordSteps(7, []step{{"A repeated CreateVolume", r.latency.Read, create}})
}

func nodeCalls(ctx context.Context, r *rig) error {
	n, machine := r.node, r.node.Machine
	raw := request(machine.Zone, 10, "")
	raw.VolumeCapabilities[0].AccessType = &csi.VolumeCapability_Block{Block: &csi.VolumeCapability_BlockVolume{}}
	block, err := r.attached(ctx, raw)
	v, otherErr := r.attached(ctx, request(machine.Zone, 10, "xfs"))
	if err := errors.Join(err, otherErr); err != nil {
		return err
	}
	if err := errors.Join(n.Mount(ctx, v), r.controller.Expand(ctx, v, 20)); err != nil {
		return err
	}
	if err := r.recordSteps(1, []step{
		{work: "NodeExpandVolume, xfs from 10 to 20 GiB", do: func() error { return n.Expand(ctx, v) }},
		{work: "Stage, publish, unpublish, unstage: a raw block volume", do: func() error {
			return nodeJob{rig: r}.byDriver(ctx, block)
		}},
		{work: "Stage and publish, repeated", do: func() error { return n.Mount(ctx, v) }},
	}); err != nil {
		return err
	}
	return r.recordSteps(21, []step{
		{work: "NodeGetInfo", do: call(ctx, n.NodeGetInfo, &csi.NodeGetInfoRequest{})},
		{work: "NodeGetVolumeStats", do: call(ctx, n.NodeGetVolumeStats, &csi.NodeGetVolumeStatsRequest{
			VolumeId: v.VolumeId, VolumePath: machine.TargetPath(v),
		})},
		{work: "NodeGetVolumeHealth", do: call(ctx, n.NodeGetVolumeHealth, &csi.NodeGetVolumeHealthRequest{
			VolumeId: v.VolumeId, VolumePublishPath: machine.TargetPath(v), StagingTargetPath: machine.StagingPath(v),
		})},
	})
}
