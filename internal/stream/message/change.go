package message

import (
	"context"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/bqferry/bqferry/internal/decode/debezium"
	"github.com/bqferry/bqferry/internal/row"
	"github.com/bqferry/bqferry/internal/warehouse"
)

// changeColumns are the columns that `cdc` adds to a history, which has all of them.
type changeColumns struct {
	op, changedAt, key, position, unchanged, oldKey, newKey *row.Field

	rules *row.FieldRules
	// hidden remembers whether the rules hide each field of a key.
	hidden map[string]bool
	text   []byte
}

func changeColumnsOf(s *row.Schema, rules *row.FieldRules) *changeColumns {
	return &changeColumns{
		op: s.Named(row.OpColumn), changedAt: s.Named(row.ChangedAtColumn), key: s.Named(row.RowKeyColumn),
		position: s.Named(row.PositionColumn), unchanged: s.Named(row.UnchangedColumn),
		oldKey: s.Named(row.OldKeyColumn), newKey: s.Named(row.NewKeyColumn),
		rules: rules, hidden: map[string]bool{},
	}
}

func (c *changeColumns) fill(b *row.Builder, change *debezium.Change) {
	if change.Op != 0 {
		c.text = append(c.text[:0], change.Op)
		fillText(b, c.op, c.text)
	}
	if change.Micros != 0 && c.changedAt != nil && !b.PutMicros(c.changedAt, change.Micros) {
		b.Fill(c.changedAt, row.Value{Kind: row.KindTimestamp, Int: change.Micros, Scale: 6})
	}
	fillText(b, c.position, change.Position)
	conceal := c.hidesKey(change.KeyFields)
	fillKey(b, c.key, change.Key, conceal)
	if len(change.OldKey) > 0 || len(change.NewKey) > 0 {
		fillKey(b, c.oldKey, change.OldKey, conceal)
		fillKey(b, c.newKey, change.NewKey, conceal)
	}
	if len(change.Unchanged) > 0 {
		c.fillUnchanged(b, change.Unchanged)
	}
}

func fillKey(b *row.Builder, f *row.Field, key []byte, conceal bool) {
	if conceal && len(key) > 0 {
		key = b.Conceal(key)
	}
	fillText(b, f, key)
}

func (c *changeColumns) fillUnchanged(b *row.Builder, fields [][]byte) {
	c.text = append(c.text[:0], ',')
	for _, field := range fields {
		if name := b.Schema().NameFor(field); name != "" {
			c.text = append(append(c.text, name...), ',')
		}
	}
	if len(c.text) > 1 {
		fillText(b, c.unchanged, c.text)
	}
}

// fillText is Builder.Fill for text that is known to be UTF-8. It leaves the column NULL if that is empty.
func fillText(b *row.Builder, f *row.Field, text []byte) {
	if len(text) > 0 && f != nil && !b.PutUTF8(f, text) {
		b.Fill(f, row.Text(text))
	}
}

// hidesKey reports whether a key may hold a value that the transform hides. Any other key is stored as it is, so
// that it still matches its earlier changes after a rule has been added for some other field.
func (c *changeColumns) hidesKey(fields [][]byte) bool {
	if !c.rules.Hides() {
		return false
	}
	for _, field := range fields {
		hidden, known := c.hidden[string(field)]
		if !known {
			hidden = c.rules.HidesPath(string(field))
			c.hidden[string(field)] = hidden
		}
		if hidden {
			return true
		}
	}
	return len(fields) == 0
}

// refuseDebezium stops a latest_by_key stream before it makes its table from Debezium's messages. One that
// has a table goes on as it was.
func (w *worker) refuseDebezium(ctx context.Context, record *kgo.Record) error {
	found, err := w.changes.Recognise(ctx, record)
	if !found {
		return err
	}
	return warehouse.Refusef("%s has Debezium's change events, of which latest_by_key would show deleted rows and "+
		"placeholders; replace `latest_by_key` with `cdc: debezium`, or give `load` the flag --cdc debezium",
		record.Topic)
}
