package cloud_test

import (
	"testing"

	"github.com/platter-csi/platter/pkg/cloud"
)

func TestAttachLimits(t *testing.T) {
	for machine, want := range map[string]int64{
		"e2-medium": 15, "e2-standard-2": 127, "n2-custom-4-8192": 127, "custom-4-8192": 127,
		"n4-standard-4": 15, "n4d-standard-16": 31, "n4-custom-8-16384": 15,
		"c4-standard-2": 7, "c4-highmem-48": 63, "c4-standard-288-metal": 127, "c4d-standard-2": 3, "c4a-standard-72": 63,
		"a4x-highgpu-1g": 63, "a4x-highgpu-4g": 127, "a4x-maxgpu-4g-metal": 31, "a4-highgpu-8g": 127,
		"x4-megamem-960-metal": 39, "c3-standard-192-metal": 15, "c3-standard-8": 127,
		"z9-standard-8": 15, "": 15,
	} {
		if got := cloud.LookupMachine(machine).AttachLimit; got != want {
			t.Errorf("%q: got %d, want %d", machine, got, want)
		}
	}
}

func TestOnlyKnownMachinesRefuseATypeOfDisk(t *testing.T) {
	for _, c := range []struct {
		machine, disk string
		want          bool
	}{
		{"c4-standard-16", "pd-balanced", true}, {"c4-standard-16", "hyperdisk-balanced", false},
		{"c3-standard-8", "pd-standard", true}, {"c3-standard-8", "pd-ssd", false}, {"z9-standard-8", "pd-ssd", false},
	} {
		if got := cloud.LookupMachine(c.machine).Refuses(cloud.DiskKind{Type: c.disk}); got != c.want {
			t.Errorf("%s refuses %s: got %t", c.machine, c.disk, got)
		}
	}
}

func TestFewFamiliesTakeRegionalPersistentDisks(t *testing.T) {
	for machine, want := range map[string]bool{"n2-standard-4": false, "e2-small": false, "z9-standard-8": false, "c3-standard-8": true, "t2d-standard-4": true} {
		m := cloud.LookupMachine(machine)
		if m.Refuses(cloud.DiskKind{Type: "pd-ssd", Regional: true}) != want || m.Refuses(cloud.DiskKind{Type: "hyperdisk-balanced-high-availability", Regional: true}) {
			t.Errorf("%s: want regional pd-ssd refused to be %t, and the regional Hyperdisk left to the cloud", machine, want)
		}
	}
}

func TestRateFloors(t *testing.T) {
	for _, c := range []struct {
		disk                      string
		sizeGiB, iops, throughput int64
	}{
		{"hyperdisk-balanced", 4, 2000, 140}, {"hyperdisk-balanced", 5, 2500, 140}, {"hyperdisk-balanced", 1000, 3000, 140},
		{"hyperdisk-extreme", 5000, 10000, 0}, {"hyperdisk-ml", 100, 0, 400}, {"hyperdisk-ml", 10000, 0, 1200},
		{"hyperdisk-throughput", 2048, 0, 20}, {"hyperdisk-throughput", 32768, 0, 160}, {"pd-ssd", 100, 0, 0}, {"hyperdisk-new", 100, 0, 0},
	} {
		facts := cloud.LookupDiskType(c.disk)
		if iops, throughput := facts.IOPS.Floor(c.sizeGiB), facts.Throughput.Floor(c.sizeGiB); iops != c.iops || throughput != c.throughput {
			t.Errorf("%s of %d GiB: got %d IOPS and %d MiB/s", c.disk, c.sizeGiB, iops, throughput)
		}
	}
}
