package cli_test

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/cli-runtime/pkg/genericiooptions"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/platter-csi/platter/internal/cli"
	"github.com/platter-csi/platter/internal/operator/reconciler"
	"github.com/platter-csi/platter/internal/operator/templateupdate"
	"github.com/platter-csi/platter/test/fakecluster"
)

// resizable is a cluster with the StatefulSet db, whose two replicas have a data and a wal PVC of 10Gi.
// Deleting the StatefulSet would delete the PVCs.
type resizable struct {
	*fakecluster.Cluster
	t *testing.T
}

func withResizable(t *testing.T, test func(resizable)) {
	synctest.Test(t, func(t *testing.T) {
		c := resizable{fakecluster.New(t, fakecluster.Config{}), t}
		c.Delete(fakecluster.Get[*corev1.Node](c.Cluster, fakecluster.NodeB1)) // or doctor would ask for a spread
		set := fakecluster.StatefulSet("db", "disks", 2, "data", "wal")
		set.Spec.PersistentVolumeClaimRetentionPolicy = &appsv1.StatefulSetPersistentVolumeClaimRetentionPolicy{
			WhenDeleted: appsv1.DeletePersistentVolumeClaimRetentionPolicyType,
			WhenScaled:  appsv1.RetainPersistentVolumeClaimRetentionPolicyType,
		}
		c.Create(fakecluster.Class("disks", map[string]string{"type": "pd-balanced"}), set)
		c.AwaitReady("db-0", "db-1")
		test(c)
		time.Sleep(time.Minute)
		if starts := c.Starts(); len(starts) != 2 || !c.Ready("db-0") {
			t.Errorf("a pod was restarted or stopped: %v", starts)
		}
	})
}

func (c resizable) runIn(ctx context.Context, p *fakecluster.Process, args ...string) (stdout, all string, code int) {
	var out, errOut bytes.Buffer
	streams := genericiooptions.IOStreams{In: &bytes.Buffer{}, Out: &out, ErrOut: &errOut}
	code = cli.Run(ctx, append([]string{"kubectl-platter", "-n", fakecluster.Namespace}, args...), streams,
		cli.WithClient(p.Client), cli.WithCloud(p.Cloud))
	return out.String(), out.String() + errOut.String(), code
}

func (c resizable) expect(line string, code int, text string) (stdout string) {
	c.t.Helper()
	stdout, all, got := c.runIn(c.t.Context(), c.NewProcess(), strings.Fields(line)...)
	if got != code || !strings.Contains(all, text) {
		c.t.Errorf("%s: want exit code %d and %q, got %d:\n%s", line, code, text, got, all)
	}
	return stdout
}

func (c resizable) set() *appsv1.StatefulSet {
	return fakecluster.Get[*appsv1.StatefulSet](c.Cluster, "db")
}

// wantSizes takes the capacities of data-db-0, data-db-1, wal-db-0 and wal-db-1, and then the two templates' requests.
func (c resizable) wantSizes(want string) {
	c.t.Helper()
	var got []string
	for _, name := range []string{"data-db-0", "data-db-1", "wal-db-0", "wal-db-1"} {
		got = append(got, fakecluster.Get[*corev1.PersistentVolumeClaim](c.Cluster, name).Status.Capacity.Storage().String())
	}
	for _, template := range c.set().Spec.VolumeClaimTemplates {
		got = append(got, template.Spec.Resources.Requests.Storage().String())
	}
	if strings.Join(got, " ") != want {
		c.t.Errorf("the sizes are %s, want %s", got, want)
	}
}

