package message

import (
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/bqferry/bqferry/internal/row"
	"github.com/bqferry/bqferry/internal/stream/tables"
)

// lineageColumns are the columns of a schema that are filled from the message and not from its value.
// One that the table lacks is nil.
type lineageColumns struct {
	topic, topicID, partition, offset, timestamp, key, deleted *row.Field
	// loadedAt is a history's, and now its value. A merge relies on that being taken after the messages were fetched.
	loadedAt *row.Field
	now      row.Value
}

func lineageColumnsOf(s *row.Schema) lineageColumns {
	l := lineageColumns{
		topic: s.Named(row.KafkaTopicColumn), topicID: s.Named(row.KafkaTopicIDColumn),
		partition: s.Named(row.KafkaPartitionColumn), offset: s.Named(row.KafkaOffsetColumn),
		timestamp: s.Named(row.KafkaTimestampColumn), key: s.Named(row.KeyColumn), deleted: s.Named(row.DeletedColumn),
	}
	if l.deleted != nil {
		l.loadedAt, l.now = s.Named(row.LoadedAtColumn), row.Instant(tables.LoadTime())
	}
	return l
}

// fill writes a message's lineage. Builder.Fill alone would do, but the typed Put methods take half
// the time, so Fill is left with rescuing a value that does not fit.
func (l *lineageColumns) fill(b *row.Builder, topic, topicID []byte, record *kgo.Record) {
	if l.topic != nil && !b.PutUTF8(l.topic, topic) {
		b.Fill(l.topic, row.Text(topic))
	}
	if l.topicID != nil && len(topicID) > 0 && !b.PutUTF8(l.topicID, topicID) {
		b.Fill(l.topicID, row.Text(topicID))
	}
	if l.partition != nil && !b.PutInt(l.partition, int64(record.Partition)) {
		b.Fill(l.partition, row.Int(int64(record.Partition)))
	}
	if l.offset != nil && !b.PutInt(l.offset, record.Offset) {
		b.Fill(l.offset, row.Int(record.Offset))
	}
	if l.timestamp != nil && !b.PutMicros(l.timestamp, record.Timestamp.UnixMicro()) {
		b.Fill(l.timestamp, row.Instant(record.Timestamp))
	}
	if l.loadedAt != nil && !b.PutMicros(l.loadedAt, l.now.Int) {
		b.Fill(l.loadedAt, l.now)
	}
	if l.key != nil && record.Key != nil {
		if key := b.Conceal(record.Key); !b.PutBytes(l.key, key) {
			b.Fill(l.key, row.Value{Kind: row.KindBytes, Bytes: key})
		}
	}
}
