package emulator

import (
	"cmp"
	"path"
	"slices"
	"time"
)

type diskBody struct {
	insertion
	shape
	Type, StoragePool                       string
	ReplicaZones, ResourcePolicies          []string
	SourceSnapshot, SourceImage, SourceDisk string
	SourceInstantSnapshot                   string
	DiskEncryptionKey                       *EncryptionKey
	EnableConfidentialCompute, MultiWriter  bool
}

// origin is where a new disk's content comes from. The zero value is nowhere.
type origin struct {
	disk     *disk
	snapshot *snapshot
	sizeGiB  int64
}

func (r *request) insertDisk() (*job, *Error) {
	var body diskBody
	if err := r.decode(&body); err != nil {
		return nil, err
	}
	r.target.name = body.Name
	tags, err := r.checkInsertion(body.insertion, "disks")
	if err != nil {
		return nil, err
	}
	if r.target.scope.disks.taken(body.Name) {
		return nil, alreadyExists(r.target.link())
	}
	from, err := r.findOrigin(body)
	if err != nil {
		return nil, err
	}
	typeName, err := r.typeFor(body, from)
	if err != nil {
		return nil, err
	}
	if body.SizeGiB = cmp.Or(body.SizeGiB, number(from.sizeGiB)); int64(body.SizeGiB) < from.sizeGiB {
		return nil, invalid("resource.sizeGb", body.SizeGiB,
			"Requested disk size cannot be smaller than the source size ("+decimal(from.sizeGiB)+" GB).")
	}
	d, err := r.newDisk(r.target, typeName, body)
	if err != nil {
		return nil, err
	}
	d.Tags = tags
	if err := cmp.Or(r.setOptions(d, body), r.setOrigin(d, from), d.checkQuota(d.SizeGiB)); err != nil {
		return nil, err
	}
	return r.creation(d, from), nil
}

func (r *request) findOrigin(body diskBody) (from origin, err *Error) {
	sources := []string{body.SourceDisk, body.SourceSnapshot, body.SourceImage, body.SourceInstantSnapshot}
	sources = slices.DeleteFunc(sources, func(s string) bool { return s == "" })
	switch {
	case len(sources) == 0:
		return from, nil
	case len(sources) > 1:
		return from, invalid("resource.sourceSnapshot", sources[1], "A disk can have only one source.")
	case body.SourceDisk != "":
		if from.disk, err = r.followDisk("sourceDisk", body.SourceDisk); err != nil {
			return from, err
		}
		from.sizeGiB = from.disk.SizeGiB
		return from, cmp.Or(r.require("compute.disks.useReadOnly"), from.disk.checkReady())
	}
	field, collection := "sourceSnapshot", "snapshots"
	if body.SourceImage != "" {
		field, collection = "sourceImage", "images"
	} else if body.SourceInstantSnapshot != "" {
		field, collection = "sourceInstantSnapshot", instantSnapshots
	}
	ref, err := r.follow(field, sources[0], collection)
	if err != nil {
		return from, err
	}
	if from.snapshot, err = ref.snapshot(); err != nil {
		return from, err
	}
	from.sizeGiB = from.snapshot.SizeGiB
	if from.snapshot.Status != ready {
		return from, notReady(ref.link())
	}
	return from, r.require("compute." + collection + ".useReadOnly")
}

func (r *request) typeFor(body diskBody, from origin) (string, *Error) {
	switch {
	case body.Type != "":
		ref, err := r.follow("type", body.Type, "diskTypes")
		if err == nil && ref.scope.location != r.target.scope.location {
			err = invalid("resource.type", body.Type, "The disk type must be in the same location as the disk.")
		}
		return ref.name, err
	case from.disk != nil:
		return from.disk.cloneType(r.target.scope.location), nil
	case from.snapshot != nil && from.snapshot.instant():
		return from.snapshot.disk.kind.name, nil
	}
	return "pd-standard", nil
}

