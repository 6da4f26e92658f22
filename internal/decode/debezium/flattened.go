package debezium

import (
	"bytes"
	"context"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/bqferry/bqferry/internal/decode"
	"github.com/bqferry/bqferry/internal/row"
)

// addedNames are the parts of an envelope that ExtractNewRecordState can add to a row, besides those with the prefix
// source_ or transaction_, and those that give a position.
var addedNames = map[string]bool{
	"op": true, "deleted": true, "ts_ms": true, "ts_us": true, "ts_ns": true, "source": true, "transaction": true,
	"version": true, "connector": true, "name": true, "snapshot": true, "db": true, "schema": true, "table": true,
	"txId": true, "xmin": true, "origin": true, "origin_lsn": true, "server_id": true, "gtid": true, "thread": true,
	"query": true, "row": true, "collection": true, "ord": true, "id": true,
	"total_order": true, "data_collection_order": true,
}

// cutAdded returns the name that a field or a header has in the envelope, if ExtractNewRecordState has added it.
func cutAdded(name []byte) (inEnvelope []byte, added bool) {
	name, added = bytes.CutPrefix(name, []byte("__"))
	return name, added && (addedNames[string(name)] || sourcePartNamed(name) != unused ||
		bytes.HasPrefix(name, []byte("source_")) || bytes.HasPrefix(name, []byte("transaction_")))
}

// readFlattened reads a row that has no envelope, whose fields are in r.outer. For a tombstone, values is nil.
func (r *Reader) readFlattened(ctx context.Context, message *kgo.Record, values decode.Splitter, body []byte) error {
	for _, header := range message.Headers {
		if name, added := cutAdded([]byte(header.Key)); added && header.Value != nil {
			if err := r.setAdded(name, row.Value{Kind: row.KindText, Bytes: header.Value}); err != nil {
				return err
			}
		}
	}
	for i := range r.outer {
		f := &r.outer[i]
		var name []byte
		name, f.Omit = cutAdded(f.Name)
		if !f.Omit {
			continue
		}
		if v, ok := values.Value(f); ok {
			if err := r.setAdded(name, v); err != nil {
				return err
			}
		}
	}
	// With its LSN alone, any change may be of a transaction that was open during the snapshot.
	r.source.firstTransaction = r.source.lastCommit == 0
	if r.change.Op == Truncate {
		return nil
	}
	if values != nil {
		r.setRow(values, body, r.outer)
	}
	if r.change.Deleted && values != nil {
		r.change.Op = Delete
	}
	return r.readKey(ctx, message, values, r.outer)
}

func (r *Reader) setAdded(name []byte, v row.Value) error {
	switch string(name) {
	case "op":
		return r.setOp(v.Bytes)
	case "deleted":
		r.change.Deleted = r.change.Deleted || string(v.Bytes) == "true" || v.Kind == row.KindBool && v.Int == 1
	case "ts_ms", "ts_us": // when Debezium read the change, and not when the source made it
	default:
		r.source.set(sourcePartNamed(bytes.TrimPrefix(name, []byte("source_"))), v)
	}
	return nil
}
