package claims_test

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/platter-csi/platter/internal/claims"
)

var withoutA1 = claims.Scenario{Nodes: []string{"a1"}}

func outcomeOf(t *testing.T, report claims.DrainReport, pod string) claims.Outcome {
	t.Helper()
	for _, o := range report.Pods {
		if o.Pod == pod {
			return o
		}
	}
	t.Fatalf("no verdict on %s in %+v", pod, report)
	return claims.Outcome{}
}

func spreadBy(pod *corev1.Pod, key string) {
	pod.Spec.TopologySpreadConstraints = []corev1.TopologySpreadConstraint{
		{MaxSkew: 1, TopologyKey: key, WhenUnsatisfiable: corev1.DoNotSchedule, LabelSelector: app(pod.Labels["app"])},
	}
}

// Each case changes one thing about db-0, which runs on a1 with a disk in its zone and would fit on a2.
var verdictCases = []struct {
	name   string
	change func(w *world, pod *corev1.Pod, v *stored)
	want   claims.Verdict
	reason string
}{
	{"nothing", func(*world, *corev1.Pod, *stored) {}, claims.Fits, ""},
	{"in-tree volume", func(w *world, _ *corev1.Pod, v *stored) { v.inTree(); w.node("a2").Spec.Unschedulable = true }, claims.NeedsNode, "a2, is cordoned"},
	{"no room", func(w *world, _ *corev1.Pod, _ *stored) { w.pod("big-0", "a2", "3500m") }, claims.NeedsNode, "no room for its cpu"},
	{"finished pods take no room", func(w *world, _ *corev1.Pod, _ *stored) { w.pod("big-0", "a2", "4").Status.Phase = corev1.PodSucceeded }, claims.Fits, ""},
	{"pods without volumes take room", func(w *world, _ *corev1.Pod, _ *stored) {
		w.pod("big-0", "a2", "2")
		w.pod("web-0", "a1", "2")
	}, claims.NeedsNode, "no room for its cpu"},
	{"daemons go with their node", func(w *world, _ *corev1.Pod, _ *stored) {
		w.pod("big-0", "a2", "2")
		w.pod("agent-0", "a1", "2").OwnerReferences[0].Kind = "DaemonSet"
	}, claims.Fits, ""},
	{"taint", func(w *world, _ *corev1.Pod, _ *stored) {
		w.node("a2").Spec.Taints = []corev1.Taint{{Key: "gpu", Effect: corev1.TaintEffectNoSchedule}}
	}, claims.NeedsNode, "taint gpu:NoSchedule"},
	{"tolerated taint", func(w *world, pod *corev1.Pod, _ *stored) {
		w.node("a2").Spec.Taints = []corev1.Taint{{Key: "gpu", Effect: corev1.TaintEffectNoSchedule}}
		pod.Spec.Tolerations = []corev1.Toleration{{Key: "gpu", Operator: corev1.TolerationOpExists}}
	}, claims.Fits, ""},
	{"pinned to the node", func(_ *world, pod *corev1.Pod, _ *stored) {
		pod.Spec.NodeSelector = map[string]string{corev1.LabelHostname: "a1"}
	}, claims.Stranded, "node selector"},
	{"local volume", func(_ *world, _ *corev1.Pod, v *stored) { v.local("a1") }, claims.Stranded, "data-db-0 is on a1"},
	{"attach limit", func(w *world, _ *corev1.Pod, _ *stored) {
		w.limitAttachments("a2", 1)
		_, v := w.replica("other-0", "a2", zoneA)
		v.inTree()
	}, claims.NeedsNode, "limit of attached disks"},
	{"attachment without a pod", func(w *world, _ *corev1.Pod, _ *stored) {
		w.limitAttachments("a2", 1)
		w.attach(w.claim("left", zoneA), "a2")
	}, claims.NeedsNode, "limit of attached disks"},
	{"an attachment and its pod count once", func(w *world, _ *corev1.Pod, _ *stored) {
		w.limitAttachments("a2", 2)
		_, v := w.replica("other-0", "a2", zoneA)
		w.attach(v, "a2")
	}, claims.Fits, ""},
	{"own anti-affinity", func(w *world, pod *corev1.Pod, _ *stored) {
		repelDB(pod, corev1.LabelHostname)
		w.pod("db-1", "a2", "1")
	}, claims.NeedsNode, "anti-affinity"},
	{"another's anti-affinity by zone", func(w *world, _ *corev1.Pod, _ *stored) { repelDB(w.pod("web-0", "a2", "1"), zoneKey) }, claims.Stranded, "anti-affinity"},
	{"anti-affinity stays in its namespace", func(w *world, pod *corev1.Pod, _ *stored) {
		repelDB(pod, corev1.LabelHostname)
		w.pod("db-1", "a2", "1").Namespace = "kube-system"
	}, claims.Fits, ""},
	{"anti-affinity over all namespaces", func(w *world, pod *corev1.Pod, _ *stored) {
		repelDB(pod, corev1.LabelHostname)
		pod.Spec.Affinity.PodAntiAffinity.RequiredDuringSchedulingIgnoredDuringExecution[0].NamespaceSelector = &metav1.LabelSelector{}
		w.pod("db-1", "a2", "1").Namespace = "kube-system"
	}, claims.NeedsNode, "anti-affinity"},
	{"spread by host", func(w *world, pod *corev1.Pod, _ *stored) {
		spreadBy(pod, corev1.LabelHostname)
		w.pod("db-1", "a2", "1")
	}, claims.NeedsNode, "topology spread"},
	{"spread that counts the cordoned node", func(w *world, pod *corev1.Pod, _ *stored) {
		spreadBy(pod, corev1.LabelHostname)
		w.pod("db-1", "a2", "1")
		w.pod("db-2", "b1", "1")
	}, claims.Fits, "until the drained nodes are deleted"},
	{"spread by zone", func(w *world, pod *corev1.Pod, _ *stored) { spreadBy(pod, zoneKey); w.pod("db-1", "a2", "1") }, claims.Stranded, "topology spread"},
	{"spread of one revision", func(w *world, pod *corev1.Pod, _ *stored) {
		spreadBy(pod, zoneKey)
		pod.Labels["revision"], pod.Spec.TopologySpreadConstraints[0].MatchLabelKeys = "2", []string{"revision"}
		w.pod("db-1", "a2", "1")
	}, claims.Fits, ""},
	{"machine that cannot attach the type", func(w *world, _ *corev1.Pod, _ *stored) {
		w.node("a2").Labels[corev1.LabelInstanceTypeStable] = "n4-standard-4"
	}, claims.Unknown, "scheduler may choose a2, which is a n4-standard-4"},
	{"the type is known from the class", func(w *world, _ *corev1.Pod, _ *stored) {
		w.offline, w.node("a2").Labels[corev1.LabelInstanceTypeStable] = true, "n4-standard-4"
	}, claims.Unknown, "cannot attach pd-balanced"},
	{"volume without affinity", func(_ *world, _ *corev1.Pod, v *stored) { v.volume.Spec.NodeAffinity = nil }, claims.Unknown, "scheduler may choose b1"},
	{"preemption", func(w *world, pod *corev1.Pod, _ *stored) {
		pod.Spec.Priority = new(int32(10))
		w.pod("big-0", "a2", "4")
	}, claims.Unknown, "preempting"},
	{"other scheduler", func(_ *world, pod *corev1.Pod, _ *stored) { pod.Spec.SchedulerName = "volcano" }, claims.Unknown, "volcano"},
	{"shared claim", func(w *world, _ *corev1.Pod, _ *stored) { w.pod("backup-0", "a1", "1", "data-db-0") }, claims.Unknown, "shares claim"},
	{"terminating claim", func(_ *world, _ *corev1.Pod, v *stored) { v.claim.DeletionTimestamp = &longAgo }, claims.Stranded, "being deleted"},
	{"lost claim", func(_ *world, _ *corev1.Pod, v *stored) { v.lost() }, claims.Stranded, "Lost"},
	{"disk gone", func(_ *world, _ *corev1.Pod, v *stored) { v.disk = nil }, claims.Stranded, "gone"},
	{"zone unreachable", func(w *world, _ *corev1.Pod, _ *stored) { w.unreachable = []string{"zones/" + zoneA} }, claims.Fits, ""},
	{"ephemeral volume", func(w *world, pod *corev1.Pod, _ *stored) {
		pod.Spec.Volumes = []corev1.Volume{{Name: "tmp", VolumeSource: corev1.VolumeSource{Ephemeral: &corev1.EphemeralVolumeSource{}}}}
		w.claim("db-0-tmp", zoneA)
		w.node("a2").Spec.Unschedulable = true
	}, claims.Fits, ""},
	{"no controller", func(_ *world, pod *corev1.Pod, _ *stored) { pod.OwnerReferences = nil }, claims.Fits, "no controller"},
}

