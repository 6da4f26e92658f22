package format

import (
	"context"
	"encoding/json"
	"errors"
	"sync"
	"time"

	"golang.org/x/sync/singleflight"

	"github.com/bqferry/bqferry/internal/decode"
	"github.com/bqferry/bqferry/internal/decode/avro"
	"github.com/bqferry/bqferry/internal/decode/connect"
	"github.com/bqferry/bqferry/internal/decode/protobuf"
	"github.com/bqferry/bqferry/internal/decode/registry"
	"github.com/bqferry/bqferry/internal/decode/typed"
	"github.com/bqferry/bqferry/internal/row"
)

const (
	// unknownFor is how long to remember that an id is unknown or its schema invalid. That spares the registry a
	// request for each bad message. It is short because the schema may be imported later.
	unknownFor = 10 * time.Second
	// maxCached bounds each cache of schemas. A cache that is full is emptied.
	maxCached = 10_000
)

// format is the decode.Format of messages with a schema.
type format struct {
	source
	// framed is true of the Confluent wire format.
	framed bool
	// oneSchema is true if every message has the same schema, whatever its id, as with schema_file.
	oneSchema bool

	fetches singleflight.Group
	mu      sync.Mutex
	cache   map[schemaKey]fetched
}

// schemaKey says which schema a message has. An id is not enough, since each context of a registry has ids of its own,
// and the topic decides the context.
type schemaKey struct {
	topic string
	id    registry.ID
}

// fetched is a cache entry: either a schema, which is valid for ever, or a *row.Dead, which is valid until
// expires.
type fetched struct {
	schema  *schema
	dead    error
	expires time.Time
}

func (f *format) NewResolver() decode.Resolver {
	return &resolver{format: f, readers: map[schemaKey]*reader{}, jsonKeys: connect.NewResolver()}
}

func (f *format) schema(ctx context.Context, key schemaKey) (*schema, error) {
	f.mu.Lock()
	known := f.cache[key]
	f.mu.Unlock()
	if known.schema != nil || time.Now().Before(known.expires) {
		return known.schema, known.dead
	}
	found, err, _ := f.fetches.Do(key.topic+"/"+key.id.String(), func() (any, error) {
		s, err := f.fetch(ctx, key)
		if _, dead := errors.AsType[*row.Dead](err); err == nil || dead {
			f.mu.Lock()
			defer f.mu.Unlock()
			if f.cache == nil || len(f.cache) >= maxCached {
				f.cache = map[schemaKey]fetched{}
			}
			f.cache[key] = fetched{s, err, time.Now().Add(unknownFor)}
		}
		return s, err
	})
	s, _ := found.(*schema)
	return s, err
}

// resolver caches one goroutine's decoders.
type resolver struct {
	format  *format
	readers map[schemaKey]*reader
	lastKey schemaKey
	last    *reader
	indexes []int
	// lastAvro is set if the last message was Avro after the usual prefix. Nearly always, the next starts the same.
	lastAvro    *avro.Reader
	prefix      [5]byte
	prefixTopic string
	// jsonKeys reads the keys that are not in the format of their values.
	jsonKeys *connect.Resolver
}

// reader decodes the messages of one schema. Exactly one of its fields is set.
type reader struct {
	avro     *avro.Reader
	protobuf *protobuf.Reader
	json     *titledJSON
}

// titledJSON decodes messages that have a JSON Schema. They are read as plain JSON, and named by the schema's
// title.
type titledJSON struct {
	decode.JSON
	title string
}

func (j *titledJSON) Name() string { return j.title }

// Decode treats an empty body after the schema id as a truncated message. It must not be skipped as blank.
func (j *titledJSON) Decode(b *row.Builder, body []byte) error {
	err := j.JSON.Decode(b, body)
	if errors.Is(err, decode.ErrBlank) {
		return typed.Undecodable("the message has a schema id and no body")
	}
	return err
}

