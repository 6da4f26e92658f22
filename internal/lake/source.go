package lake

import (
	"context"
	"errors"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/bqferry/bqferry/internal/bucket"
)

// locations are folders of bqferry's own, which may lie within a source and are not its data.
type locations []bucket.Location

func (c *Config) ownFiles(root, source bucket.Location) locations {
	errors, _ := c.errorsAt(root, source)
	own := locations{root.Join("ledger"), root.Join("stage"), root.Join("state"), root.Join("errors"), root.Join("mirror"), errors}
	return slices.DeleteFunc(own, func(l bucket.Location) bool {
		key, within := source.Key(l.String())
		return !within || key == ""
	})
}

// ownBelow returns the locations in a folder of the source, which may be a link, that are bqferry's own.
func (r *run) ownBelow(folder string) locations {
	at := r.source.Join(folder)
	target := at.Resolved()
	own := r.cfg.ownFiles(r.root.Location, target)
	for i := range own {
		key, _ := target.Key(own[i].String())
		own[i] = at.Join(key)
	}
	return own
}

func (ls locations) has(url string) bool {
	return slices.ContainsFunc(ls, func(l bucket.Location) bool {
		_, within := l.Key(url)
		return within
	})
}

func (r *run) openSource(ctx context.Context, source bucket.Location, template string) (err error) {
	if r.source, err = bucket.Open(ctx, source); err != nil {
		return err
	}
	mirror, mirrored := r.cfg.mirrorAt(r.root.Location)
	r.mirror, mirrored = nil, mirrored && source == r.cfg.source
	if r.cfg.AdHoc || source.Scheme == bucket.Folder {
		if r.only, err = r.namedFile(ctx); err != nil {
			return err
		}
	}
	if r.only != "" {
		if source.Scheme != bucket.Folder {
			mirror = mirror.Root().Join(folderOf(mirror.Path))
		}
		source = source.Root().Join(folderOf(source.Path))
		r.source.Location = source
	}
	if mirrored {
		if r.mirror, err = bucket.Open(ctx, mirror); err != nil {
			return err
		}
	}
	errors, within := r.cfg.errorsAt(r.root.Location, source)
	if r.errors, err = bucket.Open(ctx, errors); err != nil {
		return err
	}
	r.errorsWithin, r.causes = within, sync.OnceValues(func() ([]string, error) { return r.listCauses(ctx) })
	r.own, r.template = r.ownBelow(""), template
	for _, done := range r.done {
		if key, within := source.Key(done.String()); within && key != "" {
			r.own = append(r.own, done)
		}
	}
	r.source = r.source.Following(func(link, target bucket.Location) bool { return r.names.links[route{link.String(), target.String()}] })
	if r.layout, err = newLayout(template, source); err != nil {
		return err
	}
	var h head
	if source.Scheme == bucket.Folder {
		if h, err = r.head(ctx, sourcesUnit); err != nil {
			return err
		}
	}
	return r.nameSource(ctx, h.Loaded.Routes)
}

// namedFile returns the name of the source, if it is a file.
func (r *run) namedFile(ctx context.Context) (string, error) {
	o, err := r.source.Stat(ctx, "")
	if r.source.Scheme != bucket.Folder && (err != nil || o.Size == 0) {
		// A reader of a folder may be refused its very name, and a writer may have marked it with an object.
		if _, listErr := r.source.First(ctx, ""); listErr == nil {
			return "", nil
		}
	}
	if errors.Is(err, bucket.ErrNotFound) {
		return "", nil
	}
	_, name := split(r.source.Path)
	return name, err
}

// takes reports whether an object of the source or the mirror is a data file of this run.
func (r *run) takes(o bucket.Object) bool {
	if r.only != "" {
		return o.Key == r.only && len(r.names.aliases) == 0
	}
	return isData(o) && !r.leavesOut(o.Key)
}

// passesOver reports whether a folder of the source holds no data of this run.
func (r *run) passesOver(folder string) bool { return hidden(folder) || r.leavesOut(folder) }

func (r *run) leavesOut(key string) bool {
	return len(r.own) > 0 && r.own.has(r.source.URL(key)) || len(r.names.aliases) > 0 && r.names.isAlias(r.source.URL(key))
}

// notData matches the names of hidden files, Hadoop's folder markers, the keys and headers that
// Kafka Connect writes beside the values, and a DuckDB warehouse kept among the data.
var notData = regexp.MustCompile(`^[_.]|_\$folder\$$|\.(?:keys|headers)\.\w+(?:\.\w+)?$|\.duckdb(?:\.wal)?$`)

// hidden reports whether a folder is, or is in, one that a writer keeps for itself, like _temporary.
func hidden(folder string) bool {
	for name := range strings.SplitSeq(folder, "/") {
		if strings.HasPrefix(name, ".") || strings.HasPrefix(name, "_") && !strings.Contains(name, "=") {
			return true
		}
	}
	return false
}

func isData(o bucket.Object) bool {
	folder, name := split(o.Key)
	marker := o.Size == 0 && strings.Contains(name, "=") && !strings.Contains(name, ".")
	return !marker && !notData.MatchString(name) && !hidden(folder)
}
