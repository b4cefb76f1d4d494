//go:build linux

package node_test

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"flag"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/moby/sys/mountinfo"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"golang.org/x/sys/unix"
	"k8s.io/klog/v2"

	"github.com/platter-csi/platter/internal/host"
	"github.com/platter-csi/platter/pkg/cloud"
	"github.com/platter-csi/platter/pkg/driver"
	"github.com/platter-csi/platter/pkg/driver/node"
	"github.com/platter-csi/platter/pkg/emulator"
	"github.com/platter-csi/platter/pkg/emulator/guest"
	"github.com/platter-csi/platter/test/kubelet"
	"github.com/platter-csi/platter/test/need"
)

const (
	mib = 1 << 20
	gib = 1 << 30
	pod = kubelet.Pod
)

var (
	must       = kubelet.Must
	wantError  = kubelet.WantError
	run        = kubelet.Run
	eventually = kubelet.Eventually

	// machine is the one guest that this process lives in, unless noMachine says why not.
	machine   *guest.Guest
	noMachine error
	diskCount atomic.Int32

	filesystems = []string{"ext4", "ext3", "ext2", "xfs", "btrfs"}
)

func TestMain(m *testing.M) {
	_ = flag.Set("test.parallel", "8") // many tests only sit out the wait for a device
	klog.SetSlogLogger(slog.New(slog.DiscardHandler))
	if noMachine = guest.Isolate(guest.Loopback); noMachine == nil {
		if machine, noMachine = guest.New(""); noMachine == nil {
			noMachine = machine.Enter()
		}
	}
	os.Exit(m.Run())
}

// plugin is a node service behind a real socket.
type plugin struct {
	csi.NodeClient
	service *node.Service
	socket  net.Addr
	metrics *prometheus.Registry
	log     *logBuffer
}

func newPlugin(t testing.TB, nodeName string) *plugin {
	t.Helper()
	p := &plugin{metrics: prometheus.NewRegistry(), log: &logBuffer{}}
	log := slog.New(slog.NewTextHandler(p.log, nil))
	server := driver.NewServer(cloud.DefaultDriverName, log, p.metrics)
	p.service = node.New(node.Config{
		DriverName: cloud.DefaultDriverName, NodeName: nodeName, Log: log, Metrics: p.metrics,
	})
	csi.RegisterNodeServer(server, p.service)
	dir, err := os.MkdirTemp("", "csi") // a test's own folder can be too long for a socket
	must(t, err)
	listener, err := driver.Listen(context.Background(), "unix:"+dir+"/csi.sock")
	must(t, err)
	p.socket = listener.Addr()
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(func() { server.Stop(); _ = os.Remove(dir) })
	p.NodeClient = csi.NewNodeClient(kubelet.Dial(t, dir+"/csi.sock"))
	return p
}

func (p *plugin) scrape() string {
	page := httptest.NewRecorder()
	request := httptest.NewRequest(http.MethodGet, "/metrics", nil)
	promhttp.HandlerFor(p.metrics, promhttp.HandlerOpts{}).ServeHTTP(page, request)
	return page.Body.String()
}

type logBuffer struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (b *logBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.Write(p)
}

func (b *logBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.String()
}

func wantText(t testing.TB, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Fatalf("%q is missing from:\n%s", part, text)
		}
	}
}

// disk is a volume with the file behind it.
type disk struct {
	kubelet.Volume
	t      testing.TB
	plugin *plugin
	device emulator.Device
	// path is its node since it was last attached, such as /dev/sdb.
	path string
}

func needMachine(t testing.TB) {
	t.Helper()
	need.That(t, noMachine == nil, fmt.Sprint("an emulated guest: ", noMachine))
	need.That(t, len(host.MissingTools()) == 0, fmt.Sprint("filesystem tools: ", host.MissingTools()))
}

// newDisk attaches a blank disk of 1 GiB, served by a plugin of its own.
func newDisk(t testing.TB, fsType string) *disk {
	t.Helper()
	needMachine(t)
	return newPlugin(t, "").newDisk(t, fsType)
}

