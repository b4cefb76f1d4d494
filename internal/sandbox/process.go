package sandbox

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/credentials/insecure"
)

const (
	// stopLimit is how long a service may take to finish its calls before it is killed.
	stopLimit = 5 * time.Second
	// keptOutput is enough of a service's last words to explain its end.
	keptOutput = 4096
)

// inherited is all of the environment that a service gets, so that it can find
// neither the user's credentials nor their cluster.
var inherited = []string{"PATH", "TMPDIR", "BLKID_FILE", "LIBMOUNT_UTAB"}

// Driver says how to run a driver's two services. The sandbox adds --endpoint
// to both command lines, and --compute-endpoint to the controller's.
type Driver struct {
	Controller, Node []string
	// PrepareNode, if set, runs in a machine before the node service starts there.
	PrepareNode func() error
}

// Process is a running CSI service.
type Process struct {
	// Endpoint is unix:// and the socket's path.
	Endpoint string
	PID      int
	// Stop ends the service and reports if it had failed. The sandbox's Close also calls it.
	Stop func() error

	conn   *grpc.ClientConn
	exited chan struct{}
}

// StartController runs the driver's controller service and waits until it answers.
func (s *Sandbox) StartController(ctx context.Context, d Driver) (*Controller, error) {
	args := slices.Concat(d.Controller, []string{"--compute-endpoint=" + s.ComputeURL})
	p, err := s.run(ctx, "controller", args, s.MetadataHost, (*exec.Cmd).Start)
	if err != nil {
		return nil, err
	}
	return &Controller{p, csi.NewControllerClient(p.conn)}, nil
}

// StartNode runs the driver's node service on m and waits until it answers.
func (s *Sandbox) StartNode(ctx context.Context, d Driver, m *Machine) (*Node, error) {
	metadataHost, err := s.serve(s.Cloud.Metadata(m.ID))
	if err == nil && d.PrepareNode != nil {
		err = m.Do(d.PrepareNode)
	}
	if err != nil {
		return nil, err
	}
	p, err := s.run(ctx, "node", d.Node, metadataHost, func(cmd *exec.Cmd) error { return m.Do(cmd.Start) })
	if err != nil {
		return nil, err
	}
	return &Node{p, csi.NewNodeClient(p.conn), m}, nil
}

func (s *Sandbox) run(
	ctx context.Context, role string, args []string, metadataHost string, start func(*exec.Cmd) error,
) (*Process, error) {
	s.started++
	socket := filepath.Join(s.sockets, fmt.Sprintf("%s-%d.sock", role, s.started))
	p := &Process{Endpoint: "unix://" + socket, exited: make(chan struct{})}
	lifetime, end := context.WithCancel(context.WithoutCancel(ctx))
	cmd := command(lifetime, slices.Concat(args, []string{"--endpoint=" + p.Endpoint}), metadataHost)
	output := &tail{next: s.config.Log}
	cmd.Stdout, cmd.Stderr = output, output
	// The pipe closes when this process ends, which tells Platter's own services to follow.
	_, err := cmd.StdinPipe()
	if err == nil {
		err = start(cmd)
	}
	if err != nil {
		end()
		return nil, fmt.Errorf("start the %s service: %w", role, err)
	}
	go func() {
		_ = cmd.Wait() // Stop reads the status
		close(p.exited)
	}()
	p.PID = cmd.Process.Pid
	p.Stop = sync.OnceValue(func() error {
		end()
		<-p.exited
		if cmd.ProcessState.ExitCode() > 0 {
			return fmt.Errorf("the %s service ended with %v, after printing:\n%s", role, cmd.ProcessState, output.last)
		}
		return nil
	})
	s.atClose(p.Stop)
	if err := s.connect(ctx, p); err != nil {
		// Close adds what the service printed.
		return nil, fmt.Errorf("the %s service did not start: %w", role, err)
	}
	return p, nil
}

func command(lifetime context.Context, args []string, metadataHost string) *exec.Cmd {
	cmd := exec.CommandContext(lifetime, args[0], args[1:]...)
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) }
	cmd.WaitDelay = stopLimit
	cmd.Env = []string{"GCE_METADATA_HOST=" + metadataHost}
	for _, name := range inherited {
		if value, ok := os.LookupEnv(name); ok {
			cmd.Env = append(cmd.Env, name+"="+value)
		}
	}
	return cmd
}

func (s *Sandbox) connect(ctx context.Context, p *Process) (err error) {
	const redial = 10 * time.Millisecond
	p.conn, err = grpc.NewClient(p.Endpoint, grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithConnectParams(grpc.ConnectParams{
			Backoff:           backoff.Config{BaseDelay: redial, Multiplier: 1, MaxDelay: redial},
			MinConnectTimeout: time.Minute,
		}))
	if err != nil {
		return err
	}
	s.atClose(p.conn.Close)
	ctx, cancel := p.whileRunning(ctx)
	defer cancel()
	if _, err = csi.NewIdentityClient(p.conn).Probe(ctx, &csi.ProbeRequest{}, grpc.WaitForReady(true)); ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}

// whileRunning returns a context that also ends with the process.
func (p *Process) whileRunning(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancelCause(ctx)
	go func() {
		select {
		case <-p.exited:
			cancel(errors.New("its process ended"))
		case <-ctx.Done():
		}
	}()
	return ctx, func() { cancel(nil) }
}

// tail keeps the end of what passes through it.
type tail struct {
	last []byte
	next io.Writer
}

func (t *tail) Write(text []byte) (int, error) {
	t.last = append(t.last, text...)
	t.last = t.last[max(0, len(t.last)-keptOutput):]
	if t.next != nil {
		return t.next.Write(text)
	}
	return len(text), nil
}
