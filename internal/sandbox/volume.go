package sandbox

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"

	"github.com/container-storage-interface/spec/lib/go/csi"

	"github.com/platter-csi/platter/pkg/driver"
)

// Volume is what Kubernetes would keep about a volume.
type Volume struct {
	*csi.Volume
	Capability *csi.VolumeCapability
	// publishContext comes from the latest attach.
	publishContext map[string]string
}

// Zones returns where the volume can be attached.
func (v *Volume) Zones() []string { return Zones(v.GetAccessibleTopology()) }

// ReadOnly reports whether the volume's access mode forbids writing.
func (v *Volume) ReadOnly() bool {
	return v.Capability.GetAccessMode().GetMode() == csi.VolumeCapability_AccessMode_MULTI_NODE_READER_ONLY
}

// Zones returns the zone of each term.
func Zones(terms []*csi.Topology) (zones []string) {
	for _, term := range terms {
		zones = append(zones, term.GetSegments()[driver.ZoneKey])
	}
	return zones
}

// Topologies returns one term for each zone.
func Topologies(zones ...string) (terms []*csi.Topology) {
	for _, zone := range zones {
		terms = append(terms, &csi.Topology{Segments: map[string]string{driver.ZoneKey: zone}})
	}
	return terms
}

// Request asks for a ReadWriteOnce volume with a filesystem, in the given zones.
func Request(name string, sizeGiB int64, fsType string, zones ...string) *csi.CreateVolumeRequest {
	return &csi.CreateVolumeRequest{
		Name:          name,
		CapacityRange: &csi.CapacityRange{RequiredBytes: sizeGiB << 30},
		Parameters:    map[string]string{"type": "pd-balanced"},
		VolumeCapabilities: []*csi.VolumeCapability{{
			AccessType: &csi.VolumeCapability_Mount{Mount: &csi.VolumeCapability_MountVolume{FsType: fsType}},
			AccessMode: &csi.VolumeCapability_AccessMode{Mode: csi.VolumeCapability_AccessMode_SINGLE_NODE_WRITER},
		}},
		AccessibilityRequirements: &csi.TopologyRequirement{Requisite: Topologies(zones...), Preferred: Topologies(zones...)},
	}
}

// FromSnapshot is the content source of a restore.
func FromSnapshot(id string) *csi.VolumeContentSource {
	return &csi.VolumeContentSource{Type: &csi.VolumeContentSource_Snapshot{
		Snapshot: &csi.VolumeContentSource_SnapshotSource{SnapshotId: id},
	}}
}

// Controller is a controller service, with the calls that the sidecars make.
type Controller struct {
	*Process
	csi.ControllerClient
}

// Create provisions a volume.
func (c *Controller) Create(ctx context.Context, request *csi.CreateVolumeRequest) (*Volume, error) {
	response, err := c.CreateVolume(ctx, request)
	if err != nil {
		return nil, err
	}
	return &Volume{Volume: response.GetVolume(), Capability: request.GetVolumeCapabilities()[0]}, nil
}

// Attach attaches v to m.
func (c *Controller) Attach(ctx context.Context, v *Volume, m *Machine) error {
	response, err := c.ControllerPublishVolume(ctx, &csi.ControllerPublishVolumeRequest{
		VolumeId: v.VolumeId, NodeId: m.ID, VolumeCapability: v.Capability,
		VolumeContext: v.VolumeContext, Readonly: v.ReadOnly(),
	})
	v.publishContext = response.GetPublishContext()
	return err
}

// Detach detaches v from m.
func (c *Controller) Detach(ctx context.Context, v *Volume, m *Machine) error {
	_, err := c.ControllerUnpublishVolume(ctx, &csi.ControllerUnpublishVolumeRequest{VolumeId: v.VolumeId, NodeId: m.ID})
	return err
}

