//go:build linux

package peer

import (
	"errors"
	"fmt"
	"os"
	"path"
	"slices"
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"golang.org/x/sys/unix"

	"github.com/platter-csi/platter/internal/sandbox"
	"github.com/platter-csi/platter/pkg/emulator/guest"
	"github.com/platter-csi/platter/test/need"
)

const (
	zone, otherZone = "us-central1-a", "us-central1-b"
	note            = "written under the first driver"
)

var isolation error

func TestMain(m *testing.M) {
	sandbox.RunServiceIfAsked()
	isolation = guest.Isolate(guest.Loopback)
	os.Exit(m.Run())
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func drivers(t *testing.T) (platter, incumbent sandbox.Driver) {
	t.Helper()
	binary := os.Getenv("INCUMBENT")
	if binary == "" {
		// Not need.That: CI does not have the binary either.
		t.Skip("set INCUMBENT to the absolute path of gce-pd-csi-driver")
	}
	need.That(t, isolation == nil, fmt.Sprintf("guests (%v)", isolation))
	need.Programs(t, "mkfs.ext4", "mkfs.xfs", "xfs_growfs")
	platter, err := sandbox.Platter()
	must(t, err)
	return platter, Incumbent(binary)
}

func eachDirection(t *testing.T, machineType string, test func(t *testing.T, h *handover)) {
	platter, incumbent := drivers(t)
	incumbent = withEveryFeature(incumbent)
	for name, pair := range map[string][2]sandbox.Driver{
		"to Platter": {incumbent, platter}, "back from Platter": {platter, incumbent},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s, err := sandbox.Start(sandbox.Config{Guests: true})
			must(t, err)
			t.Cleanup(func() { must(t, s.Close()) })
			h := &handover{t: t, Sandbox: s, second: pair[1]}
			h.controller, h.node, err = s.StartDriver(t.Context(), pair[0], machineType)
			must(t, err)
			test(t, h)
		})
	}
}

// handover is a machine whose driver is replaced while its volumes stay mounted.
type handover struct {
	t *testing.T
	*sandbox.Sandbox
	second     sandbox.Driver
	controller *sandbox.Controller
	node       *sandbox.Node
}

func (h *handover) use(request *csi.CreateVolumeRequest) *sandbox.Volume {
	h.t.Helper()
	v, err := h.controller.Create(h.t.Context(), request)
	must(h.t, err)
	h.mount(v)
	return v
}

func (h *handover) mount(v *sandbox.Volume) {
	h.t.Helper()
	must(h.t, h.controller.Attach(h.t.Context(), v, h.node.Machine))
	must(h.t, h.node.Mount(h.t.Context(), v))
}

func (h *handover) release(v *sandbox.Volume) {
	h.t.Helper()
	must(h.t, h.node.Unmount(h.t.Context(), v))
	must(h.t, h.controller.Detach(h.t.Context(), v, h.node.Machine))
}

func (h *handover) switchDriver() {
	h.t.Helper()
	err := errors.Join(h.controller.Stop(), h.node.Stop())
	must(h.t, err)
	h.controller, err = h.StartController(h.t.Context(), h.second)
	must(h.t, err)
	h.node, err = h.StartNode(h.t.Context(), h.second, h.node.Machine)
	must(h.t, err)
	info, err := h.node.NodeGetInfo(h.t.Context(), &csi.NodeGetInfoRequest{})
	if err != nil || info.NodeId != h.node.Machine.ID {
		h.t.Fatalf("the node is now %v, %v; want %s", info, err, h.node.Machine.ID)
	}
}

func (h *handover) snapshot(v *sandbox.Volume) string {
	h.t.Helper()
	response, err := h.controller.CreateSnapshot(h.t.Context(),
		&csi.CreateSnapshotRequest{Name: "snapshot-1", SourceVolumeId: v.VolumeId})
	must(h.t, err)
	return response.Snapshot.SnapshotId
}

func (h *handover) restoreAndDelete(snapshotID, fsType string) {
	h.t.Helper()
	request := sandbox.Request("pvc-restored", 30, fsType, zone)
	request.VolumeContentSource = sandbox.FromSnapshot(snapshotID)
	restored := h.use(request)
	must(h.t, h.node.Machine.Verify(restored, note))
	h.release(restored)
	must(h.t, h.controller.Delete(h.t.Context(), restored))
	_, err := h.controller.DeleteSnapshot(h.t.Context(), &csi.DeleteSnapshotRequest{SnapshotId: snapshotID})
	must(h.t, err)
}

func (h *handover) deleteLast(v *sandbox.Volume) {
	h.t.Helper()
	must(h.t, h.controller.Delete(h.t.Context(), v))
	for _, disk := range h.Cloud.Disks() {
		h.t.Errorf("disk %s is left", disk.Name)
	}
	if left := h.Cloud.Snapshots(); len(left) > 0 {
		h.t.Errorf("snapshots are left: %v", left)
	}
}

