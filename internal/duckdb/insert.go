//go:build cgo

package duckdb

import (
	"errors"
	"fmt"
	"strings"
	"time"

	duck "github.com/duckdb/duckdb-go/v2"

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
	// ingested is the SQL for each row's ingestion time, if the rows have one.
	ingested string
}

// fileColumn is the name under which a reader gives each row's file.
const fileColumn = "_bqferry_file"

// insert adds a source's rows to a table, or to one partition of it, and returns their number.
func (f *file) insert(t *tx, l *layout, partition string, s source) int64 {
	v := converter{t: t, foreign: s.foreign, file: s.file}
	var names, values []string
	for i, value := range v.fields(s.get, s.record, l.Columns, l.record, "") {
		c := l.Columns[i]
		if c.Mode == row.Repeated && strings.HasSuffix(l.record.fields[i].text, "[]") {
			value = withDefault(value, "[]")
		}
		if strings.EqualFold(c.Name, l.Partitioning.Column) && partition != "" {
			value = inPartition(v, l, partition, withDefault(value, "CAST(NULL AS "+l.record.fields[i].text+")"))
		}
		if value != "" {
			names, values = append(names, identifier(c.Name)), append(values, value)
		}
	}
	if l.byIngestion() {
		names, values = append(names, warehouse.IngestionTime), append(values, ingestionTime(t, l, partition, s))
	}
	if len(names) == 0 { // rows that are all NULL still count
		names, values = []string{identifier(l.Columns[0].Name)}, []string{"NULL"}
	}
	return t.exec(fmt.Sprintf("INSERT INTO %s (%s) SELECT %s FROM %s", l.sql(), strings.Join(names, ", "), strings.Join(values, ", "), s.from))
}

func withDefault(value, preset string) string {
	if value == "" || preset == "" {
		return value + preset
	}
	return "coalesce(" + value + ", " + preset + ")"
}

// inPartition returns the value of the partition column, if it is in the partition.
func inPartition(v converter, l *layout, partition, value string) string {
	within := value + " IS NULL"
	if partition != warehouse.NullPartition {
		start, end, err := l.Partitioning.Bounds(partition)
		v.t.fail(err)
		within = fmt.Sprintf("epoch_us(%s) BETWEEN %d AND %d", value, start.UnixMicro(), end.UnixMicro()-1)
	}
	return fmt.Sprintf("CASE WHEN %s THEN %s ELSE %s END", within, value,
		v.raise("by its %s, a row belongs to another partition than %s", l.Partitioning.Column, partition))
}

func ingestionTime(t *tx, l *layout, partition string, s source) string {
	if partition == "" && s.ingested != "" {
		return s.ingested
	}
	if partition == "" {
		partition = l.Partitioning.ID(time.Now().UTC())
	}
	start, _, err := l.Partitioning.Bounds(partition)
	t.fail(err)
	return fmt.Sprintf("make_timestamptz(%d)", start.UnixMicro())
}

// dataError returns the fault that a statement found with its rows, in words that quote none of
// them. It returns nil for any other error.
func dataError(err error) error {
	if errors.Is(err, warehouse.ErrBadData) {
		return err
	}
	failure, ok := errors.AsType[*duck.Error](err)
	if !ok || isFault(failure) && !damagedFile.MatchString(failure.Msg) && !strings.Contains(failure.Msg, "onstraint") {
		return nil
	}
	_, message, ours := strings.Cut(failure.Msg, refusal)
	if !ours {
		message = failure.Msg
	}
	message, _, _ = strings.Cut(message, "\n\nLINE ")
	if !ours {
		message = readerMessage(message)
	}
	return warehouse.Mark(errors.New(message), warehouse.ErrBadData)
}
