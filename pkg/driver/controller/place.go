package controller

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/platter-csi/platter/pkg/cloud/gce"
	"github.com/platter-csi/platter/pkg/placement"
)

// place gathers what placement needs. A request does not say whether its first
// preferred zone is the scheduler's choice or only the sidecar's rotation; the claim does.
func (s *Service) place(ctx context.Context, o order, sourceZones []string) (_ []string, err error) {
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
	if kubernetes == nil || tags.ClaimName == "" || tags.ClaimNamespace == "" {
		if slices.Contains(r.Usable(), preferred) {
			r.Selected = preferred
		}
		return placement.Choose(r)
	}
	if zones, ok := sameEitherWay(r, preferred); ok {
		return zones, nil
	}
	node, err := kubernetes.SelectedNode(ctx, tags.ClaimNamespace, tags.ClaimName)
	if err != nil {
		return nil, err
	}
	if node != "" {
		r.Selected = cmp.Or(preferred, kubernetes.NodeZone(node))
	}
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
