//go:build e2e

package controlplane_test

import (
	"os"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"github.com/platter-csi/platter/api/v1alpha1"
	"github.com/platter-csi/platter/pkg/emulator"
	"github.com/platter-csi/platter/test/e2e/cluster"
)

func TestMove(t *testing.T) {
	together(t, map[string]func(*testing.T){
		"waits for a disruption budget":                        waitsForBudget,
		"deletes no claim if the budget closes at the last":    budgetClosesLate,
		"waits for the region's quota":                         waitsForQuota,
		"stops nothing if the claim may not be deleted":        waitsForAdmission,
		"waits to be told that an operator is paused":          waitsForOperator,
		"changes nothing without consent":                      needsConsent,
		"copies again if the old disk was attached meanwhile":  copiesAgain,
		"takes no last snapshot of an attached disk":           waitsForCloudDetach,
		"does not bring back a claim that its owner deleted":   respectsDeletion,
		"deletes nothing if the claim was made on another":     stopsAtForeignClaim,
		"takes an in-tree volume":                              movesInTreeVolume,
		"outlasts a failed snapshot":                           outlastsFailedSnapshot,
		"evacuates running and stranded pods one at a time":    evacuates,
		"reaches no other namespace through spec or journal":   staysInNamespace,
		"lets its namespace be deleted":                        yieldsToNamespaceDeletion,
		"leaves the new volume the policy that it is given":    keepsLaterPolicy,
		"lets the new disk be adopted if its volume is lost":   outlivesNewVolume,
		"finish frees a claim that a declined abort had taken": finishFreesClaim,
		"abort demands discard-writes once a disk is attached": abortDemandsDiscard,
		"abort yields to an attach that races it":              abortYieldsToLateAttach,
		"abort needs nothing from a zone that is out of stock": abortsDuringStockOut,
		"abort removes a disk that appears late":               abortSweepsLateDisk,
		"abort copes with a changed attributes class":          abortsWithAttributesClass,
		"finish keeps the old disk if the new one is gone":     finishNeedsNewDisk,
		"finish keeps a disk that another volume names":        finishSparesSharedDisk,
		"finish keeps a retained disk":                         finishKeepsRetained,
		"deleting it gives up neither disk":                    deletionAwaitsOutcome,
	})
}

func (w *workload) finish(move *v1alpha1.VolumeMove) {
	w.t.Helper()
	w.await(move, v1alpha1.Moved, "")
	w.Update(move, func() { move.Spec.Outcome = v1alpha1.Finish })
	w.await(move, v1alpha1.Finished, "")
}

func (w *workload) closeBudget() *policyv1.PodDisruptionBudget {
	budget := &policyv1.PodDisruptionBudget{
		ObjectMeta: metav1.ObjectMeta{Name: "db"},
		Spec:       policyv1.PodDisruptionBudgetSpec{Selector: w.set.Spec.Selector, MaxUnavailable: new(intstr.FromInt32(0))},
	}
	w.Create(budget)
	w.Await(budget, "to be counted", func() bool { return budget.Status.ObservedGeneration > 0 })
	return budget
}

// pauseAt holds back the first of the controller's writes in this namespace that has all the words, while the test does something.
func (w *workload) pauseAt(words ...string) (whilePaused func(func())) {
	reached, resume := make(chan struct{}), make(chan struct{})
	before(func() {
		close(reached)
		select {
		case <-resume:
		case <-w.t.Context().Done():
		}
	}, append(words, "/namespaces/"+w.Namespace+"/")...)
	return func(do func()) {
		w.t.Helper()
		select {
		case <-reached:
		case <-time.After(4 * time.Minute):
			w.t.Fatalf("the controller made no write with %q", words)
		}
		do()
		close(resume)
	}
}

func waitsForBudget(t *testing.T) {
	w := running(t)
	pod, budget, move := w.AwaitRunning("db-0"), w.closeBudget(), w.moveToB()
	w.await(move, v1alpha1.Preparing, "disruption budget")
	w.wantUntouched(pod)
	if n := len(w.snapshots()); n != 1 {
		t.Errorf("there are %d snapshots while the pod runs, want the warm one", n)
	}
	w.Delete(budget)
	w.finish(move)
	w.wantClean(cluster.ZoneB)
}

func budgetClosesLate(t *testing.T) {
	w := running(t)
	pod, paused, move := w.AwaitRunning("db-0"), w.pauseAt(`"phase":"Stopping"`), w.moveToB()
	paused(func() { w.closeBudget() })
	w.await(move, v1alpha1.Stopping, "disruption budget")
	w.wantPlatter(true, "Aborted", "move", "abort", "pvc/"+dataClaim)
	w.wantUntouched(pod)
	w.wantClean(cluster.ZoneA)
}

