// Package sweep deletes what the driver has left behind and what provably holds nothing of anyone's: the second
// disk of a PVC, the empty disk of a PVC that was deleted while pending, and unusable snapshots that nothing refers to.
//
// It relies on one fact: Kubernetes accepts only one PV of a name. Whichever disks CreateVolume has returned for
// that name, only the one in the PV will ever be used. Replicas may all sweep at once.
package sweep

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/platter-csi/platter/pkg/cloud"
	"github.com/platter-csi/platter/pkg/cloud/gce"
	"github.com/platter-csi/platter/pkg/driver/controller/cluster"
)

const (
	// DefaultInterval is the time between two sweeps when nothing is amiss.
	DefaultInterval = 5 * time.Minute
	// soonInterval applies from a create that may have left a second disk until a sweep has seen every zone.
	soonInterval = 30 * time.Second
	// gracePeriod lets the provisioner finish its work for a PVC that was deleted while pending.
	gracePeriod      = time.Hour
	snapshotInterval = time.Hour
	passTimeout      = 30 * time.Minute
)

// Kubernetes is what the sweep reads of the cluster. *cluster.Cluster implements it.
type Kubernetes interface {
	// CachedVolumes may lag behind. Volumes is current.
	CachedVolumes() []cluster.Volume
	Volumes(context.Context) ([]cluster.Volume, error)
	// DeletedRetainedVolumes returns each retained PV once, after it was deleted.
	DeletedRetainedVolumes() []cluster.Volume
	// ClaimRetains reports whether the PVC's StorageClass has the reclaim policy Retain.
	ClaimRetains(ctx context.Context, namespace, claim string) (bool, error)
	// ClaimMayUse reports whether the PVC exists, and is bound to the PV or not bound yet.
	ClaimMayUse(ctx context.Context, namespace, claim, volume string) (bool, error)
	SnapshotContentExists(ctx context.Context, name string) (bool, error)
}

// Config says whose disks are swept.
type Config struct {
	ClusterID, DriverName string
	Interval              time.Duration
	Log                   *slog.Logger
	// Metrics may be nil.
	Metrics prometheus.Registerer
}

// Sweeper sweeps the home project of its client.
type Sweeper struct {
	config     Config
	cloud      *gce.Client
	kubernetes Kubernetes
	soon       atomic.Bool
	deleted    *prometheus.CounterVec
	unused     prometheus.Gauge

	// abandonedSince holds, by disk UID, the first of an unbroken run of sweeps that found neither PV nor PVC.
	abandonedSince map[uint64]time.Time
	// reported holds the UIDs of the disks that have been logged as unused.
	reported map[uint64]bool
	// deletedRetained holds deleted PVs until their disks have been labelled.
	deletedRetained []cluster.Volume
}

// New returns a Sweeper, which does nothing until it is Run.
func New(client *gce.Client, kubernetes Kubernetes, config Config) *Sweeper {
	metrics := promauto.With(config.Metrics)
	return &Sweeper{
		config: config, cloud: client, kubernetes: kubernetes,
		deleted: metrics.NewCounterVec(prometheus.CounterOpts{
			Name: "platter_controller_swept_total",
			Help: "Disks and snapshots that the sweep has deleted. The reason is duplicate, abandoned or failed_snapshot.",
		}, []string{"reason"}),
		unused: metrics.NewGauge(prometheus.GaugeOpts{
			Name: "platter_controller_unused_disks",
			Help: "Disks of this cluster that no PV names, and that the sweep leaves because they may hold data.",
		}),
	}
}

// Tag adds to a new disk's tags what lets the sweep delete it. Only CreateVolume may use it.
func (s *Sweeper) Tag(ctx context.Context, tags cloud.Tags, source cloud.Source) (cloud.Tags, error) {
	if !source.Blank() {
		tags.CreatedAs = createdCopy
		return tags, nil
	}
	retains, err := s.kubernetes.ClaimRetains(ctx, tags.ClaimNamespace, tags.ClaimName)
	if err != nil {
		return tags, cloud.Errorf(cloud.Transient, "find the reclaim policy: %v", err)
	}
	tags.CreatedAs = createdBlank
	if retains {
		tags.CreatedAs = createdRetained
	}
	return tags, nil
}

// Soon brings the next sweep forward.
func (s *Sweeper) Soon() { s.soon.Store(true) }

// Run sweeps until ctx ends.
func (s *Sweeper) Run(ctx context.Context) {
	disksDue := time.Now().Add(s.config.Interval)
	snapshotsDue := disksDue
	for ticks := time.Tick(min(s.config.Interval, soonInterval)); ; {
		select {
		case <-ctx.Done():
			return
		case <-ticks:
		}
		if soon := s.soon.Swap(false); soon || !time.Now().Before(disksDue) {
			disksDue = time.Now().Add(s.config.Interval)
			if complete := s.try(ctx, s.sweepDisks); soon && !complete {
				s.Soon()
			}
		}
		if !time.Now().Before(snapshotsDue) {
			snapshotsDue = time.Now().Add(snapshotInterval)
			s.try(ctx, s.sweepSnapshots)
			s.try(ctx, s.sweepInstantSnapshots)
		}
	}
}

