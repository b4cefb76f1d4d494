package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/platter-csi/platter/api/v1alpha1"
	"github.com/platter-csi/platter/internal/kube"
	"github.com/platter-csi/platter/internal/operator/move/plan"
	"github.com/platter-csi/platter/internal/operator/recyclebin"
	"github.com/platter-csi/platter/internal/state"
	"github.com/platter-csi/platter/pkg/cloud"
)

// bindLimit is many times the 15 s in which Kubernetes looks at every PVC.
const bindLimit = 2 * time.Minute

type adoptCommand struct {
	moveRunner
	disk string
	// find returns what to adopt. Those of one element are a replica's, and go together.
	find func(*state.State, *movesResult) ([][]plan.Adoption, error)
}

func newAdoptCommand(o *options) *cobra.Command {
	c := &adoptCommand{moveRunner: moveRunner{consent: consent{options: o}}}
	cmd := &cobra.Command{
		Use:   "adopt (pvc/NAME | pod/NAME | statefulset/NAME)...",
		Short: "Give a PVC its disk back",
		Long: `Put a PVC that is Lost, terminating, gone or replaced by an empty one back on its disk.
The disk is found by its Released PV, or by the tags in its description. For a Lost PVC
this only creates the PV again; the other cases need the recovery controller.`,
		Example: `  kubectl platter adopt pvc/data-db-0

  # If several disks fit, or the right one has no tags
  kubectl platter adopt pvc/data-db-0 --disk projects/shop/zones/us-central1-a/disks/restored`,
		Args:              cobra.MinimumNArgs(1),
		ValidArgsFunction: o.completeTarget(replicaKinds...),
		RunE: func(cmd *cobra.Command, args []string) error {
			targets, err := o.targets(args)
			if err != nil {
				return err
			}
			c.find = func(s *state.State, result *movesResult) ([][]plan.Adoption, error) {
				return c.findForTargets(s, result, targets)
			}
			return c.run(cmd.Context(), targets[0].Namespace)
		},
	}
	cmd.Flags().StringVar(&c.disk, "disk", "",
		"The disk to use: its name, or its ID or link if several zones have that name.")
	c.addFlags(cmd)
	return cmd
}

func newUndoCommand(o *options) *cobra.Command {
	c := &adoptCommand{moveRunner: moveRunner{consent: consent{options: o}}}
	cmd := &cobra.Command{
		Use:   "undo MOVE",
		Short: "Put PVCs back on the disks that an abort or a finish has discarded",
		Long: `Adopt the disks that a move has left. They are kept for ` + keptFor + ` after an abort that discards
writes, and after the finish of a restore or an adoption.`,
		Example: "  kubectl platter move undo data-db-0-x7k2p",
		Args:    cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			namespace, err := o.namespace()
			if err != nil {
				return err
			}
			c.find = func(s *state.State, _ *movesResult) ([][]plan.Adoption, error) {
				adoptions, err := plan.LeftBy(s, namespace, strings.TrimPrefix(tidy(args[0]), "volumemove/"))
				return [][]plan.Adoption{adoptions}, err
			}
			return c.run(cmd.Context(), namespace)
		},
	}
	c.addFlags(cmd)
	return cmd
}

func parseDisk(text string) (cloud.DiskID, error) {
	text = tidy(text)
	if _, path, isLink := strings.Cut(text, "/projects/"); isLink {
		text = "projects/" + path
	}
	switch {
	case text == "":
		return cloud.DiskID{}, nil
	case cloud.ValidName(text):
		return cloud.DiskID{Project: cloud.Unspecified, Zone: cloud.Unspecified, Name: text}, nil
	}
	return cloud.ParseDiskID(text)
}

// findForTargets adds to the result the adoptions that an earlier run has begun.
func (c *adoptCommand) findForTargets(
	s *state.State, result *movesResult, targets []kube.Ref,
) (groups [][]plan.Adoption, err error) {
	named, err := parseDisk(c.disk)
	if err != nil {
		return nil, err
	} else if c.disk != "" && (len(targets) > 1 || targets[0].Kind != kube.KindClaim) {
		return nil, errors.New("--disk is for a single pvc/NAME")
	}
	replicas, err := replicasOrGone(s, targets)
	if err != nil {
		return nil, err
	}
	for _, replica := range replicas {
		begun := slices.IndexFunc(result.existing, func(m v1alpha1.VolumeMove) bool {
			underWay := isOpen(&m) && m.Spec.Outcome != v1alpha1.Abort && m.Status.Phase != v1alpha1.Moved
			return underWay && m.Spec.Adopts() && slices.ContainsFunc(replica.Named, func(name string) bool {
				return slices.Contains(m.Spec.Claims, name)
			})
		})
		if begun >= 0 {
			result.Moves = append(result.Moves, &plannedMove{Move: &result.existing[begun]})
			continue
		}
		adoptions, err := plan.AdoptReplica(s, replica, named)
		if errors.Is(err, plan.ErrIntact) && len(replicas) > 1 {
			continue
		} else if err != nil {
			return nil, err
		}
		groups = append(groups, adoptions)
	}
	if len(groups)+len(result.Moves) == 0 {
		return nil, errors.New("none of these PVCs has a disk to get back")
	}
	return groups, nil
}

