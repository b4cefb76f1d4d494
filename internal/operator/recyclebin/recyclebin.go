// Package recyclebin keeps the disk of a Released PV for a stated time, and then deletes both.
//
// A PV in the bin has the Retain policy and an expiry, so the bin fails safe: without this controller nothing is
// deleted. Moves put PVs here, and so does a StorageClass with KeepAfterDeleteAnnotation.
package recyclebin

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/prometheus/common/model"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/platter-csi/platter/api/v1alpha1"
	"github.com/platter-csi/platter/internal/operator/reconciler"
	"github.com/platter-csi/platter/internal/state"
	"github.com/platter-csi/platter/pkg/cloud"
)

const (
	// KeepAfterDeleteAnnotation says for how long a StorageClass's Released PVs with the Retain policy are kept.
	KeepAfterDeleteAnnotation = v1alpha1.Group + "/keep-after-delete"
	// formerPolicyAnnotation is "Delete" on a PV that had that policy until Platter set Retain to save its disk.
	formerPolicyAnnotation = v1alpha1.Group + "/former-reclaim-policy"
	// keptSinceAnnotation gives the time, in RFC 3339, at which the PV got its expiry.
	keptSinceAnnotation = v1alpha1.Group + "/kept-since"

	// KeepFor is how long a disk that a move has discarded can be had back.
	KeepFor = 3 * 24 * time.Hour
	// minKeep also catches "7m" for seven months.
	minKeep = time.Hour
)

// KeepAfterDelete reads the annotation. With an error, set is false and the PVs are kept for good.
func KeepAfterDelete(class *storagev1.StorageClass) (keepFor time.Duration, set bool, err error) {
	text, annotated := class.Annotations[KeepAfterDeleteAnnotation]
	if !annotated {
		return 0, false, nil
	}
	parsed, err := model.ParseDuration(strings.ToLower(strings.Join(strings.Fields(text), "")))
	if keepFor = time.Duration(parsed); err != nil || keepFor < minKeep {
		return 0, false, fmt.Errorf("%s of StorageClass %s is %.40q; write a time of at least an hour, "+
			"such as 12h, 7d or 2w", KeepAfterDeleteAnnotation, class.Name, text)
	}
	return keepFor, true, nil
}

// Retain sets the Retain policy, and notes on the PV if the policy that its owner chose is Delete.
func Retain(pv *corev1.PersistentVolume, chosen corev1.PersistentVolumeReclaimPolicy) {
	pv.Spec.PersistentVolumeReclaimPolicy = corev1.PersistentVolumeReclaimRetain
	if chosen == corev1.PersistentVolumeReclaimDelete {
		metav1.SetMetaDataAnnotation(&pv.ObjectMeta, formerPolicyAnnotation, string(chosen))
	}
}

// ChosenPolicy returns the policy that the PV would have without Retain.
func ChosenPolicy(pv *corev1.PersistentVolume) corev1.PersistentVolumeReclaimPolicy {
	if pv.Annotations[formerPolicyAnnotation] == string(corev1.PersistentVolumeReclaimDelete) {
		return corev1.PersistentVolumeReclaimDelete
	}
	return pv.Spec.PersistentVolumeReclaimPolicy
}

// Put keeps a PV that has lost its PVC: for keepFor if the chosen policy is Delete, and otherwise for good.
func Put(pv *corev1.PersistentVolume, chosen corev1.PersistentVolumeReclaimPolicy, keepFor time.Duration) {
	Retain(pv, chosen)
	if chosen == corev1.PersistentVolumeReclaimDelete {
		SetExpiry(pv, keepFor)
	}
}

// Renew gives a PV that has an expiry at least KeepFor from now.
func Renew(pv *corev1.PersistentVolume) {
	if expiry, ok := Expiry(pv); ok {
		SetExpiry(pv, max(time.Until(expiry), KeepFor))
	}
}

// marks are the annotations of a PV in the bin.
var marks = []string{
	v1alpha1.LeftByAnnotation, v1alpha1.DeleteAfterAnnotation, keptSinceAnnotation, formerPolicyAnnotation,
}

// Take removes the marks from a PV that is in use again.
func Take(pv *corev1.PersistentVolume) {
	for _, key := range marks {
		delete(pv.Annotations, key)
	}
}

// Expiry is false for a PV that is kept for good. Any text that is no time, such as "never", means that.
func Expiry(pv *corev1.PersistentVolume) (time.Time, bool) {
	expiry, err := time.Parse(time.RFC3339, pv.Annotations[v1alpha1.DeleteAfterAnnotation])
	return expiry, err == nil
}

// SetExpiry has the disk deleted this long from now, if the PV is Released by then.
func SetExpiry(pv *corev1.PersistentVolume, after time.Duration) {
	now := time.Now().UTC()
	metav1.SetMetaDataAnnotation(&pv.ObjectMeta, keptSinceAnnotation, now.Format(time.RFC3339))
	metav1.SetMetaDataAnnotation(&pv.ObjectMeta, v1alpha1.DeleteAfterAnnotation, now.Add(after).Format(time.RFC3339))
}

// attachedWhileKept reports whether someone has used the disk since its PV got the expiry, as from another cluster.
func attachedWhileKept(pv *corev1.PersistentVolume, disk cloud.Disk) bool {
	const clockSkew = time.Minute
	since, err := time.Parse(time.RFC3339, pv.Annotations[keptSinceAnnotation])
	return err == nil && disk.LastAttached.After(since.Add(clockSkew))
}

// DeleteDisk refuses a disk that a PV other than own refers to. The cloud refuses one that is attached.
func DeleteDisk(ctx context.Context, env *reconciler.Env, id cloud.DiskID, own string) error {
	s, err := env.LoadFresh(ctx, state.Volumes, "")
	if err != nil {
		return err
	}
	for _, other := range s.VolumesOf(id) {
		if other.Name != own {
			return fmt.Errorf("disk %s is not deleted while PV %s refers to it", id.Name, other.Name)
		}
	}
	if err := env.Cloud.DeleteDisk(ctx, id); err != nil {
		return fmt.Errorf("delete disk %s: %w", id.Name, err)
	}
	return nil
}
