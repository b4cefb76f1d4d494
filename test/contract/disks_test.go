//go:build linux

package contract

import (
	"bytes"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"

	"github.com/platter-csi/platter/internal/host"
	"github.com/platter-csi/platter/internal/sandbox"
	"github.com/platter-csi/platter/pkg/cloud"
	"github.com/platter-csi/platter/pkg/driver"
	"github.com/platter-csi/platter/test/kubelet"
)

// Each disk has its own size, which shows that the name led to the right one. Staging has compared
// that size with the one that the disk reports. The last disk takes the place of one that has left.
func TestContractDiskReportsItsDeviceNameAndSize(t *testing.T) {
	for _, bus := range []struct{ name, prefix string }{{"SCSI", "/dev/sd"}, {"NVMe", "/dev/nvme"}} {
		t.Run(bus.name, func(t *testing.T) {
			r := newRig(t)
			first, path := r.identify(10)
			if !strings.HasPrefix(path, bus.prefix) {
				t.Skipf("this machine's disks are not on %s", bus.name)
			}
			r.identify(11)
			r.remove(first)
			kubelet.Eventually(t, "the detached disk to go", func() bool {
				_, err := host.Find(first.id.DeviceName(), 0)
				return err != nil
			})
			r.identify(12)
		})
	}
}

func (r *rig) identify(sizeGiB int64) (v *volume, path string) {
	v = r.volume(r.request(sizeGiB))
	device, err := host.Find(v.id.DeviceName(), 0)
	must(r.t, err)
	if size := v.TotalBytes(r.t, pod); size != sizeGiB*cloud.GiB {
		r.t.Fatalf("the disk of %d GiB is taken to be %s, of %d bytes", sizeGiB, device, size)
	}
	link, err := filepath.EvalSymlinks("/dev/disk/by-id/google-" + v.id.DeviceName())
	if err == nil && link != device.Path() {
		r.t.Fatalf("udev takes the disk to be %s, and Platter %s", link, device)
	}
	return v, device.Path()
}

// Otherwise a filesystem would grow only when the kubelet asks, which forces a rescan.
func TestContractKernelSeesAResizeUnasked(t *testing.T) {
	r := newRig(t)
	v := r.volume(r.request(10))
	_, err := retry(r.ControllerExpandVolume, &csi.ControllerExpandVolumeRequest{
		VolumeId: v.Handle, CapacityRange: &csi.CapacityRange{RequiredBytes: 11 * cloud.GiB},
	})
	must(t, err)
	kubelet.Eventually(t, "the kernel to see the new size", func() bool { return v.TotalBytes(t, pod) == 11*cloud.GiB })
}

func TestContractNewDiskReadsAsZeros(t *testing.T) {
	kinds := map[string]func(*rig) *csi.CreateVolumeRequest{
		"regional": func(r *rig) *csi.CreateVolumeRequest {
			request := r.request(10)
			request.Parameters["replication-type"] = "regional-pd"
			if r.diskType() != "pd-balanced" {
				request.Parameters["type"] = "hyperdisk-balanced-high-availability"
			}
			zones, err := r.cloud.Zones(r.t.Context())
			must(r.t, err)
			request.AccessibilityRequirements.Requisite = sandbox.Topologies(zones...)
			return request
		},
		"customer-managed key": func(r *rig) *csi.CreateVolumeRequest {
			request, key := r.request(10), os.Getenv("PLATTER_CONTRACT_KMS_KEY")
			if key == "" {
				r.t.Skip("PLATTER_CONTRACT_KMS_KEY names no key")
			}
			request.Parameters["disk-encryption-kms-key"] = key
			return request
		},
	}
	for _, name := range cloud.DiskTypeNames() {
		if diskType := cloud.LookupDiskType(name); !diskType.RegionalOnly {
			kinds[name] = func(r *rig) *csi.CreateVolumeRequest {
				// An older machine can take hyperdisk-balanced by arrangement with Google, so that is worth a try.
				if r.machine.Refuses(cloud.DiskKind{Type: name}) && name != "hyperdisk-balanced" {
					r.t.Skip("this machine does not take the type")
				}
				sizeGiB := max(10, diskType.MinGiB)
				if name == "pd-extreme" {
					sizeGiB = 500 // the table leaves its minimum to the cloud
				}
				request := r.request(sizeGiB)
				request.Parameters["type"] = name
				return request
			}
		}
	}
	for _, name := range slices.Sorted(maps.Keys(kinds)) {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			v, err := r.tryVolume(kinds[name](r))
			unavailable := []codes.Code{codes.ResourceExhausted, codes.FailedPrecondition, codes.InvalidArgument}
			if slices.Contains(unavailable, driver.StatusOf(err).Code()) {
				t.Skipf("this project or machine cannot have such a disk: %v", err)
			}
			must(t, err)
			wantZeros(t, v)

			v.Down(t)
			v.Block = false
			v.Up(t) // the driver's own check reads other places
			v.Write(t)
		})
	}
}

// wantZeros reads samples, since a small disk is too slow to be read whole.
func wantZeros(t *testing.T, v *volume) {
	const samples, length = 64, 256 << 10
	device, err := os.Open(v.Target(pod))
	must(t, err)
	defer device.Close()
	last, data := v.TotalBytes(t, pod)-length, make([]byte, length)
	for i := range int64(samples + 1) {
		offset := last * i / samples
		_, err := device.ReadAt(data, offset)
		must(t, err)
		if bytes.Count(data, []byte{0}) != length {
			t.Fatalf("the %d bytes from %d on are not all zeros", length, offset)
		}
	}
}
