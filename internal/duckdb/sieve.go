//go:build cgo

package duckdb

import (
	"context"
	"errors"

	"github.com/bqferry/bqferry/internal/row"
	"github.com/bqferry/bqferry/internal/warehouse"
)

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
		t.insertBatch(s.l, &s.accepted)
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
