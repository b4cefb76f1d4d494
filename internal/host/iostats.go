//go:build linux

package host

import (
	"fmt"
	"time"
)

// IOStats are the kernel's counters for a device, since it was attached.
type IOStats struct {
	Read, Write IOCounters
	InFlight    int64
}

// IOCounters count finished requests. Time is the sum of their durations, queueing included.
type IOCounters struct {
	Operations, Bytes int64
	Time              time.Duration
}

// IOStats reads the device's file "stat" (Documentation/block/stat.rst), and does not touch the disk.
func (d Device) IOStats() (IOStats, error) {
	text, err := d.attribute("stat")
	if err != nil {
		return IOStats{}, err
	}
	var s IOStats
	var merges, readMillis, writeMillis int64
	_, err = fmt.Sscan(text,
		&s.Read.Operations, &merges, &s.Read.Bytes, &readMillis,
		&s.Write.Operations, &merges, &s.Write.Bytes, &writeMillis, &s.InFlight)
	s.Read.Bytes *= sectorSize
	s.Write.Bytes *= sectorSize
	s.Read.Time = time.Duration(readMillis) * time.Millisecond
	s.Write.Time = time.Duration(writeMillis) * time.Millisecond
	return s, err
}
