//go:build linux

// Package sanity runs csi-sanity, the CSI project's conformance suite, against the driver on the emulator.
package sanity

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/kubernetes-csi/csi-test/v5/pkg/sanity"
	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"

	"github.com/platter-csi/platter/internal/sandbox"
	"github.com/platter-csi/platter/pkg/cloud/gce"
	"github.com/platter-csi/platter/pkg/emulator"
	"github.com/platter-csi/platter/pkg/emulator/guest"
	"github.com/platter-csi/platter/test/need"
)

var isolation error

func TestMain(m *testing.M) {
	sandbox.RunServiceIfAsked()
	isolation = guest.Isolate(guest.Loopback)
	os.Exit(m.Run())
}

// class is one pass of the suite.
type class struct {
	name, accessType, machineType string
	parameters, mutable           map[string]string
}

// The machine types take few disks, which shortens the spec that fills a node.
var classes = []class{
	// XFS, because growing a mounted ext4 needs CAP_SYS_RESOURCE, which root lacks in many containers.
	{
		"a filesystem on a persistent disk", "mount", "e2-medium",
		map[string]string{"type": "pd-balanced", "fstype": "xfs"}, map[string]string{"labels": "tier=gold"},
	}, {
		"a raw Hyperdisk", "block", "c4-standard-2",
		map[string]string{"type": "hyperdisk-balanced"}, map[string]string{"throughput": "200"},
	},
}

// mountingSpecs matches the specs that stage a volume.
var mountingSpecs = []string{
	"Node Service should (work|be idempotent)",
	"already mounted at a different target path",
	"NodeUnpublishVolume should remove target path",
	"NodeGetVolumeStats should fail when volume does not exist on the specified path",
	"NodeExpandVolume should work",
	"NodeGetVolumeHealth should return health",
}

func TestSanity(t *testing.T) {
	suite, reporter := ginkgo.GinkgoConfiguration()
	mounts := false
	t.Run("with real mounts", func(t *testing.T) {
		need.That(t, isolation == nil, fmt.Sprintf("guests (%v)", isolation))
		need.Programs(t, "mkfs.xfs", "xfs_growfs", "mkfs.ext4")
		mounts = true
	})
	if !mounts {
		suite.SkipStrings = append(suite.SkipStrings, mountingSpecs...)
	}
	for _, c := range classes {
		config := c.start(t)
		ginkgo.Describe(c.name, func() { t.Cleanup(sanity.GinkgoTest(config).Finalize) })
	}
	gomega.RegisterFailHandler(ginkgo.Fail)
	ginkgo.RunSpecs(t, "csi-sanity", suite, reporter)
}

func (c class) start(t *testing.T) *sanity.TestConfig {
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	platter, err := sandbox.Platter()
	must(err)
	s, err := sandbox.Start(sandbox.Config{
		// One zone, since the suite attaches volumes that it made without a topology.
		Cloud:  emulator.Config{Zones: []string{emulator.DefaultZone}, Permissions: gce.Permissions},
		Guests: isolation == nil,
		Log:    ginkgo.GinkgoWriter,
	})
	must(err)
	t.Cleanup(func() { must(s.Close()) })
	controller, node, err := s.StartDriver(t.Context(), platter, c.machineType)
	must(err)

	config, dir := sanity.NewTestConfig(), t.TempDir()
	config.ControllerAddress, config.Address = controller.Endpoint, node.Endpoint
	config.TargetPath, config.StagingPath = filepath.Join(dir, "target"), filepath.Join(dir, "staging")
	config.TestVolumeAccessType = c.accessType
	config.TestVolumeParameters, config.TestVolumeMutableParameters = c.parameters, c.mutable
	config.TestNodeVolumeAttachLimit = true
	return &config
}