// isLikeLastAvro reports whether a message has the topic and the schema id of the last, and that was Avro.
func (r *resolver) isLikeLastAvro(topic string, value, header []byte) bool {
	return len(header) == 0 && len(value) >= len(r.prefix) && r.lastAvro != nil && [5]byte(value) == r.prefix &&
		topic == r.prefixTopic
}

func (r *resolver) Resolve(
	ctx context.Context, topic string, value, header []byte,
) (d decode.Decoder, body []byte, err error) {
	if r.isLikeLastAvro(topic, value, header) {
		return r.lastAvro.Resolve(value[len(r.prefix):])
	}
	r.lastAvro = nil
	var id registry.ID
	// The schema id is in the header if there is one. Otherwise it is a prefix of the value, before the body.
	inHeader, rest := r.format.framed && len(header) > 0, value
	if inHeader {
		rest = header
	}
	if r.format.framed {
		if id, rest, err = registry.Split(rest); err != nil {
			return nil, nil, err
		}
	}
	reader, err := r.reader(ctx, schemaKey{topic, id})
	if err == nil && reader.protobuf != nil {
		if inHeader && len(rest) == 0 {
			rest = firstMessage
		}
		r.indexes, rest, err = registry.SplitIndexes(r.indexes[:0], rest)
	}
	body = rest
	if inHeader {
		body = value
	}
	switch {
	case err != nil:
		return nil, nil, err
	case reader.avro != nil:
		if !inHeader && len(value)-len(body) == len(r.prefix) {
			r.lastAvro, r.prefix, r.prefixTopic = reader.avro, [5]byte(value), topic
		}
		return reader.avro.Resolve(body)
	case reader.protobuf != nil:
		d, err = reader.protobuf.Decoder(r.indexes)
		return d, body, err
	default:
		return reader.json, body, nil
	}
}

// ResolveKey implements decode.KeyResolver. Keys have a converter of their own, so they may be JSON or text
// whatever the values are.
func (r *resolver) ResolveKey(ctx context.Context, topic string, key, header []byte) (decode.Splitter, []byte, error) {
	if r.isLikeLastAvro(topic, key, header) && !r.format.oneSchema {
		if d, record, err := r.lastAvro.Resolve(key[len(r.prefix):]); err == nil {
			return d.(decode.Splitter), record, nil
		}
	}
	_, body, notFramed := registry.Split(key)
	if len(header) > 0 {
		body, notFramed = key, nil
	}
	switch {
	case !r.format.framed && !json.Valid(key):
		return nil, key, nil
	case !r.format.framed || notFramed != nil:
		return r.jsonKeys.ResolveKey(ctx, topic, key, nil)
	case r.format.oneSchema: // which is that of the values
		return nil, body, nil
	}
	d, record, err := r.Resolve(ctx, topic, key, header)
	if dead, ok := errors.AsType[*row.Dead](err); ok && dead.Cause == row.NotObject {
		return nil, r.last.avro.JSON(body), nil
	}
	if _, isJSON := d.(*titledJSON); isJSON {
		return r.jsonKeys.ResolveKey(ctx, topic, record, nil)
	}
	splitter, _ := d.(decode.Splitter)
	return splitter, record, err
}

// firstMessage is Confluent's short encoding of the message indexes that select a file's first message type.
var firstMessage = []byte{0}

func (r *resolver) reader(ctx context.Context, key schemaKey) (*reader, error) {
	if r.format.oneSchema {
		key = schemaKey{}
	}
	if r.last != nil && key == r.lastKey {
		return r.last, nil
	}
	found := r.readers[key]
	if found == nil {
		s, err := r.format.schema(ctx, key)
		if err != nil {
			return nil, err
		}
		if len(r.readers) >= maxCached {
			clear(r.readers)
		}
		found = s.newReader()
		r.readers[key] = found
	}
	r.lastKey, r.last = key, found
	return found, nil
}

func (s *schema) newReader() *reader {
	switch {
	case s.avro != nil:
		return &reader{avro: s.avro.NewReader()}
	case s.protobuf != nil:
		return &reader{protobuf: s.protobuf.NewReader()}
	default:
		return &reader{json: &titledJSON{title: s.title}}
	}
}
