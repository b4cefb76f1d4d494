package main

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/platter-csi/platter/internal/operator"
	"github.com/platter-csi/platter/pkg/cloud/gce"
)

// programs are those in the image.
var programs = []string{"platter-controller", "platter-node", "platter-recovery"}

func helpTexts(ctx context.Context) (string, error) {
	bin, err := os.MkdirTemp("", "references")
	if err != nil {
		return "", err
	}
	defer os.RemoveAll(bin)
	var sections []string
	for _, program := range programs {
		// Building first keeps the go command's own messages out of the text.
		build := exec.CommandContext(ctx, "go", "build", "-o", bin, "./cmd/"+program)
		build.Env = append(os.Environ(), "CGO_ENABLED=0") // as in the Makefile, to share its cache also under -race
		if text, err := build.CombinedOutput(); err != nil {
			return "", fmt.Errorf("build %s: %w: %s", program, err, text)
		}
		help, err := exec.CommandContext(ctx, filepath.Join(bin, program), "--help").CombinedOutput()
		if err != nil {
			return "", fmt.Errorf("%s --help: %w: %s", program, err, help)
		}
		sections = append(sections, fmt.Sprintf("## %s\n\n```text\n%s```\n", program, help))
	}
	return strings.Join(sections, "\n"), nil
}

func roleCommands(context.Context) (string, error) {
	return roleCommand("platter", gce.Permissions) + "\n" + roleCommand("platter_recovery", operator.Permissions), nil
}

func roleCommand(role string, permissions []string) string {
	list := strings.Join(slices.Sorted(slices.Values(permissions)), ",\\\n")
	return "```sh\ngcloud iam roles create " + role + " --project \"$PROJECT\" --permissions=\\\n" + list + "\n```\n"
}
