package emulator_test

import (
	"context"
	"errors"
	"fmt"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	compute "cloud.google.com/go/compute/apiv1"
	"cloud.google.com/go/compute/apiv1/computepb"
	"cloud.google.com/go/compute/metadata"
	"google.golang.org/api/iterator"
	"google.golang.org/api/option"

	"github.com/platter-csi/platter/pkg/emulator"
)

func TestADisksLifeThroughTheOfficialClient(t *testing.T) {
	inCloud(t, emulator.Config{Latency: emulator.RealisticLatency()}, func(c cloud) {
		ctx := c.t.Context()
		disks := official(c, compute.NewDisksRESTClient)
		instances := official(c, compute.NewInstancesRESTClient)
		vm := c.addInstance(emulator.InstanceSpec{Name: "vm"})
		read := func() (*computepb.Disk, error) {
			return disks.Get(ctx, &computepb.GetDiskRequest{Project: project, Zone: zoneA, Disk: "data"})
		}

		op := c.finished(disks.Insert(ctx,
			&computepb.InsertDiskRequest{Project: project, Zone: zoneA, DiskResource: &computepb.Disk{Name: new("data")}}))
		d := must(read())(c.t)
		c.equal("defaults", []any{d.GetStatus(), d.GetSizeGb(), d.GetType(), d.GetLabelFingerprint(), d.GetId()},
			[]any{"READY", int64(500), links + inA + "/diskTypes/pd-standard", "42WmSpB8rSM=", op.GetTargetId()})

		op = c.finished(instances.AttachDisk(ctx, &computepb.AttachDiskInstanceRequest{
			Project: project, Zone: zoneA, Instance: "vm", AttachedDiskResource: &computepb.AttachedDisk{Source: d.SelfLink},
		}))
		c.equal("the attach's target", op.GetTargetLink(), links+vm)
		c.finished(disks.Resize(ctx, &computepb.ResizeDiskRequest{
			Project: project, Zone: zoneA, Disk: "data",
			DisksResizeRequestResource: &computepb.DisksResizeRequest{SizeGb: new(int64(600))},
		}))
		attached := must(instances.Get(ctx,
			&computepb.GetInstanceRequest{Project: project, Zone: zoneA, Instance: "vm"}))(c.t).GetDisks()[1]
		c.equal("attachment",
			[]any{attached.GetDeviceName(), attached.GetDiskSizeGb()}, []any{"persistent-disk-1", int64(600)})
		c.equal("users", must(read())(c.t).GetUsers(), []string{links + vm})

		remove := &computepb.DeleteDiskRequest{Project: project, Zone: zoneA, Disk: "data"}
		_, err := disks.Delete(ctx, remove)
		c.equal("delete while attached", reason(err), "resourceInUseByAnotherResource")
		c.finished(instances.DetachDisk(ctx, &computepb.DetachDiskInstanceRequest{
			Project: project, Zone: zoneA, Instance: "vm", DeviceName: "persistent-disk-1",
		}))
		c.finished(disks.Delete(ctx, remove))
		_, err = read()
		c.equal("read after delete", reason(err), "notFound")
	})
}

func TestTheOfficialClientPagesThroughEveryReachableScope(t *testing.T) {
	inCloud(t, emulator.Config{PageSize: 4}, func(c cloud) {
		var want []string
		for _, spec := range []emulator.DiskSpec{
			{ReplicaZones: []string{zoneA, zoneB}}, {Zone: zoneA}, {Zone: zoneB}, {Zone: "us-central1-c"},
		} {
			for i := range 5 {
				spec.Name = fmt.Sprint("d", i)
				if path := c.addDisk(spec); spec.Zone != zoneB {
					want = append(want, links+path)
				}
			}
		}
		c.SetLocation(zoneB, emulator.Unreachable)

		var got []string
		pages := official(c, compute.NewDisksRESTClient).AggregatedList(c.t.Context(),
			&computepb.AggregatedListDisksRequest{Project: project})
		for pair, err := pages.Next(); !errors.Is(err, iterator.Done); pair, err = pages.Next() {
			check(c.t, err)
			for _, d := range pair.Value.GetDisks() {
				got = append(got, d.GetSelfLink())
			}
		}
		slices.Sort(got)
		c.equal("disks", got, want)
		c.equal("unreachables", pages.Response.(*computepb.DiskAggregatedList).GetUnreachables(), []string{"zones/" + zoneB})
		c.equal("calls", c.Calls(), map[string]int{"disks.aggregatedList": 4})
		c.expect("503 backendError", "GET projects/sandbox/aggregated/disks", "")
	})
}

func TestOverASocket(t *testing.T) {
	c := cloud{emulator.New(emulator.Config{}), t}
	vm := c.addInstance(emulator.InstanceSpec{Zone: zoneB, Name: "vm", MachineType: "c3-standard-4"})
	server := httptest.NewServer(c.Metadata(vm))
	defer server.Close()
	defer c.Close()

	t.Setenv("GCE_METADATA_HOST", strings.TrimPrefix(server.URL, "http://"))
	client := metadata.NewClient(server.Client())
	for want, get := range map[string]func(context.Context) (string, error){
		project: client.ProjectIDWithContext, zoneB: client.ZoneWithContext, "vm": client.InstanceNameWithContext,
	} {
		c.equal("metadata", must(get(t.Context()))(t), want)
	}
	c.equal("machine type", must(client.GetWithContext(t.Context(), "instance/machine-type"))(t),
		"projects/100000000001/machineTypes/c3-standard-4")
	token := must(client.GetWithContext(t.Context(), "instance/service-accounts/default/token"))(t)
	if !strings.Contains(token, `"access_token"`) {
		t.Errorf("token is %s", token)
	}
	status, _, _ := c.send("GET /computeMetadata/v1/instance/name", "")
	c.equal("status without Metadata-Flavor", status, 403)

	disks := must(compute.NewDisksRESTClient(t.Context(), option.WithEndpoint(server.URL),
		option.WithHTTPClient(server.Client())))(t)
	c.FailNext("disks.insert", 1, emulator.Fault{LoseReply: true})
	insert := &computepb.InsertDiskRequest{Project: project, Zone: zoneA, DiskResource: &computepb.Disk{Name: new("data")}}
	if _, err := disks.Insert(t.Context(), insert); err == nil || reason(err) != "" {
		t.Errorf("a lost reply gave %v, want a broken connection", err)
	}
	_, err := disks.Insert(t.Context(), insert)
	c.equal("second insert", reason(err), "alreadyExists")
}
