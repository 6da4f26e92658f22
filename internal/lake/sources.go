package lake

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	"github.com/bqferry/bqferry/internal/bucket"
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
