//go:build e2e

package plugin_test

import (
	"context"
	"net/http"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/platter-csi/platter/internal/doctor"
	"github.com/platter-csi/platter/pkg/emulator"
	"github.com/platter-csi/platter/test/e2e/cluster"
)

// adviceCases each break something, run what doctor advises, and check that it helped.
var adviceCases = []struct {
	actions []doctor.Action
	run     func(*scene)
}{
	{[]doctor.Action{doctor.ListClasses, doctor.ShowManifest, doctor.SetDefaultClass, doctor.Delete}, unbindablePVCs},
	{[]doctor.Action{doctor.UnsetDefaultClass}, severalDefaults},
	{[]doctor.Action{doctor.AllowZones}, hiddenZones},
	{[]doctor.Action{doctor.RetainPV, doctor.Describe}, terminatingPVC},
	{[]doctor.Action{doctor.ListDisks, doctor.ReservePV}, missingPVC},
	{[]doctor.Action{doctor.ListCloudSnapshots}, goneDisk},
	{[]doctor.Action{doctor.DetachDisk}, diskHeldOutsideTheCluster},
	{[]doctor.Action{doctor.TaintOutOfService}, diskHeldByDeadNode},
	{[]doctor.Action{doctor.ListPodsOnNode, doctor.ListControllers}, attachLimitAndNoDriver},
	{[]doctor.Action{doctor.CheckDrain}, lackOfCPU},
	{[]doctor.Action{doctor.AllowExpansion, doctor.Resize}, fullVolume},
	{[]doctor.Action{doctor.LowerRequest, doctor.RevertAttributesClass}, refusedChanges},
	{[]doctor.Action{doctor.UpdateTemplate}, staleTemplate},
	{[]doctor.Action{doctor.ListNodes, doctor.PlanMove, doctor.PlanEvacuation}, zoneWithoutNode},
	{[]doctor.Action{doctor.Move, doctor.ContinueMove, doctor.FinishMove}, movedOutOfEmptyZone},
	{[]doctor.Action{doctor.AbortMove}, failingMove},
	{[]doctor.Action{doctor.Adopt}, lostPVC},
	{[]doctor.Action{doctor.AdoptDisk}, replacedPVC},
}

func TestEveryAdvisedCommandWorks(t *testing.T) {
	untested := doctor.Actions()
	for _, advice := range adviceCases {
		untested = slices.DeleteFunc(untested, func(a doctor.Action) bool { return slices.Contains(advice.actions, a) })
		t.Run(string(advice.actions[0]), func(t *testing.T) {
			p := newScene(t)
			advice.run(p)
			for _, action := range advice.actions {
				if !slices.Contains(p.followed, action) {
					t.Errorf("%s was not run, only %s", action, p.followed)
				}
			}
		})
	}
	if len(untested) > 0 {
		t.Errorf("doctor can advise %s, which no case runs", untested)
	}
}

// try runs a finding's command as pasted into a shell, and answers yes. blanks are pairs of a word and its replacement.
func (p *scene) try(f doctor.Finding, blanks ...string) result {
	p.followed = append(p.followed, f.Next.Action)
	command := strings.NewReplacer(blanks...).Replace(f.Next.Command)
	if strings.HasPrefix(command, "gcloud ") {
		return gcloud(p.t, command)
	}
	ctx, cancel := context.WithTimeout(p.t.Context(), 4*time.Minute)
	defer cancel()
	cmd := exec.CommandContext(ctx, "sh", "-c", "exec "+command)
	cmd.Stdin = strings.NewReader("y\n")
	return run(p.t, cmd)
}

// follow is try for a command that should succeed.
func (p *scene) follow(f doctor.Finding, blanks ...string) {
	p.t.Helper()
	r := p.try(f, blanks...)
	if r.code != 0 {
		p.t.Fatalf("%s exited with %d:\n%s%s", f.Next.Command, r.code, r.stdout, r.stderr)
	}
}

// shows runs a command that only reads, and checks that it shows what the advice is about.
func (p *scene) shows(f doctor.Finding, text string) {
	p.t.Helper()
	if r := p.try(f); r.code > 1 || !strings.Contains(r.stdout, text) {
		p.t.Fatalf("%s exited with %d, and should show %q:\n%s%s", f.Next.Command, r.code, text, r.stdout, r.stderr)
	}
}

