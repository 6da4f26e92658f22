package row

import (
	"cmp"
	"errors"
	"fmt"
	"math"

	"google.golang.org/protobuf/encoding/protowire"
)

// Builder encodes one row at a time onto the end of a Batch, and allocates nothing once its
// buffers have grown. A row is Start, then any of Put, Begin and Rescue in any order, then Commit
// or Abort. The elements of a list must follow one another. It is not safe for concurrent use.
type Builder struct {
	Bounds
	batch *Batch
	buf   []byte
	// width is how many bytes are left for the row's size: as many as the row before needed.
	width int

	// A column has a value if set[its ID] is the stamp of the record being written.
	// Every record, nested ones too, gets a new stamp, so nothing is ever cleared.
	set           []uint64
	stamp, stamps uint64

	rescues   rescues
	rescued   *Field // _rescued; nil if the table has none
	partition int64  // the partition column's time
	grows     bool
	scratch   []byte
	json      jsonCopier
}

// Bounds are what a job allows of its rows. The zero value allows everything.
type Bounds struct {
	// MaxRow bounds an encoded row in bytes.
	MaxRow int
	// Earliest and Latest bound the partition column's time, in microseconds from the epoch.
	// A value outside them does not fit.
	Earliest, Latest int64
	// Kept is the earliest time whose partition has not expired.
	Kept int64
}

// ErrExpired is Commit's answer for a row that the table's partition expiry would remove at once.
var ErrExpired = errors.New("the row's partition has expired")

// Start begins a row at the end of batch.
func (b *Builder) Start(batch *Batch) {
	if n := batch.Schema.fieldCount; n > len(b.set) {
		b.set = make([]uint64, n)
	}
	b.batch, b.rescued = batch, batch.Schema.rescued
	b.buf = append(batch.Buf, rowTag)
	for range b.width {
		b.buf = append(b.buf, 0)
	}
	b.stamps++
	b.stamp, b.partition, b.grows = b.stamps, math.MaxInt64, false
	b.rescues.text = b.rescues.text[:0]
}

// Schema returns the schema of the row being written.
func (b *Builder) Schema() *Schema { return b.batch.Schema }

// Oversize reports whether the row, with what it has rescued, has passed MaxRow. A decoder whose
// input can expand should then stop, or undo some of it.
func (b *Builder) Oversize() bool {
	return b.MaxRow > 0 && len(b.buf)-len(b.batch.Buf)+len(b.rescues.text) > b.MaxRow
}

// Has reports whether the record being written has a value for f.
func (b *Builder) Has(f *Field) bool { return b.set[f.ID] == b.stamp }

// Put writes v to the column f of the record being written, or as one more element if f is
// REPEATED. It returns false, having written nothing, if v does not fit or f has a value already.
func (b *Builder) Put(f *Field, v Value) bool {
	if b.Has(f) && f.Mode != Repeated || !b.convert(f, &v) {
		return false
	}
	b.set[f.ID] = b.stamp
	return true
}

// Fill writes v to one of bqferry's own columns, and rescues it if it does not fit. f is nil
// where the table lacks that column.
func (b *Builder) Fill(f *Field, v Value) {
	if f != nil && !b.Put(f, v) {
		b.RescueValue([]byte(f.Name), v, TypeMismatch)
	}
}

func appendVarint(buf []byte, n uint64) []byte {
	for ; n >= 0x80; n >>= 7 {
		buf = append(buf, byte(n)|0x80)
	}
	return append(buf, byte(n))
}

func (b *Builder) putVarint(f *Field, n int64) {
	b.buf = appendVarint(appendVarint(b.buf, f.tag), uint64(n))
}

func (b *Builder) putBytes(f *Field, s []byte) {
	b.buf = append(appendVarint(appendVarint(b.buf, f.tag), uint64(len(s))), s...)
}

// beginBytes begins a value that is to be written in place, with room for about so many bytes.
// Its results are for putSize.
func (b *Builder) beginBytes(f *Field, about int) (at, width int) {
	b.buf = appendVarint(b.buf, f.tag)
	at, width = len(b.buf), protowire.SizeVarint(uint64(about))
	b.buf = reserve(b.buf, width+about)[:at+width]
	return at, width
}

