package stream

import (
	"context"
	"time"

	"github.com/bqferry/bqferry/internal/pipeline"
	"github.com/bqferry/bqferry/internal/warehouse"
)

// Position is the group's place in one partition.
type Position struct {
	Topic     string `json:"topic"`
	Partition int32  `json:"partition"`
	// Start and End bound the committed messages that Kafka holds; End is not included.
	Start int64 `json:"start"`
	End   int64 `json:"end"`
	// Offset is the next to be read, or -1 if the group has none.
	Offset int64 `json:"offset"`
	Lag    int64 `json:"lag"`
	// Pending is how many offsets below Offset are of a batch that may not be visible yet.
	Pending int64 `json:"pending"`
	// Newest is the timestamp of the latest message that has landed.
	Newest time.Time `json:"newest,omitzero"`
}

// Offsets returns the group's place in each partition.
func (p *Pipeline) Offsets(ctx context.Context) ([]Position, error) {
	extents, err := p.kafka.survey(ctx)
	if err != nil {
		return nil, err
	}
	positions := make([]Position, len(extents))
	for i, e := range extents {
		c, err := p.checkpointOf(e)
		if err != nil {
			return nil, err
		}
		positions[i] = Position{
			Topic: e.topic, Partition: e.number, Start: e.start, End: e.end, Offset: e.committed, Lag: e.lag(), Pending: e.committed - c.first,
		}
		if c.newest > 0 {
			positions[i].Newest = time.UnixMilli(c.newest).UTC()
		}
	}
	return positions, nil
}

// Status implements pipeline.Pipeline.
func (p *Pipeline) Status(ctx context.Context) (status pipeline.Status, err error) {
	positions, err := p.Offsets(ctx)
	for _, position := range positions {
		status.Backlog.Items += position.Lag
		if position.Newest.After(status.Newest) {
			status.Newest = position.Newest
		}
	}
	status.Backlog.Bytes = status.Backlog.Items * p.messageSize.Load()
	return status, err
}

// Check implements pipeline.Pipeline.
func (p *Pipeline) Check(ctx context.Context) (checks []pipeline.Check) {
	try := func(what string, err error) {
		check := pipeline.Check{What: what}
		if err != nil {
			check.Problem = err.Error()
		}
		checks = append(checks, check)
	}
	extents, err := p.kafka.survey(ctx)
	try("describe "+p.Info().Source+" and the group "+p.kafka.group, err)
	for i, e := range extents {
		if i == 0 || e.topic != extents[i-1].topic {
			_, _, err := p.kafka.fetch(ctx, e, e.end)
			try("read the topic "+e.topic, err)
		}
	}
	if p.cfg.Encoding.Named() {
		try("read schemas", p.format.Check(ctx))
	}
	topic := "topic"
	if len(extents) > 0 {
		topic = extents[0].topic
	}
	rows, dead := p.cfg.rowTables().fill(topic, ""), template(p.cfg.DeadLetters).fill(topic, "")
	try("write to "+rows, p.env.Warehouse.Permitted(ctx, rows, warehouse.Use{Alter: p.cfg.Evolves(), Jobs: true}))
	try("write to "+dead, p.env.Warehouse.Permitted(ctx, dead, warehouse.Use{Alter: true}))
	return checks
}
