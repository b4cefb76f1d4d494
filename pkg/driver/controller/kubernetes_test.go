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
	"github.com/prometheus/client_golang/prometheus"
	"google.golang.org/grpc/codes"

	"github.com/platter-csi/platter/pkg/cloud"
	"github.com/platter-csi/platter/pkg/driver/controller"
	"github.com/platter-csi/platter/pkg/emulator"
)

// inCluster restarts the controller in a cluster with one node, node-LETTER, in each of the zones.
func (r *rig) inCluster(letters string, config controller.Config) *apiServer {
	a := r.apiServer()
	for _, letter := range strings.Fields(letters) {
		a.addNode("node-"+letter, letter)
	}
	config.Cluster = must(a.connect())(r)
	r.restart(config)
	return a
}

func (a *apiServer) addNode(name, letter string) {
	a.put(nodes, name, `{"metadata": {"labels": {"topology.kubernetes.io/zone": %q}}}`, zone(letter))
}

func (a *apiServer) register(node, uid, driverName, nodeID string) {
	a.put(csiNodes, node, `{"metadata": {"ownerReferences": [{"kind": "Node", "uid": %q}]}, "spec": {"drivers": `+
		`[{"name": %q, "nodeID": %q}]}}`, uid, driverName, nodeID)
}

func TestPlacementInACluster(t *testing.T) {
	type placed struct {
		nodes, selected string
		options         []option
		want            string
		claimReads      int
	}
	// Among a, b and c, the claim's name gives b.
	scenarios(t, map[string]placed{
		"hash and preference agree":      {"a b c", "", []option{offered("b c a")}, "b", 0},
		"the scheduler's choice":         {"a b c", "node-c", []option{offered("c a b")}, "c", 1},
		"a rotation is not a choice":     {"a b c f", "", []option{class("zones", abc), offered("c f a b")}, "b", 1},
		"zone without nodes":             {"a c", "", []option{offered("b c a")}, "a", 1},
		"no allowed zone has nodes":      {"f", "", []option{offered("b c a")}, "b", 0},
		"no topology":                    {"c", "", []option{offered("")}, "c", 1},
		"no topology, but a chosen node": {"a b c", "node-a", []option{offered("")}, "a", 1},
		"regional, immediate":            {"a b c", "", []option{regional, offered("b c a")}, "a c", 1},
		"regional, chosen node":          {"a b c f", "node-f", []option{regional, offered("f a b c")}, "b f", 1},
		"regional, nodes in one zone":    {"a", "", []option{regional, offered("b a")}, "a b", 0},
	}, func(r *rig, c placed) {
		a := r.inCluster(c.nodes, controller.Config{})
		a.put(claims, "data-web-1", `{"metadata": {"annotations": {"volume.kubernetes.io/selected-node": %q}}}`, c.selected)
		r.equal(zonesOf(r.create("data", append(c.options, claim("data-web-1"))...)), c.want)
		a.locked(func() { r.equal(a.requests["GET "+claims+"/data-web-1"], c.claimReads) })
	})
}

func TestSelectedNodeOutsideTheClassIsNeverOverridden(t *testing.T) {
	scenario(t, func(r *rig) {
		a := r.inCluster("a b f", controller.Config{})
		a.put(claims, "data", `{"metadata": {"annotations": {"volume.kubernetes.io/selected-node": "node-f"}}}`)
		options := []option{claim("data"), class("allowed-zones", abc), offered("f a b")}
		r.fails(r.tryCreate("data", options...), codes.ResourceExhausted, zone("f"), zone("a"))
		a.locked(func() { a.refuse["GET "+claims+"/data"] = http.StatusForbidden })
		r.fails(r.tryCreate("data", options...), codes.Unavailable, "shop/data", "Forbidden")
		r.equal(len(r.cloud.Disks()), 0)
	})
}

