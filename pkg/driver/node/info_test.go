//go:build linux

package node_test

import (
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"
	registration "k8s.io/kubelet/pkg/apis/pluginregistration/v1"

	"github.com/platter-csi/platter/pkg/emulator"
	"github.com/platter-csi/platter/test/kubelet"
)

const override = "node-restriction.kubernetes.io/gke-volume-attach-limit-override"

func serveMetadata(t *testing.T, handler http.Handler) {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	t.Setenv("GCE_METADATA_HOST", server.Listener.Addr().String())
	t.Setenv("KUBERNETES_SERVICE_HOST", "")
}

func runOn(t *testing.T, machineType string) (instanceID string) {
	cloud := emulator.New(emulator.Config{})
	t.Cleanup(cloud.Close)
	id, err := cloud.AddInstance(emulator.InstanceSpec{Zone: "us-central1-b", Name: "vm", MachineType: machineType})
	must(t, err)
	serveMetadata(t, cloud.Metadata(id))
	return id
}

// apiServer serves the Node "worker", one StorageClass and, for each PV, the PVC shop/data-PV.
type apiServer struct {
	pvRequests atomic.Int32
	// diskType is the class's. While it is nil, the classes may not be listed.
	diskType atomic.Pointer[string]
}

// runInPod mounts a service account as a pod has it.
func runInPod(t *testing.T, labels map[string]string) *apiServer {
	needMachine(t)
	served := new(apiServer)
	api := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if pv, ok := strings.CutPrefix(r.URL.Path, "/api/v1/persistentvolumes/"); ok {
			served.pvRequests.Add(1)
			_, _ = fmt.Fprintf(w, `{"spec": {"claimRef": {"namespace": "shop", "name": "data-%s"}}}`, pv)
			return
		}
		if diskType := served.diskType.Load(); diskType != nil && r.URL.Path == "/apis/storage.k8s.io/v1/storageclasses" {
			_, _ = fmt.Fprintf(w, `{"items": [{}, {"parameters": {"Type": %q}}]}`, *diskType)
			return
		}
		if r.URL.Path != "/api/v1/nodes/worker" || r.Header.Get("Authorization") != "Bearer token" {
			w.WriteHeader(http.StatusForbidden)
		}
		_ = json.NewEncoder(w).Encode(map[string]any{"kind": "Node", "metadata": map[string]any{"labels": labels}})
	}))
	t.Cleanup(api.Close)
	host, port, err := net.SplitHostPort(api.Listener.Addr().String())
	must(t, err)
	t.Setenv("KUBERNETES_SERVICE_HOST", host)
	t.Setenv("KUBERNETES_SERVICE_PORT", port)

	const account = "/var/run/secrets/kubernetes.io/serviceaccount"
	// The guest and the test's files are below /var/run, and must stay in sight.
	scratch, err := unix.OpenTree(unix.AT_FDCWD, os.TempDir(),
		unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC|unix.AT_RECURSIVE)
	must(t, err)
	defer unix.Close(scratch)
	must(t, unix.Mount("tmpfs", "/var/run", "tmpfs", 0, ""))
	t.Cleanup(func() { must(t, unix.Unmount("/var/run", unix.MNT_DETACH)) })
	must(t, errors.Join(os.MkdirAll(account, 0o700), os.MkdirAll(os.TempDir(), 0o700),
		os.WriteFile(account+"/token", []byte("token\n"), 0o600),
		os.WriteFile(account+"/ca.crt", pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: api.Certificate().Raw}),
			0o600)))
	must(t, unix.MoveMount(scratch, "", unix.AT_FDCWD, os.TempDir(), unix.MOVE_MOUNT_F_EMPTY_PATH))
	return served
}

func (p *plugin) info(t *testing.T) *csi.NodeGetInfoResponse {
	t.Helper()
	info, err := p.NodeGetInfo(t.Context(), &csi.NodeGetInfoRequest{})
	must(t, err)
	return info
}

func TestInfoComesFromTheMetadataServer(t *testing.T) {
	for machineType, limit := range map[string]int64{
		"n2-standard-4": 127, "n4-standard-4": 15, "n4d-standard-16": 31, "q9-standard-64": 15,
	} {
		id, p := runOn(t, machineType), newPlugin(t, "")
		info := p.info(t)
		if info.GetNodeId() != id || info.GetMaxVolumesPerNode() != limit ||
			info.GetAccessibleTopology().GetSegments()["topology.gke.io/zone"] != "us-central1-b" {
			t.Errorf("%s: got %v, want %s with %d disks", machineType, info, id, limit)
		}
		if machineType == "q9-standard-64" {
			wantText(t, p.log.String(), "unknown machine family", override)
		}
	}
}

func TestInfoNeedsTheMetadataServerUntilItHasAnswered(t *testing.T) {
	p := newPlugin(t, "")
	serveMetadata(t, http.NotFoundHandler())
	_, err := p.NodeGetInfo(t.Context(), &csi.NodeGetInfoRequest{})
	wantError(t, err, codes.Unavailable, "metadata server")

	id := runOn(t, "n2-standard-4")
	p.info(t)
	serveMetadata(t, http.NotFoundHandler())
	if info := p.info(t); info.GetNodeId() != id || info.GetMaxVolumesPerNode() != 127 {
		t.Errorf("got %v, want %s with 127 disks", info, id)
	}
}

