package stream

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/bqferry/bqferry/internal/pipeline"
	"github.com/bqferry/bqferry/internal/row"
	"github.com/bqferry/bqferry/internal/warehouse"
)

// maxProblems bounds the groups that Problems keeps, since keys can be data.
const maxProblems = 1000

// position is a message's place within its topic.
type position struct {
	partition int32
	offset    int64
}

// topics returns the stream's topics. It asks Kafka only for a pattern's.
func (p *Pipeline) topics(ctx context.Context) ([]string, error) {
	if p.cfg.pattern == nil {
		return p.cfg.topics, nil
	}
	_, topics, err := p.kafka.partitions(ctx)
	return topics, err
}

// aside is a dead letter, or a row with rescued values, that is neither retried nor dismissed.
type aside struct {
	position
	topic string
	table warehouse.Table
	// faults have only their cause, field and Dead set.
	faults []pipeline.Problem
}

func (p *Pipeline) eachAside(ctx context.Context, period pipeline.Period, each func(aside)) error {
	topics, err := p.topics(ctx)
	if err != nil {
		return err
	}
	for _, topic := range topics {
		h, err := p.holdings(ctx, topic)
		if err != nil {
			return err
		}
		for i, table := range h.all() {
			query, faults := h.faults(table, i >= len(h.rows), period)
			if query.empty() {
				continue
			}
			dismissed, err := p.dismissed(ctx, table, topic)
			if err != nil {
				return err
			}
			err = query.run(ctx, h, func(r warehouse.Record) error {
				if at := (position{int32(r.Int(0)), r.Int(1)}); !dismissed.has(at) {
					each(aside{at, topic, table, faults(r)})
				}
				return nil
			})
			if err != nil {
				return fmt.Errorf("read %s: %w", table.Name, err)
			}
		}
	}
	return nil
}

// faults returns the query for what a table has set aside, and the reader of its rows.
func (h *holdings) faults(table warehouse.Table, dead bool, period pipeline.Period) (statement, func(warehouse.Record) []pipeline.Problem) {
	if dead {
		return h.openLetters("_kafka_partition, _kafka_offset, cause, field", period), func(r warehouse.Record) []pipeline.Problem {
			return []pipeline.Problem{{Cause: row.Cause(r.Text(2)), Field: r.Text(3), Dead: true}}
		}
	}
	schema := row.NewSchema(table.Columns, row.Rules{})
	if schema.Named(row.RescuedColumn) == nil {
		return statement{}, nil
	}
	query := h.from("_kafka_partition, _kafka_offset, _rescued", table, period).within("", " AND _rescued IS NOT NULL")
	return query, func(r warehouse.Record) (faults []pipeline.Problem) {
		text, isJSON := r[2].Value.(json.RawMessage)
		if !isJSON {
			text = json.RawMessage(r.Text(2))
		}
		var values map[string]json.RawMessage
		_ = json.Unmarshal(text, &values) // what someone else put there has no fields to report
		for path := range values {
			fault := pipeline.Problem{Cause: row.NewField, Field: row.FieldOfPath(path)}
			if schema.At(fault.Field) != nil {
				fault.Cause = row.TypeMismatch
			}
			if !slices.Contains(faults, fault) {
				faults = append(faults, fault)
			}
		}
		return faults
	}
}

// Problems implements pipeline.Mender. It scans the tables, so on BigQuery it is billed.
func (p *Pipeline) Problems(ctx context.Context, period pipeline.Period) ([]pipeline.Problem, error) {
	type group struct {
		count int64
		first aside
	}
	groups := make(map[pipeline.Problem]group)
	err := p.eachAside(ctx, period, func(a aside) {
		for _, fault := range a.faults {
			if _, known := groups[fault]; !known && len(groups) >= maxProblems {
				fault.Field = "(others)"
			}
			g := groups[fault]
			if g.count++; g.count == 1 || cmp.Or(strings.Compare(a.topic, g.first.topic),
				cmp.Compare(a.partition, g.first.partition), cmp.Compare(a.offset, g.first.offset)) < 0 {
				g.first = a
			}
			groups[fault] = g
		}
	})
	problems := slices.Collect(maps.Keys(groups))
	for i := range problems {
		problem := &problems[i]
		g := groups[*problem]
		problem.Count = g.count
		problem.Where = describeOffsets(partitionID{g.first.topic, g.first.partition}, g.first.offset, g.first.offset)
		problem.Fix = p.fix(*problem, g.first.table)
	}
	slices.SortFunc(problems, func(a, b pipeline.Problem) int {
		return cmp.Or(cmp.Compare(b.Count, a.Count), cmp.Compare(a.Cause, b.Cause), cmp.Compare(a.Field, b.Field), cmp.Compare(a.Where, b.Where))
	})
	return problems, err
}

func (p *Pipeline) fix(problem pipeline.Problem, table warehouse.Table) string {
	retry := fmt.Sprintf(", then run `bqferry errors retry %s`", p.quotedName())
	f := row.NewSchema(table.Columns, row.Rules{}).At(problem.Field)
	switch cause := problem.Cause; {
	case !problem.Dead && (cause == row.NewField || f == nil):
		return "the values are in _rescued; for later messages, add the column or let the table evolve"
	case !problem.Dead && problem.Field == row.KafkaTimestampColumn:
		return "the timestamps are too far from today for a partition, and are in _rescued; have the producer set them"
	case !problem.Dead && f.Type == row.Timestamp:
		return fmt.Sprintf("the values are in _rescued; if they are numbers, give their unit, as in `columns: {%s: TIMESTAMP_MILLIS}`", problem.Field)
	case !problem.Dead:
		return fmt.Sprintf("the values are in _rescued; the column is %s %s, so fix the producer or change the column", f.Mode, f.Type)
	case problem.Field == row.KeyColumn:
		return "have the producer set a key"
	case cause == row.MissingRequired:
		return "make the column NULLABLE" + retry
	case cause == row.NewField || cause == row.TypeMismatch:
		return "add a column that takes the value, or a JSON column _rescued" + retry
	case cause == row.TooLarge:
		return "have the producer send smaller messages; these stay in Kafka, at their offsets"
	case cause == row.Rejected:
		return "see errorMessage in " + table.Name + "; change the column" + retry
	case cause == row.Undecodable:
		return "see errorMessage in " + table.Name + "; if a schema or `format` was wrong, put it right" + retry
	default:
		return "fix the producer; or, if the messages are not JSON, set `format`" + retry
	}
}
