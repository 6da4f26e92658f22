package e2e

import (
	"context"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/bqferry/bqferry/internal/bqtest"
	"github.com/bqferry/bqferry/internal/testenv"
)

// ordeal runs three processes in one group, under a steady flow of messages, and kills them.
// Meanwhile answers to appends, commits and flushes are lost.
type ordeal struct {
	*workspace
	kafka  *broker
	server *bqtest.Server
	// program is the binary under test.
	program string
	// message returns the value of message n. One that is not JSON, nor framed, is a dead letter.
	message func(n int) string
	// tables are all that the messages may land in.
	tables []string
	// lossRate is one in how many answers to appends and flushes are lost.
	lossRate int

	mu     sync.Mutex
	random *rand.Rand
	// held is closed to let flushes go on. While it is set, they wait.
	held chan struct{}
	// waiting counts those flushes, and orphaned the ones whose process died as they waited.
	waiting, orphaned                     atomic.Int32
	lostAppends, lostCommits, lostFlushes atomic.Int32
}

const ordealPartitions = 6

// newOrdeal sets up a stream of the topic "t", with more keys for its config.
func newOrdeal(t *testing.T, keys string) *ordeal {
	o := &ordeal{
		workspace: newWorkspace(t), server: bqtest.Start(t, bqtest.Options{MaxStreamsPerHour: 100_000}), program: binary(t), random: rand.New(rand.NewPCG(1, 2)),
		kafka: startKafka(t, kfake.SeedTopics(ordealPartitions, "t"), kfake.GroupMinSessionTimeout(time.Second)),
	}
	o.write("bqferry.yaml", fmt.Sprintf("warehouse: %q\nstreams:\n  - {brokers: [%q], topic: t, group: ordeal, flush_interval: 50ms, session_timeout: 1s, %s}\n",
		o.server.URL(), o.kafka.Addr, keys))
	return o
}

func (o *ordeal) oneIn(n int) bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.random.IntN(n) == 0
}

func (o *ordeal) hook(ctx context.Context, call bqtest.Call) error {
	o.mu.Lock()
	held := o.held
	o.mu.Unlock()
	switch {
	case call.Method == "FlushRows" && held != nil:
		o.waiting.Add(1)
		select {
		case <-held:
		case <-ctx.Done():
			o.orphaned.Add(1)
			return ctx.Err()
		}
	case call.Method == "FlushRows" && o.oneIn(o.lossRate):
		o.lostFlushes.Add(1)
		return bqtest.ErrLoseAnswer
	case call.Method == "AppendRows" && o.oneIn(o.lossRate):
		o.lostAppends.Add(1)
		return bqtest.ErrLoseAnswer
	}
	return nil
}

// killBeforeFlush kills a process while flushes are held up, and reports whether one was its own.
func (o *ordeal) killBeforeFlush(p *process, wait time.Duration) bool {
	held := make(chan struct{})
	o.waiting.Store(0)
	o.orphaned.Store(0)
	o.mu.Lock()
	o.held = held
	o.mu.Unlock()
	for deadline := time.Now().Add(wait); o.waiting.Load() == 0 && time.Now().Before(deadline); {
		time.Sleep(10 * time.Millisecond)
	}
	time.Sleep(150 * time.Millisecond) // for the other members to get there
	p.kill()
	time.Sleep(50 * time.Millisecond) // for the server to see the connection close
	o.mu.Lock()
	o.held = nil
	o.mu.Unlock()
	close(held)
	return o.orphaned.Load() > 0
}

// produce sends messages until stop is called, which returns how many it sent.
func (o *ordeal) produce(pause time.Duration) (stop func() int) {
	var stopped atomic.Bool
	sent := make(chan int)
	go func() {
		n := 0
		for ; !stopped.Load(); n++ {
			o.kafka.Client.Produce(o.t.Context(), &kgo.Record{Topic: "t", Value: []byte(o.message(n))}, nil)
			time.Sleep(pause)
		}
		sent <- n
	}()
	return func() int {
		stopped.Store(true)
		n := <-sent
		if err := o.kafka.Client.Flush(o.t.Context()); err != nil {
			o.t.Fatal(err)
		}
		return n
	}
}

