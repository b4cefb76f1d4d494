//go:build e2e

// Package controlplane_test runs the real platter-recovery, under the chart's
// roles and the documented IAM permissions, against a real control plane. The
// tests play the kubelets and the driver.
package controlplane_test

import (
	"context"
	"errors"
	"fmt"
	"net/http/httptest"
	"os"
	"os/exec"
	"strings"
	"testing"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/platter-csi/platter/api/v1alpha1"
	"github.com/platter-csi/platter/internal/operator"
	"github.com/platter-csi/platter/pkg/emulator"
	"github.com/platter-csi/platter/test/e2e/cluster"
)

var (
	c        *cluster.Cluster
	gce      *emulator.Emulator
	cloudURL string
	// token is that of the chart's account for the controller.
	token string
)

func TestMain(m *testing.M) {
	cluster.Run(cluster.Options{ControlPlaneOnly: true, Recovery: true, Plugin: true}, func(up *cluster.Cluster) int {
		c = up
		dir, err := os.MkdirTemp("", "platter-disks-")
		defer os.RemoveAll(dir)
		if err = errors.Join(err, setUp(context.Background(), dir)); err != nil {
			fmt.Fprintln(os.Stderr, err)
			return 1
		}
		code := m.Run()
		if refusals, err := c.Refusals(); err != nil || len(refusals) > 0 {
			fmt.Fprintln(os.Stderr, "the chart's roles lack something:", refusals, err)
			return 1
		}
		return code
	})
}

func setUp(ctx context.Context, dir string) error {
	gce = emulator.New(emulator.Config{Dir: dir, Permissions: operator.Permissions})
	gce.SetFaults(chooseFault)
	cloudURL = httptest.NewServer(gce).URL
	err := errors.Join(os.Setenv("GCE_METADATA_HOST", strings.TrimPrefix(cloudURL, "http://")),
		v1alpha1.AddToScheme(c.Client.Scheme()), install(ctx))
	if err != nil {
		return err
	}
	for name, zone := range map[string]string{cluster.NodeA1: cluster.ZoneA, cluster.NodeB1: cluster.ZoneB} {
		node, err := newNode(name, zone)
		if err = errors.Join(err, c.Client.Create(ctx, node)); err != nil {
			return err
		}
	}
	go runKubelets(ctx)
	return nil
}

// install makes all that the chart has for recovery alone, but for the pods.
func install(ctx context.Context) error {
	out, err := exec.CommandContext(ctx, "sh", "-ec", `
		helm install platter ../../../../deploy/chart --namespace platter --create-namespace --set "$1"
		kubectl wait --for condition=Established crd/volumemoves.platter-csi.github.io --timeout 4m`, "sh",
		"image=none,driver.enabled=false,recovery.enabled=true,recovery.replicas=0,"+
			"recovery.recreate=true,recovery.failOver=true,"+
			"recovery.namespaces={any},recovery.storageClasses={any}").CombinedOutput()
	if err != nil {
		return fmt.Errorf("%w: %s", err, out)
	}
	request := &authenticationv1.TokenRequest{}
	accounts := c.Clientset.CoreV1().ServiceAccounts(cluster.Release)
	if request, err = accounts.CreateToken(ctx, "platter-recovery", request, metav1.CreateOptions{}); err != nil {
		return err
	}
	token = request.Status.Token
	return nil
}

func instanceOf(node, zone string) string {
	return "projects/" + emulator.DefaultProject + "/zones/" + zone + "/instances/" + node
}

func newNode(name, zone string) (*corev1.Node, error) {
	node := cluster.FakeNode(name, zone)
	node.Spec.ProviderID = "gce://" + emulator.DefaultProject + "/" + zone + "/" + name
	_, err := gce.AddInstance(emulator.InstanceSpec{Name: name, Zone: zone})
	return node, err
}
