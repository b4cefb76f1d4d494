package cli_test

import (
	"bytes"
	"fmt"
	"strings"
	"testing"

	"github.com/platter-csi/platter/pkg/emulator"
)

// runningShop has the running pod db-0, whose volume is that full.
func runningShop(t *testing.T, percent int) *desk {
	d := newDesk(t)
	d.addNode("a1", zoneA)
	d.addReplica("db-0", "a1", zoneA)
	d.objects["pods"][0] = bytes.Replace(d.objects["pods"][0], []byte("Pending"), []byte("Running"), 1)
	d.summary = fmt.Sprintf(`{"pods": [{"volume": [{"usedBytes": %d, "availableBytes": %d,
		"pvcRef": {"namespace": "shop", "name": "data-db-0"}}]}]}`, percent, 100-percent)
	return d
}

func TestFullVolumeIsSeenWithoutPrometheus(t *testing.T) {
	runningShop(t, 50).expect("doctor", 0, "No storage problems in namespace shop.")
	runningShop(t, 90).expect("doctor", 0, "(VolumeNearlyFull)", "and 1 warning")
	d := runningShop(t, 100)
	d.expect("doctor", 1, "PROBLEM pvc/data-db-0 -n shop (VolumeFull)")
	d.expect("disks", 0, "FULL", "100%")
	d.expect("disks -o wide", 0, "IOPS", "LAST-BACKUP", "IDLE")
}

func TestWhatWasNotCheckedIsNeverFine(t *testing.T) {
	for name, c := range map[string]struct {
		trouble    func(*desk)
		skip, text string
	}{
		"cloud refuses": {func(d *desk) {
			d.cloud.SetFaults(func(emulator.Call) emulator.Fault { return emulator.Fault{Refuse: emulator.ErrForbidden} })
		}, "cloud", "compute.disks.list"},
		"kubelet is forbidden":  {func(d *desk) { d.forbidden = "summary" }, "usage", "nodes/proxy"},
		"kubelet is garbled":    {func(d *desk) { d.summary = "<html>" }, "Usage", "could not be asked; a1"},
		"kubelet has no figure": {func(d *desk) { d.summary = "{}" }, "cloud,usage", "free space of shop/data-db-0"},
	} {
		t.Run(name, func(t *testing.T) {
			d := runningShop(t, 50)
			c.trouble(d)
			for _, command := range []string{"doctor", "disks"} {
				if out := d.expect(command, 3, "Not checked:", c.text); strings.Contains(out, "No storage problems") {
					t.Errorf("it gives an all-clear:\n%s", out)
				}
				d.expect(command+" --skip "+c.skip, 0)
			}
		})
	}
	d := runningShop(t, 50)
	d.expect("doctor --skip clouds", 2, "cloud and usage")
	for _, d.forbidden = range []string{"events", "leases", "volumesnapshots", "configmaps"} {
		d.expect("doctor", 3, "Not checked: the "+d.forbidden)
	}
}