func TestDynamicTypeFollowsTheSelectedNodesLabels(t *testing.T) {
	scenario(t, func(r *rig) {
		a := r.inCluster("a", controller.Config{})
		a.put(nodes, "old", `{"metadata": {"labels": {"topology.gke.io/zone": %q, "disk-type.gke.io/pd-balanced": "true"}}}`,
			zone("b"))
		options := func(name, node string) []option {
			a.put(claims, name, `{"metadata": {"annotations": {"volume.kubernetes.io/selected-node": %q}}}`, node)
			return []option{claim(name), class("type", "dynamic"), offered("b a")}
		}
		r.equal(path.Base(r.disk(r.create("on-old", options("data-web-0", "old")...)).Type), "pd-balanced")
		a.locked(func() { r.equal(a.requests["GET "+claims+"/data-web-0"], 1) })
		r.equal(path.Base(r.disk(r.create("immediate", options("data-web-1", "")...)).Type), "pd-balanced")
		a.delete(nodes, "old")
		r.ok(r.tryCreate("on-old", options("data-web-0", "old")...))
		r.fails(r.tryCreate("late", options("data-web-2", "old")...), codes.ResourceExhausted, "node old has gone")
	})
}

func TestDiskTypeKeysHideNoZones(t *testing.T) {
	type mixed struct {
		allowedTopologies, selected string
		option                      option
		want                        string
	}
	// Only node-b has a disk-type label, so the provisioner offers only b. Among a and b, the claim's name gives a.
	scenarios(t, map[string]mixed{
		"regional":              {"", "node-b", regional, "a b"},
		"chosen node":           {"", "node-b", class(), "b"},
		"immediate":             {"", "", class(), "a"},
		"allowed topologies":    {"{}", "", class(), "b"},
		"pinned to such a node": {"", "", class("use-allowed-disk-topology", "true"), "b"},
	}, func(r *rig, c mixed) {
		a := r.inCluster("a", controller.Config{})
		a.put(nodes, "node-b", `{"metadata": {"labels": {"topology.gke.io/zone": %q, "disk-type.gke.io/pd-balanced": `+
			`"true"}}}`, zone("b"))
		a.put(classes, "fast", `{"allowedTopologies": [%s]}`, c.allowedTopologies)
		a.put(claims, "data-web-1", `{"metadata": {"annotations": {"volume.kubernetes.io/selected-node": %q}}, "spec": `+
			`{"storageClassName": "fast"}}`, c.selected)
		options := []option{claim("data-web-1"), c.option, offered("b"), onNodeTaking("pd-balanced")}
		r.equal(zonesOf(r.create("data", options...)), c.want)
		a.delete(claims, "data-web-1")
		r.equal(zonesOf(r.create("data", options...)), c.want)
	})
}

func TestClaimNameCannotChangeAnAPIPath(t *testing.T) {
	scenario(t, func(r *rig) {
		a := r.inCluster("a b", controller.Config{})
		r.undecided(r.tryCreate("data", claim("../secrets/key"), offered("")))
		a.locked(func() {
			for request := range a.requests {
				if strings.Contains(request, "secrets") {
					r.Errorf("the server saw %s", request)
				}
			}
		})
	})
}

func TestZonesFollowTheNodes(t *testing.T) {
	scenarios(t, map[string]bool{"streamed list": false, "paged list": true}, func(r *rig, old bool) {
		a := r.apiServer()
		a.old = old
		for i := range 150 {
			a.addNode(fmt.Sprint("early-", i), "a")
		}
		a.addNode("last", "b")
		a.addNode("on-premises", "basement")
		kubernetes := must(a.connect())(r)
		zones := func() []string { return slices.Sorted(slices.Values(kubernetes.NodeZones())) }
		r.equal(zones(), []string{zone("a"), zone("b")})
		a.put(nodes, "new", `{"metadata": {"labels": {"topology.gke.io/zone": %q}}}`, zone("c"))
		a.delete(nodes, "last")
		r.equal(zones(), []string{zone("a"), zone("c")})
	})
}

