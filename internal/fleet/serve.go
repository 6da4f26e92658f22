package fleet

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	"github.com/cenkalti/backoff/v5"

	"github.com/bqferry/bqferry/internal/guard"
	"github.com/bqferry/bqferry/internal/pipeline"
	"github.com/bqferry/bqferry/internal/state"
)

// settledAfter is how long a stream must run without a failure to count as working.
const settledAfter = time.Minute

// serve keeps the member running until ctx ends.
func (m *Member) serve(ctx context.Context, timing Timing) {
	var wg sync.WaitGroup
	wg.Go(func() { m.watch(ctx) })
	wg.Go(func() { m.sample(ctx) })
	if follower, ok := m.pipeline.(pipeline.Follower); ok {
		m.follow(ctx, follower)
	} else if timing == Scheduled && m.schedule != nil {
		m.keepSchedule(ctx)
	}
	wg.Wait()
	m.queue.wait()
	m.save(ctx)
}

func newBackOff(first, most time.Duration) backoff.BackOff {
	return &backoff.ExponentialBackOff{InitialInterval: first, MaxInterval: most, Multiplier: 2, RandomizationFactor: 0.1}
}

// follow starts a stream again whenever it stops, so that it resumes once an operator has acted.
func (m *Member) follow(ctx context.Context, follower pipeline.Follower) {
	delays := newBackOff(2*time.Second, 2*time.Minute)
	for {
		started := time.Now()
		m.setFollowing(started)
		err := cmp.Or(guard.Do(func() error { return follower.Follow(ctx) }), errors.New("the stream stopped"))
		m.setFollowing(time.Time{})
		if ctx.Err() != nil {
			return
		}
		now := time.Now()
		if now.Sub(started) > settledAfter {
			delays.Reset()
		}
		delay := delays.NextBackOff()
		m.log.Error("the stream stopped", "error", err, "restart_in", delay.Round(time.Second).String())
		m.state.Apply(func(r *state.Record) { r.Fail(now, err.Error()) })
		m.notify()
		if !sleep(ctx, delay) {
			return
		}
	}
}

func (m *Member) setFollowing(since time.Time) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.seen.followingSince, m.seen.failedAt = since, time.Time{}
}

// keepSchedule runs the pipeline on its schedule. If a run fell due while no server was up, one
// starts at once and goes on until it has caught up; the jobs know what is missing. A run that
// fails or finds no data is tried again before the next one is due.
func (m *Member) keepSchedule(ctx context.Context) {
	order := Order{By: BySchedule, Request: pipeline.Request{Trigger: pipeline.Tick}}
	due := time.Now()
	if last := m.state.Record().LastTick; !last.IsZero() {
		due = m.next(last)
	}
	if !due.After(time.Now()) {
		order.Trigger = pipeline.Command
	}
	delays := newBackOff(30*time.Second, 30*time.Minute)
	for m.sleepUntil(ctx, due) {
		due = m.next(time.Now())
		ticket, err := m.Submit(order)
		if err != nil {
			continue
		}
		switch run := ticket.Wait(ctx); {
		case run.State != state.Done:
			return
		case landed(run.Result.Outcome):
			order.Trigger = pipeline.Tick
			delays.Reset()
		default:
			if again := time.Now().Add(delays.NextBackOff()); again.Before(due) {
				due = again
			}
		}
	}
}

func (m *Member) next(after time.Time) time.Time {
	if next := m.schedule.Next(after.In(m.Info.Location)); !next.IsZero() {
		return next
	}
	return after.AddDate(5, 0, 0) // as far as the parser looks
}

// sleepUntil looks at the clock every minute, since a timer stands still while a machine is suspended.
func (m *Member) sleepUntil(ctx context.Context, due time.Time) bool {
	due = due.Round(0)
	m.mu.Lock()
	m.nextRun = due
	m.mu.Unlock()
	for ctx.Err() == nil && time.Now().Before(due) {
		sleep(ctx, min(time.Until(due), time.Minute))
	}
	return ctx.Err() == nil
}

// defaultStaleAfter is a little more than the age that healthy data can reach. A folder or partition
// is dated by its start and may span a day, and a table loads a day only once it is over.
func (m *Member) defaultStaleAfter() time.Duration {
	if m.schedule == nil {
		return 6 * time.Hour
	}
	var longestGap time.Duration
	first := m.next(time.Now())
	for at := first; at.Sub(first) < 7*24*time.Hour; {
		next := m.next(at.Add(59 * time.Minute)) // a gap of under an hour makes no difference
		longestGap, at = max(longestGap, next.Sub(at)), next
	}
	if m.Info.Kind == pipeline.Lake {
		return 24*time.Hour + longestGap.Round(time.Hour)
	}
	return 48*time.Hour + longestGap.Round(time.Hour)
}
