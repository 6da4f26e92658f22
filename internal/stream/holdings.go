package stream

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/bqferry/bqferry/internal/guard"
	"github.com/bqferry/bqferry/internal/pipeline"
	"github.com/bqferry/bqferry/internal/row"
	"github.com/bqferry/bqferry/internal/warehouse"
)

// statement is SQL that both warehouses read, with the values of its question marks.
type statement struct {
	sql  string
	args []any
}

func (s statement) empty() bool { return s.sql == "" }

func (s statement) within(before, after string) statement {
	return statement{before + s.sql + after, s.args}
}

func (s statement) then(sql string, next statement) statement {
	return statement{s.sql + sql + next.sql, slices.Concat(s.args, next.args)}
}

func (s statement) run(ctx context.Context, w warehouse.Reader, each func(warehouse.Record) error) error {
	return w.Query(ctx, s.sql, s.args, each)
}

var anyTime pipeline.Period

// holdings are the tables that may have a topic's messages, and can say which.
type holdings struct {
	warehouse.Reader
	topic string
	// dead has one table at most.
	rows, dead []warehouse.Table
	// untraced are tables without the lineage columns.
	untraced []string
}

func (p *Pipeline) holdings(ctx context.Context, topic string) (*holdings, error) {
	h := &holdings{Reader: p.env.Warehouse, topic: topic}
	dead := template(p.cfg.DeadLetters).fill(topic, "")
	names := []string{p.cfg.rowTables().fill(topic, "")}
	if before, after, bySchema := strings.Cut(p.cfg.rowTables().withSchema(topic, schemaSlot), schemaSlot); bySchema {
		listed, err := p.env.Warehouse.List(ctx, before)
		if err != nil {
			return nil, fmt.Errorf("list the tables %s*: %w", before, err)
		}
		names = slices.DeleteFunc(listed, func(name string) bool { return name == dead || !strings.HasSuffix(name, after) })
	}
	tables, err := p.describe(ctx, append(names, dead))
	for _, table := range tables {
		lacks := func(c row.Column) bool { return row.Index(table.Columns, c.Name) < 0 }
		switch name := table.Name; {
		case slices.ContainsFunc(lineageColumns, lacks):
			if name != dead && !p.cfg.rowTables().bySchema() {
				h.untraced = append(h.untraced, name)
			}
		case name == dead:
			h.dead = append(h.dead, table)
		case slices.ContainsFunc(letterColumns, lacks): // not another topic's dead letters
			h.rows = append(h.rows, table)
		}
	}
	return h, err
}

// describe returns those of the names that are tables, in order.
func (p *Pipeline) describe(ctx context.Context, names []string) ([]warehouse.Table, error) {
	tables := make([]warehouse.Table, len(names))
	err := guard.Each(ctx, tablesAtOnce, names, func(ctx context.Context, name string) error {
		switch table, err := p.env.Warehouse.Describe(ctx, name); {
		case errors.Is(err, warehouse.ErrNotFound):
		case err != nil:
			return fmt.Errorf("read table %s: %w", name, err)
		case !table.IsView:
			table.Name = name
			tables[slices.Index(names, name)] = table
		}
		return nil
	})
	return slices.DeleteFunc(tables, func(t warehouse.Table) bool { return t.Name == "" }), err
}

func (h *holdings) all() []warehouse.Table { return slices.Concat(h.rows, h.dead) }

// traced refuses work that depends on knowing which messages the tables have.
func (h *holdings) traced() error {
	if len(h.untraced) > 0 {
		return warehouse.Refusef("%s lacks the _kafka_* columns, so its rows cannot be matched with messages", h.untraced[0])
	}
	return nil
}

// from selects the topic's rows of one table whose messages are of the period. A row whose
// timestamp was rescued is in every period.
func (h *holdings) from(columns string, table warehouse.Table, period pipeline.Period) statement {
	s := statement{
		fmt.Sprintf("SELECT %s FROM %s WHERE _kafka_topic = ? AND (%s)", columns, h.QuoteTable(table.Name), table.AllPartitions(h)),
		[]any{h.topic},
	}
	if !period.From.IsZero() {
		s = s.then(" AND ", statement{"(_kafka_timestamp IS NULL OR _kafka_timestamp >= ?)", []any{period.From}})
	}
	if !period.To.IsZero() {
		s = s.then(" AND ", statement{"(_kafka_timestamp IS NULL OR _kafka_timestamp < ?)", []any{period.To}})
	}
	return s
}

// positions selects the partition p and offset o of each row that the tables have. It is empty if there are none.
func (h *holdings) positions(tables []warehouse.Table, period pipeline.Period) (s statement) {
	for i, table := range tables {
		next := h.from("_kafka_partition AS p, _kafka_offset AS o", table, period)
		if i == 0 {
			s = next
		} else {
			s = s.then(" UNION ALL ", next)
		}
	}
	return s
}

// openLetters selects the dead letters whose messages have no row yet. columns must give
// _kafka_partition and _kafka_offset.
func (h *holdings) openLetters(columns string, period pipeline.Period) statement {
	s := h.from(columns, h.dead[0], period).within("SELECT * FROM (", ") AS letters")
	if rows := h.positions(h.rows, period); !rows.empty() {
		s = s.then(" WHERE NOT EXISTS ", rows.within("(SELECT 1 FROM (",
			") AS loaded WHERE loaded.p = letters._kafka_partition AND loaded.o = letters._kafka_offset)"))
	}
	return s
}

// offsetRows is the SQL, from FROM's table on, of the rows of one partition from one offset to another.
// It is for people to run, so it has no parameters; a topic's name has no character that needs escaping.
func offsetRows(r warehouse.Reader, table warehouse.Table, id partitionID, first, last int64) string {
	sql := fmt.Sprintf("%s WHERE _kafka_topic = '%s' AND _kafka_partition = %d AND _kafka_offset BETWEEN %d AND %d",
		r.QuoteTable(table.Name), id.topic, id.number, first, last)
	if table.Partitioning.RequireFilter {
		sql += " AND (" + table.AllPartitions(r) + ")"
	}
	return sql
}

// batchRows is offsetRows for the batch that a checkpoint names.
func (p *Pipeline) batchRows(ctx context.Context, name string, e extent, c checkpoint) string {
	table, _ := p.env.Warehouse.Describe(ctx, name) // if that fails, so does the query, and says why
	table.Name = name
	return offsetRows(p.env.Warehouse, table, e.partitionID, c.first, e.committed-1)
}
