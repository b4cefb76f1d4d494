package doctor

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/platter-csi/platter/api/v1alpha1"
	"github.com/platter-csi/platter/internal/kube"
	"github.com/platter-csi/platter/internal/slice"
)

func (d *doctor) lostPVC(claim *pvc) *Finding {
	if claim.Status.Phase != corev1.ClaimLost || d.MoveOf(claim.Namespace, claim.Name) != nil {
		return nil
	}
	ref, name := pvcRef(claim), claim.Spec.VolumeName
	if volume := d.Volume(name); volume != nil {
		return problem(ClaimLost, ref, "The PVC is Lost: its PV %s exists, but does not name this PVC's UID.", name).
			withData(d.dataOf(volume)).advise("See in spec.claimRef whose PV it is now.", ShowManifest, pvRef(volume))
	}
	f := problem(ClaimLost, ref, "The PVC is Lost: its PV %s was deleted.", name)
	switch disks, certain := d.DisksOfLost(claim); {
	case len(disks) == 1:
		return f.withData(d.dataOnDisk(disks[0].ID)).advise("Create the PV again, on that disk.", Adopt, ref)
	case len(disks) > 1:
		f.Data = Data{Unverified, "several disks were made for that PV: " + diskIDs(disks)}
		return f.advise("Choose the right disk, and create the PV again on it.", AdoptDisk, ref, "DISK")
	case certain:
		f.Data = Data{Lost, "project " + d.Cloud.Project + " has no disk for that PV; " + onlyABackup}
		return d.adviseSnapshots(f, d.Cloud.Project, name)
	}
	f.Data = Data{Unverified, "a disk usually outlives its PV, but none could be found or ruled out"}
	return f.advise("Keep the PVC. Find its disk, and create the PV again on it.", AdoptDisk, ref, "DISK")
}

func (d *doctor) terminatingPVC(claim *pvc) *Finding {
	if claim.DeletionTimestamp == nil || d.MoveOf(claim.Namespace, claim.Name) != nil ||
		(d.OtherUser(nil, claim) == nil && d.recent(*claim.DeletionTimestamp)) {
		return nil
	}
	ref, volume := pvcRef(claim), d.BoundVolume(claim)
	stays := "It stays for the finalizer " + slice.And(claim.Finalizers)
	users := d.PodsUsing(claim.Namespace, claim.Name)
	holder := slices.IndexFunc(users, func(pod *corev1.Pod) bool { return pod.Spec.NodeName != "" })
	if holder >= 0 {
		stays = "It stays only as long as pod " + users[holder].Name + " does"
	}
	f := problem(ClaimTerminating, ref, "The PVC is being deleted, so no new pod can use it. %s.", stays)
	switch f.Data = d.dataOf(volume); {
	case volume == nil || f.Data.Safety == Lost || len(users) == 0 && retained(volume):
		return f.advise("A deletion cannot be undone. See what holds it up.", Describe, ref)
	case !retained(volume):
		f.Data = Data{AtRisk, "PV " + volume.Name + " and its data will be deleted with the PVC"}
	}
	// Without a pod that stays, there may be no time to read a plan.
	podStays := holder >= 0 && users[holder].DeletionTimestamp == nil
	switch {
	case isDisk(volume) && d.recoveryRuns() && (retained(volume) || podStays):
		return f.advise("Do not delete the pod yourself: it could come back with an empty PVC. "+
			"This protects the disk at once, stops the pod, and creates the PVC again on the same disk.", Adopt, ref)
	case !retained(volume):
		return f.advise("To keep the data, do this before anything else. Then run doctor again.", RetainPV, pvRef(volume))
	}
	return f.advise("Leave the pod running: a new one could get an empty PVC. Turn on the recovery controller "+
		"(recovery.enabled in the chart), and run doctor again.", Describe, ref)
}

// replacedPVC finds a PVC that got a new, empty PV while the PV of an earlier PVC of its name is still there.
func (d *doctor) replacedPVC(claim *pvc) *Finding {
	ref := pvcRef(claim)
	fresh := claim.Spec.VolumeName == "" || claim.Spec.VolumeName == kube.ProvisionedName(claim)
	if !fresh || claim.Spec.DataSourceRef != nil || claim.DeletionTimestamp != nil ||
		d.Holder(claim.Namespace, claim.Name) != nil {
		return nil
	}
	i := slices.IndexFunc(d.unboundPVs[ref], func(old *pv) bool {
		return old.Spec.ClaimRef.UID != "" && retained(old) && !keptOnPurpose(old) && isDisk(old) && !d.DiskGone(old)
	})
	if i < 0 {
		return nil
	}
	old := d.unboundPVs[ref][i]
	id, _ := kube.DiskID(old)
	f := problem(ClaimReplaced, ref,
		"An earlier PVC of this name was deleted, and this one started empty. The old data is on disk %s, of PV %s.",
		id.Name, old.Name).withData(d.dataOf(old))
	// Only a StatefulSet replaces a PVC without anyone's asking.
	if len(d.Makers(claim.Namespace, claim.Name)) == 0 {
		f.Severity = Warning
	}
	ifMeant := " If the PVC was meant to start empty, delete PV " + old.Name + " instead; its disk stays."
	if !d.recoveryRuns() {
		return f.advise("To put the old disk back, "+enableRecovery+", and run doctor again."+ifMeant, Describe, pvRef(old))
	}
	return f.advise("Put the old disk back. The pod stops for that, and the new disk is kept."+ifMeant,
		AdoptDisk, ref, id)
}

