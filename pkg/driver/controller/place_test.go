package controller_test

import (
	"fmt"
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc/codes"

	"github.com/platter-csi/platter/internal/provision"
	"github.com/platter-csi/platter/pkg/driver/controller"
	"github.com/platter-csi/platter/pkg/emulator"
)

const abc = "us-central1-a,us-central1-b,us-central1-c"

func TestPlacementWithoutKubernetes(t *testing.T) {
	type placed struct {
		options []option
		want    string
	}
	repeatedZone := func(req *csi.CreateVolumeRequest) {
		req.AccessibilityRequirements.Preferred[1].Segments["rack"] = "2"
	}
	scenarios(t, map[string]placed{
		"first preferred zone":      {[]option{claim("data-web-1"), offered("c a b")}, "c"},
		"nothing preferred":         {[]option{claim("data-web-1"), topology("a b c", "")}, "b"},
		"preferred is not allowed":  {[]option{claim("data-web-1"), class("zones", abc), offered("f a b c")}, "b"},
		"only the class has zones":  {[]option{claim("data-web-2"), class("allowed-zones", abc), offered("")}, "c"},
		"no zones at all":           {[]option{claim("data-kafka-5"), offered("")}, "c"},
		"no claim name":             {[]option{topology("a b c", "")}, "b"},
		"regional around the first": {[]option{claim("data-web-1"), regional, offered("f a b c")}, "b f"},
		"regional by hash":          {[]option{claim("data-web-1"), regional, topology("a b c", "")}, "a c"},
		"one zone in several terms": {[]option{regional, offered("a a b"), repeatedZone}, "a b"},
		"second zone from the class": {
			[]option{regional, class("zones", "us-central1-a,us-central1-f"), offered("a")}, "a f",
		},
		"another region": {[]option{offered("europe-west1-b")}, "europe-west1-b"},
		"untrimmed zones of migration": {[]option{func(req *csi.CreateVolumeRequest) {
			req.AccessibilityRequirements.Requisite[0].Segments["topology.gke.io/zone"] = " us-central1-a"
		}}, "a"},
	}, func(r *rig, c placed) {
		r.equal(zonesOf(r.create("postgres", c.options...)), c.want)
	})
}

func TestClassAndRequestWithNoZoneInCommon(t *testing.T) {
	scenario(t, func(r *rig) {
		r.fails(r.tryCreate("data", class("zone", zone("f")), offered("a b")),
			codes.ResourceExhausted, zone("f"), zone("a"), "allowed-zones")
	})
}

func TestRegionalDiskInAClusterOfOneZone(t *testing.T) {
	scenario(t, func(r *rig) {
		r.fails(r.tryCreate("data", regional), codes.InvalidArgument, "--fallback-requisite-zones")
		config := controller.Config{
			Defaults: provision.Defaults{FallbackZones: []string{zone("a"), zone("b"), zone("c"), "europe-west1-b"}},
		}
		for range 3 {
			r.restart(config)
			volume := r.create("data", claim("data-web-0"), regional)
			r.equal(zonesOf(volume), "a c")
			r.ok(r.remove(volume.GetVolumeId()))
		}
	})
}

func TestRequestsWithoutTopologyShareOneReadOfTheZonesThatAreUp(t *testing.T) {
	scenario(t, func(r *rig) {
		var calls errgroup.Group
		for i := range 8 {
			calls.Go(func() error { return r.tryCreate(fmt.Sprint("data-web-", i), offered("")) })
		}
		r.ok(calls.Wait())
		perZone := map[string]int{}
		for _, disk := range r.cloud.Disks() {
			perZone[disk.Zone[len(disk.Zone)-1:]]++
		}
		r.equal(perZone, map[string]int{"a": 2, "b": 2, "c": 2, "f": 2})
		r.equal(r.cloud.Calls()["zones.list"], 1)
	})
}

func TestClonePlacement(t *testing.T) {
	type clone struct {
		source  emulator.DiskSpec
		options []option
		want    string
		code    codes.Code
		words   []string
	}
	inB := emulator.DiskSpec{Name: "source", Zone: zone("b")}
	inBC := emulator.DiskSpec{Name: "source", ReplicaZones: []string{zone("b"), zone("c")}}
	hyperdisk := emulator.DiskSpec{Name: "source", Zone: zone("b"), Type: "hyperdisk-balanced"}
	scenarios(t, map[string]clone{
		"follows its source":        {source: inB, options: []option{offered("a b c")}, want: "b"},
		"without topology":          {source: inB, options: []option{offered("")}, want: "b"},
		"source's zone not offered": {source: inB, code: codes.ResourceExhausted, words: []string{zone("a"), zone("b")}},
		"zonal to regional":         {source: inB, options: []option{regional, offered("f a b")}, want: "b f"},
		"hyperdisk to regional": {
			source: hyperdisk, options: []option{class("type", "hyperdisk-balanced-high-availability"), offered("b a")},
			want: "a b",
		},
		"regional to regional": {source: inBC, options: []option{regional, offered("c a b")}, want: "b c"},
		"regional to other region": {
			source: inBC, options: []option{regional, offered("europe-west1-b europe-west1-c")}, code: codes.ResourceExhausted,
		},
		"regional to zonal": {
			source: inBC, options: []option{offered("b")}, code: codes.InvalidArgument, words: []string{"regional", "snapshot"},
		},
		"other type": {
			source: inB, options: []option{class("type", "pd-ssd"), offered("b")},
			code: codes.InvalidArgument, words: []string{"pd-balanced", "pd-ssd"},
		},
		"other key": {
			source: inB, options: []option{class("disk-encryption-kms-key", kmsKey), offered("b")},
			code: codes.InvalidArgument, words: []string{kmsKey},
		},
		"smaller": {
			source: inB, options: []option{sized(gib, 0), offered("b")}, code: codes.OutOfRange, words: []string{"10 GiB"},
		},
	}, func(r *rig, c clone) {
		source := r.seed(c.source)
		options := append(c.options, cloning(source.GetVolumeId()))
		if c.code != codes.OK {
			r.fails(r.tryCreate("copy", options...), c.code, c.words...)
			r.equal(len(r.cloud.Disks()), 1)
			return
		}
		volume := r.create("copy", options...)
		r.equal(zonesOf(volume), c.want)
		r.equal(r.disk(volume).SourceDisk, r.disk(source).SelfLink)
		r.equal(volume.GetContentSource().GetVolume().GetVolumeId(), source.GetVolumeId())
		r.equal(volume.GetVolumeContext(), values{"has-content": "true"})
	})
}

func TestCloneWaitsForASourceThatIsNotReady(t *testing.T) {
	scenario(t, func(r *rig) {
		source := r.create("source")
		r.ok(r.cloud.SetDiskStatus(source.GetVolumeId(), "RESTORING"))
		r.fails(r.tryCreate("copy", cloning(source.GetVolumeId())), codes.Unavailable, "RESTORING")
		r.ok(r.cloud.SetDiskStatus(source.GetVolumeId(), "READY"))
		r.equal(r.create("copy", cloning(source.GetVolumeId()), sized(0, 0)).GetCapacityBytes(), source.GetCapacityBytes())
	})
}
