//go:build e2e

// Command conformance runs Kubernetes's External Storage suite on a test cluster.
// Arguments after the flags go to ginkgo.
package main

import (
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"

	"github.com/platter-csi/platter/test/e2e/cluster"
)

const tool = "conformance"

// images stand in for those that the suite would pull. Their tags go with its version.
var images = []cluster.Image{
	{Name: "registry.k8s.io/pause:3.10.1", Entrypoint: []string{"/busybox", "sleep", "2147483647"}},
	{Name: "registry.k8s.io/e2e-test-images/agnhost:2.56", Entrypoint: []string{"/agnhost"}, Cmd: []string{"pause"}},
	{Name: "registry.k8s.io/e2e-test-images/busybox:1.37.0-1", Cmd: []string{"sh"}},
	{Name: "registry.k8s.io/e2e-test-images/jessie-dnsutils:1.7", Cmd: []string{"sh"}},
	{Name: "registry.k8s.io/e2e-test-images/nginx:1.14-4", Cmd: []string{"sh"}},
}

func main() {
	focus := flag.String("focus", "", "Run only the specs whose names match this `regexp`.")
	report := flag.String("report", "", "Keep ginkgo's JSON report in this `file`.")
	quick := flag.Bool("quick", false, "Leave out the specs that take minutes or must run alone, as CI does.")
	flag.Parse()
	specs := everything
	switch {
	case *focus != "":
		specs = selection{focus: []string{*focus}, atLeast: 1}
	case *quick:
		specs = quickSpecs
	}
	options := cluster.Options{
		Tools:  []string{tool},
		Images: images,
		// The suite's scripts use "let", which Debian's sh lacks.
		Shell: "/bin/bash",
		Values: []string{
			"driver.capacityTracking=true",
			// Every spec makes a class, and the sidecar's default of one write a second would fall ever further behind.
			"sidecars.provisioner.extraArgs={--kube-api-capacity-qps=50,--kube-api-capacity-burst=100}",
		},
	}
	cluster.Run(options, func(c *cluster.Cluster) int {
		if *report == "" {
			*report = filepath.Join(c.LogDir(), "conformance.json")
		}
		if err := runSuite(c, specs, *report); err != nil {
			fmt.Fprintln(os.Stderr, "conformance:", err)
			return 1
		}
		return 0
	})
}

func runSuite(c *cluster.Cluster, specs selection, report string) error {
	dir := filepath.Join(c.Repository(), "test", "e2e", "conformance")
	if err := run("kubectl", "create", "--filename", filepath.Join(dir, "classes.yaml")); err != nil {
		return err
	}
	// Specs spend most of their time waiting, so there are more processes than cores.
	args := []string{"--procs=12", "--timeout=1h", "--silence-skips", "--no-color", "--json-report=" + report}
	for _, pattern := range specs.focus {
		args = append(args, "--focus="+pattern)
	}
	for _, pattern := range slices.Concat(specs.skip, skipped) {
		args = append(args, "--skip="+pattern)
	}
	args = slices.Concat(args, flag.Args(), []string{
		filepath.Join(c.ToolDir(tool), "suite.test"), "--", "-kubeconfig=" + c.Kubeconfig,
		"-storage.testdriver=" + filepath.Join(dir, "pd.yaml"),
		"-storage.testdriver=" + filepath.Join(dir, "hyperdisk.yaml"),
	})
	if err := run(filepath.Join(c.ToolDir(tool), "ginkgo"), args...); err != nil {
		return err
	}
	return errors.Join(checkPassed(report, specs.atLeast), c.CheckAfterTests())
}

func run(name string, args ...string) error {
	cmd := exec.Command(name, args...)
	cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
	if err := cmd.Run(); err != nil {
		return fmt.Errorf("%s: %w", filepath.Base(name), err)
	}
	return nil
}

func checkPassed(report string, atLeast int) error {
	text, err := os.ReadFile(report)
	if err != nil {
		return err
	}
	var suites []struct {
		SpecReports []struct{ LeafNodeType, State string }
	}
	if err := json.Unmarshal(text, &suites); err != nil {
		return err
	}
	passed := 0
	for _, suite := range suites {
		for _, spec := range suite.SpecReports {
			if spec.LeafNodeType == "It" && spec.State == "passed" {
				passed++
			}
		}
	}
	return cluster.Unless(passed >= atLeast, "only %d specs passed, and at least %d should", passed, atLeast)
}
