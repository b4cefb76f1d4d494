//go:build e2e

// Command attacher stands in for external-attacher in the test cluster, where
// the real one cannot be installed. It follows that sidecar's documented
// behaviour, takes the flags that the chart passes to it, and makes the same
// kinds of API request, so that the chart's RBAC rules are put to the test.
package main

import (
	"context"
	"errors"
	"flag"
	"log"
	"net/http"
	"os"
	"strings"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/kubernetes-csi/csi-lib-utils/rpc"
	"google.golang.org/grpc"
	"google.golang.org/grpc/connectivity"
	"google.golang.org/grpc/credentials/insecure"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/leaderelection"
	"k8s.io/client-go/tools/leaderelection/resourcelock"
)

// The names and defaults are external-attacher's.
var (
	csiAddress     = flag.String("csi-address", "/run/csi/socket", "The driver's socket.")
	httpEndpoint   = flag.String("http-endpoint", "", "Where to answer the liveness probe.")
	leaderElection = flag.Bool("leader-election", false, "Work only while holding the lease.")
	timeout        = flag.Duration("timeout", 15*time.Second, "The limit on one call to the driver.")
	retryStart     = flag.Duration("retry-interval-start", time.Second, "The first pause after a failure, which doubles.")
	retryMax       = flag.Duration("retry-interval-max", 5*time.Minute, "The longest pause after a failure.")
	reconcileSync  = flag.Duration("reconcile-sync", time.Minute, "How often to compare attachments with ListVolumes.")
	workers        = flag.Int("worker-threads", 10, "How many attachments to handle at once.")
	defaultFSType  = flag.String("default-fstype", "", "The filesystem of a volume that names none.")
	apiQPS         = flag.Float64("kube-api-qps", 5, "Requests a second to the Kubernetes API.")
	apiBurst       = flag.Int("kube-api-burst", 10, "Requests in a burst to the Kubernetes API.")
)

func main() {
	flag.Parse()
	log.Fatal(run(context.Background()))
}

func run(ctx context.Context) error {
	config, err := rest.InClusterConfig()
	if err != nil {
		return err
	}
	config.QPS, config.Burst = float32(*apiQPS), *apiBurst
	kube, err := kubernetes.NewForConfig(config)
	if err != nil {
		return err
	}
	d, err := connect(ctx)
	if err != nil {
		return err
	}
	go func() {
		log.Fatal(http.ListenAndServe(*httpEndpoint, http.HandlerFunc(func(http.ResponseWriter, *http.Request) {})))
	}()
	if *leaderElection {
		return runAsLeader(ctx, kube, d)
	}
	newAttacher(kube, d).run(ctx)
	return ctx.Err()
}

func runAsLeader(ctx context.Context, kube kubernetes.Interface, d driver) error {
	pod, err := os.Hostname()
	if err != nil {
		return err
	}
	leaderelection.RunOrDie(ctx, leaderelection.LeaderElectionConfig{
		Lock: &resourcelock.LeaseLock{
			LeaseMeta: metav1.ObjectMeta{
				Namespace: os.Getenv("POD_NAMESPACE"),
				Name:      "external-attacher-leader-" + d.sanitizedName(),
			},
			Client:     kube.CoordinationV1(),
			LockConfig: resourcelock.ResourceLockConfig{Identity: pod},
		},
		LeaseDuration: 15 * time.Second,
		RenewDeadline: 10 * time.Second,
		RetryPeriod:   5 * time.Second,
		Callbacks: leaderelection.LeaderCallbacks{
			OnStartedLeading: newAttacher(kube, d).run,
			OnStoppedLeading: func() {},
		},
	})
	return errors.New("lost the lease")
}

// driver is the CSI controller in the attacher's pod.
type driver struct {
	csi.ControllerClient
	name         string
	capabilities rpc.ControllerCapabilitySet
}

// connect waits for the driver. As with every sidecar, losing it later ends the process.
func connect(ctx context.Context) (d driver, err error) {
	conn, err := grpc.NewClient("unix:"+*csiAddress,
		grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithIdleTimeout(0))
	if err != nil {
		return d, err
	}
	err = wait.PollUntilContextCancel(ctx, 200*time.Millisecond, true, func(ctx context.Context) (bool, error) {
		conn.ResetConnectBackoff()
		ready, _ := rpc.Probe(ctx, conn)
		return ready, nil
	})
	if err != nil {
		return d, err
	}
	go func() {
		conn.WaitForStateChange(ctx, connectivity.Ready)
		log.Fatal("lost the connection to the driver")
	}()
	d.ControllerClient = csi.NewControllerClient(conn)
	if d.name, err = rpc.GetDriverName(ctx, conn); err != nil {
		return d, err
	}
	if d.capabilities, err = rpc.GetControllerCapabilities(ctx, conn); err != nil {
		return d, err
	}
	if !d.capabilities[csi.ControllerServiceCapability_RPC_PUBLISH_UNPUBLISH_VOLUME] {
		return d, errors.New("the driver does not attach volumes")
	}
	return d, nil
}

func (d driver) sanitizedName() string { return strings.ReplaceAll(d.name, ".", "-") }
func (d driver) finalizer() string     { return "external-attacher/" + d.sanitizedName() }
