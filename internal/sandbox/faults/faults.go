// Package faults breaks and mends the zones and instances of an emulated cloud.
// Tests call it directly, and platter-sandbox reaches it over a socket.
package faults

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/platter-csi/platter/pkg/emulator"
)

// Kind is a way to fail.
type Kind string

const (
	// Zone makes a zone's API fail and cuts its instances off the network. They go on running.
	Zone Kind = "zone"
	// Stock leaves a zone without capacity: it makes no new disk, and starts no stopped instance.
	Stock Kind = "stock"
	// Instance cuts the power of one instance.
	Instance Kind = "instance"
)

// Fault is one thing that is broken.
type Fault struct {
	Kind Kind
	// Name is that of a zone or an instance.
	Name string
}

func (f Fault) String() string { return string(f.Kind) + " " + f.Name }

// Machine is an instance that faults can reach.
type Machine struct {
	Name, Zone string
	// SetPower stops or starts the instance and what runs on it.
	SetPower func(on bool) error
	// SetNetwork disconnects or reconnects it. It is nil if the machine has no network of its own.
	SetNetwork func(connected bool) error
}

// Injector holds the faults of one cloud. It is safe for concurrent use.
type Injector struct {
	cloud    *emulator.Emulator
	machines map[string]Machine

	mu     sync.Mutex
	broken map[Fault]bool
}

// New returns an injector with nothing broken.
func New(cloud *emulator.Emulator, machines ...Machine) *Injector {
	in := &Injector{cloud: cloud, machines: map[string]Machine{}, broken: map[Fault]bool{}}
	for _, machine := range machines {
		in.machines[machine.Name] = machine
	}
	return in
}

// Break begins a fault. It is no error if that is broken already.
func (in *Injector) Break(fault Fault) error { return in.set(fault, true) }

// Mend ends a fault. It is no error if that is not broken.
func (in *Injector) Mend(fault Fault) error { return in.set(fault, false) }

// Broken returns the current faults, sorted.
func (in *Injector) Broken() []Fault {
	in.mu.Lock()
	defer in.mu.Unlock()
	var list []Fault
	for fault, broken := range in.broken {
		if broken {
			list = append(list, fault)
		}
	}
	slices.SortFunc(list, func(a, b Fault) int { return strings.Compare(a.String(), b.String()) })
	return list
}

func (in *Injector) set(fault Fault, broken bool) error {
	in.mu.Lock()
	defer in.mu.Unlock()
	if err := in.validate(fault); err != nil {
		return err
	}
	var err error
	switch fault.Kind {
	case Instance:
		err = in.setPower(in.machines[fault.Name], !broken)
	case Zone:
		err = in.setNetwork(fault.Name, !broken)
	}
	if err != nil {
		return err
	}
	in.broken[fault] = broken
	if fault.Kind != Instance {
		in.cloud.SetLocation(fault.Name, in.zoneState(fault.Name))
	}
	return nil
}

func (in *Injector) validate(fault Fault) error {
	var noun string
	var names []string
	switch fault.Kind {
	case Zone, Stock:
		noun, names = "zone", in.cloud.Zones()
	case Instance:
		noun, names = "instance", slices.Sorted(maps.Keys(in.machines))
	default:
		return fmt.Errorf("unknown fault %q; use %s, %s or %s", fault.Kind, Zone, Stock, Instance)
	}
	if !slices.Contains(names, fault.Name) {
		return fmt.Errorf("there is no %s %q; the sandbox has %s", noun, fault.Name, strings.Join(names, ", "))
	}
	return nil
}

func (in *Injector) setPower(machine Machine, on bool) error {
	stopped := in.broken[Fault{Instance, machine.Name}]
	if on != stopped {
		return nil
	}
	if stock := (Fault{Stock, machine.Zone}); on && in.broken[stock] {
		return fmt.Errorf("%s cannot start while its zone is out of stock; mend %s first", machine.Name, stock)
	}
	return machine.SetPower(on)
}

func (in *Injector) setNetwork(zone string, connected bool) (err error) {
	for _, machine := range in.machines {
		if machine.Zone == zone && machine.SetNetwork != nil {
			err = errors.Join(err, machine.SetNetwork(connected))
		}
	}
	return err
}

func (in *Injector) zoneState(zone string) emulator.LocationState {
	switch {
	case in.broken[Fault{Zone, zone}]:
		// Not Down: nothing may count on the cloud to announce an outage.
		return emulator.Unreachable
	case in.broken[Fault{Stock, zone}]:
		return emulator.StockedOut
	default:
		return emulator.Up
	}
}
