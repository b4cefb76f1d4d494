package inventory

import (
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"github.com/platter-csi/platter/internal/backup"
	"github.com/platter-csi/platter/internal/state"
	"github.com/platter-csi/platter/internal/usage"
)

// AddUsage fills in how full the disks are.
func AddUsage(entries []Entry, s *state.State, measured usage.Report) {
	for i, e := range entries {
		if used, ok := measured.PVCs[e.pvcKey()]; ok && isCurrent(s, e) {
			entries[i].Usage = &used
		}
	}
}

// AddBackups fills in the time of each PVC's newest backup or VolumeSnapshot that can be restored.
func AddBackups(entries []Entry, s *state.State, backups []backup.Backup) {
	newest := map[types.NamespacedName]time.Time{}
	add := func(namespace, pvc string, taken time.Time) {
		if key := (types.NamespacedName{Namespace: namespace, Name: pvc}); taken.After(newest[key]) {
			newest[key] = taken
		}
	}
	for _, b := range backups {
		for _, name := range b.ClaimNames() {
			if b.Ready {
				add(b.Namespace, name, b.Time)
			}
		}
	}
	for _, snapshot := range s.Snapshots {
		status, pvc := snapshot.Status, snapshot.Spec.Source.PersistentVolumeClaimName
		if status != nil && pvc != nil && ptr.Deref(status.ReadyToUse, false) && snapshot.DeletionTimestamp == nil {
			add(snapshot.Namespace, *pvc, ptr.Deref(status.CreationTime, snapshot.CreationTimestamp).Time)
		}
	}
	for i, e := range entries {
		if isCurrent(s, e) {
			entries[i].LastBackup = newest[e.pvcKey()]
		}
	}
}

func (e Entry) pvcKey() types.NamespacedName {
	return types.NamespacedName{Namespace: e.Namespace, Name: e.Claim}
}

// isCurrent is false for the disk of an earlier PVC of the same name.
func isCurrent(s *state.State, e Entry) bool {
	pvc := s.Claim(e.Namespace, e.Claim)
	return pvc != nil && e.Volume != "" && pvc.Spec.VolumeName == e.Volume
}
