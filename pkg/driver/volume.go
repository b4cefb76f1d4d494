package driver

import (
	"strconv"
	"strings"

	"github.com/container-storage-interface/spec/lib/go/csi"

	"github.com/platter-csi/platter/internal/filesystem"
	"github.com/platter-csi/platter/pkg/cloud"
)

// Keys of the volume context, which is stored in the PersistentVolume.
const (
	forceAttachKey   = "force-attach"
	partitionKey     = "partition"
	fsTypeKey        = "fstype"
	hasContentKey    = "has-content"
	dataCacheSizeKey = "data-cache-size"
)

// DeviceNameKey is in the publish context only when the disk was found
// attached under another device name than its ID gives.
const DeviceNameKey = "device-name"

// VolumeContext is what the controller tells later calls about a volume.
// All of it is optional: migrated and hand-written volumes have none.
type VolumeContext struct {
	ForceAttach bool
	// Partition is zero for the whole disk.
	Partition int64
	// FSType is the class's choice, for a capability that names none.
	FSType filesystem.Type
	Format filesystem.Options
	// HasContent marks a restore or a clone, which is never formatted.
	HasContent bool
}

func (v *VolumeContext) numbers() map[string]*int64 {
	return map[string]*int64{
		partitionKey:                &v.Partition,
		filesystem.BlockSizeKey:     &v.Format.BlockSize,
		filesystem.InodeSizeKey:     &v.Format.InodeSize,
		filesystem.BytesPerInodeKey: &v.Format.BytesPerInode,
	}
}

func (v *VolumeContext) switches() map[string]*bool {
	return map[string]*bool{forceAttachKey: &v.ForceAttach, hasContentKey: &v.HasContent}
}

// ParseVolumeContext ignores keys that it does not know, since the sidecar adds its own.
func ParseVolumeContext(attributes map[string]string) (VolumeContext, error) {
	var v VolumeContext
	var err error
	if attributes[dataCacheSizeKey] != "" {
		return v, Invalid("the volume uses GKE's data cache (%s), which Platter does not support; "+
			"copy its data to a volume without one", dataCacheSizeKey)
	}
	for key, field := range v.numbers() {
		if text := strings.TrimSpace(attributes[key]); text != "" {
			if *field, err = strconv.ParseInt(text, 10, 32); err != nil || *field < 0 {
				return v, Invalid("volume attribute %s is %.40q; it must be a whole number", key, text)
			}
		}
	}
	for key, field := range v.switches() {
		if text := strings.TrimSpace(attributes[key]); text != "" {
			if *field, err = strconv.ParseBool(strings.ToLower(text)); err != nil {
				return v, Invalid("volume attribute %s is %.40q; it must be true or false", key, text)
			}
		}
	}
	if v.FSType, err = filesystem.Parse(attributes[fsTypeKey]); err != nil {
		return v, Invalid("volume attribute %s: %v", fsTypeKey, err)
	}
	return v, nil
}

// Attributes returns the stored form, which leaves out defaults.
func (v VolumeContext) Attributes() map[string]string {
	attributes := map[string]string{}
	for key, field := range v.numbers() {
		if *field != 0 {
			attributes[key] = strconv.FormatInt(*field, 10)
		}
	}
	for key, field := range v.switches() {
		if *field {
			attributes[key] = "true"
		}
	}
	if v.FSType != "" {
		attributes[fsTypeKey] = string(v.FSType)
	}
	return attributes
}

// ParseVolumeID reads a request's volume ID. A missing one is Invalid.
// A malformed one is NotFound: no volume can have it.
func ParseVolumeID(text string) (cloud.DiskID, error) {
	if text == "" {
		return cloud.DiskID{}, Invalid("the volume ID is missing")
	}
	id, err := cloud.ParseDiskID(text)
	if err != nil {
		return id, cloud.Errorf(cloud.NotFound, "%v", err)
	}
	return id, nil
}

// Access is a volume capability that Platter supports.
type Access struct {
	Block bool
	// FSType is empty for a block volume, and if the capability names none.
	FSType     filesystem.Type
	MountFlags []string
	Mode       csi.VolumeCapability_AccessMode_Mode
}

// ParseAccess checks a volume capability.
func ParseAccess(capability *csi.VolumeCapability) (Access, error) {
	access := Access{
		Block:      capability.GetBlock() != nil,
		MountFlags: capability.GetMount().GetMountFlags(),
		Mode:       capability.GetAccessMode().GetMode(),
	}
	if capability.GetAccessType() == nil {
		return access, Invalid("the volume capability is missing, or asks for neither a mount nor a block device")
	}
	switch access.Mode {
	case csi.VolumeCapability_AccessMode_SINGLE_NODE_WRITER,
		csi.VolumeCapability_AccessMode_SINGLE_NODE_SINGLE_WRITER,
		csi.VolumeCapability_AccessMode_SINGLE_NODE_MULTI_WRITER,
		csi.VolumeCapability_AccessMode_SINGLE_NODE_READER_ONLY,
		csi.VolumeCapability_AccessMode_MULTI_NODE_READER_ONLY:
	case csi.VolumeCapability_AccessMode_MULTI_NODE_MULTI_WRITER:
		if !access.Block {
			return access, Invalid("ReadWriteMany needs volumeMode: Block; a filesystem mounted on two nodes destroys itself")
		}
	default:
		return access, Invalid("access mode %s is not supported", access.Mode)
	}
	var err error
	if access.FSType, err = filesystem.Parse(capability.GetMount().GetFsType()); err != nil {
		return access, Invalid("%v", err)
	}
	return access, nil
}

// ReadOnly reports whether the access mode forbids writing.
func (a Access) ReadOnly() bool {
	return a.Mode == csi.VolumeCapability_AccessMode_SINGLE_NODE_READER_ONLY ||
		a.Mode == csi.VolumeCapability_AccessMode_MULTI_NODE_READER_ONLY
}
