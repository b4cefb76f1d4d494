package simulation

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"pgregory.net/rapid"
)

// scenario is everything that one seed decides.
type scenario struct {
	Claims      []claimPlan
	Disruptions []disruption
	// Faults names the faults of single requests that are in play, and Percent says how often they strike.
	Faults  []string
	Percent int
	// Slips are the sidecars' own mishaps that are in play.
	Slips []slip
	// Storm is how long all of that goes on.
	Storm time.Duration
	// Timeout is the sidecars' deadline for a call.
	Timeout  time.Duration
	PageSize int
	// A Large project has no budget for filters across zones while the storm lasts.
	Large bool
	// Sweeps come every 30 s while the storm lasts if EagerSweep is set, and otherwise as they do by default.
	EagerSweep bool
	// Bystander, if set, is a key of bystanders.
	Bystander string
}

// claimPlan is the life of one claim.
type claimPlan struct {
	Start    time.Duration
	Regional bool
	// Pinned claims follow the scheduler: they accept one zone, and another after ResourceExhausted.
	Pinned bool
	// A pinned claim that Drifts is offered another zone after its first try, as when a zone loses its nodes.
	Drifts bool
	// Migrated volumes are known by a handle without a zone.
	Migrated  bool
	Neighbour neighbour
	// Patience, if set, is the number of failed tries after which the claim is deleted while pending.
	Patience int
	// Forgotten claims get no further try once they are deleted, as after a restart of the provisioner.
	Forgotten bool
	// SaveDelay is how long the provisioner takes to save the PV.
	SaveDelay time.Duration
	Steps     []step
	Deleted   bool
	// The PV of a Retained claim is deleted by hand, and its disk must stay.
	Retained bool
	// RetainedByClass says that the policy is the class's. Otherwise someone changes the PV.
	RetainedByClass bool
}

// neighbour is a disk that exists before the claim does.
type neighbour string

const (
	nobody neighbour = ""
	// inherited is the claim's own disk, begun by another driver under the bare name.
	inherited neighbour = "inherited"
	// A wreck is the claim's own disk too, left FAILED by an earlier try.
	wreck neighbour = "wreck"
	// The rest are foreign. A namesake has the disk's name, in another zone.
	namesake     neighbour = "namesake"
	bareNamesake neighbour = "bare namesake"
	// A squatter is attached to a node under the device name that the claim's disk needs.
	squatter neighbour = "squatter"
)

type action string

const (
	runPod action = "run a pod"
	// bouncePod runs a pod twice on one node, without waiting for a detach that fails.
	bouncePod action = "bounce a pod"
	expand    action = "expand"
	relabel   action = "relabel"
	snapshot  action = "snapshot"
	restore   action = "snapshot and restore"
	clone     action = "clone"
)

type step struct {
	Action action
	// Choice picks the node, or the kind of snapshot.
	Choice int
	// Patience, if set, is the number of failed tries after which the user wants something else.
	Patience int
	// Hold is how long the result is used.
	Hold time.Duration
}

type slip string

const (
	shortDeadline slip = "short deadline"
	// forgottenAnswer is a success that the sidecar fails to record, and so asks for again.
	forgottenAnswer slip = "forgotten answer"
	// twoLeaders send the same request to both controllers.
	twoLeaders slip = "two leaders"
)

var allSlips = []slip{shortDeadline, forgottenAnswer, twoLeaders}

type disruptionKind string

const (
	restart         disruptionKind = "restart"
	newLeader       disruptionKind = "new leader"
	zoneUnreachable disruptionKind = "zone unreachable"
	zoneHangs       disruptionKind = "zone hangs"
	zoneStockOut    disruptionKind = "zone out of stock"
	nodeVanishes    disruptionKind = "node vanishes"
)

var disruptionKinds = []disruptionKind{restart, newLeader, zoneUnreachable, nodeVanishes, zoneHangs, zoneStockOut}

// disruption begins After the cloud's request number AtRequest was sent, so that it lands in the middle of work.
type disruption struct {
	Kind         disruptionKind
	AtRequest    int
	After, Lasts time.Duration
	// Target picks the controller, sidecar, zone or node.
	Target int
}

const (
	ms = time.Millisecond
	// longWait outlasts the sweep's grace period, and two of its intervals.
	longWait = 75 * time.Minute
	// A crowd of claims starts together in one zone, so that the driver shares its polls. It is rare because it is dear.
	crowd = 9
)

func oneOf[T any](t *rapid.T, label string, values ...T) T {
	return rapid.SampledFrom(values).Draw(t, label)
}

func rarely(t *rapid.T, label string) bool { return oneOf(t, label, false, false, false, true) }

