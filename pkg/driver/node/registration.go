//go:build linux

package node

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"time"

	"google.golang.org/grpc"
	registration "k8s.io/kubelet/pkg/apis/pluginregistration/v1"

	"github.com/platter-csi/platter/pkg/driver"
)

const (
	firstRetry, maxRetry = time.Second, time.Minute
	socketCheckInterval  = time.Second
	// kubeletTimeout outlasts the two minutes that the kubelet gives NodeGetInfo.
	kubeletTimeout = 3 * time.Minute
)

// Register keeps the driver registered with the kubelet until ctx ends, through a socket in the directory that the
// kubelet watches. The kubelet must see the CSI socket at the same path. Before Kubernetes 1.36 it tries once
// for each socket that appears, so trying again means making the socket again.
func (s *Service) Register(ctx context.Context, dir string, csiSocket net.Addr) error {
	if csiSocket.Network() != "unix" || !filepath.IsAbs(csiSocket.String()) {
		return fmt.Errorf("the kubelet cannot reach %s; to register, serve on unix:/absolute/path", csiSocket)
	}
	path := filepath.Join(dir, s.config.DriverName+"-reg.sock")
	for pause := firstRetry; ; pause = min(2*pause, maxRetry) {
		listener, err := driver.Listen(ctx, "unix:"+path)
		if err != nil {
			return fmt.Errorf("register with the kubelet: %w; mount its plugins_registry folder at %s", err, dir)
		}
		cause := s.serveRegistration(ctx, listener, csiSocket.String())
		if s.registered.Swap(false) {
			pause = firstRetry
		}
		if ctx.Err() != nil {
			return nil
		}
		s.config.Log.WarnContext(ctx, "registering with the kubelet again", "cause", cause, "after", pause)
		if !sleep(ctx, pause) {
			return nil
		}
	}
}

// Registered reports whether the kubelet has accepted the driver.
func (s *Service) Registered() bool { return s.registered.Load() }

// serveRegistration serves one socket until there is cause to make another, and returns that cause.
func (s *Service) serveRegistration(ctx context.Context, listener net.Listener, csiSocket string) error {
	ctx, restart := context.WithCancelCause(ctx)
	defer restart(nil)
	server := grpc.NewServer()
	registration.RegisterRegistrationServer(server, registrar{service: s, csiSocket: csiSocket, restart: restart})
	go func() { restart(s.watchRegistration(ctx, listener.Addr().String())) }()
	go func() { restart(s.awaitMissingLabels(ctx)) }()
	go func() { restart(s.awaitOtherLimit(ctx)) }()
	if err := driver.Serve(ctx, server, listener); err != nil {
		return err
	}
	return context.Cause(ctx)
}

func (s *Service) watchRegistration(ctx context.Context, socket string) error {
	for started := time.Now(); sleep(ctx, socketCheckInterval); {
		if _, err := os.Lstat(socket); err != nil {
			return fmt.Errorf("the registration socket has gone: %w", err)
		}
		if !s.Registered() && time.Since(started) > kubeletTimeout {
			return errors.New("the kubelet has not answered")
		}
	}
	return nil
}

// awaitMissingLabels returns once the Node can be read, if the driver has registered without its labels.
// On a new node the plugin often starts before kube-proxy has made the API server reachable.
func (s *Service) awaitMissingLabels(ctx context.Context) error {
	for pause := firstRetry; sleep(ctx, pause); {
		if !s.Registered() || !s.labelsMissing.Load() {
			continue
		}
		if _, err := nodeLabels(ctx, s.config.NodeName); err == nil {
			return errors.New("the Node's labels can now be read")
		}
		pause = min(2*pause, maxRetry)
	}
	return nil
}

// sleep reports false if ctx ends first.
func sleep(ctx context.Context, duration time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(duration):
		return true
	}
}

type registrar struct {
	registration.UnimplementedRegistrationServer
	service   *Service
	csiSocket string
	restart   context.CancelCauseFunc
}

func (r registrar) GetInfo(context.Context, *registration.InfoRequest) (*registration.PluginInfo, error) {
	return &registration.PluginInfo{
		Type:              registration.CSIPlugin,
		Name:              r.service.config.DriverName,
		Endpoint:          r.csiSocket,
		SupportedVersions: []string{"1.0.0"},
	}, nil
}

func (r registrar) NotifyRegistrationStatus(
	ctx context.Context, status *registration.RegistrationStatus,
) (*registration.RegistrationStatusResponse, error) {
	r.service.registered.Store(status.GetPluginRegistered())
	if status.GetPluginRegistered() {
		r.service.config.Log.InfoContext(ctx, "registered with the kubelet")
	} else {
		r.service.config.Log.ErrorContext(ctx, "the kubelet did not register the driver", "error", status.GetError())
		r.restart(errors.New("the last attempt failed"))
	}
	return &registration.RegistrationStatusResponse{}, nil
}
