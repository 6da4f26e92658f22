package ingest

import (
	"context"
	"errors"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/bqferry/bqferry/internal/row"
	"github.com/bqferry/bqferry/internal/warehouse"
)

// dataset is the tables that a warehouse has, by name.
type dataset map[string]warehouse.Table

func (d dataset) List(_ context.Context, prefix string) ([]string, error) {
	elsewhere := func(name string) bool { return !strings.HasPrefix(name, prefix) }
	return slices.DeleteFunc(slices.Sorted(maps.Keys(d)), elsewhere), nil
}

func (d dataset) Describe(_ context.Context, name string) (warehouse.Table, error) {
	if table, exists := d[name]; exists {
		return table, nil
	}
	return warehouse.Table{}, warehouse.ErrNotFound
}

const byType Template = "ev.{record.type}"

// process returns the words of a process that has just started, as a function that also creates each table.
func (d dataset) process(t *testing.T, maxTables int) func(value string) string {
	rules := ValueRules{
		Max: maxTables, Reserved: []string{"acme.EV.errors"}, Usable: func(t warehouse.Table) bool { return !t.IsView },
	}
	words := NewWords(byType, rules, d)
	return func(value string) string {
		word, err := words.For(t.Context(), value)
		if dead, ok := errors.AsType[*row.Dead](err); ok && dead.Field == MaxTablesKey {
			return "full"
		} else if err != nil {
			t.Fatal(err)
		}
		name := byType.Fill(Route{Word: word})
		d[name] = warehouse.Table{}
		return name
	}
}

func TestAValueIsItsTablesNameUnlessThatNamesSomethingElse(t *testing.T) {
	table := dataset{"ev.report": {IsView: true}}.process(t, 100)
	for value, want := range map[string]string{
		"click": "ev.click", "PageView": "ev.PageView", "page-view": "ev.page-view", "page_view": "ev.page_view",
		"order.created": "ev.order__created", "42": "ev.42",
		// The digits are the start of what sha256sum prints for the value.
		"a/b": "ev.a_b___c14cddc033f64b9d",
	} {
		if got := table(value); got != want {
			t.Errorf("%q has the table %s; want %s", value, got, want)
		}
	}
	for _, value := range []string{
		"errors", "clicks_dead", "Users_History", "users_merged", "bqferry_scratch_1", "report", "CLICK", "order__created",
		"p:d.t", "x`; DROP TABLE y; --", "t$20260101", "*", "{topic}", " ", "日本", "\xff", strings.Repeat("x", 2000),
	} {
		got := table(value)
		name, err := warehouse.ParseName(got)
		if err != nil || name.Project != "" || name.Dataset != "ev" || !strings.Contains(got, "___") || OwnTable(got) {
			t.Errorf("%q has the table %s: %v", value, got, err)
		}
	}
}

func TestNoTwoValuesShareATableAndEachKeepsItsOwnAcrossRestarts(t *testing.T) {
	r, d := rand.New(rand.NewPCG(1, 2)), dataset{}
	valueOf, tableOf := map[string]string{}, map[string]string{}
	for range 5 {
		table := d.process(t, 10_000)
		for range 150 {
			var value string
			for range 1 + r.IntN(4) {
				value += []string{"a", "A", "b", "_", ".", "-", " ", "é"}[r.IntN(8)]
			}
			name := strings.ToLower(table(value))
			if other, taken := valueOf[name]; taken && other != value {
				t.Fatalf("%q and %q share %s", other, value, name)
			}
			if earlier, met := tableOf[value]; met && earlier != name {
				t.Fatalf("%q moved from %s to %s", value, earlier, name)
			}
			valueOf[name], tableOf[value] = value, name
		}
	}
}

type countedListings struct {
	dataset
	count int
}

func (c *countedListings) List(ctx context.Context, prefix string) ([]string, error) {
	c.count++
	return c.dataset.List(ctx, prefix)
}

func TestARestartListsTheDatasetOnceForAllValuesThatHaveTables(t *testing.T) {
	d, values := dataset{}, []string{"a", "A", "b.c", "é"}
	tableOf := d.process(t, 10)
	var want []string
	for _, value := range values {
		want = append(want, tableOf(value))
	}
	listings := &countedListings{dataset: d}
	words := NewWords(byType, ValueRules{Max: 10, Usable: func(warehouse.Table) bool { return true }}, listings)
	for i, value := range values {
		word, err := words.For(t.Context(), value)
		if got := byType.Fill(Route{Word: word}); err != nil || got != want[i] {
			t.Errorf("%q has the table %s, not %s (%v)", value, got, want[i], err)
		}
	}
	if listings.count != 1 {
		t.Errorf("the dataset was listed %d times", listings.count)
	}
}

func TestMaxTablesCountsThoseOfEarlierRunsAndNoOthers(t *testing.T) {
	d := dataset{"ev.report": {IsView: true}, "ev.errors": {}, "ev.t_dead": {}, "other.t": {}}
	first := d.process(t, 3)
	got := []string{first("a"), first("b")}
	second := d.process(t, 3)
	got = append(got, second("c"), second("d"), second("a"), first("d"), first("c"))
	if want := []string{"ev.a", "ev.b", "ev.c", "full", "ev.a", "full", "ev.c"}; !slices.Equal(got, want) {
		t.Errorf("got %v; want %v", got, want)
	}
}

func TestTheReplicaWhoseSpellingWasNotStoredWritesNothing(t *testing.T) {
	d := dataset{}
	words := NewWords(byType, ValueRules{Max: 10}, d)
	word, err := words.For(t.Context(), "click")
	if word != "click" || err != nil {
		t.Fatal(word, err)
	}
	d["ev.Click"] = warehouse.Table{}
	if words.Confirm(t.Context(), word) == nil {
		t.Error("rows would go to another value's table")
	}
}
