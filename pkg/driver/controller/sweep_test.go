package controller_test

import (
	"fmt"
	"log/slog"
	"net/http"
	"path"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"

	"github.com/platter-csi/platter/pkg/cloud"
	"github.com/platter-csi/platter/pkg/driver/controller"
	"github.com/platter-csi/platter/pkg/driver/controller/sweep"
	"github.com/platter-csi/platter/pkg/emulator"
)

// severalSweeps is long enough for the grace period of an abandoned disk.
const severalSweeps = 90 * time.Minute

// sweeping restarts the controller in a cluster, with the sweep on.
func (r *rig) sweeping(letters string) *apiServer {
	a := r.apiServer()
	for _, letter := range strings.Fields(letters) {
		a.addNode("node-"+letter, letter)
	}
	a.put(claims, "data", `{}`)
	r.restartSweeping(a)
	return a
}

func (r *rig) restartSweeping(a *apiServer) {
	kubernetes := must(a.connect())(r)
	r.ok(kubernetes.RecordDeletedVolumes())
	client := r.cloudClient()
	sweeper := sweep.New(client, kubernetes, sweep.Config{
		ClusterID: clusterID, DriverName: cloud.DefaultDriverName, Interval: sweep.DefaultInterval,
		Log: slog.New(slog.DiscardHandler),
	})
	r.restartWith(client, controller.Config{Cluster: kubernetes, Sweeper: sweeper})
	go sweeper.Run(r.Context())
}

func (a *apiServer) addVolume(name, handle, policy string) {
	a.put(volumes, name, `{"spec": {"csi": {"driver": %q, "volumeHandle": %q}, "persistentVolumeReclaimPolicy": %q}}`,
		cloud.DefaultDriverName, handle, policy)
}

func (a *apiServer) retainingClaim(name string) {
	a.put(classes, "kept", `{"reclaimPolicy": "Retain"}`)
	a.put(claims, name, `{"spec": {"storageClassName": "kept"}}`)
}

// zonesWithDisk returns the letters of the zones that have a disk named pvc-1.
func (r *rig) zonesWithDisk() string {
	var letters []string
	for _, disk := range r.cloud.Disks() {
		if disk.Name == "pvc-1" {
			letters = append(letters, strings.TrimPrefix(path.Base(disk.Zone), region+"-"))
		}
	}
	slices.Sort(letters)
	return strings.Join(letters, " ")
}

// twoDisks leaves the PVC with a disk in zone b, and with a later one in zone a, which it returns.
func (r *rig) twoDisks(options ...option) *csi.Volume {
	r.create("pvc-1", append(options, claim("data"), offered("b"))...)
	r.cloud.SetLocation(zone("b"), emulator.Hanging)
	second := r.create("pvc-1", append(options, claim("data"), offered("a b"))...)
	r.cloud.SetLocation(zone("b"), emulator.Up)
	r.equal(r.zonesWithDisk(), "a b")
	return second
}

func TestSweepLeavesAClaimOnlyTheDiskOfItsPV(t *testing.T) {
	scenarios(t, map[string]func(*rig, *apiServer) option{
		"blank":    func(*rig, *apiServer) option { return class() },
		"restored": func(r *rig, _ *apiServer) option { return restoring(r.snapshot("backup", r.create("source"))) },
		"of a Retain class": func(_ *rig, a *apiServer) option {
			a.retainingClaim("data")
			return class()
		},
	}, func(r *rig, arrange func(*rig, *apiServer) option) {
		a := r.sweeping("a b")
		second := r.twoDisks(arrange(r, a))
		r.wait(severalSweeps)
		r.equal(r.zonesWithDisk(), "a b") // either may yet be the one

		a.addVolume("pvc-1", second.GetVolumeId(), "Delete")
		r.wait(severalSweeps)
		r.equal(r.zonesWithDisk(), "a")
	})
}

func TestSweepComesSoonAfterAnOutage(t *testing.T) {
	scenario(t, func(r *rig) {
		r.sweeping("a b").addVolume("pvc-1", r.twoDisks().GetVolumeId(), "Delete")
		r.wait(40 * time.Second)
		r.equal(r.zonesWithDisk(), "a")
	})
}

func TestDiskInAZoneThatLostItsNodesIsReplacedAndSwept(t *testing.T) {
	scenario(t, func(r *rig) {
		a := r.sweeping("a")
		r.create("pvc-1", claim("data"), offered("b"))
		r.restartSweeping(a)
		a.addVolume("pvc-1", r.create("pvc-1", claim("data"), offered("a")).GetVolumeId(), "Delete")
		r.wait(severalSweeps)
		r.equal(r.zonesWithDisk(), "a")
	})
}

