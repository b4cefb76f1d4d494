package grow_test

import (
	"encoding/json"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/platter-csi/platter/internal/growth"
	"github.com/platter-csi/platter/internal/operator/grow"
	"github.com/platter-csi/platter/pkg/driver"
	"github.com/platter-csi/platter/test/fakecluster"
)

func TestRequestIsRaisedWithinSecondsOfTheThresholdAndNotBefore(t *testing.T) {
	run(t, func(r *rig) {
		r.startPod(growTo("1Ti", class("pd-ssd")))
		r.fill("data", 79)
		time.Sleep(20 * time.Minute)
		if got := r.requestGiB("data"); got != 10 {
			r.t.Fatalf("below the threshold it grew to %d GiB", got)
		}
		r.fill("data", 81)
		time.Sleep(3 * time.Second)
		if got := r.requestGiB("data"); got != 13 {
			r.t.Fatalf("the request is %d GiB", got)
		}
		time.Sleep(20 * time.Minute)
		want := []string{"data: Raised the request from 10Gi to 13Gi, because 81% of its space is in use"}
		if got := r.notes("Growing"); !slices.Equal(got, want) || r.diskGiB("data") != 13 {
			r.t.Errorf("the disk has %d GiB, after %q", r.diskGiB("data"), got)
		}
	})
}

func TestNothingGrowsWithoutACeiling(t *testing.T) {
	run(t, func(r *rig) {
		thresholdOnly := class("pd-ssd")
		thresholdOnly.Annotations = map[string]string{growth.ThresholdAnnotation: "50%"}
		r.startPod(thresholdOnly)
		r.fill("data", 99)
		time.Sleep(5 * time.Minute)
		if got := r.requestGiB("data"); got != 10 || len(r.Events()) > 0 {
			r.t.Errorf("it has %d GiB, and the events %v", got, r.Events())
		}
	})
}

func TestVolumeThatRunsOutOfInodesGrows(t *testing.T) {
	run(t, func(r *rig) {
		r.startPod(growTo("1Ti", class("pd-ssd")))
		time.Sleep(time.Minute)
		r.set("data", content{bytes: gib, inodes: 10 * gib / bytesPerInode * 85 / 100})
		r.awaitDiskGiB(15, "data")
		if notes := r.notes("Growing"); len(notes) != 1 || !strings.Contains(notes[0], "85% of its inodes") {
			r.t.Errorf("got %q", notes)
		}
	})
}

// The emulator limits resizes as Google does. The controller restarts, so it must keep its count on the PVC.
func TestFastWriterNeverFindsItsDiskFull(t *testing.T) {
	for diskType, duration := range map[string]time.Duration{
		"pd-ssd": 30 * time.Minute, "hyperdisk-balanced": 5 * time.Hour,
	} {
		t.Run(diskType, func(t *testing.T) {
			run(t, func(r *rig) {
				r.startPod(growTo("60Ti", class(diskType)))
				r.write("data", 10*gib/100, 3*time.Minute)
				r.restartController()
				r.write("data", 10*gib/100, duration)
				if written := r.content("data").bytes / gib; r.diskGiB("data") > 2*written {
					r.t.Errorf("%d GiB of data took a disk of %d GiB", written, r.diskGiB("data"))
				}
			})
		})
	}
}

func TestRequestDoesNotCreepWhileAResizeIsPending(t *testing.T) {
	run(t, func(r *rig) {
		r.startPod(growTo("1Ti", class("hyperdisk-balanced")))
		pvc := r.pvc("data")
		for _, size := range []string{"11Gi", "12Gi"} { // by hand, which uses up the cloud's two resizes
			r.Update(pvc, func() { pvc.Spec.Resources.Requests[corev1.ResourceStorage] = resource.MustParse(size) })
			time.Sleep(time.Minute)
		}
		r.fill("data", 81)
		time.Sleep(time.Minute)
		first := r.requestGiB("data")
		r.fill("data", 99)
		time.Sleep(time.Hour)
		if got := r.requestGiB("data"); first <= 12 || got != first || r.diskGiB("data") != 12 {
			r.t.Errorf("the request went from %d to %d GiB, with a disk of %d", first, got, r.diskGiB("data"))
		}
	})
}

func TestReplicasGrowTogetherAndANewOneCatchesUp(t *testing.T) {
	run(t, func(r *rig) {
		set := growTo("1Ti", fakecluster.StatefulSet("db", "class", 3, "data", "wal"))
		r.Create(class("pd-ssd"), set, fakecluster.StatefulSet("db-2", "class", 1, "data"))
		r.AwaitReady("db-0", "db-1", "db-2", "db-2-0")
		r.Update(set, func() { set.Spec.Replicas = new(int32(2)) })
		r.fill("data-db-1", 81)
		r.Await(time.Minute, func() error { return fakecluster.Unless(r.requestGiB("data-db-1") > 10, "no growth") })
		size := r.requestGiB("data-db-1")
		r.awaitDiskGiB(size, "data-db-0", "data-db-1")
		r.awaitDiskGiB(10, "data-db-2", "wal-db-0", "wal-db-1", "data-db-2-0")

		r.Update(set, func() { set.Spec.Replicas = new(int32(4)) })
		r.AwaitReady("db-2", "db-3")
		r.awaitDiskGiB(size, "data-db-2", "data-db-3")
		r.WantNoLoss()
	})
}

