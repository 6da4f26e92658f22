//go:build cgo

package duckdb

import (
	"context"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/bqferry/bqferry/internal/warehouse"
)

// DuckDB gives comments only in listings of its whole catalogue, so looking each table up there
// would take time by the square of their number. The listings are read once, kept in step with our
// own transactions, and read again after a user's statement, or once the file has been closed.

// entry is what the listings say of a table or view. It is never changed.
type entry struct {
	// name is spelled as DuckDB has it.
	name                string
	isView, constrained bool
	comment, definition string
	// comments are those of its columns, by name.
	comments map[string]string
}

// place is a name as DuckDB compares it, which ignores the case of ASCII letters alone.
type place struct{ dataset, table string }

func placeOf(n warehouse.Name) place {
	fold := func(r rune) rune {
		if 'A' <= r && r <= 'Z' {
			return r - 'A' + 'a'
		}
		return r
	}
	return place{strings.Map(fold, n.Dataset), strings.Map(fold, n.Table)}
}

// listing has the committed entries. It is read with mu held, so a commit is either in what is read,
// or applied after it.
type listing struct {
	mu      sync.Mutex
	entries map[place]*entry // nil until read
	stale   atomic.Bool
}

// forget takes no lock, as it may be called while the listing is read.
func (c *listing) forget() { c.stale.Store(true) }

// apply takes a transaction's changes, in which nil is an entry that was dropped.
func (c *listing) apply(changes map[place]*entry) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.entries == nil {
		return
	}
	for at, e := range changes {
		if c.entries[at] = e; e == nil {
			delete(c.entries, at)
		}
	}
}

// withEntries calls do with the committed entries, which it must not keep.
func (f *file) withEntries(ctx context.Context, do func(map[place]*entry)) error {
	f.listing.mu.Lock()
	defer f.listing.mu.Unlock()
	if f.listing.stale.Swap(false) {
		f.listing.entries = nil
	}
	if f.listing.entries == nil {
		var entries map[place]*entry
		if err := f.transact(ctx, func(t *tx) { entries = t.readEntries() }); err != nil {
			return err
		}
		f.listing.entries = entries
	}
	do(f.listing.entries)
	return nil
}

func (t *tx) readEntries() map[place]*entry {
	const inFile = " WHERE database_name = current_database()"
	entries := map[place]*entry{}
	var n warehouse.Name
	var e entry
	t.each("SELECT schema_name, table_name, false, coalesce(comment, ''), sql, check_constraint_count + index_count > 0 FROM duckdb_tables()"+inFile+
		" UNION ALL SELECT schema_name, view_name, true, coalesce(comment, ''), '', false FROM duckdb_views()"+inFile,
		nil, []any{&n.Dataset, &n.Table, &e.isView, &e.comment, &e.definition, &e.constrained}, func() {
			e.name, e.comments = n.Table, map[string]string{}
			entries[placeOf(n)] = new(e)
		})
	var column, comment string
	t.each("SELECT schema_name, table_name, column_name, comment FROM duckdb_columns()"+inFile+" AND comment IS NOT NULL",
		nil, []any{&n.Dataset, &n.Table, &column, &comment}, func() {
			if e := entries[placeOf(n)]; e != nil {
				e.comments[column] = comment
			}
		})
	return entries
}

// entry returns a table or view as the transaction sees it, or nil.
func (t *tx) entry(n warehouse.Name) *entry {
	e, changed := t.changes[placeOf(n)]
	if !changed && t.err == nil {
		t.fail(t.f.withEntries(t.ctx, func(entries map[place]*entry) { e = entries[placeOf(n)] }))
	}
	return e
}

func (t *tx) setEntry(n warehouse.Name, e *entry) {
	if t.changes == nil {
		t.changes = map[place]*entry{}
	}
	t.changes[placeOf(n)] = e
}

// comment sets the comment of a table or view, or of a table's column if one is named.
func (t *tx) comment(n warehouse.Name, column, text string) {
	old := t.entry(n)
	if t.err != nil {
		return
	}
	e, on := *old, "TABLE "+quoteName(n)
	switch {
	case column != "":
		e.comments = map[string]string{}
		maps.Copy(e.comments, old.comments)
		e.comments[column], on = text, "COLUMN "+quoteName(n)+"."+identifier(column)
	case e.isView:
		e.comment, on = text, "VIEW "+quoteName(n)
	default:
		e.comment = text
	}
	t.exec("COMMENT ON " + on + " IS " + literal(text))
	t.setEntry(n, &e)
}

// List implements warehouse.Reader.
func (f *file) List(ctx context.Context, prefix string) (names []string, err error) {
	n, err := parseName(prefix + "_") // the prefix may end at the dot
	if err != nil {
		return nil, err
	}
	dataset, start := placeOf(n).dataset, strings.TrimSuffix(n.Table, "_")
	err = f.withEntries(ctx, func(entries map[place]*entry) {
		for at, e := range entries {
			if rest, ok := strings.CutPrefix(e.name, start); ok && at.dataset == dataset {
				names = append(names, prefix+rest)
			}
		}
	})
	slices.Sort(names)
	return names, err
}
