package lake

import (
	"cmp"
	"context"
	"math"
	"slices"
	"strings"

	"github.com/bqferry/bqferry/internal/bucket"
	"github.com/bqferry/bqferry/internal/pipeline"
)

// sweep looks for changes in pages of a plain listing, which may each cover many days: in the late
// window, and then in all history. lateDays end in a slash, and are in order.
func (r *run) sweep(ctx context.Context, c *cursor, b *bucket.Bucket, side string, lateDays []string) (err error) {
	late, all, pages := side+"late", side+"all", latePagesPerTick
	if r.req.Trigger == pipeline.Command {
		c.Sweeps[late], pages = "", math.MaxInt
		if b.Scheme == bucket.Folder { // listing it costs nothing
			_, err := r.scan(ctx, c, b, side, "", math.MaxInt)
			return err
		}
	}
	for ; pages > 0; pages-- {
		next, _ := slices.BinarySearch(lateDays, c.Sweeps[late])
		if next == len(lateDays) {
			c.Sweeps[late] = ""
			break
		}
		from := strings.TrimPrefix(lateDays[next], "/")
		if c.Sweeps[late], err = r.scan(ctx, c, b, side, from, bucket.PageSize); err != nil {
			return err
		}
		if c.Sweeps[late] == "" {
			break
		}
	}
	c.Sweeps[all], err = r.scan(ctx, c, b, side, c.Sweeps[all], bucket.PageSize)
	return err
}

// scan compares the days' folders after a key with c.Seen, and owes those that differ. It stops once
// it has listed budget objects and finished a folder, and returns where to go on; at the end that is "".
func (r *run) scan(ctx context.Context, c *cursor, b *bucket.Bucket, side, after string, budget int) (next string, err error) {
	var dayFolder, last string // of the day in hand, and its last key
	var sum checksum
	finish := func() {
		if sum != (checksum{}) && c.Seen[side+dayFolder] != sum.String() {
			r.owe(c, dayFolder)
		}
		next, last, sum = cmp.Or(last, next), "", checksum{}
	}
	stopped, places := false, placer{layout: r.layout}
	err = b.Scan(ctx, "", after, func(o bucket.Object) bool {
		at := places.of(o.Key)
		if !at.dated || at.dayFolder != dayFolder {
			finish()
		}
		if dayFolder = at.dayFolder; !at.dated {
			if next = o.Key; r.loads(o) {
				r.owe(c, folderOf(o.Key))
			}
		} else if last = o.Key; r.loads(o) {
			sum.add(o.Key, o.Version)
		}
		budget--
		stopped = budget <= 0 && next != ""
		return !stopped
	})
	if err != nil || stopped {
		return next, err
	}
	finish()
	return "", nil
}
