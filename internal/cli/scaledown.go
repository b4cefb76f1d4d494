package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/platter-csi/platter/internal/drain"
)

type scaleDownResult struct {
	PinnedNodes []drain.PinnedNode `json:"pinnedNodes"`
	Unchecked   []string           `json:"unchecked"`
}

func (c *drainCheck) runScaleDown(ctx context.Context) error {
	if !(c.utilization > 0 && c.utilization <= 1) {
		return errors.New("--utilization is a share above 0 and up to 1, such as 0.5")
	}
	s, namespace, unchecked, err := c.loadFor(ctx)
	if err != nil {
		return err
	}
	pinned := slices.DeleteFunc(drain.ScaleDown(s, c.utilization), func(node drain.PinnedNode) bool {
		inNamespace := func(o drain.Outcome) bool { return o.Namespace == namespace }
		return namespace != "" && !slices.ContainsFunc(node.Pods, inNamespace)
	})
	result := scaleDownResult{pinned, orEmpty(unchecked)}
	err = c.print(result, func(p *page) { c.printScaleDown(p, result) })
	return cmp.Or(err, foundIf(len(pinned) > 0))
}

func (c *drainCheck) printScaleDown(p *page, result scaleDownResult) {
	for _, node := range result.PinnedNodes {
		p.line("%s in %s, %.0f%% requested, is freed by:", node.Node, node.Zone, 100*node.Utilization)
		for _, o := range node.Pods {
			move := fmt.Sprintf("kubectl platter move pvc/%s -n %s --to-zone %s", o.Moves[0].Claim, o.Namespace, o.Zone)
			p.line("  %s", c.inThisCluster(move))
		}
		p.line("")
	}
	if len(result.PinnedNodes) == 0 {
		p.line("No node below %.0f%% is kept only by its pods' disks.", 100*c.utilization)
	} else {
		p.line("Kept only by disks: %s. A move stops its pod for minutes, and each node was checked by itself, "+
			"so check again after freeing one.", count(len(result.PinnedNodes), "node"))
	}
	p.notChecked(result.Unchecked)
}
