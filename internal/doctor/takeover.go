package doctor

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/platter-csi/platter/internal/kube"
	"github.com/platter-csi/platter/internal/state"
	"github.com/platter-csi/platter/internal/takeover"
)

// platterRuns goes by the labels that the chart gives the node plugin.
func platterRuns(s *state.State) bool {
	return slices.ContainsFunc(s.Pods, func(pod corev1.Pod) bool {
		return pod.Labels["app.kubernetes.io/name"] == "platter" && pod.Labels["app.kubernetes.io/component"] == "node"
	})
}

// differences reports what Platter does otherwise than the GCE PD CSI driver, or returns nil.
// After the switch, only what Platter refuses is still news.
func (d *doctor) differences(object kube.Ref, found []takeover.Difference) *Finding {
	refused := slices.ContainsFunc(found, func(difference takeover.Difference) bool { return difference.Refused })
	if len(found) == 0 || (d.switched && !refused) {
		return nil
	}
	f := warning(DiffersUnderPlatter, object, "Platter treats this otherwise than the GCE PD CSI driver does.")
	for _, difference := range found {
		f.Cause += " " + sentence(difference.Message)
	}
	if refused {
		return f.as(Problem).advise("Change it, or it does not work under Platter.", ShowManifest, object)
	}
	return f.advise("See whether that matters to you before you switch drivers.", ShowManifest, object)
}

// pvUnderPlatter names a PV that Platter treats otherwise than the GCE PD CSI driver does.
func (d *doctor) pvUnderPlatter(volume *pv) *Finding {
	if !d.isDriversPV(volume) || (!isDisk(volume) && boundPVC(d.State, volume) != nil) { // brokenDisk has the latter
		return nil
	}
	f := d.differences(pvRef(volume), takeover.Volume(volume))
	if f != nil {
		f.Data = d.dataOf(volume)
	}
	return f
}

// nodesUnderPlatter speaks once for the nodes that differ in the same way.
func (d *doctor) nodesUnderPlatter(in *Scope) (findings []Finding) {
	if !in.wholeCluster || d.switched {
		return nil
	}
	alike := map[string]int{}
	for i := range d.Nodes {
		if f := d.differences(kube.RefTo(kindNode, &d.Nodes[i]), takeover.Node(&d.Nodes[i], d.Classes)); f != nil {
			if alike[f.Cause]++; alike[f.Cause] == 1 {
				findings = append(findings, *f.as(Warning))
			}
		}
	}
	for i, f := range findings {
		if n := alike[f.Cause]; n > 1 {
			findings[i].Cause += fmt.Sprintf(" That holds for %d nodes.", n)
		}
	}
	return findings
}
