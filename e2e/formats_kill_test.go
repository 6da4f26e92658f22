package e2e

import (
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// commitWatch makes a broker refuse more than 4 KB of offset metadata, as a real one does, and
// counts the commits that name rows still to be flushed.
type commitWatch struct {
	pending, refused atomic.Int32
	// before runs when such a commit arrives.
	before atomic.Pointer[func(count int32)]
}

// refusal returns the answer to a commit that is too long, or nil.
func (w *commitWatch) refusal(kreq kmsg.Request) kmsg.Response {
	req := kreq.(*kmsg.OffsetCommitRequest)
	resp := req.ResponseKind().(*kmsg.OffsetCommitResponse)
	var tooLong, pending bool
	for _, topic := range req.Topics {
		answer := kmsg.OffsetCommitResponseTopic{Topic: topic.Topic, TopicID: topic.TopicID}
		for _, p := range topic.Partitions {
			if p.Metadata != nil {
				tooLong, pending = tooLong || len(*p.Metadata) > 4096, pending || strings.Contains(*p.Metadata, ",")
			}
			answer.Partitions = append(answer.Partitions,
				kmsg.OffsetCommitResponseTopicPartition{Partition: p.Partition, ErrorCode: kerr.OffsetMetadataTooLarge.Code})
		}
		resp.Topics = append(resp.Topics, answer)
	}
	if tooLong {
		w.refused.Add(1)
		return resp
	}
	if before := w.before.Load(); pending && before != nil {
		(*before)(w.pending.Add(1))
	}
	return nil
}

func TestKillsWithThirtySchemas(t *testing.T) {
	const schemas, rounds, perRound = 30, 4, 90
	withFormatRigs(t, func(t *testing.T, r *formatRig) {
		var watch commitWatch
		r.kafka.ControlKey(kmsg.OffsetCommit.Int16(), func(req kmsg.Request) (kmsg.Response, error, bool) {
			r.kafka.KeepControl()
			resp := watch.refusal(req)
			return resp, nil, resp != nil
		})
		// The names differ from their start and are long, so that one checkpoint cannot hold them all.
		name := func(i int) string { return fmt.Sprintf("e%02d_%s", i, strings.Repeat("x", 120)) }
		var selects []string
		for i := range schemas {
			r.avro(i+1, fmt.Sprintf(`{"type":"record","name":%q,"fields":[{"name":"id","type":"string"}]}`, name(i)))
			selects = append(selects, fmt.Sprintf("SELECT CAST(id AS INT64) AS id, %d AS kind FROM raw.%s", i, name(i)))
		}
		r.configure(`topic: shop, table: "raw.{schema}", session_timeout: 2s`)
		for round := range rounds {
			var messages []string
			for n := round * perRound; n < (round+1)*perRound; n++ {
				// Each of the two partitions gets every schema.
				messages = append(messages, confluentFramed(n/2%schemas+1, fmt.Appendf([]byte{8}, "%04d", n)))
			}
			r.kafka.produce("shop", messages...)

			// The process dies with a commit on its way, which then lands: nothing of that batch is flushed.
			// In every other round it dies a moment later, among the flushes.
			p := r.start("serve", "--listen", "127.0.0.1:0")
			watch.pending.Store(0)
			watch.before.Store(new(func(count int32) {
				switch {
				case count != int32(1+round/2):
				case round%2 == 0:
					_ = p.cmd.Process.Kill()
				default:
					time.AfterFunc(10*time.Millisecond, func() { _ = p.cmd.Process.Kill() })
				}
			}))
			stopped := func() bool { return strings.Contains(p.stderr.String(), "the stream stopped") }
			eventually(t, "the kill", func() bool { return p.exited() || stopped() })
			if out := p.kill(); out.Code != -1 || stopped() {
				t.Fatal(out)
			}
			watch.before.Store(nil)
		}
		r.run(0, "run")
		got := r.query(fmt.Sprintf("SELECT COUNT(*) AS n, COUNT(DISTINCT id) AS ids, COUNT(CASE WHEN MOD(CAST(FLOOR(id / 2) AS INT64), %d) = kind THEN 1 END) AS placed FROM (%s) AS t",
			schemas, strings.Join(selects, " UNION ALL ")))[0]
		if want := fmt.Sprint(rounds * perRound); got["n"] != want || got["ids"] != want || got["placed"] != want || watch.refused.Load() > 0 {
			t.Errorf("got %v and %d commits that were too long; want %s of each", got, watch.refused.Load(), want)
		}
	}, kfake.SeedTopics(2, "shop"), kfake.GroupMinSessionTimeout(time.Second))
}
