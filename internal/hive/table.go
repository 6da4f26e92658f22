package hive

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/bqferry/bqferry/internal/ledger"
	"github.com/bqferry/bqferry/internal/pipeline"
	"github.com/bqferry/bqferry/internal/row"
	"github.com/bqferry/bqferry/internal/warehouse"
)

// state returns the table and its ledger, which is nil while there is no table. A dry run has the
// table that it would have made, with no ledger.
func (r *run) state() (warehouse.Table, *ledger.Ledger[loaded]) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.table, r.ledger
}

// headOf reads a unit's newest entry, if there is a ledger.
func (r *run) headOf(ctx context.Context, unit string) (head ledger.Head[loaded], _ error) {
	if _, l := r.state(); l != nil {
		return l.Head(ctx, unit)
	}
	return head, nil
}

func (r *run) knownColumns() []row.Column {
	if table, _ := r.state(); table.Name != "" {
		return table.Columns
	}
	return r.Declared
}

func (r *run) expiry() time.Duration {
	if table, _ := r.state(); table.Name != "" {
		return table.Partitioning.Expiry
	}
	return r.Partitioning("", "").Expiry
}

// expired reports whether the warehouse would delete a partition. Its life is counted from its end, in UTC.
func (r *run) expired(at span) bool {
	return r.expiry() > 0 && !at.end.IsZero() && !at.end.Add(r.expiry()).After(r.now())
}

// describe looks the table up, and refuses one that this source cannot be loaded into.
func (r *run) describe(ctx context.Context) error {
	table, err := r.w.Describe(ctx, r.Table)
	if errors.Is(err, warehouse.ErrNotFound) {
		return nil
	} else if err != nil {
		return err
	}
	return r.use(table)
}

func (r *run) use(table warehouse.Table) error {
	if err := table.Takes(string(pipeline.Table)); err != nil {
		return err
	}
	if want, have := r.source.clock.grain(), table.Partitioning.Grain; want != "" && have != want {
		split := "not partitioned by time"
		if have != "" {
			split = "partitioned by " + strings.ToLower(have)
		}
		return fmt.Errorf("%s is %s, and %s by %s, so its partitions cannot be loaded one by one; choose another `table:` or `partition_field:`",
			r.Table, split, r.source.URL(""), strings.ToLower(want))
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.ledger != nil && !table.Created.Equal(r.table.Created) {
		return fmt.Errorf("%s was dropped during the run; run again", r.Table)
	}
	r.table, r.ledger = table, ledger.New[loaded](r.root, r.env, table)
	return nil
}

// imagine is a fitter that changes nothing: it returns the table as grow would leave it.
func (r *run) imagine(_ context.Context, wanted []row.Column, check func(warehouse.Table) error) (warehouse.Table, error) {
	table, _ := r.state()
	switch {
	case table.Name == "":
		table = warehouse.Table{Name: r.Table, Columns: wanted, ClusterBy: r.ClusterBy}
		if len(r.Declared) > 0 && !r.Evolves() { // the schema file, and the path's keys
			table.Columns = slices.DeleteFunc(slices.Clone(wanted), func(c row.Column) bool {
				return row.Index(r.Declared, c.Name) >= 0 || !slices.Contains(keyColumns(r.source.keys), strings.ToLower(c.Name))
			})
			table.Columns = slices.Concat(r.Declared, table.Columns)
		}
		table.Partitioning = r.partitioning(table.Columns)
	case r.Evolves():
		table.Columns, _ = row.Merge(table.Columns, wanted)
	}
	return table, check(table)
}

// grow is the fitter that creates the table or adds its columns, once the files are known to fit it then.
func (r *run) grow(ctx context.Context, wanted []row.Column, check func(warehouse.Table) error) (warehouse.Table, error) {
	r.growing.Lock()
	defer r.growing.Unlock()
	old, _ := r.state()
	table, err := r.imagine(ctx, wanted, check)
	if err != nil || old.Name != "" && row.Count(table.Columns) == row.Count(old.Columns) {
		return table, err
	}
	if r.req.DryRun {
		r.mu.Lock()
		r.table = table
		r.mu.Unlock()
	} else if table, err = r.ensure(ctx, table); err != nil {
		return table, err
	}
	change := pipeline.Change{Table: r.Table, Action: "added", Columns: pipeline.Changed(old.Columns, table.Columns)}
	if old.Name == "" {
		change.Action = "created"
	}
	if r.changes = append(r.changes, change); !r.req.DryRun {
		r.env.Observer.SchemaChanged(change)
	}
	return table, check(table) // another process may have chosen other types
}

func (r *run) ensure(ctx context.Context, want warehouse.Table) (warehouse.Table, error) {
	table, err := r.w.Ensure(ctx, warehouse.Spec{
		Name: want.Name, Columns: want.Columns, Kind: string(pipeline.Table), Partitioning: want.Partitioning, ClusterBy: want.ClusterBy,
	})
	if err != nil {
		return table, err
	}
	return table, r.use(table)
}
