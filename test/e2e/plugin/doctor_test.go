//go:build e2e

package plugin_test

import (
	"os/exec"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/platter-csi/platter/internal/doctor"
	"github.com/platter-csi/platter/pkg/emulator"
	"github.com/platter-csi/platter/test/e2e/cluster"
)

// scene is a namespace in a cluster with a node in each of zones a and b, and the class disks.
type scene struct {
	*cluster.Scope
	t    *testing.T
	a, b *corev1.Node
	// followed lists the advice that was run.
	followed []doctor.Action
}

func newScene(t *testing.T) *scene {
	p := &scene{Scope: c.Scope(t), t: t, a: node("a", cluster.ZoneA), b: node("b", cluster.ZoneB)}
	p.Create(p.a, p.b, cluster.Class("disks", map[string]string{"type": "pd-balanced"}))
	return p
}

// data makes a bound claim of that name.
func (p *scene) data(zones ...string) *stored {
	v := storage(p.Namespace, "data", zones...)
	bind(p.t, p.Scope, v)
	return v
}

// stuck makes a pod, and waits for the scheduler to turn it down for a reason that holds text.
func (p *scene) stuck(pod *corev1.Pod, text string) {
	p.Create(pod)
	p.Await(pod, "to be unschedulable for "+text, func() bool {
		return slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
			return strings.Contains(c.Message, text)
		})
	})
}

func (p *scene) scheduled(pod *corev1.Pod) {
	p.Await(pod, "to be scheduled", func() bool { return pod.Spec.NodeName != "" })
}

// finding waits for doctor to have just this to say, given the arguments.
func (p *scene) finding(code doctor.Code, data doctor.Safety, args ...string) (f doctor.Finding) {
	p.t.Helper()
	cluster.Await(p.t, "doctor to find "+string(code), func() error {
		r := report(p.t, "doctor", append(args, "-n", p.Namespace)...)
		if len(r.Findings) == 1 {
			f = r.Findings[0]
		}
		return cluster.Unless(f.Code == code && f.Data.Safety == data && (r.code == 1) == (f.Severity == doctor.Problem),
			"the data should be %s; it exited with %d and said:\n%s", data, r.code, r.stdout)
	})
	return f
}

func (p *scene) healthy() {
	p.t.Helper()
	cluster.Await(p.t, "doctor to find nothing", func() error {
		r := report(p.t, "doctor", "-n", p.Namespace)
		return cluster.Unless(len(r.Findings) == 0 && r.code == 0, "it exited with %d and said:\n%s", r.code, r.stdout)
	})
}

func TestLostClaim(t *testing.T) {
	p := newScene(t)
	v := p.data(cluster.ZoneA)
	p.healthy()
	cluster.Must(t, c.Client.Delete(t.Context(), v.volume))
	p.Update(v.volume, func() { v.volume.Finalizers = nil })
	p.Await(v.claim, "to be Lost", func() bool { return v.claim.Status.Phase == corev1.ClaimLost })
	p.stuck(cluster.Pod("db", "data"), "bound to non-existent persistentvolume")
	p.finding(doctor.ClaimLost, doctor.Safe, "pod/db")

	c.Cloud.SetLocation(cluster.ZoneA, emulator.Unreachable)
	defer c.Cloud.SetLocation(cluster.ZoneA, emulator.Up)
	p.finding(doctor.ClaimLost, doctor.Unverified, "pvc/data")
}

func TestColourOnlyOnATerminal(t *testing.T) {
	p := newScene(t)
	p.data(cluster.ZoneC)
	command := "kubectl platter doctor --compute-endpoint " + c.CloudURL + " -n " + p.Namespace
	for line, coloured := range map[string]bool{command: true, command + " | cat": false, "NO_COLOR=1 " + command: false} {
		r := run(t, exec.Command("env", "-u", "NO_COLOR", "TERM=xterm", "SHELL=/bin/sh",
			"script", "--quiet", "--command", line, "/dev/null"))
		if !strings.Contains(r.stdout, "WARNING") || strings.Contains(r.stdout, "\x1b[33mWARNING") != coloured {
			t.Errorf("on a terminal, %s printed %q", line, r.stdout+r.stderr)
		}
	}
}

