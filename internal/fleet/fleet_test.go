package fleet_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/bqferry/bqferry/internal/bucket"
	"github.com/bqferry/bqferry/internal/fleet"
	"github.com/bqferry/bqferry/internal/fleet/fleettest"
	"github.com/bqferry/bqferry/internal/pipeline"
	"github.com/bqferry/bqferry/internal/state"
)

// These tests run on a fake clock, which starts at 2000-01-01T00:00Z.

func pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func stored(t *testing.T) fleet.Options {
	t.Helper()
	b, err := bucket.OpenURL(t.Context(), t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	return fleet.Options{State: state.NewStore(b)}
}

func TestScheduleKeepsItsZoneAndMakesUpMissedRuns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var got []string
		options := stored(t)
		serveFor := func(d time.Duration) {
			lake := fleettest.Lake("daily")
			lake.About.Schedule, lake.About.Location = "0 3 * * *", time.FixedZone("Seoul", 9*3600)
			lake.OnRun = func(_ context.Context, req pipeline.Request) pipeline.Result {
				got = append(got, time.Now().UTC().Format("02T15 ")+map[pipeline.Trigger]string{pipeline.Command: "catch-up", pipeline.Tick: "tick"}[req.Trigger])
				return pipeline.Result{Outcome: pipeline.Loaded}
			}
			_, stop := fleettest.Start(t, options, fleet.Scheduled, lake)
			pass(d)
			stop()
		}
		serveFor(20 * time.Hour)
		pass(time.Hour)
		serveFor(time.Hour) // nothing fell due meanwhile
		pass(50 * time.Hour)
		serveFor(19 * time.Hour)
		if want := []string{"01T00 catch-up", "01T18 tick", "04T00 catch-up", "04T18 tick"}; !slices.Equal(got, want) {
			t.Errorf("ran at %q, want %q", got, want)
		}
	})
}

func TestTriggeredFleetRunsOnlyItsStreams(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		lake := fleettest.Lake("lake")
		f, _ := fleettest.Start(t, fleet.Options{}, fleet.Triggered, lake, fleettest.Stream("stream"))
		pass(3 * time.Hour)
		if n := len(lake.Requests()); n != 0 || !f.Member("stream").Summary().Running {
			t.Errorf("the lake ran %d times, and the stream is %+v", n, f.Member("stream").Summary())
		}
	})
}

func TestTroubleStaysWithItsPipeline(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		panics, hangs, good, crashes := fleettest.Lake("panics"), fleettest.Lake("hangs"), fleettest.Lake("good"), fleettest.Stream("crashes")
		panics.OnRun = func(context.Context, pipeline.Request) pipeline.Result { panic("oops") }
		hangs.OnRun = func(ctx context.Context, _ pipeline.Request) pipeline.Result {
			<-ctx.Done()
			return pipeline.Result{Outcome: pipeline.Failed}
		}
		var starts atomic.Int64
		crashes.OnFollow = func(ctx context.Context, o pipeline.Observer) error {
			if starts.Add(1) <= 10 {
				panic("oops")
			}
			o.Landed(pipeline.Counts{Read: 1, Written: 1}, time.Now())
			<-ctx.Done()
			return nil
		}
		f, stop := fleettest.Start(t, fleet.Options{}, fleet.Scheduled, panics, hangs, good, crashes)

		pass(5 * time.Minute)
		for _, name := range []string{"panics", "crashes"} {
			if s := f.Member(name).Summary(); s.Health != fleet.Failing || s.Failures > 9 || !strings.Contains(s.Headline, "a bug") {
				t.Errorf("%s is %s after %d failures: %s", name, s.Health, s.Failures, s.Headline)
			}
		}
		pass(2 * time.Hour)
		if n := len(good.Requests()); n != 3 {
			t.Errorf("the good pipeline ran %d times, want 3", n)
		}
		if s := f.Member("crashes").Summary(); s.Health != fleet.Healthy {
			t.Errorf("the stream is %s once it works: %s", s.Health, s.Headline)
		}
		stop()
		if d := f.Member("hangs").Detail(); d.Failures != 0 || len(d.Runs) != 0 {
			t.Errorf("an interrupted run was recorded: %+v", d.Runs)
		}
	})
}

