package backup

import (
	"encoding/json"
	"os"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	groupv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumegroupsnapshot/v1"
	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"
	"sigs.k8s.io/yaml"
)

func storedContent(t *testing.T) *groupv1.VolumeGroupSnapshotContent {
	t.Helper()
	content := &groupv1.VolumeGroupSnapshotContent{}
	text, err := os.ReadFile("testdata/content.yaml")
	if err == nil {
		err = yaml.UnmarshalStrict(text, content)
	}
	if err != nil {
		t.Fatal(err)
	}
	return content
}

func TestStoredBackupIsReadAndWrittenBackWhole(t *testing.T) {
	content := storedContent(t)
	b, ok := FromContent(content)
	if data, _ := b.Claim("data-db-0"); !ok || !b.Ready || data.SnapshotHandle != "projects/p/global/snapshots/g-1" {
		t.Fatalf("got %+v", b)
	}
	written := &groupv1.VolumeGroupSnapshotContent{}
	writeAnnotation(written, recordAnnotation, b.Record)
	writeAnnotation(written, retentionAnnotation, b.Retention)
	for key, stored := range content.Annotations {
		var want, got any
		if json.Unmarshal([]byte(stored), &want) != nil || json.Unmarshal([]byte(written.Annotations[key]), &got) != nil {
			t.Fatalf("%s is not JSON", key)
		}
		if diff := cmp.Diff(want, got); diff != "" {
			t.Errorf("%s:\n%s", key, diff)
		}
	}
}

func TestGroupThatLacksOneOfItsPVCsIsNotReady(t *testing.T) {
	content := storedContent(t)
	content.Status.VolumeSnapshotInfoList = content.Status.VolumeSnapshotInfoList[1:]
	if b, _ := FromContent(content); b.Ready || !b.Refused || !strings.Contains(b.Problem, "wal-db-0") {
		t.Errorf("got %+v", b)
	}
}

func TestProblemIsTheDriversOwnMessage(t *testing.T) {
	const snapshotter = "Failed to create group snapshot: failed to take group snapshot of the volumes [a b]: "
	for message, want := range map[string]Backup{
		snapshotter + `"rpc error: code = InvalidArgument desc = \"x\" is bad"`: {Problem: `"x" is bad`, Refused: true},
		snapshotter + `"rpc error: code = Unavailable desc = try again"`:        {Problem: "try again"},
		"failed to update the status":                                           {Problem: "failed to update the status"},
	} {
		content := storedContent(t)
		content.Status.ReadyToUse, content.Status.Error = new(false), &snapshotv1.VolumeSnapshotError{Message: &message}
		if got, _ := FromContent(content); got.Problem != want.Problem || got.Refused != want.Refused {
			t.Errorf("%s: got %q, refused: %t", message, got.Problem, got.Refused)
		}
	}
}
