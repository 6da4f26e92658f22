package stream

import (
	"context"
	"fmt"
	"slices"

	"github.com/bqferry/bqferry/internal/warehouse"
)

// unstarted returns the partitions if the group has no offset for any of them, and else none.
func unstarted(extents []extent) map[partitionID]bool {
	ids := make(map[partitionID]bool)
	if !slices.ContainsFunc(extents, func(e extent) bool { return e.committed != noOffset }) {
		for _, e := range extents {
			ids[e.partitionID] = true
		}
	}
	return ids
}

// starts says where partitions with no offset begin. Kafka forgets an idle group's offsets, so a
// partition that has rows in the tables is not new, and its start is not guessed.
func (r *run) starts(ctx context.Context, extents []extent) (map[partitionID]int64, error) {
	if len(extents) == 0 {
		return nil, nil
	}
	starts, err := r.offsetsOf(ctx, extents, r.cfg.Start, r.cfg.startTime)
	if err != nil {
		return nil, err
	}
	loaded, err := r.loadedUpTo(ctx, extents)
	if err != nil {
		return nil, err
	}
	for _, e := range extents {
		switch next, found := loaded[e.partitionID]; {
		case found && r.adopt:
			starts[e.partitionID] = next
		case found:
			return nil, warehouse.Refusef("the group %s has no offset for %s, yet %s or its dead letters have rows from there, up to "+
				"offset %d. Kafka may have forgotten the group, or its name has changed. To go on after the last row, %s; "+
				"if those rows came from another topic of this name, use --to earliest",
				r.kafka.group, e.partitionID, r.cfg.rowTables(), next-1, r.resetAdvice(toTable))
		case !r.unstarted[e.partitionID]:
			starts[e.partitionID] = e.start
		}
	}
	return starts, nil
}

// loadedUpTo returns the offset after the highest that the tables hold, for each partition that has rows.
func (p *Pipeline) loadedUpTo(ctx context.Context, extents []extent) (map[partitionID]int64, error) {
	loaded := make(map[partitionID]int64)
	for _, topic := range topicsOf(extents) {
		h, err := p.holdings(ctx, topic)
		if err != nil {
			return nil, err
		}
		rows := h.positions(h.all(), anyTime)
		if rows.empty() {
			continue
		}
		err = rows.within("SELECT p, MAX(o) FROM (", ") AS positions GROUP BY p").run(ctx, p.env.Warehouse, func(r warehouse.Record) error {
			loaded[partitionID{topic, int32(r.Int(0))}] = r.Int(1) + 1
			return nil
		})
		if err != nil {
			return nil, fmt.Errorf("look for rows of %s: %w", topic, err)
		}
	}
	return loaded, nil
}