// replicasOrGone also takes the name of a PVC of which nothing is left in the namespace.
func replicasOrGone(s *state.State, targets []kube.Ref) ([]state.Replica, error) {
	var gone []state.Replica
	targets = slices.DeleteFunc(slices.Clone(targets), func(t kube.Ref) bool {
		_, err := s.Replicas(t)
		if err != nil && t.Kind == kube.KindClaim {
			gone = append(gone, s.ReplicaOfClaim(t.Namespace, t.Name))
		}
		return err != nil && t.Kind == kube.KindClaim
	})
	replicas, err := s.Replicas(targets...)
	return append(replicas, gone...), err
}

// adoptPlan has the adoptions in the order in which they are carried out.
type adoptPlan struct {
	*movesResult
	// PVs are created or changed by the plugin itself.
	PVs []*corev1.PersistentVolume `json:"persistentVolumes"`

	lost, moved []plan.Adoption
}

func (c *adoptCommand) run(ctx context.Context, namespace string) error {
	first, err := c.plan(ctx, namespace)
	if err != nil {
		return err
	}
	if agreed, err := c.propose(ctx, first, first.print); !agreed {
		return err
	}
	// The question may have been open for long, and another PV may have a disk by now.
	latest := first
	if !c.yes {
		if latest, err = c.plan(ctx, namespace); err != nil {
			return err
		} else if !slices.Equal(first.disks(), latest.disks()) {
			return errors.New("the PVCs or their disks have changed meanwhile; run the command again")
		}
	}
	for _, a := range latest.lost {
		if err := c.bindLost(ctx, a); err != nil {
			return err
		}
	}
	for _, a := range latest.moved {
		if err := c.offerPV(ctx, a.PV); err != nil {
			return err
		}
	}
	if len(latest.moved) > 0 && latest.notInstalled != nil {
		return fmt.Errorf("the disks are safe under the Retain policy, but %w", latest.notInstalled)
	}
	if err := c.checkNextPods(ctx, latest.movesResult); err != nil {
		return fmt.Errorf("the disks are safe under the Retain policy, but %w", err)
	}
	return c.carryOut(ctx, latest.movesResult)
}

func (p *adoptPlan) disks() (ids []cloud.DiskID) {
	for _, a := range slices.Concat(p.lost, p.moved) {
		ids = append(ids, a.Disk.ID)
	}
	return ids
}

func (c *adoptCommand) plan(ctx context.Context, namespace string) (*adoptPlan, error) {
	result, planner, err := c.startPlan(ctx, namespace)
	if err != nil {
		return nil, err
	} else if planner.State == nil || planner.Unread[state.Moves] != nil {
		return nil, errors.New("adopting a disk takes the right to read the whole cluster, and to create PVs")
	}
	groups, err := c.find(planner.State, result)
	if err != nil && len(planner.Cloud.Listings) == 0 {
		return nil, fmt.Errorf("%w; could not check %s", err, strings.Join(result.Unchecked, ", nor "))
	} else if err != nil {
		return nil, err
	}
	p := &adoptPlan{movesResult: result, PVs: []*corev1.PersistentVolume{}}
	for _, adoptions := range groups {
		if err := c.planReplica(p, planner, namespace, adoptions); err != nil {
			return nil, err
		}
	}
	if len(p.Moves) > 0 && (p.notInstalled != nil || c.recoveryStopped(ctx)) {
		p.Notes = append(p.Notes, recoveryStoppedText)
	}
	return p, nil
}