func TestDiskGone(t *testing.T) {
	p := newScene(t)
	v := storage(p.Namespace, "data", cluster.ZoneA).inTree()
	bind(t, p.Scope, v)
	p.healthy()
	cluster.Must(t, c.Cloud.DeleteDisk(v.diskID()))
	p.finding(doctor.DiskGone, doctor.Lost)

	c.Cloud.SetLocation(cluster.ZoneA, emulator.Unreachable)
	defer c.Cloud.SetLocation(cluster.ZoneA, emulator.Up)
	if r := report(t, "doctor", "-n", p.Namespace); len(r.Findings) > 0 || len(r.Unchecked) != 1 || r.code != 3 {
		t.Errorf("want the zone unchecked and no finding, got:\n%s", r.stdout)
	}
}

func TestClaimsInDifferentZones(t *testing.T) {
	p := newScene(t)
	bind(t, p.Scope, storage(p.Namespace, "data", cluster.ZoneA), storage(p.Namespace, "logs", cluster.ZoneB))
	p.stuck(cluster.Pod("db", "data", "logs"), "node affinity")
	p.finding(doctor.SplitZones, doctor.Safe)
}

func TestPodScheduledWhereItsDiskCannotAttach(t *testing.T) {
	p := newScene(t)
	p.Update(p.a, func() { p.a.Labels[corev1.LabelInstanceTypeStable] = "n4-standard-4" })
	anywhere := storage(p.Namespace, "anywhere", cluster.ZoneA)
	anywhere.volume.Spec.NodeAffinity = nil
	bind(t, p.Scope, storage(p.Namespace, "data", cluster.ZoneA), anywhere)
	wrongType, wrongZone := cluster.Pod("type", "data"), cluster.OnNode("b", cluster.Pod("zone", "anywhere"))
	p.Create(wrongType, wrongZone)
	p.scheduled(wrongType)
	p.scheduled(wrongZone)
	p.finding(doctor.DiskTypeRefused, doctor.Safe, "pod/type")
	p.finding(doctor.WrongZone, doctor.Safe, "pod/zone")
}

func TestClassThatANamespaceDoesNotUse(t *testing.T) {
	p := newScene(t)
	turbo := &storagev1.VolumeAttributesClass{
		ObjectMeta: metav1.ObjectMeta{Name: "turbo"},
		DriverName: cluster.DriverName, Parameters: map[string]string{"iops": "many"},
	}
	p.Create(turbo, cluster.Class("mistyped", map[string]string{"typ": "pd-ssd"}))
	p.healthy()
	out := platter(t, "doctor", "-A").stdout
	for _, class := range []string{"storageclass/mistyped", "volumeattributesclass/turbo"} {
		if !strings.Contains(out, class+" (BadParameters)") {
			t.Errorf("doctor -A does not name %s:\n%s", class, out)
		}
	}
}

func TestQuotaKeepsAStatefulSetFromItsPVC(t *testing.T) {
	p := newScene(t)
	quota := &corev1.ResourceQuota{ObjectMeta: metav1.ObjectMeta{Name: "none"}, Spec: corev1.ResourceQuotaSpec{
		Hard: corev1.ResourceList{corev1.ResourcePersistentVolumeClaims: resource.MustParse("0")},
	}}
	p.Create(quota)
	p.Await(quota, "to count", func() bool { return len(quota.Status.Hard) > 0 })
	p.Create(cluster.StatefulSet("db", "disks", 1))
	p.finding(doctor.ClaimMissing, doctor.Unaffected, "statefulset/db")
}