func TestSweepSparesASecondDiskThatMayBeWanted(t *testing.T) {
	const spare = "projects/sandbox/zones/us-central1-b/disks/pvc-1"
	scenarios(t, map[string]func(r *rig, a *apiServer, used string){
		"once attached": func(r *rig, _ *apiServer, _ string) {
			r.ok(r.cloud.AttachDisk(spare, r.node("vm", "b", ""), "data"))
			r.ok(r.cloud.DetachDisk(spare))
		},
		"named by another PV": func(_ *rig, a *apiServer, _ string) { a.addVolume("static", spare, "Delete") },
		"named by an in-tree PV without a zone": func(_ *rig, a *apiServer, _ string) {
			a.put(volumes, "static", `{"spec": {"gcePersistentDisk": {"pdName": "pvc-1"}}}`)
		},
		"named by a PV that the cache lacks": func(_ *rig, a *apiServer, _ string) {
			a.addVolume("static", spare, "Delete")
			a.locked(func() { a.announce(event{volumes, "DELETED", a.objects[volumes+"/static"]}) })
		},
		"the PVs cannot be read": func(_ *rig, a *apiServer, _ string) {
			a.locked(func() { a.refuse["GET "+volumes] = http.StatusServiceUnavailable })
		},
		"the only good copy": func(r *rig, _ *apiServer, used string) { r.ok(r.cloud.SetDiskStatus(used, "FAILED")) },
	}, func(r *rig, arrange func(*rig, *apiServer, string)) {
		a := r.sweeping("a b")
		used := r.twoDisks(restoring(r.snapshot("backup", r.create("source")))).GetVolumeId()
		arrange(r, a, used)
		a.addVolume("pvc-1", used, "Delete")
		r.wait(severalSweeps)
		r.equal(r.zonesWithDisk(), "a b")
	})
}

func TestSweepDeletesTheEmptyDiskOfADeletedClaimAfterAnHour(t *testing.T) {
	scenario(t, func(r *rig) {
		a := r.sweeping("a")
		a.retainingClaim("of-another-class")
		r.create("pvc-1", claim("data"))
		r.wait(3 * time.Hour)
		// A StatefulSet's next PVC has the same name, and another PV.
		a.put(claims, "data", `{"spec": {"volumeName": "pvc-2"}}`)
		r.wait(59 * time.Minute)
		r.equal(r.zonesWithDisk(), "a")
		r.wait(15 * time.Minute)
		r.equal(r.zonesWithDisk(), "")
	})
}

func TestSweepSparesADiskWithoutAPVThatIsNotProvablyAbandoned(t *testing.T) {
	seeded := func(edit func(*cloud.Tags)) func(*rig, *apiServer) {
		return func(r *rig, _ *apiServer) {
			tags := cloud.Tags{
				ClaimName: "data", ClaimNamespace: "shop", VolumeName: "pvc-1",
				CreatedBy: cloud.DefaultDriverName, ClusterID: clusterID, CreatedAs: "blank",
			}
			edit(&tags)
			r.seed(emulator.DiskSpec{Name: "pvc-1", Description: tags.Description()})
		}
	}
	scenarios(t, map[string]func(*rig, *apiServer){
		"of another cluster":       seeded(func(tags *cloud.Tags) { tags.ClusterID = "theirs" }),
		"of another installation":  seeded(func(tags *cloud.Tags) { tags.CreatedBy = "other.csi" }),
		"not made by CreateVolume": seeded(func(tags *cloud.Tags) { tags.CreatedAs = "" }),
		"made for no PVC":          func(r *rig, _ *apiServer) { r.create("pvc-1") },
		"restored": func(r *rig, _ *apiServer) {
			r.create("pvc-1", claim("data"), restoring(r.snapshot("backup", r.create("source"))))
		},
		"once attached": func(r *rig, _ *apiServer) {
			volume, node := r.create("pvc-1", claim("data")), r.node("vm", "a", "")
			r.ok(r.publish(volume, node))
			r.ok(r.unpublish(volume, node))
		},
		"retained by a PV that no sweep saw": func(r *rig, a *apiServer) {
			a.addVolume("pvc-1", r.create("pvc-1", claim("data")).GetVolumeId(), "Retain")
			a.delete(volumes, "pvc-1")
			r.wait(10 * time.Minute)
			r.restartSweeping(a)
		},
		"retained by a PV that went while the controller was down": func(r *rig, a *apiServer) {
			a.addVolume("pvc-1", r.create("pvc-1", claim("data")).GetVolumeId(), "Retain")
			r.wait(10 * time.Minute)
			r.stop()
			a.delete(volumes, "pvc-1")
			r.restartSweeping(a)
		},
		"of a Retain class, whose PV came and went while the controller was down": func(r *rig, a *apiServer) {
			a.retainingClaim("data")
			volume := r.create("pvc-1", claim("data"))
			r.stop()
			a.addVolume("pvc-1", volume.GetVolumeId(), "Retain")
			a.delete(volumes, "pvc-1")
			r.restartSweeping(a)
		},
		"its PVC cannot be read": func(r *rig, a *apiServer) {
			r.create("pvc-1", claim("data"))
			a.locked(func() { a.refuse["GET "+claims+"/data"] = http.StatusForbidden })
		},
	}, func(r *rig, arrange func(*rig, *apiServer)) {
		a := r.sweeping("a")
		arrange(r, a)
		a.delete(claims, "data")
		r.wait(severalSweeps)
		r.equal(r.zonesWithDisk(), "a")
	})
}

