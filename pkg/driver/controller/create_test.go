package controller_test

import (
	"encoding/json"
	"path"
	"strings"
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"

	"github.com/platter-csi/platter/internal/provision"
	"github.com/platter-csi/platter/pkg/cloud"
	"github.com/platter-csi/platter/pkg/driver"
	"github.com/platter-csi/platter/pkg/driver/controller"
	"github.com/platter-csi/platter/pkg/driver/controller/params"
	"github.com/platter-csi/platter/pkg/emulator"
)

const pvName = "pvc-0b9e6f3c-5f0e-4d0a-9a57-3d1c2b7e8f41"

func TestDiskIsNamedAndTaggedForItsClaim(t *testing.T) {
	scenarios(t, map[string]struct{ cluster, name string }{
		"default":      {"kubernetes", "kubernetes-dynamic-" + pvName},
		"long cluster": {"production-europe", "production-europe-dyna-" + pvName},
		"no cluster":   {"", pvName},
	}, func(r *rig, c struct{ cluster, name string }) {
		r.restart(controller.Config{Defaults: provision.Defaults{ClusterName: c.cluster}})
		volume := r.create(pvName, claim("data-web-0"), class("csi.storage.k8s.io/pv/name", pvName, "type", ""))
		r.equal(volume.GetVolumeId(), "projects/sandbox/zones/us-central1-a/disks/"+c.name)
		r.equal(volume.GetVolumeContext(), values{})
		disk := r.disk(volume)
		var tags values
		r.ok(json.Unmarshal([]byte(disk.Description), &tags))
		r.equal(tags, values{
			"kubernetes.io/created-for/pvc/name": "data-web-0", "kubernetes.io/created-for/pvc/namespace": "shop",
			"kubernetes.io/created-for/pv/name": pvName, "storage.gke.io/created-by": "pd.csi.storage.gke.io",
		})
		r.equal(path.Base(disk.Type), "pd-standard")
		r.equal(disk.Labels, values{})
	})
}

func TestAnyCSINameGetsItsOwnDisk(t *testing.T) {
	scenario(t, func(r *rig) {
		r.restart(controller.Config{Defaults: provision.Defaults{ClusterName: "kubernetes"}})
		long := strings.Repeat("x", 127)
		names := []string{
			"data", "Data", "da ta", "1", "данные", `a" OR name eq ".*`, "../../instances/x", long + "a", long + "b",
		}
		for _, name := range names {
			r.equal(r.create(name).GetVolumeId(), r.create(name).GetVolumeId())
		}
		r.equal(len(r.cloud.Disks()), len(names))
	})
}

