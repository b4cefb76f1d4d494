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
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/platter-csi/platter/internal/doctor"
	"github.com/platter-csi/platter/pkg/emulator"
	"github.com/platter-csi/platter/test/e2e/cluster"
)

// patient is a namespace in a cluster with a node in each of zones a and b, and the class disks.
type patient struct {
	*cluster.Scope
	t    *testing.T
	a, b *corev1.Node
}

func newPatient(t *testing.T) *patient {
	p := &patient{Scope: c.Scope(t), t: t, a: node("a", cluster.ZoneA), b: node("b", cluster.ZoneB)}
	p.Create(p.a, p.b, cluster.Class("disks", map[string]string{"type": "pd-balanced"}))
	return p
}

// data makes a bound claim of that name.
func (p *patient) data(zones ...string) *stored {
	v := storage(p.Namespace, "data", zones...)
	bind(p.t, p.Scope, v)
	return v
}

// stuck makes a pod, and waits for the scheduler to turn it down for a reason that holds text.
func (p *patient) stuck(pod *corev1.Pod, text string) {
	p.Create(pod)
	p.Await(pod, "to be unschedulable for "+text, func() bool {
		return slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool { return strings.Contains(c.Message, text) })
	})
}

func (p *patient) scheduled(pod *corev1.Pod) {
	p.Await(pod, "to be scheduled", func() bool { return pod.Spec.NodeName != "" })
}

// finding checks that doctor has just this to say of the target, or of the namespace if there is none.
func (p *patient) finding(code doctor.Code, data doctor.Safety, target ...string) doctor.Finding {
	p.t.Helper()
	r := report(p.t, "doctor", append(target, "-n", p.Namespace)...)
	if len(r.Findings) != 1 || r.Findings[0].Code != code || r.Findings[0].Data.Safety != data || (r.code == 1) != (r.Findings[0].Severity == doctor.Problem) {
		p.t.Fatalf("want only %s with data %s; doctor exited with %d and said:\n%s", code, data, r.code, r.stdout)
	}
	return r.Findings[0]
}

// follow runs the command that a finding gives, as pasted into a shell.
func (p *patient) follow(f doctor.Finding) {
	p.t.Helper()
	if r := run(p.t, exec.Command("sh", "-c", f.Next.Command)); r.code != 0 {
		p.t.Fatalf("%s failed: %s", f.Next.Command, r.stderr)
	}
}

func (p *patient) healthy() {
	p.t.Helper()
	if r := report(p.t, "doctor", "-n", p.Namespace); len(r.Findings) > 0 || r.code != 0 || len(r.Unchecked) > 0 {
		p.t.Fatalf("want nothing; doctor exited with %d and said:\n%s", r.code, r.stdout)
	}
}

