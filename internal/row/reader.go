package row

import (
	"encoding/base64"
	"encoding/binary"
	"math"
	"strconv"
	"time"

	"google.golang.org/protobuf/encoding/protowire"
)

// Reader walks a row that a Builder wrote, or a record within one, in the order written.
// A NULL has no Cell, and the elements of a list follow one another.
type Reader struct {
	Schema *Schema
	Rest   []byte
}

// Cell is one value in its wire form.
type Cell struct {
	Field *Field
	// Int holds a varint, or the bits of a double. Bytes holds any other value.
	Int   int64
	Bytes []byte
}

// Next returns the next value, or false at the end.
func (r *Reader) Next() (c Cell, ok bool) {
	ok = r.Read(&c)
	return c, ok
}

// Read is Next for a hot loop, where copying each Cell would cost more than reading it.
func (r *Reader) Read(c *Cell) bool {
	if len(r.Rest) == 0 {
		return false
	}
	var index int
	index, c.Int, c.Bytes, r.Rest = CutValue(r.Rest)
	c.Field = &r.Schema.Fields[index]
	return true
}

// CutValue reads the first value of a row or a record, with no schema. It returns its Field.Index, and its Cell's Int
// and Bytes. It panics on any damage to a row, as a Reader does.
func CutValue(wire []byte) (index int, n int64, data, rest []byte) {
	tag, at := varintAt(wire, 0)
	index = int(tag>>3) - 1
	if protowire.Type(tag&7) == protowire.Fixed64Type {
		return index, int64(binary.LittleEndian.Uint64(wire[at:])), nil, wire[at+8:]
	}
	number, at := varintAt(wire, at)
	rest = wire[at:]
	if protowire.Type(tag&7) == protowire.VarintType {
		return index, int64(number), nil, rest
	}
	return index, 0, rest[:number], rest[number:]
}

func varintAt(data []byte, at int) (n uint64, end int) {
	for shift := 0; ; shift += 7 {
		c := data[at]
		n |= uint64(c&0x7f) << (shift & 63)
		at++
		if c < 0x80 {
			return n, at
		}
	}
}

// Record returns a Reader of a RECORD's fields, or of a RANGE's ends.
func (c Cell) Record() Reader { return Reader{c.Field.Record, c.Bytes} }

// Float returns a FLOAT64.
func (c Cell) Float() float64 { return math.Float64frombits(uint64(c.Int)) }

// Time returns a TIMESTAMP, DATE or DATETIME in UTC, or a TIME on the first day of 1970.
func (c Cell) Time() time.Time { return time.UnixMicro(unpackTime(c.Field.Type, c.Int)).UTC() }

// AppendText appends the printed form of anything but a RECORD, with no quotes around it.
func (c Cell) AppendText(dst []byte) []byte {
	switch t := c.Field.Type; t {
	case Int64:
		return strconv.AppendInt(dst, c.Int, 10)
	case Float64:
		return appendFloat(dst, c.Float())
	case Bool:
		return strconv.AppendBool(dst, c.Int != 0)
	case Bytes:
		return base64.StdEncoding.AppendEncode(dst, c.Bytes)
	case Timestamp, Date, Time, DateTime:
		return appendMicros(dst, t, unpackTime(t, c.Int))
	case Range:
		ends := [2]string{"UNBOUNDED", "UNBOUNDED"}
		r := c.Record()
		for end, ok := r.Next(); ok; end, ok = r.Next() {
			ends[end.Field.Index] = string(end.AppendText(nil))
		}
		return append(dst, "["+ends[0]+", "+ends[1]+")"...)
	default:
		return append(dst, c.Bytes...)
	}
}

// AppendTime appends the printed form of t as a TIMESTAMP, DATE, TIME or DATETIME.
func AppendTime(dst []byte, typ Type, t time.Time) []byte {
	return appendMicros(dst, typ, t.UnixMicro())
}
