package simulation

import (
	"context"
	"errors"
	"log/slog"
	"net/http"
	"slices"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"

	"github.com/platter-csi/platter/internal/provision"
	"github.com/platter-csi/platter/pkg/cloud"
	"github.com/platter-csi/platter/pkg/cloud/gce"
	"github.com/platter-csi/platter/pkg/driver"
	"github.com/platter-csi/platter/pkg/driver/controller"
	"github.com/platter-csi/platter/pkg/driver/controller/sweep"
)

// process is one running controller.
type process struct {
	csi.ControllerServer
	alive   context.Context
	kill    func()
	cloud   http.RoundTripper
	sweeper *sweep.Sweeper
}

var errKilled = errors.New("the process was killed")

// RoundTrip keeps what is left of a killed process away from the cloud.
func (p *process) RoundTrip(r *http.Request) (*http.Response, error) {
	if p.alive.Err() != nil {
		return nil, errKilled
	}
	return p.cloud.RoundTrip(r)
}

func (w *world) startProcess() *process {
	alive, cancel := context.WithCancel(w.ctx)
	p := &process{alive: alive, cloud: w.cloud.Client().Transport}
	client := must(gce.New(alive, gce.Config{
		Project: w.cloud.Project(), Zone: zones[0], Endpoint: "http://emulator.invalid",
		HTTPClient: &http.Client{Transport: p},
	}))
	p.sweeper = sweep.New(client, w.kubernetes.connect(), sweep.Config{
		ClusterID: clusterID, DriverName: cloud.DefaultDriverName, Interval: sweep.DefaultInterval,
		Log: slog.New(slog.DiscardHandler),
	})
	w.background.Go(func() { p.sweeper.Run(alive) })
	p.ControllerServer = controller.New(client, controller.Config{
		Defaults: provision.Defaults{ClusterName: clusterName}, ClusterID: clusterID, Sweeper: p.sweeper,
	})
	p.kill = func() {
		cancel()
		client.Close()
	}
	return p
}

// sidecar elects its own leader, and tells the driver nothing of that.
type sidecar int

const (
	provisioner sidecar = iota
	attacher
	resizer
	snapshotter
	sidecars
)

// term is one sidecar's time as the leader. Its calls are cancelled when that ends.
type term struct {
	controller int
	process    *process
	ctx        context.Context
	end        context.CancelFunc
	begun      chan struct{}
	// connection is the context that the gRPC server would give its calls. It is guarded by world.mu.
	connection context.Context
}

// elect needs w.mu held. The new leader begins after the gap, and once the
// former one's writes have reached the cloud: no driver could know of a request that is still in the network.
func (w *world) elect(s sidecar, controller int, gap time.Duration) {
	if former := w.terms[s]; former != nil {
		former.end()
	}
	t := &term{controller: controller, process: w.controllers[controller], begun: make(chan struct{})}
	t.ctx, t.end = context.WithCancel(t.process.alive)
	t.connection = cloud.WithTerm(t.ctx)
	w.terms[s] = t
	w.background.Go(func() {
		time.Sleep(min(gap, 15*time.Second))
		w.awaitWrites()
		close(t.begun)
	})
}

func (w *world) awaitWrites() {
	w.mu.Lock()
	landed := w.writesLand
	w.mu.Unlock()
	time.Sleep(time.Until(landed))
}

func (w *world) restart(controller int, gap time.Duration) {
	w.trace.add("controller %d restarts", controller)
	w.mu.Lock()
	defer w.mu.Unlock()
	w.controllers[controller].kill()
	w.controllers[controller] = w.startProcess()
	for s, t := range w.terms {
		if t.controller == controller {
			w.elect(sidecar(s), controller, gap)
		}
	}
}

// changeLeaders moves every sidecar but one at most to the other controller. Both controllers stay alive.
func (w *world) changeLeaders(stays int, gap time.Duration) {
	w.trace.add("the leaders change")
	w.mu.Lock()
	defer w.mu.Unlock()
	for s, t := range w.terms {
		if s != len(w.terms)-1-stays {
			w.elect(sidecar(s), 1-t.controller, gap)
		}
	}
}

