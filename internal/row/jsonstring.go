package row

import (
	"encoding/binary"
	"math/bits"
	"slices"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"
)

// plainBytes returns how many of eight bytes, from the lowest, a JSON string holds as they are:
// all but the quote, the backslash and the control characters.
func plainBytes(x uint64) int {
	// A byte's subtraction borrows, and so sets its high bit, only if the byte is one of those.
	// The borrow may spoil later bytes, but never an earlier one.
	const ones, highs = 0x0101010101010101, 0x8080808080808080
	return bits.TrailingZeros64(((x^'"'*ones-ones)|(x^'\\'*ones-ones)|(x-' '*ones))&^x&highs) >> 3
}

// PlainPrefix returns how many bytes s starts with that a JSON string holds as they are.
func PlainPrefix(s []byte) int {
	i := 0
	for ; i+8 <= len(s); i += 8 {
		if n := plainBytes(binary.LittleEndian.Uint64(s[i : i+8])); n < 8 {
			return i + n
		}
	}
	for i < len(s) && s[i] >= ' ' && s[i] != '"' && s[i] != '\\' {
		i++
	}
	return i
}

const hexDigits = "0123456789abcdef"

// AppendJSONString appends valid UTF-8 as a JSON string.
func AppendJSONString(dst, s []byte) []byte {
	dst = append(dst, '"')
	for {
		i := PlainPrefix(s)
		dst = append(dst, s[:i]...)
		if i == len(s) {
			return append(dst, '"')
		}
		switch c := s[i]; c {
		case '"', '\\':
			dst = append(dst, '\\', c)
		case '\n':
			dst = append(dst, '\\', 'n')
		case '\t':
			dst = append(dst, '\\', 't')
		default:
			dst = append(dst, '\\', 'u', '0', '0', hexDigits[c>>4], hexDigits[c&15])
		}
		s = s[i+1:]
	}
}

var shortEscapes = [256]byte{'"': '"', '\\': '\\', '/': '/', 'b': '\b', 'f': '\f', 'n': '\n', 'r': '\r', 't': '\t'}

// UnescapeJSON decodes what follows a string's opening quote, into the memory of buf. It stops at
// s[end], which is the closing quote unless the string is not JSON. Half a surrogate pair is valid
// JSON and has no UTF-8 form: it stays spelled as its escape, and unpaired is set.
func UnescapeJSON(buf, s []byte) (text []byte, end int, unpaired bool) {
	// No escape is shorter than its meaning, so n never passes i.
	text = slices.Grow(buf[:0], len(s))[:len(s)]
	for i, n := 0, 0; ; {
		if i+8 <= len(s) {
			word := binary.LittleEndian.Uint64(s[i : i+8])
			binary.LittleEndian.PutUint64(text[n:n+8], word)
			plain := plainBytes(word)
			if plain == 8 {
				i, n = i+8, n+8
				continue
			}
			i, n = i+plain, n+plain
		} else {
			plain := copy(text[n:], s[i:i+PlainPrefix(s[i:])])
			i, n = i+plain, n+plain
		}
		if i+1 >= len(s) || s[i] != '\\' {
			return text[:n], i, unpaired
		}
		if c := shortEscapes[s[i+1]]; c != 0 {
			text[n], i, n = c, i+2, n+1
			continue
		}
		switch r := hexEscape(s[i:]); {
		case r < 0:
			return text[:n], i, unpaired
		case !utf16.IsSurrogate(r):
			i, n = i+6, n+utf8.EncodeRune(text[n:], r)
		default:
			if r = utf16.DecodeRune(r, hexEscape(s[i+6:])); r != unicode.ReplacementChar {
				i, n = i+12, n+utf8.EncodeRune(text[n:], r)
			} else {
				i, n, unpaired = i+6, n+copy(text[n:], s[i:i+6]), true
			}
		}
	}
}

func hexEscape(s []byte) (r rune) {
	if len(s) < 6 || s[0] != '\\' || s[1] != 'u' {
		return -1
	}
	for _, c := range s[2:6] {
		switch {
		case c-'0' < 10:
			r = r<<4 | rune(c-'0')
		case c|0x20-'a' < 6:
			r = r<<4 | rune(c|0x20-'a'+10)
		default:
			return -1
		}
	}
	return r
}
