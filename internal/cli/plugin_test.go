package cli_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"

	"github.com/platter-csi/platter/pkg/cloud"
	"github.com/platter-csi/platter/pkg/emulator"
)

const zoneA, zoneB, zoneC = "us-central1-a", "us-central1-b", "us-central1-c"

// shop has db-0 on a1, beside the empty a2 and b1, and db-1 waiting for a disk in a zone without nodes.
func shop(t *testing.T) *desk {
	d := newDesk(t)
	d.addNode("a1", zoneA)
	d.addNode("a2", zoneA)
	d.addNode("b1", zoneB)
	d.addReplica("db-0", "a1", zoneA)
	d.addReplica("db-1", "", zoneC)
	return d
}

func TestOutputAndExitCodes(t *testing.T) {
	d := shop(t)
	d.expect("doctor", 1, "PROBLEM pod/db-1 -n shop (NoNodeFits)",
		"safe: disk pvc-db-1 exists in us-central1-c", "1 storage problem in namespace shop.")
	d.expect("doctor -n kube-system", 0, "No storage problems in namespace kube-system.")
	d.expect("doctor -n kube-system -A", 1, "in all namespaces")
	d.expect("doctor pod/db-0", 0, "No storage problems for pod/db-0 -n shop.")
	d.expect("doctor --context test", 1, "--to-zone us-central1-a --dry-run --context 'test'")
	d.expect("drain-check --node a1", 0, "for example on a2", "Without 1 node: 1 pod with volumes (1 fits).")
	d.expect("drain-check --node a1,a2", 1, "needs a new node in us-central1-a", "Add 1 node like")
	d.expect("drain-check -l topology.gke.io/zone="+zoneB, 0, "no pod with a volume is affected")
	d.expect("drain-check --zone "+zoneA, 1, "stranded")
	d.expect("drain-check --zone "+zoneA+" -n kube-system", 0)
	d.expect("drain-check --zone "+zoneA+" --movable-class balanced", 0, "moves with the disk")
	d.expect("drain-check", 1, "Pending now", "needs a new node in us-central1-c")
	d.expect("disks", 0, "in-use", "pod db-0", "20Gi")
	d.expect("disks -n kube-system", 0, "2 disks outside namespace kube-system; add -A")
	d.must(d.cloud.DeleteDisk("projects/sandbox/zones/" + zoneA + "/disks/pvc-db-0"))
	d.expect("disks", 1, "missing")
	if i := slices.IndexFunc(d.requests, func(r string) bool { return !strings.HasPrefix(r, "GET ") }); i >= 0 {
		t.Errorf("a command that only reads sent %s", d.requests[i])
	}
}

func TestMachineFormatsAgreeAndHaveNoNulls(t *testing.T) {
	d := shop(t)
	for _, line := range []string{
		"doctor", "doctor -n kube-system", "drain-check --node b1", "drain-check --zone " + zoneA,
		"disks", "disks -n kube-system",
	} {
		asJSON, _ := d.run(strings.Fields(line + " -o json")...)
		asYAML, _ := d.run(strings.Fields(line + " -o YAML")...)
		converted, err := yaml.JSONToYAML([]byte(asJSON))
		if !json.Valid([]byte(asJSON)) || err != nil || string(converted) != asYAML || strings.Contains(asJSON, "null") {
			t.Errorf("%s gave\n%s\nand\n%s", line, asJSON, asYAML)
		}
	}
}

func TestNamesAsPeopleTypeThem(t *testing.T) {
	d := shop(t)
	for _, spellings := range [][][]string{
		{
			{"doctor", "pvc/data-db-1"}, {"doctor", "PersistentVolumeClaims/data-db-1"},
			{"doctor", "pvc", "data-db-1"}, {"doctor", " pvc/Data-DB-1\r"},
		},
		{{"drain-check", "--node", "a1"}, {"drain-check", "--node", "node/A1 "}},
		{{"drain-check", "--zone", zoneA}, {"drain-check", "--zone", " US-Central1-A"}},
	} {
		want, wantCode := d.run(spellings[0]...)
		for _, args := range spellings[1:] {
			if got, code := d.run(args...); got != want || code != wantCode {
				t.Errorf("%q gave %d and\n%s\nbut %q gave %d and\n%s", args, code, got, spellings[0], wantCode, want)
			}
		}
	}
}

func TestMistakesNeverPassAsHealthy(t *testing.T) {
	d := shop(t)
	for line, text := range map[string]string{
		"doctor db-0":                           "pvc/NAME or pod/NAME or statefulset/NAME",
		"doctor pod/db-9":                       `no pod "db-9" in namespace "shop"`,
		"doctor pod/db-0 -A":                    "give -n instead of -A",
		"doctor -n shpo":                        `no namespace "shpo"`,
		"doctor -o wide":                        "json and yaml",
		"disks -n shpo":                         `no namespace "shpo"`,
		"disks --project a/b":                   "not a project's ID",
		"drain-check --node a9":                 `no node "a9"`,
		"drain-check --node=":                   "need a value",
		"drain-check --zone=":                   "need a value",
		"drain-check a1":                        "--node",
		"drain-check --zone us-central-a":       "the nodes are in us-central1-a, us-central1-b",
		"drain-check -l pool=none":              "no node matches",
		"drain-check -l =x":                     "--selector",
		"drain-check --node a1 --zone " + zoneA: "[node zone]",
		"drain-check --movable-class fats":      `no StorageClass "fats"`,
		"docter":                                "doctor",
	} {
		d.expect(line, 2, text)
	}
	d.forbidden = "nodes"
	d.expect("doctor", 2, "read-only role")
	silent := http.HandlerFunc(func(http.ResponseWriter, *http.Request) { <-t.Context().Done() })
	d.expect("doctor --request-timeout 100ms --server "+d.serve(silent), 2, "the cluster does not answer", "get-contexts")
}

