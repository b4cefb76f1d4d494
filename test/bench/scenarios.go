//go:build linux

package main

import (
	"context"
	"time"

	"github.com/platter-csi/platter/pkg/emulator"
)

const ms = time.Millisecond

type scenario struct {
	name    string
	latency emulator.Latency
	work    func(context.Context, *rig) error
	// targets go with the scenario's figures, in order.
	targets []target
}

// model returns latencies with operations as long as those that the targets were set with, times scale.
func model(roundTrip time.Duration, scale float64) emulator.Latency {
	op := func(millis float64) time.Duration { return time.Duration(millis*scale) * ms }
	return emulator.Latency{
		Read: roundTrip, Write: roundTrip,
		Create: op(700), Attach: op(1700), Detach: op(1700), Delete: op(600),
		Clone: op(700), Restore: op(700), Resize: op(700), SnapshotCut: op(700), DeleteSnapshot: op(600),
	}
}

var (
	standard = model(150*ms, 1)
	// instant is for work on a node, in which the cloud plays no part.
	instant emulator.Latency
)

var targeted = []scenario{
	{"life", standard, life{times: 3}.run, []target{{share: 0.2}, {most: 13}}},
	{"burst", standard, burst{volumes: 300, atOnce: 100, instances: 100}.run, []target{{most: 7}, {share: 0.95}, {share: 1}}},
	{"quota", standard, burst{volumes: 200, atOnce: 100, instances: 100, quota: 500}.run, []target{{share: 0.45}}},
	{"ext4", instant, mounts{fsType: "ext4", sizeGiB: 10, times: 7}.run, []target{{share: 0.05}, {share: 0.04}}},
	{"xfs", instant, mounts{fsType: "xfs", sizeGiB: 10, times: 7}.run, []target{{share: 0.05}, {share: 0.04}}},
	{"crowd", instant, crowd{volumes: 24, times: 5}.run, []target{{share: 0.3}, {most: 20}}},
	{"list", standard, list{disks: 10_000, times: 3}.run, []target{{share: 0.4}}},
}

var wideSet = []scenario{
	{name: "controller-calls", latency: standard, work: controllerCalls},
	{name: "node-calls", latency: instant, work: nodeCalls},
	{name: "busy-node", latency: instant, work: amongMounts(2000, mounts{fsType: "ext4", sizeGiB: 10, times: 1}.run, nodeCalls)},
	{name: "btrfs", latency: instant, work: mounts{fsType: "btrfs", sizeGiB: 10, times: 1}.run},
	{name: "large-ext4", latency: instant, work: mounts{fsType: "ext4", sizeGiB: 100, times: 1}.run},
	{name: "near-life", latency: model(20*ms, 0.2), work: life{times: 1}.run},
	{name: "far-life", latency: model(400*ms, 0.5), work: life{times: 1}.run},
	{name: "queued-burst", latency: model(60*ms, 0.2), work: burst{volumes: 37, atOnce: 37, instances: 5}.run},
	{name: "burst-x10", latency: standard, work: burst{volumes: 3000, atOnce: 1000, instances: 1000}.run},
	{name: "quota-x10", latency: standard, work: burst{volumes: 2000, atOnce: 1000, instances: 1000, quota: 5000}.run},
	// A machine takes no more than 127 disks.
	{name: "crowd-x5", latency: instant, work: crowd{volumes: 120, times: 1}.run},
	{name: "list-x10", latency: standard, work: list{disks: 100_000, times: 1}.run},
}
