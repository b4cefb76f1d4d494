package deploy_test

import (
	"slices"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
)

func TestRecoveryControllerMayRemoveItsTaintWithFailOverOff(t *testing.T) {
	role := get[*rbacv1.ClusterRole](t, render(t, "platter", "recovery: {enabled: true}"), "ClusterRole/platter-recovery")
	if !slices.ContainsFunc(role.Rules, func(rule rbacv1.PolicyRule) bool {
		return slices.Contains(rule.Resources, "nodes") && slices.Contains(rule.Verbs, "patch")
	}) {
		t.Errorf("no rule lets it patch a node: %v", role.Rules)
	}
}

func TestControllersKeepToDifferentZonesAndLeaveALostOne(t *testing.T) {
	const own = "affinity: {nodeAffinity: {preferredDuringSchedulingIgnoredDuringExecution: [{weight: 1}]}}"
	all := render(t, "platter", "controller: {"+own+"}\nrecovery: {enabled: true, "+own+"}")
	for _, name := range []string{"platter-controller", "platter-recovery"} {
		deployment := get[*appsv1.Deployment](t, all, "Deployment/"+name).Spec
		pod := deployment.Template.Spec
		term := pod.Affinity.PodAntiAffinity.PreferredDuringSchedulingIgnoredDuringExecution[0].PodAffinityTerm
		if *deployment.Replicas < 2 || term.TopologyKey != corev1.LabelTopologyZone || pod.Affinity.NodeAffinity == nil ||
			term.LabelSelector.String() != deployment.Selector.String() {
			t.Errorf("%s has %d replicas and the affinity %v", name, *deployment.Replicas, pod.Affinity)
		}
		if !slices.ContainsFunc(pod.Tolerations, func(toleration corev1.Toleration) bool {
			return toleration.Key == corev1.TaintNodeUnreachable && *toleration.TolerationSeconds < 30
		}) {
			t.Errorf("%s stays on an unreachable node: %v", name, pod.Tolerations)
		}
	}
}
