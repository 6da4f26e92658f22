//go:build cgo

package simulation

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math/big"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/bqferry/bqferry/internal/row"
	"github.com/bqferry/bqferry/internal/warehouse"
)

// The model says what a table may hold. Which type a drifting field's column gets depends on the
// batch that came first, so the model takes the types from the table and judges only the values.

// landed is one row, in the printed forms, with the columns of its table.
type landed struct {
	cells   warehouse.Record
	columns []row.Column
}

func (l landed) get(name string) any { return cell(l.cells, name) }

func (l landed) text(name string) string { return fmt.Sprint(l.get(name)) }

func cell(cells warehouse.Record, name string) any {
	for _, c := range cells {
		if strings.EqualFold(c.Name, name) {
			return c.Value
		}
	}
	return nil
}

// rows returns all that a table or a view over it shows. A table that does not exist has none.
func (w *world) rows(table, from string) (rows []landed) {
	w.Helper()
	described, err := w.truth.Describe(w.ctx, table)
	if errors.Is(err, warehouse.ErrNotFound) {
		return nil
	}
	must(w, err)
	columns := "*"
	if w.job == "table" {
		columns = fmt.Sprintf("*, CAST(%s AS DATE) AS %s", described.PartitionColumn(w.truth), partitionDay)
	}
	query := fmt.Sprintf("SELECT %s FROM %s WHERE %s", columns, w.truth.QuoteTable(from), described.AllPartitions(w.truth))
	must(w, w.truth.Query(w.ctx, query, nil, func(r warehouse.Record) error {
		rows = append(rows, landed{r, described.Columns})
		return nil
	}))
	return rows
}

// wantEachOnce demands one row for each record and no other, and judges each pair.
func (w *world) wantEachOnce(what string, want map[string]record, rows []landed, place func(landed) string, judge func(record, landed) error) {
	w.Helper()
	var wrong []string
	left := maps.Clone(want)
	for _, l := range rows {
		at := place(l)
		r, expected := want[at]
		_, first := left[at]
		delete(left, at)
		if !expected {
			wrong = append(wrong, fmt.Sprintf("%s should not be there: id %v", at, l.get("id")))
		} else if !first {
			wrong = append(wrong, at+" is there twice")
		} else if err := judge(r, l); err != nil {
			got, _ := l.cells.MarshalJSON()
			wrong = append(wrong, fmt.Sprintf("%s: %v\n  record %s\n  row    %s", at, err, r.text, got))
		}
	}
	for _, at := range slices.Sorted(maps.Keys(left)) {
		wrong = append(wrong, at+" is missing")
	}
	if len(wrong) > 0 {
		w.Errorf("%s differs from the model in %d places:\n%s", what, len(wrong), strings.Join(wrong[:min(len(wrong), 5)], "\n"))
	}
	w.totals.add("rows compared", len(rows))
}

// holdsRecord demands that each value is in its column or in _rescued, and that the row has no other.
func holdsRecord(r record, l landed) error {
	rescued := object{}
	if raw, ok := l.get("_rescued").(json.RawMessage); ok {
		rescued, _ = parse(raw).(object)
	}
	for path := range rescued {
		if path == "id" || strings.HasPrefix(path, steady) {
			return fmt.Errorf("%s fits its column, and was rescued", path)
		}
	}
	own := slices.DeleteFunc(slices.Clone(l.cells), func(c warehouse.Cell) bool {
		return strings.HasPrefix(c.Name, "_") || c.Name == partitionDay || c.Name == partitionKey
	})
	if err := holdsObject("", r.fields, own, l.columns, rescued); err != nil {
		return err
	}
	if len(rescued) > 0 {
		return fmt.Errorf("_rescued has %v, which the record lacks", rescued)
	}
	return nil
}

