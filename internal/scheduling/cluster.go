// Package scheduling is a model of kube-scheduler's filters, in which pods can be bound to nodes and evicted again.
package scheduling

import (
	"encoding/json"
	"slices"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/types"
	resourcehelper "k8s.io/component-helpers/resource"
	schedulinghelper "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/utils/ptr"

	"github.com/platter-csi/platter/internal/kube"
	"github.com/platter-csi/platter/internal/state"
	"github.com/platter-csi/platter/pkg/cloud"
)

// Cluster is a copy of the scheduler's view, in which pods can be bound and evicted.
type Cluster struct {
	*state.State
	NodeInfos    []*NodeInfo
	RemovedNodes []*NodeInfo
	PodInfos     []*PodInfo
	byPod        map[*corev1.Pod]*PodInfo
	// nodeCount includes the nodes that a scale-up has only considered.
	nodeCount int
	// lowestPriority is at most that of any pod.
	lowestPriority int32
	// Steps measures the work done, so that trials can stop without reading a clock.
	Steps int

	filters    map[string]*NodeFilter
	groups     map[string]*podGroup
	domains    map[domainsKey]*domains
	topologies map[string]*topology
	candidates map[string]*Candidates
	// resources has the names of what pods request, and drivers those of CSI drivers.
	resources, drivers numbering
	byLabel            map[podLabel][]*PodInfo
	// These are nil until ReplicasIn needs them.
	byOwner     map[types.UID]*podGroup
	byZone      *topology
	zoneNumbers numbering
}

// NodeInfo is a node in the model.
type NodeInfo struct {
	*corev1.Node
	number  int
	Zone    string
	Machine cloud.Machine
	// Template names the node of which a new one is a copy. It is empty for a real one.
	Template string
	Pods     []*PodInfo
	free     counters
	ports    []corev1.ContainerPort
	// attachLimit, which is 0 for none, and attachCount go by driver. attached counts each volume's users.
	attachLimit, attachCount counters
	attached                 map[attachment]int
}

// PodInfo is a pod in the model.
type PodInfo struct {
	*corev1.Pod
	// Node is nil while the pod is not bound.
	Node     *NodeInfo
	requests []request
	ports    []corev1.ContainerPort
	Volumes  []*VolumeInfo
	// countedIn are the counts that include this pod. antiAffinity has the pods that it names, and those that name it.
	countedIn    []*countsByDomain
	antiAffinity []affinityTerm
	// constraints are worked out only for pods that have to be placed.
	constraints *constraints
}

type request struct {
	name     corev1.ResourceName
	resource int
	amount   int64
}

// Info returns the pod's entry, or nil if the pod has finished or has been replaced.
func (c *Cluster) Info(pod *corev1.Pod) *PodInfo { return c.byPod[pod] }

// NewCluster copies the cluster without the nodes that remove picks, if it is not nil.
func NewCluster(s *state.State, remove func(*corev1.Node) bool) *Cluster {
	c := &Cluster{
		State: s, byPod: map[*corev1.Pod]*PodInfo{},
		filters: map[string]*NodeFilter{}, groups: map[string]*podGroup{}, domains: map[domainsKey]*domains{},
		topologies: map[string]*topology{}, candidates: map[string]*Candidates{},
		resources: numbering{}, drivers: numbering{},
	}
	byName := map[string]*NodeInfo{}
	for i := range s.Nodes {
		node := c.newNodeInfo(&s.Nodes[i], c.attachLimits(s.CSINode(s.Nodes[i].Name)))
		byName[node.Name] = node
		if remove != nil && remove(node.Node) {
			c.RemovedNodes = append(c.RemovedNodes, node)
		} else {
			c.NodeInfos = append(c.NodeInfos, node)
		}
	}
	for i := range s.Pods {
		// Of the pods that are shutting down, only a StatefulSet's are not replaced yet.
		if pod := &s.Pods[i]; !kube.Finished(pod) && (pod.DeletionTimestamp == nil || kube.OwnedBy(pod, "StatefulSet")) {
			p := c.newPodInfo(pod)
			c.lowestPriority = min(c.lowestPriority, schedulinghelper.PodPriority(pod))
			if node := byName[pod.Spec.NodeName]; node != nil {
				p.Bind(node)
			}
		}
	}
	c.countLeftoverAttachments(byName)
	c.indexLabels()
	c.indexAntiAffinity()
	return c
}

func (c *Cluster) newNodeInfo(node *corev1.Node, attachLimit counters) *NodeInfo {
	n := &NodeInfo{
		Node: node, number: c.nodeCount, Zone: kube.NodeZone(node), Machine: cloud.MachineOfNode(node.Labels),
		attachLimit: attachLimit, attached: map[attachment]int{},
	}
	c.nodeCount++
	for name, quantity := range node.Status.Allocatable {
		n.free.add(c.resources.of(string(name)), amountOf(name, quantity))
	}
	return n
}