func TestDisksCarryTheClusterAndAreNotTakenFromAnother(t *testing.T) {
	scenario(t, func(r *rig) {
		r.inCluster("a", controller.Config{DriverName: "platter.example.com"})
		want := cloud.Tags{VolumeName: "data", CreatedBy: "platter.example.com", ClusterID: clusterID}
		r.equal(cloud.ParseTags(r.disk(r.create("data")).Description), want)
		want.VolumeName, want.ClusterID = "theirs", "another-cluster"
		r.seed(emulator.DiskSpec{Name: "theirs", Description: want.Description()})
		r.fails(r.tryCreate("theirs"), codes.AlreadyExists)
	})
}

func TestConnectNamesAMissingPermission(t *testing.T) {
	scenarios(t, map[string]string{"kube-system": namespaces + "/kube-system", "nodes": nodes},
		func(r *rig, refused string) {
			a := r.apiServer()
			a.refuse["GET "+refused] = http.StatusForbidden
			if _, err := a.connect(); err == nil || !strings.Contains(err.Error(), refused[strings.LastIndex(refused, "/")+1:]) {
				r.Errorf("got %v, want an error that names %s", err, refused)
			}
		})
}

func TestConnectOutlastsARestartingServer(t *testing.T) {
	scenario(t, func(r *rig) {
		a := r.apiServer()
		a.refuse["GET "+namespaces+"/kube-system"] = http.StatusServiceUnavailable
		time.AfterFunc(30*time.Second, func() { a.locked(func() { clear(a.refuse) }) })
		r.equal(must(a.connect())(r).ID, clusterID)
	})
}

func TestStartupTaintGoesOnceTheDriverHasRegistered(t *testing.T) {
	scenario(t, func(r *rig) {
		const ours = cloud.DefaultDriverName + "/not-ready"
		a := r.apiServer()
		go must(a.connect())(r).RemoveStartupTaints(r.Context())
		taint := func(keys ...string) {
			a.put(nodes, "n1", `{"metadata": {"uid": "new"}, "spec": {"taints": [{"key": "%s"}]}}`,
				strings.Join(keys, `"}, {"key": "`))
		}
		taints := func() (keys []string) {
			r.wait(2 * time.Minute)
			a.locked(func() {
				for _, taint := range a.objects[nodes+"/n1"]["spec"].(object)["taints"].([]any) {
					keys = append(keys, taint.(object)["key"].(string))
				}
			})
			return keys
		}
		all := []string{ours, "dedicated", ours, "other.csi/not-ready"}
		taint(all...)
		a.register("n1", "new", "other.csi", "id")
		r.equal(taints(), all)
		a.register("n1", "of the former node", cloud.DefaultDriverName, "id")
		r.equal(taints(), all)
		a.locked(func() { a.refuse["PATCH "+nodes+"/n1"] = http.StatusInternalServerError })
		a.register("n1", "new", cloud.DefaultDriverName, "id")
		r.equal(taints(), all)
		a.locked(func() { clear(a.refuse) })
		r.equal(taints(), []string{"dedicated", "other.csi/not-ready"})
		taint("dedicated", ours)
		r.equal(taints(), []string{"dedicated"})
	})
}

