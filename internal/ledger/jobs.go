package ledger

import (
	"context"
	"crypto/rand"
	"path"
	"strings"
	"time"

	"github.com/bqferry/bqferry/internal/bucket"
)

// jobNotes is the folder of a note for each recent job, whose name has its time. With an object for
// each, no two processes write the same one.
const jobNotes = "jobs"

// CountJob notes that the table has a job at some time, for those who keep within a quota.
func (l *Ledger[S]) CountJob(ctx context.Context, at time.Time) error {
	return l.PutNote(ctx, jobNotes+"/"+stamped(at, rand.Text()), struct{}{}, "")
}

// JobsSince returns the times that CountJob has noted after one, in order. It forgets earlier ones.
func (l *Ledger[S]) JobsSince(ctx context.Context, since time.Time) (times []time.Time, err error) {
	objects, err := l.entries.List(ctx, notes+"/"+jobNotes)
	if err != nil {
		return nil, err
	}
	var old []string
	for _, o := range objects {
		if at, ok := stampOf(o.Key); ok && at.After(since) {
			times = append(times, at)
		} else if ok {
			old = append(old, o.Key)
		}
	}
	return times, bucket.Each(ctx, old, l.entries.Delete)
}

const stampLayout = "20060102T150405Z"

// stamped returns a name that sorts by time.
func stamped(at time.Time, id string) string { return at.UTC().Format(stampLayout) + "-" + id }

func stampOf(key string) (time.Time, bool) {
	stamp, _, _ := strings.Cut(path.Base(key), "-")
	at, err := time.Parse(stampLayout, stamp)
	return at, err == nil
}
