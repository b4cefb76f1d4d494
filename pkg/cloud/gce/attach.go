package gce

import (
	"context"
	"fmt"
	"slices"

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

// pairing is a disk and the instance that it is put on or taken off.
type pairing struct {
	disk     cloud.DiskID
	instance cloud.InstanceID
}

// Attach returns once the disk is attached and no earlier operation can undo that.
func (c *Client) Attach(ctx context.Context, req AttachRequest) (attachment cloud.Attachment, err error) {
	if req.Disk, err = c.resolve(ctx, req.Disk); err != nil {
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
	pair := pairing{req.Disk, req.Instance}
	defer func() {
		if err != nil && !final(err) {
			c.unsureAttaches.Store(pair, true)
		}
	}()
	if _, unsure := c.unsureAttaches.LoadAndDelete(pair); unsure {
		// Joining the last try keeps retries from filling the instance's queue.
		instance, err := c.settledInstance(ctx, req)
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
	op, failure := c.start(ctx, c.attachDisk(req))
	if failure != nil && !final(failure) {
		return cloud.Attachment{}, failure
	}
	if failure == nil {
		alone := async(func() (bool, error) { return c.runsAlone(ctx, req, op) })
		finished, err := c.await(ctx, op)
		if err != nil {
			return cloud.Attachment{}, err
		}
		failure = operationError(finished)
		if certain, err := alone(); err == nil && certain && failure == nil {
			return cloud.Attachment{Disk: req.Disk, DeviceName: req.Disk.DeviceName(), ReadOnly: req.ReadOnly}, nil
		}
	}
	// The service refuses a disk that this very instance holds just as it refuses one held elsewhere.
	instance, err := c.settledInstance(ctx, req)
	if err != nil {
		return cloud.Attachment{}, err
	}
	if held, ok := instance.Attachment(req.Disk); ok {
		return held, req.checkMode(held)
	}
	if failure == nil || cloud.KindOf(failure) == cloud.InUse && c.heldByNoOther(ctx, req) {
		return cloud.Attachment{}, cloud.Errorf(cloud.Transient, "an earlier detach has just run on disk %s", req.Disk.Name)
	}
	return cloud.Attachment{}, c.explain(ctx, req, instance, failure)
}

// runsAlone reports whether own was seen unfinished with no other operation on its disk. Then none can end after it.
func (c *Client) runsAlone(ctx context.Context, req AttachRequest, own *computepb.Operation) (bool, error) {
	if done(own) {
		return false, nil
	}
	pending, err := c.pendingBeside.get(ctx, scopeOfInstance(req.Instance))
	concerns := couldMove(req.Disk, req.Instance)
	pending = slices.DeleteFunc(slices.Clone(pending), func(op *computepb.Operation) bool { return !concerns(op) })
	return len(pending) == 1 && pending[0].GetName() == own.GetName(), err
}

// settledInstance reads the instance after the operations that could move the disk have ended.
func (c *Client) settledInstance(ctx context.Context, req AttachRequest) (cloud.Instance, error) {
	_, settleErr := c.awaitRunning(ctx, scopeOfInstance(req.Instance), couldMove(req.Disk, req.Instance))
	instance, err := c.Instance(ctx, req.Instance)
	if settleErr != nil && !notFound(err) {
		return instance, settleErr
	}
	return instance, err
}

func (c *Client) heldByNoOther(ctx context.Context, req AttachRequest) bool {
	disk, err := c.getDisk(ctx, req.Disk)
	return err == nil && len(disk.Users) == 0
}

func (r AttachRequest) checkMode(held cloud.Attachment) error {
	if held.ReadOnly != r.ReadOnly {
		return cloud.Errorf(cloud.Mismatch, "disk %s is already attached to %s with read-only %t; detach it to change that", r.Disk.Name, r.Instance.Name, held.ReadOnly)
	}
	return nil
}

// explain tells a full machine from one that cannot take the type. The service gives one code for both, and its wording may change.
func (c *Client) explain(ctx context.Context, req AttachRequest, instance cloud.Instance, failure error) error {
	if causeOf(failure) != unsupported {
		return fmt.Errorf("attach %s to %s: %w", req.Disk.Name, req.Instance.Name, failure)
	}
	disk, err := c.getDisk(ctx, req.Disk)
	if err != nil {
		return err
	}
	machine, kind := cloud.LookupMachine(instance.MachineType), cloud.DiskKind{Type: disk.Type, Regional: disk.ID.Regional()}
	if held := int64(len(instance.Attachments) - 1); !machine.Refuses(kind) && held >= machine.AttachLimit {
		return cloud.Errorf(cloud.Exhausted, "%s (%s) already holds %d disks: %v", req.Instance.Name, instance.MachineType, held, failure)
	}
	return cloud.Errorf(cloud.Incompatible,
		"%s (%s) cannot take the %s disk %s; run the pod on another machine type, or change the disk's type with kubectl platter move --to-class: %v",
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
	c.unsureAttaches.Delete(pairing{disk, instance})
	get := func() (cloud.Instance, error) { return c.Instance(ctx, instance) }
	err = converge(ctx, c, scopeOfInstance(instance), couldMove(disk, instance), get, func(vm cloud.Instance) (write, error) {
		if attachment, ok := vm.Attachment(disk); ok {
			return c.detachDisk(instance, attachment), nil
		}
		return write{}, errNoChange
	})
	return ignoreNotFound(err)
}
