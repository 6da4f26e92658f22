package lake

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/bqferry/bqferry/internal/bucket"
	"github.com/bqferry/bqferry/internal/ledger"
)

// errStale means that a manifest has been replaced since its entry was read.
var errStale = errors.New("the ledger names a manifest that is not there")

// untilFresh repeats a task that reads manifests, while other processes keep replacing them.
func untilFresh(task func() error) (err error) {
	for range 20 {
		if err = task(); !errors.Is(err, errStale) {
			break
		}
	}
	return err
}

// shelf reads and writes the manifests of one unit. It is not safe for concurrent use.
type shelf struct {
	ledger *ledger.Ledger[state]
	sizes  sizes
	// stores is false where nothing may be written. What would have been is then kept in unstored.
	stores   bool
	unstored map[string]manifest
	// met are all the manifests that it has read or written.
	met    map[string]bool
	cache  map[string]manifest
	cached int
}

func (r *run) newShelf() *shelf {
	return &shelf{
		ledger: r.ledger, sizes: r.sizes, stores: r.writes(),
		unstored: map[string]manifest{}, met: map[string]bool{}, cache: map[string]manifest{},
	}
}

// head returns a unit's head as it is, which for a table yet to be made is empty.
func (r *run) head(ctx context.Context, unit string) (head, error) {
	if r.ledger == nil {
		return head{}, nil
	}
	return r.ledger.Head(ctx, unit)
}

func manifestNote(id string) string { return "manifests/" + id }

func (s *shelf) read(ctx context.Context, id string) (m manifest, err error) {
	if m = s.unstored[id]; m == nil {
		m = s.cache[id]
	}
	if m != nil || id == "" {
		return m, nil
	}
	switch err := s.ledger.Note(ctx, manifestNote(id), &m); {
	case errors.Is(err, bucket.ErrNotFound):
		return nil, errors.Join(errStale, err)
	case err != nil:
		return nil, err
	}
	s.remember(id, m)
	return m, nil
}

func (s *shelf) write(ctx context.Context, id string, m manifest) error {
	if !s.stores {
		s.unstored[id] = m
		return nil
	}
	s.remember(id, m)
	return s.ledger.PutNote(ctx, manifestNote(id), m, "")
}

func (s *shelf) remember(id string, m manifest) {
	if s.cached+m.files() > 3*s.sizes.batch {
		s.cache, s.cached = map[string]manifest{}, 0
	}
	s.met[id], s.cache[id], s.cached = true, m, s.cached+m.files()
}

// records returns a page's records by name, which the caller must not change.
func (s *shelf) records(ctx context.Context, folder string, p page) (map[string]record, error) {
	m, err := s.read(ctx, p.Manifest)
	return m[p.start(folder)], err
}

// record returns a file's record, which is zero if it has none.
func (s *shelf) record(ctx context.Context, of state, url string) (record, error) {
	folder, name := split(url)
	records, err := s.records(ctx, folder, of.pageOf(folder, name))
	return records[name], err
}

// eachRecord calls each for the records of the wanted pages, in order.
func (s *shelf) eachRecord(ctx context.Context, of state, wanted func(folder string, p page) bool, each func(url string, r record)) error {
	for _, folder := range slices.Sorted(maps.Keys(of.Folders)) {
		for _, p := range of.Folders[folder] {
			if !wanted(folder, p) {
				continue
			}
			records, err := s.records(ctx, folder, p)
			if err != nil {
				return err
			}
			for _, name := range slices.Sorted(maps.Keys(records)) {
				each(folder+"/"+name, records[name])
			}
		}
	}
	return nil
}

// prune deletes the manifests it has met that a settled head no longer names, and no later one can.
// Whoever still holds an older entry gets errStale, and would have lost its next entry anyway.
func (s *shelf) prune(ctx context.Context, settled head) error {
	if !s.stores || settled.Plan != nil || settled.Rejected != nil {
		return nil
	}
	unused := maps.Clone(s.met)
	for _, pages := range settled.Loaded.Folders {
		for _, p := range pages {
			delete(unused, p.Manifest)
		}
	}
	return bucket.Each(ctx, slices.Collect(maps.Keys(unused)), func(ctx context.Context, id string) error {
		return s.ledger.DeleteNote(ctx, manifestNote(id))
	})
}

// edit makes a plan's state from the one before, some records at a time.
type edit struct {
	state
	shelf     *shelf
	manifests int
}

// edit begins the state of a plan whose records have the time at.
func (s *shelf) edit(old state, at time.Time) *edit {
	e := &edit{state: state{Folders: make(map[string][]page), Edit: rand.Text(), At: at}, shelf: s}
	maps.Copy(e.Folders, old.Folders)
	return e
}

// planRecords returns the plan that changes some records and runs no job, or nil if there are none.
func (s *shelf) planRecords(ctx context.Context, old state, records map[string]record, at time.Time) (*plan, error) {
	if len(records) == 0 {
		return nil, nil
	}
	e := s.edit(old, at)
	err := e.put(ctx, records)
	return &plan{Loaded: e.state}, err
}

// put writes the pages that have these records, which are by URL.
func (e *edit) put(ctx context.Context, changes map[string]record) error {
	changed := manifest{}
	for url, r := range changes {
		folder, name := split(url)
		start := e.pageOf(folder, name).start(folder)
		if changed[start] == nil {
			changed[start] = make(map[string]record)
		}
		changed[start][name] = r
	}
	m, files := manifest{}, 0
	for i, start := range slices.Sorted(maps.Keys(changed)) {
		folder, from := split(start)
		old, err := e.shelf.records(ctx, folder, e.pageOf(folder, from))
		if err != nil {
			return err
		}
		records := make(map[string]record, len(old)+len(changed[start]))
		maps.Copy(records, old)
		maps.Copy(records, changed[start])
		e.replacePage(m, folder, from, records)
		if files += len(records); files >= e.shelf.sizes.batch || i == len(changed)-1 {
			if err := e.shelf.write(ctx, e.manifestID(), m); err != nil {
				return err
			}
			m, files, e.manifests = manifest{}, 0, e.manifests+1
		}
	}
	return nil
}

func (e *edit) manifestID() string { return fmt.Sprint(e.Edit, "-", e.manifests) }

// replacePage puts a page's new records in m. Too many become several pages, of equal size so
// that each has room.
func (e *edit) replacePage(m manifest, folder, from string, records map[string]record) {
	var pages []page
	count := 1 + (len(records)-1)/e.shelf.sizes.page
	for names := range slices.Chunk(slices.Sorted(maps.Keys(records)), (len(records)+count-1)/count) {
		own := make(map[string]record, len(names))
		for _, name := range names {
			own[name] = records[name]
		}
		p := summarize(own)
		if p.Manifest, p.From = e.manifestID(), names[0]; pages == nil {
			p.From = from
		}
		m[p.start(folder)], pages = own, append(pages, p)
	}
	old := e.Folders[folder]
	i, _ := slices.BinarySearchFunc(old, from, pageFrom)
	e.Folders[folder] = slices.Concat(old[:i], pages, old[min(i+1, len(old)):])
}

// wrote reports whether a page is one that the last plan changed.
func (s state) wrote(_ string, p page) bool {
	return s.Edit != "" && strings.HasPrefix(p.Manifest, s.Edit)
}
