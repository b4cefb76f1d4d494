//go:build e2e

package upgrade

import (
	"path"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/platter-csi/platter/pkg/emulator"
	"github.com/platter-csi/platter/test/e2e/cluster"
	"github.com/platter-csi/platter/test/e2e/postgres"
)

// scenario is the state in which the upgrade finds a move, and how the move then ends.
type scenario struct {
	phase string
	// outcome is Finish or Abort.
	outcome string
	// noDisk keeps the cloud from making the new disks until the upgrade is over.
	// Otherwise the released controller does all of the phase's work, and is only kept from recording that.
	noDisk bool
	// dataOnly moves the data PVC to another class without the WAL, as only the release would.
	dataOnly bool
}

// decided phases come after a move has been given its outcome.
var decided = []string{"Finishing", "Finished", "Reverting", "Restoring", "Aborting", "Aborted"}

func scenarios() []scenario {
	all := []scenario{
		{phase: "Finishing", outcome: "Finish"},
		{phase: "Finished", outcome: "Finish"},
		{phase: "Reverting", outcome: "Abort"},
		{phase: "Restoring", outcome: "Abort"},
		{phase: "Aborting", outcome: "Abort"},
		{phase: "Aborted", outcome: "Abort"},
		{phase: "Moved", outcome: "Finish", dataOnly: true},
	}
	for _, outcome := range []string{"Finish", "Abort"} {
		all = append(all, scenario{phase: "Copying", outcome: outcome, noDisk: true})
		for _, phase := range []string{"Preparing", "Stopping", "Copying", "Switching", "Starting", "Moved"} {
			all = append(all, scenario{phase: phase, outcome: outcome})
		}
	}
	return all
}

func (s scenario) String() string {
	name := strings.ToLower(s.phase + "-" + s.outcome)
	if s.noDisk {
		name += "-no-disk"
	}
	if s.dataOnly {
		name += "-data-only"
	}
	return name
}

// move is a database in a namespace of its own, which moves from zone A to zone B.
type move struct {
	scenario
	*cluster.Scope
	t      *testing.T
	db     *postgres.Workload
	object *unstructured.Unstructured
	// oldDisk is the data PVC's disk before the move.
	oldDisk string
}

// beginMoves has the released controller take a move to each scenario's phase. All run side by side.
func beginMoves(t *testing.T, s *cluster.Scope) (moves []*move) {
	c.Kubectl(t, "create", "--filename", "hold.yaml")
	// The databases begin in zone A.
	nodeB := &corev1.Node{}
	nodeB.Name = cluster.NodeB1
	s.Update(nodeB, func() { nodeB.Spec.Unschedulable = true })
	for _, scenario := range scenarios() {
		m := &move{scenario: scenario, Scope: c.NamedScope(t, scenario.String()), t: t}
		m.db = postgres.New(t, m.Scope, postgres.Options{Class: "balanced", Light: true, Checkpoints: m.dataOnly})
		m.Create(m.db.Set)
		moves = append(moves, m)
	}
	for _, m := range moves {
		m.db.AwaitCommit("db-0")
		m.oldDisk = m.dataDisk()
	}
	s.Update(nodeB, func() { nodeB.Spec.Unschedulable = false })

	var withheld []string
	for _, m := range moves {
		m.create()
	}
	for _, m := range moves {
		m.awaitPhase("Preparing")
		if m.noDisk {
			withheld = append(withheld, m.newDiskNames()...)
		}
	}
	c.Cloud.SetFaults(func(call emulator.Call) (fault emulator.Fault) {
		if call.Method == "disks.insert" && slices.Contains(withheld, call.Subject) {
			fault.Refuse = emulator.ErrBackend
		}
		return fault
	})
	for _, m := range moves {
		m.hold(m.phase)
	}
	for _, m := range moves {
		if slices.Contains(decided, m.phase) {
			m.awaitPhase("Moved")
			m.db.AwaitCommit("db-0")
			m.decide(m.outcome)
		}
	}
	for _, m := range moves {
		m.awaitPhase(m.phase)
	}
	return moves
}

