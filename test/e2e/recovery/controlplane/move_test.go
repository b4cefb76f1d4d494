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
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"github.com/platter-csi/platter/api/v1alpha1"
	"github.com/platter-csi/platter/test/e2e/cluster"
)

// TestMove has the cases that depend on a real API server or on Kubernetes's controllers. test/moves has the rest.
func TestMove(t *testing.T) {
	together(t, map[string]func(*testing.T){
		"waits for a disruption budget":                        waitsForBudget,
		"deletes no claim if the budget closes at the last":    budgetClosesLate,
		"stops nothing if the claim may not be deleted":        waitsForAdmission,
		"stops nothing if the claim may not be created":        waitsForCreation,
		"stops nothing if the pod may not be created":          refusesForPodSecurity,
		"lets its namespace be deleted":                        yieldsToNamespaceDeletion,
		"changes nothing without consent":                      needsConsent,
		"takes an in-tree volume":                              movesInTreeVolume,
		"evacuates running and stranded pods one at a time":    evacuates,
		"reaches no other namespace through spec or journal":   staysInNamespace,
		"lets the new disk be adopted if its volume is lost":   outlivesNewVolume,
		"finish frees a claim that a declined abort had taken": finishFreesClaim,
		"abort yields to an attach that races it":              abortYieldsToLateAttach,
		"abort copes with a changed attributes class":          abortsWithAttributesClass,
		"finish keeps the old disk if the new one is gone":     finishNeedsNewDisk,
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

// pauseAt holds back the first of the controller's writes in this namespace that
// has all the words, while the test does something.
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
	w.await(move, v1alpha1.Preparing, "PodDisruptionBudget")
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
	w.await(move, v1alpha1.Stopping, "PodDisruptionBudget")
	w.wantPlatter(true, "Aborted", "move", "abort", "pvc/"+dataClaim)
	w.wantUntouched(pod)
	w.wantClean(cluster.ZoneA)
}

func waitsForAdmission(t *testing.T) {
	w := running(t)
	w.wantWaitFor("DELETE", func() error { return c.Client.Delete(t.Context(), w.claim(dataClaim), client.DryRunAll) })
}

// The quota is full too, which must neither hide the policy nor hold up the move once that is gone.
func waitsForCreation(t *testing.T) {
	w := running(t)
	quota := &corev1.ResourceQuota{ObjectMeta: metav1.ObjectMeta{Name: "full"}, Spec: corev1.ResourceQuotaSpec{
		Hard: corev1.ResourceList{corev1.ResourcePersistentVolumeClaims: resource.MustParse("1")},
	}}
	w.Create(quota)
	w.Await(quota, "to be counted", func() bool { return len(quota.Status.Used) > 0 })
	w.wantWaitFor("CREATE", func() error {
		claim := cluster.Claim("other", w.class.Name, "1Gi")
		claim.Namespace = w.Namespace
		return c.Client.Create(t.Context(), claim, client.DryRunAll)
	})
}

func refusesForPodSecurity(t *testing.T) {
	w := running(t)
	namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: w.Namespace}}
	w.Update(namespace, func() { namespace.Labels["pod-security.kubernetes.io/enforce"] = "restricted" })
	args := []string{"move", "pvc/" + dataClaim, "--to-zone", cluster.ZoneB, "--dry-run"}
	cluster.Await(t, "the policy to apply", func() error {
		out, err := w.platter("", args...)
		return cluster.Unless(err != nil && strings.Contains(out, "violates PodSecurity"), "the plugin says %s", out)
	})
}

