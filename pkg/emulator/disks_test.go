package emulator_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/platter-csi/platter/pkg/emulator"
)

const kmsKey = "projects/sandbox/locations/us-central1/keyRings/ring/cryptoKeys/key"

func typed(scope, diskType string) string { return `"type":"` + scope + "/diskTypes/" + diskType + `"` }

func TestInsertChecksItsRequest(t *testing.T) {
	balanced, key := typed(inA, "hyperdisk-balanced"), `"diskEncryptionKey":{"kmsKeyName":"`+kmsKey
	for _, test := range []struct{ want, scope, fields string }{
		{"ok", inA, `"sizeGb":1`},
		{"ok", inA, `"sizeGb":"65536"`},
		{"400 invalid", inA, `"sizeGb":"65537"`},
		{"400 parseError", inA, `"sizeGb":"ten"`},
		{"400 invalid", inA, `"name":"Capital"`},
		{"400 invalid", inA, `"labels":{"a":"x.y"}`},
		{"ok", inA, `"labels":{"größe":""}`},
		{"400 invalid", inA, typed(inA, "floppy")},
		{"400 invalid", inA, typed(inB, "pd-ssd")},
		{"400 invalid", "projects/sandbox/zones/mars-north1-a", `"sizeGb":1`},
		{"404 notFound", "projects/other/zones/us-central1-a", `"sizeGb":1`},
		{"ok", "projects/100000000001/zones/us-central1-a", `"sizeGb":1`},

		{"ok", inRegion, replicas + `,"sizeGb":200`},
		{"400 badRequest", inRegion, replicas + `,"sizeGb":199`},
		{"400 invalid", inRegion, `"replicaZones":["zones/us-central1-a","zones/europe-west1-b"]`},
		{"400 invalid", inRegion, `"replicaZones":["zones/us-central1-a","zones/us-central1-a"]`},
		{"400 invalid", inRegion, replicas + "," + typed(inRegion, "hyperdisk-balanced")},
		{"ok", inRegion, replicas + "," + typed(inRegion, "hyperdisk-balanced-high-availability")},
		{"400 invalid", inA, typed(inA, "hyperdisk-balanced-high-availability")},

		{"400 badRequest", inA, balanced + `,"sizeGb":3`},
		{"ok", inA, balanced + `,"sizeGb":4,"provisionedIops":2000`},
		{"400 invalid", inA, balanced + `,"sizeGb":4,"provisionedIops":3000`},
		{"400 invalid", inA, balanced + `,"provisionedIops":3000,"provisionedThroughput":751`},
		{"400 invalid", inA, `"provisionedIops":3000`},
		{"400 invalid", inA, `"accessMode":"READ_WRITE_MANY"`},

		{"ok", inA, balanced + `,"enableConfidentialCompute":true,` + key + `"}`},
		{"400 invalid", inA, balanced + `,"enableConfidentialCompute":true`},
		{"400 kmsPermissionDenied", inA, key + `-off"}`},
		{"400 invalid", inA, key + `/x"}`},
		{"ok", inA, balanced + `,"storagePool":"` + inA + `/storagePools/pool"`},
		{"404 notFound", inA, balanced + `,"storagePool":"` + inA + `/storagePools/other"`},
		{"400 invalid", inA, `"storagePool":"` + inA + `/storagePools/pool"`},
		{"ok", inA, `"resourcePolicies":["` + inRegion + `/resourcePolicies/daily"]`},
		{"404 notFound", inA, `"resourcePolicies":["` + inRegion + `/resourcePolicies/hourly"]`},
		{"400 invalid", inA, `"params":{"resourceManagerTags":{"123/env":"prod"}}`},
	} {
		inCloud(t, emulator.Config{}, func(c cloud) {
			c.AddReference(inA + "/storagePools/pool")
			c.AddReference(inRegion + "/resourcePolicies/daily")
			c.DisableKey(kmsKey + "-off")
			c.expect(test.want, "POST "+test.scope+"/disks", `{"name":"data",`+test.fields+`}`)
			c.equal("a disk exists after "+test.fields, len(c.Disks()) == 1, test.want == "ok")
		})
	}
}

