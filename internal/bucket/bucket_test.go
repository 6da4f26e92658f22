package bucket_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/iotest"

	"github.com/bqferry/bqferry/internal/bucket"
	"github.com/bqferry/bqferry/internal/bucket/buckettest"
)

func eachStore(t *testing.T, test func(t *testing.T, b *bucket.Bucket)) {
	for name, url := range map[string]string{
		"s3":     buckettest.S3(t, "lake").URL("lake/some root"),
		"gs":     buckettest.GCS(t, "lake").URL("lake/some root"),
		"folder": filepath.Join(t.TempDir(), "some root"),
	} {
		t.Run(name, func(t *testing.T) { test(t, buckettest.Open(t, url)) })
	}
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func noise(n int) []byte {
	data := make([]byte, n)
	must(rand.NewChaCha8([32]byte{}).Read(data))
	return data
}

func TestOddKeys(t *testing.T) {
	keys := []string{"a b/c+d.json", "dt=2026%3A01/x?y#z", "e__0x2f__f", "서울/é&.json"}
	eachStore(t, func(t *testing.T, b *bucket.Bucket) {
		for _, key := range keys {
			buckettest.Put(t, b, key, key)
		}
		objects := must(b.List(t.Context(), ""))
		if got := buckettest.Keys(t, b); !slices.Equal(got, keys) {
			t.Fatalf("listed %q", got)
		}
		for _, o := range objects {
			r := must(b.Read(t.Context(), o.Key))
			content := string(must(io.ReadAll(r)))
			r.Close()
			if stat := must(b.Stat(t.Context(), o.Key)); content != o.Key || r.Version != o.Version || stat.Version != o.Version {
				t.Errorf("%s: content %q; versions %s listed, %s read, %s looked up", o.Key, content, o.Version, r.Version, stat.Version)
			}
		}
		folders, own, err := b.Dir(t.Context(), "")
		if err != nil || !slices.Equal(folders, []string{"a b", "dt=2026%3A01", "서울"}) || len(own) != 1 {
			t.Errorf("Dir gave %q, %v, %v", folders, own, err)
		}
		if o := must(b.First(t.Context(), "")); o.Key != keys[0] {
			t.Errorf("the first is %q", o.Key)
		}
		if got := must(b.List(t.Context(), "a")); len(got) != 0 {
			t.Errorf("a is no folder, yet has %v", got)
		}
		if err := errors.Join(b.TryWriting(t.Context()), b.Clear(t.Context(), ""), b.Delete(t.Context(), keys[0])); err != nil {
			t.Fatal(err)
		}
		if _, err := b.First(t.Context(), ""); !errors.Is(err, bucket.ErrNotFound) {
			t.Errorf("after Clear: %v", err)
		}
	})
}

func TestScanResumesInKeyOrder(t *testing.T) {
	keys := []string{"a-b", "a.b", "a/b/c", "a/c", "a0", "b/a"}
	eachStore(t, func(t *testing.T, b *bucket.Bucket) {
		for _, key := range keys {
			buckettest.Put(t, b, key, "")
		}
		for i, after := range append([]string{""}, keys...) {
			var got []string
			err := b.Scan(t.Context(), "", after, func(o bucket.Object) bool {
				got = append(got, o.Key)
				return len(got) < 3
			})
			if want := keys[i:min(i+3, len(keys))]; err != nil || !slices.Equal(got, want) {
				t.Errorf("after %q: %q, %v", after, got, err)
			}
		}
	})
}

func TestConditionalWrites(t *testing.T) {
	for name, tail := range map[string][]byte{"small": nil, "in chunks": noise(9 << 20)} {
		t.Run(name, func(t *testing.T) {
			eachStore(t, func(t *testing.T, b *bucket.Bucket) {
				write := func(text, ifVersion string) error {
					return b.WriteAll(t.Context(), "k", append([]byte(text), tail...), bucket.WriteOptions{IfVersion: ifVersion, Origin: "o-" + text})
				}
				if err := write("1", bucket.Absent); err != nil {
					t.Fatal(err)
				}
				one := must(b.Stat(t.Context(), "k"))
				if err := write("2", bucket.Absent); !errors.Is(err, bucket.ErrChanged) {
					t.Errorf("created twice: %v", err)
				}
				if err := write("3", one.Version); err != nil {
					t.Fatal(err)
				}
				if err := write("4", one.Version); !errors.Is(err, bucket.ErrChanged) {
					t.Errorf("replaced a version that was gone: %v", err)
				}
				origin := must(b.Origin(t.Context(), must(b.List(t.Context(), ""))[0]))
				if got := must(b.ReadAll(t.Context(), "k")); got[0] != '3' || !bytes.Equal(got[1:], tail) || origin != "o-3" {
					t.Errorf("holds %q of %d bytes from %q", got[0], len(got), origin)
				}
			})
		})
	}
}

func TestOneOfManyCreatorsWins(t *testing.T) {
	eachStore(t, func(t *testing.T, b *bucket.Bucket) {
		var won atomic.Int32
		err := bucket.Each(t.Context(), make([]int, 20), func(ctx context.Context, _ int) error {
			err := b.WriteAll(ctx, "k", nil, bucket.WriteOptions{IfVersion: bucket.Absent})
			if err == nil {
				won.Add(1)
			} else if !errors.Is(err, bucket.ErrChanged) {
				return err
			}
			return nil
		})
		if err != nil || won.Load() != 1 {
			t.Errorf("%d won: %v", won.Load(), err)
		}
	})
}

func TestAFailedBodyWritesNothing(t *testing.T) {
	eachStore(t, func(t *testing.T, b *bucket.Bucket) {
		for _, size := range []int{10, 9 << 20} {
			body := io.MultiReader(bytes.NewReader(noise(size)), iotest.ErrReader(fmt.Errorf("connection: %w", io.EOF)))
			if err := b.Write(t.Context(), "k", body, bucket.WriteOptions{}); err == nil || buckettest.Keys(t, b) != nil {
				t.Errorf("%d bytes: %v, leaving %v", size, err, buckettest.Keys(t, b))
			}
		}
	})
}

func TestRangesAndCopiesKeepToOneVersion(t *testing.T) {
	eachStore(t, func(t *testing.T, b *bucket.Bucket) {
		buckettest.Put(t, b, "k", "0123456789")
		o, dst := must(b.Stat(t.Context(), "k")), buckettest.Open(t, t.TempDir())
		footer := make([]byte, 6)
		if n, err := b.Ranges(t.Context(), o).ReadAt(footer, 6); string(footer[:n]) != "6789" || !errors.Is(err, io.EOF) {
			t.Errorf("read %q, %v", footer[:n], err)
		}
		if err := bucket.Copy(t.Context(), dst, "copy", b, o, bucket.WriteOptions{}); err != nil {
			t.Fatal(err)
		}
		buckettest.Put(t, b, "k", "abcdefghij")
		if err := bucket.Copy(t.Context(), dst, "copy", b, o, bucket.WriteOptions{}); !errors.Is(err, bucket.ErrChanged) {
			t.Errorf("copied another version: %v", err)
		}
		if got := string(must(dst.ReadAll(t.Context(), "copy"))); got != "0123456789" {
			t.Errorf("the copy is %q", got)
		}
		if _, err := b.Ranges(t.Context(), o).ReadAt(footer, 0); !errors.Is(err, bucket.ErrChanged) && !errors.Is(err, bucket.ErrNotFound) {
			t.Errorf("read another version: %v", err)
		}
	})
}

func TestACopyIgnoresAServersTwoTimesForOneObject(t *testing.T) {
	src := buckettest.Open(t, buckettest.S3(t, "lake").URL("lake"))
	buckettest.Put(t, src, "k", "text")
	listed := must(src.First(t.Context(), ""))
	listed.Version += "1"
	if err := bucket.Copy(t.Context(), src, "copy", src, listed, bucket.WriteOptions{}); err != nil {
		t.Error(err)
	}
}

func TestDamageInTransitFailsTheCopy(t *testing.T) {
	for _, server := range []*buckettest.Server{buckettest.S3(t, "lake"), buckettest.GCS(t, "lake")} {
		src, dst := buckettest.Open(t, server.URL("lake")), buckettest.Open(t, t.TempDir())
		buckettest.Put(t, src, "k", "right")
		o := must(src.Stat(t.Context(), "k"))
		server.SetHook(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
			answer := httptest.NewRecorder()
			next.ServeHTTP(answer, r)
			for name, values := range answer.Header() {
				w.Header()[name] = values
			}
			must(io.WriteString(w, "wrong"))
		})
		if err := bucket.Copy(t.Context(), dst, "k", src, o, bucket.WriteOptions{}); err == nil || buckettest.Keys(t, dst) != nil {
			t.Errorf("%s: %v, leaving %v", src, err, buckettest.Keys(t, dst))
		}
	}
}

