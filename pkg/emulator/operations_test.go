package emulator_test

import (
	"context"
	"errors"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/platter-csi/platter/pkg/emulator"
)

const (
	insertInA = "POST " + inA + "/disks"
	dataDisk  = `{"name":"data"}`
)

func TestARequestIDReplaysItsOperationFor14Days(t *testing.T) {
	inCloud(t, emulator.Config{}, func(c cloud) {
		const insert = insertInA + "?requestId=0b0e8f4c-1f6e-4a37-9c55-3d1f5a6b7c8d"
		first := c.call(insert, dataDisk)
		c.expect("ok", "DELETE "+inA+"/disks/data", "")
		c.equal("replayed operation", c.call(insert, dataDisk).Name, first.Name)
		c.equal("disks after the replay", len(c.Disks()), 0)

		time.Sleep(14*24*time.Hour - time.Second)
		c.expect("ok", "GET "+inA+"/operations/"+first.Name, "")
		time.Sleep(2 * time.Second)
		c.expect("404 notFound", "GET "+inA+"/operations/"+first.Name, "")
		c.expect("ok", insert, dataDisk)
		c.equal("disks once it is forgotten", len(c.Disks()), 1)
		c.expect("400 invalid", insertInA+"?requestId=00000000-0000-0000-0000-000000000000", dataDisk)
	})
}

func TestWaitReturnsWhenDoneAfterTwoMinutesOrEarly(t *testing.T) {
	inCloud(t, emulator.Config{Latency: emulator.Latency{Create: 3 * time.Minute}}, func(c cloud) {
		began, wait := time.Now(), "POST "+inA+"/operations/"+c.call(insertInA, dataDisk).Name+"/wait"
		c.FailNext("zoneOperations.wait", 1, emulator.Fault{EarlyWait: true})
		for _, want := range [][]any{{"RUNNING", time.Duration(0)}, {"RUNNING", 2 * time.Minute}, {"DONE", 3 * time.Minute}} {
			c.equal("status and fake time", []any{c.call(wait, "").Status, time.Since(began)}, want)
		}
	})
}

func TestFaultsOfAnInsert(t *testing.T) {
	for _, test := range []struct {
		fault emulator.Fault
		ends  string
		// leaves is the status of the disk, if there is one.
		leaves string
	}{
		{emulator.Fault{Refuse: emulator.ErrRateLimit}, "403 rateLimitExceeded", ""},
		{emulator.Fault{ReplyError: emulator.ErrBackend}, "503 backendError", "READY"},
		{emulator.Fault{FailOperation: emulator.ErrStockOut}, "ZONE_RESOURCE_POOL_EXHAUSTED", ""},
		{emulator.Fault{LeaveFailed: true}, "INTERNAL_ERROR", "FAILED"},
		{emulator.Fault{ReadyLate: time.Minute}, "ok", "CREATING"},
		{emulator.Fault{Slow: time.Minute, Linger: time.Minute}, "ok", "READY"},
	} {
		inCloud(t, emulator.Config{}, func(c cloud) {
			began := time.Now()
			c.FailNext("disks.insert", 1, test.fault)
			c.expect(test.ends, insertInA, dataDisk)
			c.equal("disk after "+test.ends, c.call("GET "+inA+"/disks/data", "").Status, test.leaves)
			c.equal("time on the fake clock", time.Since(began), test.fault.Slow+test.fault.Linger)
		})
	}
}

func TestARequestArrivesAfterItsSenderGaveUp(t *testing.T) {
	inCloud(t, emulator.Config{Latency: emulator.Latency{Write: 4 * time.Second}}, func(c cloud) {
		ctx, cancel := context.WithTimeout(c.t.Context(), time.Second)
		defer cancel()
		r := must(http.NewRequestWithContext(ctx, http.MethodPost, "http://emulator.invalid/compute/v1/"+inA+"/disks",
			strings.NewReader(dataDisk)))(c.t)
		if _, err := c.Client().Do(r); !errors.Is(err, context.DeadlineExceeded) { //nolint:bodyclose // there is no answer
			c.t.Fatalf("got %v, want a deadline error", err)
		}
		c.equal("disks at the deadline", len(c.Disks()), 0)
		time.Sleep(2 * time.Second)
		c.equal("disks later", len(c.Disks()), 1)
	})
}

