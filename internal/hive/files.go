package hive

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"path"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/bqferry/bqferry/internal/bucket"
	"github.com/bqferry/bqferry/internal/period"
	"github.com/bqferry/bqferry/internal/warehouse"
)

const successFile = "_SUCCESS"

var (
	extensions = map[string]warehouse.Format{
		".parquet": warehouse.Parquet, ".parq": warehouse.Parquet, ".pq": warehouse.Parquet, ".orc": warehouse.ORC, ".avro": warehouse.Avro,
		".json": warehouse.NDJSON, ".jsonl": warehouse.NDJSON, ".ndjson": warehouse.NDJSON, ".csv": warehouse.CSV, ".tsv": warehouse.CSV,
	}
	compressions = []string{".gz", ".zst", ".snappy", ".bz2", ".deflate", ".lz4"}
	// Files with these extensions, or these names before them, are about the data.
	asides     = []string{".md", ".html", ".crc", ".md5", ".sha1", ".sha256"}
	asideNames = []string{"readme", "license", "thumbs.db", "desktop.ini"}
)

// compressionOf returns the extension that says how a whole file is compressed, if it is.
func compressionOf(name string) string {
	if ext := strings.ToLower(path.Ext(name)); slices.Contains(compressions, ext) {
		return ext
	}
	return ""
}

func formatOfName(name string) warehouse.Format {
	return extensions[strings.ToLower(path.Ext(name[:len(name)-len(compressionOf(name))]))]
}

// isData reports whether an object holds rows, by its own name and size. Hive too passes over empty files.
func isData(o bucket.Object) bool {
	name := strings.ToLower(path.Base(o.Key))
	return o.Size > 0 && !hidden(name, false) && !slices.Contains(asides, path.Ext(name)) &&
		!slices.Contains(asideNames, strings.TrimSuffix(name, ".txt"))
}

// formatOf returns a file's format by its name or, as Hive and Athena give none, by its first bytes.
func (s *source) formatOf(ctx context.Context, o bucket.Object) (warehouse.Format, error) {
	if format := formatOfName(s.URL(o.Key)); format != "" {
		return format, nil
	}
	start, err := s.head(ctx, o, 4)
	switch {
	case err != nil:
		return "", err
	case bytes.HasPrefix(start, []byte("PAR")):
		return warehouse.Parquet, nil
	case bytes.HasPrefix(start, []byte("ORC")):
		return warehouse.ORC, nil
	case bytes.HasPrefix(start, []byte("Obj\x01")):
		return warehouse.Avro, nil
	case bytes.HasPrefix(start, []byte(`{"`)):
		return warehouse.NDJSON, nil
	}
	return "", fmt.Errorf("%w of %s; give it as `format:` parquet, orc, avro, json or csv", errNoFormat, s.URL(o.Key))
}

var errNoFormat = errors.New("cannot tell the format")

// head returns up to n of a file's first bytes, in one request.
func (s *source) head(ctx context.Context, o bucket.Object, n int64) ([]byte, error) {
	start := make([]byte, min(n, o.Size))
	_, err := io.ReadFull(s.Ranges(ctx, o), start)
	return start, err
}

// snapshot is a unit's files at one moment.
type snapshot struct {
	// data are in key order. others are the rest of what is in the unit's folders.
	data, others []bucket.Object
	// newest is when a writer last changed anything, and marked whether a _SUCCESS has come since.
	newest time.Time
	marked bool
}

func (s *source) snapshot(ctx context.Context, u *unit) (*snapshot, error) {
	if s.single {
		o, err := s.Stat(ctx, "")
		if errors.Is(err, bucket.ErrNotFound) {
			return &snapshot{}, nil
		}
		return &snapshot{data: []bucket.Object{o}, newest: o.Modified}, err
	}
	folders, err := s.foldersNow(ctx, u)
	if err != nil {
		return nil, err
	}
	snap := &snapshot{marked: true}
	var mu sync.Mutex
	err = bucket.Each(ctx, folders, func(ctx context.Context, folder string) error {
		objects, err := s.List(ctx, folder)
		if err != nil {
			return err
		}
		mu.Lock()
		defer mu.Unlock()
		return snap.add(s, folder, objects, u.success[folder])
	})
	slices.SortFunc(snap.data, func(a, b bucket.Object) int { return strings.Compare(a.Key, b.Key) })
	return snap, err
}

func (snap *snapshot) add(s *source, folder string, objects []bucket.Object, success time.Time) error {
	var newest time.Time
	for _, o := range objects {
		folders := strings.Split(strings.TrimPrefix(strings.TrimPrefix(o.Key, folder), "/"), "/")
		folders = folders[:len(folders)-1]
		for _, f := range folders {
			if name := formatOfFolder(f); name != "" {
				table, _, _ := strings.Cut(o.Key, f)
				return otherFormat{s.URL(table), name}
			}
		}
		data := isData(o) && !slices.ContainsFunc(folders, func(f string) bool { return hidden(f, true) })
		switch {
		case isIcebergFile(o.Key):
			return otherFormat{s.URL(strings.TrimPrefix(path.Dir(path.Dir(o.Key)), ".")), "an Apache Iceberg"}
		case data:
			snap.data = append(snap.data, o)
		default:
			snap.others = append(snap.others, o)
		}
		if o.Key == path.Join(folder, successFile) {
			success = period.Later(success, o.Modified)
		} else if data || slices.Contains(folders, "_temporary") {
			newest = period.Later(newest, o.Modified)
		}
	}
	snap.newest, snap.marked = period.Later(snap.newest, newest), snap.marked && !success.Before(newest)
	return nil
}

func (snap *snapshot) same(other *snapshot) bool {
	return slices.EqualFunc(snap.data, other.data, func(a, b bucket.Object) bool { return a.Key == b.Key && a.Version == b.Version })
}

// Recognize reports whether a source that `load` was given is this package's to load: whether its
// files are Parquet, ORC or Avro, or it is a table that Run refuses by name.
func Recognize(ctx context.Context, url string) (bool, error) {
	at, err := bucket.Parse(url, "")
	if err != nil {
		return false, err
	}
	s, err := openSource(ctx, at, nil)
	var format warehouse.Format
	if err == nil {
		format, err = s.formatOf(ctx, s.sample)
	}
	if _, other := errors.AsType[otherFormat](err); other {
		return true, nil
	}
	if errors.Is(err, errNoData) || errors.Is(err, errNoFormat) {
		return formatOfName(at.Path) == warehouse.Parquet, nil
	}
	return format == warehouse.Parquet || format == warehouse.ORC || format == warehouse.Avro, err
}
