package lake

import (
	"context"
	"slices"
	"strings"
	"sync"

	"github.com/bqferry/bqferry/internal/bucket"
	"github.com/bqferry/bqferry/internal/row"
)

// fileCauses are the causes that a file can have, and so the folders of an error bucket.
var fileCauses = []row.Cause{
	row.NewField, row.TypeMismatch, row.MissingRequired, row.InvalidJSON, row.NotObject, row.TooLarge, row.Corrupt, row.Rejected,
}

// errorCopy is an object of the error bucket that stands for a file of the source.
type errorCopy struct {
	bucket.Object
	cause, key string
	// version is the file's that was copied. It is empty for a copy that another table made.
	version string
}

func (r *run) errorFolder(cause string) *bucket.Bucket {
	return r.errors.Sub(cause).Sub(r.errorsWithin)
}

// originPrefix marks this table's copies, as pipelines may share an error bucket.
func (r *run) originPrefix() string { return digest(r.cfg.Table, "") + ":" }

func (r *run) listCauses(ctx context.Context) ([]string, error) {
	folders, _, err := r.errors.Dir(ctx, "")
	return slices.DeleteFunc(folders, func(name string) bool { return !slices.Contains(fileCauses, row.Cause(name)) }), err
}

// errorCopies returns this table's copies of the files below some folders of the source.
func (r *run) errorCopies(ctx context.Context, folders []string) ([]errorCopy, error) {
	causes, err := r.causes()
	if err != nil {
		return nil, err
	}
	copies, err := r.listCopies(ctx, causes, folders)
	return slices.DeleteFunc(copies, func(c errorCopy) bool { return c.version == "" }), err
}

func (r *run) listCopies(ctx context.Context, causes, folders []string) (copies []errorCopy, err error) {
	var mu sync.Mutex
	prefix := r.originPrefix()
	for _, cause := range causes {
		b := r.errorFolder(cause)
		for _, folder := range folders {
			objects, err := b.List(ctx, folder)
			if err != nil {
				return nil, err
			}
			err = bucket.Each(ctx, objects, func(ctx context.Context, o bucket.Object) error {
				origin, err := b.Origin(ctx, o)
				if moved(err) || !r.takes(o) {
					return nil
				}
				found := errorCopy{Object: o, cause: cause, key: o.Key}
				if version, ours := strings.CutPrefix(origin, prefix); ours {
					found.version = version
				}
				mu.Lock()
				defer mu.Unlock()
				copies = append(copies, found)
				return err
			})
			if err != nil {
				return nil, err
			}
		}
	}
	return copies, nil
}

// copyErrors makes the error bucket match the ledger, for the task's folders: a file is there under
// each of its causes until it has loaded whole or been dismissed.
func (u *unit) copyErrors(ctx context.Context, have state) error {
	wanted, err := u.wantedCopies(ctx, have)
	if err != nil {
		return err
	}
	causes, err := u.causes()
	if err != nil {
		return err
	}
	causes = slices.Clone(causes)
	for _, want := range wanted {
		if !slices.Contains(causes, want.cause) {
			causes = append(causes, want.cause)
		}
	}
	folders := u.folders
	if u.flat && len(folders) > 1 || u.only != "" {
		folders = []string{""}
	}
	copies, err := u.listCopies(ctx, causes, folders)
	if err != nil {
		return err
	}
	var stale []errorCopy
	for _, c := range copies {
		name := c.cause + "/" + c.key
		if want, ok := wanted[name]; ok && (c.version == want.version || c.version == "") {
			delete(wanted, name)
		} else if !ok && c.version != "" && u.covers(folderOf(c.key)) {
			stale = append(stale, c)
		}
	}
	if err := u.addCopies(ctx, wanted); err != nil {
		return err
	}
	return bucket.Each(ctx, stale, func(ctx context.Context, c errorCopy) error { return u.errorFolder(c.cause).Delete(ctx, c.key) })
}

// covers reports whether a folder of the source is among the task's.
func (u *unit) covers(folder string) bool {
	if !u.flat {
		at := u.layout.place(folder)
		if folder = at.dayFolder; !at.dated {
			return false
		}
	}
	_, found := slices.BinarySearch(u.folders, folder)
	return found
}

// wantedCopies returns the copies that the task's folders should have, by cause and key.
func (u *unit) wantedCopies(ctx context.Context, have state) (map[string]errorCopy, error) {
	wanted := make(map[string]errorCopy)
	err := u.eachErrorFile(ctx, u.shelf, have, func(key string, r record) {
		for _, p := range r.Problems {
			if u.covers(folderOf(key)) {
				wanted[string(p.Cause)+"/"+key] = errorCopy{cause: string(p.Cause), key: key, version: r.Version}
			}
		}
	})
	return wanted, err
}

// eachErrorFile calls each for the source's files that a unit's state has in the error bucket.
func (r *run) eachErrorFile(ctx context.Context, books *shelf, have state, each func(key string, r record)) error {
	hasOurs := func(folder string, p page) bool {
		_, ours := r.source.Key(folder)
		return ours && p.Errors > 0
	}
	return books.eachRecord(ctx, have, hasOurs, func(url string, rec record) {
		if key, _ := r.source.Key(url); rec.inErrorBucket() && (r.only == "" || key == r.only) {
			each(key, rec)
		}
	})
}

// addCopies passes over a file that has changed or gone since it was read.
func (u *unit) addCopies(ctx context.Context, wanted map[string]errorCopy) error {
	var copies []errorCopy
	for _, c := range wanted {
		if f := u.troubled[c.key]; f != nil && f.Version == c.version {
			copies = append(copies, c)
		}
	}
	return bucket.Each(ctx, copies, func(ctx context.Context, c errorCopy) error {
		f := u.troubled[c.key]
		err := bucket.Copy(ctx, u.errorFolder(c.cause), c.key, f.from, f.Object, bucket.WriteOptions{Origin: u.originPrefix() + c.version})
		if moved(err) {
			return nil
		}
		return err
	})
}
