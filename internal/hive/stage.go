package hive

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/bqferry/bqferry/internal/bucket"
	"github.com/bqferry/bqferry/internal/row"
	"github.com/bqferry/bqferry/internal/warehouse"
)

// maxFiles is how many URIs one load job takes.
const maxFiles = 10_000

// group is files that one job can load.
type group struct {
	job   warehouse.Job
	files []*file
	// staged are their keys in the stage.
	staged []string
	// fills are the keys that a path cannot carry, which are set once the files have loaded.
	fills []fill
}

type fill struct {
	column row.Column
	value  string
}

// groups sorts files into jobs, and gives each its place in the stage.
func (a *attempt) groups(table warehouse.Table, stage *bucket.Bucket) ([]*group, error) {
	var groups []*group
	open := map[string]*group{}
	for i, f := range a.files {
		g, folder, err := a.place(table, f)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", a.source.URL(f.Key), err)
		}
		likeness := fmt.Sprint(f.shape, g.job.Keys, g.fills)
		if like := open[likeness]; like != nil && len(like.files) < maxFiles {
			g = like
		} else {
			g.job.Prefix = stage.URL(fmt.Sprint(len(groups)))
			groups, open[likeness] = append(groups, g), g
		}
		name := fmt.Sprintf("%06d.%s", i, a.format)
		if a.format == warehouse.NDJSON || a.format == warehouse.CSV {
			name += compressionOf(a.source.URL(f.Key))
		}
		staged := path.Join(path.Base(g.job.Prefix), folder, name)
		g.files, g.staged, g.job.Files = append(g.files, f), append(g.staged, staged), append(g.job.Files, stage.URL(staged))
	}
	return groups, nil
}

// place returns the group that a file would start, and the folders that carry its keys. A key that
// is null is left out, and so its column is.
func (a *attempt) place(table warehouse.Table, f *file) (g *group, folder string, _ error) {
	g = &group{job: warehouse.Job{Format: a.format, Partition: a.unit.id, CSV: f.csv}}
	for _, k := range f.pathKeys() {
		i := row.Index(table.Columns, keyColumn(k))
		if _, isTime := a.source.clock.find(k.name); k.null || i < 0 && isTime { // the partition alone tells the time
			continue
		} else if i < 0 {
			return nil, "", fmt.Errorf("the table has no column for the key %s, and `evolve: false` keeps it from being added", k.name)
		}
		c := table.Columns[i]
		value, err := a.keyValue(k, c)
		switch {
		case err != nil:
			return nil, "", err
		case inPath(value, c):
			g.job.Keys, folder = append(g.job.Keys, c.Name), path.Join(folder, c.Name+"="+value)
		default:
			g.fills = append(g.fills, fill{c, value})
		}
	}
	return g, folder, nil
}

// copy stages the groups' files, each at the version that was inspected.
func (a *attempt) copy(ctx context.Context, groups []*group, stage *bucket.Bucket) error {
	type move struct {
		from bucket.Object
		to   string
	}
	var moves []move
	for _, g := range groups {
		for i, f := range g.files {
			moves = append(moves, move{f.Object, g.staged[i]})
			url := stage.URL(g.staged[i])
			a.origins = append(a.origins, url, a.source.URL(f.Key), strings.TrimPrefix(url, "file://"), a.source.URL(f.Key))
		}
	}
	return bucket.Each(ctx, moves, func(ctx context.Context, m move) error {
		return bucket.Copy(ctx, stage, m.to, a.source.Bucket, m.from, bucket.WriteOptions{})
	})
}

