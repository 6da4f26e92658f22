package hive

import (
	"context"
	"errors"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/bqferry/bqferry/internal/bucket"
)

// otherFormat is the error of a table whose files are not its rows.
type otherFormat struct{ url, name string }

func (e otherFormat) Error() string {
	return fmt.Sprintf("%s is %s table. Its files include rows that were deleted or replaced, so they cannot be loaded as they are; "+
		"export it as plain Parquet, or query it in place", e.url, e.name)
}

var transactionalFolder = regexp.MustCompile(`^(base_\d{7,}|(delete_)?delta_\d{7,}_\d{7,})`)

func formatOfFolder(name string) string {
	switch {
	case name == "_delta_log":
		return "a Delta Lake"
	case name == ".hoodie":
		return "an Apache Hudi"
	case transactionalFolder.MatchString(name):
		return "a transactional Hive"
	}
	return ""
}

func isIcebergFile(key string) bool {
	return path.Base(path.Dir(key)) == "metadata" && (strings.Contains(path.Base(key), ".metadata.json") || path.Base(key) == "version-hint.text")
}

func refuseOtherFormats(ctx context.Context, b *bucket.Bucket, folder string, inside []string) error {
	for _, f := range inside {
		if name := formatOfFolder(path.Base(f)); name != "" {
			return otherFormat{b.URL(folder), name}
		}
		if path.Base(f) != "metadata" {
			continue
		}
		_, objects, err := b.Dir(ctx, f)
		if err != nil {
			return err
		}
		if slices.ContainsFunc(objects, func(o bucket.Object) bool { return isIcebergFile(o.Key) }) {
			return otherFormat{b.URL(folder), "an Apache Iceberg"}
		}
	}
	return nil
}

// refuseByParent catches a source that points into such a table: at a partition, or at Iceberg's data/.
// Not being allowed to look there proves nothing.
func (s *source) refuseByParent(ctx context.Context, root string) error {
	if path.Base(root) == "data" {
		root = path.Dir(root)
	}
	if root == s.Path || s.single {
		return nil
	}
	parent, err := bucket.Open(ctx, s.Root().Join(strings.TrimPrefix(root, ".")))
	if err != nil {
		return err
	}
	folders, _, _ := parent.Dir(ctx, "")
	if other, ok := errors.AsType[otherFormat](refuseOtherFormats(ctx, parent, "", folders)); ok {
		return other
	}
	return nil
}
