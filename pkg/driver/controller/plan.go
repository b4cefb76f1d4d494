package controller

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/platter-csi/platter/pkg/cloud"
)

// plan says what disk to create. It holds every check whose answer can change between tries. An error
// counts only if there is no disk yet, so a retry gets its disk even if the source or the nodes have gone.
func (s *Service) plan(ctx context.Context, r createRequest) (spec cloud.DiskSpec, err error) {
	var sourceZones []string
	switch source := r.Volume.Source; {
	case source.Disk != cloud.DiskID{}:
		disk, err := s.cloneSource(ctx, source.Disk)
		if err != nil {
			return spec, err
		}
		if r.Class, err = r.Class.ForClone(disk); err != nil {
			return spec, err
		}
		r.Volume.Source.Disk, r.Volume.SourceGiB, sourceZones = disk.ID, disk.SizeGiB, disk.Zones
	case source.Snapshot != cloud.SnapshotID{}:
		snapshot, err := s.restoreSource(ctx, source.Snapshot)
		if err != nil {
			return spec, err
		}
		r.Volume.SourceGiB = snapshot.SizeGiB
	}
	readClaim := s.claimReader(ctx, r)
	if r.Class, err = s.resolveType(r, readClaim); err != nil {
		return spec, err
	}
	if r.Volume.Zones, err = s.place(ctx, r, sourceZones, readClaim); err != nil {
		return spec, err
	}
	r.Volume.Size.Required = max(r.Volume.Size.Required, s.startGiB(ctx, r)*cloud.GiB)
	return s.config.Disk(r.Request)
}

// peersTimeout bounds the wait for what is only a saving.
const peersTimeout = 5 * time.Second

// startGiB returns the size to which the other replicas' disks have grown, if this one is to start at that, or 0.
func (s *Service) startGiB(ctx context.Context, r createRequest) int64 {
	if !s.canReadClaim(r) || r.Volume.Usage.Block() {
		return 0
	}
	ctx, cancel := context.WithTimeout(ctx, peersTimeout)
	defer cancel()
	size := r.Volume.Size
	asked, _ := size.GiB() // parseCreate has checked it
	gib, err := s.config.Cluster.StartGiB(ctx, r.Tags.ClaimNamespace, r.Tags.ClaimName, asked)
	if err != nil {
		slog.WarnContext(ctx, "the disk gets the size that its PVC asks for, since its peers' is not known", "error", err)
	}
	if _, most := r.Class.SizeRange(); most > 0 {
		gib = min(gib, most)
	}
	if size.Limit > 0 {
		gib = min(gib, size.Limit/cloud.GiB)
	}
	return gib
}

// explainRefusal adds the likely cause, in Kubernetes's terms,
// if the cloud refused a disk that Google's tables rule out.
func (s *Service) explainRefusal(r createRequest, refusal error) error {
	if cloud.KindOf(refusal) != cloud.Invalid {
		return refusal
	}
	if spec, err := s.config.Disk(r.Request); err == nil && spec.CheckSharing() != nil {
		return fmt.Errorf("%w: %w", spec.CheckSharing(), refusal)
	}
	return refusal
}

func (s *Service) cloneSource(ctx context.Context, id cloud.DiskID) (cloud.Disk, error) {
	disk, err := s.cloud.Disk(ctx, id)
	switch {
	case err != nil:
		return disk, fmt.Errorf("read the source volume: %w", err)
	case disk.Status == cloud.StatusFailed:
		return disk, cloud.Errorf(cloud.Failed, "the source %s has failed; restore a snapshot instead", disk.ID)
	case disk.Status != cloud.StatusReady:
		return disk, cloud.Errorf(cloud.Transient, "the source %s is %s, and can be cloned only once it is ready",
			disk.ID, disk.Status)
	}
	return disk, nil
}

func (s *Service) restoreSource(ctx context.Context, id cloud.SnapshotID) (cloud.Snapshot, error) {
	snapshot, err := s.cloud.Snapshot(ctx, id)
	if err == nil && snapshot.Status != cloud.StatusReady {
		snapshot, err = s.cloud.AwaitSnapshot(ctx, id)
	}
	if err != nil {
		return snapshot, fmt.Errorf("read the source snapshot: %w", err)
	}
	return snapshot, nil
}

// checkDisk says why the disk does not satisfy the request, or returns nil.
func (r createRequest) checkDisk(disk cloud.Disk) error {
	offered := func(zone string) bool {
		return slices.Contains(r.requisite, zone) || slices.Contains(r.omitted, zone)
	}
	switch {
	case !r.Volume.Size.Holds(disk.SizeGiB):
		return fmt.Errorf("its size of %d GiB is outside the requested range", disk.SizeGiB)
	case !sameSource(r.Volume.Source, disk.Source):
		return fmt.Errorf("it was made from another source")
	case len(r.requisite) > 0 && !slices.ContainsFunc(disk.Zones, offered):
		return fmt.Errorf("it is in %v, and the request needs one of %v", disk.Zones, r.requisite)
	}
	return cmp.Or(r.Class.CheckDisk(disk), r.Volume.Usage.CheckDisk(disk.DiskSpec))
}

// sameSource ignores the project, which a request may give by number or leave unspecified.
func sameSource(asked, actual cloud.Source) bool {
	return asked.Snapshot.Kind == actual.Snapshot.Kind && asked.Snapshot.Name == actual.Snapshot.Name &&
		sameDisk(asked.Disk, actual.Disk)
}

func sameDisk(asked, actual cloud.DiskID) bool {
	return asked.Name == actual.Name && (asked.Location() == cloud.Unspecified || asked.Location() == actual.Location())
}