func (d *disk) cloneType(where *location) string {
	if where.isRegion() {
		return d.kind.regionalClone
	}
	return d.kind.name
}

// newDisk returns a READY disk that is not registered yet.
func (e *Emulator) newDisk(ref reference, typeName string, body diskBody) (*disk, *Error) {
	s := ref.scope
	kind := findDiskType(typeName, s.location)
	if kind == nil {
		return nil, invalid("resource.type", s.linkTo("diskTypes", typeName),
			"The referenced diskType resource cannot be found.")
	}
	body.SizeGiB = cmp.Or(body.SizeGiB, number(kind.byDefault))
	fitted, err := kind.fit(body.shape, s.location)
	if err != nil {
		return nil, err
	}
	d := &disk{scope: s, kind: kind, Disk: Disk{
		Resource: e.newResource("disk", ref, body.Description), Status: ready, Type: s.linkTo("diskTypes", typeName),
		Labels: body.Labels, LabelFingerprint: fingerprint(body.Labels), BlockSize: 4096,
		Confidential: new(body.EnableConfidentialCompute), MultiWriter: new(false),
	}}
	d.Zone, d.Region = s.links()
	d.setShape(fitted)
	return d, e.place(d, body.ReplicaZones)
}

func (e *Emulator) place(d *disk, replicaZones []string) *Error {
	if !d.regional() {
		d.zones = []*location{d.scope.location}
		if len(replicaZones) > 0 {
			return invalid("resource.replicaZones", replicaZones, "Only regional disks have replica zones.")
		}
		return nil
	}
	for _, link := range replicaZones {
		zone := e.locations["zones/"+path.Base(link)]
		if zone != nil && zone.region == d.scope.location && path.Base(path.Dir(link)) == "zones" {
			d.zones = append(d.zones, zone)
			d.ReplicaZones = append(d.ReplicaZones, d.scope.project.in(zone).link)
		}
	}
	if len(replicaZones) != 2 || len(d.zones) != 2 || d.zones[0] == d.zones[1] {
		return invalid("resource.replicaZones", replicaZones,
			"Must be the URLs of two different zones in "+d.scope.location.name+".")
	}
	return nil
}

func (r *request) setOptions(d *disk, body diskBody) (err *Error) {
	if d.EncryptionKey, err = r.useKey(body.DiskEncryptionKey); err != nil {
		return err
	}
	// v1 has no such field, and skips it like any other that it does not know.
	*d.MultiWriter = body.MultiWriter && r.beta
	switch {
	case *d.MultiWriter && d.kind.hyperdisk():
		return invalid("resource.multiWriter", true, "Hyperdisks use accessMode instead.")
	case *d.Confidential && (d.EncryptionKey == nil || !d.kind.hyperdisk()):
		return invalid("resource.enableConfidentialCompute", true, "Confidential mode needs a Hyperdisk and a KMS key.")
	case body.StoragePool != "" && (!d.kind.pooled || *d.Confidential):
		return invalid("resource.storagePool", body.StoragePool, "This disk cannot be created in a storage pool.")
	case body.StoragePool != "":
		if d.StoragePool, err = r.use("storagePool", body.StoragePool, "storagePools", d.scope.location); err != nil {
			return err
		}
	}
	for _, policy := range body.ResourcePolicies {
		link, err := r.use("resourcePolicies", policy, "resourcePolicies", d.scope.location.area())
		if err = cmp.Or(err, r.require("compute.disks.addResourcePolicies")); err != nil {
			return err
		}
		d.ResourcePolicies = append(d.ResourcePolicies, link)
	}
	return nil
}

