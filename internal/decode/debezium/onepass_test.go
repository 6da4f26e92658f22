package debezium

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/bqferry/bqferry/internal/decode"
	"github.com/bqferry/bqferry/internal/decode/decodetest"
	"github.com/bqferry/bqferry/internal/row"
)

// outcome writes a change's row to a table, and returns that with all else that the change says.
func outcome(t *testing.T, table *decodetest.Table, c *Change, err error) string {
	t.Helper()
	written := "{}"
	if err == nil && c.Row != nil {
		err = table.Write(c.Row, c.Body)
		written = table.Last()
	}
	if dead, ok := errors.AsType[*row.Dead](err); ok {
		return fmt.Sprintf("dead: %+v", *dead)
	}
	if errors.Is(err, decode.ErrBlank) {
		return "skipped"
	}
	must(t, err)
	return fmt.Sprintf("%s %q %t %s %s %s %s %s %s %d",
		written, c.Op, c.Deleted, c.Unchanged, c.Key, c.OldKey, c.NewKey, c.KeyFields, c.Position, c.Micros)
}

// wantOpenAsRead compares the two on messages in a random order, of which half have a byte of their value changed.
func wantOpenAsRead(t *testing.T, reader, opener *Reader, messages []*kgo.Record, damage func(*rand.Rand, []byte)) {
	t.Helper()
	random, table := rand.New(rand.NewPCG(5, 6)), decodetest.NewTable()
	for _, m := range messages {
		describe(t, reader, table, m)
	}
	table.Evolve = false
	inOnePass := 0
	for i := range 3000 {
		m := *messages[random.IntN(len(messages))]
		if i%2 == 1 && m.Value != nil {
			m.Value = slices.Clone(m.Value)
			damage(random, m.Value)
		}
		c, err := reader.Read(t.Context(), &m)
		want := outcome(t, table, c, err)
		if c, err = opener.Open(t.Context(), &m); err == nil && opener.onePass != nil && c.Row == opener.onePass {
			inOnePass++
		}
		if got := outcome(t, table, c, err); got != want {
			t.Fatalf("%q gives\n%s\nand not\n%s", m.Value, got, want)
		}
	}
	if inOnePass < 500 {
		t.Errorf("only %d messages were read in one pass", inOnePass)
	}
}

func TestOpenGivesWhatReadDoesForAvro(t *testing.T) {
	r, reader := newRegistry(t)
	key, schema := r.avro(avroKey("int"), `{"id":1}`), decodetest.NewAvro(t, avroEnvelope)
	prefix := r.avro(avroEnvelope, `{"before":null,"after":null,`+avroSource+`,"op":"t"}`)[:5]
	keys := []string{key, key, "null", key + "!", `{"id":4}`}
	rows := []string{
		"null", `{"Value":` + avroRow + `}`, `{"Value":{"id":2,"born":0,"doc":"no JSON","ints":[null]}}`,
		`{"Value":{"id":3,"born":0,"doc":"` + placeholder + `","ints":[]}}`,
	}
	var messages []*kgo.Record
	for _, op := range []string{"c", "u", "r", "d", "t", "m", "x", ""} {
		for i := range len(rows) * len(rows) {
			value := fmt.Sprintf(`{"before":%s,"after":%s,%s,"op":%q}`, rows[i/len(rows)], rows[i%len(rows)], avroSource, op)
			m := message(keys[len(messages)%len(keys)], prefix+string(schema.Encode(t, value)))
			if len(messages)%7 == 0 {
				m.Headers = []kgo.RecordHeader{{Key: "__debezium.oldkey", Value: []byte(`{"id":9}`)}}
			}
			messages = append(messages, m)
		}
	}
	messages = append(messages, message(key, "null"))
	wantOpenAsRead(t, reader, NewReader(r.format, nil), messages, func(random *rand.Rand, value []byte) {
		value[len(prefix)+random.IntN(len(value)-len(prefix))] = byte(random.IntN(256) >> random.IntN(8))
	})
}

func TestOpenGivesWhatReadDoesForJSONWithSchemas(t *testing.T) {
	messages := slices.Concat(captured(t, "toast")[:1], captured(t, "types"), captured(t, "notices")[:1])
	wantOpenAsRead(t, jsonReader(), jsonReader(), messages, func(random *rand.Rand, value []byte) {
		value[len(value)-1-random.IntN(min(len(value), 600))] = "0123456789cudrtm\""[random.IntN(17)]
	})
}
