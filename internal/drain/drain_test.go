package drain_test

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

	"github.com/platter-csi/platter/internal/doctor"
	"github.com/platter-csi/platter/internal/drain"
	"github.com/platter-csi/platter/internal/inventory"
	"github.com/platter-csi/platter/internal/kube"
	"github.com/platter-csi/platter/internal/state/statetest"
	"github.com/platter-csi/platter/internal/usage"
)

var withoutA1 = drain.Scenario{Nodes: []string{"a1"}}

func outcomeOf(t *testing.T, report drain.Report, pod string) drain.Outcome {
	t.Helper()
	for _, o := range report.Pods {
		if o.Pod == pod {
			return o
		}
	}
	t.Fatalf("no verdict on %s in %+v", pod, report)
	return drain.Outcome{}
}

func spreadBy(pod *corev1.Pod, key string) {
	pod.Spec.TopologySpreadConstraints = []corev1.TopologySpreadConstraint{
		{
			MaxSkew: 1, TopologyKey: key, WhenUnsatisfiable: corev1.DoNotSchedule,
			LabelSelector: statetest.App(pod.Labels["app"]),
		},
	}
}

// Each case changes one thing about db-0, which runs on a1 with a disk in its zone and would fit on a2.
var verdictCases = []struct {
	name   string
	change func(w *statetest.World, pod *corev1.Pod, v *statetest.Stored)
	want   drain.Verdict
	reason string
}{
	{"nothing", func(*statetest.World, *corev1.Pod, *statetest.Stored) {}, drain.Fits, ""},
	{"in-tree volume", func(w *statetest.World, _ *corev1.Pod, v *statetest.Stored) {
		v.InTree()
		w.Node("a2").Spec.Unschedulable = true
	}, drain.NeedsNode, "a2, is cordoned"},
	{"no room", func(w *statetest.World, _ *corev1.Pod, _ *statetest.Stored) {
		w.Pod("big-0", "a2", "3500m")
	}, drain.NeedsNode, "no room for its cpu"},
	{"finished pods take no room", func(w *statetest.World, _ *corev1.Pod, _ *statetest.Stored) {
		w.Pod("big-0", "a2", "4").Status.Phase = corev1.PodSucceeded
	}, drain.Fits, ""},
	{"pods without volumes take room", func(w *statetest.World, _ *corev1.Pod, _ *statetest.Stored) {
		w.Pod("big-0", "a2", "2")
		w.Pod("web-0", "a1", "2")
	}, drain.NeedsNode, "no room for its cpu"},
	{"daemons go with their node", func(w *statetest.World, _ *corev1.Pod, _ *statetest.Stored) {
		w.Pod("big-0", "a2", "2")
		w.Pod("agent-0", "a1", "2").OwnerReferences[0].Kind = "DaemonSet"
	}, drain.Fits, ""},
	{"taint", func(w *statetest.World, _ *corev1.Pod, _ *statetest.Stored) {
		w.Node("a2").Spec.Taints = []corev1.Taint{{Key: "gpu", Effect: corev1.TaintEffectNoSchedule}}
	}, drain.NeedsNode, "taint gpu:NoSchedule"},
	{"tolerated taint", func(w *statetest.World, pod *corev1.Pod, _ *statetest.Stored) {
		w.Node("a2").Spec.Taints = []corev1.Taint{{Key: "gpu", Effect: corev1.TaintEffectNoSchedule}}
		pod.Spec.Tolerations = []corev1.Toleration{{Key: "gpu", Operator: corev1.TolerationOpExists}}
	}, drain.Fits, ""},
	{"pinned to the node", func(_ *statetest.World, pod *corev1.Pod, _ *statetest.Stored) {
		pod.Spec.NodeSelector = map[string]string{corev1.LabelHostname: "a1"}
	}, drain.Stranded, "node selector"},
	{"local volume", func(_ *statetest.World, _ *corev1.Pod, v *statetest.Stored) {
		v.Local("a1")
	}, drain.Stranded, "data-db-0 is on a1"},
	{"attach limit", func(w *statetest.World, _ *corev1.Pod, _ *statetest.Stored) {
		w.LimitAttachments("a2", 1)
		_, v := w.Replica("other-0", "a2", statetest.ZoneA)
		v.InTree()
	}, drain.NeedsNode, "limit of attached disks"},
	{"attachment without a pod", func(w *statetest.World, _ *corev1.Pod, _ *statetest.Stored) {
		w.LimitAttachments("a2", 1)
		w.Attach(w.Claim("left", statetest.ZoneA), "a2")
	}, drain.NeedsNode, "limit of attached disks"},
	{"an attachment and its pod count once", func(w *statetest.World, _ *corev1.Pod, _ *statetest.Stored) {
		w.LimitAttachments("a2", 2)
		_, v := w.Replica("other-0", "a2", statetest.ZoneA)
		w.Attach(v, "a2")
	}, drain.Fits, ""},
	{"own anti-affinity", func(w *statetest.World, pod *corev1.Pod, _ *statetest.Stored) {
		statetest.RepelDB(pod, corev1.LabelHostname)
		w.Pod("db-1", "a2", "1")
	}, drain.NeedsNode, "anti-affinity"},
	{"another's anti-affinity by zone", func(w *statetest.World, _ *corev1.Pod, _ *statetest.Stored) {
		statetest.RepelDB(w.Pod("web-0", "a2", "1"), statetest.ZoneKey)
	}, drain.Stranded, "anti-affinity"},
	{"anti-affinity stays in its namespace", func(w *statetest.World, pod *corev1.Pod, _ *statetest.Stored) {
		statetest.RepelDB(pod, corev1.LabelHostname)
		w.Pod("db-1", "a2", "1").Namespace = "kube-system"
	}, drain.Fits, ""},
	{"anti-affinity over all namespaces", func(w *statetest.World, pod *corev1.Pod, _ *statetest.Stored) {
		statetest.RepelDB(pod, corev1.LabelHostname)
		kube.RequiredAntiAffinity(pod)[0].NamespaceSelector = &metav1.LabelSelector{}
		w.Pod("db-1", "a2", "1").Namespace = "kube-system"
	}, drain.NeedsNode, "anti-affinity"},
	{"spread by host", func(w *statetest.World, pod *corev1.Pod, _ *statetest.Stored) {
		spreadBy(pod, corev1.LabelHostname)
		w.Pod("db-1", "a2", "1")
	}, drain.NeedsNode, "topology spread"},
	{"spread that counts the cordoned node", func(w *statetest.World, pod *corev1.Pod, _ *statetest.Stored) {
		spreadBy(pod, corev1.LabelHostname)
		w.Pod("db-1", "a2", "1")
		w.Pod("db-2", "b1", "1")
	}, drain.Fits, "until the drained nodes are deleted"},
	{"spread by zone", func(w *statetest.World, pod *corev1.Pod, _ *statetest.Stored) {
		spreadBy(pod, statetest.ZoneKey)
		w.Pod("db-1", "a2", "1")
	}, drain.Stranded, "topology spread"},
	{"spread of one revision", func(w *statetest.World, pod *corev1.Pod, _ *statetest.Stored) {
		spreadBy(pod, statetest.ZoneKey)
		pod.Labels["revision"], pod.Spec.TopologySpreadConstraints[0].MatchLabelKeys = "2", []string{"revision"}
		w.Pod("db-1", "a2", "1")
	}, drain.Fits, ""},
	{"machine that cannot attach the type", func(w *statetest.World, _ *corev1.Pod, _ *statetest.Stored) {
		w.Node("a2").Labels[corev1.LabelInstanceTypeStable] = "n4-standard-4"
	}, drain.Unknown, "scheduler may choose a2, which is a n4-standard-4"},
	{"the type is known from the class", func(w *statetest.World, _ *corev1.Pod, _ *statetest.Stored) {
		w.Offline, w.Node("a2").Labels[corev1.LabelInstanceTypeStable] = true, "n4-standard-4"
	}, drain.Unknown, "cannot attach pd-balanced"},
	{"volume without affinity", func(_ *statetest.World, _ *corev1.Pod, v *statetest.Stored) {
		v.Volume.Spec.NodeAffinity = nil
	}, drain.Unknown, "scheduler may choose b1"},
	{"preemption", func(w *statetest.World, pod *corev1.Pod, _ *statetest.Stored) {
		pod.Spec.Priority = new(int32(10))
		w.Pod("big-0", "a2", "4")
	}, drain.Unknown, "preempting"},
	{"other scheduler", func(_ *statetest.World, pod *corev1.Pod, _ *statetest.Stored) {
		pod.Spec.SchedulerName = "volcano"
	}, drain.Unknown, "volcano"},
	{"shared claim", func(w *statetest.World, _ *corev1.Pod, _ *statetest.Stored) {
		w.Pod("backup-0", "a1", "1", "data-db-0")
	}, drain.Unknown, "shares PVC"},
	{"terminating claim", func(_ *statetest.World, _ *corev1.Pod, v *statetest.Stored) {
		v.Claim.DeletionTimestamp = &statetest.LongAgo
	}, drain.Stranded, "being deleted"},
	{"lost claim", func(_ *statetest.World, _ *corev1.Pod, v *statetest.Stored) { v.Lost() }, drain.Stranded, "Lost"},
	{"disk gone", func(_ *statetest.World, _ *corev1.Pod, v *statetest.Stored) { v.Disk = nil }, drain.Stranded, "gone"},
	{"zone unreachable", func(w *statetest.World, _ *corev1.Pod, _ *statetest.Stored) {
		w.Unreachable = []string{"zones/" + statetest.ZoneA}
	}, drain.Fits, ""},
	{"ephemeral volume", func(w *statetest.World, pod *corev1.Pod, _ *statetest.Stored) {
		pod.Spec.Volumes = []corev1.Volume{
			{Name: "tmp", VolumeSource: corev1.VolumeSource{Ephemeral: &corev1.EphemeralVolumeSource{}}},
		}
		w.Claim("db-0-tmp", statetest.ZoneA)
		w.Node("a2").Spec.Unschedulable = true
	}, drain.Fits, ""},
	{"no controller", func(_ *statetest.World, pod *corev1.Pod, _ *statetest.Stored) {
		pod.OwnerReferences = nil
	}, drain.Fits, "no controller"},
}

