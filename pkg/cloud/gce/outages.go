package gce

import (
	"context"
	"errors"
	"io"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/platter-csi/platter/pkg/cloud"
)

const (
	// slowRequest is how long a request may take before its zone is probed.
	slowRequest = 2 * time.Second
	// downAfter is how long the probes must go unanswered before the zone counts as down.
	downAfter    = 3 * time.Second
	probeSpacing = 500 * time.Millisecond
	// A few requests to a zone that is down wait this long for a probe, so that the first one
	// after an outage succeeds. The others fail at once, and free their sidecar's workers.
	recoveryWait    = 750 * time.Millisecond
	recoveryWaiters = 8
)

// outageError means that a request was not sent, or a read was given up, because its zone or region is down.
type outageError struct {
	// location is zones/Z or regions/R.
	location string
}

func (e *outageError) Error() string {
	return "the Compute API does not answer for " + e.location
}

func (e *outageError) Unwrap() error { return &cloud.Error{Kind: cloud.Transient, Message: e.Error()} }

// IsOutage reports whether a call failed because a zone or region does not answer.
func IsOutage(err error) bool {
	_, ok := errors.AsType[*outageError](err)
	return ok
}

// outages is a circuit breaker for each zone and region. Without it, the calls
// for one zone that hangs would soon occupy every worker of a sidecar.
type outages struct {
	next     http.RoundTripper
	lifetime context.Context
	// byLocation maps zones/Z and regions/R to their *breaker.
	byLocation sync.Map
}

type breaker struct {
	*outages
	location, probeURL string
	answered           signal

	mu sync.Mutex
	// up ends when the location goes down, and is replaced when it answers again.
	up       context.Context
	markDown context.CancelFunc
	// lastTook is the duration of the last request that was answered.
	lastTook  time.Duration
	lastProbe time.Time
	suspected bool
	waiters   int
}

// breakerFor returns nil for a request that belongs to no zone or region.
func (o *outages) breakerFor(req *http.Request) *breaker {
	// The path is /compute/VERSION/projects/P/zones/Z/COLLECTION, and perhaps more.
	parts := strings.SplitN(req.URL.Path, "/", 8)
	if len(parts) < 8 || (parts[5] != "zones" && parts[5] != "regions") {
		return nil
	}
	location := parts[5] + "/" + parts[6]
	known, ok := o.byLocation.Load(location)
	if !ok {
		probe := *req.URL
		probe.Path, probe.RawPath = strings.Join(parts[:7], "/")+"/disks", ""
		probe.RawQuery = "maxResults=1&fields=kind"
		b := &breaker{outages: o, location: location, probeURL: probe.String()}
		b.up, b.markDown = context.WithCancel(context.Background())
		known, _ = o.byLocation.LoadOrStore(location, b)
	}
	return known.(*breaker)
}

// send makes a request unless its location is down. It calls cancel if the location goes down during a read.
func (o *outages) send(req *http.Request, cancel context.CancelFunc) (*http.Response, error) {
	b := o.breakerFor(req)
	if b == nil {
		return o.next.RoundTrip(req)
	}
	up := b.awaitRecovery(req.Context())
	if up.Err() != nil {
		return nil, &outageError{b.location}
	}
	isWait := strings.HasSuffix(req.URL.Path, "/wait")
	// A write is never cut off, because it could land after its retry has looked for it.
	isRead := isWait || req.Method == http.MethodGet
	if isRead {
		defer context.AfterFunc(up, cancel)()
	}
	if !isWait {
		defer time.AfterFunc(slowRequest, b.suspect).Stop()
	}
	start := time.Now()
	resp, err := o.next.RoundTrip(req)
	switch {
	case err != nil && isRead && up.Err() != nil:
		return nil, &outageError{b.location}
	case err != nil:
	case resp.StatusCode >= http.StatusInternalServerError:
		go b.suspect()
	case isWait:
		// A wait that was held since before an outage says nothing about the present.
	default:
		b.markUp(time.Since(start))
	}
	return resp, err
}

// isDown makes no request, so its answer may be old.
func (o *outages) isDown(location string) bool {
	b, ok := o.byLocation.Load(location)
	return ok && b.(*breaker).state().Err() != nil
}

// staysDown is like isDown, but gives a location that is down a chance to answer first.
func (o *outages) staysDown(ctx context.Context, location string) bool {
	b, ok := o.byLocation.Load(location)
	return ok && b.(*breaker).awaitRecovery(ctx).Err() != nil
}

func (b *breaker) state() context.Context {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.up
}

func (b *breaker) markUp(took time.Duration) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.lastTook = took
	if b.up.Err() != nil {
		b.up, b.markDown = context.WithCancel(context.Background())
	}
	b.answered.fire()
}

// suspect probes the location until anything is answered, and marks it down if nothing is.
func (b *breaker) suspect() {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.suspected || b.up.Err() != nil {
		return
	}
	// A service that is slow for everything gets more time, or no read would ever finish.
	deadline, answered := time.Now().Add(max(downAfter, 2*b.lastTook)), b.answered.next()
	b.suspected = true
	defer func() { b.suspected = false }()
	for b.unlockedWait(b.lifetime, answered, probeSpacing) {
		if !time.Now().Before(deadline) {
			b.markDown()
			return
		}
		b.probe()
	}
}

// awaitRecovery returns the location's state, after a short wait for a probe if it is down.
func (b *breaker) awaitRecovery(ctx context.Context) context.Context {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.up.Err() == nil || b.waiters >= recoveryWaiters {
		return b.up
	}
	b.waiters++
	defer func() { b.waiters-- }()
	answered := b.answered.next()
	// The last probe may be too recent for another now, and yet have been sent before the recovery.
	spacingLeft := max(0, probeSpacing-time.Since(b.lastProbe))
	if spacingLeft == 0 || b.unlockedWait(ctx, answered, spacingLeft) {
		b.probe()
		b.unlockedWait(ctx, answered, recoveryWait)
	}
	return b.up
}

// unlockedWait lets go of b.mu while it waits, and reports whether the whole time passed without an answer.
func (b *breaker) unlockedWait(ctx context.Context, answered <-chan struct{}, d time.Duration) bool {
	b.mu.Unlock()
	defer b.mu.Lock()
	select {
	case <-time.After(d):
		return true
	case <-answered:
	case <-ctx.Done():
	}
	return false
}

// probe starts the cheapest read that the location has to serve itself, unless one has just been sent.
// It needs b.mu held.
func (b *breaker) probe() {
	if time.Since(b.lastProbe) < probeSpacing {
		return
	}
	start := time.Now()
	b.lastProbe = start
	go func() {
		ctx, cancel := context.WithTimeout(b.lifetime, attemptTimeout)
		defer cancel()
		req, err := http.NewRequestWithContext(ctx, http.MethodGet, b.probeURL, nil)
		if err != nil {
			return
		}
		resp, err := b.next.RoundTrip(req)
		if err != nil {
			return
		}
		defer resp.Body.Close()
		_, _ = io.Copy(io.Discard, resp.Body) // only so that the connection can be used again
		if resp.StatusCode < http.StatusInternalServerError {
			b.markUp(time.Since(start))
		}
	}()
}
