package controller

import (
	"context"
	"fmt"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/platter-csi/platter/pkg/cloud"
	"github.com/platter-csi/platter/pkg/driver"
	"github.com/platter-csi/platter/pkg/driver/controller/params"
)

// CreateSnapshot answers once the point in time is fixed, so that a frozen database can go on during the upload.
func (s *Service) CreateSnapshot(
	ctx context.Context, req *csi.CreateSnapshotRequest,
) (*csi.CreateSnapshotResponse, error) {
	id, spec, err := s.parseSnapshot(req)
	if err != nil {
		return nil, err
	}
	s.uploads.await(ctx, s.cloud, id.Name)
	release, err := s.busy.Acquire(ctx, subject{snapshot: id.Name})
	if err != nil {
		return nil, err
	}
	defer release()
	snapshot, err := s.cloud.EnsureSnapshot(ctx, id, spec)
	if err != nil {
		return nil, fmt.Errorf("take snapshot %s of %s: %w", id.Name, spec.Disk.Name, err)
	}
	s.uploads.reported(id.Name, snapshot)
	reply := snapshotOf(snapshot)
	reply.SourceVolumeId = req.GetSourceVolumeId()
	return &csi.CreateSnapshotResponse{Snapshot: reply}, nil
}

func (s *Service) parseSnapshot(
	req *csi.CreateSnapshotRequest,
) (id cloud.SnapshotID, spec cloud.SnapshotSpec, err error) {
	if err := checkName(req.GetName()); err != nil {
		return id, spec, err
	}
	class, err := params.ParseSnapshotClass(req.GetParameters())
	if err != nil {
		return id, spec, err
	}
	disk, err := driver.ParseVolumeID(req.GetSourceVolumeId())
	if err != nil {
		return id, spec, err
	}
	id = cloud.SnapshotID{Project: disk.Project, Kind: class.Kind, Name: cloud.LegalName(req.GetName())}
	if id.Project == cloud.Unspecified {
		id.Project = s.cloud.Project()
	}
	class.Tags = s.sign(class.Tags)
	spec, err = class.SnapshotSpec(disk, s.config.Extras)
	return id, spec, err
}

// DeleteSnapshot succeeds once the snapshot or image is gone.
func (s *Service) DeleteSnapshot(
	ctx context.Context, req *csi.DeleteSnapshotRequest,
) (*csi.DeleteSnapshotResponse, error) {
	id, err := parseSnapshotID(req.GetSnapshotId())
	if notFound(err) {
		return &csi.DeleteSnapshotResponse{}, nil
	}
	if err != nil {
		return nil, err
	}
	release, err := s.busy.Acquire(ctx, subject{snapshot: id.Name})
	if err != nil {
		return nil, err
	}
	defer release()
	s.uploads.forget(id.Name)
	if err := s.cloud.DeleteSnapshot(ctx, id); err != nil {
		return nil, fmt.Errorf("delete snapshot %s: %w", id.Name, err)
	}
	return &csi.DeleteSnapshotResponse{}, nil
}

// GetSnapshot reports one snapshot or image.
func (s *Service) GetSnapshot(ctx context.Context, req *csi.GetSnapshotRequest) (*csi.GetSnapshotResponse, error) {
	snapshot, err := s.readSnapshot(ctx, req.GetSnapshotId())
	if err != nil {
		return nil, err
	}
	return &csi.GetSnapshotResponse{Snapshot: snapshotOf(snapshot)}, nil
}

// ListSnapshots lists snapshots and images. An ID that names nothing gives an empty list.
func (s *Service) ListSnapshots(
	ctx context.Context, req *csi.ListSnapshotsRequest,
) (*csi.ListSnapshotsResponse, error) {
	if req.GetMaxEntries() < 0 {
		return nil, errNegativeLimit
	}
	snapshots, next, err := s.findSnapshots(ctx, req)
	if err != nil {
		return nil, listError(err)
	}
	reply := &csi.ListSnapshotsResponse{NextToken: next}
	for _, snapshot := range snapshots {
		reply.Entries = append(reply.Entries, &csi.ListSnapshotsResponse_Entry{Snapshot: snapshotOf(snapshot)})
	}
	return reply, nil
}

func (s *Service) findSnapshots(
	ctx context.Context, req *csi.ListSnapshotsRequest,
) (_ []cloud.Snapshot, next string, err error) {
	var source cloud.DiskID
	if req.GetSourceVolumeId() != "" {
		if source, err = cloud.ParseDiskID(req.GetSourceVolumeId()); err != nil {
			return nil, "", nil
		}
	}
	if req.GetSnapshotId() == "" {
		return s.cloud.ListSnapshots(ctx, source, int(req.GetMaxEntries()), req.GetStartingToken())
	}
	snapshot, err := s.readSnapshot(ctx, req.GetSnapshotId())
	if notFound(err) || (err == nil && source.Name != "" && !sameDisk(source, snapshot.Disk)) {
		return nil, "", nil
	}
	return []cloud.Snapshot{snapshot}, "", err
}

func (s *Service) readSnapshot(ctx context.Context, snapshotID string) (cloud.Snapshot, error) {
	id, err := parseSnapshotID(snapshotID)
	if err != nil {
		return cloud.Snapshot{}, err
	}
	return s.cloud.Snapshot(ctx, id)
}

// parseSnapshotID treats IDs as driver.ParseVolumeID does: a missing one is Invalid, a malformed one NotFound.
func parseSnapshotID(text string) (cloud.SnapshotID, error) {
	if text == "" {
		return cloud.SnapshotID{}, driver.Invalid("the snapshot ID is missing")
	}
	id, err := cloud.ParseSnapshotID(text)
	if err != nil {
		return id, cloud.Errorf(cloud.NotFound, "%v", err)
	}
	return id, nil
}

func snapshotOf(snapshot cloud.Snapshot) *csi.Snapshot {
	reply := &csi.Snapshot{
		SnapshotId:      snapshot.ID.String(),
		SizeBytes:       snapshot.SizeGiB * cloud.GiB,
		CreationTime:    timestamppb.New(snapshot.Created),
		ReadyToUse:      snapshot.Status == cloud.StatusReady,
		GroupSnapshotId: snapshot.Tags.Group,
	}
	if snapshot.Disk != (cloud.DiskID{}) {
		reply.SourceVolumeId = snapshot.Disk.String()
	}
	return reply
}
