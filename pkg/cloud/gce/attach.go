package gce

import (
	"context"
	"fmt"

	"cloud.google.com/go/compute/apiv1/computepb"

	"github.com/platter-csi/platter/pkg/cloud"
)

// AttachRequest asks for a disk on an instance.
type AttachRequest struct {
	Disk     cloud.DiskID
	Instance cloud.InstanceID
	ReadOnly bool
	// Force takes a regional disk from the instance that holds it.
	Force bool
}

// Attach returns once the disk is attached and no earlier operation can undo that.
func (c *Client) Attach(ctx context.Context, req AttachRequest) (attachment cloud.Attachment, err error) {
	if req.Disk, err = c.resolveNear(ctx, req.Disk, req.Instance.Zone); err != nil {
		return attachment, err
	}
	if req.ReadOnly {
		if err := c.shareIfFilled(ctx, req.Disk); err != nil {
			return attachment, err
		}
	}
	release, err := c.attaching.Acquire(ctx, req.Instance)
	if err != nil {
		return attachment, err
	}
	defer release()
	// Joining an earlier try also keeps retries from filling the instance's queue.
	where := scopeOfInstance(req.Instance)
	var tried bool
	earlier, err := c.earlierOperations(ctx, where)()
	if err == nil {
		tried, err = c.awaitAll(ctx, where, earlier, couldMove(req.Disk, req.Instance))
	}
	if tried || err != nil {
		instance, err := c.instanceAfter(ctx, req.Instance, asRetryable(err))
		if err != nil {
			return attachment, err
		}
		if held, ok := instance.Attachment(req.Disk); ok {
			return held, req.checkMode(held)
		}
	}
	return c.attach(ctx, req)
}

func (c *Client) attach(ctx context.Context, req AttachRequest) (cloud.Attachment, error) {
	failure := c.do(ctx, c.attachDisk(req))
	if failure == nil {
		return cloud.Attachment{Disk: req.Disk, DeviceName: req.Disk.DeviceName(), ReadOnly: req.ReadOnly}, nil
	}
	if !final(failure) {
		return cloud.Attachment{}, fmt.Errorf("attach %s to %s: %w", req.Disk.Name, req.Instance.Name, failure)
	}
	// The service refuses a disk that this very instance holds just as it refuses one held elsewhere.
	// That it holds the disk counts only once no detach is queued, which a read does not show.
	_, err := c.awaitRunning(ctx, scopeOfInstance(req.Instance), couldMove(req.Disk, req.Instance))
	instance, err := c.instanceAfter(ctx, req.Instance, err)
	if err != nil {
		return cloud.Attachment{}, err
	}
	if held, ok := instance.Attachment(req.Disk); ok {
		return held, req.checkMode(held)
	}
	if cloud.KindOf(failure) == cloud.InUse && c.heldByNoOther(ctx, req) {
		return cloud.Attachment{}, cloud.Errorf(cloud.Transient, "an earlier detach has just run on disk %s", req.Disk.Name)
	}
	return cloud.Attachment{}, c.explain(ctx, req, instance, failure)
}

// instanceAfter reads an instance after a wait for its operations. If that
// failed, the only answer that still counts is that there is no such instance.
func (c *Client) instanceAfter(ctx context.Context, id cloud.InstanceID, waitErr error) (cloud.Instance, error) {
	if IsOutage(waitErr) {
		return cloud.Instance{}, waitErr
	}
	instance, err := c.Instance(ctx, id)
	if waitErr != nil && !notFound(err) {
		return instance, waitErr
	}
	return instance, err
}

func (c *Client) heldByNoOther(ctx context.Context, req AttachRequest) bool {
	disk, err := c.getDisk(ctx, req.Disk)
	return err == nil && len(disk.Users) == 0
}

func (r AttachRequest) checkMode(held cloud.Attachment) error {
	if held.ReadOnly != r.ReadOnly {
		return cloud.Errorf(cloud.Mismatch, "disk %s is already attached to %s with read-only %t; detach it to change that",
			r.Disk.Name, r.Instance.Name, held.ReadOnly)
	}
	return nil
}

// explain tells a full machine from one that cannot take the type. The service
// gives one code for both, and its wording may change.
func (c *Client) explain(ctx context.Context, req AttachRequest, instance cloud.Instance, failure error) error {
	if causeOf(failure) != unsupported {
		return fmt.Errorf("attach %s to %s: %w", req.Disk.Name, req.Instance.Name, failure)
	}
	disk, err := c.getDisk(ctx, req.Disk)
	if err != nil {
		return err
	}
	machine := cloud.LookupMachine(instance.MachineType)
	kind := cloud.DiskKind{Type: disk.Type, Regional: disk.ID.Regional()}
	if held := int64(len(instance.Attachments) - 1); !machine.Refuses(kind) && held >= machine.AttachLimit {
		return cloud.Errorf(cloud.Exhausted, "%s (%s) already holds %d disks: %v",
			req.Instance.Name, instance.MachineType, held, failure)
	}
	return cloud.Errorf(cloud.Incompatible,
		"%s (%s) cannot take the %s disk %s; "+
			"run the pod on another machine type, or change the disk's type with kubectl platter move --to-class: %v",
		req.Instance.Name, instance.MachineType, kind, req.Disk.Name, failure)
}

// shareIfFilled switches a disk of a type that is written once and then shared, before its first reader.
func (c *Client) shareIfFilled(ctx context.Context, id cloud.DiskID) error {
	decide := func(disk cloud.Disk) (write, error) {
		if !cloud.LookupDiskType(disk.Type).FilledBeforeSharing || disk.AccessMode != cloud.ReadWriteSingle {
			return write{}, errNoChange
		}
		return c.updateDisk(id, &computepb.Disk{AccessMode: new(string(cloud.ReadOnlyMany))}), nil
	}
	disk, err := c.getDisk(ctx, id)
	if err != nil {
		return err
	}
	if _, err := decide(disk); err != nil {
		return nil // most disks need no switch, and so no look at running operations
	}
	_, err = c.changeDisk(ctx, id, decide)
	return err
}

// Detach returns once the disk is off the instance and no earlier operation can bring it back.
func (c *Client) Detach(ctx context.Context, disk cloud.DiskID, instance cloud.InstanceID) error {
	// An instance can hold a zonal disk only from its own zone.
	if disk = c.atHome(disk); disk.Zone == cloud.Unspecified {
		disk.Zone = instance.Zone
	}
	release, err := c.detaching.Acquire(ctx, instance)
	if err != nil {
		return err
	}
	defer release()
	get := func() (cloud.Instance, error) { return c.Instance(ctx, instance) }
	decide := func(vm cloud.Instance) (write, error) {
		if attachment, ok := vm.Attachment(disk); ok {
			return c.detachDisk(instance, attachment), nil
		}
		return write{}, errNoChange
	}
	return ignoreNotFound(converge(ctx, c, scopeOfInstance(instance), couldMove(disk, instance), get, decide))
}
