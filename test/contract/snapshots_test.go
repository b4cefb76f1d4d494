//go:build linux

package contract

import (
	"encoding/binary"
	"os"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"

	"github.com/platter-csi/platter/test/kubelet"
)

// store returns once the disk has acknowledged the number.
func (v *volume) store(number uint64) error {
	device, err := os.OpenFile(v.Target(pod), os.O_WRONLY|os.O_SYNC, 0)
	if err != nil {
		return err
	}
	defer device.Close()
	return binary.Write(device, binary.BigEndian, number)
}

func (v *volume) load(t *testing.T) (number uint64) {
	device, err := os.Open(v.Target(pod))
	must(t, err)
	defer device.Close()
	must(t, binary.Read(device, binary.BigEndian, &number))
	return number
}

func TestContractInstantSnapshotFixesItsMomentAndOutlivesItsDisk(t *testing.T) {
	r := newRig(t)
	source := r.volume(r.request(10))
	must(t, source.store(1))
	request := &csi.CreateSnapshotRequest{
		Name: r.scratchName(), SourceVolumeId: source.Handle, Parameters: map[string]string{"snapshot-type": "instant"},
	}
	cut, err := retry(r.CreateSnapshot, request)
	must(t, err)
	cleanUp(t, r.DeleteSnapshot, &csi.DeleteSnapshotRequest{SnapshotId: cut.GetSnapshot().GetSnapshotId()})
	must(t, source.store(2)) // while it is being uploaded
	ready, err := retry(r.CreateSnapshot, request, func(reply *csi.CreateSnapshotResponse) bool {
		return reply.GetSnapshot().GetReadyToUse()
	})
	must(t, err)

	if got := r.restore(ready.GetSnapshot()).load(t); got != 1 {
		t.Errorf("the restore from the instant snapshot holds write %d, want 1", got)
	}
	r.remove(source)
	if got := r.restore(ready.GetSnapshot()).load(t); got != 1 {
		t.Errorf("the restore from the uploaded copy holds write %d, want 1", got)
	}
}

// A writer stores each number in the log and then in the data, as a database would, while both are cut.
func TestContractGroupSnapshotKeepsTheOrderOfWrites(t *testing.T) {
	r := newRig(t)
	log, data := r.volume(r.request(10)), r.volume(r.request(10))
	var acknowledged atomic.Uint64
	var stopped atomic.Bool
	var writer sync.WaitGroup
	writer.Go(func() {
		for n := uint64(1); !stopped.Load(); n++ {
			for _, v := range []*volume{log, data} {
				if err := v.store(n); err != nil {
					t.Error(err)
					return
				}
			}
			acknowledged.Store(n)
		}
	})
	stop := func() { stopped.Store(true); writer.Wait() }
	defer stop()
	kubelet.Eventually(t, "the writer to start", func() bool { return acknowledged.Load() >= 10 })
	if emulated {
		stop() // the emulator copies one disk after the other, and cannot hold up a guest's writes
	}

	before := acknowledged.Load()
	request := &csi.CreateVolumeGroupSnapshotRequest{
		Name: r.scratchName()[:50], SourceVolumeIds: []string{log.Handle, data.Handle},
	}
	cut, err := retry(r.CreateVolumeGroupSnapshot, request)
	must(t, err)
	after := acknowledged.Load() + 1
	deletion := &csi.DeleteVolumeGroupSnapshotRequest{GroupSnapshotId: cut.GetGroupSnapshot().GetGroupSnapshotId()}
	for _, member := range cut.GetGroupSnapshot().GetSnapshots() {
		deletion.SnapshotIds = append(deletion.SnapshotIds, member.GetSnapshotId())
	}
	cleanUp(t, r.DeleteVolumeGroupSnapshot, deletion)
	stop()
	must(t, log.store(after+1000))
	must(t, data.store(after+1000))
	ready, err := retry(r.CreateVolumeGroupSnapshot, request, func(reply *csi.CreateVolumeGroupSnapshotResponse) bool {
		return reply.GetGroupSnapshot().GetReadyToUse()
	})
	must(t, err)

	found := map[string]uint64{}
	for _, member := range ready.GetGroupSnapshot().GetSnapshots() {
		found[member.GetSourceVolumeId()] = r.restore(member).load(t)
	}
	inLog, inData := found[log.Handle], found[data.Handle]
	if inData < before || inLog > after || inData > inLog || inData+1 < inLog {
		t.Errorf("the log holds write %d and the data %d; want the same moment, from write %d to %d",
			inLog, inData, before, after)
	}
}
