package emulator

import (
	"errors"
	"os"
	"slices"
	"syscall"
)

// Pauser is a Guest that can hold back its writes, so that a disk that is never at rest can be copied.
type Pauser interface {
	// Pause returns once no write to the device is under way. Later ones wait until resume is called.
	Pause(Device) (resume func() error, err error)
}

// maxCopyAttempts is for a disk that is written to although its guest was asked to pause.
const maxCopyAttempts = 100

// diskCopy is one disk of a cut, and the file that is to hold its content.
type diskCopy struct {
	from    *disk
	to      data
	sizeGiB int64
}

// copyAtOneInstant copies disks as they all were at one moment. A file cannot be copied in no time, so a copy counts
// only if none of the files changed while it was made. If one did, the guests pause and the copy is made again.
func (e *Emulator) copyAtOneInstant(copies ...diskCopy) *Error {
	if atRest, err := e.copyIfAtRest(copies); atRest || err != nil {
		return hostFailure(err)
	}
	resume, err := e.pauseWriters(copies)
	for attempt, atRest := 0, false; !atRest && err == nil; attempt++ {
		if attempt == maxCopyAttempts {
			err = errors.New("a disk is written to without a pause, and cannot be copied at one instant")
			break
		}
		atRest, err = e.copyIfAtRest(copies)
	}
	return hostFailure(errors.Join(err, resume()))
}

func (e *Emulator) copyIfAtRest(copies []diskCopy) (atRest bool, err error) {
	before := e.modificationTimes(copies)
	for _, c := range copies {
		if err := c.to.copyFrom(e.dataOf(c.from.Resource), c.sizeGiB); err != nil {
			return false, err
		}
	}
	return slices.Equal(before, e.modificationTimes(copies)), nil
}

func (e *Emulator) modificationTimes(copies []diskCopy) []int64 {
	times := make([]int64, len(copies))
	for i, c := range copies {
		if info := e.dataOf(c.from.Resource).stat(); info != nil {
			times[i] = info.ModTime().UnixNano()
		}
	}
	return times
}

// pauseWriters returns a function to call even if it fails.
func (e *Emulator) pauseWriters(copies []diskCopy) (resumeAll func() error, err error) {
	var paused []func() error
	resumeAll = func() (err error) {
		for _, resume := range paused {
			err = errors.Join(err, resume())
		}
		return err
	}
	for _, c := range copies {
		for _, a := range c.from.attachments {
			if guest, ok := a.instance.guest.(Pauser); ok && a.plugged && a.mode == readWrite {
				resume, err := guest.Pause(e.device(a))
				if err != nil {
					return resumeAll, err
				}
				paused = append(paused, resume)
			}
		}
	}
	return resumeAll, nil
}

// stat returns nil if there is no file yet.
func (d data) stat() os.FileInfo {
	if d == "" {
		return nil
	}
	info, _ := os.Stat(string(d)) // the copy reports any other error
	return info
}

// usedBytes is how much of a disk has been written to.
func (e *Emulator) usedBytes(d *disk) int64 {
	var written int64
	if info := e.dataOf(d.Resource).stat(); info != nil {
		written = info.Sys().(*syscall.Stat_t).Blocks * 512
	}
	return max(written, d.assumedBytes)
}

// SetDiskUsage makes a disk count as holding at least this much data, which its snapshots then take longer to restore.
func (e *Emulator) SetDiskUsage(path string, bytes int64) error {
	return with(e, e.diskAt, path, func(d *disk) *Error {
		d.assumedBytes = bytes
		return nil
	})
}
