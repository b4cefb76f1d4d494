package controller

import (
	"cmp"
	"context"
	"slices"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/platter-csi/platter/pkg/cloud"
	"github.com/platter-csi/platter/pkg/driver/controller/params"
)

// unboundedGiB stands for a quota that the API does not show. Reporting none would keep every pod pending.
const unboundedGiB = 1 << 30

// GetCapacity reports what is left of the region's quota for the class's disks.
func (s *Service) GetCapacity(ctx context.Context, req *csi.GetCapacityRequest) (*csi.GetCapacityResponse, error) {
	class, err := params.ParseClass(req.GetParameters())
	if err != nil {
		// Without room the scheduler would blame storage, and CreateVolume would never get to name the mistake.
		return &csi.GetCapacityResponse{AvailableCapacity: unboundedGiB * cloud.GiB}, nil
	}
	class = class.Resolve(class.TypeFor(req.GetAccessibleTopology().GetSegments()))
	possible := supports(req.GetVolumeCapabilities())
	region := s.cloud.Region()
	if term := req.GetAccessibleTopology(); len(term.GetSegments()) > 0 {
		zones, err := zonesOf([]*csi.Topology{term})
		if err != nil {
			return nil, err
		}
		region, _ = cloud.RegionOf(zones[0]) // zonesOf has checked it
		possible = possible && (len(class.AllowedZones) == 0 || slices.Contains(class.AllowedZones, zones[0]))
	}
	if !possible {
		return &csi.GetCapacityResponse{}, nil
	}
	free, err := s.freeGiB(ctx, class, region)
	if err != nil {
		return nil, err
	}
	least, most := class.SizeRange()
	if free < least {
		free = 0 // a smaller claim would be rounded up, and then not fit
	}
	return &csi.GetCapacityResponse{
		AvailableCapacity: free * cloud.GiB,
		MinimumVolumeSize: wrapperspb.Int64(least * cloud.GiB),
		MaximumVolumeSize: wrapperspb.Int64(min(free, cmp.Or(most, free)) * cloud.GiB),
	}, nil
}

func (s *Service) freeGiB(ctx context.Context, class params.Class, region string) (int64, error) {
	if len(class.StoragePools) > 0 {
		return unboundedGiB, nil // the quota was spent on the pool
	}
	free, known, err := s.cloud.FreeQuotaGiB(ctx, region, class.Type, class.Regional)
	if !known {
		free = unboundedGiB
	}
	return free, err
}

// supports ignores capabilities without an access mode, which say nothing of how the volume will be used.
func supports(capabilities []*csi.VolumeCapability) bool {
	capabilities = slices.DeleteFunc(slices.Clone(capabilities), func(c *csi.VolumeCapability) bool {
		return c.GetAccessMode().GetMode() == csi.VolumeCapability_AccessMode_UNKNOWN
	})
	if len(capabilities) == 0 {
		return true
	}
	_, err := params.ParseUsage(capabilities)
	return err == nil
}
