package message

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/bqferry/bqferry/internal/decode"
	"github.com/bqferry/bqferry/internal/decode/connect"
	"github.com/bqferry/bqferry/internal/decode/debezium"
	"github.com/bqferry/bqferry/internal/ingest"
	"github.com/bqferry/bqferry/internal/row"
	"github.com/bqferry/bqferry/internal/stream/current"
	"github.com/bqferry/bqferry/internal/stream/tables"
	"github.com/bqferry/bqferry/internal/stream/writer"
	"github.com/bqferry/bqferry/internal/transform"
	"github.com/bqferry/bqferry/internal/warehouse"
)

// MaxValue is the size of the largest message that is decoded.
const MaxValue = 8 << 20

// worker converts one chunk at a time. It is the ingest.Handler of Kafka messages.
type worker struct {
	tables    *tables.Set
	resolver  decode.Resolver
	converter *ingest.Converter[*kgo.Record]
	changes   *debezium.Reader
	// primaryKey is nil unless the stream has `primary_key` and no `cdc`.
	primaryKey *primaryKey
	// transformer is nil unless the stream has a transform's steps, or routes by a field.
	transformer *transform.Transformer
	origins     originReader
	// shares has the part of the last chunk that each value's table took, by which its next buffer is sized.
	shares map[*ingest.Table]float64

	// The rest is about the chunk in hand.
	chunk            *chunk
	topic, lineageID []byte
	// outputs says where each decoder's rows go. Tombstones have the nil decoder.
	outputs map[decode.Decoder]*output
	// byValue takes its place if a field chooses the table.
	byValue outputsByValue
	// decoder and output are those of the message that was opened last.
	decoder decode.Decoder
	output  *output
	// change is what that message says, if the stream has `cdc`.
	change *debezium.Change
}

// output is a chunk's rows for one table. The versions of a schema share it, so that their rows stay in order.
type output struct {
	table   *ingest.Table
	state   *ingest.State
	columns lineageColumns
	// changes is nil unless the stream has `cdc`.
	changes *changeColumns
	// keyless is true once a change has had no key.
	keyless bool
	bounds  row.Bounds
	// rows is nil until the first is started.
	rows *writer.Rows
}

func newWorker(set *tables.Set, format decode.Format) *worker {
	w := &worker{tables: set, resolver: format.NewResolver(), outputs: make(map[decode.Decoder]*output)}
	w.changes = debezium.NewReader(format, set.PrimaryKey)
	if set.Mode() == current.PrimaryKey {
		w.primaryKey = newPrimaryKey(format, set.PrimaryKey)
	}
	w.transformer = set.Transform.NewTransformer()
	w.origins = originReader{program: set.Transform, keys: debezium.NewKeyReader(format, nil)}
	w.converter = ingest.NewConverter[*kgo.Record](w)
	return w
}

// begin takes up a chunk, which has at least one message.
func (w *worker) begin(c *chunk) {
	w.chunk = c
	w.topic = append(w.topic[:0], c.Records[0].Topic...)
	w.lineageID = append(w.lineageID[:0], c.LineageID...)
}

// end lets go of the chunk, and drops the Rows in it that no message got into.
func (w *worker) end() {
	result := &w.chunk.result
	result.Rows = slices.DeleteFunc(result.Rows, func(rows *writer.Rows) bool { return rows.Len() == 0 })
	w.noteShares()
	w.chunk, w.output = nil, nil
	clear(w.outputs)
	w.byValue.clear()
	w.transformer.Release()
	w.changes.Release()
	w.converter.Release() // its builder points into the last rows, and would keep their buffer alive
}

// try converts a chunk, or puts all of it off if any of its messages needs a table to change.
func (w *worker) try(ctx context.Context, c *chunk) error {
	w.begin(c)
	defer w.end()
	for _, record := range c.Records {
		converted, err := w.converter.Try(ctx, record)
		if err != nil {
			return err
		}
		if !converted {
			c.result.Free()
			c.result, c.putOff = Converted{}, true
			return nil
		}
	}
	return nil
}

