package row

import (
	"encoding/binary"
	"math"
	"unicode/utf8"
)

// These are Put for the commonest values of formats with a schema. Where the column is of the
// value's own type they build no Value, which takes longer to pass than most values take to write.

// claim notes that f gets a value, if it has the type t and can take one.
func (b *Builder) claim(f *Field, t Type) bool {
	set := &b.set[f.ID]
	if f.Type != t || *set == b.stamp && f.Mode != Repeated {
		return false
	}
	*set = b.stamp
	return true
}

// PutText is Put(f, Text(s)).
func (b *Builder) PutText(f *Field, s []byte) bool {
	if f.MaxLength != 0 || !utf8.Valid(s) || !b.claim(f, String) {
		return b.Put(f, Text(s))
	}
	b.putBytes(f, s)
	return true
}

// PutInt is Put(f, Int(n)).
func (b *Builder) PutInt(f *Field, n int64) bool {
	if f.Max != 0 || !b.claim(f, Int64) {
		return b.Put(f, Int(n))
	}
	b.putVarint(f, n)
	return true
}

// PutFloat is Put for a KindFloat.
func (b *Builder) PutFloat(f *Field, x float64) bool {
	if !b.claim(f, Float64) {
		return b.Put(f, Value{Kind: KindFloat, Float: x})
	}
	b.buf = binary.LittleEndian.AppendUint64(appendVarint(b.buf, f.tag), math.Float64bits(x))
	return true
}
