package lake

import (
	"bytes"
	"context"
	"errors"
	"slices"
	"sync/atomic"

	"golang.org/x/sync/semaphore"

	"github.com/bqferry/bqferry/internal/bucket"
	"github.com/bqferry/bqferry/internal/decode"
	"github.com/bqferry/bqferry/internal/row"
	"github.com/bqferry/bqferry/internal/target"
)

var errEnough = errors.New("the sample is full")

// sampler gathers the records that a new table is typed from.
type sampler struct {
	shape         *row.Shape
	unreadable    atomic.Int32
	records, size int
	decoder       decode.JSON
	builder       row.Builder
	scratch       row.Batch
}

// sample adds the tasks' first records to shape, and reports whether there were any.
func (r *run) sample(ctx context.Context, tasks []*task, shape *row.Shape) (bool, error) {
	s := &sampler{shape: shape, scratch: row.Batch{Schema: row.NewSchema(nil, row.Rules{})}}
	quiet := *r // what goes wrong is met again by the sync, and reported then
	quiet.report = r.report.quiet()
	// The first day is mostly enough, so only where days are small are several taken at once.
	for days := 1; len(tasks) > 0 && !s.done(); days = min(2*days, parallelUnits) {
		var listers []*lister
		for ; len(tasks) > 0 && len(listers) < days; tasks = tasks[1:] {
			listers = append(listers, quiet.newUnit(tasks[0]).newLister())
		}
		for ; len(listers) > 0 && !s.done(); listers = slices.DeleteFunc(listers, (*lister).ended) {
			if err := s.readRound(ctx, listers); err != nil {
				return false, err
			}
		}
	}
	return s.records > 0, nil
}

func (s *sampler) readRound(ctx context.Context, listers []*lister) error {
	listed := make([][]*file, len(listers))
	err := bucket.Each(ctx, listers, func(ctx context.Context, l *lister) (err error) {
		listed[slices.Index(listers, l)], err = l.next(ctx)
		return err
	})
	if err != nil {
		return err
	}
	files := slices.Concat(listed...)
	for len(files) > 0 && !s.done() {
		n, size := 1, files[0].Size
		for ; n < min(len(files), bucket.Parallel) && size+files[n].Size < blockSize; n++ {
			size += files[n].Size
		}
		if err := s.read(ctx, files[:n]); err != nil {
			return err
		}
		files = files[n:]
	}
	return nil
}

func (s *sampler) done() bool { return s.full() || s.unreadable.Load() > maxUnreadable }

func (s *sampler) full() bool { return s.records >= target.SampleSize || s.size >= 2*maxHeld }

// read takes in one file, or several small ones, which are fetched at once and then taken in order.
func (s *sampler) read(ctx context.Context, files []*file) error {
	if len(files) == 1 {
		return s.readBlocks(ctx, files[0], s.add)
	}
	texts := make(map[string]*[]byte)
	for _, f := range files {
		texts[f.url] = new([]byte)
	}
	var size atomic.Int64
	err := bucket.Each(ctx, files, func(ctx context.Context, f *file) error {
		return s.readBlocks(ctx, f, func(text []byte) bool {
			*texts[f.url] = append(*texts[f.url], text...)
			return size.Add(int64(len(text))) < maxHeld
		})
	})
	for _, f := range files {
		s.add(*texts[f.url])
	}
	return err
}

// readBlocks calls each until it returns false. It passes over whatever is wrong with the file.
func (s *sampler) readBlocks(ctx context.Context, f *file, each func(text []byte) bool) error {
	l := load{file: f}
	l.read(ctx, splitter{semaphore.NewWeighted(1), func(b block) error {
		defer b.release()
		if !each(b.text) {
			return errEnough
		}
		return nil
	}}, func(int64) {})
	if l.err != nil && !errors.Is(l.err, errEnough) {
		s.unreadable.Add(1)
	}
	return ctx.Err()
}

// add reports whether there is room for more.
func (s *sampler) add(text []byte) bool {
	for line := range bytes.Lines(text) {
		if s.full() {
			break
		}
		if s.records == 0 { // only an object is a reason to make a table
			s.builder.Start(&s.scratch)
			err := s.decoder.Decode(&s.builder, line)
			if s.builder.Abort(); err != nil {
				continue
			}
		}
		if len(bytes.TrimSpace(line)) > 0 {
			s.decoder.Infer(s.shape, line)
			s.records, s.size = s.records+1, s.size+len(line)
		}
	}
	return !s.full()
}
