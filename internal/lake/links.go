package lake

import (
	"context"
	"slices"
	"strings"

	"github.com/bqferry/bqferry/internal/bucket"
)

// Symbolic links give a local file several paths. A table knows the file by the first that it met,
// so that it loads once, and keeps its name when its folder moves and a link takes the place.

// route says that the table knows what is at Target, and below it, as URL. Its JSON form is stored.
type route struct {
	URL    string `json:"url"`
	Target string `json:"target"`
}

// to returns this route's name for something at or below its target, unless a listing would pass over that.
func (p route) to(target string) (string, bool) {
	rest, within := asSpelled(p.Target).Key(target)
	return asSpelled(p.URL).Join(rest).String(), within && !hidden(rest)
}

func (p route) holds() bool { return asSpelled(p.URL).Resolved().String() == p.Target }

// asSpelled returns the location of a file:// URL, with its links left as they are.
func asSpelled(url string) bucket.Location {
	return bucket.Location{Scheme: bucket.Folder, Path: strings.TrimPrefix(url, "file:///")}
}

// naming sets the routes of one source beside those that the table has met.
type naming struct {
	// routes are in the order that they were met, and byTarget has their indexes.
	routes   []route
	byTarget map[string][]int
	// known is how many of them the table had met before this source.
	known int
	// aliases are the URLs in the source of what the table knows by another, which is their value.
	aliases map[string]string
}

func (n *naming) add(p route) {
	n.byTarget[p.Target], n.routes = append(n.byTarget[p.Target], len(n.routes)), append(n.routes, p)
}

// first returns the index of the earliest route that leads to a target, or -1.
func (n *naming) first(target string) int {
	var found []int
	for above := target; strings.HasPrefix(above, "file:///"); above = folderOf(above) {
		found = append(found, n.byTarget[above]...)
	}
	slices.Sort(found)
	for _, i := range found {
		if _, ok := n.routes[i].to(target); ok && n.routes[i].holds() {
			return i
		}
	}
	return -1
}

// meet takes in a route of the source, and reports whether it is the table's name for its target.
// If it is the first, the table is to keep it as kept, which is the same or its folder.
func (n *naming) meet(p, kept route, isFolder bool) bool {
	i := n.first(p.Target)
	if i < 0 {
		i = len(n.routes)
		n.add(kept)
	} else if name, _ := n.routes[i].to(p.Target); name != p.URL {
		n.aliases[p.URL] = name
		return false
	}
	for j := 0; isFolder && j < i; j++ {
		if earlier := n.routes[j]; strings.HasPrefix(earlier.Target, p.Target) {
			if mine, ok := p.to(earlier.Target); ok && mine != earlier.URL && n.first(earlier.Target) == j {
				n.aliases[mine] = earlier.URL
			}
		}
	}
	return true
}

// nameSource sets the source beside the routes that the table has met, which are only ever added to.
func (r *run) nameSource(ctx context.Context, known []route) error {
	n := &naming{known: len(known), byTarget: map[string][]int{}, aliases: map[string]string{}}
	for _, p := range known {
		n.add(p)
	}
	if r.names = n; r.source.Scheme != bucket.Folder {
		return nil
	}
	source := r.routeOf("")
	if r.only != "" {
		if file := r.routeOf(r.only); file.Target == asSpelled(source.Target).Join(r.only).String() {
			n.meet(file, source, false)
		} else {
			n.meetLinkToFile(file)
		}
		return nil
	}
	if !n.meet(source, source, true) {
		return nil
	}
	for folders := []string{""}; len(folders) > 0; folders = folders[1:] {
		links, err := r.source.Links(ctx, folders[0], r.passesOver)
		if err != nil {
			return err
		}
		for _, link := range links {
			key, isFolder := strings.CutSuffix(link, "/")
			if p := r.routeOf(key); !isFolder && r.takes(bucket.Object{Key: key, Size: 1}) {
				n.meetLinkToFile(p)
			} else if isFolder && !r.passesOver(key) && n.meet(p, p, true) {
				folders = append(folders, key)
			}
		}
	}
	return nil
}

// meetLinkToFile leaves out a link into a hidden folder. Stores like git-annex's keep equal files as one there.
func (n *naming) meetLinkToFile(p route) {
	if !hidden(folderOf(p.Target)) {
		n.meet(p, p, false)
	}
}

func (r *run) routeOf(key string) route {
	return route{r.source.URL(key), r.source.Join(key).Resolved().String()}
}

// isAlias reports whether the table knows a file or folder of the source by another URL.
func (n *naming) isAlias(url string) bool {
	for ; url != ""; url = folderOf(url) {
		if n.aliases[url] != "" {
			return true
		}
	}
	return false
}

// elsewhere returns the table's names for the source's aliases, where those are outside the source.
func (r *run) elsewhere() (urls []string) {
	for _, name := range r.names.aliases {
		if _, within := r.source.Join(r.only).Key(name); !within {
			urls = append(urls, name)
		}
	}
	slices.Sort(urls)
	return slices.Compact(urls)
}
