// Package gce carries out disk work on the Compute Engine API.
//
// Every method is idempotent, and gives the right answer after a timeout, a lost reply, a restart or a change of
// leader. A final error (any cloud.Kind but Transient) means that the call has left nothing running. Callers keep
// their own calls on one volume from overlapping. A caller that is the only one to do its kind of work saves
// requests by saying so with cloud.WithTerm.
package gce

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	compute "cloud.google.com/go/compute/apiv1"
	"cloud.google.com/go/compute/apiv1/computepb"
	"google.golang.org/api/option"

	"github.com/platter-csi/platter/internal/keyed"
	"github.com/platter-csi/platter/pkg/cloud"
)

const (
	// urgentSpacing separates shared reads that a caller is waiting on. They
	// overlap, since queueing behind one list would add a whole round trip.
	urgentSpacing = 40 * time.Millisecond
	// pollSpacing keeps to a few lists a second in each zone.
	pollSpacing = 160 * time.Millisecond
	// pollGather lets operations that began together be found done by one poll, and so stay together.
	pollGather = 25 * time.Millisecond
	// writesPerInstance, for attaches and again for detaches, stays under the
	// 32 operations that an instance queues. Neither kind can starve the other.
	writesPerInstance = 12
)

// Client works on the disks of one home project and region, and on any others that an ID names.
type Client struct {
	project, zone, region string

	api      api
	metrics  metrics
	lifetime context.Context // bounds reads that several callers share
	stop     context.CancelFunc

	disksByName *batcher[string, projectList[cloud.Disk]]
	recent      *batcher[scope, []*computepb.Operation]
	polls       *batcher[scope, map[string]*computepb.Operation]
	watchers    watchers
	zones       zoneCache

	instantsByDisk *batcher[scope, []instant]

	// refilled fires when a call that a rate limit had refused succeeds.
	refilled signal

	attaching, detaching *keyed.Limiter[cloud.InstanceID]

	// abandoned counts the writes that this client gave up on without seeing them end.
	abandoned atomic.Uint64
	// lastInsert maps the name of a disk whose create has no result yet to the scope in which it was begun.
	lastInsert sync.Map
	// noLookupsUntil maps a project to the time until which its disks are not looked up with a filter.
	noLookupsUntil sync.Map
	// resolved maps a handle without a zone to the disk that it last stood for.
	resolved sync.Map
}

// New returns a Client. It makes no Compute call.
func New(ctx context.Context, config Config) (*Client, error) {
	c := &Client{
		project:   config.Project,
		zone:      config.Zone,
		metrics:   newMetrics(config.Metrics),
		watchers:  watchers{byScope: map[scope]*watched{}, quickest: map[string]time.Duration{}},
		zones:     zoneCache{turn: make(chan struct{}, 1)},
		attaching: keyed.NewLimiter[cloud.InstanceID](writesPerInstance),
		detaching: keyed.NewLimiter[cloud.InstanceID](writesPerInstance),
	}
	if c.project != "" && !cloud.ValidProject(c.project) {
		return nil, cloud.Errorf(cloud.Invalid, "%.80q is not a project ID", c.project)
	}
	if c.zone != "" {
		var err error
		if c.region, err = cloud.RegionOf(c.zone); err != nil {
			return nil, err
		}
	}
	c.lifetime, c.stop = context.WithCancel(context.WithoutCancel(ctx))
	if err := c.api.connect(c.lifetime, config); err != nil {
		c.stop()
		return nil, err
	}
	c.disksByName = newBatcher(c.lifetime, urgentSpacing, c.listDisksNamed)
	c.recent = newBatcher(c.lifetime, urgentSpacing, c.listRecent)
	c.polls = newBatcher(c.lifetime, pollSpacing, c.listPolled)
	c.polls.gather = pollGather
	c.instantsByDisk = newBatcher(c.lifetime, urgentSpacing, c.listInstantSnapshots)
	return c, nil
}

// Project is the home project.
func (c *Client) Project() string { return c.project }

// Region is the home region.
func (c *Client) Region() string { return c.region }

// Close abandons every request in flight.
func (c *Client) Close() {
	c.stop()
	c.api.http.CloseIdleConnections()
}

// api holds the library's clients, which share one HTTP client.
type api struct {
	connection
	disks            *compute.DisksClient
	regionDisks      *compute.RegionDisksClient
	instances        *compute.InstancesClient
	snapshots        *compute.SnapshotsClient
	images           *compute.ImagesClient
	instant          instantAPI
	zoneOperations   *compute.ZoneOperationsClient
	regionOperations *compute.RegionOperationsClient
	globalOperations *compute.GlobalOperationsClient
	zones            *compute.ZonesClient
	regions          *compute.RegionsClient
}

func (a *api) connect(ctx context.Context, config Config) (err error) {
	if a.connection, err = newConnection(ctx, config); err != nil {
		return err
	}
	options := []option.ClientOption{option.WithHTTPClient(a.http), option.WithEndpoint(a.endpoint)}
	return errors.Join(
		open(ctx, &a.disks, compute.NewDisksRESTClient, options),
		open(ctx, &a.regionDisks, compute.NewRegionDisksRESTClient, options),
		open(ctx, &a.instances, compute.NewInstancesRESTClient, options),
		open(ctx, &a.snapshots, compute.NewSnapshotsRESTClient, options),
		open(ctx, &a.images, compute.NewImagesRESTClient, options),
		a.instant.connect(ctx, options),
		open(ctx, &a.zoneOperations, compute.NewZoneOperationsRESTClient, options),
		open(ctx, &a.regionOperations, compute.NewRegionOperationsRESTClient, options),
		open(ctx, &a.globalOperations, compute.NewGlobalOperationsRESTClient, options),
		open(ctx, &a.zones, compute.NewZonesRESTClient, options),
		open(ctx, &a.regions, compute.NewRegionsRESTClient, options),
	)
}

func open[C any](ctx context.Context, client *C,
	construct func(context.Context, ...option.ClientOption) (C, error), options []option.ClientOption,
) (err error) {
	*client, err = construct(ctx, options...)
	return err
}
