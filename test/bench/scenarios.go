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
	project project
	work    func(context.Context, *rig) error
	// targets go with the scenario's figures, in order.
	targets []target
}

// project is what the cloud holds before the driver starts.
type project struct {
	// operations are finished ones, in each zone.
	operations, foreignDisks int
	// cluster, if it has nodes, is served to Platter's controller. The incumbent's reads no Kubernetes API by default.
	cluster cluster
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

var (
	history     = project{operations: 50_000}
	busy        = project{operations: 50_000, foreignDisks: 100_000}
	large       = cluster{nodes: 500, volumes: 2000}
	mountTarget = []target{{share: 0.04}, {share: 0.04}}
)

var targeted = []scenario{
	{name: "life", latency: standard, work: life{times: 3}.run, targets: []target{{share: 0.16}, {most: 10}}},
	{name: "outage", latency: standard, work: lifeInOutage, targets: []target{{share: 0.16}}},
	{name: "repeat", latency: standard, work: repeatedCreate, targets: []target{{share: 1.01}}},
	{
		name: "burst", latency: standard, work: burst{volumes: 300, atOnce: 100, instances: 100}.run,
		targets: []target{{most: 6}, {share: 0.95}, {share: 1}, {share: 1}},
	},
	{
		name: "history", latency: standard, project: history,
		work:    burst{volumes: 100, atOnce: 50, instances: 50, oneZone: true}.run,
		targets: []target{{most: 7}, {share: 0.97}, {}, {share: 1}},
	},
	{
		name: "quota", latency: standard, work: burst{volumes: 200, atOnce: 100, instances: 100, quota: 500}.run,
		targets: []target{{share: 0.41}},
	},
	{name: "ext4", latency: instant, work: mounts{fsType: "ext4", sizeGiB: 10, times: 7}.run, targets: mountTarget},
	{name: "xfs", latency: instant, work: mounts{fsType: "xfs", sizeGiB: 10, times: 7}.run, targets: mountTarget},
	{name: "crowd", latency: instant, work: crowd{volumes: 24, times: 5}.run, targets: []target{{share: 0.3}, {most: 20}}},
	{
		name: "list", latency: standard, work: list{disks: 10_000, times: 3}.run,
		targets: []target{{share: 0.4}, {}, {share: 1}},
	},
	{name: "cluster", latency: standard, project: project{cluster: large}, work: large.run},
}

var wideSet = []scenario{
	{name: "controller-calls", latency: standard, work: controllerCalls},
	{name: "busy-calls", latency: standard, project: busy, work: controllerCalls},
	{name: "busy-life", latency: standard, project: busy, work: life{times: 1}.run},
	{name: "busy-burst", latency: standard, project: busy, work: burst{volumes: 200, atOnce: 100, instances: 100}.run},
	{name: "node-calls", latency: instant, work: nodeCalls},
	{
		name: "busy-node", latency: instant,
		work: amongMounts(2000, mounts{fsType: "ext4", sizeGiB: 10, times: 1}.run, nodeCalls),
	},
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
