package bigquery

import (
	"context"
	"errors"
	"fmt"
	"hash"
	"hash/fnv"
	"strconv"

	bq "google.golang.org/api/bigquery/v2"

	"github.com/bqferry/bqferry/internal/row"
	"github.com/bqferry/bqferry/internal/warehouse"
)

// shapeLabel marks a view as ours, and holds a hash of the columns that its table had when the
// view was written. BigQuery keeps a view's schema as it was then, even for SELECT *.
const shapeLabel = "bqferry_columns"

// currentView returns the view as it is, or nil. It refuses anything else of that name.
func (w *Warehouse) currentView(ctx context.Context, want warehouse.View) (*bq.Table, error) {
	if want.Name == "" {
		return nil, nil
	}
	n, err := w.name(want.Name)
	if err != nil {
		return nil, err
	}
	t, err := w.get(ctx, n)
	switch {
	case errors.Is(err, warehouse.ErrNotFound):
		return nil, nil
	case err != nil:
		return nil, err
	case t.View == nil || t.Labels[shapeLabel] == "" && t.View.Query != want.SQL:
		return nil, want.Taken()
	}
	return t, nil
}

func (w *Warehouse) refreshView(ctx context.Context, have *bq.Table, want warehouse.Spec, columns []row.Column) error {
	n, err := w.name(want.View.Name)
	if err != nil {
		return err
	}
	h := fnv.New64a()
	hashColumns(h, columns)
	view := &bq.Table{
		View:   &bq.ViewDefinition{Query: want.View.SQL, ForceSendFields: []string{"UseLegacySql"}},
		Labels: map[string]string{kindLabel: want.Kind, shapeLabel: strconv.FormatUint(h.Sum64(), 36)},
	}
	switch {
	case have == nil:
		view.TableReference = reference(n)
		_, err = w.insert(ctx, view)
	case have.View.Query != want.View.SQL || have.Labels[shapeLabel] != view.Labels[shapeLabel]:
		_, err = w.patch(ctx, n, have.Etag, view)
	}
	if err != nil {
		return fmt.Errorf("write the view %s: %w", want.View.Name, err)
	}
	return nil
}

func hashColumns(h hash.Hash, columns []row.Column) {
	for _, c := range columns {
		_, _ = fmt.Fprintf(h, "%q %s %d,", c.Name, c.Type, len(c.Fields))
		hashColumns(h, c.Fields)
	}
}
