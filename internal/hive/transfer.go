package hive

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/bqferry/bqferry/internal/bucket"
	"github.com/bqferry/bqferry/internal/row"
	"github.com/bqferry/bqferry/internal/warehouse"
)

// Transferrer is a warehouse that has the Data Transfer Service.
type Transferrer interface {
	// Transfer runs a transfer and deletes it. It returns how many objects were moved, or -1 if unknown.
	Transfer(ctx context.Context, t warehouse.Transfer) (moved int, err error)
	// DropTransfers deletes the transfers at a table's location whose names match.
	DropTransfers(ctx context.Context, table string, match func(name string) bool) error
}

// visibleAfter is how long the service may take to see a new file in S3, with room to spare.
const visibleAfter = 10 * time.Minute

const useLoad = "; use `engine: load`"

// transferKeys returns a transfer that has only its credentials.
func (p *Pipeline) transferKeys(ctx context.Context) (t warehouse.Transfer, err error) {
	if _, ok := p.w.(Transferrer); !ok {
		return t, fmt.Errorf("%s has no Data Transfer Service%s", p.traits.Name, useLoad)
	}
	if p.DTS.AccessKeyID.IsZero() || p.DTS.SecretAccessKey.IsZero() {
		return t, errors.New("the Data Transfer Service needs a lasting AWS key pair, not a role or a session: " +
			"set dts.access_key_id and dts.secret_access_key, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY")
	}
	t.ServiceAccount = p.DTS.ServiceAccount
	if t.AccessKeyID, err = p.DTS.AccessKeyID.Read(ctx); err == nil {
		t.SecretAccessKey, err = p.DTS.SecretAccessKey.Read(ctx)
	}
	return t, err
}

// untransferable says why the service would not load the files rightly into a table with these columns.
func (a *attempt) untransferable(columns []row.Column) error {
	first := a.files[0]
	for _, f := range a.files {
		if f.shape != first.shape {
			return fmt.Errorf("%s and %s differ in their columns or compression, and a transfer reads all files as it reads one%s",
				a.source.URL(first.Key), a.source.URL(f.Key), useLoad)
		}
		for _, k := range f.pathKeys() {
			_, isTime := a.source.clock.find(k.name)
			if inTable := row.Index(columns, keyColumn(k)) >= 0; !isTime && !inTable || inTable && f.columns != nil {
				return onlyInPath(k)
			}
		}
	}
	if len(columns) == 0 {
		return fmt.Errorf("the Data Transfer Service cannot detect the columns of %s files; give `schema:`, or create the table", a.format)
	}
	sameName := func(c row.Column, name string) bool { return strings.EqualFold(c.Name, name) }
	if a.format == warehouse.CSV && (first.csv.Null != "" || !slices.EqualFunc(columns, first.csv.Columns, sameName)) {
		return errors.New("the Data Transfer Service reads CSV only with the table's columns in their order, and with no null marker" + useLoad)
	}
	_, err := a.transferPath()
	return err
}

// transferPath returns a path, with one * at most, that matches the attempt's files and nothing else.
func (a *attempt) transferPath() (string, error) {
	prefix, suffix := a.files[0].Key, a.files[0].Key
	for _, f := range a.files {
		for !strings.HasPrefix(f.Key, prefix) {
			prefix = prefix[:len(prefix)-1]
		}
	}
	for _, f := range a.files {
		for !strings.HasSuffix(f.Key[len(prefix):], suffix) {
			suffix = suffix[1:]
		}
	}
	prefix, suffix = strings.ToValidUTF8(prefix, ""), strings.ToValidUTF8(suffix, "")
	url := strings.TrimSuffix(a.source.URL(""), "/") + "/" + prefix
	if strings.ContainsAny(url+suffix, "*{}") {
		return "", fmt.Errorf("the Data Transfer Service would read a *, { or } in %s as a pattern%s", url, useLoad)
	}
	if len(a.files) == 1 {
		return a.source.URL(a.files[0].Key), nil
	}
	matches := func(o bucket.Object) bool {
		return strings.HasPrefix(o.Key, prefix) && strings.HasSuffix(o.Key[len(prefix):], suffix) &&
			!slices.ContainsFunc(a.files, func(f *file) bool { return f.Key == o.Key }) &&
			!slices.ContainsFunc(a.blank, func(b bucket.Object) bool { return b.Key == o.Key })
	}
	all := slices.Concat(a.snap.data, a.snap.others)
	inOneFolder := slices.ContainsFunc(a.unit.folders, func(f string) bool { return f == "" || strings.HasPrefix(prefix, f+"/") })
	if i := slices.IndexFunc(all, matches); i >= 0 || !inOneFolder {
		other := "other folders"
		if i >= 0 {
			other = a.source.URL(all[i].Key)
		}
		return "", fmt.Errorf("the Data Transfer Service cannot pick files, and would take %s too%s", other, useLoad)
	}
	return url + "*" + suffix, nil
}

// transfer is the engine `dts`. The service lists the source by itself and takes no job ID, so it
// only ever fills a scratch table, whose rows are counted before a job copies them.
func (a *attempt) transfer(ctx context.Context, table warehouse.Table) (warehouse.Job, int64, error) {
	job := warehouse.Job{Partition: a.unit.id}
	t, err := a.transferKeys(ctx)
	if err == nil {
		t.Path, err = a.transferPath()
	}
	if err != nil {
		return job, 0, err
	}
	t.Partition, t.Format, t.CSV = a.unit.id, a.format, a.files[0].csv
	moved, err := persist(ctx, a.run, func() (_ int, err error) {
		a.dropScratch(ctx, "") // a run that failed may have loaded some files
		if t.Table, err = a.newScratch(ctx, table); err != nil {
			return 0, err
		}
		t.Name = t.Table
		return a.w.(Transferrer).Transfer(ctx, t)
	})
	if err != nil {
		return job, 0, err
	}
	job.From, table.Name = t.Table, t.Table
	rows, err := a.count(ctx, table, a.unit.id)
	young := a.now().Sub(a.snap.newest) < visibleAfter
	short := moved >= 0 && moved < len(a.files) || a.format == warehouse.Parquet && rows < a.footerRows()
	switch {
	case err != nil:
	case young && (short || moved < 0 && a.format != warehouse.Parquet):
		err = waiting("the Data Transfer Service may not see all of %s yet; it can take 5 minutes to notice a file", t.Path)
	case short:
		err = fmt.Errorf("the transfer from %s succeeded, but with %d of %d files and %d rows; check that its AWS key can list and read them all",
			t.Path, max(moved, 0), len(a.files), rows)
	case rows > 0:
		err = a.keysArrived(ctx, table)
	}
	return job, rows, err
}

// keysArrived checks the scratch table's columns for the path's keys, where the files had no footers to say that they hold them.
func (a *attempt) keysArrived(ctx context.Context, scratch warehouse.Table) error {
	for _, k := range a.files[0].pathKeys() {
		if k.null || row.Index(scratch.Columns, keyColumn(k)) < 0 {
			continue
		}
		filled, err := warehouse.QueryRow(ctx, a.w, fmt.Sprintf("SELECT COUNT(%s) AS n FROM %s WHERE %s",
			a.w.QuoteColumn(keyColumn(k)), a.w.QuoteTable(scratch.Name), scratch.AllPartitions(a.w)))
		if err != nil {
			return err
		}
		if filled.Int(0) == 0 {
			return onlyInPath(k)
		}
	}
	return nil
}

func onlyInPath(k key) error {
	return fmt.Errorf("the key %s is only in the path, which the Data Transfer Service cannot put in a column%s", k.name, useLoad)
}