func TestHealthOfAClustersVolumes(t *testing.T) {
	scenario(t, func(r *rig) {
		metrics := prometheus.NewRegistry()
		a := r.inCluster("a", controller.Config{Metrics: metrics})
		go r.service.WatchHealth(r.Context(), slog.New(slog.DiscardHandler))
		gauge := func() values {
			r.wait(3 * time.Minute)
			reasons := values{}
			for _, family := range must(metrics.Gather())(r) {
				for _, series := range family.GetMetric() {
					reasons[series.GetLabel()[1].GetValue()] = series.GetLabel()[0].GetValue()
				}
			}
			return reasons
		}
		node := r.node("vm", "a", "")
		a.register("node-a", "", cloud.DefaultDriverName, node)
		made := map[string]*csi.Volume{"abroad": r.seed(emulator.DiskSpec{Project: otherProject, Name: "abroad"})}
		for _, name := range []string{"good", "gone", "failed", "detached", "released", "leaving"} {
			made[name] = r.create(name)
		}
		id := func(name string) string { return made[name].GetVolumeId() }
		for name := range made {
			phase := map[bool]string{true: "Released", false: "Bound"}[name == "released"]
			a.put(volumes, name, `{"spec": {"csi": {"driver": %q, "volumeHandle": %q}}, "status": {"phase": %q}}`,
				cloud.DefaultDriverName, id(name), phase)
		}
		for name, metadata := range (values{"good": "", "detached": "",
			"leaving": `"deletionTimestamp": "2000-01-01T00:00:00Z"`}) {
			r.ok(r.publish(made[name], node))
			a.put(attachments, name, `{"metadata": {%s}, "spec": {"nodeName": "node-a", "source": {"persistentVolumeName": `+
				`%q}}, "status": {"attached": true}}`, metadata, name)
		}
		r.equal(gauge(), values{})

		r.ok(r.cloud.DeleteDisk(id("gone")))
		r.ok(r.cloud.DeleteDisk(id("released")))
		r.ok(r.cloud.SetDiskStatus(id("failed"), "FAILED"))
		r.ok(r.cloud.SetDiskStatus(r.seed(emulator.DiskSpec{Name: "foreign"}).GetVolumeId(), "FAILED"))
		r.ok(r.cloud.DetachDisk(id("detached")))
		r.ok(r.cloud.DetachDisk(id("leaving")))
		want := values{id("gone"): "DiskGone", id("failed"): "DiskFailed", id("detached"): "AttachmentMissing"}
		r.equal(r.unhealthy(), want)
		r.equal(gauge(), want)
		r.equal(r.health(id("detached")), []string{"DEGRADED AttachmentMissing"})

		r.ok(r.publish(made["detached"], node))
		r.cloud.SetLocation(zone("a"), emulator.Unreachable)
		r.equal(gauge()[id("good")], "DiskUnavailable")
		r.cloud.SetLocation(zone("a"), emulator.Up)
		delete(want, id("detached"))
		r.equal(gauge(), want)
	})
}

func TestHealthOfInTreeVolumes(t *testing.T) {
	scenario(t, func(r *rig) {
		a := r.inCluster("a", controller.Config{})
		disks := map[string]string{}
		for name, zones := range map[string][]string{"zonal": {zone("a")},
			"regional": {zone("a"), zone("b")}, "unlabelled": nil} {
			spec := emulator.DiskSpec{Name: name}
			if len(zones) > 1 {
				spec.ReplicaZones = zones
			}
			disks[name] = r.seed(spec).GetVolumeId()
			a.put(volumes, name, `{"metadata": {"labels": {"failure-domain.beta.kubernetes.io/zone": %q}},
				"spec": {"gcePersistentDisk": {"pdName": %q}}, "status": {"phase": "Bound"}}`, strings.Join(zones, "__"), name)
		}
		r.cloud.ResetCalls()
		r.equal(r.unhealthy(), values{})
		// Only the volume that does not tell its zone has to be looked up by itself.
		r.equal(r.cloud.Calls()["disks.get"]+r.cloud.Calls()["regionDisks.get"], 1)

		for _, id := range disks {
			r.ok(r.cloud.DeleteDisk(id))
		}
		r.equal(r.unhealthy(), values{
			"projects/UNSPECIFIED/zones/us-central1-a/disks/zonal":    "DiskGone",
			"projects/UNSPECIFIED/regions/us-central1/disks/regional": "DiskGone",
			"projects/UNSPECIFIED/zones/UNSPECIFIED/disks/unlabelled": "DiskGone",
		})
	})
}