func TestLostClaim(t *testing.T) {
	p := newPatient(t)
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

func TestMissingClaimGetsItsOldVolumeBack(t *testing.T) {
	p := newPatient(t)
	v := p.data(cluster.ZoneA)
	p.Delete(v.claim)
	p.Await(v.volume, "to be released", func() bool { return v.volume.Status.Phase == corev1.VolumeReleased })
	pod := cluster.Pod("db", "data")
	p.stuck(pod, "not found")
	p.follow(p.finding(doctor.ClaimMissing, doctor.Safe))
	p.Create(cluster.Claim("data", "disks", "10Gi"))
	if got := p.AwaitBound("data"); got.Name != v.volume.Name {
		t.Errorf("the new claim got %s, want its old volume", got.Name)
	}
	p.healthy()
}

func TestTerminatingClaim(t *testing.T) {
	p := newPatient(t)
	v := storage(p.Namespace, "data", cluster.ZoneA)
	v.volume.Spec.PersistentVolumeReclaimPolicy = corev1.PersistentVolumeReclaimDelete
	bind(t, p.Scope, v)
	holder := cluster.Pod("holder", "data")
	p.Create(holder)
	p.scheduled(holder)
	cluster.Must(t, c.Client.Delete(t.Context(), v.claim))
	p.finding(doctor.ClaimTerminating, doctor.AtRisk)
	// Pinned to the other zone, or a scheduler that has yet to see the deletion would place it.
	p.stuck(cluster.OnNode("b", cluster.Pod("db", "data")), "")
	p.follow(p.finding(doctor.ClaimTerminating, doctor.AtRisk, "pod/db"))
	p.finding(doctor.ClaimTerminating, doctor.Safe, "pod/db")
}

func TestVolumeDeletedUnderItsClaim(t *testing.T) {
	p := newPatient(t)
	v := storage(p.Namespace, "data", cluster.ZoneA)
	v.volume.Spec.PersistentVolumeReclaimPolicy = corev1.PersistentVolumeReclaimDelete
	bind(t, p.Scope, v)
	cluster.Must(t, c.Client.Delete(t.Context(), v.volume))
	p.follow(p.finding(doctor.VolumeTerminating, doctor.Safe))
	if p.Get(v.volume); v.volume.Spec.PersistentVolumeReclaimPolicy != corev1.PersistentVolumeReclaimRetain {
		t.Error("the advice did not make the disk outlive its claim")
	}
}

func TestColourOnlyOnATerminal(t *testing.T) {
	p := newPatient(t)
	p.data(cluster.ZoneC)
	doctor := "kubectl platter doctor --compute-endpoint " + c.CloudURL + " -n " + p.Namespace
	for line, coloured := range map[string]bool{doctor: true, doctor + " | cat": false, "NO_COLOR=1 " + doctor: false} {
		r := run(t, exec.Command("env", "-u", "NO_COLOR", "TERM=xterm", "SHELL=/bin/sh", "script", "--quiet", "--command", line, "/dev/null"))
		if !strings.Contains(r.stdout, "WARNING") || strings.Contains(r.stdout, "\x1b[33mWARNING") != coloured {
			t.Errorf("on a terminal, %s printed %q", line, r.stdout+r.stderr)
		}
	}
}

func TestDiskGone(t *testing.T) {
	p := newPatient(t)
	v := storage(p.Namespace, "data", cluster.ZoneA).inTree()
	bind(t, p.Scope, v)
	p.healthy()
	cluster.Must(t, c.Cloud.DeleteDisk(v.diskID()))
	p.finding(doctor.DiskGone, doctor.Lost)

	c.Cloud.SetLocation(cluster.ZoneA, emulator.Unreachable)
	defer c.Cloud.SetLocation(cluster.ZoneA, emulator.Up)
	if r := report(t, "doctor", "-n", p.Namespace); len(r.Findings) > 0 || len(r.Unchecked) != 1 {
		t.Errorf("want the zone unchecked and no finding, got:\n%s", r.stdout)
	}
}

func TestZoneWithoutNode(t *testing.T) {
	p := newPatient(t)
	p.data(cluster.ZoneC)
	pod := cluster.Pod("db", "data")
	p.stuck(pod, "node affinity")
	p.finding(doctor.NoNodeFits, doctor.Safe)
	p.Create(node("c", cluster.ZoneC))
	p.scheduled(pod)
	p.healthy()
}

func TestLackOfCPUIsNoStorageProblem(t *testing.T) {
	p := newPatient(t)
	p.data(cluster.ZoneA)
	hog, pod := cluster.OnNode("a", cluster.Pod("hog")), cluster.Pod("db", "data")
	for _, each := range []*corev1.Pod{hog, pod} {
		each.Spec.Containers[0].Resources.Requests = corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("3")}
	}
	p.Create(hog)
	p.scheduled(hog)
	// The scheduler's message blames the volume too, for the node in the other zone.
	p.stuck(pod, "Insufficient cpu")
	if f := p.finding(doctor.NotStorage, doctor.Unaffected); f.Severity != doctor.Note {
		t.Errorf("it is called a %s", f.Severity)
	}
}

func TestAttachLimit(t *testing.T) {
	p := newPatient(t)
	p.Create(attachLimit("a", 1))
	bind(t, p.Scope, storage(p.Namespace, "data", cluster.ZoneA), storage(p.Namespace, "logs", cluster.ZoneA))
	p.stuck(cluster.Pod("db", "data", "logs"), "max volume count")
	p.finding(doctor.AttachLimit, doctor.Safe)
}

func TestClaimsInDifferentZones(t *testing.T) {
	p := newPatient(t)
	bind(t, p.Scope, storage(p.Namespace, "data", cluster.ZoneA), storage(p.Namespace, "logs", cluster.ZoneB))
	p.stuck(cluster.Pod("db", "data", "logs"), "node affinity")
	p.finding(doctor.SplitZones, doctor.Safe)
}

