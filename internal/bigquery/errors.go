package bigquery

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/cenkalti/backoff/v5"
	bq "google.golang.org/api/bigquery/v2"
	"google.golang.org/api/googleapi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/bqferry/bqferry/internal/warehouse"
)

// Errors that steer this package's own retries, and mean nothing to its callers.
var (
	errExists = errors.New("it exists")
	errStale  = errors.New("it changed meanwhile")
	errDenied = errors.New("denied")
	// errCondition is a stale ETag, or an organisation policy that forbids the request.
	errCondition = errors.New("a condition does not hold")
)

const (
	// outageTimeout is how long a call is retried before its caller hears of the outage.
	outageTimeout = 20 * time.Second
	// throttleTimeout is how long a rate-limited call is retried. It spans many of the 10-second windows in which
	// BigQuery counts a table's updates.
	throttleTimeout = 2 * time.Minute
	callTimeout     = time.Minute
	logEvery        = 30 * time.Second
)

func newBackoff() *backoff.ExponentialBackOff {
	b := backoff.NewExponentialBackOff()
	b.InitialInterval, b.Multiplier, b.MaxInterval = 50*time.Millisecond, 2, 4*time.Second
	return b
}

// warnOfWait logs why a request is being retried, once that has taken a few seconds and then every logEvery.
// It is only for requests that hold no secret, since an answer may echo its request.
func warnOfWait(ctx context.Context, message string, fields ...any) backoff.RetryOption {
	start := time.Now()
	nextLog := start.Add(logEvery / 10)
	return backoff.WithNotify(func(err error, _ time.Duration) {
		if now := time.Now(); now.After(nextLog) {
			nextLog = now.Add(logEvery)
			slog.WarnContext(ctx, message, append(fields, "waited", now.Sub(start).Round(time.Second), "cause", err)...)
		}
	})
}

// call makes an idempotent REST request, and retries it through a short outage or a rate limit.
// permission is the IAM permission that the request needs, which the error names if the request is denied.
func call[T any](
	ctx context.Context, w *Warehouse, permission string, request func(context.Context, *bq.Service) (T, error),
) (T, error) {
	service, err := w.rest()
	if err != nil {
		var none T
		return none, err
	}
	return retry(ctx, permission, func(ctx context.Context) (T, error) { return request(ctx, service) })
}

// retry makes an idempotent request with any of Google's clients, and retries it through a short outage or
// a rate limit.
func retry[T any](ctx context.Context, permission string, request func(context.Context) (T, error)) (T, error) {
	return retryWith(ctx, request, func(err error) (time.Duration, error) { return classify(err, permission) })
}

// retryWith retries a request with backoff. For each failure, classify gives the error to return and a timeout for
// the retries. The timeout counts from the first failure rather than the first attempt, so that a request
// which hangs for all of callTimeout is retried too.
func retryWith[T any](
	ctx context.Context, request func(context.Context) (T, error), classify func(error) (time.Duration, error),
	options ...backoff.RetryOption,
) (T, error) {
	var failing time.Time
	return backoff.Retry(ctx, func() (T, error) {
		ctx, cancel := context.WithTimeout(ctx, callTimeout)
		defer cancel()
		answer, err := request(ctx)
		if err == nil {
			return answer, nil
		}
		failing = cmp.Or(failing, time.Now())
		timeout, err := classify(err)
		if time.Since(failing) >= timeout {
			err = backoff.Permanent(err)
		}
		return answer, err
	}, append(options, backoff.WithBackOff(newBackoff()), backoff.WithMaxElapsedTime(0))...)
}

// revokedLogin matches OAuth's answers to credentials that will never work. Any other failure to
// get a token may be an outage.
var revokedLogin = regexp.MustCompile(
	`\b(invalid_grant|invalid_client|unauthorized_client|deleted_client|invalid_rapt)\b`)

func badLogin(err error) error {
	return warehouse.Refusef("the Google credentials are not accepted; log in again or replace the key: %w", err)
}

