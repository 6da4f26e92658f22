package decodetest

import (
	"bytes"
	"compress/bzip2"
	"compress/flate"
	"encoding/binary"
	"io"
	"io/fs"
	"math/rand/v2"
	"os"
	"path"
	"strings"
	"testing"

	"github.com/klauspost/compress/snappy"
	"github.com/klauspost/compress/zstd"

	"github.com/bqferry/bqferry/internal/testenv"
)

// Sample is a public schema with records of it.
type Sample struct {
	Name string
	*Avro
	Records [][]byte
}

// Samples returns the records of each public data file, and random ones for each public schema.
// It leaves out the one file in xz, whose records are those of its siblings.
func Samples(t testing.TB) (samples []Sample) {
	t.Helper()
	files := os.DirFS(testenv.Shared(t, "files"))
	for _, folder := range []string{"avro", "arrow-testing-avro", "cloudevents-spec"} {
		check(t, fs.WalkDir(files, folder, func(name string, _ fs.DirEntry, err error) error {
			ext := path.Ext(name)
			if err != nil || ext != ".avro" && ext != ".avsc" || strings.HasSuffix(name, ".xz.avro") {
				return err
			}
			data, err := fs.ReadFile(files, name)
			check(t, err)
			sample := Sample{Name: name}
			if ext == ".avro" {
				sample.readContainer(t, data)
			} else {
				sample.Avro = NewAvro(t, string(data))
				for r := rand.New(rand.NewPCG(1, 2)); len(sample.Records) < 30; {
					sample.Records = append(sample.Records, sample.Random(t, r))
				}
			}
			samples = append(samples, sample)
			return nil
		}))
	}
	return samples
}

// readContainer takes each record's own bytes out of an object container file.
func (s *Sample) readContainer(t testing.TB, data []byte) {
	const syncSize = 16
	header, data, err := NewAvro(t, `{"type":"map","values":"string"}`).codec.NativeFromBinary(data[len("Obj\x01"):])
	check(t, err)
	meta := header.(map[string]any)
	s.Avro = NewAvro(t, meta["avro.schema"].(string))
	codec, _ := meta["avro.codec"].(string)
	for data = data[syncSize:]; len(data) > 0; data = data[syncSize:] {
		count, n := binary.Varint(data)
		size, m := binary.Varint(data[n:])
		block, err := decompress(codec, data[n+m:][:size])
		check(t, err)
		for range count {
			_, rest, err := s.codec.NativeFromBinary(block)
			check(t, err)
			s.Records, block = append(s.Records, block[:len(block)-len(rest)]), rest
		}
		data = data[n+m+int(size):]
	}
}

func decompress(codec string, block []byte) ([]byte, error) {
	switch codec {
	case "deflate":
		return io.ReadAll(flate.NewReader(bytes.NewReader(block)))
	case "bzip2":
		return io.ReadAll(bzip2.NewReader(bytes.NewReader(block)))
	case "snappy":
		return snappy.Decode(nil, block[:len(block)-4]) // a checksum follows
	case "zstandard":
		decoder, err := zstd.NewReader(nil)
		if err != nil {
			return nil, err
		}
		defer decoder.Close()
		return decoder.DecodeAll(block, nil)
	default:
		return block, nil
	}
}