// missingPVC finds a Pending pod that names a PVC which does not exist.
func (d *doctor) missingPVC(pod *corev1.Pod) *Finding {
	if !kube.Pending(pod) {
		return nil
	}
	var missing []string
	for _, v := range d.Info(pod).Volumes {
		if v.PVC == nil && v.PV == nil && d.MoveOf(pod.Namespace, v.Name) == nil &&
			(!v.Ephemeral || !d.recent(pod.CreationTimestamp)) {
			missing = append(missing, v.Name)
		}
	}
	if len(missing) == 0 {
		return nil
	}
	f := problem(ClaimMissing, podRef(pod), "The pod needs the PVC %s, which does not exist.",
		strings.Join(missing, " and the PVC "))
	for _, name := range missing {
		if d.adviseOldPV(f, kube.Ref{Kind: kube.KindClaim, Namespace: pod.Namespace, Name: name}) {
			return f
		}
	}
	f.Data = Data{Unverified, "no PV is left of a PVC of that name, if there was one"}
	return f.advise("Look for a disk that the PVC has left: kubectl platter adopt can put it back. "+
		"A PVC that you create yourself starts empty.", ListDisks, pod.Namespace)
}

// adviseOldPV reports whether a missing PVC has left a PV with data, and if so says how to keep that.
func (d *doctor) adviseOldPV(f *Finding, claim kube.Ref) bool {
	i := slices.IndexFunc(d.unboundPVs[claim], func(old *pv) bool {
		return old.Annotations[v1alpha1.LeftByAnnotation] == "" && !d.DiskGone(old)
	})
	if i < 0 {
		return false
	}
	switch old := d.unboundPVs[claim][i]; {
	case old.Spec.ClaimRef.UID == "":
		f.withData(d.dataOf(old)).
			advise("Create the PVC. It binds to this PV, which is reserved for it.", ShowManifest, pvRef(old))
	case !retained(old):
		f.withData(Data{AtRisk, "its PV " + old.Name + " is still there, but is to be deleted with its data"}).
			advise("To keep the data, do this at once.", RetainPV, pvRef(old))
	case isDisk(old) && d.recoveryRuns():
		f.withData(d.dataOf(old)).
			advise("Create the PVC again on its old disk. One that you create yourself starts empty.", Adopt, claim)
	default:
		f.withData(d.dataOf(old)).
			advise("Reserve the old PV before the PVC is created again, or the pod gets an empty one.", ReservePV, pvRef(old))
	}
	return true
}

// unhealthyVolume passes on what the driver reports through Kubernetes's volume health fields.
func (d *doctor) unhealthyVolume(claim *pvc) *Finding {
	var conditions []corev1.VolumeHealthCondition
	if health := claim.Status.HealthStatus; health != nil {
		conditions = slices.Clone(health.HealthConditions)
	}
	for _, pod := range d.PodsUsing(claim.Namespace, claim.Name) {
		for _, health := range pod.Status.VolumeHealth {
			if slices.ContainsFunc(pod.Spec.Volumes, func(v corev1.Volume) bool {
				return v.Name == health.Name && kube.ClaimName(pod, &v) == claim.Name
			}) {
				conditions = append(conditions, health.HealthConditions...)
			}
		}
	}
	if len(conditions) == 0 {
		return nil
	}
	c := conditions[0]
	return problem(VolumeUnhealthy, pvcRef(claim), "The driver reports the volume as %s (%s): %s",
		c.Status, c.Reason, sentence(c.Message)).
		withData(Data{Unverified, "what is on the disk may be damaged"}).
		advise("Take a snapshot before any repair.", Describe, pvcRef(claim))
}

func retained(volume *pv) bool {
	return volume.Spec.PersistentVolumeReclaimPolicy == corev1.PersistentVolumeReclaimRetain
}

// keptOnPurpose reports whether a move holds a released PV, or has left it for a time.
func keptOnPurpose(volume *pv) bool {
	return volume.Annotations[v1alpha1.HeldByAnnotation] != "" || volume.Annotations[v1alpha1.LeftByAnnotation] != ""
}
