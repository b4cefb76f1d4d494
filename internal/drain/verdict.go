package drain

import (
	"cmp"
	"slices"
	"strings"
)

// Scenario is what Simulate tries.
type Scenario struct {
	// Nodes are removed. A new node may take their place.
	Nodes []string
	// Zone loses all its nodes, and gets no new ones.
	Zone string
	// Pending adds the pods that wait for a node now.
	Pending bool
	// MovableClasses have volumes that may follow their pod.
	MovableClasses []string
}

// Verdict is what becomes of a pod.
type Verdict string

// The verdicts.
const (
	// Fits on a node that stays, after the pod's Moves if it has any.
	Fits Verdict = "fits"
	// NeedsNode means that a new node in the outcome's Zone would take the pod.
	NeedsNode Verdict = "needs-node"
	// Stranded pods are helped by no new node of a kind that the cluster has.
	Stranded Verdict = "stranded"
	// Unknown pods depend on something that the simulation cannot know.
	Unknown Verdict = "unknown"
)

// Report is the result of a Scenario.
type Report struct {
	RemovedNodes []string `json:"removedNodes"`
	// Pods has the displaced pods that have a volume, by namespace and name.
	Pods []Outcome `json:"pods"`
	// NewNodes is a scale-up that places every pod whose verdict is NeedsNode
	// and the other pods that would compete with them.
	NewNodes []NewNodes `json:"newNodes"`
	// OthersWaiting counts the pods without a volume that find no room on the nodes that stay.
	OthersWaiting int `json:"othersWaiting"`
}

// Outcome is the verdict on one pod.
type Outcome struct {
	Namespace string  `json:"namespace"`
	Pod       string  `json:"pod"`
	Verdict   Verdict `json:"verdict"`
	// Node is one that has room, if the pod fits. The scheduler may choose another.
	Node string `json:"node,omitempty"`
	// Zone is that of Node, or of the new node.
	Zone string `json:"zone,omitempty"`
	// Reason says why the pod does not simply fit.
	Reason string `json:"reason,omitempty"`
	// Contested pods compete for room: the order of evictions and the
	// scheduler's choices decide which of them get it.
	Contested bool `json:"contested,omitempty"`
	// Blocked says why a PodDisruptionBudget would refuse the eviction.
	Blocked string `json:"blocked,omitempty"`
	Moves   []Move `json:"moves,omitempty"`
}

// Move is a volume that has to follow its pod. The PVC is in the pod's namespace.
type Move struct {
	Claim string `json:"claim"`
	// From has the volume's zones, or the node of a local volume.
	From   []string `json:"from"`
	ToZone string   `json:"toZone"`
	// LeavesData is set for what is not a Compute Engine disk: the pod would get an empty volume.
	LeavesData bool `json:"leavesData,omitempty"`
}

// NewNodes asks for Count nodes in Zone, of the same kind as the node Like.
type NewNodes struct {
	Zone  string `json:"zone"`
	Like  string `json:"like"`
	Count int    `json:"count"`
	// Spare of them are needed only if the scheduler fills one node after another, as when they arrive one by one.
	Spare int `json:"spare,omitempty"`
}

// Clear reports whether every pod can be evicted and runs again on the nodes that stay, with its data.
func (r Report) Clear() bool {
	return !slices.ContainsFunc(r.Pods, func(o Outcome) bool {
		return o.Verdict != Fits || o.Blocked != "" || slices.ContainsFunc(o.Moves, func(m Move) bool { return m.LeavesData })
	})
}

// Detail words the outcome for people.
func (o Outcome) Detail() string {
	var parts []string
	switch o.Verdict {
	case Fits:
		parts = append(parts, "for example on "+o.Node)
	case NeedsNode:
		parts = append(parts, "needs a new node in "+cmp.Or(o.Zone, "the cluster"))
	}
	if len(o.Moves) > 0 {
		parts = append(parts, "its volumes have to move to "+o.Moves[0].ToZone)
	}
	if o.Reason != "" {
		parts = append(parts, o.Reason)
	}
	if o.Contested {
		parts = append(parts, "it competes for room, so the order of evictions matters")
	}
	if o.Blocked != "" {
		parts = append(parts, "EVICTION BLOCKED: "+o.Blocked)
	}
	return strings.Join(parts, "; ")
}
