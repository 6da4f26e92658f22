package lake

import (
	"context"
	"time"
)

// maxGather keeps a day's events to 720 jobs, of the 1,500 that BigQuery allows a table.
const maxGather = 2 * time.Minute

// gathering is the error of a planner that waits this long for more events.
type gathering time.Duration

func (gathering) Error() string { return "gathering events" }

func (g gathering) sleep(ctx context.Context) error {
	select {
	case <-time.After(time.Duration(g)):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// gatherAfter returns how much longer an event must wait. The pause after a unit's last entry starts
// short, so that a lone file lands at once, and triples with each job, which takes two entries.
func gatherAfter(h head) gathering {
	pause := 5 * time.Second
	for n := h.N; n > 2 && pause < maxGather; n -= 2 {
		pause = min(3*pause, maxGather)
	}
	return gathering(min(pause, pause-time.Since(h.At)))
}