// stageFiles is the engine `load`. Parquet files that one job can load go straight into the table,
// since their rows have been counted. Anything else is gathered in a scratch table first.
func (a *attempt) stageFiles(ctx context.Context, table warehouse.Table, stage *bucket.Bucket) (warehouse.Job, int64, error) {
	groups, err := a.groups(table, stage)
	if err == nil {
		err = a.copy(ctx, groups, stage)
	}
	switch {
	case err != nil:
		return warehouse.Job{}, 0, err
	case a.format == warehouse.Parquet && len(groups) == 1 && len(groups[0].fills) == 0:
		return groups[0].job, a.footerRows(), nil
	}
	scratch, err := a.newScratch(ctx, table)
	var total int64
	for _, g := range groups {
		if err != nil {
			break
		}
		var rows int64
		rows, err = a.loadGroup(ctx, g, table, scratch)
		total += rows
	}
	return warehouse.Job{From: scratch, Partition: a.unit.id}, total, err
}

func (a *attempt) loadGroup(ctx context.Context, g *group, table warehouse.Table, scratch string) (int64, error) {
	if len(g.fills) == 0 {
		return a.runJob(ctx, scratch, g.job)
	}
	// The rows get their keys in a table of their own, where the partition column may be NULL until then.
	job, own := g.job, table
	if slices.ContainsFunc(g.fills, func(f fill) bool { return f.column.Name == table.Partitioning.Column }) {
		job.Partition = ""
	}
	var err error
	if own.Name, err = a.newScratch(ctx, table); err != nil {
		return 0, err
	}
	if _, err := a.runJob(ctx, own.Name, job); err != nil {
		return 0, err
	}
	var sets []string
	var args []any
	for _, f := range g.fills {
		// Only a STRING's value is anyone's text. The rest are printed forms of numbers and times.
		value := "'" + f.value + "'"
		switch f.column.Type {
		case row.String:
			value, args = "?", append(args, f.value)
		case row.Float64: // NaN has no literal
			number, _ := strconv.ParseFloat(f.value, 64)
			value, args = "?", append(args, number)
		case row.Bool, row.Numeric:
			value = f.value
		}
		sets = append(sets, a.w.QuoteColumn(f.column.Name)+" = "+value)
	}
	update := fmt.Sprintf("UPDATE %s SET %s WHERE %s", a.w.QuoteTable(own.Name), strings.Join(sets, ", "), own.AllPartitions(a.w))
	if _, err := warehouse.QueryRow(ctx, a.w, update, args...); err != nil {
		return 0, fmt.Errorf("fill in the path's keys: %w", err)
	}
	return a.runJob(ctx, scratch, warehouse.Job{From: own.Name, Partition: a.unit.id})
}

// runJob appends to a scratch table. It takes a new ID only once the job has failed under the last.
func (a *attempt) runJob(ctx context.Context, scratch string, job warehouse.Job) (int64, error) {
	job.Table = scratch
	return persist(ctx, a.run, func() (int64, error) {
		if job.ID == "" {
			job.ID = "bqferry_" + rand.Text()
		}
		rows, err := a.w.Run(ctx, job)
		if errors.Is(err, warehouse.ErrJobFailed) {
			job.ID = ""
		}
		return rows, err
	})
}

// detect asks the warehouse's reader for the columns of files that have no footer. They are staged
// with no keys in their paths, since a key may turn out to be in the files too.
func (a *attempt) detect(ctx context.Context, stage *bucket.Bucket) error {
	keys := make([][]key, len(a.files))
	for i, f := range a.files {
		keys[i], f.keys = f.keys, nil
	}
	groups, err := a.groups(warehouse.Table{}, stage)
	for i, f := range a.files {
		f.keys = keys[i]
	}
	if err == nil {
		err = a.copy(ctx, groups, stage)
	}
	for _, g := range groups {
		if err != nil {
			break
		}
		var columns []row.Column
		columns, err = persist(ctx, a.run, func() ([]row.Column, error) {
			g.job.ID, g.job.Table = "bqferry_"+rand.Text(), a.scratchName()
			return a.w.Detect(ctx, g.job)
		})
		for i, name := range g.job.CSV.Columns {
			if i < len(columns) {
				columns[i].Name = name
			}
		}
		for _, f := range g.files {
			f.columns = columns
		}
	}
	return err
}