func TestBadRequestsFailBeforeAnyCloudCall(t *testing.T) {
	type bad struct {
		option option
		words  []string
	}
	noZone := func(req *csi.CreateVolumeRequest) {
		req.AccessibilityRequirements.Requisite[0].Segments = values{"rack": "1"}
	}
	xfs := mount(writer)
	xfs.GetMount().FsType = "xfs"
	scenarios(t, map[string]bad{
		"no name": {func(req *csi.CreateVolumeRequest) { req.Name = "" }, []string{"name"}},
		"huge name": {func(req *csi.CreateVolumeRequest) {
			req.Name = strings.Repeat("n", 254)
		}, []string{"253"}},
		"no capability": {using(), []string{"capabilities"}},
		"unknown key":   {class("replication-typ", "none"), []string{`"replication-typ"`, `"replication-type"`}},
		"illegal label": {class("labels", "KubernetesCluster=gcppriv.k8s.local"), []string{
			"KubernetesCluster", "gcppriv.k8s.local", "no capitals, no dots",
		}},
		"unfilled placeholder":    {class("labels", "claim=${pvc.name}"), []string{"--extra-create-metadata"}},
		"class key in attributes": {attributes(values{"provisioned-throughput": "250"}), []string{`key is "throughput"`}},
		"negative throughput": {class("type", "hyperdisk-balanced", "provisioned-throughput-on-create", "-5Mi"),
			[]string{"negative"}},
		"rate that the type lacks": {attributes(values{"iops": "3000"}), []string{"pd-balanced", "IOPS"}},
		"failover when zonal":      {class("availability-class", "regional-hard-failover"), []string{"replication-type"}},
		"data cache":               {class("data-cache-size", "10Gi"), []string{"data cache"}},
		"empty and read-only":      {using(mount(manyReaders)), []string{"restore", "clone"}},
		"shared filesystem":        {using(mount(manyWriters)), []string{"Block"}},
		"block and mount":          {using(mount(writer), block(writer)), []string{"disagree"}},
		"option of another filesystem": {func(req *csi.CreateVolumeRequest) {
			class("bytes-per-inode", "16k")(req)
			using(xfs)(req)
		}, []string{"bytes-per-inode", "xfs"}},
		"limit below the size": {sized(2*gib, gib), []string{"limit"}},
		"negative size":        {sized(-1, 0), []string{"negative"}},
		"term without a zone":  {noZone, []string{driver.ZoneKey}},
		"zone that is a path":  {offered("us-central1-a/../b"), []string{"not a zone"}},
		"multi-zone source":    {cloning("projects/sandbox/zones/multi-zone/disks/d"), []string{"multi-zone"}},
	}, func(r *rig, c bad) {
		r.fails(r.tryCreate("data", c.option), codes.InvalidArgument, c.words...)
		r.equal(r.calls(), 0)
	})
}

func TestSizes(t *testing.T) {
	type size struct {
		diskType        string
		regional        bool
		required, limit int64
		wantGiB         int64
		outOfRange      string
	}
	scenarios(t, map[string]size{
		"none asked":                  {diskType: "pd-ssd", wantGiB: 1},
		"rounded up":                  {diskType: "pd-ssd", required: gib * 3 / 2, wantGiB: 2},
		"rounded past the limit":      {diskType: "pd-ssd", required: gib * 3 / 2, limit: gib * 3 / 2, outOfRange: "2 GiB"},
		"limit under any disk":        {diskType: "pd-ssd", limit: gib / 2, outOfRange: "1 GiB"},
		"small minimum":               {diskType: "hyperdisk-balanced", required: gib, wantGiB: 4},
		"minimum past the limit":      {diskType: "hyperdisk-balanced", required: gib, limit: 3 * gib, outOfRange: "4 GiB"},
		"large minimum":               {diskType: "hyperdisk-throughput", required: gib, outOfRange: "2048 GiB"},
		"regional minimum":            {diskType: "pd-ssd", regional: true, required: gib, wantGiB: 10},
		"large regional minimum":      {diskType: "pd-standard", regional: true, required: 10 * gib, outOfRange: "200 GiB"},
		"above the maximum":           {diskType: "pd-ssd", required: 65537 * gib, outOfRange: "65536 GiB"},
		"the largest number of bytes": {diskType: "pd-ssd", required: 1<<63 - 1, outOfRange: "any disk"},
	}, func(r *rig, c size) {
		options := []option{class("type", c.diskType), sized(c.required, c.limit), offered("a b")}
		if c.regional {
			options = append(options, regional)
		}
		if c.outOfRange != "" {
			r.fails(r.tryCreate("data", options...), codes.OutOfRange, c.outOfRange)
			r.equal(r.calls(), 0)
			return
		}
		volume := r.create("data", options...)
		r.equal(volume.GetCapacityBytes(), c.wantGiB*gib)
		r.equal(r.disk(volume).SizeGiB, c.wantGiB)
	})
}

