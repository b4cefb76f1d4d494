package main

import (
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

func TestPagesAreCurrent(t *testing.T) {
	t.Chdir("../..")
	// go test caches a result unless the test itself read what changed; only the compiler reads cmd.
	if err := os.CopyFS(t.TempDir(), os.DirFS("cmd")); err != nil {
		t.Fatal(err)
	}
	for _, p := range pages {
		t.Run(p.path, func(t *testing.T) {
			current, fresh, err := p.render(t.Context())
			if err != nil {
				t.Fatal(err)
			}
			if diff := cmp.Diff(current, fresh); diff != "" {
				t.Errorf("the page is stale; run make generate (-have +want):\n%s", diff)
			}
		})
	}
}

var (
	quoted     = regexp.MustCompile(`"[^"]*"`)
	identifier = regexp.MustCompile(`\b[a-z]\w*`)
	// PromQL's own words, and what Prometheus adds to each target.
	builtIn = strings.Fields("absent and by count deriv increase max or rate sum  container namespace pod up")
)

type alert struct {
	Name string `yaml:"alert"`
	Expr string
}

func readAlerts() ([]alert, error) {
	var file struct{ Groups []struct{ Rules []alert } }
	err := readYAML("deploy/chart/alerts.yaml", &file)
	var alerts []alert
	for _, group := range file.Groups {
		alerts = append(alerts, group.Rules...)
	}
	return alerts, err
}

func TestAlertsNameOnlyMetricsAndLabelsThatExist(t *testing.T) {
	t.Chdir("../..")
	metrics, err := findMetrics()
	if err != nil {
		t.Fatal(err)
	}
	alerts, err := readAlerts()
	if err != nil || len(alerts) == 0 {
		t.Fatalf("got %d alerts and error %v", len(alerts), err)
	}
	for _, a := range alerts {
		words := identifier.FindAllString(quoted.ReplaceAllString(a.Expr, ""), -1)
		known := slices.Clone(builtIn)
		for _, m := range metrics {
			series := m.name
			if m.kind == "histogram" {
				series += "_count"
			}
			if slices.Contains(words, series) {
				known = slices.Concat(known, []string{series}, m.labels)
			}
		}
		for _, word := range words {
			if !slices.Contains(known, word) {
				t.Errorf("%s: %s is neither a metric of Platter's nor one of its labels", a.Name, word)
			}
		}
	}
}
