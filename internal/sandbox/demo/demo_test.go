package demo_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/text/encoding/unicode"

	"github.com/platter-csi/platter/internal/sandbox"
	"github.com/platter-csi/platter/internal/sandbox/demo"
)

func TestMain(m *testing.M) {
	sandbox.RunServiceIfAsked()
	os.Exit(m.Run())
}

func run(ctx context.Context, text string, zones ...string) (string, error) {
	var manifests demo.Manifests
	if err := manifests.Read("in.yaml", strings.NewReader(text)); err != nil {
		return "", err
	}
	var out strings.Builder
	err := demo.Run(ctx,
		demo.Options{Manifests: &manifests, Zones: zones, NoGuests: errors.New("this is a test"), Out: &out})
	return out.String(), err
}

// class and claim each return a document; more is YAML in flow style.
func class(name, more string) string {
	return fmt.Sprintf("---\n{kind: StorageClass, metadata: {name: %s}, provisioner: pd.csi.storage.gke.io, %s}\n",
		name, more)
}

func claim(name, class, more string) string {
	return fmt.Sprintf("---\n{kind: PersistentVolumeClaim, metadata: {name: %s}, spec: "+
		"{storageClassName: %q, accessModes: [ReadWriteOnce], resources: {requests: {storage: 10Gi}}, %s}}\n",
		name, class, more)
}

func expect(t *testing.T, text string, patterns ...string) {
	t.Helper()
	for _, pattern := range patterns {
		if !regexp.MustCompile(pattern).MatchString(text) {
			t.Errorf("nothing matches %q in:\n%s", pattern, text)
		}
	}
}

func TestSampleSpreadsAStatefulSetOverTheZones(t *testing.T) {
	out, err := run(t.Context(), demo.Sample)
	if err != nil {
		t.Fatal(err)
	}
	expect(t, out,
		`shop/data-db-0 +us-central1-b +kubernetes-dynamic-pvc-`,
		`shop/data-db-1 +us-central1-c`, `shop/data-db-2 +us-central1-a`,
		`shop/ledger +us-central1-a .*\n +us-central1-b +pd-ssd, 20 GiB, regional, attached to `,
		`kubernetes.io/created-for/pvc/name=data-db-2`, `Left out: formatting.*because this is a test`)
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	const clean = `apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: fast
provisioner: pd.csi.storage.gke.io
parameters:
  type: hyperdisk-balanced
  provisioned-iops-on-create: "4000"
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: data
spec:
  storageClassName: fast
  accessModes: [ReadWriteOnce]
  resources:
    requests:
      storage: 10Gi
`
	want, err := run(t.Context(), clean)
	if err != nil {
		t.Fatal(err)
	}
	expect(t, want, "hyperdisk-balanced, 10 GiB, 4000 IOPS")
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(clean)
	item := func(document string) string {
		return "- " + strings.ReplaceAll(strings.TrimSpace(document), "\n", "\n  ") + "\n"
	}
	classText, claimText, _ := strings.Cut(clean, "---\n")
	for name, text := range map[string]string{
		"Windows":     "\ufeff" + strings.ReplaceAll(clean, "\n", "\r\n"),
		"bare CR":     strings.ReplaceAll(clean, "\n", "\r"),
		"PowerShell":  utf16,
		"comments":    "# ours\n---\n" + strings.ReplaceAll(clean, "\n", "  # note\n") + "---\n# the end\n",
		"claim first": claimText + "---\n" + classText,
		"kubectl list": "apiVersion: v1\nkind: List\nmetadata: {resourceVersion: ''}\nitems:\n" +
			item(classText) + item(claimText+"status: {phase: Bound}"),
		"API list": "kind: StorageClassList\nitems:\n" +
			item(strings.Replace(classText, "kind: StorageClass\n", "", 1)) + "---\n" + claimText,
		"unquoted number": strings.ReplaceAll(clean, `"`, ""),
		"case and blanks": strings.NewReplacer("kind: StorageClass", "Kind: storageclass",
			"type: hyperdisk", "Type: HyperDisk",
			"ReadWriteOnce", "' readwriteonce'", ": fast", ": 'fast '", "10Gi", "' 10Gi '").Replace(clean),
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			got, err := run(t.Context(), text)
			if diff := cmp.Diff(want, got); diff != "" || err != nil {
				t.Errorf("%v\n%s", err, diff)
			}
		})
	}
}