func endMoves(t *testing.T, moves []*move) {
	for _, m := range moves {
		if m.outcome == "Abort" {
			m.decide("Abort")
		}
	}
	c.Cloud.SetFaults(nil)
	for _, m := range moves {
		m.hold("none")
	}
	for _, m := range moves {
		t.Log("ending", m.scenario)
		if m.outcome == "Abort" {
			m.verifyAborted()
		} else {
			m.finish()
		}
	}
}

func (m *move) create() {
	target := "toZone: " + cluster.ZoneB
	if m.dataOnly {
		target = "toClass: ssd"
	}
	m.object = object(m.t, `{apiVersion: platter-csi.github.io/v1alpha1, kind: VolumeMove,
		metadata: {name: move, labels: {hold: Preparing}}, spec: {claims: [data-db-0], %s}}`, target)
	m.Create(m.object)
}

// hold keeps the move from leaving a phase, through the policy in hold.yaml.
func (m *move) hold(phase string) {
	m.Update(m.object, func() {
		labels := m.object.GetLabels()
		labels["hold"] = phase
		m.object.SetLabels(labels)
	})
}

func (m *move) decide(outcome string) {
	m.Update(m.object, func() {
		spec := m.object.Object["spec"].(map[string]any)
		spec["outcome"] = outcome
		if outcome == "Abort" {
			spec["discardWrites"] = true
		}
	})
}

func (m *move) awaitPhase(want string) {
	m.t.Helper()
	m.Await(m.object, "of "+m.Namespace+" to reach "+want, func() bool {
		phase, _, _ := unstructured.NestedString(m.object.Object, "status", "phase")
		return phase == want
	})
}

func (m *move) newDiskNames() (names []string) {
	volumes, _, _ := unstructured.NestedSlice(m.object.Object, "status", "volumes")
	for _, volume := range volumes {
		disk, _, _ := unstructured.NestedString(volume.(map[string]any), "target", "disk")
		names = append(names, path.Base(disk))
	}
	return names
}

func (m *move) dataDisk() string { return m.AwaitBound("data-db-0").Spec.CSI.VolumeHandle }

func (m *move) finish() {
	if !slices.Contains(decided, m.phase) {
		m.awaitPhase("Moved")
		if m.dataOnly {
			m.verifyAbortIsDeclined()
		}
		c.Kubectl(m.t, "platter", "move", "finish", "pvc/data-db-0",
			"--namespace", m.Namespace, "--compute-endpoint", c.CloudURL, "--yes")
	}
	m.awaitPhase("Finished")
	m.db.Verify()
	if m.dataDisk() == m.oldDisk {
		m.t.Errorf("%s is still on its old disk", m.Namespace)
	}
}

// verifyAbortIsDeclined covers an abort that would pair the old data disk with a newer WAL.
func (m *move) verifyAbortIsDeclined() {
	m.decide("Abort")
	m.Await(m.object, "to decline the abort", func() bool {
		_, declined, _ := unstructured.NestedFieldNoCopy(m.object.Object, "status", "declined")
		return declined
	})
	m.db.Verify()
}

// verifyAborted allows the loss of what was committed on the new disks, and of nothing else.
func (m *move) verifyAborted() {
	m.awaitPhase("Aborted")
	if disk := m.dataDisk(); disk != m.oldDisk {
		m.t.Errorf("%s is on %s, want its old disk %s", m.Namespace, disk, m.oldDisk)
	}
	commits := m.db.Commits("db-0")
	firstMoved := slices.IndexFunc(commits, func(commit postgres.Commit) bool { return commit.Node == cluster.NodeB1 })
	if firstMoved < 0 {
		m.db.Verify()
	} else {
		m.db.VerifyRolledBack("db-0", commits[firstMoved-1].Time, commits[firstMoved].Time)
	}
}
