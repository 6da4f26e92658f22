package fleet

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/bqferry/bqferry/internal/period"
	"github.com/bqferry/bqferry/internal/pipeline"
	"github.com/bqferry/bqferry/internal/state"
)

const (
	maxQueued = 1000
	// gatherFor is how long an event waits for others to join it.
	gatherFor = time.Second
)

// Submit refuses an order with one of these. Either may be tried again later.
var (
	ErrBusy     = errors.New("too many runs are queued for this pipeline")
	ErrStopping = errors.New("the server is stopping")
)

// queue holds a member's runs while it is served.
//
// Orders for the same work form a line: one runs, and all that come meanwhile share the next run.
// None joins a run that has started, since that may have listed the source already. So a burst of
// any size costs two runs. All events of one day are the same work, because one job loads them.
type queue struct {
	member *Member
	// lanes bound the runs at once for each kind of order, so that a flood of one holds up no other.
	lanes map[string]chan struct{}
	wg    sync.WaitGroup

	mu      sync.Mutex
	ctx     context.Context // nil unless the queue takes orders
	tickets []*Ticket
}

// Ticket stands for a run that was asked for.
type Ticket struct {
	line line
	done chan struct{}
	// The queue's lock guards the rest.
	mu    *sync.Mutex
	order Order
	run   state.Run
}

type line struct {
	by       string
	from, to int64
	force    bool
}

func newQueue(m *Member) *queue {
	lane := func(width int) chan struct{} { return make(chan struct{}, width) }
	return &queue{member: m, lanes: map[string]chan struct{}{
		BySchedule: lane(1), ByRetry: lane(1), ByAPI: lane(4), ByEvent: lane(32),
	}}
}

func (q *queue) open(ctx context.Context) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.ctx = ctx
}

// wait returns when the runs have ended. It is called after the context has.
func (q *queue) wait() {
	q.mu.Lock()
	q.ctx = nil
	q.mu.Unlock()
	q.wg.Wait()
}

// Submit queues a run on a fleet that was started. It goes on whatever becomes of the caller.
func (m *Member) Submit(order Order) (*Ticket, error) {
	q := m.queue
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.ctx == nil || q.ctx.Err() != nil {
		return nil, ErrStopping
	}
	t := &Ticket{line: m.lineOf(order), done: make(chan struct{}), mu: &q.mu, order: order, run: m.newRun(order)}
	if order.Key != "" {
		sum := sha256.Sum256([]byte(m.Info.Name + "\x00" + order.Key))
		t.run.ID = hex.EncodeToString(sum[:13])
		if known, ok := q.findLocked(t.run.ID); ok {
			return known, nil
		}
	}
	var ahead *Ticket
	for _, other := range q.tickets {
		if other.line == t.line {
			ahead = other
		}
	}
	if ahead != nil && ahead.run.State == state.Queued && order.Key == "" {
		ahead.widen(order.Period)
		return ahead, nil
	}
	if len(q.tickets) >= maxQueued && order.By != BySchedule {
		return nil, ErrBusy
	}
	q.tickets = append(q.tickets, t)
	ctx := q.ctx
	q.wg.Go(func() { q.work(ctx, t, ahead) })
	return t, nil
}

func (m *Member) lineOf(order Order) line {
	from, to := order.Period.From, order.Period.To
	if order.By == ByEvent && !from.IsZero() {
		y, month, d := from.In(m.Info.Location).Date()
		from, to = time.Date(y, month, d, 0, 0, 0, 0, time.UTC), time.Time{}
	}
	return line{order.By, from.Unix(), to.Unix(), order.Force}
}

func (t *Ticket) widen(more pipeline.Period) {
	own := &t.order.Period
	own.From, own.To = period.Earlier(own.From, more.From), period.Later(own.To, more.To)
	t.run.From, t.run.Until = own.From, own.To
}

func (q *queue) work(ctx context.Context, t, ahead *Ticket) {
	defer func() {
		q.mu.Lock()
		defer q.mu.Unlock()
		q.tickets = slices.DeleteFunc(q.tickets, func(other *Ticket) bool { return other == t })
		close(t.done)
	}()
	if ahead != nil {
		<-ahead.done
	}
	if t.line.by == ByEvent {
		sleep(ctx, gatherFor)
	}
	lane := q.lanes[t.line.by]
	lane <- struct{}{}
	defer func() { <-lane }()
	if ctx.Err() != nil {
		return
	}
	q.mu.Lock()
	t.run.State, t.run.Started = state.Running, time.Now()
	run, order := t.run, t.order
	q.mu.Unlock()

	if run = q.member.execute(ctx, run, order); run.State != state.Done {
		return
	}
	q.member.logRun(ctx, run)
	q.mu.Lock()
	defer q.mu.Unlock()
	t.run = run
}

func (m *Member) logRun(ctx context.Context, run state.Run) {
	r, level := run.Result, slog.LevelInfo
	attrs := []any{
		"run", run.ID, "trigger", run.Trigger, "outcome", string(r.Outcome),
		"read", r.Read, "written", r.Written, "dead", r.Dead, "rescued", r.Rescued, "seconds", r.Seconds,
	}
	switch {
	case r.Throttled:
		level = slog.LevelWarn
	case r.Outcome == pipeline.Failed:
		level = slog.LevelError
		attrs = append(attrs, "failures_in_a_row", m.state.Record().Failures)
	case r.Outcome == pipeline.Unchanged && run.Trigger == BySchedule:
		level = slog.LevelDebug
	}
	if r.Message != "" {
		attrs = append(attrs, "detail", r.Message)
	}
	m.log.Log(ctx, level, "run finished", attrs...)
}

func (q *queue) find(id string) (*Ticket, bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.findLocked(id)
}

func (q *queue) findLocked(id string) (*Ticket, bool) {
	for _, t := range q.tickets {
		if t.run.ID == id {
			return t, true
		}
	}
	for _, run := range q.member.state.Record().Runs {
		if run.ID == id {
			t := &Ticket{done: make(chan struct{}), mu: &q.mu, run: run}
			close(t.done)
			return t, true
		}
	}
	return nil, false
}

// active returns the runs that are queued or running, newest first.
func (q *queue) active() (runs []state.Run) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, t := range slices.Backward(q.tickets) {
		if t.run.State != state.Done {
			runs = append(runs, t.run)
		}
	}
	return runs
}

// Run returns the run as it is now.
func (t *Ticket) Run() state.Run {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.run
}

// Wait returns the run once it is done. It returns sooner if ctx ends or the fleet stops.
func (t *Ticket) Wait(ctx context.Context) state.Run {
	select {
	case <-t.done:
	case <-ctx.Done():
	}
	return t.Run()
}