func TestDrainVerdicts(t *testing.T) {
	for _, c := range verdictCases {
		t.Run(c.name, func(t *testing.T) {
			w := statetest.NewWorld("a1", "a2", "b1")
			pod, v := w.Replica("db-0", "a1", statetest.ZoneA)
			c.change(w, pod, v)
			report := drain.Simulate(w.State(), withoutA1)
			got := outcomeOf(t, report, "db-0")
			if got.Verdict != c.want || !strings.Contains(got.Reason, c.reason) ||
				(c.want == drain.NeedsNode && got.Zone != statetest.ZoneA) {
				t.Errorf("got %+v, want %s because of %q", got, c.want, c.reason)
			}
			if report.Clear() != (c.want == drain.Fits) {
				t.Errorf("Clear() is %t for a pod that is %s", report.Clear(), c.want)
			}
		})
	}
}

func TestPodsThatDoNotCompeteGetTheSameVerdictAsIfAlone(t *testing.T) {
	variations := map[string]func(*corev1.Pod, *statetest.Stored){
		"plain":      func(*corev1.Pod, *statetest.Stored) {},
		"intolerant": func(pod *corev1.Pod, _ *statetest.Stored) { pod.Spec.Tolerations = nil },
		"selective": func(pod *corev1.Pod, _ *statetest.Stored) {
			pod.Spec.NodeSelector = map[string]string{"pool": "none"}
		},
		"pinned": func(_ *corev1.Pod, v *statetest.Stored) {
			v.Volume.Spec.NodeAffinity = statetest.AffinityTo(corev1.LabelHostname, "a1")
		},
		"refused": func(_ *corev1.Pod, v *statetest.Stored) { v.Disk.Type = "pd-standard" },
		"loose":   func(_ *corev1.Pod, v *statetest.Stored) { v.Volume.Spec.NodeAffinity = nil },
		"loose-in-b": func(_ *corev1.Pod, v *statetest.Stored) {
			v.Volume.Spec.NodeAffinity, v.Disk.Zones = nil, []string{statetest.ZoneB}
		},
	}
	drain := func(names ...string) drain.Report {
		w := statetest.NewWorld("a1", "a2", "b1")
		w.Node("a2").Spec.Taints = []corev1.Taint{{Key: "gpu", Effect: corev1.TaintEffectNoSchedule}}
		w.Node("a2").Labels[corev1.LabelInstanceTypeStable] = "c3-standard-4"
		for _, name := range names {
			pod := w.Pod(name, "a1", "0", name)
			pod.Spec.Tolerations = []corev1.Toleration{{Operator: corev1.TolerationOpExists}}
			variations[name](pod, w.Claim(name, statetest.ZoneA))
		}
		return drain.Simulate(w.State(), withoutA1)
	}
	together := drain(slices.Sorted(maps.Keys(variations))...)
	for name := range variations {
		if alone, got := outcomeOf(t, drain(name), name), outcomeOf(t, together, name); got.Verdict != alone.Verdict ||
			got.Reason != alone.Reason {
			t.Errorf("alone: %+v\namong others: %+v", alone, got)
		}
	}
}