// finish converts a chunk into its tables as they are.
func (w *worker) finish(ctx context.Context, c *chunk) error {
	w.begin(c)
	defer w.end()
	for _, record := range c.Records {
		if err := w.converter.Finish(ctx, record); err != nil {
			return err
		}
	}
	return nil
}

func (w *worker) learn(ctx context.Context, records []*kgo.Record, met []*ingest.Table) ([]*ingest.Table, error) {
	if len(records) == 0 {
		return met, nil
	}
	w.begin(&chunk{Messages: Messages{Records: records}, onlyLearns: true})
	defer w.end()
	return w.converter.Learn(ctx, records, met)
}

var errNoKey = &row.Dead{
	Cause: row.MissingRequired, Field: row.KeyColumn, Detail: "latest_by_key needs a key, and the message has none",
}

// Open implements ingest.Handler.
func (w *worker) Open(ctx context.Context, record *kgo.Record) (opened ingest.Record, err error) {
	isTombstone := record.Value == nil
	switch {
	case record.Attrs.IsControl(), isTombstone && !w.tables.Keyed():
		return opened, decode.ErrBlank
	case w.tables.LatestByKey && record.Key == nil:
		return opened, errNoKey
	case len(record.Value) > MaxValue:
		detail := fmt.Sprintf("the message has %d bytes, and the limit is %d MiB", len(record.Value), MaxValue>>20)
		return opened, &row.Dead{Cause: row.TooLarge, Detail: detail}
	case w.tables.CDC:
		if w.transformer == nil && !w.chunk.onlyLearns {
			w.change, err = w.changes.Open(ctx, record)
		} else {
			w.change, err = w.changes.Read(ctx, record)
		}
		if err != nil {
			return opened, err
		}
		opened.Decoder, opened.Body = w.change.Row, w.change.Body
	case !isTombstone:
		schemaID := debezium.Header(record, decode.SchemaIDHeader)
		opened.Decoder, opened.Body, err = w.resolver.Resolve(ctx, record.Topic, record.Value, schemaID)
		if err != nil && (!w.tables.Keyed() || !errors.Is(err, connect.ErrNull)) {
			return opened, err
		}
	}
	decoder := opened.Decoder // the message's own, whose schema may name its table
	if w.transformer != nil && decoder != nil {
		if w.change == nil && w.primaryKey == nil && !w.tables.LatestByKey {
			if out := w.byValue.get(w.transformer.PeekRoute(decoder, opened.Body)); out != nil {
				w.output, w.decoder, opened.Table, opened.State = out, decoder, out.table, out.state
				return opened, nil
			}
		}
		if err := w.transform(ctx, record, &opened); err != nil {
			return opened, err
		}
	}
	if w.primaryKey != nil {
		if err := w.primaryKey.open(ctx, record, &opened); err != nil {
			return opened, err
		}
	}
	if err := w.turnTo(ctx, record.Topic, decoder); err != nil {
		return opened, err
	}
	opened.Table, opened.State = w.output.table, w.output.state
	if w.tables.LatestByKey && !opened.State.Exists {
		return opened, w.refuseDebezium(ctx, record)
	}
	return opened, nil
}

// turnTo finds the output of the message that is being opened.
func (w *worker) turnTo(ctx context.Context, topic string, decoder decode.Decoder) (err error) {
	if w.tables.Transform.Routes() {
		w.output, err = w.routedOutput(ctx, topic)
	} else if w.output == nil || w.decoder != decoder {
		w.output, err = w.outputOf(ctx, topic, decoder)
	}
	w.decoder = decoder
	return err
}

func (w *worker) outputOf(ctx context.Context, topic string, decoder decode.Decoder) (*output, error) {
	if out := w.outputs[decoder]; out != nil {
		return out, nil
	}
	var schema string
	if decoder != nil {
		schema = decoder.Name()
	}
	table, err := w.tables.ForRows(ctx, topic, schema)
	if err != nil {
		return nil, err
	}
	for _, out := range w.outputs {
		if out.table == table {
			w.outputs[decoder] = out
			return out, nil
		}
	}
	w.outputs[decoder] = w.newOutput(table)
	return w.outputs[decoder], nil
}

