package cli

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/cli-runtime/pkg/printers"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/platter-csi/platter/api/v1alpha1"
	"github.com/platter-csi/platter/internal/kube"
	"github.com/platter-csi/platter/internal/operator/move/plan"
	"github.com/platter-csi/platter/internal/state"
	"github.com/platter-csi/platter/pkg/cloud"
)

// bindLimit is many times the 15 s in which Kubernetes looks at every claim.
const bindLimit = 2 * time.Minute

type adoptCommand struct {
	consent
	disk string
}

func newAdoptCommand(o *options) *cobra.Command {
	c := &adoptCommand{consent: consent{options: o}}
	cmd := &cobra.Command{
		Use:   "adopt pvc/NAME",
		Short: "Give a Lost claim its disk back",
		Long: `Find the disk of a Lost claim by the tags in its description, and make its
PersistentVolume again. Needs cloud credentials, but not the recovery controller.`,
		Example: `  kubectl platter adopt pvc/data-db-0

  # If several disks fit, or the right one has no tags
  kubectl platter adopt pvc/data-db-0 --disk projects/shop/zones/us-central1-a/disks/restored`,
		Args:              cobra.RangeArgs(1, 2),
		ValidArgsFunction: o.completeTarget(kube.KindClaim),
		RunE:              func(cmd *cobra.Command, args []string) error { return c.run(cmd.Context(), args) },
	}
	cmd.Flags().StringVar(&c.disk, "disk", "", "The disk to use: its name, or its ID or link if several zones have that name.")
	c.addFlags(cmd)
	return cmd
}

func (c *adoptCommand) run(ctx context.Context, args []string) error {
	claim, err := c.target(args, kube.KindClaim)
	if err != nil {
		return err
	}
	named, err := parseDisk(c.disk)
	if err != nil {
		return err
	}
	adoption, err := c.plan(ctx, claim, named)
	if err != nil {
		return err
	}
	if agreed, err := c.propose(ctx, func(p *page) { p.adoption(claim, adoption) }); !agreed {
		return err
	}
	// The question may have been open for long, and another volume may have the disk by now.
	if adoption, err = c.plan(ctx, claim, adoption.Disk.ID); err != nil {
		return err
	}
	return c.adopt(ctx, claim, adoption)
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

func (c *adoptCommand) plan(ctx context.Context, claim kube.Ref, named cloud.DiskID) (plan.Adoption, error) {
	s, unchecked, err := c.load(ctx)
	if err != nil {
		return plan.Adoption{}, err
	}
	if len(s.Cloud.Listings) == 0 || s.Unread[state.Moves] != nil {
		return plan.Adoption{}, fmt.Errorf("could not check %s", strings.Join(unchecked, ", nor "))
	}
	a, err := plan.Adopt(s, claim.Namespace, claim.Name, named)
	if err == nil && !a.Lost {
		err = fmt.Errorf("PVC %s is not Lost", claim.Name)
	}
	return a, err
}

func (p *page) adoption(claim kube.Ref, a plan.Adoption) {
	p.line("Volume %s is made again for claim %s, on disk %s (%s, %d GiB).", a.PV.Name, claim.Name, a.Disk.ID, a.Disk.Type, a.Disk.SizeGiB)
	p.line("Its reclaim policy is Retain, since the old one is not known.")
	for _, doubt := range a.Doubts {
		p.line("%s", p.paint(yellow, "Warning: "+printers.EscapeTerminal(doubt)+"."))
	}
}

func (c *adoptCommand) adopt(ctx context.Context, claim kube.Ref, a plan.Adoption) error {
	cluster, err := c.client()
	if err != nil {
		return err
	}
	// The claim remembers a disk that has no tags to be found by, in case the volume is lost again.
	pvc := &corev1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{Namespace: claim.Namespace, Name: claim.Name}}
	patch := fmt.Appendf(nil, `{"metadata":{"uid":%q,"annotations":{%q:%q}}}`, a.PV.Spec.ClaimRef.UID, v1alpha1.DiskAnnotation, a.Disk.ID)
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
		return fmt.Errorf("volume %s was made, but the claim is not Bound yet; kubectl platter doctor %s says why: %w", a.PV.Name, claim, err)
	}
	c.say("Claim %s is Bound again. To have the disk deleted with it:", claim.Name)
	c.say(`  kubectl patch pv %s -p '{"spec":{"persistentVolumeReclaimPolicy":"Delete"}}'`, a.PV.Name)
	return nil
}
