package hive

import (
	"context"
	"path"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/bqferry/bqferry/internal/bucket"
	"github.com/bqferry/bqferry/internal/warehouse"
)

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
