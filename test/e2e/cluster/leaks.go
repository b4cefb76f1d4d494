//go:build e2e

package cluster

import (
	"context"
	"errors"
	"fmt"
	"strings"
)

// CheckAfterTests reports disks and snapshots that the driver left in the cloud, and requests
// that the chart's RBAC rules forbade. Every test must have deleted its namespace.
func (c *Cluster) CheckAfterTests() error {
	ctx, cancel := context.WithTimeout(context.Background(), awaitLimit)
	defer cancel()
	leaked := Poll(ctx, "every disk and snapshot to be deleted", c.checkCloudIsEmpty)
	return errors.Join(leaked, c.CheckRefusals())
}

// CheckRefusals returns Refusals as an error.
func (c *Cluster) CheckRefusals() error {
	refusals, err := c.Refusals()
	if len(refusals) == 0 {
		return err
	}
	return fmt.Errorf("the chart's RBAC rules forbade:\n%s", strings.Join(refusals, "\n"))
}

func (c *Cluster) checkCloudIsEmpty() error {
	var left []string
	for _, disk := range c.Cloud.Disks() {
		// Disks that a test made by hand have no description, and need only be detached.
		if disk.Description != "" || len(disk.Users) > 0 {
			left = append(left, disk.Name+" "+disk.Description)
		}
	}
	for _, snapshot := range c.Cloud.Snapshots() {
		left = append(left, snapshot.Name+" "+snapshot.Description)
	}
	return Unless(len(left) == 0, "these are left:\n%s", strings.Join(left, "\n"))
}
