package lake

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"

	"github.com/bqferry/bqferry/internal/bucket"
)

// waveLegs is how many legs are listed at once. A round is waves until it is half full.
const waveLegs = 16

// mirrorSide starts the names of the mirror's folders among the digests. No key starts so.
const mirrorSide = "/mirror/"

// file is a data file as it was listed.
type file struct {
	bucket.Object
	// from is where it is read: the mirror, if there is one.
	from *bucket.Bucket
	// url is the source's, and names the file in the table and the ledger.
	url   string
	place *place
	// origin is the version of the source that the object is a copy of, if any.
	origin string
	// unmirrored says that the mirror lacks this version, which only a run that writes nothing leaves so.
	unmirrored bool
}

// leg is one folder of a listing. It is read a stretch of keys at a time.
type leg struct {
	folder string
	// deep takes in the folders below. whole says that this is a day's folder, all of it in the window.
	deep, whole bool

	// The stretch in hand follows after, has at most limit objects, and ends with until, which is
	// empty at the folder's end.
	after, until    string
	limit           int
	sources, copies []bucket.Object
	// The sums are of the stretches before it.
	sourceSum, copySum checksum
}

// lister gives a task's data files a round at a time.
// It brings the mirror up to date as it goes, unless the run is dry.
type lister struct {
	*unit
	legs  []*leg
	begun bool
	// stretches is the source. The mirror cannot be read so, as it is listed again after each copy.
	stretches *bucket.Bucket

	mu sync.Mutex
	// sourceErr is why the source cannot be listed, where there is a mirror to load instead.
	sourceErr error
}

func (u *unit) newLister() *lister { return &lister{unit: u, stretches: u.source.InStretches()} }

func (l *lister) ended() bool { return l.begun && len(l.legs) == 0 }

// next returns the next round's files. Those of one folder come in the order of their names.
func (l *lister) next(ctx context.Context) ([]*file, error) {
	if !l.begun {
		l.begun = true
		if err := bucket.Each(ctx, l.folders, l.addLegs); err != nil {
			return nil, err
		}
		slices.SortFunc(l.legs, func(a, b *leg) int { return strings.Compare(a.folder, b.folder) })
	}
	var round []*leg
	for listed := 0; len(l.legs) > 0 && listed < l.sizes.round/2; {
		wave := l.legs[:min(len(l.legs), waveLegs)]
		l.legs, round = l.legs[len(wave):], append(round, wave...)
		for _, g := range wave {
			g.limit = l.sizes.round / len(wave)
		}
		if err := bucket.Each(ctx, wave, l.look); err != nil {
			return nil, err
		}
		for _, g := range wave {
			listed += max(len(g.sources), len(g.copies))
		}
	}
	files, err := l.files(ctx, round)
	l.legs = slices.Concat(slices.DeleteFunc(round, l.advance), l.legs)
	return files, err
}

// addLegs adds a folder of the task or, of a day that is partly in the window, the hours that are.
func (l *lister) addLegs(ctx context.Context, folder string) (err error) {
	at := l.layout.place(folder)
	covered := !l.flat && l.task.window.covers(at.span)
	inner, hasFiles := []string(nil), true
	if !l.flat && !covered && l.only == "" && at.to.Sub(at.from) >= day {
		if inner, hasFiles, err = l.subfolders(ctx, folder); err != nil {
			return err
		}
	}
	if hasFiles {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.legs = append(l.legs, &leg{folder: folder, deep: !l.flat, whole: covered && at.dayFolder == folder})
		return nil
	}
	for _, name := range inner {
		if name != folder && !l.passesOver(name) && l.task.window.overlaps(l.layout.place(name).span) {
			if err := l.addLegs(ctx, name); err != nil {
				return err
			}
		}
	}
	return nil
}