func TestClassesAndClaimsOfEveryShape(t *testing.T) {
	const set = "---\n{kind: StatefulSet, metadata: {name: db}, spec: {replicas: 2, ordinals: {start: 5}, " +
		"volumeClaimTemplates: " +
		"[{metadata: {name: log}, spec: {accessModes: [ReadWriteOncePod], resources: {requests: {storage: 1500M}}}}]}}\n"
	out, err := run(t.Context(), strings.Join([]string{
		strings.Replace(class("usual", "volumeBindingMode: WaitForFirstConsumer"), "usual}",
			"usual, annotations: {storageclass.kubernetes.io/is-default-class: 'true'}}", 1),
		set, claim("log-db-6", "usual", "volumeMode: Block"),
		class("dutch",
			"allowedTopologies: [{matchLabelExpressions: [{key: topology.gke.io/zone, values: [europe-west4-b]}]}]"),
		strings.Replace(class("old", "parameters: {type: pd-ssd, zone: asia-east1-c, fstype: xfs}"), "pd.csi.storage.gke.io",
			"kubernetes.io/gce-pd", 1),
		class("bulk", "parameters: {type: hyperdisk-throughput, labels: team=data, csi.storage.k8s.io/fstype: xfs}"),
		class("pool",
			"parameters: {type: hyperdisk-balanced, storage-pools: projects/my-project/zones/us-east4-c/storagePools/big}"),
		class("hyper", "parameters: {type: hyperdisk-balanced}"), claim("tuned", "hyper", "volumeAttributesClassName: gold"),
		"---\n{kind: VolumeAttributesClass, metadata: {name: gold}, parameters: {throughput: '250'}}\n",
		"---\n{kind: StorageClass, metadata: {name: nfs}, provisioner: nfs.csi.k8s.io}\n", claim("shared", "nfs", ""),
		"---\n{kind: Service, metadata: {name: db}}\n",
	}, ""))
	if err != nil {
		t.Fatal(err)
	}
	expect(t, out,
		`default/log-db-5 .*\n +pd-standard, 2 GiB`, `default/log-db-6 .*\n +pd-standard, 10 GiB`,
		`Class usual waits for a pod`,
		`default/try-dutch +europe-west4-b`, `default/try-old +asia-east1-c .*\n +pd-ssd`,
		`hyperdisk-throughput, 2048 GiB.*\n +labels: team=data`, `default/tuned .*\n.* 250 MiB/s`,
		`default/try-pool +us-east4-c .*\n.*\n +storage pool: big`,
		`Claim default/shared is not for Platter`, `Ignored objects of these kinds: Service`)
}

func TestZonesSayWhereTheNodesAre(t *testing.T) {
	out, err := run(t.Context(), class("a", ""), "europe-west9-c")
	expect(t, fmt.Sprint(out, err), `try-a +europe-west9-c`, `<nil>$`)
}

func TestNoNodeIsInvented(t *testing.T) {
	const onlyC = "parameters: {allowed-zones: us-central1-c}"
	const inC = "allowedTopologies: [{matchLabelExpressions: [{key: topology.gke.io/zone, values: [us-central1-c]}]}]"
	const waits = ", volumeBindingMode: WaitForFirstConsumer"
	out, err := run(t.Context(), strings.Join([]string{
		class("now", onlyC), class("later", onlyC+waits), class("terms", inC), class("terms-later", inC+waits),
		class("partly", "parameters: {zones: 'us-central1-b,us-central1-c,us-central1-f'}"),
		class("regional", "parameters: {zones: 'us-central1-b,us-central1-c', replication-type: regional-pd}"),
	}, ""), "us-central1-a", "us-central1-b")
	expect(t, out, `try-now +us-central1-c`, `try-terms +us-central1-c`, `try-partly +us-central1-b`,
		`try-regional +us-central1-b .*\n +us-central1-c .*attached to n2-us-central1-b`)
	expect(t, fmt.Sprint(err), `4 of 6`, `try-now: its disk is in us-central1-c, where the cluster has no node`,
		`try-terms: its disk is in`, `try-later: its pod would stay Pending`, `try-terms-later: its pod would stay Pending`)
	if strings.Contains(out, "n2-us-central1-c") || strings.Contains(out, "try-later") {
		t.Errorf("a node in c, or a disk for a pod that cannot be scheduled, is in:\n%s", out)
	}
}

func TestAClassIsNeverRefusedForTheDemosOwnClaim(t *testing.T) {
	out, err := run(t.Context(), strings.Join([]string{
		class("extreme", "parameters: {type: pd-extreme}"),
		class("fast", "parameters: {type: hyperdisk-balanced, provisioned-iops-on-create: 160k}"),
		class("slow", "parameters: {type: hyperdisk-balanced, provisioned-iops-on-create: 2k}"),
		class("wide", "parameters: {type: hyperdisk-throughput, provisioned-throughput-on-create: 2400Mi}"),
		class("model", "parameters: {type: hyperdisk-ml, enable-multi-zone-provisioning: 'true'}"),
	}, ""))
	expect(t, fmt.Sprint(out, err), `pd-extreme, 500 GiB`, `160000 IOPS`, `4 GiB, 2000 IOPS`, `2400 MiB/s`,
		`try-model +us-central1-a .*\n +us-central1-b +hyperdisk-ml.*\n +us-central1-c`, `<nil>$`)
}