func TestDrainOfZoneStrandsZonalDisksOnly(t *testing.T) {
	w := statetest.NewWorld("a1", "b1")
	w.Replica("zonal-0", "a1", statetest.ZoneA)
	w.Replica("regional-0", "a1", statetest.ZoneA, statetest.ZoneB)
	w.Replica("regional-1", "a1", statetest.ZoneA, statetest.ZoneC)
	w.Replica("elsewhere-0", "b1", statetest.ZoneB)
	want := drain.Report{
		RemovedNodes: []string{"a1"},
		Pods: []drain.Outcome{
			{Namespace: statetest.Namespace, Pod: "regional-0", Verdict: drain.Fits, Node: "b1", Zone: statetest.ZoneB},
			{
				Namespace: statetest.Namespace, Pod: "regional-1", Verdict: drain.NeedsNode, Zone: statetest.ZoneC,
				Reason: "data-regional-1 is in us-central1-a and us-central1-c, out of every node's reach",
			},
			{
				Namespace: statetest.Namespace, Pod: "zonal-0", Verdict: drain.Stranded,
				Reason: "data-zonal-0 is in us-central1-a, out of the reach of any node that stays or could be added",
			},
		},
		NewNodes: []drain.NewNodes{{Zone: statetest.ZoneC, Like: "b1", Count: 1}},
	}
	if diff := cmp.Diff(want, drain.Simulate(w.State(), drain.Scenario{Zone: statetest.ZoneA})); diff != "" {
		t.Error(diff)
	}
}

