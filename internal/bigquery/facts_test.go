package bigquery

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"testing"
	"time"

	bq "google.golang.org/api/bigquery/v2"

	"github.com/bqferry/bqferry/internal/bucket"
	"github.com/bqferry/bqferry/internal/bucket/buckettest"
	"github.com/bqferry/bqferry/internal/row"
	"github.com/bqferry/bqferry/internal/warehouse"
	"github.com/bqferry/bqferry/internal/warehouse/warehousetest"
)

// facts tests what we lean on, Google does not document, and the conformance suite does not show.
// Against the test server that only keeps these tests working; the real project is the point.
func facts(t *testing.T, h warehousetest.Harness) {
	fact := func(name string, spec warehouse.Spec, test func(t *testing.T, w *Warehouse, table warehouse.Table)) {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w := h.Open(t).(*Warehouse)
			spec.Name, spec.Expires = h.Dataset+".f_"+rand.Text()[:10], time.Now().Add(time.Hour)
			table, err := w.Ensure(t.Context(), spec)
			must(t, err)
			t.Cleanup(func() { must(t, w.Drop(context.WithoutCancel(t.Context()), spec.Name)) })
			test(t, w, table)
		})
	}
	timed := warehouse.Spec{
		Columns:      []row.Column{{Name: "id", Type: row.Int64}, {Name: "ts", Type: row.Timestamp}},
		Partitioning: warehouse.Partitioning{Grain: "DAY", Column: "ts", RequireFilter: true},
	}
	buffered := func(t *testing.T, w *Warehouse, table warehouse.Table) warehouse.Stream {
		s, err := w.NewStream(t.Context(), table.Name, warehouse.Buffered)
		must(t, err)
		return s
	}

	fact("a time outside the streaming window is an error of its row", timed, func(t *testing.T, w *Warehouse, table warehouse.Table) {
		err := buffered(t, w, table).Append(t.Context(), 0, warehousetest.Batch(t, table.Columns, `{"id":1}`, `{"ts":"1970-01-01T00:00:00Z"}`))
		if refused, ok := errors.AsType[*warehouse.RowErrors](err); !ok || refused.Rows[0].Index != 1 {
			t.Fatal(err)
		}
	})
	fact("a stream takes a new connection at once, and a flush for every append", timed, func(t *testing.T, w *Warehouse, table warehouse.Table) {
		s := buffered(t, w, table)
		for at := range int64(30) {
			if at%10 == 9 {
				s.(*stream).disconnect()
			}
			must(t, s.Append(t.Context(), at, warehousetest.Batch(t, table.Columns, `{"id":1}`)))
			must(t, w.Flush(t.Context(), table.Name, s.ID(), at+1))
		}
		if got := warehousetest.Lines(t, w, table.Name, "SELECT COUNT(*) AS n FROM TABLE WHERE ts IS NULL"); got[0] != `{"n":"30"}` {
			t.Fatal(got)
		}
	})
	fact("twenty tables fit a checkpoint", timed, func(t *testing.T, w *Warehouse, table warehouse.Table) {
		if id := buffered(t, w, table).ID(); 20*(len(id)+len(table.Name)+20) > 4096 {
			t.Fatalf("a stream's ID has %d characters", len(id))
		}
	})
	fact("a filter on a lake's view reaches the scan", timed, func(t *testing.T, w *Warehouse, table warehouse.Table) {
		// The table refuses any scan that has no filter on its partition column.
		view := warehouse.View{Name: table.Name + "_view", SQL: fmt.Sprintf(
			"SELECT * FROM %s h WHERE NOT EXISTS (SELECT 1 FROM %[1]s m WHERE m.ts IS NULL AND m.id = h.id)", w.QuoteTable(table.Name))}
		_, err := w.Ensure(t.Context(), warehouse.Spec{Name: table.Name, Kind: "lake", View: view})
		must(t, err)
		defer func() { must(t, w.Drop(t.Context(), view.Name)) }()
		warehousetest.Lines(t, w, view.Name, "SELECT id FROM TABLE WHERE ts >= '2026-01-01'")
	})
	fact("an empty query spends a job's ID", timed, func(t *testing.T, w *Warehouse, table warehouse.Table) {
		n, _ := w.name(table.Name)
		location, err := w.locationOf(t.Context(), n)
		must(t, err)
		job := warehouse.Job{ID: "test_" + rand.Text(), Table: table.Name, Format: warehouse.NDJSON, Files: []string{"gs://unread/part"}}
		must(t, w.spend(t.Context(), &bq.JobReference{ProjectId: w.project, JobId: job.ID, Location: location}, warehouse.ErrRefused))
		_, err = w.Run(t.Context(), job)
		wantError(t, err, warehouse.ErrJobFailed, "an earlier attempt")
	})
}

// TestRealTransfer runs one transfer. BQFERRY_TEST_S3 is an s3:// folder that the key pair in
// AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY may write to. It takes over ten minutes.
func TestRealTransfer(t *testing.T) {
	url, folder := os.Getenv("BQFERRY_TEST_WAREHOUSE"), os.Getenv("BQFERRY_TEST_S3")
	if url == "" || folder == "" {
		t.Skip("set BQFERRY_TEST_WAREHOUSE and BQFERRY_TEST_S3")
	}
	w, source := open(t, url), buckettest.Open(t, folder).Sub("bqferry-test-"+rand.Text())
	must(t, source.WriteAll(t.Context(), "part-0.json", []byte(`{"id":1}`+"\n"), bucket.WriteOptions{}))
	defer func() { must(t, source.Clear(t.Context(), "")) }()
	time.Sleep(10 * time.Minute) // until the service can see the file
	name := "bqferry_test.f_" + rand.Text()[:10]
	table, err := w.Ensure(t.Context(), warehouse.Spec{Name: name, Columns: idColumn, Partitioning: warehouse.Partitioning{Grain: "HOUR"}, Expires: time.Now().Add(time.Hour)})
	must(t, err)
	moved, err := w.Transfer(t.Context(), warehouse.Transfer{
		Name: name, Table: name, Partition: "2022081503", Path: source.URL("part-*.json"), Format: warehouse.NDJSON,
		AccessKeyID: os.Getenv("AWS_ACCESS_KEY_ID"), SecretAccessKey: os.Getenv("AWS_SECRET_ACCESS_KEY"),
	})
	must(t, err)
	within, _ := table.InPartition(w, "2022081503")
	if rows := warehousetest.Lines(t, w, name, "SELECT id FROM TABLE WHERE "+within); moved != 1 || len(rows) != 1 {
		t.Fatalf("the log says %d files, and the partition has %v", moved, rows)
	}
}
