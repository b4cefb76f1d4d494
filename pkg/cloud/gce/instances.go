package gce

import (
	"context"

	"cloud.google.com/go/compute/apiv1/computepb"

	"github.com/platter-csi/platter/pkg/cloud"
)

const (
	modeReadWrite = "READ_WRITE"
	modeReadOnly  = "READ_ONLY"
)

// Instance reads a virtual machine. The reply does not show attaches and detaches that are still queued.
func (c *Client) Instance(ctx context.Context, id cloud.InstanceID) (cloud.Instance, error) {
	ctx = withFields(ctx, "id,status,machineType,disks(source,deviceName,mode)")
	vm, err := read(ctx, c, "instances.get", func(ctx context.Context) (*computepb.Instance, error) {
		return c.api.instances.Get(ctx, &computepb.GetInstanceRequest{
			Project: id.Project, Zone: id.Zone, Instance: id.Name,
		}, noRetry)
	})
	if err != nil {
		return cloud.Instance{}, err
	}
	instance := cloud.Instance{
		ID: id, UID: vm.GetId(), MachineType: lastPart(vm.GetMachineType()), Status: cloud.InstanceStatus(vm.GetStatus()),
	}
	for _, d := range vm.GetDisks() {
		instance.Attachments = append(instance.Attachments, cloud.Attachment{
			Disk: diskOfLink(d.GetSource()), DeviceName: d.GetDeviceName(), ReadOnly: d.GetMode() == modeReadOnly,
		})
	}
	return instance, nil
}

func (c *Client) attachDisk(req AttachRequest) write {
	disk := &computepb.AttachedDisk{
		Source: new(req.Disk.String()), DeviceName: new(req.Disk.DeviceName()), Mode: new(modeReadWrite),
	}
	if req.ReadOnly {
		disk.Mode = new(modeReadOnly)
	}
	send := func(ctx context.Context, requestID *string) (*computepb.Operation, error) {
		return started(c.api.instances.AttachDisk(ctx, &computepb.AttachDiskInstanceRequest{
			Project: req.Instance.Project, Zone: req.Instance.Zone, Instance: req.Instance.Name,
			AttachedDiskResource: disk, ForceAttach: optional(req.Force), RequestId: requestID,
		}))
	}
	return write{"instances.attachDisk", req.Disk.Name, send}
}

func (c *Client) detachDisk(instance cloud.InstanceID, attachment cloud.Attachment) write {
	send := func(ctx context.Context, requestID *string) (*computepb.Operation, error) {
		return started(c.api.instances.DetachDisk(ctx, &computepb.DetachDiskInstanceRequest{
			Project: instance.Project, Zone: instance.Zone, Instance: instance.Name,
			DeviceName: attachment.DeviceName, RequestId: requestID,
		}))
	}
	return write{"instances.detachDisk", attachment.Disk.Name, send}
}

// couldMove matches the operations that may attach the disk to the instance, or detach it.
func couldMove(disk cloud.DiskID, instance cloud.InstanceID) operationMatcher {
	return func(op *computepb.Operation) bool {
		kind := op.GetOperationType()
		return (kind == "attachDisk" || kind == "detachDisk") &&
			targets(op, "instances", instance.Name) && mayConcern(op, disk.Name)
	}
}
