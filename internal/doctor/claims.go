package doctor

import (
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	volumehelper "k8s.io/component-helpers/storage/volume"

	"github.com/platter-csi/platter/internal/kube"
	"github.com/platter-csi/platter/internal/scheduling"
	"github.com/platter-csi/platter/internal/slice"
	"github.com/platter-csi/platter/pkg/cloud"
)

const retainCommand = `kubectl patch pv %s -p '{"spec":{"persistentVolumeReclaimPolicy":"Retain"}}'`

func (d *doctor) lostClaim(claim *corev1.PersistentVolumeClaim) *Finding {
	if claim.Status.Phase != corev1.ClaimLost {
		return nil
	}
	ref := kube.RefTo(kube.KindClaim, claim)
	f := &Finding{Code: ClaimLost, Severity: Problem, Object: ref}
	if volume := d.Volume(claim.Spec.VolumeName); volume != nil {
		f.Cause = "The claim is Lost: its volume " + volume.Name + " exists, but does not name this claim's UID."
		f.Data = d.dataOf(volume)
		f.Next = step("See whose volume it is now.", "kubectl get pv %s -o jsonpath='{.spec.claimRef}'", volume.Name)
		return f
	}
	f.Cause = "The claim is Lost: it is bound to the volume " + claim.Spec.VolumeName + ", which was deleted."
	switch disks, certain := d.DisksOfLost(claim); {
	case len(disks) == 1:
		f.Data = d.dataOnDisk(disks[0].ID)
		f.Next = step("Rebuild the volume on that disk.", "kubectl platter adopt %s", ref)
	case len(disks) > 1:
		ids := make([]string, len(disks))
		for i, disk := range disks {
			ids[i] = disk.ID.String()
		}
		f.Data = Data{Unverified, "several disks were made for that volume: " + strings.Join(slice.SortedSet(ids), ", ")}
		f.Next = step("Choose the right one, and rebuild the volume on it.", "kubectl platter adopt %s --disk DISK", ref)
	case certain:
		f.Data = Data{Lost, "project " + d.Cloud.Project + " has no disk for that volume; only a snapshot or backup can bring it back"}
		f.Next = d.lookForSnapshots(d.Cloud.Project, claim.Spec.VolumeName)
	default:
		f.Data = Data{Unverified, "a disk usually outlives its volume, but none could be found or ruled out"}
		f.Next = step("Keep the claim. Find its disk, and rebuild the volume on that.", "kubectl platter adopt %s --disk DISK", ref)
	}
	return f
}

func (d *doctor) lookForSnapshots(project, diskName string) Step {
	if project == cloud.Unspecified {
		project = d.Cloud.Project
	}
	return step("Look for a snapshot to restore. To start empty instead, delete the claim and its pod.",
		"gcloud compute snapshots list --project %s --filter 'sourceDisk~%s$'", project, diskName)
}

func (d *doctor) goneDisk(claim *corev1.PersistentVolumeClaim) *Finding {
	volume := d.BoundVolume(claim)
	if volume == nil || claim.DeletionTimestamp != nil || !d.DiskGone(volume) {
		return nil
	}
	id, _ := kube.DiskID(volume)
	return &Finding{
		Code: DiskGone, Severity: Problem, Object: kube.RefTo(kube.KindClaim, claim),
		Cause: "The claim is Bound to the volume " + volume.Name + ", but its disk does not exist, so no pod can attach it.",
		Data:  d.dataOf(volume), Next: d.lookForSnapshots(id.Project, id.Name),
	}
}

