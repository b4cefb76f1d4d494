package plan

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/uuid"
	volumehelper "k8s.io/component-helpers/storage/volume"

	"github.com/platter-csi/platter/api/v1alpha1"
	"github.com/platter-csi/platter/internal/kube"
	"github.com/platter-csi/platter/internal/operator/swap"
	"github.com/platter-csi/platter/internal/provision/pv"
	"github.com/platter-csi/platter/internal/state"
	"github.com/platter-csi/platter/pkg/cloud"
	"github.com/platter-csi/platter/pkg/driver"
)

// replacedTogether is how close the creation of two PVCs is if one restart of their pod has replaced both.
const replacedTogether = 5 * time.Minute

// ErrIntact means that a replica is bound to its PVs, and that no others were found.
var ErrIntact = errors.New("there is nothing to adopt")

// errChooseDisk means that a PVC may have a disk to get back, and that only the user can say which.
var errChooseDisk = errors.New("name the right one with --disk")

// Adoption gives a PVC a disk back.
type Adoption struct {
	Claim string
	Disk  cloud.Disk
	// PV has to be created if it has no UID.
	PV *corev1.PersistentVolume
	// Lost is set if creating the PV is all that it takes. Any other adoption is a VolumeMove.
	Lost bool
	// Replaces is the PV that the PVC is on now and leaves, or nil.
	Replaces *corev1.PersistentVolume
	// Doubts say how the tags of a disk that was named by hand differ from the PVC.
	Doubts []string
}

// Adopt finds the disk of a PVC that is Lost, terminating, gone or replaced, unless one is named.
func Adopt(s *state.State, namespace, name string, named cloud.DiskID) (Adoption, error) {
	p, pvc := Planner{State: s}, s.Claim(namespace, name)
	a := Adoption{Claim: name}
	if pvc != nil {
		a.Replaces = s.BoundVolume(pvc)
		a.Lost = pvc.Status.Phase == corev1.ClaimLost && pvc.DeletionTimestamp == nil &&
			pvc.Spec.VolumeName != "" && s.Volume(pvc.Spec.VolumeName) == nil
	}
	if move := s.MoveOf(namespace, name); move != nil && !a.Lost {
		return a, heldBy(name, move.Key())
	}
	var err error
	if a.Disk, err = p.findDisk(namespace, a, named); err != nil {
		return a, err
	}
	a.Doubts = doubts(s, namespace, name, a.Disk.Tags)
	own := ""
	for _, other := range s.VolumesOf(a.Disk.ID) {
		if ref := other.Spec.ClaimRef; ref != nil && ref.Namespace == namespace && ref.Name == name {
			a.PV, a.Lost, own = other, false, other.Name
		}
	}
	if err := checkFree(s, a.Disk, own); err != nil {
		return a, err
	}
	if a.PV == nil {
		a.PV = p.pvForDisk(namespace, a)
	} else if a.PV == a.Replaces && pvc.DeletionTimestamp == nil {
		return a, fmt.Errorf("%w: PVC %s has disk %s already", ErrInPlace, name, a.Disk.ID.Name)
	} else if a.PV == a.Replaces {
		a.Replaces = nil
	}
	return a, p.checkUnheld(namespace, a)
}

// AdoptReplica adopts the named PVCs, and those of their replicas that were lost in the same way.
func AdoptReplica(s *state.State, replica state.Replica, named cloud.DiskID) ([]Adoption, error) {
	var adoptions []Adoption
	var firstErr error
	for _, name := range replica.Named {
		a, err := Adopt(s, replica.Namespace, name, named)
		// A pod stands for those of its PVCs that have something to get back.
		if err != nil && (named != cloud.DiskID{} || !intact(s, replica.Namespace, name)) {
			return nil, err
		} else if err == nil {
			adoptions = append(adoptions, a)
		}
		firstErr = cmp.Or(firstErr, err)
	}
	if len(adoptions) == 0 {
		return nil, fmt.Errorf("%w: %w", ErrIntact, firstErr)
	}
	if adoptions[0].Lost {
		return adoptions, nil
	}
	return adoptRest(s, replica, adoptions)
}