func (p *plugin) newDisk(t testing.TB, fsType string) *disk {
	t.Helper()
	name, dir := fmt.Sprint("disk-", diskCount.Add(1)), t.TempDir()
	d := &disk{
		Volume: kubelet.Volume{Node: p, Name: name, Dir: dir, FSType: fsType, Block: fsType == "block"},
		device: emulator.Device{Name: name, File: filepath.Join(dir, "image")},
		t:      t, plugin: p,
	}
	must(t, errors.Join(os.WriteFile(d.device.File, nil, 0o600), os.Truncate(d.device.File, gib)))
	d.attach()
	t.Cleanup(func() {
		mounts, _ := mountinfo.GetMounts(mountinfo.PrefixFilter(dir))
		for _, m := range slices.Backward(mounts) {
			_ = unix.Unmount(m.Mountpoint, unix.MNT_DETACH)
		}
		_ = machine.Detach(d.device) // the test may have done so
	})
	return d
}

// filledDisk has a filesystem with the record on it, and is not staged.
func filledDisk(t testing.TB, fsType string) *disk {
	t.Helper()
	d := newDisk(t, fsType)
	d.Up(t)
	d.Write(t)
	d.Down(t)
	return d
}

func (d *disk) attach() {
	d.t.Helper()
	must(d.t, machine.Attach(d.device))
	var err error
	d.path, err = filepath.EvalSymlinks("/dev/disk/by-id/google-" + d.device.Name)
	must(d.t, err)
}

func (d *disk) detach() { d.t.Helper(); must(d.t, machine.Detach(d.device)) }

func (d *disk) restartPlugin() {
	d.plugin = newPlugin(d.t, "")
	d.Node = d.plugin
}

func (d *disk) resize(bytes int64) {
	d.t.Helper()
	must(d.t, os.Truncate(d.device.File, bytes))
	must(d.t, machine.Resize(d.device))
}

func (d *disk) overwrite(offset int64, data []byte) {
	d.t.Helper()
	file, err := os.OpenFile(d.path, os.O_WRONLY|os.O_SYNC, 0)
	must(d.t, err)
	defer file.Close()
	_, err = file.WriteAt(data, offset)
	must(d.t, err)
}

// copyOf attaches what a snapshot of the disk would hold at this moment.
func (d *disk) copyOf(readOnly bool) *disk {
	d.t.Helper()
	clone := d.plugin.newDisk(d.t, d.FSType)
	clone.detach()
	run(d.t, "cp", "--sparse=always", d.device.File, clone.device.File)
	clone.device.ReadOnly, clone.Context = readOnly, map[string]string{"has-content": "true"}
	clone.Source = d.Name
	clone.attach()
	return clone
}

// digest covers every byte of the disk, and skips only the holes in its file.
func (d *disk) digest() string {
	d.t.Helper()
	run(d.t, "blockdev", "--flushbufs", d.path)
	file, err := os.Open(d.device.File)
	must(d.t, err)
	defer file.Close()
	sum := sha256.New()
	for end := int64(0); ; {
		start, err := file.Seek(end, unix.SEEK_DATA)
		if errors.Is(err, unix.ENXIO) {
			return fmt.Sprintf("%x", sum.Sum(nil))
		}
		must(d.t, err)
		end, err = file.Seek(start, unix.SEEK_HOLE)
		must(d.t, err)
		fmt.Fprint(sum, start)
		_, err = io.Copy(sum, io.NewSectionReader(file, start, end-start))
		must(d.t, err)
	}
}

// untouched checks that f changes no byte of the disk.
func (d *disk) untouched(f func()) {
	d.t.Helper()
	before := d.digest()
	f()
	if d.digest() != before {
		d.t.Fatal("the disk was written to")
	}
}

// mountsAt lists the kernel's entries for a path.
func mountsAt(t testing.TB, path string) []*mountinfo.Info {
	t.Helper()
	mounts, err := mountinfo.GetMounts(func(m *mountinfo.Info) (skip, stop bool) { return m.Mountpoint != path, false })
	must(t, err)
	return mounts
}

func onlyMount(t testing.TB, path string) *mountinfo.Info {
	t.Helper()
	mounts := mountsAt(t, path)
	if len(mounts) != 1 {
		t.Fatalf("%s has %d mounts, want 1", path, len(mounts))
	}
	return mounts[0]
}

// each runs f for every name, side by side.
func each(t *testing.T, names []string, f func(t *testing.T, name string)) {
	t.Parallel()
	for _, name := range names {
		t.Run(name, func(t *testing.T) { t.Parallel(); f(t, name) })
	}
}