// subfolders returns those of the source and the mirror. It stops at the first data file.
func (l *lister) subfolders(ctx context.Context, folder string) (inner []string, hasFiles bool, err error) {
	err = l.onBothSides(ctx, func(b *bucket.Bucket) error {
		return b.ScanDir(ctx, folder, "", func(o bucket.Object) bool {
			if below, name := split(o.Key); name == "" {
				inner = append(inner, below)
			} else if l.loads(o) {
				hasFiles = true
			}
			return !hasFiles
		})
	})
	slices.Sort(inner)
	return slices.Compact(inner), hasFiles, err
}

// onBothSides lists the mirror, and only then the source. If that fails, the mirror can still be loaded.
func (l *lister) onBothSides(ctx context.Context, list func(*bucket.Bucket) error) error {
	if l.mirror == nil {
		return list(l.source)
	}
	if err := list(l.mirror); err != nil || l.sourceIsDown() {
		return err
	}
	if err := list(l.source); err != nil {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.sourceErr = err
	}
	return ctx.Err()
}

func (l *lister) sourceIsDown() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.sourceErr != nil || l.report.sourceDown.Load()
}

// look lists the leg's stretch anew. It ends where the shorter of the two sides' listings does.
func (l *lister) look(ctx context.Context, g *leg) error {
	g.sources, g.copies = nil, nil
	err := l.onBothSides(ctx, func(b *bucket.Bucket) (err error) {
		if b == l.source {
			g.sources, err = l.stretch(ctx, l.stretches, g)
		} else {
			g.copies, err = l.stretch(ctx, b, g)
		}
		return err
	})
	g.copies = slices.DeleteFunc(g.copies, g.beyond)
	return err
}

func (g *leg) beyond(o bucket.Object) bool { return g.until != "" && o.Key > g.until }

// stretch returns one side's data files, and moves g.until back if it reaches the limit.
func (l *lister) stretch(ctx context.Context, b *bucket.Bucket, g *leg) (objects []bucket.Object, err error) {
	if l.only != "" {
		o, err := b.Stat(ctx, l.only)
		if err == nil && l.loads(o) {
			objects = append(objects, o)
		} else if errors.Is(err, bucket.ErrNotFound) {
			err = nil
		}
		return objects, err
	}
	scan, seen, places := b.ScanDir, 0, placer{layout: l.layout}
	if g.deep {
		scan = b.Scan
	}
	err = scan(ctx, g.folder, g.after, func(o bucket.Object) bool {
		if strings.HasSuffix(o.Key, "/") {
			return true
		}
		if g.beyond(o) {
			return false
		}
		if (!g.deep || l.task.window.overlaps(places.of(o.Key).span)) && l.loads(o) {
			objects = append(objects, o)
		}
		if seen++; seen == g.limit {
			g.until = o.Key
		}
		return seen < g.limit
	})
	return objects, err
}

// advance moves a leg past its stretch, and reports whether that was its last.
func (l *lister) advance(g *leg) (ended bool) {
	if g.whole {
		g.sourceSum.addObjects(g.sources)
		g.copySum.addObjects(g.copies)
	}
	if ended = g.until == ""; ended && g.whole {
		if l.digests[g.folder] = g.sourceSum.String(); l.mirror != nil {
			l.digests[mirrorSide+g.folder] = g.copySum.String()
		}
	}
	g.after, g.until, g.sources, g.copies = g.until, "", nil, nil
	return ended
}

// files returns a round's files, from the mirror if there is one.
func (l *lister) files(ctx context.Context, round []*leg) (files []*file, err error) {
	if l.mirror != nil {
		files, err = l.mirrored(ctx, round)
	} else {
		for _, g := range round {
			for _, o := range g.sources {
				files = append(files, &file{Object: o, from: l.source})
			}
		}
	}
	places := placer{layout: l.layout}
	for _, f := range files {
		f.url, f.place = l.source.URL(f.Key), places.of(f.Key)
	}
	return files, err
}

// placer finds the places of keys, which mostly share the folder of the one before.
type placer struct {
	layout layout
	folder string
	last   *place
}

func (p *placer) of(key string) *place {
	if folder := folderOf(key); p.last == nil || folder != p.folder {
		p.folder, p.last = folder, new(p.layout.place(folder))
	}
	return p.last
}
