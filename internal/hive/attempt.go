package hive

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/bqferry/bqferry/internal/bucket"
	"github.com/bqferry/bqferry/internal/ledger"
	"github.com/bqferry/bqferry/internal/pipeline"
	"github.com/bqferry/bqferry/internal/row"
	"github.com/bqferry/bqferry/internal/warehouse"
)

// loaded is what the ledger keeps of a unit: the files whose rows its partition holds. Its JSON is a stored format.
type loaded struct {
	Files []loadedFile `json:"files,omitempty"`
}

type loadedFile struct {
	URL     string `json:"url"`
	Version string `json:"version"`
	// Rows are those of a whole job if its files have no footers, and are then given for its first file.
	Rows int64 `json:"rows"`
}

func rowsOf(files []loadedFile) (rows int64) {
	for _, f := range files {
		rows += f.Rows
	}
	return rows
}

// ours returns the files that are from this source.
func (r *run) ours(l loaded) []loadedFile {
	return slices.DeleteFunc(slices.Clone(l.Files), func(f loadedFile) bool {
		_, within := r.source.Key(f.URL)
		return !within
	})
}

// pass is the error of a unit that has nothing to load, and no fault.
type pass struct {
	outcome pipeline.Outcome
	message string
	// expired counts the rows that the table's partition expiry keeps out.
	expired int64
}

func (p *pass) Error() string { return p.message }

func waiting(format string, args ...any) error {
	return &pass{outcome: pipeline.Waiting, message: fmt.Sprintf(format, args...)}
}

func empty(format string, args ...any) error {
	return &pass{outcome: pipeline.Empty, message: fmt.Sprintf(format, args...)}
}

// attempt is one look at a unit, after one entry of its ledger.
type attempt struct {
	*run
	unit *unit
	head ledger.Head[loaded]

	snap *snapshot
	// todo are the files to load. Of those, files have rows, and blank are known to have none.
	todo, blank []bucket.Object
	files       []*file

	scratch []string
	// scratchColumns counts the columns that the scratch tables were made with.
	scratchColumns int
	// origins are pairs of a staged file and its source, for messages.
	origins []string
}

func (a *attempt) where() string {
	if len(a.unit.folders) > 1 {
		return fmt.Sprintf("%s and %d more folders", a.source.URL(a.unit.folders[0]), len(a.unit.folders)-1)
	}
	return a.source.URL(a.unit.folders[0])
}

// look lists the unit and compares it with the ledger. It returns nil if there are files to load.
func (a *attempt) look(ctx context.Context) (err error) {
	if a.snap, err = a.source.snapshot(ctx, a.unit); err != nil {
		return err
	}
	quietIn := time.Duration(*a.QuietPeriod) - a.now().Sub(a.snap.newest)
	ready := a.AdHoc || a.snap.marked || quietIn <= 0 || *a.QuietPeriod == 0
	if len(a.snap.data) == 0 && ready {
		return empty("no data files in %s", a.where())
	}
	err = a.choose()
	if _, unchanged := errors.AsType[*pass](err); !ready && (!unchanged || len(a.snap.data) == 0) {
		return waiting("%s may still be being written; it is ready once it has a new %s, or in %s if nothing changes",
			a.where(), successFile, quietIn.Round(time.Second))
	}
	return err
}

// choose sets todo.
func (a *attempt) choose() error {
	versions := map[string]string{}
	for _, f := range a.ours(a.head.Loaded) {
		versions[f.URL] = f.Version
	}
	others := len(a.head.Loaded.Files) > len(versions)
	a.todo = nil
	for _, o := range a.snap.data {
		if url := a.source.URL(o.Key); versions[url] == o.Version {
			delete(versions, url)
		} else {
			a.todo = append(a.todo, o)
		}
	}
	unchanged := &pass{outcome: pipeline.Unchanged}
	if a.Mode != modeAppend {
		if len(a.todo) == 0 && len(versions) == 0 && !a.req.Force && (!others || a.Mode != modeReplace) {
			return unchanged
		}
		a.todo = a.snap.data
		return nil
	}
	if len(versions) > 0 {
		return fmt.Errorf("%s has changed or gone since it was appended, and its rows cannot be told from the others; "+
			"run this partition once with `mode: replace`", slices.Min(slices.Collect(maps.Keys(versions))))
	}
	if len(a.todo) > 0 {
		return nil
	}
	if a.req.Force {
		unchanged.message = "--force does not append a file twice; use `mode: replace` to load it anew"
	}
	return unchanged
}