func TestPodsThatCompeteAreContested(t *testing.T) {
	w := statetest.NewWorld("a1", "a2")
	w.Pod("big-0", "a2", "2")
	for i := range 3 {
		w.Replica(fmt.Sprint("db-", i), "a1", statetest.ZoneA)
	}
	report := drain.Simulate(w.State(), withoutA1)
	counts := map[drain.Verdict]int{}
	for _, o := range report.Pods {
		if counts[o.Verdict]++; !o.Contested {
			t.Errorf("%s is not contested, though any of the three can be the last", o.Pod)
		}
	}
	if counts[drain.Fits] != 2 || counts[drain.NeedsNode] != 1 || len(report.NewNodes) != 1 ||
		report.NewNodes[0].Count != 1 {
		t.Errorf("want two to fit and one new node, got %+v", report)
	}
}

func TestScaleUpMakesRoomForDaemonsAndRivals(t *testing.T) {
	w := statetest.NewWorld("a1", "a2")
	for i, node := range []string{"a1", "a2"} {
		w.Pod(fmt.Sprint("agent-", i), node, "2").OwnerReferences[0].Kind = "DaemonSet"
	}
	w.Replica("db-0", "a1", statetest.ZoneA)
	w.Pod("web-0", "a2", "2")
	report := drain.Simulate(w.State(), drain.Scenario{Nodes: []string{"a1", "a2"}})
	if diff := cmp.Diff([]drain.NewNodes{
		{Zone: statetest.ZoneA, Like: "a1", Count: 2},
	}, report.NewNodes); diff != "" || report.OthersWaiting != 1 {
		t.Errorf("%d others are waiting, want 1\n%s", report.OthersWaiting, diff)
	}
}

