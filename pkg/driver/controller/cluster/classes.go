package cluster

import (
	"context"
	"encoding/json"
	"reflect"
	"slices"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/platter-csi/platter/pkg/cloud"
	"github.com/platter-csi/platter/pkg/driver"
	"github.com/platter-csi/platter/pkg/driver/controller/params"
)

// filledZonesAnnotation records the zones that the controller wrote into a StorageClass's allowedTopologies.
// A class's parameters change only when it is created again, often from a copy that holds the old zones.
const filledZonesAnnotation = "platter-csi.github.io/allowed-topologies"

// The fields that are read of a StorageClass.
type (
	storageClass struct {
		metav1.ObjectMeta `json:"metadata"`
		Provisioner       string            `json:"provisioner"`
		Parameters        map[string]string `json:"parameters"`
		AllowedTopologies []topologyTerm    `json:"allowedTopologies"`
	}
	topologyTerm struct {
		MatchLabelExpressions []labelRequirement `json:"matchLabelExpressions"`
	}
	labelRequirement struct {
		Key    string   `json:"key"`
		Values []string `json:"values"`
	}
)

// filled reports whether the class has allowedTopologies, and they are those that the controller wrote.
func (s storageClass) filled() bool {
	zones := s.Annotations[filledZonesAnnotation]
	return zones != "" && reflect.DeepEqual(s.AllowedTopologies, termsOf(zones))
}

func (c *Cluster) readClass(ctx context.Context, name string) (class storageClass, err error) {
	err = read(ctx, c.storage.Get().Resource("storageclasses").Name(name), &class)
	return class, err
}

// AllowsAnyTopology reports whether the StorageClass exists and has no allowedTopologies.
func (c *Cluster) AllowsAnyTopology(ctx context.Context, name string) (bool, error) {
	if name == "" {
		return false, nil
	}
	class, err := c.readClass(ctx, name)
	if err != nil && !apierrors.IsNotFound(err) {
		return false, cloud.Errorf(cloud.Transient, "read StorageClass %s to place its disk: %v", name, err)
	}
	return err == nil && len(class.AllowedTopologies) == 0, nil
}

// FillAllowedTopologies copies the zones that each StorageClass's parameters allow into its allowedTopologies,
// until ctx ends. The scheduler reads only that field, and would otherwise keep choosing a node in another zone.
// Terms that a user wrote stay as they are. Replicas may all do this at once.
func (c *Cluster) FillAllowedTopologies(ctx context.Context) {
	// pauses holds, for each class that has just been written, how long to wait before it is checked again.
	pauses := map[string]time.Duration{}
	sync := func(ctx context.Context, name string) (again time.Duration, err error) {
		written, widened, err := c.fillClass(ctx, name)
		switch {
		case err != nil:
			return 0, err
		case written:
			pauses[name] = firstRecheck
		case widened:
			pauses[name] = min(max(2*pauses[name], firstRecheck), lastRecheck)
		case pauses[name] > 0 && pauses[name] < lastRecheck:
			pauses[name] *= 2
		default:
			delete(pauses, name)
		}
		return pauses[name], nil
	}
	c.reconcile(ctx, "could not copy a StorageClass's zones into its allowedTopologies", sync, c.classes)
}

// A class is checked again after each write, since the scheduler may not have seen the write yet.
const firstRecheck, lastRecheck = time.Second, 32 * time.Second

// fillClass also reports whether the terms are, for now, wider than the class's parameters.
//
// The scheduler may select a node in another zone just before the terms are written. The provisioner then fails
// without calling the driver, for good: it remembers that node even if the scheduler selects another. So the zone
// is listed for as long as a PVC has such a node. The driver refuses the PVC, and the provisioner lets the node go.
func (c *Cluster) fillClass(ctx context.Context, name string) (written, widened bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, fillTimeout)
	defer cancel()
	class, err := c.readClass(ctx, name)
	writtenByUser := len(class.AllowedTopologies) > 0 && !class.filled()
	if err != nil || class.Provisioner != c.driverName || writtenByUser {
		return false, false, err
	}
	parsed, err := params.ParseClass(class.Parameters)
	if err != nil {
		return false, false, nil // CreateVolume reports it on the PVC
	}
	zones := parsed.AllowedZones
	if len(zones) > 0 {
		selected, err := c.selectedZones(ctx, name)
		if err != nil {
			return false, false, err
		}
		zones = slices.Compact(slices.Sorted(slices.Values(slices.Concat(zones, selected))))
	}
	widened = len(zones) > len(parsed.AllowedZones)
	if reflect.DeepEqual(class.AllowedTopologies, termsOf(strings.Join(zones, ","))) {
		return false, widened, nil
	}
	return true, widened, c.writeZones(ctx, class, strings.Join(zones, ","))
}

const fillTimeout = 2 * time.Minute

func (c *Cluster) writeZones(ctx context.Context, class storageClass, zones string) error {
	var annotation *string // null removes it
	if zones != "" {
		annotation = &zones
	}
	patch, _ := json.Marshal(map[string]any{ // strings alone cannot fail
		"metadata": map[string]any{
			// The version makes the patch fail if someone has changed the class since it was read.
			"resourceVersion": class.ResourceVersion,
			"annotations":     map[string]*string{filledZonesAnnotation: annotation},
		},
		"allowedTopologies": termsOf(zones),
	})
	return c.storage.Patch(types.MergePatchType).Resource("storageclasses").Name(class.Name).Body(patch).Do(ctx).Error()
}

// termsOf returns the allowedTopologies for a comma-separated list of zones.
func termsOf(zones string) []topologyTerm {
	if zones == "" {
		return nil
	}
	return []topologyTerm{{[]labelRequirement{{Key: driver.ZoneKey, Values: strings.Split(zones, ",")}}}}
}
