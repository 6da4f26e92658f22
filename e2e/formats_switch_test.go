package e2e

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kfake"
	bq "google.golang.org/api/bigquery/v2"
)

// The tables and offsets are as Dataflow's template leaves them.
func TestSwitchFromDataflow(t *testing.T) {
	r := newFormatRig(t, onBigQuery(t), kfake.SeedTopics(1, "shop"))
	column := func(name, typ, mode string, fields ...*bq.TableFieldSchema) *bq.TableFieldSchema {
		return &bq.TableFieldSchema{Name: name, Type: typ, Mode: mode, Fields: fields}
	}
	for name, fields := range map[string][]*bq.TableFieldSchema{
		"raw.p-com-acme-Order": {
			column("id", "INTEGER", "REQUIRED"), column("day", "TIMESTAMP", "REQUIRED"), column("micros", "INTEGER", "REQUIRED"),
			column("_key", "BYTES", "NULLABLE"),
		},
		"raw.errors": {
			column("timestamp", "TIMESTAMP", "REQUIRED"), column("payloadString", "STRING", "REQUIRED"), column("payloadBytes", "BYTES", "REQUIRED"),
			column("attributes", "RECORD", "REPEATED", column("key", "STRING", "NULLABLE"), column("value", "STRING", "NULLABLE")),
			column("errorMessage", "STRING", "NULLABLE"), column("stacktrace", "STRING", "NULLABLE"),
		},
	} {
		if err := r.server.CreateTable(name, &bq.Table{Schema: &bq.TableSchema{Fields: fields}}); err != nil {
			t.Fatal(err)
		}
	}
	order := r.avro(1, `{"type":"record","name":"Order","namespace":"com.acme","fields":[{"name":"id","type":"long"},
		{"name":"day","type":{"type":"int","logicalType":"date"}},{"name":"micros","type":{"type":"long","logicalType":"timestamp-micros"}}]}`)
	r.kafka.produce("shop", confluentFramed(1, order.Encode(t, `{"id":1,"day":0,"micros":0}`)),
		confluentFramed(1, order.Encode(t, `{"id":2,"day":1,"micros":5}`)), "junk")
	var offsets kadm.Offsets
	offsets.AddOffset("shop", 0, 1, -1)
	if err := kadm.NewClient(r.kafka.Client).CommitAllOffsets(t.Context(), "dataflow", offsets); err != nil {
		t.Fatal(err)
	}

	r.configure(`topic: shop, table: "raw.p-{schema}", group: dataflow, dead_letters: raw.errors, keep_key: true`)
	r.run(0, "check")
	r.wantRun(1, 1)
	r.wantRows("id, day, micros, _rescued", "p-com-acme-Order", `{"_rescued":null,"day":"1970-01-02T00:00:00.000000Z","id":"2","micros":"5"}`)
	r.wantRows("payloadString, cause", "errors", `{"cause":"undecodable","payloadString":"junk"}`)
	r.run(0, "verify")
}
