package grow

import (
	"context"
	"fmt"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/platter-csi/platter/internal/growth"
	"github.com/platter-csi/platter/internal/operator/reconciler"
	"github.com/platter-csi/platter/pkg/cloud"
	"github.com/platter-csi/platter/pkg/driver"
	"github.com/platter-csi/platter/test/fakecluster"
)

// largeCache copies its lists as controller-runtime's cache does when told to make no deep copies.
type largeCache struct {
	client.Reader
	class       *storagev1.StorageClass
	pvcs        []corev1.PersistentVolumeClaim
	pvs         []corev1.PersistentVolume
	attachments []storagev1.VolumeAttachment
	nodes       []corev1.Node
	usages      map[string][]driver.VolumeUsage
}

func (c *largeCache) List(_ context.Context, list client.ObjectList, _ ...client.ListOption) error {
	switch list := list.(type) {
	case *storagev1.StorageClassList:
		list.Items = []storagev1.StorageClass{*c.class}
	case *corev1.PersistentVolumeClaimList:
		list.Items = slices.Clone(c.pvcs)
	case *corev1.PersistentVolumeList:
		list.Items = slices.Clone(c.pvs)
	case *storagev1.VolumeAttachmentList:
		list.Items = slices.Clone(c.attachments)
	case *corev1.NodeList:
		list.Items = slices.Clone(c.nodes)
	}
	return nil
}

func newLargeCache(volumes int) *largeCache {
	const volumesPerNode = 10
	c := &largeCache{class: fakecluster.Class("class", nil), usages: map[string][]driver.VolumeUsage{}}
	c.class.Annotations = map[string]string{growth.CeilingAnnotation: "1Ti"}
	for i := range volumes {
		name, node := fmt.Sprint("disk-", i), fmt.Sprint("node-", i/volumesPerNode)
		if i%volumesPerNode == 0 {
			ready := []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}
			c.nodes = append(c.nodes, corev1.Node{
				ObjectMeta: metav1.ObjectMeta{Name: node}, Status: corev1.NodeStatus{Conditions: ready},
			})
		}
		pvc := fakecluster.PVC(name, c.class.Name)
		pvc.UID, pvc.Spec.VolumeName = types.UID(name), name
		pvc.Status.Phase, pvc.Status.Capacity = corev1.ClaimBound, pvc.Spec.Resources.Requests
		pv := corev1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: name}}
		pv.Spec.CSI = &corev1.CSIPersistentVolumeSource{
			Driver: cloud.DefaultDriverName, VolumeHandle: "projects/test/zones/us-central1-a/disks/" + name,
		}
		var attachment storagev1.VolumeAttachment
		attachment.Spec.NodeName, attachment.Spec.Source.PersistentVolumeName = node, &name
		attachment.Status.Attached = true
		c.pvcs, c.pvs, c.attachments = append(c.pvcs, *pvc), append(c.pvs, pv), append(c.attachments, attachment)
		c.usages[node] = append(c.usages[node], driver.VolumeUsage{
			DeviceName: name, DiskBytes: 10 * cloud.GiB, Bytes: driver.Usage{Used: cloud.GiB, Available: 9 * cloud.GiB},
		})
	}
	return c
}

// BenchmarkRound leaves out the network. It has no API client, so a request would crash it.
func BenchmarkRound(b *testing.B) {
	for _, volumes := range []int{10_000, 100_000} {
		b.Run(fmt.Sprint(volumes), func(b *testing.B) {
			cache := newLargeCache(volumes)
			usage := func(_ context.Context, node *corev1.Node) ([]driver.VolumeUsage, error) {
				return cache.usages[node.Name], nil
			}
			c := New(&reconciler.Env{DriverName: cloud.DefaultDriverName, Cache: cache}, usage, nil)
			for b.Loop() {
				if err := c.round(b.Context()); err != nil || c.histories["disk-999"].trend.Latest.DiskBytes == 0 {
					b.Fatal("the volumes were not measured: ", err)
				}
			}
		})
	}
}
