package demo

import (
	"fmt"
	"slices"
	"strings"

	"github.com/container-storage-interface/spec/lib/go/csi"
	storagev1 "k8s.io/api/storage/v1"

	"github.com/platter-csi/platter/internal/sandbox"
	"github.com/platter-csi/platter/pkg/driver"
	"github.com/platter-csi/platter/pkg/driver/controller/params"
)

var defaultZones = []string{"us-central1-a", "us-central1-b", "us-central1-c"}

// place gives the request a topology that leads the demo's controller, which
// has no Kubernetes API, to the zones that a controller in a cluster would choose.
func (p *pvc) place(class *storagev1.StorageClass) error {
	parsed, _ := params.ParseClass(p.request.GetParameters()) // the controller reports a mistake
	allowed, err := topologyZones(class)
	if err != nil {
		return err
	}
	if len(allowed) == 0 {
		allowed = parsed.AllowedZones // the controller copies these into allowedTopologies
	}
	if len(p.nodeZones) == 0 {
		p.nodeZones = slices.Concat(allowed, parsed.AllowedZones)
	}
	if len(p.nodeZones) == 0 {
		p.nodeZones = defaultZones
	}
	if len(allowed) == 0 {
		allowed = p.nodeZones
	}
	usable := p.withNodes(allowed)
	if len(parsed.AllowedZones) > 0 {
		usable = slices.DeleteFunc(usable, func(zone string) bool { return !slices.Contains(parsed.AllowedZones, zone) })
	}
	topology := &csi.TopologyRequirement{Requisite: sandbox.Topologies(allowed...)}
	p.request.AccessibilityRequirements = topology
	switch {
	case len(usable) == 0 && waitsForPod(class):
		return fmt.Errorf("its pod would stay Pending, because class %s allows no zone with nodes (%s); "+
			"add a node in an allowed zone, or change the class", class.Name, strings.Join(p.nodeZones, ", "))
	case len(usable) == 0, parsed.MultiZone:
		// Disks are made in zones without nodes.
	case len(usable) == 1 && parsed.Regional:
		topology.Preferred = sandbox.Topologies(usable...) // the other replica needs no node
	default:
		topology.Requisite = sandbox.Topologies(usable...)
	}
	return nil
}

// withNodes returns those of the zones in which the cluster has nodes, sorted.
func (p *pvc) withNodes(zones []string) []string {
	zones = slices.Compact(slices.Sorted(slices.Values(zones)))
	return slices.DeleteFunc(zones, func(zone string) bool { return !slices.Contains(p.nodeZones, zone) })
}

func waitsForPod(class *storagev1.StorageClass) bool {
	mode := class.VolumeBindingMode
	return mode != nil && sameWord(*mode, storagev1.VolumeBindingWaitForFirstConsumer)
}

func topologyZones(class *storagev1.StorageClass) ([]string, error) {
	var values []string
	for _, term := range class.AllowedTopologies {
		for _, expression := range term.MatchLabelExpressions {
			if word(expression.Key) != driver.ZoneKey {
				return nil, fmt.Errorf("class %s has allowedTopologies with the key %q; the driver's key is %s",
					class.Name, expression.Key, driver.ZoneKey)
			}
			values = append(values, expression.Values...)
		}
	}
	zones, err := params.ParseZones(strings.Join(values, ","))
	if err != nil {
		return nil, fmt.Errorf("allowedTopologies of class %s: %w", class.Name, err)
	}
	return zones, nil
}
