//go:build cgo

package duckdb

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/bqferry/bqferry/internal/warehouse"
)

// A commit of less than a row group is written three times: to the log, at the next checkpoint, and
// when it is merged with others. A table's partitions are often that small. So Parquet jobs that wait
// for the same table are run as one statement by whichever gets its turn first. If that fails, they
// are tried in ever smaller groups and at last alone, so a job's outcome never depends on another's.

// waiter is a job that has yet to get its table's turn.
type waiter struct {
	job warehouse.Job
	// These change only in the table's turn. most is the size of the largest group that it may be in.
	most   int
	done   bool
	loaded int64
	// shape is that of its Parquet files, once known.
	shape string
}

const maxGroup = 512

type waiters struct {
	mu      sync.Mutex
	list    []*waiter
	arrived time.Time
}

func (q *waiters) add(job warehouse.Job) (w *waiter, remove func()) {
	q.mu.Lock()
	defer q.mu.Unlock()
	w = &waiter{job: job, most: 1}
	if job.Format == warehouse.Parquet && job.Partition != "" {
		w.most = maxGroup
	}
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
	if first.most == 1 {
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
		if j := w.job; j.Table == first.job.Table && w.most >= first.most && !w.done && len(group) < first.most && slices.Equal(j.Keys, first.job.Keys) &&
			!slices.ContainsFunc(group, func(taken *waiter) bool { return taken.job.Partition == j.Partition }) {
			group = append(group, w)
		}
	}
	return group
}

// runTogether lands those of a group whose files are like its first job's. If it cannot, it halves
// the group that each may be in.
func (f *file) runTogether(ctx context.Context, l *layout, group []*waiter) {
	err := f.transact(ctx, func(t *tx) {
		// Given files that differ, DuckDB would read them all as it reads the first.
		if t.readShapes(group); t.err != nil {
			return
		}
		shape := group[0].shape
		group = slices.DeleteFunc(slices.Clone(group), func(w *waiter) bool { return w.shape != shape })
		want := t.countRows(group)
		jobs, outcomes := make([]warehouse.Job, len(group)), make(map[string]outcome)
		for i, w := range group {
			jobs[i], outcomes[w.job.ID] = w.job, outcome{loaded: w.loaded}
		}
		if t.record(outcomes); t.err == nil && t.load(l, nil, jobs) != want {
			t.fail(errRollBack)
		}
	})
	for _, w := range group {
		w.done, w.most = err == nil, max(len(group)/2, 1)
	}
}

// readShapes sets each job's shape, from its first file.
func (t *tx) readShapes(group []*waiter) {
	owners := make(map[string]*waiter)
	for _, w := range group {
		if paths := t.localPaths(w.job); w.shape == "" && t.err == nil {
			owners[paths[0]] = w
		}
	}
	if len(owners) > 0 {
		var path, shape string
		t.each("SELECT file_name, sha256(CAST(list(struct_pack(name, type, type_length, repetition_type, num_children, converted_type, "+
			"scale, precision, logical_type, duckdb_type) ORDER BY column_id) AS VARCHAR)) FROM parquet_schema("+
			fileList(slices.Collect(maps.Keys(owners)))+") GROUP BY file_name", nil, []any{&path, &shape}, func() {
			if w := owners[path]; w != nil {
				w.shape = shape
			}
		})
	}
	if slices.ContainsFunc(group, func(w *waiter) bool { return w.shape == "" }) {
		t.fail(errRollBack)
	}
}

// countRows sets what each job will load, from its files' footers, and returns the sum.
func (t *tx) countRows(group []*waiter) (total int64) {
	owners := make(map[string]*waiter)
	for _, w := range group {
		w.loaded = 0
		for _, path := range t.localPaths(w.job) {
			if owners[path] != nil {
				t.fail(errRollBack)
			}
			owners[path] = w
		}
	}
	var path string
	var rows int64
	t.each("SELECT file_name, num_rows FROM parquet_file_metadata("+fileList(slices.Collect(maps.Keys(owners)))+")", nil, []any{&path, &rows}, func() {
		if w := owners[path]; w != nil { // otherwise the sum is not what loads
			w.loaded, total = w.loaded+rows, total+rows
		}
	})
	return total
}
