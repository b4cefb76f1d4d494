package controller

import (
	"cmp"
	"slices"
	"strings"

	"github.com/container-storage-interface/spec/lib/go/csi"

	"github.com/platter-csi/platter/pkg/cloud"
	"github.com/platter-csi/platter/pkg/driver"
	"github.com/platter-csi/platter/pkg/driver/controller/params"
)

// maxZones bounds the distinct zones of one request, above all that Compute Engine has.
const maxZones = 256

// order is a CreateVolume request that has passed every check that needs no call.
type order struct {
	class  params.Class
	volume params.Volume
	// requisite and preferred hold distinct zones, in the request's order.
	requisite, preferred []string
	// passedOver are zones with nodes that requisite may lack by accident. The provisioner offers
	// only nodes that have all the topology keys of one node, and disk-type keys differ between machines.
	passedOver []string
	// firstTerm describes the selected node, if there is one.
	firstTerm map[string]string
}

func (s *Service) parseOrder(req *csi.CreateVolumeRequest) (o order, err error) {
	if err := checkName(req.GetName()); err != nil {
		return o, err
	}
	if o.volume.Usage, err = params.ParseUsage(req.GetVolumeCapabilities()); err != nil {
		return o, err
	}
	if o.class, err = s.parseClass(req.GetParameters(), req.GetMutableParameters()); err != nil {
		return o, err
	}
	o.class.Tags = s.sign(o.class.Tags)
	o.class.Tags.VolumeName = cmp.Or(o.class.Tags.VolumeName, req.GetName())
	o.volume.Size = sizeOf(req.GetCapacityRange())
	if o.volume.Source, err = parseSource(req.GetVolumeContentSource()); err != nil {
		return o, err
	}
	if err := s.parseTopology(&o, req.GetAccessibilityRequirements()); err != nil {
		return o, err
	}
	return o, o.checkPossible()
}

func (s *Service) parseTopology(o *order, topology *csi.TopologyRequirement) (err error) {
	if o.requisite, err = zonesOf(topology.GetRequisite()); err != nil {
		return err
	}
	if o.preferred, err = zonesOf(topology.GetPreferred()); err != nil {
		return err
	}
	if len(o.preferred) > 0 {
		o.firstTerm = topology.GetPreferred()[0].GetSegments()
	}
	if s.canReadClaim(*o) && slices.ContainsFunc(topology.GetRequisite(), namesDiskType) {
		o.passedOver = slices.DeleteFunc(s.config.Cluster.NodeZones(), func(zone string) bool { return slices.Contains(o.requisite, zone) })
	}
	return nil
}

func namesDiskType(term *csi.Topology) bool {
	for key := range term.GetSegments() {
		if strings.HasPrefix(key, driver.DiskTypeKeyPrefix) {
			return true
		}
	}
	return false
}

// checkPossible refuses an order that none of the class's types can fill. No earlier try can have made its disk either.
func (o order) checkPossible() (first error) {
	for _, diskType := range o.class.Types() {
		_, err := o.class.Resolve(diskType).DiskSpec(o.volume)
		if err == nil {
			return nil
		}
		first = cmp.Or(first, err)
	}
	return first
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
			return nil, driver.Invalid("a topology term lacks the key %s; use that key in the class's allowedTopologies", driver.ZoneKey)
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
