package hive

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"time"

	"github.com/dustin/go-humanize/english"

	"github.com/bqferry/bqferry/internal/bucket"
	"github.com/bqferry/bqferry/internal/ledger"
	"github.com/bqferry/bqferry/internal/period"
	"github.com/bqferry/bqferry/internal/pipeline"
)

// scope is the partitions that a run takes: all those in a period and, if it makes up for earlier
// runs, those before it that are not known to have loaded.
type scope struct {
	zone   *time.Location
	period pipeline.Period
	// makesUp is true of a run that was given no period. since is then the label of its first day.
	makesUp bool
	since   time.Time
	// first is true if no run has set the start before.
	first bool
	// done has the days that need no look once they are out of the period. It only saves requests.
	done map[string]bool
}

// lateLimit is for how long a day that has an empty or missing hour is looked at again.
const lateLimit = 31 * 24 * time.Hour

// dayOf returns the label of the day that t is in, in t's own zone.
func dayOf(t time.Time) time.Time {
	return time.Date(t.Year(), t.Month(), t.Day(), 0, 0, 0, 0, time.UTC)
}

func dayName(label time.Time) string { return label.Format("20060102") }

// inPeriod reports whether any of a span is in the period.
func (s *scope) inPeriod(at span) bool {
	if at.null || at.start.IsZero() {
		return !at.null || s.makesUp || s.period.IsZero()
	}
	start, end := period.Instant(at.start, s.zone), period.Instant(at.end, s.zone)
	// An hour that the clocks skip has no length.
	return s.period.Contains(start) || start.Before(s.period.From) && end.After(s.period.From)
}

func (r *run) wants(at span) bool {
	if r.scope.inPeriod(at) {
		return true
	}
	if !r.scope.makesUp || at.null || r.expired(at) {
		return false
	}
	for d := period.Later(dayOf(at.start), r.scope.since); d.Before(at.end) && period.Instant(d, r.scope.zone).Before(r.scope.period.From); d = d.AddDate(0, 0, 1) {
		if !r.scope.done[dayName(d)] {
			return true
		}
	}
	return false
}

// setScope works out which partitions the request means. The default is from D-1 back, by the calendar.
func (r *run) setScope(ctx context.Context) error {
	r.scope = scope{zone: r.Location, period: r.req.Period, done: map[string]bool{}}
	if !r.req.Period.IsZero() || r.AdHoc {
		return nil
	}
	today := dayOf(r.now().In(r.Location))
	from := today.AddDate(0, 0, -max(1, r.LookbackDays))
	r.scope.makesUp, r.scope.since = true, r.start
	r.scope.period = pipeline.Period{From: period.Instant(period.Later(from, r.start), r.Location), To: period.Instant(today, r.Location)}
	if r.Start != "" {
		return nil
	}
	return r.recallStart(ctx, from)
}

// startRecord is the first day of a pipeline that names none. It is a stored format.
type startRecord struct {
	Format int    `json:"format"`
	Start  string `json:"start"`
}

// recallStart reads the start that the first run set, or sets it. It is kept beside the table's
// ledgers and not in one: the first days may all be late, and the table may be dropped.
func (r *run) recallStart(ctx context.Context, from time.Time) error {
	key := "ledger/" + bucket.Shorten(url.PathEscape(r.Table)) + "/_start/" + digest(r.Config.source.String()) + ".json"
	data, err := r.root.ReadAll(ctx, key)
	if errors.Is(err, bucket.ErrNotFound) {
		if r.scope.since, r.scope.first = from, true; r.req.DryRun {
			return nil
		}
		data, _ = json.Marshal(startRecord{ledger.Format, from.Format(time.DateOnly)})
		if err = r.root.WriteAll(ctx, key, data, bucket.WriteOptions{IfVersion: bucket.Absent}); errors.Is(err, bucket.ErrChanged) {
			return nil // another process has just set it
		}
		return err
	} else if err != nil {
		return err
	}
	var record startRecord
	if err = json.Unmarshal(data, &record); err == nil && record.Format > ledger.Format {
		return fmt.Errorf("%s has format %d, and this release reads up to %d; upgrade bqferry", r.root.URL(key), record.Format, ledger.Format)
	} else if err == nil {
		r.scope.since, err = time.Parse(time.DateOnly, record.Start)
	}
	if err != nil {
		return fmt.Errorf("%s is damaged: %w", r.root.URL(key), err)
	}
	return nil
}