func (w *world) leader(s sidecar) *term {
	for {
		w.mu.Lock()
		t := w.terms[s]
		w.mu.Unlock()
		if <-t.begun; t.ctx.Err() == nil || w.ctx.Err() != nil {
			return t
		}
	}
}

// rpc is one CSI call. If it succeeds, it returns a function that checks and records the answer.
type rpc func(context.Context, csi.ControllerServer) (accept func(), err error)

// task is a call that a sidecar repeats.
type task struct {
	name    string
	sidecar sidecar
	// call builds the request anew for each try.
	call func() rpc
	// quit, if set, says whether to stop after this many failures, the last with this code.
	quit func(failures int, code codes.Code) bool
}

// final codes tell a sidecar that the call has left nothing running.
func final(code codes.Code) bool {
	return !slices.Contains([]codes.Code{codes.Canceled, codes.DeadlineExceeded, codes.Unavailable, codes.Aborted}, code)
}

// run reports whether the task succeeded. It backs off as the sidecars do, and a new leader starts afresh.
func (c *claim) run(e task) bool {
	pause := time.Second
	for failures := 0; c.ctx.Err() == nil; {
		t := c.leader(e.sidecar)
		code := c.try(e, t)
		if code == codes.OK {
			if c.slips(forgottenAnswer) {
				continue
			}
			return true
		}
		if failures++; e.quit != nil && e.quit(failures, code) {
			return false
		}
		if sleep(t.ctx, pause) {
			pause = min(2*pause, 5*time.Minute)
		} else {
			pause = time.Second
		}
	}
	c.fail("never finished", c.name, "%s did not succeed, %v after the last fault", e.name, allowance)
	return false
}

// try returns OK, or a final code, only if every leader that made the call got that.
func (c *claim) try(e task, t *term) codes.Code {
	c.mu.Lock()
	connection, other := t.connection, c.controllers[1-t.controller]
	c.mu.Unlock()
	if !c.slips(twoLeaders) {
		return c.send(connection, e.name, t.process, e.call())
	}
	if e.sidecar == provisioner {
		c.change(func() { c.mayLeaveDisks = true })
	}
	c.awaitWrites()
	lag, call, answer := time.Duration(c.dice.IntN(1000))*ms, e.call(), make(chan codes.Code, 1)
	go func() {
		time.Sleep(lag)
		answer <- c.sendWithin(other.alive, c.Timeout, e.name+" (other leader)", other, call)
	}()
	first := c.send(connection, e.name, t.process, e.call())
	second := <-answer
	time.Sleep(ms)
	c.awaitWrites()
	// Leaders can overlap only as one takes over from the other, so the unbroken term begins here.
	c.change(func() { t.connection = cloud.WithTerm(t.ctx) })
	if first != second {
		return codes.Aborted
	}
	return first
}

func (c *claim) send(ctx context.Context, name string, p *process, call rpc) codes.Code {
	timeout := c.Timeout
	if c.slips(shortDeadline) {
		timeout = time.Duration(1+c.dice.IntN(1<<c.dice.IntN(14))) * ms
	}
	return c.sendWithin(ctx, timeout, name, p, call)
}

// sendWithin returns at the deadline, as a gRPC client does, even if the handler goes on.
func (c *claim) sendWithin(ctx context.Context, timeout time.Duration, name string, p *process, call rpc) codes.Code {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	c.trace.add("%s %s", c.name, name)
	var accept func()
	failure := make(chan error, 1)
	c.background.Go(func() {
		var err error
		accept, err = call(ctx, p)
		failure <- err
	})
	var err error
	select {
	case err = <-failure:
	case <-ctx.Done():
	}
	if ctx.Err() != nil {
		err = ctx.Err()
	}
	answer := driver.StatusOf(err)
	c.trace.add("%s %s: %v %s", c.name, name, answer.Code(), answer.Message())
	if err == nil {
		c.mu.Lock()
		defer c.mu.Unlock()
		accept()
		c.audit()
	}
	return answer.Code()
}

func (c *claim) slips(s slip) bool {
	if !c.stormy() || !slices.Contains(c.Slips, s) || c.dice.IntN(3) > 0 {
		return false
	}
	c.count(string(s))
	return true
}

// sleep reports whether all the time has passed.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}
