//go:build e2e

package controlplane_test

import (
	"bytes"
	"context"
	"io"
	"log/slog"
	"maps"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/tools/clientcmd/api"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/platter-csi/platter/internal/operator"
	"github.com/platter-csi/platter/pkg/emulator"
	"github.com/platter-csi/platter/test/e2e/cluster"
)

// write is a request that can change something, on its way to the API server or the cloud.
type write struct {
	ctx context.Context
	// text has the method, the path and the body.
	text string
	// send passes it on, and reports whether it was accepted.
	send func() bool
}

// controller is platter-recovery behind two proxies, which show every write to a test.
type controller struct {
	t    *testing.T
	args []string
	log  *os.File
	cmd  *exec.Cmd
	// reads has the path of each GET that is neither a watch nor filtered.
	reads sync.Map
}

func newController(t *testing.T, intercept func(write), flags ...string) *controller {
	config := rest.AnonymousClientConfig(c.Config)
	config.BearerToken = token
	transport, err := rest.TransportFor(config)
	cluster.Must(t, err)
	target, err := url.Parse(config.Host)
	cluster.Must(t, err)
	kube := httputil.NewSingleHostReverseProxy(target)
	kube.Transport, kube.FlushInterval, kube.ErrorLog = transport, -1, slog.NewLogLogger(slog.DiscardHandler, 0)

	k := &controller{t: t}
	kubeconfig := filepath.Join(t.TempDir(), "kubeconfig")
	cluster.Must(t, clientcmd.WriteToFile(api.Config{
		Clusters:       map[string]*api.Cluster{"proxy": {Server: k.proxy(kube, intercept)}},
		Contexts:       map[string]*api.Context{"proxy": {Cluster: "proxy", Namespace: cluster.Release}},
		CurrentContext: "proxy",
	}, kubeconfig))
	k.args = append(flags, "--kubeconfig", kubeconfig, "--compute-endpoint", k.proxy(gce, intercept))
	k.log, err = os.Create(filepath.Join(t.TempDir(), "log"))
	cluster.Must(t, err)
	t.Cleanup(func() {
		k.kill()
		if log, _ := os.ReadFile(k.log.Name()); t.Failed() {
			t.Logf("the controller's log ends:\n%s", log[max(0, len(log)-8000):])
		}
	})
	return k
}

func (k *controller) proxy(next http.Handler, intercept func(write)) string {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		path, query := r.URL.Path, r.URL.Query()
		if r.Method == http.MethodGet && !query.Has("watch") && !query.Has("filter") {
			k.reads.Store(path, nil)
		}
		body, _ := io.ReadAll(r.Body) // a cut request fails further on
		r.Body = io.NopCloser(bytes.NewReader(body))
		dryRun := query.Has("dryRun") || (r.Method == http.MethodDelete && bytes.Contains(body, []byte(metav1.DryRunAll)))
		if r.Method == http.MethodGet || dryRun ||
			strings.HasSuffix(path, "/wait") || strings.Contains(path, "/leases") || strings.Contains(path, "/events") {
			next.ServeHTTP(w, r)
			return
		}
		answer := httptest.NewRecorder()
		intercept(write{ctx: r.Context(), text: r.Method + " " + path + " " + string(body), send: func() bool {
			next.ServeHTTP(answer, r.WithContext(context.WithoutCancel(r.Context())))
			return answer.Code < http.StatusMultipleChoices
		}})
		maps.Copy(w.Header(), answer.Header())
		w.WriteHeader(answer.Code)
		_, _ = answer.Body.WriteTo(w)
	}))
	k.t.Cleanup(server.Close)
	return server.URL
}

func (k *controller) start() {
	// Otherwise each successor would wait for the lease to run out.
	lease := &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Namespace: cluster.Release, Name: operator.Name}}
	cluster.Must(k.t, client.IgnoreNotFound(c.Client.Delete(k.t.Context(), lease)))
	k.cmd = exec.Command(operator.Name, k.args...)
	k.cmd.Stderr = k.log
	cluster.Must(k.t, k.cmd.Start())
}

func (k *controller) kill() {
	if k.cmd != nil {
		_ = k.cmd.Process.Kill()
		_ = k.cmd.Wait() // it reports the signal
		k.cmd = nil
	}
}

// tripwires run once, before the first write that holds all of their words.
var tripwires sync.Map

type tripwire struct {
	words []string
	run   func()
}

func before(run func(), words ...string) { tripwires.Store(&tripwire{words, run}, nil) }

func trip(w write) {
	for key := range tripwires.Range {
		wire := key.(*tripwire)
		if !slices.ContainsFunc(wire.words, func(word string) bool { return !strings.Contains(w.text, word) }) {
			if _, armed := tripwires.LoadAndDelete(key); armed {
				wire.run()
			}
		}
	}
	w.send()
}

// together runs scenarios side by side, under one controller.
func together(t *testing.T, scenarios map[string]func(*testing.T), flags ...string) {
	newController(t, trip, flags...).start()
	for name, scenario := range scenarios {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			scenario(t)
		})
	}
}

// faults holds a fault for the cloud calls whose method and resource, joined by a blank, match its key.
var faults sync.Map

func chooseFault(call emulator.Call) emulator.Fault {
	for pattern, fault := range faults.Range {
		if pattern.(*regexp.Regexp).MatchString(call.Method + " " + call.Path + "/" + call.Subject) {
			return fault.(emulator.Fault)
		}
	}
	return emulator.Fault{}
}

func inject(t *testing.T, pattern string, fault emulator.Fault) (heal func()) {
	key := regexp.MustCompile(pattern)
	faults.Store(key, fault)
	heal = func() { faults.Delete(key) }
	t.Cleanup(heal)
	return heal
}
