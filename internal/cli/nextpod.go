package cli

import (
	"context"
	"fmt"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/platter-csi/platter/internal/kube"
	"github.com/platter-csi/platter/internal/state"
)

// The plugin makes this dry run, and not the recovery controller: the right to create pods in every namespace would
// give the controller the rights of every service account.

const (
	skipPodCheckUsage = "Do not check with a dry run that the pods could be created again."
	podsUnchecked     = "whether the pods can be created again, since you may not create pods"
)

// checkNextPods refuses moves that would stop a pod which admission would then keep from being created again.
func (c *moveRunner) checkNextPods(ctx context.Context, result *movesResult) error {
	if c.skipPodCheck || result.unread != nil {
		return nil
	}
	s, checked := result.workloads, map[string]bool{}
	for _, m := range result.Moves {
		for _, claim := range m.Move.Spec.Claims {
			pod := s.ReplicaOfClaim(m.Move.Namespace, claim).Pod
			if m.Move.UID != "" || !kube.Serving(pod) || checked[kube.Workload(pod)] {
				continue
			}
			checked[kube.Workload(pod)] = true
			switch allowed, err := c.dryRunNextPod(ctx, s, pod); {
			case err != nil:
				return err
			case !allowed:
				result.Unchecked = append(result.Unchecked, podsUnchecked)
				return nil
			}
		}
	}
	return nil
}

// dryRunNextPod reports whether the user has the right to try.
func (o *options) dryRunNextPod(ctx context.Context, s *state.State, pod *corev1.Pod) (allowed bool, err error) {
	next := nextPod(s, pod)
	if next == nil {
		return true, nil
	}
	switch err := o.kubeClient.Create(ctx, next, client.DryRunAll); {
	// Admission comes before the check of the name. Its last step, the quota, counts the old pod too.
	case client.IgnoreAlreadyExists(err) == nil || strings.Contains(err.Error(), "exceeded quota"):
		return true, nil
	case strings.Contains(err.Error(), `cannot create resource "pods"`):
		return false, nil
	case apierrors.IsForbidden(err) || apierrors.IsInvalid(err) || apierrors.IsBadRequest(err):
		return true, fmt.Errorf("pod %s would stay down, since it could not be created again: %w; "+
			"correct its template or, if that policy applies only to you, give --skip-pod-check", pod.Name, err)
	default:
		return true, fmt.Errorf("check that pod %s could be created again: %w; --skip-pod-check goes on without",
			pod.Name, err)
	}
}

// nextPod returns what a StatefulSet or a Deployment would replace the pod with, and nil for any other pod.
func nextPod(s *state.State, pod *corev1.Pod) *corev1.Pod {
	owner := metav1.GetControllerOf(pod)
	var template *corev1.PodTemplateSpec
	if m, ok := s.MemberOf(pod); ok {
		template = m.Set.Spec.Template.DeepCopy()
		for _, claim := range m.Set.Spec.VolumeClaimTemplates {
			others := slices.DeleteFunc(template.Spec.Volumes, func(v corev1.Volume) bool { return v.Name == claim.Name })
			template.Spec.Volumes = append(others, corev1.Volume{Name: claim.Name, VolumeSource: corev1.VolumeSource{
				PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: claim.Name + "-" + pod.Name},
			}})
		}
	}
	for i := range s.Deployments {
		deployment := &s.Deployments[i]
		replicaSet := "ReplicaSet/" + deployment.Name + "-" + pod.Labels[appsv1.DefaultDeploymentUniqueLabelKey]
		if deployment.Namespace == pod.Namespace && kube.Workload(pod) == replicaSet {
			template = deployment.Spec.Template.DeepCopy()
		}
	}
	if template == nil || owner == nil {
		return nil
	}
	owner.BlockOwnerDeletion = nil // which takes a right of its own
	return &corev1.Pod{Spec: template.Spec, ObjectMeta: metav1.ObjectMeta{
		Namespace: pod.Namespace, Name: pod.Name, OwnerReferences: []metav1.OwnerReference{*owner},
		Labels: labels.Merge(pod.Labels, template.Labels), Annotations: template.Annotations,
	}}
}
