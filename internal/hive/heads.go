package hive

import (
	"bytes"
	"cmp"
	"compress/gzip"
	"context"
	"encoding/binary"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"

	"github.com/bqferry/bqferry/internal/bucket"
	"github.com/bqferry/bqferry/internal/row"
	"github.com/bqferry/bqferry/internal/warehouse"
)

// file is a data file, and what its start or its footer says.
type file struct {
	bucket.Object
	keys []key
	// shape is equal for files that one job can load.
	shape string
	// rows and columns are known of Parquet. Of CSV, the columns' names are.
	rows    int64
	columns []row.Column
	untyped map[string]bool
	csv     warehouse.CSVLayout
}

// headSize is enough for the first line or the schema of any table that BigQuery can hold.
const headSize = 1 << 20

// inspect reads what must be known of files before a warehouse reads them. It leaves out those with no rows.
func (r *run) inspect(ctx context.Context, objects []bucket.Object) ([]*file, error) {
	files := make([]*file, len(objects))
	for i, o := range objects {
		files[i] = &file{Object: o, keys: r.source.keysOfFile(o.Key), rows: -1}
	}
	err := bucket.Each(ctx, files, func(ctx context.Context, f *file) error {
		url := r.source.URL(f.Key)
		if other := formatOfName(url); other != "" && other != r.format && r.Format == "" {
			return fmt.Errorf("%s is %s, among files of %s; move it, or start its name with _", url, other, r.format)
		}
		if compression := compressionOf(url); compression != "" && r.format != warehouse.Parquet && r.format != warehouse.ORC &&
			(compression != ".gz" || r.format == warehouse.Avro) {
			return fmt.Errorf("%s is compressed in a way that BigQuery cannot read; it takes JSON and CSV plain or with gzip", url)
		}
		switch f.shape = compressionOf(url); r.format {
		case warehouse.Parquet:
			return r.readParquet(ctx, f)
		case warehouse.Avro:
			return r.readAvro(ctx, f)
		case warehouse.CSV:
			return r.readCSV(ctx, f)
		case warehouse.ORC:
			// A job takes its columns from one file, and nothing here reads ORC to see whether the rest agree.
			if r.Engine == engineLoad {
				f.shape = f.Key
			}
		}
		return nil
	})
	return slices.DeleteFunc(files, func(f *file) bool { return f.rows == 0 }), err
}

var avroTimes = regexp.MustCompile(`"logicalType"\s*:\s*"((?:date|time|local-time)[^"]*)"`)

// readAvro takes the writer's schema from the header, as the file's shape.
func (r *run) readAvro(ctx context.Context, f *file) error {
	start, err := r.source.head(ctx, f.Object, headSize)
	if err != nil {
		return err
	}
	_, rest, _ := bytes.Cut(start, []byte("avro.schema"))
	size, n := binary.Varint(rest)
	if !bytes.HasPrefix(start, []byte("Obj\x01")) || n <= 0 || size <= 0 || size > int64(len(rest)-n) {
		return fmt.Errorf("%s is not an Avro container file", r.source.URL(f.Key))
	}
	f.shape = string(rest[n : n+int(size)])
	if m := avroTimes.FindStringSubmatch(f.shape); m != nil && r.Engine == engineDTS {
		return fmt.Errorf("%s has the logical type %s, which the Data Transfer Service would load as a bare number; use `engine: load`",
			r.source.URL(f.Key), m[1])
	}
	return nil
}