func TestAccessModesByDiskType(t *testing.T) {
	const refused, single, many, readOnly = "refused", "READ_WRITE_SINGLE", "READ_WRITE_MANY", "READ_ONLY_MANY"
	modes := []csi.VolumeCapability_AccessMode_Mode{
		writer, csi.VolumeCapability_AccessMode_SINGLE_NODE_SINGLE_WRITER,
		csi.VolumeCapability_AccessMode_SINGLE_NODE_MULTI_WRITER,
		manyReaders, manyWriters, oneReader,
	}
	for diskType, want := range map[string][]string{
		"pd-ssd":                               {"", "", "", "", "multiWriter", ""},
		"hyperdisk-balanced":                   {single, single, single, refused, many, refused},
		"hyperdisk-ml":                         {refused, refused, refused, readOnly, refused, refused},
		"hyperdisk-balanced-high-availability": {single, single, single, refused, many, refused},
		"hyperdisk-throughput":                 {"", "", "", refused, refused, refused},
		"hyperdisk-extreme":                    {"", "", "", refused, many, refused},
	} {
		t.Run(diskType, func(t *testing.T) {
			scenario(t, func(r *rig) {
				snapshot := r.snapshot("source", r.create("source"))
				for i, mode := range modes {
					options := []option{
						class("type", diskType), sized(2048*gib, 0), offered("a b"), using(block(mode)), restoring(snapshot),
					}
					if want[i] == refused {
						r.fails(r.tryCreate(mode.String(), options...), codes.InvalidArgument, diskType)
						continue
					}
					disk := r.disk(r.create(mode.String(), options...))
					r.equal(*disk.MultiWriter, want[i] == "multiWriter")
					if strings.HasPrefix(want[i], "READ") {
						r.equal(disk.AccessMode, want[i])
					}
					r.equal(r.create(mode.String(), options...).GetVolumeId(), disk.Path())
				}
			})
		})
	}
}

func TestClassParametersReachTheDisk(t *testing.T) {
	scenario(t, func(r *rig) {
		r.restart(controller.Config{Defaults: provision.Defaults{Extras: params.Extras{
			Labels:       must(params.ParseLabels("team=platform,env=prod"))(r),
			ResourceTags: must(params.ParseResourceTags("123/env/prod,123/owner/platform"))(r),
		}}})
		options := []option{claim("data.web-0"), sized(100*gib, 0),
			attributes(values{"iops": "5k", "labels": "tier=gold"}), class(
				"type", " Hyperdisk-Balanced ", "Provisioned-IOPS-On-Create", "3000", "provisioned-throughput-on-create", "250",
				"labels", "team=db, claim=${pvc.namespace}-${pvc.name},", "resource-tags", "123/env/test",
				"disk-encryption-kms-key", kmsKey, "enable-confidential-storage", "TRUE", "snapshot-schedules", "daily, weekly",
				"fstype", "XFS", "inode-size", "1k", "access-mode", "whatever", "csiProvisionerSecretName", "s",
			)}
		volume := r.create("data", options...)
		disk := r.disk(volume)
		r.equal([]int64{disk.IOPS, disk.Throughput}, []int64{5000, 250})
		r.equal(disk.Labels, values{"team": "db", "env": "prod", "claim": "shop-data_web-0", "tier": "gold"})
		r.equal(map[string]bool{disk.Tags[0]: true, disk.Tags[1]: true}, map[string]bool{
			"123/env/test": true, "123/owner/platform": true,
		})
		r.equal(strings.HasPrefix(disk.EncryptionKey.KMSKeyName, kmsKey), true)
		r.equal(*disk.Confidential, true)
		r.equal([]string{path.Base(disk.ResourcePolicies[0]), path.Base(disk.ResourcePolicies[1])},
			[]string{"daily", "weekly"})
		r.equal(volume.GetVolumeContext(), values{"fstype": "xfs", "inode-size": "1024"})
		r.equal(r.create("data", options...).GetVolumeId(), volume.GetVolumeId())
		r.equal(r.create("raw", append(options, using(block(writer)))...).GetVolumeContext(), values{})
	})
}