func TestANewDiskIsHiddenThenUnusableThenReady(t *testing.T) {
	inCloud(t, emulator.Config{Latency: emulator.Latency{Unseen: time.Second, Create: 3 * time.Second}}, func(c cloud) {
		vm, disk := c.addInstance(emulator.InstanceSpec{Name: "vm"}), inA+"/disks/data"
		insert := c.call("POST "+inA+"/disks", `{"name":"data"}`)
		c.expect("404 notFound", "GET "+disk, "")
		c.expect("409 alreadyExists", "POST "+inA+"/disks", `{"name":"data"}`)
		time.Sleep(2 * time.Second)
		c.equal("status", c.call("GET "+disk, "").Status, "CREATING")
		c.expect("400 resourceNotReady", "POST "+vm+"/attachDisk", source(disk, "data"))
		c.expect("400 resourceNotReady", "DELETE "+disk, "")
		c.equal("insert", c.await(insert), "ok")
		c.equal("status", c.call("GET "+disk, "").Status, "READY")
	})
}

func TestMultiWriterExistsOnlyInBeta(t *testing.T) {
	inCloud(t, emulator.Config{}, func(c cloud) {
		one, two := c.addInstance(emulator.InstanceSpec{Name: "one"}), c.addInstance(emulator.InstanceSpec{Name: "two"})
		for version, want := range map[string]string{"v1": "RESOURCE_IN_USE_BY_ANOTHER_RESOURCE", "beta": "ok"} {
			c.expect("ok", "POST /compute/"+version+"/"+inA+"/disks", `{"name":"`+version+`","multiWriter":true}`)
			c.expect("ok", "POST "+one+"/attachDisk", source(inA+"/disks/"+version, version))
			c.expect(want, "POST "+two+"/attachDisk", source(inA+"/disks/"+version, version))
		}
		c.equal("v1", c.text("GET "+inA+"/disks/beta?fields=multiWriter"), `{}`)
		c.equal("beta", c.text("GET /compute/beta/"+inA+"/disks/beta?fields=multiWriter,zone"),
			`{"zone":"https://www.googleapis.com/compute/beta/`+inA+`","multiWriter":true}`)
	})
}

func TestHyperdisksGrowWithTheirFloorsAndNotTooOften(t *testing.T) {
	inCloud(t, emulator.Config{}, func(c cloud) {
		disk := c.addDisk(emulator.DiskSpec{Name: "data", Type: "hyperdisk-balanced", SizeGiB: 4})
		c.expect("400 invalid", "POST "+disk+"/resize", `{"sizeGb":4}`)
		c.expect("400 invalid", "POST "+disk+"/resize", `{"sizeGb":10}`)
		c.expect("400 invalid", "PATCH "+disk, `{"sizeGb":10,"provisionedIops":3000}`)
		c.expect("ok", "PATCH "+disk+"?paths=sizeGb&paths=provisionedIops",
			`{"sizeGb":10,"provisionedIops":3000,"provisionedThroughput":200}`)
		d := c.disk(disk)
		c.equal("shape", []int64{d.SizeGiB, d.IOPS, d.Throughput}, []int64{10, 3000, 140})

		c.expect("ok", "POST "+disk+"/resize", `{"sizeGb":11}`)
		c.expect("400 badRequest", "POST "+disk+"/resize", `{"sizeGb":12}`)
		c.expect("400 badRequest", "PATCH "+disk+"?updateMask=provisionedThroughput", `{"provisionedThroughput":200}`)
		time.Sleep(4 * time.Hour)
		c.expect("ok", "PATCH "+disk+"?updateMask=sizeGb,provisionedThroughput", `{"sizeGb":12,"provisionedThroughput":200}`)
	})
}