func TestDrainVerdicts(t *testing.T) {
	for _, c := range verdictCases {
		t.Run(c.name, func(t *testing.T) {
			w := newWorld("a1", "a2", "b1")
			pod, v := w.replica("db-0", "a1", zoneA)
			c.change(w, pod, v)
			report := w.state().Drain(withoutA1)
			got := outcomeOf(t, report, "db-0")
			if got.Verdict != c.want || !strings.Contains(got.Reason, c.reason) || (c.want == claims.NeedsNode && got.Zone != zoneA) {
				t.Errorf("got %+v, want %s because of %q", got, c.want, c.reason)
			}
			if report.Clear() != (c.want == claims.Fits) {
				t.Errorf("Clear() is %t for a pod that is %s", report.Clear(), c.want)
			}
		})
	}
}

func TestPodsThatDoNotCompeteAreJudgedAsIfAlone(t *testing.T) {
	variations := map[string]func(*corev1.Pod, *stored){
		"plain":      func(*corev1.Pod, *stored) {},
		"intolerant": func(pod *corev1.Pod, _ *stored) { pod.Spec.Tolerations = nil },
		"selective":  func(pod *corev1.Pod, _ *stored) { pod.Spec.NodeSelector = map[string]string{"pool": "none"} },
		"pinned":     func(_ *corev1.Pod, v *stored) { v.volume.Spec.NodeAffinity = affinityTo(corev1.LabelHostname, "a1") },
		"refused":    func(_ *corev1.Pod, v *stored) { v.disk.Type = "pd-standard" },
		"loose":      func(_ *corev1.Pod, v *stored) { v.volume.Spec.NodeAffinity = nil },
		"loose-in-b": func(_ *corev1.Pod, v *stored) { v.volume.Spec.NodeAffinity, v.disk.Zones = nil, []string{zoneB} },
	}
	drain := func(names ...string) claims.DrainReport {
		w := newWorld("a1", "a2", "b1")
		w.node("a2").Spec.Taints = []corev1.Taint{{Key: "gpu", Effect: corev1.TaintEffectNoSchedule}}
		w.node("a2").Labels[corev1.LabelInstanceTypeStable] = "c3-standard-4"
		for _, name := range names {
			pod := w.pod(name, "a1", "0", name)
			pod.Spec.Tolerations = []corev1.Toleration{{Operator: corev1.TolerationOpExists}}
			variations[name](pod, w.claim(name, zoneA))
		}
		return w.state().Drain(withoutA1)
	}
	together := drain(slices.Sorted(maps.Keys(variations))...)
	for name := range variations {
		if alone, got := outcomeOf(t, drain(name), name), outcomeOf(t, together, name); got.Verdict != alone.Verdict || got.Reason != alone.Reason {
			t.Errorf("alone: %+v\namong others: %+v", alone, got)
		}
	}
}

