//go:build linux

package host

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"syscall"

	"golang.org/x/sync/semaphore"

	"github.com/platter-csi/platter/internal/filesystem"
)

// Tool is a program that the node runs.
type Tool struct {
	Name, Package string
	// For lists the filesystems that cannot be served without it.
	For []filesystem.Type
}

var (
	extOnly   = []filesystem.Type{filesystem.Ext4, filesystem.Ext3, filesystem.Ext2}
	xfsOnly   = []filesystem.Type{filesystem.XFS}
	btrfsOnly = []filesystem.Type{filesystem.Btrfs}

	blkid      = Tool{"blkid", "util-linux", filesystem.Types}
	mountTool  = Tool{"mount", "mount", filesystem.Types}
	umountTool = Tool{"umount", "mount", filesystem.Types}
	mke2fs     = Tool{"mke2fs", "e2fsprogs", extOnly}
	e2fsck     = Tool{"e2fsck", "e2fsprogs", extOnly}
	resize2fs  = Tool{"resize2fs", "e2fsprogs", extOnly}
	mkfsXFS    = Tool{"mkfs.xfs", "xfsprogs", xfsOnly}
	xfsGrowfs  = Tool{"xfs_growfs", "xfsprogs", xfsOnly}
	mkfsBtrfs  = Tool{"mkfs.btrfs", "btrfs-progs", btrfsOnly}
	btrfsAdmin = Tool{"btrfs", "btrfs-progs", btrfsOnly}
)

// MissingTools lists the tools that are not on the PATH.
func MissingTools() []Tool {
	var missing []Tool
	for _, tool := range []Tool{
		blkid, mountTool, umountTool, mke2fs, e2fsck, resize2fs, mkfsXFS, xfsGrowfs, mkfsBtrfs, btrfsAdmin,
	} {
		if _, err := exec.LookPath(tool.Name); err != nil {
			missing = append(missing, tool)
		}
	}
	return missing
}

// Advice says what to do when the tool is missing.
func (t Tool) Advice() string {
	return fmt.Sprintf("%s is not installed; add the package %s to the node image", t.Name, t.Package)
}

// run waits for a place in the queue and runs the tool. Only the wait ends
// with ctx: stopping fsck or mkfs halfway does harm, and the retry would start over.
func (t Tool) run(ctx context.Context, queue *semaphore.Weighted, args ...string) (output string, err error) {
	if err := queue.Acquire(ctx, 1); err != nil {
		return "", err
	}
	defer queue.Release(1)
	return t.runNow(args...)
}

func (t Tool) runNow(args ...string) (output string, err error) {
	var out tail
	cmd := exec.Command(t.Name, args...)
	cmd.Stdout, cmd.Stderr = &out, &out
	cmd.Env = append(os.Environ(), "LC_ALL=C")
	// A tool that outlived a crash would write to the disk at the same time as
	// the retry. The signal is tied to the thread, which therefore has to stay.
	// Its own process group keeps a Ctrl-C from reaching it.
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL, Setpgid: true}
	runtime.LockOSThread()
	err = cmd.Run()
	runtime.UnlockOSThread()

	output = string(bytes.TrimSpace(out))
	switch {
	case err == nil:
		return output, nil
	case errors.Is(err, exec.ErrNotFound):
		return "", errors.New(t.Advice())
	case cmd.ProcessState != nil && !cmd.ProcessState.Exited():
		return output, fmt.Errorf("%s was killed (%w), most likely for lack of memory; "+
			"raise the node plugin's memory limit. It printed: %s", t.Name, err, output)
	}
	return output, fmt.Errorf("%s: %w: %s", t.Name, err, output)
}

// exitCode is -1 for a tool that did not start or was killed.
func exitCode(err error) int {
	if err == nil {
		return 0
	}
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		return exit.ExitCode()
	}
	return -1
}

// toolFailed gives a tool's failure its reason. A wait that was given up is no failure of the disk's.
func toolFailed(err error, reason Reason, format string, args ...any) error {
	if errors.Is(err, context.Canceled) || errors.Is(err, context.DeadlineExceeded) {
		return err
	}
	return errorf(reason, "%s: %v", fmt.Sprintf(format, args...), err)
}

// tail keeps the end of a tool's output, which for fsck can run to gigabytes.
type tail []byte

func (t *tail) Write(p []byte) (int, error) {
	const keep = 1500
	*t = append(*t, p...)
	*t = (*t)[max(0, len(*t)-keep):]
	return len(p), nil
}
