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

Keys and their fixed values may be in any letter case, and a blank value is the same as none.
A mistake shows in the PVC's events. Keys that begin with ` + "`" + sidecarPrefix + "`" + ` belong to the sidecars.
[Volumes](volumes.md) explains zones and sizes.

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

A class may have %d parameters, with keys of %d bytes and values of %d. A disk or snapshot may have %d labels
and %d resource tags, and any other list %d items.
`

// reference only names a parameter whose row is in shown already, or that has no effect.
func (t table[T]) reference(intro string, shown map[string]bool) string {
	var page strings.Builder
	var repeated, ignored []string
	fmt.Fprintf(&page, "\n## %s\n\n%s\n\n| Key | Meaning |\n|---|---|\n", t.kind, intro)
	for _, p := range t.parameters {
		doc := p.doc
		if p.preset != "" {
			doc += " Default: `" + p.preset + "`."
		}
		if len(p.aliases) > 0 {
			doc += " Also spelled `" + strings.Join(p.aliases, "` or `") + "`."
		}
		switch row := fmt.Sprintf("| `%s` | %s |\n", p.key, doc); {
		case strings.HasPrefix(p.key, sidecarPrefix):
		case strings.HasPrefix(doc, "No effect"):
			ignored = append(ignored, p.key)
		case shown[row]:
			repeated = append(repeated, p.key)
		default:
			shown[row] = true
			page.WriteString(row)
		}
	}
	if len(repeated) > 0 {
		fmt.Fprintf(&page, "\nIt also takes `%s`, as above.\n", strings.Join(repeated, "`, `"))
	}
	if len(ignored) > 0 {
		fmt.Fprintf(&page, "\nThese have no effect: `%s`.\n", strings.Join(ignored, "`, `"))
	}
	return page.String()
}

func TestReferenceIsCurrent(t *testing.T) {
	shown := map[string]bool{}
	want := referenceHead +
		classTable.reference("These apply when a disk is made.", shown) +
		attributesTable.reference("These override the StorageClass at creation, "+
			"and change a live disk when its PVC names another class.", shown) +
		snapshotTable.reference("These apply when a snapshot is taken.", shown) +
		groupSnapshotTable.reference("These apply to each snapshot of a group.", shown) +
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
