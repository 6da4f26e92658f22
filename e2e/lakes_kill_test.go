package e2e

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/bqferry/bqferry/internal/bucket"
	"github.com/bqferry/bqferry/internal/bucket/buckettest"
)

// lakeProducer uploads versions of files to S3, and remembers what the warehouse must then hold.
type lakeProducer struct {
	*site
	source  *bucket.Bucket
	history []string
	current map[string][]string
	bad     map[string]bool
}

func newLakeProducer(t *testing.T, s *site) *lakeProducer {
	url := buckettest.S3(t, "lake").URL("lake/t")
	s.write("bqferry.yaml", fmt.Sprintf("lakes:\n  - {source: %q, table: raw.t, errors: %q}\n", url, s.place("lake-errors")))
	return &lakeProducer{site: s, source: buckettest.Open(t, url), current: map[string][]string{}, bad: map[string]bool{}}
}

// upload writes a version whose records are unlike any before, and have a new field.
func (p *lakeProducer) upload(key string, records int, badLine bool) {
	var text strings.Builder
	p.current[key], p.bad[key] = nil, badLine
	field := len(p.history)
	for range records {
		id := fmt.Sprint(len(p.history))
		p.history, p.current[key] = append(p.history, id), append(p.current[key], id)
		fmt.Fprintf(&text, "{\"id\":%s,\"f%d\":true}\n", id, field)
	}
	if badLine {
		text.WriteString("bad\n")
	}
	buckettest.Put(p.t, p.source, key, text.String())
}

func (p *lakeProducer) wantExactlyOnce() {
	p.t.Helper()
	p.wantValues("SELECT id AS v FROM raw.t_history WHERE _source_line > 0", p.history...)
	p.wantValues("SELECT id AS v FROM raw.t WHERE _rescued IS NULL", slices.Concat(slices.Collect(maps.Values(p.current))...)...)
	var want []string
	for _, key := range slices.Sorted(maps.Keys(p.bad)) {
		if p.bad[key] {
			want = append(want, "invalid_json/t/"+key)
		}
	}
	if got := buckettest.Keys(p.t, buckettest.Open(p.t, p.place("lake-errors"))); !slices.Equal(got, want) {
		p.t.Fatalf("the error bucket has %q, want %q", got, want)
	}
}

// Each round kills a run at its next write: of the first load into a new table, and of a later one
// that replaces files, adds a column, and moves copies in and out of the error bucket.
func TestALakeIsKilledAtEveryWrite(t *testing.T) {
	for name, last := range map[string]fate{"before it": fateNeverArrives, "after it": fateAnswerLost} {
		for _, firstLoad := range []bool{true, false} {
			t.Run(fmt.Sprint(name, ", first load ", firstLoad), func(t *testing.T) {
				t.Parallel()
				var p *lakeProducer
				step, killed := 0, true
				for ; killed; step++ {
					if p == nil || firstLoad {
						p = newLakeProducer(t, onBigQuery(t))
					}
					p.upload("dt=2026-03-01/a.json", 1+step%3, step%2 == 0)
					p.upload("dt=2026-03-01/b.json", 1, step%2 == 1)
					if step > 0 {
						killed = p.killAtWrite(step, last)
					}
					p.run(0, "run")
					p.wantExactlyOnce()
				}
				if step < 10 {
					t.Errorf("a run made only %d writes", step)
				}
			})
		}
	}
}

func (p *lakeProducer) killAtWrite(n int, last fate) (killed bool) {
	var writes atomic.Int64
	started := make(chan *process, 1)
	p.decideWrites(func() fate {
		if writes.Add(1) != int64(n) {
			return fateServed
		}
		(<-started).kill()
		return last
	})
	victim := p.start("run")
	started <- victim
	out := victim.wait()
	p.decideWrites(func() fate { return fateServed })
	if out.Code > 0 {
		p.t.Fatal(out)
	}
	return out.Code < 0
}

func TestThreeLakeProcessesRaceWithKillsAndLostAnswers(t *testing.T) {
	p := newLakeProducer(t, onBigQuery(t))
	var mu sync.Mutex
	var running [3]*process
	uploads, faults := rand.New(rand.NewPCG(4, 1)), rand.New(rand.NewPCG(4, 2))
	kills := 0
	p.decideWrites(func() fate {
		mu.Lock()
		defer mu.Unlock()
		switch luck := faults.IntN(40); {
		case luck < 2:
			return fateAnswerLost
		case luck < 4 && kills < 40:
			if victim := running[faults.IntN(len(running))]; victim != nil && victim.kill().Code < 0 {
				kills++
			}
		}
		return fateServed
	})
	for range 6 {
		for _, n := range uploads.Perm(6)[:4] {
			records := uploads.IntN(4)
			p.upload(fmt.Sprintf("dt=2026-03-0%d/hour=%d/%d.json", 1+n%2, n%3, n), records, records == 3)
		}
		var racers sync.WaitGroup
		for i := range running {
			racers.Go(func() {
				for code := -1; code < 0; {
					next := p.start("run")
					mu.Lock()
					running[i] = next
					mu.Unlock()
					out := next.wait()
					if code = out.Code; code > 0 {
						t.Error(out)
					}
				}
			})
		}
		racers.Wait()
		p.wantExactlyOnce()
	}
	p.run(0, "verify")
	mu.Lock()
	defer mu.Unlock()
	if kills == 0 {
		t.Error("no process was killed")
	}
}

// The kills fall at shares of the time that a whole run has just taken, whatever the machine's speed.
func TestALakeOnDuckDBIsKilledAtAnyMoment(t *testing.T) {
	p := newLakeProducer(t, onDuckDB(t))
	const rounds = 10
	var whole time.Duration
	for round := range rounds {
		p.upload("dt=2026-03-01/a.json", 1+round%3, round%2 == 0)
		p.upload("b.json", 2, false)
		if round > 0 {
			victim := p.start("run")
			time.Sleep(whole * time.Duration(round+rounds/2) / (rounds + rounds/2))
			victim.kill()
		}
		started := time.Now()
		if p.run(0, "run"); round == 0 {
			whole = time.Since(started)
		}
		p.wantExactlyOnce()
	}
}
