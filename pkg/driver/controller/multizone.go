package controller

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/platter-csi/platter/pkg/cloud"
	"github.com/platter-csi/platter/pkg/cloud/gce"
	"github.com/platter-csi/platter/pkg/driver"
)

// A multi-zone volume is a set of copies: zonal disks of one name, each with cloud.MultiZoneLabel.
// A node attaches the copy in its own zone. Nothing keeps the copies equal, so none is ever attached for writing.

// createCopies makes a copy in each candidate zone, and returns them as one disk.
func (s *Service) createCopies(ctx context.Context, name string, r createRequest) (cloud.Disk, error) {
	zones, err := s.zonesForCopies(ctx, r)
	if err != nil {
		return cloud.Disk{}, err
	}
	r.Class = r.Class.Resolve(r.Class.TypeFor(r.firstTerm))
	disks, errs := make([]cloud.Disk, len(zones)), make([]error, len(zones))
	var group sync.WaitGroup
	for i, zone := range zones {
		inZone := r
		inZone.requisite, inZone.preferred, inZone.omitted = []string{zone}, []string{zone}, nil
		group.Go(func() {
			disks[i], errs[i] = s.cloud.EnsureCopy(ctx, gce.DiskRequest{
				Name: name, Tags: r.Tags, Zones: inZone.requisite,
				Plan: func(ctx context.Context) (cloud.DiskSpec, error) { return s.plan(ctx, inZone) },
			})
		})
	}
	group.Wait()

	var copies []cloud.Disk
	var unfinished error
	for i, err := range errs {
		switch cloud.KindOf(err) {
		case cloud.Invalid, cloud.NotFound:
			// If another zone took the same request, this one does not offer the type, or the source has since gone.
			continue
		}
		if err == nil {
			copies = append(copies, disks[i])
		} else {
			unfinished = cmp.Or(unfinished, fmt.Errorf("in %s: %w", zones[i], err))
		}
	}
	switch {
	case len(copies) == 0 && !slices.ContainsFunc(errs, mayHaveLeftADisk):
		return cloud.Disk{}, cmp.Or(unfinished, errs[0])
	case unfinished != nil:
		// A final error would make the provisioner forget the copies that exist.
		return cloud.Disk{}, cloud.Errorf(cloud.Transient, "%d of %d copies are ready; %v",
			len(copies), len(zones), unfinished)
	}
	return asOneDisk(copies), nil
}

func mayHaveLeftADisk(err error) bool {
	kind := cloud.KindOf(err)
	return kind == cloud.Transient || kind == 0
}

func (s *Service) zonesForCopies(ctx context.Context, r createRequest) ([]string, error) {
	// The provisioner's own list stands if it came from the class's allowedTopologies.
	var err error
	if r.requisite, err = s.widen(ctx, r, s.claimReader(ctx, r)); err != nil {
		return nil, err
	}
	r.omitted = nil
	if zones := r.candidateZones(); len(zones) > 0 {
		return zones, nil
	}
	if len(r.requisite) > 0 {
		return nil, cloud.Errorf(cloud.Exhausted,
			"the class allows the zones %v and the cluster offers %v, which leaves none",
			r.Class.AllowedZones, r.requisite)
	}
	if zones := s.withNodes(r.Class); len(zones) > 0 {
		return zones, nil
	}
	zones, err := s.cloud.Zones(ctx)
	if err == nil && len(zones) == 0 {
		err = cloud.Errorf(cloud.Transient, "no zone of %s is up", s.cloud.Region())
	}
	return zones, err
}

// asOneDisk describes copies, of which there is at least one, under their multi-zone handle.
func asOneDisk(copies []cloud.Disk) cloud.Disk {
	disk := copies[0]
	disk.ID, disk.Zones, disk.Users = disk.ID.InEveryZone(), nil, nil
	for _, c := range copies {
		disk.Zones, disk.Users = append(disk.Zones, c.ID.Zone), append(disk.Users, c.Users...)
		disk.SizeGiB = min(disk.SizeGiB, c.SizeGiB)
		if c.Status != cloud.StatusReady {
			disk.Status = c.Status
		}
	}
	slices.Sort(disk.Zones)
	return disk
}

