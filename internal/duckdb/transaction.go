//go:build cgo

package duckdb

import (
	"context"
	"database/sql"
	"fmt"
	"regexp"
	"strings"

	duck "github.com/duckdb/duckdb-go/v2"
	"golang.org/x/sync/semaphore"

	"github.com/bqferry/bqferry/internal/warehouse"
)

const (
	allWriters = 1 << 30
	maxLoads   = 2
	// DuckDB fills whatever memory it is allowed with cached blocks, so it starts with little, in
	// MiB, and gets more only when a statement cannot finish without.
	baseMemory, threadMemory = 128, 64
)

// takeTurn waits until nothing else writes to the table, and returns the function that ends the turn.
func (f *file) takeTurn(ctx context.Context, n warehouse.Name) (func(), error) {
	if err := f.writers.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	end, err := f.lock(ctx, key(n))
	if err != nil {
		f.writers.Release(1)
		return nil, err
	}
	return func() { end(); f.writers.Release(1) }, nil
}

func (f *file) lock(ctx context.Context, name string) (func(), error) {
	stored, _ := f.turns.LoadOrStore(name, semaphore.NewWeighted(1))
	turn := stored.(*semaphore.Weighted)
	return func() { turn.Release(1) }, turn.Acquire(ctx, 1)
}

func key(n warehouse.Name) string { return strings.ToLower(n.Dataset + "." + n.Table) }

// tx is a run of statements that keeps its first error, after which it does nothing.
type tx struct {
	f    *file
	ctx  context.Context //nolint:containedctx // it lives as long as one call
	conn *sql.Conn
	err  error
	// changes are for the listing, once they are committed.
	changes map[place]*entry
}

// exec runs a statement, and returns how many rows it changed.
func (t *tx) exec(statement string, args ...any) (rows int64) {
	if t.err == nil {
		var result sql.Result
		if result, t.err = t.conn.ExecContext(t.ctx, statement, args...); t.err == nil {
			rows, t.err = result.RowsAffected()
		}
	}
	return rows
}

// each runs a query, and calls do once each row is in the variables.
func (t *tx) each(query string, args []any, into []any, do func()) {
	if t.err != nil {
		return
	}
	rows, err := t.conn.QueryContext(t.ctx, query, args...)
	if err != nil {
		t.err = err
		return
	}
	defer rows.Close()
	for t.err == nil && rows.Next() {
		if t.err = rows.Scan(into...); t.err == nil {
			do()
		}
	}
	t.fail(rows.Err())
}

// one runs a query, and reports whether it had a row.
func (t *tx) one(query string, args []any, into ...any) (found bool) {
	t.each(query, args, into, func() { found = true })
	return found
}

func (t *tx) fail(err error) {
	if t.err == nil {
		t.err = err
	}
}

// read runs do on a connection, and again if that ran out of memory. Each statement stands alone.
func (f *file) read(ctx context.Context, do func(*tx)) error {
	return f.withMemory(ctx, func() error {
		conn, done, err := f.connect(ctx)
		if err != nil {
			return err
		}
		defer done()
		t := &tx{f: f, ctx: ctx, conn: conn}
		do(t)
		return t.err
	})
}

// transact is read within a transaction. Ending ctx interrupts a statement but never the commit, so
// an error means that nothing changed, unless DuckDB has closed the file.
func (f *file) transact(ctx context.Context, do func(*tx)) error {
	return f.read(ctx, func(t *tx) {
		calm := context.WithoutCancel(ctx)
		if _, t.err = t.conn.ExecContext(calm, "BEGIN"); t.err != nil {
			return
		}
		if do(t); t.err != nil {
			_, _ = t.conn.ExecContext(calm, "ROLLBACK") // a failed statement may have ended the transaction
			return
		}
		switch _, t.err = t.conn.ExecContext(calm, "COMMIT"); {
		case t.changes == nil:
		case t.err == nil:
			f.listing.apply(t.changes)
		default:
			f.listing.forget()
		}
	})
}

// overLimit is how DuckDB says that it has reached its limit, rather than the machine's.
var overLimit = regexp.MustCompile(`iB used\)|exceeds the memory limit`)

func (f *file) withMemory(ctx context.Context, do func() error) error {
	for {
		limit := f.memory.Load()
		err := do()
		f.noteIfClosed(err)
		switch {
		case err == nil:
			return nil
		case ctx.Err() != nil:
			return ctx.Err()
		case !isType(err, duck.ErrorTypeOutOfMemory, duck.ErrorTypeTransaction) || !overLimit.MatchString(err.Error()) || limit >= f.mostMemory:
			return plain(err)
		}
		f.memory.CompareAndSwap(limit, min(2*limit, f.mostMemory))
		if _, err := f.db.ExecContext(ctx, memorySetting(f.memory.Load())); err != nil {
			return plain(err)
		}
	}
}

func memorySetting(mebibytes int64) string {
	return fmt.Sprintf("SET GLOBAL memory_limit = '%dMiB'", mebibytes)
}
