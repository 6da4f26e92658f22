package bigquery

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/url"
	"regexp"
	"slices"
	"sync"
	"time"

	"cloud.google.com/go/bigquery/storage/apiv1/storagepb"
	"github.com/cenkalti/backoff/v5"
	"github.com/googleapis/gax-go/v2"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/bqferry/bqferry/internal/row"
	"github.com/bqferry/bqferry/internal/warehouse"
)

const (
	// maxRequest is the size limit of an AppendRows request. Google documents two, and this is the older and lower.
	maxRequest = 10 << 20
	// An append is sent again if it has no answer after answerTimeout, plus a second for each slowestRate bytes of it.
	answerTimeout = 30 * time.Second
	slowestRate   = 128 << 10
)

// stream is a client of one write stream. It keeps no rows between appends, only its connection and descriptor.
type stream struct {
	table warehouse.Name
	id    string

	channels    *channelPool
	columnWaits *columnWaits
	getTable    tableGetter

	schema *row.Schema
	// descriptor is the encoded protobuf descriptor of the schema, which a connection's first request carries.
	descriptor []byte
	// columns is the number of the schema's columns, at every depth.
	columns int

	mu     sync.Mutex // Close may interrupt an Append
	conn   *connection
	closed bool
}

// connection is one AppendRows call. It is bound to the descriptor of its first request.
type connection struct {
	call    storagepb.BigQueryWrite_AppendRowsClient
	channel *channel
	end     func()
	// fresh is true until the first request is sent.
	fresh bool
}

func (s *stream) ID() string { return s.id }

func (s *stream) name() string { return resource(s.table) + "/streams/" + s.id }

func (s *stream) Append(ctx context.Context, at int64, b *row.Batch) error {
	if b.Len() == 0 {
		return nil
	}
	if err := s.setSchema(b.Schema); err != nil {
		return err
	}
	a := s.newAppend(at, b)
	if len(b.Buf) > warehouse.MaxAppendBytes || len(b.Buf)+len(s.descriptor)+len(a.request.stream)+64 > maxRequest {
		return warehouse.ErrTooLarge
	}
	if err := s.sendUnlessWaiting(ctx, func() error { return s.send(ctx, a) }); err != nil {
		return fmt.Errorf("append to %s: %w", s.table, err)
	}
	return nil
}

// send retries an append until it succeeds, or fails in a way that a retry will not change.
func (s *stream) send(ctx context.Context, a *appendCall) error {
	_, err := backoff.Retry(ctx, func() (any, error) { return nil, s.attempt(ctx, a) },
		backoff.WithBackOff(newBackoff()), backoff.WithMaxElapsedTime(0),
		warnOfWait(ctx, "waiting for BigQuery to take rows", "table", s.table.String()))
	return err
}

// setSchema prepares for rows of a schema. A connection is bound to its descriptor, so a new one disconnects.
func (s *stream) setSchema(schema *row.Schema) error {
	if schema == s.schema {
		return nil
	}
	descriptor, err := writerSchema(schema)
	if err != nil {
		return err
	}
	if !bytes.Equal(descriptor, s.descriptor) {
		s.disconnect()
	}
	s.schema, s.descriptor, s.columns = schema, descriptor, row.Count(schema.Columns)
	return nil
}

// appendCall is the state of one Append, over all its attempts.
type appendCall struct {
	request    *request
	classifier statusClassifier
	// maybeApplied is set once an attempt may have been applied without our hearing of it.
	maybeApplied bool
}

func (s *stream) newAppend(at int64, b *row.Batch) *appendCall {
	if s.id == defaultStream {
		at = -1 // the default stream takes no offsets
	}
	return &appendCall{
		request: newRequest(s.name(), at, b), classifier: statusClassifier{table: s.table, getTable: s.getTable},
	}
}

var (
	tooLarge      = regexp.MustCompile(`(?i)too large|larger than max|status code.*\b413\b`)
	extraFields   = regexp.MustCompile(`(?i)more fields than`)
	otherMismatch = regexp.MustCompile(`(?i)mismatch`)
)