// planReplica plans the move against the cluster as it will be once the plugin has offered the PVs.
func (c *adoptCommand) planReplica(
	p *adoptPlan, planner plan.Planner, namespace string, adoptions []plan.Adoption,
) error {
	var spec v1alpha1.VolumeMoveSpec
	for _, a := range adoptions {
		p.Notes = append(p.Notes, describeAdoption(a)...)
		if a.Lost {
			p.lost, p.PVs = append(p.lost, a), append(p.PVs, a.PV)
			continue
		}
		spec.Claims = append(spec.Claims, a.Claim)
		spec.Sources = append(spec.Sources, v1alpha1.Source{Claim: a.Claim, PersistentVolume: a.PV.Name})
	}
	if len(spec.Claims) == 0 {
		return nil
	}
	move, objects := c.newMove(namespace, spec), planner.Objects
	objects.Volumes = slices.Clone(objects.Volumes)
	for _, a := range adoptions {
		if a.Lost {
			continue
		}
		a.PV = a.PV.DeepCopy()
		markForAdoption(a.PV, move.Key())
		p.moved, p.PVs = append(p.moved, a), append(p.PVs, a.PV)
		objects.Volumes = slices.DeleteFunc(objects.Volumes, func(pv corev1.PersistentVolume) bool {
			return pv.Name == a.PV.Name
		})
		objects.Volumes = append(objects.Volumes, *a.PV)
	}
	planner.State = state.New(objects, planner.Cloud)
	return p.add(planner, move)
}

func describeAdoption(a plan.Adoption) []string {
	notes := []string{fmt.Sprintf("PVC %s gets disk %s (%s, %d GiB), on PV %s.",
		a.Claim, a.Disk.ID, a.Disk.Type, a.Disk.SizeGiB, a.PV.Name)}
	if a.PV.UID == "" {
		notes[0] += " Nothing tells which reclaim policy its last PV had, so it gets Retain."
	}
	for _, doubt := range a.Doubts {
		notes = append(notes, "Warning: "+doubt+".")
	}
	return notes
}

func markForAdoption(pv *corev1.PersistentVolume, move string) {
	metav1.SetMetaDataAnnotation(&pv.ObjectMeta, v1alpha1.AdoptedByAnnotation, move)
	recyclebin.Retain(pv, pv.Spec.PersistentVolumeReclaimPolicy)
	recyclebin.Renew(pv)
}

// offerPV creates a PV that is marked for adoption, or marks the one that exists.
func (c *adoptCommand) offerPV(ctx context.Context, marked *corev1.PersistentVolume) error {
	cluster, err := c.client()
	if err != nil {
		return err
	} else if marked.UID == "" {
		return cluster.Create(ctx, marked)
	}
	var pv corev1.PersistentVolume
	if err := cluster.Get(ctx, client.ObjectKeyFromObject(marked), &pv); err != nil {
		return err
	}
	before := pv.DeepCopy()
	markForAdoption(&pv, marked.Annotations[v1alpha1.AdoptedByAnnotation])
	return cluster.Patch(ctx, &pv, client.MergeFrom(before))
}

func (c *adoptCommand) bindLost(ctx context.Context, a plan.Adoption) error {
	cluster, err := c.client()
	if err != nil {
		return err
	}
	// The PVC remembers a disk that has no tags to be found by, in case the PV is lost again.
	ref := a.PV.Spec.ClaimRef
	pvc := &corev1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{Namespace: ref.Namespace, Name: ref.Name}}
	patch := fmt.Appendf(nil, `{"metadata":{"uid":%q,"annotations":{%q:%q}}}`, ref.UID, v1alpha1.DiskAnnotation, a.Disk.ID)
	if err := cluster.Patch(ctx, pvc, client.RawPatch(types.MergePatchType, patch)); err != nil {
		return err
	}
	if err := cluster.Create(ctx, a.PV); err != nil {
		return err
	}
	err = wait.PollUntilContextTimeout(ctx, followInterval, bindLimit, true, func(ctx context.Context) (bool, error) {
		err := cluster.Get(ctx, client.ObjectKeyFromObject(pvc), pvc)
		return err == nil && pvc.Status.Phase == corev1.ClaimBound, err
	})
	if err != nil {
		return fmt.Errorf("PV %s was created, but the PVC is not Bound yet; kubectl platter doctor pvc/%s -n %s says why: %w",
			a.PV.Name, ref.Name, ref.Namespace, err)
	}
	c.say("PVC %s is Bound again. To have the disk deleted with it:", ref.Name)
	c.say(`  kubectl patch pv %s -p '{"spec":{"persistentVolumeReclaimPolicy":"Delete"}}'`, a.PV.Name)
	return nil
}