// read inspects the files to load. It returns nil if they have rows that the table would keep.
func (a *attempt) read(ctx context.Context) (err error) {
	if a.files, err = a.inspect(ctx, a.todo); err != nil {
		return err
	}
	withRows := map[string]bool{}
	for _, f := range a.files {
		withRows[f.Key] = true
	}
	a.blank = slices.DeleteFunc(slices.Clone(a.todo), func(o bucket.Object) bool { return withRows[o.Key] })
	switch {
	case len(a.files) == 0 && len(a.todo) < len(a.snap.data):
		return &pass{outcome: pipeline.Unchanged}
	case len(a.files) == 0:
		return a.noRows()
	case a.expired(a.unit.span):
		return &pass{pipeline.Empty, fmt.Sprintf("%s is older than the table's partition expiry of %s, so its rows would be deleted on arrival",
			a.where(), pipeline.Duration(a.expiry())), max(a.footerRows(), 0)}
	}
	return nil
}

func (a *attempt) noRows() error { return empty("the files in %s have no rows", a.where()) }

// footerRows is negative if the files have no footers.
func (a *attempt) footerRows() (rows int64) {
	for _, f := range a.files {
		rows += f.rows
	}
	return rows
}

// plan is the ledger's planner. Every check comes before the plan, and so before the table's rows are touched.
func (a *attempt) plan(ctx context.Context, stage *bucket.Bucket) (plan *ledger.Plan[loaded], err error) {
	defer func() {
		keep := ""
		if plan != nil {
			keep = plan.Job.From
		}
		a.dropScratch(ctx, keep)
	}()
	if err := a.look(ctx); err != nil {
		return nil, err
	}
	if err := a.overQuota.Load(); err != nil { // its files would be copied in vain
		return nil, *err
	}
	if err := a.read(ctx); err != nil {
		return nil, err
	}
	present, err := a.present(ctx)
	if err != nil {
		return nil, err
	}
	rows := a.footerRows()
	if rows > 0 {
		if held, err := a.mayWrite(present, rows); held || err != nil {
			return a.planOf(warehouse.Job{}, rows, 0), err
		}
	}
	job, staged, err := a.prepare(ctx, stage, a.grow)
	switch {
	case err != nil:
		return nil, err
	case rows < 0 && !a.req.DryRun:
		if held, err := a.mayWrite(present, staged); held || err != nil {
			return a.planOf(warehouse.Job{}, staged, 0), errors.Join(err, stage.Clear(ctx, ""))
		}
	}
	if job.Replace = a.Mode != modeAppend; !job.Replace {
		present = 0
	}
	plan = a.planOf(job, staged, present)
	plan.Counts.Read, plan.Counts.Written = staged, staged
	return plan, nil
}

// prepare stages the files for a table that fit returns, and checks that all of them and no others arrived.
func (a *attempt) prepare(ctx context.Context, stage *bucket.Bucket, fit fitter) (job warehouse.Job, rows int64, err error) {
	mayDetect := a.format != warehouse.Parquet && a.Engine == engineLoad && !a.req.DryRun
	unknown := func(c row.Column) bool { return row.Index(a.knownColumns(), c.Name) < 0 }
	if mayDetect && (len(a.knownColumns()) == 0 || slices.ContainsFunc(a.files, func(f *file) bool { return slices.ContainsFunc(f.columns, unknown) })) {
		if mayDetect, err = false, a.detect(ctx, stage.Sub("detect")); err != nil {
			return job, 0, err
		}
	}
	job, rows, err = a.stage(ctx, stage.Sub("1"), fit)
	// The files may have a new column, or one that is also a key. If that is not it, the first error says more.
	if mayDetect && errors.Is(err, warehouse.ErrBadData) && a.detect(ctx, stage.Sub("detect")) == nil {
		job, rows, err = a.stage(ctx, stage.Sub("2"), fit)
	}
	if err != nil || a.req.DryRun {
		return job, max(a.footerRows(), 0), err
	}
	again, err := a.source.snapshot(ctx, a.unit)
	switch want := a.footerRows(); {
	case err != nil:
	case !again.same(a.snap):
		err = bucket.ErrChanged
	case want > 0 && rows != want:
		err = fmt.Errorf("%d rows arrived from %s, and its footers have %d; the table was not touched", rows, a.where(), want)
	case rows == 0:
		err = a.noRows()
	}
	return job, rows, err
}