func TestRateBelowItsFloorIsRefused(t *testing.T) {
	scenario(t, func(r *rig) {
		err := r.tryCreate("data", sized(2048*gib, 0),
			class("type", "hyperdisk-extreme", "provisioned-iops-on-create", "3000"))
		r.fails(err, codes.OutOfRange, "4096 IOPS")
	})
}

func TestUnknownTypeIsLeftToTheCloud(t *testing.T) {
	scenario(t, func(r *rig) {
		r.fails(r.tryCreate("data", class("type", "hyperdisk-future")), codes.InvalidArgument, "hyperdisk-future")
		r.equal(r.cloud.Calls()["disks.insert"], 1)
	})
}

func TestStoragePoolOfTheChosenZoneIsUsed(t *testing.T) {
	scenario(t, func(r *rig) {
		pools := class("type", "hyperdisk-balanced", "storage-pools",
			"projects/sandbox/zones/us-central1-b/storagePools/in-b, projects/sandbox/zones/us-central1-c/storagePools/in-c")
		pooled := r.create("one", pools, offered("c a b"))
		r.equal(path.Base(r.disk(pooled).StoragePool), "in-c")
		r.equal(path.Base(r.disk(r.create("two", pools, offered("a b"))).StoragePool), "in-b")
		r.fails(r.tryCreate("three", pools, cloning(pooled.GetVolumeId())), codes.InvalidArgument, "pool")
	})
}

func onNodeTaking(diskTypes ...string) option {
	return func(req *csi.CreateVolumeRequest) {
		for _, diskType := range diskTypes {
			req.AccessibilityRequirements.Preferred[0].Segments[cloud.DiskTypeLabelPrefix+diskType] = "true"
			req.AccessibilityRequirements.Requisite[0].Segments[cloud.DiskTypeLabelPrefix+diskType] = "true"
		}
	}
}

func TestDynamicTypeFollowsTheNode(t *testing.T) {
	type dynamic struct {
		node             []string
		preference, want string
	}
	scenarios(t, map[string]dynamic{
		"only pd":          {[]string{"pd-ssd"}, "", "pd-ssd"},
		"only hyperdisk":   {[]string{"hyperdisk-balanced"}, "pd-type", "hyperdisk-balanced"},
		"both":             {[]string{"pd-ssd", "hyperdisk-balanced"}, "", "hyperdisk-balanced"},
		"neither, with pd": {[]string{"pd-standard"}, "PD-Type", "pd-ssd"},
	}, func(r *rig, c dynamic) {
		parameters := class("type", "dynamic", "pd-type", "pd-ssd", "disk-type-preference", c.preference,
			"provisioned-iops-on-create", "4000", "use-allowed-disk-topology", "true")
		volume := r.create("data", parameters, onNodeTaking(c.node...))
		r.equal(path.Base(r.disk(volume).Type), c.want)
		r.equal(r.disk(volume).IOPS == 4000, c.want == "hyperdisk-balanced")
		want := values{driver.ZoneKey: zone("a"), cloud.DiskTypeLabelPrefix + c.want: "true"}
		r.equal(volume.GetAccessibleTopology()[0].GetSegments(), want)
		for _, other := range []string{"pd-ssd", "hyperdisk-balanced"} {
			r.equal(r.create("data", parameters, onNodeTaking(other)).GetAccessibleTopology()[0].GetSegments(), want)
			r.equal(path.Base(r.disk(r.create("on-"+other, parameters,
				onNodeTaking(other), cloning(volume.GetVolumeId()))).Type), c.want)
			r.wait(cloneInterval)
		}
	})
}

