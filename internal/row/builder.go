package row

import (
	"cmp"
	"errors"
	"fmt"
	"math"
)

// Builder encodes one row at a time onto the end of a Batch, and allocates nothing once its buffers have grown.
//
// To write a row, call Start, then Put, Begin and Rescue in any order, and finally Commit or Abort. The
// elements of a list must be written consecutively. A Builder is not safe for concurrent use.
type Builder struct {
	Bounds
	batch *Batch
	buf   []byte
	// sizeWidth is how many bytes Start leaves for the row's size prefix. It is what the previous row needed,
	// since rows tend to be alike and a wrong guess means moving the whole row.
	sizeWidth int

	// These track which columns already have a value. Clearing a flag per column for each record would be slow in
	// a wide table. Instead every record, top-level or nested, gets a new generation number, and a column has a
	// value if set[Field.ID] equals the generation of the record being written.
	set                        []uint64
	generation, lastGeneration uint64
	// null is like set, for the columns whose value the record gave as null.
	null []uint64

	rescues   rescues
	rescued   *Field // _rescued; nil if the table has none
	partition int64  // the row's value in the partition column, in microseconds from the epoch
	grows     bool   // see Grows
	scratch   []byte
	json      jsonCopier
	logicals  logicalBuffers
	// expectsBase64 is set by ExpectBase64.
	expectsBase64 bool

	// The rest is used only if the schema has FieldRules.
	open   []*Field // the records that are open, outermost first
	path   []byte
	screen screen
}

// Bounds are the limits that a pipeline puts on its rows. The zero value allows everything.
type Bounds struct {
	// MaxRow is the largest allowed size of an encoded row, in bytes.
	MaxRow int
	// Earliest and Latest bound the partition column's time, in microseconds from the epoch.
	// A time outside that range is treated as a value that does not fit the column.
	Earliest, Latest int64
	// Kept is the earliest time whose partition has not expired. Commit returns ErrExpired for an older row.
	Kept int64
}

// ErrExpired is returned by Commit for a row that the table's partition expiry would remove at once.
var ErrExpired = errors.New("the row's partition has expired")

// Start begins a row at the end of batch.
func (b *Builder) Start(batch *Batch) {
	if n := batch.Schema.fieldCount; n > len(b.set) {
		b.set, b.null = make([]uint64, n), make([]uint64, n)
	}
	b.batch, b.rescued, b.open = batch, batch.Schema.rescued, b.open[:0]
	b.buf = append(batch.Buf, rowTag)
	for range b.sizeWidth {
		b.buf = append(b.buf, 0)
	}
	b.lastGeneration++
	b.generation, b.partition, b.grows = b.lastGeneration, math.MaxInt64, false
	b.rescues.text, b.expectsBase64 = b.rescues.text[:0], false
}

// Schema returns the schema of the row being written.
func (b *Builder) Schema() *Schema { return b.batch.Schema }

// Oversize reports whether the row so far, including its rescued values, is larger than MaxRow. A decoder
// whose output can be much larger than its input should then stop, or Undo part of the row.
func (b *Builder) Oversize() bool {
	return b.MaxRow > 0 && len(b.buf)-len(b.batch.Buf)+len(b.rescues.text) > b.MaxRow
}

// Has reports whether the record being written has a value for f.
func (b *Builder) Has(f *Field) bool { return b.set[f.ID] == b.generation }

// Put writes v to the column f of the record being written, or as one more element if f is
// REPEATED. It returns false, having written nothing, if v does not fit or f has a value already.
func (b *Builder) Put(f *Field, v Value) bool {
	if f.scope != nil {
		return b.putByRules(f, v)
	}
	if b.Has(f) && f.Mode != Repeated || !b.convert(f, &v) {
		return false
	}
	b.set[f.ID] = b.generation
	return true
}

// Fill writes v to one of bqferry's metadata columns, such as _kafka_offset, and rescues v if it does not fit.
// It does nothing if f is nil, which means that the table lacks that column.
func (b *Builder) Fill(f *Field, v Value) {
	if f != nil && !b.Put(f, v) {
		b.scratch = v.AppendJSON(b.scratch[:0])
		b.rescue([]byte(f.Name), b.scratch, TypeMismatch) // no rule names a metadata column
	}
}

// Expect grows the buffer ahead of a row of roughly the given size.
func (b *Builder) Expect(bytes int) { b.buf = growBuffer(b.buf, bytes) }

// Mark is a position in the row being written, to which Undo can roll back.
type Mark struct {
	buf, rescues, open int
	generation         uint64
}

