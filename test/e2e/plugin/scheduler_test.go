//go:build e2e

package plugin_test

import (
	"context"
	"flag"
	"fmt"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/platter-csi/platter/internal/drain"
	"github.com/platter-csi/platter/test/e2e/cluster"
)

var clusters = flag.Uint64("clusters", 12, "How many clusters to generate.")

// TestDrainCheckAgreesWithScheduler asks drain-check, then removes the nodes
// for real, makes their pods again, and makes the moves and adds the nodes that it asked for.
func TestDrainCheckAgreesWithScheduler(t *testing.T) {
	tally := map[string]int{}
	for seed := range *clusters {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			w := build(t, seed)
			w.checkPending(tally)
			args, removed := w.removal()
			if seed%2 == 1 {
				args = append(args, w.movableClasses()...)
			}
			r := report(t, "drain-check", args...)
			w.checkVerdicts(r, w.removeNodes(removed), tally)
			w.checkScaleUp(r)
			if t.Failed() {
				t.Logf("drain-check %q said:\n%s", args, r.stdout)
			}
		})
	}
	t.Logf("verdicts compared: %v", tally)
	for _, verdict := range []drain.Verdict{drain.Fits, drain.Fits + moved, drain.NeedsNode, drain.Stranded} {
		if tally[string(verdict)] == 0 {
			t.Errorf("no generated pod was %s, so that verdict is untested", verdict)
		}
	}
}

// moved marks, in the tally, the verdicts that rest on a move.
const moved = " after a move"

// world is a plan that has been built on the cluster.
type world struct {
	*plan
	t      *testing.T
	s      *cluster.Scope
	probes int
}

func build(t *testing.T, seed uint64) *world {
	s := c.Scope(t)
	w := &world{plan: generate(seed, s.Namespace), t: t, s: s}
	for _, n := range w.nodes {
		s.Create(attachLimit(n.Name, w.limits[n.Name]), n.DeepCopy())
	}
	bind(t, s, w.volumes...)
	w.schedule(w.pods)
	return w
}

// placed gives the node of each pod, which is "" for one that the scheduler has turned down.
func (w *world) placed() map[string]string {
	nodes := map[string]string{}
	// Not cluster.Await, whose interval would be most of this test's time.
	err := wait.PollUntilContextTimeout(w.t.Context(), 20*time.Millisecond, 4*time.Minute, true,
		func(ctx context.Context) (bool, error) {
			pods, err := c.Clientset.CoreV1().Pods(w.namespace).List(ctx, metav1.ListOptions{})
			if err != nil || slices.ContainsFunc(pods.Items, func(pod corev1.Pod) bool { return !decided(&pod) }) {
				return false, err
			}
			for _, pod := range pods.Items {
				nodes[pod.Name] = pod.Spec.NodeName
			}
			return true, nil
		})
	cluster.Must(w.t, err)
	return nodes
}

func (w *world) deletePod(name string) {
	err := c.Clientset.CoreV1().Pods(w.namespace).Delete(w.t.Context(), name, metav1.DeleteOptions{
		GracePeriodSeconds: new(int64(0)),
	})
	cluster.Must(w.t, client.IgnoreNotFound(err))
}

func (w *world) unplaced() []*corev1.Pod {
	nodes := w.placed()
	return slices.DeleteFunc(slices.Clone(w.pods), func(pod *corev1.Pod) bool { return nodes[pod.Name] != "" })
}

// schedule makes the pods afresh, and again those that were turned down, until
// a round places none. That gives the scheduler's last word without its back-off.
func (w *world) schedule(pods []*corev1.Pod) {
	w.catchUp()
	for before := len(w.pods) + 1; len(pods) > 0 && len(pods) < before; {
		before = len(pods)
		for _, pod := range pods {
			w.deletePod(pod.Name)
			w.s.Create(pod.DeepCopy())
		}
		pods = w.unplaced()
	}
}

// catchUp returns once the scheduler has seen all changes to nodes so far: it then places a pod on one made after them.
func (w *world) catchUp() {
	w.probes++
	name := fmt.Sprint(w.namespace, "-probe-", w.probes)
	probe, pod := node(name, cluster.ZoneA), cluster.OnNode(name, cluster.Pod(name))
	probe.Labels = map[string]string{corev1.LabelHostname: name}
	probe.Spec.Taints = []corev1.Taint{{Key: "probe", Effect: corev1.TaintEffectNoSchedule}}
	pod.Spec.Tolerations = []corev1.Toleration{{Key: "probe", Operator: corev1.TolerationOpExists}}
	w.s.Create(probe)
	for placed := false; !placed; w.deletePod(name) {
		w.s.Create(pod.DeepCopy())
		placed = w.placed()[name] != ""
	}
	// Its host name would count as an empty domain of a spread, so the scheduler has to see it go, too.
	cluster.Must(w.t, c.Client.Delete(w.t.Context(), probe))
	for placed := true; placed; w.deletePod(name) {
		w.s.Create(pod.DeepCopy())
		placed = w.placed()[name] != ""
	}
}

