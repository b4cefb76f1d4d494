package doctor

import (
	"fmt"
	"slices"

	storagev1 "k8s.io/api/storage/v1"

	"github.com/platter-csi/platter/internal/kube"
	"github.com/platter-csi/platter/internal/scheduling"
	"github.com/platter-csi/platter/pkg/cloud"
)

// hyperdiskLimits warns of nodes that near their machine's limit for one type of disk.
// The scheduler knows only the limit for all types, so it would send pods there whose disks cannot be attached.
func (d *doctor) hyperdiskLimits(in *Scope) (findings []Finding) {
	if !in.wholeCluster {
		return nil
	}
	for _, node := range d.NodeInfos {
		for _, diskType := range cloud.DiskTypeNames() {
			limit := node.Machine.LimitFor(diskType)
			if limit == node.Machine.AttachLimit || d.schedulerKeepsWithin(node, limit) {
				continue
			}
			if held := d.disksOfType(node, diskType); 4*held >= 3*limit {
				ref := kube.RefTo(kindNode, node.Node)
				advice := fmt.Sprintf("Give the node the label %s=%d, and restart the driver's pod there.",
					cloud.AttachLimitLabel, limit)
				findings = append(findings, *warning(HyperdiskLimit, ref,
					"The node's pods have %d %s disks, and machine type %s takes %d. The scheduler does not know that limit.",
					held, diskType, kube.MachineType(node.Node), limit).advise(advice, Describe, ref))
			}
		}
	}
	return findings
}

func (d *doctor) schedulerKeepsWithin(node *scheduling.NodeInfo, limit int64) bool {
	csiNode := d.CSINode(node.Name)
	return csiNode != nil && slices.ContainsFunc(csiNode.Spec.Drivers, func(driver storagev1.CSINodeDriver) bool {
		return driver.Name == d.DriverName && driver.Allocatable != nil && driver.Allocatable.Count != nil &&
			int64(*driver.Allocatable.Count) <= limit
	})
}

func (d *doctor) disksOfType(node *scheduling.NodeInfo, diskType string) int64 {
	volumes := map[string]bool{}
	for _, pod := range node.Pods {
		for _, v := range pod.Volumes {
			if v.PV == nil {
				continue
			}
			if _, found := d.DiskFacts(v.PV); found == diskType {
				volumes[v.PV.Name] = true
			}
		}
	}
	return int64(len(volumes))
}
