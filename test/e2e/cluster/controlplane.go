//go:build e2e

package cluster

import (
	"context"
	"crypto/rand"
	"errors"
	"net"
	"os"
	"path/filepath"

	"github.com/go-logr/logr"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/tools/clientcmd/api"
	"k8s.io/client-go/util/cert"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"
)

// serviceAddress is that of the kubernetes Service: the first of the Service range.
const serviceAddress = "198.19.0.1"

// credentials are the files that secure the API server.
type credentials struct{ certificate, key, tokens, auditPolicy string }

func (c *Cluster) startControlPlane(ctx context.Context) error {
	files, err := c.writeCredentials()
	if err != nil {
		return err
	}
	if err := errors.Join(c.connect(), c.startEtcd(), c.startAPIServer(files)); err != nil {
		return err
	}
	err = Poll(ctx, "the API server", func() error {
		return c.Clientset.Discovery().RESTClient().Get().AbsPath("/readyz").Do(ctx).Error()
	})
	if err != nil {
		return err
	}
	return c.startControllers(files)
}

func (c *Cluster) writeCredentials() (credentials, error) {
	path := func(name string) string { return filepath.Join(c.paths.memory(), name) }
	files := credentials{path("tls.crt"), path("tls.key"), path("tokens.csv"), path("audit.yaml")}
	certificate, key, err := cert.GenerateSelfSignedCertKey(hostAddress, []net.IP{net.ParseIP(serviceAddress)}, nil)
	if err != nil {
		return files, err
	}
	token := rand.Text()
	c.Kubeconfig = os.Getenv("KUBECONFIG")
	return files, errors.Join(
		os.WriteFile(files.certificate, certificate, 0o600),
		os.WriteFile(files.key, key, 0o600),
		os.WriteFile(files.tokens, []byte(token+",admin,admin,system:masters\n"), 0o600),
		os.WriteFile(files.auditPolicy, []byte(auditPolicy), 0o600),
		clientcmd.WriteToFile(api.Config{
			Clusters: map[string]*api.Cluster{
				"e2e": {Server: "https://" + hostAddress, CertificateAuthorityData: certificate},
			},
			AuthInfos:      map[string]*api.AuthInfo{"e2e": {Token: token}},
			Contexts:       map[string]*api.Context{"e2e": {Cluster: "e2e", AuthInfo: "e2e"}},
			CurrentContext: "e2e",
		}, c.Kubeconfig))
}

func (c *Cluster) connect() (err error) {
	log.SetLogger(logr.Discard())
	if c.Config, err = clientcmd.BuildConfigFromFlags("", c.Kubeconfig); err != nil {
		return err
	}
	c.Config.QPS = -1
	c.Config.WarningHandler = rest.NoWarnings{}
	if c.Clientset, err = kubernetes.NewForConfig(c.Config); err != nil {
		return err
	}
	c.Client, err = client.New(c.Config, client.Options{})
	return err
}

func (c *Cluster) startEtcd() error {
	return c.daemon("etcd", "--data-dir="+filepath.Join(c.paths.memory(), "etcd"),
		"--listen-client-urls=http://127.0.0.1:2379", "--advertise-client-urls=http://127.0.0.1:2379",
		"--listen-peer-urls=http://127.0.0.1:2380")
}

func (c *Cluster) startAPIServer(files credentials) error {
	args := []string{
		"--etcd-servers=http://127.0.0.1:2379", "--advertise-address=" + hostAddress, "--secure-port=443",
		"--tls-cert-file=" + files.certificate, "--tls-private-key-file=" + files.key,
		"--token-auth-file=" + files.tokens, "--authorization-mode=RBAC",
		"--service-account-issuer=e2e",
		"--service-account-key-file=" + files.key, "--service-account-signing-key-file=" + files.key,
		"--service-cluster-ip-range=" + serviceAddress + "/24",
		"--allow-privileged", "--kubelet-preferred-address-types=InternalIP",
		"--enable-priority-and-fairness=false",
		// With etcd 3.4, the estimate's count of each resource only ever times out.
		"--feature-gates=SizeBasedListCostEstimate=false",
		"--audit-policy-file=" + files.auditPolicy, "--audit-log-path=" + c.auditLog(),
	}
	if c.options.ControlPlaneOnly {
		// Nothing would lift the not-ready taint from a FakeNode.
		args = append(args, "--disable-admission-plugins=TaintNodesByCondition")
	}
	return c.daemon("kube-apiserver", args...)
}

func (c *Cluster) startControllers(files credentials) error {
	shared := []string{
		"--kubeconfig=" + c.Kubeconfig, "--leader-elect=false", "--secure-port=0",
		"--kube-api-qps=500", "--kube-api-burst=500",
	}
	manager := append([]string{
		"--service-account-private-key-file=" + files.key, "--root-ca-file=" + files.certificate,
		"--flex-volume-plugin-dir=" + filepath.Join(c.paths.memory(), "flex"),
		"--node-monitor-grace-period=20s", "--node-monitor-period=1s", "--pvclaimbinder-sync-period=3s",
	}, shared...)
	if c.options.ControlPlaneOnly {
		// A FakeNode sends no heartbeat.
		manager = append(manager, "--controllers=*,-node-lifecycle-controller")
	}
	return errors.Join(c.daemon("kube-controller-manager", manager...), c.daemon("kube-scheduler", shared...))
}
