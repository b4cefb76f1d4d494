//go:build linux

package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/platter-csi/platter/internal/sandbox"
	"github.com/platter-csi/platter/pkg/cloud"
)

// mounts stages, publishes, unpublishes and unstages one volume at a time.
type mounts struct {
	fsType  string
	sizeGiB int64
	times   int
}

func (m mounts) run(ctx context.Context, r *rig) error {
	for _, formatted := range []bool{false, true} {
		job := nodeJob{r, m.fsType, m.sizeGiB, 1, formatted}
		work := fmt.Sprintf("Stage, publish, unpublish, unstage: a new %s volume of %d GiB", m.fsType, m.sizeGiB)
		if formatted {
			work = fmt.Sprintf("The same for an existing %s filesystem", m.fsType)
		}
		if err := job.record(ctx, work, m.times); err != nil {
			return err
		}
	}
	return nil
}

// crowd does the same for many new volumes at once.
type crowd struct{ volumes, times int }

func (c crowd) run(ctx context.Context, r *rig) error {
	work := fmt.Sprintf("Stage, publish, unpublish, unstage: %d new ext4 volumes at once on one node", c.volumes)
	if err := (nodeJob{r, "ext4", 10, c.volumes, false}).record(ctx, work, c.times); err != nil {
		return err
	}
	return r.recordUse(r.node.Process, "node, for those")
}

// amongMounts does each job on a node with n other mounts, as a node that is full of pods has.
func amongMounts(n int, jobs ...func(context.Context, *rig) error) func(context.Context, *rig) error {
	return func(ctx context.Context, r *rig) error {
		err := r.node.Machine.Do(func() error {
			for range n {
				dir, err := os.MkdirTemp("", "pod")
				if err := cmp.Or(err, unix.Mount("tmpfs", dir, "tmpfs", 0, "")); err != nil {
					return err
				}
			}
			return nil
		})
		for _, job := range jobs {
			if err == nil {
				err = job(ctx, r)
			}
		}
		for i := range r.figures {
			r.figures[i].work += fmt.Sprintf(", among %d other mounts", n)
		}
		return err
	}
}

// nodeJob is some volumes to mount and unmount at once.
type nodeJob struct {
	*rig
	fsType    string
	sizeGiB   int64
	volumes   int
	formatted bool
}

func (j nodeJob) record(ctx context.Context, work string, times int) error {
	floor, err := median(times, func() (cost, error) { return j.measure(ctx, j.byHand) })
	if err != nil {
		return fmt.Errorf("measure the floor: %w", err)
	}
	c, err := median(times, func() (cost, error) { return j.measure(ctx, j.byDriver) })
	if err == nil {
		j.rig.record(duration(work, c.elapsed, floor.elapsed))
	}
	return err
}

// measure times cycle on fresh volumes.
func (j nodeJob) measure(ctx context.Context, cycle func(context.Context, *sandbox.Volume) error) (c cost, err error) {
	volumes := make([]*sandbox.Volume, j.volumes)
	each := func(f func(i int) error) error {
		var group errgroup.Group
		for i := range volumes {
			group.Go(func() error { return f(i) })
		}
		return group.Wait()
	}
	if err := each(func(i int) (err error) {
		if volumes[i], err = j.attached(ctx, request(j.node.Machine.Zone, j.sizeGiB, j.fsType)); err != nil || !j.formatted {
			return err
		}
		return j.node.Machine.Do(func() error { return j.format(ctx, volumes[i]) })
	}); err != nil {
		return c, err
	}
	if c, err = j.time(func() error { return each(func(i int) error { return cycle(ctx, volumes[i]) }) }); err != nil {
		return c, err
	}
	return c, each(func(i int) error {
		return errors.Join(j.controller.Detach(ctx, volumes[i], j.node.Machine), j.controller.Delete(ctx, volumes[i]))
	})
}

func (j nodeJob) byDriver(ctx context.Context, v *sandbox.Volume) error {
	return inOrder(func() error { return j.node.Mount(ctx, v) }, func() error { return j.node.Unmount(ctx, v) })
}

// byHand is mkfs and the four system calls, with no check of any kind.
func (j nodeJob) byHand(ctx context.Context, v *sandbox.Volume) error {
	machine := j.node.Machine
	staging, target := machine.StagingPath(v), machine.TargetPath(v)
	return machine.Do(func() error {
		return inOrder(
			func() error { return errors.Join(os.MkdirAll(staging, 0o750), os.Mkdir(target, 0o750)) },
			func() error {
				if j.formatted {
					return nil
				}
				return j.format(ctx, v)
			},
			func() error { return unix.Mount(deviceOf(v), staging, j.fsType, 0, "") },
			func() error { return unix.Mount(staging, target, "", unix.MS_BIND, "") },
			func() error { return unix.Unmount(target, 0) },
			func() error { return unix.Unmount(staging, 0) },
		)
	})
}

func (j nodeJob) format(ctx context.Context, v *sandbox.Volume) error {
	return mkfs(ctx, j.fsType, deviceOf(v))
}

func mkfs(ctx context.Context, fsType, device string) error {
	if out, err := exec.CommandContext(ctx, "mkfs."+fsType, "-q", device).CombinedOutput(); err != nil {
		return fmt.Errorf("mkfs.%s: %w: %s", fsType, err, out)
	}
	return nil
}

func deviceOf(v *sandbox.Volume) string {
	id, _ := cloud.ParseDiskID(v.VolumeId) // a bad ID gives a path that does not exist
	return "/dev/disk/by-id/google-" + id.DeviceName()
}
