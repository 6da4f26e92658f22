// Package decodetest helps to test decoders: a table in memory, and Avro records with the values
// that another library, goavro, reads from them.
package decodetest

import (
	"encoding/json"
	"errors"
	"strings"
	"testing"

	"github.com/bqferry/bqferry/internal/decode"
	"github.com/bqferry/bqferry/internal/row"
)

// Table is a table that takes one record at a time.
type Table struct {
	Schema *row.Schema
	// Evolve lets it gain columns.
	Evolve bool

	rules   row.Rules
	builder row.Builder
	batch   row.Batch
}

// NewTable returns a table that evolves, with no column but _rescued.
func NewTable() *Table {
	columns := []row.Column{{Name: row.RescuedColumn, Type: row.JSON}}
	return &Table{Evolve: true, Schema: row.NewSchema(columns, row.Rules{})}
}

// FixedTable returns a table that does not evolve. columns is in the form that Describe gives.
func FixedTable(t testing.TB, columns string) *Table {
	t.Helper()
	words := strings.Fields(strings.NewReplacer("{", " { ", "}", " } ", ",", " ").Replace(columns + " _rescued JSON"))
	var parse func() []row.Column
	parse = func() (list []row.Column) {
		for len(words) > 1 && words[0] != "}" {
			c, typ := row.Column{Name: words[0], Type: row.Record}, words[1]
			if name, ok := strings.CutSuffix(c.Name, "[]"); ok {
				c.Name, c.Mode = name, row.Repeated
			} else if name, ok := strings.CutSuffix(c.Name, "!"); ok {
				c.Name, c.Mode = name, row.Required
			}
			var err error
			words = words[2:]
			if typ == "{" {
				c.Fields = parse()
				words = words[1:]
			} else if c.Type, err = row.ParseType(typ); err != nil {
				t.Fatal(err)
			}
			list = append(list, c)
		}
		return list
	}
	return &Table{Schema: row.NewSchema(parse(), row.Rules{})}
}

// With gives the table a transform's keep, drop, hash and rename, and returns it.
func (t *Table) With(fields *row.FieldRules) *Table {
	t.rules.Fields = fields
	t.Schema = row.NewSchema(t.Schema.Columns, t.rules)
	return t
}

// Grows reports whether the record that was written last still wanted a new or wider column.
func (t *Table) Grows() bool { return t.builder.Grows() }

// Describe lists the columns but _rescued, as in "id! INT64, items[] {sku STRING}", where ! is REQUIRED.
func (t *Table) Describe() string { return describe(t.Schema.Columns) }

func describe(columns []row.Column) string {
	var parts []string
	for _, c := range columns {
		typ := c.Type.String()
		if c.Type == row.Record {
			typ = "{" + describe(c.Fields) + "}"
		}
		if c.Name != row.RescuedColumn {
			parts = append(parts, c.Name+map[row.Mode]string{row.Repeated: "[]", row.Required: "!"}[c.Mode]+" "+typ)
		}
	}
	return strings.Join(parts, ", ")
}

// Write decodes a record as a stream does.
func (t *Table) Write(d decode.Decoder, record []byte) error {
	for grown := !t.Evolve; ; grown = true {
		t.batch.Reset(t.Schema)
		t.builder.MaxRow = 9 << 20
		t.builder.Start(&t.batch)
		if err := d.Decode(&t.builder, record); err != nil {
			t.builder.Abort()
			return err
		}
		if grown || !t.builder.Grows() {
			return t.builder.Commit()
		}
		t.builder.Abort()
		shape := row.NewShape(t.Schema)
		d.Infer(shape, record)
		t.Schema = row.NewSchema(shape.Growth(t.Schema, row.Overrides{}).Columns, t.rules)
	}
}

// Load writes a record, and returns its row as JSON, or else "dead: " and the cause.
func (t *Table) Load(tb testing.TB, d decode.Decoder, record []byte) string {
	tb.Helper()
	if err := t.Write(d, record); err != nil {
		return Dead(tb, err)
	}
	line := t.Last()
	if !json.Valid([]byte(line)) {
		tb.Fatalf("the row is not JSON: %s", line)
	}
	return line
}

// Last returns the row that was written last, as JSON.
func (t *Table) Last() string { return strings.TrimSuffix(string(t.batch.AppendNDJSON(nil)), "\n") }

// Dead returns "dead: " and the cause of err, which must be a *row.Dead.
func Dead(t testing.TB, err error) string {
	t.Helper()
	dead, ok := errors.AsType[*row.Dead](err)
	if !ok {
		t.Fatalf("got %v; want a dead record", err)
	}
	return "dead: " + string(dead.Cause)
}
