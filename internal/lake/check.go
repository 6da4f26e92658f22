package lake

import (
	"context"
	"fmt"

	"github.com/bqferry/bqferry/internal/bucket"
	"github.com/bqferry/bqferry/internal/pipeline"
	"github.com/bqferry/bqferry/internal/warehouse"
)

// Check implements pipeline.Pipeline.
func (l *Lake) Check(ctx context.Context) []pipeline.Check {
	var checks pipeline.Checks
	r := &run{Lake: l, report: newReport(pipeline.Unobserved{})}
	if !checks.Add("look up "+l.cfg.History(), r.openTable(ctx)) {
		return checks
	}
	checks.Add("load "+l.cfg.History(), l.env.Warehouse.Permitted(ctx, l.cfg.History(), warehouse.Use{Alter: l.cfg.Evolves(), Jobs: true}))
	checks.Add("write "+r.root.String(), r.root.TryWriting(ctx))
	if err := r.openSource(ctx, l.cfg.source, l.cfg.Layout); err != nil {
		checks.Add("read "+l.cfg.source.String(), err)
		return checks
	}
	checks.Add("read "+l.cfg.source.String(), r.tryReading(ctx))
	if r.mirror != nil {
		checks.Add("write "+r.mirror.String(), r.mirror.TryWriting(ctx))
	}
	if l.cfg.Errors != "" {
		checks.Add("write "+r.errors.String(), r.errors.TryWriting(ctx))
	}
	return checks
}

// tryReading opens one data file, and sees that the layout fits one of the first.
func (r *run) tryReading(ctx context.Context) error {
	var seen int
	var found, stray string
	err := r.source.Scan(ctx, "", "", func(o bucket.Object) bool {
		if seen++; r.takes(o) {
			if found = o.Key; r.layout.place(folderOf(o.Key)).stray {
				found, stray = "", o.Key
			}
		}
		return found == "" && seen < bucket.PageSize
	})
	switch {
	case err != nil:
		return err
	case found == "" && stray != "":
		return fmt.Errorf("%s is outside the layout %s", r.source.URL(stray), r.cfg.Layout)
	case found == "":
		return nil
	}
	object, err := r.source.Read(ctx, found)
	if err != nil {
		return err
	}
	return object.Close()
}