// allCopies fails if a zone that may hold a copy does not answer.
func (s *Service) allCopies(ctx context.Context, handle cloud.DiskID) ([]cloud.Disk, error) {
	copies, down, err := s.cloud.Copies(ctx, handle)
	if err == nil && len(down) > 0 {
		err = cloud.Errorf(cloud.Transient, "no answer from %v, where %s may have a copy", down, handle.Name)
	}
	return copies, err
}

// readVolume reads a volume's disk, or its copies as one disk.
func (s *Service) readVolume(ctx context.Context, id cloud.DiskID) (cloud.Disk, error) {
	if !id.MultiZone() {
		return s.cloud.Disk(ctx, id)
	}
	copies, err := s.allCopies(ctx, id)
	if err != nil {
		return cloud.Disk{}, err
	}
	if len(copies) == 0 {
		return cloud.Disk{}, cloud.Errorf(cloud.NotFound,
			"no zone of the region has a disk named %s with the label %s", id.Name, cloud.MultiZoneLabel)
	}
	return asOneDisk(copies), nil
}

// copyToAttach returns the copy in the instance's zone.
func (s *Service) copyToAttach(ctx context.Context, attach gce.AttachRequest) (cloud.DiskID, error) {
	id := attach.Disk.In(attach.Instance.Zone)
	if !attach.ReadOnly {
		return id, driver.Invalid("multi-zone volume %s can only be attached read-only; "+
			"give its PV the access mode ReadOnlyMany, and fill each zone's disk through a PV of its own", id.Name)
	}
	disk, err := s.cloud.Disk(ctx, id)
	if err != nil {
		return id, fmt.Errorf("read the copy of multi-zone volume %s in %s: %w", id.Name, id.Zone, err)
	}
	if !disk.MultiZone() {
		return id, driver.Invalid("disk %s lacks the label %s, so it is no copy of the multi-zone volume",
			disk.ID, cloud.MultiZoneLabel)
	}
	return id, nil
}

// deleteCopies deletes no copy while any is attached, or may be.
func (s *Service) deleteCopies(ctx context.Context, handle cloud.DiskID) error {
	copies, err := s.allCopies(ctx, handle)
	if err != nil {
		return err
	}
	for _, disk := range copies {
		if len(disk.Users) > 0 {
			return cloud.Errorf(cloud.InUse, "its copy in %s is attached to %s", disk.ID.Zone, disk.Users[0].Name)
		}
	}
	var group errgroup.Group
	for _, disk := range copies {
		group.Go(func() error { return s.cloud.DeleteDisk(ctx, disk.ID) })
	}
	return group.Wait()
}

// withMultiZoneVolumes adds to a page of disks the multi-zone volumes that they belong to. The attacher keeps
// only the last entry of a volume, so each names the nodes of every copy, also of those on other pages.
func (s *Service) withMultiZoneVolumes(
	ctx context.Context, disks []cloud.ListedDisk, limit int,
) ([]cloud.ListedDisk, error) {
	listed := map[cloud.DiskID]bool{}
	for i, disk := range disks {
		handle := disk.ID.InEveryZone()
		if !disk.MultiZone || listed[handle] {
			continue
		}
		listed[handle] = true
		copies, down, err := s.cloud.Copies(ctx, handle)
		if err != nil {
			return nil, err
		}
		for _, hidden := range attachedDisks(handle, s.expectedNodes(handle.String())) {
			if slices.Contains(down, hidden.ID.Zone) {
				hidden.SizeGiB = disk.SizeGiB
				copies = append(copies, hidden)
			}
		}
		switch {
		case len(copies) == 0: // deleted since the page was read
		case len(disks) == limit:
			disks[i] = asOneDisk(copies).Listed() // a PV is likelier to name the volume than the copy
		default:
			disks = append(disks, asOneDisk(copies).Listed())
		}
	}
	return disks, nil
}
