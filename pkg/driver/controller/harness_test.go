package controller_test

import (
	"context"
	"log/slog"
	"net"
	"path"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"
	"google.golang.org/grpc/test/bufconn"

	"github.com/platter-csi/platter/pkg/cloud"
	"github.com/platter-csi/platter/pkg/cloud/gce"
	"github.com/platter-csi/platter/pkg/driver"
	"github.com/platter-csi/platter/pkg/driver/controller"
	"github.com/platter-csi/platter/pkg/emulator"
)

const (
	gib          = cloud.GiB
	region       = emulator.DefaultRegion
	otherProject = "other-project"
	kmsKey       = "projects/sandbox/locations/us-central1/keyRings/Ring/cryptoKeys/Key"

	writer      = csi.VolumeCapability_AccessMode_SINGLE_NODE_WRITER
	oneReader   = csi.VolumeCapability_AccessMode_SINGLE_NODE_READER_ONLY
	manyReaders = csi.VolumeCapability_AccessMode_MULTI_NODE_READER_ONLY
	manyWriters = csi.VolumeCapability_AccessMode_MULTI_NODE_MULTI_WRITER
)

type values = map[string]string

// rig is a controller that is reached over gRPC, on an emulated cloud with
// realistic latency that grants only the documented permissions.
type rig struct {
	*testing.T
	csi.ControllerClient
	csi.GroupControllerClient
	cloud   *emulator.Emulator
	service *controller.Service
	stop    func()
}

// scenario runs a test on a fake clock.
func scenario(t *testing.T, test func(r *rig), tweaks ...func(*emulator.Config)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		config := emulator.Config{
			OtherProjects: []string{otherProject}, Latency: emulator.RealisticLatency(),
			Permissions: gce.Permissions, AssumeReferences: true,
		}
		for _, tweak := range tweaks {
			tweak(&config)
		}
		r := &rig{T: t, cloud: emulator.New(config), stop: func() {}}
		defer func() {
			r.stop()
			r.cloud.Close()
		}()
		r.restart(controller.Config{})
		test(r)
	})
}

// scenarios runs one subtest for each case.
func scenarios[C any](t *testing.T, cases map[string]C, test func(r *rig, c C)) {
	for name, c := range cases {
		t.Run(name, func(t *testing.T) { scenario(t, func(r *rig) { test(r, c) }) })
	}
}

// restart replaces the controller with one that knows nothing of it.
func (r *rig) restart(config controller.Config) { r.restartWith(r.cloudClient(), config) }

func (r *rig) cloudClient() *gce.Client {
	config := gce.Config{Project: emulator.DefaultProject, Zone: emulator.DefaultZone, HTTPClient: r.cloud.Client()}
	return must(gce.New(r.Context(), config))(r)
}

func (r *rig) restartWith(client *gce.Client, config controller.Config) {
	r.stop()
	r.service = controller.New(client, config)
	server := driver.NewServer(cloud.DefaultDriverName, slog.New(slog.DiscardHandler), nil)
	r.service.Register(server)
	listener := bufconn.Listen(64 << 10)
	go func() { _ = server.Serve(listener) }()
	conn := must(grpc.NewClient("passthrough:///controller", grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) {
			return listener.DialContext(ctx)
		})))(r)
	r.ControllerClient, r.GroupControllerClient = csi.NewControllerClient(conn), csi.NewGroupControllerClient(conn)
	r.stop = func() {
		_ = conn.Close()
		server.Stop()
		client.Close()
	}
}

func (r *rig) within(limit time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(r.Context(), limit)
	r.Cleanup(cancel)
	return ctx
}

// ctx has the deadline that the sidecars give.
func (r *rig) ctx() context.Context { return r.within(250 * time.Second) }

func must[T any](value T, err error) func(*rig) T {
	return func(r *rig) T {
		r.Helper()
		r.ok(err)
		return value
	}
}

func errorOf[T any](_ T, err error) error { return err }

