package lake

import (
	"context"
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
	// Those of a flat task are read alone. They are in order.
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
	found.sort()
	return found, err
}

func (t *tree) sort() {
	slices.Sort(t.days)
	slices.Sort(t.undated)
	t.days, t.undated = slices.Compact(t.days), slices.Compact(t.undated)
}

func (r *run) walk(ctx context.Context, b *bucket.Bucket, window span, found *tree) error {
	var mu sync.Mutex
	for level := []string{""}; len(level) > 0; {
		var next []string
		err := bucket.Each(ctx, level, func(ctx context.Context, folder string) error {
			folders, hasFiles, err := r.contents(ctx, b, folder)
			mu.Lock()
			defer mu.Unlock()
			if hasFiles {
				found.undated, found.any = append(found.undated, folder), true
			}
			for _, inner := range folders {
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

// contents returns a folder's subfolders that may hold data, and whether it has data files itself.
func (r *run) contents(ctx context.Context, b *bucket.Bucket, folder string) (folders []string, hasFiles bool, err error) {
	err = b.ScanDir(ctx, folder, "", func(o bucket.Object) bool {
		if inner, name := split(o.Key); name != "" {
			hasFiles = r.loads(o) || hasFiles
		} else if inner != folder && !r.passesOver(inner) {
			folders = append(folders, inner)
		}
		return true
	})
	return folders, hasFiles, err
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

// loads reports whether an object is to be loaded. It reports a data file that is outside the layout.
func (r *run) loads(o bucket.Object) bool {
	if !r.takes(o) {
		return false
	}
	stray := len(r.layout.levels) > 0 && r.layout.place(folderOf(o.Key)).stray
	if stray {
		r.report.stray(r.source.URL(o.Key), r.template)
	}
	return !stray
}
