package fleet_test

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/bqferry/bqferry/internal/alert"
	"github.com/bqferry/bqferry/internal/fleet"
	"github.com/bqferry/bqferry/internal/fleet/fleettest"
	"github.com/bqferry/bqferry/internal/pipeline"
)

func wantAlerts(t *testing.T, m *fleet.Member, want ...string) {
	t.Helper()
	if got := alert.Names(m.Summary().Alerts); !slices.Equal(got, want) {
		t.Errorf("at %s the alerts are %q, want %q", time.Now().UTC().Format("02T15:04"), got, want)
	}
}

func TestFourthFailureAlertsAndRateLimitsDoNot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		lake := fleettest.Lake("lake")
		f, _ := fleettest.Start(t, fleet.Options{}, fleet.Triggered, lake)
		m := f.Member("lake")
		run := func(times int, result pipeline.Result) {
			lake.OnRun = fleettest.Answer(result)
			for range times {
				m.Run(t.Context(), fleet.Order{By: fleet.ByCommand})
			}
		}
		run(3, pipeline.Result{Outcome: pipeline.Failed})
		run(10, pipeline.Result{Outcome: pipeline.Failed, Throttled: true})
		wantAlerts(t, m)
		run(1, pipeline.Result{Outcome: pipeline.Failed})
		wantAlerts(t, m, alert.Failing)
		run(1, pipeline.Result{Outcome: pipeline.Unchanged})
		wantAlerts(t, m)
	})
}

func TestAlertsOfALake(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		lake := fleettest.Lake("lake")
		lake.OnRun = fleettest.Answer(pipeline.Result{Outcome: pipeline.Empty})
		lake.SetStatus(pipeline.Status{Newest: time.Now(), ErrorFiles: 1, OldestError: time.Now(), RecoveryWindow: 12 * time.Hour})
		f, _ := fleettest.Start(t, fleet.Options{}, fleet.Scheduled, lake)
		m := f.Member("lake")
		pass(5 * time.Hour)
		wantAlerts(t, m, alert.ErrorFiles)
		pass(2 * time.Hour)
		wantAlerts(t, m, alert.ErrorFiles, alert.SourceEmpty)
		pass(17 * time.Hour)
		wantAlerts(t, m, alert.ErrorFileOverdue, alert.ErrorFiles, alert.SourceEmpty)
		lake.SetStatus(pipeline.Status{Newest: time.Now().Add(-24 * time.Hour)})
		pass(2 * time.Hour)
		wantAlerts(t, m, alert.StaleData, alert.SourceEmpty)
	})
}

func TestAlertsOfAStream(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		stream := fleettest.Stream("stream")
		f, _ := fleettest.Start(t, fleet.Options{}, fleet.Scheduled, stream)
		m := f.Member("stream")

		for range 20 { // a blip
			stream.Observer.Retrying(errors.New("down"))
			pass(time.Second)
		}
		wantAlerts(t, m)
		for range 40 {
			stream.Observer.Retrying(errors.New("down"))
			pass(time.Second)
		}
		wantAlerts(t, m, alert.Failing)
		stream.Observer.Retrying(nil)

		stream.Observer.Landed(pipeline.Counts{Read: 1, Dead: 1}, time.Now())
		pass(59 * time.Minute)
		wantAlerts(t, m, alert.DeadLetters)
		if _, err := m.Dismiss(t.Context(), pipeline.Period{}); err != nil {
			t.Fatal(err)
		}
		wantAlerts(t, m)

		backlog := func(minutes int, items func(minute int64) int64) {
			for minute := range int64(minutes) {
				stream.SetStatus(pipeline.Status{Backlog: pipeline.Backlog{Items: items(minute)}})
				pass(time.Minute)
			}
		}
		backlog(60, func(minute int64) int64 { return 100 + minute + minute%5*100 }) // busy, and keeping up
		wantAlerts(t, m)
		backlog(40, func(minute int64) int64 { return 1000 + 100*minute })
		wantAlerts(t, m, alert.BacklogGrowing)
		backlog(2, func(int64) int64 { return 0 })
		wantAlerts(t, m)
	})
}

func TestWebhookHearsOnceFromAllProcesses(t *testing.T) {
	var mu sync.Mutex
	var heard []string
	down := true
	slack := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		mu.Lock()
		defer mu.Unlock()
		var message struct{ Text string }
		if down || json.NewDecoder(r.Body).Decode(&message) != nil {
			w.WriteHeader(http.StatusInternalServerError)
			return
		}
		heard = append(heard, message.Text)
	}))
	defer slack.Close()
	options := stored(t)
	options.Webhook = &alert.Webhook{URL: func(context.Context) (string, error) { return slack.URL, nil }}

	// Each round is four new processes that share only the bucket.
	round := func(result pipeline.Result) {
		var members []*fleet.Member
		for range 4 {
			lake := fleettest.Lake("lake")
			lake.OnRun = fleettest.Answer(result)
			f, stop := fleettest.Start(t, options, fleet.Triggered, lake)
			stop()
			members = append(members, f.Member("lake"))
		}
		var wg sync.WaitGroup
		for _, m := range members {
			wg.Go(func() { m.Run(t.Context(), fleet.Order{By: fleet.ByCommand}) })
		}
		wg.Wait()
	}
	failed := pipeline.Result{Outcome: pipeline.Failed, Message: "field <!channel>"}
	round(failed)
	mu.Lock()
	down = false
	mu.Unlock()
	round(failed)
	round(failed)
	round(pipeline.Result{Outcome: pipeline.Loaded})
	round(pipeline.Result{Outcome: pipeline.Loaded})

	if len(heard) != 2 || !strings.Contains(heard[0], "times in a row: field &lt;!channel&gt;") || heard[1] != "[RESOLVED] lake: BqferryFailing" {
		t.Errorf("the webhook heard %q", heard)
	}
}

func TestStreamThatLandsNothingIsNotHealthy(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		stream := fleettest.Stream("stream")
		f, _ := fleettest.Start(t, fleet.Options{}, fleet.Scheduled, stream)
		backlog := int64(1)
		for _, phase := range []struct {
			name            string
			arrive, written int64
			elsewhere       bool
			want            fleet.Health
		}{
			{"quiet, with an offset that holds no message", 0, 0, false, fleet.Healthy},
			{"behind and working", 10, 5, false, fleet.Healthy},
			{"another replica works", 10, 0, true, fleet.Healthy},
			{"stalled", 10, 0, false, fleet.Attention},
			{"working again", 0, 5, false, fleet.Healthy},
		} {
			for range 30 {
				backlog += phase.arrive - phase.written
				status := pipeline.Status{Backlog: pipeline.Backlog{Items: backlog}, Newest: f.Member("stream").Summary().Newest}
				if phase.elsewhere || phase.written > 0 {
					status.Newest = time.Now()
				}
				stream.SetStatus(status)
				stream.Observer.Landed(pipeline.Counts{Read: phase.written, Written: phase.written}, time.Time{})
				pass(10 * time.Second)
			}
			if s := f.Member("stream").Summary(); s.Health != phase.want || (time.Since(s.LastSuccess) < time.Minute) != (phase.want == fleet.Healthy) {
				t.Errorf("%s: it is %s, and last worked %s ago", phase.name, s.Health, time.Since(s.LastSuccess))
			}
		}
	})
}