// Mark returns the current position. Take it before writing a list's first element.
func (b *Builder) Mark() Mark {
	return Mark{len(b.buf), len(b.rescues.text), len(b.open), b.generation}
}

// Undo removes everything written to f since m, including any values rescued in that time.
func (b *Builder) Undo(f *Field, m Mark) {
	b.buf, b.generation, b.set[f.ID] = b.buf[:m.buf], m.generation, 0
	b.rescues.text, b.open = b.rescues.text[:m.rescues], b.open[:m.open]
}

// Begin opens a value of the RECORD column f, which unless REPEATED must not have one yet.
// Until End, values go to the fields of f.Record.
func (b *Builder) Begin(f *Field) Mark {
	m := b.Mark()
	if b.batch.Schema.scope != nil {
		b.open = append(b.open, f)
	}
	b.advance(f.tag.write(b.spare()) + 1) // End fills in the size
	b.lastGeneration++
	b.generation = b.lastGeneration
	return m
}

// End closes the record that Begin opened. If a REQUIRED field has no value, it undoes the
// record and returns false.
func (b *Builder) End(f *Field, m Mark) bool {
	b.open = b.open[:m.open]
	if f.scope != nil && b.keptNothing(f, m) {
		b.buf, b.generation = b.buf[:m.buf], m.generation
		return true
	}
	if b.missing(f.Record) != nil {
		b.Undo(f, m)
		return false
	}
	at := m.buf + int(f.tag.size)
	if size := len(b.buf) - at - 1; size <= maxShort {
		b.buf[at] = byte(size)
	} else {
		b.putSize(at, 1)
	}
	b.generation, b.set[f.ID] = m.generation, m.generation
	return true
}

// missing returns the first REQUIRED field of s that has no value in the record being written, or nil.
func (b *Builder) missing(s *Schema) *Field {
	for _, f := range s.required {
		if !b.Has(f) {
			return f
		}
	}
	return nil
}

// Waive lets the row be committed without its REQUIRED values. A row that only marks a deletion has none.
func (b *Builder) Waive() {
	for _, f := range b.batch.Schema.required {
		b.set[f.ID] = b.generation
	}
}

// Grow makes Grows report true for this row. Decoders call it when the writer's schema declares a field that
// the table lacks, even if this record has no value for that field.
func (b *Builder) Grow() { b.grows = true }

// Grows reports whether the row had a value that needs a new or wider column. The caller may then Abort the
// row, change the table's schema, and decode the record again.
func (b *Builder) Grows() bool { return b.grows }

// Commit adds the row to the batch. Its error is a *Dead or ErrExpired, and then nothing was added.
func (b *Builder) Commit() error {
	err := b.finish()
	if err != nil {
		b.Abort()
		return err
	}
	b.batch.Buf, b.batch.Ends = b.buf, append(b.batch.Ends, len(b.buf))
	return nil
}

// finish validates the row, and writes its _rescued column and its size prefix.
func (b *Builder) finish() error {
	if f := b.missing(b.batch.Schema); f != nil {
		detail := "the column is REQUIRED, and the record has no " + f.Type.String() + " value for it"
		return &Dead{MissingRequired, f.Path, detail}
	}
	if b.Kept != 0 && b.partition < b.Kept {
		return ErrExpired
	}
	if first, cause := b.FirstRescue(); cause != "" {
		if b.rescued == nil {
			detail := "the value fits no column, and the table has no " + RescuedColumn + " column to keep it"
			return &Dead{cause, string(first), detail}
		}
		at, width := b.beginBytes(b.rescued, len(b.rescues.text))
		b.buf = b.rescues.appendObject(b.buf, len(b.batch.Buf)+cmp.Or(b.MaxRow, math.MaxInt32))
		b.putSize(at, width)
	}
	b.sizeWidth = b.putSize(len(b.batch.Buf)+1, b.sizeWidth)
	if b.MaxRow > 0 && (len(b.buf)-len(b.batch.Buf) > b.MaxRow || len(b.rescues.text) > b.MaxRow) {
		return &Dead{TooLarge, "", fmt.Sprintf("the row takes more than %d MiB once encoded", b.MaxRow>>20)}
	}
	return nil
}

// Restart drops what the row has so far, and begins it again.
func (b *Builder) Restart() {
	b.Abort()
	b.Start(b.batch)
}

// Abort drops the row. The batch keeps its length, but takes over the buffer in case the row made it grow.
func (b *Builder) Abort() { b.batch.Buf = b.buf[:len(b.batch.Buf)] }