// adoptRest adds the replica's other PVCs that were lost in the same way as the first.
func adoptRest(s *state.State, replica state.Replica, adoptions []Adoption) ([]Adoption, error) {
	first := s.Claim(replica.Namespace, adoptions[0].Claim)
	starts := replica.Pod != nil || (replica.Member.Set != nil && replica.Member.Wanted())
	for _, name := range replica.Claims {
		pvc := s.Claim(replica.Namespace, name)
		alike := !intact(s, replica.Namespace, name)
		if !alike && adoptions[0].Replaces != nil {
			apart := pvc.CreationTimestamp.Sub(first.CreationTimestamp.Time).Abs()
			alike = apart < replacedTogether || slices.Contains(replica.Named, name)
		}
		if !alike || slices.ContainsFunc(adoptions, func(a Adoption) bool { return a.Claim == name }) {
			continue
		}
		switch a, err := Adopt(s, replica.Namespace, name, cloud.DiskID{}); {
		case err == nil:
			adoptions = append(adoptions, a)
		case errors.Is(err, errChooseDisk) && starts:
			return nil, fmt.Errorf("pod %s would start with only some of its disks back, so scale it down, "+
				"and then adopt its PVCs one by one. %w", replica.Name, err)
		}
	}
	return adoptions, nil
}

func intact(s *state.State, namespace, name string) bool {
	pvc := s.Claim(namespace, name)
	return pvc != nil && pvc.DeletionTimestamp == nil && s.BoundVolume(pvc) != nil
}

func (p Planner) findDisk(namespace string, a Adoption, named cloud.DiskID) (cloud.Disk, error) {
	if named != (cloud.DiskID{}) {
		if disk, presence := p.Disk(named); presence == state.Present {
			return *disk, nil
		} else if pvs := p.VolumesOf(named); presence == state.Unchecked && len(pvs) == 1 {
			return p.GuessDisk(pvs[0]), nil
		}
		return cloud.Disk{}, fmt.Errorf("disk %s was not found, or in several zones, or a zone did not answer; "+
			"give its whole ID, from kubectl platter disks -o yaml", named.Name)
	}
	pvc := p.Claim(namespace, a.Claim)
	if a.Replaces != nil && pvc.DeletionTimestamp != nil {
		return p.diskOf(a.Replaces, false)
	}
	disks, complete := p.formerDisks(namespace, a)
	var ids []cloud.DiskID
	for _, disk := range disks {
		ids = append(ids, disk.ID)
	}
	switch {
	case len(disks) > 1:
		return cloud.Disk{}, fmt.Errorf("PVC %s has had %d disks: %v; %w", a.Claim, len(disks), ids, errChooseDisk)
	case !complete:
		return cloud.Disk{}, fmt.Errorf("some zones could not be listed, and may hold a disk of PVC %s "+
			"(found so far: %v); try again, or %w", a.Claim, ids, errChooseDisk)
	case len(disks) == 0:
		return cloud.Disk{}, fmt.Errorf("no Released PV, and no disk in project %s, is left of PVC %s/%s in this "+
			"cluster; if kubectl platter disks shows the right one, name it with --disk", p.Cloud.Project, namespace, a.Claim)
	}
	return disks[0], nil
}

// formerDisks returns the disks that the PVC was on before, but for those that a move has left on purpose.
func (p Planner) formerDisks(namespace string, a Adoption) (disks []cloud.Disk, complete bool) {
	volume := ""
	if a.Lost {
		volume = p.Claim(namespace, a.Claim).Spec.VolumeName
	}
	tagged, complete := p.DisksMadeFor(volume)
	if !a.Lost {
		tagged = slices.DeleteFunc(slices.Clone(p.Disks()), func(d *cloud.Disk) bool {
			return d.Tags.ClaimName != a.Claim || len(p.VolumesOf(d.ID)) > 0 || !d.EverAttached()
		})
	}
	for _, disk := range tagged {
		// A PVC's author chooses its volumeName, so that alone must not lead to another namespace's disk.
		if len(doubts(p.State, namespace, a.Claim, disk.Tags)) == 0 {
			disks = append(disks, *disk)
		}
	}
	for i := range p.Volumes {
		pv := &p.Volumes[i]
		ref := pv.Spec.ClaimRef
		if a.Lost || pv == a.Replaces || ref == nil || ref.Namespace != namespace || ref.Name != a.Claim ||
			pv.Annotations[v1alpha1.LeftByAnnotation]+pv.Annotations[v1alpha1.HeldByAnnotation] != "" {
			continue
		}
		// A PV is proof enough, even without the cloud.
		if disk, err := p.diskOf(pv, false); err == nil {
			disks, complete = append(disks, disk), true
		}
	}
	return disks, complete
}

func doubts(s *state.State, namespace, claim string, tags cloud.Tags) (doubts []string) {
	if tags.OtherCluster(s.ClusterID()) {
		doubts = append(doubts, "the disk was made by another cluster, which may still use it")
	}
	if tags.ClaimName != "" && (tags.ClaimNamespace != namespace || tags.ClaimName != claim) {
		doubts = append(doubts, fmt.Sprintf("the disk was made for PVC %q", tags.ClaimNamespace+"/"+tags.ClaimName))
	}
	return doubts
}

