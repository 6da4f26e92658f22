//go:build cgo

package duckdb

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/bqferry/bqferry/internal/row"
	"github.com/bqferry/bqferry/internal/warehouse"
)

// stream stores each batch in _bqferry.batches, until Flush moves it into the table.
type stream struct {
	f     *file
	table string
	// created is that of the table that the stream was opened to.
	created int64
	id      string
	mode    warehouse.StreamMode
	end     int64
}

// NewStream implements warehouse.Warehouse.
func (f *file) NewStream(ctx context.Context, table string, mode warehouse.StreamMode) (warehouse.Stream, error) {
	l, err := f.layout(ctx, table)
	if err != nil {
		return nil, err
	}
	if l.IsView {
		return nil, warehouse.Refusef("%s is a view, which cannot be written to", table)
	}
	s := &stream{f: f, table: table, created: l.created, id: "_default", mode: mode}
	if mode == warehouse.Buffered {
		s.id = rand.Text()[:16]
		err = f.transact(ctx, func(t *tx) {
			t.exec("INSERT INTO _bqferry.streams VALUES (?, ?, 0, ?)", s.id, l.created, time.Now())
		})
	}
	if err != nil {
		return nil, fmt.Errorf("open a stream to %s: %w", table, err)
	}
	return s, nil
}

func (s *stream) ID() string { return s.id }

func (s *stream) Close() error { return nil }

func (s *stream) Append(ctx context.Context, at int64, b *row.Batch) error {
	switch {
	case b.Len() == 0:
		return nil
	case len(b.Buf) > warehouse.MaxAppendBytes:
		return warehouse.ErrTooLarge
	case s.mode == warehouse.Buffered && at != s.end:
		return fmt.Errorf("append to %s at row %d: the stream has %d", s.table, at, s.end)
	}
	err := s.f.sweep(ctx)
	if err == nil {
		err = s.f.inTurn(ctx, s.table, func(l *layout) error { return s.store(ctx, l, b) })
	}
	if err != nil {
		return fmt.Errorf("append to %s: %w", s.table, err)
	}
	s.end += int64(b.Len())
	return nil
}

func (s *stream) store(ctx context.Context, l *layout, b *row.Batch) error {
	if s.mode == warehouse.Buffered && l.created != s.created {
		return fmt.Errorf("the table was created again: %w", warehouse.ErrStreamGone)
	}
	if err := l.Lacks(b.Schema.Columns); err != nil {
		return err
	}
	if l.picky {
		if err := (&sieve{f: s.f, l: l, batch: b}).run(ctx); err != nil {
			return err
		}
	}
	frame := new(warehouse.RowsWriter).Append(nil, b)
	return s.f.transact(ctx, func(t *tx) {
		if s.mode == warehouse.Immediate {
			s.f.insertParts(t, l, "", t.partsOf(frame, 0, int64(b.Len())))
		} else if t.exec("INSERT INTO _bqferry.batches SELECT id, ?, ?, ?, ?, ? FROM _bqferry.streams WHERE id = ?",
			s.end, b.Len(), time.Now(), len(frame), frame, s.id) == 0 {
			t.fail(warehouse.ErrStreamGone)
		}
	})
}

// partsOf returns some rows of one stored frame.
func (t *tx) partsOf(frame []byte, skip, take int64) []part {
	file := bytes.NewReader(frame)
	frames, err := warehouse.Frames(file, file.Size())
	if t.fail(err); len(frames) == 0 {
		return nil
	}
	return []part{{frames[0], func() (io.ReaderAt, func(), error) { return file, func() {}, nil }, skip, take}}
}

// flushBytes of stored batches are in memory at a time.
const flushBytes = 32 << 20

// Flush implements warehouse.Warehouse.
func (f *file) Flush(ctx context.Context, table, stream string, n int64) error {
	if n == 0 {
		return nil
	}
	err := f.inTurn(ctx, table, func(l *layout) error {
		return f.transact(ctx, func(t *tx) {
			var flushed int64
			if !t.one("SELECT flushed FROM _bqferry.streams WHERE id = ? AND table_created = ?", []any{stream, l.created}, &flushed) {
				t.fail(warehouse.ErrStreamGone)
			}
			if flushed >= n {
				return
			}
			for flushed < n && t.err == nil {
				flushed += f.flushSome(t, l, stream, flushed, n)
			}
			t.exec("DELETE FROM _bqferry.batches WHERE stream = ? AND first + count <= ?", stream, n)
			t.exec("UPDATE _bqferry.streams SET flushed = ?, touched = ? WHERE id = ?", n, time.Now(), stream)
		})
	})
	if bad := dataError(err); bad != nil {
		err = warehouse.Refusef("the table refuses buffered rows, which are kept: %s", bad.Error())
	}
	if err != nil {
		return fmt.Errorf("flush to %s: %w", table, err)
	}
	return nil
}

// flushSome inserts the next of a stream's rows from one offset up to another, and returns their number.
func (f *file) flushSome(t *tx, l *layout, stream string, from, to int64) int64 {
	const pending = "FROM _bqferry.batches WHERE stream = ? AND first + count > ? AND first < ? ORDER BY first"
	var first, count, size, total int64
	until := from
	t.each("SELECT first, count, size "+pending, []any{stream, from, to}, []any{&first, &count, &size}, func() {
		if total < flushBytes {
			until, total = min(to, first+count), total+size
		}
	})
	if until == from {
		t.fail(warehouse.Refusef("the stream has %d rows, not %d", from, to))
	}
	var parts []part
	var frame []byte
	t.each("SELECT first, count, frame "+pending, []any{stream, from, until}, []any{&first, &count, &frame}, func() {
		start := max(first, from)
		parts = append(parts, t.partsOf(frame, start-first, min(first+count, until)-start)...)
	})
	if rows := f.insertParts(t, l, "", parts); rows != until-from {
		t.fail(fmt.Errorf("%d of %d buffered rows were found", rows, until-from))
	}
	return until - from
}

// sieve finds the rows of a batch that a table would refuse, by inserting and rolling back. Left
// for Flush to find, they would stop the stream for good.
type sieve struct {
	f     *file
	l     *layout
	batch *row.Batch
	// accepted are part of every trial, so that a key repeated within the batch is found.
	accepted row.Batch
	refused  warehouse.RowErrors
}

const maxRowErrors = 100

var errRollBack = errors.New("only a trial")

func (s *sieve) run(ctx context.Context) error {
	s.accepted.Reset(s.batch.Schema)
	if err := s.sift(ctx, 0, s.batch.Len()); err != nil || len(s.refused.Rows) == 0 {
		return err
	}
	return &s.refused
}

func (s *sieve) sift(ctx context.Context, from, to int) error {
	if len(s.refused.Rows) >= maxRowErrors {
		return nil
	}
	before := s.accepted
	for i := from; i < to; i++ {
		s.accepted.Add(s.batch.Row(i))
	}
	err := s.f.transact(ctx, func(t *tx) {
		s.f.insertParts(t, s.l, "", t.partsOf(new(warehouse.RowsWriter).Append(nil, &s.accepted), 0, int64(s.accepted.Len())))
		t.fail(errRollBack)
	})
	if errors.Is(err, errRollBack) {
		return nil
	}
	s.accepted = before
	bad := dataError(err)
	switch {
	case bad == nil:
		return err
	case to-from == 1:
		s.refused.Rows = append(s.refused.Rows, warehouse.RowError{Index: from, Message: bad.Error()})
		return nil
	}
	middle := (from + to) / 2
	if err := s.sift(ctx, from, middle); err != nil {
		return err
	}
	return s.sift(ctx, middle, to)
}
