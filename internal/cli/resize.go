package cli

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/cli-runtime/pkg/printers"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/platter-csi/platter/internal/kube"
	"github.com/platter-csi/platter/internal/resize"
	"github.com/platter-csi/platter/internal/state"
)

const (
	resizePollInterval = 250 * time.Millisecond
	// resizeHintAfter is how long nothing may change before the user is told where to look.
	resizeHintAfter = 2 * time.Minute
)

type resizeCommand struct {
	consent
	to, claim                          string
	wait, updateTemplate, ownersPaused bool
}

// resizeResult is the plan and, after a run, its outcome.
type resizeResult struct {
	PVCs      []*resizedPVC    `json:"pvcs"`
	Templates []templateUpdate `json:"statefulSets"`

	state *state.State
}

type resizedPVC struct {
	Name string             `json:"name"`
	From *resource.Quantity `json:"from"`
	To   *resource.Quantity `json:"to"`
	// Status is empty in a plan.
	Status string `json:"status,omitempty"`

	pvc *corev1.PersistentVolumeClaim
}

func newResizeCommand(o *options) *cobra.Command {
	c := &resizeCommand{consent: consent{options: o}}
	cmd := &cobra.Command{
		Use:   "resize (pvc/NAME | pod/NAME | statefulset/NAME)... [--claim TEMPLATE] --to SIZE",
		Short: "Grow PVCs, and the template of their StatefulSet, without restarting a pod",
		Long: `Grow PVCs while their pods run, and show the progress. A disk cannot shrink again.
After Ctrl-C the resize goes on, and the same command follows it again.

Exits with 1 if a resize was refused for good.`,
		Example: `  # Grow the data PVC of every replica, and have new replicas start at that size
  kubectl platter resize statefulset/db --claim data --to 200Gi --update-template

  # Only make the templates agree with the PVCs as they are
  kubectl platter resize statefulset/db --update-template`,
		ValidArgsFunction: o.completeTarget(replicaKinds...),
		RunE:              func(cmd *cobra.Command, args []string) error { return c.run(cmd.Context(), args) },
	}
	flags := cmd.Flags()
	flags.StringVar(&c.to, "to", "", "The new size, such as 200Gi.")
	flags.StringVar(&c.claim, "claim", "", "Which of several PVCs: the name of a volumeClaimTemplate or a pod's volume.")
	flags.BoolVar(&c.wait, "wait", true, "Show the progress until the filesystems have grown.")
	flags.BoolVar(&c.updateTemplate, "update-template", false, updateTemplateUsage)
	flags.BoolVar(&c.ownersPaused, "owners-paused", false,
		"Say that the operator or tool which owns the StatefulSet is paused, and has the new template too.")
	c.addFlags(cmd)
	return cmd
}

func (c *resizeCommand) run(ctx context.Context, args []string) error {
	targets, err := c.targets(args)
	if err != nil {
		return err
	}
	plan, err := c.plan(ctx, targets)
	if err != nil {
		return err
	}
	if len(plan.PVCs) == 0 && len(plan.Templates) == 0 {
		c.say("The volumeClaimTemplates already agree with the PVCs.")
		return c.print(plan, nil)
	}
	if agreed, err := c.propose(ctx, plan, plan.describe); !agreed {
		return err
	}
	if err := c.resumeTemplates(ctx, plan.Templates); err != nil {
		return err
	}
	if err := c.request(ctx, plan.PVCs); err != nil {
		return err
	}
	if c.wait && len(plan.PVCs) > 0 {
		err = c.follow(ctx, plan)
	}
	if err == nil {
		err = c.applyTemplates(ctx, plan.Templates)
	}
	return errors.Join(err, c.print(plan, nil))
}

func (c *resizeCommand) plan(ctx context.Context, targets []kube.Ref) (*resizeResult, error) {
	if c.to == "" && !c.updateTemplate {
		return nil, errors.New("say how large, with --to, as in --to 200Gi")
	}
	// Someone who may use only the namespace can resize too.
	optional := state.Moves | state.Classes | state.Volumes
	s, err := c.query(ctx, state.Query{
		Kinds: state.Workloads | optional, Optional: optional, Namespace: targets[0].Namespace,
	})
	if err != nil {
		return nil, err
	}
	plan := &resizeResult{PVCs: []*resizedPVC{}, Templates: []templateUpdate{}, state: s}
	if c.updateTemplate {
		if s, err = c.withSavedSets(ctx, s, targets); err != nil {
			return nil, err
		}
	}
	if c.to != "" {
		if plan.PVCs, err = c.planPVCs(s, targets); err != nil {
			return nil, err
		}
	}
	if err := c.request(ctx, plan.PVCs, client.DryRunAll); err != nil || !c.updateTemplate {
		return plan, err
	}
	resized := map[string]*corev1.PersistentVolumeClaim{}
	for _, r := range plan.PVCs {
		resized[r.Name] = r.pvc.DeepCopy()
		resized[r.Name].Spec.Resources.Requests[corev1.ResourceStorage] = *r.To
	}
	plan.Templates, err = c.planTemplates(ctx, s, targets, resized, c.ownersPaused)
	return plan, err
}

