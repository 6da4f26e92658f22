package hive

import (
	"context"
	"errors"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/bqferry/bqferry/internal/bucket"
	"github.com/bqferry/bqferry/internal/warehouse"
)

// source is a table's files, as one run finds them.
type source struct {
	*bucket.Bucket
	// single is true if the source is one file.
	single bool
	// above are the keys in the source's own path.
	above []key
	// sample is the path of one data file, and keys are its keys, with those above.
	sample bucket.Object
	keys   []key
	clock  clock

	// listings has a func() (listing, error) for each folder that has been looked into.
	listings sync.Map
}

type listing struct {
	folders []string
	objects []bucket.Object
}

// errNoData means that a source has no data file at all.
var errNoData = errors.New("no data files")

// otherFormat is the error of a table whose files are not its rows.
type otherFormat struct{ url, name string }

func (e otherFormat) Error() string {
	return fmt.Sprintf("%s is %s table. Its files include rows that were deleted or replaced, so they cannot be loaded as they are; "+
		"export it as plain Parquet, or query it in place", e.url, e.name)
}

// openSource finds one data file, and learns the table's layout from its path.
func openSource(ctx context.Context, at bucket.Location, fields []string) (*source, error) {
	b, err := bucket.Open(ctx, at)
	if err != nil {
		return nil, err
	}
	s := &source{Bucket: b}
	root, above := splitKeys(at.Path)
	s.above = above
	found, err := s.findSample(ctx, "")
	if err == nil && !found {
		s.sample, err = b.Stat(ctx, "")
		if s.single = err == nil; errors.Is(err, bucket.ErrNotFound) || s.single && s.sample.Size == 0 {
			err = errNoData
		}
	}
	if err != nil {
		return nil, err
	}
	if s.single {
		root, s.above = splitKeys(path.Dir(at.Path))
	}
	if err := s.refuseByParent(ctx, root); err != nil {
		return nil, err
	}
	s.keys = s.keysOfFile(s.sample.Key)
	s.clock, err = recognize(s.keys, fields)
	return s, err
}

func (s *source) keysOfFile(file string) []key { return s.keysOfFolder(path.Dir(file)) }

func (s *source) keysOfFolder(folder string) []key {
	return append(slices.Clone(s.above), keysOf(folder)...)
}

// dir lists a folder once for the whole run. It serves to find partitions, never to load one.
func (s *source) dir(ctx context.Context, folder string) (listing, error) {
	list, _ := s.listings.LoadOrStore(folder, sync.OnceValues(func() (l listing, err error) {
		if l.folders, l.objects, err = s.Dir(ctx, folder); err == nil {
			err = refuseOtherFormats(ctx, s.Bucket, folder, l.folders)
		}
		l.folders = slices.DeleteFunc(l.folders, func(f string) bool { return hidden(path.Base(f), true) })
		return l, err
	}))
	return list.(func() (listing, error))()
}

// findSample looks for the newest data file: in key=value folders first, and in those with a value
// that starts with a digit before the rest, such as dt=latest and the null partition.
func (s *source) findSample(ctx context.Context, folder string) (bool, error) {
	l, err := s.dir(ctx, folder)
	if err != nil {
		return false, err
	}
	rank := func(folder string) int {
		k, isKey := parseKey(path.Base(folder))
		return slices.Index([]bool{isKey && len(parts(k.value, year)) > 0, isKey && smallNumber.MatchString(k.value), isKey && !k.null, isKey, true}, true)
	}
	folders := slices.Clone(l.folders)
	slices.Reverse(folders)
	slices.SortStableFunc(folders, func(a, b string) int { return rank(a) - rank(b) })
	for _, f := range folders {
		if found, err := s.findSample(ctx, f); found || err != nil {
			return found, err
		}
	}
	i := slices.IndexFunc(l.objects, func(o bucket.Object) bool { return isData(o) && formatOfName(o.Key) != "" })
	if i < 0 {
		i = slices.IndexFunc(l.objects, isData)
	}
	if i >= 0 {
		s.sample = l.objects[i]
	}
	return i >= 0, nil
}

var transactionalFolder = regexp.MustCompile(`^(base_\d{7,}|(delete_)?delta_\d{7,}_\d{7,})`)

func formatOfFolder(name string) string {
	switch {
	case name == "_delta_log":
		return "a Delta Lake"
	case name == ".hoodie":
		return "an Apache Hudi"
	case transactionalFolder.MatchString(name):
		return "a transactional Hive"
	}
	return ""
}

func isIcebergFile(key string) bool {
	return path.Base(path.Dir(key)) == "metadata" && (strings.Contains(path.Base(key), ".metadata.json") || path.Base(key) == "version-hint.text")
}

func refuseOtherFormats(ctx context.Context, b *bucket.Bucket, folder string, inside []string) error {
	for _, f := range inside {
		if name := formatOfFolder(path.Base(f)); name != "" {
			return otherFormat{b.URL(folder), name}
		}
		if path.Base(f) != "metadata" {
			continue
		}
		_, objects, err := b.Dir(ctx, f)
		if err != nil {
			return err
		}
		if slices.ContainsFunc(objects, func(o bucket.Object) bool { return isIcebergFile(o.Key) }) {
			return otherFormat{b.URL(folder), "an Apache Iceberg"}
		}
	}
	return nil
}

// refuseByParent catches a source that points into such a table: at a partition, or at Iceberg's data/.
// Not being allowed to look there proves nothing.
func (s *source) refuseByParent(ctx context.Context, root string) error {
	if path.Base(root) == "data" {
		root = path.Dir(root)
	}
	if root == s.Path || s.single {
		return nil
	}
	parent, err := bucket.Open(ctx, s.Root().Join(strings.TrimPrefix(root, ".")))
	if err != nil {
		return err
	}
	folders, _, _ := parent.Dir(ctx, "")
	if other, ok := errors.AsType[otherFormat](refuseOtherFormats(ctx, parent, "", folders)); ok {
		return other
	}
	return nil
}

