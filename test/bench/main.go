//go:build linux

// Command bench times CSI drivers against the emulator, and prints Markdown.
// docs/contributing/performance.md gives the method.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/platter-csi/platter/internal/sandbox"
	"github.com/platter-csi/platter/pkg/emulator/guest"
	"github.com/platter-csi/platter/test/peer"
)

var (
	incumbent = flag.String("incumbent", "", "The binary of the GCE PD CSI driver, to compare Platter with.")
	bin       = flag.String("bin", "",
		"A directory with platter-controller and platter-node. By default they are built into bin/.")
	wide    = flag.Bool("wide", false, "Run the wide set instead of the scenarios that have targets.")
	only    = flag.String("run", "", "Run only these scenarios, with commas between.")
	verbose = flag.Bool("v", false, "Also print each run's API calls by method, and the drivers' logs.")
)

// contender is one column of the table.
type contender struct {
	name   string
	driver sandbox.Driver
	// readsKubernetes says whether its controller takes the flags for a cluster.
	readsKubernetes bool
}

func main() {
	log.SetFlags(0)
	flag.Usage = func() {
		log.Printf("Times CSI drivers against the emulator. Needs root.\n\n" +
			"Example:\n  go run ./test/bench -incumbent /path/to/gce-pd-csi-driver -run life,burst\n")
		log.Printf("\nScenarios: %s\nWide set: %s\n\nFlags:", namesOf(targeted), namesOf(wideSet))
		flag.PrintDefaults()
	}
	flag.Parse()
	if err := bench(); err != nil {
		log.Fatalf("bench: %v", err)
	}
}

func bench() error {
	scenarios, err := chosen()
	if err != nil {
		return err
	}
	if os.Geteuid() != 0 {
		return errors.New(`only root can make block devices; begin the command with: sudo env "PATH=$PATH"`)
	}
	if err := guest.Isolate(guest.Loopback); err != nil {
		return err
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	contenders, err := findContenders(ctx)
	if err != nil {
		return err
	}
	store, err := mountStore(ctx)
	if err != nil {
		return fmt.Errorf("make a filesystem for the disks: %w", err)
	}
	return compare(ctx, scenarios, contenders, store)
}

func compare(ctx context.Context, scenarios []scenario, contenders []contender, store string) (err error) {
	var report report
	var failures error
	for _, s := range scenarios {
		columns := make([][]figure, len(contenders))
		for i, c := range contenders {
			began := time.Now()
			if columns[i], err = s.measure(ctx, c, store); ctx.Err() != nil {
				return ctx.Err()
			}
			log.Printf("%s, %s: %.0f s", s.name, c.name, time.Since(began).Seconds())
			if err != nil {
				failures = errors.Join(failures, fmt.Errorf("%s, %s: %w", s.name, c.name, err))
			}
		}
		report.add(columns)
	}
	report.print(os.Stdout, contenders)
	return failures
}

func chosen() (scenarios []scenario, err error) {
	switch {
	case flag.NArg() > 0:
		return nil, fmt.Errorf("unexpected argument %q; name scenarios with -run", flag.Arg(0))
	case *only == "" && *wide:
		return wideSet, nil
	case *only == "":
		return targeted, nil
	}
	all := slices.Concat(targeted, wideSet)
	for name := range strings.SplitSeq(*only, ",") {
		i := slices.IndexFunc(all, func(s scenario) bool { return strings.EqualFold(s.name, strings.TrimSpace(name)) })
		if i < 0 {
			return nil, fmt.Errorf("no scenario %q; choose from %s", name, namesOf(all))
		}
		scenarios = append(scenarios, all[i])
	}
	return scenarios, nil
}

func namesOf(scenarios []scenario) string {
	var names []string
	for _, s := range scenarios {
		names = append(names, s.name)
	}
	return strings.Join(names, ", ")
}

func findContenders(ctx context.Context) ([]contender, error) {
	if *incumbent != "" {
		if _, err := exec.LookPath(*incumbent); err != nil {
			return nil, fmt.Errorf("-incumbent: %w", err)
		}
	}
	if *bin == "" {
		// A program's resident size depends on this tag, which the image uses too, and on
		// the filesystem that it is mapped from, so it does not go into TMPDIR.
		*bin = "bin"
		const programs = "github.com/platter-csi/platter/cmd/platter-"
		build := exec.CommandContext(ctx, "go", "build", "-tags=grpcnotrace",
			"-o", "bin/", programs+"controller", programs+"node")
		if out, err := build.CombinedOutput(); err != nil {
			return nil, fmt.Errorf("build the driver (after go mod download, since there is no network here): %w\n%s", err, out)
		}
	}
	dir, err := filepath.Abs(*bin)
	contenders := []contender{{name: "Platter", readsKubernetes: true, driver: sandbox.Driver{
		Controller: []string{filepath.Join(dir, "platter-controller")},
		Node:       []string{filepath.Join(dir, "platter-node")},
	}}}
	if *incumbent != "" {
		contenders = append(contenders, contender{name: "Incumbent", driver: peer.Incumbent(*incumbent)})
	}
	return contenders, err
}
