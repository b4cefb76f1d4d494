package plan_test

import (
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/platter-csi/platter/api/v1alpha1"
	"github.com/platter-csi/platter/internal/operator/move/plan"
	"github.com/platter-csi/platter/internal/operator/operatortest"
	"github.com/platter-csi/platter/pkg/cloud"
)

func lostClaim() *world {
	w := operatortest.NewWorld(1)
	w.RemoveVolume(data0)
	return w
}

func addTwin(w *world) {
	twin := w.Disks[0]
	twin.ID.Zone = zoneB
	w.Disks = append(w.Disks, twin)
}

func movedTo(phase v1alpha1.Phase, namespace string) func(*world) {
	return func(w *world) {
		move := request(data0, zoneA, "")
		move.Namespace, move.Status.Phase = namespace, phase
		move.Status.Volumes = []v1alpha1.MovedVolume{{
			Claim: v1alpha1.SavedClaim{Name: data0}, Target: v1alpha1.Location{
				Volume: "pvc-" + data0, Disk: w.Disks[0].ID.String(),
			},
		}}
		w.Moves = []v1alpha1.VolumeMove{*move}
	}
}

func TestEachSafetyAloneRefusesAnAdoption(t *testing.T) {
	operatortest.RunDamages(t, lostClaim, func(w *world) error {
		_, err := plan.Adopt(w.State(), shop, data0, cloud.DiskID{})
		return err
	}, []damage{
		{"PV exists", "no Released PV", func(w *world) { w.Volumes = operatortest.NewWorld(1).Volumes }},
		{"two disks fit", "--disk", addTwin},
		{"a zone did not answer", "could not be listed", func(w *world) { w.Unreachable = []string{"zones/" + zoneC} }},
		{"disk is another cluster's", "no disk", func(w *world) { w.Disks[0].Tags.ClusterID = "other" }},
		{"disk is another namespace's", "no disk", func(w *world) { w.Disks[0].Tags.ClaimNamespace = "other" }},
		{"disk has a volume", "PV second has the same disk", (*world).ShareDisk},
		{"disk is used outside the cluster", "no node of this cluster", func(w *world) {
			w.Disks[0].Users = []cloud.InstanceID{{Name: "vm"}}
		}},
		{"disk has failed", "FAILED", func(w *world) { w.Disks[0].Status = cloud.StatusFailed }},
		{"disk is held by a move", "held by move", func(w *world) {
			w.Moves = []v1alpha1.VolumeMove{{
				Status: v1alpha1.VolumeMoveStatus{
					Volumes: []v1alpha1.MovedVolume{{Source: v1alpha1.Location{Disk: w.Disks[0].ID.String()}}},
				},
			}}
		}},
		{"disk is the one that a move left the claim on", "", movedTo(v1alpha1.Moved, shop)},
		{"that move is going back", "held by move", movedTo(v1alpha1.Reverting, shop)},
		{"that move is another namespace's", "held by move", movedTo(v1alpha1.Moved, "other")},
		{"the twin is another cluster's", "", func(w *world) { addTwin(w); w.Disks[1].Tags.ClusterID = "other" }},
	})
}

func TestANamedDiskIsAdoptedWithAWarningAndNeverFormatted(t *testing.T) {
	w := lostClaim()
	addTwin(w)
	w.Disks[1].Tags.ClusterID, w.Disks[1].Zones = "before-the-restore", []string{zoneB}
	a, err := plan.Adopt(w.State(), shop, data0, w.Disks[1].ID)
	if err != nil {
		t.Fatal(err)
	}
	spec := a.PV.Spec
	if len(a.Doubts) != 1 || a.PV.Name != "pvc-"+data0 || spec.ClaimRef.UID != data0 ||
		spec.CSI.VolumeHandle != w.Disks[1].ID.String() ||
		spec.CSI.VolumeAttributes["has-content"] != "true" ||
		spec.PersistentVolumeReclaimPolicy != corev1.PersistentVolumeReclaimRetain ||
		spec.NodeAffinity.Required.NodeSelectorTerms[0].MatchExpressions[0].Values[0] != zoneB {
		t.Errorf("got %q and %v", a.Doubts, a.PV)
	}
}
