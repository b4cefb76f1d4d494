//go:build linux

// Package node is the CSI node service. It turns requests into calls on internal/host.
package node

import (
	"cmp"
	"context"
	"log/slog"
	"path/filepath"
	"strings"
	"sync/atomic"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/prometheus/client_golang/prometheus"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/platter-csi/platter/internal/filesystem"
	"github.com/platter-csi/platter/internal/host"
	"github.com/platter-csi/platter/internal/keyed"
	"github.com/platter-csi/platter/pkg/cloud"
	"github.com/platter-csi/platter/pkg/driver"
)

// Config is what a Service needs.
type Config struct {
	DriverName string
	// NodeName is the Kubernetes Node whose labels count. Without it none do.
	NodeName string
	Log      *slog.Logger
	// Metrics may be nil.
	Metrics prometheus.Registerer
}

// Service implements csi.NodeServer.
type Service struct {
	csi.UnimplementedNodeServer
	config  Config
	host    *host.Host
	locks   *keyed.Limiter[cloud.DiskID]
	states  *volumeStates
	metrics *metrics

	healthChecks diskCalls[[]*healthEntry]
	usageCalls   diskCalls[filesystemUsage]
	pvcLookups   diskCalls[struct{}]
	statsCalls   diskCalls[[]*csi.VolumeUsage]

	// registered is the kubelet's last answer, and labelsMissing says that it got none of the Node's labels.
	registered, labelsMissing atomic.Bool
	// limitBasis holds the limitBasis of the attach limit that the kubelet got.
	limitBasis atomic.Int32
	// instance is nil until the metadata server has answered.
	instance atomic.Pointer[instance]
}

// New returns a Service, and logs what the machine lacks. It still serves what it can.
func New(config Config) *Service {
	s := &Service{
		config: config,
		host:   host.New(config.Log),
		locks:  keyed.NewLimiter[cloud.DiskID](1),
		states: newVolumeStates(),
	}
	s.metrics = newMetrics(s)
	for _, tool := range host.MissingTools() {
		config.Log.Warn("missing tool", "tool", tool.Name, "filesystems", tool.For, "advice", tool.Advice())
	}
	if err := host.CheckKernel(); err != nil {
		config.Log.Warn("old kernel", "error", err)
	}
	return s
}

// NodeGetCapabilities lists the optional calls that the service answers.
func (*Service) NodeGetCapabilities(
	context.Context, *csi.NodeGetCapabilitiesRequest,
) (*csi.NodeGetCapabilitiesResponse, error) {
	reply := &csi.NodeGetCapabilitiesResponse{}
	for _, t := range []csi.NodeServiceCapability_RPC_Type{
		csi.NodeServiceCapability_RPC_STAGE_UNSTAGE_VOLUME,
		csi.NodeServiceCapability_RPC_GET_VOLUME_STATS,
		csi.NodeServiceCapability_RPC_EXPAND_VOLUME,
		csi.NodeServiceCapability_RPC_SINGLE_NODE_MULTI_WRITER,
		csi.NodeServiceCapability_RPC_GET_VOLUME_HEALTH,
		csi.NodeServiceCapability_RPC_GET_STORAGE_HEALTH,
	} {
		reply.Capabilities = append(reply.Capabilities, &csi.NodeServiceCapability{
			Type: &csi.NodeServiceCapability_Rpc{Rpc: &csi.NodeServiceCapability_RPC{Type: t}},
		})
	}
	return reply, nil
}

// lockTimeout is well under the kubelet's two minutes, so that a retry behind
// a long filesystem check gets an answer that says so.
const lockTimeout = 10 * time.Second

// withLock runs work as the only call that changes the volume, and gives its error a gRPC code.
func (s *Service) withLock(ctx context.Context, id cloud.DiskID, work func() error) error {
	wait, cancel := context.WithTimeout(ctx, lockTimeout)
	defer cancel()
	release, err := s.locks.Acquire(wait, id)
	if err != nil {
		message := "an earlier call on this volume is still running; checking a large filesystem can take long"
		if failure := s.states.read(id).failure; failure != nil {
			message += ". The attempt before it failed: " + failure.Error()
		}
		return status.Error(codes.Aborted, message)
	}
	defer release()
	return withCode(work())
}

// maxPathBytes is the kernel's PATH_MAX.
const maxPathBytes = 4096

func parsePath(field, path string) (string, error) {
	if path == "" {
		return "", driver.Invalid("the %s is missing", field)
	}
	belowRoot := filepath.IsAbs(path) && filepath.Clean(path) != "/"
	if !belowRoot || len(path) >= maxPathBytes || strings.ContainsRune(path, 0) {
		return "", driver.Invalid("the %s %.200q must be an absolute path below /, of fewer than %d bytes",
			field, path, maxPathBytes)
	}
	return filepath.Clean(path), nil
}

// parseVolumeAt reads a request to unstage or to unpublish.
func parseVolumeAt(volumeID, field, path string) (cloud.DiskID, string, error) {
	path, err := parsePath(field, path)
	if err != nil {
		return cloud.DiskID{}, "", err
	}
	id, err := driver.ParseVolumeID(volumeID)
	return id, path, err
}

// stageOrPublish is what requests to stage and to publish share.
type stageOrPublish interface {
	GetVolumeId() string
	GetVolumeCapability() *csi.VolumeCapability
	GetVolumeContext() map[string]string
	GetPublishContext() map[string]string
}

// volumeRequest is how a request wants to use a volume.
type volumeRequest struct {
	driver.Access
	id         cloud.DiskID
	deviceName string
	partition  int64
	// volume gets its Device from findDevice.
	volume host.Volume
}

// parseVolumeRequest reads the ID last: a malformed one is NotFound, which must not hide a missing field.
func parseVolumeRequest(req stageOrPublish) (volumeRequest, error) {
	access, err := driver.ParseAccess(req.GetVolumeCapability())
	if err != nil {
		return volumeRequest{}, err
	}
	attributes, err := driver.ParseVolumeContext(req.GetVolumeContext())
	if err != nil {
		return volumeRequest{}, err
	}
	options, err := filesystem.ParseMountOptions(access.MountFlags)
	if err != nil {
		return volumeRequest{}, driver.Invalid("%v", err)
	}
	id, err := driver.ParseVolumeID(req.GetVolumeId())
	if err != nil {
		return volumeRequest{}, err
	}
	options.ReadOnly = options.ReadOnly || access.ReadOnly()
	return volumeRequest{
		Access:     access,
		id:         id,
		deviceName: cmp.Or(req.GetPublishContext()[driver.DeviceNameKey], id.DeviceName()),
		partition:  attributes.Partition,
		volume: host.Volume{
			FSType:     cmp.Or(access.FSType, attributes.FSType),
			Format:     attributes.Format,
			Options:    options,
			HasContent: attributes.HasContent,
			Shared:     access.Mode == csi.VolumeCapability_AccessMode_MULTI_NODE_READER_ONLY,
		},
	}, nil
}

func (r *volumeRequest) findDevice(ctx context.Context) (err error) {
	r.volume.Device, err = host.Await(ctx, r.deviceName, r.partition)
	return err
}
