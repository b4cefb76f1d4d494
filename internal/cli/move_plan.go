package cli

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/duration"
	"k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/cli-runtime/pkg/printers"

	"github.com/platter-csi/platter/api/v1alpha1"
	"github.com/platter-csi/platter/internal/kube"
	"github.com/platter-csi/platter/internal/operator/move/plan"
	"github.com/platter-csi/platter/internal/operator/recyclebin"
	"github.com/platter-csi/platter/internal/operator/swap"
	"github.com/platter-csi/platter/internal/state"
)

const (
	ownersPausedUsage = "Say that the operators which own the pod or its PVCs have been paused."
	// moveTTL is how long the plugin's moves are listed after they have ended.
	moveTTL = 7 * 24 * time.Hour
)

// moveRunner is shared by the commands that create VolumeMoves: move, restore, adopt and move undo.
type moveRunner struct {
	consent
	ownersPaused, skipPodCheck, wait bool
}

func (c *moveRunner) addFlags(cmd *cobra.Command) {
	cmd.Flags().BoolVar(&c.ownersPaused, "owners-paused", false, ownersPausedUsage)
	cmd.Flags().BoolVar(&c.skipPodCheck, "skip-pod-check", false, skipPodCheckUsage)
	cmd.Flags().BoolVar(&c.wait, "wait", true, "Show the progress until the pods are back.")
	c.consent.addFlags(cmd)
}

func (c *moveRunner) newMove(namespace string, spec v1alpha1.VolumeMoveSpec) *v1alpha1.VolumeMove {
	spec.OwnersPaused, spec.TTLSecondsAfterFinished = c.ownersPaused, new(int32(moveTTL.Seconds()))
	move := kube.NewMove(namespace, spec)
	move.TypeMeta = metav1.TypeMeta{APIVersion: v1alpha1.GroupVersion.String(), Kind: "VolumeMove"}
	// An adoption marks its PVs with the name before the move is created.
	move.Name, move.GenerateName = move.GenerateName+rand.String(5), ""
	return move
}

// movesResult is the plan of a command and, once that has been carried out, its result.
type movesResult struct {
	Moves []*plannedMove `json:"moves"`
	// InPlace are the replicas that need no move.
	InPlace   []string         `json:"inPlace,omitempty"`
	Templates []templateUpdate `json:"templates,omitempty"`
	// Notes are sentences about the whole command.
	Notes     []string `json:"notes,omitempty"`
	Unchecked []string `json:"unchecked,omitempty"`

	// workloads has at least the namespace's, or unread says why not even those could be read.
	workloads *state.State
	unread    error
	// existing are the namespace's moves, or notInstalled says why there can be none.
	existing     []v1alpha1.VolumeMove
	notInstalled error
}

type plannedMove struct {
	// Move is the object to create. It has a UID if an earlier run of the command has created it.
	Move *v1alpha1.VolumeMove `json:"volumeMove"`
	// The rest is empty if the user may not read the whole cluster, or the move is under way.
	Claims      []string          `json:"claims,omitempty"`
	Pods        []string          `json:"pods,omitempty"`
	Differences []plan.Difference `json:"differences,omitempty"`
	Downtime    *downtime         `json:"downtime,omitempty"`
	// LeftOut are PVCs that the pods write to, and that stay as they are.
	LeftOut []string `json:"leftOut,omitempty"`
	// Owners have to be paused first.
	Owners []string `json:"owners,omitempty"`

	// journal is the planned one, or that of the move under way.
	journal []v1alpha1.MovedVolume
}

type downtime struct {
	Least metav1.Duration `json:"least"`
	Most  metav1.Duration `json:"most"`
}

// startPlan reads the cluster, and the targets' disks or else all.
// The planner has no State if the user may not read the whole cluster.
func (c *moveRunner) startPlan(
	ctx context.Context, namespace string, targets ...kube.Ref,
) (*movesResult, plan.Planner, error) {
	result := &movesResult{Moves: []*plannedMove{}}
	s, unchecked, err := c.loadAround(ctx, targets)
	result.workloads = s
	if apierrors.IsForbidden(err) {
		unchecked = []string{"the plan, since you may not read the whole cluster; the controller checks it"}
		result.workloads, result.unread = c.loadWorkloads(ctx, 0, namespace)
	} else if err != nil {
		return nil, plan.Planner{}, err
	}
	result.Unchecked = unchecked
	result.existing, result.notInstalled = c.listMoves(ctx, namespace)
	return result, plan.Planner{State: s}, nil
}

// add plans a move as the controller will. If an earlier run has begun the same move, it takes that instead.
func (r *movesResult) add(planner plan.Planner, request *v1alpha1.VolumeMove) error {
	if i := slices.IndexFunc(r.existing, func(m v1alpha1.VolumeMove) bool { return continues(&m, request) }); i >= 0 {
		r.Moves = append(r.Moves, &plannedMove{Move: &r.existing[i], journal: r.existing[i].Status.Volumes})
		return nil
	}
	if n := len(request.Spec.Claims); n > v1alpha1.MaxClaims {
		return fmt.Errorf("one move takes at most %d PVCs, and this would have %d; scale the StatefulSet to 0, "+
			"and name its replicas as pod/NAME", v1alpha1.MaxClaims, n)
	}
	m := &plannedMove{Move: request}
	if planner.State != nil {
		planned, err := planner.Plan(request)
		if err != nil {
			return err
		}
		m.describe(planner, planned)
	}
	r.Moves = append(r.Moves, m)
	return nil
}

