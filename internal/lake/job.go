package lake

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/bqferry/bqferry/internal/bucket"
	"github.com/bqferry/bqferry/internal/row"
	"github.com/bqferry/bqferry/internal/warehouse"
)

// compareLoads puts retries last, and otherwise keeps the order of the source.
func compareLoads(a, b *load) int {
	switch {
	case a.retry == b.retry:
		return cmp.Compare(a.url, b.url)
	case a.retry:
		return 1
	}
	return -1
}

// digestFiles is a folder's summary.Digest, if the ledger has just these files.
func digestFiles(files []*file) string {
	return digest(func(add func(name, version string)) {
		for _, f := range files {
			_, name := split(f.url)
			add(name, f.Version)
		}
	})
}

// planJob stages the files, and returns the plan that loads them, or nil if none could be read.
// With no stage it only counts.
func (u *unit) planJob(ctx context.Context, have state, loads []*load, stage *bucket.Bucket) (*plan, error) {
	at := u.stamp()
	staged, landing, err := u.stageWholeFiles(ctx, loads, stage, at)
	if err != nil {
		return nil, err
	}
	next, schema := &plan{}, u.fingerprint()
	records := make(map[string]record, len(loads))
	for _, l := range loads {
		if l.err != nil {
			if u.unreadable[l.url] = true; !errors.Is(l.err, bucket.ErrNotFound) {
				u.failFile(l.err)
			}
			continue
		}
		r, counts := l.record(at, schema)
		if l.stillPartial() && !l.lands() {
			u.stillNotClean(l)
		}
		records[l.url] = r
		next.Counts.Add(counts)
	}
	if next.Rows = next.Counts.Written; staged != nil {
		retired, err := u.stageMarkers(ctx, staged, landing, at)
		if err != nil {
			return nil, err
		}
		next.Rows += retired
		next.Job.Format, next.Job.Files = staged.format, staged.urls
	} else if !u.req.DryRun && next.Rows > 0 {
		return nil, errors.New("files arrived while the table was being set up; run again")
	}
	if len(records) == 0 {
		return nil, nil
	}
	next.Loaded, err = u.shelf.update(ctx, have, records, at)
	for _, l := range landing {
		if l.Written > 0 || l.before.Shown.Rows > 0 {
			next.Loaded.Took++
		}
	}
	return next, err
}

// stageWholeFiles stages the rows of the files that may land, and returns those files. Parts are
// shared, so when a file turns out bad after some of its rows went in, the others are staged again.
func (u *unit) stageWholeFiles(ctx context.Context, loads []*load, stage *bucket.Bucket, at time.Time) (*parts, []*load, error) {
	for {
		p := &pass{target: u.target, grows: u.ledger != nil || u.req.DryRun, at: at}
		if stage != nil {
			p.parts = newParts(stage, u.env.Warehouse.Traits())
		}
		if err := u.convert(ctx, p, loads); err != nil {
			return nil, nil, err
		}
		spoiled := slices.ContainsFunc(loads, func(l *load) bool { return !l.lands() && l.Written > 0 })
		loads = slices.DeleteFunc(slices.Clone(loads), func(l *load) bool { return !l.lands() })
		if !spoiled || stage == nil {
			return p.parts, loads, nil
		}
		if err := stage.Clear(ctx, ""); err != nil {
			return nil, nil, err
		}
	}
}

// convert runs a pass once there is memory for it.
func (r *run) convert(ctx context.Context, p *pass, loads []*load) error {
	size := sizeOf(loads)
	r.report.expect(size)
	weight := min(max(size, lightPass), heavyPass)
	if err := r.memory.Acquire(ctx, weight); err != nil {
		return err
	}
	defer r.memory.Release(weight)
	if err := passMemory.Acquire(ctx, weight); err != nil {
		return err
	}
	defer passMemory.Release(weight)
	p.zone, p.progress = r.cfg.Location, r.report.progress
	return p.run(ctx, loads)
}

func (u *unit) stageMarkers(ctx context.Context, staged *parts, landing []*load, at time.Time) (rows int64, err error) {
	table := u.target.State().Table
	retired, err := markers(table, landing, at)
	if err != nil || retired.Len() == 0 {
		return 0, err
	}
	if i := slices.IndexFunc(table.Columns, func(c row.Column) bool { return c.Mode == row.Required }); i >= 0 {
		reader := u.env.Warehouse
		return 0, warehouse.Refusef("a file's earlier rows are retired by a row of NULLs, and %s has REQUIRED columns; for each, run: "+
			"ALTER TABLE %s ALTER COLUMN %s DROP NOT NULL", table.Name, reader.QuoteTable(table.Name), reader.QuoteColumn(table.Columns[i].Name))
	}
	return int64(retired.Len()), staged.addLast(ctx, retired)
}
