package emulator

import (
	"cmp"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"
)

// snapshot is a snapshot, an instant snapshot or an image.
type snapshot struct {
	Snapshot
	home   *collection[*snapshot]
	hidden bool
	// disk is set for an instant snapshot, which lives and dies with it.
	disk *disk
	// readers counts the disks and snapshots that are being made from it.
	readers     int
	restored    map[*location]history
	storedBytes int64
}

func (s *snapshot) listed() bool  { return !s.hidden }
func (s *snapshot) image() bool   { return s.Kind == "compute#image" }
func (s *snapshot) instant() bool { return s.disk != nil }
func (s *snapshot) view(bool) any { return new(s.Snapshot) }

func (s *snapshot) beingRead() bool { return s.readers > 0 }

func (s *snapshot) restoreTime(latency Latency) time.Duration {
	takes := latency.Restore + time.Duration(float64(latency.RestorePerGiB)*float64(s.storedBytes)/gib)
	switch {
	case s.instant():
		return latency.InstantRestore
	case s.SnapshotType == "ARCHIVE":
		return 2 * takes
	}
	return takes
}

// copies returns the collection called snapshots, instantSnapshots or images.
func (s *scope) copies(collection string) *collection[*snapshot] {
	switch collection {
	case "images":
		return &s.images
	case instantSnapshots:
		return &s.instantSnapshots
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

	SourceInstantSnapshot, SnapshotType string
}

func (r *request) insertSnapshot() (*job, *Error) {
	var body snapshotBody
	if err := r.decode(&body); err != nil {
		return nil, err
	}
	r.target.name = body.Name
	if body.SourceInstantSnapshot != "" && r.target.collection == "snapshots" {
		return r.planUpload(body)
	}
	permission := "compute.disks.createSnapshot"
	if r.target.collection == "images" {
		permission = "compute.disks.useReadOnly"
	}
	d, err := r.followDisk("sourceDisk", body.SourceDisk)
	if err = cmp.Or(r.require(permission), err); err != nil {
		return nil, err
	}
	// Google's guide to taking snapshots lists this for a regional disk.
	if d.regional() && r.target.collection == "snapshots" {
		if err := r.require("compute.instances.useReadOnly"); err != nil {
			return nil, err
		}
	}
	return r.planSnapshot(r.target, origin{disk: d}, body)
}

// planUpload plans a durable copy of an instant snapshot.
func (r *request) planUpload(body snapshotBody) (*job, *Error) {
	ref, err := r.follow("sourceInstantSnapshot", body.SourceInstantSnapshot, instantSnapshots)
	if err != nil {
		return nil, err
	}
	source, err := ref.snapshot()
	switch {
	case err != nil:
		return nil, err
	case body.SourceDisk != "":
		return nil, invalid("resource.sourceDisk", body.SourceDisk, "A snapshot can have only one source.")
	case !ref.scope.location.state.reachable():
		return nil, errUnreachable
	case source.Status != ready:
		return nil, notReady(source.SelfLink)
	}
	if err := r.require("compute.instantSnapshots.useReadOnly"); err != nil {
		return nil, err
	}
	return r.planSnapshot(r.target, origin{disk: source.disk, snapshot: source}, body)
}

// snapshotDisk is the older way to make a snapshot. Its operation is the disk's.
func (r *request) snapshotDisk() (*job, *Error) {
	var body snapshotBody
	d, err := r.target.disk()
	if err = cmp.Or(r.require("compute.snapshots.create"), err, r.decode(&body)); err != nil {
		return nil, err
	}
	ref := reference{d.scope.project.in(r.locations[global]), "snapshots", body.Name}
	work, err := r.planSnapshot(ref, origin{disk: d}, body)
	if err == nil {
		work.target = &d.Resource
	}
	return work, err
}

// planSnapshot copies a disk or, if from has one too, its instant snapshot.
func (r *request) planSnapshot(ref reference, from origin, body snapshotBody) (*job, *Error) {
	d := from.disk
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
	case !slices.Contains([]string{"", "STANDARD", "ARCHIVE"}, body.SnapshotType):
		return nil, invalid("resource.snapshotType", body.SnapshotType, "Must be STANDARD or ARCHIVE.")
	case s.image() && len(d.Users) > 0 && r.query.Get("forceCreate") != "true":
		return nil, inUse(d.SelfLink, d.Users[0])
	case r.tooSoon(d.snapshotted, snapshotPace):
		return nil, tooFrequent(d.SelfLink)
	}
	return r.capture(s, from), nil
}

var multiRegions = map[string]string{"us": "us", "europe": "eu", "asia": "asia"}

func checkStorageLocations(given []string) *Error {
	if len(given) == 0 {
		return nil
	}
	// Any region will do, also one that has no zones here.
	known := slices.Contains([]string{"us", "eu", "asia"}, given[0]) || regionPattern.MatchString(given[0])
	if len(given) > 1 || !known {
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
		s.SnapshotType = body.SnapshotType
	}
	return s
}

// capture copies the data at the end of the first step. An image's status does not show that moment.
func (r *request) capture(s *snapshot, from origin) *job {
	d, readers := from.disk, &from.disk.readers
	release := sync.OnceFunc(func() { *readers-- })
	copyData := func() *Error {
		release()
		s.SizeGiB, s.storedBytes = d.SizeGiB, r.usedBytes(d)
		return r.copyAtOneInstant(diskCopy{d, r.dataOf(s.Resource), s.SizeGiB})
	}
	// A disk is free once it is cut. An instant snapshot is read until the upload ends.
	if source := from.snapshot; source != nil {
		readers = &source.readers
		s.SourceInstant, s.SourceInstantID = source.SelfLink, source.ID
		s.SizeGiB, s.storedBytes = source.SizeGiB, source.storedBytes
		copyData = func() *Error { return hostFailure(r.dataOf(s.Resource).copyFrom(r.dataOf(source.Resource), s.SizeGiB)) }
	}
	cut := func() *Error {
		if !s.image() {
			s.Status = uploading
		}
		return copyData()
	}
	finish := func() *Error {
		release()
		if source := from.snapshot; source != nil && (d.gone || !d.scope.location.state.reachable()) {
			return ErrBackend // the data was still in the zone
		}
		if s.Status = ready; !s.image() {
			s.StorageBytes = decimal(s.storedBytes)
		}
		return nil
	}
	return &job{
		target: &s.Resource,
		accept: func() {
			s.hidden = true
			s.home.add(s)
			*readers++
			d.snapshotted.record()
		},
		start: func() *Error { s.hidden = false; return nil },
		steps: []step{
			{r.config.Latency.SnapshotCut, cut},
			{r.config.Latency.SnapshotUpload, finish},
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
	if d := s.disk; d != nil {
		d.instantSnapshots = slices.DeleteFunc(d.instantSnapshots, func(other *snapshot) bool { return other == s })
	}
	return hostFailure(e.dataOf(s.Resource).remove())
}

func (r *request) deleteSnapshot() (*job, *Error) {
	s, err := r.target.snapshot()
	if err != nil {
		return nil, err
	}
	before := s.Status
	if s.beingRead() || (before != ready && before != failed) {
		return nil, notReady(s.SelfLink)
	}
	takes := r.config.Latency.DeleteSnapshot
	if s.instant() {
		takes = r.config.Latency.Delete
	}
	return &job{
		target: &s.Resource,
		accept: func() { s.Status = deleting },
		steps:  []step{{takes, func() *Error { return r.removeSnapshot(s) }}},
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
