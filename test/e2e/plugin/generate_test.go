//go:build e2e

package plugin_test

import (
	"fmt"
	"math/rand/v2"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/platter-csi/platter/test/e2e/cluster"
)

var zones = []string{cluster.ZoneA, cluster.ZoneB, cluster.ZoneC}

// plan is a generated cluster.
type plan struct {
	*rand.Rand
	namespace string
	nodes     []*corev1.Node
	limits    map[string]int32
	volumes   []*stored
	pods      []*corev1.Pod
}

func pick[T any](p *plan, from ...T) T { return from[p.IntN(len(from))] }

func (p *plan) oneIn(n int) bool { return p.IntN(n) == 0 }

// generate makes two node pools over three zones, and workloads that come near to filling them.
func generate(seed uint64, namespace string) *plan {
	p := &plan{Rand: rand.New(rand.NewPCG(seed, 0)), namespace: namespace, limits: map[string]int32{}}
	p.addPool("general", 5+p.IntN(3), false)
	p.addPool("database", 2+p.IntN(2), p.oneIn(2))
	for i := range 6 + p.IntN(4) {
		p.addWorkload(fmt.Sprint("app", i))
	}
	return p
}

func (p *plan) addPool(pool string, size int, tainted bool) {
	cpus, limit, firstZone := pick(p, "2", "4", "4"), pick[int32](p, 3, 4, 127), p.IntN(len(zones))
	for i := range size {
		n := node(fmt.Sprintf("%s-%s-%d", p.namespace, pool, i), zones[(firstZone+i)%len(zones)])
		n.Labels["pool"] = pool
		n.Status.Allocatable[corev1.ResourceCPU] = resource.MustParse(cpus)
		if tainted {
			n.Spec.Taints = []corev1.Taint{{Key: "dedicated", Value: pool, Effect: corev1.TaintEffectNoSchedule}}
		}
		n.Spec.Unschedulable = p.oneIn(15)
		p.nodes, p.limits[n.Name] = append(p.nodes, n), limit
	}
}

func (p *plan) addWorkload(app string) {
	template := p.podSpec(app)
	disks, kind, firstZone := pick(p, 0, 1, 1, 1, 1,
		2), pick(p, "csi", "csi", "csi", "in-tree", "regional", "regional", "local"), p.IntN(len(zones))
	for i := range 1 + p.IntN(4) {
		name := fmt.Sprintf("%s-%d", app, i)
		var claimNames []string
		for j := range disks {
			claimNames = append(claimNames, fmt.Sprintf("data%d-%s", j, name))
			p.addVolume(claimNames[j], kind, firstZone+i)
		}
		pod := cluster.Pod(name, claimNames...)
		volumes := pod.Spec.Volumes
		pod.Labels, pod.Spec = map[string]string{"app": app}, *template.DeepCopy()
		pod.Spec.Volumes = volumes
		p.pods = append(p.pods, pod)
	}
}

func (p *plan) addVolume(claim, kind string, place int) {
	v := storage(p.namespace, claim, zones[place%len(zones)])
	switch kind {
	case "in-tree":
		v.inTree()
	case "regional":
		v = storage(p.namespace, claim, zones[place%len(zones)], zones[(place+1)%len(zones)])
	case "local":
		v.local(p.nodes[place%len(p.nodes)].Name)
	}
	p.volumes = append(p.volumes, v)
}

// local makes the volume a directory on a node.
func (v *stored) local(node string) *stored {
	v.disk.Name, v.volume.Spec.StorageClassName, v.claim.Spec.StorageClassName = "", "local", new("local")
	v.volume.Spec.NodeAffinity = nodeAffinity(corev1.LabelHostname, node)
	v.volume.Spec.PersistentVolumeSource = corev1.PersistentVolumeSource{
		Local: &corev1.LocalVolumeSource{Path: "/mnt/" + v.claim.Name},
	}
	return v
}

func (p *plan) podSpec(app string) *corev1.PodSpec {
	spec := &cluster.Pod(app).Spec
	spec.Containers[0].Resources.Requests = corev1.ResourceList{
		corev1.ResourceCPU:    resource.MustParse(pick(p, "100m", "250m", "500m", "1", "1500m")),
		corev1.ResourceMemory: resource.MustParse(pick(p, "256Mi", "1Gi", "7Gi")),
	}
	if p.oneIn(2) {
		spec.Tolerations = []corev1.Toleration{{Key: "dedicated", Operator: corev1.TolerationOpExists}}
	}
	if p.oneIn(4) {
		spec.NodeSelector = map[string]string{"pool": pick(p, "general", "general", "database")}
	}
	if p.oneIn(8) {
		spec.Containers[0].Ports = []corev1.ContainerPort{{ContainerPort: 80, HostPort: 8080}}
	}
	own := &metav1.LabelSelector{MatchLabels: map[string]string{"app": app}}
	first := &metav1.LabelSelector{MatchLabels: map[string]string{"app": "app0"}}
	key := pick(p, corev1.LabelHostname, corev1.LabelTopologyZone)
	switch p.IntN(8) {
	case 0, 1, 2:
		terms := []corev1.PodAffinityTerm{{LabelSelector: pick(p, own, own, first), TopologyKey: key}}
		spec.Affinity = &corev1.Affinity{
			PodAntiAffinity: &corev1.PodAntiAffinity{RequiredDuringSchedulingIgnoredDuringExecution: terms},
		}
	case 3, 4:
		spec.TopologySpreadConstraints = []corev1.TopologySpreadConstraint{{
			MaxSkew: 1, TopologyKey: key, WhenUnsatisfiable: corev1.DoNotSchedule, LabelSelector: own,
			MinDomains:       pick(p, nil, nil, new(int32(3))),
			NodeTaintsPolicy: pick(p, nil, new(corev1.NodeInclusionPolicyHonor)),
		}}
	case 5:
		terms := []corev1.PodAffinityTerm{{LabelSelector: first, TopologyKey: corev1.LabelTopologyZone}}
		spec.Affinity = &corev1.Affinity{
			PodAffinity: &corev1.PodAffinity{RequiredDuringSchedulingIgnoredDuringExecution: terms},
		}
	}
	return spec
}

// movableClasses returns the flags that let the volumes of every class follow their pods.
func (p *plan) movableClasses() (args []string) {
	for _, v := range p.volumes {
		if class := "--movable-class=" + v.volume.Spec.StorageClassName; !slices.Contains(args, class) {
			args = append(args, class)
		}
	}
	return args
}

// removal returns drain-check's flags, and which nodes they mean.
func (p *plan) removal() (args []string, removed func(*corev1.Node) bool) {
	one, other := pick(p, p.nodes...), pick(p, p.nodes...)
	switch p.IntN(4) {
	case 0:
		zone := one.Labels[cluster.ZoneKey]
		return []string{"--zone", zone}, func(n *corev1.Node) bool { return n.Labels[cluster.ZoneKey] == zone }
	case 1:
		return []string{"--selector", "pool=" + one.Labels["pool"]}, func(n *corev1.Node) bool {
			return n.Labels["pool"] == one.Labels["pool"]
		}
	}
	return []string{"--node", one.Name, "--node", other.Name}, func(n *corev1.Node) bool { return n == one || n == other }
}