func TestAMissingBucketOrPermissionIsNotAnEmptyFolder(t *testing.T) {
	for permission, server := range map[string]*buckettest.Server{
		"s3:GetObject": buckettest.S3(t), "storage.objects.get": buckettest.GCS(t),
	} {
		b := buckettest.Open(t, server.URL("typo"))
		if _, err := b.First(t.Context(), ""); err == nil || !strings.Contains(err.Error(), "the bucket does not exist") {
			t.Errorf("%s: %v", b, err)
		}
		server.SetHook(func(w http.ResponseWriter, _ *http.Request, _ http.Handler) { w.WriteHeader(http.StatusForbidden) })
		if _, err := b.Read(t.Context(), "k"); errors.Is(err, bucket.ErrNotFound) || !strings.Contains(err.Error(), permission) {
			t.Errorf("%s: %v", b, err)
		}
	}
}

func TestFolderIsLeftClean(t *testing.T) {
	dir := t.TempDir()
	b := buckettest.Open(t, dir)
	buckettest.Put(t, b, "a.json", "{}")
	if err := os.Symlink(dir, filepath.Join(dir, "loop")); err != nil {
		t.Fatal(err)
	}
	must(b.Stat(t.Context(), "a.json"))
	if keys, entries := buckettest.Keys(t, b), must(os.ReadDir(dir)); len(keys) != 1 || len(entries) != 2 {
		t.Errorf("keys %v, entries %v", keys, entries)
	}
	if err := b.Sub("mirror").WriteAll(t.Context(), "../outside", nil, bucket.WriteOptions{}); err == nil {
		t.Error("a key led out of its folder")
	}
}

