package warehouse

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/bqferry/bqferry/internal/row"
)

// Reader reads a warehouse back. The jobs use only SQL that GoogleSQL and DuckDB share.
type Reader interface {
	// Query runs one statement and calls each for every row, until it returns an error.
	// Each ? takes one of args: a string, int64, float64, bool, []byte or time.Time.
	// A table that does not exist gives ErrNotFound, and SQL that is wrong ErrRefused.
	Query(ctx context.Context, sql string, args []any, each func(Record) error) error
	// QuoteTable and QuoteColumn make any name safe to put in SQL.
	QuoteTable(table string) string
	QuoteColumn(column string) string
	// List returns the tables whose full names start with prefix, as in "raw." or "raw.orders_", in order.
	List(ctx context.Context, prefix string) ([]string, error)
	// Permitted tries whether the table, which need not exist, can be used so. It changes no data.
	// ErrRefused names what is missing.
	Permitted(ctx context.Context, table string, use Use) error
	// Traits says what files a job can load.
	Traits() Traits
	// Detect returns the columns that the warehouse's own reader finds in a job's files, leaving out
	// its Keys. The job's Table names a scratch table that it may use, and does not leave behind.
	// It fails as Run does.
	Detect(ctx context.Context, job Job) ([]row.Column, error)
}

// Use is what a pipeline does to its table, besides writing rows and creating it if it is missing.
type Use struct {
	// Alter adds columns.
	Alter bool
	// Jobs loads files and queries the table.
	Jobs bool
}

// AllPartitions returns a condition that is true of every row, and satisfies a required partition filter.
func (t Table) AllPartitions(r Reader) string {
	p := t.Partitioning
	if !p.RequireFilter {
		return "TRUE"
	}
	least := "'0001-01-01'"
	if p.Grain == "" { // ranges of integers
		least = strconv.Itoa(math.MinInt64)
	}
	return fmt.Sprintf("(%s IS NULL OR %[1]s >= %s)", t.PartitionColumn(r), least)
}

// PartitionColumn returns the SQL for the column that a partitioned table is split by.
func (t Table) PartitionColumn(r Reader) string {
	if t.Partitioning.Column == "" {
		return IngestionTime
	}
	return r.QuoteColumn(t.Partitioning.Column)
}

// InPartition returns a condition that is true of one partition's rows; "" is the whole table.
func (t Table) InPartition(r Reader, id string) (string, error) {
	switch id {
	case "":
		return t.AllPartitions(r), nil
	case NullPartition:
		return t.PartitionColumn(r) + " IS NULL", nil
	}
	start, end, err := t.Partitioning.Bounds(id)
	layout := time.DateOnly // all that a DATE column takes
	if t.Partitioning.Grain == "HOUR" {
		layout = time.DateTime
	}
	return fmt.Sprintf("(%s >= '%s' AND %[1]s < '%[3]s')", t.PartitionColumn(r), start.Format(layout), end.Format(layout)), err
}

// QueryRow returns the first row of a result, or nil if it has none.
func QueryRow(ctx context.Context, r Reader, sql string, args ...any) (first Record, err error) {
	err = r.Query(ctx, sql, args, func(rec Record) error {
		if first == nil {
			first = rec
		}
		return nil
	})
	return first, err
}

// Record is a row of a result, or a RECORD within one.
type Record []Cell

// Cell is one value in its printed form: nil; a bool; a finite FLOAT64 as a float64; JSON as a
// json.RawMessage; a list as []any; a RECORD as a Record; and everything else as a string.
type Cell struct {
	Name  string
	Value any
}

// PrintedFloat returns the printed form of a FLOAT64.
func PrintedFloat(f float64) any {
	switch {
	case math.IsNaN(f):
		return "NaN"
	case math.IsInf(f, 1):
		return "Infinity"
	case math.IsInf(f, -1):
		return "-Infinity"
	}
	return f
}

// PrintedDecimal returns the printed form of a decimal that has no exponent.
func PrintedDecimal(digits string) string {
	if !strings.Contains(digits, ".") {
		return digits
	}
	return strings.TrimSuffix(strings.TrimRight(digits, "0"), ".")
}

// Text returns cell i if it is printed as a string, and else "".
func (r Record) Text(i int) string {
	text, _ := r[i].Value.(string)
	return text
}

// Int returns cell i, an INT64. NULL is 0.
func (r Record) Int(i int) int64 {
	n, _ := strconv.ParseInt(r.Text(i), 10, 64)
	return n
}

// Time returns cell i, a TIMESTAMP, DATETIME or DATE, in UTC. NULL is the zero time.
func (r Record) Time(i int) time.Time {
	const layout = "2006-01-02T15:04:05.000000Z"
	text := r.Text(i)
	t, _ := time.Parse(layout[:min(len(text), len(layout))], text)
	return t
}

// MarshalJSON writes an object whose members are in column order.
func (r Record) MarshalJSON() ([]byte, error) {
	out := bytes.NewBufferString("{")
	enc := json.NewEncoder(out)
	enc.SetEscapeHTML(false)
	for _, cell := range r {
		for i, part := range []any{cell.Name, cell.Value} {
			if err := enc.Encode(part); err != nil {
				return nil, fmt.Errorf("column %s: %w", cell.Name, err)
			}
			out.Bytes()[out.Len()-1] = ":,"[i] // in place of the encoder's newline
		}
	}
	return append(bytes.TrimSuffix(out.Bytes(), []byte(",")), '}'), nil
}

// Extended returns the columns that Ensure gives the table, and whether that is a change.
func (t Table) Extended(want Spec) (columns []row.Column, changed bool) {
	columns, added := row.Merge(t.Columns, want.Columns)
	changed = len(added) > 0
	for i := range columns {
		if want.Relax && columns[i].Mode == row.Required {
			columns[i].Mode, changed = row.Nullable, true
		}
	}
	return columns, changed
}

// widths are the types that a column can be widened through, in order.
var widths = []row.Type{row.Int64, row.Numeric, row.BigNumeric}

// Widens reports whether Widen has anything to do, or why it cannot be done.
func (t Table) Widens(column string, to row.Type) (bool, error) {
	i := row.Index(t.Columns, column)
	if i < 0 || t.IsView {
		return false, Refusef("%s has no column %s to widen", t.Name, column)
	}
	c := t.Columns[i]
	have, want := slices.Index(widths, c.Type), slices.Index(widths, to)
	if have < 0 || want < 1 || c.Mode == row.Repeated {
		return false, Refusef("%s in %s cannot be widened from %s to %s", column, t.Name, c.Type, to)
	}
	return have < want, nil
}

// Taken is the error for a view whose name belongs to a table, or to someone else's view.
func (v View) Taken() error {
	return Refusef("%s is not a view that bqferry made, so it is not replaced; rename it, or choose another table", v.Name)
}

// Lacks returns an error if rows of these columns no longer fit the table. They still fit a
// column that has been widened since.
func (t Table) Lacks(columns []row.Column) error {
	if path := unlike(t.Columns, columns); path != "" {
		return fmt.Errorf("the column %s was dropped or changed its type", path)
	}
	return nil
}

// unlike returns the path of the first column of want that have lacks, or has with another type.
func unlike(have, want []row.Column) string {
	for _, c := range want {
		i := row.Index(have, c.Name)
		if i < 0 || have[i].Type != c.Type && (!slices.Contains(widths, c.Type) || slices.Index(widths, have[i].Type) < slices.Index(widths, c.Type)) {
			return c.Name
		}
		if path := unlike(have[i].Fields, c.Fields); path != "" {
			return c.Name + "." + path
		}
	}
	return ""
}