func waitsForAdmission(t *testing.T) {
	w := running(t)
	policy := &admissionv1.ValidatingAdmissionPolicy{ObjectMeta: metav1.ObjectMeta{Name: w.Namespace}}
	cluster.Must(t, yaml.UnmarshalStrict([]byte(`
matchConstraints: {resourceRules: [{apiGroups: [""], apiVersions: [v1], operations: [DELETE], resources: [persistentvolumeclaims]}]}
validations: [{expression: "request.namespace != '`+w.Namespace+`'", message: claims are precious}]`), &policy.Spec))
	binding := &admissionv1.ValidatingAdmissionPolicyBinding{
		ObjectMeta: policy.ObjectMeta,
		Spec:       admissionv1.ValidatingAdmissionPolicyBindingSpec{PolicyName: policy.Name, ValidationActions: []admissionv1.ValidationAction{admissionv1.Deny}},
	}
	w.Create(policy, binding)
	cluster.Await(t, "the policy to apply", func() error {
		return cluster.Unless(c.Client.Delete(t.Context(), w.claim(dataClaim), client.DryRunAll) != nil, "the claim can be deleted")
	})
	pod, move := w.AwaitRunning("db-0"), w.moveToB()
	w.await(move, v1alpha1.Preparing, "claims are precious")
	w.wantUntouched(pod)
}

func waitsForQuota(t *testing.T) {
	w := define(t, c.Scope(t), 1)
	w.addClaimTemplate("logs")
	w.run()
	// Each disk grows to the type's least size, 4 GiB, so either alone would fit.
	gce.SetQuota(emulator.DefaultRegion, "HDB_TOTAL_GB", 7)
	pod, class := w.AwaitRunning("db-0"), cluster.Class("hyperdisk", map[string]string{"type": "hyperdisk-balanced"})
	move := &v1alpha1.VolumeMove{ObjectMeta: metav1.ObjectMeta{Name: "move"}, Spec: v1alpha1.VolumeMoveSpec{Claims: []string{dataClaim, "logs-db-0"}, ToClass: class.Name}}
	w.Create(class, move)
	w.await(move, v1alpha1.Preparing, "has quota for 7 GiB more of hyperdisk-balanced, and the move needs 8")
	w.wantUntouched(pod)
	gce.SetQuota(emulator.DefaultRegion, "HDB_TOTAL_GB", 100)
	w.finish(move)
	w.wantClean(cluster.ZoneA)
}

func waitsForOperator(t *testing.T) {
	w := define(t, c.Scope(t), 1)
	owner := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "postgres"}}
	w.Create(owner)
	w.set.OwnerReferences = []metav1.OwnerReference{{APIVersion: "v1", Kind: "ConfigMap", Name: owner.Name, UID: owner.UID}}
	pod := w.run().AwaitRunning("db-0")
	w.wantPlatter(false, "pause what runs ConfigMap postgres", "move", "pvc/"+dataClaim, "--to-zone", cluster.ZoneB)
	w.wantUntouched(pod)
	w.wantPlatter(true, "Resume what you paused", "move", "continue", "pvc/"+dataClaim)
	w.wantPlatter(true, "pause once more", "move", "abort", "pvc/"+dataClaim, "--dry-run")
	w.wantPlatter(true, "Finished", "move", "finish", "pvc/"+dataClaim)
	w.wantClean(cluster.ZoneB)
}

func needsConsent(t *testing.T) {
	w := running(t)
	args := []string{"move", "PVC/" + dataClaim, "--to-zone", " US-Central1-B "}
	w.wantPlatter(true, "us-central1-b pd-balanced", append(args, "--dry-run")...)
	w.wantPlatter(true, "moves to us-central1-b", "evacuate", "--zone", cluster.ZoneA, "--dry-run")
	for _, answer := range []string{"n\n", "\n", ""} {
		if out, err := w.platter(answer, args...); err == nil || !strings.Contains(out, "nothing was changed") {
			t.Errorf("answer %q: got %v: %s", answer, err, out)
		}
	}
	w.wantPlatter(false, "no node in us-central1-c", "move", "pvc/"+dataClaim, "--to-zone", cluster.ZoneC)
	w.wantPlatter(false, "matches no open move", "move", "finish", "pvc/"+dataClaim)
	var moves v1alpha1.VolumeMoveList
	if err := c.Client.List(t.Context(), &moves, client.InNamespace(w.Namespace)); err != nil || len(moves.Items) > 0 {
		t.Errorf("got moves %v and error %v", moves.Items, err)
	}
}

