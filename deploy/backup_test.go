package deploy_test

import (
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"sigs.k8s.io/yaml"

	"github.com/platter-csi/platter/test/need"
)

func TestBackupClassesFitTheDriver(t *testing.T) {
	need.Programs(t, "helm")
	dependOn(t, "chart")
	for value, want := range map[string][]string{
		"driver.enabled=true":                            {"VolumeGroupSnapshotClass instant", "VolumeSnapshotClass instant"},
		"backupClasses.parameters.snapshot-type=archive": {"VolumeGroupSnapshotClass archive", "VolumeSnapshotClass archive"},
		"backupClasses.enabled=false":                    nil,
		// The GCE PD CSI driver has neither groups nor instant snapshots.
		"driver.enabled=false,recovery.enabled=true": {"VolumeSnapshotClass "},
	} {
		text, err := output(exec.CommandContext(t.Context(), "helm", "template", "platter", "chart",
			"--kube-version=1.34.0", "--set=image=platter,"+value,
			"--api-versions=snapshot.storage.k8s.io/v1/VolumeSnapshotClass",
			"--api-versions=groupsnapshot.storage.k8s.io/v1/VolumeGroupSnapshotClass"))
		if err != nil {
			t.Fatal(err)
		}
		var got []string
		for document := range strings.SplitSeq(string(text), "\n---\n") {
			var class struct {
				Kind       string
				Parameters map[string]string
			}
			if err := yaml.Unmarshal([]byte(document), &class); err == nil && strings.HasSuffix(class.Kind, "SnapshotClass") {
				got = append(got, class.Kind+" "+class.Parameters["snapshot-type"])
			}
		}
		if diff := cmp.Diff(want, slices.Sorted(slices.Values(got))); diff != "" {
			t.Errorf("%s:\n%s", value, diff)
		}
	}
}