// attempt sends an append once. An error that must not be retried is wrapped in backoff.Permanent.
func (s *stream) attempt(ctx context.Context, a *appendCall) error {
	response, err := s.exchange(ctx, a)
	if errors.Is(err, warehouse.ErrRefused) || errors.Is(err, errClosed) {
		return backoff.Permanent(err)
	}
	answer := status.FromProto(response.GetError())
	if err != nil {
		answer = status.Convert(err)
	}
	rowErrors := response.GetRowErrors()
	switch {
	case answer.Code() == codes.OK && len(rowErrors) == 0:
		return nil
	case answer.Code() == codes.AlreadyExists && a.maybeApplied:
		return nil // nobody else appends to this stream, so the rows at this offset are these
	case len(rowErrors) > 0:
		refused := &warehouse.RowErrors{}
		for _, e := range rowErrors {
			refused.Rows = append(refused.Rows, warehouse.RowError{Index: int(e.GetIndex()), Message: e.GetMessage()})
		}
		return s.nothingAppended(a, refused)
	}
	s.disconnect()
	message, invalid := withoutName(answer.Message(), s.table), answer.Code() == codes.InvalidArgument
	switch {
	case tooLarge.MatchString(message):
		return s.nothingAppended(a, warehouse.ErrTooLarge)
	case storageCode(answer) == storagepb.StorageError_SCHEMA_MISMATCH_EXTRA_FIELDS,
		invalid && extraFields.MatchString(message):
		return s.nothingAppended(a, &mismatch{errors.New(answer.Message()), extraFieldsTimeout})
	case invalid && otherMismatch.MatchString(message):
		return s.nothingAppended(a, &mismatch{errors.New(answer.Message()), mismatchTimeout})
	case hasEnded(answer), a.request.offset > 0 && mayHaveEnded(answer):
		// If the request itself is at fault, it fails again at offset 0 of the next stream, and that is final.
		return backoff.Permanent(warehouse.Mark(errors.New(answer.Message()), warehouse.ErrStreamGone))
	}
	retryable, failure := a.classifier.classify(ctx, answer)
	if !retryable {
		return backoff.Permanent(failure)
	}
	return failure
}

// nothingAppended returns a refusal that promises the caller that no row was appended. If an earlier attempt may have
// been applied, that promise could be false, so only the refusal's text is kept, and not its type.
func (s *stream) nothingAppended(a *appendCall, refusal error) error {
	if a.maybeApplied && s.id != defaultStream {
		refusal = fmt.Errorf("after a lost answer: %s", refusal.Error())
	}
	return backoff.Permanent(refusal)
}

// exchange sends the request and reads its answer, on a new connection if there is none.
func (s *stream) exchange(ctx context.Context, a *appendCall) (*storagepb.AppendRowsResponse, error) {
	ctx, cancel := context.WithTimeout(ctx, answerTimeout+time.Duration(len(a.request.batch.Buf)/slowestRate)*time.Second)
	defer cancel()
	conn, err := s.connect(ctx)
	if err != nil {
		return nil, err
	}
	defer context.AfterFunc(ctx, func() {
		if errors.Is(ctx.Err(), context.DeadlineExceeded) {
			s.channels.markUnhealthy(conn.channel)
		}
		conn.end()
	})()
	response, err := conn.send(a.request, s.descriptor)
	if err != nil || response.GetError() != nil {
		// gRPC may still be reading the buffer, which the caller is going to overwrite.
		a.request.batch.Buf = slices.Clone(a.request.batch.Buf)
	}
	if err != nil && errors.Is(ctx.Err(), context.DeadlineExceeded) { // gRPC knows only that the call was cancelled
		err = status.Error(codes.DeadlineExceeded, "no answer came")
	}
	switch status.Code(cmp.Or(err, status.ErrorProto(response.GetError()))) {
	case codes.OK, codes.InvalidArgument, codes.AlreadyExists, codes.PermissionDenied:
	case codes.ResourceExhausted:
		a.maybeApplied = a.maybeApplied || err != nil
	default:
		a.maybeApplied = true
	}
	return response, err
}

func (c *connection) send(r *request, descriptor []byte) (*storagepb.AppendRowsResponse, error) {
	r.descriptor = nil
	if c.fresh {
		r.descriptor, c.fresh = descriptor, false
	}
	// After io.EOF, Recv gives the reason.
	if err := c.call.SendMsg(r); err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	return c.call.Recv()
}

var errClosed = errors.New("the stream is closed")

// connect returns the stream's connection, which outlives ctx once it is open.
func (s *stream) connect(ctx context.Context) (*connection, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case s.closed:
		return nil, errClosed
	case s.conn != nil:
		return s.conn, nil
	}
	channel, err := s.channels.acquire()
	if err != nil {
		return nil, err
	}
	life, cancel := context.WithCancel(metadata.AppendToOutgoingContext(context.Background(),
		"x-goog-request-params", "write_stream="+url.QueryEscape(s.name())))
	conn := &connection{channel: channel, fresh: true, end: sync.OnceFunc(func() {
		cancel()
		s.channels.release(channel)
	})}
	defer context.AfterFunc(ctx, conn.end)()
	conn.call, err = channel.client.AppendRows(life, noRetry, gax.WithGRPCOptions(grpc.ForceCodecV2(codec{})))
	if err != nil {
		conn.end()
		return nil, err
	}
	s.conn = conn
	return conn, nil
}

func (s *stream) disconnect() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.conn != nil {
		s.conn.end()
		s.conn = nil
	}
}

func (s *stream) Close() error {
	s.mu.Lock()
	s.closed = true
	s.mu.Unlock()
	s.disconnect()
	return nil
}