func (r *rig) ok(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

// fails checks an error's code, and that its message has each of the words.
func (r *rig) fails(err error, code codes.Code, words ...string) {
	r.Helper()
	if status.Code(err) != code {
		r.Fatalf("got %v, want code %s", err, code)
	}
	for _, word := range words {
		if !strings.Contains(status.Convert(err).Message(), word) {
			r.Errorf("%q is missing from: %v", word, err)
		}
	}
}

// undecided checks for a code that makes the provisioner come back for its disk.
func (r *rig) undecided(err error) {
	r.Helper()
	if code := status.Code(err); code != codes.DeadlineExceeded && code != codes.Unavailable && code != codes.Aborted {
		r.Fatalf("got %v, want a code that is not final", err)
	}
}

func (r *rig) equal(got, want any) {
	r.Helper()
	if diff := cmp.Diff(want, got, cmpopts.EquateEmpty()); diff != "" {
		r.Errorf("(-want +got):\n%s", diff)
	}
}

func (r *rig) calls() (total int) {
	for _, n := range r.cloud.Calls() {
		total += n
	}
	return total
}

// zone takes a letter of the home region, or a whole name.
func zone(letter string) string {
	if len(letter) > 1 {
		return letter
	}
	return region + "-" + letter
}

func terms(letters string) (list []*csi.Topology) {
	for _, letter := range strings.Fields(letters) {
		list = append(list, &csi.Topology{Segments: values{driver.ZoneKey: zone(letter)}})
	}
	return list
}

func zonesOf(volume *csi.Volume) string {
	var letters []string
	for _, term := range volume.GetAccessibleTopology() {
		letters = append(letters, strings.TrimPrefix(term.GetSegments()[driver.ZoneKey], region+"-"))
	}
	slices.Sort(letters)
	return strings.Join(letters, " ")
}

func mount(mode csi.VolumeCapability_AccessMode_Mode) *csi.VolumeCapability {
	return &csi.VolumeCapability{
		AccessType: &csi.VolumeCapability_Mount{Mount: &csi.VolumeCapability_MountVolume{}},
		AccessMode: &csi.VolumeCapability_AccessMode{Mode: mode},
	}
}

func block(mode csi.VolumeCapability_AccessMode_Mode) *csi.VolumeCapability {
	capability := mount(mode)
	capability.AccessType = &csi.VolumeCapability_Block{Block: &csi.VolumeCapability_BlockVolume{}}
	return capability
}

type option func(*csi.CreateVolumeRequest)

// request asks for 10 GiB of pd-balanced in zone a, unless options say otherwise.
func request(name string, options ...option) *csi.CreateVolumeRequest {
	req := &csi.CreateVolumeRequest{Name: name, Parameters: values{"type": "pd-balanced"}}
	for _, apply := range append([]option{sized(10*gib, 0), using(mount(writer)), offered("a")}, options...) {
		apply(req)
	}
	return req
}

// class sets parameters: key, value, key, value.
func class(pairs ...string) option {
	return func(req *csi.CreateVolumeRequest) {
		for pair := range slices.Chunk(pairs, 2) {
			req.Parameters[pair[0]] = pair[1]
		}
	}
}

func claim(name string) option {
	return class("csi.storage.k8s.io/pvc/name", name, "csi.storage.k8s.io/pvc/namespace", "shop")
}

var regional = class("replication-type", "regional-pd")

func attributes(mutable values) option {
	return func(req *csi.CreateVolumeRequest) { req.MutableParameters = mutable }
}

func sized(required, limit int64) option {
	return func(req *csi.CreateVolumeRequest) {
		req.CapacityRange = &csi.CapacityRange{RequiredBytes: required, LimitBytes: limit}
	}
}

func using(capabilities ...*csi.VolumeCapability) option {
	return func(req *csi.CreateVolumeRequest) { req.VolumeCapabilities = capabilities }
}

// offered sets the topology as the provisioner does: the same zones are requisite and, in this order, preferred.
func offered(letters string) option { return topology(letters, letters) }

func topology(requisite, preferred string) option {
	return func(req *csi.CreateVolumeRequest) {
		req.AccessibilityRequirements = &csi.TopologyRequirement{Requisite: terms(requisite), Preferred: terms(preferred)}
	}
}

func restoring(snapshotID string) option {
	return func(req *csi.CreateVolumeRequest) {
		req.VolumeContentSource = &csi.VolumeContentSource{Type: &csi.VolumeContentSource_Snapshot{
			Snapshot: &csi.VolumeContentSource_SnapshotSource{SnapshotId: snapshotID},
		}}
	}
}

func cloning(volumeID string) option {
	return func(req *csi.CreateVolumeRequest) {
		req.VolumeContentSource = &csi.VolumeContentSource{Type: &csi.VolumeContentSource_Volume{
			Volume: &csi.VolumeContentSource_VolumeSource{VolumeId: volumeID},
		}}
	}
}

func (r *rig) tryCreate(name string, options ...option) error {
	return errorOf(r.CreateVolume(r.ctx(), request(name, options...)))
}

func (r *rig) create(name string, options ...option) *csi.Volume {
	r.Helper()
	return must(r.CreateVolume(r.ctx(), request(name, options...)))(r).GetVolume()
}

func (r *rig) remove(volumeID string) error {
	return errorOf(r.DeleteVolume(r.ctx(), &csi.DeleteVolumeRequest{VolumeId: volumeID}))
}

func (r *rig) node(name, letter, machineType string) string {
	r.Helper()
	return must(r.cloud.AddInstance(emulator.InstanceSpec{Name: name, Zone: zone(letter), MachineType: machineType}))(r)
}

func publishRequest(volume *csi.Volume, node string) *csi.ControllerPublishVolumeRequest {
	return &csi.ControllerPublishVolumeRequest{
		VolumeId: volume.GetVolumeId(), VolumeContext: volume.GetVolumeContext(),
		NodeId: node, VolumeCapability: mount(writer),
	}
}

func (r *rig) publish(volume *csi.Volume, node string) error {
	return r.publishAs(volume, node, mount(writer))
}

func (r *rig) publishAs(volume *csi.Volume, node string, capability *csi.VolumeCapability) error {
	req := publishRequest(volume, node)
	req.VolumeCapability = capability
	return errorOf(r.ControllerPublishVolume(r.ctx(), req))
}

func (r *rig) unpublish(volume *csi.Volume, node string) error {
	return errorOf(r.ControllerUnpublishVolume(r.ctx(),
		&csi.ControllerUnpublishVolumeRequest{VolumeId: volume.GetVolumeId(), NodeId: node}))
}

func (r *rig) trySnapshot(name, volumeID string, parameters values) (*csi.Snapshot, error) {
	reply, err := r.CreateSnapshot(r.ctx(), &csi.CreateSnapshotRequest{
		Name: name, SourceVolumeId: volumeID, Parameters: parameters,
	})
	return reply.GetSnapshot(), err
}

func (r *rig) snapshot(name string, volume *csi.Volume) string {
	r.Helper()
	return must(r.trySnapshot(name, volume.GetVolumeId(), nil))(r).GetSnapshotId()
}

// seed adds a disk that the controller did not make.
func (r *rig) seed(spec emulator.DiskSpec) *csi.Volume {
	r.Helper()
	return &csi.Volume{VolumeId: must(r.cloud.AddDisk(spec))(r)}
}

func (r *rig) disk(volume *csi.Volume) emulator.Disk {
	r.Helper()
	disk, ok := r.cloud.Disk(volume.GetVolumeId())
	if !ok {
		r.Fatalf("the cloud has no disk %s", volume.GetVolumeId())
	}
	return disk
}

// holders names the instances that hold a volume.
func (r *rig) holders(volume *csi.Volume) (names []string) {
	for _, user := range r.disk(volume).Users {
		names = append(names, path.Base(user))
	}
	return names
}

// attachments gives the mode of each device of an instance but its boot disk.
func (r *rig) attachments(node string) values {
	instance, _ := r.cloud.Instance(node)
	modes := values{}
	for _, disk := range instance.Disks[1:] {
		modes[disk.DeviceName] = disk.Mode
	}
	return modes
}
