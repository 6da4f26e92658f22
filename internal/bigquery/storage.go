package bigquery

import (
	"context"
	"errors"
	"fmt"
	"path"
	"strings"
	"time"

	storage "cloud.google.com/go/bigquery/storage/apiv1"
	"cloud.google.com/go/bigquery/storage/apiv1/storagepb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/bqferry/bqferry/internal/warehouse"
)

// link is one HTTP/2 connection to the Storage Write API.
type link struct {
	client *storage.BigQueryWriteClient
	users  int
}

// usersPerLink stays under the 100 calls that Google lets one connection carry. Past those, a call
// waits for another to end, which an append stream never does.
const usersPerLink = 80

// lease returns a client that has room for one more call, and the function that gives the room back.
func (w *Warehouse) lease() (*storage.BigQueryWriteClient, func(), error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	var l *link
	for _, candidate := range w.links {
		if l == nil && candidate.users < usersPerLink {
			l = candidate
		}
	}
	if l == nil {
		client, err := w.dial()
		if err != nil {
			return nil, nil, err
		}
		l = &link{client: client}
		w.links = append(w.links, l)
	}
	l.users++
	return l.client, func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		l.users--
	}, nil
}

func (w *Warehouse) dial() (*storage.BigQueryWriteClient, error) {
	options, err := w.grpcOptions(storageEndpoint)
	if err != nil {
		return nil, err
	}
	client, err := storage.NewBigQueryWriteClient(context.Background(), options...)
	if err != nil {
		return nil, noCredentials(err)
	}
	return client, nil
}

func resource(n warehouse.Name) string {
	return fmt.Sprintf("projects/%s/datasets/%s/tables/%s", n.Project, n.Dataset, n.Table)
}

const (
	defaultStream = "_default"
	// A project may create streamsPerHour. A burst is enough for that many partitions to start at once.
	streamsPerHour, streamBurst = 10_000, 2_500
)

// NewStream implements warehouse.Warehouse.
func (w *Warehouse) NewStream(ctx context.Context, table string, mode warehouse.StreamMode) (warehouse.Stream, error) {
	n, err := w.name(table)
	if err != nil {
		return nil, err
	}
	s := &stream{w: w, table: n, id: defaultStream}
	if mode == warehouse.Immediate {
		_, err = w.get(ctx, n)
	} else if err = w.newStreams.Wait(ctx); err == nil {
		// A repeat after a lost answer leaves an empty stream behind, which expires.
		err = w.unary(ctx, n, func(ctx context.Context, client *storage.BigQueryWriteClient) error {
			made, err := client.CreateWriteStream(ctx, &storagepb.CreateWriteStreamRequest{
				Parent: resource(n), WriteStream: &storagepb.WriteStream{Type: storagepb.WriteStream_BUFFERED},
			}, noRetry)
			s.id = path.Base(made.GetName())
			return err
		})
	}
	if err != nil {
		return nil, fmt.Errorf("open a stream to %s: %w", table, err)
	}
	return s, nil
}

// Flush implements warehouse.Warehouse.
func (w *Warehouse) Flush(ctx context.Context, table, stream string, rows int64) error {
	n, err := w.name(table)
	if err != nil || rows == 0 {
		return err
	}
	err = w.unary(ctx, n, func(ctx context.Context, client *storage.BigQueryWriteClient) error {
		_, err := client.FlushRows(ctx, &storagepb.FlushRowsRequest{
			WriteStream: resource(n) + "/streams/" + stream, Offset: wrapperspb.Int64(rows - 1), // inclusive
		}, noRetry)
		if status.Code(err) == codes.AlreadyExists {
			return nil
		}
		return err
	})
	if err != nil {
		return fmt.Errorf("flush to %s: %w", table, err)
	}
	return nil
}

