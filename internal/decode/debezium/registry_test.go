package debezium

import (
	"bytes"
	"fmt"
	"testing"

	"github.com/bufbuild/protocompile"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sr"
	"github.com/twmb/franz-go/pkg/sr/srfake"
	"google.golang.org/protobuf/encoding/prototext"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/dynamicpb"

	"github.com/bqferry/bqferry/internal/decode"
	"github.com/bqferry/bqferry/internal/decode/decodetest"
	"github.com/bqferry/bqferry/internal/decode/format"
	"github.com/bqferry/bqferry/internal/login"
)

// registry encodes messages as Confluent's converters do, with goavro and with Google's Protobuf library.
type registry struct {
	*srfake.Registry
	t      testing.TB
	ids    int
	format decode.Format
}

func newRegistry(t testing.TB) (*registry, *Reader) {
	r := &registry{Registry: srfake.New(), t: t}
	t.Cleanup(r.Close)
	config := format.Config{Registry: &login.HTTP{URL: r.URL()}}
	must(t, config.Resolve(""))
	opened, err := config.Open()
	must(t, err)
	r.format = opened
	return r, NewReader(opened, nil)
}

func (r *registry) frame(schema sr.Schema, body []byte, indexes ...int) string {
	r.ids++
	r.SeedSchema("subject", r.ids, r.ids, schema)
	prefix, _ := new(sr.ConfluentHeader).AppendEncode(nil, r.ids, indexes)
	return string(prefix) + string(body)
}

func (r *registry) avro(schema, value string) string {
	return r.frame(sr.Schema{Schema: schema}, decodetest.NewAvro(r.t, schema).Encode(r.t, value))
}

func (r *registry) protobuf(schema, value string) string {
	schema = `syntax = "proto3"; import "google/protobuf/wrappers.proto"; ` + schema
	sources := &protocompile.SourceResolver{Accessor: protocompile.SourceAccessorFromMap(map[string]string{"m": schema})}
	files, err := (&protocompile.Compiler{Resolver: protocompile.WithStandardImports(sources)}).Compile(r.t.Context(), "m")
	must(r.t, err)
	m := dynamicpb.NewMessage(files[0].Messages().Get(0))
	must(r.t, prototext.Unmarshal([]byte(value), m))
	body, err := proto.Marshal(m)
	must(r.t, err)
	return r.frame(sr.Schema{Type: sr.TypeProtobuf, Schema: schema}, body, 0)
}

const (
	avroFields = `{"name":"id","type":"int"},{"name":"born","type":{"type":"int","connect.name":"io.debezium.time.Date"}},
		{"name":"doc","type":{"type":"string","connect.name":"io.debezium.data.Json"}},
		{"name":"ints","type":{"type":"array","items":["null","int"]}}`
	avroEnvelope = `{"type":"record","name":"Envelope","fields":[
		{"name":"before","type":["null",{"type":"record","name":"Value","fields":[` + avroFields + `]}]},
		{"name":"after","type":["null","Value"]},
		{"name":"source","type":{"type":"record","name":"Source","fields":[
			{"name":"ts_ms","type":"long"},{"name":"sequence","type":["null","string"]},
			{"name":"lsn","type":["null","long"]}]}},
		{"name":"op","type":"string"}]}`
	avroSource = `"source":{"ts_ms":5,"sequence":{"string":"[\"16\",\"17\"]"},"lsn":{"long":17}}`
	avroRow    = `{"id":1,"born":20513,"doc":"{\"a\": 1}","ints":[{"int":7}]}`
	storedRow  = `{"id":"1","born":"2026-03-01","doc":{"a":1},"ints":["7"]}`
	position   = "0000000000000011.0000000000000011"
)

func avroKey(typ string) string {
	return `{"type":"record","name":"Key","fields":[{"name":"id","type":"` + typ + `"}]}`
}

