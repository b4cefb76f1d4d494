// Package kubelet calls a node service as the kubelet does, for tests.
package kubelet

import (
	"bytes"
	"cmp"
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"
)

// Dial connects to a Unix socket once something serves it.
func Dial(t testing.TB, socket string) *grpc.ClientConn {
	t.Helper()
	conn, err := grpc.NewClient("unix:"+socket,
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithDefaultCallOptions(grpc.WaitForReady(true)),
		grpc.WithConnectParams(grpc.ConnectParams{
			Backoff:           backoff.Config{BaseDelay: 5 * time.Millisecond, Multiplier: 1.2, MaxDelay: time.Second},
			MinConnectTimeout: time.Minute,
		}))
	Must(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	return conn
}

// Volume is one volume on one node. A test changes its fields between calls.
type Volume struct {
	Node csi.NodeClient
	// Name is the disk's, and Dir stands for the kubelet's folder.
	Name, Dir string
	// Handle is the volume ID, if that is not a zonal disk's in a test project.
	Handle string
	// Source names the disk that this one is a copy of, whose record it holds.
	Source string

	Block   bool
	FSType  string
	Options []string
	// Mode defaults to what the kubelet sends for ReadWriteOnce.
	Mode                    csi.VolumeCapability_AccessMode_Mode
	Context, PublishContext map[string]string
	// Timeout defaults to the kubelet's two minutes.
	Timeout time.Duration
}

// ID is the volume ID.
func (v *Volume) ID() string {
	return cmp.Or(v.Handle, "projects/test/zones/us-central1-a/disks/"+v.Name)
}

// Staging is the staging path.
func (v *Volume) Staging() string { return filepath.Join(v.Dir, "plugins", v.Name, "globalmount") }

// Target is a pod's path, or a file below it.
func (v *Volume) Target(pod string, file ...string) string {
	return filepath.Join(v.Dir, "pods", pod, v.Name, "mount", filepath.Join(file...))
}

// Capability is the volume's capability.
func (v *Volume) Capability() *csi.VolumeCapability {
	capability := &csi.VolumeCapability{
		AccessMode: &csi.VolumeCapability_AccessMode{
			Mode: cmp.Or(v.Mode, csi.VolumeCapability_AccessMode_SINGLE_NODE_MULTI_WRITER),
		},
		AccessType: &csi.VolumeCapability_Mount{
			Mount: &csi.VolumeCapability_MountVolume{FsType: v.FSType, MountFlags: v.Options},
		},
	}
	if v.Block {
		capability.AccessType = &csi.VolumeCapability_Block{Block: &csi.VolumeCapability_BlockVolume{}}
	}
	return capability
}

func call[Request, Reply any](
	v *Volume, method func(context.Context, Request, ...grpc.CallOption) (Reply, error), request Request,
) (Reply, error) {
	ctx, cancel := context.WithTimeout(context.Background(), cmp.Or(v.Timeout, 2*time.Minute))
	defer cancel()
	return method(ctx, request)
}

// Stage makes the staging folder and calls NodeStageVolume.
func (v *Volume) Stage() error {
	_ = os.MkdirAll(v.Staging(), 0o750) // fails on a filesystem that has shut down
	_, err := call(v, v.Node.NodeStageVolume, &csi.NodeStageVolumeRequest{
		VolumeId: v.ID(), StagingTargetPath: v.Staging(), VolumeCapability: v.Capability(), VolumeContext: v.Context,
		PublishContext: v.PublishContext,
	})
	return err
}

// Publish makes the target's parent and calls NodePublishVolume.
func (v *Volume) Publish(pod string, readOnly bool) error {
	if err := os.MkdirAll(filepath.Dir(v.Target(pod)), 0o750); err != nil {
		return err
	}
	_, err := call(v, v.Node.NodePublishVolume, &csi.NodePublishVolumeRequest{
		VolumeId: v.ID(), StagingTargetPath: v.Staging(), TargetPath: v.Target(pod), Readonly: readOnly,
		VolumeCapability: v.Capability(), VolumeContext: v.Context, PublishContext: v.PublishContext,
	})
	return err
}

// Unpublish calls NodeUnpublishVolume.
func (v *Volume) Unpublish(pod string) error {
	_, err := call(v, v.Node.NodeUnpublishVolume, &csi.NodeUnpublishVolumeRequest{
		VolumeId: v.ID(), TargetPath: v.Target(pod),
	})
	return err
}

// Unstage calls NodeUnstageVolume.
func (v *Volume) Unstage() error {
	_, err := call(v, v.Node.NodeUnstageVolume, &csi.NodeUnstageVolumeRequest{
		VolumeId: v.ID(), StagingTargetPath: v.Staging(),
	})
	return err
}

// Expand calls NodeExpandVolume without a capability, and returns the capacity.
func (v *Volume) Expand(pod string, bytes int64) (int64, error) {
	reply, err := call(v, v.Node.NodeExpandVolume, &csi.NodeExpandVolumeRequest{
		VolumeId: v.ID(), VolumePath: v.Target(pod), CapacityRange: &csi.CapacityRange{RequiredBytes: bytes},
	})
	return reply.GetCapacityBytes(), err
}

// Stats calls NodeGetVolumeStats.
func (v *Volume) Stats(pod string) ([]*csi.VolumeUsage, error) {
	reply, err := call(v, v.Node.NodeGetVolumeStats, &csi.NodeGetVolumeStatsRequest{
		VolumeId: v.ID(), VolumePath: v.Target(pod),
	})
	return reply.GetUsage(), err
}

// TotalBytes is the size that a pod sees.
func (v *Volume) TotalBytes(t testing.TB, pod string) int64 {
	t.Helper()
	usage, err := v.Stats(pod)
	Must(t, err)
	return usage[0].GetTotal()
}

// WantSize checks that Pod sees the given size, less a filesystem's overhead.
func (v *Volume) WantSize(t testing.TB, bytes int64) {
	t.Helper()
	if got := v.TotalBytes(t, Pod); got < bytes*9/10 || got > bytes {
		t.Fatalf("the pod sees %d bytes, want nearly %d", got, bytes)
	}
}

// WantHealth checks the troubles that the node reports, each written as "STATUS Reason".
func (v *Volume) WantHealth(t testing.TB, want ...string) {
	t.Helper()
	reply, err := call(v, v.Node.NodeGetVolumeHealth, &csi.NodeGetVolumeHealthRequest{
		VolumeId: v.ID(), StagingTargetPath: v.Staging(),
	})
	Must(t, err)
	var got []string
	for _, entry := range reply.GetVolumeHealth().GetHealthStatuses() {
		got = append(got, entry.GetStatus().String()+" "+entry.GetReason())
	}
	if strings.Join(got, ", ") != strings.Join(want, ", ") {
		t.Fatalf("health is %v, want %q", reply.GetVolumeHealth().GetHealthStatuses(), want)
	}
}

// Pod is the pod that Up and Down serve.
const Pod = "pod"

// Up stages the volume and publishes it to Pod.
func (v *Volume) Up(t testing.TB) {
	t.Helper()
	Must(t, v.Stage())
	Must(t, v.Publish(Pod, false))
}

// Down undoes Up.
func (v *Volume) Down(t testing.TB) {
	t.Helper()
	Must(t, v.Unpublish(Pod))
	Must(t, v.Unstage())
}

func (v *Volume) record() (path string, content []byte) {
	content = bytes.Repeat([]byte("the only copy of "+cmp.Or(v.Source, v.Name)+"\n"), 1000)
	if v.Block {
		return v.Target(Pod), content
	}
	return v.Target(Pod, "record"), content
}

// Write stores a record as Pod, and syncs it.
func (v *Volume) Write(t testing.TB) {
	t.Helper()
	path, content := v.record()
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_SYNC, 0o600)
	Must(t, err)
	defer file.Close()
	_, err = file.Write(content)
	Must(t, err)
}

