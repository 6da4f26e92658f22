package lake

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/bqferry/bqferry/internal/bucket"
	"github.com/bqferry/bqferry/internal/ledger"
	"github.com/bqferry/bqferry/internal/period"
	"github.com/bqferry/bqferry/internal/pipeline"
	"github.com/bqferry/bqferry/internal/row"
	"github.com/bqferry/bqferry/internal/warehouse"
)

const (
	// One job takes this much at most, as stored, or else one file.
	maxJobFiles = 50_000
	maxJobBytes = 4 << 30
	// maxRejections bounds the jobs that one sync spends on finding files that the warehouse rejects.
	maxRejections = 40

	// A pass counts as its input's size, within these bounds, against passMemory.
	lightPass = 16 << 20
	heavyPass = 64 << 20
)

// passMemory bounds the buffers of all pipelines' passes.
var passMemory = semaphore.NewWeighted(4 * heavyPass)

// unit is the sync of one task.
type unit struct {
	*run
	*task
	shelf *shelf
	// stamps mark the records of this sync's own plans. It takes no file twice, so that it ends.
	stamps []time.Time
	// unreadable are the files that it has given up on, by URL. incomplete says that work is left.
	unreadable map[string]bool
	incomplete bool
	// rejection is the warehouse's complaint about this sync's last job.
	rejection error
	// listed is the last listing, and held what the ledger said of it.
	listed []file
	held   held
	// origins are the source versions that the mirror was last seen to have, by key.
	origins map[string]string
}

// held sums up the listed files that need no loading.
type held struct {
	rows     int64
	problems int
	failures []error
}

func (r *run) newUnit(t *task) *unit {
	t.digests = make(map[string]string)
	return &unit{run: r, task: t, unreadable: map[string]bool{}, shelf: r.newShelf()}
}

// failFile reports a file that could not be read this time, as opposed to one that is bad.
func (u *unit) failFile(err error) {
	u.incomplete = true
	u.report.fail(err)
}

func (u *unit) sync(ctx context.Context) error {
	var last head
	for rejections := 0; ; {
		err := untilFresh(func() (err error) {
			last, err = u.syncLedger(ctx, u.plan)
			return err
		})
		if errors.Is(err, warehouse.ErrBadData) && rejections < maxRejections {
			u.rejection, rejections = err, rejections+1
			continue
		}
		if wait, ok := errors.AsType[gathering](err); ok {
			if err = wait.sleep(ctx); err == nil {
				continue
			}
		}
		if err != nil {
			return err
		}
		break
	}
	u.report.held(u.held, u.cfg.AdHoc && u.mends == nil)
	u.noteGone()
	return u.tidy(ctx, last)
}

// syncLedger is the ledger's Sync, and reports what landed. Where nothing may be written, it plans
// once, and carries on as if that plan had landed.
func (u *unit) syncLedger(ctx context.Context, planner ledger.Planner[state]) (head, error) {
	var done ledger.Report[state]
	var err error
	if u.writes() {
		done, err = u.ledger.Sync(ctx, u.unit, planner)
	} else {
		done, err = u.pretend(ctx, planner)
	}
	for _, landed := range done.Landed {
		records, readErr := u.shelf.latest(ctx, landed.Loaded)
		if readErr != nil && !errors.Is(readErr, errStale) { // a later plan has the last word on those files
			err = errors.Join(err, readErr)
		}
		u.landed(landed.Counts, records)
	}
	return done.Head, err
}

func (u *unit) pretend(ctx context.Context, planner ledger.Planner[state]) (done ledger.Report[state], err error) {
	if done.Head, err = u.head(ctx, u.unit); err != nil {
		return done, err
	}
	if open := done.Head.Plan; open != nil {
		done.Landed = append(done.Landed, *open)
		done.Head = head{Loaded: open.Loaded}
	}
	next, err := planner(ctx, done.Head, nil)
	if next != nil {
		done.Landed = append(done.Landed, *next)
		done.Head = head{Loaded: next.Loaded}
	}
	return done, err
}

// plan is the unit's ledger.Planner.
func (u *unit) plan(ctx context.Context, h head, stage *bucket.Bucket) (*plan, error) {
	suspects := h.Loaded.Suspects
	if h.Rejected != nil {
		if suspects = h.Rejected.Loaded.Took; suspects == 1 {
			return u.planRejection(ctx, h)
		}
	}
	loads, err := u.changed(ctx, h.Loaded)
	if err != nil || len(loads) == 0 {
		return nil, err
	}
	begun := u.rejection != nil || slices.ContainsFunc(u.stamps, h.Loaded.At.Equal)
	if wait := gatherAfter(h); u.req.Trigger == pipeline.Event && !begun && wait > 0 {
		return nil, wait
	}
	batch := loads
	if u.writes() {
		batch = nextBatch(loads, suspects)
	}
	next, err := u.planJob(ctx, h.Loaded, batch, stage)
	switch more := len(batch) < len(loads); {
	case err != nil:
		return nil, err
	case next != nil:
		next.Loaded.Suspects, next.More = max(0, suspects-len(batch)), more
		u.held.rows += next.Rows // another process may be the one to report them
	case more:
		return u.plan(ctx, h, stage)
	}
	return next, nil
}

