package claims

import (
	"encoding/json"
	"slices"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	resourcehelper "k8s.io/component-helpers/resource"

	"github.com/platter-csi/platter/pkg/cloud"
)

// model is a copy of the scheduler's view, in which pods can be placed and taken back.
type model struct {
	*State
	hosts   []*host
	removed []*host
	tenants []*tenant
	byPod   map[*corev1.Pod]*tenant
	// made counts hosts, including those of which a scale-up only thinks.
	made int
	// steps measures the work done, so that trials can stop without reading a clock.
	steps int

	rules      map[string]*rule
	groups     map[string]*group
	domains    map[domainsKey]*domains
	topologies map[string]*topology
	shortlists map[string]*shortlist
	// resources has the names of what pods request, and drivers those of CSI drivers.
	resources, drivers numbering
	byLabel            map[podLabel][]*tenant
}

// host is a node in the model.
type host struct {
	*corev1.Node
	number  int
	zone    string
	machine cloud.Machine
	// like names the node of which a new one is a copy. It is empty for a real one.
	like    string
	tenants []*tenant
	free    counters
	ports   []corev1.ContainerPort
	// attachLimit, which is 0 for none, and attachCount go by driver. attached counts each volume's users.
	attachLimit, attachCount counters
	attached                 map[attachment]int
}

// tenant is a pod in the model.
type tenant struct {
	*corev1.Pod
	// host is nil while the pod has no place.
	host     *host
	requests []request
	ports    []corev1.ContainerPort
	mounts   []*mount
	// censuses count this pod. repellers are the pods that it names in an anti-affinity, or that name it.
	censuses  []*census
	repellers []peers
	// demands are worked out only for pods that have to be placed.
	demands *demands
}

type request struct {
	name     corev1.ResourceName
	resource int
	amount   int64
}

// newModel copies the cluster without the nodes that remove picks. Their pods get no place.
func newModel(s *State, remove func(*corev1.Node) bool) *model {
	m := &model{
		State: s, byPod: map[*corev1.Pod]*tenant{},
		rules: map[string]*rule{}, groups: map[string]*group{}, domains: map[domainsKey]*domains{},
		topologies: map[string]*topology{}, shortlists: map[string]*shortlist{}, resources: numbering{}, drivers: numbering{},
	}
	byName := map[string]*host{}
	for i := range s.Nodes {
		h := m.newHost(&s.Nodes[i], m.attachLimits(s.csiNodes[s.Nodes[i].Name]))
		byName[h.Name] = h
		if remove(h.Node) {
			m.removed = append(m.removed, h)
		} else {
			m.hosts = append(m.hosts, h)
		}
	}
	for i := range s.Pods {
		// Of the pods that are shutting down, only a StatefulSet's are not replaced yet.
		if pod := &s.Pods[i]; !Finished(pod) && (pod.DeletionTimestamp == nil || ownedBy(pod, "StatefulSet")) {
			t := m.newTenant(pod)
			if h := byName[pod.Spec.NodeName]; h != nil {
				t.place(h)
			}
		}
	}
	m.countLeftoverAttachments(byName)
	m.indexLabels()
	m.findRepellers()
	return m
}

func (m *model) newHost(node *corev1.Node, attachLimit counters) *host {
	h := &host{
		Node: node, number: m.made, zone: NodeZone(node), machine: cloud.LookupMachine(MachineType(node)),
		attachLimit: attachLimit, attached: map[attachment]int{},
	}
	m.made++
	for name, quantity := range node.Status.Allocatable {
		h.free.add(m.resources.of(string(name)), amountOf(name, quantity))
	}
	return h
}

func (m *model) attachLimits(node *storagev1.CSINode) (limits counters) {
	if node != nil {
		for _, driver := range node.Spec.Drivers {
			if driver.Allocatable != nil && driver.Allocatable.Count != nil {
				limits.add(m.drivers.of(driver.Name), int64(*driver.Allocatable.Count))
			}
		}
	}
	return limits
}

func (m *model) newTenant(pod *corev1.Pod) *tenant {
	t := &tenant{Pod: pod, mounts: m.mountsOf(pod), requests: []request{m.request(corev1.ResourcePods, 1)}}
	for name, quantity := range resourcehelper.PodRequests(pod, resourcehelper.PodResourcesOptions{UseStatusResources: true}) {
		if amount := amountOf(name, quantity); amount > 0 {
			t.requests = append(t.requests, m.request(name, amount))
		}
	}
	for i := range pod.Spec.Containers {
		t.addHostPorts(&pod.Spec.Containers[i])
	}
	for i := range pod.Spec.InitContainers {
		if c := &pod.Spec.InitContainers[i]; c.RestartPolicy != nil && *c.RestartPolicy == corev1.ContainerRestartPolicyAlways {
			t.addHostPorts(c)
		}
	}
	m.tenants = append(m.tenants, t)
	m.byPod[pod] = t
	return t
}

func (m *model) request(name corev1.ResourceName, amount int64) request {
	return request{name, m.resources.of(string(name)), amount}
}

func (t *tenant) addHostPorts(container *corev1.Container) {
	for _, port := range container.Ports {
		if port.HostPort > 0 {
			t.ports = append(t.ports, port)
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
func (m *model) countLeftoverAttachments(hosts map[string]*host) {
	for name, attachments := range m.attachments {
		volume := m.volumes[name]
		if volume == nil {
			continue
		}
		a := m.attachmentOf(volume)
		for _, va := range attachments {
			if h := hosts[va.Spec.NodeName]; h != nil && h.attached[a] == 0 {
				h.attach(a)
			}
		}
	}
}

func (t *tenant) place(h *host) {
	t.host = h
	h.tenants = append(h.tenants, t)
	h.reserve(t)
	for _, c := range t.censuses {
		c.add(h, 1)
	}
}

func (h *host) reserve(t *tenant) {
	for _, r := range t.requests {
		h.free.add(r.resource, -r.amount)
	}
	h.ports = append(h.ports, t.ports...)
	for _, v := range t.mounts {
		h.attach(v.attachment)
	}
}

func (h *host) attach(a attachment) {
	if h.attached[a]++; h.attached[a] == 1 {
		h.attachCount.add(a.driver, 1)
	}
}

// evict undoes place.
func (t *tenant) evict() {
	h := t.host
	if h == nil {
		return
	}
	t.host = nil
	h.tenants = without(h.tenants, t)
	for _, r := range t.requests {
		h.free.add(r.resource, r.amount)
	}
	for _, port := range t.ports {
		h.ports = without(h.ports, port)
	}
	for _, v := range t.mounts {
		if h.attached[v.attachment]--; h.attached[v.attachment] == 0 {
			delete(h.attached, v.attachment)
			h.attachCount.add(v.driver, -1)
		}
	}
	for _, c := range t.censuses {
		c.add(h, -1)
	}
}

// without removes one occurrence of item, which must be there.
func without[T comparable](items []T, item T) []T {
	i := slices.Index(items, item)
	return slices.Delete(items, i, i+1)
}

func ownedBy(pod *corev1.Pod, kind string) bool {
	owner := metav1.GetControllerOfNoCopy(pod)
	return owner != nil && owner.Kind == kind
}

// partOfNode reports whether the pod comes and goes with its node.
func partOfNode(pod *corev1.Pod) bool {
	_, mirror := pod.Annotations[corev1.MirrorPodAnnotationKey]
	return mirror || ownedBy(pod, "DaemonSet")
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
