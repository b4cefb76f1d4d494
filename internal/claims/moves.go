package claims

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	volumehelper "k8s.io/component-helpers/storage/volume"
)

// zoneSurvey is what it takes to choose a zone for a moved volume or a new node.
type zoneSurvey struct {
	// zones have or had nodes, and may get new ones.
	zones       []string
	zoneNumbers numbering
	byZone      *topology
	// replicas groups the pods by their controller.
	replicas map[types.UID]*group
}

// movePlan is what a first simulation, in which volumes may follow their pods, tells the second.
type movePlan struct {
	// zones has the new zone of each claim that moves.
	zones map[*corev1.PersistentVolumeClaim]string
	// stranded says why no move helps a pod.
	stranded map[*corev1.Pod]string
}

// planMoves moves a volume only if its pod fits nowhere otherwise, and would rather add a node than move one for the sake of a new node.
func (d *drain) planMoves() movePlan {
	d.displace()
	d.placeWorstCase()
	waiting := d.waiting()
	d.allowMoves(waiting)
	d.placeAll(waiting, d.placeByMoving)
	d.placeAll(waiting, func(t *tenant) bool {
		return d.placeOrAddNode(d.attempt(t)) || (t.mayMove() && d.placeOrAddNode(d.movingAttempt(t)))
	})
	plan := movePlan{map[*corev1.PersistentVolumeClaim]string{}, map[*corev1.Pod]string{}}
	for _, t := range waiting {
		if t.host == nil {
			plan.stranded[t.Pod] = d.whyStranded(d.movingAttempt(t))
			continue
		}
		for _, v := range t.mounts {
			if !v.near(t.host) {
				plan.zones[v.claim] = t.host.zone
			}
		}
	}
	return plan
}

// movingAttempt lets movable volumes follow the pod.
func (m *model) movingAttempt(t *tenant) *attempt {
	a := m.attempt(t)
	a.moving = true
	return a
}

// allowMoves lets volumes go to the zones that their classes allow. It leaves out shared claims, whose pods could pull them two ways.
func (d *drain) allowMoves(pods []*tenant) {
	allowed := map[string][]string{}
	for _, name := range d.MovableClasses {
		if allowed[name] = nil; d.Class(name) != nil {
			allowed[name], _ = d.AllowedZones(d.Class(name)) // a class that contradicts itself does not bind a move
		}
	}
	for _, t := range pods {
		for _, v := range t.mounts {
			if v.claim == nil || v.volume == nil || v.ephemeral || d.otherUser(t.Pod, v.claim) != nil {
				continue
			}
			if zones, movable := allowed[volumehelper.GetPersistentVolumeClass(v.volume)]; movable {
				v.reachIfMoved = d.termsRule(v.termsInAnyZone(), zones)
			}
		}
	}
}

func (t *tenant) mayMove() bool {
	return slices.ContainsFunc(t.mounts, func(v *mount) bool { return v.reachIfMoved != nil })
}

// placeByMoving tries the zones in which the pod's workload has the fewest replicas first.
func (d *drain) placeByMoving(t *tenant) bool {
	// Another pod's move may have been all that this one needed.
	if placed := d.placeAsItIs(t); placed || !t.mayMove() {
		return placed
	}
	a := d.movingAttempt(t)
	for _, zone := range d.zonesByReplicas(t) {
		if d.placeOn(a, d.shortlist(a).inZone[zone]) {
			return true
		}
	}
	return false
}

// zonesByReplicas lists the zones that stay, those with the fewest pods of t's owner first.
func (d *drain) zonesByReplicas(t *tenant) []string {
	zones := slices.Clone(d.zones)
	shuffle(d.random, zones)
	if owner := metav1.GetControllerOfNoCopy(t.Pod); owner != nil {
		replicas := d.replicas[owner.UID].by(d.byZone).counts
		slices.SortStableFunc(zones, func(a, b string) int {
			return cmp.Compare(replicas.at(d.zoneNumbers.of(a)), replicas.at(d.zoneNumbers.of(b)))
		})
	}
	return zones
}

func (d *drain) surveyZones() {
	d.replicas = map[types.UID]*group{}
	d.zoneNumbers, d.byZone = numbering{}, &topology{find: func(h *host) int { return d.zoneNumbers.of(h.zone) }}
	for _, h := range slices.Concat(d.hosts, d.removed) {
		if d.Zone == "" || h.zone != d.Zone {
			d.zones = append(d.zones, h.zone)
		}
	}
	d.zones = sortedSet(d.zones)
	for _, t := range d.tenants {
		if owner := metav1.GetControllerOfNoCopy(t.Pod); owner != nil {
			cached(d.replicas, owner.UID, func() *group { return newGroup() }).members.Insert(t)
		}
	}
}
