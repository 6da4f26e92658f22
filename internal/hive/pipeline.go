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
	"log/slog"
	"path"
	"slices"
	"strings"
	"time"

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
	// Tests set these.
	now      func() time.Time
	patience time.Duration
}

var (
	_ pipeline.Pipeline = (*Pipeline)(nil)
	_ pipeline.Locator  = (*Pipeline)(nil)
)

// New returns the pipeline of a Config that has been resolved. It does not touch the network.
func New(c Config, env pipeline.Env) *Pipeline {
	p := &Pipeline{Config: c, env: env, w: env.Warehouse, log: env.Log, now: time.Now, patience: throttlePatience}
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
