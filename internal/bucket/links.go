package bucket

import (
	"context"
	"io/fs"
	"slices"
)

// Links returns the keys of the symbolic links that a listing of a folder follows, in order, without
// following them. Those of links to folders end in a slash. It passes over the subfolders that skip names.
func (b *Bucket) Links(ctx context.Context, folder string, skip func(folder string) bool) (links []string, err error) {
	if b.Scheme != Folder {
		return nil, nil
	}
	for queue := []string{folder}; len(queue) > 0 && ctx.Err() == nil; queue = queue[1:] {
		err := eachEntry(asFolder(b.Path), asFolder(b.Join(queue[0]).Path), func(name string, entry fs.DirEntry) {
			if entry.Type() == fs.ModeSymlink {
				links = append(links, join(queue[0], name))
			} else if entry.IsDir() && !skip(join(queue[0], entry.Name())) {
				queue = append(queue, join(queue[0], entry.Name()))
			}
		})
		if err := unlessGone(err); err != nil {
			return nil, b.wrap("list", queue[0], err)
		}
	}
	slices.Sort(links)
	return links, ctx.Err()
}

// Resolved returns where a local path leads, through all of its symbolic links.
func (l Location) Resolved() Location {
	if l.Scheme == Folder {
		l.Path = keyOf(resolveLinks(localPath(l.Path)))
	}
	return l
}
