package lake

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"sync"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
	"golang.org/x/sync/semaphore"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/bqferry/bqferry/internal/row"
)

const (
	// blockSize is the piece of a file that one worker converts at a time.
	blockSize = 512 << 10
	// maxLine bounds a record in a file.
	maxLine = 64 << 20
	// hugeLine is the size past which lines are held one at a time.
	hugeLine = 4 << 20
	// maxZstdWindow is what the zstd command itself accepts by default.
	maxZstdWindow = 128 << 20
)

var errLineTooLong = &row.Dead{Cause: row.TooLarge, Detail: fmt.Sprintf("the line is longer than %d MiB", maxLine>>20)}

// block is whole lines of one file.
type block struct {
	text []byte
	// line is the number of the first, from 1.
	line int64
	// tooLong marks a block that stands for one line, which was passed over.
	tooLong bool
	// release frees the text.
	release func()
}

var (
	buffers = sync.Pool{New: func() any { return new([blockSize]byte) }}
	newline = []byte{'\n'}
)

// splitter cuts a file into blocks, whatever its compression and encoding.
type splitter struct {
	// huge admits one huge line at a time.
	huge *semaphore.Weighted
	// each takes over a block, and must release it.
	each func(block) error
}

// split reads a file to its end. A *row.Dead is the fault of the whole file.
func (s splitter) split(ctx context.Context, stored io.Reader) error {
	source := &watchedReader{Reader: stored}
	text, closeText, err := decompress(source)
	if err == nil {
		defer closeText()
		err = s.blocks(ctx, decodeUTF16(text))
	}
	if failure, ok := errors.AsType[readError](err); ok {
		if source.err != nil { // the store's fault, not the file's
			return source.err
		}
		return &row.Dead{Cause: row.Corrupt, Detail: "the compressed data is cut off or damaged (" + failure.Error() + ")"}
	}
	return err
}

type readError struct{ error }

type watchedReader struct {
	io.Reader
	err error
}

func (w *watchedReader) Read(p []byte) (int, error) {
	if w.err != nil { // a Peek forgets its error
		return 0, w.err
	}
	n, err := w.Reader.Read(p)
	if err != nil && err != io.EOF { // a wrapped EOF is a broken connection
		w.err = err
	}
	return n, err
}

// decompress goes by the first bytes, since names and headers are often wrong.
func decompress(stored io.Reader) (text *bufio.Reader, closeText func(), err error) {
	in := bufio.NewReaderSize(stored, 16)
	magic, _ := in.Peek(4)
	switch {
	case bytes.HasPrefix(magic, []byte{0x1f, 0x8b}):
		r, err := gzip.NewReader(bufio.NewReaderSize(in, 32<<10))
		if err != nil {
			return nil, nil, readError{err}
		}
		return bufio.NewReaderSize(&watchedReader{Reader: r}, 16), func() {}, nil
	case isZstd(magic):
		r, err := zstd.NewReader(in, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(maxZstdWindow))
		if err != nil {
			return nil, nil, err
		}
		return bufio.NewReaderSize(&watchedReader{Reader: r}, 16), r.Close, nil
	}
	return in, func() {}, nil
}

// isZstd knows a frame, and the skippable one that parallel compressors put first.
func isZstd(magic []byte) bool {
	return string(magic) == "\x28\xb5\x2f\xfd" || len(magic) == 4 && magic[0]&0xf0 == 0x50 && string(magic[1:]) == "\x2a\x4d\x18"
}

// decodeUTF16 leaves UTF-8 as it is, at no cost. The JSON decoder passes over its mark.
func decodeUTF16(text *bufio.Reader) io.Reader {
	if mark, _ := text.Peek(2); string(mark) == "\xff\xfe" || string(mark) == "\xfe\xff" {
		return transform.NewReader(text, unicode.BOMOverride(transform.Nop))
	}
	return text
}

func (s splitter) blocks(ctx context.Context, text io.Reader) error {
	var rest []byte // the start of a line, read with the block before
	for line, ended := int64(1), false; !ended || len(rest) > 0; {
		pooled := buffers.Get().(*[blockSize]byte)
		b := block{text: append(pooled[:0], rest...), line: line, release: func() { buffers.Put(pooled) }}
		var err error
		if b.text, ended, err = fill(text, b.text, blockSize, ended); err != nil {
			return err
		}
		end := bytes.LastIndexByte(b.text, '\n') + 1
		switch {
		case ended:
			end, rest = len(b.text), nil
		case end > 0:
			rest = append(rest[:0], b.text[end:]...)
		default:
			if rest, ended, err = s.longLine(ctx, text, &b); err != nil {
				return err
			}
			end = len(b.text)
		}
		b.text = b.text[:end]
		if line == 1 && !b.tooLong {
			if fault := wrongFormat(b.text, ended); fault != nil {
				b.release()
				return fault
			}
		}
		line += max(1, int64(bytes.Count(b.text, newline)))
		if err := s.each(b); err != nil {
			return err
		}
	}
	return nil
}

// longLine finishes a block that has no line's end yet, and returns what it read past that end.
func (s splitter) longLine(ctx context.Context, text io.Reader, b *block) (rest []byte, ended bool, err error) {
	admitted := false
	defer func() {
		if admitted && err != nil {
			s.huge.Release(1)
		}
	}()
	for {
		if len(b.text) == hugeLine && !admitted {
			if err := s.huge.Acquire(ctx, 1); err != nil {
				return nil, false, err
			}
			admitted, b.release = true, func() { s.huge.Release(1) }
			b.text = append(make([]byte, 0, maxLine+2*blockSize), b.text...) // only the pages used are resident
		}
		if len(b.text) > maxLine+1 {
			// Such a line can go on for hours, out of a few compressed bytes.
			if err := ctx.Err(); err != nil {
				return nil, false, err
			}
			b.text, b.tooLong = b.text[:0], true
		}
		start := len(b.text)
		if b.text, ended, err = fill(text, b.text, start+blockSize, false); err != nil {
			return nil, false, err
		}
		if i := bytes.IndexByte(b.text[start:], '\n'); i >= 0 {
			b.text, rest = b.text[:start+i+1], bytes.Clone(b.text[start+i+1:])
		} else if !ended {
			continue
		}
		if b.tooLong = b.tooLong || len(bytes.TrimRight(b.text, "\r\n")) > maxLine; b.tooLong {
			b.text = nil
		}
		return rest, ended, nil
	}
}

// fill reads until buf has size bytes or the text has ended.
func fill(text io.Reader, buf []byte, size int, ended bool) ([]byte, bool, error) {
	if cap(buf) < size {
		buf = append(make([]byte, 0, 2*size), buf...)
	}
	for len(buf) < size && !ended {
		n, err := text.Read(buf[len(buf):size])
		buf = buf[:len(buf)+n]
		if ended = err == io.EOF; err != nil && !ended {
			return nil, false, readError{err}
		}
	}
	return buf, ended, nil
}
