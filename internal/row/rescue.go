package row

import (
	"hash/maphash"
	"iter"
	"regexp"
	"strconv"
)

// rescues are the values of one row that have no column to go to.
type rescues struct {
	text    []byte // each entry's path, then its JSON
	entries []rescue
	uses    map[uint64]int // of each path's hash
}

type rescue struct {
	path, json, end int // offsets in text
	cause           Cause
}

// Rescue keeps a valid JSON text in _rescued, under a dotted path in valid UTF-8 such as
// items.2.price. A text that a JSON column would change is kept whole as a string.
func (b *Builder) Rescue(path, json []byte, why Cause) {
	b.grows = b.grows || why == NewField
	r := &b.rescues
	if b.MaxRow > 0 && len(r.text) > b.MaxRow {
		return // Commit will refuse the row
	}
	start := len(r.text)
	r.text = append(r.text, path...)
	text, ok := b.json.append(r.text, json)
	if !ok {
		text = AppendJSONString(r.text, json)
	}
	r.text = text
	r.entries = append(r.entries, rescue{start, start + len(path), len(text), why})
}

// RescueValue is Rescue for a scalar.
func (b *Builder) RescueValue(path []byte, v Value, why Cause) {
	b.scratch = v.AppendJSON(b.scratch[:0])
	b.Rescue(path, b.scratch, why)
}

// Rescues yields the path and cause of each value rescued from the latest row. They stay valid
// after Commit, until the next Start.
func (b *Builder) Rescues() iter.Seq2[[]byte, Cause] {
	return func(yield func([]byte, Cause) bool) {
		for _, e := range b.rescues.entries {
			if !yield(b.rescues.text[e.path:e.json], e.cause) {
				return
			}
		}
	}
}

// FirstRescue returns the first of Rescues. The cause is empty for a clean row.
func (b *Builder) FirstRescue() (path []byte, why Cause) {
	for path, why := range b.Rescues() {
		return path, why
	}
	return nil, ""
}

var pathNumbers = regexp.MustCompile(`(\.\d+)+(\.)|#\d+$`)

// FieldOfPath returns a path of _rescued without its list indexes and its number, so that
// items.0.price and items.7.price#2 are both items.price.
func FieldOfPath(path string) string { return pathNumbers.ReplaceAllString(path, "$2") }

func (r *rescues) truncate(n int) {
	if n < len(r.entries) {
		r.text, r.entries = r.text[:r.entries[n].path], r.entries[:n]
	}
}

// appendObject writes the value of _rescued. A JSON column keeps only the first of two equal
// keys, so a path that comes again is numbered: id, id#2, id#3.
func (r *rescues) appendObject(dst []byte) []byte {
	if r.uses == nil || len(r.uses) > 1024 {
		r.uses = make(map[uint64]int)
	}
	clear(r.uses)
	separator := byte('{')
	for _, e := range r.entries {
		dst = append(dst, separator)
		separator = ','
		key := len(dst)
		dst = AppendJSONString(dst, r.text[e.path:e.json])
		for len(r.entries) > 1 {
			hash := maphash.Bytes(hashSeed, dst[key:])
			if r.uses[hash]++; r.uses[hash] == 1 {
				break
			}
			dst = append(strconv.AppendInt(append(dst[:len(dst)-1], '#'), int64(r.uses[hash]), 10), '"')
		}
		dst = append(append(dst, ':'), r.text[e.json:e.end]...)
	}
	return append(dst, '}')
}
