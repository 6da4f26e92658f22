//go:build cgo

package udf

import (
	"bytes"
	"encoding/binary"
	"unicode/utf8"
	"unsafe"

	"github.com/duckdb/duckdb-go/v2/mapping"

	"github.com/bqferry/bqferry/internal/row"
)

// shortText is a duckdb_string_t that holds its text itself.
type shortText struct {
	length uint32
	text   [maxShortText]byte
}

const maxShortText = 12

// textMasks has a mask of the first n bytes of a shortText's text from maxShortText-n on.
var textMasks = [2 * maxShortText]byte(append(bytes.Repeat([]byte{0xff}, maxShortText), make([]byte, maxShortText)...))

// set stores text, padded with zeros. It reads on into the slice's capacity, which is quicker than measuring.
func (s *shortText) set(text []byte) (isASCII bool) {
	if cap(text) < maxShortText {
		text = append(make([]byte, 0, maxShortText), text...)
	}
	order, from, mask := binary.LittleEndian, text[:maxShortText], textMasks[maxShortText-len(text):]
	head, tail := order.Uint64(from)&order.Uint64(mask), order.Uint32(from[8:])&order.Uint32(mask[8:])
	s.length = uint32(len(text))
	order.PutUint64(s.text[:], head)
	order.PutUint32(s.text[8:], tail)
	return (head|uint64(tail))&0x8080808080808080 == 0
}

// longText is a duckdb_string_t whose text is in the vector's heap, where it stays for as long as the chunk.
type longText struct {
	length uint32
	_      [4]byte // the text's start
	text   *byte
}

// pendingText is a longText whose text DuckDB has not been given yet. The garbage collector must not take its last
// member for a pointer.
type pendingText struct {
	length uint32
	prefix [4]byte
	// place is an index in longTexts.joined, until it is made an address.
	place uint64
}

// longTexts are a vector's texts that do not fit in a shortText. A call into C for each would cost more than all the
// rest of a row, so DuckDB copies them all as one.
type longTexts struct {
	joined []byte
	// last is where the last text starts in joined.
	last int
	// indexes are those of the values that have such a text.
	indexes []int32
}

// keptTextBytes is the largest buffer that a vector keeps for its next chunk.
const keptTextBytes = 256 << 10

func (t *longTexts) reset() {
	if cap(t.joined) > keptTextBytes {
		t.joined = nil
	}
	t.joined, t.last, t.indexes = t.joined[:0], 0, t.indexes[:0]
}

func (v *vector) setText(i int, text []byte) {
	isText := v.field.Type != row.Bytes
	if len(text) <= maxShortText {
		if isASCII := at[shortText](v, i).set(text); !isASCII && isText && !utf8.Valid(text) {
			panic(errNotUTF8)
		}
		return
	}
	// DuckDB checks the joined text. If that is UTF-8 and no part starts within a character, each part is UTF-8 too.
	if isText && !utf8.RuneStart(text[0]) {
		panic(errNotUTF8)
	}
	t := &v.texts
	if !bytes.Equal(text, t.joined[t.last:]) { // a row's topic or file is nearly always that of the row before
		t.last, t.joined = len(t.joined), append(t.joined, text...)
	}
	*at[pendingText](v, i) = pendingText{uint32(len(text)), [4]byte(text), uint64(t.last)}
	t.indexes = append(t.indexes, int32(i))
}

// finishTexts has DuckDB copy the long texts to the vector's heap, and points each value at its part of that copy.
func (v *vector) finishTexts() {
	t := &v.texts
	if len(t.indexes) == 0 {
		return
	}
	first := int(t.indexes[0])
	pending := *at[pendingText](v, first)
	// If the column is text and the bytes are not, DuckDB makes the value NULL and says nothing.
	mapping.VectorAssignStringElementLen(v.handle, mapping.IdxT(first), t.joined)
	if !v.isValid(first) {
		panic(errNotUTF8)
	}
	copied := at[longText](v, first)
	if int(copied.length) != len(t.joined) {
		panic(errNoVectorMemory)
	}
	start := uint64(uintptr(unsafe.Pointer(copied.text)))
	*at[pendingText](v, first) = pending
	for _, i := range t.indexes {
		at[pendingText](v, int(i)).place += start
	}
}
