//go:build e2e

package cluster

import (
	"context"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// Release is the name of the chart's release, and of its namespace.
const Release = "platter"

// Upgrade installs or upgrades the release with Options.Values and then values, and waits until it is up.
func (c *Cluster) Upgrade(t testing.TB, values ...string) {
	t.Helper()
	c.UpgradeTo(t, c.paths.chart(), values...)
}

// UpgradeTo is Upgrade with the chart in another folder.
func (c *Cluster) UpgradeTo(t testing.TB, chart string, values ...string) {
	t.Helper()
	Must(t, c.upgrade(t.Context(), chart, values))
}

// Uninstall removes the release, and waits until its pods are gone.
func (c *Cluster) Uninstall(t testing.TB) {
	t.Helper()
	// Helm's own --wait can end early, and then fails on whatever is still terminating.
	_, err := output(t.Context(), "helm", "uninstall", Release, "--namespace", Release)
	Must(t, err)
	c.Kubectl(t, "--namespace", Release, "wait", "--for=delete", "pods", "--all", "--timeout="+awaitLimit.String())
}

// ChartPods returns the pods of a component: controller, node or recovery.
func (c *Cluster) ChartPods(t testing.TB, component string) []corev1.Pod {
	t.Helper()
	pods, err := c.chartPods(t.Context(), component)
	Must(t, err)
	return pods
}

func (c *Cluster) chartPods(ctx context.Context, component string) ([]corev1.Pod, error) {
	var pods corev1.PodList
	labels := client.MatchingLabels{"app.kubernetes.io/component": component}
	err := c.Client.List(ctx, &pods, client.InNamespace(Release), labels)
	return slices.DeleteFunc(pods.Items, func(pod corev1.Pod) bool { return pod.DeletionTimestamp != nil }), err
}

func (c *Cluster) installAddOns(ctx context.Context) error {
	if _, err := output(ctx, "kubectl", "create", "--kustomize", c.paths.Tools["snapshot-crds"]); err != nil {
		return err
	}
	err := c.daemon("snapshot-controller", "--kubeconfig="+c.Kubeconfig, "--kube-api-qps=50", "--kube-api-burst=100")
	if err != nil {
		return err
	}
	for _, node := range c.Nodes {
		if err := node.awaitReady(ctx); err != nil {
			return err
		}
	}
	if c.options.NoChart {
		return nil
	}
	return c.upgrade(ctx, c.paths.chart(), nil)
}

func (c *Cluster) upgrade(ctx context.Context, chart string, values []string) error {
	args := []string{
		"upgrade", Release, chart,
		"--install", "--namespace", Release, "--create-namespace", "--wait", "--timeout=" + awaitLimit.String(),
	}
	for _, value := range slices.Concat(c.baseValues(), c.options.Values, values) {
		args = append(args, "--set", value)
	}
	if _, err := output(ctx, "helm", args...); err != nil {
		return err
	}
	return c.awaitRegistration(ctx)
}

func (c *Cluster) baseValues() []string {
	values := []string{"image=" + imageName("platter")}
	for _, sidecar := range []string{"provisioner", "attacher", "resizer", "snapshotter"} {
		values = append(values, "sidecars."+sidecar+".image="+imageName(sidecar))
	}
	deployments := []string{"controller"}
	if c.options.Recovery {
		values = append(values, "recovery.enabled=true")
		deployments = append(deployments, "recovery")
	}
	for _, name := range deployments {
		values = append(values,
			name+".replicas=1",
			name+`.nodeSelector.kubernetes\.io/hostname=`+c.Nodes[0].Name,
			name+".extraArgs[0]=--compute-endpoint="+c.CloudURL)
	}
	return values
}

// awaitRegistration waits for each node that runs a node plugin to list the driver.
func (c *Cluster) awaitRegistration(ctx context.Context) error {
	pods, err := c.chartPods(ctx, "node")
	if err != nil {
		return err
	}
	return Poll(ctx, "the driver to register", func() error {
		for _, pod := range pods {
			var node storagev1.CSINode
			if err := c.Client.Get(ctx, client.ObjectKey{Name: pod.Spec.NodeName}, &node); err != nil {
				return err
			}
			if err := Unless(len(node.Spec.Drivers) > 0, "%s lists no driver", node.Name); err != nil {
				return err
			}
		}
		return nil
	})
}
