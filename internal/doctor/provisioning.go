package doctor

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	volumehelper "k8s.io/component-helpers/storage/volume"

	"github.com/platter-csi/platter/internal/kube"
	"github.com/platter-csi/platter/internal/scheduling"
	"github.com/platter-csi/platter/pkg/cloud"
)

// unboundPVC says why a Pending PVC has no PV.
func (d *doctor) unboundPVC(claim *pvc) *Finding {
	if claim.Status.Phase != corev1.ClaimPending || claim.DeletionTimestamp != nil || d.BoundVolume(claim) != nil ||
		d.MoveOf(claim.Namespace, claim.Name) != nil {
		return nil
	}
	ref := pvcRef(claim)
	switch name, class := volumehelper.GetPersistentVolumeClaimClass(claim), d.ClassOf(claim); {
	case claim.Spec.VolumeName != "":
		return d.unavailablePV(claim)
	case !volumehelper.PersistentVolumeClaimHasClass(claim):
		if len(d.defaultClasses) > 0 {
			return nil // it is about to be given the default
		}
		return problem(NoDefaultClass, ref, "The PVC names no StorageClass, and the cluster has no default.").
			advise("Make a StorageClass the default. The PVC then gets it.", SetDefaultClass, d.onlyClass())
	case name == "":
		return problem(EmptyClass, ref, `The PVC has storageClassName "", so it never gets the default. `+
			"It waits for a PV without a StorageClass, and none fits.").
			advise("Create that PV. Or name a StorageClass in the PVC's manifest, and delete the PVC "+
				"so that it can be created again.", Delete, ref)
	case class == nil:
		return problem(ClassMissing, ref, "The PVC's StorageClass %s does not exist.", name).
			advise("Create that StorageClass, or create the PVC again with one of these.", ListClasses)
	default:
		return d.notProvisioned(claim, class)
	}
}

func (d *doctor) notProvisioned(claim *pvc, class *storagev1.StorageClass) *Finding {
	ref, provisioner := pvcRef(claim), kube.DriverOf(class)
	// The provisioner reports each of its calls that times out, also while a long restore goes well.
	disks, _ := d.DisksMadeFor(kube.ProvisionedName(claim))
	if len(disks) == 1 && disks[0].Status == cloud.StatusRestoring {
		return warning(NotProvisioned, ref, "Its disk %s is still being restored.", disks[0].ID.Name).
			advise("Wait. A large disk can take hours.", Describe, ref)
	}
	if failure := d.lastWarning(claim, "ProvisioningFailed"); failure != "" {
		return problem(NotProvisioned, ref, "%s could not provision a volume: %s", provisioner, failure).
			advise("Fix what the error names. The provisioner keeps trying.", Describe, ref)
	}
	switch {
	case d.recent(claim.CreationTimestamp) || (kube.WaitsForPod(class) && !d.podWaitsFor(claim)):
		return nil
	case class.Provisioner == volumehelper.NotSupportedProvisioner:
		return problem(NotProvisioned, ref, "StorageClass %s provisions nothing, and no free PV fits the PVC.", class.Name).
			advise("Create a PV of that StorageClass that suits the PVC and its pod.", Describe, ref)
	}
	return problem(NotProvisioned, ref, "The PVC is ready for a PV, but %s has neither made one nor reported an error.",
		provisioner).advise("See whether the provisioner runs.", Describe, ref)
}

// podWaitsFor reports whether a pod could run if only this WaitForFirstConsumer PVC had a PV.
// The selected-node annotation alone does not tell, since the provisioner removes it after each refusal.
func (d *doctor) podWaitsFor(claim *pvc) bool {
	waits := func(pod *corev1.Pod) bool {
		info := d.Info(pod)
		if !kube.Unscheduled(pod) || podCondition(pod, corev1.PodScheduled) == nil || d.recent(pod.CreationTimestamp) ||
			slices.ContainsFunc(info.Volumes, d.hasOwnFinding) {
			return false
		}
		_, reason := d.ClosestFit(d.NewCycle(info))
		return reason == scheduling.Feasible && d.Doubt(info) == ""
	}
	return volumehelper.IsDelayBindingProvisioning(claim) ||
		slices.ContainsFunc(d.PodsUsing(claim.Namespace, claim.Name), waits)
}

func (d *doctor) unavailablePV(claim *pvc) *Finding {
	volume, wanted := d.Volume(claim.Spec.VolumeName), volumehelper.GetPersistentVolumeClaimClass(claim)
	because := func(why string) *Finding {
		return problem(VolumeUnavailable, pvcRef(claim), "The PVC asks for PV %s, which %s.", claim.Spec.VolumeName, why)
	}
	if volume == nil {
		return because("does not exist").
			advise("Create that PV, or create the PVC again without volumeName.", ShowManifest, pvcRef(claim))
	}
	why := "has not been bound to it; its size, access modes, volume mode and VolumeAttributesClass must suit the PVC"
	if ref := volume.Spec.ClaimRef; ref != nil && !volumehelper.IsVolumeBoundToClaim(volume, claim) {
		why = fmt.Sprintf("is kept for another PVC, %s/%s with UID %q", ref.Namespace, ref.Name, ref.UID)
	} else if has := volumehelper.GetPersistentVolumeClass(volume); has != wanted {
		why = fmt.Sprintf("has the StorageClass %q and not %q", has, wanted)
	}
	return because(why).advise("Compare the PV with the PVC.", ShowManifest, pvRef(volume))
}

// onlyClass names the driver's StorageClass if there is just one, and otherwise leaves a blank to fill in.
func (d *doctor) onlyClass() string {
	if served := pick(d.Classes, d.Serves); len(served) == 1 {
		return served[0].Name
	}
	return "CLASS"
}
