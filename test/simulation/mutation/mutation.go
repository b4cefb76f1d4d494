// Package mutation shows that a simulation can fail, by running it on code that lacks one safety rule at a time.
package mutation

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

var (
	seeds  = flag.Int("mutate", 0, "remove each safety rule in turn, and look for a violation in this many seeds")
	caught = regexp.MustCompile(`violation at seed \d+: [^:]+`)
)

// Rule is a safety rule: the text that stands for it in a file, and what stands there without it.
type Rule struct {
	Name, File, Text, Without string
}

// Check fails unless each rule's text is in its file under dir exactly once. With -mutate it also
// fails unless the simulation, a test of the calling package, reports a violation without that rule.
func Check(t *testing.T, simulation, dir string, rules []Rule) {
	for _, r := range rules {
		t.Run(r.Name, func(t *testing.T) {
			overlay := r.overlay(t, dir)
			if *seeds == 0 {
				return
			}
			output, _ := exec.CommandContext(t.Context(), // it is meant to fail
				"go", "test", "-vet=off", "-count=1", "-timeout=0", "-overlay", overlay, ".",
				"-run", simulation, "-seeds", strconv.Itoa(*seeds)).CombinedOutput()
			if violation := caught.Find(output); violation != nil {
				t.Logf("%s", violation)
			} else {
				t.Errorf("no violation was found:\n%s", output)
			}
		})
	}
}

// overlay has the go command read an edited copy, so the product needs no switch for this test.
func (r Rule) overlay(t *testing.T, dir string) string {
	check := func(err error) {
		if err != nil {
			t.Fatal(err)
		}
	}
	original, err := filepath.Abs(filepath.Join(dir, r.File))
	check(err)
	source, err := os.ReadFile(original)
	check(err)
	if n := strings.Count(string(source), r.Text); n != 1 {
		t.Fatalf("%s has %q %d times, not once; bring this rule up to date", r.File, r.Text, n)
	}
	folder := t.TempDir()
	edited, overlay := filepath.Join(folder, "edited.go"), filepath.Join(folder, "overlay.json")
	check(os.WriteFile(edited, []byte(strings.Replace(string(source), r.Text, r.Without, 1)), 0o600))
	replacements, err := json.Marshal(map[string]any{"Replace": map[string]string{original: edited}})
	check(err)
	check(os.WriteFile(overlay, replacements, 0o600))
	return overlay
}
