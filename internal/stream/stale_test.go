package stream

import (
	"context"
	"sync/atomic"
	"testing"

	"github.com/bqferry/bqferry/internal/warehouse"
)

// behind answers its first Describe as the warehouse was before any table was made.
type behind struct {
	warehouse.Warehouse
	asked atomic.Bool
}

func (b *behind) Describe(ctx context.Context, table string) (warehouse.Table, error) {
	if b.asked.CompareAndSwap(false, true) {
		return warehouse.Table{}, warehouse.ErrNotFound
	}
	return b.Warehouse.Describe(ctx, table)
}

// A member looks for the table just before another makes it, and then takes that one's partition.
func TestATableThatAnotherMemberMadeIsNotCalledDropped(t *testing.T) {
	t.Parallel()
	f := onDuckDB(t, 1)
	f.produceIDs(0, 5, 1)
	f.run("written=5")
	f.produceIDs(5, 8, 1)
	f.wh.Warehouse = &behind{Warehouse: f.wh.Warehouse}
	f.run("written=3")
	f.hasEachOnce(8)
}
