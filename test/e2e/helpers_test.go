//go:build e2e

package e2e

import (
	"fmt"
	"path"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/platter-csi/platter/pkg/emulator"
	"github.com/platter-csi/platter/test/e2e/cluster"
)

const gib = 1 << 30

type parameters = map[string]string

// scope is a test's namespace, with the steps that many tests share. Its class has the namespace's name.
type scope struct {
	*cluster.Scope
	t testing.TB
}

// alone begins a test that disturbs the whole cluster.
func alone(t testing.TB) scope { return scope{c.Scope(t), t} }

// parallel begins a test that keeps to its own objects.
func parallel(t *testing.T) scope {
	t.Parallel()
	return alone(t)
}

func (s scope) class(p parameters) *storagev1.StorageClass { return cluster.Class(s.Namespace, p) }

func (s scope) claim(name, size string) *corev1.PersistentVolumeClaim {
	return cluster.Claim(name, s.Namespace, size)
}

// run creates pods and waits until they run.
func (s scope) run(pods ...*corev1.Pod) {
	s.t.Helper()
	for _, pod := range pods {
		s.Create(pod)
	}
	for _, pod := range pods {
		*pod = *s.AwaitRunning(pod.Name)
	}
}

// write puts a synced file, whose content no other test has, on a pod's claim.
func (s scope) write(pod, claim string) {
	s.t.Helper()
	s.Exec(pod, fmt.Sprintf("echo %s >/%[2]s/record; sync -f /%[2]s", s.Namespace, claim))
}

func (s scope) checkWritten(pod, claim string) {
	s.t.Helper()
	check(s.t, "the record on "+claim, s.Exec(pod, "cat /"+claim+"/record"), s.Namespace)
}

// number runs a script that prints one.
func (s scope) number(pod, script string) int64 {
	s.t.Helper()
	n, err := strconv.ParseInt(s.Exec(pod, script), 10, 64)
	cluster.Must(s.t, err)
	return n
}

// filesystemGiB rounds up, since a filesystem keeps some of its disk for itself.
func (s scope) filesystemGiB(pod, claim string) int64 {
	s.t.Helper()
	return (s.number(pod, "df --block-size=1 --output=size /"+claim+" | tail -1") + gib - 1) / gib
}

// disks returns the cloud's disks that were made for the namespace's claims.
func (s scope) disks() []emulator.Disk {
	return slices.DeleteFunc(c.Cloud.Disks(), func(d emulator.Disk) bool {
		return !strings.Contains(d.Description, `"`+s.Namespace+`"`)
	})
}

// disk waits for a claim to be bound, and returns its disk.
func (s scope) disk(claim string) emulator.Disk {
	s.t.Helper()
	handle := s.AwaitBound(claim).Spec.CSI.VolumeHandle
	disk, ok := c.Cloud.Disk(handle)
	if !ok {
		s.t.Fatalf("the cloud has no disk %s", handle)
	}
	return disk
}

// addDisk makes a disk behind the driver's back, named after the namespace, and returns its path.
func (s scope) addDisk(zone string) string {
	s.t.Helper()
	id, err := c.Cloud.AddDisk(emulator.DiskSpec{Name: s.Namespace, Zone: zone, SizeGiB: 1})
	cluster.Must(s.t, err)
	return id
}

func (s scope) awaitNoDisks() {
	s.t.Helper()
	cluster.Await(s.t, "the disks to be deleted", func() error {
		left := s.disks()
		return cluster.Unless(len(left) == 0, "%d are left: %v", len(left), left)
	})
}

func immediate(class *storagev1.StorageClass) *storagev1.StorageClass {
	class.VolumeBindingMode = new(storagev1.VolumeBindingImmediate)
	return class
}

func block(claim *corev1.PersistentVolumeClaim) *corev1.PersistentVolumeClaim {
	claim.Spec.VolumeMode = new(corev1.PersistentVolumeBlock)
	return claim
}

func withAccess(
	mode corev1.PersistentVolumeAccessMode, claim *corev1.PersistentVolumeClaim,
) *corev1.PersistentVolumeClaim {
	claim.Spec.AccessModes = []corev1.PersistentVolumeAccessMode{mode}
	return claim
}

func podOn(node, name string, claims ...string) *corev1.Pod {
	return cluster.OnNode(node, cluster.Pod(name, claims...))
}

// blockPodOn gives the pod the claim named raw, as /dev/raw.
func blockPodOn(node, name string) *corev1.Pod {
	const claim = "raw"
	pod := podOn(node, name, claim)
	pod.Spec.Containers[0].VolumeMounts = nil
	pod.Spec.Containers[0].VolumeDevices = []corev1.VolumeDevice{{Name: claim, DevicePath: "/dev/" + claim}}
	return pod
}

func named(name string) metav1.ObjectMeta { return metav1.ObjectMeta{Name: name} }

// names returns the last part of each link, sorted.
func names(links ...string) []string {
	var last []string
	for _, link := range links {
		last = append(last, path.Base(link))
	}
	slices.Sort(last)
	return last
}

func check[T any](t testing.TB, what string, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

func checkContains(t testing.TB, what, got, want string) {
	t.Helper()
	if !strings.Contains(got, want) {
		t.Errorf("%s is %q, which lacks %q", what, got, want)
	}
}

// checkFails runs a script that must fail with a certain complaint.
func (s scope) checkFails(pod, script, complaint string) {
	s.t.Helper()
	_, err := s.TryExec(pod, script)
	checkContains(s.t, "the failure", fmt.Sprint(err), complaint)
}

func (s scope) awaitDetached(name string) {
	s.t.Helper()
	cluster.Await(s.t, name+" to be detached", func() error {
		attached := slices.ContainsFunc(c.Cloud.Disks(), func(d emulator.Disk) bool {
			return d.Name == name && len(d.Users) > 0
		})
		return cluster.Unless(!attached, "it has a user")
	})
}
