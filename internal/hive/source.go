package hive

import (
	"context"
	"errors"
	"path"
	"slices"
	"sync"

	"github.com/bqferry/bqferry/internal/bucket"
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
