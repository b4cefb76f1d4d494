package plan

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	volumehelper "k8s.io/component-helpers/storage/volume"

	"github.com/platter-csi/platter/api/v1alpha1"
	"github.com/platter-csi/platter/internal/backup"
	"github.com/platter-csi/platter/internal/kube"
	"github.com/platter-csi/platter/internal/operator/recyclebin"
	"github.com/platter-csi/platter/internal/operator/swap"
)

// checkSources checks the request of a restore or an adoption.
func (p Planner) checkSources(move *v1alpha1.VolumeMove) error {
	spec := &move.Spec
	if spec.Adopts() && spec.ToZone+spec.ToClass != "" {
		return errors.New("an adopted disk stays what it is; move it afterwards")
	}
	restored := map[string][]string{}
	for _, source := range spec.Sources {
		switch {
		case !slices.Contains(spec.Claims, source.Claim):
			return fmt.Errorf("sources names PVC %s, which is not among the claims", source.Claim)
		case (source.PersistentVolume != "") != spec.Adopts():
			return errors.New("a move can restore backups or adopt PVs, but not both")
		case spec.Adopts():
			if err := p.checkAdoptable(move, source); err != nil {
				return err
			}
		default:
			restored[source.BackupUID] = append(restored[source.BackupUID], cmp.Or(source.SourceClaim, source.Claim))
		}
	}
	for _, uid := range slices.Sorted(maps.Keys(restored)) {
		b := p.Backups[uid]
		if !b.Ready {
			return fmt.Errorf("backup %s of %s is not ready: %s", b.Name, b.Replica, b.State())
		}
		if b.Driver != "" && b.Driver != p.DriverName {
			return fmt.Errorf("backup %s was taken by %s, not by %s", b.Name, b.Driver, p.DriverName)
		}
		if slices.Sort(restored[uid]); !slices.Equal(restored[uid], b.ClaimNames()) {
			return fmt.Errorf("backup %s holds the PVCs %v, which are restored only together, and the move names %v",
				b.Name, b.ClaimNames(), restored[uid])
		}
	}
	return cmp.Or(p.checkOneBackupEach(move), p.checkWholeReplicas(move))
}

// checkWholeReplicas refuses a restore that would put back only some of the disks that a replica had at the backup.
func (p Planner) checkWholeReplicas(move *v1alpha1.VolumeMove) error {
	for _, source := range move.Spec.Sources {
		if !move.Spec.Restores() || kube.Shared(p.backedUp(move, source.Claim).Spec) {
			continue
		}
		b := p.Backups[source.BackupUID]
		for _, name := range swap.Companions(p.State, move.Namespace, []string{source.Claim}) {
			pvc := p.Claim(move.Namespace, name)
			if move.Spec.SourceOf(name).BackupUID == "" && p.belongedIn(b, pvc) {
				return fmt.Errorf("backup %s lacks PVC %s, which would stay newer than PVC %s of the same replica; "+
					"restore a backup that has both, or delete %[2]s first if the replica can start without its data",
					b.Name, name, source.Claim)
			}
		}
	}
	return nil
}

// belongedIn reports whether a whole backup of the PVC's replica may have had it.
// It is false for a PVC that is being deleted, since that one will not stay.
func (p Planner) belongedIn(b backup.Backup, pvc *corev1.PersistentVolumeClaim) bool {
	// The age of a PVC is that of its data only if it began blank, on a PV that was provisioned for it.
	beganBlank := pvc.Spec.VolumeName == kube.ProvisionedName(pvc) && pvc.Spec.DataSourceRef == nil &&
		pvc.Spec.DataSource == nil
	addedSince := beganBlank && pvc.CreationTimestamp.After(b.Time)
	return p.isDisk(pvc) && !kube.Shared(pvc.Spec) && pvc.DeletionTimestamp == nil && !addedSince
}

func (p Planner) isDisk(pvc *corev1.PersistentVolumeClaim) bool {
	pv := p.BoundVolume(pvc)
	return pv != nil && swap.IsDisk(pv)
}

// checkOneBackupEach keeps a replica's disks at one instant, and each PVC's volume mode.
func (p Planner) checkOneBackupEach(move *v1alpha1.VolumeMove) error {
	backupOf := map[string]string{}
	for _, source := range move.Spec.Sources {
		replica := p.ReplicaOfClaim(move.Namespace, source.Claim).Name
		if backupOf[replica] = cmp.Or(backupOf[replica], source.BackupUID); backupOf[replica] != source.BackupUID {
			return fmt.Errorf("the PVCs of %s would come from two backups, and so from two instants", replica)
		}
		pvc, backedUp := p.Claim(move.Namespace, source.Claim), p.backedUp(move, source.Claim)
		mode := &corev1.PersistentVolumeSpec{VolumeMode: backedUp.Spec.VolumeMode}
		if move.Spec.Restores() && pvc != nil && volumehelper.CheckVolumeModeMismatches(&pvc.Spec, mode) {
			return fmt.Errorf("PVC %s has another volumeMode than its backup", pvc.Name)
		}
	}
	return nil
}

