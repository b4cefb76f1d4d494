package driver

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"os"
	"os/signal"
	"regexp"
	"syscall"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/platter-csi/platter/internal/version"
	"github.com/platter-csi/platter/pkg/cloud"
)

// Program is what both driver programs have before they do their own work.
type Program struct {
	Name     string
	Endpoint string
	Log      *slog.Logger
	Metrics  *prometheus.Registry
	// HTTP serves --http-endpoint. A program may add paths to it.
	HTTP *http.ServeMux
}

// The CSI spec's rule for a plugin's name.
var driverNamePattern = regexp.MustCompile(`^[a-zA-Z0-9]([-.a-zA-Z0-9]{0,61}[a-zA-Z0-9])?$`)

// Main adds the shared flags to flags, parses the command line and calls run
// with a context that SIGTERM ends. about heads the help text.
func Main(flags *flag.FlagSet, about string, run func(context.Context, Program) error) {
	program := Program{Metrics: prometheus.NewRegistry(), HTTP: http.NewServeMux()}
	flags.StringVar(&program.Endpoint, "endpoint", "unix:/csi/csi.sock",
		"Where to serve CSI: unix:/path or tcp://host:port.")
	flags.StringVar(&program.Name, "driver-name", cloud.DefaultDriverName,
		"The name that storage classes give as their provisioner.")
	httpEndpoint := flags.String("http-endpoint", "", "Where to serve /metrics and /healthz, such as :9808. Off if empty.")
	verbosity := flags.Int("v", 0, "From 4 up, also log the calls that only read.")
	showVersion := flags.Bool("version", false, "Print the version and exit.")
	flags.Usage = func() {
		_, _ = fmt.Fprintf(flags.Output(), "%s\n\nFlags:\n", about)
		flags.PrintDefaults()
	}
	if flags.Parse(os.Args[1:]) != nil {
		os.Exit(2)
	}
	if *showVersion {
		fmt.Println(version.String())
		return
	}
	level := slog.LevelInfo
	if *verbosity >= 4 {
		level = slog.LevelDebug
	}
	program.Log = slog.New(slog.NewJSONHandler(os.Stderr, &slog.HandlerOptions{Level: level}))
	slog.SetDefault(program.Log)
	if err := program.start(flags.Args(), *httpEndpoint, run); err != nil {
		program.Log.Error("stopped", "error", err)
		os.Exit(1)
	}
}

func (p Program) start(args []string, httpEndpoint string, run func(context.Context, Program) error) error {
	if len(args) > 0 {
		return fmt.Errorf("unexpected argument %q; flags are written --name=value", args[0])
	}
	if !driverNamePattern.MatchString(p.Name) {
		return fmt.Errorf("--driver-name %q must be 1 to 63 letters, digits, dots and dashes", p.Name)
	}
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM, os.Interrupt)
	defer stop()
	if httpEndpoint != "" {
		listener, err := new(net.ListenConfig).Listen(ctx, "tcp", httpEndpoint)
		if err != nil {
			return fmt.Errorf("--http-endpoint: %w", err)
		}
		go p.serveHTTP(listener)
	}
	p.Log.Info("starting", "driver", p.Name, "version", version.String(), "endpoint", p.Endpoint)
	if err := run(ctx, p); !errors.Is(err, context.Canceled) {
		return err
	}
	return nil
}

func (p Program) serveHTTP(listener net.Listener) {
	p.Metrics.MustRegister(collectors.NewGoCollector())
	p.Metrics.MustRegister(collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	p.HTTP.Handle("GET /metrics", promhttp.HandlerFor(p.Metrics, promhttp.HandlerOpts{DisableCompression: true}))
	p.HTTP.HandleFunc("GET /healthz", func(w http.ResponseWriter, r *http.Request) {
		if err := dialable(r.Context(), p.Endpoint); err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
		}
	})
	server := &http.Server{Handler: p.HTTP, ReadHeaderTimeout: 10 * time.Second}
	p.Log.Error("the HTTP server stopped", "error", server.Serve(listener))
}

// dialable fails until the CSI socket is served, and again if someone removes it.
func dialable(ctx context.Context, endpoint string) error {
	network, address, err := splitEndpoint(endpoint)
	if err != nil {
		return err
	}
	conn, err := new(net.Dialer).DialContext(ctx, network, address)
	if err != nil {
		return err
	}
	return conn.Close()
}