// WantRecord checks that Pod reads what Write stored.
func (v *Volume) WantRecord(t testing.TB) {
	t.Helper()
	path, want := v.record()
	file, err := os.Open(path)
	Must(t, err)
	defer file.Close()
	got := make([]byte, len(want))
	if _, err := file.ReadAt(got, 0); err != nil || !bytes.Equal(got, want) {
		t.Fatalf("%s starts with %.60q (%v), want %.60q", path, got, err, want)
	}
}

// Must ends the test on an error.
func Must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// WantError checks an error's code, and that its message has each of the words.
func WantError(t testing.TB, err error, code codes.Code, words ...string) {
	t.Helper()
	if status.Code(err) != code {
		t.Fatalf("got %v, want %s", err, code)
	}
	for _, word := range words {
		if !strings.Contains(err.Error(), word) {
			t.Fatalf("got %v, want it to say %q", err, word)
		}
	}
}

// Run runs a program that must succeed, and returns its output.
func Run(t testing.TB, name string, args ...string) string {
	t.Helper()
	output, err := exec.Command(name, args...).CombinedOutput()
	if err != nil {
		t.Fatalf("%s %s: %v\n%s", name, strings.Join(args, " "), err, output)
	}
	return strings.TrimSpace(string(output))
}

// Eventually waits for a condition, for long enough on a busy machine.
func Eventually(t testing.TB, what string, met func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !met(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting for %s", what)
		}
	}
}