// backedUp returns what the backup has for a PVC, which is zero unless the move is a restore.
func (p Planner) backedUp(move *v1alpha1.VolumeMove, claim string) backup.Claim {
	source := move.Spec.SourceOf(claim)
	backedUp, _ := p.Backups[source.BackupUID].Claim(cmp.Or(source.SourceClaim, claim))
	return backedUp
}

// claimFromSource stands in for a PVC that does not exist.
func (p Planner) claimFromSource(move *v1alpha1.VolumeMove, name string) *corev1.PersistentVolumeClaim {
	pvc := p.backedUp(move, name).PVC(move.Namespace)
	if pv := p.Volume(move.Spec.SourceOf(name).PersistentVolume); pv != nil {
		pvc.Spec = corev1.PersistentVolumeClaimSpec{
			AccessModes: pv.Spec.AccessModes, Resources: corev1.VolumeResourceRequirements{Requests: pv.Spec.Capacity},
			VolumeAttributesClassName: pv.Spec.VolumeAttributesClassName,
		}
	}
	if makers := p.Makers(move.Namespace, name); len(makers) > 0 {
		template := makers[0].Template(name)
		pvc.Labels, pvc.Annotations = maps.Clone(template.Labels), template.Annotations
		for key, value := range makers[0].Set.Spec.Selector.MatchLabels {
			metav1.SetMetaDataLabel(&pvc.ObjectMeta, key, value)
		}
		if request := template.Spec.Resources.Requests; request.Storage().Cmp(*pvc.Spec.Resources.Requests.Storage()) > 0 {
			pvc.Spec.Resources.Requests = request
		}
	}
	pvc.Name = name
	return pvc
}

func (p Planner) checkAdoptable(move *v1alpha1.VolumeMove, source v1alpha1.Source) error {
	pv := p.Volume(source.PersistentVolume)
	// One message for all of these, so that it tells nothing about other namespaces' PVs.
	if pv == nil || pv.Annotations[v1alpha1.AdoptedByAnnotation] != move.Key() || pv.Spec.ClaimRef == nil ||
		pv.Spec.ClaimRef.Namespace != move.Namespace || pv.Spec.ClaimRef.Name != source.Claim {
		return fmt.Errorf("there is no PV %s with claimRef %s/%s and the annotation %s=%s; kubectl platter adopt sets those",
			source.PersistentVolume, move.Namespace, source.Claim, v1alpha1.AdoptedByAnnotation, move.Key())
	}
	if holder := pv.Annotations[v1alpha1.HeldByAnnotation]; holder != "" && holder != move.Key() {
		return heldBy(source.Claim, holder)
	}
	return nil
}

func (p Planner) locateAdopted(move *v1alpha1.VolumeMove, v *v1alpha1.MovedVolume) error {
	pv := p.Volume(move.Spec.SourceOf(v.Claim.Name).PersistentVolume)
	if pvc := p.Claim(move.Namespace, v.Claim.Name); pvc != nil && pvc.DeletionTimestamp == nil &&
		p.BoundVolume(pvc) == pv {
		return fmt.Errorf("%w: PVC %s has PV %s already", ErrInPlace, pvc.Name, pv.Name)
	}
	disk, err := p.diskOf(pv, false)
	v.Target, v.NewReclaimPolicy = locationOf(pv, disk, pv.Spec.StorageClassName), recyclebin.ChosenPolicy(pv)
	// An operator that has deleted the PVC once may do so again as soon as it is resumed.
	mayBeDeletedAgain := v.Source.Volume == "" && len(swap.Operators(p.State, move.Namespace, move.Spec.Claims)) > 0
	if mayBeDeletedAgain || v.ReclaimPolicy == corev1.PersistentVolumeReclaimRetain {
		v.NewReclaimPolicy = corev1.PersistentVolumeReclaimRetain
	}
	return err
}

func (p Planner) adoptedVolume(move *v1alpha1.VolumeMove, v v1alpha1.MovedVolume, origin Origin) (NewVolume, error) {
	if err := p.checkAdoptable(move, move.Spec.SourceOf(v.Claim.Name)); err != nil {
		return NewVolume{}, err
	}
	pv := p.Volume(move.Spec.SourceOf(v.Claim.Name).PersistentVolume)
	disk, err := p.diskOf(pv, false)
	if err != nil {
		return NewVolume{}, err
	}
	pv, err = swap.Reserve(p.State, pv, move.Namespace, v.Claim.Name)
	return NewVolume{Origin: origin, Disk: disk.DiskSpec, PV: pv}, err
}
