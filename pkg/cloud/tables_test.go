package cloud_test

import (
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/platter-csi/platter/pkg/cloud"
	"github.com/platter-csi/platter/pkg/emulator"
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

const (
	balanced         = "hyperdisk-balanced"
	highAvailability = "hyperdisk-balanced-high-availability"
	extreme          = "hyperdisk-extreme"
	everyHyperdisk   = balanced + " " + highAvailability + " " + extreme + " hyperdisk-throughput hyperdisk-ml"
)

func kindOf(diskType string) cloud.DiskKind {
	return cloud.DiskKind{Type: diskType, Regional: diskType == highAvailability}
}

func TestMachinesRefuseWhatGoogleRulesOut(t *testing.T) {
	for types, machines := range map[string]string{
		everyHyperdisk: "c2-standard-8 t2a-standard-8 n1-standard-8",
		balanced + " " + highAvailability: `a2-highgpu-1g g2-standard-8 t2d-standard-8
			e2-medium n2-standard-8 n2d-standard-8 c2d-standard-8 custom-4-8192`,
		highAvailability: `a4-highgpu-8g a4x-highgpu-4g h3-standard-88 h4d-standard-192 m1-ultramem-80
			m2-ultramem-208 m4-megamem-112 x4-megamem-960-metal ct6e-standard-4t tpu7x-standard-4t`,
		extreme: `n4-standard-80 n4a-standard-64 n4d-standard-96 e2-standard-32 n2d-standard-224 c2d-standard-112
			t2d-standard-60 g2-standard-96 a2-megagpu-16g h3-standard-88 h4d-standard-192 c3-standard-44 n2-standard-64`,
		"pd-standard pd-balanced pd-ssd pd-extreme": `a3-ultragpu-8g h4d-standard-192 ct6e-standard-4t
			tpu7x-standard-4t c4-standard-8 c3-standard-192-metal`,
	} {
		for _, machine := range strings.Fields(machines) {
			for _, diskType := range strings.Fields(types) {
				if m := cloud.LookupMachine(machine); !m.Refuses(kindOf(diskType)) || m.Takes(kindOf(diskType)) {
					t.Errorf("%s does not refuse %s", machine, diskType)
				}
			}
		}
	}
}

// The emulator's tables were filled apart from these, by row where these go by column.
func TestTablesAgreeWithTheEmulator(t *testing.T) {
	kinds := []cloud.DiskKind{{Type: "pd-ssd", Regional: true}}
	for _, diskType := range cloud.DiskTypeNames() {
		kinds = append(kinds, kindOf(diskType))
	}
	machines := strings.Fields(`e2-medium f1-micro custom-4-8192 c3-standard-192-metal x4-megamem-960-metal
		a2-highgpu-1g a3-highgpu-1g a3-highgpu-8g a3-ultragpu-8g a4-highgpu-8g a4x-highgpu-4g a4x-maxgpu-4g-metal`)
	for _, series := range strings.Fields(`c2 c2d c3 c3d c4 c4a c4d e2 g2 g4 h3 h4d m1 m2 m3 m4 n1 n2 n2d n4 n4a n4d
		t2a t2d z3 ct3 ct3p ct4p ct5l ct5lp ct5p ct6e tpu7x`) {
		machines = append(machines, series+"-standard-8", series+"-standard-64", series+"-standard-96")
	}
	for _, machineType := range machines {
		for _, kind := range kinds {
			m, attached := cloud.LookupMachine(machineType), attaches(t, machineType, kind)
			if m.Takes(kind) != attached || m.Refuses(kind) == attached {
				t.Errorf("%s, %s: the emulator attaches it: %t; Takes: %t", machineType, kind, attached, m.Takes(kind))
			}
		}
	}
}

func attaches(t *testing.T, machineType string, kind cloud.DiskKind) bool {
	t.Helper()
	gce := emulator.New(emulator.Config{})
	defer gce.Close()
	vm, err := gce.AddInstance(emulator.InstanceSpec{Name: "vm", MachineType: machineType})
	if err != nil {
		t.Fatal(err)
	}
	disk := emulator.DiskSpec{Name: "data", Type: kind.Type, AttachedTo: vm}
	if kind.Regional {
		disk.ReplicaZones = []string{"us-central1-a", "us-central1-b"}
	}
	_, err = gce.AddDisk(disk)
	if err != nil && !strings.Contains(err.Error(), "not compatible") {
		t.Fatal(err)
	}
	return err == nil
}

func TestNodeLabelsAreTrustedOverTheTables(t *testing.T) {
	for _, c := range []struct {
		machine, label, value string
		kind                  cloud.DiskKind
		takes, refuses        bool
	}{
		{"n2-standard-4", balanced, "true", kindOf(balanced), true, false},
		{"n2-standard-4", balanced, "true", kindOf("pd-ssd"), false, false},
		{"n2-standard-4", "pd-ssd", "true", kindOf(balanced), false, true},
		{"c3-standard-8", balanced, "false", kindOf(balanced), false, true},
		{"c3-standard-8", "pd-ssd", "true", cloud.DiskKind{Type: "pd-ssd", Regional: true}, false, true},
		{"z9-standard-8", balanced, "true", kindOf("pd-ssd"), false, false},
		{"c3-standard-8", balanced, "true", kindOf("hyperdisk-future"), false, false},
		{"c3-standard-8", balanced, "true", cloud.DiskKind{}, false, false},
	} {
		m := cloud.MachineOfNode(map[string]string{
			cloud.MachineTypeLabel: c.machine, cloud.DiskTypeLabelPrefix + c.label: c.value,
		})
		if m.Takes(c.kind) != c.takes || m.Refuses(c.kind) != c.refuses {
			t.Errorf("%+v: takes %t, refuses %t", c, m.Takes(c.kind), m.Refuses(c.kind))
		}
	}
}

func TestNodeWithoutDiskTypeLabelsGetsThoseOfItsMachine(t *testing.T) {
	own := map[string]string{"team": "db", cloud.DiskTypeLabelPrefix + "pd-ssd": "true"}
	for _, c := range []struct {
		machine string
		labels  map[string]string
		want    string
	}{
		{"e2-medium", nil, "pd-balanced pd-ssd pd-standard"},
		{"h4d-standard-192", map[string]string{"team": "db"}, balanced},
		{"z9-standard-8", nil, balanced},
		{"c3-standard-8", own, "pd-ssd"},
	} {
		keys := slices.Sorted(maps.Keys(cloud.DiskTypeLabels(c.machine, c.labels)))
		if got := strings.ReplaceAll(strings.Join(keys, " "), cloud.DiskTypeLabelPrefix, ""); got != c.want {
			t.Errorf("%s: got %s, want %s", c.machine, got, c.want)
		}
	}
}

func TestSomeMachinesTakeFewerHyperdisksThanPersistentDisks(t *testing.T) {
	for machine, want := range map[string]int64{
		"c3-standard-8": 16, "c3-standard-22": 32, "c3d-standard-30": 16, "z3-highmem-14-standardlssd": 16,
		"h3-standard-88": 8, "a3-highgpu-8g": 32, "a3-ultragpu-8g": 127,
	} {
		if m := cloud.LookupMachine(machine); m.LimitFor(balanced) != want || m.LimitFor("pd-balanced") != 127 {
			t.Errorf("%s: got %d and %d, want %d and 127", machine, m.LimitFor(balanced), m.LimitFor("pd-balanced"), want)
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
		{"hyperdisk-throughput", 2048, 0, 20}, {"hyperdisk-throughput", 32768, 0, 160},
		{"pd-ssd", 100, 0, 0}, {"hyperdisk-new", 100, 0, 0},
	} {
		facts := cloud.LookupDiskType(c.disk)
		iops, throughput := facts.IOPS.Floor(c.sizeGiB), facts.Throughput.Floor(c.sizeGiB)
		if iops != c.iops || throughput != c.throughput {
			t.Errorf("%s of %d GiB: got %d IOPS and %d MiB/s", c.disk, c.sizeGiB, iops, throughput)
		}
	}
}
