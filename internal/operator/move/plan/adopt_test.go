package plan_test

import (
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/platter-csi/platter/api/v1alpha1"
	"github.com/platter-csi/platter/internal/operator/move/plan"
	"github.com/platter-csi/platter/internal/operator/operatortest"
	"github.com/platter-csi/platter/pkg/cloud"
)

func lostClaim() *operatortest.World {
	w := operatortest.NewWorld(1)
	w.RemoveVolume(operatortest.Data0)
	return w
}

func addTwin(w *operatortest.World) {
	twin := w.Disks[0]
	twin.ID.Zone = operatortest.ZoneB
	w.Disks = append(w.Disks, twin)
}

func movedTo(phase v1alpha1.Phase, namespace string) func(*operatortest.World) {
	return func(w *operatortest.World) {
		move := operatortest.Request(operatortest.Data0, operatortest.ZoneA, "")
		move.Namespace, move.Status.Phase = namespace, phase
		move.Status.Volumes = []v1alpha1.MovedVolume{{
			Claim: v1alpha1.SavedClaim{Name: operatortest.Data0}, Target: v1alpha1.Location{Volume: "pvc-" + operatortest.Data0, Disk: w.Disks[0].ID.String()},
		}}
		w.Moves = []v1alpha1.VolumeMove{*move}
	}
}

func TestEachSafetyAloneRefusesAnAdoption(t *testing.T) {
	operatortest.RunDamages(t, lostClaim, func(w *operatortest.World) error {
		_, err := plan.Adopt(w.State(), operatortest.Shop, operatortest.Data0, cloud.DiskID{})
		return err
	}, []operatortest.Damage{
		{"PV exists", "no Released PV", func(w *operatortest.World) { w.Volumes = operatortest.NewWorld(1).Volumes }},
		{"two disks fit", "--disk", addTwin},
		{"a zone did not answer", "could not be listed", func(w *operatortest.World) { w.Unreachable = []string{"zones/" + operatortest.ZoneC} }},
		{"disk is another cluster's", "no disk", func(w *operatortest.World) { w.Disks[0].Tags.ClusterID = "other" }},
		{"disk is another namespace's", "no disk", func(w *operatortest.World) { w.Disks[0].Tags.ClaimNamespace = "other" }},
		{"disk has a volume", "PV second has the same disk", (*operatortest.World).ShareDisk},
		{"disk is used outside the cluster", "no node of this cluster", func(w *operatortest.World) { w.Disks[0].Users = []cloud.InstanceID{{Name: "vm"}} }},
		{"disk has failed", "FAILED", func(w *operatortest.World) { w.Disks[0].Status = cloud.StatusFailed }},
		{"disk is held by a move", "held by move", func(w *operatortest.World) {
			w.Moves = []v1alpha1.VolumeMove{{Status: v1alpha1.VolumeMoveStatus{Volumes: []v1alpha1.MovedVolume{{Source: v1alpha1.Location{Disk: w.Disks[0].ID.String()}}}}}}
		}},
		{"disk is the one that a move left the claim on", "", movedTo(v1alpha1.Moved, operatortest.Shop)},
		{"that move is going back", "held by move", movedTo(v1alpha1.Reverting, operatortest.Shop)},
		{"that move is another namespace's", "held by move", movedTo(v1alpha1.Moved, "other")},
		{"the twin is another cluster's", "", func(w *operatortest.World) { addTwin(w); w.Disks[1].Tags.ClusterID = "other" }},
	})
}

func TestANamedDiskIsAdoptedWithAWarningAndNeverFormatted(t *testing.T) {
	w := lostClaim()
	addTwin(w)
	w.Disks[1].Tags.ClusterID, w.Disks[1].Zones = "before-the-restore", []string{operatortest.ZoneB}
	a, err := plan.Adopt(w.State(), operatortest.Shop, operatortest.Data0, w.Disks[1].ID)
	if err != nil {
		t.Fatal(err)
	}
	spec := a.PV.Spec
	if len(a.Doubts) != 1 || a.PV.Name != "pvc-"+operatortest.Data0 || spec.ClaimRef.UID != operatortest.Data0 || spec.CSI.VolumeHandle != w.Disks[1].ID.String() ||
		spec.CSI.VolumeAttributes["has-content"] != "true" || spec.PersistentVolumeReclaimPolicy != corev1.PersistentVolumeReclaimRetain ||
		spec.NodeAffinity.Required.NodeSelectorTerms[0].MatchExpressions[0].Values[0] != operatortest.ZoneB {
		t.Errorf("got %q and %v", a.Doubts, a.PV)
	}
}