func (c *resizeCommand) planPVCs(s *state.State, targets []kube.Ref) (planned []*resizedPVC, err error) {
	size, err := resize.ParseSize(c.to)
	if err != nil {
		return nil, fmt.Errorf("--to: %w", err)
	}
	seen := map[string]bool{}
	for _, target := range targets {
		pvcs, err := resize.Select(s, target, tidy(c.claim))
		if err != nil {
			return nil, err
		}
		for _, pvc := range pvcs {
			if err := resize.Check(s, pvc, size); err != nil {
				return nil, err
			}
			if !seen[pvc.Name] {
				seen[pvc.Name] = true
				planned = append(planned, &resizedPVC{Name: pvc.Name, From: pvc.Status.Capacity.Storage(), To: &size, pvc: pvc})
			}
		}
	}
	return planned, nil
}

func (plan *resizeResult) describe(p *page) {
	if len(plan.PVCs) > 0 {
		rows := [][]string{{"PVC", "FROM", "TO"}}
		for _, r := range plan.PVCs {
			rows = append(rows, []string{r.Name, r.From.String(), r.To.String()})
		}
		p.table(rows)
		p.line("\nNo pod restarts. A disk cannot shrink again, and a Hyperdisk can grow only once or twice in four hours.")
	}
	for _, r := range plan.PVCs {
		if owner := kube.GitOpsOwner(r.pvc); owner != "" {
			p.line("%s", printers.EscapeTerminal("Give PVC "+r.Name+" the new size in Git too, or "+owner+" will fail."))
		}
	}
	p.templateUpdates(plan.Templates)
}

func (c *resizeCommand) request(ctx context.Context, pvcs []*resizedPVC, options ...client.PatchOption) error {
	cluster, err := c.client()
	if err != nil {
		return err
	}
	for _, r := range pvcs {
		if r.pvc.Spec.Resources.Requests.Storage().Equal(*r.To) {
			continue
		}
		patch := fmt.Appendf(nil, `{"metadata":{"uid":%q},"spec":{"resources":{"requests":{"storage":%q}}}}`, r.pvc.UID, r.To)
		if err := cluster.Patch(ctx, r.pvc.DeepCopy(), client.RawPatch(types.MergePatchType, patch), options...); err != nil {
			return fmt.Errorf("resize PVC %s: %w", r.Name, err)
		}
	}
	return nil
}

// follow prints each change of status, until every PVC has grown as far as it can now or has been refused for good.
func (c *resizeCommand) follow(ctx context.Context, plan *resizeResult) error {
	began, hinted, refused := time.Now(), false, false
	changed, pending := began, plan.PVCs
	err := wait.PollUntilContextCancel(ctx, resizePollInterval, true, func(ctx context.Context) (bool, error) {
		var still []*resizedPVC
		for _, r := range pending {
			pvc := &corev1.PersistentVolumeClaim{}
			if err := c.kubeClient.Get(ctx, client.ObjectKeyFromObject(r.pvc), pvc); err != nil {
				return false, err
			}
			status := resize.StatusOf(plan.state, pvc)
			if line := describeResize(status); line != r.Status {
				r.Status, changed = line, time.Now()
				c.say("%7s  %s: %s", time.Since(began).Round(time.Second), pvc.Name, printers.EscapeTerminal(line))
			}
			refused = refused || status.Infeasible
			if !status.Infeasible && status.Step != resize.Done && status.Step != resize.AwaitingPod {
				still = append(still, r)
			}
		}
		pending = still
		if !hinted && time.Since(changed) > resizeHintAfter {
			hinted = true
			c.say("This takes long. kubectl platter doctor -n %s says why.", plan.PVCs[0].pvc.Namespace)
		}
		return len(pending) == 0, nil
	})
	if err != nil {
		return fmt.Errorf("stopped following the resize, which goes on; run the command again to see it through: %w", err)
	}
	return foundIf(refused)
}

func describeResize(status resize.Status) string {
	switch {
	case status.Infeasible:
		return string(status.Step) + " was refused for good: " + status.Error
	case status.Error != "":
		return string(status.Step) + " failed, and is tried again: " + status.Error
	}
	return string(status.Step)
}
