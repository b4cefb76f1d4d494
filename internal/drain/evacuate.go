package drain

import (
	"cmp"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	volumehelper "k8s.io/component-helpers/storage/volume"

	"github.com/platter-csi/platter/internal/kube"
	"github.com/platter-csi/platter/internal/state"
)

// Departure says what it takes for one replica to do without the nodes of an evacuation.
type Departure struct {
	state.Replica
	// Moves are the PVCs that have to go to ToZone, sorted. A replica that needs no move has none.
	Moves  []string
	ToZone string
	// Stays says why the replica cannot leave, if it cannot.
	Stays string
	// Regional are the PVCs whose disks have one of their two copies in a zone that is being left.
	Regional []string
}

// Evacuate plans for the replicas on the scenario's nodes, and for those with a disk in a zone that loses all its
// nodes, in one namespace or with "" in all. Those that are down come first, since the others may wait for them.
func Evacuate(s *state.State, scenario Scenario, namespace string) []Departure {
	zones := emptiedZones(s, scenario)
	idle, standIns := idleReplicas(s, zones)
	objects := s.Objects
	objects.Pods = slices.Concat(s.Pods, standIns)
	scenario.Pending, scenario.MovableClasses = true, diskClasses(s)
	outcomes := map[types.NamespacedName]Outcome{}
	for _, o := range Simulate(state.New(objects, s.Cloud), scenario).Pods {
		outcomes[types.NamespacedName{Namespace: o.Namespace, Name: o.Pod}] = o
	}

	replicas := idle
	for i := range s.Pods {
		pod := &s.Pods[i]
		_, displaced := outcomes[types.NamespacedName{Namespace: pod.Namespace, Name: pod.Name}]
		r := s.ReplicaOfPod(pod)
		if (displaced && pod.Spec.NodeName != "") || (!kube.Finished(pod) && len(claimsIn(s, r, zones)) > 0) {
			replicas = append(replicas, r)
		}
	}
	var departures []Departure
	for _, r := range replicas {
		if namespace == "" || r.Namespace == namespace {
			outcome := outcomes[types.NamespacedName{Namespace: r.Namespace, Name: r.Name}]
			departures = append(departures, departureOf(s, r, outcome, zones))
		}
	}
	slices.SortFunc(departures, func(a, b Departure) int {
		return cmp.Or(cmp.Compare(a.rank(), b.rank()), cmp.Compare(a.Member.Ordinal, b.Member.Ordinal),
			cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
	})
	return departures
}

func (d Departure) rank() int {
	switch {
	case d.Pod == nil:
		return 2
	case kube.PodReady(d.Pod):
		return 1
	}
	return 0
}

// departureOf takes the zero Outcome for a replica that was not simulated.
func departureOf(s *state.State, r state.Replica, o Outcome, zones []string) Departure {
	d := Departure{Replica: r}
	for _, m := range o.Moves {
		d.Moves, d.ToZone = append(d.Moves, m.Claim), m.ToZone
	}
	slices.Sort(d.Moves)
	zonal := false
	for _, claim := range claimsIn(s, r, zones) {
		if len(kube.VolumeZones(s.BoundVolume(claim))) == 1 {
			zonal = true
		} else if len(d.Moves) == 0 {
			d.Regional = append(d.Regional, claim.Name)
		}
	}
	switch {
	case slices.ContainsFunc(o.Moves, func(m Move) bool { return m.LeavesData }):
		d.Stays = "it has a volume that is no Compute Engine disk"
	case o.Verdict == "" && zonal:
		d.Stays = "no pod tells where it is needed; use kubectl platter move"
	case o.Verdict == NeedsNode || o.Verdict == Stranded || (o.Verdict == Unknown && len(d.Moves) == 0):
		d.Stays = o.Detail()
	}
	return d
}

// emptiedZones lists the zones that the scenario leaves without a node.
func emptiedZones(s *state.State, scenario Scenario) []string {
	if scenario.Zone != "" {
		return []string{scenario.Zone}
	}
	removed, losing, keeping := sets.New(scenario.Nodes...), sets.Set[string]{}, sets.Set[string]{}
	for i := range s.Nodes {
		if node := &s.Nodes[i]; removed.Has(node.Name) {
			losing.Insert(kube.NodeZone(node))
		} else {
			keeping.Insert(kube.NodeZone(node))
		}
	}
	return sets.List(losing.Difference(keeping))
}

// diskClasses lists the StorageClasses that have Compute Engine disks.
func diskClasses(s *state.State) []string {
	classes := sets.Set[string]{}
	for i := range s.Volumes {
		if _, isDisk := kube.DiskID(&s.Volumes[i]); isDisk {
			classes.Insert(volumehelper.GetPersistentVolumeClass(&s.Volumes[i]))
		}
	}
	return sets.List(classes)
}

// claimsIn returns the replica's PVCs whose volumes lie wholly or partly in the zones.
func claimsIn(s *state.State, r state.Replica, zones []string) (claims []*corev1.PersistentVolumeClaim) {
	for _, name := range r.Claims {
		if claim := s.Claim(r.Namespace, name); claim != nil && inZones(s.BoundVolume(claim), zones) {
			claims = append(claims, claim)
		}
	}
	return claims
}

func inZones(volume *corev1.PersistentVolume, zones []string) bool {
	return volume != nil && slices.ContainsFunc(kube.VolumeZones(volume), func(zone string) bool {
		return slices.Contains(zones, zone)
	})
}

// idleReplicas returns the replicas that have a disk in the zones but no pod,
// and a stand-in for the pod of each that belongs to a StatefulSet.
func idleReplicas(s *state.State, zones []string) (idle []state.Replica, standIns []corev1.Pod) {
	seen := sets.Set[kube.Ref]{}
	for i := range s.Claims {
		claim := &s.Claims[i]
		if !inZones(s.BoundVolume(claim), zones) || len(s.PodsUsing(claim.Namespace, claim.Name)) > 0 {
			continue
		}
		r := s.ReplicaOfClaim(claim.Namespace, claim.Name)
		if seen.Has(r.Ref()) {
			continue
		}
		seen.Insert(r.Ref())
		idle = append(idle, r)
		if r.Member.Set != nil {
			standIns = append(standIns, standIn(s, r))
		}
	}
	return idle, standIns
}

// standIn asks for the kind of node that the replica's pod would need after a scale-up, but takes no room there.
func standIn(s *state.State, r state.Replica) corev1.Pod {
	set := r.Member.Set
	template := &set.Spec.Template.Spec
	owner := metav1.NewControllerRef(set, appsv1.SchemeGroupVersion.WithKind("StatefulSet"))
	pod := corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: r.Namespace, Name: r.Name, OwnerReferences: []metav1.OwnerReference{*owner}},
		Spec:       corev1.PodSpec{NodeSelector: template.NodeSelector, Tolerations: template.Tolerations},
	}
	if template.Affinity != nil {
		pod.Spec.Affinity = &corev1.Affinity{NodeAffinity: template.Affinity.NodeAffinity}
	}
	for _, name := range r.Claims {
		if s.Claim(r.Namespace, name) != nil {
			source := corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: name}}
			pod.Spec.Volumes = append(pod.Spec.Volumes, corev1.Volume{VolumeSource: source})
		}
	}
	return pod
}

// KnownZone reports whether the cluster has a node or a PV in the zone.
func KnownZone(s *state.State, zone string) bool {
	return slices.ContainsFunc(s.Nodes, func(node corev1.Node) bool { return kube.NodeZone(&node) == zone }) ||
		slices.ContainsFunc(s.Volumes, func(pv corev1.PersistentVolume) bool { return inZones(&pv, []string{zone}) })
}
