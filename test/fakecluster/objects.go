package fakecluster

import (
	"cmp"
	"fmt"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// Meta names an object of Namespace.
func Meta(name string) metav1.ObjectMeta { return metav1.ObjectMeta{Namespace: Namespace, Name: name} }

// Class returns a StorageClass of the driver that waits for the first consumer and allows expansion.
func Class(name string, parameters map[string]string) *storagev1.StorageClass {
	return &storagev1.StorageClass{
		ObjectMeta: metav1.ObjectMeta{Name: name}, Provisioner: driverName, Parameters: parameters,
		VolumeBindingMode: new(storagev1.VolumeBindingWaitForFirstConsumer), AllowVolumeExpansion: new(true),
	}
}

// PVC returns one of 10 GiB.
func PVC(name, class string) *corev1.PersistentVolumeClaim {
	return &corev1.PersistentVolumeClaim{ObjectMeta: Meta(name), Spec: corev1.PersistentVolumeClaimSpec{
		StorageClassName: &class, AccessModes: []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce},
		Resources: corev1.VolumeResourceRequirements{Requests: storage(10 << 30)},
	}}
}

// Pod returns a pod without an owner that uses the PVCs.
func Pod(name string, claims ...string) *corev1.Pod {
	pod := &corev1.Pod{ObjectMeta: Meta(name), Spec: corev1.PodSpec{Containers: []corev1.Container{{Name: "db"}}}}
	for _, claim := range claims {
		pod.Spec.Volumes = append(pod.Spec.Volumes, volumeFor(claim, claim))
	}
	return pod
}

func volumeFor(name, claim string) corev1.Volume {
	return corev1.Volume{Name: name, VolumeSource: corev1.VolumeSource{
		PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: claim},
	}}
}

// StatefulSet returns one with a PVC template of the class for each name. Its pods have the label app=NAME.
func StatefulSet(name, class string, replicas int32, templates ...string) *appsv1.StatefulSet {
	app := map[string]string{"app": name}
	set := &appsv1.StatefulSet{ObjectMeta: Meta(name), Spec: appsv1.StatefulSetSpec{
		Replicas: &replicas, Selector: &metav1.LabelSelector{MatchLabels: app},
		Template: corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: app}, Spec: Pod(name).Spec},
	}}
	for _, template := range templates {
		pvc := PVC(template, class)
		pvc.Namespace = ""
		set.Spec.VolumeClaimTemplates = append(set.Spec.VolumeClaimTemplates, *pvc)
	}
	return set
}

func (c *Cluster) check(err error) {
	c.t.Helper()
	if err != nil {
		c.t.Fatal(err)
	}
}

// Create creates the objects, or ends the test.
func (c *Cluster) Create(objects ...client.Object) {
	c.t.Helper()
	for _, object := range objects {
		c.check(c.Client.Create(c.ctx, object))
	}
}

// Delete deletes the object of that name, or ends the test.
func (c *Cluster) Delete(object client.Object) {
	c.t.Helper()
	c.check(c.Client.Delete(c.ctx, object))
}

// Update reads the object again, changes it and writes it, or ends the test.
func (c *Cluster) Update(object client.Object, change func()) {
	c.t.Helper()
	c.check(retry.RetryOnConflict(retry.DefaultRetry, func() error {
		c.check(c.Client.Get(c.ctx, client.ObjectKeyFromObject(object), object))
		change()
		return c.Client.Update(c.ctx, object)
	}))
}

// Get returns a copy of the object of Namespace, or of none, with that name. It returns nil if there is none.
func Get[T client.Object](c *Cluster, name string) (found T) {
	c.mu.Lock()
	defer c.mu.Unlock()
	stored := c.objects[kindFor[T]()]
	object := cmp.Or(stored[client.ObjectKey{Namespace: Namespace, Name: name}], stored[client.ObjectKey{Name: name}])
	if object != nil {
		found = object.DeepCopyObject().(T)
	}
	return found
}

// List returns copies of all objects of a type, in every namespace.
func List[T client.Object](c *Cluster) []T {
	c.mu.Lock()
	defer c.mu.Unlock()
	found := all[T](c)
	for i := range found {
		found[i] = found[i].DeepCopyObject().(T)
	}
	return found
}

// PV returns the PV to which a PVC of Namespace is bound, or nil.
func (c *Cluster) PV(claim string) *corev1.PersistentVolume {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.boundPV(Namespace, claim).DeepCopy()
}

// Ready reports whether a pod of Namespace is ready and not being deleted.
func (c *Cluster) Ready(name string) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	pod := get[*corev1.Pod](c, Namespace, name)
	return pod != nil && ready(pod) && !terminating(pod)
}

// Await returns once unmet returns nil, and ends the test with its last error if that takes longer than limit.
func (c *Cluster) Await(limit time.Duration, unmet func() error) {
	c.t.Helper()
	for deadline := time.Now().Add(limit); ; {
		changed, err := c.Changed(), unmet()
		if err == nil {
			return
		}
		if time.Now().After(deadline) {
			c.t.Fatalf("after %s: %v", limit, err)
		}
		awaitChange(c.ctx, changed, 5*time.Second)
	}
}

// AwaitReady waits for pods of Namespace.
func (c *Cluster) AwaitReady(pods ...string) {
	c.t.Helper()
	for _, name := range pods {
		c.Await(30*time.Minute, func() error { return Unless(c.Ready(name), "pod %s is not ready", name) })
	}
}

// Unless returns nil if the condition is met, and otherwise an error.
func Unless(met bool, format string, args ...any) error {
	if met {
		return nil
	}
	return fmt.Errorf(format, args...)
}
