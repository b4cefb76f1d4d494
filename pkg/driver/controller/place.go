package controller

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"github.com/platter-csi/platter/pkg/cloud"
	"github.com/platter-csi/platter/pkg/cloud/gce"
	"github.com/platter-csi/platter/pkg/driver"
	"github.com/platter-csi/platter/pkg/driver/controller/params"
	"github.com/platter-csi/platter/pkg/placement"
)

// selection gives the topology labels of the node that the scheduler chose for
// a claim, or nil if it chose none. A nil selection means that there is no telling.
type selection func() (map[string]string, error)

// selection reads the claim at most once, and only if asked.
func (s *Service) selection(ctx context.Context, tags cloud.Tags) selection {
	kubernetes := s.config.Cluster
	if kubernetes == nil || tags.ClaimName == "" || tags.ClaimNamespace == "" {
		return nil
	}
	return sync.OnceValues(func() (map[string]string, error) {
		node, err := kubernetes.SelectedNode(ctx, tags.ClaimNamespace, tags.ClaimName)
		if node == "" {
			return nil, err
		}
		labels := kubernetes.NodeTopology(node)
		if labels == nil {
			return nil, cloud.Errorf(cloud.Exhausted, "the selected node %s has gone, or has no zone label; the scheduler will choose again", node)
		}
		return labels, nil
	})
}

// resolveType settles a dynamic class. The node's labels come from Kubernetes where they can: were they topology
// keys, the provisioner would offer only the zones of nodes that have the same ones, to classes of every type.
func resolveType(o order, selected selection) (params.Class, error) {
	labels := o.firstTerm
	if selected != nil && len(o.class.Types()) > 1 {
		node, err := selected()
		if err != nil {
			return o.class, err
		}
		if node != nil {
			labels = node
		}
	}
	return o.class.Resolve(o.class.TypeFor(labels)), nil
}

// place gathers what placement needs. A request does not say whether its first
// preferred zone is the scheduler's choice or only the sidecar's rotation; the claim does.
func (s *Service) place(ctx context.Context, o order, sourceZones []string, selected selection) (_ []string, err error) {
	kubernetes, tags := s.config.Cluster, o.class.Tags
	r := placement.Request{
		Name: cmp.Or(tags.ClaimName, tags.VolumeName), Regional: o.class.Regional, Source: sourceZones,
		Allowed: o.class.AllowedZones, Requisite: o.requisite, Fallback: s.config.FallbackZones,
	}
	if kubernetes != nil {
		r.WithNodes = kubernetes.NodeZones()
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
	if selected == nil {
		if slices.Contains(r.Usable(), preferred) {
			r.Selected = preferred
		}
		return placement.Choose(r)
	}
	if zones, ok := sameEitherWay(r, preferred); ok {
		return zones, nil
	}
	node, err := selected()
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
