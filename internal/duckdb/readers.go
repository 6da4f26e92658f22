//go:build cgo

package duckdb

import (
	"context"
	"errors"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"

	"github.com/bqferry/bqferry/internal/row"
	"github.com/bqferry/bqferry/internal/warehouse"
)

// globCharacters would make a path match other files.
var globCharacters = regexp.MustCompile(`[*?[]`)

// call spells a call of one of DuckDB's readers. Path keys are ours to read: it would take them
// from every folder above too.
func call(function string, paths []string, options ...string) string {
	return fmt.Sprintf("%s(%s, %s)", function, fileList(paths),
		strings.Join(append(options, "hive_partitioning = false", "filename = "+literal(fileColumn)), ", "))
}

func fileList(paths []string) string {
	files := make([]string, len(paths))
	for i, path := range paths {
		pattern := globCharacters.ReplaceAllString(path, "[$0]")
		if os.PathSeparator == '/' { // a pattern is split at backslashes too, and has no escape for one
			pattern = strings.ReplaceAll(pattern, `\`, "?")
		}
		files[i] = literal(pattern)
	}
	return "[" + strings.Join(files, ", ") + "]"
}

// recordOf returns the columns that a reader gives.
func (t *tx) recordOf(from string) *duckType {
	record := &duckType{name: "STRUCT"}
	var name, typ string
	t.each("SELECT column_name, column_type FROM (DESCRIBE SELECT * FROM "+from+")", nil, []any{&name, &typ}, func() {
		if name != fileColumn {
			record.fields = append(record.fields, duckField{name, parseType(typ)})
		}
	})
	return record
}

// detectJSON returns the type of the files' lines. It reads them all, and takes every object for a record.
func (t *tx) detectJSON(paths []string) *duckType {
	lines := t.recordOf(call("read_json", paths, "format = 'newline_delimited'", "records = false", "sample_size = -1",
		"maximum_sample_files = -1", "map_inference_threshold = -1", "field_appearance_threshold = 0", "dateformat = '%Y-%m-%d'"))
	// Lines that are all {} are found to be JSON. So are mixed ones, which then fail to be read as records.
	if len(lines.fields) != 1 || !slices.Contains([]string{"STRUCT", "JSON"}, lines.fields[0].duckType.name) {
		t.fail(warehouse.Mark(errors.New("a line is not a JSON object"), warehouse.ErrBadData))
		return &duckType{name: "JSON"}
	}
	return lines.fields[0].duckType
}

func csvOptions(layout warehouse.CSVLayout) []string {
	return []string{
		fmt.Sprint("header = ", layout.Header), "delim = " + literal(layout.Delimiter), `quote = '"'`, `escape = '"'`,
		"nullstr = " + literal(layout.Null), "allow_quoted_nulls = false",
	}
}

// reader returns the rows of a job's files. Text is read as text, for converter to check.
func (t *tx) reader(l *layout, job warehouse.Job, paths []string) *source {
	s := &source{get: identifier, foreign: true, file: fileColumn}
	switch job.Format {
	case warehouse.Parquet:
		s.from = call("read_parquet", paths)
		s.record = t.recordOf(s.from)
	case warehouse.NDJSON:
		// Given the columns, DuckDB would drop any other key without a word. So they are found first.
		s.record = parseType(asText(t.detectJSON(paths), row.Column{Type: row.Record, Fields: l.Columns}))
		s.from = call("read_json", paths, "format = 'newline_delimited'", "records = true", columnsOption(s.record))
	default:
		names := job.CSV.Columns
		s.record = parseType(structOf(len(names), func(i int) (string, string) { return names[i], "VARCHAR" }))
		s.from = call("read_csv", paths, append(csvOptions(job.CSV), "auto_detect = false", columnsOption(s.record))...)
	}
	return s
}

func columnsOption(record *duckType) string {
	columns := make([]string, len(record.fields))
	for i, f := range record.fields {
		columns[i] = literal(f.name) + ": " + literal(f.text)
	}
	return "columns = {" + strings.Join(columns, ", ") + "}"
}

// asText returns the type in which to read JSON that was found to be of type t into the column c:
// its lists and records, with text for every scalar.
func asText(t *duckType, c row.Column) string {
	switch {
	case c.Mode == row.Repeated && (t.element != nil || t.name == "JSON"):
		c.Mode = row.Nullable
		if t.element != nil {
			t = t.element
		}
		return asText(t, c) + "[]"
	case c.Type == row.JSON, (c.Type == row.Numeric || c.Type == row.BigNumeric) && (t.name == "DOUBLE" || t.name == "JSON"):
		return "JSON"
	case t.name == "STRUCT":
		return structOf(len(t.fields), func(i int) (string, string) {
			return t.fields[i].name, asText(t.fields[i].duckType, noteOf(c.Fields, t.fields[i].name))
		})
	case c.Type == row.Record && (t.name == "JSON" || t.name == "MAP"): // only nulls and empty objects, or mixed shapes
		return structOf(1, func(int) (string, string) { return c.Fields[0].Name, asText(&duckType{name: "JSON"}, c.Fields[0]) })
	case c.Type == row.Range && (t.name == "JSON" || t.name == "MAP"):
		return "STRUCT(start VARCHAR)"
	case t.element != nil:
		return t.text
	}
	return "VARCHAR"
}

// addKeys adds the columns whose values are in the files' paths.
func (s *source) addKeys(t *tx, l *layout, keys []string) {
	_, err := warehouse.Pick(l.Columns, keys)
	t.fail(err)
	for _, name := range keys {
		s.record.fields = append(s.record.fields, duckField{name, parseType("VARCHAR")})
	}
	inFile := s.get
	s.get = func(name string) string {
		if i := slices.Index(keys, name); i >= 0 {
			return s.byFile(func(file staged) string { return literal(file.values[i]) })
		}
		return inFile(name)
	}
}

// Detect implements warehouse.Reader. It needs no scratch table.
func (f *file) Detect(ctx context.Context, job warehouse.Job) (columns []row.Column, err error) {
	err = f.transact(ctx, func(t *tx) {
		paths := t.localPaths(job)
		var record *duckType
		switch job.Format {
		case warehouse.NDJSON:
			record = t.detectJSON(paths)
		case warehouse.CSV:
			record = t.recordOf(call("read_csv", paths, append(csvOptions(job.CSV), "sample_size = -1", "files_to_sniff = -1", "dateformat = '%Y-%m-%d'",
				"auto_type_candidates = ['BOOLEAN', 'BIGINT', 'DOUBLE', 'TIME', 'DATE', 'TIMESTAMP', 'VARCHAR']")...))
		default:
			record = t.recordOf(call("read_parquet", paths))
		}
		columns = likeBigQuery(reconcile("", record, row.Column{})).Fields
	})
	if bad := dataError(err); bad != nil {
		err = warehouse.Mark(bad, warehouse.ErrJobFailed)
	}
	if err != nil {
		return nil, fmt.Errorf("detect the columns: %w", err)
	}
	return columns, nil
}

// likeBigQuery makes a detected column what BigQuery would detect.
func likeBigQuery(c row.Column) row.Column {
	c.Min, c.Max = 0, 0
	if c.Type == row.DateTime {
		c.Type = row.Timestamp
	}
	for i := range c.Fields {
		c.Fields[i] = likeBigQuery(c.Fields[i])
	}
	return c
}
