package target

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/bqferry/bqferry/internal/pipeline"
	"github.com/bqferry/bqferry/internal/row"
	"github.com/bqferry/bqferry/internal/warehouse"
)

// maxRaces bounds how often Grow starts again because another process took a name that it wanted.
const maxRaces = 5

// Grow creates the table, or changes it to hold the records of shape, and returns its new state.
// With an empty shape it adds the schema file's columns and bqferry's own, and sets up the view:
// a job calls it once before it first writes. What still has no column afterwards is to be rescued.
func (t *Target) Grow(ctx context.Context, shape *row.Shape) (*State, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for range maxRaces {
		state := t.State()
		columns, widen, err := t.plan(state, shape)
		if err != nil {
			return nil, err
		}
		_, added := row.Merge(state.Columns, columns)
		if state.Exists && t.ensured && len(added) == 0 && len(widen) == 0 {
			break
		}
		if err := t.ensure(ctx, state, columns, len(added) > 0); err != nil {
			return nil, err
		}
		for _, c := range widen {
			if err := t.widen(ctx, c); err != nil {
				return nil, err
			}
		}
	}
	return t.State(), nil
}

// plan returns the columns that the table should have, and those to widen.
func (t *Target) plan(state *State, shape *row.Shape) (columns, widen []row.Column, err error) {
	if !state.Grows {
		return state.Columns, nil, nil
	}
	columns = state.Columns
	if state.Exists {
		columns, _ = row.Merge(columns, t.Options.Declared)
	}
	if state.Exists || t.Options.Evolves() || len(columns) == 0 {
		// bqferry's own columns count towards the limit, and in a new table they come last.
		withOwn, _ := row.Merge(columns, t.Spec.Columns)
		growth := shape.Growth(t.schema(warehouse.Table{Columns: withOwn}), t.Options.Overrides)
		columns = slices.Delete(growth.Columns, len(columns), len(withOwn))
		widen = slices.DeleteFunc(growth.Widen, func(c row.Column) bool { return time.Since(t.refused[c.Name]) < widenAgainAfter })
	}
	for _, own := range t.Spec.Columns {
		if row.Index(columns, own.Name) < 0 {
			columns = append(slices.Clip(columns), own)
		}
	}
	if !state.Exists {
		columns, err = t.withLayoutColumns(columns)
	}
	if t.Relaxed {
		columns = row.Relax(columns)
	}
	return columns, widen, err
}

// withLayoutColumns checks the columns that a new table is partitioned and clustered by, and adds
// those that no record had yet but `columns:` gives a type.
func (t *Target) withLayoutColumns(columns []row.Column) ([]row.Column, error) {
	partition := t.Spec.Partitioning.Column
	for _, name := range append([]string{partition}, t.Spec.ClusterBy...) {
		if name == "" || row.Index(columns, name) >= 0 {
			continue
		}
		typ := t.Options.Overrides.Type(name)
		if typ == 0 {
			return nil, warehouse.Refusef("%s is to be partitioned or clustered by %s, but no record so far has that field; "+
				"check the name, or give its type under `columns:`", t.Spec.Name, name)
		}
		columns = append(columns, row.Column{Name: name, Type: typ})
	}
	if i := row.Index(columns, partition); i >= 0 {
		if c := columns[i]; c.Mode == row.Repeated || !slices.Contains([]row.Type{row.Timestamp, row.Date, row.DateTime}, c.Type) {
			return nil, warehouse.Refusef("%s cannot be partitioned by %s, which would be a %s %s; give its type under `columns:`, "+
				"such as TIMESTAMP, or TIMESTAMP_MILLIS for a number", t.Spec.Name, c.Name, c.Mode, c.Type)
		}
	}
	return columns, nil
}

func (t *Target) ensure(ctx context.Context, state *State, columns []row.Column, adds bool) error {
	table := state.Table
	table.Columns = columns
	if !t.DryRun {
		spec := t.Spec
		spec.Columns, spec.Relax = columns, t.Relaxed && state.Grows
		var err error
		if table, err = t.env.Warehouse.Ensure(ctx, spec); err != nil {
			return fmt.Errorf("set up table %s: %w", spec.Name, err)
		}
	}
	if err := t.adopt(table); err != nil {
		return err
	}
	t.ensured = true
	switch {
	case !state.Exists:
		t.record("created", pipeline.Changed(nil, table.Columns))
	case adds:
		t.record("added", pipeline.Changed(state.Columns, table.Columns))
	}
	return nil
}

func (t *Target) widen(ctx context.Context, c row.Column) error {
	if t.DryRun {
		table := t.State().Table
		table.Columns = slices.Clone(table.Columns)
		table.Columns[row.Index(table.Columns, c.Name)].Type = c.Type
		t.record("widened", pipeline.Changed(nil, []row.Column{c}))
		return t.adopt(table)
	}
	switch err := t.env.Warehouse.Widen(ctx, t.Spec.Name, c.Name, c.Type); {
	case errors.Is(err, warehouse.ErrRefused):
		t.refused[c.Name] = time.Now()
		t.env.Log.Warn("the column cannot be widened, so its fractions are rescued", "table", t.Spec.Name, "column", c.Name, "error", err)
	case err != nil:
		return fmt.Errorf("widen %s of %s: %w", c.Name, t.Spec.Name, err)
	default:
		t.record("widened", pipeline.Changed(nil, []row.Column{c}))
	}
	t.ensured = false // so that the view follows
	return t.refresh(ctx)
}

func (t *Target) record(action string, columns []string) {
	change := pipeline.Change{Table: t.Spec.Name, Action: action, Columns: columns}
	t.changes = append(t.changes, change)
	if !t.DryRun {
		t.env.Observer.SchemaChanged(change)
	}
}
