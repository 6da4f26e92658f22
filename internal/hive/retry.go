package hive

import (
	"context"
	"errors"
	"time"

	"github.com/cenkalti/backoff/v5"

	"github.com/bqferry/bqferry/internal/warehouse"
)

const (
	// throttlePatience is for how long a run waits out a quota. A daily one outlasts it.
	throttlePatience = 10 * time.Minute
	maxJobFailures   = 3
)

// persist repeats what failed by a quota or by the warehouse's own fault. Once a quota has outlasted
// one unit's patience, the run's other units do not wait for it.
func persist[T any](ctx context.Context, r *run, do func() (T, error)) (T, error) {
	pauses := backoff.NewExponentialBackOff()
	pauses.InitialInterval, pauses.MaxInterval = 100*time.Millisecond, 30*time.Second
	failures, nextLog := 0, time.Now().Add(5*time.Second)
	result, err := backoff.Retry(ctx, func() (T, error) {
		result, err := do()
		switch {
		case err == nil || errors.Is(err, warehouse.ErrThrottled) && r.overQuota.Load() == nil:
			return result, err
		case errors.Is(err, warehouse.ErrThrottled):
		case errors.Is(err, warehouse.ErrJobFailed) && !errors.Is(err, warehouse.ErrBadData) && !errors.Is(err, warehouse.ErrRefused):
			if failures++; failures < maxJobFailures {
				return result, err
			}
		}
		return result, backoff.Permanent(err)
	}, backoff.WithBackOff(pauses), backoff.WithMaxElapsedTime(r.patience), backoff.WithNotify(func(err error, _ time.Duration) {
		if time.Now().After(nextLog) {
			nextLog = time.Now().Add(time.Minute)
			r.log.Warn("waiting to try a job again", "cause", err)
		}
	}))
	if errors.Is(err, warehouse.ErrThrottled) {
		r.overQuota.CompareAndSwap(nil, &err)
	}
	return result, err
}
