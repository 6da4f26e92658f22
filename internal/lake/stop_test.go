package lake

import (
	"context"
	"errors"
	"io"
	"testing"

	"golang.org/x/sync/semaphore"
)

// endlessLine is zeros, during which the run is stopped.
type endlessLine struct {
	read int
	stop func()
}

func (l *endlessLine) Read(p []byte) (int, error) {
	if l.read += len(p); l.read > 2*hugeLine {
		l.stop()
	}
	clear(p)
	return len(p), nil
}

func TestAStopEndsALineThatIsTooLong(t *testing.T) {
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	s := splitter{semaphore.NewWeighted(1), func(b block) error { b.release(); return nil }}
	if err := s.split(ctx, io.LimitReader(&endlessLine{stop: stop}, 3*maxLine)); !errors.Is(err, context.Canceled) {
		t.Fatalf("got %v", err)
	}
}
