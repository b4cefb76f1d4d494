package gce

import (
	"context"
	"strings"

	"cloud.google.com/go/compute/apiv1/computepb"

	"github.com/platter-csi/platter/pkg/cloud"
)

// Compute Engine cuts the disks of a consistency group, which is a resource policy that disks join. A disk can be in
// only one, so Platter makes one for each group snapshot and deletes it as soon as the disks are cut.

// policyPrefix tells these policies from a user's.
const policyPrefix = "platter-cut-"

type policyID struct{ project, region, name string }

func policyFor(group instantID) policyID {
	region := group.region
	if region == "" {
		region, _ = cloud.RegionOf(group.zone) // the cloud refuses an empty one
	}
	return policyID{group.project, region, cloud.LegalName(policyPrefix + group.name)}
}

func (p policyID) scope() scope { return scope{project: p.project, region: p.region} }

func (p policyID) path() string {
	return "projects/" + p.project + "/regions/" + p.region + "/resourcePolicies/" + p.name
}

// splitPolicies returns the names of a disk's snapshot schedules, and that of Platter's consistency group.
func splitPolicies(links []string) (schedules []string, group string) {
	for _, name := range lastParts(links) {
		if strings.HasPrefix(name, policyPrefix) {
			group = name
		} else {
			schedules = append(schedules, name)
		}
	}
	return schedules, group
}

func (c *Client) policyExists(ctx context.Context, p policyID) (bool, error) {
	_, err := read(ctx, c, "resourcePolicies.get", func(ctx context.Context) (*computepb.ResourcePolicy, error) {
		request := &computepb.GetResourcePolicyRequest{Project: p.project, Region: p.region, ResourcePolicy: p.name}
		return c.api.instant.policies.Get(ctx, request, noRetry)
	})
	return err == nil, ignoreNotFound(err)
}

// assemblePolicy makes the consistency group and puts the disks in it.
func (c *Client) assemblePolicy(ctx context.Context, p policyID, disks []cloud.Disk, tags cloud.Tags) error {
	err := c.do(ctx, c.insertPolicy(p, tags))
	if cloud.KindOf(err) == cloud.Mismatch {
		_, err = c.awaitRunning(ctx, p.scope(), startedBy(p.name))
	}
	if err != nil {
		return err
	}
	return forEach(disks, func(_ int, disk cloud.Disk) error { return c.joinPolicy(ctx, p, disk) })
}

func (c *Client) joinPolicy(ctx context.Context, p policyID, disk cloud.Disk) error {
	if disk.ConsistencyGroup == p.name {
		return nil
	}
	// Callers keep cuts of one disk apart, so a crash has left this. If its cut still comes, it is
	// found to lack a member and is made again.
	if disk.ConsistencyGroup != "" {
		stale := policyID{p.project, p.region, disk.ConsistencyGroup}
		if err := c.leavePolicy(ctx, stale, disk.ID); err != nil {
			return err
		}
		_ = c.do(ctx, c.deletePolicy(stale)) // refused while it has other disks
	}
	err := c.do(ctx, c.addToPolicy(p, disk.ID))
	if cloud.KindOf(err) != cloud.Invalid {
		return err
	}
	switch now, readErr := c.getDisk(ctx, disk.ID); {
	case readErr != nil:
		return readErr
	case now.ConsistencyGroup == p.name:
		return nil // an earlier try's request was still queued
	case now.ConsistencyGroup != "":
		return asRetryable(err)
	}
	return cloud.Errorf(cloud.Incompatible, "disk %s cannot join a consistency group; a disk that is in one already, "+
		"as for asynchronous replication, can be snapshotted only alone: %v", disk.ID.Name, err)
}

func (c *Client) leavePolicy(ctx context.Context, p policyID, disk cloud.DiskID) error {
	err := c.do(ctx, c.removeFromPolicy(p, disk))
	if cloud.KindOf(err) == cloud.Invalid {
		return nil // the disk is not in it, or else the policy's deletion will be refused
	}
	return ignoreNotFound(err)
}

