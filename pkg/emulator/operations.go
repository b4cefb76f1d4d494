package emulator

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/google/uuid"
)

const (
	maxQueued     = 32
	maxConcurrent = 500
	maxWait       = 2 * time.Minute
	// retention is the longest that the real service keeps a finished operation, and so the dearest for filters.
	retention = 14 * 24 * time.Hour
	account   = "driver@sandbox.iam.gserviceaccount.com"
)

// job is the work behind an operation. Every function in it is optional and runs with the lock held.
type job struct {
	target *Resource
	// queue orders the job among others on the same resource.
	queue *queue
	// accept runs once nothing can refuse the request any more.
	accept func()
	// start runs when the operation leaves PENDING.
	start func() *Error
	// steps follow one another. The first one can fail without a trace.
	steps []step
	// undo runs if the operation fails.
	undo func()
	// immediate jobs are DONE in the first answer.
	immediate bool
}

type step struct {
	takes time.Duration
	do    func() *Error
}

// queue runs operations one at a time.
type queue struct {
	waiting []*operation // the first is running
	// unfinished includes stalled operations, which are not waiting yet.
	unfinished int
}

type operation struct {
	Operation
	scope    *scope
	job      *job
	fault    Fault
	finished chan struct{}
	ended    time.Time
}

func (op *operation) view(bool) any { return new(op.Operation) }

// mutation makes a handler of a function that checks a request and plans its work, changing nothing.
func mutation(operationType string, plan func(*request) (*job, *Error)) handler {
	return func(r *request) (any, *Error) {
		requestID := r.query.Get("requestId")
		if id, err := uuid.Parse(requestID); requestID != "" && (err != nil || id == uuid.Nil) {
			return nil, invalid("requestId", requestID, "Must be a valid UUID other than zero.")
		}
		r.target.scope.recentOperations()
		if op := r.target.scope.project.requests[requestID]; op != nil {
			return op.view(r.beta), nil
		}
		work, err := plan(r)
		if err != nil {
			if err.Code == "" || (err.Reason != "" && !r.fault.OtherChannel) {
				return nil, err
			}
			work = &job{target: &Resource{SelfLink: r.target.link()}, steps: []step{{do: func() *Error { return err }}}}
		}
		if work.queue != nil && work.queue.unfinished >= maxQueued {
			return nil, errQueueFull
		}
		// Inserts have limits of their own, which are not published.
		if operationType != "insert" && r.target.scope.area().usage.operations[r.method.name] >= maxConcurrent {
			return nil, errTooManyOps
		}
		return r.launch(r.newOperation(operationType, requestID, work)), nil
	}
}

func (r *request) newOperation(operationType, requestID string, work *job) *operation {
	s, now, id := r.target.scope, time.Now(), r.newID()
	name := operationName(now, id)
	op := &operation{scope: s, job: work, fault: r.fault, finished: make(chan struct{}), Operation: Operation{
		Resource:  Resource{Kind: "compute#operation", ID: id, Name: name, SelfLink: s.linkTo("operations", name)},
		RequestID: requestID, Type: operationType, TargetLink: work.target.SelfLink, TargetID: work.target.ID,
		Status: pending, User: account, Progress: new(0), InsertTime: timestamp(now), Call: r.call,
	}}
	op.Zone, op.Region = s.links()
	s.operations.add(op)
	if requestID != "" {
		s.project.requests[requestID] = op
	}
	op.count(1)
	return op
}

// operationName sorts by time, as the real service's names do.
func operationName(at time.Time, id uint64) string {
	return fmt.Sprintf("operation-%013d-%013x-%08x-%08x",
		at.UnixMilli(), at.UnixMicro(), uint32(id), uint32(id*2654435761))
}

