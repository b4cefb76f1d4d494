package driver_test

import (
	"bytes"
	"context"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/testutil"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"

	"github.com/platter-csi/platter/internal/filesystem"
	"github.com/platter-csi/platter/pkg/cloud"
	"github.com/platter-csi/platter/pkg/driver"
)

type service struct {
	csi.UnimplementedControllerServer
	handle func(context.Context) error
}

func (s service) CreateVolume(ctx context.Context, _ *csi.CreateVolumeRequest) (*csi.CreateVolumeResponse, error) {
	return &csi.CreateVolumeResponse{}, s.handle(ctx)
}

type served struct {
	csi.ControllerClient
	log     bytes.Buffer
	metrics *prometheus.Registry
	stop    context.CancelFunc
	stopped chan error
}

func serve(t *testing.T, handle func(context.Context) error) *served {
	t.Helper()
	s := &served{metrics: prometheus.NewRegistry(), stopped: make(chan error, 1)}
	endpoint := "unix:" + filepath.Join(t.TempDir(), "s")
	listener, err := driver.Listen(t.Context(), endpoint)
	if err != nil {
		t.Fatal(err)
	}
	server := driver.NewServer("test", slog.New(slog.NewJSONHandler(&s.log, &slog.HandlerOptions{Level: slog.LevelDebug})),
		s.metrics)
	csi.RegisterControllerServer(server, service{handle: handle})
	ctx, stop := context.WithCancel(t.Context())
	s.stop = stop
	go func() { s.stopped <- driver.Serve(ctx, server, listener) }()
	conn, err := grpc.NewClient(endpoint, grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { conn.Close() })
	s.ControllerClient = csi.NewControllerClient(conn)
	return s
}

func TestErrorsBecomeCodes(t *testing.T) {
	for want, handle := range map[codes.Code]func(context.Context) error{
		codes.ResourceExhausted: func(context.Context) error {
			return fmt.Errorf("wrapped: %w", cloud.Errorf(cloud.Exhausted, "quota"))
		},
		codes.DeadlineExceeded: func(context.Context) error { return fmt.Errorf("wrapped: %w", context.DeadlineExceeded) },
		codes.Aborted:          func(context.Context) error { return status.Error(codes.Aborted, "token") },
		codes.Internal:         func(context.Context) error { return os.ErrPermission },
		codes.Unavailable:      func(context.Context) error { panic("a bug") },
	} {
		if _, err := serve(t, handle).CreateVolume(t.Context(), &csi.CreateVolumeRequest{}); status.Code(err) != want {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func TestCallsAreLoggedWithoutSecretsAndCounted(t *testing.T) {
	s := serve(t, func(ctx context.Context) error {
		driver.DescribeDisk(ctx, cloud.DiskSpec{Type: "pd-ssd"})
		return nil
	})
	mount := &csi.VolumeCapability_Mount{Mount: &csi.VolumeCapability_MountVolume{MountFlags: []string{"hunter2"}}}
	if _, err := s.CreateVolume(t.Context(), &csi.CreateVolumeRequest{
		Name: "data", Secrets: map[string]string{"key": "hunter2"},
		VolumeCapabilities: []*csi.VolumeCapability{{AccessType: mount}},
	}); err != nil {
		t.Fatal(err)
	}
	s.stop()
	<-s.stopped
	if log := s.log.String(); strings.Contains(log, "hunter2") || !strings.Contains(log, `"name":"data"`) {
		t.Errorf("logged %s", log)
	}
	const want = "# HELP csidriver_operation_errors CSI controller calls, successes included, " +
		"under the GCE PD CSI driver's name and labels.\n# TYPE csidriver_operation_errors counter\n" +
		`csidriver_operation_errors{disk_type="pd-ssd",driver_name="test",enable_confidential_storage="false",` +
		`enable_storage_pools="false",grpc_status_code="OK",method_name="/csi.v1.Controller/CreateVolume"} 1` + "\n"
	if err := testutil.GatherAndCompare(s.metrics, strings.NewReader(want), "csidriver_operation_errors"); err != nil {
		t.Error(err)
	}
}

func TestShutdownLetsCallsFinish(t *testing.T) {
	entered, finish := make(chan struct{}), make(chan struct{})
	s := serve(t, func(ctx context.Context) error {
		close(entered)
		<-finish
		return ctx.Err()
	})
	result := make(chan error)
	go func() {
		_, err := s.CreateVolume(t.Context(), &csi.CreateVolumeRequest{})
		result <- err
	}()
	<-entered
	s.stop()
	// New calls are turned away once the shutdown has begun.
	for code := codes.Unimplemented; code == codes.Unimplemented; {
		_, err := s.DeleteVolume(t.Context(), &csi.DeleteVolumeRequest{})
		code = status.Code(err)
	}
	close(finish)
	if err := <-result; err != nil {
		t.Errorf("the running call: %v", err)
	}
	if err := <-s.stopped; err != nil {
		t.Errorf("Serve: %v", err)
	}
}

func TestListenNeverRemovesAFile(t *testing.T) {
	path := filepath.Join(t.TempDir(), "data")
	if err := os.WriteFile(path, nil, 0o600); err != nil {
		t.Fatal(err)
	}
	if _, err := driver.Listen(t.Context(), "unix://"+path); err == nil {
		t.Error("a file that is no socket was replaced")
	}
}

// Volumes keep their context for life, so these keys cannot change.
func TestStoredVolumeContextOpens(t *testing.T) {
	stored := map[string]string{
		"force-attach": "true", "partition": "2", "fstype": "ext3", "has-content": "true",
		"block-size": "4096", "inode-size": "512", "bytes-per-inode": "65536",
	}
	want := driver.VolumeContext{
		ForceAttach: true, Partition: 2, FSType: filesystem.Ext3, HasContent: true,
		Format: filesystem.Options{BlockSize: 4096, InodeSize: 512, BytesPerInode: 65536},
	}
	if got, err := driver.ParseVolumeContext(stored); err != nil || got != want {
		t.Errorf("got %+v, %v", got, err)
	}
	if got := want.Attributes(); fmt.Sprint(got) != fmt.Sprint(stored) {
		t.Errorf("wrote %v", got)
	}
}

func TestVolumeContextAsPeopleWriteIt(t *testing.T) {
	got, err := driver.ParseVolumeContext(map[string]string{
		"partition": "", "force-attach": " TRUE ", "storage.kubernetes.io/csiProvisionerIdentity": "x",
	})
	if err != nil || got != (driver.VolumeContext{ForceAttach: true}) {
		t.Errorf("got %+v, %v", got, err)
	}
	for key, value := range map[string]string{
		"partition": "../1", "force-attach": "maybe", "inode-size": "-1", "fstype": "ntfs", "data-cache-size": "10",
	} {
		_, err := driver.ParseVolumeContext(map[string]string{key: value})
		if cloud.KindOf(err) != cloud.Invalid || !strings.Contains(err.Error(), key) {
			t.Errorf("%s=%s: got %v, want a refusal that names the key", key, value, err)
		}
	}
}
