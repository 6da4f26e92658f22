//go:build cgo

package udf

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/bqferry/bqferry/internal/row"
	"github.com/bqferry/bqferry/internal/warehouse/warehousetest"
)

// textPart has a row for each text, with its index as id. The text is in the given fields, and is not checked.
func textPart(t *testing.T, texts []string, fields ...protowire.Number) Part {
	t.Helper()
	columns := warehousetest.Columns(t, `[{"name": "id", "type": "INT64"}, {"name": "text", "type": "STRING"},
		{"name": "data", "type": "BYTES"}, {"name": "list", "type": "STRING", "mode": "REPEATED"}]`)
	batch := &row.Batch{Schema: row.NewSchema(columns, row.Rules{})}
	for id, text := range texts {
		wire := protowire.AppendVarint(protowire.AppendTag(nil, 1, protowire.VarintType), uint64(id))
		for _, field := range fields {
			wire = protowire.AppendString(protowire.AppendTag(wire, field, protowire.BytesType), text)
		}
		batch.Add(wire)
	}
	part, err := BatchPart(batch)
	must(t, err)
	return part
}

func TestTextsOfEveryLengthComeThroughWhole(t *testing.T) {
	random, letters := rand.New(rand.NewPCG(1, 2)), []string{"a", "b", "é", "서", "\x00"}
	var texts, want []string
	for text := ""; len(texts) < 5000; { // which is more than a chunk, and makes the lists' vector grow
		if random.IntN(3) > 0 { // or else the text repeats
			text = ""
			for range random.IntN(20) << (6 * (random.IntN(20) / 19)) {
				text += letters[random.IntN(len(letters))]
			}
		}
		texts, want = append(texts, text), append(want, fmt.Sprintf("%X/%[1]X/%[1]X%[1]X/true", text))
	}
	// The comparison reads a text's prefix and padding, which printing it does not.
	const value = `concat_ws('/', hex(r.text), hex(r.data), hex(r.list[1] || r.list[2]), r.text = r.list[1] || '')`
	if got, err := scanValues(t, value, textPart(t, texts, 2, 3, 4, 4)); got != strings.Join(want, " ") || err != nil {
		t.Errorf("got %.200q, %v", got, err)
	}
}

func TestTextThatIsNotUTF8IsRefusedAndBytesAreNot(t *testing.T) {
	const long = "more than twelve bytes"
	for _, texts := range [][]string{
		{"a", "\xff"}, {"twelve byte\xc3"}, {long, long + "\xff"},
		{long + "\xc3", "\xa9" + long}, // which are UTF-8 once joined
	} {
		if _, err := scanValues(t, "r.text", textPart(t, texts, 2)); !errors.Is(err, errNotUTF8) {
			t.Errorf("%q as text gives %v", texts, err)
		}
		want := strings.Trim(fmt.Sprintf("%X", texts), "[]")
		if got, err := scanValues(t, "hex(r.data)", textPart(t, texts, 3)); got != want || err != nil {
			t.Errorf("%q as bytes gives %s, %v", texts, got, err)
		}
	}
}
