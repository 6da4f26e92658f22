package hive

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/cenkalti/backoff/v5"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/semaphore"

	"github.com/bqferry/bqferry/internal/bucket"
	"github.com/bqferry/bqferry/internal/guard"
	"github.com/bqferry/bqferry/internal/ledger"
	"github.com/bqferry/bqferry/internal/period"
	"github.com/bqferry/bqferry/internal/pipeline"
	"github.com/bqferry/bqferry/internal/warehouse"
)

// run is one pass over a table.
type run struct {
	*Pipeline
	req    pipeline.Request
	root   *bucket.Bucket
	source *source
	format warehouse.Format
	scope  scope
	// adopted is true of a table that had rows before its ledger.
	adopted bool
	queue   *semaphore.Weighted

	mu     sync.Mutex
	table  warehouse.Table
	ledger *ledger.Ledger[loaded]

	growing sync.Mutex // one change to the table at a time
	changes []pipeline.Change

	// overQuota is the error of a quota that has outlasted the run's patience.
	overQuota atomic.Pointer[error]
}

// open finds the bucket, the source's layout and the table. It writes nothing but the pipeline's start.
func (p *Pipeline) open(ctx context.Context, req pipeline.Request) (r *run, err error) {
	r = &run{Pipeline: p, req: req, format: warehouse.Format(p.Format), queue: semaphore.NewWeighted(maxQueued)}
	if r.root, err = p.openBucket(ctx); err != nil {
		return nil, err
	}
	if err := r.setScope(ctx); err != nil {
		return nil, err
	}
	if r.source, err = openSource(ctx, p.source, p.PartitionField); err != nil {
		return nil, err
	}
	if r.format == "" {
		if r.format, err = r.source.formatOf(ctx, r.source.sample); err != nil {
			return nil, err
		}
	}
	if !slices.Contains(p.traits.Formats, r.format) {
		return nil, fmt.Errorf("%s has no reader for %s, which %s holds; load it into BigQuery, or write it as Parquet", p.traits.Name, r.format, p.source)
	}
	if err := r.describe(ctx); err != nil {
		return nil, err
	}
	return r, r.recallDone(ctx)
}

func (p *Pipeline) openBucket(ctx context.Context) (*bucket.Bucket, error) {
	if p.env.Bucket == "" {
		return nil, errors.New("a table needs `bucket:` (--bucket) for its ledger and staged files, such as gs://acme-bqferry")
	}
	root, err := bucket.OpenURL(ctx, p.env.Bucket)
	switch {
	case err != nil:
		return nil, err
	case root.Scheme != p.traits.Scheme && p.Engine == engineLoad:
		return nil, fmt.Errorf("%s loads files only from %s://, so `bucket:` cannot be %s", p.traits.Name, p.traits.Scheme, root)
	}
	return root, nil
}

// Run implements pipeline.Pipeline.
func (p *Pipeline) Run(ctx context.Context, req pipeline.Request) pipeline.Result {
	result := pipeline.Result{Pipeline: p.Name, DryRun: req.DryRun}
	r, err := p.open(ctx, req)
	if err == nil {
		err = r.pass(ctx, &result)
	}
	switch {
	case errors.Is(err, errNoData):
		result.Outcome, result.Message = pipeline.Empty, fmt.Sprintf("no data files in %s", p.source)
	case err != nil:
		result.Outcome, result.Message, result.Throttled = pipeline.Failed, err.Error(), errors.Is(err, warehouse.ErrThrottled)
	}
	return result
}

func (r *run) pass(ctx context.Context, result *pipeline.Result) error {
	if r.Engine == engineDTS {
		if _, err := r.transferKeys(ctx); err != nil {
			return err
		}
	}
	units, strays, err := r.source.partitions(ctx, r.wants)
	if err == nil {
		err = r.claim(ctx)
	}
	if err != nil {
		return err
	}
	missing := r.missingDays(units)
	reports := r.syncAll(ctx, slices.DeleteFunc(units, func(u *unit) bool { return !r.takes(u.span) }))
	r.summarize(result, reports, missing, strays)
	note, err := r.historyLeft(ctx)
	if note != "" {
		result.Notes = append(result.Notes, note)
	}
	if !r.req.DryRun && ctx.Err() == nil {
		err = errors.Join(err, r.recordDone(ctx, reports), r.sweep(ctx))
	}
	if err != nil && ctx.Err() == nil {
		r.log.Warn("could not tidy up after the run; the next one tries again", "error", err)
	}
	return nil
}

// report is how one unit ended.
type report struct {
	pipeline.Unit
	at        span
	counts    pipeline.Counts
	throttled bool
}

const (
	// maxQueued is how many of a run's units may wait for the pool or be in it.
	maxQueued = 32
	// A unit of up to smallBytes leaves the pool once it is staged, if the warehouse gathers jobs.
	// With maxUnits under way, that bounds the disk that they take.
	smallBytes, maxUnits = 4 << 20, 512
)

