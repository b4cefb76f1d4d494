package params

import (
	"flag"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

const referencePath = "../../../../docs/reference/parameters.md"

var update = flag.Bool("update", false, "rewrite docs/reference/parameters.md")

const referenceHead = `# Class parameters

<!-- Generated: go test ./pkg/driver/controller/params -update -->

Keys and enumerated values may be in any letter case. Blanks around a value, and blank or repeated items in a list, are
ignored, and a blank value is the same as none. An unknown key or a bad value fails before any call to the cloud, and
the PVC's events name the cause.
Keys that begin with ` + "`" + sidecarPrefix + "`" + ` belong to the sidecars, which check them.
[Placement](placement.md) explains zones, and [Volumes](volumes.md) sizes and labels.

` + "```yaml" + `
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: database
provisioner: pd.csi.storage.gke.io
volumeBindingMode: WaitForFirstConsumer
allowVolumeExpansion: true
parameters:
  type: hyperdisk-balanced
  provisioned-throughput-on-create: 250MiB/s
  fstype: xfs
  labels: team=data,namespace=${pvc.namespace}
` + "```\n"

const referenceLimits = `
## Limits

| What | At most |
|---|---|
| Parameters in a class | %d |
| Bytes in a key | %d |
| Bytes in a value | %d |
| Labels on a disk or snapshot | %d |
| Resource tags in a list | %d |
| Zones, pools or schedules in a list | %d |
`

func (t table[T]) reference(intro string) string {
	var page strings.Builder
	fmt.Fprintf(&page, "\n## %s\n\n%s\n\n| Key | Default | Meaning |\n|---|---|---|\n", t.kind, intro)
	for _, p := range t.parameters {
		doc, preset := p.doc, p.preset
		if len(p.aliases) > 0 {
			doc += " Also spelled `" + strings.Join(p.aliases, "` or `") + "`."
		}
		if preset != "" {
			preset = "`" + preset + "`"
		}
		fmt.Fprintf(&page, "| `%s` | %s | %s |\n", p.key, preset, doc)
	}
	return page.String()
}

func TestReferenceIsCurrent(t *testing.T) {
	want := referenceHead +
		classTable.reference("These apply when a disk is made.") +
		attributesTable.reference("These override the StorageClass at creation, "+
			"and change a live disk when its PVC names another class.") +
		snapshotTable.reference("These apply when a snapshot is taken.") +
		groupSnapshotTable.reference("These apply to each snapshot of a group.") +
		fmt.Sprintf(referenceLimits, maxParameters, maxKeyBytes, maxValueBytes, maxLabels, maxResourceTags, maxListItems)
	if *update {
		if err := os.WriteFile(referencePath, []byte(want), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	got, err := os.ReadFile(referencePath)
	if diff := cmp.Diff(want, string(got)); err != nil || diff != "" {
		t.Errorf("docs/reference/parameters.md is stale (%v); run make generate\n%s", err, diff)
	}
}
