package lake

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/bqferry/bqferry/internal/bucket"
	"github.com/bqferry/bqferry/internal/pipeline"
	"github.com/bqferry/bqferry/internal/row"
	"github.com/bqferry/bqferry/internal/warehouse"
)

// sourcesUnit is the ledger's unit for the table as a whole. It has an entry before any other does.
const sourcesUnit = "sources"

// knownSource is a folder that has fed the table. Its layout decides the units of its files, so a
// change would load them all again.
type knownSource struct {
	URL    string `json:"url"`
	Layout string `json:"layout,omitempty"`
	// Some says that only files given by name have been loaded from it.
	Some bool `json:"some,omitempty"`
}

// location leaves a local source's links unresolved, as its files are known by that URL.
func (k knownSource) location() (bucket.Location, error) {
	if strings.HasPrefix(k.URL, bucket.Folder+":") {
		return asSpelled(k.URL), nil
	}
	return bucket.Parse(k.URL, "")
}

func (r *run) knownSources(ctx context.Context) ([]knownSource, error) {
	if r.ledger == nil {
		return nil, fmt.Errorf("nothing has been loaded into %s: there is no table %s", r.cfg.Table, r.cfg.History())
	}
	h, err := r.ledger.Head(ctx, sourcesUnit)
	return h.Loaded.Sources, err
}

// register records the source and its layout. table is as it was before this run, and zero if
// this run has made it.
func (r *run) register(ctx context.Context, table warehouse.Table) error {
	planner := func(ctx context.Context, h head, _ *bucket.Bucket) (*plan, error) {
		next, isNew, err := r.withSource(h.Loaded)
		if err == nil && len(h.Loaded.Routes) != r.names.known {
			err = r.nameSource(ctx, h.Loaded.Routes)
		}
		if next.Routes = r.names.routes; err != nil || !isNew && len(next.Routes) == len(h.Loaded.Routes) {
			return nil, err
		}
		if h.N == 0 && row.Index(table.Columns, row.LoadIDColumn) >= 0 {
			if next.Adopted, err = r.hasUnrecordedRows(ctx, table); err != nil {
				return nil, err
			}
		}
		if next.Adopted && isNew {
			err = r.adopt(ctx, table)
		}
		return &plan{Loaded: next}, err
	}
	if r.writes() {
		_, err := r.ledger.Sync(ctx, sourcesUnit, planner)
		return err
	}
	h, err := r.ledger.Head(ctx, sourcesUnit)
	if err == nil {
		_, err = planner(ctx, h, nil)
	}
	return err
}

// withSource returns the state with this run's source, and whether that is a change.
func (r *run) withSource(have state) (next state, isNew bool, err error) {
	mine := knownSource{URL: r.source.URL(""), Layout: r.template, Some: r.only != "" || r.knownOnly}
	next = state{Adopted: have.Adopted}
	for _, known := range have.Sources {
		theirs, err := known.location()
		if err != nil {
			return next, false, err
		}
		_, withinTheirs := theirs.Key(mine.URL)
		_, withinMine := r.source.Key(known.URL)
		// A template is relative to its source; the usual names, and none, mean the same from anywhere.
		same := known.Layout == mine.Layout && (known.URL == mine.URL || len(r.layout.levels) == 0)
		switch {
		case (withinTheirs || withinMine) && !same:
			return next, false, warehouse.Refusef("%s has been loaded into %s with %s; with another layout, its files would be loaded twice. "+
				"Give that source and layout, or drop %s to start again", known.URL, r.cfg.Table, cmp.Or(known.Layout, "no layout given"), r.cfg.History())
		case withinTheirs && (!known.Some || mine == known):
			return have, false, nil
		case !withinMine || mine.Some:
			next.Sources = append(next.Sources, known)
		}
	}
	next.Sources = append(next.Sources, mine)
	return next, true, nil
}

