//go:build linux

package node_test

import (
	"maps"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/platter-csi/platter/test/kubelet"
)

func TestBadRequestIsRefusedBeforeAnyDiskIsSought(t *testing.T) {
	cases := map[string]func(*kubelet.Volume){
		"is not supported":      func(v *kubelet.Volume) { v.FSType = "ntfs" },
		"-O encrypt":            func(v *kubelet.Volume) { v.FSType = "ext4 -O encrypt" },
		"ReadWriteMany":         func(v *kubelet.Volume) { v.Mode = csi.VolumeCapability_AccessMode_MULTI_NODE_MULTI_WRITER },
		"data cache":            func(v *kubelet.Volume) { v.Context = map[string]string{"data-cache-size": "10"} },
		"partition":             func(v *kubelet.Volume) { v.Context = map[string]string{"partition": "1/../../sda"} },
		"block-size":            func(v *kubelet.Volume) { v.Context = map[string]string{"block-size": "4096 -F"} },
		`read_ahead_kb is "-1"`: func(v *kubelet.Volume) { v.Options = []string{"read_ahead_kb=-1"} },
		"from 0 to 99": func(v *kubelet.Volume) {
			v.Options = []string{"btrfs-allocation-data-bg_reclaim_threshold=100"}
		},
		"logdev is not allowed": func(v *kubelet.Volume) { v.Options = []string{"noatime,logdev=/dev/sda"} },
		"unclosed quote":        func(v *kubelet.Volume) { v.Options = []string{`context="a,b`} },
		"takes no value":        func(v *kubelet.Volume) { v.Options = []string{"ro=false"} },
		"the limit is 4096":     func(v *kubelet.Volume) { v.Options = []string{strings.Repeat("noatime,", 600)} },
	}
	each(t, slices.Sorted(maps.Keys(cases)), func(t *testing.T, says string) {
		v := &kubelet.Volume{Node: newPlugin(t, ""), Name: "absent", Dir: t.TempDir()}
		cases[says](v)
		wantError(t, v.Stage(), codes.InvalidArgument, says)
		wantError(t, v.Publish(pod, false), codes.InvalidArgument, says)
	})
}

func TestBadPathOrID(t *testing.T) {
	t.Parallel()
	p, v := newPlugin(t, ""), &kubelet.Volume{Name: "absent", Dir: t.TempDir()}
	for _, path := range []string{"", "relative/path", v.Dir + "/nul\x00", "/" + strings.Repeat("x", 5000)} {
		_, err := p.NodeUnstageVolume(t.Context(), &csi.NodeUnstageVolumeRequest{VolumeId: v.ID(), StagingTargetPath: path})
		wantError(t, err, codes.InvalidArgument, "staging path")
		_, err = p.NodeUnpublishVolume(t.Context(), &csi.NodeUnpublishVolumeRequest{VolumeId: v.ID(), TargetPath: path})
		wantError(t, err, codes.InvalidArgument, "target path")
	}
	for id, code := range map[string]codes.Code{
		"": codes.InvalidArgument, "projects/p/zones/z/disks/../sda": codes.NotFound,
	} {
		_, err := p.NodeStageVolume(t.Context(), &csi.NodeStageVolumeRequest{
			VolumeId: id, StagingTargetPath: v.Staging(), VolumeCapability: v.Capability(),
		})
		wantError(t, err, code)
	}
	_, err := p.NodePublishVolume(t.Context(), &csi.NodePublishVolumeRequest{
		VolumeId: v.ID(), TargetPath: v.Target(pod), VolumeCapability: v.Capability(),
	})
	wantError(t, err, codes.FailedPrecondition, "staging path")
	_, err = p.NodePublishVolume(t.Context(), &csi.NodePublishVolumeRequest{
		VolumeId: "malformed", TargetPath: v.Target(pod),
	})
	wantError(t, err, codes.InvalidArgument, "capability")
}

// This one needs no privilege.
func TestUndoingWhatWasNeverDoneSucceeds(t *testing.T) {
	t.Parallel()
	v := &kubelet.Volume{Node: newPlugin(t, ""), Name: "absent", Dir: t.TempDir()}
	must(t, os.MkdirAll(v.Target(pod), 0o750))
	v.Down(t)
	if _, err := os.Stat(v.Target(pod)); err == nil {
		t.Error("the target is left")
	}
}

// Each call holds the volume while it waits for a disk that never comes, so the last ones wait too long.
func TestCallBehindALongOneIsToldWhy(t *testing.T) {
	t.Parallel()
	v := &kubelet.Volume{Node: newPlugin(t, ""), Name: "absent", Dir: t.TempDir()}
	needMachine(t)
	results := make(chan error, 8)
	for range cap(results) {
		go func() { results <- v.Stage() }()
	}
	var aborted error
	for range cap(results) {
		if err := <-results; status.Code(err) != codes.Unavailable {
			aborted = err
		}
	}
	wantError(t, aborted, codes.Aborted, "still running", "no disk on this node calls itself absent")
}