// releasePolicy takes the disks out of the consistency group and deletes it. Its errors are never final.
func (c *Client) releasePolicy(ctx context.Context, p policyID, disks []cloud.DiskID) error {
	err := forEach(disks, func(_ int, disk cloud.DiskID) error { return c.leavePolicy(ctx, p, disk) })
	if err == nil {
		err = c.remove(ctx, c.deletePolicy(p), p.scope(), startedBy(p.name))
	}
	return asRetryable(err)
}

func (c *Client) insertPolicy(p policyID, tags cloud.Tags) write {
	policy := &computepb.ResourcePolicy{
		Name: &p.name, Description: new(tags.Description()),
		DiskConsistencyGroupPolicy: &computepb.ResourcePolicyDiskConsistencyGroupPolicy{},
	}
	return write{"resourcePolicies.insert", p.name, func(ctx context.Context, requestID *string) (*operation, error) {
		return started(c.api.instant.policies.Insert(ctx, &computepb.InsertResourcePolicyRequest{
			Project: p.project, Region: p.region, ResourcePolicyResource: policy, RequestId: requestID,
		}))
	}}
}

func (c *Client) deletePolicy(p policyID) write {
	return write{"resourcePolicies.delete", p.name, func(ctx context.Context, requestID *string) (*operation, error) {
		return started(c.api.instant.policies.Delete(ctx, &computepb.DeleteResourcePolicyRequest{
			Project: p.project, Region: p.region, ResourcePolicy: p.name, RequestId: requestID,
		}))
	}}
}

func (c *Client) addToPolicy(p policyID, id cloud.DiskID) write {
	paths, method := []string{p.path()}, diskMethod(id.Regional(), "addResourcePolicies")
	return write{method, p.name, func(ctx context.Context, requestID *string) (*operation, error) {
		if id.Regional() {
			body := &computepb.RegionDisksAddResourcePoliciesRequest{ResourcePolicies: paths}
			return started(c.api.regionDisks.AddResourcePolicies(ctx, &computepb.AddResourcePoliciesRegionDiskRequest{
				Project: id.Project, Region: id.Region, Disk: id.Name, RequestId: requestID,
				RegionDisksAddResourcePoliciesRequestResource: body,
			}))
		}
		return started(c.api.disks.AddResourcePolicies(ctx, &computepb.AddResourcePoliciesDiskRequest{
			Project: id.Project, Zone: id.Zone, Disk: id.Name, RequestId: requestID,
			DisksAddResourcePoliciesRequestResource: &computepb.DisksAddResourcePoliciesRequest{ResourcePolicies: paths},
		}))
	}}
}

func (c *Client) removeFromPolicy(p policyID, id cloud.DiskID) write {
	paths, method := []string{p.path()}, diskMethod(id.Regional(), "removeResourcePolicies")
	return write{method, p.name, func(ctx context.Context, requestID *string) (*operation, error) {
		if id.Regional() {
			body := &computepb.RegionDisksRemoveResourcePoliciesRequest{ResourcePolicies: paths}
			return started(c.api.regionDisks.RemoveResourcePolicies(ctx, &computepb.RemoveResourcePoliciesRegionDiskRequest{
				Project: id.Project, Region: id.Region, Disk: id.Name, RequestId: requestID,
				RegionDisksRemoveResourcePoliciesRequestResource: body,
			}))
		}
		body := &computepb.DisksRemoveResourcePoliciesRequest{ResourcePolicies: paths}
		return started(c.api.disks.RemoveResourcePolicies(ctx, &computepb.RemoveResourcePoliciesDiskRequest{
			Project: id.Project, Zone: id.Zone, Disk: id.Name, RequestId: requestID,
			DisksRemoveResourcePoliciesRequestResource: body,
		}))
	}}
}