// hasUnrecordedRows is for a table with no ledger. Loading into one that already has loaded rows
// would repeat them, so that is an error unless the run is to adopt them.
func (r *run) hasUnrecordedRows(ctx context.Context, table warehouse.Table) (bool, error) {
	reader := r.env.Warehouse
	first, err := warehouse.QueryRow(ctx, reader, fmt.Sprintf("SELECT _load_id FROM %s WHERE %s AND _load_id IS NOT NULL LIMIT 1",
		reader.QuoteTable(table.Name), table.AllPartitions(reader)))
	if err != nil || first == nil || r.req.Adopt {
		return first != nil, err
	}
	// Another process may have begun the ledger, and loaded those rows, just now.
	if h, err := r.ledger.Head(ctx, sourcesUnit); err != nil || h.N > 0 {
		return false, err
	}
	return false, warehouse.Refusef("%s has loaded rows, but %s has no record of them: the table was created again with its rows, or the bucket "+
		"is another one. Nothing was loaded. Run with --adopt to rebuild the record from the table, or drop it to load everything again",
		table.Name, r.root)
}

// shownLoad is a load that the view shows.
type shownLoad struct {
	shown
	url      string
	distinct int64
}

// shownLoads asks the warehouse for the loads of this source that the view shows. from is the
// query's FROM and WHERE.
func (r *run) shownLoads(ctx context.Context, from string) (loads []shownLoad, err error) {
	sql := "SELECT _source_file, _source_version, _load_id, COUNT(*), COUNT(DISTINCT _source_line) " + from +
		" AND _source_file >= ? AND _source_file < ? GROUP BY _source_file, _source_version, _load_id"
	folder := folderOf(r.source.URL("x"))
	err = r.env.Warehouse.Query(ctx, sql, []any{folder + "/", folder + "0"}, func(rec warehouse.Record) error {
		loads = append(loads, shownLoad{shown{rec.Int(2), rec.Text(1), rec.Int(3)}, rec.Text(0), rec.Int(4)})
		return nil
	})
	return loads, err
}

var errDryAdoption = errors.New("--adopt writes the ledger, so a dry run cannot go past it; run with --adopt alone")

// adopt rebuilds the ledger's records of this source from the table's own lineage.
func (r *run) adopt(ctx context.Context, table warehouse.Table) error {
	if r.req.DryRun {
		return errDryAdoption
	}
	loads, err := r.shownLoads(ctx, currentRows(r.env.Warehouse, table)+" AND "+table.AllPartitions(r.env.Warehouse))
	if err != nil {
		return err
	}
	slices.SortFunc(loads, func(a, b shownLoad) int { return cmp.Compare(a.url, b.url) }) // as the pages are
	byUnit := make(map[string][]shownLoad)
	for _, l := range loads {
		unit := r.placeOf(folderOf(l.url)).unit()
		byUnit[unit] = append(byUnit[unit], l)
	}
	r.report.note("adopted the rows of %s already in %s", plural(len(loads), "file"), table.Name)
	return bucket.Each(ctx, slices.Collect(maps.Keys(byUnit)), func(ctx context.Context, name string) error {
		books := r.newShelf()
		return untilFresh(func() error {
			_, err := r.ledger.Sync(ctx, name, func(ctx context.Context, h head, _ *bucket.Bucket) (*plan, error) {
				return planAdoption(ctx, books, h.Loaded, byUnit[name])
			})
			return err
		})
	})
}

func planAdoption(ctx context.Context, books *shelf, have state, loads []shownLoad) (*plan, error) {
	at, records := time.Now().UTC(), make(map[string]record)
	for _, l := range loads {
		known, err := books.record(ctx, have, l.url)
		if err != nil {
			return nil, err
		}
		if known.Version == "" {
			records[l.url] = record{Version: l.Version, At: at, Outcome: pipeline.Loaded, Shown: l.shown}
		}
	}
	return books.planRecords(ctx, have, records, at)
}