func TestResizeGrowsEveryReplica(t *testing.T) {
	withResizable(t, func(c resizable) {
		c.expect("resize statefulset/db --claim data --to 20Gi --dry-run", 0, "data-db-1   10Gi   20Gi")
		c.expect("resize statefulset/db --claim data --to 20Gi", 2, "nothing was changed")
		c.wantSizes("10Gi 10Gi 10Gi 10Gi 10Gi 10Gi")
		c.expect("resize statefulset/db --claim data --to 20Gi --yes", 0, "data-db-1: done")
		c.expect("resize pod/db-0 pvc/wal-db-1 --claim wal --to 11gib --yes", 0, "wal-db-0: done")
		c.wantSizes("20Gi 20Gi 11Gi 11Gi 10Gi 10Gi")
		c.expect("doctor --skip usage", 0, "kubectl platter resize statefulset/db -n shop --update-template")
		if out := c.expect("resize statefulset/db --update-template --yes -o json", 0, ""); !json.Valid([]byte(out)) {
			t.Errorf("the output is not JSON: %s", out)
		}
		c.wantSizes("20Gi 20Gi 11Gi 11Gi 20Gi 11Gi")
		c.expect("doctor --skip usage", 0, "No storage problems in")
		c.expect("resize statefulset/db --update-template", 0, "already agree")
	})
}

func TestResizeRefusesBeforeChangingAnything(t *testing.T) {
	withResizable(t, func(c resizable) {
		for line, text := range map[string]string{
			"statefulset/db --claim data --to 5Gi":         "copy the files",
			"statefulset/db --claim data --to 65Ti":        "at most 65536Gi",
			"statefulset/db --claim data --to 20":          "200Gi or 2Ti",
			"statefulset/db --claim data --to 20GB":        "200Gi or 2Ti",
			"statefulset/db --claim data --to 1e999999999": "200Gi or 2Ti",
			"statefulset/db --claim data":                  "with --to",
			"statefulset/db --to 20Gi":                     "--claim data or --claim wal",
			"pod/db-0 --claim logs --to 20Gi":              "--claim data or --claim wal",
			"pvc/data-db-0 pvc/data-db-7 --to 20Gi":        "data-db-7",
			"pvc/data-db-0 --to 20Gi --update-template":    "statefulset/NAME",
		} {
			c.expect("resize --yes "+line, 2, text)
		}
		const line = "resize statefulset/db --claim data --to 20Gi --update-template --yes"
		for _, refused := range []string{"update data-db-1", "create db", "delete db", "create platter-statefulset-db"} {
			c.SetAdmission(func(r fakecluster.Request) error {
				return fakecluster.Unless(r.Verb+" "+r.Object.GetName() != refused, "against policy")
			})
			c.expect(line, 2, "against policy")
		}
		c.SetAdmission(nil)
		class := fakecluster.Get[*storagev1.StorageClass](c.Cluster, "disks")
		c.Update(class, func() { class.AllowVolumeExpansion = nil })
		c.expect(line, 2, "kubectl patch storageclass disks")
		time.Sleep(time.Minute)
		c.wantSizes("10Gi 10Gi 10Gi 10Gi 10Gi 10Gi")
	})
}

func TestShrinkIsRefusedAlsoIfThePVCAsksForLessThanItHas(t *testing.T) {
	withResizable(t, func(c resizable) {
		pvc := fakecluster.Get[*corev1.PersistentVolumeClaim](c.Cluster, "data-db-0")
		pvc.Status.Capacity[corev1.ResourceStorage] = resource.MustParse("50Gi")
		if err := c.Client.Status().Update(c.t.Context(), pvc); err != nil {
			c.t.Fatal(err)
		}
		c.expect("resize pvc/data-db-0 --to 30Gi --yes", 2, "cannot shrink")
	})
}

