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

// When the controller changes a StorageClass's allowedTopologies, it records the zones that it has limited them to,
// and any terms that the user had written. A class's parameters change only when it is created again, often from a
// copy that holds the old zones.
const (
	zonesAnnotation     = "platter-csi.github.io/allowed-topologies"
	userTermsAnnotation = "platter-csi.github.io/original-allowed-topologies"
)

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

// userTerms returns the allowedTopologies as the user wrote them, and whether the controller has limited them since.
func (s storageClass) userTerms() (terms []topologyTerm, limited bool) {
	zones := s.Annotations[zonesAnnotation]
	_ = json.Unmarshal([]byte(s.Annotations[userTermsAnnotation]), &terms) // it is absent if the user wrote none
	if zones != "" && reflect.DeepEqual(s.AllowedTopologies, limitTerms(terms, strings.Split(zones, ","))) {
		return terms, true
	}
	return s.AllowedTopologies, false
}

// limitTerms takes every other zone out of the terms. They stay as they are if that would leave none.
func limitTerms(terms []topologyTerm, zones []string) (limited []topologyTerm) {
	if len(terms) == 0 && len(zones) > 0 {
		return []topologyTerm{{[]labelRequirement{{Key: driver.ZoneKey, Values: zones}}}}
	}
	ruledOut := func(zone string) bool { return !slices.Contains(zones, zone) }
	for _, term := range terms {
		labels := slices.Clone(term.MatchLabelExpressions)
		if i := slices.IndexFunc(labels, func(l labelRequirement) bool { return l.Key == driver.ZoneKey }); i >= 0 {
			labels[i].Values = slices.DeleteFunc(slices.Clone(labels[i].Values), ruledOut)
			if len(labels[i].Values) == 0 {
				continue
			}
		}
		// Kubernetes refuses a term that is there twice.
		same := func(other topologyTerm) bool { return reflect.DeepEqual(other.MatchLabelExpressions, labels) }
		if !slices.ContainsFunc(limited, same) {
			limited = append(limited, topologyTerm{labels})
		}
	}
	if len(limited) == 0 {
		return terms
	}
	return limited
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
// Terms that a user wrote wait for LimitAllowedTopologies. Replicas may all do this at once.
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
	terms, limited := class.userTerms()
	if err != nil || class.Provisioner != c.driverName || (len(terms) > 0 && !limited) {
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
	written, err = c.writeZones(ctx, class, zones)
	return written, len(zones) > len(parsed.AllowedZones), err
}

const fillTimeout = 2 * time.Minute

// LimitAllowedTopologies is for a class whose PVC the scheduler has sent outside the zones that its parameters allow.
// Terms that a user wrote are changed only then, because the tool that applied them may keep changing them back.
func (c *Cluster) LimitAllowedTopologies(ctx context.Context, name string, zones []string) {
	class, err := c.readClass(ctx, name)
	if terms, limited := class.userTerms(); len(terms) > 0 && !limited && class.Provisioner == c.driverName {
		_, err = c.writeZones(ctx, class, zones)
	}
	if err != nil {
		c.log.WarnContext(ctx, "could not limit a StorageClass's allowedTopologies to its zones", "name", name, "error", err)
	}
}

// writeZones limits the user's terms to the zones, and reports whether that changes the class.
func (c *Cluster) writeZones(ctx context.Context, class storageClass, zones []string) (bool, error) {
	terms, _ := class.userTerms()
	limited := limitTerms(terms, zones)
	if reflect.DeepEqual(class.AllowedTopologies, limited) {
		return false, nil
	}
	annotations := map[string]*string{zonesAnnotation: nil, userTermsAnnotation: nil} // null removes one
	if len(zones) > 0 {
		annotations[zonesAnnotation] = new(strings.Join(zones, ","))
	}
	if len(zones) > 0 && len(terms) > 0 {
		text, _ := json.Marshal(terms) // strings alone cannot fail
		annotations[userTermsAnnotation] = new(string(text))
	}
	patch, _ := json.Marshal(map[string]any{
		// The version makes the patch fail if someone has changed the class since it was read.
		"metadata":          map[string]any{"resourceVersion": class.ResourceVersion, "annotations": annotations},
		"allowedTopologies": limited,
	})
	request := c.storage.Patch(types.MergePatchType).Resource("storageclasses").Name(class.Name)
	return true, request.Body(patch).Do(ctx).Error()
}
