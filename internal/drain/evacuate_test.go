package drain_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/platter-csi/platter/internal/drain"
	"github.com/platter-csi/platter/internal/operator/operatortest"
)

func TestEvacuationTakesStrandedPodsFirstAndLeavesOtherZonesAlone(t *testing.T) {
	w := operatortest.NewWorld(4)
	w.Strand(2)
	w.Strand(3)
	w.Volumes[3].Spec.CSI.VolumeHandle = strings.Replace(w.Volumes[3].Spec.CSI.VolumeHandle, operatortest.ZoneA, operatortest.ZoneC, 1)
	var got []string
	for _, o := range drain.Evacuation(w.State(), "", operatortest.ZoneA) {
		got = append(got, o.Pod+" "+o.Moves[0].ToZone)
	}
	if want := []string{"db-2 " + operatortest.ZoneB, "db-0 " + operatortest.ZoneB, "db-1 " + operatortest.ZoneB}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}
