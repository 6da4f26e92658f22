//go:build cgo

package duckdb

import (
	"context"
	"database/sql"
	"fmt"
	"regexp"
	"sync"
	"sync/atomic"

	duck "github.com/duckdb/duckdb-go/v2"
)

// attachment ties the file to an empty database, under a name of our own: opened directly, raw.duckdb
// would make raw.orders ambiguous. DuckDB closes a file whose checkpoint has failed, as on a full
// disk. Its log still has every commit, so it is attached again at its next use.
type attachment struct {
	// keeper is the one connection that does not use the file.
	keeper *sql.Conn
	// users is read-locked by each connection in use, which would take a detached file for a missing
	// table. Nothing waits for the write lock, so a user may connect again.
	users sync.RWMutex
	// closed is why DuckDB has closed the file, or nil.
	closed atomic.Pointer[duck.Error]
}

func (f *file) attach(ctx context.Context) error {
	_, err := f.keeper.ExecContext(context.WithoutCancel(ctx), fmt.Sprintf(
		"SET GLOBAL temp_directory = %s; DETACH DATABASE IF EXISTS %s; ATTACH %s AS %[2]s (TYPE duckdb)",
		literal(f.path+".tmp"), identifier(catalogue), literal(f.path)))
	return err
}

// connect returns a connection to the file, and the function that gives it back.
func (f *file) connect(ctx context.Context) (*sql.Conn, func(), error) {
	if f.closed.Load() != nil && f.users.TryLock() {
		var failure *duck.Error
		if err := f.attach(ctx); err != nil {
			failure = &duck.Error{Type: duck.ErrorTypeFatal, Msg: "DuckDB has closed the file, and cannot open it again: " + err.Error()}
		}
		f.setClosed(failure)
		f.users.Unlock()
	}
	f.users.RLock()
	if failure := f.closed.Load(); failure != nil {
		f.users.RUnlock()
		return nil, nil, failure
	}
	conn, err := f.db.Conn(ctx)
	if err != nil {
		f.users.RUnlock()
		return nil, nil, err
	}
	return conn, func() { _ = conn.Close(); f.users.RUnlock() }, nil
}

// setClosed also forgets the tables, since another process can change a file that is not attached.
func (f *file) setClosed(why *duck.Error) {
	f.closed.Store(why)
	f.layouts.Clear()
	f.listing.forget()
}

var invalidated = regexp.MustCompile(`(?s)has been invalidated.*Original error: (.*)`)

// noteIfClosed has the file attached again, if an error says that DuckDB has closed it.
func (f *file) noteIfClosed(err error) {
	if !isFault(err) {
		return
	}
	if m := invalidated.FindStringSubmatch(err.Error()); m != nil {
		f.setClosed(&duck.Error{Type: duck.ErrorTypeFatal, Msg: "DuckDB has closed the file after a failure: " + m[1]})
	}
}
