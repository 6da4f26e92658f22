//go:build cgo

package duckdb

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	duck "github.com/duckdb/duckdb-go/v2"

	"github.com/bqferry/bqferry/internal/row"
	"github.com/bqferry/bqferry/internal/warehouse"
)

// Query implements warehouse.Reader.
func (f *file) Query(ctx context.Context, query string, args []any, each func(warehouse.Record) error) (err error) {
	conn, done, err := f.connect(ctx)
	if err != nil {
		return plain(err)
	}
	defer done()
	defer func() { f.noteIfClosed(err) }()
	reads, integers, err := classify(conn, query)
	if err != nil {
		return plain(err)
	}
	var rows *sql.Rows
	var record *duckType
	if reads {
		if !integers {
			record, query = printable(ctx, conn, query, args)
		}
		err = f.withMemory(ctx, func() (err error) {
			rows, err = conn.QueryContext(ctx, query, args...) //nolint:sqlclosecheck,rowserrcheck // by emit
			return err
		})
	} else {
		// The statement may leave a transaction open or a setting changed, so its connection is not used again.
		defer conn.Raw(func(any) error { return driver.ErrBadConn }) //nolint:errcheck // that is the error
		rows, err = f.change(ctx, conn, query, args)
	}
	if err != nil {
		return err
	}
	return emit(rows, record, each)
}

// classify reports whether the query is a single SELECT, and whether it gives only integers, as a count does.
func classify(conn *sql.Conn, query string) (reads, integers bool, err error) {
	err = conn.Raw(func(c any) error {
		statement, err := c.(*duck.Conn).Prepare(query)
		if _, fromDuckDB := errors.AsType[*duck.Error](err); fromDuckDB {
			return err
		} else if err != nil { // several statements
			return nil
		}
		prepared := statement.(*duck.Stmt)
		kind, err := prepared.StatementType()
		columns, _ := prepared.ColumnCount()
		reads, integers = kind == duck.STATEMENT_TYPE_SELECT, columns > 0
		for i := range columns {
			typ, _ := prepared.ColumnType(i) // it is invalid where it depends on an argument
			integers = integers && typ == duck.TYPE_BIGINT
		}
		return errors.Join(err, statement.Close())
	})
	return reads, integers, err
}

// change runs a user's own statement, which may write to or alter any table, while nothing else does.
func (f *file) change(ctx context.Context, conn *sql.Conn, statement string, args []any) (*sql.Rows, error) {
	if err := f.writers.Acquire(ctx, allWriters); err != nil {
		return nil, err
	}
	defer f.writers.Release(allWriters)
	defer f.layouts.Clear()
	defer f.listing.forget()
	// It may be several statements, so it cannot be repeated with more memory, and gets DuckDB's usual share at once.
	if _, err := conn.ExecContext(ctx, memorySetting(f.mostMemory)); err != nil {
		return nil, plain(err)
	}
	defer f.db.ExecContext(context.WithoutCancel(ctx), memorySetting(f.memory.Load())) //nolint:errcheck // the limit then stays higher
	rows, err := conn.QueryContext(ctx, statement, args...)
	if err != nil {
		return nil, plain(err)
	}
	return rows, nil
}

// printable returns a query's columns, and the query rewritten so that the driver gives every value
// exactly: left alone, it reads JSON through float64. Where DuckDB cannot describe the query, as
// with SHOW, the columns are nil and the query is as it was.
func printable(ctx context.Context, conn *sql.Conn, query string, args []any) (*duckType, string) {
	t := &tx{ctx: ctx, conn: conn}
	record := &duckType{name: "STRUCT"}
	var name, typ string
	var other any
	t.each("DESCRIBE "+query, args, []any{&name, &typ, &other, &other, &other, &other}, func() {
		record.fields = append(record.fields, duckField{name, parseType(typ)})
	})
	if t.err != nil {
		return nil, query
	}
	values, rewritten := make([]string, len(record.fields)), false
	for i, f := range record.fields {
		values[i] = fmt.Sprint("#", i+1)
		if fetched := fetchType(f.duckType); fetched != "" {
			values[i], rewritten = fmt.Sprintf("CAST(#%d AS %s)", i+1, fetched), true
		}
	}
	if !rewritten {
		return record, query
	}
	// Only the parser can tell a ; that ends the query from one in its text or its comments.
	for inner := query; ; inner = inner[:strings.LastIndexByte(inner, ';')] {
		outer := "SELECT " + strings.Join(values, ", ") + " FROM (\n" + inner + "\n)"
		if valid, _, _ := classify(conn, outer); valid {
			return record, outer
		} else if !strings.Contains(inner, ";") {
			return nil, query
		}
	}
}

