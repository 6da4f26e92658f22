package lake

import (
	"context"
	"errors"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/semaphore"

	"github.com/bqferry/bqferry/internal/bucket"
	"github.com/bqferry/bqferry/internal/guard"
	"github.com/bqferry/bqferry/internal/target"
)

const (
	// maxRow leaves room below the 100 MB that BigQuery allows a row of a load.
	maxRow = 80 << 20
	// maxHeld bounds the records that new columns are typed from at one time.
	maxHeld = 16 << 20
	// maxUnreadable is how many files may fail to be read before the store is taken to be down.
	maxUnreadable = 2 * bucket.Parallel
	// maxWorkers is more than one reader can feed.
	maxWorkers = 16
)

// pass streams files through the row layer into staged parts, on all cores and in flat memory:
// readers cut files into blocks, workers convert blocks, and uploaders write the result.
//
// A record that needs a new or wider column is held back. The table is changed once for many such
// records, and then they are converted; nothing is read twice.
type pass struct {
	target *target.Target
	// grows is false to leave the table as it is.
	grows    bool
	zone     *time.Location
	at       time.Time
	progress func(bytes int64)
	// parts is nil to count rows and drop them.
	parts *parts

	holding  sync.Mutex
	held     []heldLine
	heldSize int
}

type work struct {
	*load
	block
}

type heldLine struct {
	*load
	line int64
	text []byte
}

// run converts the files. What goes wrong with one of them is left in its load.
func (p *pass) run(ctx context.Context, loads []*load) error {
	size := sizeOf(loads)
	workers := int(min(int64(runtime.GOMAXPROCS(0)), maxWorkers, 1+size>>14))
	group, ctx := errgroup.WithContext(ctx)
	if p.parts != nil {
		for range min(4, 1+size>>25) {
			group.Go(guard.Func(func() error { return p.parts.upload(ctx, size) }))
		}
	}
	queue := make(chan work, workers)
	group.Go(guard.Func(func() error {
		defer close(queue)
		return p.readAll(ctx, loads, queue)
	}))
	var working atomic.Int32
	working.Store(int32(workers))
	for range workers {
		group.Go(guard.Func(func() error {
			w := &worker{pass: p}
			if err := w.drain(ctx, queue); err != nil || working.Add(-1) > 0 {
				return err
			}
			return w.finish(ctx)
		}))
	}
	return group.Wait()
}

func sizeOf(loads []*load) (size int64) {
	for _, l := range loads {
		size += l.Size
	}
	return size
}

func (p *pass) readAll(ctx context.Context, loads []*load, queue chan<- work) error {
	large, huge := semaphore.NewWeighted(4), semaphore.NewWeighted(1)
	var unreadable atomic.Int32
	return bucket.Each(ctx, loads, func(ctx context.Context, l *load) error {
		if l.Size > blockSize { // more readers would only wait for the workers
			if err := large.Acquire(ctx, 1); err != nil {
				return err
			}
			defer large.Release(1)
		}
		l.read(ctx, splitter{huge, func(b block) error {
			select {
			case queue <- work{l, b}:
				return nil
			case <-ctx.Done():
				return ctx.Err()
			}
		}}, p.progress)
		if l.err != nil && !errors.Is(l.err, bucket.ErrNotFound) && unreadable.Add(1) > maxUnreadable {
			return l.err
		}
		return ctx.Err()
	})
}
