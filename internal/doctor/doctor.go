// Package doctor says why a PVC or its pod is stuck, whether the data is safe, and what to do next.
package doctor

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/ptr"

	"github.com/platter-csi/platter/internal/kube"
	"github.com/platter-csi/platter/internal/scheduling"
	"github.com/platter-csi/platter/internal/slice"
	"github.com/platter-csi/platter/internal/state"
	"github.com/platter-csi/platter/pkg/cloud"
)

// A check looks at one object and returns a finding, or nil.
var (
	claimChecks = []func(*doctor, *corev1.PersistentVolumeClaim) *Finding{
		(*doctor).lostClaim, (*doctor).terminatingClaim, (*doctor).goneDisk, (*doctor).unboundClaim,
		(*doctor).terminatingVolume, (*doctor).heldDisk, (*doctor).remoteIdleClaim,
	}
	podChecks   = []func(*doctor, *corev1.Pod) *Finding{(*doctor).unschedulablePod, (*doctor).startingPod, (*doctor).heldByOtherPod}
	setChecks   = []func(*doctor, *appsv1.StatefulSet) *Finding{(*doctor).crowdedZone}
	classChecks = []func(*doctor, *storagev1.StorageClass) *Finding{
		(*doctor).refusedClass, (*doctor).unknownType, (*doctor).immediateClass, (*doctor).hiddenZones, (*doctor).rivalDefault,
	}
)

// doctor is one run of Diagnose.
type doctor struct {
	*scheduling.Cluster
	defaults  []*storagev1.StorageClass
	instances map[cloud.InstanceID]*corev1.Node
	// reserved finds volumes by the name of the claim that they were or will be bound to.
	reserved map[kube.Ref]*corev1.PersistentVolume
	// nodeZones are the zones that have nodes.
	nodeZones []string
	// absent holds the answers of runsNowhere.
	absent map[string]bool
}

// patience is how long a step, such as making or attaching a volume, may take before it counts as stuck.
const patience = 2 * time.Minute

func (d *doctor) recent(since metav1.Time) bool { return d.Now.Sub(since.Time) < patience }

// scope is what a run looks at.
type scope struct {
	pods    sets.Set[*corev1.Pod]
	claims  sets.Set[*corev1.PersistentVolumeClaim]
	sets    sets.Set[*appsv1.StatefulSet]
	classes sets.Set[*storagev1.StorageClass]
}

// Diagnose examines a pod, claim or StatefulSet and what it depends on, and
// fails only if there is no such object. A target without a kind means
// everything in its namespace, or in all if that is empty, and every class.
func Diagnose(s *state.State, target kube.Ref) ([]Finding, error) {
	d := newDoctor(s)
	in, ok := d.scopeOf(target)
	if !ok {
		return nil, fmt.Errorf("there is no %s %q in namespace %q", target.Kind, target.Name, target.Namespace)
	}
	findings := slices.Concat(
		examine(d, in.claims, claimChecks), examine(d, in.pods, podChecks),
		examine(d, in.sets, setChecks), examine(d, in.classes, classChecks),
		d.absentDrivers(in), d.refusedDriverClasses(in, target.Kind == ""),
	)
	for pod := range in.pods {
		findings = append(findings, d.missingClaims(pod)...)
	}
	rank := func(f Finding) int { return slices.Index([]Severity{Problem, Warning, Note}, f.Severity) }
	slices.SortFunc(findings, func(a, b Finding) int {
		return cmp.Or(cmp.Compare(rank(a), rank(b)), cmp.Compare(a.Object.Namespace, b.Object.Namespace),
			cmp.Compare(a.Object.Name, b.Object.Name), cmp.Compare(a.Code, b.Code), cmp.Compare(a.Cause, b.Cause))
	})
	return findings, nil
}

func newDoctor(s *state.State) *doctor {
	d := &doctor{
		Cluster: scheduling.NewCluster(s, nil), defaults: s.DefaultClasses(),
		instances: map[cloud.InstanceID]*corev1.Node{}, reserved: map[kube.Ref]*corev1.PersistentVolume{}, absent: map[string]bool{},
	}
	for _, node := range d.NodeInfos {
		if id, ok := kube.NodeInstance(node.Node); ok {
			d.instances[id] = node.Node
		}
		if node.Zone != "" {
			d.nodeZones = append(d.nodeZones, node.Zone)
		}
	}
	d.nodeZones = slice.SortedSet(d.nodeZones)
	for i := range s.Volumes {
		if volume, ref := &s.Volumes[i], s.Volumes[i].Spec.ClaimRef; ref != nil {
			key := kube.Ref{Kind: kube.KindClaim, Namespace: ref.Namespace, Name: ref.Name}
			if other := d.reserved[key]; other == nil || other.CreationTimestamp.Before(&volume.CreationTimestamp) {
				d.reserved[key] = volume
			}
		}
	}
	return d
}

func examine[T comparable](d *doctor, objects sets.Set[T], checks []func(*doctor, T) *Finding) []Finding {
	var findings []Finding
	for object := range objects {
		for _, check := range checks {
			if finding := check(d, object); finding != nil {
				findings = append(findings, *finding)
			}
		}
	}
	return findings
}

