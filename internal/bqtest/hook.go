package bqtest

import (
	"context"
	"errors"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// Call describes one request, before the server acts on it.
type Call struct {
	// Method is the gRPC method ("CreateWriteStream", "AppendRows", "FlushRows", "StartManualTransferRuns", ...) or
	// the REST one ("tables.insert", "tables.patch", "jobs.insert", "jobs.get", "jobs.query", ...).
	// The hook also sees "jobs.run" just before a load or a copy does its work; an error there fails the job.
	Method string
	Table  string // without a partition decorator; empty if the call names none
	Stream string // the full name
	Job    string
	Offset int64 // of an append or a flush; -1 if an append gives none
	Rows   int   // of an append
}

// A Hook sees every call, with no lock held, and may block until ctx ends. Its result decides what happens:
//
//   - nil lets the call go on;
//   - ErrLoseAnswer and ErrWithholdAnswer apply the call, but the client never learns that;
//   - any other error fails the call unapplied. A gRPC status or a *googleapi.Error reaches the client as it is, and
//     all else as UNAVAILABLE or 503. For an append, UNAVAILABLE ends the connection; other codes come in the answer.
type Hook func(ctx context.Context, call Call) error

var (
	// ErrLoseAnswer applies the call and then cuts the connection.
	ErrLoseAnswer = errors.New("the answer was lost")
	// ErrWithholdAnswer applies the call and then stays silent until the client gives up.
	ErrWithholdAnswer = errors.New("the answer was withheld")
)

// A RowFilter returns why a streamed row is refused, or "" to accept it.
type RowFilter func(table string, row Row) string

// SetHook replaces the hook; nil removes it.
func (s *Server) SetHook(hook Hook) { s.hook.Store(&hook) }

// RejectRows makes appends answer with a row error for each row that filter refuses; nil removes the filter.
func (s *Server) RejectRows(filter RowFilter) { s.reject.Store(&filter) }

// SetLatency delays every later answer by d. Pipelined appends overlap their delays, as on a long link.
func (s *Server) SetLatency(d time.Duration) { s.latency.Store(int64(d)) }

func (s *Server) delay() time.Duration { return time.Duration(s.latency.Load()) }

// intercept runs apply as the hook allows. It returns ErrLoseAnswer if the client must get no answer.
func intercept[T any](ctx context.Context, s *Server, call Call, apply func() (T, error)) (T, error) {
	var verdict error
	if hook := s.hook.Load(); hook != nil && *hook != nil {
		verdict = (*hook)(ctx, call)
	}
	var none T
	switch {
	case verdict == nil:
		return apply()
	case errors.Is(verdict, ErrLoseAnswer):
		_, _ = apply()
		return none, ErrLoseAnswer
	case errors.Is(verdict, ErrWithholdAnswer):
		_, _ = apply()
		<-ctx.Done()
		return none, ErrLoseAnswer
	default:
		return none, verdict
	}
}

// unary serves one gRPC call, running apply with mu held.
func unary[T any](ctx context.Context, s *Server, call Call, apply func() (T, error)) (T, error) {
	answer, err := intercept(ctx, s, call, func() (T, error) {
		s.mu.Lock()
		defer s.mu.Unlock()
		return apply()
	})
	sleep(ctx, s.delay())
	return answer, asStatus(err).Err()
}

func asStatus(err error) *status.Status {
	if st, ok := status.FromError(err); ok {
		return st
	}
	return status.New(codes.Unavailable, err.Error())
}
