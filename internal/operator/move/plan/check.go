package plan

import (
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/platter-csi/platter/api/v1alpha1"
	"github.com/platter-csi/platter/internal/kube"
	"github.com/platter-csi/platter/internal/operator/swap"
	"github.com/platter-csi/platter/internal/state"
	"github.com/platter-csi/platter/pkg/cloud"
)

// Pods returns the pods that the move stops, but for those that are on their way out already.
func Pods(s *state.State, move *v1alpha1.VolumeMove) (pods []*corev1.Pod) {
	for _, name := range move.ClaimNames() {
		for _, pod := range s.PodsUsing(move.Namespace, name) {
			if pod.DeletionTimestamp == nil && !slices.Contains(pods, pod) {
				pods = append(pods, pod)
			}
		}
	}
	return pods
}

func (p Planner) replicaOf(move *v1alpha1.VolumeMove) (v1alpha1.Replica, error) {
	pods := Pods(p.State, move)
	if len(pods) == 0 {
		// A StatefulSet may be just replacing the pod.
		if m := p.ReplicaOfClaim(move.Namespace, move.Spec.Claims[0]).Member; m.Set != nil && m.Wanted() {
			return v1alpha1.Replica{Pod: m.Pod(), Workload: "StatefulSet/" + m.Set.Name}, nil
		}
		return v1alpha1.Replica{}, nil
	}
	if len(pods) > 1 && len(move.Spec.Sources) == 0 {
		return v1alpha1.Replica{}, fmt.Errorf("pods %s and %s would both have to stop, and a move stops only one; "+
			"scale down first, or move each pod's PVCs apart", pods[0].Name, pods[1].Name)
	}
	return v1alpha1.Replica{Pod: pods[0].Name, Workload: kube.Workload(pods[0]), Ready: kube.PodReady(pods[0])}, nil
}

// checkVolume returns what the move makes for one entry of its journal.
func (p Planner) checkVolume(move *v1alpha1.VolumeMove, v v1alpha1.MovedVolume) (NewVolume, error) {
	pvc, pv, err := p.currentClaim(move, v.Claim.Name)
	if err != nil {
		return NewVolume{}, err
	}
	var origin Origin
	if v.Source.Volume != "" {
		if origin.PV = p.Volume(v.Source.Volume); origin.PV == nil || (pv != origin.PV && pvc != nil) {
			return NewVolume{}, fmt.Errorf("PVC %s has changed its PV since the move was planned; begin again", v.Claim.Name)
		}
		if origin.Disk, err = p.diskOf(origin.PV, len(move.Spec.Sources) > 0); err != nil {
			return NewVolume{}, err
		}
	}
	if len(move.Spec.Sources) == 0 {
		// Only the disk has to have grown. Its filesystem grows at the next mount, which a stranded pod may never see.
		growing := pvc.Spec.Resources.Requests.Storage().Cmp(*pv.Spec.Capacity.Storage()) > 0
		if growing || pvc.Status.ModifyVolumeStatus != nil {
			return NewVolume{}, fmt.Errorf("PVC %s is %w; move it when that is done", pvc.Name, ErrChanging)
		}
		// Both PVs must be able to take the PVC, or the move could not be aborted.
		if _, err := swap.Reserve(p.State, pv, move.Namespace, pvc.Name); err != nil {
			return NewVolume{}, err
		}
	}
	if move.Spec.Adopts() {
		return p.adoptedVolume(move, v, origin)
	}
	return p.NewVolume(move, v, origin)
}

// ErrChanging refuses a new move, and holds up one that has begun.
var ErrChanging = errors.New("being resized or modified")

// checkDisks checks that the disks which exist already are the move's alone.
func (p Planner) checkDisks(move *v1alpha1.VolumeMove, v v1alpha1.MovedVolume) error {
	name := v.Source.Volume
	if move.Spec.Adopts() {
		name = v.Target.Volume
	} else if move.Spec.Restores() {
		return nil
	}
	disk, err := p.diskOf(p.Volume(name), false)
	if err != nil {
		return err
	}
	home := disk.ID
	home.Project = p.Cloud.Project
	if disk.UID != 0 && !disk.ID.Same(home) && !move.Spec.Adopts() {
		return fmt.Errorf("disk %s is not in project %s, the only one in which moves make disks; copy it with gcloud",
			disk.ID, p.Cloud.Project)
	}
	return checkFree(p.State, disk, name)
}

// checkFree refuses a disk that is unusable, or that anyone but the PV own has.
func checkFree(s *state.State, disk cloud.Disk, own string) error {
	for _, other := range s.VolumesOf(disk.ID) {
		if other.Name != own {
			return fmt.Errorf("PV %s has the same disk, %s, and two PVs on one disk would destroy its data",
				other.Name, disk.ID.Name)
		}
	}
	for _, user := range disk.Users {
		isNode := slices.ContainsFunc(s.Nodes, func(node corev1.Node) bool {
			id, _ := kube.NodeInstance(&node)
			return id.Zone == user.Zone && id.Name == user.Name
		})
		if !isNode {
			return fmt.Errorf("disk %s is attached to %s, which is no node of this cluster; detach it first",
				disk.ID.Name, user)
		}
	}
	if disk.UID != 0 && disk.Status != cloud.StatusReady {
		return fmt.Errorf("disk %s is %s; try again when it is READY", disk.ID.Name, disk.Status)
	}
	return nil
}
