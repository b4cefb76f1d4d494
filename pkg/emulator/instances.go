package emulator

import (
	"cmp"
	"regexp"
	"slices"
	"time"
)

type instance struct {
	Instance
	scope       *scope
	machine     machine
	guest       Guest
	attachments []*attachment
	queue       queue
	gone        bool
}

func (in *instance) view(bool) any { return new(in.Instance) }

type attachment struct {
	instance   *instance
	disk       *disk
	deviceName string
	mode       string
	// busType is SCSI or NVME.
	busType string
	// plugged is true while the guest has the device.
	plugged bool
	// fenced attachments are listed, but another instance took the disk by force.
	fenced bool
}

func (ref reference) instance() (*instance, *Error) { return ref.scope.instances.find(ref) }

func (in *instance) attachment(deviceName string) *attachment {
	if i := slices.IndexFunc(in.attachments, func(a *attachment) bool { return a.deviceName == deviceName }); i >= 0 {
		return in.attachments[i]
	}
	return nil
}

func (in *instance) listDisks() {
	in.Disks = make([]AttachedDisk, len(in.attachments))
	for i, a := range in.attachments {
		in.Disks[i] = AttachedDisk{
			Kind: "compute#attachedDisk", Type: "PERSISTENT", Mode: a.mode, Source: a.disk.SelfLink, DeviceName: a.deviceName,
			Index: new(i), Boot: new(a.disk.boot), AutoDelete: new(a.disk.boot), Interface: a.busType, SizeGiB: a.disk.SizeGiB,
		}
	}
}

func (d *disk) listUsers() {
	d.Users = nil
	for _, a := range d.attachments {
		d.Users = append(d.Users, a.instance.SelfLink)
	}
}

var deviceNamePattern = regexp.MustCompile(`^[\w.-]+$`)

func (r *request) attachDisk() (*job, *Error) {
	var body struct {
		Source, DeviceName, Mode, Interface string
		ForceAttach                         bool
	}
	in, err := r.target.instance()
	if err = cmp.Or(err, r.decode(&body)); err != nil {
		return nil, err
	}
	d, err := r.followDisk("source", body.Source)
	if err != nil {
		return nil, err
	}
	a := &attachment{
		instance: in, disk: d, deviceName: body.DeviceName, mode: cmp.Or(body.Mode, readWrite), busType: body.Interface,
	}
	force := body.ForceAttach || r.query.Get("forceAttach") == "true"
	use := "compute.disks.use"
	if a.mode == readOnly {
		use += "ReadOnly"
	}
	if err := cmp.Or(r.require(use, "iam.serviceAccounts.actAs"), a.checkRequest(force), d.checkReady()); err != nil {
		return nil, err
	}
	if r.fault.OtherChannel {
		if err := r.checkRoom(a, force, true); err != nil && err.Reason != "" {
			r.fault.OtherChannel = false // it has been turned already
			return nil, err
		}
	}
	return &job{target: &in.Resource, queue: &in.queue, steps: []step{{r.config.Latency.Attach, func() *Error {
		return r.attach(a, force)
	}}}}, nil
}

// checkRequest finds what the service refuses at once.
func (a *attachment) checkRequest(force bool) *Error {
	d := a.disk
	switch {
	case a.mode != readWrite && a.mode != readOnly:
		return invalid("resource.mode", a.mode, "Must be READ_WRITE or READ_ONLY.")
	case a.deviceName != "" && !deviceNamePattern.MatchString(a.deviceName):
		return invalid("resource.deviceName", a.deviceName, "Must consist of letters, digits, dots, dashes and underscores.")
	case !slices.Contains(d.zones, a.instance.scope.location):
		return invalid("resource.source", d.SelfLink, "The disk must be in the same zone as the instance.")
	case force && (!d.regional() || d.manyWriters()):
		return invalid("forceAttach", true, "Force attach is only supported for regional disks with one writer.")
	case a.mode == readWrite && d.AccessMode == readOnlyMany:
		return invalid("resource.mode", a.mode, "A READ_ONLY_MANY disk can only be attached read-only.")
	}
	return nil
}

func (d *disk) manyWriters() bool { return *d.MultiWriter || d.AccessMode == readWriteMany }

// checkRoom finds what is only known when the operation's turn has come.
func (e *Emulator) checkRoom(a *attachment, force, atOnce bool) *Error {
	in, d := a.instance, a.disk
	if in.gone {
		return notFound(in.SelfLink)
	}
	if err := d.checkReady(); err != nil {
		return err
	}
	for _, other := range d.attachments {
		readers := a.mode == readOnly && other.mode == readOnly && d.AccessMode != readWriteSingle
		if other.instance == in || (!force && !readers && !d.manyWriters()) {
			return inUse(d.SelfLink, other.instance.SelfLink)
		}
	}
	switch {
	case !in.machine.takes(d, e.config.HyperdiskArranged):
		return in.machine.incompatible(d, atOnce)
	case in.attachment(a.deviceName) != nil:
		return invalidUsage("The device name '%s' is already in use on '%s'.", a.deviceName, in.Path())
	}
	return in.checkLimits(d)
}