func copiesAgain(t *testing.T) {
	w := running(t)
	paused, move := w.pauseAt(`"phase":"Switching"`), w.moveToB()
	paused(func() {
		cluster.Must(t, gce.AttachDisk(w.oldDisk(), instanceOf(cluster.NodeA1, cluster.ZoneA), "by-hand-"+w.Namespace))
		w.write(dataClaim, w.oldDisk())
		cluster.Must(t, gce.DetachDisk(w.oldDisk()))
	})
	w.finish(move)
	w.wantClean(cluster.ZoneB)
}

func waitsForCloudDetach(t *testing.T) {
	w := running(t)
	paused, move := w.pauseAt(`"phase":"Copying"`), w.moveToB()
	paused(func() {
		cluster.Must(t, gce.AttachDisk(w.oldDisk(), instanceOf(cluster.NodeA1, cluster.ZoneA), "by-hand-"+w.Namespace))
	})
	w.await(move, v1alpha1.Copying, "still attached")
	w.write(dataClaim, w.oldDisk())
	cluster.Must(t, gce.DetachDisk(w.oldDisk()))
	w.finish(move)
	w.wantClean(cluster.ZoneB)
}

func respectsDeletion(t *testing.T) {
	w := running(t)
	w.closeBudget()
	move := w.moveToB()
	w.await(move, v1alpha1.Preparing, "disruption budget")
	w.Delete(w.set, w.claim(dataClaim))
	w.await(move, v1alpha1.Aborted, dataClaim)
	volume := w.volumes[dataClaim]
	w.Await(volume, "to be left to its policy", func() bool {
		return volume.Status.Phase == corev1.VolumeReleased && volume.Spec.PersistentVolumeReclaimPolicy == corev1.PersistentVolumeReclaimDelete
	})
}

func stopsAtForeignClaim(t *testing.T) {
	w := running(t)
	w.scale(0)
	paused, move := w.pauseAt(`"phase":"Switching"`), w.moveToB()
	paused(func() {
		claim := w.claim(dataClaim)
		w.Update(claim, func() { claim.Finalizers = nil })
		stranger := cluster.Claim(dataClaim, w.class.Name, "1Gi")
		stranger.Spec.VolumeName = "elsewhere"
		w.Create(stranger)
	})
	w.await(move, v1alpha1.Switching, "someone has made claim")
	if n := len(w.disks()); n != 2 {
		t.Fatalf("%d disks are left, want both", n)
	}
	w.Delete(w.claim(dataClaim))
	w.finish(move)
	w.scale(1)
	w.wantClean(cluster.ZoneB)
}

func movesInTreeVolume(t *testing.T) {
	w := define(t, c.Scope(t), 1)
	w.class.Provisioner = "kubernetes.io/gce-pd"
	w.tweak = func(volume *corev1.PersistentVolume) {
		volume.Labels = map[string]string{corev1.LabelTopologyZone: cluster.ZoneA}
		volume.Spec.CSI, volume.Spec.GCEPersistentDisk = nil, &corev1.GCEPersistentDiskVolumeSource{PDName: "kubernetes-dynamic-" + volume.Name, FSType: "xfs"}
	}
	w.run().finish(w.moveToB())
	w.wantClean(cluster.ZoneB)
	if fsType := w.AwaitBound(dataClaim).Spec.CSI.FSType; fsType != "xfs" {
		t.Errorf("the filesystem is %q", fsType)
	}
}

// moveWithFault begins a move whose calls of this method, for the new disk or its snapshots, meet a fault.
func (w *workload) moveWithFault(method string, fault emulator.Fault) (move *v1alpha1.VolumeMove, heal func()) {
	paused := w.pauseAt(`"snapshots":`)
	move = w.moveToB()
	paused(func() {
		w.Get(move)
		heal = inject(w.t, method+" .*"+move.Status.Volumes[0].Target.Volume, fault)
	})
	return move, heal
}

func outlastsFailedSnapshot(t *testing.T) {
	w := running(t)
	pod := w.AwaitRunning("db-0")
	move, heal := w.moveWithFault(`(snapshots\.insert|disks\.createSnapshot)`, emulator.Fault{LeaveFailed: true})
	w.await(move, v1alpha1.Preparing, "snapshot disk")
	w.wantUntouched(pod)
	heal()
	w.finish(move)
	w.wantClean(cluster.ZoneB)
}