// noToken is in a gRPC error when the request was never sent, for want of a token.
const noToken = "per-RPC creds failed"

var httpCodes = map[codes.Code]int{
	codes.InvalidArgument:    http.StatusBadRequest,
	codes.FailedPrecondition: http.StatusBadRequest,
	codes.Unimplemented:      http.StatusBadRequest,
	codes.Unauthenticated:    http.StatusUnauthorized,
	codes.PermissionDenied:   http.StatusForbidden,
	codes.NotFound:           http.StatusNotFound,
	codes.ResourceExhausted:  http.StatusTooManyRequests,
}

// classify turns an API's error into the port's, and says for how long the request is worth retrying.
func classify(err error, permission string) (time.Duration, error) {
	answer, ok := errors.AsType[*googleapi.Error](err)
	if s, isStatus := status.FromError(err); !ok && isStatus && !strings.Contains(s.Message(), noToken) {
		code := cmp.Or(httpCodes[s.Code()], http.StatusServiceUnavailable)
		answer, ok = &googleapi.Error{Code: code, Message: s.Message()}, true
	}
	if !ok {
		cause := err
		if request, ok := errors.AsType[*url.Error](err); ok { // the URL has the table's name, which could match below
			cause = request.Err
		}
		if revokedLogin.MatchString(cause.Error()) {
			return 0, badLogin(err)
		}
		return outageTimeout, fmt.Errorf("cannot reach BigQuery: %w", err)
	}
	// Only the message is kept: a proxy's answer has a page for a body, and a transfer's may echo its request.
	err = fmt.Errorf("BigQuery answered %d %s", answer.Code, http.StatusText(answer.Code))
	if answer.Message != "" {
		err = errors.New(answer.Message)
	}
	var reason string
	if len(answer.Errors) > 0 {
		reason = answer.Errors[0].Reason
	}
	switch code := answer.Code; {
	case reason == overCapReason: // whatever the status, which Google does not document
		return 0, tooCostly(err)
	case reason == "responseTooLarge":
		return 0, warehouse.Mark(err, warehouse.ErrRefused, warehouse.ErrTooLarge)
	case reason == "quotaExceeded":
		return 0, warehouse.Mark(err, warehouse.ErrThrottled)
	case isThrottle(reason) || code == http.StatusTooManyRequests:
		return throttleTimeout, warehouse.Mark(err, warehouse.ErrThrottled)
	case code >= 500 || code == http.StatusRequestTimeout || isServerFault(reason):
		return outageTimeout, err
	case code == http.StatusNotFound && answer.Message == "":
		return 0, warehouse.Refusef("%w; is the endpoint right?", err)
	case code == http.StatusNotFound:
		return 0, warehouse.Mark(err, warehouse.ErrNotFound)
	case code == http.StatusConflict:
		return 0, warehouse.Mark(err, errExists)
	case code == http.StatusPreconditionFailed:
		return 0, warehouse.Mark(err, warehouse.ErrRefused, errCondition)
	case code == http.StatusUnauthorized:
		return 0, badLogin(err)
	case code == http.StatusForbidden && (reason == "accessDenied" || reason == ""):
		return 0, denied(err, permission)
	}
	return 0, warehouse.Mark(err, warehouse.ErrRefused)
}

func denied(err error, permission string) error {
	if !strings.Contains(err.Error(), permission) {
		err = fmt.Errorf("%w (this needs the permission %s)", err, permission)
	}
	return warehouse.Mark(err, warehouse.ErrRefused, errDenied)
}

func isThrottle(reason string) bool {
	reasons := []string{"quotaExceeded", "rateLimitExceeded", "jobRateLimitExceeded", "userRateLimitExceeded"}
	return slices.Contains(reasons, reason)
}

func isServerFault(reason string) bool {
	return slices.Contains([]string{"backendError", "internalError", "jobBackendError", "jobInternalError"}, reason)
}