func TestPodScheduledWhereItsDiskCannotAttach(t *testing.T) {
	p := newPatient(t)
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

func TestDiskHeldOutsideTheCluster(t *testing.T) {
	p := newPatient(t)
	v := p.data(cluster.ZoneA)
	machine, err := c.Cloud.AddInstance(emulator.InstanceSpec{Name: p.Namespace, Zone: cluster.ZoneA})
	cluster.Must(t, err)
	defer func() { cluster.Must(t, c.Cloud.DeleteInstance(machine)) }()
	cluster.Must(t, c.Cloud.AttachDisk(v.diskID(), machine, "borrowed"))
	p.Create(cluster.Pod("db", "data"))
	p.finding(doctor.HeldByStranger, doctor.Safe)
}

func TestClaimsThatCannotBind(t *testing.T) {
	p := newPatient(t)
	unnamed, orphan := cluster.Claim("unnamed", "", "1Gi"), cluster.Claim("orphan", "disks", "1Gi")
	unnamed.Spec.StorageClassName, orphan.Spec.VolumeName = nil, "absent"
	p.Create(unnamed, orphan, cluster.Claim("empty", "", "1Gi"), cluster.Claim("mistyped", "discs", "1Gi"))
	p.finding(doctor.ClassMissing, doctor.Unaffected, "pvc/mistyped")
	p.finding(doctor.VolumeUnavailable, doctor.Unaffected, "pvc/orphan")

	p.follow(p.finding(doctor.NoDefaultClass, doctor.Unaffected, "pvc/unnamed"))
	p.Await(unnamed, "to get the default class", func() bool { return unnamed.Spec.StorageClassName != nil })
	p.follow(p.finding(doctor.EmptyClass, doctor.Unaffected, "pvc/empty"))
}

func TestSeveralDefaultsNamesTheOneThatKubernetesPicks(t *testing.T) {
	p := newPatient(t)
	for _, name := range []string{"one", "two"} {
		class := cluster.Class(name, nil)
		class.Annotations = map[string]string{"storageclass.kubernetes.io/is-default-class": "true"}
		p.Create(class)
	}
	f := p.finding(doctor.SeveralDefaults, doctor.Unaffected)
	// The API server learns of classes through a cache, so it can lag.
	cluster.Await(t, "a claim to get "+f.Object.Name, func() error {
		claim := cluster.Claim("data", "", "1Gi")
		claim.Spec.StorageClassName = nil
		claim, err := c.Clientset.CoreV1().PersistentVolumeClaims(p.Namespace).Create(t.Context(), claim, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
		cluster.Must(t, err)
		return cluster.Unless(ptr.Deref(claim.Spec.StorageClassName, "") == f.Object.Name, "it gets %v", claim.Spec.StorageClassName)
	})
	p.follow(f)
	p.healthy()
}

func TestClassFindings(t *testing.T) {
	p := newPatient(t)
	mistyped, immediate := cluster.Class("mistyped", map[string]string{"typ": "pd-ssd"}), cluster.Class("immediate", nil)
	immediate.VolumeBindingMode = nil
	turbo := &storagev1.VolumeAttributesClass{ObjectMeta: metav1.ObjectMeta{Name: "turbo"}, DriverName: cluster.DriverName, Parameters: map[string]string{"iops": "many"}}
	for object, code := range map[client.Object]doctor.Code{
		mistyped: doctor.BadParameters, turbo: doctor.BadParameters, immediate: doctor.ImmediateBinding,
		cluster.Class("narrow", map[string]string{"allowed-zones": cluster.ZoneA}): doctor.ZonesHidden,
		cluster.Class("slip", map[string]string{"type": "pd-sdd"}):                 doctor.UnknownDiskType,
	} {
		p.Create(object)
		p.follow(p.finding(code, doctor.Unaffected))
		p.Delete(object)
	}
}

func TestReplicasInOneZone(t *testing.T) {
	p := newPatient(t)
	bind(t, p.Scope, storage(p.Namespace, "data-db-0", cluster.ZoneA), storage(p.Namespace, "data-db-1", cluster.ZoneA))
	set := cluster.StatefulSet("db", "disks", 2)
	p.Create(set)
	p.finding(doctor.ReplicasShareZone, doctor.Unaffected, "statefulset/db")
	p.Delete(set)
}
