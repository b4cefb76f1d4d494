package emulator

import (
	"cmp"
	"slices"
	"strings"
)

type disk struct {
	Disk
	scope *scope
	kind  *diskType
	// zones are where it can be attached.
	zones       []*location
	attachments []*attachment
	queue       queue
	hidden      bool
	gone        bool
	boot        bool
	// readers counts the clones and snapshots that are being cut from it.
	readers int

	instantSnapshots []*snapshot
	consistencyGroup *policy
	// assumedBytes is what SetDiskUsage gave, to this disk or to the one that it is a copy of.
	assumedBytes int64

	snapshotted, cutInstantly, cloned, resized, tuned history
}

func (d *disk) listed() bool   { return !d.hidden }
func (d *disk) regional() bool { return d.Region != "" }

func (d *disk) view(beta bool) any {
	v := d.Disk
	if !beta {
		v.MultiWriter = nil
	}
	return &v
}

func (d *disk) shape() shape {
	return shape{number(d.SizeGiB), number(d.IOPS), number(d.Throughput), d.AccessMode}
}

func (d *disk) setShape(s shape) {
	d.SizeGiB, d.IOPS, d.Throughput, d.AccessMode = int64(s.SizeGiB), int64(s.IOPS), int64(s.Throughput), s.AccessMode
}

func (d *disk) checkReady() *Error {
	switch {
	case d.gone:
		return notFound(d.SelfLink)
	case d.Status != ready:
		return notReady(d.SelfLink)
	}
	return nil
}

func (ref reference) disk() (*disk, *Error) { return ref.scope.disks.find(ref) }

func (r *request) followDisk(field, link string) (*disk, *Error) {
	ref, err := r.follow(field, link, "disks")
	if err != nil {
		return nil, err
	}
	return ref.disk()
}

func (d *disk) register() {
	d.scope.disks.add(d)
	d.useQuota(d.SizeGiB)
}

func (e *Emulator) removeDisk(d *disk) *Error {
	if d.gone {
		return nil
	}
	d.gone = true
	d.scope.disks.remove(d)
	d.useQuota(-d.SizeGiB)
	err := hostFailure(e.dataOf(d.Resource).remove())
	for _, s := range slices.Clone(d.instantSnapshots) {
		err = cmp.Or(err, e.removeSnapshot(s))
	}
	return err
}

func (d *disk) checkDeletable() *Error {
	switch {
	case d.gone:
		return notFound(d.SelfLink)
	case len(d.Users) > 0:
		return inUse(d.SelfLink, d.Users[0])
	case slices.ContainsFunc(d.instantSnapshots, (*snapshot).beingRead):
		return notReady(d.SelfLink)
	case d.readers > 0 || d.Status == creating || d.Status == restoring || d.Status == deleting:
		return notReady(d.SelfLink)
	}
	return nil
}

func (r *request) deleteDisk() (*job, *Error) {
	d, err := r.target.disk()
	if err != nil {
		return nil, err
	}
	work := &job{target: &d.Resource, queue: &d.queue, steps: []step{{r.config.Latency.Delete, func() *Error {
		return r.removeDisk(d)
	}}}}
	work.start = func() *Error {
		if err := d.checkDeletable(); err != nil {
			return err
		}
		before := d.Status
		d.Status, work.undo = deleting, func() { d.Status = before }
		return nil
	}
	return work, d.checkDeletable()
}

func (r *request) setDiskLabels() (*job, *Error) {
	d, err := r.target.disk()
	if err != nil {
		return nil, err
	}
	return r.relabel(&d.Resource, &d.Labels, &d.LabelFingerprint)
}

func (r *request) resizeDisk() (*job, *Error) {
	var body shape
	if err := r.decode(&body); err != nil {
		return nil, err
	}
	if body.SizeGiB <= 0 {
		return nil, invalid("sizeGb", body.SizeGiB, "Must be greater than 0.")
	}
	return r.reshape(shape{SizeGiB: body.SizeGiB})
}

