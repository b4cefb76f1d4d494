package doctor

import (
	"cmp"
	"fmt"
	"path"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	volumehelper "k8s.io/component-helpers/storage/volume"

	"github.com/platter-csi/platter/api/v1alpha1"
	"github.com/platter-csi/platter/internal/kube"
	"github.com/platter-csi/platter/internal/slice"
	"github.com/platter-csi/platter/internal/state"
	"github.com/platter-csi/platter/pkg/cloud"
)

const onlyABackup = "only a snapshot or backup can bring the data back"

// brokenDisk finds a Bound PVC whose PV leads to no disk that can be attached.
func (d *doctor) brokenDisk(claim *pvc) *Finding {
	volume := d.BoundVolume(claim)
	if volume == nil || claim.DeletionTimestamp != nil {
		return nil
	}
	ref := pvcRef(claim)
	if d.hasBadHandle(volume) {
		handle := kube.AsCSI(volume).Spec.CSI.VolumeHandle
		f := problem(BadHandle, ref, "PV %s has the volumeHandle %.200q, so no pod can attach it. "+
			"A handle is projects/PROJECT/zones/ZONE/disks/NAME, or the same with regions/REGION.", volume.Name, handle)
		f.Data = Data{Unverified, "no disk could be looked up by that handle"}
		return d.adviseHandle(f, volume, path.Base(strings.TrimSpace(handle)))
	}
	id, _ := kube.DiskID(volume)
	if d.DiskGone(volume) {
		f := problem(DiskGone, ref, "The PVC is Bound to PV %s, but its disk does not exist, so no pod can attach it.",
			volume.Name).withData(d.dataOf(volume))
		// A provisioner writes the right handle, and a person may not.
		if volume.Annotations[volumehelper.AnnDynamicallyProvisioned] == "" && len(d.disksNamed(id.Name)) > 0 {
			return d.adviseHandle(f, volume, id.Name)
		}
		return d.adviseSnapshots(f, id.Project, id.Name)
	}
	bad := []cloud.Status{cloud.StatusFailed, cloud.StatusUnavailable, cloud.StatusDeleting}
	if disk, presence := d.Disk(id); presence == state.Present && slices.Contains(bad, disk.Status) {
		f := problem(DiskUnavailable, ref, "Compute Engine reports disk %s as %s.", id.Name, disk.Status)
		return f.withData(d.dataOf(volume)).advise("Keep the PVC: an UNAVAILABLE disk can come back. "+
			"Otherwise look for a snapshot to restore.", ListCloudSnapshots, disk.ID.Project, id.Name)
	}
	return nil
}

func (d *doctor) hasBadHandle(volume *pv) bool {
	return d.isDriversPV(volume) && !isDisk(volume)
}

func (d *doctor) isDriversPV(volume *pv) bool {
	source := kube.AsCSI(volume).Spec.CSI
	return source != nil && source.Driver == d.DriverName
}

func (d *doctor) disksNamed(name string) []*cloud.Disk {
	disks, _ := d.DisksMatching(cloud.DiskID{Project: cloud.Unspecified, Zone: cloud.Unspecified, Name: name})
	return disks
}

func (d *doctor) adviseHandle(f *Finding, volume *pv, diskName string) *Finding {
	right := "the right one"
	if disks := d.disksNamed(diskName); len(disks) > 0 {
		right = diskIDs(disks)
		f.Data = Data{Unverified, "the handle may be meant for " + right}
	}
	return f.advise("A handle cannot be edited. Save the PV and the PVC, give the PV the Retain policy, delete both, "+
		"and create them again with "+right+" as the handle.", ShowManifest, pvRef(volume))
}

func (d *doctor) adviseSnapshots(f *Finding, project, diskName string) *Finding {
	if project == cloud.Unspecified {
		project = d.Cloud.Project
	}
	return f.advise("Look for a snapshot to restore. To start empty instead, delete the PVC and its pod.",
		ListCloudSnapshots, project, diskName)
}

// terminatingPV finds a PV that was deleted while its PVC exists, and that only a finalizer keeps.
func (d *doctor) terminatingPV(claim *pvc) *Finding {
	volume := d.BoundVolume(claim)
	if volume == nil || volume.DeletionTimestamp == nil || claim.DeletionTimestamp != nil {
		return nil
	}
	return warning(VolumeTerminating, pvcRef(claim),
		"PV %s is being deleted. It keeps working on its node, and goes when the PVC does.", volume.Name).
		withData(d.dataOf(volume)).advise("Leave its finalizers, or the PVC becomes Lost. "+
		"To have the disk outlive the PVC, make sure of the Retain policy.", RetainPV, pvRef(volume))
}

