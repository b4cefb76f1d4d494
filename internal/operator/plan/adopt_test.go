package plan_test

import (
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/platter-csi/platter/api/v1alpha1"
	"github.com/platter-csi/platter/internal/operator/plan"
	"github.com/platter-csi/platter/pkg/cloud"
)

func lostClaim() *world {
	w := newWorld(1)
	w.removeVolume(data0)
	return w
}

func addTwin(w *world) {
	twin := w.disks[0]
	twin.ID.Zone = zoneB
	w.disks = append(w.disks, twin)
}

func movedTo(phase v1alpha1.Phase, namespace string) func(*world) {
	return func(w *world) {
		move := request(data0, zoneA, "")
		move.Namespace, move.Status.Phase = namespace, phase
		move.Status.Volumes = []v1alpha1.MovedVolume{{
			Claim: v1alpha1.SavedClaim{Name: data0}, Target: v1alpha1.Location{Volume: "pvc-" + data0, Disk: v1alpha1.Disk{DiskID: w.disks[0].ID}},
		}}
		w.Moves = []v1alpha1.VolumeMove{*move}
	}
}

func TestEachSafetyAloneRefusesAnAdoption(t *testing.T) {
	runDamages(t, lostClaim, func(w *world) error {
		_, err := plan.Adopt(w.state(), shop, data0, cloud.DiskID{})
		return err
	}, []damage{
		{"claim is not Lost", "not Lost", func(w *world) { w.Claims[0].Status.Phase = corev1.ClaimPending }},
		{"volume exists", "exists", func(w *world) { w.Volumes = newWorld(1).Volumes }},
		{"two disks fit", "--disk", addTwin},
		{"a zone did not answer", "could not be listed", func(w *world) { w.unreachable = []string{"zones/" + zoneC} }},
		{"disk is another cluster's", "no disk", func(w *world) { w.disks[0].Tags.ClusterID = "other" }},
		{"disk is another namespace's", "no disk", func(w *world) { w.disks[0].Tags.ClaimNamespace = "other" }},
		{"disk has a volume", "belongs to volume second", (*world).shareDisk},
		{"disk is used outside the cluster", "no node of this cluster", func(w *world) { w.disks[0].Users = []cloud.InstanceID{{Name: "vm"}} }},
		{"disk has failed", "FAILED", func(w *world) { w.disks[0].Status = cloud.StatusFailed }},
		{"disk is held by a move", "held by move", func(w *world) {
			w.Moves = []v1alpha1.VolumeMove{{Status: v1alpha1.VolumeMoveStatus{Volumes: []v1alpha1.MovedVolume{{Source: v1alpha1.Location{Disk: v1alpha1.Disk{DiskID: w.disks[0].ID}}}}}}}
		}},
		{"disk is the one that a move left the claim on", "", movedTo(v1alpha1.Moved, shop)},
		{"that move is going back", "held by move", movedTo(v1alpha1.Reverting, shop)},
		{"that move is another namespace's", "held by move", movedTo(v1alpha1.Moved, "other")},
		{"the twin is another cluster's", "", func(w *world) { addTwin(w); w.disks[1].Tags.ClusterID = "other" }},
	})
}

func TestANamedDiskIsAdoptedWithAWarningAndNeverFormatted(t *testing.T) {
	w := lostClaim()
	addTwin(w)
	w.disks[1].Tags.ClusterID, w.disks[1].Zones = "before-the-restore", []string{zoneB}
	a, err := plan.Adopt(w.state(), shop, data0, w.disks[1].ID)
	if err != nil {
		t.Fatal(err)
	}
	spec := a.Volume.Spec
	if len(a.Doubts) != 1 || a.Volume.Name != "pvc-"+data0 || spec.ClaimRef.UID != data0 || spec.CSI.VolumeHandle != w.disks[1].ID.String() ||
		spec.CSI.VolumeAttributes["has-content"] != "true" || spec.PersistentVolumeReclaimPolicy != corev1.PersistentVolumeReclaimRetain ||
		spec.NodeAffinity.Required.NodeSelectorTerms[0].MatchExpressions[0].Values[0] != zoneB {
		t.Errorf("got %q and %v", a.Doubts, a.Volume)
	}
}
