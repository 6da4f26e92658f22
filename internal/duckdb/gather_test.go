//go:build cgo

package duckdb

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/bqferry/bqferry/internal/warehouse"
	"github.com/bqferry/bqferry/internal/warehouse/warehousetest"
)

func TestOnlyJobsWithLikeFilesShareAStatement(t *testing.T) {
	dir := t.TempDir()
	w, err := Open(t.Context(), filepath.Join(dir, "w.duckdb"))
	if err != nil {
		t.Fatal(err)
	}
	defer w.Close()
	spec := warehouse.Spec{
		Name: "d.t", Partitioning: warehouse.Partitioning{Grain: "DAY"},
		Columns: warehousetest.Columns(t, `[{"name":"a","type":"INT64"},{"name":"b","type":"INT64"}]`),
	}
	if _, err := w.Ensure(t.Context(), spec); err != nil {
		t.Fatal(err)
	}
	f := w.(handle).file
	l, err := f.layout(t.Context(), spec.Name)
	if err != nil {
		t.Fatal(err)
	}
	day := 0
	job := func(column string, rows int) *waiter {
		day++
		path := filepath.Join(dir, fmt.Sprintf("[%d].parquet", day))
		data := warehousetest.Parquet(t, []arrow.Field{{Name: column, Type: arrow.PrimitiveTypes.Int64}}, slices.Repeat([]string{`{"` + column + `":1}`}, rows)...)
		if err := os.WriteFile(path, data, 0o600); err != nil {
			t.Fatal(err)
		}
		return &waiter{job: warehouse.Job{
			ID: fmt.Sprint("job", day), Table: spec.Name, Partition: fmt.Sprint(20260100 + day), Replace: true, Format: warehouse.Parquet, Files: []string{"file://" + path},
		}}
	}
	alike, unlike := []*waiter{job("a", 1), job("a", 2)}, []*waiter{job("a", 4), job("b", 1)}
	f.runTogether(t.Context(), l, alike)
	f.runTogether(t.Context(), l, unlike)
	if !alike[0].done || alike[0].loaded != 1 || alike[1].loaded != 2 || !unlike[0].done || unlike[1].done {
		t.Errorf("got %+v, %+v and %+v, %+v", alike[0], alike[1], unlike[0], unlike[1])
	}
	if got := warehousetest.Lines(t, w, spec.Name, "SELECT COUNT(*) AS n FROM TABLE"); got[0] != `{"n":"7"}` {
		t.Errorf("got %s", got)
	}
}
