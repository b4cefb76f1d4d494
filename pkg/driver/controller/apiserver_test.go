package controller_test

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"maps"
	"net"
	"net/http"
	"path"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing/synctest"

	jsonpatch "github.com/evanphx/json-patch/v5"
	"google.golang.org/grpc/test/bufconn"
	"k8s.io/client-go/rest"

	"github.com/platter-csi/platter/pkg/cloud"
	"github.com/platter-csi/platter/pkg/driver/controller/cluster"
)

const (
	clusterID = "5d1c0e7a-cluster"

	namespaces  = "/api/v1/namespaces"
	claims      = "/api/v1/namespaces/shop/persistentvolumeclaims"
	nodes       = "/api/v1/nodes"
	volumes     = "/api/v1/persistentvolumes"
	classes     = "/apis/storage.k8s.io/v1/storageclasses"
	csiNodes    = "/apis/storage.k8s.io/v1/csinodes"
	attachments = "/apis/storage.k8s.io/v1/volumeattachments"

	snapshotContents = "/apis/snapshot.storage.k8s.io/v1/volumesnapshotcontents"
)

var kinds = values{
	namespaces: "Namespace", claims: "PersistentVolumeClaim", nodes: "Node",
	volumes: "PersistentVolume", classes: "StorageClass", csiNodes: "CSINode", attachments: "VolumeAttachment",
	statefulSets: "StatefulSet", quotas: "ResourceQuota", limitRanges: "LimitRange",
}

type object = map[string]any

// apiServer speaks enough of the Kubernetes API, over HTTP in memory, to run on
// a fake clock. The end-to-end tests use the real one.
type apiServer struct {
	r *rig
	// old servers cannot stream a list.
	old bool

	mu      sync.Mutex
	objects map[string]object
	events  []event
	changed chan struct{}
	// refuse gives a status for some requests, by "METHOD path".
	refuse   map[string]int
	requests map[string]int
}

type event struct {
	collection string
	Type       string `json:"type"`
	Object     object `json:"object"`
}

func (r *rig) apiServer() *apiServer {
	a := &apiServer{
		r: r, objects: map[string]object{}, changed: make(chan struct{}),
		refuse: map[string]int{}, requests: map[string]int{},
	}
	a.put(namespaces, "kube-system", `{"metadata": {"uid": %q}}`, clusterID)
	return a
}

func (a *apiServer) connect() (*cluster.Cluster, error) {
	listener, server := bufconn.Listen(64<<10), &http.Server{Handler: a}
	// On bufconn, the deadline with which the server ends one request can fire late and end the next.
	server.SetKeepAlivesEnabled(false)
	go func() { _ = server.Serve(listener) }()
	a.r.Cleanup(func() { _ = server.Close() })
	config := &rest.Config{Host: "http://kubernetes.test", Dial: func(ctx context.Context, _, _ string) (net.Conn, error) {
		return listener.DialContext(ctx)
	}}
	config.Proxy = http.ProxyURL(nil)
	return cluster.Connect(a.r.Context(), config, cloud.DefaultDriverName, slog.New(slog.DiscardHandler))
}

// put stores an object, and lets its watchers act.
func (a *apiServer) put(collection, name, format string, args ...any) {
	var o object
	a.r.ok(json.Unmarshal(fmt.Appendf(nil, format, args...), &o))
	a.locked(func() { a.store(collection, name, o) })
}

func (a *apiServer) delete(collection, name string) {
	a.locked(func() {
		a.announce(event{collection, "DELETED", a.objects[collection+"/"+name]})
		delete(a.objects, collection+"/"+name)
	})
}

func (a *apiServer) locked(f func()) {
	a.mu.Lock()
	f()
	a.mu.Unlock()
	synctest.Wait()
}

func (a *apiServer) store(collection, name string, o object) {
	stamped := a.stamp(collection, "", o, len(a.events)+1)
	stamped["metadata"].(object)["name"] = name
	change := "ADDED"
	if a.objects[collection+"/"+name] != nil {
		change = "MODIFIED"
	}
	a.objects[collection+"/"+name] = stamped
	a.announce(event{collection, change, stamped})
}

