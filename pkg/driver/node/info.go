//go:build linux

package node

import (
	"context"
	"path"
	"strconv"
	"strings"

	"cloud.google.com/go/compute/metadata"
	"github.com/container-storage-interface/spec/lib/go/csi"

	"github.com/platter-csi/platter/pkg/cloud"
	"github.com/platter-csi/platter/pkg/driver"
)

const attachLimitLabel = "node-restriction.kubernetes.io/gke-volume-attach-limit-override"

// NodeGetInfo says which instance this is and how many disks it takes. It asks
// afresh each time, so that a kubelet that calls again sees changed labels.
func (s *Service) NodeGetInfo(ctx context.Context, _ *csi.NodeGetInfoRequest) (*csi.NodeGetInfoResponse, error) {
	instance, machineType, err := thisInstance(ctx)
	if err != nil {
		return nil, cloud.Errorf(cloud.Transient, "cannot learn from Compute Engine's metadata server which instance this is: %v", err)
	}
	var labels map[string]string
	if s.config.NodeName != "" {
		if labels, err = nodeLabels(ctx, s.config.NodeName); err != nil {
			s.config.Log.WarnContext(ctx, "registering without the Node's attach limit and disk types", "node", s.config.NodeName, "error", err)
		}
	}
	segments := map[string]string{driver.ZoneKey: instance.Zone}
	for key, value := range labels {
		if strings.HasPrefix(key, driver.DiskTypeKeyPrefix) {
			segments[key] = value
		}
	}
	return &csi.NodeGetInfoResponse{
		NodeId:             instance.String(),
		MaxVolumesPerNode:  s.attachLimit(ctx, machineType, labels[attachLimitLabel]),
		AccessibleTopology: &csi.Topology{Segments: segments},
	}, nil
}

func thisInstance(ctx context.Context) (id cloud.InstanceID, machineType string, err error) {
	for key, field := range map[string]*string{
		"project/project-id": &id.Project, "instance/zone": &id.Zone, "instance/name": &id.Name, "instance/machine-type": &machineType,
	} {
		value, err := metadata.GetWithContext(ctx, key)
		if err != nil {
			return id, "", err
		}
		*field = path.Base(strings.TrimSpace(value)) // the zone and the machine type come as paths
	}
	id, err = cloud.ParseInstanceID(id.String())
	return id, machineType, err
}

func (s *Service) attachLimit(ctx context.Context, machineType, override string) int64 {
	machine := cloud.LookupMachine(machineType)
	if override != "" {
		limit, err := strconv.ParseInt(override, 10, 64)
		if err == nil && limit >= 1 && limit <= cloud.MaxAttachLimit && !machine.SharedCore {
			return limit
		}
		s.config.Log.WarnContext(ctx, "ignoring the attach limit's override: it must be from 1 to the maximum, on a machine without shared cores",
			"label", attachLimitLabel, "value", override, "maximum", cloud.MaxAttachLimit, "machineType", machineType)
	}
	if !machine.Known {
		s.config.Log.WarnContext(ctx, "unknown machine family, so the attach limit is cautious; set the label on the Node to raise it",
			"machineType", machineType, "limit", machine.AttachLimit, "label", attachLimitLabel)
	}
	return machine.AttachLimit
}