func TestDrainOfZoneStrandsZonalDisksOnly(t *testing.T) {
	w := newWorld("a1", "b1")
	w.replica("zonal-0", "a1", zoneA)
	w.replica("regional-0", "a1", zoneA, zoneB)
	w.replica("regional-1", "a1", zoneA, zoneC)
	w.replica("elsewhere-0", "b1", zoneB)
	want := claims.DrainReport{
		RemovedNodes: []string{"a1"},
		Pods: []claims.Outcome{
			{Namespace: namespace, Pod: "regional-0", Verdict: claims.Fits, Node: "b1", Zone: zoneB},
			{Namespace: namespace, Pod: "regional-1", Verdict: claims.NeedsNode, Zone: zoneC, Reason: "data-regional-1 is in us-central1-a and us-central1-c, out of every node's reach"},
			{Namespace: namespace, Pod: "zonal-0", Verdict: claims.Stranded, Reason: "data-zonal-0 is in us-central1-a, out of the reach of any node that stays or could be added"},
		},
		NewNodes: []claims.NewNodes{{Zone: zoneC, Like: "b1", Count: 1}},
	}
	if diff := cmp.Diff(want, w.state().Drain(claims.Scenario{Zone: zoneA})); diff != "" {
		t.Error(diff)
	}
}

