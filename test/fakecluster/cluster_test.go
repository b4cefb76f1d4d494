package fakecluster_test

import (
	"testing"
	"testing/synctest"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/intstr"

	fake "github.com/platter-csi/platter/test/fakecluster"
)

func withDatabase(t *testing.T, test func(*testing.T, *fake.Cluster, *appsv1.StatefulSet)) {
	synctest.Test(t, func(t *testing.T) {
		c := fake.New(t, fake.Config{})
		set := fake.StatefulSet("db", "standard", 2, "data", "wal")
		c.Create(fake.Class("standard", nil), set)
		c.AwaitReady("db-0", "db-1")
		test(t, c, set)
	})
}

func lastStart(c *fake.Cluster) fake.Start {
	time.Sleep(5 * time.Minute)
	starts := c.Starts()
	return starts[len(starts)-1]
}

func TestPodKeepsItsCommitsOnAnotherNode(t *testing.T) {
	withDatabase(t, func(t *testing.T, c *fake.Cluster, _ *appsv1.StatefulSet) {
		node := fake.Get[*corev1.Node](c, fake.NodeA1)
		c.Update(node, func() { node.Spec.Unschedulable = true })
		c.Delete(fake.Pod("db-0"))
		if start := lastStart(c); start.Node != fake.NodeA2 || start.Found[0] == 0 {
			t.Errorf("want a start on %s with data, but %s", fake.NodeA2, start)
		}
		c.WantNoLoss()
	})
}

func TestDeletedPVCComesBackEmptyAndTearsTheDatabase(t *testing.T) {
	withDatabase(t, func(t *testing.T, c *fake.Cluster, _ *appsv1.StatefulSet) {
		disk := c.PV("wal-db-1").Spec.CSI.VolumeHandle
		c.Delete(fake.PVC("wal-db-1", ""))
		c.Delete(fake.Pod("db-1"))
		if start := lastStart(c); !start.Empty() || !start.Torn() || !start.LostCommits() || c.Ready("db-1") {
			t.Errorf("want a failed start on one empty disk, but %s", start)
		}
		if _, exists := c.Cloud.Disk(disk); exists {
			t.Error("the disk outlived a PV with the Delete policy")
		}
	})
}

func TestScalingDownDeletesPVCsUnderThatRetentionPolicy(t *testing.T) {
	withDatabase(t, func(_ *testing.T, c *fake.Cluster, set *appsv1.StatefulSet) {
		c.Update(set, func() {
			set.Spec.Replicas = new(int32(1))
			set.Spec.PersistentVolumeClaimRetentionPolicy = &appsv1.StatefulSetPersistentVolumeClaimRetentionPolicy{
				WhenScaled: appsv1.DeletePersistentVolumeClaimRetentionPolicyType,
			}
		})
		c.Await(5*time.Minute, func() error {
			disks := len(c.Cloud.Disks())
			return fake.Unless(disks == 2, "there are %d disks, want 2", disks)
		})
	})
}

func TestBudgetsAndQuotasRefuse(t *testing.T) {
	withDatabase(t, func(t *testing.T, c *fake.Cluster, set *appsv1.StatefulSet) {
		c.Create(&policyv1.PodDisruptionBudget{ObjectMeta: fake.Meta("db"), Spec: policyv1.PodDisruptionBudgetSpec{
			Selector: set.Spec.Selector, MaxUnavailable: new(intstr.FromInt(1)),
		}}, &corev1.ResourceQuota{ObjectMeta: fake.Meta("storage"), Spec: corev1.ResourceQuotaSpec{
			Hard: corev1.ResourceList{corev1.ResourceRequestsStorage: resource.MustParse("45Gi")},
		}})
		evict := func(pod string) error {
			return c.Client.SubResource("eviction").Create(t.Context(), fake.Pod(pod), &policyv1.Eviction{})
		}
		if first, second := evict("db-0"), evict("db-1"); first != nil || !apierrors.IsTooManyRequests(second) {
			t.Errorf("two evictions gave %v and %v, want only the second refused", first, second)
		}
		if err := c.Client.Create(t.Context(), fake.PVC("fifth", "standard")); !apierrors.IsForbidden(err) {
			t.Errorf("a PVC over the quota gave %v, want Forbidden", err)
		}
	})
}