// checkPending holds drain-check without a target to the pods that never found a node, and then drops those.
func (w *world) checkPending(tally map[string]int) {
	pending := w.unplaced()
	verdicts := map[string]drain.Verdict{}
	for _, o := range report(w.t, "drain-check").Pods {
		verdicts[o.Pod] = o.Verdict
	}
	for _, pod := range pending {
		if verdict := verdicts[pod.Name]; len(pod.Spec.Volumes) > 0 {
			tally["pending"]++
			if verdict != drain.NeedsNode && verdict != drain.Stranded {
				w.t.Errorf("the scheduler leaves %s Pending, but its verdict is %q", pod.Name, verdict)
			}
		}
		w.deletePod(pod.Name)
	}
	w.pods = slices.DeleteFunc(w.pods, func(pod *corev1.Pod) bool { return slices.Contains(pending, pod) })
}

// removeNodes deletes nodes with their pods, and returns those.
func (w *world) removeNodes(removed func(*corev1.Node) bool) (displaced []*corev1.Pod) {
	nodes := w.placed()
	for _, n := range w.nodes {
		if !removed(n) {
			continue
		}
		cluster.Must(w.t, c.Client.Delete(w.t.Context(), n))
		for _, pod := range w.pods {
			if nodes[pod.Name] == n.Name {
				w.deletePod(pod.Name)
				displaced = append(displaced, pod)
			}
		}
	}
	w.Shuffle(len(displaced), func(i, j int) { displaced[i], displaced[j] = displaced[j], displaced[i] })
	return displaced
}

func (w *world) checkVerdicts(r result, displaced []*corev1.Pod, tally map[string]int) {
	if want := len(slices.DeleteFunc(slices.Clone(displaced), func(pod *corev1.Pod) bool {
		return len(pod.Spec.Volumes) == 0
	})); len(r.Pods) != want {
		w.t.Errorf("got %d verdicts for %d pods with volumes", len(r.Pods), want)
	}
	w.makeMoves(r)
	w.schedule(displaced)
	nodes := w.placed()
	said, did := 0, 0
	for _, o := range r.Pods {
		fits, placed := o.Verdict == drain.Fits, nodes[o.Pod] != ""
		if fits {
			said++
		}
		if placed {
			did++
		}
		switch {
		case o.Verdict == drain.Unknown || (fits != placed && !o.Contested):
			w.t.Errorf("%s is %s, but the scheduler put it on %q", o.Pod, o.Verdict, nodes[o.Pod])
		case o.Contested && fits == placed:
			tally["contested, same"]++
		case o.Contested:
			tally["contested, different"]++
		case len(o.Moves) > 0:
			tally[string(o.Verdict+moved)]++
		default:
			tally[string(o.Verdict)]++
		}
	}
	if did < said {
		w.t.Errorf("%d pods were said to fit at worst, but the scheduler placed %d", said, did)
	}
}

// makeMoves gives the pods new claims where the report sends their volumes.
func (w *world) makeMoves(r result) {
	var made []*stored
	for _, o := range r.Pods {
		volumes := w.pods[slices.IndexFunc(w.pods, func(pod *corev1.Pod) bool { return pod.Name == o.Pod })].Spec.Volumes
		for _, move := range o.Moves {
			v := storage(w.namespace, move.Claim+"-moved", move.ToZone)
			if move.LeavesData {
				// A new local volume can be made on any node of the zone.
				v.local("").volume.Spec.NodeAffinity = nodeAffinity(cluster.ZoneKey, move.ToZone)
			}
			volumes[slices.IndexFunc(volumes, func(v corev1.Volume) bool {
				return v.Name == move.Claim
			})].PersistentVolumeClaim.ClaimName = v.claim.Name
			made = append(made, v)
		}
	}
	bind(w.t, w.s, made...)
}

func (w *world) checkScaleUp(r result) {
	for i, wanted := range r.NewNodes {
		like := w.nodes[slices.IndexFunc(w.nodes, func(n *corev1.Node) bool { return n.Name == wanted.Like })]
		for j := range wanted.Count {
			n := node(fmt.Sprintf("%s-new-%d-%d", w.namespace, i, j), wanted.Zone)
			n.Labels["pool"] = like.Labels["pool"]
			n.Spec.Taints, n.Status.Allocatable = like.Spec.Taints, like.Status.Allocatable
			w.s.Create(attachLimit(n.Name, w.limits[like.Name]), n)
		}
	}
	w.schedule(w.unplaced())
	nodes := w.placed()
	for _, o := range r.Pods {
		if !o.Contested && (o.Verdict == drain.Stranded) != (nodes[o.Pod] == "") {
			w.t.Errorf("%s is %s, but after the scale-up it is on %q", o.Pod, o.Verdict, nodes[o.Pod])
		}
	}
}
