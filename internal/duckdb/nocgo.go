//go:build !cgo

package duckdb

import (
	"context"

	"github.com/bqferry/bqferry/internal/warehouse"
)

// Open says that there is no DuckDB, which is a C++ library.
func Open(context.Context, string) (warehouse.Warehouse, error) {
	return nil, warehouse.Refusef("this build has no DuckDB, since it was made with CGO_ENABLED=0; " +
		"set the warehouse to bigquery://PROJECT, or build with a C compiler")
}
