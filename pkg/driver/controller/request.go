package controller

import (
	"cmp"
	"slices"
	"strings"

	"github.com/container-storage-interface/spec/lib/go/csi"

	"github.com/platter-csi/platter/internal/placement"
	"github.com/platter-csi/platter/internal/provision"
	"github.com/platter-csi/platter/pkg/cloud"
	"github.com/platter-csi/platter/pkg/driver"
	"github.com/platter-csi/platter/pkg/driver/controller/params"
)

// maxZones bounds the distinct zones of one request, above all that Compute Engine has.
const maxZones = 256

// createRequest is a CreateVolume request that has passed every check that needs no call.
type createRequest struct {
	provision.Request
	// requisite and preferred hold distinct zones, in the request's order.
	requisite, preferred []string
	// omitted are zones with nodes that requisite may lack by accident. The provisioner offers
	// only nodes that have all the topology keys of one node, and disk-type keys differ between machines.
	omitted []string
	// down holds the zones that do not answer, once that is known.
	down []string
	// firstTerm describes the selected node, if there is one.
	firstTerm map[string]string
}

func (s *Service) parseCreate(req *csi.CreateVolumeRequest) (r createRequest, err error) {
	if err := checkName(req.GetName()); err != nil {
		return r, err
	}
	if r.Volume.Usage, err = params.ParseUsage(req.GetVolumeCapabilities()); err != nil {
		return r, err
	}
	if r.Class, err = params.ParseClass(req.GetParameters()); err != nil {
		return r, err
	}
	if r.Attributes, err = params.ParseAttributes(req.GetMutableParameters()); err != nil {
		return r, err
	}
	r.Tags = s.sign(r.Class.Tags)
	r.Tags.VolumeName = cmp.Or(r.Tags.VolumeName, req.GetName())
	r.Volume.Size = sizeOf(req.GetCapacityRange())
	if r.Volume.Source, err = parseSource(req.GetVolumeContentSource()); err != nil {
		return r, err
	}
	if err := s.parseTopology(&r, req.GetAccessibilityRequirements()); err != nil {
		return r, err
	}
	return r, s.config.Check(r.Request)
}

func (s *Service) parseTopology(r *createRequest, topology *csi.TopologyRequirement) (err error) {
	if r.requisite, err = zonesOf(topology.GetRequisite()); err != nil {
		return err
	}
	if r.preferred, err = zonesOf(topology.GetPreferred()); err != nil {
		return err
	}
	if len(r.preferred) > 0 {
		r.firstTerm = topology.GetPreferred()[0].GetSegments()
	}
	if s.canReadClaim(*r) && slices.ContainsFunc(topology.GetRequisite(), namesDiskType) {
		r.omitted = slices.DeleteFunc(s.config.Cluster.NodeZones(), func(zone string) bool {
			return slices.Contains(r.requisite, zone)
		})
	}
	return nil
}

func namesDiskType(term *csi.Topology) bool {
	for key := range term.GetSegments() {
		if strings.HasPrefix(key, cloud.DiskTypeLabelPrefix) {
			return true
		}
	}
	return false
}

// candidateZones lists the zones in which the request's disk can be. It is empty if any zone will do.
func (r createRequest) candidateZones() []string {
	return placement.Request{Allowed: r.Class.AllowedZones, Requisite: slices.Concat(r.requisite, r.omitted)}.Candidates()
}

func (s *Service) parseClass(parameters, mutable map[string]string) (params.Class, error) {
	class, err := params.ParseClass(parameters)
	if err != nil {
		return class, err
	}
	attributes, err := params.ParseAttributes(mutable)
	return class.With(s.config.Extras, attributes), err
}

func checkName(name string) error {
	if name == "" {
		return driver.Invalid("the name is missing")
	}
	if len(name) > params.MaxNameBytes {
		return driver.Invalid("the name %.60q is longer than %d bytes", name, params.MaxNameBytes)
	}
	return nil
}

func sizeOf(capacity *csi.CapacityRange) params.Size {
	return params.Size{Required: capacity.GetRequiredBytes(), Limit: capacity.GetLimitBytes()}
}

func parseSource(content *csi.VolumeContentSource) (source cloud.Source, err error) {
	switch {
	case content.GetSnapshot() != nil:
		source.Snapshot, err = parseSnapshotID(content.GetSnapshot().GetSnapshotId())
	case content.GetVolume() != nil:
		source.Disk, err = driver.ParseVolumeID(content.GetVolume().GetVolumeId())
		if source.Disk.MultiZone() {
			err = driver.Invalid("a multi-zone volume cannot be cloned; restore the snapshot that it was made from")
		}
	case content != nil:
		err = driver.Invalid("the content source names neither a snapshot nor a volume")
	}
	return source, err
}

// zonesOf reduces terms to zones. Further keys make one zone appear in several terms.
func zonesOf(terms []*csi.Topology) ([]string, error) {
	var zones []string
	seen := map[string]bool{}
	for _, term := range terms {
		zone, ok := term.GetSegments()[driver.ZoneKey]
		if !ok {
			return nil, driver.Invalid("a topology term lacks the key %s; use that key in the class's allowedTopologies",
				driver.ZoneKey)
		}
		// CSI migration does not trim the items of an in-tree class's zones.
		parsed, err := params.ParseZones(zone)
		if err != nil {
			return nil, driver.Invalid("topology key %s: %v", driver.ZoneKey, err)
		}
		for _, zone := range parsed {
			if !seen[zone] {
				seen[zone], zones = true, append(zones, zone)
			}
		}
		if len(zones) > maxZones {
			return nil, driver.Invalid("the topology names more than %d zones", maxZones)
		}
	}
	if len(terms) > 0 && len(zones) == 0 {
		return nil, driver.Invalid("topology key %s is blank in every term", driver.ZoneKey)
	}
	return zones, nil
}