func (d *doctor) scopeOf(target kube.Ref) (in scope, found bool) {
	in = scope{sets.New[*corev1.Pod](), sets.New[*corev1.PersistentVolumeClaim](), sets.New[*appsv1.StatefulSet](), sets.New[*storagev1.StorageClass]()}
	switch target.Kind {
	case kube.KindPod:
		found = d.addPod(in, d.Pod(target.Namespace, target.Name)) || d.addStoppedPod(in, target)
	case kube.KindClaim:
		found = d.addClaim(in, d.Claim(target.Namespace, target.Name))
		for _, pod := range d.PodsUsing(target.Namespace, target.Name) {
			found = d.addPod(in, pod) // a claim that is missing can be asked about, if a pod wants it
		}
	case kube.KindStatefulSet:
		found = d.addSet(in, d.StatefulSet(target.Namespace, target.Name))
	default:
		addAll(in.pods, d.Pods, target.Namespace)
		addAll(in.claims, d.Claims, target.Namespace)
		addAll(in.sets, d.StatefulSets, target.Namespace)
		addAll(in.classes, d.Classes, "")
		found = true
	}
	return in, found
}

func addAll[V any, T interface {
	*V
	GetNamespace() string
}](to sets.Set[T], objects []V, namespace string) {
	for i := range objects {
		if object := T(&objects[i]); namespace == "" || object.GetNamespace() == namespace {
			to.Insert(object)
		}
	}
}

func (d *doctor) addClaim(in scope, claim *corev1.PersistentVolumeClaim) bool {
	if claim == nil {
		return false
	}
	in.claims.Insert(claim)
	if class := d.ClassOf(claim); class != nil {
		in.classes.Insert(class)
	}
	return true
}

func (d *doctor) addPod(in scope, pod *corev1.Pod) bool {
	if pod == nil {
		return false
	}
	in.pods.Insert(pod)
	for _, name := range kube.ClaimNames(pod) {
		d.addClaim(in, d.Claim(pod.Namespace, name))
	}
	return true
}

// addStoppedPod stands the claims in for a pod that is gone because a move has stopped it.
func (d *doctor) addStoppedPod(in scope, pod kube.Ref) (found bool) {
	for i := range d.Moves {
		if move := &d.Moves[i]; move.Namespace == pod.Namespace && move.Status.Replica.Pod == pod.Name && move.Status.Phase.Disruptive() {
			for _, v := range move.Status.Volumes {
				found = d.addClaim(in, d.Claim(pod.Namespace, v.Claim.Name)) || found
			}
		}
	}
	return found
}

func (d *doctor) addSet(in scope, set *appsv1.StatefulSet) bool {
	if set == nil {
		return false
	}
	in.sets.Insert(set)
	for _, r := range d.replicasOf(set) {
		d.addPod(in, d.Pod(set.Namespace, r.pod))
		for _, claim := range r.claims {
			d.addClaim(in, claim)
		}
	}
	return true
}

// replica is one ordinal of a StatefulSet, with those of its claims that exist.
type replica struct {
	pod    string
	claims []*corev1.PersistentVolumeClaim
}

func (d *doctor) replicasOf(set *appsv1.StatefulSet) []replica {
	first := 0
	if set.Spec.Ordinals != nil {
		first = int(set.Spec.Ordinals.Start)
	}
	// A set can ask for billions of replicas, but cannot have more than the cluster holds.
	replicas := make([]replica, min(int(ptr.Deref(set.Spec.Replicas, 1)), len(d.Pods)+len(d.Claims)))
	for i := range replicas {
		replicas[i].pod = set.Name + "-" + strconv.Itoa(first+i)
		for j := range set.Spec.VolumeClaimTemplates {
			if claim := d.Claim(set.Namespace, set.Spec.VolumeClaimTemplates[j].Name+"-"+replicas[i].pod); claim != nil {
				replicas[i].claims = append(replicas[i].claims, claim)
			}
		}
	}
	return replicas
}

// dataOf says what is known of a volume's data. volume may be nil.
func (d *doctor) dataOf(volume *corev1.PersistentVolume) Data {
	if volume == nil {
		return Data{Unaffected, "the claim has no volume yet"}
	}
	id, ok := kube.DiskID(volume)
	if !ok {
		return Data{Unverified, "volume " + volume.Name + " is not a Compute Engine disk"}
	}
	return d.dataOnDisk(id)
}

func (d *doctor) dataOnDisk(id cloud.DiskID) Data {
	switch disk, presence := d.Disk(id); {
	case presence == state.Gone:
		return Data{Lost, "the cloud has no disk " + id.Name + "; only a snapshot or backup can bring it back"}
	case presence == state.Unchecked:
		return Data{Unverified, "nothing points to a loss, but disk " + id.Name + " could not be looked up"}
	case disk.Status != cloud.StatusReady:
		return Data{Unverified, fmt.Sprintf("disk %s exists, but is %s", id.Name, disk.Status)}
	default:
		return Data{Safe, "disk " + id.Name + " exists in " + slice.And(slice.SortedSet(disk.Zones))}
	}
}
