package demo

import (
	"cmp"
	"context"
	"fmt"
	"os/exec"

	"github.com/platter-csi/platter/internal/filesystem"
	"github.com/platter-csi/platter/internal/sandbox"
	"github.com/platter-csi/platter/pkg/driver"
)

// maxFormatGiB bounds the journals and tables that mkfs writes, since the disks are kept in memory.
const maxFormatGiB = 250

// moveSome moves one volume of each class, which shows all that a class does on a node.
func (d *demo) moveSome(ctx context.Context, pvcs []*pvc) {
	if d.NoGuests != nil {
		d.say("\nLeft out: formatting, mounting and moving a disk to another node, because %v.", d.NoGuests)
		return
	}
	moved := map[string]bool{}
	for _, p := range pvcs {
		if p.err != nil || moved[p.class] || ctx.Err() != nil {
			continue
		}
		fsType, obstacle := filesystemOf(p.volume)
		if obstacle != "" {
			d.say("\n%s: left out formatting and mounting, because %s.", p.name, obstacle)
			continue
		}
		moved[p.class] = true
		d.say("\n%s:", p.name)
		p.err = d.move(ctx, p, fsType)
		if p.err != nil && ctx.Err() == nil {
			d.say("  failed; the reason is below")
		}
	}
}

// filesystemOf returns the filesystem that v will get, or why the demo cannot format it.
func filesystemOf(v *sandbox.Volume) (fsType filesystem.Type, obstacle string) {
	// The controller has accepted the one and written the other.
	access, _ := driver.ParseAccess(v.Capability)
	attributes, _ := driver.ParseVolumeContext(v.VolumeContext)
	fsType = cmp.Or(access.FSType, attributes.FSType, filesystem.Default)
	_, missing := exec.LookPath("mkfs." + string(fsType))
	switch {
	case access.Block:
		obstacle = "it is a raw block volume"
	case access.ReadOnly():
		obstacle = "it is read-only"
	case v.CapacityBytes > maxFormatGiB<<30:
		obstacle = fmt.Sprintf("it is over %d GiB and the demo keeps disks in memory", maxFormatGiB)
	case missing != nil:
		obstacle = fmt.Sprintf("mkfs.%s is not installed", fsType)
	}
	return fsType, obstacle
}

func (d *demo) move(ctx context.Context, p *pvc, fsType filesystem.Type) error {
	v, from, zones := p.volume, p.machine, p.withNodes(p.volume.Zones())
	to, err := d.machineFor(p, zones[len(zones)-1])
	if err != nil {
		return err
	}
	note := "written on " + from.Name
	if err := d.whileMounted(ctx, v, from, func() error { return from.Write(v, note) }); err != nil {
		return err
	}
	d.say("  formatted as %s, mounted on %s, and wrote %q", fsType, from.Name, note)
	if err := d.controller.Detach(ctx, v, from); err != nil {
		return err
	}
	if err := d.controller.Attach(ctx, v, to); err != nil {
		return err
	}
	if err := d.whileMounted(ctx, v, to, func() error { return to.Verify(v, note) }); err != nil {
		return err
	}
	d.say("  moved the disk to %s, mounted it, and read %q", to.Name, note)
	return nil
}

func (d *demo) whileMounted(ctx context.Context, v *sandbox.Volume, m *sandbox.Machine, use func() error) (err error) {
	if d.nodes[m] == nil {
		if d.nodes[m], err = d.StartNode(ctx, d.driver, m); err != nil {
			return err
		}
	}
	if err := d.nodes[m].Mount(ctx, v); err != nil {
		return err
	}
	if err := use(); err != nil {
		return err
	}
	return d.nodes[m].Unmount(ctx, v)
}
