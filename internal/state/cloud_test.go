package state_test

import (
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/platter-csi/platter/internal/state"
	"github.com/platter-csi/platter/internal/state/statetest"
)

func TestProjects(t *testing.T) {
	w := statetest.NewWorld("a1")
	w.Claim("data", statetest.ZoneA).Volume.Spec.CSI.VolumeHandle = "projects/shared/zones/us-central1-a/disks/d"
	check := func(given string, want ...string) {
		t.Helper()
		s := w.State()
		if got, err := state.Projects(s.Nodes, s.Volumes, given); !cmp.Equal(got, want) || (err != nil) != (want == nil) {
			t.Errorf("got %q and error %v, want %q", got, err, want)
		}
	}
	check("", statetest.Project, "shared")
	// Taken as the driver's, a wrong project would make every in-tree disk look gone.
	check("mistaken", statetest.Project, "mistaken", "shared")
	w.Node("a1").Spec.ProviderID = ""
	check("", "shared")
	w.Claim("other", statetest.ZoneA)
	check("")
	check("shared", "shared", statetest.Project)
	w.Node("a1").Annotations = map[string]string{
		"csi.volume.kubernetes.io/nodeid": `{"pd.csi.storage.gke.io":"projects/shared/zones/us-central1-a/instances/a1"}`,
	}
	check("", "shared", statetest.Project)
}
