// Package debezium reads Debezium's messages as changes to the rows of a source's table: the envelope, and the
// flattened form that ExtractNewRecordState makes of it, in any format.
//
// A Change depends on its message alone, never on the messages before it. So every replica, every replay and every
// retry of a dead letter gives a message the same key and the same position.
package debezium

import (
	"context"
	"errors"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/bqferry/bqferry/internal/decode"
	"github.com/bqferry/bqferry/internal/decode/connect"
	"github.com/bqferry/bqferry/internal/row"
)

// The operations.
const (
	Create   = 'c'
	Update   = 'u'
	Delete   = 'd'
	Snapshot = 'r'
	Truncate = 't'
	// logMessage is not a change: it is text that an application wrote to PostgreSQL's log.
	logMessage = 'm'
)

// Change is what one message says of the source's table. Its slices are valid until the next message is read.
type Change struct {
	// Op is 0 for a tombstone, and for a flattened row that does not say.
	Op      byte
	Deleted bool
	// Row reads Body: the row after the change, or for a delete the row before it. It is nil if there is none.
	Row  decode.Decoder
	Body []byte
	// Unchanged names the fields whose values the source did not send, because they are as they were. Body lacks
	// them.
	Unchanged [][]byte

	// Key identifies the row, in the form that KeyReader gives. It is empty for a truncate, and if the table has no
	// key. A change of key has the other key too: OldKey on the new row, and NewKey on the delete of the old one.
	Key, OldKey, NewKey []byte
	// KeyFields names the fields of Key. It is empty if the key is a bare value.
	KeyFields [][]byte
	// Position is text that sorts in the order of the source's log, or empty if the message has none.
	Position []byte
	// Micros is when the source made the change, from the epoch, or 0 if the message does not say.
	Micros int64
}

// reset keeps the buffers. Assigning a new Change would take several times as long.
func (c *Change) reset() {
	c.Op, c.Deleted, c.Row, c.Body, c.KeyFields, c.Micros = 0, false, nil, nil, nil, 0
	c.Unchanged, c.Position = c.Unchanged[:0], c.Position[:0]
	c.Key, c.OldKey, c.NewKey = c.Key[:0], c.OldKey[:0], c.NewKey[:0]
}

// Reader reads the messages of one stream. It is not safe for concurrent use.
type Reader struct {
	values decode.Resolver
	keys   *KeyReader
	// json reads the messages that have a JSON Schema.
	json decode.ConnectJSON

	change    Change
	source    source
	envelope  envelope
	envelopes decode.Pickers
	// wasPicked is true if the latest message was an envelope that a picker read.
	wasPicked bool
	// onePass is for the latest schema that Open has found it can read so, or nil.
	onePass *onePass
	// outer has the fields of the message, and inner those of one record within it.
	outer, inner []decode.Field
	op, body     []byte
	placeholders placeholderFinder
}

// NewReader returns a Reader. primaryKey names the fields that identify a row. If it is empty, the message's key
// does.
func NewReader(format decode.Format, primaryKey []string) *Reader {
	return &Reader{
		values: withConnect(format).NewResolver(), keys: NewKeyReader(format, primaryKey),
		envelopes: decode.Pickers{Paths: envelopePaths, Whole: true},
	}
}

// withConnect returns a format that reads JSON both with and without its schema.
func withConnect(format decode.Format) decode.Format {
	if _, plain := format.(decode.PlainJSON); plain {
		return connect.Format{}
	}
	return format
}

// Read returns the change that a message stands for. Its error is decode.ErrBlank for a message that is no change,
// such as a heartbeat, and otherwise as that of decode.Resolver.
func (r *Reader) Read(ctx context.Context, message *kgo.Record) (*Change, error) {
	record, body, err := r.resolve(ctx, message)
	if err == nil {
		err = r.read(ctx, message, record, body)
	}
	if err != nil {
		return nil, err
	}
	return &r.change, nil
}

// read sets the change from a message that has been resolved.
func (r *Reader) read(ctx context.Context, message *kgo.Record, record decode.Splitter, body []byte) error {
	c := &r.change
	c.reset()
	r.source.reset()
	isEnvelope, err := r.openEnvelope(record, body)
	switch {
	case err != nil:
	case record == nil && message.Key == nil, record != nil && !isEnvelope && isNotice(message, r.outer):
		err = decode.ErrBlank
	case record == nil:
		c.Deleted = true
		err = r.readFlattened(ctx, message, nil, nil)
	case isEnvelope:
		err = r.readEnvelope(ctx, message)
	default:
		err = r.readFlattened(ctx, message, record, body)
	}
	if err == nil {
		r.finish(message)
	}
	return err
}

// finish sets what is left of the change once its operation, its key and r.source are known.
func (r *Reader) finish(message *kgo.Record) {
	if len(message.Headers) > 0 {
		r.readOtherKeys(message)
	}
	c := &r.change
	c.Position, c.Micros = r.source.appendPosition(c.Position, c.Op), r.source.micros()
}

// Release lets go of the latest message, which is part of a much larger buffer.
func (r *Reader) Release() {
	r.change, r.envelope, r.outer, r.inner, r.onePass = Change{}, envelope{}, nil, nil, nil
	r.keys.fields, r.keys.names, r.keys.picker, r.keys.pickerOf = nil, nil, nil, nil
	r.envelopes.Release()
}

