package hive

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/apache/arrow-go/v18/parquet"
	"github.com/apache/arrow-go/v18/parquet/compress"
	parquetfile "github.com/apache/arrow-go/v18/parquet/file"
	"github.com/apache/arrow-go/v18/parquet/metadata"
	"github.com/apache/arrow-go/v18/parquet/schema"

	"github.com/bqferry/bqferry/internal/bucket"
	"github.com/bqferry/bqferry/internal/guard"
	"github.com/bqferry/bqferry/internal/row"
	"github.com/bqferry/bqferry/internal/warehouse"
)

// tail is a file whose last bytes were read in one request. They usually hold the whole footer.
type tail struct {
	*io.SectionReader
	last []byte
	// failure is the store's error, as opposed to the file's.
	failure error
}

const tailSize = 64 << 10

func (t *tail) ReadAt(p []byte, offset int64) (n int, err error) {
	if start := t.Size() - int64(len(t.last)); offset >= start && offset+int64(len(p)) <= t.Size() {
		return copy(p, t.last[offset-start:]), nil
	}
	if n, err = t.SectionReader.ReadAt(p, offset); !errors.Is(err, io.EOF) {
		t.failure = errors.Join(t.failure, err)
	}
	return n, err
}

// withParquet calls do with a file whose footer has been read.
func (s *source) withParquet(ctx context.Context, o bucket.Object, do func(*parquetfile.Reader) error) error {
	t := &tail{SectionReader: s.Ranges(ctx, o), last: make([]byte, min(o.Size, tailSize))}
	if _, err := t.SectionReader.ReadAt(t.last, o.Size-int64(len(t.last))); err != nil {
		return err
	}
	var finding error
	// The library panics on some damaged footers.
	err := guard.Do(func() error {
		props := parquet.NewReaderProperties(nil)
		props.BufferedStreamEnabled, props.BufferSize = true, 1<<20
		r, err := parquetfile.NewParquetReader(t, parquetfile.WithReadProps(props))
		if err == nil {
			finding = do(r)
		}
		return err
	})
	switch {
	case t.failure != nil:
		return t.failure
	case errors.As(err, new(*guard.Panic)):
		return fmt.Errorf("%s cannot be read as Parquet: it is damaged, or has a type that is newer than this release", s.URL(o.Key))
	case err != nil:
		return fmt.Errorf("%s is not a whole Parquet file: %s", s.URL(o.Key), strings.TrimPrefix(err.Error(), "parquet: "))
	case finding != nil:
		return fmt.Errorf("%s: %w", s.URL(o.Key), finding)
	}
	return nil
}

// rowsIn adds up the row groups, as readers do: some writers leave the file's own total at 0.
func rowsIn(r *parquetfile.Reader) (rows int64) {
	for i := range r.NumRowGroups() {
		rows += r.MetaData().RowGroup(i).NumRows()
	}
	return rows
}

// readParquet fills in a file from its footer, and refuses what would not arrive as it is.
func (r *run) readParquet(ctx context.Context, f *file) error {
	return r.source.withParquet(ctx, f.Object, func(p *parquetfile.Reader) error {
		if f.rows = rowsIn(p); f.rows == 0 {
			return nil
		}
		m := &mapper{traits: r.traits, transfer: r.Engine == engineDTS, untyped: map[string]bool{}}
		f.columns = m.record(p.MetaData().Schema.Root(), "", 0)
		f.shape, f.untyped = m.shape.String(), m.untyped
		if m.err != nil {
			return m.err
		}
		if err := refuseOldCodec(p.MetaData()); err != nil {
			return err
		}
		if err := r.checkTimeColumns(p.MetaData(), f); err != nil {
			return err
		}
		for _, l := range m.lists {
			if err := l.refuseNulls(p, r.traits.Name); err != nil {
				return err
			}
		}
		return nil
	})
}

func refuseOldCodec(meta *metadata.FileMetaData) error {
	for _, group := range meta.GetRowGroups() {
		for _, chunk := range group.GetColumns() {
			if c := chunk.GetMetaData(); c != nil && compress.Compression(c.GetCodec()) == compress.Codecs.Lz4 {
				return fmt.Errorf("the column %s has Parquet's deprecated LZ4 compression, which neither BigQuery nor DuckDB reads; "+
					"write it with Snappy, Zstandard or LZ4_RAW", strings.Join(c.GetPathInSchema(), "."))
			}
		}
	}
	return nil
}

// mapper turns a Parquet schema into columns, as BigQuery's load jobs do with list inference on.
type mapper struct {
	traits   warehouse.Traits
	transfer bool

	// shape is equal for files that one job can load.
	shape strings.Builder
	// untyped has the paths of the columns that hold only nulls, and so say nothing of their type.
	untyped map[string]bool
	lists   []list
	leaves  int
	err     error
}

