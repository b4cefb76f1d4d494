//go:build linux

package node

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"path/filepath"

	"google.golang.org/grpc"
	registration "k8s.io/kubelet/pkg/apis/pluginregistration/v1"

	"github.com/platter-csi/platter/pkg/driver"
)

// Register tells the kubelet of the CSI socket until ctx ends, through a
// socket in the folder that it watches. The kubelet must see the CSI socket at
// the same path. It registers the driver again after its own restart, and retries when that fails.
func Register(ctx context.Context, folder, driverName string, csiSocket net.Addr, log *slog.Logger) error {
	if csiSocket.Network() != "unix" || !filepath.IsAbs(csiSocket.String()) {
		return fmt.Errorf("the kubelet cannot reach %s; to register, serve on unix:/absolute/path", csiSocket)
	}
	listener, err := driver.Listen(ctx, "unix:"+filepath.Join(folder, driverName+"-reg.sock"))
	if err != nil {
		return fmt.Errorf("register with the kubelet: %w; mount its plugins_registry folder at %s", err, folder)
	}
	server := grpc.NewServer()
	registration.RegisterRegistrationServer(server, registrar{driverName: driverName, csiSocket: csiSocket.String(), log: log})
	return driver.Serve(ctx, server, listener)
}

type registrar struct {
	registration.UnimplementedRegistrationServer
	driverName, csiSocket string
	log                   *slog.Logger
}

func (r registrar) GetInfo(context.Context, *registration.InfoRequest) (*registration.PluginInfo, error) {
	return &registration.PluginInfo{Type: registration.CSIPlugin, Name: r.driverName, Endpoint: r.csiSocket, SupportedVersions: []string{"1.0.0"}}, nil
}

func (r registrar) NotifyRegistrationStatus(ctx context.Context, status *registration.RegistrationStatus) (*registration.RegistrationStatusResponse, error) {
	if status.GetPluginRegistered() {
		r.log.InfoContext(ctx, "registered with the kubelet")
	} else {
		r.log.ErrorContext(ctx, "the kubelet did not register the driver, and will try again", "error", status.GetError())
	}
	return &registration.RegistrationStatusResponse{}, nil
}
