//go:build cgo

package udf

import (
	"cmp"
	"database/sql"
	"errors"
	"io"
	"reflect"
	"strings"
	"testing"

	duck "github.com/duckdb/duckdb-go/v2"
	"github.com/duckdb/duckdb-go/v2/mapping"

	"github.com/bqferry/bqferry/internal/warehouse/warehousetest"
)

func TestADriverThatHasChangedIsNamedAsTheCause(t *testing.T) {
	if err := checkDriver(reflect.TypeFor[duck.DataChunk](), 2048); err != nil {
		t.Error(err)
	}
	for _, err := range []error{
		checkDriver(reflect.TypeFor[struct{ Handle mapping.DataChunk }](), 2048),
		checkDriver(reflect.TypeOf(struct{ chunk mapping.Vector }{chunk: mapping.Vector{}}), 2048),
		checkDriver(reflect.TypeFor[duck.DataChunk](), 2),
	} {
		if err == nil || !strings.Contains(err.Error(), "DuckDB driver") {
			t.Error(err)
		}
	}
}

func scanValues(t *testing.T, value string, parts ...Part) (values string, _ error) {
	t.Helper()
	db, err := sql.Open("duckdb", "?autoinstall_known_extensions=false")
	must(t, err)
	defer db.Close()
	conn, err := db.Conn(t.Context())
	must(t, err)
	defer conn.Close()
	must(t, Register(conn))
	scan, err := NewScan(parts)
	must(t, err)
	defer scan.Close()
	query := "SELECT string_agg(" + value + ", ' ' ORDER BY r.id) FROM " + scan.From()
	err = conn.QueryRowContext(t.Context(), query).Scan(&values)
	return values, cmp.Or(scan.Err(), err)
}

func TestAScanGivesTheRowsOfItsPartsOrTheRealCause(t *testing.T) {
	columns := warehousetest.Columns(t, `[{"name": "id", "type": "INT64"}]`)
	whole, err := BatchPart(warehousetest.Batch(t, columns, `{"id":1}`, `{"id":2}`, `{"id":3}`, `{"id":4}`))
	must(t, err)
	middle := whole
	middle.Skip, middle.Take = 1, 2
	if ids, err := scanValues(t, "r.id", whole, middle); ids != "1 2 2 3 3 4" || err != nil {
		t.Errorf("got %q, %v", ids, err)
	}
	cutShort := whole
	cutShort.Size++
	if _, err := scanValues(t, "r.id", cutShort); !errors.Is(err, io.ErrUnexpectedEOF) {
		t.Errorf("a file that was cut short gave %v", err)
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