// fitter returns the table that has the wanted columns, as far as it may get them.
type fitter func(ctx context.Context, wanted []row.Column, check func(warehouse.Table) error) (warehouse.Table, error)

func (a *attempt) stage(ctx context.Context, stage *bucket.Bucket, fit fitter) (warehouse.Job, int64, error) {
	table, err := fit(ctx, a.wanted(a.files), a.check)
	switch {
	case err != nil || a.req.DryRun:
		return warehouse.Job{}, 0, err
	case a.Engine == engineDTS:
		return a.transfer(ctx, table)
	}
	return a.stageFiles(ctx, table, stage)
}

// check returns why the files cannot go into a table, as far as that shows before they are read.
func (a *attempt) check(table warehouse.Table) error {
	if a.unit.null && table.Partitioning.Column == "" {
		return fmt.Errorf("%s holds rows with no time, and a table that is partitioned by ingestion time has no place for them", a.where())
	}
	if a.Engine == engineDTS {
		return errors.Join(a.untransferable(table.Columns), a.misfit(table))
	}
	if _, err := a.groups(table, a.root); err != nil {
		return err
	}
	return a.misfit(table)
}

func (a *attempt) misfit(table warehouse.Table) error {
	for _, f := range a.files {
		if a.format != warehouse.Parquet { // what a reader detects in text is a guess, and the load is the test
			break
		}
		if err := (fitting{f, a.traits, warehouse.AllBigNumeric(table.Columns)}).misfit(table.Columns, f.columns, ""); err != nil {
			return fmt.Errorf("%s: %w", a.source.URL(f.Key), err)
		}
	}
	return nil
}

// create makes the table for a unit that has rows. Files with no footers must be loaded to learn that.
func (a *attempt) create(ctx context.Context) error {
	if err := a.look(ctx); err != nil {
		return err
	}
	if err := a.read(ctx); err != nil {
		return err
	}
	if a.format != warehouse.Parquet && !a.req.DryRun {
		folder := "stage/" + time.Now().UTC().Format("20060102T150405Z") + "-" + rand.Text()
		_, _, err := a.prepare(ctx, a.root.Sub(folder), a.imagine)
		a.dropScratch(ctx, "")
		if err = errors.Join(err, a.root.Clear(context.WithoutCancel(ctx), folder)); err != nil {
			return err
		}
	}
	_, err := a.grow(ctx, a.wanted(a.files), a.check)
	return err
}

func (a *attempt) planOf(job warehouse.Job, rows, retired int64) *ledger.Plan[loaded] {
	plan := &ledger.Plan[loaded]{Job: job, Rows: rows, Counts: pipeline.Counts{Retired: retired}}
	if a.Mode == modeAppend {
		plan.Loaded.Files = slices.Clone(a.head.Loaded.Files)
	}
	add := func(o bucket.Object, rows int64) {
		plan.Loaded.Files = append(plan.Loaded.Files, loadedFile{a.source.URL(o.Key), o.Version, rows})
		plan.Counts.Bytes += o.Size
	}
	for _, f := range a.files {
		if f.rows >= 0 {
			add(f.Object, f.rows)
		} else {
			add(f.Object, rows)
			rows = 0
		}
	}
	for _, o := range a.blank {
		add(o, 0)
	}
	return plan
}

// explain words an error in terms of the source, rather than of what was staged.
func (a *attempt) explain(err error) string {
	message := strings.NewReplacer(a.origins...).Replace(err.Error())
	message = aboutJob.ReplaceAllString(message, "")
	if errors.Is(err, warehouse.ErrBadData) && !strings.Contains(message, a.source.URL("")) {
		if len(a.files) == 1 {
			return a.source.URL(a.files[0].Key) + ": " + message
		}
		return a.where() + ": " + message
	}
	return message
}

var aboutJob = regexp.MustCompile(`^job \w+: load \S+: |^load \S+\.bqferry_scratch_\w+: `)
