//go:build linux

package node

import (
	"context"
	"path"
	"strings"

	"cloud.google.com/go/compute/metadata"
	"github.com/container-storage-interface/spec/lib/go/csi"

	"github.com/platter-csi/platter/pkg/cloud"
	"github.com/platter-csi/platter/pkg/driver"
)

// instance is what the metadata server says of this machine.
type instance struct {
	cloud.InstanceID
	machineType string
}

// NodeGetInfo says which instance this is and how many disks it takes. It reads
// the Node each time, so that a kubelet that calls again sees changed labels.
func (s *Service) NodeGetInfo(ctx context.Context, _ *csi.NodeGetInfoRequest) (*csi.NodeGetInfoResponse, error) {
	instance, err := s.thisInstance(ctx)
	if err != nil {
		return nil, cloud.Errorf(cloud.Transient,
			"cannot learn from Compute Engine's metadata server which instance this is: %v", err)
	}
	var labels map[string]string
	if s.config.NodeName != "" {
		labels, err = nodeLabels(ctx, s.config.NodeName)
		s.labelsMissing.Store(err != nil)
		if err != nil {
			s.config.Log.WarnContext(ctx, "registering without the Node's attach limit and disk types, until it can be read",
				"node", s.config.NodeName, "error", err)
		}
	}
	segments := map[string]string{}
	// The kubelet copies the segments into the Node's labels for good, so none is added while those are unknown.
	if err == nil {
		segments = cloud.DiskTypeLabels(instance.machineType, labels)
	}
	segments[driver.ZoneKey] = instance.Zone
	return &csi.NodeGetInfoResponse{
		NodeId:             instance.String(),
		MaxVolumesPerNode:  s.attachLimit(ctx, instance.machineType, labels[cloud.AttachLimitLabel]),
		AccessibleTopology: &csi.Topology{Segments: segments},
	}, nil
}

// thisInstance keeps its first answer: an instance must be stopped to change its name or machine type.
func (s *Service) thisInstance(ctx context.Context) (*instance, error) {
	if known := s.instance.Load(); known != nil {
		return known, nil
	}
	var i instance
	for key, field := range map[string]*string{
		"project/project-id":    &i.Project,
		"instance/zone":         &i.Zone,
		"instance/name":         &i.Name,
		"instance/machine-type": &i.machineType,
	} {
		value, err := metadata.GetWithContext(ctx, key)
		if err != nil {
			return nil, err
		}
		*field = path.Base(strings.TrimSpace(value)) // the zone and the machine type come as paths
	}
	if _, err := cloud.ParseInstanceID(i.String()); err != nil {
		return nil, err
	}
	s.instance.Store(&i)
	return &i, nil
}
