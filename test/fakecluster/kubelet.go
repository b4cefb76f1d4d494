package fakecluster

import (
	"context"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// CommitPeriod is how often a running pod commits. It also does so as its first and its last act.
const CommitPeriod = 15 * time.Second

// NeverReady is an annotation. A pod that has it runs and commits, but does not become ready.
const NeverReady = "fakecluster/never-ready"

// container is a pod as its kubelet runs it.
type container struct {
	pod            client.ObjectKey
	node, instance string
	mounts         []mount
	// crashed is set if the pod's disks do not belong together, so that it cannot start.
	crashed bool
	stop    context.CancelFunc
}

type mount struct {
	claim    client.ObjectKey
	pv, disk string
}

// syncKubelets starts and stops pods, and does for a node that is out of service what Kubernetes does in its place.
func (c *Cluster) syncKubelets() {
	for uid, running := range c.containers {
		pod := get[*corev1.Pod](c, running.pod.Namespace, running.pod.Name)
		if !c.unreachable[running.node] && (pod == nil || pod.UID != uid || terminating(pod)) {
			c.commit(running)
			running.stop()
			delete(c.containers, uid)
			c.notify()
		}
	}
	for _, pod := range all[*corev1.Pod](c) {
		switch node := pod.Spec.NodeName; {
		case node == "" || finished(pod):
		case c.outOfService(node):
			c.remove(pod, c.unreachable[node] || c.containers[pod.UID] == nil)
		case c.unreachable[node]:
			c.setCondition(pod, corev1.PodReady, false, "")
		case terminating(pod):
			c.remove(pod, true)
		default:
			c.run(pod)
		}
	}
}

func (c *Cluster) run(pod *corev1.Pod) {
	if c.containers[pod.UID] == nil && !c.start(pod) {
		return
	}
	if pod.Status.Phase != corev1.PodRunning {
		edit(c, pod, func(pod *corev1.Pod) { pod.Status.Phase = corev1.PodRunning })
	}
	c.setCondition(pod, corev1.PodReady, !c.containers[pod.UID].crashed && pod.Annotations[NeverReady] == "", "")
}

// start reports whether all of the pod's volumes could be mounted.
func (c *Cluster) start(pod *corev1.Pod) bool {
	node := pod.Spec.NodeName
	started := &container{pod: client.ObjectKeyFromObject(pod), node: node, instance: c.instanceOf(node)}
	for _, name := range claimNames(pod) {
		pv := c.boundPV(pod.Namespace, name)
		if pv == nil || terminating(get[*corev1.PersistentVolumeClaim](c, pod.Namespace, name)) {
			return false
		}
		attachment := get[*storagev1.VolumeAttachment](c, "", attachmentName(pv.Name, node))
		if attachment == nil || !attachment.Status.Attached || terminating(attachment) {
			return false
		}
		claim := client.ObjectKey{Namespace: pod.Namespace, Name: name}
		started.mounts = append(started.mounts, mount{claim, pv.Name, pv.Spec.CSI.VolumeHandle})
	}
	if !c.canWrite(started) {
		return false
	}
	started.crashed = !c.recover(started)
	c.commit(started)
	ctx, stop := context.WithCancel(c.ctx)
	started.stop, c.containers[pod.UID] = stop, started
	c.running.Go(func() {
		for sleep(ctx, CommitPeriod); ctx.Err() == nil; sleep(ctx, CommitPeriod) {
			c.mu.Lock()
			if ctx.Err() == nil {
				c.commit(started)
			}
			c.mu.Unlock()
		}
	})
	return true
}

// canWrite reports whether the pod's instance runs, and is the last to have attached each of its disks.
func (c *Cluster) canWrite(running *container) bool {
	instance, _ := c.Cloud.Instance(running.instance)
	return instance.Status == "RUNNING" && !slices.ContainsFunc(running.mounts, func(m mount) bool {
		disk, _ := c.Cloud.Disk(m.disk)
		return disk.Status != "READY" || len(disk.Users) == 0 ||
			!strings.HasSuffix(disk.Users[len(disk.Users)-1], running.instance)
	})
}
