// Package hive loads Hive-partitioned tables, partition by partition.
//
// The unit of the ledger is one partition, and what it records is the versions of that partition's
// files. The invariant:
//
//	A partition holds the rows of one whole, unchanging set of files, or what it held before.
//
// So every check comes before the one job that touches it: the files are finished and have rows,
// they fit the table, all of them were staged, none changed meanwhile, and the rows about to be
// replaced are this source's own. A partition's id is the label in its path, never converted; the
// time zone only says which labels a run takes.
package hive

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/bqferry/bqferry/internal/bucket"
	"github.com/bqferry/bqferry/internal/period"
	"github.com/bqferry/bqferry/internal/pipeline"
	"github.com/bqferry/bqferry/internal/warehouse"
)

// Pipeline is one table. It keeps nothing between runs.
type Pipeline struct {
	Config
	env    pipeline.Env
	w      warehouse.Warehouse
	traits warehouse.Traits
	log    *slog.Logger
	now    func() time.Time
}

var (
	_ pipeline.Pipeline = (*Pipeline)(nil)
	_ pipeline.Locator  = (*Pipeline)(nil)
)

// New returns the pipeline of a Config that has been resolved. It does not touch the network.
func New(c Config, env pipeline.Env) *Pipeline {
	p := &Pipeline{Config: c, env: env, w: env.Warehouse, log: env.Log, now: time.Now}
	if p.w != nil {
		p.traits = p.w.Traits()
	}
	return p
}

// Info implements pipeline.Pipeline.
func (p *Pipeline) Info() pipeline.Info {
	return pipeline.Info{Name: p.Name, Kind: pipeline.Table, Source: p.source.String(), Table: p.Table, Schedule: p.Schedule, Location: p.Location}
}

// Close implements pipeline.Pipeline.
func (p *Pipeline) Close() error { return nil }

// Locate implements pipeline.Locator. A _SUCCESS at the table's root asks for the usual days.
func (p *Pipeline) Locate(object string) (pipeline.Request, bool) {
	req := pipeline.Request{Trigger: pipeline.Event}
	file, within := p.source.Key(object)
	if !within {
		return req, false
	}
	folder, name := path.Split(file)
	if name != successFile && hidden(name, false) || slices.ContainsFunc(strings.Split(folder, "/"), func(f string) bool { return hidden(f, true) }) {
		return req, false
	}
	_, keys := splitKeys(p.source.Path)
	keys = append(keys, keysOf(folder)...)
	for n := len(p.PartitionField); n >= min(1, len(p.PartitionField)); n-- { // a day's _SUCCESS has no hour
		if c, err := recognize(keys, p.PartitionField[:n]); err == nil {
			if at, _ := c.spanOf(keys); !at.start.IsZero() {
				req.Period = pipeline.Period{From: period.Instant(at.start, p.Location), To: period.Instant(at.end, p.Location)}
			}
			break
		}
	}
	return req, true
}

// Check implements pipeline.Pipeline.
func (p *Pipeline) Check(ctx context.Context) (checks []pipeline.Check) {
	try := func(err error, format string, args ...any) bool {
		check := pipeline.Check{What: fmt.Sprintf(format, args...)}
		if err != nil {
			check.Problem = err.Error()
		}
		checks = append(checks, check)
		return err == nil
	}
	root, err := p.openBucket(ctx)
	if err == nil {
		err = root.TryWriting(ctx)
	}
	ok := try(err, "write to the bucket")
	ok = try(p.w.Permitted(ctx, p.Table, warehouse.Use{Alter: p.Evolves(), Jobs: true}), "load into %s", p.Table) && ok
	if p.Engine == engineDTS {
		if _, err = p.transferKeys(ctx); err == nil {
			err = p.w.(Transferrer).DropTransfers(ctx, p.Table, func(string) bool { return false })
		}
		try(err, "use the Data Transfer Service")
	}
	if _, err = openSource(ctx, p.source, p.PartitionField); errors.Is(err, errNoData) {
		err = fmt.Errorf("no data files in %s; check the path", p.source)
	}
	if try(err, "list %s", p.source) && ok {
		try(p.tryNewest(ctx), "fit the newest files to the table")
	}
	return checks
}

// tryNewest is a dry run, as far as one file.
func (p *Pipeline) tryNewest(ctx context.Context) error {
	r, err := p.open(ctx, pipeline.Request{DryRun: true})
	if err == nil {
		err = r.claim(ctx)
	}
	if err != nil {
		return err
	}
	sample := []bucket.Object{r.source.sample}
	a := &attempt{run: r, unit: &unit{folders: []string{""}}, snap: &snapshot{data: sample}}
	if _, err = r.source.head(ctx, sample[0], 1); err == nil {
		a.files, err = r.inspect(ctx, sample)
	}
	if err != nil || len(a.files) == 0 {
		return err
	}
	_, err = r.imagine(ctx, r.wanted(a.files), a.check)
	return err
}
