package recovery

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/platter-csi/platter/api/v1alpha1"
	"github.com/platter-csi/platter/pkg/emulator"
	fake "github.com/platter-csi/platter/test/fakecluster"
)

// passing has a fault end by itself, sooner or later than a move gives up.
func (w *world) passing(fault string, mend func()) bool {
	d := pick(w, 10*time.Second, time.Minute, 4*time.Minute, 20*time.Minute)
	w.note("for %s: %s", d, fault)
	w.faults.Go(func() {
		w.sleep(d)
		w.note("over: %s", fault)
		mend()
	})
	return true
}

// lasting is passing, unless the scenario lets such faults last.
func (w *world) lasting(fault string, mend func()) bool {
	if !w.Lasting {
		return w.passing(fault, mend)
	}
	w.note("for good: %s", fault)
	w.mends = append(w.mends, mend)
	return true
}

// foreseeable lasts only if no move is open, since a move that has deleted a PVC already could not have known.
func (w *world) foreseeable(fault string, mend func()) bool {
	if len(w.openMoves()) > 0 {
		return w.passing(fault, mend)
	}
	return w.lasting(fault, mend)
}

func (w *world) lowerResourceQuota() bool {
	w.serial++
	quota := &corev1.ResourceQuota{ObjectMeta: fake.Meta(fmt.Sprint("quota-", w.serial))}
	quota.Spec.Hard = corev1.ResourceList{corev1.ResourceRequestsStorage: resource.MustParse("1Gi")}
	w.Create(quota)
	return w.foreseeable("a ResourceQuota is below what is used", func() { w.Delete(quota) })
}

func (w *world) forbidNewPVCs() bool {
	w.SetAdmission(func(r fake.Request) error {
		if _, isPVC := r.Object.(*corev1.PersistentVolumeClaim); isPVC && r.Verb == "create" {
			return errors.New("a PVC needs the label cost-centre")
		}
		return nil
	})
	return w.foreseeable("a policy forbids new PVCs", func() { w.SetAdmission(nil) })
}

func (w *world) exhaustDiskQuota() bool {
	setLimit := func(gib int64) { w.Cloud.SetQuota(emulator.DefaultRegion, "SSD_TOTAL_GB", gib) }
	setLimit(1)
	return w.lasting("the region's disk quota is used up", func() { setLimit(math.MaxInt32) })
}

func (w *world) setZone(state emulator.LocationState) (zone string, mend func()) {
	zone = pick(w, fake.ZoneA, fake.ZoneB)
	w.Cloud.SetLocation(zone, state)
	return zone, func() { w.Cloud.SetLocation(zone, emulator.Up) }
}

func (w *world) stockOut() bool {
	zone, mend := w.setZone(emulator.StockedOut)
	return w.lasting(zone+" has no stock", mend)
}

func (w *world) zoneOutage() bool {
	zone, mend := w.setZone(pick(w, emulator.Unreachable, emulator.Hanging))
	return w.passing(zone+" does not answer", mend)
}

func (w *world) rateLimit() bool {
	w.Cloud.SetRateQuota(emulator.RateQuota{Reads: 20, Writes: 2})
	return w.passing("the API's rate limits are low", func() { w.Cloud.SetRateQuota(emulator.RateQuota{}) })
}

func (w *world) cloudErrors() bool {
	faults := []emulator.Fault{
		{Refuse: emulator.ErrBackend}, {LoseReply: true}, {ReplyError: emulator.ErrInternal},
		{FailOperation: emulator.ErrInternal}, {LeaveFailed: true}, {Slow: 2 * time.Minute}, {ReadyLate: time.Minute},
	}
	w.Cloud.SetFaults(func(emulator.Call) (fault emulator.Fault) {
		w.locked(func() {
			if i := w.chance.IntN(4 * len(faults)); i < len(faults) {
				fault = faults[i]
			}
		})
		return fault
	})
	return w.passing("a quarter of the cloud's calls go wrong", func() { w.Cloud.SetFaults(nil) })
}

// failNewDisk breaks a disk that a move has switched to, and asks for the old one to be given up meanwhile.
func (w *world) failNewDisk() bool {
	open := w.openMoves()
	i := slices.IndexFunc(open, func(m *v1alpha1.VolumeMove) bool {
		return m.Status.Phase == v1alpha1.Moved && m.Spec.Outcome == ""
	})
	if i < 0 {
		return false
	}
	volume := pick(w, open[i].Status.Volumes...)
	if w.Cloud.SetDiskStatus(volume.Target.Disk, "FAILED") != nil {
		return false
	}
	w.passing("the new disk of "+volume.Claim.Name+" is FAILED", func() {
		_ = w.Cloud.SetDiskStatus(volume.Target.Disk, "READY") // an abort may have deleted it
	})
	return w.end(open[i], v1alpha1.Finish, false)
}

func (w *world) stopNode() bool {
	node := pick(w, fake.NodeA1, fake.NodeB1)
	instance := w.Instance(node)
	if w.Cloud.StopInstance(instance) != nil {
		return false
	}
	w.SetNodeReachable(node, false)
	return w.passing(node+" is stopped", func() {
		_ = w.Cloud.StartInstance(instance) // it fails only for an instance that is gone
		w.SetNodeReachable(node, true)
	})
}

// cutOffNode leaves the node's pods writing.
func (w *world) cutOffNode() bool {
	node := pick(w, fake.NodeA1, fake.NodeB1)
	w.SetNodeReachable(node, false)
	return w.passing(node+" is unreachable", func() { w.SetNodeReachable(node, true) })
}

func (w *world) apiErrors() bool {
	setShare := func(share float64) { w.locked(func() { w.apiFailures = share }) }
	setShare(0.1)
	return w.passing("a tenth of the controller's requests to Kubernetes fail", func() { setShare(0) })
}

// crash kills the controller now, or right after one of its next writes.
func (w *world) crash() bool {
	writes := w.random.IntN(12)
	w.locked(func() {
		w.writesUntilCrash = writes
		if writes == 0 && w.process != nil {
			w.process.Kill()
		}
	})
	return true
}
