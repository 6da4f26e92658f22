package stream

import (
	"sync/atomic"

	"github.com/twmb/franz-go/pkg/kgo"
)

const (
	// fetchMemory is what the fetches from all brokers together should take once decompressed.
	fetchMemory = 4 << 20
	// maxBatch bounds one of a producer's batches once decompressed, which no fetch size can.
	maxBatch = 128 << 20
	// batchHeader is more than what a batch has besides its messages.
	batchHeader = 128
)

// fetchSizer keeps a client's fetches within fetchMemory. Kafka bounds a fetch by its compressed
// bytes, and messages that are tiny or compress well take many times that in memory.
type fetchSizer struct {
	brokers, partitions int
	// Of the batches since the last adjustment:
	wire, memory, largest atomic.Int64
}

func newFetchSizer(extents []extent) *fetchSizer {
	leaders := make(map[int32]bool)
	for _, e := range extents {
		leaders[e.leader] = true
	}
	return &fetchSizer{brokers: max(len(leaders), 1), partitions: max(len(extents), 1)}
}

// options starts on the assumption that messages compress very well.
func (s *fetchSizer) options() []kgo.Opt {
	broker, partition := s.limits(fetchMemory/32, 0)
	// In a fetch session the broker would keep a partition's first limit until that partition moved.
	return []kgo.Opt{kgo.FetchMaxBytes(broker), kgo.FetchMaxPartitionBytes(partition), kgo.DisableFetchSessions(), kgo.WithHooks(s)}
}

// limits shares out bytes. Partitions get equal shares, since each has one append in flight: a
// round from only a few of them would take longer to write. But a share has room for the largest
// batch, as a broker sends one that is over it for only one partition of a fetch.
func (s *fetchSizer) limits(bytes, batch int) (broker, partition int32) {
	broker = int32(max(bytes/s.brokers, bytes/8, 16<<10))
	return broker, min(int32(max(bytes/s.partitions, bytes/16, batch+batch/8+batchHeader)), broker)
}

func (s *fetchSizer) OnFetchBatchRead(_ kgo.BrokerMetadata, _ string, _ int32, batch kgo.FetchBatchMetrics) {
	s.largest.Store(max(s.largest.Load(), int64(batch.CompressedBytes))) // a race only loses a hint
	s.wire.Add(int64(batch.CompressedBytes))
	s.memory.Add(int64(max(batch.UncompressedBytes, batch.CompressedBytes) + batch.NumRecords*recordOverhead))
}

func (s *fetchSizer) adjust(client *kgo.Client) {
	if s.memory.Load() >= fetchMemory/32 {
		memory := s.memory.Swap(0)
		client.UpdateFetchMaxBytes(s.limits(int(fetchMemory*min(s.wire.Swap(0), memory)/memory), int(s.largest.Swap(0))))
	}
}
