package params

import (
	"cmp"
	"fmt"

	"github.com/container-storage-interface/spec/lib/go/csi"

	"github.com/platter-csi/platter/pkg/cloud"
	"github.com/platter-csi/platter/pkg/driver"
)

// Usage sums up a request's volume capabilities. The zero value is a filesystem with one writer.
type Usage struct {
	// first stands for all in what they must agree on: block or mount, and the filesystem.
	first                               driver.Access
	oneReader, manyReaders, manyWriters bool
	readOnly                            bool
}

// ParseUsage checks each capability, and that one volume can have them all.
func ParseUsage(capabilities []*csi.VolumeCapability) (Usage, error) {
	u := Usage{readOnly: true}
	if len(capabilities) == 0 {
		return u, driver.Invalid("the volume capabilities are missing")
	}
	for i, capability := range capabilities {
		access, err := driver.ParseAccess(capability)
		if err != nil {
			return u, err
		}
		if i == 0 {
			u.first = access
		}
		u.first.FSType = cmp.Or(u.first.FSType, access.FSType)
		if access.Block != u.first.Block || (access.FSType != "" && access.FSType != u.first.FSType) {
			return u, driver.Invalid("the volume capabilities disagree: a volume is a block device or holds one filesystem")
		}
		u.oneReader = u.oneReader || access.Mode == csi.VolumeCapability_AccessMode_SINGLE_NODE_READER_ONLY
		u.manyReaders = u.manyReaders || access.Mode == csi.VolumeCapability_AccessMode_MULTI_NODE_READER_ONLY
		u.manyWriters = u.manyWriters || access.Mode == csi.VolumeCapability_AccessMode_MULTI_NODE_MULTI_WRITER
		u.readOnly = u.readOnly && access.ReadOnly()
	}
	return u, nil
}

// accessMode is the Hyperdisk access mode that the usage needs, or empty if none is sent.
// Whether the type offers that mode is for the cloud to say.
func (u Usage) accessMode(t cloud.DiskType) (cloud.AccessMode, error) {
	switch {
	case !t.Hyperdisk():
		return "", nil
	case u.manyWriters:
		return cloud.ReadWriteMany, nil
	case u.manyReaders && u.readOnly:
		return cloud.ReadOnlyMany, nil
	case u.oneReader || (u.manyReaders && !t.FilledBeforeSharing):
		return "", driver.Invalid("a %s disk is either writable or ReadOnlyMany; give the PVC one access mode", t.Name)
	case t.OmitsAccessMode:
		return "", nil
	}
	return cloud.ReadWriteSingle, nil
}

// Block reports whether the volume is used without a filesystem.
func (u Usage) Block() bool { return u.first.Block }

// NeedsMultiWriter reports whether a disk of this type needs DiskSpec.MultiWriter for the usage.
func (u Usage) NeedsMultiWriter(diskType string) bool {
	return u.manyWriters && !cloud.LookupDiskType(diskType).Hyperdisk()
}

// share sets how a new disk may be shared.
func (u Usage) share(spec *cloud.DiskSpec) (err error) {
	facts := cloud.LookupDiskType(spec.Type)
	if spec.AccessMode, err = u.accessMode(facts); err != nil {
		return err
	}
	spec.MultiWriter = u.NeedsMultiWriter(spec.Type)
	if u.readOnly && spec.Source.Blank() {
		if !facts.FilledBeforeSharing {
			return driver.Invalid("an empty read-only volume could never be filled; " +
				"give the PVC a dataSource, to restore a snapshot or clone a volume")
		}
		spec.AccessMode = cloud.ReadWriteSingle
	}
	return nil
}

// CheckDisk says why an existing disk cannot be used in this way, or returns nil.
func (u Usage) CheckDisk(disk cloud.DiskSpec) error {
	facts := cloud.LookupDiskType(disk.Type)
	want, err := u.accessMode(facts)
	have := cmp.Or(disk.AccessMode, cloud.ReadWriteSingle)
	switch {
	case err != nil:
		return err
	case u.NeedsMultiWriter(disk.Type) && !disk.MultiWriter:
		return fmt.Errorf("it is a %s disk that was not made for several writers", disk.Type)
	case want == "" || want == have, u.manyReaders && facts.FilledBeforeSharing && have != cloud.ReadWriteMany:
		return nil
	}
	return fmt.Errorf("its access mode is %s, not %s", have, want)
}