func (d *doctor) terminatingClaim(claim *corev1.PersistentVolumeClaim) *Finding {
	if claim.DeletionTimestamp == nil {
		return nil
	}
	ref := kube.RefTo(kube.KindClaim, claim)
	if moving := d.beingMoved(ref); moving != nil {
		return moving
	}
	if d.OtherUser(nil, claim) == nil && d.recent(*claim.DeletionTimestamp) {
		return nil
	}
	f := &Finding{
		Code: ClaimTerminating, Severity: Problem, Object: ref,
		Cause: "The claim is being deleted, so no new pod can use it. It stays for the finalizer " + slice.And(claim.Finalizers) + ".",
		Next:  step("A deletion cannot be undone. See what holds it up; then make the claim again.", "kubectl describe %s", ref),
	}
	users := d.PodsUsing(claim.Namespace, claim.Name)
	if i := slices.IndexFunc(users, func(pod *corev1.Pod) bool { return pod.Spec.NodeName != "" }); i >= 0 {
		f.Cause = "The claim is being deleted, so no new pod can use it. It stays only as long as pod " + users[i].Name + " does."
	}
	volume := d.BoundVolume(claim)
	f.Data = d.dataOf(volume)
	if volume != nil && volume.Spec.PersistentVolumeReclaimPolicy != corev1.PersistentVolumeReclaimRetain && f.Data.Safety != Lost {
		f.Data = Data{AtRisk, "volume " + volume.Name + " and its data will be deleted with the claim"}
		f.Next = step("To keep the data, do this before anything else.", retainCommand, volume.Name)
	}
	return f
}

// terminatingVolume finds a volume that was deleted under its claim, and that only a finalizer keeps.
func (d *doctor) terminatingVolume(claim *corev1.PersistentVolumeClaim) *Finding {
	volume := d.BoundVolume(claim)
	if volume == nil || volume.DeletionTimestamp == nil || claim.DeletionTimestamp != nil {
		return nil
	}
	return &Finding{
		Code: VolumeTerminating, Severity: Warning, Object: kube.RefTo(kube.KindClaim, claim),
		Cause: "The claim's volume " + volume.Name + " is being deleted. It keeps working, and goes when the claim does.",
		Data:  d.dataOf(volume),
		Next:  step("Leave its finalizers, or the claim becomes Lost. To have the disk outlive the claim, make sure of the Retain policy.", retainCommand, volume.Name),
	}
}

// beingMoved returns a note if a move explains why a claim is terminating, missing or unbound.
func (d *doctor) beingMoved(claim kube.Ref) *Finding {
	move := d.MoveOf(claim.Namespace, claim.Name)
	if move == nil {
		return nil
	}
	return &Finding{
		Code: BeingMoved, Severity: Note, Object: claim,
		Cause: strings.TrimSpace(fmt.Sprintf("The claim is being moved, and the move is %s. %s", move.Status.Phase, move.Status.Message)),
		Data:  Data{Unaffected, "the move keeps the old disk until it is finished"},
		Next:  step("Leave the claim to the move.", "kubectl get volumemove %s -n %s --watch", move.Name, move.Namespace),
	}
}

func (d *doctor) unboundClaim(claim *corev1.PersistentVolumeClaim) *Finding {
	if claim.Status.Phase != corev1.ClaimPending || claim.DeletionTimestamp != nil || d.BoundVolume(claim) != nil {
		return nil
	}
	ref := kube.RefTo(kube.KindClaim, claim)
	if moving := d.beingMoved(ref); moving != nil {
		return moving
	}
	f := &Finding{Severity: Problem, Object: ref, Data: d.dataOf(nil)}
	switch name, class := volumehelper.GetPersistentVolumeClaimClass(claim), d.ClassOf(claim); {
	case claim.Spec.VolumeName != "":
		f.Code, f.Cause = VolumeUnavailable, "The claim asks for the volume "+claim.Spec.VolumeName+", which "+d.whyUnavailable(claim)+"."
		f.Next = step("Compare the volume with the claim.", "kubectl get pv %s -o yaml", claim.Spec.VolumeName)
	case !volumehelper.PersistentVolumeClaimHasClass(claim):
		if len(d.defaults) > 0 {
			return nil // it is about to be given the default
		}
		f.Code, f.Cause = NoDefaultClass, "The claim names no class, and the cluster has no default."
		f.Next = step("Make a class the default; the claim then gets it.", "kubectl annotate storageclass %s %s=true --overwrite", d.someClass(), kube.DefaultClassAnnotation)
	case name == "":
		f.Code, f.Cause = EmptyClass, `The claim has storageClassName "", so it never gets a default class. It waits for a volume without a class, and none fits.`
		f.Next = step("Unless you will make that volume, name a class where the claim comes from, and make the claim again.", "kubectl delete %s", ref)
	case class == nil:
		f.Code, f.Cause = ClassMissing, "The claim's class "+name+" does not exist."
		f.Next = step("Create that class, or make the claim again with one of these.", "kubectl get storageclasses")
	case d.recent(claim.CreationTimestamp) || (kube.WaitsForPod(class) && !d.wanted(claim)):
		return nil
	default:
		f.Code, f.Cause = NotProvisioned, "The claim is ready for a volume, but "+kube.DriverOf(class)+" has not made one."
		f.Next = step("The claim's events give the provisioner's reason.", "kubectl describe %s", ref)
	}
	return f
}

