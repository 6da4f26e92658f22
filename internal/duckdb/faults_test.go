//go:build cgo

package duckdb

import (
	"strings"
	"testing"

	duck "github.com/duckdb/duckdb-go/v2"
)

// The message is DuckDB's, after a checkpoint met a full disk.
func TestAnInvalidatedFileSaysWhatToDo(t *testing.T) {
	const cause = `Could not write file "/parquet/w.duckdb": No space left on device`
	err := plain(&duck.Error{Type: duck.ErrorTypeIO, Msg: `IO Error: Database "bqferry-file" has been invalidated because checkpointing failed. ` +
		`Detach and reattach it before using it again. Original error: ` + cause})
	if !strings.HasSuffix(err.Error(), "start bqferry again: "+cause) || failureOf(err) != nil {
		t.Fatalf("%v; as a job's failure: %v", err, failureOf(err))
	}
}