func TestPodsThatCompeteAreContested(t *testing.T) {
	w := newWorld("a1", "a2")
	w.pod("big-0", "a2", "2")
	for i := range 3 {
		w.replica(fmt.Sprint("db-", i), "a1", zoneA)
	}
	report := w.state().Drain(withoutA1)
	counts := map[claims.Verdict]int{}
	for _, o := range report.Pods {
		if counts[o.Verdict]++; !o.Contested {
			t.Errorf("%s is not contested, though any of the three can be the last", o.Pod)
		}
	}
	if counts[claims.Fits] != 2 || counts[claims.NeedsNode] != 1 || len(report.NewNodes) != 1 || report.NewNodes[0].Count != 1 {
		t.Errorf("want two to fit and one new node, got %+v", report)
	}
}

func TestScaleUpMakesRoomForDaemonsAndRivals(t *testing.T) {
	w := newWorld("a1", "a2")
	for i, node := range []string{"a1", "a2"} {
		w.pod(fmt.Sprint("agent-", i), node, "2").OwnerReferences[0].Kind = "DaemonSet"
	}
	w.replica("db-0", "a1", zoneA)
	w.pod("web-0", "a2", "2")
	report := w.state().Drain(claims.Scenario{Nodes: []string{"a1", "a2"}})
	if diff := cmp.Diff([]claims.NewNodes{{Zone: zoneA, Like: "a1", Count: 2}}, report.NewNodes); diff != "" || report.OthersWaiting != 1 {
		t.Errorf("%d others are waiting, want 1\n%s", report.OthersWaiting, diff)
	}
}

func TestMovableClass(t *testing.T) {
	w := newWorld("a1", "b1", "c1")
	w.replica("db-0", "a1", zoneA)
	w.replica("db-1", "b1", zoneB)
	w.replica("regional-0", "a1", zoneA, zoneB)
	_, cache := w.replica("cache-0", "a1", zoneA)
	cache.local("a1")
	w.pod("cache-1", "c1", "1")

	disksOnly := w.state().Drain(claims.Scenario{Zone: zoneA, MovableClasses: []string{"balanced"}})
	if got := outcomeOf(t, disksOnly, "cache-0"); got.Verdict != claims.Stranded {
		t.Errorf("a class that was not named moved: %+v", got)
	}
	report := w.state().Drain(claims.Scenario{Zone: zoneA, MovableClasses: []string{"balanced", "local"}})
	for pod, want := range map[string][]claims.Move{
		"db-0":       {{Claim: "data-db-0", From: []string{zoneA}, ToZone: zoneC}}, // away from db-1
		"regional-0": nil,
		"cache-0":    {{Claim: "data-cache-0", From: []string{"a1"}, ToZone: zoneB, LeavesData: true}},
	} {
		if got := outcomeOf(t, report, pod); got.Verdict != claims.Fits || !cmp.Equal(got.Moves, want) {
			t.Errorf("got %+v, want it to fit after the moves %+v", got, want)
		}
	}
	if report.Clear() {
		t.Error("the drain is called clear, though it leaves data behind")
	}
}

