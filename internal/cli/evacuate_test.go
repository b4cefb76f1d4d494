package cli_test

import (
	"bytes"
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/cli-runtime/pkg/genericiooptions"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/platter-csi/platter/api/v1alpha1"
	"github.com/platter-csi/platter/internal/cli"
	"github.com/platter-csi/platter/internal/kube"
	"github.com/platter-csi/platter/internal/operator/move"
	"github.com/platter-csi/platter/internal/operator/reconciler"
	"github.com/platter-csi/platter/internal/operator/schedule"
	"github.com/platter-csi/platter/pkg/emulator"
	fake "github.com/platter-csi/platter/test/fakecluster"
)

// estate is a cluster in memory, whose pods start in zone a, with the plugin pointed at it.
type estate struct {
	*fake.Cluster
	t *testing.T
}

func withEstate(t *testing.T, test func(e estate)) {
	synctest.Test(t, func(t *testing.T) {
		e := estate{fake.New(t, fake.Config{}), t}
		e.Create(fake.Class("balanced", nil))
		test(e)
	})
}

func (e estate) startController() {
	p := e.NewProcess()
	p.Reconcile(&v1alpha1.VolumeMove{}, move.New(p.Env(reconciler.Policy{})))
}

func (e estate) database(name, class string, replicas int32) *appsv1.StatefulSet {
	set := fake.StatefulSet(name, class, replicas, "data", "wal")
	set.Spec.PodManagementPolicy = appsv1.ParallelPodManagement
	e.Create(set)
	for i := range replicas {
		e.AwaitReady(fmt.Sprint(name, "-", i))
	}
	return set
}

// expect runs a command line for an hour at most, and returns its standard output.
func (e estate) expect(line string, code int, texts ...string) string {
	e.t.Helper()
	ctx, cancel := context.WithTimeout(e.t.Context(), time.Hour)
	defer cancel()
	var out, errOut bytes.Buffer
	p := e.NewProcess()
	streams := genericiooptions.IOStreams{In: &bytes.Buffer{}, Out: &out, ErrOut: &errOut}
	got := cli.Run(ctx, strings.Fields("platter "+line), streams, cli.WithClient(p.Client), cli.WithCloud(p.Cloud))
	all := out.String() + errOut.String()
	if got != code || slices.ContainsFunc(texts, func(text string) bool { return !strings.Contains(all, text) }) {
		e.t.Errorf("%s exited with %d, want %d and %q:\n%s", line, got, code, texts, all)
	}
	return out.String()
}

func (e estate) wantInZoneB(claims ...string) {
	e.t.Helper()
	for _, claim := range claims {
		if got := kube.VolumeZones(e.PV(claim)); !slices.Equal(got, []string{fake.ZoneB}) {
			e.t.Errorf("PVC %s is in %v, want %s", claim, got, fake.ZoneB)
		}
	}
}

func (e estate) moves() []*v1alpha1.VolumeMove { return fake.List[*v1alpha1.VolumeMove](e.Cluster) }

func TestEvacuationGoesOnWithoutThePluginOneReplicaAtATime(t *testing.T) {
	withEstate(t, func(e estate) {
		e.database("db", "balanced", 3)
		e.expect("evacuate --zone "+fake.ZoneA+" --dry-run", 0, "moves to "+fake.ZoneB, "3 moves")
		e.expect("evacuate --zone "+fake.ZoneA, 2, "nothing was changed")
		if len(e.moves()) > 0 {
			e.t.Fatal("a move was created without consent")
		}
		e.expect("evacuate --zone "+fake.ZoneA+" --yes --wait=false", 0, "Created 3 VolumeMoves")
		e.expect("evacuate --zone "+fake.ZoneA+" --wait=false", 0, "is on its way")
		e.startController()
		e.Await(time.Hour, func() error {
			down := slices.DeleteFunc([]string{"db-0", "db-1", "db-2"}, e.Ready)
			if len(down) > 1 {
				e.t.Fatalf("%v are down together", down)
			}
			open := slices.DeleteFunc(e.moves(), func(m *v1alpha1.VolumeMove) bool { return m.Status.Phase == v1alpha1.Moved })
			return fake.Unless(len(open) == 0, "%d moves are not Moved", len(open))
		})
		e.wantInZoneB("data-db-0", "wal-db-1", "data-db-2")
		e.expect("evacuate --zone "+fake.ZoneA, 0, "There is nothing to move")
		e.WantNoLoss()
	})
}

// timeEvacuation returns the simulated time that it takes to move this many workloads, four on a node.
func timeEvacuation(t *testing.T, workloads int) (took time.Duration) {
	withEstate(t, func(e estate) {
		for i := range workloads {
			pair := fmt.Sprint(i / 4)
			for _, zone := range []string{fake.ZoneA, fake.ZoneB} {
				if name := zone + "-" + pair; i%4 == 0 {
					e.AddNode(emulator.InstanceSpec{Name: name, Zone: zone})
					node := fake.Get[*corev1.Node](e.Cluster, name)
					e.Update(node, func() { node.Labels["pair"] = pair })
				}
			}
			set := fake.StatefulSet(fmt.Sprint("db", i), "balanced", 1, "data")
			set.Spec.Template.Spec.NodeSelector = map[string]string{"pair": pair}
			e.Create(set)
		}
		for i := range workloads {
			e.AwaitReady(fmt.Sprint("db", i, "-0"))
		}
		e.startController()
		began := time.Now()
		e.expect("evacuate --yes --zone "+fake.ZoneA, 0, fmt.Sprintf("Moved %d of %[1]d", workloads))
		took = time.Since(began)
		e.WantNoLoss()
	})
	return took
}

