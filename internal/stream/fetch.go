package stream

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/bqferry/bqferry/internal/warehouse"
)

// stretch is the offsets of a partition from one up to, but not including, another.
type stretch struct{ from, to int64 }

// read calls each for the committed messages of some stretches, which are in order.
func (c *cluster) read(ctx context.Context, e extent, wanted []stretch, each func(*kgo.Record) error) (err error) {
	for next := int64(0); len(wanted) > 0; wanted = dropBefore(wanted, next) {
		var records []*kgo.Record
		if records, next, err = c.fetch(ctx, e, max(next, wanted[0].from)); err != nil {
			return err
		}
		for _, record := range records {
			if wanted = dropBefore(wanted, record.Offset); len(wanted) > 0 && record.Offset >= wanted[0].from {
				if err := each(record); err != nil {
					return err
				}
			}
		}
	}
	return nil
}

func dropBefore(stretches []stretch, offset int64) []stretch {
	for len(stretches) > 0 && stretches[0].to <= offset {
		stretches = stretches[1:]
	}
	return stretches
}

// fetch reads some committed messages from an offset on, outside the group. It returns
// the offset to go on from. Unlike a consumer, it can tell that offsets hold no message.
func (c *cluster) fetch(ctx context.Context, e extent, offset int64) (records []*kgo.Record, next int64, err error) {
	records, err = patiently(ctx, func() (records []*kgo.Record, err error) {
		if records, next, err = c.fetchOnce(ctx, e, offset); err == nil {
			return records, nil
		}
		if leader := c.leaderOf(ctx, e); leader != e.leader {
			e.leader = leader
			records, next, err = c.fetchOnce(ctx, e, offset)
		}
		return records, err
	})
	return records, next, err
}

// leaderOf returns a partition's leader as it is now, or else as it was.
func (c *cluster) leaderOf(ctx context.Context, e extent) int32 {
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	now, _, _ := c.partitions(ctx) // the fetch's own error says what is wrong
	if i := slices.IndexFunc(now, func(n extent) bool { return n.partitionID == e.partitionID }); i >= 0 && now[i].leader >= 0 {
		return now[i].leader
	}
	return e.leader
}

func (c *cluster) fetchOnce(ctx context.Context, e extent, offset int64) ([]*kgo.Record, int64, error) {
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	partition := kmsg.NewFetchRequestTopicPartition()
	partition.Partition, partition.FetchOffset, partition.PartitionMaxBytes = e.number, offset, 1<<20
	request := kmsg.NewPtrFetchRequest()
	request.IsolationLevel, request.MaxBytes = 1, 1<<20
	request.Topics = []kmsg.FetchRequestTopic{{Topic: e.topic, TopicID: e.topicID, Partitions: []kmsg.FetchRequestTopicPartition{partition}}}
	if offset < e.end {
		request.MinBytes, request.MaxWaitMillis = 1, 1000
	}
	step := "read " + e.String()
	response, err := request.RequestWith(ctx, c.client.Broker(int(e.leader)))
	switch {
	case overReadLimit(err):
		return nil, 0, warehouse.Mark(fmt.Errorf("%s: the batch at offset %d is over %d MiB, which is the limit", step, offset, maxBatch>>20),
			warehouse.ErrRefused, kgo.ErrMaxDecompress)
	case err != nil:
		return nil, 0, c.explain(step, err)
	case len(response.Topics) != 1 || len(response.Topics[0].Partitions) != 1:
		return nil, 0, c.explain(step, cmp.Or(kerr.ErrorForCode(response.ErrorCode), errEmptyAnswer))
	}
	raw := &response.Topics[0].Partitions[0]
	options := kgo.ProcessFetchPartitionOpts{Offset: offset, IsolationLevel: kgo.ReadCommitted(), Topic: e.topic, Partition: e.number}
	fetched, next := kgo.ProcessFetchPartition(options, raw, c.newRationed(), nil)
	if batch, ok := errors.AsType[*kgo.ErrDecompressTooLarge](fetched.Err); ok {
		return nil, 0, batchTooLarge(e.partitionID, batch)
	}
	if errors.Is(fetched.Err, errPutOff) { // after batches that were all aborted
		return nil, next, nil
	}
	if fetched.Err == nil && next <= offset && offset < e.end {
		if len(raw.RecordBatches) > 0 || raw.LastStableOffset < e.end || response.ThrottleMillis > 0 {
			return nil, 0, fmt.Errorf("%s at offset %d: %w", step, offset, errEmptyAnswer)
		}
		if compacted, err := c.compacts(ctx, e.topic); !compacted {
			return nil, 0, errors.Join(fmt.Errorf("%s at offset %d: %w", step, offset, errEmptyAnswer), err)
		}
		next = e.end // compaction has removed all that was there
	}
	return fetched.Records, next, c.explain(step, fetched.Err)
}

var errEmptyAnswer = errors.New("the broker answered with no messages")

// compacts reports whether offsets at the end of a topic's partitions can be left with no batch at
// all. Of any other topic, an empty answer means only that the broker was slow.
func (c *cluster) compacts(ctx context.Context, topic string) (bool, error) {
	all, err := c.admin.DescribeTopicConfigs(ctx, topic)
	described, missing := all.On(topic, nil)
	if err = cmp.Or(err, missing, described.Err); err != nil {
		return false, fmt.Errorf("see whether the topic is compacted, which needs DescribeConfigs on it: %w", err)
	}
	return slices.ContainsFunc(described.Configs, func(c kadm.Config) bool {
		return c.Key == "cleanup.policy" && strings.Contains(c.MaybeValue(), "compact")
	}), nil
}

// overReadLimit recognises the client's refusal of an answer, which has no type.
func overReadLimit(err error) bool {
	return err != nil && strings.Contains(err.Error(), "invalid large response size")
}

func batchTooLarge(id partitionID, batch *kgo.ErrDecompressTooLarge) error {
	return warehouse.Mark(fmt.Errorf("%s: the batch of offsets %d to %d is over %d MiB once decompressed, which is the limit",
		id, batch.Offset, batch.NextOffset-1, maxBatch>>20), warehouse.ErrRefused, kgo.ErrMaxDecompress)
}