func TestCloudTroubleIsUncheckedAndNeverAMissingDisk(t *testing.T) {
	// An https endpoint makes the plugin look for credentials. Without any, it is never called.
	secure := func(d *desk) {
		server := httptest.NewTLSServer(d.cloud)
		d.t.Cleanup(server.Close)
		d.endpoint = server.URL
	}
	for name, c := range map[string]struct {
		trouble func(*desk)
		text    string
	}{
		"no credentials": {secure, "gcloud auth application-default login"},
		"silent metadata server": {func(d *desk) {
			secure(d)
			d.useMetadata(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { <-d.t.Context().Done() }))
		}, "no Google credentials"},
		"no permission": {func(d *desk) {
			d.cloud.SetFaults(func(emulator.Call) emulator.Fault { return emulator.Fault{Refuse: emulator.ErrForbidden} })
		}, "compute.disks.list"},
		"unreachable zone": {func(d *desk) { d.cloud.SetLocation(zoneC, emulator.Unreachable) }, "zones/us-central1-c"},
	} {
		t.Run(name, func(t *testing.T) {
			d := shop(t)
			c.trouble(d)
			if out := d.expect("doctor", 1, "Not checked:", c.text, "unverified"); strings.Contains(out, "DiskGone") {
				t.Errorf("a disk was called gone:\n%s", out)
			}
			d.expect("disks", 3, "pod db-1; not checked")
		})
	}
}

func TestUnreadableMovesAreUnchecked(t *testing.T) {
	d := shop(t)
	d.forbidden = "volumemoves"
	d.expect("disks", 3, "Not checked: whether a move holds")
}

func TestTagsCannotSteerTheTerminal(t *testing.T) {
	d := shop(t)
	_, err := d.cloud.AddDisk(emulator.DiskSpec{
		Name: "odd", Description: cloud.Tags{ClaimName: "two\nlines\x1b[31m"}.Description(),
	})
	d.must(err)
	if out := d.expect("disks -A", 0, "two lines"); strings.Contains(out, "\x1b") {
		t.Errorf("the output has an escape sequence: %q", out)
	}
}

func TestCompletion(t *testing.T) {
	d := shop(t)
	for line, want := range map[string]string{
		"dr":                    "drain-check",
		"doctor p":              "pod/\npvc/\n",
		"doctor pvc/data-db-1":  "pvc/data-db-1\n",
		"doctor -n sh":          "shop\n",
		"drain-check --node a":  "a1\na2\n",
		"drain-check --zone us": zoneA + "\n" + zoneB + "\n",
	} {
		out, _ := d.runAs("/usr/local/bin/kubectl_complete-platter", strings.Fields(line)...)
		if !strings.HasPrefix(out, want) {
			t.Errorf("%q completes to %q, want %q", line, out, want)
		}
	}
}

func TestRequestsGrowOnlyWithPages(t *testing.T) {
	const replicas, kubePages, cloudPages = 2100, 2, 5
	requests := func(d *desk, line string) (kube, cloud int) {
		d.requests = nil
		d.cloud.ResetCalls()
		d.expect(line, 1)
		for _, n := range d.cloud.Calls() {
			cloud += n
		}
		return len(d.requests), cloud
	}
	d, lines := shop(t), []string{"doctor -A", "drain-check --zone " + zoneA, "disks -A"}
	d.must(d.cloud.DeleteDisk("projects/sandbox/zones/" + zoneA + "/disks/pvc-db-0"))
	small := map[string]int{}
	for _, line := range lines {
		small[line], _ = requests(d, line)
	}
	for i := range replicas {
		if i%10 == 0 {
			d.addNode(fmt.Sprint("node-", i/10), zoneA)
		}
		d.addReplica(fmt.Sprint("big-", i), fmt.Sprint("node-", i/10), zoneA)
	}
	for _, line := range lines {
		// Pods, claims and volumes have more than a page, and volumes a short one first.
		if kube, cloud := requests(d, line); kube != small[line]+3*(kubePages-1)+1 || cloud != cloudPages {
			t.Errorf("%s made %d requests to Kubernetes, after %d on a small cluster, and %d to the cloud",
				line, kube, small[line], cloud)
		}
	}
}

func TestProjectOfAVolumeOnALaterPageIsRead(t *testing.T) {
	d := shop(t)
	for i := range 2000 {
		d.add("persistentvolumes", `metadata: {name: nfs-%d}`, i)
	}
	d.add("persistentvolumes", `{metadata: {name: far},
  spec: {csi: {driver: pd.csi.storage.gke.io, volumeHandle: projects/elsewhere/zones/%s/disks/far}}}`, zoneA)
	d.expect("disks -A", 3, "Not checked: the disks of project elsewhere")
}

func TestProjectIsNotGuessedFromTheFirstNodes(t *testing.T) {
	d := shop(t)
	for i := range 100 {
		d.addNode(fmt.Sprint("node-", i), zoneA)
	}
	d.add("nodes", `{metadata: {name: far}, spec: {providerID: "gce://elsewhere/%s/far"}}`, zoneA)
	d.expect("doctor", 1, "the cluster uses the projects elsewhere and sandbox; give --project", "unverified")
}
