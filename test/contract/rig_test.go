//go:build linux

package contract

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"net/http/httptest"
	"os"
	"os/signal"
	"path"
	"strings"
	"syscall"
	"testing"
	"time"

	"cloud.google.com/go/compute/metadata"
	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"

	"github.com/platter-csi/platter/internal/host"
	"github.com/platter-csi/platter/internal/sandbox"
	"github.com/platter-csi/platter/pkg/cloud"
	"github.com/platter-csi/platter/pkg/cloud/gce"
	"github.com/platter-csi/platter/pkg/driver"
	"github.com/platter-csi/platter/pkg/driver/controller"
	"github.com/platter-csi/platter/pkg/driver/node"
	"github.com/platter-csi/platter/pkg/emulator"
	"github.com/platter-csi/platter/pkg/emulator/guest"
	"github.com/platter-csi/platter/test/kubelet"
	"github.com/platter-csi/platter/test/need"
)

const (
	pod = kubelet.Pod
	// callTimeout is for one call with all its retries. A snapshot's upload takes minutes.
	callTimeout = 20 * time.Minute
)

var (
	must = kubelet.Must

	// instanceID is the machine that the tests run on, unless noMachine says why there is none.
	instanceID  = os.Getenv("PLATTER_CONTRACT_INSTANCE")
	emulated    = instanceID == ""
	noMachine   error
	cloudConfig = gce.Config{Endpoint: os.Getenv("PLATTER_CONTRACT_ENDPOINT")}
	// interrupted ends at Ctrl-C. Tests then create nothing more, and go on to delete what they have.
	interrupted context.Context
)

func TestMain(m *testing.M) {
	if emulated {
		noMachine = becomeEmulatedInstance()
	} else if os.Geteuid() != 0 {
		noMachine = errors.New("root, to read and mount disks")
	}
	var stop func()
	interrupted, stop = signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(interrupted, stop) // a second Ctrl-C ends the program
	os.Exit(m.Run())
}

func becomeEmulatedInstance() error {
	if err := guest.Isolate(guest.Loopback); err != nil {
		return err
	}
	machine, err := guest.New("")
	if err != nil {
		return err
	}
	emulation := emulator.New(emulator.Config{Dir: os.TempDir(), Permissions: gce.Permissions, HyperdiskArranged: true})
	if instanceID, err = emulation.AddInstance(emulator.InstanceSpec{Name: "scratch", Guest: machine}); err != nil {
		return err
	}
	cloudConfig = gce.Config{HTTPClient: emulation.Client()}
	metadataHost := httptest.NewServer(emulation.Metadata(instanceID)).Listener.Addr().String()
	return errors.Join(os.Setenv("GCE_METADATA_HOST", metadataHost), machine.Enter())
}

// rig is both of the driver's services, on the scratch instance.
type rig struct {
	*controller.Service
	t        *testing.T
	cloud    *gce.Client
	node     csi.NodeClient
	instance cloud.InstanceID
	machine  cloud.Machine
}

func newRig(t *testing.T) *rig {
	t.Helper()
	need.That(t, noMachine == nil, fmt.Sprint(noMachine))
	need.That(t, len(host.MissingTools()) == 0, fmt.Sprint("filesystem tools: ", host.MissingTools()))
	r := &rig{t: t}
	var err error
	r.instance, err = cloud.ParseInstanceID(instanceID)
	must(t, err)

	log := slog.New(slog.DiscardHandler)
	server := driver.NewServer(cloud.DefaultDriverName, log, nil)
	csi.RegisterNodeServer(server, node.New(node.Config{DriverName: cloud.DefaultDriverName, Log: log}))
	dir, err := os.MkdirTemp("", "csi") // a test's own folder can be too long for a socket
	must(t, err)
	listener, err := driver.Listen(t.Context(), "unix:"+dir+"/csi.sock")
	must(t, err)
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(func() { server.Stop(); _ = os.Remove(dir) })
	r.node = csi.NewNodeClient(kubelet.Dial(t, dir+"/csi.sock"))

	info, err := r.node.NodeGetInfo(t.Context(), &csi.NodeGetInfoRequest{})
	if err != nil || info.GetNodeId() != instanceID {
		t.Fatalf("these tests must run on %s itself, but this is %q (%v)", instanceID, info.GetNodeId(), err)
	}
	machineType, err := metadata.GetWithContext(t.Context(), "instance/machine-type")
	must(t, err)
	r.machine = cloud.LookupMachine(path.Base(machineType))

	config := cloudConfig
	config.Project, config.Zone = r.instance.Project, r.instance.Zone
	r.cloud, err = gce.New(context.Background(), config)
	must(t, err)
	t.Cleanup(r.cloud.Close)
	r.Service = controller.New(r.cloud, controller.Config{})
	return r
}