// readCSV learns the delimiter and the columns from the first line.
func (r *run) readCSV(ctx context.Context, f *file) error {
	url := r.source.URL(f.Key)
	start, err := r.source.head(ctx, f.Object, headSize)
	if err != nil {
		return err
	}
	whole := f.Size <= headSize
	if compressionOf(url) != "" {
		unzipped, err := gzip.NewReader(bytes.NewReader(start))
		if err != nil {
			return fmt.Errorf("%s: %w", url, err)
		}
		start, err = io.ReadAll(io.LimitReader(unzipped, headSize))
		whole = err == nil && len(start) < headSize
	}
	text := strings.TrimPrefix(string(start), "\ufeff")
	first, _, _ := strings.Cut(text, "\n")
	switch {
	case strings.HasPrefix(text, "\xff\xfe"), strings.HasPrefix(text, "\xfe\xff"):
		return fmt.Errorf("%s is UTF-16; save it as UTF-8", url)
	case strings.Contains(strings.TrimRight(first, "\r"), "\r") && !strings.Contains(text, "\n"):
		return fmt.Errorf("%s has lines that end in CR alone; save it with LF or CRLF", url)
	}
	f.csv.Delimiter, f.csv.Null = cmp.Or(r.CSV.Delimiter, delimiterOf(first)), r.CSV.Null
	if f.csv.Delimiter == hiveDelimiter {
		f.csv.Null = cmp.Or(f.csv.Null, `\N`)
	}
	lines := csv.NewReader(strings.NewReader(text))
	lines.Comma, lines.LazyQuotes = rune(f.csv.Delimiter[0]), true
	fields, _ := lines.Read() // with lazy quotes, only a blank file has no first line
	if err := r.nameFields(f, fields); fields != nil && err != nil {
		return fmt.Errorf("%s: %w", url, err)
	}
	if fields == nil || whole && f.csv.Header && strings.TrimSpace(text[lines.InputOffset():]) == "" {
		f.rows = 0
	}
	f.shape += fmt.Sprintf("%#v", f.csv)
	return nil
}

// hiveDelimiter is that of Hive's own text files.
const hiveDelimiter = "\x01"

func delimiterOf(line string) string {
	return slices.MaxFunc([]string{",", hiveDelimiter, "\t", ";", "|"}, func(a, b string) int { return strings.Count(line, a) - strings.Count(line, b) })
}

var columnWord = regexp.MustCompile(`^[\pL_][\pL\pM\pN_ -]*$`)

// nameFields decides whether a first line is a header. If not, its fields are the table's columns in order.
func (r *run) nameFields(f *file, fields []string) error {
	known := r.knownColumns()
	named := 0
	spaced := len(fields) > 1 && !slices.ContainsFunc(fields[1:], func(field string) bool { return !strings.HasPrefix(field, " ") })
	for i, field := range fields {
		if row.Index(known, field) < 0 {
			fields[i] = strings.TrimSpace(field)
		}
		if row.Index(known, fields[i]) >= 0 {
			named++
		}
	}
	odd := slices.IndexFunc(fields, func(field string) bool { return !columnWord.MatchString(field) })
	f.csv.Header = 2*named > len(fields) || len(known) == 0 && odd < 0
	if r.CSV.Header != nil {
		f.csv.Header = *r.CSV.Header
	} else if f.csv.Header && spaced {
		return errors.New("a space follows each separator, and would be part of each value; remove the spaces, or keep them with `csv: {header: true}`")
	}
	if !f.csv.Header && len(known) == 0 && r.CSV.Header == nil {
		return fmt.Errorf("its first line is not a header, since field %d of %d is empty or not a name. Remove any title above the header or "+
			"separator after it, or set `csv: {header: true}`; a file with no header needs `schema:`", odd+1, len(fields))
	}
	if !f.csv.Header {
		if len(known) != len(fields) {
			known = slices.DeleteFunc(slices.Clone(known), func(c row.Column) bool { return slices.Contains(keyColumns(f.keys), strings.ToLower(c.Name)) })
		}
		if len(known) != len(fields) {
			return fmt.Errorf("its first line is not a header, so its %d fields need as many columns, from `schema:` or the table, and there are %d; "+
				"if it is one, set `csv: {header: true}`", len(fields), len(known))
		}
	}
	for i, name := range fields {
		if !f.csv.Header {
			name = known[i].Name
		} else if badName(name) != "" {
			name = row.CleanName(name)
		}
		f.csv.Columns, f.columns = append(f.csv.Columns, name), append(f.columns, row.Column{Name: name})
	}
	return nil
}