func TestAvro(t *testing.T) {
	r, reader := newRegistry(t)
	unchanged := `{"id":1,"born":0,"doc":"` + placeholder + `","ints":[`
	for i, c := range []byte(placeholder) {
		unchanged += map[bool]string{true: ","}[i > 0] + fmt.Sprintf(`{"int":%d}`, c)
	}
	unchanged += "]}"
	envelope := func(op, before, after string) string {
		return r.avro(avroEnvelope, `{"before":`+before+`,"after":`+after+`,`+avroSource+`,"op":"`+op+`"}`)
	}
	flattened := `{"type":"record","name":"Value","fields":[` + avroFields + `,{"name":"__deleted","type":"string"}]}`
	messages := []*kgo.Record{
		message(r.avro(avroKey("int"), `{"id":1}`), envelope("c", "null", `{"Value":`+avroRow+`}`)),
		message(r.avro(avroKey("long"), `{"id":1}`), envelope("u", "null", `{"Value":`+unchanged+`}`)),
		message(r.avro(`"long"`, "1"), envelope("d", `{"Value":`+avroRow+`}`, "null")),
		message("null", envelope("t", "null", "null")),
		message(`{"id":1}`, r.avro(flattened, avroRow[:len(avroRow)-1]+`,"__deleted":"true"}`)),
		message(r.frame(sr.Schema{Type: sr.TypeJSON, Schema: "{}"}, []byte(`{"id":1}`)),
			r.frame(sr.Schema{Type: sr.TypeJSON, Schema: "{}"}, []byte(`{"op":"c","after":{"id":1}}`))),
		message("\x00\x00\x00\x01\x00\x02", "null"),
	}
	table := wantChanges(t, reader, messages,
		`c ["1"] `+storedRow, `u ["1"] {"id":"1","born":"1970-01-01"} =doc =ints`, `d deleted ["1"] `+storedRow, "t",
		`d deleted ["1"] `+storedRow, `c ["1"] {"id":"1"}`, "dead: undecodable")
	if got := table.Describe(); got != "id INT64, born DATE, doc JSON, ints[] INT64" {
		t.Errorf("the columns are %s", got)
	}
	wantPosition(t, reader, messages[0])

	allocations := testing.AllocsPerRun(10, func() {
		c, err := reader.Read(t.Context(), messages[1])
		must(t, err)
		must(t, table.Write(c.Row, c.Body))
	})
	if allocations > 0 {
		t.Errorf("a change takes %v allocations", allocations)
	}
}

// The first key of a schema is split, and later ones take a shortcut if their types allow it.
func TestEveryAvroKeyOfASchemaIsReadAsTheFirstIs(t *testing.T) {
	r, reader := newRegistry(t)
	value := r.avro(avroEnvelope, `{"before":null,"after":{"Value":`+avroRow+`},`+avroSource+`,"op":"c"}`)
	const region = `{"name":"region","type":["null","string"]}`
	for _, c := range []struct{ fields, value, key string }{
		{`{"name":"id","type":"long"}`, `{"id":-9223372036854775808}`, `["-9223372036854775808"] id`},
		{region + `,{"name":"Id","type":"int"}`, `{"region":{"string":"e\"ü"},"Id":7}`, `["7","e\"ü"] Id region`},
		{region + `,{"name":"id","type":"int"}`, `{"region":null,"id":7}`, `["7",null] id region`},
		{`{"name":"e","type":{"type":"enum","name":"E","symbols":["A","B"]}}`, `{"e":"B"}`, `["B"] e`},
		{`{"name":"r","type":` + avroKey("int") + `}`, `{"r":{"id":1}}`, `["{\"id\":1}"] r`},
		{`{"name":"b","type":"bytes"}`, `{"b":"abc"}`, `["YWJj"] b`},
	} {
		key := r.avro(`{"type":"record","name":"K","fields":[`+c.fields+`]}`, c.value)
		for _, m := range []*kgo.Record{message(key, value), message(key, value), message(key, value)} {
			change, err := reader.Read(t.Context(), m)
			must(t, err)
			if got := fmt.Sprintf("%s %s", change.Key, bytes.Join(change.KeyFields, []byte(" "))); got != c.key {
				t.Errorf("%s gives %s, not %s", c.value, got, c.key)
			}
		}
		for _, damaged := range []string{key[:len(key)-1], key + "\x00"} {
			if change, err := reader.Read(t.Context(), message(damaged, value)); err == nil {
				t.Errorf("%x gives %s", damaged, change.Key)
			}
		}
	}
}

