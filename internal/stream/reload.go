package stream

import (
	"bytes"
	"context"
	"encoding/base64"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/bqferry/bqferry/internal/bucket"
	"github.com/bqferry/bqferry/internal/ledger"
	"github.com/bqferry/bqferry/internal/pipeline"
	"github.com/bqferry/bqferry/internal/row"
	"github.com/bqferry/bqferry/internal/warehouse"
)

// maxReloadFiles bounds one load job.
const maxReloadFiles = 1000

// messages calls each for some messages of one topic.
type messages func(ctx context.Context, each func(*kgo.Record) error) error

// decodeAll decodes messages a round at a time.
func (d *decoder) decodeAll(ctx context.Context, source messages, each func(*work) error) error {
	var records []*kgo.Record
	var size int
	finish := func() error {
		if len(records) == 0 {
			return nil
		}
		w := &work{partition: &partition{extent: extent{partitionID: partitionID{topic: records[0].Topic}}}, records: records}
		records, size = nil, 0
		if err := d.decode(ctx, []*work{w}); err != nil {
			return err
		}
		return each(w)
	}
	err := source(ctx, func(record *kgo.Record) error {
		if records, size = append(records, record), size+weight(record); size < roundBytes() {
			return nil
		}
		return finish()
	})
	if err != nil {
		return err
	}
	return finish()
}

// reload loads messages that the group has passed, with a load job for each table.
//
// The tables themselves say what is still wanted: source gives only messages that have no row.
// The ledger makes that safe to act on. It settles any earlier job before source is asked, and
// of two plans made from the same answer only one is ever run.
type reload struct {
	*decoder
	topic  string
	source messages
	// keepsLetters says that a message which is dead needs a letter, having none yet.
	keepsLetters bool
}

func (r *reload) run(ctx context.Context) (stillDead int64, err error) {
	root, err := r.openBucket(ctx)
	if err != nil {
		return 0, err
	}
	var tables []*table
	err = r.eachPart(ctx, func(p *part, _ bool) error {
		if !slices.Contains(tables, p.table) {
			tables = append(tables, p.table)
		}
		return nil
	}, &stillDead)
	if err != nil {
		return 0, err
	}
	if err := r.env.Jobs.Acquire(ctx, 1); err != nil {
		return 0, err
	}
	defer r.env.Jobs.Release(1)
	for _, t := range tables {
		report, err := ledger.New[struct{}](root, r.env, t.State().Table).Sync(ctx, "reload "+r.topic, r.planner(t))
		for _, plan := range report.Landed {
			r.landed(tally{Counts: plan.Counts})
		}
		if err != nil {
			return 0, fmt.Errorf("load into %s: %w", t.name, err)
		}
	}
	return stillDead, nil
}

func (r *reload) eachPart(ctx context.Context, each func(p *part, dead bool) error, stillDead *int64) error {
	return r.decodeAll(ctx, r.source, func(w *work) error {
		for _, s := range w.spans {
			if err := each(s.part, false); err != nil {
				return err
			}
			s.free()
		}
		if *stillDead += int64(len(w.letters)); !r.keepsLetters || len(w.letters) == 0 {
			return nil
		}
		p, err := r.encodeLetters(ctx, w.letters)
		if err != nil {
			return err
		}
		defer p.free()
		return each(p, true)
	})
}

func (r *reload) planner(t *table) ledger.Planner[struct{}] {
	return func(ctx context.Context, _ ledger.Head[struct{}], stage *bucket.Bucket) (*ledger.Plan[struct{}], error) {
		plan := &ledger.Plan[struct{}]{Job: warehouse.Job{Format: warehouse.NDJSON}}
		var staged tally
		var lines []byte
		write := func() error {
			key := fmt.Sprintf("%05d.json", len(plan.Job.Files))
			plan.Job.Files = append(plan.Job.Files, stage.URL(key))
			defer func() { lines = lines[:0] }()
			return stage.Write(ctx, key, bytes.NewReader(lines), bucket.WriteOptions{})
		}
		err := r.eachPart(ctx, func(p *part, dead bool) error {
			if plan.More = plan.More || p.table == t && len(plan.Job.Files) == maxReloadFiles; plan.More || p.table != t {
				return nil
			}
			staged.count(p.whole(), dead)
			if lines = p.AppendNDJSON(lines); len(lines) < roundBytes() {
				return nil
			}
			return write()
		}, new(int64))
		if err == nil && len(lines) > 0 {
			err = write()
		}
		if err != nil || len(plan.Job.Files) == 0 {
			return nil, err
		}
		plan.Counts, plan.Rows = staged.Counts, staged.Written+staged.Dead
		return plan, nil
	}
}

