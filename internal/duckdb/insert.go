//go:build cgo

package duckdb

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/bqferry/bqferry/internal/row"
	"github.com/bqferry/bqferry/internal/warehouse"
)

// source is a relation that rows are inserted from.
type source struct {
	// from is what follows FROM.
	from string
	// record has its columns, and get returns the SQL for one of them.
	record *duckType
	get    func(name string) string
	// foreign and file are as in converter.
	foreign bool
	file    string
	// files say which partition rows go to. A source that reads no files has one, with no path.
	files []staged
	// ingested is the SQL for each row's ingestion time, if the rows have one.
	ingested string
	// derived are the columns that byFile adds.
	derived []string
}

// fileColumn is the name under which a reader gives each row's file.
const fileColumn = "_bqferry_file"

// insert adds a source's rows to a table, and returns their number.
func (t *tx) insert(l *layout, s *source) int64 {
	v := converter{t: t, foreign: s.foreign, file: s.file}
	var names, values []string
	for i, value := range v.fields(s.get, s.record, l.Columns, l.record, "") {
		c := l.Columns[i]
		if c.Mode == row.Repeated && strings.HasSuffix(l.record.fields[i].text, "[]") {
			value = withDefault(value, "[]")
		}
		if strings.EqualFold(c.Name, l.Partitioning.Column) && s.files[0].partition != "" {
			value = s.inPartition(v, l, withDefault(value, "CAST(NULL AS "+l.record.fields[i].text+")"))
		}
		if value != "" {
			names, values = append(names, identifier(c.Name)), append(values, value)
		}
	}
	if l.byIngestion() {
		names, values = append(names, warehouse.IngestionTime), append(values, s.ingestionTime(t, l))
	}
	if len(names) == 0 { // rows that are all NULL still count
		names, values = []string{identifier(l.Columns[0].Name)}, []string{"NULL"}
	}
	if len(s.derived) > 0 {
		s.from = fmt.Sprintf("(SELECT *, %s FROM %s)", strings.Join(s.derived, ", "), s.from)
	}
	rows := t.exec(fmt.Sprintf("INSERT INTO %s (%s) SELECT %s FROM %s", l.sql(), strings.Join(names, ", "), strings.Join(values, ", "), s.from))
	if rows >= bulkRows {
		t.exec("SET GLOBAL max_vacuum_tasks = 0")
	}
	return rows
}

// After an insert of bulkRows, DuckDB would write most of them again at its next checkpoint, only to
// merge row groups that are large enough already. So merging is off from then until the next sweep.
const bulkRows = 10_000

func withDefault(value, preset string) string {
	if value == "" || preset == "" {
		return value + preset
	}
	return "coalesce(" + value + ", " + preset + ")"
}

// byFile returns SQL for a value that depends only on a row's file.
func (s *source) byFile(value func(staged) string) string {
	files := slices.SortedFunc(slices.Values(s.files), func(a, b staged) int { return strings.Compare(a.path, b.path) })
	choice := choose(files, value)
	if choice == value(files[0]) {
		return choice
	}
	name := fmt.Sprint(fileColumn, len(s.derived))
	s.derived = append(s.derived, choice+" AS "+name)
	return name
}

// choose spells a binary search among sorted files. The rows of a chunk are of one file, so DuckDB
// does the search, and all that follows from its result, once for the chunk.
func choose(files []staged, value func(staged) string) string {
	if len(files) == 1 {
		return value(files[0])
	}
	middle := len(files) / 2
	before, after := choose(files[:middle], value), choose(files[middle:], value)
	if before == after {
		return before
	}
	return fmt.Sprintf("CASE WHEN %s < %s THEN %s ELSE %s END", fileColumn, literal(files[middle].path), before, after)
}

// bounds returns SQL for the microseconds at which each row's partition starts, and the next does.
func (s *source) bounds(t *tx, l *layout) (start, end string) {
	bound := func(which int) string {
		return s.byFile(func(file staged) string {
			if file.partition == warehouse.NullPartition {
				return "NULL"
			}
			start, end, err := l.Partitioning.Bounds(cmp.Or(file.partition, l.Partitioning.ID(time.Now().UTC())))
			t.fail(err)
			return fmt.Sprint([]time.Time{start, end}[which].UnixMicro())
		})
	}
	return bound(0), bound(1)
}

// inPartition returns the value of the partition column, if it is in the row's partition.
func (s *source) inPartition(v converter, l *layout, value string) string {
	start, end := s.bounds(v.t, l)
	return fmt.Sprintf("CASE WHEN epoch_us(%s) >= %s AND epoch_us(%[1]s) < %[3]s OR %[1]s IS NULL AND %[2]s IS NULL THEN %[1]s ELSE %[4]s END",
		value, start, end, v.raise("by its %s, a row belongs to another partition than %s", l.Partitioning.Column, s.files[0].partition))
}

func (s *source) ingestionTime(t *tx, l *layout) string {
	if s.files[0].partition == "" && s.ingested != "" {
		return s.ingested
	}
	start, _ := s.bounds(t, l)
	return "make_timestamptz(" + start + ")"
}
