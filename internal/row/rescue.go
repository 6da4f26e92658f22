package row

import (
	"bytes"
	"encoding/binary"
	"hash/maphash"
	"iter"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// rescues are the values of one row that have no column to go to. A record can have millions, so
// each takes no more memory than it did there.
type rescues struct {
	// text has, for each value: its cause's place in causes, its path's size, its path, its JSON and a newline.
	text   []byte
	causes []Cause
	hashes []uint64 // of the paths
	key    []byte
}

// Rescue keeps a valid JSON text in _rescued, under a dotted path in valid UTF-8 such as
// items.2.price. A text that a JSON column would change is kept whole as a string.
func (b *Builder) Rescue(path, json []byte, why Cause) {
	b.grows = b.grows || why == NewField
	r := &b.rescues
	if b.MaxRow > 0 && len(r.text) > b.MaxRow {
		return // Commit will refuse the row
	}
	if !slices.Contains(r.causes, why) {
		r.causes = append(r.causes, why)
	}
	head := append(reserve(r.text, len(path)+len(json)+8), byte(slices.Index(r.causes, why)))
	head = append(appendVarint(head, uint64(len(path))), path...)
	text, ok := b.json.append(head, json)
	if !ok {
		text = AppendJSONString(head, json)
	}
	r.text = append(text, '\n')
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
		for rest := b.rescues.text; len(rest) > 0; {
			cause := b.rescues.causes[rest[0]]
			var path []byte
			if path, _, rest = cutRescue(rest); !yield(path, cause) {
				return
			}
		}
	}
}

func cutRescue(text []byte) (path, json, rest []byte) {
	size, width := binary.Uvarint(text[1:])
	path, text = text[1+width:][:size], text[1+width:][size:]
	end := bytes.IndexByte(text, '\n')
	return path, text[:end], text[end+1:]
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
func FieldOfPath(path string) string {
	if !strings.ContainsAny(path, ".#") {
		return path
	}
	return pathNumbers.ReplaceAllString(path, "$2")
}

// appendObject writes the value of _rescued, and stops short once dst is past limit. A JSON column
// keeps only the first of two equal keys, so a path that comes again is numbered: id, id#2, id#3.
func (r *rescues) appendObject(dst []byte, limit int) []byte {
	uses := r.repeatedPaths()
	dst = reserve(dst, len(r.text)+len(r.hashes)+1)
	separator := byte('{')
	for rest := r.text; len(rest) > 0 && len(dst) <= limit; separator = ',' {
		var path, json []byte
		if path, json, rest = cutRescue(rest); uses != nil {
			path = r.number(path, uses)
		}
		dst = append(append(AppendJSONString(append(dst, separator), path), ':'), json...)
	}
	return append(dst, '}')
}

// repeatedPaths sorts the paths' hashes, and returns a zero for each that comes more than once.
func (r *rescues) repeatedPaths() (uses map[uint64]int) {
	r.hashes = slices.Grow(r.hashes[:0], bytes.Count(r.text, []byte("\n")))
	for rest := r.text; len(rest) > 0; {
		var path []byte
		path, _, rest = cutRescue(rest)
		r.hashes = append(r.hashes, maphash.Bytes(hashSeed, path))
	}
	slices.Sort(r.hashes)
	for i, hash := range r.hashes[1:] {
		if hash == r.hashes[i] {
			if uses == nil {
				uses = make(map[uint64]int)
			}
			uses[hash] = 0
		}
	}
	return uses
}

// number returns the key for one more use of a path. It passes over any that is itself a path.
func (r *rescues) number(path []byte, uses map[uint64]int) []byte {
	hash := maphash.Bytes(hashSeed, path)
	if _, repeated := uses[hash]; !repeated {
		return path
	}
	for {
		if uses[hash]++; uses[hash] == 1 {
			return path
		}
		r.key = strconv.AppendInt(append(append(r.key[:0], path...), '#'), int64(uses[hash]), 10)
		if _, taken := slices.BinarySearch(r.hashes, maphash.Bytes(hashSeed, r.key)); !taken {
			return r.key
		}
	}
}