// wantWaitFor checks that a move waits for as long as an admission policy forbids an operation on PVCs.
func (w *workload) wantWaitFor(operation string, try func() error) {
	t := w.t
	policy := &admissionv1.ValidatingAdmissionPolicy{ObjectMeta: metav1.ObjectMeta{Name: w.Namespace}}
	cluster.Must(t, yaml.UnmarshalStrict([]byte(`
matchConstraints:
  resourceRules:
  - {apiGroups: [""], apiVersions: [v1], operations: [`+operation+`], resources: [persistentvolumeclaims]}
validations: [{expression: "request.namespace != '`+w.Namespace+`'", message: claims are precious}]`), &policy.Spec))
	binding := &admissionv1.ValidatingAdmissionPolicyBinding{
		ObjectMeta: policy.ObjectMeta,
		Spec: admissionv1.ValidatingAdmissionPolicyBindingSpec{
			PolicyName: policy.Name, ValidationActions: []admissionv1.ValidationAction{admissionv1.Deny},
		},
	}
	w.Create(policy, binding)
	cluster.Await(t, "the policy to apply", func() error {
		err := try()
		return cluster.Unless(err != nil && strings.Contains(err.Error(), "precious"), "got %v", err)
	})
	pod, move := w.AwaitRunning("db-0"), w.moveToB()
	w.await(move, v1alpha1.Preparing, "claims are precious")
	w.wantUntouched(pod)
	w.Delete(binding)
	w.finish(move)
	w.wantClean(cluster.ZoneB)
}

func needsConsent(t *testing.T) {
	w := running(t)
	args := []string{"move", "PVC/" + dataClaim, "--to-zone", " US-Central1-B "}
	w.wantPlatter(true, "us-central1-a   us-central1-b", append(args, "--dry-run")...)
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

func movesInTreeVolume(t *testing.T) {
	w := define(t, c.Scope(t), 1)
	w.class.Provisioner = "kubernetes.io/gce-pd"
	w.tweak = func(volume *corev1.PersistentVolume) {
		volume.Labels = map[string]string{corev1.LabelTopologyZone: cluster.ZoneA}
		volume.Spec.CSI, volume.Spec.GCEPersistentDisk = nil, &corev1.GCEPersistentDiskVolumeSource{
			PDName: "kubernetes-dynamic-" + volume.Name, FSType: "xfs",
		}
	}
	w.run().finish(w.moveToB())
	w.wantClean(cluster.ZoneB)
	if fsType := w.AwaitBound(dataClaim).Spec.CSI.FSType; fsType != "xfs" {
		t.Errorf("the filesystem is %q", fsType)
	}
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
		RoleRef:    rbacv1.RoleRef{Kind: "ClusterRole", Name: "platter-mover"},
		Subjects:   []rbacv1.Subject{{Kind: "User", Name: "developer"}},
	})
	cluster.Await(t, "the role to apply", func() error {
		out, err := own.platter("", "move", "pvc/"+dataClaim, "--to-zone", cluster.ZoneB, "--yes", "--as", "developer")
		return cluster.Unless(err == nil, "%v: %s", err, out)
	})
	var moves v1alpha1.VolumeMoveList
	cluster.Must(t, c.Client.List(t.Context(), &moves, client.InNamespace(own.Namespace)))
	move, config := &moves.Items[0], rest.CopyConfig(c.Config)
	config.Impersonate.UserName = "developer"
	developer, err := client.New(config, client.Options{Scheme: c.Client.Scheme()})
	cluster.Must(t, err)

	edited := move.DeepCopy()
	edited.Spec.Claims = []string{other.Namespace + "/" + dataClaim}
	if err := developer.Update(t.Context(), edited); !apierrors.IsInvalid(err) {
		t.Errorf("a claim of another namespace: got %v", err)
	}
	move.Status.Volumes[0].Source.Volume = other.volumes[dataClaim].Name
	if err := developer.Status().Update(t.Context(), move.DeepCopy()); !apierrors.IsForbidden(err) {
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
	for _, change := range []string{
		`"claims":["other"]`, `"toZone":"us-central1-c"`, `"toClass":null`,
		`"sources":[{"claim":"data-db-0","backupUID":"a"}]`,
	} {
		if err := c.Client.Patch(t.Context(), move,
			client.RawPatch(types.MergePatchType, []byte(`{"spec":{`+change+`}}`))); !apierrors.IsInvalid(err) {
			t.Errorf("%s: got %v", change, err)
		}
	}
}