func TestClustersFromOneEtcdBackupSpareEachOthersDisks(t *testing.T) {
	scenario(t, func(r *rig) {
		r.sweeping("a").delete(claims, "data")
		defer r.stop()
		r.stop = func() {} // the first cluster's controller runs on
		twin := r.sweeping("a")
		twin.addVolume("pvc-1", r.create("pvc-1", claim("data")).GetVolumeId(), "Delete")
		r.create("pvc-2", claim("deleted-while-pending"))
		r.wait(severalSweeps)
		r.equal(r.zonesWithDisk(), "a")
		r.equal(len(r.cloud.Disks()), 1)
	})
}

func TestInstantSnapshotWithoutAnUploadStaysAsLongAsItsContent(t *testing.T) {
	scenario(t, func(r *rig) {
		a, volume := r.sweeping("a"), r.create("source")
		cut := func(name string) (time.Time, error) {
			reply, err := r.trySnapshot(name, volume.GetVolumeId(),
				values{"snapshot-type": "instant", "csi.storage.k8s.io/volumesnapshotcontent/name": name})
			return reply.GetCreationTime().AsTime(), err
		}
		withoutUpload := func(name string) time.Time {
			a.put(snapshotContents, name, `{}`)
			r.cloud.FailNext("snapshots.insert", 1, emulator.Fault{LeaveFailed: true})
			first := must(cut(name))(r)
			r.wait(time.Hour)
			r.cloud.FailNext("snapshots.insert", 1, emulator.Fault{Refuse: emulator.ErrForbidden})
			r.fails(errorOf(cut(name)), codes.PermissionDenied)
			return first
		}
		first := withoutUpload("wanted")
		r.wait(time.Hour)
		for i := range 6 {
			must(cut(fmt.Sprint("later-", i)))(r)
			r.wait(5 * time.Hour)
		}
		withoutUpload("deleted")
		r.wait(severalSweeps)
		instants := len(r.cloud.InstantSnapshots())
		a.delete(snapshotContents, "deleted")
		r.wait(severalSweeps)
		r.equal(len(r.cloud.InstantSnapshots()), instants-1)
		r.equal(must(cut("wanted"))(r), first)
	})
}

func TestSweepDeletesAFailedSnapshotOnceItsContentIsGone(t *testing.T) {
	scenario(t, func(r *rig) {
		a, volume := r.sweeping("a"), r.create("source")
		take := func(name string) {
			content := values{"csi.storage.k8s.io/volumesnapshotcontent/name": name}
			must(r.trySnapshot(name, volume.GetVolumeId(), content))(r)
		}
		r.cloud.FailNext("snapshots.insert", 1, emulator.Fault{LeaveFailed: true})
		take("failed")
		take("good")
		a.put(snapshotContents, "failed", `{}`)
		r.wait(severalSweeps)
		r.equal(len(r.cloud.Snapshots()), 2)
		a.delete(snapshotContents, "failed")
		r.wait(severalSweeps)
		if left := r.cloud.Snapshots(); len(left) != 1 || left[0].Name != "good" {
			r.Errorf("left are %+v", left)
		}
	})
}

func TestLargeProjectIsNotSearchedWithFiltersOnceASweepHasCountedIt(t *testing.T) {
	scenario(t, func(r *rig) {
		for i := range 10_001 {
			r.seed(emulator.DiskSpec{Name: fmt.Sprintf("foreign-%05d", i), Zone: zone("f")})
		}
		r.sweeping("a")
		r.wait(sweep.DefaultInterval + time.Minute)
		r.cloud.ResetCalls()
		first := r.create("pvc-1", claim("data"))
		r.equal(r.create("pvc-1", claim("data")).GetVolumeId(), first.GetVolumeId())
		r.equal(r.cloud.Calls()["disks.aggregatedList"], 0)
	})
}