func TestAsManyHyperdisksAsTheDemoTakesFindANode(t *testing.T) {
	const set = "---\n{kind: StatefulSet, metadata: {name: db}, spec: {replicas: 100, volumeClaimTemplates: [{metadata: " +
		"{name: a}, spec: {storageClassName: a, accessModes: [ReadWriteOnce], resources: {requests: {storage: 4Gi}}}}]}}"
	if _, err := run(t.Context(), class("a", "parameters: {type: hyperdisk-balanced}")+set, "us-central1-a"); err != nil {
		t.Error(err)
	}
}

func TestInputPastALimitIsRefusedBeforeItIsWorkedOut(t *testing.T) {
	nested := func(depth int) string {
		return strings.Repeat("{kind: List, items: [", depth) + strings.Repeat("]}", depth)
	}
	sized := func(size string) string { return strings.Replace(claim("c", "a", ""), "10Gi", size, 1) }
	var classes strings.Builder
	for i := range 1001 {
		classes.WriteString(class(fmt.Sprint("c", i), ""))
	}
	for _, c := range []struct{ text, want string }{
		{sized("1e999999999"), `"1e999999999" is out of range`},
		{sized("'1E-999999999'"), `out of range`},
		{sized("'" + strings.Repeat("9", 1<<20) + "'"), `out of range`},
		{"{kind: StatefulSet, spec: {template: {spec: {containers: [{resources: {limits: {cpu: 1e999999999}}}]}}}}", `range`},
		{"a: &a " + strings.Repeat("x", 1<<19) + "\nb: [" + strings.Repeat("*a,", 1<<17) + "]", `aliases.*8 MiB`},
		{"a: &a [*a]", `nested more than 200`},
		{nested(2000), `nested more than 200`},
		{nested(5), `lists are nested more than 4`},
		{classes.String(), `up to 1000 objects`},
	} {
		_, err := run(t.Context(), c.text)
		expect(t, fmt.Sprint(err), c.want)
	}
}

func TestABadClaimIsExplainedAndTheRestGoOn(t *testing.T) {
	out, err := run(t.Context(), strings.Join([]string{
		class("good", ""), claim("fine", "good", ""),
		class("typo", "parameters: {typ: pd-ssd}"),
		class("prefix", "parameters: {csi.storage.k8s.io/fstyp: xfs}"),
		class("key", "allowedTopologies: [{matchLabelExpressions: [{key: zone, values: [a]}]}]"),
		claim("lost", "absent", ""), claim("picky", "good", "selector: {}"),
		claim("copy", "good", "dataSource: {kind: x, name: z}"),
		claim("mode", "good", "volumeMode: Raw"), claim("tier", "good", "volumeAttributesClassName: gold"),
		strings.Replace(claim("many", "good", ""), "ReadWriteOnce", "ReadWriteMany", 1),
		strings.Replace(claim("short", "good", ""), "ReadWriteOnce", "RWO", 1),
		strings.Replace(claim("empty", "good", ""), "10Gi", "0", 1),
		strings.Replace(claim("vast", "good", ""), "10Gi", "100E", 1),
	}, ""))
	expect(t, out, `default/fine +us-central1`)
	expect(t, fmt.Sprint(err), `12 of 13 claims would not work`, `try-prefix: .*fstyp"`,
		`try-typo: .*"typ".*type`, `try-key: .*topology.gke.io/zone`,
		`lost: .*"absent" is not among the files`, `picky: .*selector`,
		`copy: .*data source`, `mode: .*"Raw"`, `tier: .*"gold"`,
		`many: .*volumeMode: Block`, `short: .*"RWO"`, `empty: .*no space`, `vast: .*more than`)
}

func TestABadFileIsRefusedByName(t *testing.T) {
	const hugeSet = "{kind: StatefulSet, metadata: {name: db}, spec: {replicas: 2000000000, volumeClaimTemplates: " +
		"[{metadata: {name: a}}]}}"
	for want, text := range map[string]string{
		`in.yaml, document 1: .*line 2`:                        "kind: StorageClass\n\tmetadata: {}",
		`in.yaml, document 1: .*not a Kubernetes object`:       "hello",
		`in.yaml, document 1: it has no kind`:                  "metadata: {name: a}",
		`no metadata.name`:                                     "kind: StorageClass",
		`document 2: StorageClass "b": .*field "params"`:       class("a", "") + class("b", "params: {type: pd-ssd}"),
		`StorageClass "a": it is defined twice`:                class("a", "") + class("a", ""),
		`PersistentVolumeClaim "c": .*such as 10Gi`:            strings.Replace(claim("c", "a", ""), "10Gi", "10GB", 1),
		`"Fast" is not one that Kubernetes takes`:              class("Fast", ""),
		`up to 100 claims`:                                     hugeSet,
		`in.yaml is over 4 MiB`:                                strings.Repeat("#\n", 3<<20),
		`(?s)nothing to provision.*pd\.csi\.storage\.gke\.io.`: "",
	} {
		_, err := run(t.Context(), text)
		expect(t, fmt.Sprint(err), want)
	}
}
