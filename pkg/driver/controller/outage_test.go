package controller_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc/codes"

	"github.com/platter-csi/platter/pkg/cloud"
	"github.com/platter-csi/platter/pkg/driver/controller"
	"github.com/platter-csi/platter/pkg/emulator"
)

var outages = map[string]emulator.LocationState{"503": emulator.Unreachable, "hang": emulator.Hanging}

func timed(work func()) time.Duration {
	start := time.Now()
	work()
	return time.Since(start)
}

// bind adds a bound PV.
func (a *apiServer) bind(name, handle string) {
	a.put(volumes, name, `{"spec": {"csi": {"driver": %q, "volumeHandle": %q}}, "status": {"phase": "Bound"}}`,
		cloud.DefaultDriverName, handle)
}

func TestVolumesAreMadeAtTheUsualSpeedWhileAnotherZoneIsDown(t *testing.T) {
	scenarios(t, outages, func(r *rig, outage emulator.LocationState) {
		kinds := func(prefix string) map[string][]option {
			source := r.create(prefix + "source")
			backup := r.snapshot(prefix+"backup", source)
			r.wait(time.Minute)
			return map[string][]option{
				"blank": nil, "restore": {restoring(backup)}, "clone": {cloning(source.GetVolumeId())}, "regional": {regional},
			}
		}
		usual := map[string]time.Duration{}
		for kind, options := range kinds("up-") {
			usual[kind] = timed(func() { r.create("up-"+kind, append(options, offered("a b c"))...) })
		}
		for _, down := range []string{"b", "c"} {
			r.cloud.SetLocation(zone(down), outage)
			r.restart(controller.Config{})
			for kind, options := range kinds(down + "-") {
				var volume *csi.Volume
				took := timed(func() { volume = r.create(down+"-"+kind, append(options, offered("a b c"))...) })
				want := "a"
				if kind == "regional" {
					want = values{"b": "a c", "c": "a b"}[down]
				}
				if took > usual[kind] || zonesOf(volume) != want {
					r.Errorf("%s with %s down: in %q after %s, not %s", kind, down, zonesOf(volume), took, usual[kind])
				}
			}
			r.cloud.SetLocation(zone(down), emulator.Up)
		}
	})
}

func TestOutageHoldsUpOnlyTheVolumesThatHaveToBeInItsZone(t *testing.T) {
	scenarios(t, outages, func(r *rig, outage emulator.LocationState) {
		a := r.inCluster("a b c", controller.Config{})
		r.cloud.SetLocation(zone("b"), outage)
		// Among a, b and c, this PVC's name gives b.
		a.put(claims, "data-web-1", `{}`)
		if got := zonesOf(r.create("immediate", claim("data-web-1"), offered("b c a"))); got == "b" {
			r.Error("a PVC without a pod was placed in the zone that is down")
		}
		a.put(claims, "scheduled", `{"metadata": {"annotations": {"volume.kubernetes.io/selected-node": "node-b"}}}`)
		r.fails(r.tryCreate("scheduled", claim("scheduled"), offered("b c a")), codes.ResourceExhausted, zone("b"))
		r.fails(r.tryCreate("pinned", claim("scheduled"), offered("b")), codes.Unavailable, zone("b"))
		r.cloud.SetLocation(zone("b"), emulator.Up)
		r.equal(zonesOf(r.create("pinned", claim("scheduled"), offered("b"))), "b")
	})
}

func TestDetachesFromADeadZoneDoNotHoldUpAnAttachElsewhere(t *testing.T) {
	scenarios(t, outages, func(r *rig, outage emulator.LocationState) {
		volume, node := r.create("data"), r.node("healthy", "a", "")
		r.cloud.SetLocation(zone("c"), outage)
		var attacher errgroup.Group
		attacher.SetLimit(100)
		took := timed(func() {
			for i := range 300 {
				stuck := r.seed(emulator.DiskSpec{Name: fmt.Sprint("stuck-", i), Zone: zone("c")})
				dead := r.node(fmt.Sprint("dead-", i), "c", "")
				attacher.Go(func() error {
					if r.unpublish(stuck, dead) == nil {
						r.Error("a detach succeeded in a zone that is down")
					}
					return nil
				})
			}
			attacher.Go(func() error { return r.publish(volume, node) })
			r.ok(attacher.Wait())
		})
		if took > 10*time.Second {
			r.Errorf("the attach ended after %s", took)
		}
	})
}

func TestListsGoOnWithoutAZoneThatIsDown(t *testing.T) {
	scenarios(t, outages, func(r *rig, outage emulator.LocationState) {
		a := r.inCluster("a b", controller.Config{})
		want := map[string][]string{}
		for _, letter := range []string{"a", "b"} {
			volume, node := r.create("data-"+letter, offered(letter)), r.node("vm-"+letter, letter, "")
			r.ok(r.publish(volume, node))
			a.register("node-"+letter, "", cloud.DefaultDriverName, node)
			a.bind(letter, volume.GetVolumeId())
			a.put(attachments, letter, `{"spec": {"nodeName": "node-%s", "source": {"persistentVolumeName": %q}},
				"status": {"attached": true}}`, letter, letter)
			want[volume.GetVolumeId()] = []string{node}
		}
		wantAttachments := func() {
			r.Helper()
			listed := map[string][]string{}
			for _, entry := range must(r.ListVolumes(r.within(6*time.Second), &csi.ListVolumesRequest{}))(r).GetEntries() {
				if id := entry.GetVolume().GetVolumeId(); want[id] != nil {
					listed[id] = entry.GetStatus().GetPublishedNodeIds()
				}
			}
			r.equal(listed, want)
		}

		r.cloud.SetLocation(zone("c"), outage)
		wantAttachments()
		r.equal(r.unhealthy(), values{})

		r.cloud.SetLocation(zone("b"), outage)
		wantAttachments()
		r.equal(r.unhealthy(), values{"projects/sandbox/zones/us-central1-b/disks/data-b": "DiskUnavailable"})

		// Without Kubernetes, nothing says what is attached there.
		r.restart(controller.Config{})
		r.fails(errorOf(r.ListVolumes(r.ctx(), &csi.ListVolumesRequest{})), codes.Unavailable, zone("b"))
	})
}
