package stream

import (
	"context"
	"fmt"
	"slices"

	"github.com/bqferry/bqferry/internal/bucket"
	"github.com/bqferry/bqferry/internal/ledger"
	"github.com/bqferry/bqferry/internal/pipeline"
	"github.com/bqferry/bqferry/internal/warehouse"
)

// dismissals are what the ledger keeps of one table and topic. Their JSON is a stored format.
type dismissals []dismissal

type dismissal struct {
	Partition int32 `json:"partition"`
	First     int64 `json:"first"`
	Last      int64 `json:"last"`
}

func (d dismissals) has(at position) bool {
	return slices.ContainsFunc(d, func(s dismissal) bool {
		return s.Partition == at.partition && at.offset >= s.First && at.offset <= s.Last
	})
}

func dismissalUnit(topic string) string { return "dismissed " + topic }

func (p *Pipeline) dismissed(ctx context.Context, table warehouse.Table, topic string) (dismissals, error) {
	if p.env.Bucket == "" {
		return nil, nil
	}
	root, err := p.openBucket(ctx)
	if err != nil {
		return nil, err
	}
	head, err := ledger.New[dismissals](root, p.env, table).Head(ctx, dismissalUnit(topic))
	return head.Loaded, err
}

// Dismiss implements pipeline.Mender. It changes no table.
func (p *Pipeline) Dismiss(ctx context.Context, period pipeline.Period) (count int64, err error) {
	root, err := p.openBucket(ctx)
	if err != nil {
		return 0, err
	}
	type place struct{ table, topic string }
	tables, found := make(map[string]warehouse.Table), make(map[place]dismissals)
	err = p.eachAside(ctx, period, func(a aside) {
		at := place{a.table.Name, a.topic}
		tables[at.table], found[at] = a.table, found[at].with(a.position)
		count++
	})
	if err != nil {
		return 0, err
	}
	for at, more := range found {
		_, err := ledger.New[dismissals](root, p.env, tables[at.table]).Sync(ctx, dismissalUnit(at.topic),
			func(_ context.Context, head ledger.Head[dismissals], _ *bucket.Bucket) (*ledger.Plan[dismissals], error) {
				return &ledger.Plan[dismissals]{Loaded: slices.Concat(head.Loaded, more)}, nil
			})
		if err != nil {
			return 0, fmt.Errorf("record what is dismissed in %s: %w", at.table, err)
		}
	}
	return count, nil
}

// with widens the partition's one stretch of offsets to take in a position.
func (d dismissals) with(at position) dismissals {
	i := slices.IndexFunc(d, func(s dismissal) bool { return s.Partition == at.partition })
	if i < 0 {
		return append(d, dismissal{at.partition, at.offset, at.offset})
	}
	d[i].First, d[i].Last = min(d[i].First, at.offset), max(d[i].Last, at.offset)
	return d
}
