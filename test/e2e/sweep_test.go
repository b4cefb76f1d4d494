//go:build e2e

package e2e

import (
	"path"
	"sync"
	"testing"

	"github.com/platter-csi/platter/pkg/emulator"
	"github.com/platter-csi/platter/test/e2e/cluster"
)

func TestClaimWhoseZoneDiesDuringItsCreateEndsWithOneDisk(t *testing.T) {
	s := alone(t)
	var mu sync.Mutex
	var dead string
	// The first insert takes effect, and its zone goes down before the driver has heard of that.
	c.Cloud.SetFaults(func(call emulator.Call) emulator.Fault {
		mu.Lock()
		defer mu.Unlock()
		switch zone := path.Base(path.Dir(call.Path)); {
		case call.Method != "disks.insert":
		case dead == "":
			dead = zone
			return emulator.Fault{LoseReply: true}
		case zone == dead:
			c.Cloud.SetLocation(dead, emulator.Unreachable)
		}
		return emulator.Fault{}
	})
	mend := func() {
		c.Cloud.SetFaults(nil)
		c.Cloud.SetLocation(cluster.ZoneA, emulator.Up)
		c.Cloud.SetLocation(cluster.ZoneB, emulator.Up)
	}
	t.Cleanup(mend)

	s.Create(immediate(s.class(nil)), s.claim("data", "1Gi"))
	handle := s.AwaitBound("data").Spec.CSI.VolumeHandle
	check(t, "disks during the outage", len(s.disks()), 2)

	mend()
	cluster.Await(t, "the sweep", func() error { return cluster.Unless(len(s.disks()) == 1, "there are two disks") })
	check(t, "the disk that is left", s.disks()[0].Path(), handle)
}