// Expand grows v's disk.
func (c *Controller) Expand(ctx context.Context, v *Volume, sizeGiB int64) error {
	response, err := c.ControllerExpandVolume(ctx, &csi.ControllerExpandVolumeRequest{
		VolumeId: v.VolumeId, VolumeCapability: v.Capability, CapacityRange: &csi.CapacityRange{RequiredBytes: sizeGiB << 30},
	})
	if err == nil {
		v.CapacityBytes = response.GetCapacityBytes()
	}
	return err
}

// Delete deletes v.
func (c *Controller) Delete(ctx context.Context, v *Volume) error {
	_, err := c.DeleteVolume(ctx, &csi.DeleteVolumeRequest{VolumeId: v.VolumeId})
	return err
}

// Node is a node service, with the calls that the kubelet makes.
type Node struct {
	*Process
	csi.NodeClient
	Machine *Machine
}

// StagingPath is where v is staged on the machine.
func (m *Machine) StagingPath(v *Volume) string {
	return filepath.Join(m.kubelet, path.Base(v.VolumeId), "globalmount")
}

// TargetPath is where v is published on the machine.
func (m *Machine) TargetPath(v *Volume) string {
	return filepath.Join(m.kubelet, path.Base(v.VolumeId), "mount")
}

// Mount stages and publishes v.
func (n *Node) Mount(ctx context.Context, v *Volume) error {
	staging := n.Machine.StagingPath(v)
	if err := os.MkdirAll(staging, 0o750); err != nil {
		return err
	}
	if _, err := n.NodeStageVolume(ctx, &csi.NodeStageVolumeRequest{
		VolumeId: v.VolumeId, StagingTargetPath: staging,
		VolumeCapability: v.Capability, VolumeContext: v.VolumeContext, PublishContext: v.publishContext,
	}); err != nil {
		return err
	}
	_, err := n.NodePublishVolume(ctx, &csi.NodePublishVolumeRequest{
		VolumeId: v.VolumeId, StagingTargetPath: staging, TargetPath: n.Machine.TargetPath(v), Readonly: v.ReadOnly(),
		VolumeCapability: v.Capability, VolumeContext: v.VolumeContext, PublishContext: v.publishContext,
	})
	return err
}

// Unmount unpublishes and unstages v.
func (n *Node) Unmount(ctx context.Context, v *Volume) error {
	unpublish := &csi.NodeUnpublishVolumeRequest{VolumeId: v.VolumeId, TargetPath: n.Machine.TargetPath(v)}
	if _, err := n.NodeUnpublishVolume(ctx, unpublish); err != nil {
		return err
	}
	unstage := &csi.NodeUnstageVolumeRequest{VolumeId: v.VolumeId, StagingTargetPath: n.Machine.StagingPath(v)}
	_, err := n.NodeUnstageVolume(ctx, unstage)
	return err
}

// Expand grows v's mounted filesystem to the size of its disk.
func (n *Node) Expand(ctx context.Context, v *Volume) error {
	_, err := n.NodeExpandVolume(ctx, &csi.NodeExpandVolumeRequest{
		VolumeId: v.VolumeId, VolumePath: n.Machine.TargetPath(v), StagingTargetPath: n.Machine.StagingPath(v),
		VolumeCapability: v.Capability, CapacityRange: &csi.CapacityRange{RequiredBytes: v.CapacityBytes},
	})
	return err
}

const noteFile = "note.txt"

// Write puts a note on the mounted volume and flushes it to the disk.
func (m *Machine) Write(v *Volume, note string) error {
	return m.Do(func() error {
		file, err := os.Create(filepath.Join(m.TargetPath(v), noteFile))
		if err != nil {
			return err
		}
		_, err = file.WriteString(note)
		return errors.Join(err, file.Sync(), file.Close())
	})
}

// Verify fails unless the mounted volume holds the note.
func (m *Machine) Verify(v *Volume, note string) error {
	return m.Do(func() error {
		found, err := os.ReadFile(filepath.Join(m.TargetPath(v), noteFile))
		if err == nil && string(found) != note {
			return fmt.Errorf("the volume holds %q on %s, not %q", found, m.Name, note)
		}
		return err
	})
}