func (r *request) updateDisk() (*job, *Error) {
	var body, change shape
	if err := r.decode(&body); err != nil {
		return nil, err
	}
	paths := strings.Join(slices.Concat(r.query["paths"], r.query["updateMask"]), ",")
	for path := range strings.SplitSeq(paths, ",") {
		switch path {
		case "sizeGb", "size_gb":
			change.SizeGiB = body.SizeGiB
		case "provisionedIops", "provisioned_iops":
			change.IOPS = body.IOPS
		case "provisionedThroughput", "provisioned_throughput":
			change.Throughput = body.Throughput
		case "accessMode", "access_mode":
			change.AccessMode = body.AccessMode
		default:
			return nil, invalid("updateMask", path, "Name sizeGb, provisionedIops, provisionedThroughput or accessMode.")
		}
	}
	return r.reshape(change)
}

// reshape plans a change to the fields that are set. It is checked again when
// its turn comes, since an earlier operation may have changed the disk.
func (r *request) reshape(change shape) (*job, *Error) {
	d, err := r.target.disk()
	if err != nil {
		return nil, err
	}
	_, err = r.checkReshape(d, change)
	return &job{target: &d.Resource, queue: &d.queue, steps: []step{{r.config.Latency.Resize, func() *Error {
		next, err := r.checkReshape(d, change)
		if err != nil {
			return err
		}
		return r.applyShape(d, next)
	}}}}, err
}

func (e *Emulator) checkReshape(d *disk, change shape) (shape, *Error) {
	now := d.shape()
	if err := d.checkReady(); err != nil {
		return now, err
	}
	if change.SizeGiB != 0 && change.SizeGiB <= now.SizeGiB {
		return now, invalid("sizeGb", change.SizeGiB,
			"New disk size '"+decimal(change.SizeGiB)+"' must be larger than existing size '"+decimal(now.SizeGiB)+"'.")
	}
	next, err := d.kind.fit(shape{
		cmp.Or(change.SizeGiB, now.SizeGiB), cmp.Or(change.IOPS, now.IOPS),
		cmp.Or(change.Throughput, now.Throughput), cmp.Or(change.AccessMode, now.AccessMode),
	}, d.scope.location)
	switch {
	case err != nil:
		return now, err
	case next.AccessMode != now.AccessMode && now.AccessMode == readOnlyMany:
		return now, invalid("resource.accessMode", next.AccessMode, "A READ_ONLY_MANY disk cannot be made writable.")
	case next.AccessMode != now.AccessMode && len(d.Users) > 0:
		return now, inUse(d.SelfLink, d.Users[0])
	case next.SizeGiB != now.SizeGiB && e.tooSoon(d.resized, d.kind.resizePace):
		return now, badRequest("Disk cannot be resized due to being rate limited.")
	case next.IOPS != now.IOPS && e.tooSoon(d.tuned, d.kind.tunePace):
		return now, badRequest("Cannot update provisioned IOPS due to being rate limited.")
	case next.Throughput != now.Throughput && e.tooSoon(d.tuned, d.kind.tunePace):
		return now, badRequest("Cannot update provisioned throughput due to being rate limited.")
	}
	return next, d.checkQuota(int64(next.SizeGiB - now.SizeGiB))
}

func (e *Emulator) applyShape(d *disk, next shape) *Error {
	before := d.shape()
	if err := e.dataOf(d.Resource).grow(int64(next.SizeGiB)); err != nil {
		return hostFailure(err)
	}
	d.setShape(next)
	if next.IOPS != before.IOPS || next.Throughput != before.Throughput {
		d.tuned.record()
	}
	if next.SizeGiB == before.SizeGiB {
		return nil
	}
	d.resized.record()
	d.useQuota(int64(next.SizeGiB - before.SizeGiB))
	var err *Error
	for _, a := range d.attachments {
		a.instance.listDisks()
		if a.plugged {
			err = cmp.Or(err, hostFailure(a.instance.guest.Resize(e.device(a))))
		}
	}
	return err
}
