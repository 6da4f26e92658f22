package lake

import (
	"encoding/json"
	"errors"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/bqferry/bqferry/internal/bucket"
	"github.com/bqferry/bqferry/internal/pipeline"
)

// The units of existing ledgers follow from these answers, so none may ever change.
func TestLayouts(t *testing.T) {
	for _, c := range []struct{ template, source, folder, want string }{
		{"", "t", "year=2026/month=03/day=01/hour=04", "2026-03-01T04"},
		{"", "t", "year=2026/month=3/day=1", "2026-03-01"},
		{"", "t/year=2026/month=03", "day=01/hour=4/minute=15", "2026-03-01T04"},
		{"", "t", "region=eu/dt=2026-03-01/hr=23", "2026-03-01T23"},
		{"", "t", "event_date=20260301", "2026-03-01"},
		{"", "t", "Year=2026/ts=2026-03-01-04", "2026-03-01T04"},
		{"", "t", "dt=2026-03-01/born=1980-01-01/hour=24", "2026-03-01"},
		{"", "t", "partition=3", undated},
		{"", "t", "user=20260301", undated},
		{"", "t", "year=2026/month=02/day=30", undated},
		{"", "t", "2026/03/01", undated},
		{none, "t", "dt=2026-03-01", undated},
		{"{yyyy}/{MM}/{dd}/{HH}", "t", "2026/03/01/04/more", "2026-03-01T04"},
		{"*/{dd}.{MM}.{yyyy}", "t/dt=2020-01-01", "eu/01.03.2026", "2026-03-01"},
		{"d{yyyy}{MM}{dd}{HH}", "t", "d2026030104", "2026-03-01T04"},
		{"partition=*", "t", "partition=3", undated},
		{"{yyyy}/{MM}/{dd}/{HH}", "t", "2026/03/01", "stray"},
		{"{yyyy}/{MM}/{dd}", "t", "2026/02/30", "stray"},
	} {
		l, err := newLayout(c.template, bucket.Location{Path: c.source})
		at := l.place(c.folder)
		got := at.name()
		if at.stray {
			got = "stray"
		}
		if err != nil || got != c.want {
			t.Errorf("%+v: %s, %v", c, got, err)
		}
	}
}

func TestPeriodsAcrossAClockChange(t *testing.T) {
	zone, _ := time.LoadLocation("America/New_York")
	usual, _ := newLayout("", bucket.Location{})
	for start, want := range map[string]string{
		"2026-11-01T05:00:00Z": "dt=2026-11-01/hour=1", // 1 o'clock comes twice
		"2026-11-01T06:00:00Z": "dt=2026-11-01/hour=1",
		"2026-03-08T07:00:00Z": "dt=2026-03-08/hour=3", // and 2 o'clock not at all
	} {
		from, _ := time.Parse(time.RFC3339, start)
		if got := spanOf(pipeline.Period{From: from, To: from.Add(time.Hour)}, zone); got != usual.place(want).span {
			t.Errorf("the hour from %s is %v", start, got)
		}
	}
}

func TestAnEventReachesItsFolderWhenTheClocksChange(t *testing.T) {
	c := Config{Options: pipeline.Options{Table: "raw.t", Timezone: "America/New_York"}, Source: "gs://lake/t"}
	if err := c.Resolve(""); err != nil {
		t.Fatal(err)
	}
	usual, _ := newLayout("", bucket.Location{})
	for _, folder := range []string{"dt=2026-03-08/hour=1", "dt=2026-03-08/hour=2", "dt=2026-11-01/hour=1", "dt=2026-11-01"} {
		req, ok := New(c, pipeline.Env{}).Locate("gs://lake/t/" + folder + "/a.json")
		if !ok || !usual.place(folder).within(spanOf(req.Period, c.Location)) {
			t.Errorf("%s gave %v", folder, req.Period)
		}
	}
	for _, url := range []string{"gs://lake/t2/a.json", "gs://lake/t/_SUCCESS", "s3://lake/t/a.json"} {
		if _, ok := New(c, pipeline.Env{}).Locate(url); ok {
			t.Errorf("%s was located", url)
		}
	}
}

func TestBadConfigsNameTheirKey(t *testing.T) {
	for _, c := range []struct {
		key string
		cfg Config
	}{
		{"source", Config{}},
		{"source", Config{Source: "ftp://x"}},
		{"source", Config{Source: "s3://lake/*.json"}},
		{"source", Config{Source: "-"}},
		{"layout", Config{Source: "x", Layout: "{yyyy}/{mm}/{dd}"}},
		{"layout", Config{Source: "x", Layout: "year=YYYY/month=MM/day=dd"}},
		{"layout", Config{Source: "x", Layout: "{dd}/{HH}"}},
		{"mirror", Config{Source: "x", Mirror: "x/copies"}},
		{"errors", Config{Source: "x/data", Errors: "x"}},
		{"schedule", Config{Source: "x", Schedule: "hourly"}},
		{"start", Config{Source: "x", Start: "01/02/2026"}},
	} {
		c.cfg.Table = "raw.t"
		if err, ok := errors.AsType[*pipeline.KeyError](c.cfg.Resolve(t.TempDir())); !ok || err.Key != c.key {
			t.Errorf("%+v gave %v", c.cfg, err)
		}
	}
}

func TestMirrorsMayNotOverlap(t *testing.T) {
	resolve := func(text string) Config {
		source, mirror, _ := strings.Cut(text, " ")
		c := Config{Options: pipeline.Options{Table: "raw.t"}, Source: source, Mirror: mirror}
		if err := c.Resolve(""); err != nil {
			t.Fatal(err)
		}
		return c
	}
	for pair, overlap := range map[[2]string]bool{
		{"s3://bos/orders gs://m", "s3://pos/orders gs://m"}:            true,
		{"s3://bos/topics gs://m", "s3://pos/topics/orders gs://m"}:     true,
		{"s3://bos/orders", "s3://pos/orders gs://own/mirror/bos"}:      true,
		{"s3://bos/orders gs://m", "s3://bos/orders gs://m/orders/new"}: true,
		{"s3://bos/orders", "s3://pos/orders"}:                          false,
		{"s3://bos/orders gs://m", "s3://pos/orders2 gs://m"}:           false,
		{"s3://bos/topics gs://m", "s3://bos/topics/orders gs://m"}:     false,
	} {
		if err := CheckMirror(resolve(pair[1]), []Config{resolve(pair[0])}, "gs://own"); (err != nil) != overlap {
			t.Errorf("%q: %v", pair, err)
		}
	}
}

// testdata/format1.json is what released programs have written. It must never be edited.
func TestFormat1(t *testing.T) {
	var stored struct {
		Unit     state    `json:"unit"`
		Sources  state    `json:"sources"`
		Manifest manifest `json:"manifest"`
		Cursor   cursor   `json:"cursor"`
	}
	var want, got any
	text, err := os.ReadFile("testdata/format1.json")
	if err := errors.Join(err, json.Unmarshal(text, &stored), json.Unmarshal(text, &want)); err != nil {
		t.Fatal(err)
	}
	text, err = json.Marshal(stored)
	if diff := errors.Join(err, json.Unmarshal(text, &got)); diff != nil || !cmp.Equal(want, got) {
		t.Errorf("%v %s", diff, cmp.Diff(want, got))
	}
	for start, records := range stored.Manifest {
		sum, want := summarize(records), stored.Unit.pageOf(split(start))
		if sum.From, sum.Manifest = want.From, want.Manifest; sum != want {
			t.Errorf("%s sums up as %+v", start, sum)
		}
	}
}
