package gce

import (
	"context"
	"slices"
	"strings"
	"time"

	"cloud.google.com/go/compute/apiv1/computepb"

	"github.com/platter-csi/platter/pkg/cloud"
)

const zoneUp = "UP"

func inRegion(zone, region string) bool { return strings.HasPrefix(zone, region+"-") }

// Zones returns the home region's zones that are up, sorted.
func (c *Client) Zones(ctx context.Context) ([]string, error) {
	zones, err := c.regionZones(ctx)
	var up []string
	for _, zone := range zones {
		if zone.GetStatus() == zoneUp {
			up = append(up, zone.GetName())
		}
	}
	slices.Sort(up)
	return up, err
}

// allZones returns the home region's zones, also those that are down.
func (c *Client) allZones(ctx context.Context) (names []string, err error) {
	zones, err := c.regionZones(ctx)
	for _, zone := range zones {
		names = append(names, zone.GetName())
	}
	return names, err
}

// zoneCache holds the home region's zones. Their status only guides a choice: a create finds out what answers now.
type zoneCache struct {
	// turn is a lock that a caller can stop waiting for.
	turn    chan struct{}
	zones   []*computepb.Zone
	expires time.Time
}

const zoneCacheTime = 5 * time.Minute

func (c *Client) regionZones(ctx context.Context) ([]*computepb.Zone, error) {
	select {
	case c.zones.turn <- struct{}{}:
		defer func() { <-c.zones.turn }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	if time.Now().Before(c.zones.expires) {
		return c.zones.zones, nil
	}
	request := &computepb.ListZonesRequest{Project: c.project}
	fetch := func(ctx context.Context, size int, token string) (page[*computepb.Zone], error) {
		return pageOf(c.api.zones.List(ctx, request).InternalFetch(size, token))
	}
	list, err := lister[*computepb.Zone]{"zones.list", "items(name,status)", fetch}.all(ctx, c)
	if err != nil {
		return nil, err
	}
	c.zones.zones = slices.DeleteFunc(list.items, func(z *computepb.Zone) bool { return !inRegion(z.GetName(), c.region) })
	c.zones.expires = time.Now().Add(zoneCacheTime)
	return c.zones.zones, nil
}

// FreeQuotaGiB returns how much more of a disk type the region's quota allows, if the API shows that quota.
func (c *Client) FreeQuotaGiB(
	ctx context.Context, region, diskType string, regional bool,
) (gib int64, known bool, err error) {
	metric := cloud.LookupDiskType(diskType).QuotaMetric
	if metric == "" {
		return 0, false, nil
	}
	if !cloud.ValidName(region) {
		return 0, false, cloud.Errorf(cloud.Invalid, "%.80q is not a region", region)
	}
	reply, err := read(withFields(ctx, "quotas"), c, "regions.get", func(ctx context.Context) (*computepb.Region, error) {
		return c.api.regions.Get(ctx, &computepb.GetRegionRequest{Project: c.project, Region: region}, noRetry)
	})
	for _, quota := range reply.GetQuotas() {
		// An unlimited quota is shown as -1, or as a number too large to be a size.
		if quota.GetMetric() == metric && quota.GetLimit() >= 0 && quota.GetLimit() < 1<<32 {
			gib = max(0, int64(quota.GetLimit()-quota.GetUsage()))
			if regional {
				gib /= 2 // both replicas count
			}
			return gib, true, nil
		}
	}
	return 0, false, err
}
