//go:build e2e

// Package plugin_test runs kubectl-platter against a real API server,
// controller manager and scheduler. Its nodes have no kubelet, so they can be
// many and of any shape; package live_test has the cases that need real ones.
package plugin_test

import (
	"bytes"
	"encoding/json"
	"errors"
	"os/exec"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/platter-csi/platter/internal/doctor"
	"github.com/platter-csi/platter/internal/drain"
	"github.com/platter-csi/platter/internal/inventory"
	"github.com/platter-csi/platter/pkg/cloud"
	"github.com/platter-csi/platter/pkg/emulator"
	"github.com/platter-csi/platter/test/e2e/cluster"
)

var c *cluster.Cluster

func TestMain(m *testing.M) {
	options := cluster.Options{ControlPlaneOnly: true, Plugin: true, Recovery: true, Tools: []string{"snapshot-crds"}}
	cluster.Run(options, func(up *cluster.Cluster) int {
		c = up
		return m.Run()
	})
}

// result is what a run of the plugin gave. The fields after cpu are set from -o json.
type result struct {
	stdout, stderr string
	code           int
	cpu            time.Duration

	drain.Report
	Findings  []doctor.Finding
	Disks     []inventory.Entry
	Zones     []inventory.Total
	Unchecked []string
}

func run(t testing.TB, cmd *exec.Cmd) result {
	t.Helper()
	var stdout, stderr bytes.Buffer
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	if err := cmd.Run(); !errors.As(err, new(*exec.ExitError)) {
		cluster.Must(t, err)
	}
	return result{
		stdout: stdout.String(), stderr: stderr.String(), code: cmd.ProcessState.ExitCode(),
		cpu: cmd.ProcessState.UserTime() + cmd.ProcessState.SystemTime(),
	}
}

// platter runs the plugin through kubectl, with the emulator as its cloud.
func platter(t testing.TB, command string, args ...string) result {
	t.Helper()
	args = append([]string{"platter", command, "--compute-endpoint", c.CloudURL}, args...)
	return run(t, exec.Command("kubectl", args...))
}

// report is platter with -o json, for a command that should not fail.
func report(t testing.TB, command string, args ...string) result {
	t.Helper()
	r := platter(t, command, append(args, "-o", "json")...)
	if err := json.Unmarshal([]byte(r.stdout), &r); err != nil || r.code == 2 {
		t.Fatalf("%s %q exited with %d (%v):\n%s%s", command, args, r.code, err, r.stdout, r.stderr)
	}
	return r
}

func node(name, zone string) *corev1.Node {
	n := cluster.FakeNode(name, zone)
	n.Spec.ProviderID = "gce://" + emulator.DefaultProject + "/" + zone + "/" + name
	return n
}

func attachLimit(node string, limit int32) *storagev1.CSINode {
	return &storagev1.CSINode{
		ObjectMeta: metav1.ObjectMeta{
			Name: node,
			// As a kubelet sets it. Without it the scheduler does not count in-tree volumes.
			Annotations: map[string]string{corev1.MigratedPluginsAnnotationKey: "kubernetes.io/gce-pd"},
		},
		Spec: storagev1.CSINodeSpec{Drivers: []storagev1.CSINodeDriver{{
			Name: cluster.DriverName, NodeID: node, TopologyKeys: []string{cluster.ZoneKey},
			Allocatable: &storagev1.VolumeNodeResources{Count: &limit},
		}}},
	}
}

func nodeAffinity(key string, values ...string) *corev1.VolumeNodeAffinity {
	selector := &corev1.NodeSelector{}
	for _, value := range values {
		selector.NodeSelectorTerms = append(selector.NodeSelectorTerms, corev1.NodeSelectorTerm{
			MatchExpressions: []corev1.NodeSelectorRequirement{
				{Key: key, Operator: corev1.NodeSelectorOpIn, Values: []string{value}},
			},
		})
	}
	return &corev1.VolumeNodeAffinity{Required: selector}
}

// stored is a claim with its volume and disk, all as a provisioner would leave them.
type stored struct {
	claim  *corev1.PersistentVolumeClaim
	volume *corev1.PersistentVolume
	disk   emulator.DiskSpec
}

// storage describes a claim on a disk in one zone, or on a regional disk in two.
func storage(namespace, claimName string, zones ...string) *stored {
	name := namespace + "-" + claimName
	claim := cluster.Claim(claimName, "disks", "10Gi")
	claim.Namespace, claim.Spec.VolumeName = namespace, name
	id := cloud.DiskID{Project: emulator.DefaultProject, Zone: zones[0], Name: name}
	disk := emulator.DiskSpec{Name: name, Zone: zones[0]}
	if len(zones) > 1 {
		id.Zone, id.Region, disk.Zone, disk.ReplicaZones = "", emulator.DefaultRegion, "", zones
	}
	disk.Description = cloud.Tags{
		VolumeName: name, ClaimName: claimName, ClaimNamespace: namespace, CreatedBy: cluster.DriverName,
	}.Description()
	return &stored{claim: claim, disk: disk, volume: &corev1.PersistentVolume{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec: corev1.PersistentVolumeSpec{
			Capacity: claim.Spec.Resources.Requests, AccessModes: claim.Spec.AccessModes, StorageClassName: "disks",
			PersistentVolumeReclaimPolicy: corev1.PersistentVolumeReclaimRetain,
			ClaimRef:                      &corev1.ObjectReference{Namespace: namespace, Name: claimName},
			NodeAffinity:                  nodeAffinity(cluster.ZoneKey, zones...),
			PersistentVolumeSource: corev1.PersistentVolumeSource{
				CSI: &corev1.CSIPersistentVolumeSource{Driver: cluster.DriverName, VolumeHandle: id.String()},
			},
		},
	}}
}

// inTree makes a zonal volume one of the in-tree provisioner's.
func (v *stored) inTree() *stored {
	v.volume.Labels = map[string]string{corev1.LabelTopologyZone: v.disk.Zone}
	v.volume.Spec.NodeAffinity = nodeAffinity(corev1.LabelTopologyZone, v.disk.Zone)
	v.volume.Spec.PersistentVolumeSource = corev1.PersistentVolumeSource{
		GCEPersistentDisk: &corev1.GCEPersistentDiskVolumeSource{PDName: v.disk.Name},
	}
	return v
}

func (v *stored) diskID() string {
	if v.volume.Spec.CSI != nil {
		return v.volume.Spec.CSI.VolumeHandle
	}
	return cloud.DiskID{Project: emulator.DefaultProject, Zone: v.disk.Zone, Name: v.disk.Name}.String()
}

func addDisk(t testing.TB, spec emulator.DiskSpec) {
	t.Helper()
	id, err := c.Cloud.AddDisk(spec)
	cluster.Must(t, err)
	t.Cleanup(func() { _ = c.Cloud.DeleteDisk(id) }) // some tests delete it themselves
}

// bind creates disks, volumes and claims, and waits for the controller manager to bind them.
func bind(t testing.TB, s *cluster.Scope, all ...*stored) {
	t.Helper()
	for _, v := range all {
		if v.disk.Name != "" {
			addDisk(t, v.disk)
		}
		s.Create(v.volume)
	}
	for _, v := range all {
		s.Create(v.claim)
	}
	for _, v := range all {
		s.AwaitBound(v.claim.Name)
	}
}

// decided reports whether the scheduler has placed the pod or turned it down.
func decided(pod *corev1.Pod) bool {
	return pod.Spec.NodeName != "" || slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodScheduled && c.Reason == corev1.PodReasonUnschedulable
	})
}