func (c *Cluster) attachLimits(node *storagev1.CSINode) (limits counters) {
	if node != nil {
		for _, driver := range node.Spec.Drivers {
			if driver.Allocatable != nil && driver.Allocatable.Count != nil {
				limits.add(c.drivers.of(driver.Name), int64(*driver.Allocatable.Count))
			}
		}
	}
	return limits
}

func (c *Cluster) newPodInfo(pod *corev1.Pod) *PodInfo {
	p := &PodInfo{Pod: pod, Volumes: c.volumesOf(pod), requests: []request{c.request(corev1.ResourcePods, 1)}}
	requests := resourcehelper.PodRequests(pod, resourcehelper.PodResourcesOptions{UseStatusResources: true})
	for name, quantity := range requests {
		if amount := amountOf(name, quantity); amount > 0 {
			p.requests = append(p.requests, c.request(name, amount))
		}
	}
	for i := range pod.Spec.Containers {
		p.addHostPorts(&pod.Spec.Containers[i])
	}
	for i := range pod.Spec.InitContainers {
		container := &pod.Spec.InitContainers[i]
		if ptr.Deref(container.RestartPolicy, "") == corev1.ContainerRestartPolicyAlways {
			p.addHostPorts(container)
		}
	}
	c.PodInfos = append(c.PodInfos, p)
	c.byPod[pod] = p
	return p
}

func (c *Cluster) request(name corev1.ResourceName, amount int64) request {
	return request{name, c.resources.of(string(name)), amount}
}

func (pod *PodInfo) addHostPorts(container *corev1.Container) {
	for _, port := range container.Ports {
		if port.HostPort > 0 {
			pod.ports = append(pod.ports, port)
		}
	}
}

func amountOf(name corev1.ResourceName, quantity resource.Quantity) int64 {
	if name == corev1.ResourceCPU {
		return quantity.MilliValue()
	}
	return quantity.Value()
}

// countLeftoverAttachments adds the volumes that are attached with no pod: the scheduler counts those too.
func (c *Cluster) countLeftoverAttachments(nodes map[string]*NodeInfo) {
	for i := range c.Volumes {
		volume := &c.Volumes[i]
		attachments := c.AttachmentsOf(volume.Name)
		if len(attachments) == 0 {
			continue
		}
		a := c.attachmentOf(volume)
		for _, va := range attachments {
			if node := nodes[va.Spec.NodeName]; node != nil && node.attached[a] == 0 {
				node.attach(a)
			}
		}
	}
}

// Bind puts the pod on the node, whether or not it fits.
func (pod *PodInfo) Bind(node *NodeInfo) {
	pod.Node = node
	node.Pods = append(node.Pods, pod)
	node.reserve(pod)
	for _, counts := range pod.countedIn {
		counts.add(node, 1)
	}
}

func (node *NodeInfo) reserve(pod *PodInfo) {
	for _, r := range pod.requests {
		node.free.add(r.resource, -r.amount)
	}
	node.ports = append(node.ports, pod.ports...)
	for _, v := range pod.Volumes {
		node.attach(v.attachment)
	}
}

func (node *NodeInfo) attach(a attachment) {
	node.attached[a]++
	if node.attached[a] == 1 {
		node.attachCount.add(a.driver, 1)
	}
}

// Evict undoes Bind.
func (pod *PodInfo) Evict() {
	node := pod.Node
	if node == nil {
		return
	}
	pod.Node = nil
	node.Pods = without(node.Pods, pod)
	for _, r := range pod.requests {
		node.free.add(r.resource, r.amount)
	}
	for _, port := range pod.ports {
		node.ports = without(node.ports, port)
	}
	for _, v := range pod.Volumes {
		node.attached[v.attachment]--
		if node.attached[v.attachment] == 0 {
			delete(node.attached, v.attachment)
			node.attachCount.add(v.driver, -1)
		}
	}
	for _, counts := range pod.countedIn {
		counts.add(node, -1)
	}
}

// without removes one occurrence of item, which must be there.
func without[T comparable](items []T, item T) []T {
	i := slices.Index(items, item)
	return slices.Delete(items, i, i+1)
}

func cached[K comparable, V any](cache map[K]V, key K, build func() V) V {
	value, ok := cache[key]
	if !ok {
		value = build()
		cache[key] = value
	}
	return value
}

func fingerprint(parts ...any) string {
	text, _ := json.Marshal(parts) // API types always encode
	return string(text)
}

// Utilization is the larger of the shares of the node's CPU and memory that its pods request.
func (node *NodeInfo) Utilization() (share float64) {
	for _, name := range []corev1.ResourceName{corev1.ResourceCPU, corev1.ResourceMemory} {
		var requested int64
		for _, pod := range node.Pods {
			if i := slices.IndexFunc(pod.requests, func(r request) bool { return r.name == name }); i >= 0 {
				requested += pod.requests[i].amount
			}
		}
		if allocatable := amountOf(name, node.Status.Allocatable[name]); allocatable > 0 {
			share = max(share, float64(requested)/float64(allocatable))
		}
	}
	return share
}
