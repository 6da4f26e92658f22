package avro

import (
	"encoding/binary"
	"slices"

	"github.com/bqferry/bqferry/internal/decode"
	"github.com/bqferry/bqferry/internal/decode/typed"
	"github.com/bqferry/bqferry/internal/row"
)

// Reader holds one goroutine's decoders for a schema. A schema that is a union of records, as on a
// topic with several types of event, has one for each.
type Reader struct {
	root     *node
	decoders []*decoder
}

// NewReader returns a Reader of s.
func (s *Schema) NewReader() *Reader {
	return &Reader{s.root, make([]*decoder, max(1, len(s.root.fields)))}
}

// Resolve returns the decoder for a message's body, and the part of the body to pass to it. Its error is a
// *row.Dead.
func (r *Reader) Resolve(body []byte) (decode.Decoder, []byte, error) {
	record, branch := r.root, int64(0)
	if record.kind == kindUnion {
		var n int
		branch, n = binary.Varint(body)
		if n <= 0 || uint64(branch) >= uint64(len(record.fields)) {
			return nil, nil, typed.Undecodable(errIndex.Detail)
		}
		record, body = record.fields[branch].node, body[n:]
	}
	if record.kind != kindRecord {
		detail := "the message's Avro type is " + record.name + ", and a row needs a record"
		return nil, nil, &row.Dead{Cause: row.NotObject, Detail: detail}
	}
	if r.decoders[branch] == nil {
		r.decoders[branch] = newDecoder(record)
	}
	return r.decoders[branch], body, nil
}

// decoder is the decode.Decoder of one record type.
type decoder struct {
	input
	splitter
	record *node
	plans  typed.Plans[[]step]
	// declared has the latest Shapes to which Infer has added the schema's columns. A routed stream has many at once.
	declared []*row.Shape
	// scalarLists is true if a field of the record may be a list of anything but records.
	scalarLists bool
}

// HasScalarLists reports whether d reads Avro's binary encoding, and if so whether a top-level field of its records
// may be a list of anything but records.
func HasScalarLists(d decode.Decoder) (has, isAvro bool) {
	record, isAvro := d.(*decoder)
	return isAvro && record.scalarLists, isAvro
}

func mayBeScalarList(f field) bool {
	return f.kind == kindArray && f.item.kind != kindRecord ||
		f.kind == kindUnion && slices.ContainsFunc(f.fields, mayBeScalarList)
}

const maxDeclared = 100

func newDecoder(record *node) *decoder {
	plans := typed.Plans[[]step]{
		Columns: column(new(typed.Mapper[*node]), record).Fields,
		Compile: func(table *row.Schema) []step { return compileFields(record.fields, table, typed.Path{}) },
	}
	return &decoder{record: record, plans: plans, scalarLists: slices.ContainsFunc(record.fields, mayBeScalarList)}
}

func (d *decoder) Name() string { return d.record.name }

func (d *decoder) Infer(shape *row.Shape, record []byte) {
	if !slices.Contains(d.declared, shape) {
		// The columns come from the schema. The record is read to check that it really has that schema.
		d.reset(nil, record)
		d.render(d.record, 0)
		d.finish()
		if d.Malformed() {
			return
		}
		shape.DeclareInspected(d.plans.Columns)
		d.declared = append(d.declared[max(len(d.declared)-maxDeclared, 0):], shape)
	}
	d.inferLargeIntegers(shape, record)
}

// inferLargeIntegers shows a shape the top-level integers whose digits a column may have to reserve.
func (d *decoder) inferLargeIntegers(shape *row.Shape, record []byte) {
	d.reset(nil, record)
	for _, f := range d.record.fields {
		n := f.node
		if n.kind == kindUnion {
			i, ok := d.index(len(n.fields))
			if !ok {
				break
			}
			n = n.fields[i].node
		}
		if n.kind != kindLong {
			d.skip(n, 0)
			continue
		}
		if value := d.long(); d.Fault == nil && (value >= row.LargeInteger || value <= -row.LargeInteger) {
			shape.Field([]byte(f.name)).Value(row.Int(value))
		}
	}
	d.data = nil
}

func (d *decoder) Decode(b *row.Builder, record []byte) error {
	d.reset(b, record)
	d.fields(d.plans.For(b))
	d.finish()
	d.data = nil // a record is part of a much larger buffer, which an idle decoder must not keep alive
	return d.Err()
}

// fields writes each field of a record to its column, or rescues it.
func (d *decoder) fields(steps []step) {
	for len(steps) > 0 {
		d.pos, steps = writeQuick(d.Builder, d.data, d.pos, steps)
		if len(steps) == 0 {
			return
		}
		s, start := &steps[0], d.pos
		if misfit := d.value(s); misfit != "" && d.Fault == nil {
			d.pos = start
			d.render(s.node, s.path.Depth)
			d.RescueJSON(s.path, misfit)
		}
		steps = steps[1:]
	}
}

// value reads one value and writes it as the step says. If the value does not fit, it writes nothing and
// returns the cause. It may have read only part of the value by then, so the caller must rewind.
func (d *decoder) value(s *step) row.Cause {
	if s.op == opUnion { // Avro forbids a union directly inside a union, so once is enough
		i, ok := d.index(len(s.steps))
		if !ok {
			return ""
		}
		s = &s.steps[i]
	}
	switch s.op {
	case opNull:
		d.Null(s.column)
		return ""
	case opString:
		return typed.Misfit(d.PutText(s.column, d.take(d.long())))
	case opLong:
		return typed.Misfit(d.PutInt(s.column, d.long()))
	case opDouble:
		return typed.Misfit(d.PutFloat(s.column, d.double()))
	case opBoolean:
		return typed.Misfit(d.PutBool(s.column, d.boolean()))
	case opScalar:
		return d.PutScalar(s.column, d.scalar(s.node))
	case opLogical:
		return d.PutScalar(s.column, d.logicalValue(s.node))
	case opJSON:
		d.render(s.node, s.path.Depth)
		return d.PutJSON(s.column)
	case opRecord:
		return d.nested(s)
	case opList:
		return d.list(s)
	case opEntry:
		return d.entry(s)
	case opDrop:
		d.skip(s.node, s.path.Depth)
		return ""
	case opNoColumn:
		return row.NewField
	default:
		return row.TypeMismatch
	}
}

// entry writes one entry of a map, under the rules for its key.
func (d *decoder) entry(s *step) row.Cause {
	start := d.pos
	column := s.column.Entry(d.take(d.long()))
	d.pos = start
	if column == nil {
		d.skip(s.node, s.path.Depth)
		return ""
	}
	if s.entries[column] == nil {
		compiled := compileValue(s.node, column, s.path)
		s.entries[column] = &compiled
	}
	return d.value(s.entries[column])
}

func (d *decoder) nested(s *step) row.Cause {
	if s.column.Mode != row.Repeated && d.Has(s.column) || !d.Spend(len(s.steps)) {
		return row.TypeMismatch
	}
	mark := d.Begin(s.column)
	d.fields(s.steps)
	if !d.End(s.column, mark) {
		return row.MissingRequired
	}
	return ""
}

func (d *decoder) list(s *step) (misfit row.Cause) {
	if d.Has(s.column) { // already filled by a field whose name differs only in case
		return row.TypeMismatch
	}
	mark := d.OpenList()
	for count := d.block(s.node.item); count > 0; count = d.block(s.node.item) {
		for ; count > 0 && d.NextElement(); count-- {
			misfit = d.value(&s.steps[0])
			if misfit != "" {
				return d.CloseList(s.column, mark, misfit)
			}
		}
	}
	return d.CloseList(s.column, mark, "")
}
