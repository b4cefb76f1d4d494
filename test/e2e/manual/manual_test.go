//go:build e2e

// Package manual runs the commands that the manual shows on the cluster of make cluster, and compares their output.
package manual

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/platter-csi/platter/test/docs/transcript"
	"github.com/platter-csi/platter/test/e2e/cluster"
)

const commandLimit = 5 * time.Minute

// readOnly commands are repeated until the cluster has caught up with the page, as a reader would do.
var readOnly = regexp.MustCompile(
	`^kubectl (get|exec .* check|platter (doctor|disks|drain-check|snapshots( -|$)|move (list|status)))`)

var (
	c           *cluster.Cluster
	environment []string
)

func TestMain(m *testing.M) {
	cluster.Run(cluster.ForPeople(), func(up *cluster.Cluster) int {
		var err error
		c = up
		if environment, err = c.ShellEnvironment(); err != nil {
			fmt.Fprintln(os.Stderr, err)
			return 1
		}
		return m.Run()
	})
}

// The pages run one after another, since some break a zone. Each must set up what it needs, and remove it.
func TestTheManualsCommandsPrintWhatItShows(t *testing.T) {
	pages, err := filepath.Glob(filepath.Join(c.Repository(), "docs", "*.md"))
	cluster.Must(t, err)
	commands := 0
	for _, path := range append(pages, filepath.Join(c.Repository(), "README.md")) {
		page, err := os.ReadFile(path)
		cluster.Must(t, err)
		steps := transcript.Parse(string(page))
		commands += len(steps)
		if len(steps) > 0 {
			t.Run(filepath.Base(path), func(t *testing.T) { runSteps(t, steps) })
		}
	}
	if commands == 0 {
		t.Error("the manual has no commands")
	}
}

func runSteps(t *testing.T, steps []transcript.Step) {
	for _, step := range steps {
		began := time.Now()
		output, err := run(t.Context(), step)
		for err != nil && readOnly.MatchString(step.Command) && time.Since(began) < 2*time.Minute {
			time.Sleep(time.Second)
			output, err = run(t.Context(), step)
		}
		t.Logf("line %d, %s:\n$ %s\n%s", step.Line, time.Since(began).Round(100*time.Millisecond), step.Command, output)
		if err != nil {
			t.Errorf("line %d: %v", step.Line, err)
		}
	}
}

// run lets a command fail only if the page shows its output.
func run(ctx context.Context, step transcript.Step) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, commandLimit)
	defer cancel()
	cmd := exec.CommandContext(ctx, "bash", "-c", step.Command)
	cmd.Dir, cmd.Env, cmd.WaitDelay = c.Repository(), append(os.Environ(), environment...), time.Second
	printed, err := cmd.CombinedOutput()
	// Advice repeats the flag that leads to the emulator, which a reader does not give.
	output := strings.ReplaceAll(string(printed), " --compute-endpoint '"+c.CloudURL+"'", "")
	if line := step.Missing(output); line != "" {
		return output, fmt.Errorf("the output lacks %q", line)
	}
	if len(step.Output) > 0 {
		return output, ctx.Err()
	}
	return output, err
}