// checkUnheld refuses a disk that a move holds, unless that move has put the PVC on it and only its PV is lost.
func (p Planner) checkUnheld(namespace string, a Adoption) error {
	for i := range p.Moves {
		move := &p.Moves[i]
		switched := func(v v1alpha1.MovedVolume) bool {
			return v.Claim.Name == a.Claim && v.Target.Volume == a.PV.Name && swap.DiskID(v.Target).Same(a.Disk.ID)
		}
		holds := slices.ContainsFunc(move.Disks(), func(disk string) bool {
			return swap.DiskID(v1alpha1.Location{Disk: disk}).Same(a.Disk.ID)
		})
		switch {
		case a.Lost && move.Namespace == namespace && move.Status.Phase.Switched() &&
			slices.ContainsFunc(move.Status.Volumes, switched):
			// The move cannot be finished until the PVC has this PV back, and an abort would lose the writes.
			metav1.SetMetaDataAnnotation(&a.PV.ObjectMeta, v1alpha1.HeldByAnnotation, move.Key())
		case holds:
			return fmt.Errorf("disk %s is held by move %s; finish or abort that first", a.Disk.ID.Name, move.Key())
		}
	}
	return nil
}

// pvForDisk returns a PV for a disk that has none. It is bound to a Lost PVC, and otherwise Released.
func (p Planner) pvForDisk(namespace string, a Adoption) *corev1.PersistentVolume {
	pvc := p.Claim(namespace, a.Claim)
	if makers := p.Makers(namespace, a.Claim); pvc == nil && len(makers) > 0 {
		pvc = makers[0].Template(a.Claim)
	} else if pvc == nil {
		pvc = &corev1.PersistentVolumeClaim{}
		pvc.Spec.AccessModes = []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce}
	}
	ref := swap.ClaimRef(namespace, a.Claim)
	// Without its UID a Lost PVC would stay Lost. With another, no PVC takes the PV before the move has it.
	name := pvc.Spec.VolumeName
	if ref.UID = pvc.UID; !a.Lost {
		ref.UID = uuid.NewUUID()
		name = "pvc-" + string(ref.UID)
	}
	className := volumehelper.GetPersistentVolumeClaimClass(pvc)
	class, _ := p.diskClass(className) // the class may have gone with the PV
	made := pv.New(pv.Options{
		Name: name, ClassName: className, Driver: p.DriverName, Class: class, Disk: a.Disk,
		Context: driver.VolumeContext{
			ForceAttach: class.ForceAttach && a.Disk.ID.Regional(),
			HasContent:  a.Disk.EverAttached() || !a.Disk.Source.Blank(),
		},
	})
	made.Spec.ClaimRef, made.Spec.VolumeAttributesClassName = ref, swap.AttributesClass(pvc)
	made.Spec.AccessModes, made.Spec.VolumeMode = pvc.Spec.AccessModes, pvc.Spec.VolumeMode
	if mode := pvc.Spec.VolumeMode; mode == nil || *mode != corev1.PersistentVolumeBlock {
		made.Spec.CSI.FSType = string(class.FSType)
		if object := p.Class(className); object != nil {
			made.Spec.MountOptions = object.MountOptions
		}
	}
	return made
}

// LeftBy returns the adoptions that put back what a move has discarded.
func LeftBy(s *state.State, namespace, move string) (adoptions []Adoption, err error) {
	newest := map[string]*corev1.PersistentVolume{}
	for i := range s.Volumes {
		pv := &s.Volumes[i]
		if ref := pv.Spec.ClaimRef; ref != nil && pv.Annotations[v1alpha1.LeftByAnnotation] == namespace+"/"+move {
			if other := newest[ref.Name]; other == nil || other.CreationTimestamp.Before(&pv.CreationTimestamp) {
				newest[ref.Name] = pv
			}
		}
	}
	claims := slices.Sorted(maps.Keys(newest))
	for _, name := range swap.Companions(s, namespace, claims) {
		if (Planner{State: s}).isDisk(s.Claim(namespace, name)) {
			return nil, fmt.Errorf("move %s has left no disk of PVC %s, so its pod would get disks of two instants; "+
				"restore a backup or, if it can start on those, use kubectl platter adopt pvc/%s --disk", move, name, claims[0])
		}
	}
	for _, name := range claims {
		id, _ := kube.DiskID(newest[name])
		a, err := Adopt(s, namespace, name, id)
		if err != nil {
			return nil, err
		}
		adoptions = append(adoptions, a)
	}
	if len(adoptions) == 0 {
		return nil, fmt.Errorf("no PV is left of move %s/%s: it has not ended, it discarded nothing that the PVCs "+
			"lack, or the time for that is over", namespace, move)
	}
	return adoptions, nil
}
