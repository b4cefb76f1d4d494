package controller

import (
	"context"
	"fmt"
	"slices"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc"

	"github.com/platter-csi/platter/pkg/cloud"
	"github.com/platter-csi/platter/pkg/cloud/gce"
	"github.com/platter-csi/platter/pkg/driver"
	"github.com/platter-csi/platter/pkg/driver/controller/params"
)

// Register adds the controller and group controller services to a server.
func (s *Service) Register(server grpc.ServiceRegistrar) {
	csi.RegisterControllerServer(server, s)
	csi.RegisterGroupControllerServer(server, s)
}

// GroupControllerGetCapabilities lists the calls that the group controller answers.
func (s *Service) GroupControllerGetCapabilities(
	context.Context, *csi.GroupControllerGetCapabilitiesRequest,
) (*csi.GroupControllerGetCapabilitiesResponse, error) {
	rpc := &csi.GroupControllerServiceCapability_RPC{
		Type: csi.GroupControllerServiceCapability_RPC_CREATE_DELETE_GET_VOLUME_GROUP_SNAPSHOT,
	}
	return &csi.GroupControllerGetCapabilitiesResponse{Capabilities: []*csi.GroupControllerServiceCapability{
		{Type: &csi.GroupControllerServiceCapability_Rpc{Rpc: rpc}},
	}}, nil
}

// CreateVolumeGroupSnapshot answers once the volumes are cut at one instant. The group is ready once all are uploaded.
func (s *Service) CreateVolumeGroupSnapshot(
	ctx context.Context, req *csi.CreateVolumeGroupSnapshotRequest,
) (*csi.CreateVolumeGroupSnapshotResponse, error) {
	disks, spec, err := s.parseGroupSnapshot(req)
	if err != nil {
		return nil, err
	}
	name := cloud.LegalName(req.GetName())
	s.uploads.await(ctx, s.cloud, name)
	release, err := s.acquireGroup(ctx, name, disks)
	if err != nil {
		return nil, err
	}
	defer release()
	group, err := s.cloud.EnsureGroupSnapshot(ctx, name, disks, spec)
	if err != nil {
		return nil, fmt.Errorf("take group snapshot %s: %w", name, err)
	}
	s.uploads.reported(name, group.Members...)
	reply := groupSnapshotOf(group)
	// The snapshot controller finds each member's PV by its handle, so that must be spelled as it was given.
	for i, disk := range disks {
		at := slices.IndexFunc(group.Members, func(m cloud.Snapshot) bool { return m.Disk.Name == disk.Name })
		reply.Snapshots[at].SourceVolumeId = req.GetSourceVolumeIds()[i]
	}
	return &csi.CreateVolumeGroupSnapshotResponse{GroupSnapshot: reply}, nil
}

func (s *Service) parseGroupSnapshot(req *csi.CreateVolumeGroupSnapshotRequest) (
	disks []cloud.DiskID, spec cloud.SnapshotSpec, err error,
) {
	if err := checkName(req.GetName()); err != nil {
		return nil, spec, err
	}
	if len(req.GetSourceVolumeIds()) == 0 {
		return nil, spec, driver.Invalid("the source volume IDs are missing")
	}
	if n := len(req.GetSourceVolumeIds()); n > cloud.MaxGroupDisks {
		return nil, spec, cloud.Errorf(cloud.Incompatible,
			"Compute Engine cuts at most %d disks at one instant, not %d", cloud.MaxGroupDisks, n)
	}
	class, err := params.ParseGroupSnapshotClass(req.GetParameters())
	if err != nil {
		return nil, spec, err
	}
	for _, handle := range req.GetSourceVolumeIds() {
		disk, err := driver.ParseVolumeID(handle)
		if err != nil {
			return nil, spec, err
		}
		disks = append(disks, disk)
	}
	class.Tags = s.sign(class.Tags)
	spec, err = class.SnapshotSpec(cloud.DiskID{}, s.config.Extras)
	return disks, spec, err
}

