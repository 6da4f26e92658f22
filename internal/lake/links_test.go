//go:build cgo

package lake

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/bqferry/bqferry/internal/pipeline"
)

func (r *rig) link(key, target string) {
	r.Helper()
	at := filepath.Join("/", r.source.Path, key)
	if err := errors.Join(os.MkdirAll(filepath.Dir(at), 0o700), os.Symlink(filepath.Join("/", r.source.Path, target), at)); err != nil {
		r.Fatal(err)
	}
}

func (r *rig) from(key string) *rig {
	r.cfg.Source = r.source.URL(key)
	return r
}

func TestAFileThatLinksLeadToLoadsOnceByAnyPathInAnyOrder(t *testing.T) {
	reaches := map[string]string{"a": "1 2 3", "b": "2", "data": "2 3", "data/x": "2", "data/y.json": "3", "a/y.json": "3", "a/one/x.json": "2", "": "1 2 3"}
	for _, order := range []string{"a,data,b,", "data,a,b", "b,data/x,a", "data/y.json,a/y.json,a,data", "a/y.json,data,a/one/x.json,a", ",a,b"} {
		t.Run(order, func(t *testing.T) {
			r := local(t)
			r.cfg.AdHoc = true
			r.put("a/own.json", ids(1))
			r.put("data/x/x.json", ids(2))
			r.put("data/y.json", ids(3))
			r.link("a/one", "data/x")
			r.link("a/two", "data/x")
			r.link("a/y.json", "data/y.json")
			r.link("b/dt=2026-03-01", "data/x")
			r.link("data/x/again", "data/x")
			var loaded string
			for source := range strings.SplitSeq(order, ",") {
				outcome := pipeline.Unchanged
				for id := range strings.FieldsSeq(reaches[source]) {
					if !strings.Contains(loaded, id) {
						outcome, loaded = pipeline.Loaded, loaded+id
					}
				}
				r.from(source).run(outcome)
				r.wantQuery("SELECT COUNT(*) FROM HISTORY", fmt.Sprint(len(loaded)))
			}
			r.cfg.AdHoc = false
			for i, source := range []string{"a", "b", "data"} {
				r.put("data/x/x.json", ids(4+i)+"bad\n")
				r.from(source).run(pipeline.Loaded)
				r.run(pipeline.Unchanged)
				r.wantIDs(fmt.Sprint("1 3 ", 4+i))
				r.wantVerified()
				if problems := must(r.lake().Problems(t.Context(), pipeline.Period{})); len(problems) != 1 {
					t.Errorf("%s has the problems %+v", source, problems)
				}
			}
			r.cfg.AdHoc, r.cfg.Source = true, ""
			r.wantVerified()
		})
	}
}

func TestAFolderThatMovesAndLeavesALinkKeepsItsFiles(t *testing.T) {
	r := local(t)
	r.put("a/year=2025/month=01/day=02/x.json", ids(1))
	r.from("a").run(pipeline.Loaded)
	root := "/" + r.source.Path
	if err := os.Rename(root+"/a/year=2025", root+"/archive"); err != nil {
		t.Fatal(err)
	}
	r.link("a/year=2025", "archive")
	r.run(pipeline.Unchanged)
	r.link("a/earlier", "archive")
	r.link("a/up", "")
	r.run(pipeline.Unchanged)
	r.from("archive").run(pipeline.Unchanged)
	r.wantQuery("SELECT id FROM HISTORY", "1")
}

func TestLinksIntoAStoreOfContentsAreFilesOfTheirOwn(t *testing.T) {
	r := local(t)
	r.put(".git/annex/objects/1", ids(1))
	r.link("a.json", ".git/annex/objects/1")
	r.link("b.json", ".git/annex/objects/1")
	r.run(pipeline.Loaded)
	r.wantIDs("1 1")
}
