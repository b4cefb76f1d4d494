package controller

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/platter-csi/platter/pkg/cloud"
	"github.com/platter-csi/platter/pkg/cloud/gce"
)

// healthInterval keeps the health gauge fresh for a few list calls.
const healthInterval = 2 * time.Minute

type conditions = []*csi.VolumeHealth_VolumeHealthEntry

func newHealthGauge(registry prometheus.Registerer) *prometheus.GaugeVec {
	return promauto.With(registry).NewGaugeVec(prometheus.GaugeOpts{
		Name: "platter_controller_volume_unhealthy",
		Help: "1 for each bound PV whose disk is gone, failed or unavailable, or lacks an expected attachment.",
	}, []string{"volume_id", "reason"})
}

// ControllerGetVolumeHealth reports what is wrong with one volume. The spec makes a disk that is gone NotFound.
func (s *Service) ControllerGetVolumeHealth(
	ctx context.Context, req *csi.ControllerGetVolumeHealthRequest,
) (*csi.ControllerGetVolumeHealthResponse, error) {
	disk, err := s.readDisk(ctx, req.GetVolumeId())
	if err != nil {
		return nil, err
	}
	return &csi.ControllerGetVolumeHealthResponse{VolumeHealth: &csi.VolumeHealth{
		VolumeId:       req.GetVolumeId(),
		HealthStatuses: conditionsOf(disk.Listed(), s.expectedNodes(req.GetVolumeId())),
	}}, nil
}

// ControllerListVolumeHealth lists the volumes that are not healthy. A page's token is its last volume's ID.
func (s *Service) ControllerListVolumeHealth(
	ctx context.Context, req *csi.ControllerListVolumeHealthRequest,
) (*csi.ControllerListVolumeHealthResponse, error) {
	if req.GetMaxEntries() < 0 {
		return nil, errNegativeLimit
	}
	after := req.GetStartingToken()
	if _, err := cloud.ParseDiskID(after); after != "" && err != nil {
		return nil, listError(gce.ErrBadToken)
	}
	unhealthy, err := s.findUnhealthy(ctx)
	if err != nil {
		return nil, err
	}
	reply := &csi.ControllerListVolumeHealthResponse{}
	for _, id := range slices.Sorted(maps.Keys(unhealthy)) {
		if n := len(reply.Entries); n > 0 && n == int(req.GetMaxEntries()) {
			reply.NextToken = reply.Entries[n-1].GetVolumeId()
			break
		}
		if id > after {
			reply.Entries = append(reply.Entries, &csi.VolumeHealth{VolumeId: id, HealthStatuses: unhealthy[id]})
		}
	}
	return reply, nil
}

// WatchHealth keeps the health gauge current until ctx ends, since few clusters
// run anything that makes the health calls. A check that fails leaves the gauge as it was.
func (s *Service) WatchHealth(ctx context.Context, log *slog.Logger) {
	for ticks := time.Tick(healthInterval); ; {
		select {
		case <-ctx.Done():
			return
		case <-ticks:
		}
		bounded, cancel := context.WithTimeout(ctx, healthInterval)
		unhealthy, err := s.findUnhealthy(bounded)
		cancel()
		if err != nil {
			log.WarnContext(ctx, "could not check the volumes' health", "error", err)
			continue
		}
		s.unhealthy.Reset()
		for id, found := range unhealthy {
			for _, condition := range found {
				s.unhealthy.WithLabelValues(id, condition.GetReason()).Set(1)
			}
		}
	}
}

// findUnhealthy checks the cluster's bound volumes or, without Kubernetes, the region's disks.
func (s *Service) findUnhealthy(ctx context.Context) (map[string]conditions, error) {
	kubernetes := s.config.Cluster
	suspects := map[string]bool{}
	if kubernetes != nil {
		for _, id := range kubernetes.BoundVolumes() {
			suspects[id] = true
		}
		if len(suspects) == 0 {
			return nil, nil
		}
	}
	var down []string
	for token, more := "", true; more; more = token != "" {
		page, err := s.cloud.ListDisks(ctx, 0, token)
		if err != nil {
			return nil, err
		}
		for _, disk := range page.Disks {
			s.updateSuspects(suspects, disk)
		}
		down, token = append(down, page.Down...), page.Next
	}
	return s.confirm(ctx, suspects, down)
}

// updateSuspects clears the volumes of a healthy disk. Without Kubernetes, it adds a disk that is not healthy.
func (s *Service) updateSuspects(suspects map[string]bool, disk cloud.ListedDisk) {
	migrated := disk.ID
	migrated.Project = cloud.Unspecified
	for _, id := range []string{disk.ID.String(), migrated.String()} {
		if len(conditionsOf(disk, s.expectedNodes(id))) == 0 {
			delete(suspects, id)
		} else if s.config.Cluster == nil {
			suspects[disk.ID.String()] = true
		}
	}
}

// confirm reads each suspect by itself: a list is not one moment, and covers only the home region.
func (s *Service) confirm(ctx context.Context, suspects map[string]bool, down []string) (map[string]conditions, error) {
	unavailable := func(why string) conditions {
		return condition(csi.VolumeHealthErrorType_INACCESSIBLE, "DiskUnavailable", "the driver cannot read the disk: "+why)
	}
	unhealthy := map[string]conditions{}
	for volumeID := range suspects {
		id, err := cloud.ParseDiskID(volumeID)
		if err != nil || id.MultiZone() {
			continue
		}
		if slices.Contains(down, id.Scope()) {
			unhealthy[volumeID] = unavailable("the Compute API does not answer for " + id.Scope())
			continue
		}
		disk, err := s.cloud.Disk(ctx, id)
		var found conditions
		switch {
		case notFound(err):
			found = condition(csi.VolumeHealthErrorType_DATA_LOSS, "DiskGone",
				"the disk no longer exists; restore a snapshot into a new PVC")
		case err == nil:
			found = conditionsOf(disk.Listed(), s.expectedNodes(volumeID))
		case gce.IsOutage(err):
			found = unavailable(err.Error())
		case cloud.KindOf(err) == cloud.Transient || ctx.Err() != nil:
			return nil, err
		default:
			found = unavailable(err.Error())
		}
		if len(found) > 0 {
			unhealthy[volumeID] = found
		}
	}
	return unhealthy, nil
}

func (s *Service) expectedNodes(volumeID string) []string {
	if s.config.Cluster == nil {
		return nil
	}
	return s.config.Cluster.AttachedNodes(volumeID)
}

func conditionsOf(disk cloud.ListedDisk, expectedNodes []string) conditions {
	switch disk.Status {
	case cloud.StatusFailed:
		return condition(csi.VolumeHealthErrorType_DATA_LOSS, "DiskFailed",
			"Compute Engine reports the disk as failed; restore a snapshot into a new PVC")
	case cloud.StatusUnavailable:
		return condition(csi.VolumeHealthErrorType_INACCESSIBLE, "DiskUnavailable",
			"Compute Engine reports the disk as unavailable; check its zone's status")
	}
	holders := nodeIDs(disk)
	missing := slices.DeleteFunc(expectedNodes, func(node string) bool { return slices.Contains(holders, node) })
	if len(missing) == 0 {
		return nil
	}
	// Not INACCESSIBLE, which on the controller would mean from every node.
	return condition(csi.VolumeHealthErrorType_DEGRADED, "AttachmentMissing",
		fmt.Sprintf("Kubernetes counts on the disk being attached to %v, and it is not; restart the pods that use it there",
			missing))
}

func condition(status csi.VolumeHealthErrorType, reason, message string) conditions {
	return conditions{{Status: status, Reason: reason, Message: message}}
}
