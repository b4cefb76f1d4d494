//go:build linux

package main

import (
	"context"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/platter-csi/platter/pkg/emulator"
	"github.com/platter-csi/platter/pkg/emulator/guest"
)

const storeBytes = 128 << 30

// mountStore returns a directory for the disks' files: XFS in memory, which goes
// with this process. On the machine's disk the figures would depend on that disk.
// On tmpfs, which cannot zero a range without writing it, they would mostly time mkfs clearing its log.
func mountStore(ctx context.Context) (dir string, err error) {
	g, err := guest.New("")
	if err != nil {
		return "", err
	}
	dir = filepath.Join(os.TempDir(), "store")
	file, device := dir+".img", filepath.Join(g.Dev(), "sdb")
	return dir, inOrder(
		func() error { return os.WriteFile(file, nil, 0o600) },
		func() error { return os.Truncate(file, storeBytes) },
		func() error { return g.Attach(emulator.Device{Name: "store", File: file}) },
		func() error { return mkfs(ctx, "xfs", device) },
		func() error { return os.Mkdir(dir, 0o700) },
		func() error { return unix.Mount(device, dir, "xfs", 0, "discard") },
	)
}
