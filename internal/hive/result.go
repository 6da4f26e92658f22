package hive

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize/english"

	"github.com/bqferry/bqferry/internal/period"
	"github.com/bqferry/bqferry/internal/pipeline"
)

// weights order outcomes: a run's is the first of these that any of its units has.
var weights = []pipeline.Outcome{pipeline.Failed, pipeline.Loaded, pipeline.Waiting, pipeline.Unchanged, pipeline.Empty}

// maxListed is how many units a message names.
const maxListed = 5

func (r *run) summarize(result *pipeline.Result, reports []report, missing []span, strays []stray) {
	// Partitions from before the period are of interest only if there was something to do.
	reports = slices.DeleteFunc(slices.Clone(reports), func(u report) bool {
		return (u.Outcome == pipeline.Empty || u.Outcome == pipeline.Unchanged) && r.scope.makesUp && (u.at.null || !r.scope.inPeriod(u.at))
	})
	for _, at := range missing {
		reports = append(reports, r.missing(at))
	}
	for _, s := range strays {
		if message := fmt.Sprintf("%s is in no partition: %s", s.url, s.why); s.dated || r.AdHoc {
			reports = append(reports, report{Unit: pipeline.Unit{Name: s.url, Outcome: pipeline.Failed, Message: message}})
		} else if len(result.Notes) < maxListed {
			result.Notes = append(result.Notes, message)
		}
	}
	slices.SortStableFunc(reports, func(a, b report) int { return a.at.start.Compare(b.at.start) })
	messages := map[pipeline.Outcome][]string{}
	var backlog pipeline.Backlog
	result.Changes, result.Outcome, result.Throttled = r.changes, pipeline.Empty, true
	for _, u := range reports {
		result.Units = append(result.Units, u.Unit)
		result.Add(u.counts)
		if slices.Index(weights, u.Outcome) < slices.Index(weights, result.Outcome) {
			result.Outcome = u.Outcome
		}
		if u.Message != "" && !slices.Contains(messages[u.Outcome], u.Message) {
			messages[u.Outcome] = append(messages[u.Outcome], u.Message)
		}
		if u.Outcome == pipeline.Failed || u.Outcome == pipeline.Waiting {
			backlog.Items++
		}
		result.Throttled = result.Throttled && (u.throttled || u.Outcome != pipeline.Failed)
	}
	result.Throttled = result.Throttled && result.Outcome == pipeline.Failed
	r.word(result, messages)
	if !r.req.DryRun {
		r.env.Observer.Backlog(backlog)
	}
}

// word gives the messages of the run's own outcome as its message, and the others as notes.
func (r *run) word(result *pipeline.Result, messages map[pipeline.Outcome][]string) {
	for _, outcome := range weights {
		listed := messages[outcome]
		if more := len(listed) - maxListed; more > 0 {
			listed = append(listed[more:], fmt.Sprintf("and %s", english.Plural(more, "earlier one", "")))
		}
		if outcome == result.Outcome && outcome != pipeline.Unchanged {
			result.Message = strings.Join(listed, "\n")
		} else {
			result.Notes = append(result.Notes, listed...)
		}
	}
	switch {
	case len(result.Units) > 0:
	case r.req.Shard.Count > 1:
		result.Outcome, result.Notes = pipeline.Unchanged, append(result.Notes, "no partition falls to this shard")
	default:
		result.Message = fmt.Sprintf("%s has no partition in that period", r.source.URL(""))
	}
	if len(r.source.clock) == 0 && (r.RequirePartitionFilter || r.PartitionExpirationDays > 0 || r.LookbackDays > 0 || !r.req.Period.IsZero()) {
		result.Notes = append(result.Notes, fmt.Sprintf("the paths in %s have no date, so it is loaded whole, into a table with no partitions; "+
			"if one of its keys is a date, name it in `partition_field:`", r.source.URL("")))
	}
}

func (r *run) missing(at span) report {
	tried := r.source.URL(r.source.clock.spell(r.source.keys[len(r.source.above):], at.start))
	return report{at: at, Unit: pipeline.Unit{
		Name: dayName(at.start), Time: period.Instant(at.start, r.Location), Outcome: pipeline.Empty,
		Message: fmt.Sprintf("no data files for %s in %s", at.start.Format(time.DateOnly), tried),
	}}
}
