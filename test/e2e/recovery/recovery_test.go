//go:build e2e

// Package recovery_test runs the chart's recovery controller and the driver,
// on real kubelets. Package controlplane has the crashes and the safeties.
package recovery_test

import (
	"path"
	"slices"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/platter-csi/platter/pkg/emulator"
	"github.com/platter-csi/platter/test/e2e/cluster"
)

var c *cluster.Cluster

func TestMain(m *testing.M) {
	cluster.Run(cluster.Options{Recovery: true, Plugin: true, Tools: []string{"prometheus"}, Values: []string{
		"recovery.failOver=true", "recovery.recreate=true", "recovery.extraArgs[1]=--recreate-after=2s",
		"recovery.namespaces={shop,cache,listed}", "recovery.storageClasses={balanced,ssd,scratch}",
		"monitoring.dashboard=true",
	}}, func(up *cluster.Cluster) int { c = up; return m.Run() })
}

func platter(t testing.TB, s *cluster.Scope, args ...string) string {
	t.Helper()
	flags := []string{"-n", s.Namespace, "--compute-endpoint", c.CloudURL, "--yes"}
	return c.Kubectl(t, slices.Concat([]string{"platter"}, args, flags)...)
}

func diskOf(t testing.TB, s *cluster.Scope, claim string) emulator.Disk {
	t.Helper()
	disk, ok := c.Cloud.Disk(s.AwaitBound(claim).Spec.CSI.VolumeHandle)
	if !ok {
		t.Fatalf("claim %s has no disk", claim)
	}
	return disk
}

// prefer has the set's pods go to this node whenever their disks and its health allow.
func prefer(node string, pod *corev1.PodSpec) {
	terms := []corev1.PreferredSchedulingTerm{{
		Weight: 100, Preference: corev1.NodeSelectorTerm{MatchExpressions: []corev1.NodeSelectorRequirement{
			{Key: corev1.LabelHostname, Operator: corev1.NodeSelectorOpIn, Values: []string{node}},
		}},
	}}
	pod.Affinity = &corev1.Affinity{
		NodeAffinity: &corev1.NodeAffinity{PreferredDuringSchedulingIgnoredDuringExecution: terms},
	}
}

func wantZone(t *testing.T, s *cluster.Scope, pod, zone string) {
	t.Helper()
	if got := c.Node(s.AwaitRunning(pod).Spec.NodeName).Zone; got != zone {
		t.Fatalf("%s runs in %s, want %s", pod, got, zone)
	}
}

func outOfService(node *corev1.Node) bool {
	return slices.ContainsFunc(node.Spec.Taints, func(t corev1.Taint) bool {
		return t.Key == corev1.TaintNodeOutOfService
	})
}

// database is a StatefulSet of two writers, of which a budget lets one be down.
type database struct {
	*cluster.Scope
	*ledger
}

func TestEveryAcknowledgedRecordSurvivesMovesADeadNodeAndADrainedZone(t *testing.T) {
	t.Parallel()
	s := c.NamedScope(t, "shop")
	db := database{s, newLedger(t, s)}
	set := cluster.StatefulSet("db", "balanced", 2)
	set.Spec.PodManagementPolicy = appsv1.OrderedReadyPodManagement
	db.write(&set.Spec.Template.Spec)
	prefer(cluster.NodeA2, &set.Spec.Template.Spec)
	s.Create(
		cluster.Class("balanced", map[string]string{"type": "pd-balanced"}),
		cluster.Class("ssd", map[string]string{"type": "pd-ssd"}),
		cluster.Class("regional", map[string]string{"type": "pd-ssd", "replication-type": "regional-pd"}),
		set, &policyv1.PodDisruptionBudget{
			ObjectMeta: metav1.ObjectMeta{Name: "db"},
			Spec:       policyv1.PodDisruptionBudgetSpec{Selector: set.Spec.Selector, MaxUnavailable: new(intstr.FromInt32(1))},
		})
	db.verify("db-0", "db-1")
	for _, step := range []func(*testing.T){db.changeZone, db.changeType, db.loseNode, db.drainZone, db.becomeRegional} {
		step(t)
		db.verify("db-0", "db-1")
	}
	if snapshots := c.Cloud.Snapshots(); len(snapshots) > 0 {
		t.Errorf("snapshots are left: %v", snapshots)
	}
	disks := slices.DeleteFunc(c.Cloud.Disks(), func(d emulator.Disk) bool {
		return !strings.Contains(d.Description, `"shop"`)
	})
	if len(disks) != 2 {
		t.Errorf("the two claims have %d disks: %v", len(disks), disks)
	}
	// The provisioner must take the last volumes for its own.
	s.Delete(set, cluster.Claim("data-db-0", "", "1Gi"), cluster.Claim("data-db-1", "", "1Gi"))
	cluster.Await(t, "the disks to go with their claims", func() error {
		exists := func(d emulator.Disk) bool {
			_, ok := c.Cloud.Disk(d.Path())
			return ok
		}
		return cluster.Unless(!slices.ContainsFunc(disks, exists), "one is left")
	})
	if refusals, err := c.Refusals(); err != nil || len(refusals) > 0 {
		t.Errorf("the chart's roles lack something: %v %v", refusals, err)
	}
}

