package debezium

import (
	"context"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/bqferry/bqferry/internal/decode"
	"github.com/bqferry/bqferry/internal/row"
)

// Open is Read for a caller that does nothing with the change before it has called Row.Decode. Only Row and Body
// are sure to be set until then, and that call may give any of Read's errors. In return, an envelope's row is not
// passed over first, to get to the fields that follow it.
func (r *Reader) Open(ctx context.Context, message *kgo.Record) (*Change, error) {
	record, body, err := r.resolve(ctx, message)
	if err != nil {
		return nil, err
	}
	c := &r.change
	if o := r.onePass; o != nil && o.envelope == record {
		o.ctx, o.message, c.Row, c.Body = ctx, message, o, body
		return c, nil
	}
	if err := r.read(ctx, message, record, body); err != nil {
		return nil, err
	}
	if picker, ok := r.envelopes.Last().(decode.RowPicker); ok && r.wasPicked && len(r.keys.primaryKey) == 0 {
		if after := r.envelope.after.decoder; after != nil {
			r.onePass = &onePass{Decoder: after, reader: r, envelope: record, picker: picker}
		}
	}
	return c, nil
}

// onePass is the decoder of the envelopes of one schema. It writes an envelope's row, and sets the reader's change.
type onePass struct {
	// Decoder is that of the rows, and gives their name.
	decode.Decoder
	reader   *Reader
	envelope decode.Splitter
	picker   decode.RowPicker

	ctx     context.Context //nolint:containedctx // it is Open's, whose work Decode finishes
	message *kgo.Record
}

func (o *onePass) Decode(b *row.Builder, body []byte) error {
	r, c := o.reader, &o.reader.change
	if picked := o.picker.PickInto(b, pickedAfter, body); picked != nil && isWholeNewRow(picked) {
		c.reset()
		r.source.reset()
		r.takeSource(picked)
		c.Op = picked[pickedOp].Bytes[0]
		var err error
		if c.Key, err = r.keys.Append(o.ctx, c.Key, o.message); err != nil {
			return err
		}
		c.KeyFields = r.keys.names
		r.finish(o.message)
		return nil
	}
	b.Restart()
	if err := r.read(o.ctx, o.message, o.envelope, body); err != nil {
		return err
	}
	if c.Row == nil {
		b.Waive()
		return nil
	}
	return c.Row.Decode(b, c.Body)
}

// isWholeNewRow reports whether the change's row is just what its envelope has in `after`.
func isWholeNewRow(picked []decode.Picked) bool {
	op, after := &picked[pickedOp], &picked[pickedAfter]
	return op.Kind == decode.PickedText && len(op.Bytes) == 1 &&
		(op.Bytes[0] == Create || op.Bytes[0] == Update || op.Bytes[0] == Snapshot) &&
		!mayHavePlaceholder(after.Record, after.Bytes)
}
