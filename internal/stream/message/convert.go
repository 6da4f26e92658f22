// Package message turns Kafka messages into rows and dead letters, on every core, through the ingest layer.
// Each partition's rows stay in the order of their offsets within each table.
package message

import (
	"context"
	"runtime"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/bqferry/bqferry/internal/decode"
	"github.com/bqferry/bqferry/internal/guard"
	"github.com/bqferry/bqferry/internal/ingest"
	"github.com/bqferry/bqferry/internal/period"
	"github.com/bqferry/bqferry/internal/stream/kafka"
	"github.com/bqferry/bqferry/internal/stream/tables"
	"github.com/bqferry/bqferry/internal/stream/writer"
)

const (
	// ChunkBytes is the most that one core converts at a time, and so about the size of an append.
	ChunkBytes = 4 << 20
	// lineageBytes is about what a row has beyond its message.
	lineageBytes = 72
)

// RoundBytes bounds the Weight of the messages that are converted together.
func RoundBytes() int { return min(max(runtime.GOMAXPROCS(0), 2)*6<<20, 32<<20) }

// Weight is what a message counts for against RoundBytes: its size, or for a small one half of its memory.
func Weight(record *kgo.Record) int {
	bytes := kafka.PayloadSize(record)
	return max(bytes, (bytes+kafka.RecordOverhead)/2)
}

// Messages are some messages of one topic, in order.
type Messages struct {
	// LineageID is the topic's. It is empty for dead letters that were stored without one.
	LineageID string
	Records   []*kgo.Record
}

// Converted is what some messages became.
type Converted struct {
	Rows    []*writer.Rows
	Letters []DeadLetter
	// Skipped counts the messages that became neither.
	Skipped writer.Tally
	// Last is the timestamp of the last message that is not dated in the future.
	Last time.Time
}

// Merge adds what later messages became to c.
func (c *Converted) Merge(later Converted) {
	c.Rows, c.Letters = append(c.Rows, later.Rows...), append(c.Letters, later.Letters...)
	c.Skipped.Merge(later.Skipped)
	c.Last = period.Later(c.Last, later.Last)
}

// Free gives back the memory of the rows.
func (c *Converted) Free() {
	for _, rows := range c.Rows {
		rows.Free()
	}
	c.Rows = nil
}

// Converter converts the messages of one stream. It is safe for concurrent use.
type Converter struct {
	tables *tables.Set
	format decode.Format
	// workers has one for each core.
	workers chan *worker
}

// NewConverter returns a converter that creates and changes the set's tables as messages need them.
func NewConverter(set *tables.Set, format decode.Format) *Converter {
	c := &Converter{tables: set, format: format, workers: make(chan *worker, runtime.GOMAXPROCS(0))}
	for range cap(c.workers) {
		c.workers <- newWorker(set, format)
	}
	return c
}

// chunk is consecutive messages for one core.
type chunk struct {
	Messages
	// input is the index of the Messages that it is part of.
	input int
	// size is roughly that of their rows.
	size int
	// onlyLearns is true if the messages are shown to their tables, and not converted.
	onlyLearns bool
	// putOff is true if a table has to change before the chunk can be converted.
	putOff bool
	result Converted
}

// Convert returns what became of each of the inputs. A chunk that meets a new field is put off whole,
// and not just that message, so that its rows stay in order.
func (c *Converter) Convert(ctx context.Context, inputs ...Messages) ([]Converted, error) {
	chunks := split(inputs)
	if err := c.eachChunk(ctx, chunks, (*worker).try); err != nil {
		return nil, err
	}
	putOff := slices.DeleteFunc(slices.Clone(chunks), func(c *chunk) bool { return !c.putOff })
	if err := c.growTables(ctx, putOff); err != nil {
		return nil, err
	}
	if err := c.eachChunk(ctx, putOff, (*worker).finish); err != nil {
		return nil, err
	}
	results := make([]Converted, len(inputs))
	for _, chunk := range chunks {
		chunk.result.Last = lastTimestamp(chunk.Records)
		results[chunk.input].Merge(chunk.result)
	}
	return results, nil
}

func split(inputs []Messages) (chunks []*chunk) {
	for n, input := range inputs {
		start, size := 0, 0
		for i, record := range input.Records {
			size += len(record.Value) + lineageBytes
			if size >= ChunkBytes || i == len(input.Records)-1 {
				part := Messages{input.LineageID, input.Records[start : i+1]}
				chunks = append(chunks, &chunk{Messages: part, input: n, size: size})
				start, size = i+1, 0
			}
		}
	}
	return chunks
}

func (c *Converter) eachChunk(
	ctx context.Context, chunks []*chunk, do func(*worker, context.Context, *chunk) error,
) error {
	return guard.Each(ctx, cap(c.workers), chunks, func(ctx context.Context, chunk *chunk) error {
		w := <-c.workers
		defer func() { c.workers <- w }()
		return do(w, ctx, chunk)
	})
}

// growTables learns from the chunks one after another, so that new columns come in the order of the messages.
func (c *Converter) growTables(ctx context.Context, chunks []*chunk) (err error) {
	var met []*ingest.Table
	w := <-c.workers
	defer func() { c.workers <- w }()
	for _, chunk := range chunks {
		if met, err = w.learn(ctx, chunk.Records, met); err != nil {
			return err
		}
	}
	return ingest.GrowAll(ctx, met)
}

// Learner shows messages to their tables without converting them, so that the next change of a table
// adds their fields too. It is not safe for concurrent use.
type Learner struct {
	worker *worker
	met    []*ingest.Table
}

// NewLearner returns a learner that takes none of the converter's workers.
func (c *Converter) NewLearner() *Learner { return &Learner{worker: newWorker(c.tables, c.format)} }

// Learn notes the fields of some messages of one topic.
func (l *Learner) Learn(ctx context.Context, records []*kgo.Record) (err error) {
	l.met, err = l.worker.learn(ctx, records, l.met)
	return err
}

// Grow changes the tables now. One that does not exist is left for its first message to create.
func (l *Learner) Grow(ctx context.Context) error {
	return ingest.GrowAll(ctx, slices.DeleteFunc(l.met, func(t *ingest.Table) bool { return !t.State().Exists }))
}

func lastTimestamp(records []*kgo.Record) time.Time {
	horizon := period.Horizon()
	for _, record := range slices.Backward(records) {
		if !record.Timestamp.After(horizon) {
			return record.Timestamp
		}
	}
	return time.Time{}
}