func TestTemplateOfAnOwnedStatefulSetIsOnlyPrinted(t *testing.T) {
	withResizable(t, func(c resizable) {
		set := c.set()
		c.Update(set, func() { set.Labels = map[string]string{"kustomize.toolkit.fluxcd.io/name": "shop"} })
		c.expect("resize statefulset/db --claim data --to 20Gi --update-template --yes", 0,
			"Flux's Kustomization shop owns it. Make this change there:\n"+
				`  volumeClaimTemplate data: resources.requests.storage from "10Gi" to "20Gi"`)
		c.Update(set, func() {
			set.Labels = map[string]string{"app.kubernetes.io/instance": "shop"}
			set.ManagedFields = []metav1.ManagedFieldsEntry{{Manager: "argocd-controller"}}
		})
		c.expect("resize statefulset/db --update-template --yes", 0, "Argo CD's sync of shop owns it")
		c.wantSizes("20Gi 20Gi 10Gi 10Gi 10Gi 10Gi")
		c.expect("resize statefulset/db --update-template --owners-paused --yes", 0, "has its new")
		c.wantSizes("20Gi 20Gi 10Gi 10Gi 20Gi 10Gi")
	})
}

func TestStatefulSetThatSomethingElseCreatesAgainIsNoSuccess(t *testing.T) {
	withResizable(t, func(c resizable) {
		p := c.NewProcess()
		p.AfterWrite = func() error {
			if c.set() == nil {
				c.Create(fakecluster.StatefulSet("db", "disks", 2, "data", "wal"))
			}
			return nil
		}
		line := strings.Fields("resize statefulset/db --claim data --to 20Gi --update-template --yes")
		if _, out, code := c.runIn(c.t.Context(), p, line...); code != 2 || !strings.Contains(out, "something else") {
			c.t.Errorf("it exited with %d:\n%s", code, out)
		}
	})
}

func (c resizable) wantRepeatToComplete(line string) {
	c.expect(line, 0, "")
	c.wantSizes("20Gi 20Gi 10Gi 10Gi 20Gi 10Gi")
	c.expect("doctor --skip usage", 0, "No storage problems in")
	if policy := c.set().Spec.PersistentVolumeClaimRetentionPolicy; policy.WhenDeleted != "Delete" {
		c.t.Errorf("the retention policy has become %v", policy)
	}
}

func TestTemplateUpdateSurvivesACrash(t *testing.T) {
	const line = "resize statefulset/db --claim data --to 20Gi --update-template --yes"
	sawSetGone := false
	for _, how := range []string{"killed", "interrupted", "answer lost"} {
		for writes, reached := 1, true; reached; writes++ {
			t.Run(fmt.Sprint(how, " after write ", writes), func(t *testing.T) {
				withResizable(t, func(c resizable) {
					ctx, interrupt := context.WithCancel(c.t.Context())
					defer interrupt()
					p, left := c.NewProcess(), writes
					p.AfterWrite = func() error {
						if left--; left != 0 {
							return nil
						}
						map[string]func(){"killed": p.Kill, "interrupted": interrupt, "answer lost": func() {}}[how]()
						return fakecluster.Unless(how == "interrupted", "connection reset")
					}
					c.runIn(ctx, p, strings.Fields(line)...)
					reached = left <= 0
					time.Sleep(time.Minute)
					if c.set() == nil {
						sawSetGone = true
						c.expect("doctor statefulset/db --skip usage", 1, "TemplateUpdateUnfinished")
						if how != "killed" {
							c.t.Error("the plugin ended, and left no StatefulSet")
						}
					}
					c.wantRepeatToComplete(line)
				})
			})
			reached = reached && !t.Failed()
		}
	}
	if !sawSetGone {
		t.Error("no crash fell between the delete and the create")
	}
}

// killAfter runs --update-template with the recovery controller at hand, and kills the plugin once stop holds.
// The controller has done nothing yet when meanwhile is called.
func (c resizable) killAfter(stop func() bool, meanwhile func()) {
	controller := c.NewProcess()
	controller.Reconcile(&rbacv1.RoleBinding{}, &templateupdate.Reconciler{
		Env:       controller.Env(reconciler.Policy{}),
		AsAccount: func(string) (client.Client, error) { return controller.Client, nil },
	})
	p := c.NewProcess()
	p.AfterWrite = func() error {
		if stop() {
			p.Kill()
			meanwhile()
		}
		return nil
	}
	c.runIn(c.t.Context(), p, strings.Fields("resize statefulset/db --claim data --to 20Gi --update-template --yes")...)
}

