package debezium

import "github.com/bqferry/bqferry/internal/decode"

// envelope is what Debezium's envelope has, besides its source.
type envelope struct {
	op            []byte
	before, after image
}

// image is a row within an envelope. Its decoder is nil if there is none.
type image struct {
	decoder decode.Splitter
	body    []byte
}

// The indexes in envelopePaths. The source's parts follow them.
const pickedOp, pickedBefore, pickedAfter, pickedSource = 0, 1, 2, 3

var envelopePaths = func() [][]string {
	paths := [][]string{pickedOp: {"op"}, pickedBefore: {"before"}, pickedAfter: {"after"}}
	for _, name := range sourcePartNames[unused+1:] {
		paths = append(paths, []string{"source", name})
	}
	return paths
}()

// openEnvelope reads a record, which may be nil, into r.envelope and r.source. If it is no envelope, its fields are
// left in r.outer.
func (r *Reader) openEnvelope(record decode.Splitter, body []byte) (isEnvelope bool, err error) {
	r.outer, r.wasPicked = r.outer[:0], false
	if record == nil {
		return false, nil
	}
	if picked := r.envelopes.Pick(record, body); picked != nil && hasOpAndRow(picked) {
		r.takePicked(picked)
		return true, nil
	}
	if r.outer, err = record.Split(r.outer, body); err != nil {
		return false, err
	}
	fields, found := findEnvelope(record, r.outer)
	if !found {
		return false, nil
	}
	e := &r.envelope
	op, _ := record.Value(fields.op)
	r.op = append(r.op[:0], op.Bytes...) // the next Value may overwrite it
	e.op = r.op
	e.before.decoder, e.before.body = recordOf(record, fields.before)
	e.after.decoder, e.after.body = recordOf(record, fields.after)
	return true, r.readSource(recordOf(record, fields.source))
}

func hasOpAndRow(picked []decode.Picked) bool {
	return picked[pickedOp].Kind == decode.PickedText &&
		(picked[pickedAfter].Kind == decode.PickedRecord || picked[pickedBefore].Kind == decode.PickedRecord)
}

func (r *Reader) takePicked(picked []decode.Picked) {
	r.envelope.op, r.wasPicked = picked[pickedOp].Bytes, true
	r.envelope.before.set(&picked[pickedBefore])
	r.envelope.after.set(&picked[pickedAfter])
	r.takeSource(picked)
}

func (r *Reader) takeSource(picked []decode.Picked) {
	for i := range picked[pickedSource:] {
		part := unused + 1 + sourcePart(i)
		switch v := &picked[pickedSource+i]; v.Kind {
		case decode.PickedInt:
			r.source.setInt(part, v.Int)
		case decode.PickedText:
			r.source.setText(part, v.Bytes)
		default:
		}
	}
}

func (i *image) set(picked *decode.Picked) {
	i.decoder = nil
	if picked.Kind == decode.PickedRecord {
		i.decoder, i.body = picked.Record, picked.Bytes
	}
}

// envelopeFields are those of an envelope that has been split. All but op may be nil.
type envelopeFields struct{ op, before, after, source *decode.Field }

// findEnvelope reports whether a record is an envelope. A flattened row may have columns of the same names,
// but none of them is a record.
func findEnvelope(record decode.Splitter, fields []decode.Field) (e envelopeFields, found bool) {
	for i := range fields {
		switch f := &fields[i]; string(f.Name) {
		case "op":
			e.op = f
		case "before":
			e.before = f
		case "after":
			e.after = f
		case "source":
			e.source = f
		}
	}
	if e.op == nil {
		return e, false
	}
	for _, f := range [...]*decode.Field{e.source, e.after, e.before} {
		if inner, _ := recordOf(record, f); inner != nil {
			return e, true
		}
	}
	return e, false
}

func recordOf(record decode.Splitter, f *decode.Field) (decode.Splitter, []byte) {
	if f == nil {
		return nil, nil
	}
	return record.Record(f)
}

func (r *Reader) readSource(source decode.Splitter, body []byte) (err error) {
	if source == nil {
		return nil
	}
	r.inner, err = source.Split(r.inner[:0], body)
	for i := 0; i < len(r.inner) && err == nil; i++ {
		if part := sourcePartNamed(r.inner[i].Name); part != unused {
			if v, ok := source.Value(&r.inner[i]); ok {
				r.source.set(part, v)
			}
		}
	}
	return err
}
