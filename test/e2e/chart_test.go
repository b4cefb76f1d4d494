//go:build e2e

package e2e

import (
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"

	"github.com/platter-csi/platter/pkg/emulator"
	"github.com/platter-csi/platter/test/e2e/cluster"
)

// metrics returns what all of a component's pods serve.
func metrics(t testing.TB, component, port string) (text string) {
	t.Helper()
	for _, pod := range c.ChartPods(t, component) {
		pods := c.Clientset.CoreV1().Pods(pod.Namespace)
		page, err := pods.ProxyGet("http", pod.Name, port, "metrics", nil).DoRaw(t.Context())
		cluster.Must(t, err)
		text += string(page)
	}
	return text
}

func TestMetricsCountAVolumesCalls(t *testing.T) {
	s := parallel(t)
	s.Create(s.class(nil), s.claim("data", "1Gi"))
	s.run(cluster.Pod("pod", "data"))
	controller := metrics(t, "controller", "9808")
	checkContains(t, "the controllers' page", controller, `method_name="/csi.v1.Controller/CreateVolume"`)
	checkContains(t, "the controllers' page", controller, "platter_compute_request_seconds_count{")
	checkContains(t, "the nodes' page", metrics(t, "node", "9809"), `error_type="OK",file_system_format="ext4"`)
}

func TestUpgradeAndUninstallLeaveVolumesInUse(t *testing.T) {
	s := alone(t)
	s.Create(s.class(nil), s.claim("data", "1Gi"))
	first := podOn(cluster.NodeA1, "first", "data")
	s.run(first)

	before := slices.Concat(c.ChartPods(t, "controller"), c.ChartPods(t, "node"))
	c.Upgrade(t, "logLevel=4", "driver.capacityTracking=true",
		"cloudConfig=[global]\nproject-id = "+emulator.DefaultProject)
	for _, pod := range before {
		s.AwaitGone(&pod)
	}
	s.write("first", "data")
	t.Run("quota", testQuotaHoldsBackAPod)
	t.Run("allowed-zones", testCapacityTellsTheSchedulerOfAllowedZones)
	cluster.Must(t, c.CheckRefusals())

	c.Uninstall(t)
	check(t, "what is left of the release", c.Kubectl(t, "get",
		"--all-namespaces", "--output=name", "--selector=app.kubernetes.io/name=platter",
		"pods,csidrivers,clusterroles,clusterrolebindings,priorityclasses,serviceaccounts,configmaps"), "")
	s.write("first", "data")

	c.Upgrade(t)
	// Pods that were being stopped had lost their rights already.
	_, err := c.Refusals()
	cluster.Must(t, err)
	s.Delete(first)
	s.run(podOn(cluster.NodeA2, "second", "data"))
	s.checkWritten("second", "data")
}

func testQuotaHoldsBackAPod(t *testing.T) {
	s := alone(t)
	c.Cloud.SetQuota(emulator.DefaultRegion, "SSD_TOTAL_GB", 5000)
	tooLarge := cluster.Pod("too-large", "large")
	s.Create(s.class(parameters{"type": "pd-ssd"}), s.claim("small", "1Gi"), s.claim("large", "5001Gi"), tooLarge)
	s.run(cluster.Pod("fits", "small"))

	var capacities storagev1.CSIStorageCapacityList
	cluster.Must(t, c.Client.List(t.Context(), &capacities))
	i := slices.IndexFunc(capacities.Items, func(c storagev1.CSIStorageCapacity) bool {
		return c.StorageClassName == s.Namespace
	})
	if free := capacities.Items[i].Capacity.Value() / gib; free < 4000 || free > 5000 {
		t.Errorf("the class has %d GiB, want what is left of the quota of 5000", free)
	}
	s.AwaitEvent("too-large", "did not have enough free storage")
	s.Get(tooLarge)
	check(t, "the phase of the pod whose disk exceeds the quota", tooLarge.Status.Phase, corev1.PodPending)
}

func testCapacityTellsTheSchedulerOfAllowedZones(t *testing.T) {
	s := alone(t)
	s.Create(s.class(parameters{"allowed-zones": cluster.ZoneB}), s.claim("free", "1Gi"), s.claim("pinned", "1Gi"))
	free := cluster.Pod("free", "free")
	s.run(free)
	check(t, "the node", free.Spec.NodeName, cluster.NodeB1)
	s.Create(podOn(cluster.NodeA2, "pinned", "pinned"))
	// The class's allowedTopologies rule the node out before the scheduler looks at its capacity.
	s.AwaitEvent("pinned", "didn't find available persistent volumes to bind")

	var capacities storagev1.CSIStorageCapacityList
	cluster.Must(t, c.Client.List(t.Context(), &capacities))
	var zones []string
	for _, capacity := range capacities.Items {
		if capacity.StorageClassName == s.Namespace && !capacity.Capacity.IsZero() {
			zones = append(zones, capacity.NodeTopology.MatchLabels[cluster.ZoneKey])
		}
	}
	check(t, "the zones in which the class has room", slices.Compact(zones), []string{cluster.ZoneB})
}
