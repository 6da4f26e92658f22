package lake

import (
	"context"
	"iter"
	"slices"

	"github.com/bqferry/bqferry/internal/period"
	"github.com/bqferry/bqferry/internal/pipeline"
)

// held sums up the listed files that need no loading.
type held struct {
	rows     int64
	problems int
	failures []error
}

// changed lists the files, and gives in batches those that the ledger lacks, or that may now load whole.
func (u *unit) changed(ctx context.Context, have state) iter.Seq2[[]*load, error] {
	return func(yield func([]*load, error) bool) {
		u.held, u.troubled = held{}, make(map[string]*file)
		var batch []*load
		for files, err := range u.pages(ctx, have) {
			var loads []*load
			if err == nil {
				loads, err = u.compare(ctx, have, files)
			}
			if err != nil {
				yield(nil, err)
				return
			}
			for _, l := range loads {
				if batch = append(batch, l); len(batch) == u.sizes.batch {
					if !yield(batch, nil) {
						return
					}
					batch = nil
				}
			}
		}
		if batch != nil {
			yield(batch, nil)
		}
	}
}

// pages lists the files, and gives together those that belong on one page of the ledger. A group
// that is short of its page waits one round for the rest, so that the page's digest can match.
func (u *unit) pages(ctx context.Context, have state) iter.Seq2[[]*file, error] {
	return func(yield func([]*file, error) bool) {
		var waiting []*file
		for listing := u.newLister(); !listing.ended(); {
			files, err := listing.next(ctx)
			if err != nil {
				yield(nil, err)
				return
			}
			groups, waited := u.groupByPage(have, slices.Concat(waiting, files)), waiting
			waiting = nil
			for i, group := range groups {
				groups[i] = nil // its files are garbage once they have loaded
				if len(group) < have.pageOf(split(group[0].url)).Files && !listing.ended() && !slices.Contains(waited, group[0]) {
					waiting = append(waiting, group...)
				} else if !yield(group, nil) {
					return
				}
			}
		}
	}
}

// groupByPage keeps the order of the files, and ends a group once it is larger than any page.
func (u *unit) groupByPage(have state, files []*file) (groups [][]*file) {
	open := make(map[[2]string]int)
	for _, f := range files {
		folder, name := split(f.url)
		id := [2]string{folder, have.pageOf(folder, name).From}
		i, ok := open[id]
		if !ok || len(groups[i]) > u.sizes.page {
			i, groups = len(groups), append(groups, nil)
			open[id] = i
		}
		groups[i] = append(groups[i], f)
	}
	return groups
}

// compare returns the loads that the files of one page need.
func (u *unit) compare(ctx context.Context, have state, files []*file) (loads []*load, err error) {
	var sum checksum
	for _, f := range files {
		_, name := split(f.url)
		if sum.add(name, f.Version); u.mends[f.Key].Problems != nil {
			u.troubled[f.Key] = f
		}
	}
	folder, first := split(files[0].url)
	p := have.pageOf(folder, first)
	if !u.req.Force && p.Errors == 0 && p.Digest == sum.String() {
		u.held.rows += p.Rows
		return nil, nil
	}
	records, err := u.shelf.records(ctx, folder, p)
	if err != nil {
		return nil, err
	}
	var schema string
	if p.Errors > 0 {
		schema = u.fingerprint()
	}
	for _, f := range files {
		_, name := split(f.url)
		if records[name].inErrorBucket() {
			u.troubled[f.Key] = f
		}
		if l := u.consider(f, records[name], schema); l != nil {
			loads = append(loads, l)
		}
	}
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
