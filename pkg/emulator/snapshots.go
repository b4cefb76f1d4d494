package emulator

import (
	"cmp"
	"regexp"
	"slices"
	"strings"
	"sync"
)

// snapshot is a snapshot or an image.
type snapshot struct {
	Snapshot
	home   *collection[*snapshot]
	hidden bool
	// readers counts the disks that are being restored from it.
	readers  int
	restored map[*location]history
}

func (s *snapshot) listed() bool  { return !s.hidden }
func (s *snapshot) image() bool   { return s.Kind == "compute#image" }
func (s *snapshot) view(bool) any { return new(s.Snapshot) }

// copies returns the collection called snapshots or images.
func (s *scope) copies(collection string) *collection[*snapshot] {
	if collection == "images" {
		return &s.images
	}
	return &s.snapshots
}

func (ref reference) snapshot() (*snapshot, *Error) {
	return ref.scope.copies(ref.collection).find(ref)
}

type snapshotBody struct {
	insertion
	SourceDisk, Family string
	StorageLocations   []string
}

func (r *request) insertSnapshot() (*job, *Error) {
	var body snapshotBody
	if err := r.decode(&body); err != nil {
		return nil, err
	}
	r.target.name = body.Name
	permission := "compute.disks.createSnapshot"
	if r.target.collection == "images" {
		permission = "compute.disks.useReadOnly"
	}
	d, err := r.followDisk("sourceDisk", body.SourceDisk)
	if err = cmp.Or(r.require(permission), err); err != nil {
		return nil, err
	}
	return r.planSnapshot(r.target, d, body)
}

// snapshotDisk is the older way to make a snapshot. Its operation is the disk's.
func (r *request) snapshotDisk() (*job, *Error) {
	var body snapshotBody
	d, err := r.target.disk()
	if err = cmp.Or(r.require("compute.snapshots.create"), err, r.decode(&body)); err != nil {
		return nil, err
	}
	work, err := r.planSnapshot(reference{d.scope.project.in(r.locations[global]), "snapshots", body.Name}, d, body)
	if err == nil {
		work.target = &d.Resource
	}
	return work, err
}

func (r *request) planSnapshot(ref reference, d *disk, body snapshotBody) (*job, *Error) {
	tags, err := r.checkInsertion(body.insertion, ref.collection)
	if err != nil {
		return nil, err
	}
	if ref.scope.copies(ref.collection).taken(ref.name) {
		return nil, alreadyExists(ref.link())
	}
	if err := cmp.Or(d.checkReady(), checkStorageLocations(body.StorageLocations)); err != nil {
		return nil, err
	}
	s := r.newSnapshot(ref, d, body)
	s.Tags = tags
	switch {
	case body.Family != "" && checkName("", body.Family) != nil:
		return nil, checkName("resource.family", body.Family)
	case s.image() && len(d.Users) > 0 && r.query.Get("forceCreate") != "true":
		return nil, inUse(d.SelfLink, d.Users[0])
	case r.tooSoon(d.snapshotted, snapshotPace):
		return nil, tooFrequent(d.SelfLink)
	}
	return r.capture(s, d), nil
}

var multiRegions = map[string]string{"us": "us", "europe": "eu", "asia": "asia"}

func checkStorageLocations(given []string) *Error {
	if len(given) == 0 {
		return nil
	}
	// Any region will do, also one that has no zones here.
	if len(given) > 1 || (!slices.Contains([]string{"us", "eu", "asia"}, given[0]) && !regionPattern.MatchString(given[0])) {
		return invalid("resource.storageLocations", given, "Must be one region or multi-region.")
	}
	return nil
}

var regionPattern = regexp.MustCompile(`^[a-z]+-[a-z]+\d+$`)

func (e *Emulator) newSnapshot(ref reference, d *disk, body snapshotBody) *snapshot {
	if len(body.StorageLocations) == 0 {
		region := d.scope.location.area().name
		continent, _, _ := strings.Cut(region, "-")
		body.StorageLocations = []string{cmp.Or(multiRegions[continent], region)}
	}
	s := &snapshot{home: ref.scope.copies(ref.collection), restored: map[*location]history{}, Snapshot: Snapshot{
		Resource:   e.newResource(strings.TrimSuffix(ref.collection, "s"), ref, body.Description),
		SourceDisk: d.SelfLink, SourceDiskID: d.ID, SizeGiB: d.SizeGiB, StorageLocations: body.StorageLocations,
		Labels: body.Labels, LabelFingerprint: fingerprint(body.Labels), Confidential: d.Confidential,
	}}
	if s.image() {
		s.Status, s.Family, s.SourceType, s.ImageKey = pending, body.Family, "RAW", d.EncryptionKey
	} else {
		s.Status, s.StorageBytes, s.StorageBytesStatus, s.SnapshotKey = creating, "0", "UP_TO_DATE", d.EncryptionKey
	}
	return s
}

// capture copies the data at the end of the first step. An image's status does not show that moment.
func (r *request) capture(s *snapshot, d *disk) *job {
	release := sync.OnceFunc(func() { d.readers-- })
	cut := func() *Error {
		release()
		if s.SizeGiB = d.SizeGiB; !s.image() {
			s.Status = uploading
		}
		return hostFailure(r.dataOf(s.Resource).copyFrom(r.dataOf(d.Resource), s.SizeGiB))
	}
	return &job{
		target: &s.Resource,
		accept: func() {
			s.hidden = true
			s.home.add(s)
			d.readers++
			d.snapshotted.record()
		},
		start: func() *Error { s.hidden = false; return nil },
		steps: []step{
			{r.config.Latency.SnapshotCut, cut},
			{r.config.Latency.SnapshotUpload, func() *Error { s.Status = ready; return nil }},
		},
		undo: func() {
			release()
			if s.Status = failed; !r.fault.LeaveFailed {
				_ = r.removeSnapshot(s) // the operation has its error already
			}
		},
	}
}

func (e *Emulator) removeSnapshot(s *snapshot) *Error {
	s.home.remove(s)
	return hostFailure(e.dataOf(s.Resource).remove())
}

func (r *request) deleteSnapshot() (*job, *Error) {
	s, err := r.target.snapshot()
	if err != nil {
		return nil, err
	}
	before := s.Status
	if s.readers > 0 || (before != ready && before != failed) {
		return nil, notReady(s.SelfLink)
	}
	return &job{
		target: &s.Resource,
		accept: func() { s.Status = deleting },
		steps:  []step{{r.config.Latency.DeleteSnapshot, func() *Error { return r.removeSnapshot(s) }}},
		undo:   func() { s.Status = before },
	}, nil
}

func (r *request) setSnapshotLabels() (*job, *Error) {
	s, err := r.target.snapshot()
	if err != nil {
		return nil, err
	}
	return r.relabel(&s.Resource, &s.Labels, &s.LabelFingerprint)
}