func TestSetLabelsNeedsTheFingerprintAndReplacesAll(t *testing.T) {
	inCloud(t, emulator.Config{}, func(c cloud) {
		disk := c.addDisk(emulator.DiskSpec{Name: "data", Labels: map[string]string{"old": "1"}})
		body := `{"labels":{"new":"2"},"labelFingerprint":"` + c.disk(disk).LabelFingerprint + `"}`
		c.equal("first answer", c.call("POST "+disk+"/setLabels", body).Status, "DONE")
		c.equal("labels", c.disk(disk).Labels, map[string]string{"new": "2"})
		c.expect("412 conditionNotMet", "POST "+disk+"/setLabels", body)
	})
}

func TestCapacityQuotaCountsEachReplica(t *testing.T) {
	inCloud(t, emulator.Config{}, func(c cloud) {
		c.SetQuota(region, "DISKS_TOTAL_GB", 500)
		c.expect("ok", "POST "+inRegion+"/disks", `{"name":"twice","sizeGb":200,`+replicas+`}`)
		c.equal("quotas",
			c.text("GET "+inRegion+"?fields=quotas/usage"), `{"quotas":[{"usage":400},{"usage":0},{"usage":0}]}`)
		c.expect("403 quotaExceeded", "POST "+inA+"/disks", `{"name":"data","sizeGb":101}`)
		c.expect("403 quotaExceeded", "POST "+inRegion+"/disks/twice/resize", `{"sizeGb":251}`)
		c.FailNext("disks.insert", 1, emulator.Fault{OtherChannel: true})
		c.expect("QUOTA_EXCEEDED", "POST "+inA+"/disks", `{"name":"data","sizeGb":101}`)
		c.expect("ok", "DELETE "+inRegion+"/disks/twice", "")
		c.expect("ok", "POST "+inA+"/disks", `{"name":"data","sizeGb":500}`)
	})
}

func TestClonesStayWithTheirSource(t *testing.T) {
	inCloud(t, emulator.Config{Latency: emulator.Latency{Clone: time.Second}}, func(c cloud) {
		disk := c.addDisk(emulator.DiskSpec{Name: "source", SizeGiB: 20})
		clone := func(name, more string) string {
			return `{"name":"` + name + `","sourceDisk":"` + disk + `"` + more + `}`
		}
		c.expect("400 invalid", "POST "+inB+"/disks", clone("elsewhere", ""))
		c.expect("400 invalid", "POST "+inA+"/disks", clone("smaller", `,"sizeGb":19`))
		c.expect("400 invalid", "POST "+inA+"/disks", clone("retyped", ","+typed(inA, "pd-ssd")))
		c.expect("400 invalid", "POST "+inRegion+"/disks",
			clone("apart", `,"replicaZones":["zones/us-central1-b","zones/us-central1-c"]`))

		first := c.call("POST "+inA+"/disks", clone("first", ""))
		c.expect("400 resourceNotReady", "DELETE "+disk, "")
		c.equal("clone", c.await(first), "ok")
		c.equal("source ID", c.disk(inA+"/disks/first").SourceDiskID, c.disk(disk).ID)
		c.expect("RESOURCE_OPERATION_RATE_EXCEEDED", "POST "+inRegion+"/disks", clone("second", ","+replicas))
		time.Sleep(30 * time.Second)
		c.expect("ok", "POST "+inRegion+"/disks", clone("second", ","+replicas))
		c.expect("400 invalid", "POST "+inA+"/disks", `{"name":"back","sourceDisk":"`+inRegion+`/disks/second"}`)
		c.expect("ok", "DELETE "+disk, "")
	})
}