// evenly draws by weight. rapid's own choices favour the ends of a list, which would make rare and dear cases common.
func evenly[T cmp.Ordered](t *rapid.T, label string, weights map[T]int) T {
	var values []T
	for _, value := range slices.Sorted(maps.Keys(weights)) {
		values = append(values, slices.Repeat([]T{value}, weights[value])...)
	}
	var bits int
	for range 10 {
		bits *= 2
		if rapid.Bool().Draw(t, label) {
			bits++
		}
	}
	return values[bits%len(values)]
}

func bystanderWeights() map[string]int {
	weights := map[string]int{"": 6 * len(bystanders)}
	for kind := range bystanders {
		weights[kind] = 1
	}
	return weights
}

var steps = rapid.Custom(func(t *rapid.T) step {
	return step{
		Action:   oneOf(t, "action", runPod, bouncePod, runPod, bouncePod, expand, relabel, snapshot, restore, clone),
		Choice:   rapid.IntRange(0, 3).Draw(t, "choice"),
		Patience: oneOf(t, "patience", 0, 1, 2),
		Hold:     oneOf(t, "hold", 0, time.Second, 20*time.Second, 2*time.Minute),
	}
})

var claimPlans = rapid.Custom(func(t *rapid.T) claimPlan {
	return claimPlan{
		Start:     oneOf(t, "start", 0, 10*ms, time.Second, 10*time.Second),
		Regional:  rarely(t, "regional"),
		Pinned:    rarely(t, "pinned"),
		Drifts:    rarely(t, "drifts"),
		Forgotten: rarely(t, "forgotten"),
		SaveDelay: evenly(t, "save delay", map[time.Duration]int{0: 48, time.Minute: 15, longWait: 1}),
		Retained:  evenly(t, "retained", map[int]int{0: 15, 1: 1}) == 1,
		Migrated:  rarely(t, "migrated"),
		Neighbour: oneOf(t, "neighbour", nobody, nobody, wreck, nobody, inherited, namesake, bareNamesake, squatter),
		Patience:  oneOf(t, "patience", 0, 0, 1, 2),
		Steps:     rapid.SliceOfN(steps, 0, 4).Draw(t, "steps"),
		Deleted:   rapid.Bool().Draw(t, "deleted"),

		RetainedByClass: rapid.Bool().Draw(t, "retained by class"),
	}
})

func disruptions(requests int) *rapid.Generator[disruption] {
	return rapid.Custom(func(t *rapid.T) disruption {
		return disruption{
			Kind:      oneOf(t, "kind", disruptionKinds...),
			AtRequest: rapid.IntRange(1, requests).Draw(t, "request"),
			After:     oneOf(t, "after", 0, 100*ms, 300*ms, 2*time.Second),
			Lasts:     oneOf(t, "lasts", ms, time.Second, 15*time.Second, 2*time.Minute, 8*time.Minute),
			Target:    rapid.IntRange(0, 11).Draw(t, "target"),
		}
	})
}

// faultMixes often have few faults, which then meet each other, and always one of those that let work outlive its call.
var faultMixes = rapid.Custom(func(t *rapid.T) []string {
	some := rapid.Permutation(faultNames()).Draw(t, "faults")[:oneOf(t, "how many", 2, 5, len(faults), 0)]
	return append(slices.Clone(some),
		oneOf(t, "favourite", "overtaken", "late request", "overtaken unseen", "left failed"))
})

var scenarios = rapid.Custom(func(t *rapid.T) scenario {
	claims := oneOf(t, "claims", 1, 2, 1, 2, 1, 3, 1, 2, crowd, 1, 2, 4, 1, 2, 3, 1)
	return scenario{
		Claims:      rapid.SliceOfN(claimPlans, claims, claims).Draw(t, "plans"),
		Disruptions: rapid.SliceOfN(disruptions(30*claims), 0, 6).Draw(t, "disruptions"),
		Faults:      faultMixes.Draw(t, "faults"),
		Percent:     oneOf(t, "percent", 30, 10, 60),
		Slips:       rapid.SliceOfNDistinct(rapid.SampledFrom(allSlips), 0, 3, rapid.ID).Draw(t, "slips"),
		Storm:       oneOf(t, "storm", 2*time.Minute, 30*time.Second, 5*time.Minute),
		Timeout:     oneOf(t, "timeout", 15*time.Second, time.Minute),
		Large:       oneOf(t, "large", false, false, false, false, false, true, false, false),
		PageSize:    oneOf(t, "page size", 0, 0, 0, 4),
		EagerSweep:  rapid.Bool().Draw(t, "eager sweep"),
		Bystander:   evenly(t, "bystander", bystanderWeights()),
	}
})
