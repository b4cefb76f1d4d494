package simulation

import (
	"encoding/json"
	"flag"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"
)

var mutationSeeds = flag.Int("mutate", 0, "remove each safety rule in turn, and give the simulation this many seeds to notice")

// rule is a safety rule, and the edit of a file in pkg/cloud/gce that removes it.
type rule struct{ name, file, text, without string }

var rules = []rule{
	{"a create looks for an earlier disk first", "create.go", "if len(found) > 0 {", "if len(found) < 0 {"},
	{"a create looks for a rival insert", "create.go", "failure == nil && !contested &&", "failure == nil && (contested || true) &&"},
	{"a retry looks for a rival insert", "create.go", "cloud.StatusReady && !contested {", "cloud.StatusReady && (contested || true) {"},
	{"a create waits for other inserts", "find.go", `op.GetOperationType() == "insert"`, "false"},
	{"a twin is deleted", "create.go", "if err := c.discardDisk(ctx, disk); err != nil {", "if err := error(nil); err != nil {"},
	{"twins are ranked by age", "create.go", "slices.SortFunc(found, keepFirst)", "slices.Reverse(found)"},
	{"a failed insert is final only if no disk came of it", "create.go", "if disk, err = c.soleDisk(ctx, req); notFound(err) {",
		"if failure != nil { return disk, failure }\nif disk, err = c.soleDisk(ctx, req); notFound(err) {"},
	{"a restored disk is awaited", "create.go", " && disk.Source.Blank() {", " {"},
	{"a failed disk is not handed out", "create.go", "case kept == nil && disk.Status == cloud.StatusReady:", "case kept == nil:"},
	{"a disk under the former name is found", "create.go", "disk.ID.Name != r.Name && disk.ID.Name != r.FormerName,", "disk.ID.Name != r.Name,"},
	{"another volume's namesake is foreign", "create.go", "return theirs.VolumeName == ours.VolumeName", "return true"},
	{"an untagged namesake is foreign", "create.go", "return theirs.CreatedBy == ours.CreatedBy", "return true"},
	{"an unreachable zone may hold the disk", "pages.go", "if matters {", "if matters && false {"},
	{"lists are read to their end", "pages.go", `if token = p.next; token == "" {`, "if true {"},
	{"an unknown outcome is never final", "errors.go", "if err == nil || !final(err) {", "if true {"},
	{"a denial does not mean gone", "errors.go", "return cloud.KindOf(err) == cloud.NotFound }", "return cloud.KindOf(err) == cloud.NotFound || cloud.KindOf(err) == cloud.Denied }"},
	{"a finished operation may have failed", "errors.go", "status := int(op.GetHttpErrorStatusCode())", "op = nil\nstatus := 0"},
	{"a wait may return early", "operations.go", "if err != nil || done(latest) {", "if true {"},
	{"a write is followed past its caller's deadline", "operations.go", "attempt(context.WithoutCancel(ctx), c, w.method", "attempt(ctx, c, w.method"},
	{"a request ID is never reused", "requestid.go", "uuid.NewString()", "uuid.Max.String()"},
	{"a publish waits for earlier operations", "attach.go", "_, settleErr := c.awaitRunning(ctx, scopeOfInstance(req.Instance), couldMove(req.Disk, req.Instance))", "var settleErr error"},
	{"a publish checks that its attach ran alone", "attach.go", "err == nil && certain && failure == nil {", "(err == nil && certain || true) && failure == nil {"},
	{"a change waits for earlier operations", "converge.go", "return c.awaitRunning(ctx, where, earlier)", "return false, nil"},
	{"nothing to do needs a read after the list", "converge.go", "if waited || errors.Is(err, errNoChange) {", "if waited {"},
	{"an attachment is known by its link", "../instance.go", "if a.Disk.Same(disk) {", "if a.DeviceName == disk.DeviceName() {"},
	{"a failed disk is deleted by number", "create.go", "c.discardDisk(ctx, disk)", "c.DeleteDisk(ctx, disk.ID)"},
	{"a refused snapshot may still be queued", "snapshots.go", "if notFound(err) && failure != nil {", "if notFound(err) && failure != nil {\nreturn snapshot, failure"},
	{"a failed image is deleted", "snapshots.go", "== cloud.Failed && id.Kind == cloud.Images {", "== cloud.Failed && false {"},
	{"a failed snapshot is not taken again", "snapshots.go", "== cloud.Failed && id.Kind == cloud.Images {", "== cloud.Failed {"},
	{"a snapshot is answered once it is cut", "snapshots.go", "return s == cloud.StatusUploading ||", "return s == cloud.StatusCreating || s == cloud.StatusUploading ||"},
}

var caught = regexp.MustCompile(`violation at seed \d+: [^:]+`)

func TestTheSimulationNoticesEachMissingRule(t *testing.T) {
	if *mutationSeeds == 0 {
		t.Skip("builds the driver once for each rule; run it with -mutate=20000")
	}
	for _, r := range rules {
		t.Run(r.name, func(t *testing.T) {
			output, _ := exec.CommandContext(t.Context(), "go", "test", "-vet=off", "-count=1", "-timeout=0", "-overlay", r.overlay(t), ".",
				"-run", "TestNoDiskIsLostOrLeaked", "-seeds", strconv.Itoa(*mutationSeeds)).CombinedOutput() // it is meant to fail
			if verdict := caught.Find(output); verdict != nil {
				t.Logf("%s", verdict)
			} else {
				t.Errorf("no violation was found:\n%s", output)
			}
		})
	}
}

// overlay has the go command read an edited copy, so the driver needs no switch for this test.
func (r rule) overlay(t *testing.T) string {
	original := must(filepath.Abs(filepath.Join("../../pkg/cloud/gce", r.file)))
	source := string(must(os.ReadFile(original)))
	if n := strings.Count(source, r.text); n != 1 {
		t.Fatalf("%s has %q %d times, not once; bring this rule up to date", r.file, r.text, n)
	}
	write := func(name string, content []byte) string {
		file := filepath.Join(t.TempDir(), name)
		return must(file, os.WriteFile(file, content, 0o600))
	}
	edited := write("edited.go", []byte(strings.Replace(source, r.text, r.without, 1)))
	return write("overlay.json", must(json.Marshal(map[string]any{"Replace": map[string]string{original: edited}})))
}
