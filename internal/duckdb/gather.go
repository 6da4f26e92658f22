//go:build cgo

package duckdb

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/bqferry/bqferry/internal/warehouse"
)

// A commit of less than a row group is written three times: to the log, at the next checkpoint, and
// when it is merged with others. A table's partitions are often that small. So Parquet jobs that wait
// for the same table are run as one statement by whichever gets its turn first. If that fails, each
// is run again by itself, so a job's outcome never depends on another's.

// waiter is a job that has yet to get its table's turn.
type waiter struct {
	job warehouse.Job
	// These change only in the table's turn.
	alone, done bool
	loaded      int64
}

type waiters struct {
	mu      sync.Mutex
	list    []*waiter
	arrived time.Time
}

func (q *waiters) add(job warehouse.Job) (w *waiter, remove func()) {
	q.mu.Lock()
	defer q.mu.Unlock()
	w = &waiter{job: job}
	q.list, q.arrived = append(q.list, w), time.Now()
	return w, func() {
		q.mu.Lock()
		defer q.mu.Unlock()
		q.list = slices.DeleteFunc(q.list, func(other *waiter) bool { return other == w })
	}
}

// Jobs tend to come in bursts. The first waits until none has come for lull, and at most for linger.
const lull, linger = 15 * time.Millisecond, 200 * time.Millisecond

// gather returns the jobs that can share a statement with first, which is among them.
func (q *waiters) gather(ctx context.Context, first *waiter) []*waiter {
	if first.alone || first.job.Format != warehouse.Parquet || first.job.Partition == "" {
		return []*waiter{first}
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	for start := time.Now(); time.Since(q.arrived) < lull && time.Since(start) < linger && ctx.Err() == nil; {
		q.mu.Unlock()
		time.Sleep(lull)
		q.mu.Lock()
	}
	group := []*waiter{first}
	for _, w := range q.list {
		j := w.job
		if j.Table == first.job.Table && !w.alone && !w.done && j.Format == warehouse.Parquet && j.Partition != "" && slices.Equal(j.Keys, first.job.Keys) &&
			!slices.ContainsFunc(group, func(taken *waiter) bool { return taken.job.Partition == j.Partition }) {
			group = append(group, w)
		}
	}
	return group
}

// runTogether lands the whole group, or marks each of it to be run alone.
func (f *file) runTogether(ctx context.Context, l *layout, group []*waiter) {
	jobs := make([]warehouse.Job, len(group))
	for i, w := range group {
		jobs[i] = w.job
	}
	err := f.transact(ctx, func(t *tx) {
		var shape string
		var want int64
		for i, w := range group {
			paths := t.localPaths(w.job)
			// Given files that differ, DuckDB would read them all as it reads the first.
			var columns string
			t.one("SELECT string_agg(column_name || ' ' || column_type, ',') FROM (DESCRIBE FROM "+call("read_parquet", paths[:min(1, len(paths))])+")", nil, &columns)
			if i > 0 && columns != shape {
				t.fail(errRollBack)
			}
			t.one("SELECT count(*) FROM "+call("read_parquet", paths), nil, &w.loaded)
			shape, want = columns, want+w.loaded
			t.record(w.job, outcome{loaded: w.loaded})
		}
		if t.err == nil && f.load(t, l, nil, jobs) != want {
			t.fail(errRollBack)
		}
	})
	for _, w := range group {
		w.done, w.alone = err == nil, true
	}
}
