package gce

import (
	"context"
	"maps"
	"strconv"

	"cloud.google.com/go/compute/apiv1/computepb"

	"github.com/platter-csi/platter/pkg/cloud"
)

// Disk reads a disk.
func (c *Client) Disk(ctx context.Context, id cloud.DiskID) (cloud.Disk, error) {
	id, err := c.resolve(ctx, id)
	if err != nil {
		return cloud.Disk{}, err
	}
	return c.getDisk(ctx, id)
}

// DeleteDisk returns nil once the disk is gone.
func (c *Client) DeleteDisk(ctx context.Context, id cloud.DiskID) error {
	id, err := c.resolve(ctx, id)
	if err != nil {
		return ignoreNotFound(err)
	}
	return c.remove(ctx, c.deleteDisk(id), scopeOfDisk(id), onDisk(id))
}

// DiscardDisk deletes the very disk that was read, by its number. A delete by
// name that arrived late could remove a good disk that has taken the name since.
func (c *Client) DiscardDisk(ctx context.Context, disk cloud.Disk) error {
	byNumber := disk.ID
	byNumber.Name = strconv.FormatUint(disk.UID, 10)
	return c.remove(ctx, c.deleteDisk(byNumber), scopeOfDisk(disk.ID), onDisk(disk.ID))
}

// remove deletes a resource. One that is busy, perhaps with an earlier try's delete, is awaited first.
func (c *Client) remove(ctx context.Context, deletion write, where scope, busyWith operationMatcher) error {
	err := c.do(ctx, deletion)
	if causeOf(err) == notReady {
		if _, err = c.awaitRunning(ctx, where, busyWith); err == nil {
			err = c.do(ctx, deletion)
		}
	}
	return ignoreNotFound(err)
}

func ignoreNotFound(err error) error {
	if notFound(err) {
		return nil
	}
	return err
}

// changeDisk returns the disk as decide last saw it.
func (c *Client) changeDisk(
	ctx context.Context, id cloud.DiskID, decide func(cloud.Disk) (write, error),
) (disk cloud.Disk, err error) {
	if id, err = c.resolve(ctx, id); err != nil {
		return disk, err
	}
	// A snapshot can take an hour, and changes nothing.
	earlier := func(op *computepb.Operation) bool { return onDisk(id)(op) && op.GetOperationType() != "createSnapshot" }
	get := func() (_ cloud.Disk, err error) {
		disk, err = c.getDisk(ctx, id)
		return disk, err
	}
	err = converge(ctx, c, scopeOfDisk(id), earlier, get, decide)
	return disk, err
}

// ResizeDisk makes a disk at least this large. A Hyperdisk's rates rise with it if the new size needs that.
func (c *Client) ResizeDisk(ctx context.Context, id cloud.DiskID, sizeGiB int64) (cloud.Disk, error) {
	var raised cloud.Performance
	disk, err := c.changeDisk(ctx, id, func(disk cloud.Disk) (write, error) {
		facts := cloud.LookupDiskType(disk.Type)
		raised = cloud.Performance{
			IOPS:          raise(disk.IOPS, facts.IOPS.Floor(sizeGiB)),
			ThroughputMiB: raise(disk.ThroughputMiB, facts.Throughput.Floor(sizeGiB)),
		}
		switch {
		case disk.SizeGiB >= sizeGiB:
			raised = cloud.Performance{}
			return write{}, errNoChange
		case facts.Known && sizeGiB > facts.MaxGiB:
			return write{}, cloud.Errorf(cloud.OutOfRange,
				"a %s disk holds at most %d GiB, not %d", disk.Type, facts.MaxGiB, sizeGiB)
		case raised == cloud.Performance{}:
			return c.resizeDisk(disk.ID, sizeGiB), nil
		}
		change := performanceChange(raised)
		change.SizeGb = &sizeGiB
		return c.updateDisk(disk.ID, change), nil
	})
	if err != nil {
		return cloud.Disk{}, err
	}
	disk.SizeGiB = max(disk.SizeGiB, sizeGiB)
	disk.IOPS, disk.ThroughputMiB = max(disk.IOPS, raised.IOPS), max(disk.ThroughputMiB, raised.ThroughputMiB)
	return disk, nil
}

// raise is zero unless a provisioned rate lies under its floor.
func raise(current, floor int64) int64 {
	if current == 0 || current >= floor {
		return 0
	}
	return floor
}

func performanceChange(p cloud.Performance) *computepb.Disk {
	return &computepb.Disk{ProvisionedIops: optional(p.IOPS), ProvisionedThroughput: optional(p.ThroughputMiB)}
}

// ModifyDisk sets the rates that are not zero, and adds the labels to those the disk has.
func (c *Client) ModifyDisk(ctx context.Context, id cloud.DiskID, want cloud.Performance, labels cloud.Labels) error {
	// With nothing to change, this still finds out whether the disk exists.
	if want != (cloud.Performance{}) || len(labels) == 0 {
		decide := func(disk cloud.Disk) (write, error) { return c.changeRates(disk, want) }
		if _, err := c.changeDisk(ctx, id, decide); err != nil {
			return err
		}
	}
	if len(labels) == 0 {
		return nil
	}
	err := c.addLabels(ctx, id, labels)
	if err != nil && want != (cloud.Performance{}) {
		// The rates have changed, and a final error would say that nothing has.
		return asRetryable(err)
	}
	return err
}

// addLabels ends only once a read has shown the labels with nothing else running. The resizer and
// the sweep both write labels, and a write replaces all of them, so a slow one can undo a later one.
func (c *Client) addLabels(ctx context.Context, id cloud.DiskID, labels cloud.Labels) error {
	var wrote bool
	decide := func(disk cloud.Disk) (write, error) {
		merged := cloud.Labels{}
		maps.Copy(merged, disk.Labels)
		maps.Copy(merged, labels)
		if maps.Equal(merged, disk.Labels) {
			return write{}, errNoChange
		}
		wrote = true
		return c.setDiskLabels(disk.ID, merged, disk.LabelFingerprint), nil
	}
	const rounds = 3
	for round := range rounds {
		wrote = false
		_, err := c.changeDisk(ctx, id, decide)
		if round > 0 {
			err = asRetryable(err) // the labels have been written
		}
		if err != nil || !wrote {
			return err
		}
	}
	return cloud.Errorf(cloud.Transient, "something else keeps changing the labels of disk %s", id.Name)
}

// changeRates sends only what differs, because a Hyperdisk may be changed only once in hours.
func (c *Client) changeRates(disk cloud.Disk, want cloud.Performance) (write, error) {
	facts := cloud.LookupDiskType(disk.Type)
	if want.IOPS != 0 && !facts.IOPS.Settable {
		return write{}, cloud.Errorf(cloud.Invalid, "the IOPS of a %s disk cannot be set", disk.Type)
	}
	if want.ThroughputMiB != 0 && !facts.Throughput.Settable {
		return write{}, cloud.Errorf(cloud.Invalid, "the throughput of a %s disk cannot be set", disk.Type)
	}
	if want.IOPS == disk.IOPS {
		want.IOPS = 0
	}
	if want.ThroughputMiB == disk.ThroughputMiB {
		want.ThroughputMiB = 0
	}
	if want == (cloud.Performance{}) {
		return write{}, errNoChange
	}
	return c.updateDisk(disk.ID, performanceChange(want)), nil
}