// Expect makes room for a row of about so many bytes.
func (b *Builder) Expect(bytes int) { b.buf = reserve(b.buf, bytes) }

// reserve is slices.Grow for a buffer that may become huge. That grows by quarters, and clears what it adds.
func reserve[T any](buf []T, n int) []T {
	if n <= cap(buf)-len(buf) {
		return buf
	}
	return append(make([]T, 0, 2*len(buf)+n+n/4), buf...)
}

// Mark is a place in a row that the Builder can go back to.
type Mark struct {
	buf, rescues int
	stamp        uint64
}

// Mark returns the present place, to be taken before a list's first element.
func (b *Builder) Mark() Mark { return Mark{len(b.buf), len(b.rescues.text), b.stamp} }

// Undo takes back all that was written to f since m, the rescues within it too.
func (b *Builder) Undo(f *Field, m Mark) {
	b.buf, b.stamp, b.set[f.ID] = b.buf[:m.buf], m.stamp, 0
	b.rescues.text = b.rescues.text[:m.rescues]
}

// Begin opens a value of the RECORD column f, which unless REPEATED must not have one yet.
// Until End, values go to the fields of f.Record.
func (b *Builder) Begin(f *Field) Mark {
	m := b.Mark()
	b.buf = append(appendVarint(b.buf, f.tag), 0)
	b.stamps++
	b.stamp = b.stamps
	return m
}

// End closes the record that Begin opened. If a REQUIRED field has no value, it undoes the
// record and returns false.
func (b *Builder) End(f *Field, m Mark) bool {
	if b.missing(f.Record) != nil {
		b.Undo(f, m)
		return false
	}
	b.putSize(m.buf+protowire.SizeVarint(f.tag), 1)
	b.stamp, b.set[f.ID] = m.stamp, m.stamp
	return true
}

// putSize writes the size of all that follows some bytes which were left for it, and returns how many it took.
func (b *Builder) putSize(at, left int) int {
	size := len(b.buf) - at - left
	width := protowire.SizeVarint(uint64(size))
	if width != left {
		b.buf = append(b.buf, make([]byte, max(width-left, 0))...)[:at+width+size]
		copy(b.buf[at+width:], b.buf[at+left:at+left+size])
	}
	appendVarint(b.buf[:at], uint64(size))
	return width
}

func (b *Builder) missing(s *Schema) *Field {
	for _, f := range s.required {
		if !b.Has(f) {
			return f
		}
	}
	return nil
}

// Waive lets the row do without its REQUIRED values, as one that only marks a deletion must.
func (b *Builder) Waive() {
	for _, f := range b.batch.Schema.required {
		b.set[f.ID] = b.stamp
	}
}

// Grow notes that the table lacks a column of this record's schema, whatever its value here.
func (b *Builder) Grow() { b.grows = true }

// Grows reports whether the row had a value that a new or wider column might take. The job may
// then Abort it, grow the table, and decode the record again.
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

func (b *Builder) finish() error {
	if f := b.missing(b.batch.Schema); f != nil {
		return &Dead{MissingRequired, f.Path, "the column is REQUIRED, and the record has no " + f.Type.String() + " value for it"}
	}
	if b.Kept != 0 && b.partition < b.Kept {
		return ErrExpired
	}
	if first, cause := b.FirstRescue(); cause != "" {
		if b.rescued == nil {
			return &Dead{cause, string(first), "the value fits no column, and the table has no " + RescuedColumn + " column to keep it"}
		}
		at, width := b.beginBytes(b.rescued, len(b.rescues.text))
		b.buf = b.rescues.appendObject(b.buf, len(b.batch.Buf)+cmp.Or(b.MaxRow, math.MaxInt32))
		b.putSize(at, width)
	}
	if b.width = b.putSize(len(b.batch.Buf)+1, b.width); b.MaxRow > 0 && (len(b.buf)-len(b.batch.Buf) > b.MaxRow || len(b.rescues.text) > b.MaxRow) {
		return &Dead{TooLarge, "", fmt.Sprintf("the row takes more than %d MiB once encoded", b.MaxRow>>20)}
	}
	return nil
}

// Abort drops the row.
func (b *Builder) Abort() { b.batch.Buf = b.buf[:len(b.batch.Buf)] }
