// Package cluster is the little that the controller needs of Kubernetes: the
// cluster's identity, the zones that have nodes, a claim's selected node, the
// volumes in use, the start-up taint, the zones of StorageClasses, and the size of a claim's peers.
package cluster

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"

	"github.com/platter-csi/platter/pkg/cloud"
	"github.com/platter-csi/platter/pkg/driver"
)

const (
	connectTimeout = 2 * time.Minute
	zoneLabel      = "topology.kubernetes.io/zone"
)

// The fields that are read of each kind of object.
type (
	none     struct{}
	nodeSpec struct {
		Taints []struct {
			Key string `json:"key"`
		} `json:"taints"`
	}
	csiNodeSpec struct {
		Drivers []struct {
			Name   string `json:"name"`
			NodeID string `json:"nodeID"`
		} `json:"drivers"`
	}
)

// Cluster is one driver's view of a Kubernetes cluster.
type Cluster struct {
	// ID is the UID of the kube-system namespace.
	ID string

	driverName          string
	log                 *slog.Logger
	core, storage, apps group
	nodes               watched[nodeSpec, none]
	classes             watched[none, none]
	csiNodes            watched[csiNodeSpec, none]
	volumes             watched[volumeSpec, volumeStatus]
	attachments         watched[attachmentSpec, attachmentStatus]
	deleted             deletedVolumes
}

// Connect returns once the cluster's ID and nodes are known, and follows the cluster until ctx ends.
func Connect(ctx context.Context, config *rest.Config, driverName string, log *slog.Logger) (*Cluster, error) {
	config = rest.CopyConfig(config)
	config.QPS = -1 // the sidecars' workers bound the calls, and the server has its own fairness
	core, coreErr := newGroup(config, "", "/api")
	storage, storageErr := newGroup(config, "storage.k8s.io", "/apis")
	apps, appsErr := newGroup(config, "apps", "/apis")
	if err := cmp.Or(coreErr, storageErr, appsErr); err != nil {
		return nil, err
	}
	c := &Cluster{driverName: driverName, log: log, core: core, storage: storage, apps: apps}
	c.nodes = watch[nodeSpec, none](core, "Node", "nodes", indexBy(zoneOf), topologyLabels)
	c.classes = watch[none, none](storage, "StorageClass", "storageclasses", nil, noLabels)
	c.csiNodes = watch[csiNodeSpec, none](storage, "CSINode", "csinodes", nil, noLabels)
	volumeIndexes := indexBy(c.boundHandle)
	volumeIndexes[peersIndex] = peersKey
	c.volumes = watch[volumeSpec, volumeStatus](core, "PersistentVolume", "persistentvolumes", volumeIndexes, zonesLabel)
	c.attachments = watch[attachmentSpec, attachmentStatus](storage, "VolumeAttachment", "volumeattachments",
		indexBy(attachedVolume), noLabels)

	starting, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	err := c.readID(starting)
	if err == nil {
		err = c.follow(ctx, starting)
	}
	if err != nil {
		return nil, cmp.Or(ctx.Err(), err)
	}
	return c, nil
}

// follow runs the informers for as long as lifetime. It waits only for the nodes: provisioning needs nothing else.
func (c *Cluster) follow(lifetime, starting context.Context) error {
	starting, giveUp := context.WithCancelCause(starting)
	defer giveUp(nil)
	for _, informer := range []cache.SharedIndexInformer{c.nodes, c.classes, c.csiNodes, c.volumes, c.attachments} {
		_ = informer.SetWatchErrorHandler(func(_ *cache.Reflector, err error) { // fails only once the informer runs
			c.log.Warn("could not follow the cluster, and will try again", "error", err)
			if informer == c.nodes && apierrors.IsForbidden(err) {
				giveUp(err)
			}
		})
		go informer.RunWithContext(lifetime)
	}
	if !cache.WaitForCacheSync(starting.Done(), c.nodes.HasSynced) {
		return fmt.Errorf("list the nodes (the controller's account needs list and watch on them): %w",
			context.Cause(starting))
	}
	return nil
}

// readID outlasts an API server that is restarting, but not one that refuses.
func (c *Cluster) readID(ctx context.Context) (err error) {
	_ = wait.PollUntilContextCancel(ctx, time.Second, true, func(ctx context.Context) (bool, error) { // err has the cause
		var namespace object[none, none]
		err = read(ctx, c.core.Get().Resource("namespaces").Name(metav1.NamespaceSystem), &namespace)
		c.ID = string(namespace.UID)
		return err == nil || apierrors.IsForbidden(err) || apierrors.IsUnauthorized(err), nil
	})
	if err != nil {
		return fmt.Errorf("read the namespace kube-system, "+
			"whose UID marks this cluster's disks (the controller's account needs get on it): %w", err)
	}
	return nil
}

// read decodes the fields that into has.
func read(ctx context.Context, request *rest.Request, into any) error {
	result := request.Do(ctx)
	if err := result.Error(); err != nil {
		return err
	}
	body, _ := result.Raw() // Error has reported any failure, in the server's words
	return json.Unmarshal(body, into)
}

// NodeZones lists the zones that have nodes, in no order.
func (c *Cluster) NodeZones() []string { return c.nodes.keys() }

// ZonesTaking lists the zones with a node that is known to attach disks of this kind, in no order.
func (c *Cluster) ZonesTaking(kind cloud.DiskKind) []string {
	takes := func(node string) bool { return cloud.MachineOfNode(c.NodeTopology(node)).Takes(kind) }
	return slices.DeleteFunc(c.NodeZones(), func(zone string) bool {
		return !slices.ContainsFunc(c.nodes.names(zone), takes)
	})
}

// NodeTopology returns a node's zone, under driver.ZoneKey, its machine type and its disk-type labels.
// It is nil if no such node has a zone. The caller must not change them.
func (c *Cluster) NodeTopology(name string) map[string]string { return c.nodes.get(name).Labels }

func zoneOf(node *object[nodeSpec, none]) string { return node.Labels[driver.ZoneKey] }

// topologyLabels keeps the zone, the machine type and the disk types.
// A node has the driver's own zone key only once the driver has registered there.
func topologyLabels(labels map[string]string) map[string]string {
	zone := cmp.Or(labels[driver.ZoneKey], labels[zoneLabel])
	if _, err := cloud.RegionOf(zone); err != nil {
		return nil
	}
	kept := map[string]string{driver.ZoneKey: zone}
	for key, value := range labels {
		if key == cloud.MachineTypeLabel || strings.HasPrefix(key, cloud.DiskTypeLabelPrefix) {
			kept[key] = value
		}
	}
	return kept
}

// nodeID is empty until the driver has registered on the node.
func (c *Cluster) nodeID(csiNode object[csiNodeSpec, none]) string {
	for _, registered := range csiNode.Spec.Drivers {
		if registered.Name == c.driverName {
			return registered.NodeID
		}
	}
	return ""
}
