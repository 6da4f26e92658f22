package lake

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/bqferry/bqferry/internal/bucket"
)

// Every write to the mirror is a new version that will be loaded. So a version of the source must
// be written at most once, and never over a newer one. Two rules give that: look at the mirror
// before the source, and write on condition that the mirror is still as it was seen.

// mirrorRounds bounds the new looks after losing to other writers.
const mirrorRounds = 8

type listing = map[string][]bucket.Object

// transfer is a copy that the mirror needs.
type transfer struct {
	source bucket.Object
	// replaces is the mirror's version, or bucket.Absent.
	replaces string
}

// files returns the task's data files in key order, after bringing the mirror up to date unless
// the run is dry.
func (u *unit) files(ctx context.Context) ([]file, error) {
	if u.mirror == nil {
		listed, err := u.list(ctx, u.source, u.task)
		u.noteDigests("", listed)
		return u.asFiles(u.source, listed, nil), err
	}
	tried := make(map[string]bool)
	for round := 1; ; round++ {
		mirrored, err := u.list(ctx, u.mirror, u.task)
		if err != nil {
			return nil, err
		}
		u.noteDigests(mirrorSide, mirrored)
		needed, err := u.missingFrom(ctx, mirrored)
		if err != nil && ctx.Err() == nil { // what is in the mirror can still be loaded
			u.failFile(err)
		}
		all := len(needed)
		needed = slices.DeleteFunc(needed, func(t transfer) bool { return tried[t.source.Key] })
		u.incomplete = u.incomplete || len(needed) < all // the source has changed again, and the next run follows it
		if u.req.DryRun {
			return u.asFiles(u.mirror, mirrored, needed), ctx.Err()
		}
		if len(needed) > 0 && round > mirrorRounds {
			u.failFile(fmt.Errorf("%s was not mirrored, as it or its copy kept changing", u.source.URL(needed[0].source.Key)))
		}
		if len(needed) == 0 || round > mirrorRounds {
			return u.asFiles(u.mirror, mirrored, nil), ctx.Err()
		}
		if err := u.copyAll(ctx, needed, tried); err != nil {
			return nil, err
		}
	}
}

// missingFrom lists the source, which must come after the listing of the mirror.
func (u *unit) missingFrom(ctx context.Context, mirrored listing) ([]transfer, error) {
	u.origins = make(map[string]string)
	if u.report.sourceDown.Load() {
		u.incomplete = true
		return nil, nil
	}
	sources, err := u.list(ctx, u.source, u.task)
	if err != nil {
		return nil, err
	}
	u.noteDigests("", sources)
	copies := make(map[string]bucket.Object)
	for _, o := range flatten(mirrored) {
		copies[o.Key] = o
	}
	var mu sync.Mutex
	var needed []transfer
	err = bucket.Each(ctx, flatten(sources), func(ctx context.Context, source bucket.Object) error {
		have, ok := copies[source.Key]
		origin, err := "", bucket.ErrNotFound
		if ok {
			origin, err = u.mirror.Origin(ctx, have)
		}
		mu.Lock()
		defer mu.Unlock()
		switch {
		case err != nil && !moved(err):
			return err
		case err == nil && origin == source.Version:
			u.origins[source.Key] = origin
		case err == nil && origin == "" && !source.Modified.After(have.Modified):
			// An object with no origin is someone's upload, and yields only to a later source.
		default:
			needed = append(needed, transfer{source, cmp.Or(have.Version, bucket.Absent)})
		}
		return nil
	})
	return needed, err
}

func moved(err error) bool {
	return errors.Is(err, bucket.ErrChanged) || errors.Is(err, bucket.ErrNotFound)
}

// copyAll makes the copies, and adds each to tried unless it needs a new look. One that cannot be
// made costs that file.
func (u *unit) copyAll(ctx context.Context, needed []transfer, tried map[string]bool) error {
	var mu sync.Mutex
	var failures atomic.Int32
	for _, t := range needed {
		u.report.expect(t.source.Size)
	}
	return bucket.Each(ctx, needed, func(ctx context.Context, t transfer) error {
		defer u.report.progress(t.source.Size)
		err := bucket.Copy(ctx, u.mirror, t.source.Key, u.source, t.source, bucket.WriteOptions{IfVersion: t.replaces, Origin: t.source.Version})
		if err != nil && !moved(err) && (ctx.Err() != nil || failures.Add(1) > maxUnreadable) {
			return err
		}
		mu.Lock()
		defer mu.Unlock()
		if tried[t.source.Key] = !moved(err); err != nil && !moved(err) {
			u.failFile(err)
		}
		return nil
	})
}

func flatten(listed listing) []bucket.Object {
	return slices.Concat(slices.Collect(maps.Values(listed))...)
}

// asFiles lets the copies that were not made stand in for what they would replace.
func (u *unit) asFiles(from *bucket.Bucket, listed listing, unmade []transfer) []file {
	objects := flatten(listed)
	files := make([]file, 0, len(unmade)+len(objects))
	for _, t := range unmade {
		files = append(files, file{Object: t.source, from: u.source, unmirrored: true})
	}
	for _, o := range objects {
		files = append(files, file{Object: o, from: from, origin: u.origins[o.Key]})
	}
	slices.SortStableFunc(files, func(a, b file) int { return strings.Compare(a.Key, b.Key) })
	files = slices.CompactFunc(files, func(a, b file) bool { return a.Key == b.Key })
	for i := range files {
		f := &files[i]
		if f.url = u.source.URL(f.Key); i > 0 && folderOf(f.Key) == folderOf(files[i-1].Key) {
			f.place = files[i-1].place
		} else {
			f.place = new(u.layout.place(folderOf(f.Key)))
		}
	}
	return files
}

// mirrorSide starts the names of the mirror's folders among the digests. No key starts so.
const mirrorSide = "/mirror/"

func (u *unit) noteDigests(side string, listed listing) {
	for folder, objects := range listed {
		if !u.flat && u.task.window.covers(u.layout.place(folder).span) {
			u.digests[side+folder] = digestObjects(objects)
		}
	}
}