func TestNodeLabelsSetTheLimitAndDiskTypes(t *testing.T) {
	for _, c := range []struct {
		machineType, value string
		want               int64
	}{
		{"n4-standard-4", "40", 40}, {"n4-standard-4", "128", 15}, {"n4-standard-4", "0", 15},
		{"n4-standard-4", "many", 15}, {"e2-small", "40", 15},
	} {
		t.Run(c.machineType+"="+c.value, func(t *testing.T) {
			runOn(t, c.machineType)
			runInPod(t, map[string]string{override: c.value, "disk-type.gke.io/hyperdisk-balanced": "true", "team": "db"})
			info := newPlugin(t, "worker").info(t)
			topology := map[string]string{"topology.gke.io/zone": "us-central1-b", "disk-type.gke.io/hyperdisk-balanced": "true"}
			if info.GetMaxVolumesPerNode() != c.want || !maps.Equal(info.GetAccessibleTopology().GetSegments(), topology) {
				t.Errorf("got %v, want %d disks and %v", info, c.want, topology)
			}
		})
	}
}

func TestUnlabelledNodeReportsTheDiskTypesOfItsMachine(t *testing.T) {
	runOn(t, "h3-standard-88")
	runInPod(t, map[string]string{"team": "db"})
	want := map[string]string{
		"topology.gke.io/zone":                  "us-central1-b",
		"disk-type.gke.io/pd-balanced":          "true",
		"disk-type.gke.io/hyperdisk-balanced":   "true",
		"disk-type.gke.io/hyperdisk-throughput": "true",
	}
	if got := newPlugin(t, "worker").info(t).GetAccessibleTopology().GetSegments(); !maps.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
	if got := newPlugin(t, "forbidden").info(t).GetAccessibleTopology().GetSegments(); len(got) != 1 {
		t.Errorf("a Node that could not be read got %v, want only its zone", got)
	}
}

func TestUnreadableNodeNeverFailsRegistration(t *testing.T) {
	check := func(says string) {
		p := newPlugin(t, "forbidden")
		if got := p.info(t).GetMaxVolumesPerNode(); got != 15 {
			t.Errorf("the limit is %d", got)
		}
		wantText(t, p.log.String(), says)
	}
	runOn(t, "n4-standard-4")
	check("not running in a pod")
	runInPod(t, map[string]string{override: "40"})
	check("403 Forbidden")
}

func TestDriverRegistersAgainOnceTheNodeCanBeRead(t *testing.T) {
	needMachine(t)
	runOn(t, "n4-standard-4")
	runInPod(t, map[string]string{override: "40"})
	const token = "/var/run/secrets/kubernetes.io/serviceaccount/token"
	must(t, os.WriteFile(token, []byte("not yet valid"), 0o600))
	limitsAround(t, 15, 40, func() { must(t, os.WriteFile(token, []byte("token"), 0o600)) })
}

func TestMachineWithFewHyperdiskSlotsReportsThemIfAClassMakesHyperdisks(t *testing.T) {
	for _, c := range []struct {
		machineType, diskType, override string
		want                            int64
	}{
		{"c3-standard-8", "hyperdisk-balanced", "", 15}, {"c3d-standard-60", " Dynamic", "", 31},
		{"h3-standard-88", "hyperdisk-throughput", "", 7}, {"c3-standard-8", "hyperdisk-balanced", "100", 100},
		{"c3-standard-8", "pd-ssd", "", 127}, {"n2-standard-8", "hyperdisk-balanced", "", 127},
	} {
		t.Run(c.machineType+" "+c.diskType, func(t *testing.T) {
			runOn(t, c.machineType)
			runInPod(t, map[string]string{override: c.override}).diskType.Store(&c.diskType)
			if got := newPlugin(t, "worker").info(t).GetMaxVolumesPerNode(); got != c.want {
				t.Errorf("the limit is %d, want %d", got, c.want)
			}
		})
	}
}

func TestAttachLimitFallsWhenTheFirstHyperdiskClassIsCreated(t *testing.T) {
	runOn(t, "c3-standard-8")
	api := runInPod(t, nil)
	api.diskType.Store(new("pd-ssd"))
	limitsAround(t, 127, 15, func() { api.diskType.Store(new("hyperdisk-balanced")) })
}

func TestAttachLimitIsLowUntilTheClassesCanBeRead(t *testing.T) {
	runOn(t, "c3-standard-8")
	api := runInPod(t, nil)
	limitsAround(t, 15, 127, func() { api.diskType.Store(new("pd-ssd")) })
}

// limitsAround plays the kubelet, and checks the attach limit that the driver registers before and after a change.
func limitsAround(t *testing.T, before, after int64, change func()) {
	p := newPlugin(t, "worker")
	dir := filepath.Dir(p.socket.String())
	go func() { _ = p.service.Register(t.Context(), dir, p.socket) }()
	socket := dir + "/pd.csi.storage.gke.io-reg.sock"
	register := func(want int64) {
		if limit := p.info(t).GetMaxVolumesPerNode(); limit != want {
			t.Fatalf("the limit is %d, want %d", limit, want)
		}
		_, err := registration.NewRegistrationClient(kubelet.Dial(t, socket)).
			NotifyRegistrationStatus(t.Context(), &registration.RegistrationStatus{PluginRegistered: true})
		must(t, err)
	}
	register(before)
	first, err := os.Stat(socket)
	must(t, err)

	change()
	eventually(t, "a new registration socket", func() bool {
		second, err := os.Stat(socket)
		return err == nil && !second.ModTime().Equal(first.ModTime())
	})
	register(after)
}
