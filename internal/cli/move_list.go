package cli

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/duration"
	"k8s.io/cli-runtime/pkg/printers"

	"github.com/platter-csi/platter/api/v1alpha1"
	"github.com/platter-csi/platter/internal/kube"
)

func newMoveListCommand(o *options) *cobra.Command {
	cmd := &cobra.Command{
		Use: "list", Short: "List moves, restores and adoptions, with the step that each is at", Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			namespace, err := o.namespace()
			if err != nil {
				return err
			}
			all, err := o.listMoves(cmd.Context(), namespace)
			if err != nil {
				return err
			}
			moves := byAge(all)
			_, err = o.printMoves(cmd.Context(), moves, func(p *page) { p.moveTable(moves, namespace == "") })
			return err
		},
	}
	o.addAllNamespacesFlag(cmd)
	o.addOutputFlag(cmd)
	return cmd
}

func newMoveStatusCommand(o *options) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "status" + moveTargets,
		Short: "Show a move in full. Exits with 1 if it has failed or needs a person",
		Args:  cobra.MinimumNArgs(1), ValidArgsFunction: o.completeTarget(replicaKinds...),
		RunE: func(cmd *cobra.Command, args []string) error {
			moves, err := o.findMoves(cmd.Context(), args)
			if err != nil {
				return err
			}
			stopped, err := o.printMoves(cmd.Context(), moves, func(p *page) {
				for _, move := range moves {
					p.moveStatus(move)
				}
			})
			return cmp.Or(err, foundIf(stopped || slices.ContainsFunc(moves, func(m *v1alpha1.VolumeMove) bool {
				return meta.IsStatusConditionTrue(m.Status.Conditions, v1alpha1.ConditionStalled)
			})))
		},
	}
	o.addOutputFlag(cmd)
	return cmd
}

// printMoves also reports whether a move is waiting for a controller that does not run.
func (o *options) printMoves(ctx context.Context, moves []*v1alpha1.VolumeMove, text func(*page)) (bool, error) {
	err := o.print(moveList(moves), text)
	stopped := slices.ContainsFunc(moves, isOpen) && o.recoveryStopped(ctx)
	if stopped {
		o.say(recoveryStoppedText)
	}
	return stopped, err
}

func isOpen(move *v1alpha1.VolumeMove) bool { return !move.Status.Phase.Final() }

func moveList(moves []*v1alpha1.VolumeMove) v1alpha1.VolumeMoveList {
	version := v1alpha1.GroupVersion.String()
	list := v1alpha1.VolumeMoveList{TypeMeta: metav1.TypeMeta{APIVersion: version, Kind: "VolumeMoveList"}}
	for _, move := range moves {
		move.TypeMeta, move.ManagedFields = metav1.TypeMeta{APIVersion: version, Kind: "VolumeMove"}, nil
		list.Items = append(list.Items, *move)
	}
	list.Items = orEmpty(list.Items)
	return list
}

// byAge puts the oldest first.
func byAge(all []v1alpha1.VolumeMove) (moves []*v1alpha1.VolumeMove) {
	for i := range all {
		moves = append(moves, &all[i])
	}
	slices.SortFunc(moves, func(a, b *v1alpha1.VolumeMove) int {
		return cmp.Or(a.CreationTimestamp.Compare(b.CreationTimestamp.Time), cmp.Compare(a.Key(), b.Key()))
	})
	return moves
}

func (p *page) moveTable(moves []*v1alpha1.VolumeMove, withNamespace bool) {
	if len(moves) == 0 {
		p.line("There are no moves.")
		return
	}
	rows := [][]string{{"NAMESPACE", "NAME", "PVCS", "WHAT", "PHASE", "SINCE", "STEP"}}
	for _, m := range moves {
		rows = append(rows, []string{
			m.Namespace, m.Name, cmp.Or(m.Status.Claims, strings.Join(m.Spec.Claims, ",")), destinationOf(m.Spec),
			cmp.Or(string(m.Status.Phase), "New"), since(cmp.Or(m.Status.PhaseSince, m.CreationTimestamp)),
			string(m.Status.Reason),
		})
	}
	for i := range rows {
		if !withNamespace {
			rows[i] = rows[i][1:]
		}
	}
	p.table(rows)
}

func since(t metav1.Time) string { return duration.HumanDuration(time.Since(t.Time)) }