func (r *request) setOrigin(d *disk, from origin) *Error {
	switch s := from.snapshot; {
	case s != nil && d.kind.name == "hyperdisk-ml" && d.AccessMode != readOnlyMany:
		return invalid("resource.accessMode", d.AccessMode,
			"A hyperdisk-ml disk that is created from a snapshot or an image must be READ_ONLY_MANY.")
	case from.disk != nil:
		d.SourceDisk, d.SourceDiskID = from.disk.SelfLink, from.disk.ID
		return r.checkClone(d, from.disk)
	case s != nil && s.instant():
		d.SourceInstant, d.SourceInstantID = s.SelfLink, s.ID
		return checkInstantRestore(d, s)
	case s != nil && s.image():
		d.SourceImage, d.SourceImageID = s.SelfLink, s.ID
	case s != nil:
		d.SourceSnapshot, d.SourceSnapshotID = s.SelfLink, s.ID
		if !d.regional() && r.tooSoon(s.restored[d.scope.location], restorePace) {
			return tooFrequent(s.SelfLink)
		}
	}
	return nil
}

func (r *request) checkClone(d, source *disk) *Error {
	var why string
	switch {
	case source.regional() && source.scope.location != d.scope.location:
		why = "A regional disk can only be cloned to a regional disk in its region."
	case !source.regional() && !slices.Contains(d.zones, source.scope.location):
		why = "The clone must be in the zone of the source disk."
	case d.kind.name != source.cloneType(d.scope.location):
		why = "A " + source.kind.name + " disk cannot be cloned to this type."
	case keyName(d.EncryptionKey) != keyName(source.EncryptionKey):
		why = "The clone must use the encryption key of the source disk."
	case source.StoragePool != "":
		why = "A disk in a storage pool cannot be cloned."
	case r.tooSoon(source.cloned, clonePace):
		return tooFrequent(source.SelfLink)
	default:
		return nil
	}
	return invalid("resource.sourceDisk", source.SelfLink, why)
}

func keyName(key *EncryptionKey) string {
	if key == nil {
		return ""
	}
	return key.KMSKeyName
}

func (r *request) creation(d *disk, from origin) *job {
	latency := r.config.Latency
	var takes time.Duration
	fill := func() *Error { return nil }
	switch {
	case from.disk != nil:
		d.Status, takes, d.assumedBytes = creating, latency.Clone, from.disk.assumedBytes
		fill = func() *Error { return r.copyAtOneInstant(diskCopy{from.disk, r.dataOf(d.Resource), d.SizeGiB}) }
	case from.snapshot != nil:
		d.Status, takes, d.assumedBytes = restoring, from.snapshot.restoreTime(latency), from.snapshot.storedBytes
		fill = func() *Error {
			return hostFailure(r.dataOf(d.Resource).copyFrom(r.dataOf(from.snapshot.Resource), d.SizeGiB))
		}
	default:
		d.Status, takes = creating, latency.Create
	}
	return &job{
		target: &d.Resource,
		accept: func() {
			d.hidden = true
			d.register()
			from.hold(d.scope.location)
		},
		start: func() *Error {
			r.after(latency.Unseen, func() { d.hidden = false })
			return nil
		},
		steps: []step{{takes, func() *Error {
			if slices.ContainsFunc(d.zones, func(l *location) bool { return l.state == StockedOut }) {
				return ErrStockOut
			}
			if err := fill(); err != nil {
				return err
			}
			from.release()
			d.hidden = false
			r.after(r.fault.ReadyLate, func() { d.Status = ready })
			return nil
		}}},
		undo: func() {
			from.release()
			if d.hidden, d.Status = false, failed; !r.fault.LeaveFailed {
				_ = r.removeDisk(d) // the operation has its error already
			}
		},
	}
}

// hold keeps the source from being deleted, and counts its use.
func (o origin) hold(where *location) {
	if o.disk != nil {
		o.disk.readers++
		o.disk.cloned.record()
	}
	if s := o.snapshot; s != nil {
		s.readers++
		if !s.instant() {
			s.restored[where] = append(s.restored[where], time.Now())
		}
	}
}

func (o origin) release() {
	if o.disk != nil {
		o.disk.readers--
	}
	if o.snapshot != nil {
		o.snapshot.readers--
	}
}