func TestAnAvroRowWithNoListHasItsPlaceholdersFound(t *testing.T) {
	r, reader := newRegistry(t)
	schema := `{"type":"record","name":"Envelope","fields":[{"name":"op","type":"string"},{"name":"after","type":
		{"type":"record","name":"Value","fields":[{"name":"id","type":"int"},{"name":"text","type":"string"},
		{"name":"data","type":"bytes"},{"name":"map","type":{"type":"map","values":"string"}}]}}]}`
	update := fmt.Sprintf(`{"op":"u","after":{"id":1,"text":%q,"data":%[1]q,"map":{%[1]q:%[1]q}}}`, placeholder)
	wantChanges(t, reader, []*kgo.Record{message(`{"id":1}`, r.avro(schema, update))},
		`u ["1"] {"id":"1"} =text =data =map`)
}

func wantPosition(t *testing.T, reader *Reader, m *kgo.Record) {
	t.Helper()
	if c, err := reader.Read(t.Context(), m); err != nil || string(c.Position) != position || c.Micros != 5000 {
		t.Errorf("got %+v, %v; want the position %s", c, err, position)
	}
}

func TestProtobuf(t *testing.T) {
	r, reader := newRegistry(t)
	const envelope = `message Envelope {
		Value before = 1; Value after = 2; Source source = 3; string op = 4;
		message Value {
			int32 id = 1; string body = 2; google.protobuf.StringValue note = 3; VariableScaleDecimal rate = 4;
			Geography place = 5;
			message VariableScaleDecimal { int32 scale = 1; bytes value = 2; }
			message Geography { bytes wkb = 1; google.protobuf.Int32Value srid = 2; map<string, string> extensions = 3; }
		}
		message Source { int64 ts_ms = 1; string sequence = 2; google.protobuf.Int64Value lsn = 3; }
	}`
	const source = `source {ts_ms: 5 sequence: '["16","17"]' lsn {value: 17}}`
	const point = `"\1\1\0\0\0\0\0\0\0\0\0\370?\0\0\0\0\0\0\0@"`
	key := func(typ, value string) string { return r.protobuf("message Key { "+typ+" id = 1; }", value) }
	messages := []*kgo.Record{
		message(key("int32", "id: 1"), r.protobuf(envelope, source+` op: "c" after {id: 1 body: "b"
			rate {scale: 3 value: "09"} place {wkb: `+point+` srid {value: 4326}}}`)),
		message(key("int64", "id: 1"), r.protobuf(envelope,
			`op: "u" after {id: 1 body: "`+placeholder+`" note {value: "`+placeholder+`"}}`)),
		message(key("int64", ""), r.protobuf(envelope, `op: "d" before {}`)),
		message(key("int64", "id: 2"), r.protobuf("message Value { int32 id = 1; string __deleted = 2; }",
			`id: 2 __deleted: "false"`)),
	}
	table := wantChanges(t, reader, messages,
		`c ["1"] {"id":"1","body":"b","rate":"12.345","place":"POINT (1.5 2)"}`, `u ["1"] {"id":"1"} =body =note`,
		`d deleted ["0"] {"id":"0","body":""}`, `["2"] {"id":"2"}`)
	if got := table.Describe(); got != "id INT64, body STRING, note STRING, rate BIGNUMERIC, place GEOGRAPHY" {
		t.Errorf("the columns are %s", got)
	}
	wantPosition(t, reader, messages[0])
}
