package cluster

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/tools/cache"
)

// Volume is what the sweep needs to know of a PV, in any phase and of any driver.
type Volume struct {
	Name string
	// Handle is the CSI volume handle, also for an in-tree PV. It is empty for other kinds.
	Handle   string
	Retained bool
}

func volumeOf(pv *object[volumeSpec, volumeStatus]) Volume {
	volume := Volume{Name: pv.Name, Handle: pv.Spec.CSI.VolumeHandle, Retained: pv.Spec.ReclaimPolicy != "Delete"}
	if pv.Spec.InTree.Name != "" {
		volume.Handle = migratedHandle(pv.Spec.InTree.Name, zonesLabel(pv.Labels)[zoneLabel])
	}
	return volume
}

// CachedVolumes returns the PVs as the informer last saw them.
func (c *Cluster) CachedVolumes() (volumes []Volume) {
	for _, item := range c.volumes.GetStore().List() {
		volumes = append(volumes, volumeOf(item.(*object[volumeSpec, volumeStatus])))
	}
	return volumes
}

// Volumes returns the PVs as the API server has them now.
func (c *Cluster) Volumes(ctx context.Context) (volumes []Volume, err error) {
	for token := ""; ; {
		var page list[volumeSpec, volumeStatus]
		request := c.core.Get().Resource("persistentvolumes").Param("limit", strconv.Itoa(pageSize))
		if err := read(ctx, request.Param("continue", token), &page); err != nil {
			return nil, fmt.Errorf("list the PVs: %w", err)
		}
		for i := range page.Items {
			volumes = append(volumes, volumeOf(&page.Items[i]))
		}
		if token = page.Continue; token == "" {
			return volumes, nil
		}
	}
}

// deletedVolumes collects retained PVs as they are deleted.
type deletedVolumes struct {
	mu      sync.Mutex
	volumes []Volume
}

// RecordDeletedVolumes begins to collect what DeletedRetainedVolumes returns.
func (c *Cluster) RecordDeletedVolumes() error {
	_, err := c.volumes.AddEventHandler(cache.ResourceEventHandlerFuncs{DeleteFunc: func(item any) {
		if missed, ok := item.(cache.DeletedFinalStateUnknown); ok {
			item = missed.Obj
		}
		if pv, ok := item.(*object[volumeSpec, volumeStatus]); ok && volumeOf(pv).Retained {
			c.deleted.mu.Lock()
			defer c.deleted.mu.Unlock()
			c.deleted.volumes = append(c.deleted.volumes, volumeOf(pv))
		}
	}})
	return err
}

// DeletedRetainedVolumes returns the retained PVs that have been deleted since the last call.
func (c *Cluster) DeletedRetainedVolumes() []Volume {
	c.deleted.mu.Lock()
	defer c.deleted.mu.Unlock()
	volumes := c.deleted.volumes
	c.deleted.volumes = nil
	return volumes
}

// ClaimRetains reports whether the PVC's StorageClass has the reclaim policy Retain.
// It reads the PVC only if some class has.
func (c *Cluster) ClaimRetains(ctx context.Context, namespace, name string) (bool, error) {
	retains := func(class string) bool { return c.classes.get(class).ReclaimPolicy == "Retain" }
	if !cache.WaitForCacheSync(ctx.Done(), c.classes.HasSynced) {
		return false, fmt.Errorf("list the StorageClasses: %w", ctx.Err())
	}
	if namespace == "" || name == "" || !slices.ContainsFunc(c.classes.GetStore().ListKeys(), retains) {
		return false, nil
	}
	claim, err := c.Claim(ctx, namespace, name)
	return retains(claim.Class), err
}

// ClaimMayUse reports whether the PVC exists, and is bound to the PV or not bound yet.
func (c *Cluster) ClaimMayUse(ctx context.Context, namespace, name, volume string) (bool, error) {
	var claim object[claimSpec, none]
	err := read(ctx, c.core.Get().Namespace(namespace).Resource("persistentvolumeclaims").Name(name), &claim)
	if apierrors.IsNotFound(err) {
		return false, nil
	}
	if err != nil {
		return false, fmt.Errorf("read PVC %s/%s: %w", namespace, name, err)
	}
	return cmp.Or(claim.Spec.VolumeName, volume) == volume, nil
}

// SnapshotContentExists asks the API server for a VolumeSnapshotContent.
func (c *Cluster) SnapshotContentExists(ctx context.Context, name string) (bool, error) {
	request := c.core.Get().AbsPath("/apis/snapshot.storage.k8s.io/v1").Resource("volumesnapshotcontents").Name(name)
	err := read(ctx, request, &none{})
	if apierrors.IsNotFound(err) {
		return false, nil
	}
	if err != nil {
		return false, fmt.Errorf("read VolumeSnapshotContent %s: %w", name, err)
	}
	return true, nil
}
