package stream

import (
	"context"

	"golang.org/x/sync/errgroup"

	"github.com/bqferry/bqferry/internal/guard"
)

// parallel calls do for each item, at most limit at a time, and stops at the first error.
func parallel[T any](ctx context.Context, limit int, items []T, do func(context.Context, T) error) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(limit)
	for _, item := range items {
		group.Go(guard.Func(func() error {
			if ctx.Err() != nil {
				return context.Cause(ctx)
			}
			return do(ctx, item)
		}))
	}
	return group.Wait()
}