var workloads = flag.Int("workloads", 8, "How many workloads TestWorkloadsAreEvacuatedSideBySide moves.")

func TestWorkloadsAreEvacuatedSideBySide(t *testing.T) {
	one, many := timeEvacuation(t, 1), timeEvacuation(t, *workloads)
	t.Logf("one workload takes %s, and %d take %s", one, *workloads, many)
	if many > 3*one {
		t.Error("that is more than three times as long")
	}
}

func TestEvacuationTakesTheClaimsOfAScaledDownStatefulSet(t *testing.T) {
	withEstate(t, func(e estate) {
		set := e.database("db", "balanced", 2)
		e.Create(fake.PVC("idle", "balanced"), fake.Pod("once", "idle"))
		e.AwaitReady("once")
		e.Delete(fake.Pod("once"))
		e.Update(set, func() { set.Spec.Replicas = new(int32(1)) })
		time.Sleep(time.Minute)
		e.startController()
		e.expect("evacuate --yes --zone "+fake.ZoneA, 1, "STAYS: no pod tells where", "Moved 2 of 2 replicas; 1 left")
		e.wantInZoneB("data-db-1", "wal-db-1")
		e.Update(set, func() { set.Spec.Replicas = new(int32(2)) })
		e.AwaitReady("db-1")
		e.WantNoLoss()
	})
}

func TestEvacuationNamesRegionalDisksWithACopyInTheZone(t *testing.T) {
	withEstate(t, func(e estate) {
		e.Create(fake.Class("regional", map[string]string{"type": "pd-ssd", "replication-type": "regional-pd"}))
		e.database("db", "regional", 1)
		// The pod runs in zone a, so nothing but the disks' second copy is in zone b.
		for _, zone := range []string{fake.ZoneA, fake.ZoneB} {
			e.expect("evacuate --zone "+zone, 0, "regional disk of data-db-0 and wal-db-0 keeps a copy in the zone")
		}
	})
}

func TestEvacuationMovesTheCopyOfARegionalDiskToAThirdZone(t *testing.T) {
	// The pod runs in zone a, so nothing but the disks' second copy is in zone b.
	for left, kept := range map[string]string{fake.ZoneA: fake.ZoneB, fake.ZoneB: fake.ZoneA} {
		withEstate(t, func(e estate) {
			e.Create(fake.Class("regional", map[string]string{"type": "pd-ssd", "replication-type": "regional-pd"}))
			e.database("db", "regional", 1)
			e.AddNode(emulator.InstanceSpec{Name: "node-c1", Zone: fake.ZoneC})
			e.startController()
			e.expect("evacuate --yes --zone "+left, 0, "regional disks in "+kept, "Moved 1 of 1")
			for _, claim := range []string{"data-db-0", "wal-db-0"} {
				if got := kube.VolumeZones(e.PV(claim)); !slices.Equal(got, []string{kept, fake.ZoneC}) {
					e.t.Errorf("after leaving %s, PVC %s is in %v", left, claim, got)
				}
			}
			e.WantNoLoss()
		})
	}
}

func TestRegionalDiskIsNeverGivenUpForABackup(t *testing.T) {
	withEstate(t, func(e estate) {
		e.Create(fake.Class("regional", map[string]string{"type": "pd-ssd", "replication-type": "regional-pd"}))
		e.database("db", "regional", 1)
		e.AddNode(emulator.InstanceSpec{Name: "node-c1", Zone: fake.ZoneC})
		spare := fake.Get[*corev1.Node](e.Cluster, fake.NodeB1)
		e.Update(spare, func() { spare.Spec.Unschedulable = true })
		e.SetNodeReachable(fake.NodeA1, false)
		e.expect("evacuate --yes --from-backup --zone "+fake.ZoneA, 1, "have every write in their other zone")
	})
}

func TestEvacuationStopsNoPodThatCouldNotBeCreatedAgain(t *testing.T) {
	withEstate(t, func(e estate) {
		e.database("db", "balanced", 2)
		e.database("cache", "balanced", 1)
		e.SetAdmission(func(r fake.Request) error {
			_, isPod := r.Object.(*corev1.Pod)
			return fake.Unless(!isPod || r.Verb != "create" || r.Object.GetName() == "cache-0", "against policy")
		})
		e.expect("evacuate --dry-run --zone "+fake.ZoneA, 1, "would stay down", "against policy", "1 move,")
		e.expect("evacuate --dry-run --skip-pod-check --zone "+fake.ZoneA, 0, "3 moves,")
	})
}

