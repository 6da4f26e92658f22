package adhoc

import (
	"context"
	"errors"
	"io"
	"path"
	"slices"
	"strings"

	"github.com/bqferry/bqferry/internal/bucket"
	"github.com/bqferry/bqferry/internal/pipeline"
)

// IsKafka reports whether a source is a topic.
func IsKafka(source string) bool { return strings.HasPrefix(source, "kafka://") }

// Topic returns the load of kafka://host:port/topic, where hosts and topics may each be a list with commas.
func Topic(source string) (Load, error) {
	brokers, topics, _ := strings.Cut(strings.TrimPrefix(source, "kafka://"), "/")
	topics = strings.TrimSuffix(topics, "/")
	switch {
	case strings.ContainsAny(source, "@?"):
		return Load{}, errors.New("a kafka:// source takes no login or options; give them with --set, or in a config")
	case brokers == "" || topics == "":
		return Load{}, errors.New("write a topic as kafka://HOST:PORT/TOPIC")
	}
	return Load{Kind: pipeline.Stream, Keys: map[string]any{
		"brokers": strings.Split(brokers, ","), "topics": strings.Split(topics, ","),
	}}, nil
}

// KindOfFiles says which job takes a source, by how its first data file starts: Hive names its
// files without an ending. It is "" for a source that has no data file.
func KindOfFiles(ctx context.Context, source bucket.Location) (pipeline.Kind, error) {
	b, err := bucket.Open(ctx, source)
	if err != nil {
		return "", err
	}
	object, err := b.Stat(ctx, "")
	if errors.Is(err, bucket.ErrNotFound) {
		object, err = firstDataFile(ctx, b, "")
	}
	if errors.Is(err, bucket.ErrNotFound) {
		return "", nil
	} else if err != nil {
		return "", err
	}
	if path.Ext(b.URL(object.Key)) == ".parquet" {
		return pipeline.Table, nil // even if it is damaged
	}
	start := make([]byte, min(4, object.Size))
	if _, err := io.ReadFull(b.Ranges(ctx, object), start); err != nil {
		return "", err
	}
	if slices.ContainsFunc([]string{"PAR1", "PARE", "ORC", "Obj\x01"}, func(magic string) bool { return strings.HasPrefix(string(start), magic) }) {
		return pipeline.Table, nil
	}
	return pipeline.Lake, nil
}

// firstDataFile looks into a folder's subfolders first, since a README or a schema may lie beside them.
func firstDataFile(ctx context.Context, b *bucket.Bucket, folder string) (bucket.Object, error) {
	folders, objects, err := b.Dir(ctx, folder)
	if err != nil {
		return bucket.Object{}, err
	}
	for _, sub := range folders {
		if isHidden(sub) && !strings.Contains(path.Base(sub), "=") {
			continue
		}
		if object, err := firstDataFile(ctx, b, sub); !errors.Is(err, bucket.ErrNotFound) {
			return object, err
		}
	}
	objects = slices.DeleteFunc(objects, func(o bucket.Object) bool { return o.Size == 0 || isHidden(o.Key) })
	if len(objects) == 0 {
		return bucket.Object{}, bucket.ErrNotFound
	}
	return objects[max(0, slices.IndexFunc(objects, func(o bucket.Object) bool { return path.Ext(o.Key) == ".parquet" }))], nil
}

func isHidden(key string) bool { return strings.ContainsAny(path.Base(key)[:1], "_.") }