// changed lists the files, and returns those that the ledger lacks, or that may now load whole.
func (u *unit) changed(ctx context.Context, have state) (loads []*load, err error) {
	if u.listed, err = u.files(ctx); err != nil {
		return nil, err
	}
	u.held = held{}
	byFolder := make(map[string][]*file)
	for i, f := range u.listed {
		byFolder[folderOf(f.url)] = append(byFolder[folderOf(f.url)], &u.listed[i])
	}
	schema := u.fingerprint()
	for folder, files := range byFolder {
		if sum := have.Folders[folder]; !u.req.Force && sum.Errors == 0 && sum.Digest == digestFiles(files) {
			u.held.rows += sum.Rows
			continue
		}
		records, err := u.shelf.folder(ctx, have, folder)
		if err != nil {
			return nil, err
		}
		for _, f := range files {
			_, name := split(f.url)
			if l := u.consider(f, records[name], schema); l != nil {
				loads = append(loads, l)
			}
		}
	}
	slices.SortFunc(loads, compareLoads)
	return loads, nil
}

// consider returns the load that a file needs, if any.
func (u *unit) consider(f *file, before record, schema string) *load {
	fresh := !before.isOf(f)
	redone := slices.ContainsFunc(u.stamps, period.Later(before.At, before.Tried).Equal)
	switch {
	case u.unreadable[f.url], u.mends != nil && u.mends[f.Key].Problems == nil, u.knownOnly && before.Version == "":
		return nil
	case redone:
		u.incomplete, u.held.rows = u.incomplete || fresh, u.held.rows+before.Shown.Rows
		return nil
	case fresh, u.req.Force:
		return &load{file: f, before: before}
	case before.inErrorBucket() && (u.mends != nil || before.Schema != schema && before.mayNowLoad()):
		return &load{file: f, before: before, retry: before.Outcome == pipeline.Partial}
	}
	if u.held.rows += before.Shown.Rows; before.inErrorBucket() {
		if u.held.problems++; before.Outcome == pipeline.Failed {
			u.held.failures = append(u.held.failures, before.failure(f.url))
		}
	}
	return nil
}

// mayNowLoad reports whether a change to the table could bring about another load.
func (r record) mayNowLoad() bool {
	ofSchema := func(p problem) bool {
		return p.Cause == row.NewField || p.Cause == row.TypeMismatch || p.Cause == row.MissingRequired || p.Cause == row.Rejected
	}
	if r.Outcome == pipeline.Failed {
		return slices.ContainsFunc(r.Problems, ofSchema)
	}
	return !slices.ContainsFunc(r.Problems, func(p problem) bool { return !ofSchema(p) })
}

func (r record) failure(url string) error { return fmt.Errorf("%s: %s", url, r.Problems[0]) }

// nextBatch returns the loads for one job. Retries have jobs of their own, since one that is still
// not clean has the others converted again. After a rejection, a job takes half of the suspects.
func nextBatch(loads []*load, suspects int) []*load {
	limit := maxJobFiles
	if suspects > 0 {
		limit = (suspects + 1) / 2
	}
	n, size := 1, loads[0].Size
	for ; n < min(len(loads), limit) && loads[n].retry == loads[0].retry; n++ {
		if size += loads[n].Size; size > maxJobBytes {
			break
		}
	}
	return loads[:n]
}

// planRejection records the one file of a rejected job as failed, so that it cannot block its unit.
func (u *unit) planRejection(ctx context.Context, h head) (*plan, error) {
	records, err := u.shelf.latest(ctx, h.Rejected.Loaded)
	if err != nil {
		return nil, err
	}
	at, detail := u.stamp(), "the warehouse rejected its rows"
	if u.rejection != nil {
		detail = u.rejection.Error()
	}
	for url, r := range records {
		folder, name := split(url)
		earlier, err := u.shelf.folder(ctx, h.Loaded, folder)
		if err != nil {
			return nil, err
		}
		if r.At = at; r.Shown != earlier[name].Shown {
			r.Outcome, r.Shown, r.Schema = pipeline.Failed, earlier[name].Shown, u.fingerprint()
			r.Problems = []problem{{Cause: row.Rejected, Dead: true, Count: 1, Detail: detail}}
		}
		records[url] = r
	}
	next, err := u.shelf.update(ctx, h.Loaded, records, at)
	return &plan{Loaded: next, More: true}, err
}

// stamp returns a time for a plan's records.
func (u *unit) stamp() time.Time {
	at := time.Now().UTC()
	u.stamps = append(u.stamps, at)
	return at
}

// tidy brings what follows from the ledger into line with a settled head.
func (u *unit) tidy(ctx context.Context, last head) error {
	if u.req.DryRun {
		return nil
	}
	err := u.copyErrors(ctx, last.Loaded)
	if errors.Is(err, errStale) { // whoever made the later entry tidies after it
		return nil
	}
	return errors.Join(err, u.shelf.prune(ctx, last))
}