// holdsObject takes the values that it finds in rescued out of it.
func holdsObject(prefix string, want object, got warehouse.Record, columns []row.Column, rescued object) error {
	named := map[string]bool{}
	for key, value := range want {
		name := strings.ReplaceAll(key, "-", "_")
		named[name] = true
		var column row.Column
		if i := slices.IndexFunc(columns, func(c row.Column) bool { return c.Name == name }); i >= 0 {
			column = columns[i]
		}
		if err := holdsValue(prefix+key, value, cell(got, name), column, rescued); err != nil {
			return err
		}
	}
	for _, c := range got {
		if !named[c.Name] && !isNull(c.Value) {
			return fmt.Errorf("%s%s is %v, which the record lacks", prefix, c.Name, c.Value)
		}
	}
	return nil
}

func holdsValue(path string, want, got any, column row.Column, rescued object) error {
	if kept, ok := rescued[path]; ok {
		if delete(rescued, path); !sameJSON(want, kept) || !isNull(got) {
			return fmt.Errorf("%s was rescued as %v, and its column has %v", path, kept, got)
		}
		return nil
	}
	if isNull(got) && saysNothing(want) {
		return nil
	}
	switch got := got.(type) {
	case warehouse.Record:
		if want, ok := want.(object); ok {
			return holdsObject(path+".", want, got, column.Fields, rescued)
		}
	case []any:
		if want, ok := want.([]any); ok && len(want) == len(got) {
			var err error
			for i := range want {
				err = cmp.Or(err, holdsValue(fmt.Sprint(path, ".", i), want[i], got[i], column, rescued))
			}
			return err
		}
	case json.RawMessage:
		if sameJSON(want, parse(got)) {
			return nil
		}
	default:
		if got != nil && sameScalar(want, got, column.Type) {
			return nil
		}
	}
	return fmt.Errorf("%s is %v in a column of type %q, and is not in _rescued", path, got, column.Type)
}

func isNull(got any) bool {
	list, isList := got.([]any)
	return got == nil || isList && len(list) == 0
}

// saysNothing reports whether a value is made only of null, {} and [].
func saysNothing(value any) bool {
	switch value := value.(type) {
	case object:
		return !slices.ContainsFunc(slices.Collect(maps.Values(value)), func(v any) bool { return !saysNothing(v) })
	case []any:
		return len(value) == 0
	default:
		return value == nil
	}
}

func sameScalar(want, got any, as row.Type) bool {
	switch want.(type) {
	case object, []any, nil:
		return false
	}
	written := fmt.Sprint(want)
	switch as {
	case row.String, row.Date:
		return got == written
	case row.Int64, row.Numeric, row.BigNumeric:
		return sameNumber(written, fmt.Sprint(got))
	case row.Float64:
		f, _ := got.(float64)
		return sameNumber(written, strconv.FormatFloat(f, 'f', -1, 64)) || sameNumber(written, new(big.Rat).SetFloat64(f).RatString())
	case row.Bool:
		b, err := strconv.ParseBool(written)
		return err == nil && got == b
	case row.Timestamp:
		if len(written) == len(time.DateOnly) {
			written += "T00:00:00Z"
		}
		t, err := time.Parse(time.RFC3339Nano, written)
		return err == nil && got == t.UTC().Format("2006-01-02T15:04:05.000000Z")
	default:
		return false
	}
}

func sameNumber(a, b string) bool {
	x, isNumber := new(big.Rat).SetString(a)
	y, isAlso := new(big.Rat).SetString(b)
	return isNumber && isAlso && x.Cmp(y) == 0
}

// sameJSON allows a number to be spelled otherwise, or as a string if it is too long for a JSON column.
func sameJSON(want, got any) bool {
	switch want := want.(type) {
	case object:
		got, ok := got.(object)
		return ok && maps.EqualFunc(want, got, sameJSON)
	case []any:
		got, ok := got.([]any)
		return ok && slices.EqualFunc(want, got, sameJSON)
	case json.Number:
		n, ok := got.(json.Number)
		return ok && sameNumber(string(want), string(n)) || len(want) > 15 && got == string(want)
	default:
		return reflect.DeepEqual(want, got)
	}
}

func parse(raw []byte) (value any) {
	d := json.NewDecoder(bytes.NewReader(raw))
	d.UseNumber()
	if err := d.Decode(&value); err != nil {
		return err
	}
	return value
}