func (e *Emulator) attach(a *attachment, force bool) *Error {
	in, d := a.instance, a.disk
	if err := e.checkRoom(a, force, false); err != nil {
		return err
	}
	if force {
		if err := e.fence(d); err != nil {
			return err
		}
	}
	for n := 0; a.deviceName == ""; n++ {
		if name := "persistent-disk-" + decimal(n); in.attachment(name) == nil {
			a.deviceName = name
		}
	}
	a.busType = cmp.Or(a.busType, in.machine.diskInterface())
	if err := e.plug(a); err != nil {
		return err
	}
	in.attachments, d.attachments = append(in.attachments, a), append(d.attachments, a)
	d.LastAttach = timestamp(time.Now())
	in.listDisks()
	d.listUsers()
	return nil
}

func (e *Emulator) fence(d *disk) (err *Error) {
	for _, former := range slices.Clone(d.attachments) {
		if former.fenced = true; e.config.ForcedHolderLeaves {
			err = cmp.Or(err, e.detach(former))
		} else {
			err = cmp.Or(err, e.unplug(former))
		}
	}
	return err
}

func (r *request) detachDisk() (*job, *Error) {
	in, err := r.target.instance()
	if err != nil {
		return nil, err
	}
	deviceName := r.query.Get("deviceName")
	if deviceName == "" {
		return nil, invalid("deviceName", "", "Required field not specified.")
	}
	// The device name is looked up when the operation's turn comes, so it hits whatever has that name by then.
	find := func() (*attachment, *Error) {
		switch a := in.attachment(deviceName); {
		case in.gone:
			return nil, notFound(in.SelfLink)
		case a == nil:
			return nil, invalidUsage("No attached disk found with device name '%s'", deviceName)
		case a.disk.boot:
			return nil, invalidUsage("The boot disk cannot be detached.")
		default:
			return a, nil
		}
	}
	if _, err := find(); err != nil && r.fault.OtherChannel {
		r.fault.OtherChannel = false // it has been turned already
		return nil, err
	}
	return &job{target: &in.Resource, queue: &in.queue, steps: []step{{r.config.Latency.Detach, func() *Error {
		a, err := find()
		if err != nil {
			return err
		}
		return r.detach(a)
	}}}}, nil
}

func (e *Emulator) detach(a *attachment) *Error {
	if err := e.unplug(a); err != nil {
		return err
	}
	in, d := a.instance, a.disk
	is := func(other *attachment) bool { return other == a }
	in.attachments, d.attachments = slices.DeleteFunc(in.attachments, is), slices.DeleteFunc(d.attachments, is)
	d.LastDetach = timestamp(time.Now())
	in.listDisks()
	d.listUsers()
	return nil
}

func (e *Emulator) device(a *attachment) Device {
	return Device{
		Instance: a.instance.Path(), Name: a.deviceName, File: string(e.dataOf(a.disk.Resource)),
		SizeBytes: a.disk.SizeGiB * gib, ReadOnly: a.mode == readOnly, NVMe: a.busType == "NVME",
	}
}

func (e *Emulator) plug(a *attachment) *Error {
	if a.plugged || a.fenced || a.disk.boot || a.instance.guest == nil || a.instance.Status == terminated {
		return nil
	}
	err := e.dataOf(a.disk.Resource).extend(a.disk.SizeGiB)
	if err == nil {
		err = a.instance.guest.Attach(e.device(a))
	}
	a.plugged = err == nil
	return hostFailure(err)
}

func (e *Emulator) unplug(a *attachment) *Error {
	if !a.plugged {
		return nil
	}
	err := a.instance.guest.Detach(e.device(a))
	a.plugged = err != nil
	return hostFailure(err)
}

func changeInstance(change func(*Emulator, *instance) *Error) func(*request) (*job, *Error) {
	return func(r *request) (*job, *Error) {
		in, err := r.target.instance()
		if err != nil {
			return nil, err
		}
		return &job{target: &in.Resource, queue: &in.queue, steps: []step{{do: func() *Error {
			return change(r.Emulator, in)
		}}}}, nil
	}
}

func (in *instance) eachAttachment(f func(*attachment) *Error) (err *Error) {
	for _, a := range slices.Clone(in.attachments) {
		err = cmp.Or(err, f(a))
	}
	return err
}

func (e *Emulator) stop(in *instance) *Error {
	in.Status = terminated
	return in.eachAttachment(e.unplug)
}

func (e *Emulator) start(in *instance) *Error {
	in.Status = running
	return in.eachAttachment(e.plug)
}

func (e *Emulator) destroy(in *instance) *Error {
	err := in.eachAttachment(func(a *attachment) *Error {
		if err := e.detach(a); err != nil || !a.disk.boot {
			return err
		}
		return e.removeDisk(a.disk)
	})
	if err == nil {
		in.gone = true
		in.scope.instances.remove(in)
	}
	return err
}