func TestSnapshotsPassThroughTheirStates(t *testing.T) {
	inCloud(t, emulator.Config{
		OtherProjects: []string{"vault"},
		Latency:       emulator.Latency{SnapshotCut: 2 * time.Second, SnapshotUpload: 2 * time.Second},
	}, func(c cloud) {
		const snapshot = "projects/vault/global/snapshots/copy"
		disk, restore := c.addDisk(emulator.DiskSpec{Name: "data"}), `{"name":"restored","sourceSnapshot":"`+snapshot+`"}`
		c.FailNext("snapshots.insert", 1, emulator.Fault{Stall: 2 * time.Second})
		c.equal("first answer",
			c.call("POST projects/vault/global/snapshots", `{"name":"copy","sourceDisk":"`+disk+`"}`).Status, "PENDING")
		time.Sleep(time.Second)
		for _, step := range [][2]string{
			{"", "404 notFound"}, {"CREATING", "400 resourceNotReady"}, {"UPLOADING", "400 resourceNotReady"}, {"READY", "ok"},
		} {
			c.equal("status", c.call("GET "+snapshot, "").Status, step[0])
			c.expect(step[1], "POST "+inB+"/disks", restore)
			time.Sleep(2 * time.Second)
		}
		c.expect("ok", "DELETE "+disk, "")
		c.expect("ok", "DELETE "+snapshot, "")
		c.equal("snapshots", len(c.Snapshots()), 0)
	})
}

func TestSnapshotsAndRestoresAreLimitedToSixAnHour(t *testing.T) {
	inCloud(t, emulator.Config{}, func(c cloud) {
		disk := c.addDisk(emulator.DiskSpec{Name: "data"})
		for i, want := range []string{"ok", "ok", "ok", "ok", "ok", "ok", "RESOURCE_OPERATION_RATE_EXCEEDED"} {
			c.expect(want, "POST "+disk+"/createSnapshot", fmt.Sprintf(`{"name":"s%d"}`, i))
			c.expect(want, "POST "+inA+"/disks", fmt.Sprintf(`{"name":"d%d","sourceSnapshot":"global/snapshots/s0"}`, i))
		}
		c.expect("ok", "POST "+inB+"/disks", `{"name":"d","sourceSnapshot":"global/snapshots/s0"}`)
		time.Sleep(time.Hour)
		c.expect("ok", "POST "+disk+"/createSnapshot", `{"name":"later"}`)
	})
}

func TestAnImageOfAnAttachedDiskNeedsForce(t *testing.T) {
	inCloud(t, emulator.Config{}, func(c cloud) {
		disk := c.addDisk(emulator.DiskSpec{Name: "data", AttachedTo: c.addInstance(emulator.InstanceSpec{Name: "vm"})})
		body := `{"name":"copy","sourceDisk":"` + disk + `"}`
		c.expect("400 resourceInUseByAnotherResource", "POST "+inGlobal+"/images", body)
		c.expect("ok", "POST "+inGlobal+"/images?forceCreate=true", body)
		c.expect("404 notFound", "GET "+inGlobal+"/snapshots/copy", "")
	})
}

func TestTagsAreBoundByNameOrByNumber(t *testing.T) {
	inCloud(t, emulator.Config{}, func(c cloud) {
		c.AddTag("123", "env", "prod")
		key := c.call("GET /v3/tagKeys/namespaced?name=123/env", "").Name
		value := c.call("GET /v3/tagValues/namespaced?name=123/env/prod", "").Name
		c.expect("403 forbidden", "GET /v3/tagValues/namespaced?name=123/env/test", "")
		for name, tags := range map[string]string{"named": `"123/env":"prod"`, "numbered": `"` + key + `":"` + value + `"`} {
			c.expect("ok", "POST "+inA+"/disks", `{"name":"`+name+`","params":{"resourceManagerTags":{`+tags+`}}}`)
			c.equal("tags", c.disk(inA+"/disks/"+name).Tags, []string{"123/env/prod"})
		}
	})
}

func TestANumericIDNamesOneDiskAndNoSuccessor(t *testing.T) {
	inCloud(t, emulator.Config{}, func(c cloud) {
		byID := fmt.Sprint(inA, "/disks/", c.disk(c.addDisk(emulator.DiskSpec{Name: "data"})).ID)
		c.equal("name", c.call("GET "+byID, "").Name, "data")
		c.expect("ok", "DELETE "+byID, "")
		c.addDisk(emulator.DiskSpec{Name: "data"})
		c.expect("404 notFound", "DELETE "+byID, "")
	})
}
