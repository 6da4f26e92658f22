package lake

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/bqferry/bqferry/internal/pipeline"
	"github.com/bqferry/bqferry/internal/row"
)

// maxProblems bounds the fields that are named for one file. The rest are counted by cause alone.
const maxProblems = 20

// load is one attempt at a file.
type load struct {
	*file
	// before is the ledger's record of the file, if any.
	before record
	// retry says that this version has landed in part, so it may land again only whole.
	retry bool

	id int64
	// version is the one that was read.
	version string
	start   []byte
	// fault is what is wrong with the whole file, and err what kept it from being read.
	fault *row.Dead
	err   error

	mu sync.Mutex
	tally
}

// read calls each for the file's blocks, and notes in l whatever ends the file early.
func (l *load) read(ctx context.Context, s splitter, progress func(bytes int64)) {
	l.id, l.tally = 1+rand.Int64N(1<<63-1), tally{}
	r, err := l.from.ReadListed(ctx, l.Object)
	if err != nil {
		l.err = err
		return
	}
	defer r.Close()
	l.version = r.Version
	stored, each := &io.LimitedReader{R: r, N: 1<<63 - 1}, s.each
	unread := stored.N
	s.each = func(b block) error {
		if b.line == 1 {
			l.start = slices.Clone(b.text[:min(len(b.text), startSize)])
		}
		progress(unread - stored.N)
		unread = stored.N
		return each(b)
	}
	err = s.split(ctx, stored)
	if l.fault, _ = errors.AsType[*row.Dead](err); l.fault == nil && err != nil {
		l.err = fmt.Errorf("read %s: %w", l.from.URL(l.Key), err)
	}
	l.add(tally{Counts: pipeline.Counts{Bytes: r.Size}})
}

func (l *load) add(t tally) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.Add(t.Counts)
	for _, p := range t.problems {
		l.note(p)
	}
	if l.Written > 0 {
		l.start = nil
	}
}

// failed reports whether the file is unreadable as a whole, or in each of its lines.
func (l *load) failed() bool {
	return l.fault != nil || l.Dead > 0 && l.Written == 0 && l.Expired == 0
}

// lands reports whether the rows that were read may enter the table.
func (l *load) lands() bool {
	return l.err == nil && !l.failed() && (!l.stillPartial() || len(l.problems) == 0)
}

func (l *load) stillPartial() bool { return l.retry && l.version == l.Version }

// record returns what the ledger is to say of a file that could be read, and the counts to report.
func (l *load) record(at time.Time, schema string) (record, pipeline.Counts) {
	slices.SortFunc(l.problems, func(a, b problem) int { return cmp.Or(cmp.Compare(a.Line, b.Line), cmp.Compare(a.Field, b.Field)) })
	r := record{Version: l.version, At: at, Outcome: pipeline.Loaded, Problems: l.problems}
	if l.version == l.Version {
		r.Origin = l.origin
	}
	counts := l.Counts
	switch {
	case l.lands():
		if counts.Retired = l.before.Shown.Rows; l.Written > 0 {
			r.Shown = shown{l.id, l.version, l.Written}
		}
		if len(r.Problems) > 0 {
			r.Outcome = pipeline.Partial
		}
	case l.stillPartial():
		r, counts = l.before, pipeline.Counts{}
		r.Tried = at
	case l.fault != nil:
		r.Outcome, r.Shown, counts = pipeline.Failed, l.before.Shown, pipeline.Counts{Bytes: l.Bytes}
		r.Problems = []problem{{Cause: l.fault.Cause, Dead: true, Count: 1, Detail: l.fault.Detail}}
	default:
		r.Outcome, r.Shown = pipeline.Failed, l.before.Shown
		r.Problems[0].Detail = cmp.Or(likelyFormat(l.start), r.Problems[0].Detail)
	}
	if len(r.Problems) > 0 {
		r.Schema = schema
	}
	return r, counts
}

// tally is what became of some lines.
type tally struct {
	pipeline.Counts
	problems []problem
}

func (t *tally) dead(d *row.Dead, line int64) {
	t.Read++
	t.AddDead(d.Cause)
	t.note(problem{Cause: d.Cause, Field: fieldName([]byte(d.Field)), Dead: true, Count: 1, Line: line, Detail: d.Detail})
}

func (t *tally) note(p problem) {
	same := func(q problem) bool { return q.Cause == p.Cause && q.Field == p.Field && q.Dead == p.Dead }
	i := slices.IndexFunc(t.problems, same)
	if i < 0 && len(t.problems) >= maxProblems {
		p.Field = ""
		i = slices.IndexFunc(t.problems, same)
	}
	if i < 0 {
		t.problems = append(t.problems, p)
		return
	}
	have := &t.problems[i]
	if have.Count += p.Count; p.Line < have.Line {
		have.Line, have.Detail = p.Line, p.Detail
	}
}

// fieldName makes the paths into a list's elements one name, of a bounded length.
func fieldName(path []byte) string {
	const longest = 300
	return row.FieldOfPath(string(path[:min(len(path), longest)]))
}

// String says where the problem is within its file, and what it is.
func (p problem) String() string {
	text := string(p.Cause)
	if p.Field != "" {
		text += fmt.Sprintf(" in %q", p.Field)
	}
	if p.Line > 0 {
		text = fmt.Sprintf("line %d: %s", p.Line, text)
	}
	if p.Detail != "" {
		text += ": " + p.Detail
	}
	return text
}
