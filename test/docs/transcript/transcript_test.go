package transcript

import (
	"testing"

	"github.com/google/go-cmp/cmp"
)

func TestOnlyConsoleBlocksAndHiddenCommandsAreSteps(t *testing.T) {
	page := "<!-- run: prepare -->\n```sh\n$ not run\n```\n```console\n$ one \\\n  two\nresult\n" +
		"$ apply <<EOF\n$ text\nEOF\n```\nprose"
	want := []Step{
		{Line: 1, Command: "prepare"},
		{Line: 6, Command: "one \\\n  two", Output: []string{"result"}},
		{Line: 9, Command: "apply <<EOF\n$ text\nEOF"},
	}
	if diff := cmp.Diff(want, Parse(page)); diff != "" {
		t.Error(diff)
	}
}

func TestOutputMayDifferOnlyInNumbersAndIDs(t *testing.T) {
	const first = "pvc-0a622091-a978-586a-af5b-545bd36f0bcf  Bound  5s"
	step := Step{Output: []string{first, "...", "done in us-central1-a"}}
	for output, missing := range map[string]string{
		"pvc-423d08c5-56a2-5126-9a28-62434d730c81 Bound 1m12s\nmore\ndone in us-central1-a": "",
		"pvc-423d08c5-56a2-5126-9a28-62434d730c81 Lost 5s\ndone in us-central1-a":           first,
		first + "\ndone in us-central1-b":                                                   "done in us-central1-a",
		"done in us-central1-a\n" + first:                                                   "done in us-central1-a",
	} {
		if got := step.Missing(output); got != missing {
			t.Errorf("%q lacks %q, want %q", output, got, missing)
		}
	}
}
