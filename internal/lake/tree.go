package lake

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/bqferry/bqferry/internal/bucket"
)

// task is a hint to sync some folders of one unit.
type task struct {
	unit string
	// folders each name the unit's day, and are read with all below them that is in the window.
	// Those of a flat task are read alone.
	folders []string
	window  span
	flat    bool
	// mends is for `errors retry`: the files in the error bucket, by key. It tries those, and no others.
	mends map[string]record

	// done says that everything found has been dealt with. digests then say what that was, for
	// each folder that was listed whole.
	done    bool
	digests map[string]string
}

// tree is what a walk of the folder names found, in the source and the mirror together.
type tree struct {
	layout layout
	// days are the folders that name a day in the window, and undated those with files and no day.
	days, undated []string
	// whole says that the walk saw every folder, since none names a time.
	whole bool
	// any says that the source has something that may be data, in the window or not.
	any bool
}

// discover walks down to the folders that name days, passing over the years and months outside the window.
func (r *run) discover(ctx context.Context, window span) (tree, error) {
	found := tree{layout: r.layout, whole: true}
	if top := r.layout.place(""); top.dated || r.only != "" {
		if found.any = true; !top.dated {
			found.undated = []string{""}
		} else if window.overlaps(top.span) {
			found.days = []string{""}
		}
		return found, nil
	}
	err := r.walk(ctx, r.source, window, &found)
	if r.mirror != nil {
		if err != nil && ctx.Err() == nil { // what is in the mirror can still be loaded
			r.report.fail(err)
		}
		r.report.sourceDown.Store(err != nil)
		err = r.walk(ctx, r.mirror, window, &found)
	}
	slices.Sort(found.days)
	slices.Sort(found.undated)
	found.days, found.undated = slices.Compact(found.days), slices.Compact(found.undated)
	return found, err
}

func (r *run) walk(ctx context.Context, b *bucket.Bucket, window span, found *tree) error {
	var mu sync.Mutex
	for level := []string{""}; len(level) > 0; {
		var next []string
		err := bucket.Each(ctx, level, func(ctx context.Context, folder string) error {
			folders, objects, err := b.Dir(ctx, folder)
			mu.Lock()
			defer mu.Unlock()
			if len(r.dataFiles(objects)) > 0 {
				found.undated, found.any = append(found.undated, folder), true
			}
			for _, inner := range folders {
				if hidden(inner) || r.own.has(r.source.URL(inner)) || inner == folder {
					continue
				}
				at := r.layout.place(inner)
				if at.span != (span{}) {
					found.whole, found.any = false, true
				}
				switch {
				case !window.overlaps(at.span):
				case at.dated:
					found.days = append(found.days, inner)
				default:
					next = append(next, inner)
				}
			}
			return err
		})
		if err != nil {
			return err
		}
		level = next
	}
	return nil
}

// tasks returns a task for each day, oldest first.
func (t tree) tasks(window span) []*task {
	byUnit := make(map[string]*task)
	for _, folder := range t.days {
		unit := t.layout.place(folder).unit()
		if byUnit[unit] == nil {
			byUnit[unit] = &task{unit: unit, window: window}
		}
		byUnit[unit].folders = append(byUnit[unit].folders, folder)
	}
	return slices.SortedFunc(maps.Values(byUnit), func(a, b *task) int { return strings.Compare(a.unit, b.unit) })
}

func (t tree) undatedTask() []*task {
	if len(t.undated) == 0 {
		return nil
	}
	return []*task{{unit: undated, folders: t.undated, flat: true}}
}

// dataFiles keeps the objects that are to be loaded, and reports the data files outside the layout.
func (r *run) dataFiles(objects []bucket.Object) []bucket.Object {
	return slices.DeleteFunc(objects, func(o bucket.Object) bool {
		if !r.takes(o) {
			return true
		}
		stray := len(r.layout.levels) > 0 && r.layout.place(folderOf(o.Key)).stray
		if stray {
			r.report.stray(r.source.URL(o.Key), r.template)
		}
		return stray
	})
}

// list returns the data files of a task in the source or the mirror, by the task's folders.
func (r *run) list(ctx context.Context, b *bucket.Bucket, t *task) (map[string][]bucket.Object, error) {
	if r.only != "" {
		o, err := b.Stat(ctx, r.only)
		if errors.Is(err, bucket.ErrNotFound) {
			return nil, nil
		}
		return map[string][]bucket.Object{"": r.dataFiles([]bucket.Object{o})}, err
	}
	var mu sync.Mutex
	listed := make(map[string][]bucket.Object)
	return listed, bucket.Each(ctx, t.folders, func(ctx context.Context, folder string) error {
		objects, err := r.listFolder(ctx, b, t, folder)
		mu.Lock()
		defer mu.Unlock()
		listed[folder] = r.dataFiles(objects)
		return err
	})
}

func (r *run) listFolder(ctx context.Context, b *bucket.Bucket, t *task, folder string) ([]bucket.Object, error) {
	if at := r.layout.place(folder); !t.flat && (t.window.covers(at.span) || at.to.Sub(at.from) < day) {
		return b.List(ctx, folder)
	}
	folders, objects, err := b.Dir(ctx, folder)
	if err != nil || t.flat {
		return objects, err
	}
	for _, inner := range folders {
		if inner != folder && !hidden(inner) && t.window.overlaps(r.layout.place(inner).span) {
			more, err := r.listFolder(ctx, b, t, inner)
			if err != nil {
				return nil, err
			}
			objects = append(objects, more...)
		}
	}
	return objects, nil
}
