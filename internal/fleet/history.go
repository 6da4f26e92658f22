package fleet

import (
	"context"
	"math"
	"time"

	"github.com/bqferry/bqferry/internal/pipeline"
)

const (
	fineStep, fineCount     = 5 * time.Second, 720
	coarseStep, coarseCount = 5 * time.Minute, 288
	// backlogWindow is a third of the time over which a backlog must grow.
	backlogWindow = 15 * time.Minute
	stallAfter    = 2 * time.Minute
)

// Sample is one point of a pipeline's charts.
type Sample struct {
	// Time is in seconds since 1970.
	Time int64 `json:"time"`
	// Rows were written since the sample before.
	Rows    int64 `json:"rows"`
	Backlog int64 `json:"backlog"`
	// Age is that of the newest data in seconds, or -1 if there is none.
	Age int64 `json:"age"`
}

// history is the last hour in detail and the last day in outline. It lives only in this process.
// Samples are appended and never changed, so a reader may keep a list after the lock is released.
type history struct {
	fine, coarse []Sample
	// The totals of written rows at the last sample of each kind.
	fineTotal, coarseTotal int64
}

func (m *Member) sample(ctx context.Context) {
	ticker := time.NewTicker(fineStep)
	defer ticker.Stop()
	for n := 1; ; n++ {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		facts := m.facts()
		m.mu.Lock()
		s := Sample{Time: facts.Now.Unix(), Backlog: m.seen.backlog.Items, Age: -1}
		if newest := facts.Record.Newest; !newest.IsZero() {
			s.Age = int64(facts.Now.Sub(newest).Seconds())
		}
		h, total := &m.history, m.seen.totals.Written
		s.Rows, h.fineTotal = total-h.fineTotal, total
		h.fine = appendSample(h.fine, s, fineCount)
		if n%int(coarseStep/fineStep) == 0 {
			s.Rows, h.coarseTotal = total-h.coarseTotal, total
			h.coarse = appendSample(h.coarse, s, coarseCount)
		}
		m.mu.Unlock()
	}
}

func appendSample(samples []Sample, s Sample, most int) []Sample {
	return append(samples[max(0, len(samples)-most+1):], s)
}

// stalledFor returns how long a stream's backlog has been piling up with nothing landing, here or in
// another process, or 0 if that is too short to matter. A stream waits out the warehouse's outages
// without failing, so this is the first sign of one.
func (m *Member) stalledFor() time.Duration {
	m.mu.Lock()
	defer m.mu.Unlock()
	samples := m.history.fine
	if m.Info.Kind != pipeline.Stream || len(samples) == 0 {
		return 0
	}
	last, i := samples[len(samples)-1], len(samples)-1
	for i > 0 && samples[i].Rows == 0 && samples[i-1].Backlog > 0 && samples[i].Backlog >= samples[i-1].Backlog && samples[i].Age >= samples[i-1].Age {
		i--
	}
	stalled := time.Duration(last.Time-samples[i].Time) * time.Second
	if last.Backlog == samples[i].Backlog || stalled < m.flushInterval+stallAfter {
		return 0
	}
	return stalled
}

// backlogGrows reports whether the backlog has not been empty for three windows, and its low in the
// last is above its high in the first. A backlog that only awaits its next run does not count.
// The answer is nil until the history is long enough to tell.
func (h *history) backlogGrows(now, lastRun time.Time) *bool {
	window := int64(backlogWindow.Seconds())
	if len(h.fine) == 0 {
		return nil
	}
	var firstHigh int64
	lastLow := int64(math.MaxInt64)
	for _, s := range h.fine {
		switch age := now.Unix() - s.Time; {
		case age > 3*window:
		case s.Backlog == 0:
			return new(false)
		case age > 2*window:
			firstHigh = max(firstHigh, s.Backlog)
		case age <= window:
			lastLow = min(lastLow, s.Backlog)
		}
	}
	if now.Unix()-h.fine[0].Time < 3*window {
		return nil
	}
	return new(lastLow > firstHigh && now.Sub(lastRun) < 3*backlogWindow)
}