func unbindablePVCs(p *scene) {
	unnamed, orphan := cluster.Claim("unnamed", "", "1Gi"), cluster.Claim("orphan", "disks", "1Gi")
	unnamed.Spec.StorageClassName, orphan.Spec.VolumeName = nil, "absent"
	empty := cluster.Claim("empty", "", "1Gi")
	p.Create(unnamed, orphan, empty, cluster.Claim("mistyped", "discs", "1Gi"))
	p.shows(p.finding(doctor.ClassMissing, doctor.Unaffected, "pvc/mistyped"), "disks")
	p.shows(p.finding(doctor.VolumeUnavailable, doctor.Unaffected, "pvc/orphan"), "volumeName: absent")
	p.follow(p.finding(doctor.NoDefaultClass, doctor.Unaffected, "pvc/unnamed"))
	p.Await(unnamed, "to get the default class", func() bool { return unnamed.Spec.StorageClassName != nil })
	p.follow(p.finding(doctor.EmptyClass, doctor.Unaffected, "pvc/empty"))
	p.AwaitGone(empty)
}

func severalDefaults(p *scene) {
	for _, name := range []string{"one", "two"} {
		class := cluster.Class(name, nil)
		class.Annotations = map[string]string{"storageclass.kubernetes.io/is-default-class": "true"}
		p.Create(class, cluster.Claim(name, name, "1Gi"))
	}
	f := p.finding(doctor.SeveralDefaults, doctor.Unaffected)
	// The API server learns of classes through a cache, so it can lag.
	cluster.Await(p.t, "a PVC to get "+f.Object.Name, func() error {
		pvc := cluster.Claim("data", "", "1Gi")
		pvc.Spec.StorageClassName = nil
		dryRun := metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}}
		pvc, err := c.Clientset.CoreV1().PersistentVolumeClaims(p.Namespace).Create(p.t.Context(), pvc, dryRun)
		cluster.Must(p.t, err)
		got := ptr.Deref(pvc.Spec.StorageClassName, "")
		return cluster.Unless(got == f.Object.Name, "it gets %q", got)
	})
	p.follow(f)
	p.healthy()
}

func hiddenZones(p *scene) {
	p.Create(cluster.Class("narrow", map[string]string{"allowed-zones": cluster.ZoneA + "," + cluster.ZoneC}),
		cluster.Claim("data", "narrow", "1Gi"))
	p.follow(p.finding(doctor.ZonesHidden, doctor.Unaffected))
	p.healthy()
}

func terminatingPVC(p *scene) {
	v := storage(p.Namespace, "data", cluster.ZoneA)
	v.volume.Spec.PersistentVolumeReclaimPolicy = corev1.PersistentVolumeReclaimDelete
	bind(p.t, p.Scope, v)
	pod := cluster.Pod("db", "data")
	p.Create(pod)
	p.scheduled(pod)
	cluster.Must(p.t, c.Client.Delete(p.t.Context(), v.claim))
	p.follow(p.finding(doctor.ClaimTerminating, doctor.AtRisk, "pod/db"))
	p.shows(p.finding(doctor.ClaimTerminating, doctor.Safe, "pod/db"), "Terminating")
}

func missingPVC(p *scene) {
	v := p.data(cluster.ZoneA)
	p.stuck(cluster.Pod("other", "never-made"), "not found")
	p.shows(p.finding(doctor.ClaimMissing, doctor.Unverified), v.disk.Name)
	p.Delete(v.claim)
	p.stuck(cluster.Pod("db", "data"), "not found")
	p.Await(v.volume, "to be released", func() bool { return v.volume.Status.Phase == corev1.VolumeReleased })
	p.follow(p.finding(doctor.ClaimMissing, doctor.Safe, "pod/db"))
	p.Create(cluster.Claim("data", "disks", "10Gi"))
	if got := p.AwaitBound("data"); got.Name != v.volume.Name {
		p.t.Errorf("the new PVC got %s, want its old PV", got.Name)
	}
}

func goneDisk(p *scene) {
	v := p.data(cluster.ZoneA)
	callCloud(p.t, http.MethodPost, "projects/"+emulator.DefaultProject+"/global/snapshots",
		`{"name": "last-night", "sourceDisk": "`+v.diskID()+`"}`)
	cluster.Await(p.t, "the disk to be deleted", func() error { return c.Cloud.DeleteDisk(v.diskID()) })
	p.shows(p.finding(doctor.DiskGone, doctor.Lost), "last-night")
}

func diskHeldOutsideTheCluster(p *scene) {
	v := p.data(cluster.ZoneA)
	machine, err := c.Cloud.AddInstance(emulator.InstanceSpec{Name: p.Namespace, Zone: cluster.ZoneA})
	cluster.Must(p.t, err)
	defer func() { cluster.Must(p.t, c.Cloud.DeleteInstance(machine)) }()
	cluster.Must(p.t, c.Cloud.AttachDisk(v.diskID(), machine, "borrowed"))
	p.Create(cluster.Pod("db", "data"))
	p.follow(p.finding(doctor.HeldByStranger, doctor.Safe))
	p.healthy()
}

