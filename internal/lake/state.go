package lake

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"io"
	"maps"
	"slices"
	"time"

	"github.com/bqferry/bqferry/internal/bucket"
	"github.com/bqferry/bqferry/internal/ledger"
	"github.com/bqferry/bqferry/internal/pipeline"
	"github.com/bqferry/bqferry/internal/row"
)

// The JSON forms of the types in this file are stored, under the ledger's format version.

// state is what the ledger holds for a unit.
type state struct {
	// Folders sums up each folder by its URL, so that an unchanged one costs no further request.
	Folders map[string]summary `json:"folders,omitempty"`
	// Manifest holds the folders that the last plan changed, and At marks its records among them.
	Manifest string    `json:"manifest,omitempty"`
	At       time.Time `json:"at,omitzero"`
	// Took is how many files that plan's job had.
	Took int `json:"took,omitempty"`
	// Suspects is how many of the next files hold one that the warehouse rejects.
	Suspects int `json:"suspects,omitempty"`

	// Sources and Adopted belong to the unit named sourcesUnit alone.
	Sources []knownSource `json:"sources,omitempty"`
	Adopted bool          `json:"adopted,omitempty"`
}

type (
	head = ledger.Head[state]
	plan = ledger.Plan[state]
)

type summary struct {
	Manifest string `json:"manifest"`
	// Digest is of the names and versions of the files.
	Digest string `json:"digest"`
	Rows   int64  `json:"rows"`
	// Errors counts the files that belong in the error bucket.
	Errors int `json:"errors,omitempty"`
}

// manifest is the records of some folders, by URL and then by name. Once written it never changes.
type manifest map[string]map[string]record

// record is the last word on one file.
type record struct {
	Version string `json:"version"`
	// Origin is the source's version, if what was read was a mirror's copy of it.
	Origin string    `json:"origin,omitempty"`
	At     time.Time `json:"at"`
	// Outcome is loaded, partial or failed.
	Outcome pipeline.Outcome `json:"outcome"`
	// Shown is the load that the view shows. After a failure, that is still an earlier version's.
	Shown    shown     `json:"shown,omitzero"`
	Problems []problem `json:"problems,omitempty"`
	// Schema is the fingerprint of the table that the file was last tried against, and Tried when
	// a retry last left it as it was.
	Schema    string    `json:"schema,omitempty"`
	Tried     time.Time `json:"tried,omitzero"`
	Dismissed bool      `json:"dismissed,omitempty"`
}

type shown struct {
	LoadID  int64  `json:"load_id,string"`
	Version string `json:"version"`
	Rows    int64  `json:"rows"`
}

// problem is the lines or values of a file that were set aside for one reason.
type problem struct {
	Cause row.Cause `json:"cause"`
	Field string    `json:"field,omitempty"`
	Dead  bool      `json:"dead,omitempty"`
	Count int64     `json:"count"`
	// Line is the first one's, or 0 for the whole file.
	Line   int64  `json:"line,omitempty"`
	Detail string `json:"detail,omitempty"`
}

// isOf reports whether the record is of this version of the file, even if one of the two came
// through a mirror and the other did not.
func (r record) isOf(f *file) bool {
	return r.Version == f.Version || r.Version != "" && r.Version == f.origin || r.Origin == f.Version && !f.unmirrored
}

func (r record) inErrorBucket() bool { return len(r.Problems) > 0 && !r.Dismissed }

// digest sums up names and versions, which are added in the order of their names.
func digest(versions func(add func(name, version string))) string {
	hash := sha256.New()
	versions(func(name, version string) { _, _ = io.WriteString(hash, name+"\x00"+version+"\x00") })
	return hex.EncodeToString(hash.Sum(nil)[:12])
}

func digestObjects(objects []bucket.Object) string {
	return digest(func(add func(name, version string)) {
		for _, o := range objects {
			add(o.Key, o.Version)
		}
	})
}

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
	// stores is false where nothing may be written.
	stores bool
	read   map[string]manifest
}

func (r *run) newShelf() *shelf { return &shelf{r.ledger, r.writes(), make(map[string]manifest)} }

// head returns a unit's head as it is, which for a table yet to be made is empty.
func (r *run) head(ctx context.Context, unit string) (head, error) {
	if r.ledger == nil {
		return head{}, nil
	}
	return r.ledger.Head(ctx, unit)
}

func (s *shelf) manifest(ctx context.Context, id string) (manifest, error) {
	m, ok := s.read[id]
	if ok || id == "" {
		return m, nil
	}
	switch err := s.ledger.Note(ctx, "manifests/"+id, &m); {
	case errors.Is(err, bucket.ErrNotFound):
		return nil, errors.Join(errStale, err)
	case err != nil:
		return nil, err
	}
	s.read[id] = m
	return m, nil
}

// folder returns a folder's records, which the caller must not change.
func (s *shelf) folder(ctx context.Context, of state, url string) (map[string]record, error) {
	m, err := s.manifest(ctx, of.Folders[url].Manifest)
	return m[url], err
}

// latest returns the records that the last plan changed, by URL.
func (s *shelf) latest(ctx context.Context, of state) (map[string]record, error) {
	m, err := s.manifest(ctx, of.Manifest)
	records := make(map[string]record)
	for folder, files := range m {
		for name, r := range files {
			if r.At.Equal(of.At) {
				records[folder+"/"+name] = r
			}
		}
	}
	return records, err
}

// update writes a manifest with these records, by URL, and returns the state that has them.
func (s *shelf) update(ctx context.Context, old state, changes map[string]record, at time.Time) (state, error) {
	next := state{Folders: make(map[string]summary), Manifest: rand.Text(), At: at}
	maps.Copy(next.Folders, old.Folders)
	m := manifest{}
	for url, r := range changes {
		folder, name := split(url)
		if m[folder] == nil {
			records, err := s.folder(ctx, old, folder)
			if err != nil {
				return next, err
			}
			m[folder] = make(map[string]record, len(records))
			maps.Copy(m[folder], records)
		}
		m[folder][name] = r
	}
	for folder, records := range m {
		next.Folders[folder] = summarize(next.Manifest, records)
	}
	s.read[next.Manifest] = m
	if !s.stores {
		return next, nil
	}
	return next, s.ledger.PutNote(ctx, "manifests/"+next.Manifest, m, "")
}

func summarize(manifestID string, records map[string]record) summary {
	sum := summary{Manifest: manifestID}
	sum.Digest = digest(func(add func(name, version string)) {
		for _, name := range slices.Sorted(maps.Keys(records)) {
			r := records[name]
			add(name, r.Version)
			sum.Rows += r.Shown.Rows
			if r.inErrorBucket() {
				sum.Errors++
			}
		}
	})
	return sum
}

// prune deletes the manifests it has met that a settled head no longer names, and no later one can.
// Whoever still holds an older entry gets errStale, and would have lost its next entry anyway.
func (s *shelf) prune(ctx context.Context, settled head) error {
	if !s.stores || settled.Plan != nil || settled.Rejected != nil {
		return nil
	}
	unused := maps.Clone(s.read)
	for _, sum := range settled.Loaded.Folders {
		delete(unused, sum.Manifest)
	}
	return bucket.Each(ctx, slices.Collect(maps.Keys(unused)), func(ctx context.Context, id string) error {
		return s.ledger.DeleteNote(ctx, "manifests/"+id)
	})
}
