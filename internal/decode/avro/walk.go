package avro

import (
	"encoding/binary"
	"math/bits"
	"slices"

	"github.com/bqferry/bqferry/internal/decode"
)

// A walk is a flat list of moves that passes over a value, and notes some of its parts on the way. It takes a third of
// the time of input.skip, which follows the schema's nodes.
type walk []move

// move passes over one value, or notes a position.
type move struct {
	kind moveKind
	// slot is the index of the decode.Picked that the move sets.
	slot int32
	// n is a size, or a number of symbols.
	n int32
	// optional is how many moves, from this one on, are of a union's branch that is not null. If there are any,
	// this move starts with the union's index, and nullIndex is that of null as it is encoded.
	optional  int32
	nullIndex byte
	node      *node
	// item is the walk of an array's or a map's items.
	item walk
}

type moveKind uint8

const (
	passSized moveKind = iota // a length, and that many bytes
	passVarint
	passFixed
	passBoolean
	passEnum
	passItems
	passNode // anything, by input.skip
	pickInt
	pickText
	pickSymbol
	// notePosition sets Int, and pickRecord takes the bytes from that position on.
	notePosition
	pickRecord
	passNothing
)

// walkBuilder makes a walk. Named types can be shared and recursive, so it spells out only so many records.
type walkBuilder struct {
	moves   walk
	records int
}

const maxWalkRecords = 64

// pass adds the moves that pass over a value.
func (b *walkBuilder) pass(n *node) {
	m := move{kind: passNode, node: n}
	switch {
	case n.zeroWidth:
		return
	case n.kind == kindRecord && b.records < maxWalkRecords:
		b.records++
		for _, f := range n.fields {
			b.pass(f.node)
		}
		return
	case isOptional(n):
		b.optional(n, b.pass)
		return
	case n.item != nil && !n.item.zeroWidth:
		items := walkBuilder{records: b.records}
		items.pass(n.item)
		m.kind, m.item, b.records = passItems, items.moves, items.records
	default:
		m.kind, m.n = scalarMove(n)
	}
	b.moves = append(b.moves, m)
}

func scalarMove(n *node) (_ moveKind, size int32) {
	switch n.kind {
	case kindLong, kindDate, kindTime, kindTimestamp, kindLocalTimestamp:
		return passVarint, 0
	case kindString, kindBytes, kindDecimal:
		if n.size < 0 {
			return passSized, 0
		}
	case kindDouble:
		return passFixed, 8
	case kindFloat:
		return passFixed, 4
	case kindBoolean:
		return passBoolean, 0
	case kindEnum:
		return passEnum, int32(len(n.symbols))
	default:
	}
	return passNode, 0
}

func isOptional(n *node) bool {
	return n.kind == kindUnion && len(n.fields) == 2 && n.only != nil && n.only.kind != kindNull
}

// optional calls add for a value, or for the branch of an optional one that is not null.
func (b *walkBuilder) optional(n *node, add func(*node)) {
	if !isOptional(n) {
		add(n)
		return
	}
	at := len(b.moves)
	add(n.only)
	if len(b.moves) == at || b.moves[at].optional > 0 { // a move has room for one index
		b.moves = slices.Insert(b.moves, at, move{kind: passNothing})
	}
	b.moves[at].optional = int32(len(b.moves) - at)
	if n.fields[1].kind == kindNull {
		b.moves[at].nullIndex = 2
	}
}

// lost is the position after a value that is malformed.
const lost = -1

// walk makes some moves from a position in the message, and returns the position after them, or lost.
func (in *input) walk(moves walk, pos int, picked []decode.Picked) int {
	for {
		var made int
		pos, made = quickMoves(moves, in.data, pos, picked)
		switch {
		case uint(pos) > uint(len(in.data)):
			return lost
		case made >= len(moves):
			return pos
		}
		pos, moves = in.slowMove(&moves[made], pos, picked), moves[made+1:]
	}
}

// quickMoves makes moves until one needs slowMove, and returns its index. If that move is optional, its union's
// index has been read. This function calls no other, which keeps its variables in registers.
func quickMoves(moves walk, data []byte, pos int, picked []decode.Picked) (_, made int) {
	for i := 0; uint(i) < uint(len(moves)); i++ {
		m := &moves[i]
		if m.optional > 0 {
			// An index that is not written in the usual one byte loses the walk too.
			if uint(pos) >= uint(len(data)) || data[pos]&^2 != 0 {
				return lost, 0
			}
			pos++
			if data[pos-1] == m.nullIndex {
				i += int(m.optional) - 1
				continue
			}
		}
		if uint(pos) >= uint(len(data)) {
			return pos, i
		}
		switch first := data[pos]; m.kind {
		case passSized:
			if first&0x81 != 0 { // its length is not from 0 to 63
				return pos, i
			}
			pos += 1 + int(first/2)
		case passVarint:
			if pos+8 >= len(data) {
				return pos, i
			}
			lastBytes := ^binary.LittleEndian.Uint64(data[pos:pos+8:pos+8]) & 0x8080808080808080
			if lastBytes == 0 && data[pos+8] >= 0x80 {
				return pos, i
			}
			pos += 1 + bits.TrailingZeros64(lastBytes)>>3
		case passFixed:
			pos += int(m.n)
		case passBoolean:
			if first > 1 {
				return pos, i
			}
			pos++
		case passEnum:
			if first&0x81 != 0 || int32(first/2) >= m.n {
				return pos, i
			}
			pos++
		case pickInt:
			if pos+8 > len(data) {
				return pos, i
			}
			n, size := shortLong(binary.LittleEndian.Uint64(data[pos : pos+8 : pos+8]))
			if size > 8 {
				return pos, i
			}
			v := &picked[m.slot]
			v.Kind, v.Int, pos = decode.PickedInt, n, pos+size
		case pickText:
			end := pos + 1 + int(first/2)
			if first&0x81 != 0 || end > len(data) {
				return pos, i
			}
			v := &picked[m.slot]
			v.Kind, v.Bytes, pos = decode.PickedText, data[pos+1:end], end
		case notePosition:
			picked[m.slot].Int = int64(pos)
		case pickRecord:
			v := &picked[m.slot]
			v.Kind, v.Bytes = decode.PickedRecord, data[v.Int:pos]
		default:
			return pos, i
		}
	}
	return pos, len(moves)
}

func (in *input) slowMove(m *move, pos int, picked []decode.Picked) int {
	in.pos = pos
	switch m.kind {
	case passNothing:
	case notePosition:
		picked[m.slot].Int = int64(pos)
	case pickRecord:
		v := &picked[m.slot]
		v.Kind, v.Bytes = decode.PickedRecord, in.data[v.Int:pos]
	case pickInt:
		v := &picked[m.slot]
		v.Kind, v.Int = decode.PickedInt, in.long()
	case pickText, pickSymbol:
		v := &picked[m.slot]
		v.Kind, v.Bytes = decode.PickedText, in.scalar(m.node).Bytes
	case passItems:
		for count := in.block(m.node.item); count > 0; count = in.block(m.node.item) {
			for pos = in.pos; count > 0 && pos != lost; count-- {
				pos = in.walk(m.item, pos, nil)
			}
			if pos == lost {
				return lost
			}
			in.pos = pos
		}
	default:
		in.skip(m.node, 0)
	}
	if in.Fault != nil {
		return lost
	}
	return in.pos
}