func TestPendingPodsWithAndWithoutMoves(t *testing.T) {
	w := newWorld("b1")
	w.replica("db-0", "", zoneA)
	w.replica("db-1", "b1", zoneB)
	report := w.state().Drain(claims.Scenario{Pending: true})
	if got := outcomeOf(t, report, "db-0"); got.Verdict != claims.NeedsNode || got.Zone != zoneA || len(report.Pods) != 1 {
		t.Errorf("want only db-0, needing a node in its empty zone; got %+v", report)
	}
	if got := outcomeOf(t, w.state().Drain(claims.Scenario{Pending: true, MovableClasses: []string{"balanced"}}), "db-0"); got.Node != "b1" || len(got.Moves) != 1 {
		t.Errorf("want a move to b1, got %+v", got)
	}
}

func TestMoveToNewNode(t *testing.T) {
	w := newWorld("a1", "b1")
	w.replica("db-0", "a1", zoneA)
	w.pod("big-0", "b1", "4")
	got := outcomeOf(t, w.state().Drain(claims.Scenario{Zone: zoneA, MovableClasses: []string{"balanced"}}), "db-0")
	if got.Verdict != claims.NeedsNode || got.Zone != zoneB || len(got.Moves) != 1 || got.Moves[0].ToZone != zoneB {
		t.Errorf("want a new node in %s and a move there, got %+v", zoneB, got)
	}
}

func TestMoveIsContestedIfAnotherPodCanTakeItsRoom(t *testing.T) {
	w := newWorld("a1", "b1", "c1")
	w.replica("db-0", "a1", zoneA)
	w.pod("web-0", "a1", "1")
	w.pod("big-0", "b1", "3")
	w.pod("big-1", "c1", "3")
	// There is a place for each, but the scheduler may give web-0 the one that the disk is sent to.
	report := w.state().Drain(claims.Scenario{Zone: zoneA, MovableClasses: []string{"balanced"}})
	got := outcomeOf(t, report, "db-0")
	if got.Verdict != claims.NeedsNode || !got.Contested || len(got.Moves) != 1 || len(report.NewNodes) != 1 || report.NewNodes[0].Zone != got.Moves[0].ToZone {
		t.Errorf("want a contested move, and a new node where it leads; got %+v", report)
	}
}

func TestMovesKeepToTheZonesOfTheirClass(t *testing.T) {
	for name, restrict := range map[string]func(*storagev1.StorageClass, ...string){
		"parameters": func(c *storagev1.StorageClass, zones ...string) {
			c.Parameters["allowed-zones"] = strings.Join(zones, ",")
		},
		"topologies": func(c *storagev1.StorageClass, zones ...string) {
			c.AllowedTopologies = []corev1.TopologySelectorTerm{{MatchLabelExpressions: []corev1.TopologySelectorLabelRequirement{{Key: zoneKey, Values: zones}}}}
		},
	} {
		w := newWorld("a1", "b1", "c1")
		w.replica("db-0", "a1", zoneA)
		w.replica("db-1", "b1", zoneB) // which would otherwise send db-0 to the third zone
		scenario := claims.Scenario{Zone: zoneA, MovableClasses: []string{"balanced"}}
		restrict(w.classes[0], zoneA, zoneB)
		if got := outcomeOf(t, w.state().Drain(scenario), "db-0"); got.Verdict != claims.Fits || got.Moves[0].ToZone != zoneB {
			t.Errorf("%s: want a move to %s, got %+v", name, zoneB, got)
		}
		restrict(w.classes[0], zoneA)
		if got := outcomeOf(t, w.state().Drain(scenario), "db-0"); got.Verdict != claims.Stranded {
			t.Errorf("%s: want no move out of the only zone, got %+v", name, got)
		}
	}
}

