// Package provision says what disk a PVC gets from its class and the driver's
// defaults. The driver and the recovery controller both ask it, so a moved or
// restored disk is the one that the driver would have made. It makes no calls.
package provision

import (
	"cmp"
	"slices"

	"github.com/platter-csi/platter/internal/placement"
	"github.com/platter-csi/platter/pkg/cloud"
	"github.com/platter-csi/platter/pkg/driver"
	"github.com/platter-csi/platter/pkg/driver/controller/params"
)

// RegionalGate is the feature gate that allows new regional disks.
const RegionalGate = "GCERegionalPersistentDisk"

// Defaults are the administrator's settings for every new disk. The zero value adds and forbids nothing.
type Defaults struct {
	// ClusterName begins each disk's name. Empty gives bare names.
	ClusterName string
	Extras      params.Extras
	// FallbackZones supply a regional disk's second zone when only one is on offer.
	FallbackZones []string
	// DisableRegional turns RegionalGate off.
	DisableRegional bool
}

// Request describes the disk that one PVC needs.
type Request struct {
	// Class makes its preferred type if it is dynamic and was not resolved.
	Class params.Class
	// Attributes come from the PVC's VolumeAttributesClass, and override the class.
	Attributes params.Attributes
	// Tags name the PVC, the PV, the driver and the cluster. They also fill the placeholders in labels.
	Tags   cloud.Tags
	Volume params.Volume
}

// DiskName is the name of a PV's disk.
func (d Defaults) DiskName(volumeName string) string {
	return cloud.DiskName(d.ClusterName, volumeName)
}

// Zones chooses the zones of a new disk. It fills in r.Regional and r.Allowed from the class.
func (d Defaults) Zones(class params.Class, r placement.Request) ([]string, error) {
	if err := d.checkGate(class); err != nil {
		return nil, err
	}
	r.Regional, r.Allowed = class.Regional, class.AllowedZones
	r.Fallback = slices.Concat(r.Fallback, d.FallbackZones)
	return placement.Choose(r)
}

// Disk returns the disk to create.
func (d Defaults) Disk(r Request) (cloud.DiskSpec, error) {
	class := r.Class.With(d.Extras, r.Attributes)
	class = class.Resolve(class.Types()[0])
	class.Tags = r.Tags
	if err := d.checkGate(class); err != nil {
		return cloud.DiskSpec{}, err
	}
	return class.DiskSpec(r.Volume)
}

// Check refuses a request that can never get a disk, whichever of its class's types is chosen.
// It ignores the regional gate, because a disk may have been made before the gate was turned off.
func (d Defaults) Check(r Request) (first error) {
	d.DisableRegional = false
	for _, diskType := range r.Class.Types() {
		resolved := r
		resolved.Class = r.Class.Resolve(diskType)
		_, err := d.Disk(resolved)
		if err == nil {
			return nil
		}
		first = cmp.Or(first, err)
	}
	return first
}

func (d Defaults) checkGate(class params.Class) error {
	if class.Regional && d.DisableRegional {
		return driver.Invalid("new regional disks are turned off; "+
			"start the controller with --feature-gates=%s=true, or use a zonal class", RegionalGate)
	}
	return nil
}
