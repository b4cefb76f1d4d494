package recovery

import (
	"testing"

	"github.com/platter-csi/platter/test/simulation/mutation"
)

var safetyRules = []mutation.Rule{
	{
		Name: "a pod's disks move together", File: "swap/owners.go",
		Text: "return slice.SortedSet(companions)", Without: "return slice.SortedSet(companions[:0])",
	},
	{
		Name: "an abort loses no write without consent", File: "swap/outcome.go",
		Text: `case written == "":`, Without: `case written == "" || !discardWrites:`,
	},
	{
		Name: "discarded writes are kept", File: "swap/release.go",
		Text: "recyclebin.SetExpiry(pv, recyclebin.KeepFor)", Without: "recyclebin.SetExpiry(pv, 0)",
	},
	{
		Name: "a move is not finished on a failed disk", File: "swap/outcome.go",
		Text: "case err != nil || disk.Status != cloud.StatusReady:", Without: "case err != nil:",
	},
	{
		Name: "a PV is reserved before the PVC's name is let go", File: "swap/rebind.go",
		Text: "waits = append(waits, s.reserve(ctx, v, to(v).pv, from(v).pv))", Without: "_ = v",
	},
	{
		Name: "a move without progress goes back", File: "swap/phases.go",
		Text: "s.stalledFor() > Patience &&", Without: "false &&",
	},
	{
		Name: "a lowered ResourceQuota is found beforehand", File: "swap/quota.go",
		Text: "; needed.Cmp(hard) > 0", Without: "; false",
	},
	{
		Name: "replicas go one at a time", File: "disruption/disruption.go",
		Text:    "if !kube.Serving(pod) {\n\t\treturn nil\n\t}\n\tfor i := range s.Moves",
		Without: "if true {\n\t\treturn nil\n\t}\n\tfor i := range s.Moves",
	},
}

func TestTheRecoverySimulationNoticesEachMissingRule(t *testing.T) {
	mutation.Check(t, "TestNoReplicaIsTorn", "../../../internal/operator", safetyRules)
}
