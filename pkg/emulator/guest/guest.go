// Package guest gives an emulated instance real block devices. Each guest has
// its own /dev and /sys, which show only the disks attached to it, as SCSI
// disks backed by loop devices. It needs Linux and root.
//
// A program or test binary first calls [Isolate], so that whatever it mounts
// ends with it, even after SIGKILL:
//
//	func TestMain(m *testing.M) {
//		isolation = guest.Isolate(guest.Loopback) // a test skips unless this is nil
//		os.Exit(m.Run())
//	}
//
// It then makes a [Guest] with [New] for each instance and passes it to the
// emulator. There are three ways into one: [Guest.Do] for a program,
// [Guest.Enter] for this whole process, and bind mounts of [Guest.Dev] and
// [Guest.Sys] for a container.
package guest

// Network says what an isolated process can reach.
type Network int

const (
	// Loopback is a network of its own that holds only 127.0.0.1.
	Loopback Network = iota
	// HostNetwork keeps the machine's network, so that others can connect.
	HostNetwork
)
