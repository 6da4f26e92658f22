package main

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"os"
	"strings"

	"github.com/bqferry/bqferry/internal/bqtest"
)

var _ = register("transforms", "Kafka to Storage Write, with each kind of transform", transforms)

// routedTables is how many values the field `type` has in this suite.
const routedTables = 20

// enrich is a typical UDF of a Dataflow job.
const enrich = `function transform(inJson) {
  var obj = JSON.parse(inJson);
  obj.currency = obj.currency.toLowerCase();
  return JSON.stringify(obj);
}`

// A variant is a stream with some more keys.
type variant struct {
	name, keys string
	// route is the field that chooses the table, if any.
	route string
}

func transforms(b *bench) error {
	script, err := b.writeFile(".js", []byte(enrich))
	if err != nil {
		return err
	}
	avro, err := avroEvents()
	if err != nil {
		return err
	}
	plain := variant{name: "plain"}
	drop := variant{name: "drop", keys: `{drop: [session, device.version]}`}
	rename := variant{name: "rename", keys: `{rename: {time: occurred_at, device.os: system}}`}
	// The condition holds for every event, so that each program writes as many rows.
	whereAndHash := variant{
		name: "where and hash", keys: `{where: 'record.country != "XX"', hash: [session], hash_key: k}`,
	}
	for _, c := range []struct {
		topic    topic
		variants []variant
	}{
		{topic{name: "JSON events", messages: b.events, message: eventOfTwentyTypes}, []variant{
			plain, drop, rename, {name: "routing, 20 tables", route: "type"}, whereAndHash,
			{name: "add", keys: `{add: {source: topic}}`},
		}},
		{topic{name: "JSON events of four types", messages: b.events}, []variant{
			plain, {name: "routing, 4 tables", route: "type"},
		}},
		{topic{name: "Avro events", messages: b.events, message: avro, format: formatAvro}, []variant{
			plain, drop, rename, {name: "routing, 4 tables", route: "type"}, whereAndHash,
		}},
		{topic{name: "JSON events, fewer", messages: max(b.events/10, 1)}, []variant{
			plain, {name: "udf", keys: fmt.Sprintf(`{udf: {file: %q, function: transform}}`, script)},
		}},
	} {
		if err := b.compareVariants(c.topic, c.variants); err != nil {
			return err
		}
	}
	return nil
}

// eventOfTwentyTypes is eventJSON with a type that changes from each message of a partition to the next.
func eventOfTwentyTypes(i int) []byte {
	before, rest, _ := bytes.Cut(eventJSON(i), []byte(`"type":"`))
	_, after, _ := bytes.Cut(rest, []byte(`"`))
	return fmt.Appendf(nil, `%s"type":"event_%02d"%s`, before, i/8%routedTables, after)
}

// compareVariants gives ratios to the first variant, and measures the baseline after them.
func (b *bench) compareVariants(t topic, variants []variant) error {
	names := []string{baseline}
	for _, v := range variants {
		names = append(names, v.name)
	}
	if !b.wants(t.name, names...) {
		return nil
	}
	return b.withRig(t, bqtest.Options{CountOnly: true}, func(r *rig) error {
		var contenders []contender
		for _, v := range variants {
			contenders = append(contenders, contender{v.name, func() (trial, error) { return r.variantTrial(v) }})
		}
		return b.compare(r.workload(), append(contenders, r.reference(baseline))...)
	})
}

// variantTrial is runTrial with the variant's keys in its config.
func (r *rig) variantTrial(v variant) (trial, error) {
	t, err := r.runTrial(r.server.URL(), nil)
	if err != nil {
		return t, err
	}
	config := t.command[len(t.command)-1]
	original, err := os.ReadFile(config)
	text := string(original)
	if v.keys != "" {
		text += "    transform: " + v.keys + "\n"
	}
	if v.route != "" {
		text = strings.Replace(text, "bench.${RUN}", "bench.${RUN}_{record."+v.route+"}", 1)
	}
	t.check = func(stdout []byte) error {
		var result struct {
			Rescued int64
			Changes []struct{ Table, Action string } `json:"schema_changes"`
		}
		if err := json.Unmarshal(stdout, &result); err != nil {
			return fmt.Errorf("read the result: %w", err)
		}
		var rows int64
		for _, change := range result.Changes {
			if change.Action == "created" && !strings.HasSuffix(change.Table, "_dead") {
				rows += r.server.Count(change.Table)
			}
		}
		return cmp.Or(wantCount("the count of rescued rows", result.Rescued, 0), wantCount(v.name, rows, int64(r.messages)))
	}
	return t, cmp.Or(err, os.WriteFile(config, []byte(text), 0o600))
}
