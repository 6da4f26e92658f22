package row

import (
	"encoding/binary"
	"math/bits"
)

// PlainPrefix returns how many bytes s starts with that a JSON string holds as they are: all but
// the quote, the backslash and the control characters. It looks at eight bytes at a time.
func PlainPrefix(s []byte) int {
	const ones, highs = 0x0101010101010101, 0x8080808080808080
	i := 0
	for ; i+8 <= len(s); i += 8 {
		// A byte's subtraction borrows, and so sets its high bit, only if the byte is one of those.
		// The borrow may spoil later bytes, but never an earlier one.
		x := binary.LittleEndian.Uint64(s[i : i+8])
		if found := ((x ^ '"'*ones - ones) | (x ^ '\\'*ones - ones) | (x - ' '*ones)) &^ x & highs; found != 0 {
			return i + bits.TrailingZeros64(found)/8
		}
	}
	for i < len(s) && s[i] >= ' ' && s[i] != '"' && s[i] != '\\' {
		i++
	}
	return i
}