func TestParse(t *testing.T) {
	dir := must(filepath.EvalSymlinks(t.TempDir()))
	if err := errors.Join(os.Mkdir(dir+"/data", 0o700), os.Symlink(dir+"/data", dir+"/link"),
		os.WriteFile(dir+"/far.json", nil, 0o600), os.Symlink("../far.json", dir+"/data/out.json"), os.Symlink("far.json", dir+"/alias.json")); err != nil {
		t.Fatal(err)
	}
	for raw, want := range map[string]string{
		"s3://lake/topics/?region=x&role_external_id=secret": "s3://lake/topics",
		"S3A://lake":                        "s3://lake",
		"gs://lake/a b%20c?anonymous=true":  "gs://lake/a b%20c",
		"./data/../data/":                   "file://" + dir + "/data",
		"link/new/a.json":                   "file://" + dir + "/data/new/a.json",
		"file://" + dir + "/link":           "file://" + dir + "/data",
		"link/out.json":                     "file://" + dir + "/data/out.json",
		"alias.json":                        "file://" + dir + "/far.json",
		"s3://key:secret@lake":              "credentials come from the environment",
		"gs://lake?token=secret":            `not "token"`,
		"gs://lake?endpoint=localhost:4443": "endpoint= must be",
		"https://user:secret@host/a":        "https:// is not supported",
	} {
		l, err := bucket.Parse(raw, dir)
		if err == nil && l.String() != want || err != nil && (!strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "secret")) {
			t.Errorf("%s gave %s, %v; want %s", raw, l, err, want)
		}
	}
	lake := must(bucket.Parse("gs://lake/a", ""))
	if !lake.Overlaps(lake.Join("b")) || !lake.Overlaps(lake.Root()) || lake.Overlaps(lake.Root().Join("ab")) {
		t.Error("only a folder and what is within it overlap")
	}
}
