package lake

import (
	"context"
	"encoding/json"
	"maps"
	"path"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/bqferry/bqferry/internal/bucket"
)

// Symbolic links give a local file several paths. A table knows the file by the first that it met,
// so that it loads once, and keeps its name when its folder moves and a link takes the place.

// route says that the table knows what is at Target, and below it, as URL. Its JSON form is stored.
type route struct {
	URL    string `json:"url"`
	Target string `json:"target"`
}

// MarshalJSON quotes a path that is not UTF-8, which JSON would change.
func (p route) MarshalJSON() ([]byte, error) {
	if !utf8.ValidString(p.URL + p.Target) {
		p = route{strconv.Quote(p.URL), strconv.Quote(p.Target)}
	}
	return json.Marshal(storedRoute(p))
}

// UnmarshalJSON reads what MarshalJSON wrote.
func (p *route) UnmarshalJSON(data []byte) error {
	err := json.Unmarshal(data, (*storedRoute)(p))
	if url, quoteErr := strconv.Unquote(p.URL); quoteErr == nil {
		p.URL = url
		p.Target, err = strconv.Unquote(p.Target)
	}
	return err
}

type storedRoute route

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
	// known is how many of them the ledger has.
	known int
	// aliases are the URLs in the source of what the table knows by another, which is their value.
	aliases map[string]string
	// links are the source's, as they were met. A listing follows no others, as they may be aliases.
	links map[route]bool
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
	n := &naming{known: len(known), byTarget: map[string][]int{}, aliases: map[string]string{}, links: map[route]bool{}}
	if r.req.DryRun && r.names != nil { // the table would have met those of the run's earlier sources
		known = slices.Concat(known, r.names.routes[r.names.known:])
	}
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
		for _, link := range r.namesakesFirst(links) {
			key, isFolder := strings.CutSuffix(link, "/")
			if p := r.routeOf(key); !isFolder && r.takes(bucket.Object{Key: key, Size: 1}) {
				n.meetLinkToFile(p)
				n.links[p] = true
			} else if isFolder && !r.passesOver(key) && n.meet(p, p, true) {
				n.links[p], folders, r.own = true, append(folders, key), append(r.own, r.ownBelow(key)...)
			}
		}
	}
	return nil
}

// namesakesFirst puts the links that are named as their targets before those, like current, that tend to move.
func (r *run) namesakesFirst(links []string) []string {
	var namesakes, others []string
	for _, link := range links {
		if path.Base(link) == path.Base(r.routeOf(link).Target) {
			namesakes = append(namesakes, link)
		} else {
			others = append(others, link)
		}
	}
	return append(namesakes, others...)
}

// meetLinkToFile leaves out a link into a hidden folder that the table has not met. Stores like git-annex's
// keep equal files as one there.
func (n *naming) meetLinkToFile(p route) {
	if !hidden(folderOf(p.Target)) || n.first(p.Target) >= 0 {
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

// withAliases calls task for a source, and then once for whatever it has that the table knows by a
// URL that its listing does not reach.
func (r *run) withAliases(ctx context.Context, source bucket.Location, task func(*run, context.Context) error) error {
	var namings []*naming // of r.done
	reached := func(l bucket.Location) bool {
		for i, done := range r.done {
			if key, within := done.Key(l.String()); within && (key == "" || !hidden(key) && !namings[i].isAlias(l.String())) {
				return true
			}
		}
		return false
	}
	for sources := []bucket.Location{source}; len(sources) > 0; {
		if err := r.openSource(ctx, sources[0], r.cfg.Layout); err != nil {
			return err
		}
		if err := task(r, ctx); err != nil {
			return err
		}
		r.done, namings = append(r.done, sources[0]), append(namings, r.names)
		for _, url := range slices.Sorted(maps.Values(r.names.aliases)) {
			sources = append(sources, asSpelled(url))
		}
		for len(sources) > 0 && reached(sources[0]) {
			sources = sources[1:]
		}
		if len(sources) > 0 {
			r.report.emptyBecause = ""
		}
	}
	return nil
}