func TestBurstOfEventsMakesFewRuns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		lake := fleettest.Lake("lake")
		lake.OnRun = func(context.Context, pipeline.Request) pipeline.Result {
			time.Sleep(time.Minute)
			return pipeline.Result{Outcome: pipeline.Loaded}
		}
		f, _ := fleettest.Start(t, fleet.Options{}, fleet.Triggered, lake)
		type event struct {
			sent, hour time.Time
			ticket     *fleet.Ticket
		}
		var events []event
		for i := range 1000 {
			hour := time.Date(1999, 12, 31, i*7%24, 0, 0, 0, time.UTC)
			ticket, err := f.Member("lake").Submit(fleet.Order{By: fleet.ByEvent, Request: pipeline.Request{Period: pipeline.Period{From: hour, To: hour.Add(time.Hour)}}})
			if err != nil {
				t.Fatal(err)
			}
			events = append(events, event{time.Now(), hour, ticket})
			pass(30 * time.Millisecond)
		}
		for _, e := range events {
			run := e.ticket.Wait(t.Context())
			if run.Started.Before(e.sent) || !(pipeline.Period{From: run.From, To: run.Until}).Contains(e.hour) {
				t.Fatalf("the event of %v for %v was answered by %+v", e.sent, e.hour, run)
			}
		}
		if n := len(lake.Requests()); n != 2 {
			t.Errorf("%d runs, want 2", n)
		}
	})
}

func TestFloodOfRunsIsRefusedAndSparesTheSchedule(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		lake := fleettest.Lake("lake")
		lake.OnRun = func(ctx context.Context, req pipeline.Request) pipeline.Result {
			if !req.Period.IsZero() {
				<-ctx.Done()
				return pipeline.Result{Outcome: pipeline.Failed}
			}
			return pipeline.Result{Outcome: pipeline.Loaded}
		}
		f, _ := fleettest.Start(t, fleet.Options{}, fleet.Scheduled, lake)
		var err error
		for i := 0; i < 2000 && err == nil; i++ {
			_, err = f.Member("lake").Submit(fleet.Order{By: fleet.ByAPI, Request: pipeline.Request{Period: pipeline.Period{From: time.Unix(int64(i), 0)}}})
		}
		pass(time.Hour)
		if s := f.Member("lake").Summary(); !errors.Is(err, fleet.ErrBusy) || time.Since(s.LastSuccess) > 0 {
			t.Errorf("the flood ended with %v, and the last success was at %v", err, s.LastSuccess)
		}
	})
}

func TestKeyFindsItsRunAfterARestart(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		options, lake := stored(t), fleettest.Lake("lake")
		var ids []string
		for range 2 {
			f, stop := fleettest.Start(t, options, fleet.Triggered, lake)
			ticket, err := f.Member("lake").Submit(fleet.Order{By: fleet.ByAPI, Key: "try 1"})
			if err != nil {
				t.Fatal(err)
			}
			run := ticket.Wait(t.Context())
			if _, ok := f.FindRun(run.ID); !ok || run.Result.Written != 1 {
				t.Errorf("found: %v, run: %+v", ok, run)
			}
			ids = append(ids, run.ID)
			stop()
		}
		if ids[0] != ids[1] || len(lake.Requests()) != 1 {
			t.Errorf("%d runs, with the ids %q", len(lake.Requests()), ids)
		}
	})
}

func TestFailedDayShowsOnItsHoursThatHaveNotLoaded(t *testing.T) {
	lake := fleettest.Lake("lake")
	lake.OnRun = fleettest.Answer(pipeline.Result{Outcome: pipeline.Failed, Units: []pipeline.Unit{
		{Name: "2026-03-01", Outcome: pipeline.Failed}, {Name: "2026-03-02", Outcome: pipeline.Loaded},
	}})
	lake.SetStatus(pipeline.Status{Units: []pipeline.Unit{
		{Name: "2026-03-01T22", Outcome: pipeline.Loaded},
		{Name: "2026-03-01T23", Outcome: pipeline.Waiting},
		{Name: "2026-03-02T00", Outcome: pipeline.Waiting},
	}})
	f, _ := fleettest.Start(t, fleet.Options{}, fleet.Triggered, lake)
	m := f.Member("lake")
	m.Run(t.Context(), fleet.Order{By: fleet.ByCommand})
	m.Refresh(t.Context())
	if got, want := m.Summary().Recent, []pipeline.Outcome{pipeline.Loaded, pipeline.Failed, pipeline.Waiting}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}
