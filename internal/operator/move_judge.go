package operator

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/platter-csi/platter/internal/claims"
	"github.com/platter-csi/platter/internal/operator/plan"
	"github.com/platter-csi/platter/pkg/cloud"
)

// judge runs a check of the plan on the cache and the move's own disks, or an evacuation would list
// the whole cluster and project for every pod. A refusal is final, so only a fresh and full reading gives one.
// What passes here is not acted on unread: each step reads its claims, volumes and disks itself.
func (p *pass) judge(ctx context.Context, check func(*claims.State) error) (refusal, err error) {
	objects, err := p.readForScheduling(ctx, p.cache)
	if err != nil {
		return nil, err
	}
	disks, err := p.readOwnDisks(ctx, claims.NewState(objects, claims.Cloud{}))
	if err != nil || check(claims.NewState(objects, disks)) == nil {
		return nil, err
	}
	if objects, err = p.readForScheduling(ctx, p.kube); err != nil {
		return nil, err
	}
	spellings := slices.DeleteFunc(claims.VolumeProjects(objects.Volumes), func(project string) bool { return !p.isHome(project) })
	if disks, err = p.readDisks(ctx, spellings...); err != nil {
		return nil, err
	}
	return check(claims.NewState(objects, disks)), nil
}

// isHome allows for volumes that spell the controller's project by its number.
func (p *pass) isHome(project string) bool {
	return cloud.DiskID{Project: project}.Same(cloud.DiskID{Project: p.Cloud.Project()})
}

// readForScheduling reads all that the scheduler would weigh.
func (p *pass) readForScheduling(ctx context.Context, from client.Reader) (claims.Objects, error) {
	objects, err := p.readCluster(ctx, from)
	if err != nil {
		return objects, err
	}
	var (
		namespaces  corev1.NamespaceList
		csiNodes    storagev1.CSINodeList
		attachments storagev1.VolumeAttachmentList
	)
	if err := listAll(ctx, from, "", &attachments); err != nil {
		return objects, err
	}
	// The controller's role does not let it watch these.
	err = listAll(ctx, p.kube, "", &namespaces, &csiNodes)
	objects.Namespaces, objects.CSINodes, objects.Attachments = namespaces.Items, csiNodes.Items, attachments.Items
	return objects, err
}

// readOwnDisks returns listings in which every other disk seems gone, which can only make a check refuse.
func (p *pass) readOwnDisks(ctx context.Context, s *claims.State) (claims.Cloud, error) {
	byProject := map[string][]cloud.Disk{}
	for _, id := range plan.DisksAround(s, p.move) {
		if id.Project == cloud.Unspecified {
			id.Project = p.Cloud.Project()
		}
		if !p.isHome(id.Project) || id.MultiZone() {
			continue
		}
		found := byProject[id.Project]
		switch disk, err := p.Cloud.Disk(ctx, id); {
		case err == nil:
			found = append(found, disk)
		case cloud.KindOf(err) != cloud.NotFound:
			return claims.Cloud{}, fmt.Errorf("read disk %s: %w", id.Name, err)
		}
		byProject[id.Project] = found
	}
	disks := claims.Cloud{Project: p.Cloud.Project()}
	for project, found := range byProject {
		disks.Listings = append(disks.Listings, claims.Listing{Project: project, Disks: found})
	}
	return disks, nil
}
