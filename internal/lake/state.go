package lake

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/bqferry/bqferry/internal/ledger"
	"github.com/bqferry/bqferry/internal/pipeline"
	"github.com/bqferry/bqferry/internal/row"
)

// The JSON forms of the types in this file are stored, under the ledger's format version.

// state is what the ledger holds for a unit.
type state struct {
	// Folders has the pages of each folder's records, by its URL and in order.
	Folders map[string][]page `json:"folders,omitempty"`
	// Edit starts the names of the manifests that the last plan wrote, and At marks its records in them.
	Edit string    `json:"edit,omitempty"`
	At   time.Time `json:"at,omitzero"`
	// Took is how many files that plan's job had.
	Took int `json:"took,omitempty"`
	// Suspects is how many of the next files hold one that the warehouse rejects.
	Suspects int `json:"suspects,omitempty"`

	// Sources, Routes and Adopted belong to the unit named sourcesUnit alone.
	Sources []knownSource `json:"sources,omitempty"`
	Routes  []route       `json:"routes,omitempty"`
	Adopted bool          `json:"adopted,omitempty"`
}

type (
	head = ledger.Head[state]
	plan = ledger.Plan[state]
)

// page sums up the records of a range of names in one folder, so that an unchanged range costs no
// further request, and a change rewrites only its own.
type page struct {
	// From is where the range starts. It is empty for the folder's first page.
	From     string `json:"from,omitempty"`
	Manifest string `json:"manifest"`
	// Digest is of the names and versions of the files.
	Digest string `json:"digest"`
	Files  int    `json:"files"`
	Rows   int64  `json:"rows"`
	// Errors counts the files that belong in the error bucket.
	Errors int `json:"errors,omitempty"`
}

// manifest is the records of some pages, by page.start and then by name. Once written it never changes.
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

// pageOf returns the page that has, or would have, a file's record. It is zero for a new folder.
func (s state) pageOf(folder, name string) page {
	pages := s.Folders[folder]
	i, found := slices.BinarySearchFunc(pages, name, pageFrom)
	switch {
	case found:
		return pages[i]
	case i > 0:
		return pages[i-1]
	}
	return page{}
}

func pageFrom(p page, name string) int { return strings.Compare(p.From, name) }

// start returns the page's key in its manifest.
func (p page) start(folder string) string { return folder + "/" + p.From }

func summarize(records map[string]record) page {
	var sum checksum
	p := page{Files: len(records)}
	for name, r := range records {
		sum.add(name, r.Version)
		if p.Rows += r.Shown.Rows; r.inErrorBucket() {
			p.Errors++
		}
	}
	p.Digest = sum.String()
	return p
}

func (m manifest) files() (n int) {
	for _, records := range m {
		n += len(records)
	}
	return n
}
