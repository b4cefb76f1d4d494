//go:build linux

package main

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path"
	"path/filepath"
	"strings"

	"github.com/container-storage-interface/spec/lib/go/csi"

	"github.com/platter-csi/platter/internal/sandbox"
	"github.com/platter-csi/platter/pkg/cloud"
	"github.com/platter-csi/platter/pkg/emulator"
)

// cluster is a Kubernetes API whose objects never change. It serves what the controller reads, and no more.
type cluster struct{ nodes, volumes int }

// imagesPerNode is how many images a kubelet reports. They make up most of a Node.
const imagesPerNode = 50

func nodeZone(i int) string   { return zones[i%len(zones)] }
func nodeName(i int) string   { return fmt.Sprint("member-", i) }
func volumeName(i int) string { return fmt.Sprintf("pvc-%036d", i) }

// start fills the cloud, and returns the controller's flags for the cluster.
func (c cluster) start(r *rig, dir string) (flags []string, stop func(), err error) {
	objects := map[string][]string{}
	instances := make([]string, c.nodes)
	for i := range instances {
		if instances[i], err = r.Cloud.AddInstance(emulator.InstanceSpec{Name: nodeName(i), Zone: nodeZone(i)}); err != nil {
			return nil, nil, err
		}
		objects["nodes"] = append(objects["nodes"], nodeJSON(i))
		objects["csinodes"] = append(objects["csinodes"], fmt.Sprintf(
			`"metadata": {"name": %q}, "spec": {"drivers": [{"name": %q, "nodeID": %q}]}`,
			nodeName(i), cloud.DefaultDriverName, instances[i]))
	}
	for i := range c.volumes {
		node := i % c.nodes
		tags := cloud.Tags{VolumeName: volumeName(i), CreatedBy: cloud.DefaultDriverName, ClusterID: "bench"}
		id, err := r.Cloud.AddDisk(emulator.DiskSpec{
			Name: volumeName(i), Zone: nodeZone(node), AttachedTo: instances[node], Description: tags.Description(),
		})
		if err != nil {
			return nil, nil, err
		}
		objects["persistentvolumes"] = append(objects["persistentvolumes"], fmt.Sprintf(
			`"metadata": {"name": %q}, "status": {"phase": "Bound"},
			"spec": {"csi": {"driver": %q, "volumeHandle": %q}, "persistentVolumeReclaimPolicy": "Delete"}`,
			volumeName(i), cloud.DefaultDriverName, id))
		objects["volumeattachments"] = append(objects["volumeattachments"], fmt.Sprintf(
			`"metadata": {"name": "csi-%064d"}, "status": {"attached": true},
			"spec": {"nodeName": %q, "source": {"persistentVolumeName": %q}}`, i, nodeName(node), volumeName(i)))
	}
	server := httptest.NewServer(apiServer(objects))
	stop = func() {
		server.CloseClientConnections()
		server.Close()
	}
	kubeconfig := filepath.Join(dir, "kubeconfig")
	err = os.WriteFile(kubeconfig, fmt.Appendf(nil, `{"current-context": "bench",
		"contexts": [{"name": "bench", "context": {"cluster": "bench"}}],
		"clusters": [{"name": "bench", "cluster": {"server": %q}}]}`, server.URL), 0o600)
	// Sweeps come often, so that some fall into the run.
	return []string{"--kubeconfig=" + kubeconfig, "--sweep-interval=3s"}, stop, err
}

func nodeJSON(i int) string {
	images := make([]string, imagesPerNode)
	for j := range images {
		images[j] = fmt.Sprintf(`{"names": ["registry.example/app-%[1]d@sha256:%064[1]d", "registry.example/app-%[1]d:v1"]}`,
			j)
	}
	return fmt.Sprintf(`"metadata": {"name": %q, "labels": {"topology.kubernetes.io/zone": %q,
		"node.kubernetes.io/instance-type": "n2-standard-4"}}, "status": {"images": [%s]}`,
		nodeName(i), nodeZone(i), strings.Join(images, ","))
}

// apiServer holds the fields of each resource's objects, without kind and version.
type apiServer map[string][]string

var kinds = map[string]string{
	"nodes": "Node", "persistentvolumes": "PersistentVolume",
	"csinodes": "CSINode", "volumeattachments": "VolumeAttachment", "storageclasses": "StorageClass",
}

func (a apiServer) ServeHTTP(w http.ResponseWriter, req *http.Request) {
	w.Header().Set("Content-Type", "application/json")
	version, last := path.Split(strings.TrimPrefix(strings.TrimPrefix(req.URL.Path, "/apis/"), "/api/"))
	switch {
	case last == "kube-system":
		fmt.Fprint(w, `{"metadata": {"uid": "bench"}}`)
	case strings.Contains(req.URL.Path, "/persistentvolumeclaims/"):
		// The PVCs are named after the zone that their pod is in.
		node := nodeName(zoneIndex(strings.TrimPrefix(last, "data-")))
		fmt.Fprintf(w, `{"metadata": {"annotations": {"volume.kubernetes.io/selected-node": %q}}}`, node)
	case kinds[last] != "" && req.URL.Query().Has("sendInitialEvents"):
		send := func(event, fields string) {
			fmt.Fprintf(w, `{"type": %q, "object": {"kind": %q, "apiVersion": %q, %s}}`,
				event, kinds[last], path.Clean(version), fields)
		}
		for _, fields := range a[last] {
			send("ADDED", fields)
		}
		send("BOOKMARK", `"metadata": {"resourceVersion": "1", "annotations": {"k8s.io/initial-events-end": "true"}}`)
		_ = http.NewResponseController(w).Flush() // a client that has left needs nothing more
		<-req.Context().Done()
	default:
		http.NotFound(w, req)
	}
}

// run does a while of what a controller does in a cluster: a burst, the attacher's list, and the health check.
func (c cluster) run(ctx context.Context, r *rig) error {
	b := burst{volumes: 100, atOnce: 100, instances: 100}
	machines, err := b.addMachines(r)
	if err != nil {
		return err
	}
	err = inOrder(
		func() error { return b.work(ctx, r.controller, machines) },
		func() error { return listAll(ctx, r.controller, 1+b.instances+c.nodes+c.volumes) },
		func() error { return checkHealth(ctx, r.controller) },
	)
	if err != nil {
		return err
	}
	peak, err := peakMiB(r.controller.Process)
	work := fmt.Sprintf("Peak resident memory, controller, in a cluster of %d nodes and %d volumes", c.nodes, c.volumes)
	r.record(figure{work: work, unit: mebibytes, value: peak})
	return err
}

func checkHealth(ctx context.Context, controller *sandbox.Controller) error {
	reply, err := controller.ControllerListVolumeHealth(ctx, &csi.ControllerListVolumeHealthRequest{})
	if len(reply.GetEntries()) > 0 {
		return fmt.Errorf("%d volumes are not healthy", len(reply.GetEntries()))
	}
	if notOffered(err) {
		return nil
	}
	return err
}
