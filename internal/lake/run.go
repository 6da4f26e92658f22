package lake

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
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
	own       locations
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

// locations are folders of bqferry's own, which may lie within a source and are not its data.
type locations []bucket.Location

func (c *Config) ownFiles(root, source bucket.Location) locations {
	errors, _ := c.errorsAt(root, source)
	own := locations{root.Join("ledger"), root.Join("stage"), root.Join("state"), root.Join("errors"), root.Join("mirror"), errors}
	return slices.DeleteFunc(own, func(l bucket.Location) bool {
		key, within := source.Key(l.String())
		return !within || key == ""
	})
}

func (ls locations) has(url string) bool {
	return slices.ContainsFunc(ls, func(l bucket.Location) bool {
		_, within := l.Key(url)
		return within
	})
}

func (r *run) openSource(ctx context.Context, source bucket.Location, template string) (err error) {
	if r.source, err = bucket.Open(ctx, source); err != nil {
		return err
	}
	mirror, mirrored := r.cfg.mirrorAt(r.root.Location)
	r.mirror, mirrored = nil, mirrored && source == r.cfg.source
	if r.cfg.AdHoc || source.Scheme == bucket.Folder {
		if r.only, err = r.namedFile(ctx); err != nil {
			return err
		}
	}
	if r.only != "" {
		if source.Scheme != bucket.Folder {
			mirror = mirror.Root().Join(folderOf(mirror.Path))
		}
		source = source.Root().Join(folderOf(source.Path))
		r.source.Location = source
	}
	if mirrored {
		if r.mirror, err = bucket.Open(ctx, mirror); err != nil {
			return err
		}
	}
	errors, within := r.cfg.errorsAt(r.root.Location, source)
	if r.errors, err = bucket.Open(ctx, errors); err != nil {
		return err
	}
	r.errorsWithin, r.causes = within, sync.OnceValues(func() ([]string, error) { return r.listCauses(ctx) })
	r.own, r.template = r.cfg.ownFiles(r.root.Location, source), template
	if r.layout, err = newLayout(template, source); err != nil {
		return err
	}
	var h head
	if source.Scheme == bucket.Folder {
		if h, err = r.head(ctx, sourcesUnit); err != nil {
			return err
		}
	}
	return r.nameSource(ctx, h.Loaded.Routes)
}

// namedFile returns the name of the source, if it is a file.
func (r *run) namedFile(ctx context.Context) (string, error) {
	o, err := r.source.Stat(ctx, "")
	if r.source.Scheme != bucket.Folder && (err != nil || o.Size == 0) {
		// A reader of a folder may be refused its very name, and a writer may have marked it with an object.
		if _, listErr := r.source.First(ctx, ""); listErr == nil {
			return "", nil
		}
	}
	if errors.Is(err, bucket.ErrNotFound) {
		return "", nil
	}
	_, name := split(r.source.Path)
	return name, err
}

// takes reports whether an object of the source or the mirror is a data file of this run.
func (r *run) takes(o bucket.Object) bool {
	if r.only != "" {
		return o.Key == r.only && len(r.names.aliases) == 0
	}
	return isData(o) && !r.leavesOut(o.Key)
}

// passesOver reports whether a folder of the source holds no data of this run.
func (r *run) passesOver(folder string) bool { return hidden(folder) || r.leavesOut(folder) }

func (r *run) leavesOut(key string) bool {
	return len(r.own) > 0 && r.own.has(r.source.URL(key)) || len(r.names.aliases) > 0 && r.names.isAlias(r.source.URL(key))
}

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
