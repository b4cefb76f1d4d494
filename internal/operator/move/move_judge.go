package move

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/platter-csi/platter/internal/operator/move/plan"
	"github.com/platter-csi/platter/internal/operator/reconciler"
	"github.com/platter-csi/platter/internal/state"
	"github.com/platter-csi/platter/pkg/cloud"
)

// judge runs a check of the plan on the cache and the move's own disks, or an evacuation would list
// the whole cluster and project for every pod. A refusal is final, so only a fresh and full reading gives one.
// What passes here is not acted on unread: each step reads its claims, volumes and disks itself.
func (p *pass) judge(ctx context.Context, check func(*state.State) error) (refusal, err error) {
	objects, err := p.readForScheduling(ctx, p.Cache)
	if err != nil {
		return nil, err
	}
	disks, err := p.readOwnDisks(ctx, state.New(objects, state.Cloud{}))
	if err != nil || check(state.New(objects, disks)) == nil {
		return nil, err
	}
	if objects, err = p.readForScheduling(ctx, p.Kube); err != nil {
		return nil, err
	}
	spellings := slices.DeleteFunc(state.VolumeProjects(objects.Volumes), func(project string) bool { return !p.isHome(project) })
	if disks, err = p.ReadDisks(ctx, spellings...); err != nil {
		return nil, err
	}
	return check(state.New(objects, disks)), nil
}

// isHome allows for volumes that spell the controller's project by its number.
func (p *pass) isHome(project string) bool {
	return cloud.DiskID{Project: project}.Same(cloud.DiskID{Project: p.Cloud.Project()})
}

// readForScheduling reads all that the scheduler would weigh.
func (p *pass) readForScheduling(ctx context.Context, from client.Reader) (state.Objects, error) {
	objects, err := p.ReadCluster(ctx, from)
	if err != nil {
		return objects, err
	}
	var (
		namespaces  corev1.NamespaceList
		csiNodes    storagev1.CSINodeList
		attachments storagev1.VolumeAttachmentList
	)
	if err := reconciler.ListAll(ctx, from, "", &attachments); err != nil {
		return objects, err
	}
	// The controller's role does not let it watch these.
	err = reconciler.ListAll(ctx, p.Kube, "", &namespaces, &csiNodes)
	objects.Namespaces, objects.CSINodes, objects.Attachments = namespaces.Items, csiNodes.Items, attachments.Items
	return objects, err
}

// readOwnDisks returns listings in which every other disk seems gone, which can only make a check refuse.
func (p *pass) readOwnDisks(ctx context.Context, s *state.State) (state.Cloud, error) {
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
			return state.Cloud{}, fmt.Errorf("read disk %s: %w", id.Name, err)
		}
		byProject[id.Project] = found
	}
	disks := state.Cloud{Project: p.Cloud.Project()}
	for project, found := range byProject {
		disks.Listings = append(disks.Listings, state.Listing{Project: project, Disks: found})
	}
	return disks, nil
}