// The live tests show that the taint frees the disk.
func diskHeldByDeadNode(p *scene) {
	v := p.data(cluster.ZoneA)
	attachment := &storagev1.VolumeAttachment{
		ObjectMeta: metav1.ObjectMeta{Name: p.Namespace},
		Spec: storagev1.VolumeAttachmentSpec{
			Attacher: cluster.DriverName, NodeName: "a",
			Source: storagev1.VolumeAttachmentSource{PersistentVolumeName: &v.volume.Name},
		},
	}
	p.Create(attachment)
	attachment.Status.Attached, p.a.Status.Conditions[0].Status = true, corev1.ConditionUnknown
	cluster.Must(p.t, c.Client.Status().Update(p.t.Context(), attachment))
	p.a.ResourceVersion = ""
	cluster.Must(p.t, c.Client.Status().Update(p.t.Context(), p.a))
	p.follow(p.finding(doctor.HeldByDeadNode, doctor.Safe))
	p.shows(p.finding(doctor.HeldByDeadNode, doctor.Safe), attachment.Name)
}

func attachLimitAndNoDriver(p *scene) {
	record := attachLimit("a", 1)
	p.Create(record)
	bind(p.t, p.Scope, storage(p.Namespace, "data", cluster.ZoneA), storage(p.Namespace, "logs", cluster.ZoneA))
	first := cluster.Pod("first", "data")
	p.Create(first)
	p.scheduled(first)
	p.stuck(cluster.Pod("db", "logs"), "max volume count")
	p.shows(p.finding(doctor.AttachLimit, doctor.Safe), "first")
	p.Update(record, func() { record.Spec.Drivers = nil })
	p.follow(p.finding(doctor.DriverMissing, doctor.Unaffected))
}

func lackOfCPU(p *scene) {
	p.data(cluster.ZoneA)
	hog, pod := cluster.OnNode("a", cluster.Pod("hog")), cluster.Pod("db", "data")
	for _, each := range []*corev1.Pod{hog, pod} {
		each.Spec.Containers[0].Resources.Requests = corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("3")}
	}
	p.Create(hog)
	p.scheduled(hog)
	// The scheduler's message blames the volume too, for the node in the other zone.
	p.stuck(pod, "Insufficient cpu")
	p.shows(p.finding(doctor.NotStorage, doctor.Unaffected), "needs a new node")
}

// The live tests show that the resize ends the finding.
func fullVolume(p *scene) {
	class := cluster.Class("disks", nil)
	p.Update(class, func() { class.AllowVolumeExpansion = nil })
	v := p.runsWithVolume(100)
	p.follow(p.finding(doctor.VolumeFull, doctor.Safe))
	f := p.finding(doctor.VolumeFull, doctor.Safe)
	// The API server learns of the changed class through a cache.
	cluster.Await(p.t, "the resize to be accepted", func() error {
		r := p.try(f, " --to ", " --wait=false --to ")
		return cluster.Unless(r.code == 0, "%s", r.stderr)
	})
	if p.Get(v.claim); v.claim.Spec.Resources.Requests.Storage().String() != "15Gi" {
		p.t.Errorf("the PVC asks for %s", v.claim.Spec.Resources.Requests.Storage())
	}
}

func refusedChanges(p *scene) {
	pvc := p.data(cluster.ZoneA).claim
	p.Update(pvc, func() { pvc.Spec.Resources.Requests[corev1.ResourceStorage] = resource.MustParse("100Ti") })
	p.setStatus(pvc, func(status *corev1.PersistentVolumeClaimStatus) {
		status.AllocatedResources = pvc.Spec.Resources.Requests
		status.AllocatedResourceStatuses = map[corev1.ResourceName]corev1.ClaimResourceStatus{
			corev1.ResourceStorage: corev1.PersistentVolumeClaimControllerResizeInfeasible,
		}
	})
	p.follow(p.finding(doctor.ResizeStuck, doctor.Safe), "SIZE", "100Gi")
	p.healthy()

	p.Update(pvc, func() { pvc.Spec.VolumeAttributesClassName = new("absent") })
	p.setStatus(pvc, func(status *corev1.PersistentVolumeClaimStatus) {
		status.ModifyVolumeStatus = &corev1.ModifyVolumeStatus{
			TargetVolumeAttributesClassName: "absent", Status: corev1.PersistentVolumeClaimModifyVolumePending,
		}
	})
	p.follow(p.finding(doctor.ModifyStuck, doctor.Safe))
	p.healthy()
}

func staleTemplate(p *scene) {
	bind(p.t, p.Scope, storage(p.Namespace, "data-db-0", cluster.ZoneA))
	set := cluster.StatefulSet("db", "old-class", 1)
	p.Create(set)
	p.Await(set, "to have its pod", func() bool { return set.Status.Replicas == 1 })
	p.follow(p.finding(doctor.TemplateDiffers, doctor.Unaffected))
	p.healthy()
}

