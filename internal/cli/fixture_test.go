package cli_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"

	"k8s.io/cli-runtime/pkg/genericiooptions"
	"sigs.k8s.io/yaml"

	"github.com/platter-csi/platter/internal/cli"
	"github.com/platter-csi/platter/pkg/cloud"
	"github.com/platter-csi/platter/pkg/emulator"
)

// kinds has what the API server serves, by resource. It lacks the optional ones.
var kinds = map[string][2]string{
	"namespaces": {"v1", "Namespace"}, "nodes": {"v1", "Node"}, "pods": {"v1", "Pod"},
	"persistentvolumes": {"v1", "PersistentVolume"}, "persistentvolumeclaims": {"v1", "PersistentVolumeClaim"},
	"csinodes": {"storage.k8s.io/v1", "CSINode"}, "storageclasses": {"storage.k8s.io/v1", "StorageClass"},
	"volumeattachments": {"storage.k8s.io/v1", "VolumeAttachment"},
	"csidrivers":        {"storage.k8s.io/v1", "CSIDriver"}, "leases": {"coordination.k8s.io/v1", "Lease"},
	"events": {"v1", "Event"}, "configmaps": {"v1", "ConfigMap"},
	"statefulsets": {"apps/v1", "StatefulSet"}, "poddisruptionbudgets": {"policy/v1", "PodDisruptionBudget"},
}

// desk is an operator's machine, with an API server that only lists, and an emulated cloud.
type desk struct {
	t        *testing.T
	cloud    *emulator.Emulator
	endpoint string
	objects  map[string][]json.RawMessage
	// forbidden is a resource that may not be listed.
	forbidden string
	// summary is what every kubelet answers.
	summary string

	mu       sync.Mutex
	requests []string
}

func newDesk(t *testing.T) *desk {
	d := &desk{t: t, cloud: emulator.New(emulator.Config{}), objects: map[string][]json.RawMessage{}}
	t.Cleanup(d.cloud.Close)
	d.endpoint = d.serve(d.cloud)
	home := t.TempDir()
	kubeconfig := fmt.Sprintf(`{"current-context": "test", "clusters": [{"name": "test", "cluster": {"server": %q}}],
		"contexts": [{"name": "test", "context": {"cluster": "test", "namespace": "shop"}}]}`, d.serve(d))
	d.must(os.WriteFile(filepath.Join(home, "config"), []byte(kubeconfig), 0o600))
	t.Setenv("KUBECONFIG", filepath.Join(home, "config"))
	t.Setenv("HOME", home)
	t.Setenv("CLOUDSDK_CONFIG", home)
	t.Setenv("GOOGLE_APPLICATION_CREDENTIALS", "")
	d.useMetadata(http.NotFoundHandler())
	d.add("namespaces", `metadata: {name: kube-system, uid: ours}`)
	d.add("namespaces", `metadata: {name: shop}`)
	return d
}

func (d *desk) must(err error) {
	d.t.Helper()
	if err != nil {
		d.t.Fatal(err)
	}
}

func (d *desk) serve(handler http.Handler) string {
	server := httptest.NewServer(handler)
	d.t.Cleanup(server.Close)
	return server.URL
}

func (d *desk) useMetadata(handler http.Handler) {
	d.t.Setenv("GCE_METADATA_HOST", strings.TrimPrefix(d.serve(handler), "http://"))
}