func TestLocationsFailInSeveralWays(t *testing.T) {
	inCloud(t, emulator.Config{}, func(c cloud) {
		c.SetLocation(zoneA, emulator.StockedOut)
		c.expect("ZONE_RESOURCE_POOL_EXHAUSTED", insertInA, dataDisk)
		c.SetLocation(zoneA, emulator.Down)
		c.expect("503 backendError", insertInA, dataDisk)
		c.equal("status", c.call("GET "+inA, "").Status, "DOWN")

		c.SetLocation(zoneA, emulator.Hanging)
		began := time.Now()
		time.AfterFunc(time.Hour, func() { c.SetLocation(zoneA, emulator.Up) })
		c.expect("ok", insertInA, dataDisk)
		c.equal("time on the fake clock", time.Since(began), time.Hour)

		c.SetLocation(zoneA, emulator.Hanging)
		time.AfterFunc(time.Hour, c.Close)
		if _, _, err := c.send(insertInA, dataDisk); err == nil {
			c.t.Error("a hanging request was answered, though the emulator closed")
		}
	})
}

func TestRateQuotasAreByRegionAndRefillOnTheClock(t *testing.T) {
	inCloud(t, emulator.Config{
		RateQuota: emulator.RateQuota{Window: 10 * time.Second, Reads: 2, Writes: 1, HeavyReads: 1},
	}, func(c cloud) {
		const refused = "403 rateLimitExceeded"
		time.Sleep(9 * time.Second)
		c.expect("ok", "GET "+inA+"/disks", "")
		c.expect("ok", "GET "+inRegion+"/disks", "")
		c.expect(refused, "GET "+inB+"/disks", "")
		c.expect("ok", "GET projects/sandbox/zones/europe-west1-b/disks", "")
		c.expect("ok", "GET projects/sandbox/aggregated/disks", "")
		c.expect(refused, "GET projects/sandbox/aggregated/disks", "")
		c.expect("404 notFound", "DELETE "+inA+"/disks/data", "")
		c.expect(refused, "DELETE "+inA+"/disks/data", "")
		time.Sleep(time.Second)
		c.expect("ok", "GET "+inB+"/disks", "")
	})
}

func TestEveryPartOfARequestNeedsItsPermission(t *testing.T) {
	granted := []string{
		"compute.disks.create", "compute.zoneOperations.get", "compute.instances.attachDisk",
		"iam.serviceAccounts.actAs", "compute.disks.use",
	}
	inCloud(t, emulator.Config{Permissions: granted}, func(c cloud) {
		vm, disk := c.addInstance(emulator.InstanceSpec{Name: "vm"}), inA+"/disks/data"
		c.expect("ok", insertInA, dataDisk)
		for _, test := range [][3]string{
			{"compute.disks.get", "GET " + disk},
			{"compute.zoneOperations.list", "GET " + inA + "/operations"},
			{"compute.disks.setLabels", insertInA, `{"name":"labelled","labels":{"a":"b"}}`},
			{"compute.disks.useReadOnly", insertInA, `{"name":"clone","sourceDisk":"` + disk + `"}`},
			{"compute.disks.useReadOnly", "POST " + vm + "/attachDisk", `{"source":"` + disk + `","mode":"READ_ONLY"}`},
		} {
			if r := c.call(test[1], test[2]); c.await(r) != "403 forbidden" ||
				!strings.Contains(r.Error.Errors[0].Message, "'"+test[0]+"'") {
				c.t.Errorf("%s: got %v, want it to need %s", test[1], r.Error, test[0])
			}
		}
		c.expect("ok", "POST "+vm+"/attachDisk", source(disk, "data"))
	})
}
