package lake

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/bqferry/bqferry/internal/bucket"
	"github.com/bqferry/bqferry/internal/ledger"
	"github.com/bqferry/bqferry/internal/period"
	"github.com/bqferry/bqferry/internal/pipeline"
)

const (
	// A tick takes this many folders that are owed, and lists this many pages of the late window.
	// It lists one page of all history.
	owedPerTick      = 8
	latePagesPerTick = 2
)

// cursor is what a run with no period remembers, so that its cost does not grow with history.
// It is only a hint. Each write is true on its own, so one from a slower process just repeats work.
// Its JSON form is stored.
type cursor struct {
	// Every hour before Through has been synced since it left the lookback, or is in Owed.
	Through time.Time `json:"through,omitzero"`
	// Owed are the folders that need a sync, with how often it has failed.
	Owed map[string]int `json:"owed"`
	// Seen are the digests of the days' folders, as they were when last synced whole.
	Seen map[string]string `json:"seen"`
	// Sweeps are the keys after which the sweeps go on.
	Sweeps map[string]string `json:"sweeps"`
	// Schema is the fingerprint of the table that the error files were last queued for.
	Schema string `json:"schema"`
}

func (r *run) cursorName() string {
	return "cursors/" + digest(r.source.URL(r.only), fmt.Sprint(r.cfg.start.Unix(), r.req.Shard.Index, max(1, r.req.Shard.Count)))
}

func (r *run) readCursor(ctx context.Context) (*cursor, error) {
	c := &cursor{Owed: map[string]int{}, Seen: map[string]string{}, Sweeps: map[string]string{}}
	if r.ledger == nil {
		return c, nil
	}
	if err := r.ledger.Note(ctx, r.cursorName(), c); !errors.Is(err, bucket.ErrNotFound) {
		return c, err
	}
	return c, nil
}

// lookback is the start of the last hour but one.
func (r *run) lookback() time.Time {
	return label(r.now().Add(-time.Hour), r.cfg.Location).Truncate(time.Hour)
}

// follow syncs the recent hours, what was missed since the last run, and what the sweeps turn up.
func (r *run) follow(ctx context.Context) error {
	c, err := r.readCursor(ctx)
	if err != nil {
		return err
	}
	lookback := r.lookback()
	found, recent, err := r.survey(ctx, c, lookback)
	if err != nil {
		return err
	}
	if r.ledger == nil || !found.any {
		r.report.emptyBecause = r.nothingIn(pipeline.Period{})
	}
	if !found.any && len(c.Owed) == 0 {
		return nil
	}
	all := r.due(c, found, recent, math.MaxInt)
	if len(all) == 0 && r.ledger == nil && r.req.Shard.Count > 1 {
		r.idleShard()
	}
	if err := r.prepare(ctx, all); err != nil {
		return err
	}
	if err := r.oweRetries(ctx, c); err != nil {
		r.report.fail(err)
	}
	limit := math.MaxInt
	if r.req.Trigger == pipeline.Tick && r.ledger != nil {
		limit = owedPerTick
	}
	tasks := r.due(c, found, recent, limit)
	if err := r.syncAll(ctx, tasks); err != nil || !r.writes() || r.report.sourceDown.Load() {
		return err
	}
	c.settle(tasks)
	if c.Through = lookback; len(c.Owed) > 0 && !r.report.failed() {
		r.report.note("%s still to catch up with, over the next runs", plural(len(c.Owed), "folder"))
	}
	return errors.Join(r.ledger.PutNote(ctx, r.cursorName(), c, ""), ledger.SweepStage(ctx, r.root))
}

// survey adds to c.Owed the days that were missed or have changed. It returns the days that reach
// into the lookback, and the window of their hours to sync.
func (r *run) survey(ctx context.Context, c *cursor, lookback time.Time) (found tree, recent span, err error) {
	recent.from = period.Later(r.cfg.start, period.Earlier(c.Through, lookback))
	late := span{from: period.Later(r.cfg.start, lookback.Add(-time.Duration(r.cfg.LateWindow)))}
	if found, err = r.discover(ctx, span{from: period.Earlier(recent.from, late.from)}); err != nil {
		return found, recent, err
	}
	var lateDays, recentDays []string
	for _, folder := range found.days {
		at := r.layout.place(folder)
		if late.overlaps(at.span) {
			lateDays = append(lateDays, folder+"/")
		}
		if at.to.After(lookback) && at.from.Before(lookback.Add(day)) {
			recentDays = append(recentDays, folder)
		} else if recent.overlaps(at.span) && (at.from.Before(lookback) || c.Seen[folder]+c.Seen[mirrorSide+folder] == "") {
			r.owe(c, folder) // a folder from the future is left to the sweeps once it has been seen
		}
	}
	found.days = recentDays
	slices.Sort(lateDays)
	if c.Through.IsZero() || found.whole && r.layout.top.known() <= dayPart || r.only != "" {
		return found, recent, nil
	}
	if !r.report.sourceDown.Load() {
		err = r.sweep(ctx, c, r.source, "", lateDays)
	}
	if err == nil && r.mirror != nil {
		err = r.sweep(ctx, c, r.mirror, mirrorSide, lateDays)
	}
	return found, recent, err
}

func (r *run) owe(c *cursor, folder string) {
	at := r.layout.place(folder)
	if at.dated {
		folder = at.dayFolder
	}
	if r.req.Shard.Takes(at.unit()) && (!at.dated || at.to.After(r.cfg.start)) {
		c.Owed[folder] += 0
	}
}

// due returns the tasks for the recent hours, the undated files and some of what is owed.
func (r *run) due(c *cursor, found tree, recent span, limit int) []*task {
	owed := slices.SortedFunc(maps.Keys(c.Owed), func(a, b string) int { return cmp.Or(c.Owed[a]-c.Owed[b], strings.Compare(a, b)) })
	whole := make(map[string]bool)
	found.days, found.undated = slices.Clone(found.days), slices.Clone(found.undated)
	for _, folder := range owed[:min(limit, len(owed))] {
		at := r.layout.place(folder)
		if whole[at.unit()] = true; at.dated {
			found.days = append(found.days, folder)
		} else {
			found.undated = append(found.undated, folder)
		}
	}
	found.sort()
	tasks := found.tasks(recent)
	for _, t := range tasks {
		if whole[t.unit] {
			t.window = span{}
		}
	}
	return r.ofShard(append(tasks, found.undatedTask()...))
}

func (c *cursor) settle(tasks []*task) {
	for _, t := range tasks {
		for _, folder := range t.folders {
			if !t.done {
				c.Owed[folder]++
			} else if t.window == (span{}) {
				delete(c.Owed, folder)
			}
		}
		if t.done {
			maps.Copy(c.Seen, t.digests)
		}
	}
}

// oweRetries queues the folders of the error files, once after each change to the table.
func (r *run) oweRetries(ctx context.Context, c *cursor) error {
	schema := r.fingerprint()
	if r.ledger == nil || c.Schema == schema {
		return nil
	}
	copies, err := r.errorCopies(ctx, []string{""})
	if err != nil {
		return err
	}
	for _, copied := range copies {
		r.owe(c, folderOf(copied.key))
	}
	c.Schema = schema
	return nil
}
