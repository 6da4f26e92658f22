//go:build cgo

package udf

import (
	"errors"
	"fmt"
	"unsafe"

	"github.com/duckdb/duckdb-go/v2/mapping"

	"github.com/bqferry/bqferry/internal/row"
	"github.com/bqferry/bqferry/internal/warehouse"
)

// vector writes one column of a chunk in place, in the layouts that DuckDB's C API documents.
// Every value starts as NULL, so a row costs only the fields that it has.
type vector struct {
	// field is nil for the whole row.
	field  *row.Field
	handle mapping.Vector
	data   unsafe.Pointer
	valid  []uint64
	// fields are those of a record.
	fields []*vector
	// items holds the items of all of a list column's values, one after another. It has room for capacity of them.
	items          *vector
	used, capacity int
	// itemSize is about what each item takes, and itemBytes adds that up over all the chunk's lists.
	itemSize  int
	itemBytes *int
	texts     longTexts
}

// validityBits is how many values share a word of a validity mask.
const validityBits = 64

// A vector panics with these, so that writing a value has no error to pass on.
var (
	errNoVectorMemory = errors.New("the machine has no memory left for a chunk of rows")
	errNotUTF8        = fmt.Errorf("some text is not UTF-8: %w", warehouse.ErrNotRows)
)

// listEntry is duckdb_list_entry.
type listEntry struct{ offset, length uint64 }

func newRecordVector(schema *row.Schema, itemBytes *int) *vector {
	v := &vector{fields: make([]*vector, len(schema.Fields))}
	for i := range schema.Fields {
		f := &schema.Fields[i]
		v.fields[i] = &vector{}
		if f.Type == row.Record {
			v.fields[i] = newRecordVector(f.Record, itemBytes)
		}
		v.fields[i].field = f
		if f.Mode == row.Repeated {
			itemSize := (1 + row.Count(f.Fields)) * int(unsafe.Sizeof(shortText{}))
			v.fields[i] = &vector{items: v.fields[i], itemSize: itemSize, itemBytes: itemBytes}
		}
	}
	return v
}

// reset starts on a new chunk.
func (v *vector) reset(handle mapping.Vector, capacity int) { v.attach(handle, 0, capacity) }

// attach points v at the memory of a DuckDB vector that is new or has just grown, and sets all but its first kept
// values to NULL. Growing moves the data and the validity masks of the vector and of its fields, but not those of a
// list's items, which grow by themselves.
func (v *vector) attach(handle mapping.Vector, kept, capacity int) {
	mapping.VectorEnsureValidityWritable(handle)
	v.handle, v.data = handle, mapping.VectorGetData(handle)
	v.valid = unsafe.Slice((*uint64)(mapping.VectorGetValidity(handle)), capacity/validityBits)
	clear(v.valid[kept/validityBits:])
	for i, f := range v.fields {
		f.attach(mapping.StructVectorGetChild(handle, mapping.IdxT(i)), kept, capacity)
	}
	if v.items != nil {
		// DuckDB reads the entries of NULL lists in places.
		clear(unsafe.Slice((*listEntry)(v.data), capacity)[kept:])
		if kept == 0 {
			v.used, v.capacity = 0, 0
		}
	}
}

// detach drops the pointers into a chunk, before DuckDB frees it.
func (v *vector) detach() {
	v.handle, v.data, v.valid = mapping.Vector{}, nil, nil
	v.texts.reset()
	for _, f := range v.fields {
		f.detach()
	}
	if v.items != nil {
		v.items.detach()
	}
}

func (v *vector) setValid(i int) { v.valid[uint(i)/validityBits] |= 1 << (uint(i) % validityBits) }

func (v *vector) isValid(i int) bool { return v.valid[i/validityBits]&(1<<(i%validityBits)) != 0 }

func (v *vector) setRecord(record int, wire []byte) {
	v.setValid(record)
	for len(wire) > 0 {
		index, n, data, rest := row.CutValue(wire)
		f, i := v.fields[index], record
		if f.items != nil {
			f, i = f.items, f.addItem(i)
		}
		f.setValid(i)
		switch f.field.Type {
		case row.Int64, row.Timestamp, row.Float64:
			*at[int64](f, i) = n
		case row.Date:
			*at[int32](f, i) = int32(n)
		case row.Bool:
			*at[bool](f, i) = n != 0
		case row.Time, row.DateTime:
			*at[int64](f, i) = row.Cell{Field: f.field, Int: n}.Time().UnixMicro()
		case row.Record:
			f.setRecord(i, data)
		case row.Range:
			f.setText(i, row.Cell{Field: f.field, Bytes: data}.AppendText(nil))
		default:
			f.setText(i, data)
		}
		wire = rest
	}
}

// addItem makes list i one item longer, and returns that item's index. A list's items follow one another in a row.
func (v *vector) addItem(i int) int {
	if v.used == v.capacity {
		// Reserving keeps only as many items as the list is known to have.
		v.capacity = max(2*v.capacity, int(mapping.VectorSize()))
		mapping.ListVectorSetSize(v.handle, mapping.IdxT(v.used))
		if mapping.ListVectorReserve(v.handle, mapping.IdxT(v.capacity)) == mapping.StateError {
			panic(errNoVectorMemory)
		}
		v.items.attach(mapping.ListVectorGetChild(v.handle), v.used, v.capacity)
	}
	entry := at[listEntry](v, i)
	if entry.length == 0 {
		entry.offset = uint64(v.used)
		v.setValid(i)
	}
	entry.length++
	v.used++
	*v.itemBytes += v.itemSize
	return v.used - 1
}

func at[T any](v *vector, i int) *T {
	var value T
	return (*T)(unsafe.Add(v.data, uintptr(i)*unsafe.Sizeof(value)))
}

// finish gives DuckDB the long texts, and tells it how many items each list has.
func (v *vector) finish() {
	v.finishTexts()
	for _, f := range v.fields {
		f.finish()
	}
	if v.items != nil {
		mapping.ListVectorSetSize(v.handle, mapping.IdxT(v.used))
		if v.used > 0 {
			v.items.finish()
		}
	}
}