func (c resizable) deleted() bool { return c.set() == nil }

func (c resizable) handedOver() bool {
	return len(fakecluster.List[*rbacv1.RoleBinding](c.Cluster)) > 0
}

func TestControllerCreatesTheStatefulSetThatAKilledPluginDeleted(t *testing.T) {
	withResizable(t, func(c resizable) {
		var killed time.Time
		c.killAfter(c.deleted, func() { killed = time.Now() })
		if absent := c.set().CreationTimestamp.Sub(killed); absent > 10*time.Second {
			c.t.Errorf("the StatefulSet was absent for %s", absent)
		}
		c.wantSizes("20Gi 20Gi 10Gi 10Gi 20Gi 10Gi")
		c.expect("doctor --skip usage", 0, "No storage problems in")
		if c.handedOver() {
			c.t.Error("the RoleBinding is left")
		}
	})
}

func TestControllerCreatesNoStatefulSetThatTheUserDidNotAskFor(t *testing.T) {
	for name, test := range map[string]func(resizable){
		"the ConfigMap was edited": func(c resizable) {
			c.killAfter(c.deleted, func() {
				saved := fakecluster.Get[*corev1.ConfigMap](c.Cluster, "platter-statefulset-db")
				c.Update(saved, func() {
					saved.Data["statefulset.json"] = strings.ReplaceAll(saved.Data["statefulset.json"], "20Gi", "30Gi")
				})
			})
		},
		"the RoleBinding is of another role": func(c resizable) {
			c.killAfter(c.deleted, func() {
				binding := fakecluster.Get[*rbacv1.RoleBinding](c.Cluster, "platter-statefulset-db")
				c.Update(binding, func() { binding.RoleRef.Name = "view" })
			})
		},
		"someone deleted it later": func(c resizable) {
			c.killAfter(c.handedOver, func() {})
			time.Sleep(5 * time.Minute)
			if err := c.Client.Delete(c.t.Context(), c.set(), client.PropagationPolicy("Orphan")); err != nil {
				c.t.Fatal(err)
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			withResizable(t, func(c resizable) {
				test(c)
				time.Sleep(time.Minute)
				if c.set() != nil {
					c.t.Error("the StatefulSet was created")
				}
			})
		})
	}
}

func TestUserWhoMayNotBindRolesCanUpdateATemplate(t *testing.T) {
	withResizable(t, func(c resizable) {
		c.SetAdmission(func(r fakecluster.Request) error {
			_, isBinding := r.Object.(*rbacv1.RoleBinding)
			return fakecluster.Unless(!isBinding, "not allowed")
		})
		c.wantRepeatToComplete("resize statefulset/db --claim data --to 20Gi --update-template --yes")
	})
}

func TestResumedTemplateUpdateChecksTheStatefulSetAgain(t *testing.T) {
	const line = "resize statefulset/db --claim data --to 20Gi --update-template --yes"
	withResizable(t, func(c resizable) {
		p := c.NewProcess()
		p.AfterWrite = func() error {
			if len(fakecluster.List[*corev1.ConfigMap](c.Cluster)) > 0 {
				p.Kill()
			}
			return nil
		}
		c.runIn(c.t.Context(), p, strings.Fields(line)...)
		set := c.set()
		c.Update(set, func() { set.Finalizers = []string{"example.com/cleanup"} })
		c.expect(line, 2, "has the finalizer example.com/cleanup")
		if c.set().DeletionTimestamp != nil {
			c.t.Fatal("the StatefulSet was deleted")
		}
		c.Update(set, func() { set.Finalizers = nil })
		c.wantRepeatToComplete(line)
	})
}
