package avro

import (
	"slices"
	"strings"

	"github.com/bqferry/bqferry/internal/decode"
	"github.com/bqferry/bqferry/internal/row"
)

// picker is the decode.Picker of one record type.
type picker struct {
	input
	moves  walk
	whole  bool
	picked []decode.Picked
	// records has, for each path that leads to a record, the moves that pass over it.
	records []struct{ from, to int }
}

// wanted is what is left of a path, with the index of its result.
type wanted struct {
	path []string
	slot int32
}

// pickerBuilder makes a picker's walk.
type pickerBuilder struct {
	walkBuilder
	picked []decode.Picked
	// needed is how many moves it takes to reach the last value.
	needed int
	// refused is set by a path that a picker does not read.
	refused bool
}

// NewPicker implements decode.Pickable.
func (d *decoder) NewPicker(paths [][]string, whole bool) decode.Picker {
	b := pickerBuilder{picked: make([]decode.Picked, len(paths))}
	var all []wanted
	for slot, path := range paths {
		all = append(all, wanted{path, int32(slot)})
	}
	b.fields(d.record, all)
	if b.refused {
		return nil
	}
	if !whole {
		b.moves = b.moves[:b.needed]
	}
	p := &picker{moves: b.moves, whole: whole, picked: b.picked, records: make([]struct{ from, to int }, len(paths))}
	for i, m := range p.moves {
		switch m.kind {
		case notePosition:
			p.records[m.slot].from = i + 1
		case pickRecord:
			p.records[m.slot].to = i
		default:
		}
	}
	return p
}

func (b *pickerBuilder) fields(record *node, paths []wanted) {
	for i, f := range record.fields {
		var inside []wanted
		for _, w := range paths {
			if strings.EqualFold(w.path[0], f.name) {
				repeated := slices.ContainsFunc(record.fields[:i], func(earlier field) bool { return earlier.name == f.name })
				b.refused = b.refused || w.path[0] != f.name || repeated
				inside = append(inside, wanted{w.path[1:], w.slot})
			}
		}
		if inside == nil {
			b.pass(f.node)
		} else {
			b.optional(f.node, func(n *node) { b.value(n, inside) })
		}
	}
}

func (b *pickerBuilder) value(n *node, paths []wanted) {
	m := move{slot: paths[0].slot, node: n}
	switch isEnd := len(paths[0].path) == 0; {
	case n.logical != nil, !isEnd && n.kind != kindRecord:
		b.refused = true
	case !isEnd:
		b.fields(n, paths)
		return
	case n.kind == kindRecord:
		b.moves = append(b.moves, move{kind: notePosition, slot: m.slot})
		b.pass(n)
		m.kind, b.picked[m.slot].Record = pickRecord, newDecoder(n)
	case n.kind == kindLong:
		m.kind = pickInt
	case n.kind == kindString:
		m.kind = pickText
	case n.kind == kindEnum:
		m.kind = pickSymbol
	default:
		b.refused = true
	}
	b.moves = append(b.moves, m)
	b.needed = len(b.moves)
}

func (p *picker) Pick(record []byte) []decode.Picked {
	p.start(record)
	return p.walkToEnd(p.moves, 0)
}

// PickInto implements decode.RowPicker.
func (p *picker) PickInto(b *row.Builder, path int, record []byte) []decode.Picked {
	p.start(record)
	found, moves := &p.picked[path], p.records[path]
	found.Int = lost // and so it stays if the record is null
	if p.walk(p.moves[:moves.from], 0, p.picked) == lost || found.Int == lost {
		return nil
	}
	d := found.Record.(*decoder)
	d.reset(b, record[found.Int:])
	d.fields(d.plans.For(b))
	d.data = nil
	if d.Fault != nil {
		return nil
	}
	return p.walkToEnd(p.moves[moves.to:], int(found.Int)+d.pos)
}

func (p *picker) start(record []byte) {
	for i := range p.picked {
		p.picked[i].Kind = decode.PickedNothing
	}
	p.reset(nil, record)
}

func (p *picker) walkToEnd(moves walk, pos int) []decode.Picked {
	if end := p.walk(moves, pos, p.picked); end == lost || p.whole && end != len(p.data) {
		return nil
	}
	return p.picked
}

func (p *picker) Release() {
	p.data = nil
	for i := range p.picked {
		p.picked[i].Bytes = nil
	}
}