// unary makes a call that is safe to repeat.
func (w *Warehouse) unary(ctx context.Context, n warehouse.Name, request func(context.Context, *storage.BigQueryWriteClient) error) error {
	client, release, err := w.lease()
	if err != nil {
		return err
	}
	defer release()
	judge := judge{w: w, table: n}
	_, err = persist(ctx, func(ctx context.Context) (any, error) { return nil, request(ctx, client) },
		func(err error) (time.Duration, error) {
			again, err := judge.failure(ctx, status.Convert(err))
			switch {
			case !again:
				return 0, err
			case errors.Is(err, warehouse.ErrThrottled):
				return throttlePatience, err
			}
			return outagePatience, err
		})
	return err
}

// judge reads the failures of one Storage Write call and its repeats.
type judge struct {
	w     *Warehouse
	table warehouse.Name
	// doubted is when the service first denied the call, or knew nothing of its stream.
	doubted time.Time
}

// doubtPatience is how long a table that exists may look missing, as it can just after its creation.
const doubtPatience = 8 * time.Second

// wording returns a status's message without the table's name, whose words would be taken for the service's.
func (j *judge) wording(s *status.Status) string {
	n := j.table
	return strings.NewReplacer("datasets/"+n.Dataset+"/tables/"+n.Table, "", n.Dataset+"."+n.Table, "", n.Project, "").Replace(s.Message())
}

// failure turns a status into the port's error, and says whether the call is worth repeating.
func (j *judge) failure(ctx context.Context, s *status.Status) (again bool, _ error) {
	err := errors.New(s.Message())
	switch code := storageCode(s); {
	case code == storagepb.StorageError_KMS_SERVICE_ERROR:
		return true, err
	case code == storagepb.StorageError_KMS_PERMISSION_DENIED:
		return false, warehouse.Refusef("%w (BigQuery's service account needs roles/cloudkms.cryptoKeyEncrypterDecrypter)", err)
	case revokedLogin.MatchString(j.wording(s)):
		return false, badLogin(err)
	case strings.Contains(s.Message(), noToken):
		return true, err
	}
	switch s.Code() {
	case codes.PermissionDenied, codes.NotFound, codes.Unauthenticated:
		return j.doubt(ctx, s, err)
	case codes.ResourceExhausted:
		return true, warehouse.Mark(err, warehouse.ErrThrottled)
	case codes.InvalidArgument, codes.OutOfRange, codes.Unimplemented:
		return false, warehouse.Mark(err, warehouse.ErrRefused)
	case codes.AlreadyExists:
		return false, err
	}
	return true, fmt.Errorf("BigQuery's Storage Write API: %s: %w", s.Code(), err)
}

// doubt settles an answer that can mean a missing permission, a missing table or a new one.
func (j *judge) doubt(ctx context.Context, s *status.Status, cause error) (again bool, _ error) {
	t, err := j.w.get(ctx, j.table)
	switch {
	case errors.Is(err, warehouse.ErrNotFound):
		return false, err
	case err != nil && !errors.Is(err, warehouse.ErrRefused):
		return true, err
	case s.Code() == codes.NotFound && storageCode(s) == storagepb.StorageError_STREAM_NOT_FOUND:
		return false, warehouse.Mark(cause, warehouse.ErrStreamGone)
	}
	if j.doubted.IsZero() {
		j.doubted = time.Now()
	}
	patience := time.Second
	if t != nil && time.Since(time.UnixMilli(t.CreationTime)) < time.Hour {
		patience = doubtPatience
	}
	switch {
	case time.Since(j.doubted) < patience:
		return true, cause
	case s.Code() == codes.NotFound:
		return false, warehouse.Mark(cause, warehouse.ErrStreamGone)
	case s.Code() == codes.Unauthenticated:
		return false, badLogin(cause)
	}
	return false, denied(cause, updateData)
}

func storageCode(s *status.Status) storagepb.StorageError_StorageErrorCode {
	for _, detail := range s.Details() {
		if e, ok := detail.(*storagepb.StorageError); ok {
			return e.GetCode()
		}
	}
	return storagepb.StorageError_STORAGE_ERROR_CODE_UNSPECIFIED
}
