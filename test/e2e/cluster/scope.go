//go:build e2e

package cluster

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// Scope is one test's namespace. Its methods end the test if they fail.
type Scope struct {
	// Namespace is unique in the cluster, so it can also name a class.
	Namespace string

	t testing.TB
	c *Cluster
}

var (
	scopes       atomic.Int64
	notInAName   = regexp.MustCompile(`[^a-z0-9]+`)
	noTimeToStop = client.GracePeriodSeconds(0)
)

// Scope makes a namespace that is named after the test and deleted with it.
func (c *Cluster) Scope(t testing.TB) *Scope {
	t.Helper()
	name := notInAName.ReplaceAllString(strings.ToLower(strings.TrimPrefix(t.Name(), "Test")), "-")
	return c.NamedScope(t, fmt.Sprintf("%.30s-%d", name, scopes.Add(1)))
}

// NamedScope is Scope for a namespace whose name matters. If the test fails, it logs what the namespace holds.
func (c *Cluster) NamedScope(t testing.TB, namespace string) *Scope {
	t.Helper()
	s := &Scope{Namespace: namespace, t: t, c: c}
	s.Create(&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: namespace}})
	// Pods are refused until their account exists.
	account := &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: "default"}}
	Must(t, client.IgnoreAlreadyExists(c.Client.Create(t.Context(), account)))
	t.Cleanup(func() {
		ctx := context.Background()
		if t.Failed() {
			state, err := output(ctx, "kubectl", "get", "pods,persistentvolumeclaims,events",
				"--output=wide", "--namespace", namespace)
			t.Logf("namespace %s (error: %v):\n%s", namespace, err, state)
		}
		if c.options.ControlPlaneOnly {
			// No kubelet would confirm that they have stopped.
			Must(t, c.Client.DeleteAllOf(ctx, &corev1.Pod{}, client.InNamespace(namespace), noTimeToStop))
		}
	})
	return s
}

// Create creates objects: in the namespace, or for as long as the test runs if their kind has none.
func (s *Scope) Create(objects ...client.Object) {
	s.t.Helper()
	for _, object := range objects {
		key := s.key(object)
		object.SetNamespace(key.Namespace)
		Must(s.t, s.c.Client.Create(s.t.Context(), object))
		if key.Namespace == "" {
			s.t.Cleanup(func() { Must(s.t, client.IgnoreNotFound(s.c.Client.Delete(context.Background(), object))) })
		}
	}
}

// Get fills in object, which needs only its name.
func (s *Scope) Get(object client.Object) {
	s.t.Helper()
	Must(s.t, s.get(object))
}

// Update reads object, calls change and writes it back, again if someone else wrote first.
func (s *Scope) Update(object client.Object, change func()) {
	s.t.Helper()
	Must(s.t, retry.RetryOnConflict(wait.Backoff{Steps: 50, Duration: 20 * time.Millisecond, Jitter: 1}, func() error {
		s.Get(object)
		before := object.DeepCopyObject().(client.Object)
		change()
		patch := client.MergeFromWithOptions(before, client.MergeFromWithOptimisticLock{})
		return s.c.Client.Patch(context.Background(), object, patch)
	}))
}

// Delete deletes objects, and waits until each is gone or replaced.
func (s *Scope) Delete(objects ...client.Object) {
	s.t.Helper()
	for _, object := range objects {
		s.Get(object)
		Must(s.t, s.c.Client.Delete(s.t.Context(), object))
	}
	for _, object := range objects {
		s.AwaitGone(object)
	}
}

// AwaitGone waits until an object that was read earlier is gone or replaced.
func (s *Scope) AwaitGone(object client.Object) {
	s.t.Helper()
	now := object.DeepCopyObject().(client.Object)
	Await(s.t, object.GetName()+" to go", func() error {
		if err := s.get(now); apierrors.IsNotFound(err) || now.GetUID() != object.GetUID() {
			return nil
		}
		return fmt.Errorf("it is there, with finalizers %q", now.GetFinalizers())
	})
}

// Await reads object until it exists and ready is true.
func (s *Scope) Await(object client.Object, what string, ready func() bool) {
	s.t.Helper()
	Await(s.t, object.GetName()+" "+what, func() error {
		if err := s.get(object); err != nil {
			return err
		}
		return Unless(ready(), "it is %v", object)
	})
}

// AwaitRunning returns the named pod once it is ready.
func (s *Scope) AwaitRunning(name string) *corev1.Pod {
	s.t.Helper()
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: name}}
	s.Await(pod, "to run", func() bool { return PodReady(pod) })
	return pod
}

// PodReady reports whether pod is ready and not being deleted.
func PodReady(pod *corev1.Pod) bool {
	return pod.DeletionTimestamp == nil && slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
	})
}

// AwaitBound returns the volume of the named claim, once it has one.
func (s *Scope) AwaitBound(name string) *corev1.PersistentVolume {
	s.t.Helper()
	claim := &corev1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{Name: name}}
	s.Await(claim, "to be bound", func() bool { return claim.Status.Phase == corev1.ClaimBound })
	volume := &corev1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: claim.Spec.VolumeName}}
	s.Get(volume)
	return volume
}

// AwaitEvent returns the message of an event about the named object, once there is one that holds text.
func (s *Scope) AwaitEvent(name, text string) (message string) {
	s.t.Helper()
	Await(s.t, fmt.Sprintf("an event about %s that says %q", name, text), func() error {
		var events corev1.EventList
		err := s.c.Client.List(s.t.Context(), &events,
			client.InNamespace(s.Namespace), client.MatchingFields{"involvedObject.name": name})
		if err != nil {
			return err
		}
		for _, event := range events.Items {
			if message = event.Message; strings.Contains(message, text) {
				return nil
			}
		}
		return fmt.Errorf("the last of %d says %q", len(events.Items), message)
	})
	return message
}

// Exec runs a shell script in a pod, and returns what it prints, trimmed.
func (s *Scope) Exec(pod, script string) string {
	s.t.Helper()
	out, err := s.TryExec(pod, script)
	Must(s.t, err)
	return out
}

// TryExec is Exec for a script that may fail.
func (s *Scope) TryExec(pod, script string) (string, error) {
	return output(s.t.Context(), "kubectl", "exec", "--namespace", s.Namespace, pod, "--", "sh", "-ec", script)
}

// SharedDir is a folder that every container has at /platter/shared. No fault touches it.
func (s *Scope) SharedDir() string { return s.c.paths.shared() }

// get does not use the test's context, so that clean-ups can call it.
func (s *Scope) get(object client.Object) error {
	return s.c.Client.Get(context.Background(), s.key(object), object)
}

// key puts an object that names no namespace into this one, if its kind has namespaces.
func (s *Scope) key(object client.Object) client.ObjectKey {
	s.t.Helper()
	key := client.ObjectKeyFromObject(object)
	namespaced, err := s.c.Client.IsObjectNamespaced(object)
	Must(s.t, err)
	if namespaced && key.Namespace == "" {
		key.Namespace = s.Namespace
	}
	return key
}