func (w *worker) newOutput(table *ingest.Table) *output {
	state := table.State()
	out := &output{table: table, state: state, columns: lineageColumnsOf(state.Schema), bounds: Bounds(time.Now())}
	out.bounds.Kept = state.Kept(time.Now())
	if w.tables.CDC {
		out.changes = changeColumnsOf(state.Schema, table.FieldRules())
	}
	if !w.tables.KeepKey {
		out.columns.key = nil
	}
	return out
}

// Bounds returns the limits of a row that is streamed at this time. BigQuery streams only into
// partitions from ten years back to one year ahead; the three days' margin allows for clocks.
func Bounds(now time.Time) row.Bounds {
	return row.Bounds{
		MaxRow:   warehouse.MaxAppendBytes,
		Earliest: now.AddDate(-10, 0, 3).UnixMicro(), Latest: now.AddDate(1, 0, -3).UnixMicro(),
	}
}

// Start implements ingest.Handler.
func (w *worker) Start(b *row.Builder) {
	out, result := w.output, &w.chunk.result
	if out.rows == nil {
		out.rows = writer.NewRows(writer.Table{Name: out.table.Name(), Created: out.state.Created}, out.state.Schema)
		if !w.tables.Dynamic() { // so this one table will take the whole chunk
			out.rows.Reserve(len(w.chunk.Records), w.chunk.size)
		} else if share, known := w.shares[out.table]; known {
			out.rows.Reserve(int(share*float64(len(w.chunk.Records))), int(share*float64(w.chunk.size)))
		}
		result.Rows = append(result.Rows, out.rows)
	}
	b.Bounds = out.bounds
	b.Start(&out.rows.Batch)
}

// Fill implements ingest.Handler.
func (w *worker) Fill(b *row.Builder, record *kgo.Record) {
	columns := &w.output.columns
	columns.fill(b, w.topic, w.lineageID, record)
	deleted := w.decoder == nil
	if w.change != nil {
		w.output.changes.fill(b, w.change)
		deleted = w.change.Deleted
	}
	if columns.deleted != nil {
		b.PutBool(columns.deleted, deleted)
	}
}

const appendOnly = "%s is append-only, since its messages have no key: an update adds a row, and a delete removes " +
	"none. For current rows, name the fields that identify one in `primary_key`, with a new `table`"

// Written implements ingest.Handler.
func (w *worker) Written(b *row.Builder, record *kgo.Record) {
	if c := w.change; c != nil && len(c.Key) == 0 && c.Op != debezium.Truncate && !w.output.keyless {
		w.output.keyless = true
		w.output.table.NoteOnce(fmt.Sprintf(appendOnly, tables.ViewOf(w.output.table.Name())))
	}
	_, cause := b.FirstRescue()
	w.output.rows.Origins = append(w.output.rows.Origins, originOf(record, cause))
}

// Dead implements ingest.Handler.
func (w *worker) Dead(record *kgo.Record, why *row.Dead) {
	result := &w.chunk.result
	result.Letters = append(result.Letters, DeadLetter{Message: record, LineageID: w.chunk.LineageID, Why: why})
}

// Skipped implements ingest.Handler.
func (w *worker) Skipped(record *kgo.Record, why error) {
	if record.Attrs.IsControl() { // a transaction's marker has an offset, and is no message
		return
	}
	skipped := &w.chunk.result.Skipped
	skipped.Bytes += int64(len(record.Value))
	ingest.CountSkipped(&skipped.Counts, why)
}

func originOf(r *kgo.Record, cause row.Cause) writer.Origin {
	return writer.Origin{
		Topic: r.Topic, Partition: r.Partition, Offset: r.Offset,
		Millis: r.Timestamp.UnixMilli(), Bytes: len(r.Value), Cause: cause,
	}
}
