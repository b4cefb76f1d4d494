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
	pvcs, notes, err := options.Manifests.pvcs(options.Zones)
	if err != nil {
		return err
	}
	d := &demo{Options: options, machines: map[string]*sandbox.Machine{}, nodes: map[*sandbox.Machine]*sandbox.Node{}}
	if d.driver, err = sandbox.Platter(); err != nil {
		return err
	}
	d.Sandbox, err = sandbox.Start(sandbox.Config{
		Cloud:  cloudFor(pvcs),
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
	return d.show(ctx, pvcs)
}

func (d *demo) show(ctx context.Context, pvcs []*pvc) error {
	for _, p := range pvcs {
		if p.err == nil {
			p.err = d.provision(ctx, p)
		}
	}
	if ctx.Err() != nil {
		return ctx.Err()
	}
	d.printDisks(pvcs)
	d.moveSome(ctx, pvcs)
	if ctx.Err() != nil {
		return ctx.Err()
	}
	var failures []string
	for _, p := range pvcs {
		if p.err != nil {
			failures = append(failures, fmt.Sprintf("  %s: %s", p.name, status.Convert(p.err).Message()))
		}
	}
	if len(failures) > 0 {
		return fmt.Errorf("%d of %d claims would not work:\n%s", len(failures), len(pvcs), strings.Join(failures, "\n"))
	}
	return nil
}

var projectPattern = regexp.MustCompile(`projects/([^/]+)/(?:zones|regions)/`)

// cloudFor has the zones that the PVCs name, and the project of their storage pools and schedules.
func cloudFor(pvcs []*pvc) emulator.Config {
	config := emulator.Config{AssumeReferences: true}
	for _, p := range pvcs {
		offered := p.request.GetAccessibilityRequirements().GetRequisite()
		for _, zone := range slices.Concat(p.nodeZones, sandbox.Zones(offered)) {
			if !slices.Contains(config.Zones, zone) {
				config.Zones = append(config.Zones, zone)
			}
		}
		for _, value := range p.request.GetParameters() {
			if found := projectPattern.FindStringSubmatch(value); found != nil {
				config.Project = found[1]
			}
		}
	}
	return config
}

func (d *demo) say(format string, args ...any) { _, _ = fmt.Fprintf(d.Out, format+"\n", args...) }

func (d *demo) provision(ctx context.Context, p *pvc) (err error) {
	if p.volume, err = d.create(ctx, p); err != nil {
		return err
	}
	zones := p.withNodes(p.volume.Zones())
	if len(zones) == 0 {
		return fmt.Errorf("its disk is in %s, where the cluster has no node, so its pod would stay Pending; "+
			"add a node there, or change the class", strings.Join(p.volume.Zones(), " and "))
	}
	if p.machine, err = d.machineFor(p, zones[0]); err != nil {
		return err
	}
	return d.controller.Attach(ctx, p.volume, p.machine)
}

// create returns the first error if no size will do for a trial.
func (d *demo) create(ctx context.Context, p *pvc) (*sandbox.Volume, error) {
	volume, firstErr := d.controller.Create(ctx, p.request)
	if firstErr == nil || !p.trial {
		return volume, firstErr
	}
	for _, gib := range trialSizesGiB[1:] {
		p.request.CapacityRange.RequiredBytes = gib * cloud.GiB
		if volume, err := d.controller.Create(ctx, p.request); err == nil {
			return volume, nil
		}
	}
	return nil, firstErr
}

// diskOf returns a volume's disk or, of a multi-zone volume, the first copy.
func (d *demo) diskOf(v *sandbox.Volume) emulator.Disk {
	id, _ := cloud.ParseDiskID(v.VolumeId) // the controller wrote it
	if id.MultiZone() {
		id = id.In(v.Zones()[0])
	}
	disk, _ := d.Cloud.Disk(id.String())
	return disk
}

// disksPerMachine is within the limit of every disk type.
const disksPerMachine = 8

// machineFor returns a node in the zone that can take the PVC's disk, and does not hold it yet.
func (d *demo) machineFor(p *pvc, zone string) (m *sandbox.Machine, err error) {
	family, size := "n2", "-standard-64" // large enough for pd-extreme
	if cloud.LookupDiskType(path.Base(d.diskOf(p.volume).Type)).Hyperdisk() {
		family, size = "c3", "-standard-176"
	}
	for number := 1; ; number++ {
		name := fmt.Sprintf("%s-%s-%d", family, zone, number)
		m = d.machines[name]
		if m == nil {
			d.machines[name], err = d.AddMachine(name, zone, family+size)
			return d.machines[name], err
		}
		instance, _ := d.Cloud.Instance(m.ID)
		if m != p.machine && len(instance.Disks[1:]) < disksPerMachine {
			return m, nil
		}
	}
}