// fetchType returns the type to fetch in place of t, or "" if the driver reads t well.
func fetchType(t *duckType) string {
	changed := false
	inner := func(t *duckType) string {
		if fetched := fetchType(t); fetched != "" {
			changed = true
			return fetched
		}
		return t.text
	}
	var text string
	switch _, known := nearest[t.name]; {
	case t.element != nil:
		text = inner(t.element) + "[]"
	case t.name == "MAP":
		text = "MAP(" + inner(t.fields[0].duckType) + ", " + inner(t.fields[1].duckType) + ")"
	case t.name == "STRUCT" && slices.ContainsFunc(t.fields, func(f duckField) bool { return f.text == "" }): // its fields have no names
		return "VARCHAR"
	case t.name == "STRUCT":
		text = structOf(len(t.fields), func(i int) (string, string) { return t.fields[i].name, inner(t.fields[i].duckType) })
	case slices.Contains([]string{"JSON", "VARIANT", "TIME_NS"}, t.name), !known && t.name != "DECIMAL":
		return "VARCHAR"
	}
	if !changed {
		return ""
	}
	return text
}

func emit(rows *sql.Rows, record *duckType, each func(warehouse.Record) error) error {
	defer rows.Close()
	types, err := rows.ColumnTypes()
	if err != nil {
		return plain(err)
	}
	if record == nil {
		record = &duckType{}
		for _, t := range types {
			name := strings.Replace(t.DatabaseTypeName(), "TIMESTAMPTZ", timestampTZ, 1)
			record.fields = append(record.fields, duckField{t.Name(), &duckType{name: name}})
		}
	}
	values, into := make([]any, len(types)), make([]any, len(types))
	for i := range values {
		into[i] = &values[i]
	}
	for rows.Next() {
		if err := rows.Scan(into...); err != nil {
			return plain(err)
		}
		if err := each(printRecord(record, func(i int) any { return values[i] })); err != nil {
			return err
		}
	}
	return plain(rows.Err())
}

func printRecord(t *duckType, value func(i int) any) warehouse.Record {
	record := make(warehouse.Record, len(t.fields))
	for i, f := range t.fields {
		record[i] = warehouse.Cell{Name: f.name, Value: printValue(f.duckType, value(i))}
	}
	return record
}

// printValue prints a list that is NULL as empty, and a MAP as a list of keys and values, as BigQuery has them.
func printValue(t *duckType, value any) any {
	if t.element != nil || t.fields != nil && t.name == "MAP" {
		return printList(t, value)
	}
	switch v := value.(type) {
	case nil, bool:
		return v
	case string:
		if t.name == "JSON" && json.Valid([]byte(v)) {
			return json.RawMessage(v)
		}
		return v
	case map[string]any:
		if t.fields != nil {
			return printRecord(t, func(i int) any { return v[t.fields[i].name] })
		}
	case float32:
		return warehouse.PrintedFloat(float64(v))
	case float64:
		return warehouse.PrintedFloat(v)
	case []byte:
		return base64.StdEncoding.EncodeToString(v)
	case duck.Decimal:
		return warehouse.PrintedDecimal(v.String())
	case duck.Interval:
		return string(row.AppendInterval(nil, int64(v.Months), int64(v.Days), v.Micros))
	case time.Time:
		return printTime(nearest[t.name].Type, v)
	}
	return fmt.Sprint(value)
}

func printList(t *duckType, value any) []any {
	list := []any{}
	if entries, ok := value.(duck.OrderedMap); ok {
		keys, values := entries.Keys(), entries.Values()
		for i := range keys {
			list = append(list, printRecord(t, func(field int) any { return []any{keys[i], values[i]}[field] }))
		}
	}
	items, _ := value.([]any)
	for _, item := range items {
		list = append(list, printValue(t.element, item))
	}
	return list
}

func printTime(typ row.Type, t time.Time) string {
	switch {
	case typ == row.Time:
		t = time.Date(1970, 1, 1, t.Hour(), t.Minute(), t.Second(), t.Nanosecond(), time.UTC)
	case typ == 0 || t.Year() < 1 || t.Year() > 9999:
		return t.Format(time.RFC3339Nano)
	}
	return string(row.AppendTime(nil, typ, t))
}
