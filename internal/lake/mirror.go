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

// mirrorLooks bounds the new looks after losing to other writers.
const mirrorLooks = 8

// transfer is a copy that the mirror needs.
type transfer struct {
	source bucket.Object
	// replaces is the mirror's version, or bucket.Absent.
	replaces string
}

// mirrored brings a round's copies up to date and returns them. In a dry run, the files that would be
// copied stand in for what they would replace.
func (l *lister) mirrored(ctx context.Context, round []*leg) ([]*file, error) {
	tried := make(map[string]bool)
	for looks := 1; ; looks++ {
		files, needed, err := l.missing(ctx, round)
		if err = cmp.Or(l.sourceErr, err); err != nil && ctx.Err() == nil { // what is in the mirror can still be loaded
			l.failFile(err)
		}
		all := len(needed)
		needed = slices.DeleteFunc(needed, func(t transfer) bool { return tried[t.source.Key] })
		l.incomplete = l.incomplete || l.sourceIsDown() || len(needed) < all // the source has changed again, and the next run follows it
		if l.req.DryRun {
			for _, t := range needed {
				files[t.source.Key] = &file{Object: t.source, from: l.source, unmirrored: true}
			}
			needed = nil
		}
		if len(needed) > 0 && looks > mirrorLooks {
			l.failFile(fmt.Errorf("%s was not mirrored, as it or its copy kept changing", l.source.URL(needed[0].source.Key)))
		}
		if len(needed) == 0 || looks > mirrorLooks {
			return slices.SortedFunc(maps.Values(files), func(a, b *file) int { return strings.Compare(a.Key, b.Key) }), ctx.Err()
		}
		if err := l.copyAll(ctx, needed, tried); err != nil {
			return nil, err
		}
		if err := bucket.Each(ctx, round, l.look); err != nil {
			return nil, err
		}
	}
}

// missing returns the copies that a round has, by key, and those that it needs.
func (l *lister) missing(ctx context.Context, round []*leg) (copies map[string]*file, needed []transfer, err error) {
	copies = make(map[string]*file)
	var sources []bucket.Object
	for _, g := range round {
		sources = append(sources, g.sources...)
		for _, o := range g.copies {
			copies[o.Key] = &file{Object: o, from: l.mirror}
		}
	}
	var mu sync.Mutex
	err = bucket.Each(ctx, sources, func(ctx context.Context, source bucket.Object) error {
		have, replaces, origin, err := copies[source.Key], bucket.Absent, "", bucket.ErrNotFound
		if have != nil {
			replaces = have.Version
			origin, err = l.mirror.Origin(ctx, have.Object)
		}
		switch {
		case err != nil && !moved(err):
			return err
		case err == nil && origin == source.Version:
			have.origin = origin
		case err == nil && origin == "" && !source.Modified.After(have.Modified):
			// An object with no origin is someone's upload, and yields only to a later source.
		default:
			mu.Lock()
			defer mu.Unlock()
			needed = append(needed, transfer{source, replaces})
		}
		return nil
	})
	return copies, needed, err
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