// suffer goes on for at least so many kills, and until so many have fallen between a commit and its
// flush. It returns how many messages are then missing, and how many have landed more than once.
func (o *ordeal) suffer(kills, beforeFlush int, pause time.Duration) (missing, doubled int) {
	o.server.SetHook(o.hook)
	// This error comes after the broker has stored the commit.
	commits := o.kafka.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.OffsetCommit}, Err: kerr.RequestTimedOut, Count: -1, When: func(kmsg.Request) bool {
		return o.oneIn(25) && o.lostCommits.Add(1) > 0
	}})
	serve := func() *process { return o.startProgram(o.program, "serve", "--listen", "127.0.0.1:0") }
	members := []*process{serve(), serve(), serve()}
	stop := o.produce(pause)
	killed, between := 0, 0
	for ; killed < kills || between < beforeFlush || min(o.lostAppends.Load(), o.lostCommits.Load(), o.lostFlushes.Load()) == 0; killed++ {
		if killed > 10*max(kills, 20) {
			o.t.Fatalf("after %d kills, only %d fell before a flush:\n%s", killed, between, members[0].kill())
		}
		i := killed % len(members)
		if members[i].exited() {
			o.t.Fatal(members[i].wait())
		}
		wait := 2 * time.Second
		if killed >= kills { // a slow machine has yet to show what the test needs
			wait = 20 * time.Second
		}
		if killed%2 == 1 {
			time.Sleep(time.Duration(killed*137%700) * time.Millisecond)
			members[i].kill()
		} else if o.killBeforeFlush(members[i], wait) {
			between++
		}
		members[i] = serve()
	}
	sent := stop()
	o.server.SetHook(nil)
	commits.Remove()
	for _, p := range members {
		p.kill()
	}
	// Unlike Kafka, kfake never expires a member that died while it was joining, once a rebalance has let it in.
	eventually(o.t, "the group to empty", func() bool { return len(o.kafka.GroupInfo("ordeal").Members) == 0 })
	if out := o.startProgram(o.program, "run").wait(); out.Code != 0 {
		o.t.Fatal(out)
	}

	landed := make(map[[2]any]int)
	for _, table := range o.tables {
		for _, r := range o.server.Rows(table) {
			if at := [2]any{r["_kafka_partition"], r["_kafka_offset"]}; landed[at] > 0 {
				doubled++
			} else {
				landed[at]++
			}
		}
	}
	o.t.Logf("%d messages, %d kills (%d between a commit and its flush), lost answers to %d appends, %d commits and %d flushes: %d missing, %d doubled",
		sent, killed, between, o.lostAppends.Load(), o.lostCommits.Load(), o.lostFlushes.Load(), sent-len(landed), doubled)
	return sent - len(landed), doubled
}

func newJSONOrdeal(t *testing.T) *ordeal {
	o := newOrdeal(t, "table: raw.t")
	o.tables, o.lossRate = []string{"raw.t", "raw.t_dead"}, 12
	o.message = func(n int) string {
		if n%11 == 0 {
			return "not JSON"
		}
		return fmt.Sprintf(`{"id":%d,"added%d":true}`, n, n/1000)
	}
	return o
}

func TestThreeStreamProcessesSurviveFiftyKills(t *testing.T) {
	t.Parallel()
	o := newJSONOrdeal(t)
	if missing, doubled := o.suffer(50, 5, 5*time.Millisecond); missing != 0 || doubled != 0 {
		t.Errorf("%d messages are missing, and %d doubled", missing, doubled)
	}
	o.run(0, "verify")
}

// The same ordeal must catch a binary that does not flush what its predecessor committed.
func TestTheKillsLoseMessagesWithoutRecovery(t *testing.T) {
	t.Parallel()
	o := newJSONOrdeal(t)
	source := filepath.Join(testenv.Root(), "internal", "stream", "assign.go")
	before, after, found := strings.Cut(readFileText(t, source), "t.flush(ctx, p.extent, p.checkpoint)")
	if !found {
		t.Fatal("the call that recovers is no longer in ", source)
	}
	overlay, _ := json.Marshal(map[string]any{"Replace": map[string]string{source: o.write("assign.go", before+"error(nil)"+after)}})
	o.program = filepath.Join(o.Dir, "without-recovery")
	build := exec.Command("go", "build", "-buildvcs=false", "-ldflags=-s -w", "-overlay", o.write("overlay.json", string(overlay)), "-o", o.program, "./cmd/bqferry")
	build.Dir = testenv.Root()
	if out, err := build.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	if missing, _ := o.suffer(0, 3, 5*time.Millisecond); missing == 0 {
		t.Error("no message is missing, so the ordeal proves nothing about recovery")
	}
	if out := o.run(1, "verify"); !strings.Contains(out.Stdout, "missing") {
		t.Errorf("verify did not find the loss: %s", out)
	}
}

// Each round makes new dead letters, and kills their retry at its next write.
func TestARetryIsKilledAtEveryWrite(t *testing.T) {
	t.Parallel()
	kafka, s := startKafka(t, kfake.SeedTopics(1, "t")), onBigQuery(t)
	s.write("bqferry.yaml", fmt.Sprintf("streams:\n  - {brokers: [%q], topic: t, table: raw.t, format: '${FORMAT:-json}', schema_file: '${FILE:-}'}\n", kafka.Addr))
	s.write("id.avsc", `{"type":"record","name":"R","fields":[{"name":"id","type":"long"}]}`)
	mended := *s.workspace
	mended.Env = append([]string{"FORMAT=avro", "FILE=id.avsc"}, s.Env...)
	var rows, steps int
	for _, last := range []fate{fateNeverArrives, fateAnswerLost} {
		for step, killed := int32(1), true; killed; step++ {
			kafka.produce("t", "\x02", "\x04") // Avro, which is not JSON
			s.run(0, "run")
			rows, steps = rows+2, steps+1

			var writes atomic.Int32
			reached := make(chan struct{})
			s.decideWrites(func() fate {
				switch n := writes.Add(1); {
				case n < step:
					return fateServed
				case n == step:
					close(reached)
					return last
				default:
					return fateNeverArrives
				}
			})
			retry := mended.start("errors", "retry")
			select {
			case <-reached:
			case <-retry.done:
			}
			killed = retry.kill().Code == -1
			s.decideWrites(func() fate { return fateServed })
			mended.run(0, "errors", "retry")
			offsets := make(map[any]bool)
			for _, r := range s.server.Rows("raw.t") {
				offsets[r["_kafka_offset"]] = true
			}
			if got := s.server.Count("raw.t"); got != int64(rows) || len(offsets) != rows {
				t.Fatalf("killed at write %d: %d rows of %d offsets, want %d", step, got, len(offsets), rows)
			}
		}
	}
	if steps < 8 {
		t.Errorf("the retries made only %d writes", steps)
	}
}
