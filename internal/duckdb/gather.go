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
		var paths, firsts []string
		owners := make(map[string]*waiter)
		for _, w := range group {
			own := t.localPaths(w.job)
			paths, firsts, w.loaded = append(paths, own...), append(firsts, own[:min(1, len(own))]...), 0
			for _, path := range own {
				owners[path] = w
			}
		}
		// Given files that differ, DuckDB would read them all as it reads the first.
		var shapes int
		t.one("SELECT count(DISTINCT shape) FROM (SELECT list(CAST(struct_pack(name, type, type_length, repetition_type, num_children, converted_type, "+
			"scale, precision, logical_type, duckdb_type) AS VARCHAR) ORDER BY column_id) AS shape FROM parquet_schema("+fileList(firsts)+") GROUP BY file_name)", nil, &shapes)
		if shapes != 1 || len(owners) != len(paths) {
			t.fail(errRollBack)
		}
		var path string
		var rows, want int64
		t.each("SELECT file_name, num_rows FROM parquet_file_metadata("+fileList(paths)+")", nil, []any{&path, &rows}, func() {
			if w := owners[path]; w != nil { // otherwise the counts disagree below
				w.loaded, want = w.loaded+rows, want+rows
			}
		})
		outcomes := make(map[string]outcome)
		for _, w := range group {
			outcomes[w.job.ID] = outcome{loaded: w.loaded}
		}
		t.record(outcomes)
		if t.err == nil && t.load(l, nil, jobs) != want {
			t.fail(errRollBack)
		}
	})
	for _, w := range group {
		w.done, w.alone = err == nil, true
	}
}
