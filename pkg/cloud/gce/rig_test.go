package gce

import (
	"context"
	"crypto/rand"
	"os"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/platter-csi/platter/pkg/cloud"
	"github.com/platter-csi/platter/pkg/emulator"
)

const otherProject = "other-project"

// rig is a client with a scratch instance, on the emulator or on a real project.
type rig struct {
	*Client
	t  *testing.T
	vm cloud.InstanceID
	// term is the context of a sidecar that stays the leader.
	term context.Context
	// cloud is nil on a real project.
	cloud *emulator.Emulator
}

// contract runs a test on the emulator or, if PLATTER_CONTRACT_INSTANCE holds
// the node ID of a scratch N2 or E2 machine, on that machine's real project.
func contract(t *testing.T, test func(*testing.T, rig)) {
	t.Helper()
	node := os.Getenv("PLATTER_CONTRACT_INSTANCE")
	if node == "" {
		emulated(t, test)
		return
	}
	t.Parallel()
	vm := must(cloud.ParseInstanceID(node))(t)
	client := must(New(t.Context(), Config{
		Project: vm.Project, Zone: vm.Zone, Endpoint: os.Getenv("PLATTER_CONTRACT_ENDPOINT"),
	}))(t)
	t.Cleanup(client.Close)
	test(t, rig{Client: client, t: t, vm: vm, term: cloud.WithTerm(t.Context())})
}

func emulated(t *testing.T, test func(*testing.T, rig)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		r := rig{
			t: t, cloud: emulator.New(emulator.Config{
				Latency: emulator.RealisticLatency(), Permissions: Permissions, OtherProjects: []string{otherProject},
			}),
		}
		t.Cleanup(r.cloud.Close)
		r.vm = r.addInstance("vm", "")
		test(t, r.restarted())
	})
}

// restarted returns a rig whose client remembers nothing.
func (r rig) restarted() rig {
	r.Client = must(New(r.t.Context(), Config{Project: r.vm.Project, Zone: r.vm.Zone, HTTPClient: r.cloud.Client()}))(r.t)
	r.t.Cleanup(r.Close)
	r.term = cloud.WithTerm(r.t.Context())
	return r
}

func (r rig) addInstance(name, machineType string) cloud.InstanceID {
	return must(cloud.ParseInstanceID(must(r.cloud.AddInstance(emulator.InstanceSpec{Name: name,
		MachineType: machineType}))(r.t)))(r.t)
}

func must[T any](value T, err error) func(*testing.T) T {
	return func(t *testing.T) T {
		t.Helper()
		check(t, err)
		return value
	}
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantKind(t *testing.T, err error, want cloud.Kind) {
	t.Helper()
	if cloud.KindOf(err) != want {
		t.Fatalf("got %v (%s), want %s", err, cloud.KindOf(err), want)
	}
}

func scratchName() string { return "platter-contract-" + strings.ToLower(rand.Text()) }

func request(name string, spec cloud.DiskSpec) DiskRequest {
	return DiskRequest{
		Name: name, Tags: cloud.Tags{VolumeName: name, CreatedBy: cloud.DefaultDriverName, ClusterID: "ours"},
		Plan: func(context.Context) (cloud.DiskSpec, error) { return spec, nil },
	}
}

func specIn(zones ...string) cloud.DiskSpec {
	return cloud.DiskSpec{Zones: zones, Type: "pd-balanced", SizeGiB: 10}
}

// disk makes a disk, and removes it when the test ends.
func (r rig) disk(spec cloud.DiskSpec) cloud.Disk {
	r.t.Helper()
	disk := must(r.EnsureDisk(r.term, request(scratchName(), spec)))(r.t)
	if r.cloud == nil {
		r.t.Cleanup(func() {
			ctx := context.WithoutCancel(r.t.Context())
			check(r.t, r.Detach(ctx, disk.ID, r.vm))
			check(r.t, r.DeleteDisk(ctx, disk.ID))
		})
	}
	return disk
}

func (r rig) zonalDisk() cloud.Disk { return r.disk(specIn(r.vm.Zone)) }

func (r rig) otherZone() string {
	zones := must(r.Zones(r.t.Context()))(r.t)
	if zones[0] == r.vm.Zone {
		return zones[1]
	}
	return zones[0]
}

// inBothScopes runs a test for a zonal disk and for a regional one.
func inBothScopes(t *testing.T, test func(*testing.T, rig, cloud.DiskSpec)) {
	t.Run("zonal", func(t *testing.T) {
		contract(t, func(t *testing.T, r rig) { test(t, r, specIn(r.vm.Zone)) })
	})
	t.Run("regional", func(t *testing.T) {
		contract(t, func(t *testing.T, r rig) { test(t, r, specIn(r.vm.Zone, r.otherZone())) })
	})
}

func (r rig) within(d time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(r.term, d)
	r.t.Cleanup(cancel)
	return ctx
}

func (r rig) attached(disk cloud.Disk) bool {
	r.t.Helper()
	_, ok := must(r.Instance(r.t.Context(), r.vm))(r.t).Attachment(disk.ID)
	return ok
}

func (r rig) wantDisks(n int) {
	r.t.Helper()
	time.Sleep(time.Hour) // on the fake clock; whatever was left running has run
	if disks := r.cloud.Disks(); len(disks) != n {
		r.t.Fatalf("the cloud has %d disks, want %d: %+v", len(disks), n, disks)
	}
}

func (r rig) totalCalls() (total int) {
	for _, n := range r.cloud.Calls() {
		total += n
	}
	return total
}