func evacuates(t *testing.T) {
	w := define(t, c.Scope(t), 3)
	w.addClaimTemplate("logs")
	w.run()
	// From now on the set's pods may run only in ZoneB, which strands the one that restarts.
	w.Update(w.set, func() {
		w.set.Spec.UpdateStrategy = appsv1.StatefulSetUpdateStrategy{Type: appsv1.OnDeleteStatefulSetStrategyType}
		w.set.Spec.Template.Spec.NodeSelector = map[string]string{cluster.ZoneKey: cluster.ZoneB}
	})
	w.Await(w.set, "to be seen", func() bool { return w.set.Status.ObservedGeneration == w.set.Generation })
	w.Delete(cluster.Pod("db-2"))
	w.AwaitEvent("db-2", "nodes are available")
	out, err := w.platter("", "evacuate", "--zone", cluster.ZoneA, "--yes")
	if err != nil || !strings.Contains(out, "Created 3 VolumeMoves") || !strings.Contains(out, "Moved 3 of 3 replicas") {
		t.Fatalf("got %v:\n%s", err, out)
	}
	for _, pod := range []string{"db-0", "db-1", "db-2"} {
		w.AwaitRunning(pod)
		w.wantPlatter(true, "Finished", "move", "finish", "pvc/logs-"+pod)
	}
	w.wantClean(cluster.ZoneB)
}

func staysInNamespace(t *testing.T) {
	other, own := running(t), running(t)
	own.Create(&rbacv1.RoleBinding{
		ObjectMeta: metav1.ObjectMeta{Name: "mover"},
		RoleRef:    rbacv1.RoleRef{Kind: "ClusterRole", Name: "platter-mover"}, Subjects: []rbacv1.Subject{{Kind: "User", Name: "tenant"}},
	})
	cluster.Await(t, "the role to apply", func() error {
		out, err := own.platter("", "move", "pvc/"+dataClaim, "--to-zone", cluster.ZoneB, "--yes", "--as", "tenant")
		return cluster.Unless(err == nil, "%v: %s", err, out)
	})
	var moves v1alpha1.VolumeMoveList
	cluster.Must(t, c.Client.List(t.Context(), &moves, client.InNamespace(own.Namespace)))
	move, config := &moves.Items[0], rest.CopyConfig(c.Config)
	config.Impersonate.UserName = "tenant"
	tenant, err := client.New(config, client.Options{Scheme: c.Client.Scheme()})
	cluster.Must(t, err)

	edited := move.DeepCopy()
	edited.Spec.Claims = []string{other.Namespace + "/" + dataClaim}
	if err := tenant.Update(t.Context(), edited); !apierrors.IsInvalid(err) {
		t.Errorf("a claim of another namespace: got %v", err)
	}
	move.Status.Volumes[0].Source.Volume = other.volumes[dataClaim].Name
	if err := tenant.Status().Update(t.Context(), move.DeepCopy()); !apierrors.IsForbidden(err) {
		t.Errorf("an edit of the journal: got %v", err)
	}
	// Even with a role that covers the status, the journal leads nowhere else.
	cluster.Must(t, c.Client.Status().Update(t.Context(), move))
	pod := other.AwaitRunning("db-0")
	own.Update(move, func() { move.Spec.Outcome, move.Spec.DiscardWrites = v1alpha1.Abort, true })
	own.await(move, v1alpha1.Moved, "does not agree with the cluster")
	other.wantUntouched(pod)
	other.wantClean(cluster.ZoneA)
}

// The API server drops what the definition lacks, and a move would then lose part of its journal.
func TestDefinitionKeepsEveryFieldAndFixesTheDestination(t *testing.T) {
	stored, err := os.ReadFile("../../../../api/v1alpha1/testdata/stored.yaml")
	cluster.Must(t, err)
	var want v1alpha1.VolumeMove
	cluster.Must(t, yaml.UnmarshalStrict(stored, &want))
	move := want.DeepCopy()
	c.Scope(t).Create(move)
	move.Status = want.DeepCopy().Status
	cluster.Must(t, c.Client.Status().Update(t.Context(), move))
	if diff := cmp.Diff(want.Spec, move.Spec) + cmp.Diff(want.Status, move.Status); diff != "" {
		t.Error(diff)
	}
	for _, change := range []string{`"claims":["other"]`, `"toZone":"us-central1-c"`, `"toClass":null`} {
		if err := c.Client.Patch(t.Context(), move, client.RawPatch(types.MergePatchType, []byte(`{"spec":{`+change+`}}`))); !apierrors.IsInvalid(err) {
			t.Errorf("%s: got %v", change, err)
		}
	}
}