func (a *apiServer) stamp(collection, suffix string, o object, version int) object {
	o["kind"], o["apiVersion"] = kinds[collection]+suffix, "v1"
	if strings.Contains(collection, "storage") {
		o["apiVersion"] = "storage.k8s.io/v1"
	}
	if o["metadata"] == nil {
		o["metadata"] = object{}
	}
	o["metadata"].(object)["resourceVersion"] = strconv.Itoa(version)
	return o
}

func (a *apiServer) announce(e event) {
	a.events = append(a.events, e)
	close(a.changed)
	a.changed = make(chan struct{})
}

func (a *apiServer) ServeHTTP(w http.ResponseWriter, req *http.Request) {
	w.Header().Set("Content-Type", "application/json")
	a.mu.Lock()
	defer a.mu.Unlock()
	if req.URL.Path == "/api/v1/persistentvolumeclaims" {
		req.URL.Path = claims // the only namespace that has any
	}
	key, query := req.Method+" "+req.URL.Path, req.URL.Query()
	a.requests[key]++
	switch {
	case a.refuse[key] != 0:
		refuse(w, a.refuse[key])
	case query.Has("sendInitialEvents") && a.old:
		refuse(w, http.StatusUnprocessableEntity)
	case query.Has("watch"):
		a.watch(w, req)
	case kinds[req.URL.Path] != "":
		items := a.items(req.URL.Path)
		from, _ := strconv.Atoi(query.Get("continue"))
		limit, _ := strconv.Atoi(query.Get("limit"))
		page := object{"items": items[from:]}
		if !query.Has("resourceVersion") && limit > 0 && from+limit < len(items) {
			page = object{"items": items[from : from+limit], "metadata": object{"continue": strconv.Itoa(from + limit)}}
		}
		_ = json.NewEncoder(w).Encode(a.stamp(req.URL.Path, "List", page, len(a.events)))
	case a.objects[req.URL.Path] == nil:
		refuse(w, http.StatusNotFound)
	case req.Method == http.MethodPatch && a.patch(req) != nil:
		refuse(w, http.StatusUnprocessableEntity)
	default:
		_ = json.NewEncoder(w).Encode(a.objects[req.URL.Path])
	}
}

func refuse(w http.ResponseWriter, code int) {
	w.WriteHeader(code)
	_ = json.NewEncoder(w).Encode(object{
		"kind": "Status", "apiVersion": "v1", "status": "Failure", "code": code, "message": http.StatusText(code),
	})
}

func (a *apiServer) items(collection string) (items []object) {
	for _, key := range slices.Sorted(maps.Keys(a.objects)) {
		if path.Dir(key) == collection {
			items = append(items, a.objects[key])
		}
	}
	return items
}

func (a *apiServer) patch(req *http.Request) error {
	body, _ := io.ReadAll(req.Body)
	text, _ := json.Marshal(a.objects[req.URL.Path])
	patch, err := jsonpatch.DecodePatch(body)
	if req.Header.Get("Content-Type") == "application/merge-patch+json" {
		text, err = jsonpatch.MergePatch(text, body)
	} else if err == nil {
		text, err = patch.Apply(text)
	}
	if err != nil {
		return err
	}
	var o object
	err = json.Unmarshal(text, &o)
	a.store(path.Dir(req.URL.Path), path.Base(req.URL.Path), o)
	return err
}

// watch is called with the lock, and gives it up while it writes or waits.
func (a *apiServer) watch(w http.ResponseWriter, req *http.Request) {
	collection := req.URL.Path
	sent, _ := strconv.Atoi(req.URL.Query().Get("resourceVersion"))
	var due []event
	if req.URL.Query().Has("sendInitialEvents") {
		for _, o := range a.items(collection) {
			due = append(due, event{collection, "ADDED", o})
		}
		end := object{"metadata": object{"annotations": values{"k8s.io/initial-events-end": "true"}}}
		due, sent = append(due, event{collection, "BOOKMARK", a.stamp(collection, "", end, len(a.events))}), len(a.events)
	}
	for ; req.Context().Err() == nil; due = nil {
		due, sent = append(due, a.events[sent:]...), len(a.events)
		changed := a.changed
		a.mu.Unlock()
		for _, e := range due {
			if e.collection == collection {
				_ = json.NewEncoder(w).Encode(e)
			}
		}
		w.(http.Flusher).Flush()
		select {
		case <-changed:
		case <-req.Context().Done():
		}
		a.mu.Lock()
	}
}
