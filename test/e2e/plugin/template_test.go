//go:build e2e

package plugin_test

import (
	"context"
	"runtime"
	"sync"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/interceptor"

	"github.com/platter-csi/platter/internal/claimtemplate"
	"github.com/platter-csi/platter/test/e2e/cluster"
)

// The real garbage collector and StatefulSet controller are what could delete a PVC or restart a pod.
func TestTemplateUpdateKeepsPodsAndPVCsThroughEveryCrash(t *testing.T) {
	p := newScene(t)
	v := storage(p.Namespace, "data-db-0", cluster.ZoneA)
	bind(t, p.Scope, v)
	set, pod := cluster.StatefulSet("db", "disks", 1), cluster.Pod("db-0")
	set.Spec.PersistentVolumeClaimRetentionPolicy = &appsv1.StatefulSetPersistentVolumeClaimRetentionPolicy{
		WhenDeleted: appsv1.DeletePersistentVolumeClaimRetentionPolicyType,
	}
	p.Create(set)
	p.scheduled(pod)
	owned := func(object client.Object) {
		p.Get(set)
		p.Await(object, "to be the StatefulSet's", func() bool { return metav1.IsControlledBy(object, set) })
	}
	owned(v.claim)
	podUID, pvcUID, revision := pod.UID, v.claim.UID, pod.Labels[appsv1.ControllerRevisionHashLabelKey]

	for writes, crashed := 1, true; crashed; writes++ {
		p.Await(set, "to count its pod", func() bool { return set.Status.Replicas == 1 })
		crashed = crashAfter(t, writes, func(c client.Client) error {
			smaller := claimtemplate.Change{Template: "data", Field: claimtemplate.Size, To: "2Gi"}
			return claimtemplate.Update(t.Context(), c, client.ObjectKeyFromObject(set), []claimtemplate.Change{smaller})
		})
		if r := platter(t, "resize", "statefulset/db", "-n", p.Namespace, "--update-template", "--yes"); r.code != 0 {
			t.Fatalf("after a crash at write %d: %s%s", writes, r.stdout, r.stderr)
		}
		owned(pod)
		owned(v.claim)
		p.healthy()
		if pod.UID != podUID || v.claim.UID != pvcUID || pod.DeletionTimestamp != nil || v.claim.DeletionTimestamp != nil ||
			set.Status.UpdateRevision != revision {
			t.Fatalf("after a crash at write %d, the pod or its PVC is replaced:\n%v\n%v\n%v", writes, pod, v.claim, set)
		}
		if size := set.Spec.VolumeClaimTemplates[0].Spec.Resources.Requests[corev1.ResourceStorage]; size.String() != "10Gi" {
			t.Fatalf("after a crash at write %d, the template has %s", writes, &size)
		}
	}
}

// crashAfter ends work right after that many writes, dry runs aside, and reports whether it got that far.
func crashAfter(t *testing.T, writes int, work func(client.Client) error) (crashed bool) {
	wrote := func(err error, dryRun []string) error {
		if err == nil && len(dryRun) == 0 {
			if writes--; writes == 0 {
				crashed = true
				runtime.Goexit()
			}
		}
		return err
	}
	direct, err := client.NewWithWatch(c.Config, client.Options{})
	cluster.Must(t, err)
	type (
		ctx    = context.Context
		next   = client.WithWatch
		object = client.Object
	)
	var running sync.WaitGroup
	running.Go(func() {
		err = work(interceptor.NewClient(direct, interceptor.Funcs{
			Create: func(ctx ctx, c next, o object, options ...client.CreateOption) error {
				return wrote(c.Create(ctx, o, options...), new(client.CreateOptions).ApplyOptions(options).DryRun)
			},
			Update: func(ctx ctx, c next, o object, options ...client.UpdateOption) error {
				return wrote(c.Update(ctx, o, options...), nil)
			},
			Patch: func(ctx ctx, c next, o object, patch client.Patch, options ...client.PatchOption) error {
				return wrote(c.Patch(ctx, o, patch, options...), nil)
			},
			Delete: func(ctx ctx, c next, o object, options ...client.DeleteOption) error {
				return wrote(c.Delete(ctx, o, options...), new(client.DeleteOptions).ApplyOptions(options).DryRun)
			},
		}))
	})
	running.Wait()
	cluster.Must(t, err)
	return crashed
}
