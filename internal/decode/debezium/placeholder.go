package debezium

import (
	"bytes"
	"encoding/base64"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/bqferry/bqferry/internal/decode"
	"github.com/bqferry/bqferry/internal/decode/avro"
	"github.com/bqferry/bqferry/internal/row"
)

// placeholder stands in an update for a large value that the source did not log, because it did not change.
const placeholder = "__debezium_unavailable_value"

// placeholderUUID stands in a list of UUIDs. It is Java's UUID.nameUUIDFromBytes of the placeholder.
const placeholderUUID = "b68a35a7-17ad-35b3-af2a-ae46edb4545a"

var placeholderBase64 = base64.StdEncoding.EncodeToString([]byte(placeholder))

// placeholders are the forms that the placeholder takes in columns of each type, as JSON.
var placeholders = func() map[string]bool {
	var numbers, days []string
	for _, c := range []byte(placeholder) {
		numbers = append(numbers, strconv.Itoa(int(c)))
		days = append(days, string(row.Value{Kind: row.KindDate, Int: int64(c)}.AppendJSON(nil)))
	}
	hstore := fmt.Sprintf("{%q:%[1]q}", placeholder)
	forms := map[string]bool{
		"[" + strings.Join(numbers, ",") + "]": true, "[" + strings.Join(days, ",") + "]": true, hstore: true,
	}
	forms["["+strconv.Quote(placeholderUUID)+"]"] = true
	for _, text := range []string{placeholder, placeholderBase64, hstore} {
		forms[strconv.Quote(text)], forms["["+strconv.Quote(text)+"]"] = true, true
	}
	forms[fmt.Sprintf(`[{"key":%q,"value":%[1]q}]`, placeholder)] = true
	return forms
}()

// An encoded placeholder has at least one of its format's traces. Each starts with a byte that is rare, which makes
// the search quick. In Avro the UUID's is its length, H. Those that are not text are the
// placeholder's first byte as a number: in Avro, and in a wrapper of Protobuf's.
var (
	jsonTraces   = [][]byte{[]byte("zium_unavailable"), []byte("-17ad-35b3"), []byte(placeholderBase64), []byte("95,")}
	avroTraces   = [][]byte{jsonTraces[0], []byte("H" + placeholderUUID[:8]), {0xbe, 0x01}}
	binaryTraces = [][]byte{jsonTraces[0], jsonTraces[1], {0xbe, 0x01}, {0x08, '_'}}
)

// maxPlaceholder is more than the size of any encoded placeholder.
const maxPlaceholder = 1024

// mayHavePlaceholder is a quick test of a record, or of one of its fields.
func mayHavePlaceholder(record decode.Splitter, encoded []byte) bool {
	traces := binaryTraces
	if _, isJSON := record.(*decode.ConnectJSON); isJSON {
		traces = jsonTraces
	} else if hasLists, isAvro := avro.HasScalarLists(record); hasLists {
		traces = avroTraces
	} else if isAvro {
		return bytes.Contains(encoded, avroTraces[0]) // the others are of lists
	}
	return len(encoded) >= len(placeholder) &&
		slices.ContainsFunc(traces, func(trace []byte) bool { return bytes.Contains(encoded, trace) })
}

// placeholderFinder has the buffer for testing values. The zero value is ready to use.
type placeholderFinder struct{ text []byte }

// is reports whether a field's whole value is the placeholder.
func (p *placeholderFinder) is(record decode.Splitter, f *decode.Field) bool {
	if len(f.Data) > maxPlaceholder || !mayHavePlaceholder(record, f.Data) {
		return false
	}
	v, ok := record.Value(f)
	p.text = v.AppendJSON(p.text[:0])
	if v.Kind == row.KindJSON {
		p.text = slices.DeleteFunc(p.text, func(c byte) bool { return c <= ' ' })
	}
	return ok && placeholders[string(p.text)]
}
