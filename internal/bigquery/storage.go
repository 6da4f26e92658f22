package bigquery

import (
	"context"
	"errors"
	"fmt"
	"path"
	"time"

	storage "cloud.google.com/go/bigquery/storage/apiv1"
	"cloud.google.com/go/bigquery/storage/apiv1/storagepb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/bqferry/bqferry/internal/warehouse"
)

func (w *Warehouse) dialStorage() (*storage.BigQueryWriteClient, error) {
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
	// BigQuery lets a project create 10,000 write streams an hour. The burst lets 2,500 Kafka partitions start at once.
	streamsPerHour, streamBurst = 10_000, 2_500
)

// stream returns a client of a write stream, which is not connected yet.
func (w *Warehouse) stream(table warehouse.Name, id string) *stream {
	return &stream{table: table, id: id, channels: &w.channels, columnWaits: &w.columnWaits, getTable: w.get}
}

// NewStream implements warehouse.Warehouse.
func (w *Warehouse) NewStream(ctx context.Context, table string, mode warehouse.StreamMode) (warehouse.Stream, error) {
	n, err := w.name(table)
	if err != nil {
		return nil, err
	}
	s := w.stream(n, defaultStream)
	if mode == warehouse.Immediate {
		_, err = w.get(ctx, n)
	} else if err = w.newStreams.Wait(ctx); err == nil {
		// A retry after a lost answer leaves an empty stream behind, which expires.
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
	var answer *status.Status
	err = w.unary(ctx, n, func(ctx context.Context, client *storage.BigQueryWriteClient) error {
		_, err := client.FlushRows(ctx, &storagepb.FlushRowsRequest{
			WriteStream: resource(n) + "/streams/" + stream, Offset: wrapperspb.Int64(rows - 1), // inclusive
		}, noRetry)
		answer = status.Convert(err)
		if answer.Code() == codes.AlreadyExists {
			return nil
		}
		return err
	})
	if err != nil && mayHaveEnded(answer) {
		err = warehouse.Mark(err, warehouse.ErrStreamGone)
	}
	if err != nil {
		return fmt.Errorf("flush to %s: %w", table, err)
	}
	return nil
}

// unary makes one idempotent call to the Storage Write API about a table, with retries.
func (w *Warehouse) unary(
	ctx context.Context, n warehouse.Name, request func(context.Context, *storage.BigQueryWriteClient) error,
) error {
	channel, err := w.channels.acquire()
	if err != nil {
		return err
	}
	defer w.channels.release(channel)
	classifier := statusClassifier{table: n, getTable: w.get}
	attempt := func(ctx context.Context) (any, error) { return nil, request(ctx, channel.client) }
	_, err = retryWith(ctx, attempt, func(err error) (time.Duration, error) {
		retryable, err := classifier.classify(ctx, status.Convert(err))
		switch {
		case !retryable:
			return 0, err
		case errors.Is(err, warehouse.ErrThrottled):
			return throttleTimeout, err
		case !classifier.ambiguousSince.IsZero(): // the classifier has a shorter timeout of its own for these
			return missingTimeout + outageTimeout, err
		}
		return outageTimeout, err
	}, warnOfWait(ctx, "waiting for BigQuery to answer"))
	return err
}
