package row

import (
	"unicode/utf8"
)

// This file has fast paths of Put for the commonest values. Building and passing a Value costs more than
// writing most values, so these write directly when the column has the value's own type, and otherwise call
// Put.

// markSet marks f as having a value. It returns false, and marks nothing, if f is not of type t or already has
// its one value.
func (b *Builder) markSet(f *Field, t Type) bool {
	set := &b.set[f.ID]
	if f.Type != t || *set == b.generation && f.Mode != Repeated {
		return false
	}
	*set = b.generation
	return true
}

// PutText is Put(f, Text(s)).
func (b *Builder) PutText(f *Field, s []byte) bool {
	if !utf8.Valid(s) {
		return b.Put(f, Text(s))
	}
	return b.PutUTF8(f, s)
}

// PutUTF8 is Put for a KindText.
func (b *Builder) PutUTF8(f *Field, s []byte) bool {
	if f.MaxLength != 0 || f.scope != nil && holdsJSON(s) || !b.markSet(f, String) {
		return b.Put(f, Value{Kind: KindText, Bytes: s})
	}
	b.putBytes(f, s)
	return true
}

// PutBytes is Put for a KindBytes.
func (b *Builder) PutBytes(f *Field, data []byte) bool {
	if f.plain != Bytes || !b.markSet(f, Bytes) {
		return b.Put(f, Value{Kind: KindBytes, Bytes: data})
	}
	b.putBytes(f, data)
	return true
}

// PutEscaped writes a JSON string that has escapes, decoding it straight into the row. s starts just after the
// opening quote, and end is the index in s of the closing quote. Unless the string is valid and f is a STRING
// column with no length limit, it writes nothing and returns false. So it does for text that the rules must look into.
func (b *Builder) PutEscaped(f *Field, s []byte) (end int, ok bool) {
	if f.Type != String || f.MaxLength != 0 {
		return 0, false
	}
	start := len(b.buf)
	at, width := b.beginBytes(f, len(s))
	// beginBytes made room for len(s) bytes, so this decodes into the spare capacity of b.buf.
	text, end, unpaired := UnescapeJSON(b.buf[len(b.buf):], s)
	if unpaired || end == len(s) || s[end] != '"' || f.scope != nil && holdsJSON(text) || !b.markSet(f, String) {
		b.buf = b.buf[:start]
		return 0, false
	}
	b.buf = b.buf[:len(b.buf)+len(text)]
	b.putSize(at, width)
	return end, true
}

// PutInt is Put(f, Int(n)).
func (b *Builder) PutInt(f *Field, n int64) bool {
	// One unsigned comparison checks both ends of the range.
	if uint64(n-f.plainMin) > f.plainSpan || !b.markSet(f, Int64) {
		return b.Put(f, Int(n))
	}
	b.putVarint(f, n)
	return true
}

// PutBool is Put(f, Boolean(is)).
func (b *Builder) PutBool(f *Field, is bool) bool {
	if !b.markSet(f, Bool) {
		return b.Put(f, Boolean(is))
	}
	var n byte
	if is {
		n = 1
	}
	free := b.spare()
	at := f.tag.write(free)
	free[at] = n
	b.advance(at + 1)
	return true
}

// PutFloat is Put for a KindFloat.
func (b *Builder) PutFloat(f *Field, x float64) bool {
	if !b.markSet(f, Float64) {
		return b.Put(f, Value{Kind: KindFloat, Float: x})
	}
	b.putFloat(f, x)
	return true
}

// PutNumber is Put for a KindNumber.
func (b *Builder) PutNumber(f *Field, text []byte) bool {
	if f.Type == Float64 {
		if x, ok := shortFloat(text); ok {
			return b.PutFloat(f, x)
		}
	}
	return b.Put(f, Value{Kind: KindNumber, Bytes: text})
}

// shortFloat converts a JSON number of up to 15 digits with no exponent. Its digits and the power
// of ten are both exact as floats, so their quotient is correctly rounded.
func shortFloat(text []byte) (float64, bool) {
	text, negative := cutByte(text, '-')
	if len(text) > 15 {
		return 0, false
	}
	var digits int64
	var places int
	for i, c := range text {
		switch {
		case c-'0' < 10:
			digits = digits*10 + int64(c-'0')
		case c == '.':
			places = len(text) - i - 1
		default:
			return 0, false
		}
	}
	x := float64(digits) / float64(powersOfTen[places])
	if negative {
		x = -x
	}
	return x, true
}

// PutMicros is Put for a KindTimestamp in microseconds.
func (b *Builder) PutMicros(f *Field, micros int64) bool {
	if micros < minMicros || micros > maxMicros || f.Type != Timestamp || b.Has(f) || !b.inWindow(f, micros) {
		return b.Put(f, Value{Kind: KindTimestamp, Int: micros, Scale: 6})
	}
	b.set[f.ID] = b.generation
	b.putVarint(f, micros)
	return true
}
