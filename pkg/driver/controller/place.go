package controller

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"github.com/platter-csi/platter/internal/placement"
	"github.com/platter-csi/platter/pkg/cloud"
	"github.com/platter-csi/platter/pkg/cloud/gce"
	"github.com/platter-csi/platter/pkg/driver"
	"github.com/platter-csi/platter/pkg/driver/controller/cluster"
	"github.com/platter-csi/platter/pkg/driver/controller/params"
)

// claimReader reads a request's claim, at most once. It is nil if there is no way to.
type claimReader func() (cluster.Claim, error)

func (s *Service) claimReader(ctx context.Context, o order) claimReader {
	if !s.canReadClaim(o) {
		return nil
	}
	return sync.OnceValues(func() (cluster.Claim, error) {
		return s.config.Cluster.Claim(ctx, o.class.Tags.ClaimNamespace, o.class.Tags.ClaimName)
	})
}

func (s *Service) canReadClaim(o order) bool {
	return s.config.Cluster != nil && o.class.Tags.ClaimName != "" && o.class.Tags.ClaimNamespace != ""
}

// selectedNode returns the topology labels of the node that the scheduler chose, or nil if it chose none.
func (s *Service) selectedNode(readClaim claimReader) (map[string]string, error) {
	claim, err := readClaim()
	if claim.SelectedNode == "" {
		return nil, err
	}
	labels := s.config.Cluster.NodeTopology(claim.SelectedNode)
	if labels == nil {
		return nil, cloud.Errorf(cloud.Exhausted, "the selected node %s has gone, or has no zone label; the scheduler will choose again", claim.SelectedNode)
	}
	return labels, nil
}

// resolveType settles a dynamic class. It prefers the node's labels to the request's
// first term, which has no disk-type keys if the class's allowedTopologies have none.
func (s *Service) resolveType(o order, readClaim claimReader) (params.Class, error) {
	labels := o.firstTerm
	if readClaim != nil && len(o.class.Types()) > 1 {
		node, err := s.selectedNode(readClaim)
		if err != nil {
			return o.class, err
		}
		if node != nil {
			labels = node
		}
	}
	return o.class.Resolve(o.class.TypeFor(labels)), nil
}

// widen adds the zones that the provisioner passed over to the requisite ones,
// unless those come from the class's allowedTopologies.
func (s *Service) widen(ctx context.Context, o order, readClaim claimReader) ([]string, error) {
	if len(o.passedOver) == 0 {
		return o.requisite, nil
	}
	claim, err := readClaim()
	if err != nil {
		return nil, err
	}
	if open, err := s.config.Cluster.AllowsAnyTopology(ctx, claim.Class); !open {
		return o.requisite, err
	}
	return slices.Concat(o.requisite, o.passedOver), nil
}

// withNodes lists the zones in which a pod could use the class's disks.
func (s *Service) withNodes(class params.Class) []string {
	if s.config.Cluster == nil {
		return nil
	}
	if class.DiskTypeTopology {
		if zones := s.config.Cluster.ZonesTaking(class.Type); len(zones) > 0 {
			return zones
		}
	}
	return s.config.Cluster.NodeZones()
}

// place gathers what placement needs. A request does not say whether its first
// preferred zone is the scheduler's choice or only the sidecar's rotation; the claim does.
func (s *Service) place(ctx context.Context, o order, sourceZones []string, readClaim claimReader) (_ []string, err error) {
	r := placement.Request{
		Name: cmp.Or(o.class.Tags.ClaimName, o.class.Tags.VolumeName), Regional: o.class.Regional, Source: sourceZones,
		Allowed: o.class.AllowedZones, WithNodes: s.withNodes(o.class), Fallback: s.config.FallbackZones,
	}
	if r.Requisite, err = s.widen(ctx, o, readClaim); err != nil {
		return nil, err
	}
	if len(r.Allowed)+len(r.Requisite)+len(r.WithNodes) == 0 {
		if r.WithNodes, err = s.upZones.get(ctx, s.cloud); err != nil {
			return nil, err
		}
	}
	var preferred string
	if len(o.preferred) > 0 {
		preferred = o.preferred[0]
	}
	if readClaim == nil {
		if slices.Contains(r.Usable(), preferred) {
			r.Selected = preferred
		}
		return placement.Choose(r)
	}
	if zones, ok := sameEitherWay(r, preferred); ok {
		return zones, nil
	}
	node, err := s.selectedNode(readClaim)
	if err != nil {
		return nil, err
	}
	r.Selected = node[driver.ZoneKey]
	return placement.Choose(r)
}

// sameEitherWay returns the zones if they do not depend on whether the scheduler chose the preferred one.
func sameEitherWay(r placement.Request, preferred string) ([]string, bool) {
	hashed, hashErr := placement.Choose(r)
	r.Selected = preferred
	pinned, pinErr := placement.Choose(r)
	return hashed, preferred != "" && hashErr == nil && pinErr == nil && slices.Equal(hashed, pinned)
}

// zoneCache lets a burst of requests without topology share one read of the
// region's zones. They only guide the choice: the cloud refuses a zone that has since gone down.
type zoneCache struct {
	turn    chan struct{}
	zones   []string
	expires time.Time
}

const zoneCacheTime = 30 * time.Second

func (c *zoneCache) get(ctx context.Context, client *gce.Client) ([]string, error) {
	select {
	case c.turn <- struct{}{}:
		defer func() { <-c.turn }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	if time.Now().After(c.expires) {
		zones, err := client.Zones(ctx)
		if err != nil {
			return nil, err
		}
		c.zones, c.expires = zones, time.Now().Add(zoneCacheTime)
	}
	return c.zones, nil
}
