//go:build cgo

package udf

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"

	duck "github.com/duckdb/duckdb-go/v2"
	"github.com/duckdb/duckdb-go/v2/mapping"
	"google.golang.org/protobuf/encoding/protowire"

	"github.com/bqferry/bqferry/internal/duckdb/sqlgen"
	"github.com/bqferry/bqferry/internal/row"
	"github.com/bqferry/bqferry/internal/warehouse"
)

const (
	// scanFunction is the table function. Its argument is the number of an open Scan, since SQL cannot pass a pointer.
	scanFunction = "bqferry_rows"
	// Column is the name of a scan's only column, a STRUCT that holds the whole row.
	Column = "r"
)

var (
	// openScans has each *Scan that is not closed, by its number.
	openScans  sync.Map
	scanNumber atomic.Int64
)

// Scan hands parts that have one schema to one statement. DuckDB's threads each take a part at a time, and fill their
// own chunks. ColumnInfos, Cardinality, Init, NewLocalState and FillChunk are for the driver to call.
type Scan struct {
	number int64
	schema *row.Schema
	info   duck.TypeInfo
	parts  []Part
	next   atomic.Int64
	err    atomic.Pointer[error]
}

// NewScan prepares to read parts, which must all have the same Columns. The caller closes it.
func NewScan(parts []Part) (*Scan, error) {
	var columns []row.Column
	if err := json.Unmarshal([]byte(parts[0].Columns), &columns); err != nil {
		return nil, err
	}
	schema := row.NewSchema(columns, row.Rules{})
	info, err := recordInfo(schema)
	if err != nil {
		return nil, err
	}
	s := &Scan{number: scanNumber.Add(1), schema: schema, info: info, parts: parts}
	openScans.Store(s.number, s)
	return s, nil
}

// Close makes the scan unknown to SQL.
func (s *Scan) Close() { openScans.Delete(s.number) }

// From returns the SQL for the scan, to follow FROM.
func (s *Scan) From() string { return fmt.Sprintf("%s(%d)", scanFunction, s.number) }

// Type returns the type of the scan's column.
func (s *Scan) Type() *sqlgen.Type {
	isNative := func(t row.Type) bool {
		_, ok := nativeTypes[t]
		return ok
	}
	return sqlgen.ParseType(sqlgen.TransferType(row.Column{Type: row.Record, Fields: s.schema.Columns}, isNative))
}

// Err returns why the rows could not be read, or nil. It is a better cause than the statement's own error, in which
// DuckDB calls any failure of a table function invalid input, as it does a bad row.
func (s *Scan) Err() error {
	if err := s.err.Load(); err != nil {
		return fmt.Errorf("read staged rows: %w", *err)
	}
	return nil
}

// nativeTypes are the types that a scan writes in binary. It gives all others as text, in their printed forms.
var nativeTypes = map[row.Type]duck.Type{
	row.Bytes: duck.TYPE_BLOB, row.Int64: duck.TYPE_BIGINT, row.Float64: duck.TYPE_DOUBLE,
	row.Bool: duck.TYPE_BOOLEAN, row.Timestamp: duck.TYPE_TIMESTAMP_TZ, row.Date: duck.TYPE_DATE,
	row.Time: duck.TYPE_TIME, row.DateTime: duck.TYPE_TIMESTAMP,
}

func recordInfo(schema *row.Schema) (duck.TypeInfo, error) {
	entries := make([]duck.StructEntry, len(schema.Fields))
	for i, f := range schema.Fields {
		info, err := primitive(duck.TYPE_VARCHAR), error(nil)
		if t, ok := nativeTypes[f.Type]; ok {
			info = primitive(t)
		} else if f.Type == row.Record {
			info, err = recordInfo(f.Record)
		}
		if err == nil && f.Mode == row.Repeated {
			info, err = duck.NewListInfo(info)
		}
		if err == nil {
			entries[i], err = duck.NewStructEntry(info, f.Name)
		}
		if err != nil {
			return nil, err
		}
	}
	if len(entries) == 0 {
		return nil, warehouse.ErrNotRows
	}
	return duck.NewStructInfo(entries[0], entries[1:]...)
}

