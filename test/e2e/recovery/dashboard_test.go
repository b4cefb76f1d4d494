//go:build e2e

package recovery_test

import (
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/platter-csi/platter/pkg/cloud"
	"github.com/platter-csi/platter/test/e2e/cluster"
)

// prometheusAddress is on the test cluster's own network.
const prometheusAddress = "127.0.0.1:9090"

// startPrometheus scrapes the chart's pods every second, and labels them as the chart's PodMonitor would.
func startPrometheus(t *testing.T) {
	var targets []any
	for _, component := range []string{"controller", "node", "recovery"} {
		for _, pod := range c.ChartPods(t, component) {
			container := pod.Spec.Containers[0]
			targets = append(targets, map[string]any{
				"targets": []string{net.JoinHostPort(pod.Status.PodIP, fmt.Sprint(container.Ports[0].ContainerPort))},
				"labels":  map[string]string{"namespace": pod.Namespace, "pod": pod.Name, "container": container.Name},
			})
		}
	}
	config, err := json.Marshal(map[string]any{
		"global":         map[string]string{"scrape_interval": "1s", "evaluation_interval": "1s"},
		"rule_files":     []string{filepath.Join(c.Repository(), "deploy", "chart", "alerts.yaml")},
		"scrape_configs": []any{map[string]any{"job_name": "platter", "honor_labels": true, "static_configs": targets}},
	})
	cluster.Must(t, err)
	dir := t.TempDir()
	cluster.Must(t, os.WriteFile(dir+"/config.yaml", config, 0o600))
	server := exec.CommandContext(t.Context(), filepath.Join(c.ToolDir("prometheus"), "prometheus"),
		"--config.file="+dir+"/config.yaml", "--storage.tsdb.path="+dir, "--web.listen-address="+prometheusAddress,
		"--log.level=warn")
	server.Stderr = t.Output()
	cluster.Must(t, server.Start())
	t.Cleanup(func() { _ = server.Wait() }) // the test's context has killed it
}

// awaitSeries waits until an instant query has a result.
func awaitSeries(t *testing.T, name, query string) {
	t.Helper()
	cluster.Await(t, name+" to show data", func() error {
		response, err := http.PostForm("http://"+prometheusAddress+"/api/v1/query", url.Values{"query": {query}})
		if err != nil {
			return err
		}
		defer response.Body.Close()
		var reply struct {
			Error string
			Data  struct{ Result []any }
		}
		if err := json.NewDecoder(response.Body).Decode(&reply); err != nil {
			return err
		}
		if response.StatusCode == http.StatusBadRequest {
			t.Fatalf("%s: %s", query, reply.Error)
		}
		return cluster.Unless(len(reply.Data.Result) > 0, "%s gives nothing. %s", query, reply.Error)
	})
}

var labelValues = regexp.MustCompile(`^label_values\((.*), (\w+)\)$`)

// dashboardQueries reads the dashboard that the chart has installed, and returns its PromQL by panel or variable.
func dashboardQueries(t *testing.T) map[string]string {
	var maps corev1.ConfigMapList
	cluster.Must(t, c.Client.List(t.Context(), &maps, client.MatchingLabels{"grafana_dashboard": "1"}))
	if len(maps.Items) != 1 {
		t.Fatalf("Grafana would find %d dashboards", len(maps.Items))
	}
	var dashboard struct {
		Templating struct {
			List []struct{ Name, Type, Query string }
		}
		Panels []struct {
			Title   string
			Targets []struct{ Expr string }
		}
	}
	cluster.Must(t, json.Unmarshal([]byte(maps.Items[0].Data["platter.json"]), &dashboard))
	queries := map[string]string{}
	for _, variable := range dashboard.Templating.List {
		if variable.Type == "query" {
			queries["$"+variable.Name] = labelValues.ReplaceAllString(variable.Query,
				`count by ($2) ($1) unless on ($2) vector(0)`) // which drops a result that lacks the label
		}
	}
	for _, panel := range dashboard.Panels {
		for i, target := range panel.Targets {
			// The fallback would hide a query that matches nothing.
			queries[fmt.Sprint(panel.Title, " #", i)] = strings.TrimSuffix(target.Expr, " or vector(0)")
		}
	}
	return queries
}

// The cluster gets a volume that is full and at its ceiling, one that is being written, and one that does not mount.
func TestEveryQueryOfTheDashboardShowsData(t *testing.T) {
	startPrometheus(t)
	s := growingSet(t, 2, "1Gi")
	s.Exec("db-0", "fallocate -l 900M /data/file")
	s.Exec("db-1",
		"(while dd if=/dev/zero of=/data/file bs=4k count=1 oflag=direct; do sleep 0.2; done) >/dev/null 2>&1 &")
	broken := cluster.Class(s.Namespace+"-broken", nil)
	broken.MountOptions = []string{"no-such-option"}
	s.Create(broken, cluster.Claim("broken", broken.Name, "1Gi"), cluster.Pod("broken", "broken"))

	variables := strings.NewReplacer(
		"$namespace", s.Namespace, "$pvc", ".+", "$driver", cloud.DefaultDriverName, "$__rate_interval", "1m")
	queries := dashboardQueries(t)
	if len(queries) < 10 {
		t.Fatalf("the dashboard has only the queries %v", queries)
	}
	for name, query := range queries {
		awaitSeries(t, name, variables.Replace(query))
	}
	for _, alert := range []string{"PlatterVolumeAlmostFull", "PlatterGrowthBlocked"} {
		awaitSeries(t, alert,
			fmt.Sprintf(`ALERTS{alertname=%q, namespace=%q, persistentvolumeclaim="data-db-0"}`, alert, s.Namespace))
	}
}