func (db database) changeZone(t *testing.T) {
	old, bystander := diskOf(t, db.Scope, "data-db-1"), db.AwaitRunning("db-0")
	t.Log(platter(t, db.Scope, "move", "pvc/data-db-1", "--to-zone", cluster.ZoneB))
	wantZone(t, db.Scope, "db-1", cluster.ZoneB)
	if db.AwaitRunning("db-0").UID != bystander.UID {
		t.Error("the other replica was stopped too")
	}
	if _, kept := c.Cloud.Disk(old.Path()); !kept {
		t.Fatal("the old disk went before the move was finished")
	}
	t.Log(platter(t, db.Scope, "move", "finish", "pvc/data-db-1"))
}

func (db database) changeType(t *testing.T) {
	platter(t, db.Scope, "move", "pvc/data-db-0", "--to-class", "ssd")
	platter(t, db.Scope, "move", "finish", "pvc/data-db-0")
	if disk := diskOf(t, db.Scope, "data-db-0"); path.Base(disk.Type) != "pd-ssd" ||
		path.Base(disk.Zone) != cluster.ZoneA {
		t.Fatalf("the disk is a %s in %s", disk.Type, disk.Zone)
	}
}

func (db database) loseNode(t *testing.T) {
	pod := db.AwaitRunning("db-0")
	if pod.Spec.NodeName != cluster.NodeA2 {
		t.Fatalf("db-0 runs on %s, which cannot be stopped", pod.Spec.NodeName)
	}
	c.Node(cluster.NodeA2).Stop(t)
	db.Await(pod, "to run on the zone's other node", func() bool {
		return pod.Spec.NodeName == cluster.NodeA1 && cluster.PodReady(pod)
	})
	c.Node(cluster.NodeA2).Start(t)
	node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: cluster.NodeA2}}
	db.Await(node, "to be back in service", func() bool { return !outOfService(node) })
}

// drainZone strands db-1 first, so its disk leaves a zone that has no node to mount it.
func (db database) drainZone(t *testing.T) {
	c.Kubectl(t, "drain", cluster.NodeB1, "--ignore-daemonsets", "--delete-emptydir-data")
	db.AwaitEvent("db-1", "nodes are available")
	t.Log(platter(t, db.Scope, "evacuate", "--zone", cluster.ZoneB))
	wantZone(t, db.Scope, "db-1", cluster.ZoneA)
	platter(t, db.Scope, "move", "finish", "pvc/data-db-1")
	c.Kubectl(t, "uncordon", cluster.NodeB1)
}

// becomeRegional also grows the filesystem, since the smallest regional disk has 10 GiB.
func (db database) becomeRegional(t *testing.T) {
	platter(t, db.Scope, "move", "pvc/data-db-1", "--to-class", "regional")
	platter(t, db.Scope, "move", "finish", "pvc/data-db-1")
	if disk := diskOf(t, db.Scope, "data-db-1"); len(disk.ReplicaZones) != 2 {
		t.Fatalf("the disk is not regional: %v", disk)
	}
}

