package params

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/container-storage-interface/spec/lib/go/csi"

	"github.com/platter-csi/platter/internal/filesystem"
	"github.com/platter-csi/platter/pkg/cloud"
	"github.com/platter-csi/platter/pkg/driver"
)

// Volume is what a claim and its placement add to a class.
type Volume struct {
	Size   Size
	Usage  Usage
	Zones  []string
	Source cloud.Source
	// SourceGiB is the size of the source, once that is known.
	SourceGiB int64
}

// DiskSpec says what disk the class makes for a volume. Its tags, and the
// placeholders in its labels, come from c.Tags. A dynamic class that was not
// resolved makes its preferred type.
func (c Class) DiskSpec(v Volume) (spec cloud.DiskSpec, err error) {
	c = c.Resolve(c.Types()[0])
	spec = cloud.DiskSpec{
		Zones: v.Zones, Type: c.Type, Performance: c.Performance, KMSKey: c.KMSKey, Confidential: c.Confidential,
		SnapshotSchedules: c.SnapshotSchedules, ResourceTags: c.ResourceTags, Tags: c.Tags, Source: v.Source,
	}
	if err := cmp.Or(c.check(), c.checkFilesystem(v.Usage), c.checkMultiZone(v)); err != nil {
		return spec, err
	}
	if err := v.Usage.share(&spec); err != nil {
		return spec, err
	}
	if spec.SizeGiB, err = c.sizeGiB(v); err != nil {
		return spec, err
	}
	if spec.StoragePool, err = c.poolFor(v); err != nil {
		return spec, err
	}
	if spec.Labels, err = claimPlaceholders.fill(c.Labels, c.Tags); err != nil {
		return spec, err
	}
	if c.MultiZone {
		spec.Labels[cloud.MultiZoneLabel] = "true"
	}
	return spec, checkFloors(spec)
}

func (c Class) checkMultiZone(v Volume) error {
	switch {
	case !c.MultiZone:
	case v.Source.Disk != cloud.DiskID{}:
		return driver.Invalid("a clone is made in its source's zone, so it cannot be multi-zone; restore a snapshot instead")
	case !v.Source.Blank() && !v.Usage.readOnly:
		return driver.Invalid("a multi-zone volume is read-only; give the PVC the access mode ReadOnlyMany")
	}
	return nil
}

func (c Class) checkFilesystem(u Usage) error {
	if u.first.Block {
		return nil
	}
	fsType := cmp.Or(u.first.FSType, c.FSType, filesystem.Default)
	if c.FSType != "" && c.FSType != fsType {
		return driver.Invalid("the class's fstype is %s, but the request asks for %s; name the filesystem once",
			c.FSType, fsType)
	}
	if err := c.Format.Validate(fsType); err != nil {
		return driver.Invalid("StorageClass parameter %v", err)
	}
	return nil
}

func (c Class) poolFor(v Volume) (string, error) {
	if len(c.StoragePools) > 0 && v.Source.Disk != (cloud.DiskID{}) {
		return "", driver.Invalid("a clone cannot be made in a storage pool; " +
			"restore a snapshot, or use a class without storage-pools")
	}
	if len(c.StoragePools) == 0 || len(v.Zones) == 0 {
		return "", nil
	}
	for _, pool := range c.StoragePools {
		if pool.Zone == v.Zones[0] {
			return pool.Path, nil
		}
	}
	return "", driver.Invalid("the class has no storage pool in %s; its pools are in %v", v.Zones[0], c.AllowedZones)
}

func checkFloors(spec cloud.DiskSpec) error {
	facts := cloud.LookupDiskType(spec.Type)
	check := func(rate cloud.Rate, value int64, unit string) error {
		if floor := rate.Floor(spec.SizeGiB); value > 0 && value < floor {
			return cloud.Errorf(cloud.OutOfRange,
				"a %s disk of %d GiB has at least %d %s, and the class asks for %d; raise that, or leave it to the cloud",
				spec.Type, spec.SizeGiB, floor, unit, value)
		}
		return nil
	}
	return cmp.Or(check(facts.IOPS, spec.IOPS, "IOPS"), check(facts.Throughput, spec.ThroughputMiB, "MiB/s"))
}

// CheckDisk says how an existing disk differs from the class's in what cannot be changed later, or returns nil.
func (c Class) CheckDisk(disk cloud.Disk) error {
	if !slices.Contains(c.Types(), disk.Type) {
		return fmt.Errorf("its type is %s, not %s", disk.Type, strings.Join(c.Types(), " or "))
	}
	c = c.Resolve(disk.Type)
	switch {
	case disk.ID.Regional() != c.Regional:
		return fmt.Errorf("it is %s, not %s", replication(disk.ID.Regional()), replication(c.Regional))
	case !sameKey(disk.KMSKey, c.KMSKey):
		return fmt.Errorf("its encryption key is %q, not %q", disk.KMSKey, c.KMSKey)
	case disk.Confidential != c.Confidential:
		return fmt.Errorf("enable-confidential-storage is %t for it", disk.Confidential)
	}
	return nil
}

// ForClone chooses the class's type for a clone of source, or says why Compute Engine would refuse the clone.
func (c Class) ForClone(source cloud.Disk) (Class, error) {
	diskType := source.Type
	if c.Regional {
		diskType = cmp.Or(cloud.LookupDiskType(diskType).ClonesTo, diskType)
	}
	var obstacle string
	switch {
	case source.ID.Regional() && !c.Resolve(diskType).Regional:
		obstacle = "it is regional, and the class is zonal"
	case !slices.Contains(c.Types(), diskType):
		obstacle = fmt.Sprintf("its clone has type %s, and the class makes %s", diskType, strings.Join(c.Types(), " or "))
	case !sameKey(source.KMSKey, c.KMSKey):
		obstacle = fmt.Sprintf("its encryption key is %q, and the class's is %q", source.KMSKey, c.KMSKey)
	case source.StoragePool != "":
		obstacle = "it is in a storage pool"
	default:
		return c.Resolve(diskType), nil
	}
	return c, driver.Invalid("cannot clone %s: %s; take a snapshot and restore that instead", source.ID, obstacle)
}

func sameKey(a, b string) bool { return cloud.UnversionedKey(a) == cloud.UnversionedKey(b) }

// Context is what the volume's PersistentVolume stores for later calls.
func (c Class) Context(v Volume) driver.VolumeContext {
	context := driver.VolumeContext{ForceAttach: c.ForceAttach, HasContent: !v.Source.Blank()}
	if !v.Usage.first.Block {
		context.FSType, context.Format = c.FSType, c.Format
	}
	return context
}

// Topology has one term for each of the disk's zones. A node can use the disk if it has all the labels of one term.
func (c Class) Topology(disk cloud.DiskSpec) []*csi.Topology {
	var terms []*csi.Topology
	for _, zone := range disk.Zones {
		segments := map[string]string{driver.ZoneKey: zone}
		if c.DiskTypeTopology {
			segments[cloud.DiskTypeLabelPrefix+disk.Type] = "true"
		}
		terms = append(terms, &csi.Topology{Segments: segments})
	}
	return terms
}