func (p *Pipeline) openBucket(ctx context.Context) (*bucket.Bucket, error) {
	if p.env.Bucket == "" {
		return nil, warehouse.Refusef("this needs a ledger, which is kept in a bucket: set `bucket` to a gs:// URL")
	}
	return bucket.OpenURL(ctx, p.env.Bucket)
}

// refill loads the messages of a period that the group has passed and the tables lack.
func (r *run) refill(ctx context.Context, extents []extent, period pipeline.Period) error {
	audits, err := r.audits(ctx, extents, period)
	if err != nil {
		return err
	}
	decoder := newDecoder(newTables(r, false))
	for _, a := range audits {
		absent := func(ctx context.Context, each func(*kgo.Record) error) (err error) {
			if a.holdings, err = r.holdings(ctx, a.topic); err != nil {
				return err
			}
			return a.eachAbsent(ctx, each)
		}
		if _, err := (&reload{decoder: decoder, topic: a.topic, source: absent, keepsLetters: true}).run(ctx); err != nil {
			return err
		}
	}
	return nil
}

// Retry implements pipeline.Mender. A letter stays in its table, as a record of what happened.
func (p *Pipeline) Retry(ctx context.Context, period pipeline.Period) pipeline.Result {
	r := &run{Pipeline: p}
	return r.result(r.retry(ctx, period))
}

func (r *run) retry(ctx context.Context, period pipeline.Period) error {
	topics, err := r.topics(ctx)
	if err != nil {
		return err
	}
	decoder := newDecoder(newTables(r, false))
	var stillDead int64
	// One row that the warehouse rejects fails its whole job, so those that it has rejected before go last.
	for _, rejected := range []bool{false, true} {
		for _, topic := range topics {
			n, err := (&reload{decoder: decoder, topic: topic, source: r.letters(topic, period, rejected)}).run(ctx)
			if err != nil {
				return err
			}
			stillDead += n
		}
	}
	if stillDead > 0 {
		r.notes = append(r.notes, fmt.Sprintf("%d dead letters still do not fit; `bqferry errors list` says why", stillDead))
	}
	return nil
}

// letters gives the messages of the whole dead letters that are neither loaded nor dismissed.
func (p *Pipeline) letters(topic string, period pipeline.Period, rejected bool) messages {
	return func(ctx context.Context, each func(*kgo.Record) error) error {
		h, err := p.holdings(ctx, topic)
		if err != nil || len(h.dead) == 0 {
			return err
		}
		if err := h.traced(); err != nil {
			return err
		}
		dismissed, err := p.dismissed(ctx, h.dead[0], topic)
		if err != nil {
			return err
		}
		columns := "_kafka_partition, _kafka_offset, _kafka_timestamp, _key, payloadBytes, attributes, cause, truncated"
		previous := position{offset: noOffset}
		return h.openLetters(columns, period).within("", " ORDER BY 1, 2").run(ctx, h, func(r warehouse.Record) error {
			at := position{int32(r.Int(0)), r.Int(1)}
			if at == previous || dismissed.has(at) || r[7].Value == true || (r.Text(6) == string(row.Rejected)) != rejected {
				return nil
			}
			previous = at
			record := &kgo.Record{Topic: topic, Partition: at.partition, Offset: at.offset, Timestamp: r.Time(2), Key: bytesOf(r[3]), Value: bytesOf(r[4])}
			if len(record.Value) == 0 {
				record.Value = p.emptyValue(row.Cause(r.Text(6)))
			}
			headers, _ := r[5].Value.([]any)
			for _, header := range headers {
				if h, ok := header.(warehouse.Record); ok && len(h) == 2 {
					record.Headers = append(record.Headers, kgo.RecordHeader{Key: h.Text(0), Value: headerValue(h.Text(1))})
				}
			}
			return each(record)
		})
	}
}

// emptyValue returns the value of a message whose letter has no payload: nil for a tombstone, and
// else no bytes. A tombstone is never decoded and needs no values, so it cannot die of those.
func (p *Pipeline) emptyValue(cause row.Cause) []byte {
	if p.cfg.LatestByKey && cause != row.Undecodable && cause != row.MissingRequired {
		return nil
	}
	return []byte{}
}

// bytesOf returns a BYTES value, or nil for NULL.
func bytesOf(c warehouse.Cell) []byte {
	text, ok := c.Value.(string)
	if !ok {
		return nil
	}
	data, _ := base64.StdEncoding.DecodeString(text) // its printed form
	return data
}