func (r *run) doneNote() string { return "days-" + digest(r.Config.source.String()) }

func (r *run) recallDone(ctx context.Context) error {
	_, l := r.state()
	if l == nil || !r.scope.makesUp || len(r.source.clock) == 0 {
		return nil
	}
	var days []string
	if err := l.Note(ctx, r.doneNote(), &days); err != nil && !errors.Is(err, bucket.ErrNotFound) {
		return err
	}
	for _, name := range days {
		r.scope.done[name] = true
	}
	return nil
}

// recordDone notes the days that have loaded whole. Where two runs write it at once, the days that
// one of them loses are only looked at again.
func (r *run) recordDone(ctx context.Context, reports []report) error {
	_, l := r.state()
	if l == nil || !r.scope.makesUp || len(r.source.clock) == 0 {
		return nil
	}
	hours, open := map[time.Time]int{}, map[time.Time]bool{}
	for _, u := range reports {
		for d := dayOf(u.at.start); d.Before(u.at.end); d = d.AddDate(0, 0, 1) {
			open[d] = open[d] || u.Outcome == pipeline.Failed || u.Outcome == pipeline.Waiting
			if u.Outcome == pipeline.Loaded || u.Outcome == pipeline.Unchanged {
				hours[d] += min(24, int(u.at.end.Sub(u.at.start).Hours()))
			}
		}
	}
	done := maps.Clone(r.scope.done)
	for d := range open {
		next := period.Instant(d.AddDate(0, 0, 1), r.Location)
		whole := hours[d] >= min(24, int(next.Sub(period.Instant(d, r.Location)).Hours()))
		if done[dayName(d)] = true; open[d] || !whole && r.now().Sub(next) < lateLimit || next.After(r.now()) {
			delete(done, dayName(d))
		}
	}
	if maps.Equal(done, r.scope.done) {
		return nil
	}
	return l.PutNote(ctx, r.doneNote(), slices.Sorted(maps.Keys(done)), "")
}

// missingDays returns the days of a closed period for which the source has no folder.
func (r *run) missingDays(units []*unit) (missing []span) {
	p := r.scope.period
	if p.From.IsZero() || p.To.IsZero() || len(r.source.clock) == 0 {
		return nil
	}
	found := map[string]bool{}
	for _, u := range units {
		for d := dayOf(u.start); d.Before(u.end); d = d.AddDate(0, 0, 1) {
			found[dayName(d)] = true
		}
	}
	for d := dayOf(p.From.In(r.Location)); period.Instant(d, r.Location).Before(p.To) && len(missing) < maxLookback; d = d.AddDate(0, 0, 1) {
		if at := (span{start: d, end: d.AddDate(0, 0, 1)}); !found[dayName(d)] && r.scope.inPeriod(at) && r.takes(at) {
			missing = append(missing, at)
		}
	}
	return missing
}

// takes reports whether a time is this shard's. Shards split by the day, so that each can tell when one is whole.
func (r *run) takes(at span) bool { return r.req.Shard.Takes(r.Table + " " + dayName(at.start)) }

// historyLeft says what a first run leaves unloaded, if anything.
func (r *run) historyLeft(ctx context.Context) (string, error) {
	if !r.scope.first || len(r.source.clock) == 0 {
		return "", nil
	}
	older, _, err := r.source.partitions(ctx, func(at span) bool { return !at.null && at.start.Before(r.scope.since) })
	older = slices.DeleteFunc(older, func(u *unit) bool { return u.end.After(r.scope.since) })
	if len(older) == 0 || err != nil {
		return "", err
	}
	oldest := older[len(older)-1].start.Format(time.DateOnly)
	return fmt.Sprintf("loading starts at %s, and leaves %s from %s on; to load them too, set `start: earliest` or run with --from %[3]s",
		r.scope.since.Format(time.DateOnly), english.Plural(len(older), "earlier partition", ""), oldest), nil
}