func TestMovableClass(t *testing.T) {
	w := statetest.NewWorld("a1", "b1", "c1")
	w.Replica("db-0", "a1", statetest.ZoneA)
	w.Replica("db-1", "b1", statetest.ZoneB)
	w.Replica("regional-0", "a1", statetest.ZoneA, statetest.ZoneB)
	_, cache := w.Replica("cache-0", "a1", statetest.ZoneA)
	cache.Local("a1")
	w.Pod("cache-1", "c1", "1")

	disksOnly := drain.Simulate(w.State(), drain.Scenario{Zone: statetest.ZoneA, MovableClasses: []string{"balanced"}})
	if got := outcomeOf(t, disksOnly, "cache-0"); got.Verdict != drain.Stranded {
		t.Errorf("a class that was not named moved: %+v", got)
	}
	report := drain.Simulate(w.State(), drain.Scenario{
		Zone: statetest.ZoneA, MovableClasses: []string{"balanced", "local"},
	})
	for pod, want := range map[string][]drain.Move{
		"db-0":       {{Claim: "data-db-0", From: []string{statetest.ZoneA}, ToZone: statetest.ZoneC}}, // away from db-1
		"regional-0": nil,
		"cache-0":    {{Claim: "data-cache-0", From: []string{"a1"}, ToZone: statetest.ZoneB, LeavesData: true}},
	} {
		if got := outcomeOf(t, report, pod); got.Verdict != drain.Fits || !cmp.Equal(got.Moves, want) {
			t.Errorf("got %+v, want it to fit after the moves %+v", got, want)
		}
	}
	if report.Clear() {
		t.Error("the drain is called clear, though it leaves data behind")
	}
}

func TestPendingPodsWithAndWithoutMoves(t *testing.T) {
	w := statetest.NewWorld("b1")
	w.Replica("db-0", "", statetest.ZoneA)
	w.Replica("db-1", "b1", statetest.ZoneB)
	report := drain.Simulate(w.State(), drain.Scenario{Pending: true})
	if got := outcomeOf(t, report, "db-0"); got.Verdict != drain.NeedsNode || got.Zone != statetest.ZoneA ||
		len(report.Pods) != 1 {
		t.Errorf("want only db-0, needing a node in its empty zone; got %+v", report)
	}
	if got := outcomeOf(t, drain.Simulate(w.State(), drain.Scenario{
		Pending: true, MovableClasses: []string{"balanced"},
	}), "db-0"); got.Node != "b1" || len(got.Moves) != 1 {
		t.Errorf("want a move to b1, got %+v", got)
	}
}

