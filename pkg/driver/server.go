package driver

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"net"
	"net/url"
	"os"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/prometheus/client_golang/prometheus"
	"google.golang.org/grpc"
	"google.golang.org/grpc/stats"

	"github.com/platter-csi/platter/internal/version"
	"github.com/platter-csi/platter/pkg/cloud"
)

// maxRequestBytes is far above what the CSI spec's size limits allow a request to hold.
const maxRequestBytes = 1 << 20

// NewServer returns a gRPC server with the identity service and the
// interceptor. The caller registers the controller or node service on it.
// A nil registry exports no metrics.
func NewServer(driverName string, log *slog.Logger, registry prometheus.Registerer) *grpc.Server {
	server := grpc.NewServer(
		grpc.UnaryInterceptor(newInterceptor(driverName, log, registry).intercept),
		grpc.StatsHandler(termPerConnection{}),
		grpc.MaxRecvMsgSize(maxRequestBytes),
		grpc.WaitForHandlers(true),
	)
	csi.RegisterIdentityServer(server, identity{name: driverName, version: version.String()})
	return server
}

// termPerConnection gives the calls of each connection a cloud.Term of their own.
type termPerConnection struct{}

func (termPerConnection) TagConn(ctx context.Context, _ *stats.ConnTagInfo) context.Context {
	return cloud.WithTerm(ctx)
}

func (termPerConnection) TagRPC(ctx context.Context, _ *stats.RPCTagInfo) context.Context { return ctx }
func (termPerConnection) HandleConn(context.Context, stats.ConnStats)                     {}
func (termPerConnection) HandleRPC(context.Context, stats.RPCStats)                       {}

// Listen opens unix:/path, unix:///path or tcp://host:port, replacing a socket that a crash left behind.
func Listen(ctx context.Context, endpoint string) (net.Listener, error) {
	network, address, err := splitEndpoint(endpoint)
	if err != nil {
		return nil, err
	}
	if info, err := os.Lstat(address); network == "unix" && err == nil && info.Mode().Type() == fs.ModeSocket {
		if err := os.Remove(address); err != nil {
			return nil, err
		}
	}
	return new(net.ListenConfig).Listen(ctx, network, address)
}

func splitEndpoint(endpoint string) (network, address string, err error) {
	u, err := url.Parse(endpoint)
	if err != nil || (u.Scheme != "unix" && u.Scheme != "tcp") || u.Host+u.Path+u.Opaque == "" {
		return "", "", fmt.Errorf("endpoint %q is neither unix:/path/to/socket nor tcp://host:port", endpoint)
	}
	return u.Scheme, u.Host + u.Path + u.Opaque, nil
}

// Serve answers calls until ctx ends, and then lets the running ones finish.
func Serve(ctx context.Context, server *grpc.Server, listener net.Listener) error {
	stop := context.AfterFunc(ctx, server.GracefulStop)
	defer stop()
	if err := server.Serve(listener); !errors.Is(err, grpc.ErrServerStopped) {
		return err
	}
	return nil
}