func continues(begun, request *v1alpha1.VolumeMove) bool {
	a, b := begun.Spec, request.Spec
	return !begun.Status.Phase.Final() && a.Outcome != v1alpha1.Abort && a.ToZone == b.ToZone &&
		a.ToClass == b.ToClass && slices.Equal(a.Sources, b.Sources) && slices.Equal(a.Claims, b.Claims)
}

func (m *plannedMove) describe(planner plan.Planner, planned plan.Plan) {
	m.Claims, m.Differences, m.LeftOut = planned.Move.ClaimNames(), planner.Differences(planned), planner.LeftOut(planned)
	m.journal = planned.Move.Status.Volumes
	for _, pod := range plan.Pods(planner.State, planned.Move) {
		m.Pods = append(m.Pods, pod.Name)
	}
	if least, most := plan.Downtime(planned); len(m.Pods) > 0 {
		m.Downtime = &downtime{metav1.Duration{Duration: least}, metav1.Duration{Duration: most}}
	}
	if !m.Move.Spec.OwnersPaused {
		m.Owners = swap.Owners(planner.State, m.Move.Namespace, m.Claims)
	}
	// With no old disk to go back to, there is nothing to decide afterwards.
	if !slices.ContainsFunc(planned.Volumes, func(v plan.NewVolume) bool { return v.Origin.PV != nil }) {
		m.Move.Spec.Outcome = v1alpha1.Finish
	}
}

// proposeMoves prints the plan, and reports whether to carry it out. It asks only if there is a move to create.
func (c *moveRunner) proposeMoves(ctx context.Context, result *movesResult) (bool, error) {
	if result.notInstalled != nil && !c.dryRun {
		return false, result.notInstalled
	}
	if err := c.checkNextPods(ctx, result); err != nil {
		return false, err
	}
	if result.notInstalled != nil || c.recoveryStopped(ctx) {
		result.Notes = append(result.Notes, recoveryStoppedText)
	}
	creates := slices.ContainsFunc(result.Moves, func(m *plannedMove) bool { return m.Move.UID == "" })
	c.yes = c.yes || (!creates && len(result.Templates) == 0)
	return c.propose(ctx, result, result.print)
}

func (r *movesResult) print(p *page) {
	for _, m := range r.Moves {
		m.print(p)
		p.line("")
	}
	for _, replica := range r.InPlace {
		p.line("%s already has that zone and class.", replica)
	}
	p.templateUpdates(r.Templates)
	for _, note := range r.Notes {
		p.line("%s", printers.EscapeTerminal(note))
	}
	if slices.ContainsFunc(r.Moves, func(m *plannedMove) bool { return m.Move.Spec.Outcome == "" }) {
		p.line("Each PVC is created again under its own name. The old disks are kept until you finish the move.")
	}
	p.notChecked(r.Unchecked)
}

func (m *plannedMove) print(p *page) {
	spec := m.Move.Spec
	switch {
	case m.Move.UID != "":
		p.line("Move %s has been begun already, and is followed.", m.Move.Name)
		return
	case m.Claims == nil:
		p.line("%s: %s. The pod stops meanwhile, and its other disks go along.",
			strings.Join(spec.Claims, ", "), destinationOf(spec))
		return
	}
	rows, changed := [][]string{{"PVC", "CHANGE", "FROM", "TO"}}, map[string]bool{}
	for _, d := range m.Differences {
		rows, changed[d.Claim] = append(rows, []string{d.Claim, d.What, d.From, d.To}), true
	}
	if len(rows) > 1 {
		p.table(rows)
	}
	for _, claim := range m.Claims {
		if !changed[claim] && len(spec.Sources) == 0 {
			p.line("PVC %s is copied as it is, so that an abort can put all of the pod's disks back to one instant.", claim)
		}
	}
	for _, claim := range m.LeftOut {
		p.line("%s", p.paint(yellow, "PVC "+claim+" is left as it is, so it will be of another instant than these, "+
			"also after an abort."))
	}
	m.printDowntime(p)
	if len(m.Owners) > 0 {
		p.line("%s", p.paint(yellow, "Before anything stops, the move waits for you to:"))
		for _, owner := range m.Owners {
			p.line("  - %s", printers.EscapeTerminal(owner))
		}
	}
}

func (m *plannedMove) printDowntime(p *page) {
	switch {
	case m.Downtime == nil:
		p.line("No pod uses these PVCs now.")
	case len(m.Pods) > 1:
		p.line("Pods %s are deleted together, whatever their PodDisruptionBudget says. "+
			"None starts again before all have stopped.", strings.Join(m.Pods, ", "))
	case len(m.Move.Spec.Sources) > 0:
		p.line("Pod %s is down only for a restart, likely for less than a minute. "+
			"It is evicted when its PodDisruptionBudget allows.", m.Pods[0])
	default:
		p.line("Pod %s is likely to be down for %s, or up to %s if its disks are full. "+
			"It is evicted when its PodDisruptionBudget allows.", m.Pods[0],
			duration.HumanDuration(m.Downtime.Least.Duration), duration.HumanDuration(m.Downtime.Most.Duration))
	}
	if m.Move.Spec.Restores() && m.Move.Spec.ToZone != "" && m.Downtime != nil {
		p.line("A pod on a node that is not ready is deleted by force, and may go on running there on its old disks.")
	}
}

func destinationOf(spec v1alpha1.VolumeMoveSpec) string {
	verb := ""
	if spec.Restores() {
		verb = "restore"
	} else if spec.Adopts() {
		verb = "adopt"
	}
	return strings.Join(strings.Fields(cmp.Or(verb, "to")+" "+spec.ToZone+" "+spec.ToClass), " ")
}

var keptFor = duration.HumanDuration(recyclebin.KeepFor)
