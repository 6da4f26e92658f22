package lake

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/bqferry/bqferry/internal/decode"
	"github.com/bqferry/bqferry/internal/row"
	"github.com/bqferry/bqferry/internal/target"
)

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