func TestMoveToNewNode(t *testing.T) {
	w := statetest.NewWorld("a1", "b1")
	w.Replica("db-0", "a1", statetest.ZoneA)
	w.Pod("big-0", "b1", "4")
	got := outcomeOf(t, drain.Simulate(w.State(), drain.Scenario{
		Zone: statetest.ZoneA, MovableClasses: []string{"balanced"},
	}), "db-0")
	if got.Verdict != drain.NeedsNode || got.Zone != statetest.ZoneB || len(got.Moves) != 1 ||
		got.Moves[0].ToZone != statetest.ZoneB {
		t.Errorf("want a new node in %s and a move there, got %+v", statetest.ZoneB, got)
	}
}

func TestMoveIsContestedIfAnotherPodCanTakeItsRoom(t *testing.T) {
	w := statetest.NewWorld("a1", "b1", "c1")
	w.Replica("db-0", "a1", statetest.ZoneA)
	w.Pod("web-0", "a1", "1")
	w.Pod("big-0", "b1", "3")
	w.Pod("big-1", "c1", "3")
	// There is a place for each, but the scheduler may give web-0 the one that the disk is sent to.
	report := drain.Simulate(w.State(), drain.Scenario{Zone: statetest.ZoneA, MovableClasses: []string{"balanced"}})
	got := outcomeOf(t, report, "db-0")
	if got.Verdict != drain.NeedsNode || !got.Contested || len(got.Moves) != 1 || len(report.NewNodes) != 1 ||
		report.NewNodes[0].Zone != got.Moves[0].ToZone {
		t.Errorf("want a contested move, and a new node where it leads; got %+v", report)
	}
}

func TestMovesKeepToTheZonesOfTheirClass(t *testing.T) {
	for name, restrict := range map[string]func(*storagev1.StorageClass, ...string){
		"parameters": func(c *storagev1.StorageClass, zones ...string) {
			c.Parameters["allowed-zones"] = strings.Join(zones, ",")
		},
		"topologies": func(c *storagev1.StorageClass, zones ...string) {
			c.AllowedTopologies = []corev1.TopologySelectorTerm{
				{MatchLabelExpressions: []corev1.TopologySelectorLabelRequirement{{Key: statetest.ZoneKey, Values: zones}}},
			}
		},
	} {
		w := statetest.NewWorld("a1", "b1", "c1")
		w.Replica("db-0", "a1", statetest.ZoneA)
		w.Replica("db-1", "b1", statetest.ZoneB) // which would otherwise send db-0 to the third zone
		scenario := drain.Scenario{Zone: statetest.ZoneA, MovableClasses: []string{"balanced"}}
		restrict(w.ClassList[0], statetest.ZoneA, statetest.ZoneB)
		if got := outcomeOf(t, drain.Simulate(w.State(), scenario), "db-0"); got.Verdict != drain.Fits ||
			got.Moves[0].ToZone != statetest.ZoneB {
			t.Errorf("%s: want a move to %s, got %+v", name, statetest.ZoneB, got)
		}
		restrict(w.ClassList[0], statetest.ZoneA)
		if got := outcomeOf(t, drain.Simulate(w.State(), scenario), "db-0"); got.Verdict != drain.Stranded {
			t.Errorf("%s: want no move out of the only zone, got %+v", name, got)
		}
	}
}

func TestEachVolumeMovesByItsOwnClass(t *testing.T) {
	w := statetest.NewWorld("a1", "b1", "c1")
	scenario := drain.Scenario{Zone: statetest.ZoneA, MovableClasses: []string{statetest.ZoneB, statetest.ZoneC}}
	for _, zone := range scenario.MovableClasses {
		w.Class(zone, map[string]string{"allowed-zones": statetest.ZoneA + "," + zone})
		_, v := w.Replica(zone, "a1", statetest.ZoneA)
		v.Volume.Spec.StorageClassName = zone
	}
	report := drain.Simulate(w.State(), scenario)
	for _, zone := range scenario.MovableClasses {
		if got := outcomeOf(t, report, zone); got.Verdict != drain.Fits || got.Moves[0].ToZone != zone {
			t.Errorf("want a move to %s, got %+v", zone, got)
		}
	}
}

