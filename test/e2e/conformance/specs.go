//go:build e2e

package main

// The patterns here match a spec's full name, such as
//
//	External Storage [Driver: pd.csi.storage.gke.io] [pd] [Testpattern: Dynamic PV (ext3)] volumes should store data
const (
	onPD        = `\[pd\].*`
	onHyperdisk = `\[hyperdisk\].*`
	// groups is defined in test/tools/conformance.
	groups = `\[groups\]`

	// onlineGrowth runs on XFS. Growing a mounted ext4 takes CAP_SYS_RESOURCE, which root lacks in many sandboxes.
	onlineGrowth = `\(default fs\).*(should resize volume when PVC is edited|expansion of pvcs created for ephemeral)`
	sharedBlock  = `\(block volmode\).*single volume from pods on different node`
)

// selection is a set of specs.
type selection struct {
	focus, skip []string
	// atLeast is how many must pass. The suite skips a spec in silence if the cluster does not suit it.
	atLeast int
}

// everything runs each spec once, on one of the two kinds of disk.
var everything = selection{
	focus:   []string{onPD, groups, onHyperdisk + `(volume-modify|` + onlineGrowth + `|` + sharedBlock + `)`},
	atLeast: 131,
}

// quickSpecs leaves out what must run alone, what mostly waits, and what Kubernetes itself marks as flaky.
var quickSpecs = selection{
	focus: everything.focus,
	skip: []string{
		`\[Serial\]`, `\[Flaky\]`, `data source in parallel`, `restarting containers`, `vac-protection`, groups,
	},
	atLeast: 117,
}

// skipped specs are left out of every selection. docs/contributing/testing.md has those that skip themselves.
var skipped = []string{
	// They restart the kubelet over SSH.
	`\[Disruptive\]`,
	// It installs a volume populator, whose images cannot be pulled.
	`any volume data source`,
	// Two nodes would corrupt a filesystem, so Platter refuses ReadWriteMany for one.
	`\((filesystem volmode|ext4|xfs)\).*single volume from pods on different node`,
	onPD + onlineGrowth,
}