func TestEvacuationOfNodesMovesOnlyWhatLacksANodeInItsZone(t *testing.T) {
	withEstate(t, func(e estate) {
		e.database("db", "balanced", 1)
		e.startController()
		e.expect("evacuate --node "+fake.NodeA1, 0, "needs no move", "There is nothing to move")
		var result struct {
			Replicas []struct{ Pod, Action, ToZone, VolumeMove string }
		}
		out := e.expect("evacuate -o json --dry-run --node "+fake.NodeA1+","+fake.NodeA2, 0)
		if err := json.Unmarshal([]byte(out), &result); err != nil || result.Replicas[0].Action != "move" {
			e.t.Errorf("the plan is %s: %v", out, err)
		}
		out = e.expect("evacuate -o json --yes -l "+corev1.LabelTopologyZone+"="+fake.ZoneA, 0)
		if err := json.Unmarshal([]byte(out), &result); err != nil || result.Replicas[0].Action != "moved" {
			e.t.Errorf("the result is %s: %v", out, err)
		}
		e.wantInZoneB("data-db-0")
	})
}

func TestEvacuationRefusesWhatMatchesNothing(t *testing.T) {
	withEstate(t, func(e estate) {
		for line, text := range map[string]string{
			"":                             "name what to leave",
			"--zone=":                      "need a value",
			"--zone us-central1-z":         "no node and no PV",
			"--node a9":                    `no node "a9"`,
			"-l pool=none":                 "no node matches",
			"--node node-a1 --from-backup": "name it with --zone",
			"--node node-a1 -n shpo":       `no namespace "shpo"`,
		} {
			e.expect("evacuate "+line, 2, text)
		}
	})
}

func TestEveryMoveThatScaleDownAdvisesIsAcceptedAndFreesTheNode(t *testing.T) {
	withEstate(t, func(e estate) {
		e.database("db", "balanced", 1)
		e.startController()
		e.expect("drain-check --scale-down", 0, "No node below 50%")
		e.Delete(&corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: fake.NodeA2}})
		_, advice, _ := strings.Cut(e.expect("drain-check --scale-down", 1, fake.NodeA1), "kubectl platter ")
		advice, _, _ = strings.Cut(advice, "\n")
		e.expect(advice+" --yes", 0)
		e.wantInZoneB("data-db-0", "wal-db-0")
		e.expect("drain-check --scale-down --utilization NaN", 2, "a share above 0")
	})
}

func TestDeadZoneIsEvacuatedFromItsLastBackupsOnlyOnRequest(t *testing.T) {
	for name, outage := range map[string]emulator.LocationState{"503": emulator.Unreachable, "hang": emulator.Hanging} {
		t.Run(name, func(t *testing.T) { withEstate(t, func(e estate) { e.loseZoneWithBackups(outage) }) })
	}
}

func (e estate) loseZoneWithBackups(outage emulator.LocationState) {
	const evacuate = "evacuate --yes --zone " + fake.ZoneA
	e.Create(fake.SnapshotClasses()...)
	e.database("db", "balanced", 2)
	e.database("cache", "balanced", 1)
	e.startController()
	p := e.NewProcess()
	p.ReconcileKey(client.ObjectKey{Name: fake.Namespace}, schedule.NewKeeper(p.Env(reconciler.Policy{})))
	e.expect("snapshot statefulset/db --name older --yes -n shop", 0)
	time.Sleep(time.Hour)
	before := e.Acknowledged(client.ObjectKey{Namespace: fake.Namespace, Name: "data-db-0"})
	e.expect("snapshot statefulset/db --name last --yes -n shop", 0)
	time.Sleep(10 * time.Minute)
	e.expect(evacuate+" --from-backup", 1, "its pod is ready", "There is nothing to move")

	oldDisk := e.PV("wal-db-1").Spec.CSI.VolumeHandle
	e.Cloud.SetLocation(fake.ZoneA, outage)
	e.SetNodeReachable(fake.NodeA1, false)
	e.SetNodeReachable(fake.NodeA2, false)
	time.Sleep(time.Minute)
	e.expect(evacuate, 1, "give --from-backup", "There is nothing to move")
	starts := len(e.Starts())
	e.expect(evacuate+" --from-backup", 1, "from backup last, which is 1", "Moved 2 of 2 replicas; 1 left",
		"no backup that is ready has data-cache-0 and wal-cache-0")
	e.AwaitReady("db-0", "db-1")
	e.wantInZoneB("data-db-0", "wal-db-1")
	for _, start := range e.Starts()[starts:] {
		if start.Torn() || start.Found[0]+3 < before {
			e.t.Errorf("want the last backup, of commit %d, but %s", before, start)
		}
	}

	e.Cloud.SetLocation(fake.ZoneA, emulator.Up)
	e.SetNodeReachable(fake.NodeA1, true)
	time.Sleep(time.Hour)
	if e.CommitOn(oldDisk) <= before || !e.Ready("db-1") {
		e.t.Error("the zone's return cost the old disk, or the new pod")
	}
}
