// Package controller is the CSI controller service: it turns requests into
// calls on the cloud, and keeps no state that has to outlive a restart.
package controller

import (
	"cmp"
	"context"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/prometheus/client_golang/prometheus"

	"github.com/platter-csi/platter/internal/keyed"
	"github.com/platter-csi/platter/internal/provision"
	"github.com/platter-csi/platter/pkg/cloud"
	"github.com/platter-csi/platter/pkg/cloud/gce"
	"github.com/platter-csi/platter/pkg/driver/controller/cluster"
	"github.com/platter-csi/platter/pkg/driver/controller/sweep"
)

// Config is what an operator chooses. The zero value works.
type Config struct {
	// DriverName is recorded in each disk's tags. Empty is the default name.
	DriverName string
	// ClusterID is recorded in the tags too. Empty is that of Cluster, if there is one.
	ClusterID string
	provision.Defaults
	// Cluster is nil without a Kubernetes API.
	Cluster *cluster.Cluster
	// Sweeper is nil if nothing deletes the disks that nobody uses. The caller runs it.
	Sweeper *sweep.Sweeper
	// Metrics may be nil.
	Metrics prometheus.Registerer
}

// Service implements csi.ControllerServer and csi.GroupControllerServer.
type Service struct {
	csi.UnimplementedControllerServer
	csi.UnimplementedGroupControllerServer
	cloud     *gce.Client
	config    Config
	busy      *keyed.Limiter[subject]
	uploads   uploads
	unhealthy *prometheus.GaugeVec
}

// subject is what a call has to itself. It goes by name, because one disk can have several IDs.
// Attachments to different nodes are apart, or a detach that hangs in a dead zone would hold up the failover.
type subject struct {
	disk, snapshot string
	node           cloud.InstanceID
}

// New returns a Service that works through client.
func New(client *gce.Client, config Config) *Service {
	config.DriverName = cmp.Or(config.DriverName, cloud.DefaultDriverName)
	if config.Cluster != nil {
		config.ClusterID = cmp.Or(config.ClusterID, config.Cluster.ID)
	}
	return &Service{
		cloud:     client,
		config:    config,
		busy:      keyed.NewLimiter[subject](1),
		unhealthy: newHealthGauge(config.Metrics),
	}
}

// sign marks tags as this driver's and this cluster's.
func (s *Service) sign(tags cloud.Tags) cloud.Tags {
	tags.CreatedBy, tags.ClusterID = s.config.DriverName, s.config.ClusterID
	return tags
}

// ControllerGetCapabilities lists the optional calls that the service answers.
func (s *Service) ControllerGetCapabilities(
	context.Context, *csi.ControllerGetCapabilitiesRequest,
) (*csi.ControllerGetCapabilitiesResponse, error) {
	reply := &csi.ControllerGetCapabilitiesResponse{}
	for _, rpc := range []csi.ControllerServiceCapability_RPC_Type{
		csi.ControllerServiceCapability_RPC_CREATE_DELETE_VOLUME,
		csi.ControllerServiceCapability_RPC_CLONE_VOLUME,
		csi.ControllerServiceCapability_RPC_PUBLISH_UNPUBLISH_VOLUME,
		csi.ControllerServiceCapability_RPC_PUBLISH_READONLY,
		csi.ControllerServiceCapability_RPC_SINGLE_NODE_MULTI_WRITER,
		csi.ControllerServiceCapability_RPC_EXPAND_VOLUME,
		csi.ControllerServiceCapability_RPC_MODIFY_VOLUME,
		csi.ControllerServiceCapability_RPC_GET_VOLUME,
		csi.ControllerServiceCapability_RPC_LIST_VOLUMES,
		csi.ControllerServiceCapability_RPC_LIST_VOLUMES_PUBLISHED_NODES,
		csi.ControllerServiceCapability_RPC_GET_CAPACITY,
		csi.ControllerServiceCapability_RPC_CREATE_DELETE_SNAPSHOT,
		csi.ControllerServiceCapability_RPC_GET_SNAPSHOT,
		csi.ControllerServiceCapability_RPC_LIST_SNAPSHOTS,
		csi.ControllerServiceCapability_RPC_GET_VOLUME_HEALTH,
		csi.ControllerServiceCapability_RPC_LIST_VOLUME_HEALTH,
	} {
		reply.Capabilities = append(reply.Capabilities, &csi.ControllerServiceCapability{
			Type: &csi.ControllerServiceCapability_Rpc{Rpc: &csi.ControllerServiceCapability_RPC{Type: rpc}},
		})
	}
	return reply, nil
}

func notFound(err error) bool { return cloud.KindOf(err) == cloud.NotFound }
