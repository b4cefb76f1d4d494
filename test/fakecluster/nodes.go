package fakecluster

import (
	"cmp"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/platter-csi/platter/pkg/cloud"
	"github.com/platter-csi/platter/pkg/driver"
	"github.com/platter-csi/platter/pkg/emulator"
)

const (
	driverName = cloud.DefaultDriverName
	zoneKey    = driver.ZoneKey
)

// AddNode adds an instance and its ready node. The spec needs a name and a zone.
func (c *Cluster) AddNode(spec emulator.InstanceSpec) {
	spec.MachineType = cmp.Or(spec.MachineType, "n2-standard-4")
	instance := must(c.Cloud.AddInstance(spec))
	room := corev1.ResourceList{
		corev1.ResourceCPU: resource.MustParse("4"), corev1.ResourceMemory: resource.MustParse("16Gi"),
		corev1.ResourcePods: resource.MustParse("110"),
	}
	c.Create(&corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: spec.Name, Labels: map[string]string{
			zoneKey: spec.Zone, corev1.LabelTopologyZone: spec.Zone, corev1.LabelHostname: spec.Name,
			corev1.LabelTopologyRegion: must(cloud.RegionOf(spec.Zone)), corev1.LabelInstanceTypeStable: spec.MachineType,
		}},
		Spec:   corev1.NodeSpec{ProviderID: fmt.Sprintf("gce://%s/%s/%s", c.Cloud.Project(), spec.Zone, spec.Name)},
		Status: corev1.NodeStatus{Capacity: room, Allocatable: room},
	}, &storagev1.CSINode{
		ObjectMeta: metav1.ObjectMeta{Name: spec.Name},
		Spec: storagev1.CSINodeSpec{Drivers: []storagev1.CSINodeDriver{
			{Name: driverName, NodeID: instance, TopologyKeys: []string{zoneKey}},
		}},
	})
	c.SetNodeReachable(spec.Name, true)
}

// Instance returns the emulator's path of a node's instance.
func (c *Cluster) Instance(node string) string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.instanceOf(node)
}

func (c *Cluster) instanceOf(node string) string {
	return get[*storagev1.CSINode](c, "", node).Spec.Drivers[0].NodeID
}

// SetNodeReachable cuts a node off from the API server, or brings it back. It turns NotReady at once. Its pods go on
// writing for as long as their instance runs and has their disks, and are not evicted for being unreachable.
func (c *Cluster) SetNodeReachable(name string, reachable bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.unreachable[name] = !reachable
	edit(c, get[*corev1.Node](c, "", name), func(node *corev1.Node) {
		now := metav1.Now().Rfc3339Copy()
		condition := corev1.NodeCondition{
			Type: corev1.NodeReady, Status: corev1.ConditionTrue, LastHeartbeatTime: now, LastTransitionTime: now,
		}
		node.Spec.Taints = slices.DeleteFunc(node.Spec.Taints, func(taint corev1.Taint) bool {
			return taint.Key == corev1.TaintNodeUnreachable
		})
		if !reachable {
			condition.Status = corev1.ConditionUnknown
			node.Spec.Taints = append(node.Spec.Taints,
				corev1.Taint{Key: corev1.TaintNodeUnreachable, Effect: corev1.TaintEffectNoSchedule},
				corev1.Taint{Key: corev1.TaintNodeUnreachable, Effect: corev1.TaintEffectNoExecute, TimeAdded: &now})
		}
		node.Status.VolumesInUse = nil
		for _, running := range c.containers {
			for _, m := range running.mounts {
				if running.node == name && !reachable {
					node.Status.VolumesInUse = append(node.Status.VolumesInUse, uniqueName(m))
				}
			}
		}
		slices.Sort(node.Status.VolumesInUse)
		node.Status.Conditions = []corev1.NodeCondition{condition}
	})
}

// outOfService reports whether Kubernetes gives up the node's pods and volumes without a word from its kubelet.
func (c *Cluster) outOfService(name string) bool {
	node := get[*corev1.Node](c, "", name)
	return node == nil || slices.ContainsFunc(node.Spec.Taints, func(taint corev1.Taint) bool {
		return taint.Key == corev1.TaintNodeOutOfService
	})
}
