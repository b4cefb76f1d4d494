package grow

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"strconv"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"

	"github.com/platter-csi/platter/internal/growth"
	"github.com/platter-csi/platter/pkg/driver"
)

const (
	// nodeTimeout bounds how long a node that does not answer holds up a round.
	nodeTimeout     = 2 * time.Second
	concurrentNodes = 512
	// maxReplyBytes is far above what 127 volumes take.
	maxReplyBytes = 1 << 20
)

// UsageSource returns how full the filesystems on a node are.
type UsageSource func(context.Context, *corev1.Node) ([]driver.VolumeUsage, error)

// NodePlugins asks the node plugin, which serves on this port of its node's own network.
func NodePlugins(port int) UsageSource {
	// The default transport would go through a proxy that is meant for the Compute API.
	client := &http.Client{Transport: &http.Transport{IdleConnTimeout: time.Minute}}
	return func(ctx context.Context, node *corev1.Node) ([]driver.VolumeUsage, error) {
		i := slices.IndexFunc(node.Status.Addresses, func(address corev1.NodeAddress) bool {
			return address.Type == corev1.NodeInternalIP
		})
		if i < 0 {
			return nil, errors.New("the Node has no internal IP address")
		}
		url := "http://" + net.JoinHostPort(node.Status.Addresses[i].Address, strconv.Itoa(port)) + driver.UsagePath
		request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
		if err != nil {
			return nil, err
		}
		response, err := client.Do(request)
		if err != nil {
			return nil, err
		}
		defer response.Body.Close()
		if response.StatusCode != http.StatusOK {
			return nil, fmt.Errorf("%s answered %s", url, response.Status)
		}
		var usages []driver.VolumeUsage
		err = json.NewDecoder(io.LimitReader(response.Body, maxReplyBytes)).Decode(&usages)
		return usages, err
	}
}

// measure asks each node once. It believes a node only about the disks that Kubernetes has attached there.
func (c *Controller) measure(ctx context.Context, volumes []*volume) {
	byNode := map[*corev1.Node][]*volume{}
	for _, v := range volumes {
		if v.node != nil && v.obstacle == nil {
			byNode[v.node] = append(byNode[v.node], v)
		}
	}
	var nodes errgroup.Group
	nodes.SetLimit(concurrentNodes)
	for node, volumes := range byNode {
		nodes.Go(func() error {
			ctx, cancel := context.WithTimeout(ctx, nodeTimeout)
			defer cancel()
			usages, err := c.usage(ctx, node)
			for _, v := range volumes {
				v.record(usages, err)
			}
			return nil
		})
	}
	_ = nodes.Wait() // each failure is its volumes' obstacle
}

func (v *volume) record(usages []driver.VolumeUsage, err error) {
	now := time.Now()
	if err != nil {
		if v.history.silentSince.IsZero() {
			v.history.silentSince = now
		}
		if now.Sub(v.history.silentSince) >= silenceTimeout {
			v.obstacle = growth.Obstaclef(growth.NodeUnreachable, "the node plugin on %s does not say how full it is "+
				"(%v); check that Platter's node plugin runs there, and that the recovery controller may reach its port",
				v.node.Name, innermost(err))
		}
		return
	}
	v.history.silentSince = time.Time{}
	i := slices.IndexFunc(usages, func(usage driver.VolumeUsage) bool { return usage.DeviceName == v.deviceName })
	if i >= 0 {
		v.history.trend.Add(usages[i], now)
		v.measured = true
	}
}

// innermost drops the local port from a network error, which would make each attempt a new event.
func innermost(err error) error {
	if network, ok := errors.AsType[*net.OpError](err); ok {
		return network.Err
	}
	return err
}
