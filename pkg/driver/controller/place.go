package controller

import (
	"cmp"
	"context"
	"slices"
	"sync"

	"github.com/platter-csi/platter/internal/placement"
	"github.com/platter-csi/platter/pkg/cloud"
	"github.com/platter-csi/platter/pkg/driver"
	"github.com/platter-csi/platter/pkg/driver/controller/cluster"
	"github.com/platter-csi/platter/pkg/driver/controller/params"
)

// claimReader reads a request's claim, at most once. It is nil if there is no way to.
type claimReader func() (cluster.Claim, error)

func (s *Service) claimReader(ctx context.Context, r createRequest) claimReader {
	if !s.canReadClaim(r) {
		return nil
	}
	return sync.OnceValues(func() (cluster.Claim, error) {
		return s.config.Cluster.Claim(ctx, r.Tags.ClaimNamespace, r.Tags.ClaimName)
	})
}

func (s *Service) canReadClaim(r createRequest) bool {
	return s.config.Cluster != nil && r.Tags.ClaimName != "" && r.Tags.ClaimNamespace != ""
}

// selectedNode returns the topology labels of the node that the scheduler chose, or nil if it chose none.
func (s *Service) selectedNode(readClaim claimReader) (map[string]string, error) {
	claim, err := readClaim()
	if claim.SelectedNode == "" {
		return nil, err
	}
	labels := s.config.Cluster.NodeTopology(claim.SelectedNode)
	if labels == nil {
		return nil, cloud.Errorf(cloud.Exhausted,
			"the selected node %s has gone, or has no zone label; the scheduler will choose again", claim.SelectedNode)
	}
	return labels, nil
}

// resolveType chooses the type of a dynamic class. It prefers the selected node's labels to the
// request's first term, which has no disk-type keys if the class's allowedTopologies have none.
func (s *Service) resolveType(r createRequest, readClaim claimReader) (params.Class, error) {
	if readClaim == nil || len(r.Class.Types()) == 1 {
		return r.Class.Resolve(r.Class.TypeFor(r.firstTerm)), nil
	}
	node, err := s.selectedNode(readClaim)
	if node != nil || err != nil {
		return r.Class.Resolve(r.Class.TypeFor(node)), err
	}
	// Without a selected node, the pod may run on any node in the zones that the disk can be in.
	candidates := r.candidateZones()
	isCandidate := func(zone string) bool { return len(candidates) == 0 || slices.Contains(candidates, zone) }
	for _, diskType := range r.Class.Types() {
		class := r.Class.Resolve(diskType)
		if slices.ContainsFunc(s.config.Cluster.ZonesTaking(class.Kind()), isCandidate) {
			return class, nil
		}
	}
	return r.Class.Resolve(r.Class.TypeFor(r.firstTerm)), nil
}

// widen adds the zones that the provisioner omitted to the requisite ones,
// unless those come from the class's allowedTopologies.
func (s *Service) widen(ctx context.Context, r createRequest, readClaim claimReader) ([]string, error) {
	if len(r.omitted) == 0 {
		return r.requisite, nil
	}
	claim, err := readClaim()
	if err != nil {
		return nil, err
	}
	if open, err := s.config.Cluster.AllowsAnyTopology(ctx, claim.Class); !open {
		return r.requisite, err
	}
	return slices.Concat(r.requisite, r.omitted), nil
}

// withNodes lists the zones in which a pod could use the class's disks.
func (s *Service) withNodes(class params.Class) []string {
	if s.config.Cluster == nil {
		return nil
	}
	if class.DiskTypeTopology || class.WasDynamic {
		if zones := s.config.Cluster.ZonesTaking(class.Kind()); len(zones) > 0 {
			return zones
		}
	}
	return s.config.Cluster.NodeZones()
}

// place gathers what placement needs. A request does not say whether its first
// preferred zone is the scheduler's choice or only the sidecar's rotation; the claim does.
func (s *Service) place(
	ctx context.Context, r createRequest, sourceZones []string, readClaim claimReader,
) (_ []string, err error) {
	offer := placement.Request{
		Name: cmp.Or(r.Tags.ClaimName, r.Tags.VolumeName), Source: sourceZones, Down: r.down,
		Allowed: r.Class.AllowedZones, WithNodes: s.withNodes(r.Class),
	}
	if offer.Requisite, err = s.widen(ctx, r, readClaim); err != nil {
		return nil, err
	}
	if len(offer.Allowed)+len(offer.Requisite)+len(offer.WithNodes) == 0 {
		if offer.WithNodes, err = s.cloud.Zones(ctx); err != nil {
			return nil, err
		}
	}
	var preferred string
	if len(r.preferred) > 0 {
		preferred = r.preferred[0]
	}
	if readClaim == nil {
		if slices.Contains(offer.Usable(), preferred) {
			offer.Selected = preferred
		}
		return s.config.Zones(r.Class, offer)
	}
	if zones, ok := s.sameEitherWay(r.Class, offer, preferred); ok {
		return zones, nil
	}
	node, err := s.selectedNode(readClaim)
	if err != nil {
		return nil, err
	}
	offer.Selected = node[driver.ZoneKey]
	if node != nil && len(offer.Allowed) > 0 && !slices.Contains(offer.Allowed, offer.Selected) {
		claim, _ := readClaim() // selectedNode has read it
		s.config.Cluster.LimitAllowedTopologies(ctx, claim.Class, offer.Allowed)
	}
	if slices.Contains(r.down, offer.Selected) && len(offer.Candidates()) > 1 && len(sourceZones) == 0 {
		return nil, cloud.Errorf(cloud.Exhausted,
			"the selected node is in %s, which does not answer; the scheduler will choose again", offer.Selected)
	}
	return s.config.Zones(r.Class, offer)
}

// sameEitherWay returns the zones if they do not depend on whether the scheduler chose the preferred one.
func (s *Service) sameEitherWay(class params.Class, offer placement.Request, preferred string) ([]string, bool) {
	hashed, hashErr := s.config.Zones(class, offer)
	offer.Selected = preferred
	pinned, pinErr := s.config.Zones(class, offer)
	return hashed, preferred != "" && len(offer.Down) == 0 && hashErr == nil && pinErr == nil &&
		slices.Equal(hashed, pinned)
}