func TestCeilingIsNeverPassedAndIsReported(t *testing.T) {
	run(t, func(r *rig) {
		capped := growTo("12500Mi", class("pd-ssd"))
		r.startPod(capped)
		r.fill("data", 90)
		r.awaitDiskGiB(12, "data")
		r.wantUnblocked()
		r.fill("data", 90)
		r.wantBlocked("data", growth.AtCeiling, "ceiling of 12Gi")

		r.Update(capped, func() { growTo("14Gi", capped) })
		r.awaitDiskGiB(14, "data")
		r.wantUnblocked()
	})
}

func TestWhatIsLeftOfAQuotaGoesToTheReplicaThatNeedsIt(t *testing.T) {
	run(t, func(r *rig) {
		quota := &corev1.ResourceQuota{ObjectMeta: fakecluster.Meta("storage")}
		quota.Spec.Hard = corev1.ResourceList{corev1.ResourceRequestsStorage: resource.MustParse("22Gi")}
		r.Create(quota, class("pd-ssd"), growTo("1Ti", fakecluster.StatefulSet("db", "class", 2, "data")))
		r.AwaitReady("db-0", "db-1")
		r.fill("data-db-1", 85)
		r.awaitDiskGiB(12, "data-db-1")
		before := r.requests.Load()
		r.wantBlocked("data-db-0", growth.Refused, "exceeded quota: storage")
		if n := r.requests.Load() - before; n > 7 {
			r.t.Errorf("a refusal was tried %d times in three minutes", n)
		}

		r.Update(quota, func() { quota.Spec.Hard[corev1.ResourceRequestsStorage] = resource.MustParse("1Ti") })
		r.awaitDiskGiB(12, "data-db-0")
		r.wantUnblocked()
	})
}

func TestEveryOtherObstacleIsReported(t *testing.T) {
	for reason, c := range map[growth.Reason]struct {
		cause func(*rig)
		says  string
	}{
		growth.NotExpandable: {func(r *rig) {
			fixed := class("pd-ssd")
			r.Update(fixed, func() { fixed.AllowVolumeExpansion = nil })
		}, "allowVolumeExpansion"},
		growth.InvalidAnnotation: {func(r *rig) {
			pvc := r.pvc("data")
			r.Update(pvc, func() { pvc.Annotations[growth.CeilingAnnotation] = "lots" })
		}, `"lots"`},
		growth.NodeUnreachable: {func(r *rig) { r.nodesDown.Store(true) }, "connection refused"},
		growth.Filesystem: {func(r *rig) {
			r.set("data", content{bytes: 9 * gib, cannotGrow: "it is mounted read-only"})
		}, "read-only"},
	} {
		t.Run(string(reason), func(t *testing.T) {
			run(t, func(r *rig) {
				r.startPod(growTo("1Ti", class("pd-ssd")))
				c.cause(r)
				time.Sleep(time.Second)
				r.set("data", content{bytes: 9 * gib, cannotGrow: r.content("data").cannotGrow})
				r.wantBlocked("data", reason, c.says)
				if got := r.requestGiB("data"); got != 10 {
					r.t.Errorf("it grew to %d GiB", got)
				}
			})
		})
	}
}

func TestWatchingCostsTheAPIServerNothing(t *testing.T) {
	run(t, func(r *rig) {
		r.Create(growTo("1Ti", class("pd-ssd")), fakecluster.StatefulSet("db", "class", 3, "data", "wal"))
		r.AwaitReady("db-0", "db-1", "db-2")
		time.Sleep(5 * time.Minute)
		if n := r.requests.Load(); n != 0 {
			r.t.Errorf("watching took %d requests", n)
		}
		r.fill("wal-db-0", 90)
		time.Sleep(5 * time.Minute)
		if n := r.requests.Load(); n != 3 {
			r.t.Errorf("growing three PVCs took %d requests", n)
		}
	})
}

func TestUsageIsReadFromTheNodesOwnAddress(t *testing.T) {
	want := []driver.VolumeUsage{{DeviceName: "disk", DiskBytes: gib, Bytes: driver.Usage{Used: 1, Available: 2}}}
	mux := http.NewServeMux()
	plugin := httptest.NewServer(mux)
	defer plugin.Close()
	read := grow.NodePlugins(plugin.Listener.Addr().(*net.TCPAddr).Port)
	node := &corev1.Node{Status: corev1.NodeStatus{Addresses: []corev1.NodeAddress{
		{Type: corev1.NodeHostName, Address: "node"}, {Type: corev1.NodeInternalIP, Address: "127.0.0.1"},
	}}}
	if _, err := read(t.Context(), node); err == nil || !strings.Contains(err.Error(), "404") {
		t.Errorf("another program on the port gave %v", err)
	}
	mux.HandleFunc(driver.UsagePath, func(w http.ResponseWriter, _ *http.Request) { _ = json.NewEncoder(w).Encode(want) })
	if got, err := read(t.Context(), node); err != nil || !slices.Equal(got, want) {
		t.Errorf("got %v, %v", got, err)
	}
}

func TestResizeByHandCountsAgainstAHyperdisksAllowance(t *testing.T) {
	run(t, func(r *rig) {
		r.startPod(growTo("1Ti", class("hyperdisk-balanced")))
		pvc := r.pvc("data")
		r.Update(pvc, func() { pvc.Spec.Resources.Requests[corev1.ResourceStorage] = resource.MustParse("11Gi") })
		r.awaitDiskGiB(11, "data")
		// One resize is left for the next four hours, so a step that lasts for minutes would end in ENOSPC.
		r.fill("data", 75)
		r.write("data", 5<<20, 40*time.Minute)
	})
}