func TestMovableVolumeOnNodesWithoutZones(t *testing.T) {
	w := statetest.NewWorld("a1", "b1")
	_, v := w.Replica("cache-0", "a1", statetest.ZoneA)
	v.Local("a1")
	for _, node := range w.NodeList {
		node.Labels = map[string]string{corev1.LabelHostname: node.Name}
	}
	if got := outcomeOf(t, drain.Simulate(w.State(),
		drain.Scenario{Nodes: []string{"a1"}, MovableClasses: []string{"local"}}), "cache-0"); got.Node != "b1" ||
		len(got.Moves) != 1 {
		t.Errorf("want a move to b1, got %+v", got)
	}
}

func TestDisruptionBudgets(t *testing.T) {
	budget := func(name string, allowed int32) policyv1.PodDisruptionBudget {
		return policyv1.PodDisruptionBudget{
			ObjectMeta: metav1.ObjectMeta{Name: name, Namespace: statetest.Namespace},
			Spec:       policyv1.PodDisruptionBudgetSpec{Selector: statetest.App("db")},
			Status: policyv1.PodDisruptionBudgetStatus{DisruptionsAllowed: allowed, CurrentHealthy: 2 +
				allowed, DesiredHealthy: 2},
		}
	}
	for name, c := range map[string]struct {
		allowed int32
		change  func(w *statetest.World, pod *corev1.Pod)
		want    string
	}{
		"one at a time": {1, func(w *statetest.World, _ *corev1.Pod) { w.Replica("db-1", "a1", statetest.ZoneA) }, ""},
		"exhausted":     {0, func(*statetest.World, *corev1.Pod) {}, "PodDisruptionBudget quorum allows no disruption"},
		"not ready":     {0, func(_ *statetest.World, pod *corev1.Pod) { pod.Status.Conditions = nil }, ""},
		"two budgets": {1, func(w *statetest.World, _ *corev1.Pod) {
			w.Budgets = append(w.Budgets, budget("other", 1))
		}, "both cover it"},
		"used up by a replica that stays down": {1, func(w *statetest.World, _ *corev1.Pod) {
			_, v := w.Replica("db-1", "a1", statetest.ZoneA)
			v.Local("a1")
		}, "runs out"},
	} {
		t.Run(name, func(t *testing.T) {
			w := statetest.NewWorld("a1", "a2")
			w.Budgets = append(w.Budgets, budget("quorum", c.allowed))
			pod, _ := w.Replica("db-0", "a1", statetest.ZoneA)
			c.change(w, pod)
			report := drain.Simulate(w.State(), withoutA1)
			if got := outcomeOf(t, report, "db-0").Blocked; !strings.Contains(got, c.want) ||
				(got == "") != (c.want == "") || report.Clear() != (c.want == "") {
				t.Errorf("blocked by %q and clear %t, want %q", got, report.Clear(), c.want)
			}
		})
	}
}

func TestNothingIsChangedAndResultsRepeat(t *testing.T) {
	for _, c := range verdictCases {
		w := statetest.NewWorld("a1", "a2", "b1")
		pod, v := w.Replica("db-0", "a1", statetest.ZoneA)
		c.change(w, pod, v)
		w.Replica("queued-0", "", statetest.ZoneC)
		state := w.State()
		encoded := func(values ...any) string {
			text, err := json.Marshal(values)
			if err != nil {
				t.Fatal(err)
			}
			return string(text)
		}
		results := func() string {
			scope, err := doctor.NewScope(state, "", nil)
			findings := doctor.Diagnose(state, scope, usage.Report{})
			return encoded(findings, err, inventory.List(state), drain.Simulate(state, drain.Scenario{
				Zone: statetest.ZoneA, Pending: true, MovableClasses: []string{"balanced"},
			}))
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