// acquireGroup waits for other cuts of these disks, because a disk can be in only one consistency group.
// Every call takes its disks in the same order, so none can wait for another that waits for it.
func (s *Service) acquireGroup(ctx context.Context, name string, disks []cloud.DiskID) (release func(), err error) {
	keys := []string{"group/" + name}
	for _, disk := range disks {
		keys = append(keys, "member/"+disk.Name)
	}
	slices.Sort(keys)
	var held []func()
	release = func() {
		for _, release := range held {
			release()
		}
	}
	for _, key := range slices.Compact(keys) {
		releaseKey, err := s.busy.Acquire(ctx, subject{snapshot: key})
		if err != nil {
			release()
			return nil, err
		}
		held = append(held, releaseKey)
	}
	return release, nil
}

// DeleteVolumeGroupSnapshot succeeds once the group and all of its snapshots are gone.
func (s *Service) DeleteVolumeGroupSnapshot(
	ctx context.Context, req *csi.DeleteVolumeGroupSnapshotRequest,
) (*csi.DeleteVolumeGroupSnapshotResponse, error) {
	id, err := parseGroupSnapshotID(req.GetGroupSnapshotId(), req.GetSnapshotIds())
	if notFound(err) {
		return &csi.DeleteVolumeGroupSnapshotResponse{}, nil
	}
	if err != nil {
		return nil, err
	}
	if len(req.GetSnapshotIds()) == 0 {
		return nil, driver.Invalid("the IDs of the group's snapshots are missing")
	}
	release, err := s.acquireGroup(ctx, id.Name, nil)
	if err != nil {
		return nil, err
	}
	defer release()
	s.uploads.forget(id.Name)
	if err := s.cloud.DeleteGroupSnapshot(ctx, id, len(req.GetSnapshotIds())); err != nil {
		return nil, fmt.Errorf("delete group snapshot %s: %w", id.Name, err)
	}
	return &csi.DeleteVolumeGroupSnapshotResponse{}, nil
}

// GetVolumeGroupSnapshot reports one group.
func (s *Service) GetVolumeGroupSnapshot(
	ctx context.Context, req *csi.GetVolumeGroupSnapshotRequest,
) (*csi.GetVolumeGroupSnapshotResponse, error) {
	id, err := parseGroupSnapshotID(req.GetGroupSnapshotId(), req.GetSnapshotIds())
	if err != nil {
		return nil, err
	}
	group, err := s.cloud.GroupSnapshot(ctx, id)
	if err != nil {
		return nil, err
	}
	if given := len(req.GetSnapshotIds()); given > 0 && given != len(group.Members) {
		return nil, driver.Invalid("group snapshot %s has %d snapshots, not %d", id.Name, len(group.Members), given)
	}
	return &csi.GetVolumeGroupSnapshotResponse{GroupSnapshot: groupSnapshotOf(group)}, nil
}

// parseGroupSnapshotID treats IDs as parseSnapshotID does, and checks that the snapshots can be the group's.
func parseGroupSnapshotID(text string, snapshotIDs []string) (cloud.GroupSnapshotID, error) {
	if text == "" {
		return cloud.GroupSnapshotID{}, driver.Invalid("the group snapshot ID is missing")
	}
	id, err := cloud.ParseGroupSnapshotID(text)
	if err != nil {
		return id, cloud.Errorf(cloud.NotFound, "%v", err)
	}
	if len(snapshotIDs) > cloud.MaxGroupDisks {
		return id, driver.Invalid("a group has at most %d snapshots, not %d", cloud.MaxGroupDisks, len(snapshotIDs))
	}
	for i := range snapshotIDs {
		isMember := func(given string) bool {
			snapshot, _ := cloud.ParseSnapshotID(given)
			return snapshot.Name == id.Member(i).Name
		}
		if !slices.ContainsFunc(snapshotIDs, isMember) {
			return id, driver.Invalid("the snapshot IDs are not those of group snapshot %s, which has %s", id.Name, id.Member(i))
		}
	}
	return id, nil
}

func groupSnapshotOf(group cloud.GroupSnapshot) *csi.VolumeGroupSnapshot {
	reply := &csi.VolumeGroupSnapshot{GroupSnapshotId: group.ID.String(), ReadyToUse: gce.AllReady(group.Members)}
	for _, member := range group.Members {
		reply.Snapshots = append(reply.Snapshots, snapshotOf(member))
	}
	reply.CreationTime = reply.Snapshots[0].GetCreationTime()
	return reply
}
