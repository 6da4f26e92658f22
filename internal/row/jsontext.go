package row

import (
	"bytes"
	"hash/maphash"
	"slices"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"
)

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

// Unescape reads the escape that s starts with, from its backslash. n is 0 if it is not JSON.
// Half a surrogate pair is returned as it is: it is valid JSON, and has no UTF-8 form.
func Unescape(s []byte) (r rune, n int) {
	if len(s) < 2 {
		return 0, 0
	}
	if i := bytes.IndexByte([]byte(`"n\t/rbf`), s[1]); i >= 0 {
		return rune("\"\n\\\t/\r\b\f"[i]), 2
	}
	if r = hexEscape(s); r < 0 {
		return 0, 0
	}
	if pair := utf16.DecodeRune(r, hexEscape(s[6:])); pair != unicode.ReplacementChar {
		return pair, 12
	}
	return r, 6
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

// jsonCopier copies valid JSON texts into the form that a JSON column gives back unchanged.
type jsonCopier struct {
	keys    []uint64 // hashes of the keys of the open objects
	objects []int    // where each open object's keys start
	name    []byte
}

var hashSeed = maphash.MakeSeed()

// append copies text without its white space, and quotes each number that would be rounded.
// It returns false for a repeated key or half a surrogate pair, which the column cannot hold.
func (c *jsonCopier) append(dst, text []byte) ([]byte, bool) {
	c.keys, c.objects = c.keys[:0], c.objects[:0]
	for len(text) > 0 {
		n := 1
		switch first := text[0]; {
		case first <= ' ':
			text = text[1:]
			continue
		case first == '"':
			if n = c.readString(text); n == 0 {
				return dst, false
			}
		case first == ':':
			c.keys = append(c.keys, maphash.Bytes(hashSeed, c.name))
		case first == '{':
			c.objects = append(c.objects, len(c.keys))
		case first == '}':
			if !c.closeObject() {
				return dst, false
			}
		case first == '-' || first-'0' < 10:
			n = len(text) - len(bytes.TrimLeft(text, "+-.0123456789Ee"))
			if !exactInJSON(text[:n]) {
				dst, text = AppendJSONString(dst, text[:n]), text[n:]
				continue
			}
		}
		dst, text = append(dst, text[:n]...), text[n:]
	}
	return dst, true
}

// readString decodes the string that text starts with into c.name, and returns its length as written.
func (c *jsonCopier) readString(text []byte) int {
	c.name = c.name[:0]
	for i := 1; ; {
		plain := PlainPrefix(text[i:])
		c.name = append(c.name, text[i:i+plain]...)
		if i += plain; text[i] == '"' {
			return i + 1
		}
		r, n := Unescape(text[i:])
		if n == 0 || utf16.IsSurrogate(r) {
			return 0
		}
		c.name, i = utf8.AppendRune(c.name, r), i+n
	}
}

func (c *jsonCopier) closeObject() (unique bool) {
	start := c.objects[len(c.objects)-1]
	keys := c.keys[start:]
	c.keys, c.objects = c.keys[:start], c.objects[:len(c.objects)-1]
	slices.Sort(keys)
	return len(slices.Compact(keys)) == len(keys)
}
