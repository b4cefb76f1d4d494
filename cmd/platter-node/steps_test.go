//go:build linux

package main

import (
	"errors"
	"fmt"
	"math/bits"
	"os"
	"strconv"
	"unsafe"

	"golang.org/x/sys/unix"
)

// A step is a system call that changes a disk, a mount or a path, made by the
// program or by a tool that it runs. The kernel holds each one up and reports
// it here (seccomp_unotify(2)), so the program needs no hook to die at any of them.
var stepNames = map[uint32]string{
	unix.SYS_PWRITE64: "pwrite", unix.SYS_FSYNC: "fsync", unix.SYS_FALLOCATE: "fallocate",
	unix.SYS_MKDIRAT: "mkdir", unix.SYS_MKNODAT: "mknod", unix.SYS_UNLINKAT: "unlink",
	unix.SYS_MOUNT: "mount", unix.SYS_OPEN_TREE: "open_tree",
	unix.SYS_MOUNT_SETATTR: "mount_setattr", unix.SYS_MOVE_MOUNT: "move_mount", unix.SYS_UMOUNT2: "umount",
	// With this, the moment after a tool has ended is a step too.
	unix.SYS_EXIT_GROUP: "exit",
}

const deathNotice = "killed before "

// notification is seccomp_notif, and reply seccomp_notif_resp, in <linux/seccomp.h>.
type (
	notification struct {
		id      uint64
		_, _    uint32
		syscall uint32
		_       [60]byte
	}
	reply struct {
		id, _    uint64
		_, flags uint32
	}
)

// dieAt arranges for SIGKILL just before the given step, counted from 1 once the socket is served.
func dieAt(step, socket string) {
	fatal, _ := strconv.Atoi(step)
	if fatal == 0 {
		return
	}
	// Go tries out pidfds once, in a child that shares this memory and must not be held up.
	_, _ = os.FindProcess(os.Getpid())
	var filter []unix.SockFilter
	for number := range stepNames {
		filter = append(filter,
			unix.SockFilter{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS},
			unix.SockFilter{Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, K: number, Jf: 1},
			unix.SockFilter{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_USER_NOTIF})
	}
	filter = append(filter, unix.SockFilter{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ALLOW})
	listener, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER,
		unix.SECCOMP_FILTER_FLAG_NEW_LISTENER|unix.SECCOMP_FILTER_FLAG_TSYNC|unix.SECCOMP_FILTER_FLAG_TSYNC_ESRCH,
		uintptr(unsafe.Pointer(&unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]})))
	if errno != 0 {
		panic(os.NewSyscallError("seccomp", errno))
	}
	go countSteps(listener, fatal, socket)
}

func countSteps(listener uintptr, fatal int, socket string) {
	var steps, writes uint
	for {
		var call notification
		_, _, errno := unix.Syscall(unix.SYS_IOCTL, listener, unix.SECCOMP_IOCTL_NOTIF_RECV, uintptr(unsafe.Pointer(&call)))
		if errors.Is(errno, unix.EINTR) || errors.Is(errno, unix.ENOENT) {
			continue
		} else if errno != 0 {
			panic(os.NewSyscallError("receive a step", errno))
		}
		// mkfs writes thousands of times in a row; the 1st, 4th, 16th and so on stand for them.
		if writes++; call.syscall != unix.SYS_PWRITE64 {
			writes = 0
		}
		counts := writes == 0 || (bits.OnesCount(writes) == 1 && bits.TrailingZeros(writes)%2 == 0)
		if counts && unix.Access(socket, unix.F_OK) == nil {
			if steps++; steps == uint(fatal) {
				fmt.Fprintln(os.Stderr, deathNotice+stepNames[call.syscall])
				_ = unix.Kill(os.Getpid(), unix.SIGKILL)
			}
		}
		answer := reply{id: call.id, flags: unix.SECCOMP_USER_NOTIF_FLAG_CONTINUE}
		// This fails if a signal has interrupted the caller.
		_, _, _ = unix.Syscall(unix.SYS_IOCTL, listener, unix.SECCOMP_IOCTL_NOTIF_SEND, uintptr(unsafe.Pointer(&answer)))
	}
}
