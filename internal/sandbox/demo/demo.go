// Package demo shows what Platter does with storage classes and claims, on the emulator.
package demo

import (
	"context"
	"errors"
	"fmt"
	"io"
	"path"
	"regexp"
	"slices"
	"strings"

	"google.golang.org/grpc/status"

	"github.com/platter-csi/platter/internal/sandbox"
	"github.com/platter-csi/platter/pkg/cloud"
	"github.com/platter-csi/platter/pkg/emulator"
)

// Options say what to show.
type Options struct {
	Manifests *Manifests
	// Zones are where the cluster has nodes. By default, where the classes want them.
	Zones []string
	// NoGuests is the result of guest.Isolate: why nothing can be mounted, or nil.
	NoGuests error
	Out      io.Writer
}

type demo struct {
	*sandbox.Sandbox
	Options
	driver     sandbox.Driver
	controller *sandbox.Controller
	machines   map[string]*sandbox.Machine // by name
	nodes      map[*sandbox.Machine]*sandbox.Node
}

// Run provisions and attaches every claim, prints the disks, and moves some of
// them between nodes. It fails if any claim could not be served.
func Run(ctx context.Context, options Options) (err error) {
	orders, notes, err := options.Manifests.orders(options.Zones)
	if err != nil {
		return err
	}
	d := &demo{Options: options, machines: map[string]*sandbox.Machine{}, nodes: map[*sandbox.Machine]*sandbox.Node{}}
	if d.driver, err = sandbox.Platter(); err != nil {
		return err
	}
	d.Sandbox, err = sandbox.Start(sandbox.Config{
		Cloud:  cloudFor(orders),
		Guests: options.NoGuests == nil,
	})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, d.Close()) }()
	if d.controller, err = d.StartController(ctx, d.driver); err != nil {
		return err
	}
	d.say("Platter's controller is running on an emulated Compute Engine. Nothing here reaches the cloud.")
	for _, note := range notes {
		d.say("%s", note)
	}
	return d.show(ctx, orders)
}

func (d *demo) show(ctx context.Context, orders []*order) error {
	for _, o := range orders {
		if o.err == nil {
			o.err = d.provision(ctx, o)
		}
	}
	if ctx.Err() != nil {
		return ctx.Err()
	}
	d.printDisks(orders)
	d.moveSome(ctx, orders)
	if ctx.Err() != nil {
		return ctx.Err()
	}
	var failures []string
	for _, o := range orders {
		if o.err != nil {
			failures = append(failures, fmt.Sprintf("  %s: %s", o.claim, status.Convert(o.err).Message()))
		}
	}
	if len(failures) > 0 {
		return fmt.Errorf("%d of %d claims would not work:\n%s", len(failures), len(orders), strings.Join(failures, "\n"))
	}
	return nil
}

var projectPattern = regexp.MustCompile(`projects/([^/]+)/(?:zones|regions)/`)

// cloudFor has the zones that the orders name, and the project of their storage pools and schedules.
func cloudFor(orders []*order) emulator.Config {
	config := emulator.Config{AssumeReferences: true}
	for _, o := range orders {
		offered := o.request.GetAccessibilityRequirements().GetRequisite()
		for _, zone := range slices.Concat(o.zones, sandbox.Zones(offered)) {
			if !slices.Contains(config.Zones, zone) {
				config.Zones = append(config.Zones, zone)
			}
		}
		for _, value := range o.request.GetParameters() {
			if found := projectPattern.FindStringSubmatch(value); found != nil {
				config.Project = found[1]
			}
		}
	}
	return config
}

func (d *demo) say(format string, args ...any) { _, _ = fmt.Fprintf(d.Out, format+"\n", args...) }

func (d *demo) provision(ctx context.Context, o *order) (err error) {
	if o.volume, err = d.controller.Create(ctx, o.request); err != nil {
		return err
	}
	if o.machine, err = d.machine(o.volume, o.volume.Zones()[0], 1); err != nil {
		return err
	}
	return d.controller.Attach(ctx, o.volume, o.machine)
}

// machine returns a node in the zone that can take the volume's type.
func (d *demo) machine(v *sandbox.Volume, zone string, number int) (m *sandbox.Machine, err error) {
	disk, _ := d.Cloud.Disk(v.VolumeId)
	family, size := "n2", "-standard-64" // large enough for pd-extreme
	if cloud.LookupDiskType(path.Base(disk.Type)).Hyperdisk() {
		family, size = "c3", "-standard-176"
	}
	name := fmt.Sprintf("%s-%s-%d", family, zone, number)
	if d.machines[name] == nil {
		d.machines[name], err = d.AddMachine(name, zone, family+size)
	}
	return d.machines[name], err
}