// sharedDisk finds a PVC whose disk would be deleted together with another PV.
func (d *doctor) sharedDisk(claim *pvc) *Finding {
	id, ok := d.DiskOfClaim(claim.Namespace, claim.Name)
	disk, presence := d.Disk(id)
	if !ok || presence != state.Present {
		return nil
	}
	for _, other := range d.VolumesOf(disk.ID) {
		if other.Name != claim.Spec.VolumeName && !retained(other) {
			return warning(DiskHasTwoVolumes, pvcRef(claim), "PV %s names this PVC's disk too, and has the %s policy.",
				other.Name, other.Spec.PersistentVolumeReclaimPolicy).
				withData(Data{AtRisk, "disk " + id.Name + " will be deleted when that PV is released"}).
				advise("Give the other PV the Retain policy.", RetainPV, pvRef(other))
		}
	}
	return nil
}

// undeletedPV finds a PV without a PVC that should have gone by now.
func (d *doctor) undeletedPV(volume *pv) *Finding {
	if boundPVC(d.State, volume) != nil || keptOnPurpose(volume) {
		return nil
	}
	failure := d.lastWarning(volume, "VolumeFailedDelete")
	released := volume.Status.Phase == corev1.VolumeReleased && !retained(volume)
	since := cmp.Or(volume.DeletionTimestamp, volume.Status.LastPhaseTransitionTime, &volume.CreationTimestamp)
	var why string
	switch {
	case volume.Status.Phase == corev1.VolumeFailed:
		why = "Its phase is Failed: " + sentence(volume.Status.Message)
	// An error is usual at first, for as long as the disk is being detached.
	case (!released && volume.DeletionTimestamp == nil) || d.recent(*since):
		return nil
	case failure != "":
		why = "The last try failed: " + failure
	case len(volume.Finalizers) > 0 && !released:
		why = "It stays for the finalizer " + slice.And(volume.Finalizers) + "."
	default:
		why = "No try has been recorded, so the provisioner may not be running."
	}
	return problem(VolumeNotDeleted, pvRef(volume), "The PV has no PVC and is to be deleted, but is still there. %s", why).
		withData(d.dataOf(volume)).
		advise("Fix the cause. Do not remove the finalizers: the disk would stay, and be billed.", Describe, pvRef(volume))
}

// dataOf says what is known of a PV's data. volume may be nil.
func (d *doctor) dataOf(volume *pv) Data {
	if volume == nil {
		return Data{Unaffected, "the PVC has no PV yet"}
	}
	id, ok := kube.DiskID(volume)
	if !ok {
		return Data{Unverified, "PV " + volume.Name + " is not a Compute Engine disk"}
	}
	data := d.dataOnDisk(id)
	if after := volume.Annotations[v1alpha1.DeleteAfterAnnotation]; after != "" && data.Safety != Lost {
		return Data{AtRisk, "PV " + volume.Name + " and its disk will be deleted after " + after}
	}
	return data
}

func (d *doctor) dataOnDisk(id cloud.DiskID) Data {
	switch disk, presence := d.Disk(id); {
	case presence == state.Gone:
		return Data{Lost, "the cloud has no disk " + id.Name + "; " + onlyABackup}
	case presence == state.Unchecked:
		return Data{Unverified, "nothing points to a loss, but disk " + id.Name + " could not be looked up"}
	case disk.Status != cloud.StatusReady:
		return Data{Unverified, fmt.Sprintf("disk %s exists, but is %s", id.Name, disk.Status)}
	default:
		return Data{Safe, "disk " + id.Name + " exists in " + slice.And(slice.SortedSet(disk.Zones))}
	}
}

func isDisk(volume *pv) bool {
	_, ok := kube.DiskID(volume)
	return ok
}

func diskIDs(disks []*cloud.Disk) string {
	ids := make([]string, len(disks))
	for i, disk := range disks {
		ids[i] = disk.ID.String()
	}
	return strings.Join(slice.SortedSet(ids), " or ")
}