// It runs alone, since other tests drain and stop the nodes.
func TestRawBlockVolumeMovesAndItsPodGetsANewEphemeralOne(t *testing.T) {
	s := c.Scope(t)
	set := cluster.StatefulSet("raw", s.Namespace, 1)
	pod, claim := &set.Spec.Template.Spec, &set.Spec.VolumeClaimTemplates[0].Spec
	scratch := &corev1.EphemeralVolumeSource{VolumeClaimTemplate: &corev1.PersistentVolumeClaimTemplate{Spec: *claim}}
	pod.Volumes = []corev1.Volume{{Name: "scratch", VolumeSource: corev1.VolumeSource{Ephemeral: scratch}}}
	claim.VolumeMode = new(corev1.PersistentVolumeBlock)
	pod.Containers[0].VolumeMounts = []corev1.VolumeMount{{Name: "scratch", MountPath: "/scratch"}}
	pod.Containers[0].VolumeDevices = []corev1.VolumeDevice{{Name: "data", DevicePath: "/dev/data"}}
	prefer(cluster.NodeA1, pod)
	s.Create(cluster.Class(s.Namespace, nil), set)
	wantZone(t, s, "raw-0", cluster.ZoneA)
	const ends = "(dd if=/dev/data bs=1M count=1; dd if=/dev/data bs=1M skip=1023) 2>/dev/null | sha256sum"
	written := s.Exec("raw-0",
		"for at in 0 1023; do dd if=/dev/urandom of=/dev/data bs=1M count=1 seek=$at conv=fsync status=none; done; "+ends)

	platter(t, s, "move", "pvc/data-raw-0", "--to-zone", cluster.ZoneB)
	platter(t, s, "move", "finish", "pvc/data-raw-0")
	wantZone(t, s, "raw-0", cluster.ZoneB)
	if got := s.Exec("raw-0", ends); got != written {
		t.Errorf("the device's first and last MiB have the sum %s, and had %s", got, written)
	}
	s.Delete(set, cluster.Pod("raw-0"))
}

func TestClaimThatWasGrownWithoutAPodMovesAndGrowsAtItsNextMount(t *testing.T) {
	s := c.Scope(t)
	claim, first := cluster.Claim("data", s.Namespace, "1Gi"), cluster.OnNode(cluster.NodeA1, cluster.Pod("first", "data"))
	s.Create(cluster.Class(s.Namespace, map[string]string{"fstype": "xfs"}), claim, first)
	s.AwaitRunning("first")
	s.Exec("first", "echo kept >/data/file")
	s.Delete(first)
	s.Update(claim, func() { claim.Spec.Resources.Requests[corev1.ResourceStorage] = resource.MustParse("3Gi") })
	s.Await(claim, "to wait for a node to grow it", func() bool {
		return claim.Status.AllocatedResourceStatuses[corev1.ResourceStorage] == corev1.PersistentVolumeClaimNodeResizePending
	})

	platter(t, s, "move", "pvc/data", "--to-zone", cluster.ZoneB)
	s.Create(cluster.Pod("second", "data"))
	wantZone(t, s, "second", cluster.ZoneB)
	const fileAndSize = "echo $(cat /data/file; df --block-size=1G --output=size /data | tail -1)"
	if got := s.Exec("second", fileAndSize); got != "kept 3" {
		t.Errorf("the file and the filesystem's GiB are %q", got)
	}
	platter(t, s, "move", "finish", "pvc/data")
}

func TestLostClaimIsAdoptedAndOneWithoutADiskIsRecreated(t *testing.T) {
	t.Parallel()
	s := c.NamedScope(t, "cache")
	set := cluster.StatefulSet("cache", "scratch", 1)
	set.Spec.Template.Spec.NodeSelector = map[string]string{corev1.LabelHostname: cluster.NodeA1}
	class := cluster.Class("scratch", map[string]string{"fstype": "xfs"})
	class.ReclaimPolicy = new(corev1.PersistentVolumeReclaimRetain)
	s.Create(class, set)
	s.AwaitRunning("cache-0")
	s.Exec("cache-0", "echo kept >/data/file && sync -f /data")
	volume, disk := s.AwaitBound("data-cache-0"), diskOf(t, s, "data-cache-0")
	whileStopped := func(damage func()) {
		s.Update(set, func() { set.Spec.Replicas = new(int32(0)) })
		cluster.Await(t, "the detach", func() error {
			d, _ := c.Cloud.Disk(disk.Path())
			return cluster.Unless(len(d.Users) == 0, "%v", d.Users)
		})
		damage()
		s.Update(set, func() { set.Spec.Replicas = new(int32(1)) })
	}

	whileStopped(func() {
		c.Kubectl(t, "delete", "pv", volume.Name, "--wait=false")
		s.Update(volume, func() { volume.Finalizers = nil })
	})
	s.AwaitEvent("cache-0", "still exists")
	t.Log(platter(t, s, "adopt", "pvc/data-cache-0"))
	s.AwaitRunning("cache-0")
	if got := s.Exec("cache-0", "cat /data/file"); got != "kept" {
		t.Fatalf("the adopted disk holds %q", got)
	}

	whileStopped(func() { cluster.Must(t, c.Cloud.DeleteDisk(disk.Path())) })
	s.AwaitRunning("cache-0")
	if got := s.Exec("cache-0", "ls /data"); got != "" || diskOf(t, s, "data-cache-0").Name == disk.Name {
		t.Fatalf("the pod has no new, empty disk: it holds %q", got)
	}
}