// enter takes a place in the pool, and returns the function that gives it up, which may be called again.
func (r *run) enter(ctx context.Context) (leave func(), _ error) {
	if err := r.queue.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	if err := r.env.Jobs.Acquire(ctx, 1); err != nil {
		r.queue.Release(1)
		return nil, err
	}
	return sync.OnceFunc(func() { r.env.Jobs.Release(1); r.queue.Release(1) }), nil
}

// syncAll takes the newest units first, and one by one until one has made the table, so that
// the newest files decide its types.
func (r *run) syncAll(ctx context.Context, units []*unit) []report {
	reports := make([]report, len(units))
	var group errgroup.Group
	group.SetLimit(maxUnits)
	var mu sync.Mutex
	var done int64
	r.env.Observer.Progress(0, int64(len(units)), "partitions")
	for i, u := range units {
		tried := make(chan struct{})
		group.Go(func() error {
			reports[i] = r.sync(ctx, u, sync.OnceFunc(func() { close(tried) }))
			mu.Lock()
			defer mu.Unlock()
			done++
			r.env.Observer.Progress(done, int64(len(units)), "partitions")
			return nil
		})
		if table, _ := r.state(); table.Name == "" {
			<-tried
		}
	}
	_ = group.Wait() // each unit has its own outcome
	return reports
}

// sync brings one partition up to date, holding a place in the pool meanwhile. It calls tried
// once the table exists, or the unit has ended without making it.
func (r *run) sync(ctx context.Context, u *unit, tried func()) report {
	a := &attempt{run: r, unit: u}
	rep := report{at: u.span, Unit: pipeline.Unit{Name: u.name(), Outcome: pipeline.Unchanged}}
	if !u.start.IsZero() {
		rep.Time = period.Instant(u.start, r.Location)
	}
	defer tried()
	err := guard.Do(func() error {
		leave, err := r.enter(ctx)
		if err != nil {
			return err
		}
		defer leave()
		if table, _ := r.state(); table.Name == "" {
			if err := a.create(ctx); err != nil {
				return err
			}
		}
		tried()
		_, err = persist(ctx, r, func() (any, error) { return nil, a.settle(ctx, &rep, leave) })
		return err
	})
	if errors.Is(err, bucket.ErrChanged) || errors.Is(err, bucket.ErrNotFound) {
		err = waiting("%s changed while it was being read; the table keeps its rows until the next run", a.where())
	}
	switch p, passed := errors.AsType[*pass](err); {
	case passed && rep.Outcome != pipeline.Loaded:
		rep.Outcome, rep.Message = p.outcome, p.message
		rep.counts.Add(pipeline.Counts{Read: p.expired, Skipped: p.expired, Expired: p.expired})
	case err != nil && !passed:
		rep.Outcome, rep.Message, rep.throttled = pipeline.Failed, a.explain(err), errors.Is(err, warehouse.ErrThrottled)
	}
	if rep.Outcome == pipeline.Unchanged && rep.Rows == 0 {
		rep.Rows = rowsOf(a.head.Loaded.Files)
	}
	return rep
}

// settle runs the ledger's protocol for the unit, or in a dry run only its planner.
func (a *attempt) settle(ctx context.Context, rep *report, leavePool func()) (err error) {
	if a.req.DryRun {
		if a.head, err = a.headOf(ctx, a.unit.name()); err != nil {
			return err
		}
		plan, err := a.plan(ctx, a.root)
		if err == nil {
			rep.add(*plan)
		}
		return err
	}
	_, l := a.state()
	for {
		var planErr error
		synced, err := l.Sync(ctx, a.unit.name(), func(ctx context.Context, head ledger.Head[loaded], stage *bucket.Bucket) (*ledger.Plan[loaded], error) {
			*a = attempt{run: a.run, unit: a.unit, head: head}
			plan, err := a.plan(ctx, stage)
			if planErr = err; err == nil && a.traits.Gathers && plan.Job.From == "" && plan.Counts.Bytes <= smallBytes {
				leavePool()
			}
			if _, passed := errors.AsType[*pass](err); passed && len(a.origins) == 0 {
				return nil, nil // with nothing staged, which saves the ledger a request
			}
			return plan, err
		})
		err = cmp.Or(err, planErr)
		for _, plan := range synced.Landed {
			rep.add(plan)
			a.env.Observer.Landed(plan.Counts, rep.Time)
		}
		if errors.Is(err, warehouse.ErrJobFailed) && planErr == nil && a.outgrown(ctx) {
			continue
		}
		if _, passed := errors.AsType[*pass](err); passed || planErr == nil {
			return err
		}
		// What went wrong may be another process's doing, if it has moved the ledger on: its rows look
		// like a stranger's, and it removes our scratch tables.
		if now, headErr := l.Head(ctx, a.unit.name()); headErr != nil || now.N == a.head.N {
			return backoff.Permanent(err)
		}
	}
}

func (rep *report) add(plan ledger.Plan[loaded]) {
	if plan.Counts.Written == 0 && plan.Rows > 0 {
		rep.Rows, rep.Message = plan.Rows, "the table has as many rows as the files, so they are recorded as loaded"
		return
	}
	rep.Outcome = pipeline.Loaded
	rep.Rows += plan.Counts.Written
	rep.counts.Add(plan.Counts)
}