func TestEachVolumeMovesByItsOwnClass(t *testing.T) {
	w := newWorld("a1", "b1", "c1")
	scenario := claims.Scenario{Zone: zoneA, MovableClasses: []string{zoneB, zoneC}}
	for _, zone := range scenario.MovableClasses {
		w.class(zone, map[string]string{"allowed-zones": zoneA + "," + zone})
		_, v := w.replica(zone, "a1", zoneA)
		v.volume.Spec.StorageClassName = zone
	}
	report := w.state().Drain(scenario)
	for _, zone := range scenario.MovableClasses {
		if got := outcomeOf(t, report, zone); got.Verdict != claims.Fits || got.Moves[0].ToZone != zone {
			t.Errorf("want a move to %s, got %+v", zone, got)
		}
	}
}

func TestMovableVolumeOnNodesWithoutZones(t *testing.T) {
	w := newWorld("a1", "b1")
	_, v := w.replica("cache-0", "a1", zoneA)
	v.local("a1")
	for _, node := range w.nodes {
		node.Labels = map[string]string{corev1.LabelHostname: node.Name}
	}
	if got := outcomeOf(t, w.state().Drain(claims.Scenario{Nodes: []string{"a1"}, MovableClasses: []string{"local"}}), "cache-0"); got.Node != "b1" || len(got.Moves) != 1 {
		t.Errorf("want a move to b1, got %+v", got)
	}
}

func TestDisruptionBudgets(t *testing.T) {
	budget := func(name string, allowed int32) policyv1.PodDisruptionBudget {
		return policyv1.PodDisruptionBudget{
			ObjectMeta: metav1.ObjectMeta{Name: name, Namespace: namespace}, Spec: policyv1.PodDisruptionBudgetSpec{Selector: app("db")},
			Status: policyv1.PodDisruptionBudgetStatus{DisruptionsAllowed: allowed, CurrentHealthy: 2 + allowed, DesiredHealthy: 2},
		}
	}
	for name, c := range map[string]struct {
		allowed int32
		change  func(w *world, pod *corev1.Pod)
		want    string
	}{
		"one at a time": {1, func(w *world, _ *corev1.Pod) { w.replica("db-1", "a1", zoneA) }, ""},
		"exhausted":     {0, func(*world, *corev1.Pod) {}, "budget quorum allows no disruption"},
		"not ready":     {0, func(_ *world, pod *corev1.Pod) { pod.Status.Conditions = nil }, ""},
		"two budgets":   {1, func(w *world, _ *corev1.Pod) { w.Budgets = append(w.Budgets, budget("other", 1)) }, "both cover it"},
		"used up by a replica that stays down": {1, func(w *world, _ *corev1.Pod) {
			_, v := w.replica("db-1", "a1", zoneA)
			v.local("a1")
		}, "runs out"},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld("a1", "a2")
			w.Budgets = append(w.Budgets, budget("quorum", c.allowed))
			pod, _ := w.replica("db-0", "a1", zoneA)
			c.change(w, pod)
			report := w.state().Drain(withoutA1)
			if got := outcomeOf(t, report, "db-0").Blocked; !strings.Contains(got, c.want) || (got == "") != (c.want == "") || report.Clear() != (c.want == "") {
				t.Errorf("blocked by %q and clear %t, want %q", got, report.Clear(), c.want)
			}
		})
	}
}

func TestNothingIsChangedAndResultsRepeat(t *testing.T) {
	for _, c := range verdictCases {
		w := newWorld("a1", "a2", "b1")
		pod, v := w.replica("db-0", "a1", zoneA)
		c.change(w, pod, v)
		w.replica("queued-0", "", zoneC)
		state := w.state()
		encoded := func(values ...any) string {
			text, err := json.Marshal(values)
			if err != nil {
				t.Fatal(err)
			}
			return string(text)
		}
		results := func() string {
			findings, err := state.Diagnose(claims.Ref{})
			return encoded(findings, err, state.Inventory(), state.Drain(claims.Scenario{Zone: zoneA, Pending: true, MovableClasses: []string{"balanced"}}))
		}
		before := encoded(state)
		if diff := cmp.Diff(results(), results()); diff != "" {
			t.Errorf("%s: a second run differs: %s", c.name, diff)
		}
		if diff := cmp.Diff(before, encoded(state)); diff != "" {
			t.Errorf("%s: the state changed: %s", c.name, diff)
		}
	}
}
