//go:build e2e

package main

import (
	"context"
	"log"
	"slices"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"k8s.io/apimachinery/pkg/labels"
)

// reconcile handles again each attachment that ListVolumes contradicts. IDs
// are compared as plain strings, so a driver must spell them one way.
func (a *attacher) reconcile(ctx context.Context) error {
	if !a.driver.capabilities[csi.ControllerServiceCapability_RPC_LIST_VOLUMES_PUBLISHED_NODES] {
		return nil
	}
	attachments, err := a.attachments.List(labels.Everything())
	if err != nil {
		return err
	}
	published, err := a.publishedNodes(ctx)
	if err != nil {
		return err
	}
	for _, va := range attachments {
		request, err := a.publishRequest(va)
		if err != nil || va.Spec.Attacher != a.driver.name {
			continue
		}
		// A migrated volume's handle leaves out its project, and perhaps its zone.
		id := request.VolumeId
		if translator.IsMigratedCSIDriverByName(a.driver.name) {
			if id, err = translator.RepairVolumeHandle(a.driver.name, id, request.NodeId); err != nil {
				continue
			}
		}
		if listed := slices.Contains(published[id], request.NodeId); listed != va.Status.Attached {
			log.Printf("%s: attached is %t, but ListVolumes says %t", va.Name, va.Status.Attached, listed)
			a.disputed.Store(va.Name, nil)
			a.attachmentQueue.Add(va.Name)
		}
	}
	return nil
}

func (a *attacher) publishedNodes(ctx context.Context) (map[string][]string, error) {
	ctx, cancel := context.WithTimeout(ctx, *timeout)
	defer cancel()
	published := map[string][]string{}
	for token := ""; ; {
		page, err := a.driver.ListVolumes(ctx, &csi.ListVolumesRequest{StartingToken: token})
		if err != nil {
			return nil, err
		}
		for _, entry := range page.Entries {
			published[entry.GetVolume().GetVolumeId()] = entry.GetStatus().GetPublishedNodeIds()
		}
		if token = page.NextToken; token == "" {
			return published, nil
		}
	}
}
