package lake

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/semaphore"

	"github.com/bqferry/bqferry/internal/bucket"
	"github.com/bqferry/bqferry/internal/decode"
	"github.com/bqferry/bqferry/internal/guard"
	"github.com/bqferry/bqferry/internal/row"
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

// worker converts lines on one goroutine.
type worker struct {
	*pass
	decoder decode.JSON
	builder row.Builder
	// chunk gathers rows until there are enough to pass on, from one file or many.
	chunk *chunk

	// The rest is of the file in hand.
	load    *load
	tally   tally
	lineage lineage
}

func (w *worker) drain(ctx context.Context, queue <-chan work) error {
	for next := range queue {
		if err := w.block(ctx, next); err != nil {
			return err
		}
	}
	return w.flush(ctx)
}

// finish is for the last worker to call.
func (w *worker) finish(ctx context.Context) error {
	if err := w.hold(ctx, nil, 0); err != nil {
		return err
	}
	if err := w.flush(ctx); err != nil || w.parts == nil {
		return err
	}
	close(w.parts.queue)
	return nil
}

func (w *worker) block(ctx context.Context, next work) error {
	state := w.target.State()
	if err := w.begin(ctx, state, next.load); err != nil {
		return err
	}
	grows := state.Grows && w.grows
	if next.tooLong {
		w.tally.dead(errLineTooLong, next.line)
	}
	var held []heldLine
	number := next.line
	for text := range bytes.Lines(next.text) {
		if !w.convert(text, number, grows) {
			held = append(held, heldLine{next.load, number, slices.Clone(text)})
		}
		number++
	}
	next.release()
	if err := w.end(ctx); err != nil || held == nil {
		return err
	}
	return w.hold(ctx, held, maxHeld)
}

// begin gets ready for some lines of one file.
func (w *worker) begin(ctx context.Context, state *target.State, l *load) error {
	if w.chunk == nil || w.chunk.Schema != state.Schema {
		if err := w.flush(ctx); err != nil {
			return err
		}
		w.chunk = chunks.Get().(*chunk)
		w.chunk.Reset(state.Schema)
	}
	w.builder.Bounds = row.Bounds{MaxRow: maxRow, Kept: state.Kept(w.at)}
	w.load, w.tally = l, tally{}
	w.lineage.set(state.Schema, l, w.at, w.zone)
	return nil
}

func (w *worker) end(ctx context.Context) error {
	w.load.add(w.tally)
	if len(w.chunk.Buf) < blockSize/2 {
		return nil
	}
	return w.flush(ctx)
}

// convert adds a line's row to the batch. It returns false, having done nothing, if the table may
// grow and the line needs it to.
func (w *worker) convert(text []byte, number int64, grows bool) bool {
	b := &w.builder
	b.Start(&w.chunk.Batch)
	err := w.decoder.Decode(b, text)
	if err == nil && grows && b.Grows() {
		b.Abort()
		return false
	}
	if err == nil {
		w.lineage.fill(b, number)
		err = b.Commit()
	} else {
		b.Abort()
	}
	w.count(err, number)
	return true
}

func (w *worker) count(err error, number int64) {
	t := &w.tally
	if err == nil {
		t.Read++
		t.Written++
		if _, cause := w.builder.FirstRescue(); cause != "" {
			t.AddRescued(cause)
			for path, cause := range w.builder.Rescues() {
				t.note(problem{Cause: cause, Field: fieldName(path), Count: 1, Line: number})
			}
		}
	} else if dead, ok := errors.AsType[*row.Dead](err); ok {
		t.dead(dead, number)
	} else {
		t.Read++
		t.Skipped++
		if errors.Is(err, row.ErrExpired) {
			t.Expired++
		}
	}
}

func (w *worker) flush(ctx context.Context) error {
	full := w.chunk
	if w.chunk = nil; full == nil {
		return nil
	}
	if cap(full.Buf) > hugeLine { // they would keep the huge line's memory
		w.builder, w.decoder = row.Builder{}, decode.JSON{}
	}
	if w.parts == nil || full.Len() == 0 {
		chunks.Put(full)
		return nil
	}
	return w.parts.add(ctx, full)
}

// hold adds to the lines held back. Once those pass the limit, it grows the table and converts them.
func (w *worker) hold(ctx context.Context, lines []heldLine, limit int) error {
	w.holding.Lock()
	defer w.holding.Unlock()
	w.held = append(w.held, lines...)
	for _, h := range lines {
		w.heldSize += len(h.text) + 64
	}
	if w.heldSize <= limit {
		return nil
	}
	lines, w.held, w.heldSize = w.held, nil, 0
	// New columns come in the order of the source, whichever worker met them first.
	slices.SortFunc(lines, func(a, b heldLine) int { return cmp.Or(cmp.Compare(a.url, b.url), cmp.Compare(a.line, b.line)) })
	shape := row.NewShape(w.target.State().Schema)
	for _, h := range lines {
		w.decoder.Infer(shape, h.text)
	}
	state, err := w.target.Grow(ctx, shape)
	if err != nil {
		return err
	}
	for len(lines) > 0 {
		if err := w.begin(ctx, state, lines[0].load); err != nil {
			return err
		}
		for ; len(lines) > 0 && lines[0].load == w.load && len(w.chunk.Buf) < blockSize; lines = lines[1:] {
			w.convert(lines[0].text, lines[0].line, false)
		}
		if err := w.end(ctx); err != nil {
			return err
		}
	}
	return nil
}
