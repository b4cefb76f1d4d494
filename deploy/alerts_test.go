package deploy_test

import (
	"os/exec"
	"testing"

	"github.com/platter-csi/platter/test/need"
)

// test/tools/install prometheus provides promtool.
func TestAlertsFireWhenTheyShould(t *testing.T) {
	need.Programs(t, "promtool")
	for _, args := range [][]string{
		{"check", "rules", "chart/alerts.yaml"},
		{"test", "rules", "testdata/alerts_test.yaml"},
	} {
		if output, err := exec.Command("promtool", args...).CombinedOutput(); err != nil {
			t.Errorf("promtool %v: %v\n%s", args, err, output)
		}
	}
}
