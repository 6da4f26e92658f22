//go:build cgo

package duckdb

import (
	"errors"
	"os"
	"testing"

	"github.com/bqferry/bqferry/internal/warehouse"
	"github.com/bqferry/bqferry/internal/warehouse/warehousetest"
)

func TestAFileIsOpenedAgainAfterAFailedCheckpoint(t *testing.T) {
	w := fresh(t)
	table := ensure(t, w, warehouse.Spec{Name: "raw.t"}, justID)
	must(t, put(t, w, table, `{"id":1}`))
	_, err := warehouse.QueryRow(t.Context(), w, "SET debug_checkpoint_abort = 'before_header'; CHECKPOINT")
	if err == nil || failureOf(err) != nil {
		t.Fatalf("%v; as a job's failure: %v", err, failureOf(err))
	}
	t.Log(err)
	_, err = w.(handle).keeper.ExecContext(t.Context(), "RESET debug_checkpoint_abort")
	must(t, err)
	must(t, put(t, w, table, `{"id":2}`))
	gives(t, w, "FROM raw.t ORDER BY id", `{"id":"1"}`, `{"id":"2"}`)
}

func TestTheSpoolNeitherDoublesNorHidesRows(t *testing.T) {
	w := fresh(t)
	table, spool := ensure(t, w, warehouse.Spec{Name: "raw.t"}, justID), w.(handle).spool
	s, err := w.NewStream(t.Context(), "raw.t", warehouse.Buffered)
	must(t, err)
	first := warehousetest.Batch(t, table.Columns, `{"id":1}`, `{"id":2}`)
	must(t, errors.Join(s.Append(t.Context(), 0, first), w.Flush(t.Context(), "raw.t", s.ID(), 2)))

	must(t, spool.put(t.Context(), s.ID(), 0, first)) // as a crash after the flush would leave it
	must(t, s.Append(t.Context(), 2, warehousetest.Batch(t, table.Columns, `{"id":3}`)))
	must(t, w.Flush(t.Context(), "raw.t", s.ID(), 3))
	if left, err := spool.List(t.Context(), ""); len(left) > 0 || err != nil {
		t.Fatal(left, err)
	}

	must(t, s.Append(t.Context(), 3, first))
	must(t, os.RemoveAll(spool.path(""))) // as when only the file is copied
	must(t, s.Append(t.Context(), 5, first))
	if err := w.Flush(t.Context(), "raw.t", s.ID(), 7); !errors.Is(err, warehouse.ErrStreamGone) {
		t.Fatal(err)
	}
	gives(t, w, "FROM raw.t ORDER BY id", `{"id":"1"}`, `{"id":"2"}`, `{"id":"3"}`)
}

func TestATrickleReachesTheFile(t *testing.T) {
	w := fresh(t)
	f, table := w.(handle).file, ensure(t, w, warehouse.Spec{Name: "raw.t"}, justID)
	must(t, put(t, w, table, `{"id":1}`))
	logged := func() bool { info, err := os.Stat(f.path + ".wal"); return err == nil && info.Size() > 0 }
	if must(t, f.sweep(t.Context())); !logged() {
		t.Fatal("a checkpoint came before it was due")
	}
	f.nextCheckpoint.Store(0)
	if must(t, f.sweep(t.Context())); logged() {
		t.Fatal("no checkpoint came")
	}
}