// cursor is one thread's position in a scan.
type cursor struct {
	buffer, rest []byte
	skip, take   int64
	record       *vector
	// itemBytes is the memory of the chunk's lists. An item takes room for its NULLs too, unlike on the wire.
	itemBytes int
}

func (s *Scan) ColumnInfos() []duck.ColumnInfo { return []duck.ColumnInfo{{Name: Column, T: s.info}} }

func (s *Scan) Cardinality() *duck.CardinalityInfo { return nil }

// threadBytes is the size of input that earns one more thread. Each thread writes row groups of its own, which would
// be small if it had less to read.
const threadBytes = 8 << 20

func (s *Scan) Init() duck.ParallelTableSourceInfo {
	var size int64
	for _, p := range s.parts {
		size += p.Size
	}
	return duck.ParallelTableSourceInfo{MaxThreads: min(runtime.GOMAXPROCS(0), 1+int(size/threadBytes))}
}

func (s *Scan) NewLocalState() any {
	r := new(cursor)
	r.record = newRecordVector(s.schema, &r.itemBytes)
	return r
}

// chunkBytes ends a chunk early, so that large rows do not make a huge one.
const chunkBytes = 8 << 20

func (s *Scan) FillChunk(state any, chunk duck.DataChunk) error {
	err := s.fill(state.(*cursor), chunk)
	if errors.Is(err, warehouse.ErrNotRows) {
		err = warehouse.Mark(err, warehouse.ErrRefused)
	}
	if err != nil {
		s.err.Store(&err)
	}
	return err
}

func (s *Scan) fill(r *cursor, chunk duck.DataChunk) (err error) {
	// A panic cannot unwind through DuckDB. A vector panics with the two errors below, and row.CutValue panics on
	// rows that are damaged.
	defer func() {
		switch cause := recover(); cause {
		case nil:
		case errNoVectorMemory, errNotUTF8:
			err = cause.(error)
		default:
			err = warehouse.ErrNotRows
		}
	}()
	if chunk.ColumnCount() == 0 {
		return errors.New("no column of the scan is used")
	}
	capacity := duck.GetDataChunkCapacity()
	// The chunk's own vector grows within DuckDB's memory limit, and at that limit the C API throws an
	// exception that ends the process. So the rows go into a vector of ours, which the chunk then shares.
	column := mapping.DataChunkGetVector(chunkHandle(chunk), 0)
	columnType := mapping.VectorGetColumnType(column)
	defer mapping.DestroyLogicalType(&columnType)
	if mapping.GetTypeId(columnType) != mapping.TypeStruct {
		return errors.New("DuckDB asked the scan for a column that it does not have")
	}
	own := mapping.CreateVector(columnType, mapping.IdxT(capacity))
	if own.Ptr == nil {
		return errNoVectorMemory
	}
	defer mapping.DestroyVector(&own)
	defer r.record.detach()

	r.record.reset(own, capacity)
	n, size := 0, 0
	for r.itemBytes = 0; n < capacity && size+r.itemBytes < chunkBytes; {
		wire, err := s.nextRow(r)
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return err
		}
		r.record.setRecord(n, wire)
		n, size = n+1, size+len(wire)
	}
	r.record.finish()
	mapping.VectorReferenceVector(column, own)
	return chunk.SetSize(n)
}

func (s *Scan) nextRow(r *cursor) ([]byte, error) {
	for {
		if len(r.rest) == 0 || r.take == 0 {
			if err := s.nextPart(r); err != nil {
				return nil, err
			}
			continue
		}
		wire, n := protowire.ConsumeBytes(r.rest)
		if n < 0 {
			return nil, warehouse.ErrNotRows
		}
		r.rest = r.rest[n:]
		if r.skip == 0 {
			r.take--
			return wire, nil
		}
		r.skip--
	}
}

func (s *Scan) nextPart(r *cursor) error {
	i := int(s.next.Add(1)) - 1
	if i >= len(s.parts) {
		return io.EOF
	}
	p := s.parts[i]
	r.buffer = slices.Grow(r.buffer[:0], int(p.Size))[:p.Size]
	if err := p.read(r.buffer); err != nil {
		return err
	}
	r.rest, r.skip, r.take = r.buffer, p.Skip, p.Take
	return nil
}
