//go:build e2e

package cluster

import (
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// These are spelled out, not imported, because users' objects depend on them.
const (
	DriverName = "pd.csi.storage.gke.io"
	ZoneKey    = "topology.gke.io/zone"
)

// Class returns a Platter class that binds on the first consumer and allows expansion.
func Class(name string, parameters map[string]string) *storagev1.StorageClass {
	return &storagev1.StorageClass{
		ObjectMeta:           metav1.ObjectMeta{Name: name},
		Provisioner:          DriverName,
		Parameters:           parameters,
		VolumeBindingMode:    new(storagev1.VolumeBindingWaitForFirstConsumer),
		AllowVolumeExpansion: new(true),
	}
}

// Claim returns a ReadWriteOnce claim for a filesystem, of a size such as "1Gi".
func Claim(name, class, size string) *corev1.PersistentVolumeClaim {
	return &corev1.PersistentVolumeClaim{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec: corev1.PersistentVolumeClaimSpec{
			StorageClassName: &class,
			AccessModes:      []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce},
			Resources: corev1.VolumeResourceRequirements{
				Requests: corev1.ResourceList{corev1.ResourceStorage: resource.MustParse(size)},
			},
		},
	}
}

// Pod returns an idle pod that mounts each claim at /CLAIM.
func Pod(name string, claims ...string) *corev1.Pod {
	container := corev1.Container{
		Name:    "main",
		Image:   WorkloadImage,
		Command: []string{"sh", "-c", "trap exit TERM; sleep infinity & wait"},
	}
	var volumes []corev1.Volume
	for _, claim := range claims {
		container.VolumeMounts = append(container.VolumeMounts, corev1.VolumeMount{Name: claim, MountPath: "/" + claim})
		volumes = append(volumes, corev1.Volume{Name: claim, VolumeSource: corev1.VolumeSource{
			PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: claim},
		}})
	}
	return &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec: corev1.PodSpec{
			Containers:                    []corev1.Container{container},
			Volumes:                       volumes,
			DNSPolicy:                     corev1.DNSDefault,
			AutomountServiceAccountToken:  new(false),
			TerminationGracePeriodSeconds: new(int64(2)),
		},
	}
}

// OnNode makes the scheduler put pod on the named node, and returns pod.
func OnNode(node string, pod *corev1.Pod) *corev1.Pod {
	pod.Spec.NodeSelector = map[string]string{corev1.LabelHostname: node}
	return pod
}

// StatefulSet returns a set of idle pods, labelled app=NAME, that start
// together. Each mounts a claim of 1Gi, data-NAME-N, at /data.
func StatefulSet(name, class string, replicas int32) *appsv1.StatefulSet {
	labels := map[string]string{"app": name}
	pod := Pod(name, "data").Spec
	pod.Volumes = nil
	return &appsv1.StatefulSet{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec: appsv1.StatefulSetSpec{
			Replicas:             &replicas,
			PodManagementPolicy:  appsv1.ParallelPodManagement,
			Selector:             &metav1.LabelSelector{MatchLabels: labels},
			Template:             corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: labels}, Spec: pod},
			VolumeClaimTemplates: []corev1.PersistentVolumeClaim{*Claim("data", class, "1Gi")},
		},
	}
}

// FakeNode returns a Ready node with 4 CPUs and 16Gi, for a cluster that is only a control plane.
func FakeNode(name, zone string) *corev1.Node {
	labels := nodeLabels(zone, defaultMachineType)
	labels[corev1.LabelHostname] = name
	labels[ZoneKey] = zone
	room := corev1.ResourceList{
		corev1.ResourceCPU:    resource.MustParse("4"),
		corev1.ResourceMemory: resource.MustParse("16Gi"),
		corev1.ResourcePods:   resource.MustParse("110"),
	}
	return &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: labels},
		Status: corev1.NodeStatus{
			Capacity:    room,
			Allocatable: room.DeepCopy(),
			Conditions:  []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}},
		},
	}
}

// nodeLabels are those that Compute Engine's cloud provider sets.
func nodeLabels(zone, machineType string) map[string]string {
	return map[string]string{
		corev1.LabelTopologyZone:       zone,
		corev1.LabelTopologyRegion:     zone[:len(zone)-len("-a")],
		corev1.LabelInstanceTypeStable: machineType,
	}
}
