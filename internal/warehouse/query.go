package warehouse

import "context"

// Reader reads a warehouse back. The jobs use only SQL that GoogleSQL and DuckDB share.
type Reader interface {
	// Query runs one statement and calls each for every row, until it returns an error.
	// Each ? takes one of args: a string, int64, bool, []byte or time.Time.
	Query(ctx context.Context, sql string, args []any, each func(Record) error) error
	// QuoteTable and QuoteColumn make any name safe to put in SQL.
	QuoteTable(table string) string
	QuoteColumn(column string) string
}

// Record is a row of a result, or a RECORD within one.
type Record []Cell

// Cell is one value in its printed form: nil; a bool; a finite FLOAT64 as a float64; JSON as a
// json.RawMessage; a list as []any; a RECORD as a Record; and everything else as a string.
type Cell struct {
	Name  string
	Value any
}
