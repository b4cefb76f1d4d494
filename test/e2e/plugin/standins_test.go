//go:build e2e

package plugin_test

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/platter-csi/platter/internal/state"
	"github.com/platter-csi/platter/test/e2e/cluster"
)

// serveStats plays the node's kubelet, which the API server's real proxy then reaches. Every PVC is that full.
// The answer has the size and the layout of a real one. Call it before the node is created, or update its status.
func serveStats(t testing.TB, node *corev1.Node, namespace string, pvcs []string, percent int) {
	type object = map[string]any
	filler := object{"time": "2027-01-01T00:00:00Z", "availableBytes": 1 << 36, "capacityBytes": 1 << 37,
		"usedBytes": 1 << 20, "inodesFree": 1 << 22, "inodes": 1 << 23, "inodesUsed": 12}
	var pods []object
	for _, name := range pvcs {
		pods = append(pods, object{
			"cpu": filler, "memory": filler, "network": filler, "ephemeral-storage": filler,
			"containers": []object{{"cpu": filler, "memory": filler, "rootfs": filler, "logs": filler}},
			"volume": []object{filler, {
				"usedBytes": percent << 20, "availableBytes": (100 - percent) << 20,
				"pvcRef": object{"namespace": namespace, "name": name}, "time": time.Now().Add(time.Hour), // never stale
			}},
		})
	}
	summary, err := json.MarshalIndent(object{"pods": pods}, "", " ")
	cluster.Must(t, err)
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		_, _ = w.Write(summary)
	}))
	// The API server does not proxy to a loopback address.
	apiServer, err := url.Parse(c.Config.Host)
	cluster.Must(t, err)
	cluster.Must(t, server.Listener.Close())
	server.Listener, err = net.Listen("tcp", apiServer.Hostname()+":0")
	cluster.Must(t, err)
	server.StartTLS()
	t.Cleanup(server.Close)
	node.Status.Addresses = []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: apiServer.Hostname()}}
	node.Status.DaemonEndpoints.KubeletEndpoint.Port = int32(server.Listener.Addr().(*net.TCPAddr).Port)
}

// runsWithVolume makes the running pod db, whose PVC data is that full.
func (p *scene) runsWithVolume(percent int) *stored {
	v, pod := p.data(cluster.ZoneA), cluster.Pod("db", "data")
	p.Get(p.a)
	serveStats(p.t, p.a, p.Namespace, []string{"data"}, percent)
	cluster.Must(p.t, c.Client.Status().Update(p.t.Context(), p.a))
	p.Create(pod)
	p.scheduled(pod)
	pod.Status.Phase = corev1.PodRunning
	cluster.Must(p.t, c.Client.Status().Update(p.t.Context(), pod))
	return v
}

// setStatus plays the resizer.
func (p *scene) setStatus(pvc *corev1.PersistentVolumeClaim, change func(*corev1.PersistentVolumeClaimStatus)) {
	cluster.Await(p.t, "the status to be written", func() error {
		p.Get(pvc)
		change(&pvc.Status)
		return c.Client.Status().Update(p.t.Context(), pvc)
	})
}

// startRecovery runs the real recovery controller until the test ends.
func (p *scene) startRecovery() {
	c.Kubectl(p.t, "apply", "--server-side", "-f", "../../../deploy/chart/files/crds")
	c.Kubectl(p.t, "wait", "--for", "condition=Established", "crd", "--all", "--timeout", "4m")
	log := &strings.Builder{}
	controller := exec.Command("platter-recovery", "--kubeconfig", c.Kubeconfig, "--compute-endpoint", c.CloudURL)
	controller.Stderr = log
	cluster.Must(p.t, controller.Start())
	lease := &coordinationv1.Lease{
		ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceDefault, Name: state.RecoveryLease},
	}
	p.t.Cleanup(func() {
		cluster.Must(p.t, controller.Process.Kill())
		_ = controller.Wait() // it was killed
		if p.t.Failed() {
			p.t.Logf("the recovery controller's log:\n%s", log)
		}
		cluster.Must(p.t, c.Client.Delete(context.Background(), lease))
	})
	p.Await(lease, "to be held", func() bool { return lease.Spec.RenewTime != nil })
}

var (
	detachDisk = regexp.MustCompile(
		`^gcloud compute instances detach-disk (\S+) --project (\S+) --zone (\S+) --disk (\S+) --disk-scope zonal$`)
	listSnapshots = regexp.MustCompile(`^gcloud compute snapshots list --project (\S+) --filter 'sourceDisk~(\S+)'$`)
)

// gcloud runs a command against the emulator, with Google's program if that is on the PATH.
// Otherwise it does what the command means, which checks its arguments but not its syntax.
func gcloud(t *testing.T, command string) result {
	if _, err := exec.LookPath("gcloud"); err == nil {
		cmd := exec.Command("sh", "-c", command)
		cmd.Env = append(os.Environ(), "CLOUDSDK_CONFIG="+t.TempDir(), "CLOUDSDK_AUTH_DISABLE_CREDENTIALS=true",
			"CLOUDSDK_API_ENDPOINT_OVERRIDES_COMPUTE="+c.CloudURL+"/compute/v1/",
			"CLOUDSDK_COMPONENT_MANAGER_DISABLE_UPDATE_CHECK=true", "CLOUDSDK_CORE_DISABLE_USAGE_REPORTING=true")
		return run(t, cmd)
	}
	if m := detachDisk.FindStringSubmatch(command); m != nil {
		zone := fmt.Sprintf("projects/%s/zones/%s/", m[2], m[3])
		if _, ok := c.Cloud.Instance(zone + "instances/" + m[1]); ok && c.Cloud.DetachDisk(zone+"disks/"+m[4]) == nil {
			return result{}
		}
	} else if m := listSnapshots.FindStringSubmatch(command); m != nil {
		var list struct {
			Items []struct{ Name, SourceDisk string }
		}
		cluster.Must(t, json.Unmarshal(callCloud(t, http.MethodGet, "projects/"+m[1]+"/global/snapshots", ""), &list))
		var r result
		for _, snapshot := range list.Items {
			if regexp.MustCompile(m[2]).MatchString(snapshot.SourceDisk) {
				r.stdout += snapshot.Name + "\n"
			}
		}
		return r
	}
	return result{code: 1, stderr: "the stand-in for gcloud cannot do that"}
}

func callCloud(t *testing.T, method, path, body string) []byte {
	request, err := http.NewRequestWithContext(t.Context(), method, c.CloudURL+"/compute/v1/"+path,
		strings.NewReader(body))
	cluster.Must(t, err)
	response, err := http.DefaultClient.Do(request)
	cluster.Must(t, err)
	defer response.Body.Close()
	answer, err := io.ReadAll(response.Body)
	if err != nil || response.StatusCode != http.StatusOK {
		t.Fatalf("%s %s gave %s (%v): %s", method, path, response.Status, err, answer)
	}
	return answer
}