// unit is one partition of the source.
type unit struct {
	span
	// id is that of the warehouse's partition, or empty for a table that has none.
	id string
	// folders hold its files. There are several if keys come before the time, or it is spelled in two ways.
	folders []string
	// success is the time of the newest _SUCCESS above each of them.
	success map[string]time.Time
}

// name is the unit's name in the ledger and in results.
func (u *unit) name() string {
	if u.id == "" {
		return "all"
	}
	return u.id
}

// stray is data that belongs to no partition.
type stray struct {
	url, why string
	// dated is true if it is within a time that was asked for.
	dated bool
}

// walk finds the partitions whose time is wanted, newest first. It lists no folder of another time.
type walk struct {
	*source
	wanted func(span) bool

	mu     sync.Mutex
	units  map[string]*unit
	strays []stray
}

type place struct {
	folder  string
	success time.Time
}

func (s *source) partitions(ctx context.Context, wanted func(span) bool) ([]*unit, []stray, error) {
	w := &walk{source: s, wanted: wanted, units: map[string]*unit{}}
	for level := []place{{}}; len(level) > 0; {
		var next []place
		err := bucket.Each(ctx, level, func(ctx context.Context, p place) error {
			below, err := w.visit(ctx, p)
			w.mu.Lock()
			defer w.mu.Unlock()
			next = append(next, below...)
			return err
		})
		if err != nil {
			return nil, nil, err
		}
		level = next
	}
	var units []*unit
	for _, u := range w.units {
		slices.Sort(u.folders)
		units = append(units, u)
	}
	slices.SortFunc(units, func(a, b *unit) int { return b.start.Compare(a.start) })
	slices.SortFunc(w.strays, func(a, b stray) int { return strings.Compare(a.url, b.url) })
	return units, w.strays, nil
}

// visit records a folder that is a partition, or returns the folders in it.
func (w *walk) visit(ctx context.Context, p place) (below []place, _ error) {
	keys := w.keysOfFolder(p.folder)
	at, err := w.clock.spanOf(keys)
	if err != nil {
		w.addStray(p.folder, err.Error(), false)
		return nil, nil
	}
	if at != (span{}) && !w.wanted(at) {
		return nil, nil
	}
	if at.null || w.clock.within(keys) {
		w.addUnit(at, p)
		return nil, nil
	}
	l, err := w.dir(ctx, p.folder)
	for _, o := range l.objects {
		if path.Base(o.Key) == successFile && o.Modified.After(p.success) {
			p.success = o.Modified
		} else if isData(o) {
			w.addStray(o.Key, "it is not in a folder of "+w.clock[len(w.clock)-1].name, at != span{})
		}
	}
	for _, f := range l.folders {
		if w.inLayout(f) {
			below = append(below, place{f, p.success})
		} else {
			w.addStray(f, "the other partitions are in folders like "+path.Dir(w.sample.Key), at != span{})
		}
	}
	return below, err
}

// inLayout reports whether a folder is named as the sample's is at that depth. One that is not, such
// as backup/ beside dt=.../, may hold the same rows again.
func (s *source) inLayout(folder string) bool {
	sample, depth := strings.Split(path.Dir(s.sample.Key), "/"), strings.Count(folder, "/")
	if depth >= len(sample) {
		return false
	}
	want, _, wantKey := strings.Cut(sample[depth], "=")
	name, _, isKey := strings.Cut(path.Base(folder), "=")
	return isKey == wantKey && strings.EqualFold(name, want)
}

// within reports whether keys have all of a partition's time.
func (c clock) within(keys []key) bool {
	return !slices.ContainsFunc(c, func(t timeKey) bool {
		return !slices.ContainsFunc(keys, func(k key) bool { return strings.EqualFold(k.name, t.name) })
	})
}

func (w *walk) addStray(key, why string, dated bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.strays = append(w.strays, stray{w.URL(key), why, dated})
}

func (w *walk) addUnit(at span, p place) {
	id := warehouse.Partitioning{Grain: w.clock.grain()}.ID(at.start)
	if at.null {
		id = warehouse.NullPartition
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.units[id] == nil {
		w.units[id] = &unit{span: at, id: id, success: map[string]time.Time{}}
	}
	u := w.units[id]
	u.folders, u.success[p.folder] = append(u.folders, p.folder), p.success
}

// foldersNow returns the folders that may hold a unit's files by now. Where other keys come before
// the time, as in region=eu/dt=..., a new one may have appeared since the run began.
func (s *source) foldersNow(ctx context.Context, u *unit) ([]string, error) {
	depth := strings.Count(u.folders[0], "/") + 1
	if u.folders[0] == "" || slices.ContainsFunc(u.folders, func(f string) bool { return strings.Count(f, "/")+1 != depth }) {
		return u.folders, nil
	}
	level := []string{""}
	for d := range depth {
		var spellings, next []string
		for _, f := range u.folders {
			spellings = append(spellings, strings.Split(f, "/")[d])
		}
		slices.Sort(spellings)
		k, _ := parseKey(spellings[0])
		_, isTime := s.clock.find(k.name)
		for _, parent := range level {
			if isTime {
				for _, name := range slices.Compact(slices.Clone(spellings)) {
					next = append(next, path.Join(parent, name))
				}
				continue
			}
			folders, _, err := s.Dir(ctx, parent)
			if err != nil {
				return nil, err
			}
			next = append(next, slices.DeleteFunc(folders, func(f string) bool { return hidden(path.Base(f), true) || !s.inLayout(f) })...)
		}
		level = next
	}
	return level, nil
}