func (d *desk) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	resource := path.Base(r.URL.Path)
	d.mu.Lock()
	d.requests = append(d.requests, r.Method+" "+resource)
	d.mu.Unlock()
	kind, served := kinds[resource]
	if resource == d.forbidden {
		http.Error(w, "not yours", http.StatusForbidden)
		return
	} else if resource == "summary" {
		_, _ = w.Write([]byte(d.summary))
		return
	} else if !served {
		http.NotFound(w, r)
		return
	}
	if strings.Contains(r.Header.Get("Accept"), "PartialObjectMetadataList") {
		kind = [2]string{"meta.k8s.io/v1", "PartialObjectMetadata"}
	}
	from, _ := strconv.Atoi(r.URL.Query().Get("continue"))
	limit, _ := strconv.Atoi(r.URL.Query().Get("limit"))
	items, next := d.objects[resource][from:], ""
	if limit > 0 && len(items) > limit {
		items, next = items[:limit], strconv.Itoa(from+limit)
	}
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(map[string]any{
		"apiVersion": kind[0], "kind": kind[1] + "List", "metadata": map[string]string{"continue": next}, "items": items,
	})
}

func (d *desk) add(resource, format string, args ...any) {
	d.t.Helper()
	object, err := yaml.YAMLToJSON(fmt.Appendf(nil, format, args...))
	d.must(err)
	d.objects[resource] = append(d.objects[resource], object)
}

func (d *desk) addNode(name, zone string) {
	d.add("nodes", `{metadata: {name: %[1]s, labels: {topology.gke.io/zone: %[2]s}},
  spec: {providerID: "gce://sandbox/%[2]s/%[1]s"},
  status: {allocatable: {pods: 110}, conditions: [{type: Ready, status: "True"}]}}`, name, zone)
}

// addReplica adds a pod, which is Pending if node is "", with a claim, a volume and a disk.
func (d *desk) addReplica(name, node, zone string) {
	tags := cloud.Tags{VolumeName: "pvc-" + name, ClusterID: "ours"}
	id, err := d.cloud.AddDisk(emulator.DiskSpec{Name: "pvc-" + name, Zone: zone, Description: tags.Description()})
	d.must(err)
	d.add("persistentvolumes", `{metadata: {name: pvc-%[1]s}, status: {phase: Bound},
  spec: {storageClassName: balanced, capacity: {storage: 10Gi},
  claimRef: {namespace: shop, name: data-%[1]s, uid: %[1]s}, csi: {driver: pd.csi.storage.gke.io, volumeHandle: %[2]s},
  nodeAffinity: {required: {nodeSelectorTerms: [{matchExpressions: [
    {key: topology.gke.io/zone, operator: In, values: [%[3]s]}]}]}}}}`, name, id, zone)
	d.add("persistentvolumeclaims", `{metadata: {namespace: shop, name: data-%[1]s, uid: %[1]s},
  spec: {volumeName: pvc-%[1]s}, status: {phase: Bound}}`, name)
	d.add("pods", `{metadata: {namespace: shop, name: %[1]s,
  ownerReferences: [{kind: StatefulSet, uid: db, controller: true}]},
  status: {phase: Pending, conditions: [{type: PodReadyToStartContainers, status: "True"}]},
  spec: {nodeName: %[2]q, volumes: [{name: data, persistentVolumeClaim: {claimName: data-%[1]s}}]}}`, name, node)
}

// run returns all that the command printed, and its exit code.
func (d *desk) run(args ...string) (string, int) {
	return d.runAs("kubectl-platter", append(args, "--compute-endpoint", d.endpoint)...)
}

func (d *desk) runAs(program string, args ...string) (string, int) {
	var out bytes.Buffer
	code := cli.Run(d.t.Context(), append([]string{program}, args...), genericiooptions.IOStreams{
		In: &bytes.Buffer{}, Out: &out, ErrOut: &out,
	})
	return out.String(), code
}

// expect runs a command line, and checks its exit code and that it printed each of the texts.
func (d *desk) expect(line string, code int, texts ...string) string {
	d.t.Helper()
	out, got := d.run(strings.Fields(line)...)
	for _, text := range texts {
		if !strings.Contains(out, text) {
			d.t.Errorf("%s did not print %q:\n%s", line, text, out)
		}
	}
	if got != code {
		d.t.Errorf("%s exited with %d, want %d:\n%s", line, got, code, out)
	}
	return out
}