// AddFinishedOperations gives a zone of the home project the history of a busy one: n operations on instances
// that are gone, spread evenly over the period that ends now. The zone must have no operation that is newer.
// It panics if there is no such zone.
func (e *Emulator) AddFinishedOperations(zone string, n int, period time.Duration) {
	l := e.locations["zones/"+zone]
	if l == nil {
		panic(fmt.Sprintf("emulator: no zone %q; see Config.Zones", zone))
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	s, now := e.projects[e.config.Project].in(l), time.Now()
	for i := range n {
		at, id := now.Add(-period/time.Duration(n)*time.Duration(n-i)), e.newID()
		name, stamp := operationName(at, id), timestamp(at)
		s.operations.add(&operation{scope: s, ended: at, Operation: Operation{
			Resource: Resource{Kind: "compute#operation", ID: id, Name: name, SelfLink: s.linkTo("operations", name)},
			Zone:     s.link, Type: "insert", TargetLink: s.linkTo("instances", fmt.Sprint("batch-", i)), TargetID: id,
			Status: done, User: account, Progress: new(100), InsertTime: stamp, StartTime: stamp, EndTime: stamp,
		}})
	}
}

func (op *operation) count(change int) {
	add(&op.scope.area().usage.operations, op.Call.Method, change)
	if op.job.queue != nil {
		op.job.queue.unfinished += change
	}
}

// launch sets an operation going and returns its first answer. That answer is
// unfinished even if the work takes no time, as clients of the real service must expect.
func (e *Emulator) launch(op *operation) any {
	work, first := op.job, op.Operation
	if op.fault.Stall == 0 && (work.queue == nil || len(work.queue.waiting) == 0) {
		first.Status, first.StartTime = running, first.InsertTime
	}
	if work.accept != nil {
		work.accept()
	}
	e.after(op.fault.Stall, func() {
		if work.queue != nil {
			if work.queue.waiting = append(work.queue.waiting, op); len(work.queue.waiting) > 1 {
				return
			}
		}
		e.run(op)
	})
	if work.immediate {
		first = op.Operation
	}
	return &first
}

func (e *Emulator) run(op *operation) {
	op.Status, op.StartTime = running, timestamp(time.Now())
	if op.job.start != nil {
		if err := op.job.start(); err != nil {
			e.finish(op, err)
			return
		}
	}
	e.after(op.fault.Slow, func() { e.advance(op, op.job.steps) })
}

func (e *Emulator) advance(op *operation, steps []step) {
	e.after(steps[0].takes, func() {
		err, last := op.fault.FailOperation, len(steps) == 1
		if op.fault.LeaveFailed && last {
			err = cmp.Or(err, ErrBackend)
		}
		if err == nil {
			err = steps[0].do()
		}
		switch {
		case err != nil:
			e.finish(op, err)
		case last:
			e.after(op.fault.Linger, func() { e.finish(op, nil) })
		default:
			e.advance(op, steps[1:])
		}
	})
}

func (e *Emulator) finish(op *operation, err *Error) {
	work := op.job
	if err != nil {
		op.setError(err)
		if work.undo != nil {
			work.undo()
		}
	}
	op.count(-1)
	op.job, op.ended = nil, time.Now()
	op.Status, op.Progress, op.EndTime = done, new(100), timestamp(op.ended)
	close(op.finished)
	if e.config.OnDone != nil {
		e.config.OnDone(op.Operation)
	}
	if q := work.queue; q != nil {
		if q.waiting = slices.Delete(q.waiting, 0, 1); len(q.waiting) > 0 {
			e.run(q.waiting[0])
		}
	}
}

// recentOperations forgets old operations, and their request IDs with them.
func (s *scope) recentOperations() collection[*operation] {
	for len(s.operations) > 0 && s.operations[0].Status == done && time.Since(s.operations[0].ended) > retention {
		delete(s.project.requests, s.operations[0].RequestID)
		s.operations = s.operations[1:]
	}
	return s.operations
}

func (r *request) wait() (any, *Error) {
	op, err := r.target.scope.recentOperations().find(r.target)
	if err != nil {
		return nil, err
	}
	if op.Status != done && !r.fault.EarlyWait {
		r.mu.Unlock()
		r.pause(maxWait, op.finished, r.http.Context().Done())
		r.mu.Lock()
	}
	return op.view(r.beta), nil
}
