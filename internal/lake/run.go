package lake

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/bqferry/bqferry/internal/bucket"
	"github.com/bqferry/bqferry/internal/guard"
	"github.com/bqferry/bqferry/internal/ledger"
	"github.com/bqferry/bqferry/internal/period"
	"github.com/bqferry/bqferry/internal/pipeline"
	"github.com/bqferry/bqferry/internal/target"
)

// parallelUnits is how many days of one pipeline are synced at once.
const parallelUnits = 8

// run is one call of a Lake, with what it has opened.
type run struct {
	*Lake
	req    pipeline.Request
	window span
	report *report

	root   *bucket.Bucket
	target *target.Target
	// ledger is nil until the table exists.
	ledger *ledger.Ledger[state]

	// The keys of a file are the same in source and mirror, which is nil if there is none.
	source, mirror *bucket.Bucket
	layout         layout
	template       string
	// only is the one file's key, if that is all that the source names.
	only string
	// knownOnly leaves out the files that the ledger has never had.
	knownOnly bool
	// own is passed over. It includes what the source has of done, which are the sources that this run has had.
	own, done locations
	names     *naming

	// A file's error copies are in errors, at CAUSE/errorsWithin/KEY.
	errors       *bucket.Bucket
	errorsWithin string
	causes       func() ([]string, error)
}

// writes reports whether the run plans real jobs. If not, it still converts and counts.
func (r *run) writes() bool { return r.ledger != nil && !r.req.DryRun }

// placeOf returns the place of a folder of the source, given its URL.
func (r *run) placeOf(folder string) place {
	key, _ := r.source.Key(folder)
	return r.layout.place(key)
}

func (r *run) instant(label time.Time) time.Time { return period.Instant(label, r.cfg.Location) }

// load is a run of any trigger.
func (r *run) load(ctx context.Context) error {
	if r.req.Trigger != pipeline.Event && r.req.Period.IsZero() && !r.req.Force && !r.cfg.AdHoc {
		return r.follow(ctx)
	}
	found, err := r.discover(ctx, r.wholeWindow())
	if err != nil {
		return err
	}
	tasks := found.tasks(r.wholeWindow())
	switch {
	case !r.req.Period.IsZero():
		if r.req.Trigger != pipeline.Event && len(found.undated) > 0 {
			r.report.note("the files in %s were left out: their folder names no day, so they are in no period", r.source.URL(found.undated[0]))
		}
	case r.req.Trigger == pipeline.Event:
		tasks = found.undatedTask()
	default:
		tasks = append(tasks, found.undatedTask()...)
	}
	r.report.emptyBecause = r.nothingIn(r.req.Period)
	if len(tasks) == 0 {
		return nil
	}
	if tasks = r.ofShard(tasks); len(tasks) == 0 {
		r.idleShard()
		return nil
	}
	if err := r.prepare(ctx, tasks); err != nil {
		return err
	}
	if err := r.syncAll(ctx, tasks); err != nil || !r.writes() || r.req.Trigger == pipeline.Event {
		return err
	}
	return ledger.SweepStage(ctx, r.root)
}

// wholeWindow is the request's period, or else everything from `start` on.
func (r *run) wholeWindow() span {
	if r.req.Period.IsZero() {
		return span{from: r.cfg.start}
	}
	return r.window
}

func (r *run) nothingIn(period pipeline.Period) string {
	message := "no data in " + r.source.URL(r.only)
	const minute = "2006-01-02T15:04"
	if from := r.wholeWindow().from; !from.IsZero() {
		message += " from " + from.Format(minute)
	}
	if !period.To.IsZero() {
		message += " until " + r.window.to.Format(minute)
	}
	return message
}

func (r *run) ofShard(tasks []*task) []*task {
	return slices.DeleteFunc(tasks, func(t *task) bool { return !r.req.Shard.Takes(t.unit) })
}

// idleShard reports that the source has data, and all of it is for other shards.
func (r *run) idleShard() {
	r.report.emptyBecause = ""
	r.report.note("no day falls to this shard")
}

// syncAll syncs each unit. One that fails is reported, and the others go on.
func (r *run) syncAll(ctx context.Context, tasks []*task) error {
	var group errgroup.Group
	group.SetLimit(parallelUnits)
	for _, t := range tasks {
		group.Go(func() error {
			if ctx.Err() != nil || r.report.givenUp() {
				return nil
			}
			u := r.newUnit(t)
			if err := guard.Do(func() error { return u.sync(ctx) }); err != nil && ctx.Err() == nil {
				r.report.failUnit(t.unit, fmt.Errorf("%s: %w", t.unit, err))
			} else {
				t.done = err == nil && !u.incomplete
			}
			return nil
		})
	}
	return errors.Join(group.Wait(), ctx.Err())
}