// wanted reports whether a claim that waits for its pod has waited in vain. The
// selected node alone does not tell: the provisioner takes it off after each refusal.
func (d *doctor) wanted(claim *corev1.PersistentVolumeClaim) bool {
	return volumehelper.IsDelayBindingProvisioning(claim) || slices.ContainsFunc(d.PodsUsing(claim.Namespace, claim.Name), func(pod *corev1.Pod) bool {
		p := d.Info(pod)
		tried := slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool { return c.Type == corev1.PodScheduled })
		if !kube.Unscheduled(pod) || !tried || d.recent(pod.CreationTimestamp) || slices.ContainsFunc(p.Volumes, d.hasOwnFinding) {
			return false
		}
		_, obstacle := d.ClosestFit(d.NewCycle(p))
		return obstacle == scheduling.Feasible && d.Doubt(p) == ""
	})
}

func (d *doctor) whyUnavailable(claim *corev1.PersistentVolumeClaim) string {
	volume := d.Volume(claim.Spec.VolumeName)
	if volume == nil {
		return "does not exist"
	}
	if ref := volume.Spec.ClaimRef; ref != nil && !volumehelper.IsVolumeBoundToClaim(volume, claim) {
		return fmt.Sprintf("is kept for another claim, %s/%s with UID %q", ref.Namespace, ref.Name, ref.UID)
	}
	if has, wanted := volumehelper.GetPersistentVolumeClass(volume), volumehelper.GetPersistentVolumeClaimClass(claim); has != wanted {
		return fmt.Sprintf("has the class %q and not %q", has, wanted)
	}
	return "has not been bound to it; its size, access modes and volume mode have to suit the claim"
}

// someClass names the driver's class if there is just one, and otherwise leaves a blank to fill in.
func (d *doctor) someClass() string {
	served := slices.DeleteFunc(slices.Clone(d.Classes), func(class storagev1.StorageClass) bool { return !d.Serves(&class) })
	if len(served) == 1 {
		return served[0].Name
	}
	return "CLASS"
}

// remoteIdleClaim warns of a claim whose next pod would find no node.
func (d *doctor) remoteIdleClaim(claim *corev1.PersistentVolumeClaim) *Finding {
	v := &scheduling.VolumeInfo{Name: claim.Name, PVC: claim, PV: d.BoundVolume(claim)}
	if v.PV == nil || claim.DeletionTimestamp != nil || len(d.PodsUsing(claim.Namespace, claim.Name)) > 0 || d.DiskGone(v.PV) {
		return nil
	}
	if d.Locate(v); len(d.NodeInfos) == 0 || slices.ContainsFunc(d.NodeInfos, v.UsableFrom) {
		return nil
	}
	return &Finding{
		Code: NoNodeFits, Severity: Warning, Object: kube.RefTo(kube.KindClaim, claim),
		Cause: "No pod uses the claim now, and the next would find no node: " + v.Describe() + ", out of every node's reach.",
		Data:  d.dataOf(v.PV), Next: d.moveOrAddNode(v, d.NodeInfos[0].Zone),
	}
}