// resolve returns the record of a message's value. For a tombstone, the decoder is nil.
func (r *Reader) resolve(ctx context.Context, message *kgo.Record) (decode.Splitter, []byte, error) {
	if message.Value == nil {
		return nil, nil, nil
	}
	d, body, err := r.values.Resolve(ctx, message.Topic, message.Value, Header(message, decode.SchemaIDHeader))
	if errors.Is(err, connect.ErrNull) {
		return nil, nil, nil
	}
	if err != nil {
		return nil, nil, err
	}
	record, ok := d.(decode.Splitter)
	if !ok {
		record = &r.json
	}
	return record, body, nil
}

// Header returns the value of a message's last header of a name, or nil.
func Header(message *kgo.Record, name string) []byte {
	for i := len(message.Headers) - 1; i >= 0; i-- {
		if message.Headers[i].Key == name {
			return message.Headers[i].Value
		}
	}
	return nil
}

var (
	errOp = &row.Dead{
		Cause: row.Undecodable, Field: "op", Detail: "it is not one of Debezium's operations c, r, u, d and t",
	}
	errNoRow = &row.Dead{
		Cause: row.MissingRequired, Field: "after",
		Detail: "the change has no record here; for MongoDB, flatten it with Debezium's ExtractNewDocumentState",
	}
)

func (r *Reader) setOp(op []byte) error {
	if len(op) != 1 {
		return errOp
	}
	r.change.Op = op[0]
	switch op[0] {
	case Create, Update, Snapshot, Truncate:
		return nil
	case Delete:
		r.change.Deleted = true
		return nil
	case logMessage:
		return decode.ErrBlank
	default:
		return errOp
	}
}

func (r *Reader) readEnvelope(ctx context.Context, message *kgo.Record) error {
	c, e := &r.change, &r.envelope
	if err := r.setOp(e.op); err != nil || c.Op == Truncate {
		return err
	}
	values, body := e.after.decoder, e.after.body
	if c.Deleted {
		values, body = e.before.decoder, e.before.body
	}
	if values == nil && !c.Deleted {
		return errNoRow
	}
	r.inner = r.inner[:0]
	if values != nil {
		if err := r.readRow(values, body); err != nil {
			return err
		}
	}
	if err := r.readKey(ctx, message, values, r.inner); err != nil {
		return err
	}
	if c.Op == Update && len(r.keys.primaryKey) > 0 {
		return r.readKeyBefore(e.before.decoder, e.before.body)
	}
	return nil
}

// readRow takes an envelope's row. It leaves its fields in r.inner, unless nothing needs them.
func (r *Reader) readRow(values decode.Splitter, body []byte) (err error) {
	r.change.Row, r.change.Body = values, body
	if len(r.keys.primaryKey) == 0 && !mayHavePlaceholder(values, body) {
		return nil
	}
	r.inner, err = values.Split(r.inner, body)
	if err == nil {
		r.setRow(values, body, r.inner)
	}
	return err
}

// setRow takes a row without its placeholders, and without the fields that are already marked to be omitted.
func (r *Reader) setRow(values decode.Splitter, body []byte, fields []decode.Field) {
	c, omits := &r.change, false
	c.Row, c.Body = values, body
	for i := range fields {
		f := &fields[i]
		if !f.Omit && r.placeholders.is(values, f) {
			f.Omit = true
			if !c.Deleted {
				c.Unchanged = append(c.Unchanged, f.Name)
			}
		}
		omits = omits || f.Omit
	}
	if omits {
		c.Row, r.body = values.Without(r.body[:0], body, fields)
		c.Body = r.body
	}
}

// readKey sets the change's key. values and fields are its row, if it has one.
func (r *Reader) readKey(
	ctx context.Context, message *kgo.Record, values decode.Splitter, fields []decode.Field,
) (err error) {
	c := &r.change
	c.KeyFields = r.keys.primaryKey
	if len(r.keys.primaryKey) > 0 && values != nil {
		if c.Key, err = r.keys.appendFields(c.Key, values, fields); err == nil {
			return nil
		}
	}
	c.Key, err = r.keys.Append(ctx, c.Key[:0], message)
	if len(c.KeyFields) == 0 {
		c.KeyFields = r.keys.names
	}
	return err
}

// readKeyBefore notices an update of the fields that `primary_key` names. Debezium does not know them for a key,
// so it sends no delete of the old one.
func (r *Reader) readKeyBefore(before decode.Splitter, body []byte) (err error) {
	if before == nil {
		return nil
	}
	if r.inner, err = before.Split(r.inner[:0], body); err != nil {
		return err
	}
	c := &r.change
	if old, lacks := r.keys.appendFields(c.OldKey, before, r.inner); lacks == nil && string(old) != string(c.Key) {
		c.OldKey = old
	}
	return nil
}

// readOtherKeys reads the headers that join the two messages of a change of key.
func (r *Reader) readOtherKeys(message *kgo.Record) {
	c := &r.change
	if old := Header(message, "__debezium.oldkey"); old != nil && !c.Deleted {
		c.OldKey = r.keys.appendHeader(c.OldKey[:0], old, c.Key)
	}
	if next := Header(message, "__debezium.newkey"); next != nil && c.Deleted {
		c.NewKey = r.keys.appendHeader(c.NewKey, next, c.Key)
	}
}