func TestTakeOverAMountedVolume(t *testing.T) {
	regional := sandbox.Request("pvc-1", 10, "xfs", zone, otherZone)
	regional.Parameters["replication-type"] = "regional-pd"
	for kind, request := range map[string]*csi.CreateVolumeRequest{
		"zonal": sandbox.Request("pvc-1", 10, "xfs", zone), "regional": regional,
	} {
		t.Run(kind, func(t *testing.T) {
			eachDirection(t, "", func(t *testing.T, h *handover) {
				v, machine := h.use(request), h.node.Machine
				must(t, machine.Write(v, note))
				h.switchDriver()

				h.mount(v) // the attacher and the kubelet repeat their calls
				must(t, machine.Verify(v, note))
				if n := h.Cloud.Calls()["instances.detachDisk"]; n != 0 {
					t.Errorf("the new driver detached the mounted disk %d times", n)
				}
				must(t, h.controller.Expand(t.Context(), v, 20))
				must(t, h.node.Expand(t.Context(), v))
				var fs unix.Statfs_t
				must(t, machine.Do(func() error { return unix.Statfs(machine.TargetPath(v), &fs) }))
				//nolint:unconvert // Bsize is narrower on some systems
				if gib := int64(fs.Blocks) * int64(fs.Bsize) >> 30; gib < 19 {
					t.Errorf("the filesystem has %d GiB after growing to 20", gib)
				}
				h.restoreAndDelete(h.snapshot(v), "xfs")
				h.release(v)
				h.deleteLast(v)
			})
		})
	}
}

func TestTakeOverAnIdleVolumeAndASnapshot(t *testing.T) {
	eachDirection(t, "", func(t *testing.T, h *handover) {
		v := h.use(sandbox.Request("pvc-1", 30, "ext4", zone))
		must(t, h.node.Machine.Write(v, note))
		h.release(v)
		snapshotID := h.snapshot(v)
		h.switchDriver()

		h.mount(v)
		must(t, h.node.Machine.Verify(v, note))
		h.release(v)
		h.restoreAndDelete(snapshotID, "ext4")
		h.deleteLast(v)
	})
}

func TestTakeOverAMountedExt2Volume(t *testing.T) {
	eachDirection(t, "", func(t *testing.T, h *handover) {
		v, err := h.controller.Create(t.Context(), sandbox.Request("pvc-1", 1, "ext2", zone))
		must(t, err)
		// The other driver mounts ext2 and then fails to measure it. The kubelet's retry finds it mounted.
		mount := func() {
			must(t, h.controller.Attach(t.Context(), v, h.node.Machine))
			if h.node.Mount(t.Context(), v) != nil {
				must(t, h.node.Mount(t.Context(), v))
			}
		}
		mount()
		must(t, h.node.Machine.Write(v, note))
		h.switchDriver()

		h.release(v)
		mount()
		must(t, h.node.Machine.Verify(v, note))
		h.release(v)
		h.deleteLast(v)
	})
}

func TestTakeOverAMountedMultiZoneVolume(t *testing.T) {
	// A G2 takes Hyperdisk ML over SCSI.
	eachDirection(t, "g2-standard-8", func(t *testing.T, h *handover) {
		source := h.use(sandbox.Request("pvc-source", 10, "ext4", zone))
		must(t, h.node.Machine.Write(source, note))
		h.release(source)
		snapshotID := h.snapshot(source)
		must(t, h.controller.Delete(t.Context(), source))

		request := sandbox.Request("pvc-1", 10, "ext4", zone, otherZone)
		request.Parameters = values{"type": "hyperdisk-ml", "enable-multi-zone-provisioning": "true"}
		request.VolumeCapabilities[0].AccessMode.Mode = csi.VolumeCapability_AccessMode_MULTI_NODE_READER_ONLY
		request.VolumeContentSource = sandbox.FromSnapshot(snapshotID)
		v := h.use(request)
		h.switchDriver()

		h.mount(v)
		list, err := h.controller.ListVolumes(t.Context(), &csi.ListVolumesRequest{})
		must(t, err)
		if !slices.ContainsFunc(list.Entries, func(e *csi.ListVolumesResponse_Entry) bool {
			return e.Volume.VolumeId == v.VolumeId && slices.Contains(e.Status.PublishedNodeIds, h.node.Machine.ID)
		}) {
			t.Errorf("%s is not listed as attached: %v", v.VolumeId, list)
		}
		h.release(v)
		h.mount(v)
		must(t, h.node.Machine.Verify(v, note))
		h.release(v)
		_, err = h.controller.DeleteSnapshot(t.Context(), &csi.DeleteSnapshotRequest{SnapshotId: snapshotID})
		must(t, err)
		h.deleteLast(v)
	})
}

// A switch can come between a CreateVolume whose reply was lost and its retry.
func TestPlatterFindsADiskThatTheIncumbentBegan(t *testing.T) {
	platter, incumbent := drivers(t)
	s, err := sandbox.Start(sandbox.Config{})
	must(t, err)
	defer func() { must(t, s.Close()) }()
	var ids []string
	for _, d := range []sandbox.Driver{incumbent, platter} {
		controller, err := s.StartController(t.Context(), d)
		must(t, err)
		v, err := controller.Create(t.Context(), sandbox.Request("pvc-1", 10, "ext4", zone))
		must(t, err)
		ids = append(ids, v.VolumeId)
	}
	if ids[0] != ids[1] || path.Base(ids[1]) != "pvc-1" || len(s.Cloud.Disks()) != 1 {
		t.Errorf("got volumes %v and %d disks, want the one disk pvc-1", ids, len(s.Cloud.Disks()))
	}
}
