package fleet

import (
	"context"
	"time"

	"github.com/bqferry/bqferry/internal/guard"
	"github.com/bqferry/bqferry/internal/pipeline"
	"github.com/bqferry/bqferry/internal/state"
)

// cachedProblems spares the warehouse a query for each look at the page.
type cachedProblems struct {
	list  []pipeline.Problem
	until time.Time
}

// Problems lists what the pipeline has set aside.
func (m *Member) Problems(ctx context.Context, period pipeline.Period) (list []pipeline.Problem, err error) {
	if mender, ok := m.pipeline.(pipeline.Mender); ok {
		err = guard.Do(func() (err error) { list, err = mender.Problems(ctx, period); return err })
	}
	return append([]pipeline.Problem{}, list...), err
}

// RecentProblems is Problems for the default period, as of the last run or the last minute.
func (m *Member) RecentProblems(ctx context.Context) ([]pipeline.Problem, error) {
	m.mu.Lock()
	cached := m.problems
	m.mu.Unlock()
	if time.Now().Before(cached.until) {
		return cached.list, nil
	}
	list, err := m.Problems(ctx, pipeline.Period{})
	if err != nil {
		return nil, err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.problems = cachedProblems{list, time.Now().Add(time.Minute)}
	return list, nil
}

func (m *Member) forgetProblems() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.problems = cachedProblems{}
}

// Dismiss accepts what was set aside within the period, so that it stops alerting.
func (m *Member) Dismiss(ctx context.Context, period pipeline.Period) (n int64, err error) {
	mender, ok := m.pipeline.(pipeline.Mender)
	if !ok {
		return 0, nil
	}
	err = guard.Do(func() (err error) { n, err = mender.Dismiss(ctx, period); return err })
	if err != nil {
		return n, err
	}
	m.state.Apply(func(r *state.Record) {
		if period.Contains(r.LastDead) {
			r.LastDead = time.Time{}
		}
	})
	m.forgetProblems()
	m.review(ctx)
	return n, nil
}
