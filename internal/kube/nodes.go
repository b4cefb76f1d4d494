package kube

import (
	"cmp"
	"encoding/json"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/platter-csi/platter/pkg/cloud"
)

// NodeZone returns the node's zone, or "" if no label gives one.
func NodeZone(node *corev1.Node) string {
	for _, key := range ZoneKeys {
		if zone := node.Labels[key]; zone != "" {
			return zone
		}
	}
	return ""
}

// NodeInstance returns the node's virtual machine, from its provider ID or
// from what the driver registered.
func NodeInstance(node *corev1.Node) (cloud.InstanceID, bool) {
	text := registeredNodeID(node)
	if path, ok := strings.CutPrefix(node.Spec.ProviderID, "gce://"); ok {
		if p := strings.Split(path, "/"); len(p) == 3 {
			text = cloud.InstanceID{Project: p[0], Zone: p[1], Name: p[2]}.String()
		}
	}
	id, err := cloud.ParseInstanceID(text)
	return id, err == nil
}

// NodeReady reports whether the node's Ready condition is true.
func NodeReady(node *corev1.Node) bool {
	return slices.ContainsFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool {
		return c.Type == corev1.NodeReady && c.Status == corev1.ConditionTrue
	})
}

// registeredNodeID reads the kubelet's record of each driver's ID for the node.
func registeredNodeID(node *corev1.Node) string {
	var byDriver map[string]string
	if json.Unmarshal([]byte(node.Annotations["csi.volume.kubernetes.io/nodeid"]), &byDriver) != nil {
		return ""
	}
	for _, id := range byDriver {
		if _, err := cloud.ParseInstanceID(id); err == nil {
			return id
		}
	}
	return ""
}

// MachineType returns the node's machine type, such as n2-standard-4, or "".
func MachineType(node *corev1.Node) string {
	return cmp.Or(node.Labels[corev1.LabelInstanceTypeStable], node.Labels[corev1.LabelInstanceType])
}
