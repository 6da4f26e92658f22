package stream

import (
	"errors"
	"sync/atomic"

	"github.com/twmb/franz-go/pkg/kgo"
)

// maxUnpolled is how much may be decompressed ahead of the poller, beyond one batch.
const maxUnpolled = 16 << 20

// rationed decompresses no further batch while maxUnpolled bytes are waiting. The client otherwise
// decompresses a fetch whole, and a small one can hold thousands of batches of maxBatch each.
// It fetches again from the first batch that was put off.
type rationed struct {
	kgo.Decompressor
	unpolled atomic.Int64
}

var errPutOff = errors.New("too much is decompressed already")

func (c *cluster) newRationed() *rationed {
	return &rationed{Decompressor: c.client.OptValue(kgo.WithDecompressor).(kgo.Decompressor)} // bounded by maxBatch
}

func (r *rationed) Decompress(src []byte, codec kgo.CompressionCodecType) ([]byte, error) {
	if r.unpolled.Load() >= maxUnpolled {
		return nil, errPutOff
	}
	out, err := r.Decompressor.Decompress(src, codec)
	r.unpolled.Add(int64(len(out)))
	return out, err
}

// polled gives back the ration of a partition's fetch. Some bytes never reach a poll, such as those
// of aborted messages, so the count starts afresh once it has held up a partition altogether.
func (r *rationed) polled(fetched kgo.FetchPartition) {
	var bytes int64
	for _, record := range fetched.Records {
		if record.Attrs.CompressionType() != 0 {
			bytes += int64(payload(record) + recordOverhead)
		}
	}
	if r.unpolled.Add(-bytes) < 0 || errors.Is(fetched.Err, errPutOff) {
		r.unpolled.Store(0)
	}
}