func zoneWithoutNode(p *scene) {
	p.data(cluster.ZoneC)
	pod := cluster.Pod("db", "data")
	p.stuck(pod, "node affinity")
	p.shows(p.finding(doctor.NoNodeFits, doctor.Safe), cluster.ZoneA)

	c.Cloud.SetLocation(cluster.ZoneC, emulator.Unreachable)
	defer c.Cloud.SetLocation(cluster.ZoneC, emulator.Up)
	p.shows(p.finding(doctor.NoNodeFits, doctor.Unverified), "backup")
	c.Cloud.SetLocation(cluster.ZoneC, emulator.Up)

	// Now that the class forbids every other zone, no move is advised.
	class := cluster.Class("disks", nil)
	p.Update(class, func() {
		class.AllowedTopologies = []corev1.TopologySelectorTerm{{
			MatchLabelExpressions: []corev1.TopologySelectorLabelRequirement{
				{Key: cluster.ZoneKey, Values: []string{cluster.ZoneC}},
			},
		}}
	})
	p.shows(p.finding(doctor.NoNodeFits, doctor.Safe), "n2-")
	p.Create(node("c", cluster.ZoneC))
	p.scheduled(pod)
	p.healthy()
}

func movedOutOfEmptyZone(p *scene) {
	p.startRecovery()
	v := storage(p.Namespace, "data", cluster.ZoneC)
	v.claim.Labels = map[string]string{"kustomize.toolkit.fluxcd.io/name": "shop"}
	bind(p.t, p.Scope, v)
	p.Update(p.a, func() { p.a.Spec.Unschedulable = true }) // as after an evacuation
	p.try(p.finding(doctor.NoNodeFits, doctor.Safe))        // it ends when it needs Flux paused
	p.follow(p.finding(doctor.MoveStuck, doctor.Unaffected))
	p.follow(p.finding(doctor.MoveNotFinished, doctor.Unaffected))
	handle := p.AwaitBound("data").Spec.CSI.VolumeHandle
	defer func() { cluster.Must(p.t, c.Cloud.DeleteDisk(handle)) }()
	if !strings.Contains(handle, cluster.ZoneB) {
		p.t.Errorf("the PVC is on %s", handle)
	}
	p.healthy()
}

func failingMove(p *scene) {
	p.startRecovery()
	v := p.data(cluster.ZoneA)
	c.Cloud.SetLocation(cluster.ZoneB, emulator.Unreachable)
	defer c.Cloud.SetLocation(cluster.ZoneB, emulator.Up)
	platter(p.t, "move", "pvc/data", "-n", p.Namespace, "--to-zone", cluster.ZoneB, "--yes", "--wait=false")
	f := p.finding(doctor.MoveStuck, doctor.Unaffected)
	c.Cloud.SetFaults(func(call emulator.Call) (fault emulator.Fault) {
		if call.Method == "disks.insert" {
			fault.Refuse = emulator.ErrBackend
		}
		return fault
	})
	defer c.Cloud.SetFaults(nil)
	c.Cloud.SetLocation(cluster.ZoneB, emulator.Up)
	p.follow(f)
	if got := p.AwaitBound("data"); got.Name != v.volume.Name {
		p.t.Errorf("the PVC is on %s", got.Name)
	}
	p.healthy()
}

func lostPVC(p *scene) {
	v := p.data(cluster.ZoneA)
	cluster.Must(p.t, c.Client.Delete(p.t.Context(), v.volume))
	p.Update(v.volume, func() { v.volume.Finalizers = nil })
	p.follow(p.finding(doctor.ClaimLost, doctor.Safe))
	p.healthy()
}

func replacedPVC(p *scene) {
	p.startRecovery()
	old := storage(p.Namespace, "data-db-0", cluster.ZoneA)
	bind(p.t, p.Scope, old)
	p.Delete(old.claim)
	set := cluster.StatefulSet("db", "disks", 1)
	set.Spec.VolumeClaimTemplates[0].Spec.Resources = old.claim.Spec.Resources
	p.Create(set)
	f := p.finding(doctor.ClaimReplaced, doctor.Safe)
	if !strings.Contains(f.Cause, old.disk.Name) {
		p.t.Errorf("the old disk is not named: %s", f.Cause)
	}
	p.follow(f, " --disk ", " --wait=false --disk ") // without a kubelet, the pod never gets ready
	pvc := &corev1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{Name: old.claim.Name}}
	p.Await(pvc, "to be on its old PV", func() bool {
		return pvc.Status.Phase == corev1.ClaimBound && pvc.Spec.VolumeName == old.volume.Name
	})
}
