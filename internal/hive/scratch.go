package hive

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"time"

	"github.com/bqferry/bqferry/internal/ledger"
	"github.com/bqferry/bqferry/internal/pipeline"
	"github.com/bqferry/bqferry/internal/row"
	"github.com/bqferry/bqferry/internal/warehouse"
)

// A scratch table or a transfer is named for the unit and the ledger entry that it was made after.
// Only the next entry can name it, so once the ledger has moved on, anyone may remove it: whoever
// made it is dead, or has lost. That leaves nothing behind a killed process once its unit has loaded.
var scratchSuffix = regexp.MustCompile(`^(\w+)_(\d+)_(\d+)_[A-Z2-7]+$`)

// scratchLife is how long a scratch table or transfer is left to its maker in any case.
const scratchLife = 24 * time.Hour

func digest(text string) string { return fmt.Sprintf("%.6x", sha256.Sum256([]byte(text))) }

// scratchPrefix starts the names of a table's scratch tables, which are in its dataset.
func (p *Pipeline) scratchPrefix() string {
	n, _ := warehouse.ParseName(p.Table)
	n.Table = "bqferry_scratch_" + digest(p.Table) + "_"
	return n.String()
}

func (a *attempt) scratchName() string {
	return fmt.Sprintf("%s%s_%d_%d_%s", a.scratchPrefix(), a.unit.name(), a.head.N, time.Now().Unix(), rand.Text()[:8])
}

// newScratch creates a table that a job can copy into the given one.
func (a *attempt) newScratch(ctx context.Context, like warehouse.Table) (string, error) {
	name := a.scratchName()
	a.scratch, a.scratchColumns = append(a.scratch, name), row.Count(like.Columns)
	_, err := a.w.Ensure(ctx, warehouse.Spec{
		Name: name, Columns: like.Columns, Kind: string(pipeline.Table), Partitioning: like.Partitioning, ClusterBy: like.ClusterBy,
		Expires: time.Now().Add(scratchLife),
	})
	return name, err
}

// outgrown reports whether the table has got columns since the scratch tables were made, which fails a copy.
func (a *attempt) outgrown(ctx context.Context) bool {
	a.growing.Lock()
	defer a.growing.Unlock()
	return a.scratchColumns > 0 && a.describe(ctx) == nil && row.Count(a.knownColumns()) > a.scratchColumns
}

// dropScratch removes the attempt's scratch tables, but for one that a plan names, even if ctx has ended.
func (a *attempt) dropScratch(ctx context.Context, keep string) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 5*time.Second)
	defer cancel()
	for _, name := range a.scratch {
		if name != keep {
			_ = a.w.Drop(ctx, name) // sweep tries again
		}
	}
	a.scratch = nil
}

// sweep removes what killed processes have left.
func (r *run) sweep(ctx context.Context) error {
	prefix := r.scratchPrefix()
	var failure error
	orphan := func(name string) bool {
		if len(name) < len(prefix) || name[:len(prefix)] != prefix {
			return false
		}
		m := scratchSuffix.FindStringSubmatch(name[len(prefix):])
		if m == nil {
			return false
		}
		entry, _ := strconv.ParseInt(m[2], 10, 64)
		made, _ := strconv.ParseInt(m[3], 10, 64)
		head, err := r.headOf(ctx, m[1])
		failure = errors.Join(failure, err)
		return r.now().Sub(time.Unix(made, 0)) > scratchLife || head.N > entry && (head.Plan == nil || head.Plan.Job.From != name)
	}
	var err error
	if r.Engine == engineDTS {
		err = r.w.(Transferrer).DropTransfers(ctx, r.Table, orphan)
	}
	tables, listErr := r.w.List(ctx, prefix)
	for _, table := range tables {
		if orphan(table) {
			err = errors.Join(err, r.w.Drop(ctx, table))
		}
	}
	return errors.Join(failure, err, listErr, ledger.SweepStage(ctx, r.root))
}
