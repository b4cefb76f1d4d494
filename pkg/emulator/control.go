package emulator

import (
	"cmp"
	"fmt"
	"maps"
)

// The methods here change the cloud at once, behind the API's back: no
// operation, latency, fault, quota or call count applies.

// InstanceSpec describes a virtual machine. Only Name is required.
type InstanceSpec struct {
	// Project and Zone default to those that the metadata server names.
	Project, Zone, Name string
	// MachineType defaults to n2-standard-4. It decides the attach limit, the disk types, and SCSI or NVMe.
	MachineType string
	// GPU matters only for N1, which takes no Hyperdisk with one.
	GPU   bool
	Guest Guest
}

// AddInstance adds a running instance, with a boot disk of the same name, and returns its path.
func (e *Emulator) AddInstance(spec InstanceSpec) (string, error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	ref, err := e.locate(spec.Project, "zones/"+cmp.Or(spec.Zone, e.config.Zones[0]), "instances", spec.Name)
	if err != nil {
		return "", err
	}
	m := parseMachine(cmp.Or(spec.MachineType, defaultMachineType), spec.GPU)
	return pathOf(ref.link()), asError(e.addInstance(ref, m, spec.Guest))
}

func (e *Emulator) locate(project, where, collection, name string) (reference, *Error) {
	p, l := e.projects[cmp.Or(project, e.config.Project)], e.locations[where]
	switch {
	case p == nil:
		return reference{}, invalid("project", project, "It is neither Config.Project nor in Config.OtherProjects.")
	case l == nil:
		return reference{}, invalid("zone", where, "It is not in Config.Zones.")
	}
	return reference{p.in(l), collection, name}, checkName("name", name)
}

func (e *Emulator) addInstance(ref reference, m machine, guest Guest) *Error {
	s := ref.scope
	if s.instances.taken(ref.name) {
		return alreadyExists(ref.link())
	}
	boot, err := e.addDisk(reference{s, "disks", ref.name}, m.bootDiskType(), diskBody{shape: shape{SizeGiB: 10}})
	if err != nil {
		return err
	}
	boot.boot = true
	in := &instance{scope: s, machine: m, guest: guest, Instance: Instance{
		Resource: e.newResource("instance", ref, ""), Status: running, Zone: s.link,
		MachineType: s.linkTo("machineTypes", m.name),
	}}
	s.instances.add(in)
	return e.attach(&attachment{instance: in, disk: boot, mode: readWrite}, false)
}

func (e *Emulator) instanceAt(path string) (*instance, *Error) {
	ref, err := e.resolve(e.projects[e.config.Project], "instance", path, "instances")
	if err != nil {
		return nil, err
	}
	return ref.instance()
}

func (e *Emulator) diskAt(path string) (*disk, *Error) {
	ref, err := e.resolve(e.projects[e.config.Project], "disk", path, "disks")
	if err != nil {
		return nil, err
	}
	return ref.disk()
}

// with runs f, with the lock held, on what find finds.
func with[T any](e *Emulator, find func(string) (T, *Error), path string, f func(T) *Error) error {
	e.mu.Lock()
	defer e.mu.Unlock()
	found, err := find(path)
	if err != nil {
		return err
	}
	return asError(f(found))
}

// StopInstance makes it TERMINATED. Its disks stay attached, but its guest loses them.
func (e *Emulator) StopInstance(path string) error { return with(e, e.instanceAt, path, e.stop) }

// StartInstance makes it RUNNING and gives its guest its disks.
func (e *Emulator) StartInstance(path string) error { return with(e, e.instanceAt, path, e.start) }

// DeleteInstance frees its disks. Its queued operations fail.
func (e *Emulator) DeleteInstance(path string) error { return with(e, e.instanceAt, path, e.destroy) }

// RecreateInstance replaces it with one of the same name and guest, and only a boot disk.
func (e *Emulator) RecreateInstance(path string) error {
	return with(e, e.instanceAt, path, func(in *instance) *Error {
		if err := e.destroy(in); err != nil {
			return err
		}
		return e.addInstance(reference{in.scope, "instances", in.Name}, in.machine, in.guest)
	})
}