func (m *mapper) refuse(path, format string, args ...any) {
	if m.err == nil {
		m.err = fmt.Errorf("the column %s %s", path, fmt.Sprintf(format, args...))
	}
}

// record maps a group's fields. level is the definition level at which the group is there.
func (m *mapper) record(group *schema.GroupNode, prefix string, level int16) []row.Column {
	columns := make([]row.Column, 0, group.NumFields())
	for i := range group.NumFields() {
		node := group.Field(i)
		c := m.column(node, prefix+node.Name(), level)
		if row.Index(columns, c.Name) >= 0 {
			m.refuse(prefix+c.Name, "is there twice, as names ignore case")
		}
		if why := badName(c.Name); why != "" {
			m.refuse(prefix+c.Name, "%s, and a load cannot rename it", why)
		}
		columns = append(columns, c)
	}
	if len(columns) == 0 || strings.Count(prefix, ".") > maxDepth {
		m.refuse(strings.TrimSuffix(prefix, "."), "is a record with no fields or more than %d deep, which BigQuery cannot hold", maxDepth)
	}
	return columns
}

const maxDepth = 15

func (m *mapper) column(node schema.Node, path string, level int16) row.Column {
	if node.RepetitionType() != parquet.Repetitions.Required {
		level++
	}
	c := m.value(node, path, level)
	if node.RepetitionType() == parquet.Repetitions.Repeated {
		c = m.repeat(c, path)
	}
	c.Name = node.Name()
	return c
}

func (m *mapper) repeat(element row.Column, path string) row.Column {
	if element.Mode == row.Repeated {
		m.refuse(path, "is a list of lists or of maps, which BigQuery cannot hold")
	}
	element.Mode = row.Repeated
	return element
}

// value maps a node, whatever its repetition.
func (m *mapper) value(node schema.Node, path string, level int16) row.Column {
	fmt.Fprintf(&m.shape, "%q %s %s(", node.Name(), node.RepetitionType(), node.LogicalType())
	defer m.shape.WriteString(")")
	group, isGroup := node.(*schema.GroupNode)
	if !isGroup {
		m.leaves++
		return m.primitive(node.(*schema.PrimitiveNode), path)
	}
	_, isList := node.LogicalType().(schema.ListLogicalType)
	_, isMap := node.LogicalType().(schema.MapLogicalType)
	wraps := group.NumFields() == 1 && group.Field(0).RepetitionType() == parquet.Repetitions.Repeated
	switch _, isVariant := node.LogicalType().(schema.VariantLogicalType); {
	case isVariant:
		m.refuse(path, "is a VARIANT, which BigQuery's Parquet loads cannot read")
	case (isList || isMap) && wraps:
		if m.transfer {
			m.refuse(path, "is a list or a map, which the Data Transfer Service would load as empty or inside wrapper records; use `engine: load`")
		}
		return m.repeat(m.element(group, isMap, path, level+1), path)
	}
	return row.Column{Type: row.Record, Fields: m.record(group, path+".", level)}
}

// element maps the items of a list or a map, by the format's rules for its older spellings.
func (m *mapper) element(outer *schema.GroupNode, isMap bool, path string, level int16) row.Column {
	repeated := outer.Field(0)
	inner, isGroup := repeated.(*schema.GroupNode)
	switch {
	case isMap && (!isGroup || inner.NumFields() != 2):
		m.refuse(path, "is a map with no values, which warehouses do not read alike; write it as a list")
		return row.Column{}
	case isMap:
		fields := m.record(inner, path+".", level)
		fields[0].Name, fields[1].Name = "key", "value"
		return row.Column{Type: row.Record, Fields: fields}
	case !isGroup || inner.NumFields() != 1 || inner.Name() == "array" || inner.Name() == outer.Name()+"_tuple":
		return m.value(repeated, path, level)
	}
	if inner.Field(0).RepetitionType() == parquet.Repetitions.Optional && !m.traits.NullElements {
		m.lists = append(m.lists, list{path, m.leaves, level})
	}
	m.shape.WriteString(inner.Name())
	return m.column(inner.Field(0), path, level)
}

var physicalTypes = map[parquet.Type]row.Type{
	parquet.Types.Boolean: row.Bool, parquet.Types.Int32: row.Int64, parquet.Types.Int64: row.Int64, parquet.Types.Int96: row.Timestamp,
	parquet.Types.Float: row.Float64, parquet.Types.Double: row.Float64, parquet.Types.ByteArray: row.Bytes, parquet.Types.FixedLenByteArray: row.Bytes,
}