// retry repeats a call for as long as a sidecar would take its outcome to be open.
func retry[Request, Reply any](
	method func(context.Context, Request) (Reply, error), request Request, done ...func(Reply) bool,
) (Reply, error) {
	ctx, cancel := context.WithTimeout(context.Background(), callTimeout)
	defer cancel()
	for pause := 10 * time.Millisecond; ; pause = min(2*pause, 10*time.Second) {
		reply, err := method(ctx, request)
		code := driver.StatusOf(err).Code()
		open := code == codes.Unavailable || code == codes.Aborted || (err == nil && len(done) > 0 && !done[0](reply))
		if !open {
			return reply, err
		}
		if ctx.Err() != nil {
			return reply, errors.Join(err, ctx.Err())
		}
		time.Sleep(pause)
	}
}

// cleanUp reports a failure without ending the test, so that the other cleanups still run.
func cleanUp[Request, Reply any](t *testing.T, method func(context.Context, Request) (Reply, error), request Request) {
	t.Cleanup(func() {
		if _, err := retry(method, request); err != nil {
			t.Errorf("LEFT BEHIND: %v: %v", request, err)
		}
	})
}

// scratchName has the 63 characters that a disk's name can have.
func (r *rig) scratchName() string {
	if interrupted.Err() != nil {
		r.t.Skip("interrupted")
	}
	return ("platter-contract-" + strings.ToLower(rand.Text()+rand.Text()))[:63]
}

// volume is a disk that is attached to the scratch instance.
type volume struct {
	kubelet.Volume
	id cloud.DiskID
}

// diskType is the cheapest that the machine takes.
func (r *rig) diskType() string {
	if r.machine.Refuses(cloud.DiskKind{Type: "pd-balanced"}) {
		return "hyperdisk-balanced"
	}
	return "pd-balanced"
}

// request asks for a raw block volume in the instance's zone.
func (r *rig) request(sizeGiB int64) *csi.CreateVolumeRequest {
	request := sandbox.Request(r.scratchName(), sizeGiB, "", r.instance.Zone)
	request.Parameters["type"] = r.diskType()
	request.VolumeCapabilities = []*csi.VolumeCapability{(&kubelet.Volume{Block: true}).Capability()}
	return request
}

// tryVolume creates, attaches and publishes a volume. All of that is undone when the test ends.
func (r *rig) tryVolume(request *csi.CreateVolumeRequest) (*volume, error) {
	created, err := retry(r.CreateVolume, request)
	if err != nil {
		return nil, err
	}
	handle := created.GetVolume().GetVolumeId()
	cleanUp(r.t, r.DeleteVolume, &csi.DeleteVolumeRequest{VolumeId: handle})
	cleanUp(r.t, r.ControllerUnpublishVolume, &csi.ControllerUnpublishVolumeRequest{VolumeId: handle, NodeId: instanceID})
	v := &volume{Volume: kubelet.Volume{
		Node: r.node, Name: request.GetName(), Handle: handle, Dir: r.t.TempDir(), Block: true,
		Context: created.GetVolume().GetVolumeContext(),
	}}
	if v.id, err = cloud.ParseDiskID(handle); err != nil {
		return nil, err
	}
	_, err = retry(r.ControllerPublishVolume, &csi.ControllerPublishVolumeRequest{
		VolumeId: handle, NodeId: instanceID, VolumeCapability: v.Capability(), VolumeContext: v.Context,
	})
	if err != nil {
		return nil, err
	}
	r.t.Cleanup(func() { must(r.t, errors.Join(v.Unpublish(pod), v.Unstage())) })
	v.Up(r.t)
	return v, nil
}

func (r *rig) volume(request *csi.CreateVolumeRequest) *volume {
	r.t.Helper()
	v, err := r.tryVolume(request)
	must(r.t, err)
	return v
}

func (r *rig) restore(snapshot *csi.Snapshot) *volume {
	r.t.Helper()
	request := r.request(snapshot.GetSizeBytes() / cloud.GiB)
	request.VolumeContentSource = sandbox.FromSnapshot(snapshot.GetSnapshotId())
	return r.volume(request)
}

// remove deletes a volume before the test ends.
func (r *rig) remove(v *volume) {
	r.t.Helper()
	v.Down(r.t)
	_, err := retry(r.ControllerUnpublishVolume,
		&csi.ControllerUnpublishVolumeRequest{VolumeId: v.Handle, NodeId: instanceID})
	must(r.t, err)
	_, err = retry(r.DeleteVolume, &csi.DeleteVolumeRequest{VolumeId: v.Handle})
	must(r.t, err)
}