func (p *page) moveStatus(move *v1alpha1.VolumeMove) {
	status := move.Status
	p.line("volumemove/%s (%s), created %s ago", move.Name, destinationOf(move.Spec), since(move.CreationTimestamp))
	p.line("  For %s: %s", since(cmp.Or(status.PhaseSince, move.CreationTimestamp)),
		printers.EscapeTerminal(describeStep(move)))
	if failure := status.Failure; failure != nil && failure.Message != status.Message {
		p.line("  It is going back: %s", printers.EscapeTerminal(failure.Message))
	}
	if pod := status.Replica.Pod; pod != "" && status.Phase.Disruptive() {
		p.line("  Pod %s is down.", printers.EscapeTerminal(pod))
	}
	if status.Phase == v1alpha1.Moved && status.Reason == "" {
		p.line("  Both sets of disks are kept until: kubectl platter move finish %s -n %s", move.Name, move.Namespace)
	}
	rows := [][]string{{"PVC", "FROM", "TO"}}
	for _, v := range status.Volumes {
		from := "-"
		if v.Source.Volume != "" {
			from = describeEnd(v.Source)
		}
		rows = append(rows, []string{v.Claim.Name, from, describeEnd(v.Target)})
	}
	if len(rows) > 1 {
		p.line("")
		p.table(rows)
	}
	p.line("")
}

// findMoves returns, for each argument, the move of that name, or the target's open moves, or else its latest.
func (o *options) findMoves(ctx context.Context, args []string) (found []*v1alpha1.VolumeMove, err error) {
	namespace, err := o.namespace()
	if err != nil {
		return nil, err
	}
	all, err := o.listMoves(ctx, namespace)
	if err != nil {
		return nil, err
	}
	// "pvc a b" is another way to write "pvc/a pvc/b".
	if targets, err := o.targets(args); err == nil {
		args = nil
		for _, target := range targets {
			args = append(args, string(target.Kind)+"/"+target.Name)
		}
	}
	for _, arg := range args {
		matches, err := moveMatcher(arg)
		if err != nil {
			return nil, err
		}
		matching := slices.DeleteFunc(byAge(all), func(m *v1alpha1.VolumeMove) bool { return !matches(m) })
		if len(matching) == 0 {
			return nil, fmt.Errorf("%.80q matches no open move; kubectl platter move list -n %s lists them", arg, namespace)
		}
		for i, move := range matching {
			latest := i == len(matching)-1 && !slices.ContainsFunc(matching, isOpen)
			if (isOpen(move) || latest) && !slices.Contains(found, move) {
				found = append(found, move)
			}
		}
	}
	return found, nil
}

func moveMatcher(arg string) (func(*v1alpha1.VolumeMove) bool, error) {
	if name := strings.TrimPrefix(tidy(arg), "volumemove/"); !strings.Contains(name, "/") {
		return func(m *v1alpha1.VolumeMove) bool { return m.Name == name }, nil
	}
	target, err := parseTarget(arg, replicaKinds)
	return func(m *v1alpha1.VolumeMove) bool {
		if target.Kind == kube.KindClaim {
			return slices.Contains(m.Spec.Claims, target.Name) || slices.Contains(m.ClaimNames(), target.Name)
		}
		// Until the controller has planned the move, only the names of its PVCs tell the pod.
		if len(m.Status.Volumes) == 0 {
			return slices.ContainsFunc(m.Spec.Claims, func(claim string) bool {
				_, pod, _ := strings.Cut(claim, "-")
				return namesPod(target, pod)
			})
		}
		return namesPod(target, m.Status.Replica.Pod) ||
			slices.ContainsFunc(m.Status.Volumes, func(v v1alpha1.MovedVolume) bool { return namesPod(target, v.Pod) })
	}, err
}

// namesPod goes by the name alone, since neither the pod nor its StatefulSet need exist.
func namesPod(target kube.Ref, pod string) bool {
	set, _, isMember := splitPodName(pod)
	return (target.Kind == kube.KindPod && pod == target.Name) ||
		(target.Kind == kube.KindStatefulSet && isMember && set == target.Name)
}

func splitPodName(pod string) (set, ordinal string, ok bool) {
	i := strings.LastIndexByte(pod, '-')
	_, err := strconv.ParseUint(pod[i+1:], 10, 31)
	return pod[:max(i, 0)], pod[i+1:], i > 0 && err == nil
}
