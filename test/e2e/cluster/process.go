//go:build e2e

package cluster

import (
	"context"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// Kubectl runs kubectl and returns what it prints, trimmed. A failure ends the test.
func (c *Cluster) Kubectl(t testing.TB, args ...string) string {
	t.Helper()
	out, err := output(t.Context(), "kubectl", args...)
	Must(t, err)
	return out
}

// output runs a program to its end. An error holds what the program said.
func output(ctx context.Context, name string, args ...string) (string, error) {
	var stderr strings.Builder
	cmd := exec.CommandContext(ctx, name, args...)
	cmd.Stderr = &stderr
	stdout, err := cmd.Output()
	if err != nil {
		err = fmt.Errorf("%s %s: %w: %s%s", name, strings.Join(args, " "), err, stdout, stderr.String())
	}
	return strings.TrimSpace(string(stdout)), err
}

// daemon starts a program that runs as long as the cluster.
func (c *Cluster) daemon(name string, args ...string) error {
	return startLogged(exec.Command(name, args...), filepath.Join(c.paths.logs(), name+".log"))
}

func startLogged(cmd *exec.Cmd, path string) error {
	log, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o644)
	if err != nil {
		return err
	}
	defer log.Close()
	cmd.Stdout, cmd.Stderr = log, log
	return cmd.Start()
}

// printLogs prints the end of every log, for those who see only CI's output.
func printLogs(w io.Writer, dir string) {
	const lastLines = 10
	_ = filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.Type().IsRegular() {
			return nil
		}
		if text, _ := os.ReadFile(path); len(text) > 0 {
			lines := strings.Split(strings.TrimSpace(string(text)), "\n")
			_, _ = fmt.Fprintf(w, "==> %s\n", strings.TrimPrefix(path, dir+"/"))
			for _, line := range lines[max(0, len(lines)-lastLines):] {
				_, _ = fmt.Fprintf(w, "%.400s\n", line)
			}
		}
		return nil
	})
}
