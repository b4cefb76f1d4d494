package main

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/platter-csi/platter/internal/operator"
	"github.com/platter-csi/platter/pkg/cloud/gce"
)

// programs are those in the image.
var programs = []string{"platter-controller", "platter-node", "platter-recovery"}

// flagHelp matches a flag and its meaning in the help that package flag prints.
var flagHelp = regexp.MustCompile(`(?m)^  -([\w-]+).*\n\s+(.*)$`)

// programFlags names every flag, but explains only those that no value of the chart stands for.
func programFlags(ctx context.Context) (string, error) {
	templates, err := readTemplates()
	if err != nil {
		return "", err
	}
	var page strings.Builder
	meanings := map[string]string{}
	for _, program := range programs {
		help, err := helpOf(ctx, program)
		if err != nil {
			return "", err
		}
		var names []string
		for _, flag := range flagHelp.FindAllStringSubmatch(help, -1) {
			name := "--" + flag[1]
			names = append(names, name)
			if !regexp.MustCompile(name + `[^\w-]`).MatchString(templates) {
				meanings[name] = cmp.Or(meanings[name], flag[2])
			}
		}
		fmt.Fprintf(&page, "- %s takes %s.\n", code(program), code(names...))
	}
	page.WriteString("\nThe chart sets most of them from its values, and `--help` explains all. " +
		"The others go in `extraArgs`:\n\n")
	for _, name := range slices.Sorted(maps.Keys(meanings)) {
		fmt.Fprintf(&page, "- %s: %s\n", code(name), meanings[name])
	}
	return page.String(), nil
}

func readTemplates() (string, error) {
	paths, err := filepath.Glob("deploy/chart/templates/*")
	var all strings.Builder
	for _, path := range paths {
		text, err := os.ReadFile(path)
		if err != nil {
			return "", err
		}
		all.Write(text)
	}
	return all.String(), err
}

func helpOf(ctx context.Context, program string) (string, error) {
	bin, err := os.MkdirTemp("", "references")
	if err != nil {
		return "", err
	}
	defer os.RemoveAll(bin)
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
	return string(help), nil
}

func roleCommands(context.Context) (string, error) {
	return roleCommand("platter", gce.Permissions) + "\n" + roleCommand("platter_recovery", operator.Permissions), nil
}

func roleCommand(role string, permissions []string) string {
	list := strings.Join(slices.Sorted(slices.Values(permissions)), ",\\\n")
	return "```sh\ngcloud iam roles create " + role + " --project \"$PROJECT\" --permissions=\\\n" + list + "\n```\n"
}