// DiskSpec describes a disk. Only Name is required.
type DiskSpec struct {
	// Project and Zone default to those that the metadata server names.
	Project, Zone, Name string
	// ReplicaZones, two names, make it regional.
	ReplicaZones []string
	// Type defaults to pd-balanced, and SizeGiB to 10 or the type's minimum.
	Type        string
	SizeGiB     int64
	Description string
	Labels      map[string]string
	// AttachedTo is the path of an instance that holds it read-write, under
	// the device name that CSI drivers use: its name, plus _regional if it is.
	AttachedTo string
}

// AddDisk adds a READY disk and returns its path. It takes microseconds, so it can seed a large project.
func (e *Emulator) AddDisk(spec DiskSpec) (string, error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	body := diskBody{insertion: insertion{Description: spec.Description, Labels: maps.Clone(spec.Labels)}}
	where, deviceName := "zones/"+cmp.Or(spec.Zone, e.config.Zones[0]), spec.Name
	for _, zone := range spec.ReplicaZones {
		body.ReplicaZones = append(body.ReplicaZones, "zones/"+zone)
		where, deviceName = "regions/"+regionOf(zone), spec.Name+"_regional"
	}
	ref, err := e.locate(spec.Project, where, "disks", spec.Name)
	if err != nil {
		return "", err
	}
	typeName := cmp.Or(spec.Type, "pd-balanced")
	if kind := findDiskType(typeName, ref.scope.location); kind != nil {
		body.SizeGiB = number(cmp.Or(spec.SizeGiB, max(10, kind.leastIn(ref.scope.location))))
	}
	d, err := e.addDisk(ref, typeName, body)
	if err != nil {
		return "", err
	}
	if spec.AttachedTo != "" {
		err = e.attachTo(d, spec.AttachedTo, deviceName)
	}
	return d.Path(), asError(err)
}

func (e *Emulator) addDisk(ref reference, typeName string, body diskBody) (*disk, *Error) {
	if ref.scope.disks.taken(ref.name) {
		return nil, alreadyExists(ref.link())
	}
	d, err := e.newDisk(ref, typeName, body)
	if err == nil {
		d.register()
	}
	return d, err
}

// AttachDisk attaches a disk read-write, as an operator might.
func (e *Emulator) AttachDisk(diskPath, instancePath, deviceName string) error {
	return with(e, e.diskAt, diskPath, func(d *disk) *Error { return e.attachTo(d, instancePath, deviceName) })
}

func (e *Emulator) attachTo(d *disk, instancePath, deviceName string) *Error {
	in, err := e.instanceAt(instancePath)
	if err != nil {
		return err
	}
	a := &attachment{instance: in, disk: d, deviceName: deviceName, mode: readWrite}
	if err := a.checkRequest(false); err != nil {
		return err
	}
	return e.attach(a, false)
}

// DetachDisk takes a disk from every instance that holds it.
func (e *Emulator) DetachDisk(path string) error { return with(e, e.diskAt, path, e.detachAll) }

func (e *Emulator) detachAll(d *disk) *Error {
	for len(d.attachments) > 0 {
		if err := e.detach(d.attachments[0]); err != nil {
			return err
		}
	}
	return nil
}

// DeleteDisk removes a disk, even an attached one.
func (e *Emulator) DeleteDisk(path string) error {
	return with(e, e.diskAt, path, func(d *disk) *Error {
		if err := e.detachAll(d); err != nil {
			return err
		}
		return e.removeDisk(d)
	})
}

// SetDiskStatus makes a disk FAILED, UNAVAILABLE or READY, for example.
func (e *Emulator) SetDiskStatus(path, status string) error {
	return with(e, e.diskAt, path, func(d *disk) *Error {
		d.Status = status
		return nil
	})
}

// DiskFile returns the sparse file that holds a disk's data.
func (e *Emulator) DiskFile(path string) (file string, err error) {
	if e.config.Dir == "" {
		return "", fmt.Errorf("disk %s has no file: set Config.Dir", path)
	}
	err = with(e, e.diskAt, path, func(d *disk) *Error {
		file = string(e.dataOf(d.Resource))
		return hostFailure(data(file).extend(d.SizeGiB))
	})
	return file, err
}