func (m *mapper) primitive(node *schema.PrimitiveNode, path string) row.Column {
	fmt.Fprint(&m.shape, node.PhysicalType(), node.TypeLength())
	c := row.Column{Type: physicalTypes[node.PhysicalType()]}
	var unit schema.TimeUnitType
	switch t := node.LogicalType().(type) {
	case schema.StringLogicalType, schema.JSONLogicalType: // BigQuery cannot fill a JSON column from Parquet
		c.Type = row.String
	case schema.EnumLogicalType:
		if c.Type = row.String; m.transfer {
			m.refuse(path, "is an ENUM, which the Data Transfer Service would load as bytes; use `engine: load`")
		}
	case schema.DateLogicalType:
		c.Type = row.Date
	case schema.TimeLogicalType:
		c.Type, unit = row.Time, t.TimeUnit()
	case schema.TimestampLogicalType:
		c.Type, unit = row.Timestamp, t.TimeUnit()
	case schema.DecimalLogicalType:
		c = m.decimal(int(t.Precision()), int(t.Scale()), path)
	case schema.NullLogicalType:
		m.untyped[strings.ToLower(path)] = true
	case schema.Float16LogicalType:
		if c.Type = row.Float64; !m.traits.HalfFloats {
			m.refuse(path, "is a FLOAT16, which %s's Parquet loads cannot read; write it as a FLOAT", m.traits.Name)
		}
	case schema.IntervalLogicalType, schema.GeometryLogicalType, schema.GeographyLogicalType:
		m.refuse(path, "has the Parquet type %s, which would not arrive as its values; write it as text", t)
	}
	if unit == schema.TimeUnitNanos && !m.traits.Nanoseconds {
		m.refuse(path, "is in nanoseconds, which %s's Parquet loads cannot read; write it in microseconds "+
			"(in pandas and pyarrow, coerce_timestamps=\"us\")", m.traits.Name)
	}
	return c
}

// decimal returns the narrower type that holds the digits, with the file's own precision and scale.
func (m *mapper) decimal(precision, scale int, path string) row.Column {
	c := row.Column{Type: row.Numeric, Precision: precision, Scale: scale}
	if scale > 9 || precision-scale > 29 {
		c.Type = row.BigNumeric
	}
	if precision > m.traits.MaxDigits || scale > 38 || precision-scale > 38 {
		m.refuse(path, "is a DECIMAL(%d,%d), which %s cannot read without rounding", precision, scale, m.traits.Name)
	}
	return c
}

// checkTimeColumns refuses a file whose own copy of a time key disagrees with its folder, as far as
// the footer's statistics show. The warehouse checks only the column that it partitions by.
func (r *run) checkTimeColumns(meta *metadata.FileMetaData, f *file) error {
	for _, k := range f.keys {
		tk, isTime := r.source.clock.find(k.name)
		i := row.Index(f.columns, k.name)
		if !isTime || i < 0 || k.null || f.columns[i].Mode == row.Repeated {
			continue
		}
		leaf, want := meta.Schema.ColumnIndexByName(f.columns[i].Name), parts(k.value, tk.first)
		for g := 0; leaf >= 0 && g < meta.NumRowGroups(); g++ {
			for _, text := range extremes(statistics(meta, g, leaf), f.columns[i].Type) {
				got := parts(text, tk.first)
				if n := min(len(got), len(want)); !slices.Equal(got[:n], want[:n]) {
					return fmt.Errorf("by its column %s, a row belongs to another partition than %s=%s", f.columns[i].Name, k.name, k.value)
				}
			}
		}
	}
	return nil
}

func statistics(meta *metadata.FileMetaData, group, leaf int) metadata.TypedStatistics {
	chunk, err := meta.RowGroup(group).ColumnChunk(leaf)
	if err != nil {
		return nil
	}
	stats, _ := chunk.Statistics() // they are optional
	return stats
}

// extremes returns a column's least and greatest value, as a folder's name would have them.
func extremes(stats metadata.TypedStatistics, typ row.Type) []string {
	if stats == nil || !stats.HasMinMax() {
		return nil
	}
	switch s := stats.(type) {
	case *metadata.Int32Statistics:
		if typ == row.Date {
			date := func(days int32) string { return time.Unix(int64(days)*86400, 0).UTC().Format(time.DateOnly) }
			return []string{date(s.Min()), date(s.Max())}
		}
		return []string{fmt.Sprint(s.Min()), fmt.Sprint(s.Max())}
	case *metadata.Int64Statistics:
		return []string{fmt.Sprint(s.Min()), fmt.Sprint(s.Max())}
	case *metadata.ByteArrayStatistics:
		return []string{string(s.Min()), string(s.Max())}
	}
	return nil
}
