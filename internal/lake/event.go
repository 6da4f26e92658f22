package lake

import (
	"context"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/bqferry/bqferry/internal/pipeline"
)

// maxGather keeps a day's events to 720 jobs, of the 1,500 that BigQuery allows a table.
const maxGather = 2 * time.Minute

// gathering is the error of a planner that waits this long for more events.
type gathering time.Duration

func (gathering) Error() string { return "gathering events" }

func (g gathering) sleep(ctx context.Context) error {
	select {
	case <-time.After(time.Duration(g)):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// gatherAfter returns how much longer an event must wait. The pause after a unit's last entry starts
// short, so that a lone file lands at once, and triples with each job, which takes two entries.
func gatherAfter(h head) gathering {
	pause := 5 * time.Second
	for n := h.N; n > 2 && pause < maxGather; n -= 2 {
		pause = min(3*pause, maxGather)
	}
	return gathering(min(pause, pause-time.Since(h.At)))
}

// gatherer lets the events of one unit share a sync. They take turns, and one that finds that a
// whole sync has run since it arrived has nothing left to do.
type gatherer struct {
	mu    sync.Mutex
	gates map[[2]int64]*gate
}

type gate struct {
	turn    *semaphore.Weighted
	waiting int
	// started and result are of the last sync that ended.
	started time.Time
	result  pipeline.Result
}

func (g *gatherer) gather(ctx context.Context, l *Lake, req pipeline.Request) pipeline.Result {
	arrived, at := time.Now(), g.enter(req)
	defer g.leave(req)
	if err := at.turn.Acquire(ctx, 1); err != nil {
		return pipeline.Result{Pipeline: l.cfg.Name, Outcome: pipeline.Failed, Message: err.Error()}
	}
	defer at.turn.Release(1)
	if at.started.After(arrived) {
		if last := at.result; last.Outcome == pipeline.Failed {
			return pipeline.Result{Pipeline: l.cfg.Name, Outcome: last.Outcome, Message: last.Message, Throttled: last.Throttled}
		}
		return pipeline.Result{Pipeline: l.cfg.Name, Outcome: pipeline.Unchanged}
	}
	started := time.Now()
	result := l.result(ctx, req, (*run).load)
	if ctx.Err() == nil {
		at.started, at.result = started, result
	}
	return result
}

func (g *gatherer) enter(req pipeline.Request) *gate {
	g.mu.Lock()
	defer g.mu.Unlock()
	key := gateKey(req)
	if g.gates == nil {
		g.gates = make(map[[2]int64]*gate)
	}
	if g.gates[key] == nil {
		g.gates[key] = &gate{turn: semaphore.NewWeighted(1)}
	}
	g.gates[key].waiting++
	return g.gates[key]
}

func (g *gatherer) leave(req pipeline.Request) {
	g.mu.Lock()
	defer g.mu.Unlock()
	key := gateKey(req)
	if g.gates[key].waiting--; g.gates[key].waiting == 0 {
		delete(g.gates, key)
	}
}

func gateKey(req pipeline.Request) [2]int64 {
	return [2]int64{req.Period.From.Unix(), req.Period.To.Unix()}
}
