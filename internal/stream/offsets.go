package stream

import (
	"context"
	"time"

	"github.com/bqferry/bqferry/internal/pipeline"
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