func (s *Sweeper) try(ctx context.Context, sweep func(context.Context) error) (complete bool) {
	limited, cancel := context.WithTimeout(ctx, passTimeout)
	defer cancel()
	err := sweep(limited)
	if err != nil && ctx.Err() == nil {
		s.config.Log.WarnContext(ctx, "the sweep could not finish, and will try again", "error", err)
	}
	return err == nil
}

func (s *Sweeper) owns(tags cloud.Tags) bool {
	return tags.ClusterID == s.config.ClusterID && tags.CreatedBy == s.config.DriverName
}

func (s *Sweeper) sweepDisks(ctx context.Context) error {
	// A disk that a sweep does not see starts its grace period again.
	lastAbandoned := s.abandonedSince
	s.abandonedSince = map[uint64]time.Time{}

	disks, incomplete := s.cloud.TaggedDisks(ctx, s.owns)
	if incomplete != nil && !gce.IsOutage(incomplete) {
		return incomplete
	}
	now, err := s.takeInventory(ctx, disks)
	if err != nil {
		return err
	}
	var failures []error
	reported := map[uint64]bool{}
	for _, disk := range disks {
		switch now.decide(disk) {
		case keep:
			continue
		case report:
			reported[disk.UID] = true
			s.report(ctx, disk)
		case label:
			failures = append(failures, s.label(ctx, disk))
		case deleteDuplicate:
			failures = append(failures, s.delete(ctx, now, disk, "duplicate"))
		case deleteIfAbandoned:
			failures = append(failures, s.deleteIfAbandoned(ctx, now, disk, lastAbandoned))
		}
	}
	s.reported = reported
	s.unused.Set(float64(len(reported)))
	if err := errors.Join(append(failures, incomplete)...); err != nil {
		return err
	}
	s.deletedRetained = nil
	return nil
}

// takeInventory reads the PVs after the disks were listed. It asks the API server only if a disk is to be deleted.
func (s *Sweeper) takeInventory(ctx context.Context, disks []cloud.Disk) (inventory, error) {
	with := func(volumes []cluster.Volume) inventory {
		s.deletedRetained = append(s.deletedRetained, s.kubernetes.DeletedRetainedVolumes()...)
		return newInventory(disks, slices.Concat(s.deletedRetained, volumes))
	}
	cached := with(s.kubernetes.CachedVolumes())
	mayGo := func(disk cloud.Disk) bool {
		return cached.decide(disk) == deleteDuplicate || cached.decide(disk) == deleteIfAbandoned
	}
	if !slices.ContainsFunc(disks, mayGo) {
		return cached, nil
	}
	volumes, err := s.kubernetes.Volumes(ctx)
	return with(volumes), err
}

func (s *Sweeper) report(ctx context.Context, disk cloud.Disk) {
	if !s.reported[disk.UID] {
		s.config.Log.InfoContext(ctx, "no PV names this disk, and it may hold data; see kubectl platter disks",
			"disk", disk.ID.String())
	}
}

func (s *Sweeper) label(ctx context.Context, disk cloud.Disk) error {
	err := s.cloud.ModifyDisk(ctx, disk.ID, cloud.Performance{}, cloud.Labels{hadPVLabel: "true"})
	if err != nil && cloud.KindOf(err) != cloud.NotFound {
		return fmt.Errorf("give disk %s the label %s: %w", disk.ID, hadPVLabel, err)
	}
	return nil
}

func (s *Sweeper) deleteIfAbandoned(
	ctx context.Context, now inventory, disk cloud.Disk, lastAbandoned map[uint64]time.Time,
) error {
	wanted, err := s.kubernetes.ClaimMayUse(ctx, disk.Tags.ClaimNamespace, disk.Tags.ClaimName, disk.Tags.VolumeName)
	if wanted || err != nil {
		return err
	}
	since, known := lastAbandoned[disk.UID]
	if !known {
		since = time.Now()
	}
	s.abandonedSince[disk.UID] = since
	if time.Since(since) < gracePeriod {
		return nil
	}
	return s.delete(ctx, now, disk, "abandoned")
}

// delete reads the disk again first, since the list may be minutes old and has only some fields.
func (s *Sweeper) delete(ctx context.Context, now inventory, listed cloud.Disk, reason string) error {
	disk, err := s.cloud.Disk(ctx, listed.ID)
	if cloud.KindOf(err) == cloud.NotFound {
		return nil
	}
	if err == nil && (disk.UID != listed.UID || now.decide(disk) != now.decide(listed)) {
		return nil
	}
	if err == nil {
		err = s.cloud.DiscardDisk(ctx, disk)
	}
	if err != nil {
		return fmt.Errorf("delete the %s disk %s: %w", reason, listed.ID, err)
	}
	s.deleted.WithLabelValues(reason).Inc()
	s.config.Log.InfoContext(ctx, "deleted a disk that was never used", "disk", disk.ID.String(), "reason", reason)
	return nil
}