func TestRegionalGateStopsOnlyNewDisks(t *testing.T) {
	scenario(t, func(r *rig) {
		old := r.create("old", regional, offered("a b"))
		r.equal(old.GetVolumeId(), "projects/sandbox/regions/us-central1/disks/old")
		r.restart(controller.Config{Defaults: provision.Defaults{DisableRegional: true}})
		r.fails(r.tryCreate("new", regional, offered("a b")), codes.InvalidArgument, "GCERegionalPersistentDisk")
		r.fails(r.tryCreate("new", class("type", "hyperdisk-balanced-high-availability"), offered("a b")),
			codes.InvalidArgument, "GCERegionalPersistentDisk")
		r.equal(r.create("old", regional, offered("a b")).GetVolumeId(), old.GetVolumeId())
		node := r.node("n1", "b", "")
		r.ok(r.publish(old, node))
		r.equal(r.attachments(node), values{"old_regional": "READ_WRITE"})
		r.ok(r.unpublish(old, node))
		r.ok(r.remove(old.GetVolumeId()))
		r.equal(len(r.cloud.Disks()), 0)
	})
}

func TestRepeatedCreateMustFitTheDisk(t *testing.T) {
	type misfit struct {
		option option
		word   string
	}
	scenarios(t, map[string]misfit{
		"larger":       {sized(11*gib, 0), "10 GiB"},
		"lower limit":  {sized(gib, 9*gib), "10 GiB"},
		"other type":   {class("type", "pd-ssd"), "pd-balanced"},
		"regional":     {regional, "zonal"},
		"encrypted":    {class("disk-encryption-kms-key", kmsKey), kmsKey},
		"many writers": {using(block(manyWriters)), "writers"},
		"restored":     {restoring("projects/sandbox/global/snapshots/s"), "source"},
		"other zones":  {offered("b c"), zone("a")},
	}, func(r *rig, c misfit) {
		volume := r.create("data")
		r.fails(r.tryCreate("data", c.option), codes.AlreadyExists, c.word)
		r.equal(r.create("data", sized(gib, 0)).GetCapacityBytes(), volume.GetCapacityBytes())
		r.equal(len(r.cloud.Disks()), 1)
	})
}

func TestForeignDiskOfTheSameNameIsNotAdopted(t *testing.T) {
	scenario(t, func(r *rig) {
		r.seed(emulator.DiskSpec{Name: "data", Description: "someone's database"})
		r.fails(r.tryCreate("data"), codes.AlreadyExists)
		r.equal(len(r.cloud.Disks()), 1)
	})
}

func TestFullCloudLetsTheSchedulerChooseAgain(t *testing.T) {
	scenario(t, func(r *rig) {
		r.cloud.SetLocation(zone("a"), emulator.StockedOut)
		r.fails(r.tryCreate("data", offered("a b")), codes.ResourceExhausted)
		r.equal(zonesOf(r.create("data", offered("b a"))), "b")
		r.cloud.SetQuota(region, "SSD_TOTAL_GB", 15)
		r.fails(r.tryCreate("more", offered("b")), codes.ResourceExhausted, "SSD_TOTAL_GB")
		r.equal(len(r.cloud.Disks()), 1)
	})
}

func TestLifeOfAVolumeTakesFewCalls(t *testing.T) {
	scenario(t, func(r *rig) {
		node := r.node("n1", "a", "")
		// The first life on a connection also lists the operations of three zones and their region.
		for _, want := range []int{14, 10} {
			r.cloud.ResetCalls()
			volume := r.create("data", claim("data"), offered("a b c"))
			r.ok(r.publish(volume, node))
			r.ok(r.unpublish(volume, node))
			r.ok(r.remove(volume.GetVolumeId()))
			r.equal(r.calls(), want)
		}
	})
}

func TestRepeatedCreateTakesOneCall(t *testing.T) {
	scenario(t, func(r *rig) {
		first := r.create("data", offered("a b c"))
		r.cloud.ResetCalls()
		r.equal(r.create("data", offered("a b c")).GetVolumeId(), first.GetVolumeId())
		r.equal(r.calls(), 1)
	})
}
