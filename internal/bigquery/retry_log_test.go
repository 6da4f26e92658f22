package bigquery

import (
	"context"
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// A transfer's answer may echo its secret, which is hidden only in the error that the transfer returns.
func TestARetriedRequestDoesNotLogItsAnswer(t *testing.T) {
	var log strings.Builder
	defer slog.SetDefault(slog.Default())
	slog.SetDefault(slog.New(slog.NewTextHandler(&log, nil)))
	synctest.Test(t, func(t *testing.T) {
		_, err := retry(t.Context(), updateTransfers, func(context.Context) (any, error) {
			return nil, status.Error(codes.Unavailable, "could not store the key s3cret")
		})
		if err == nil || !strings.Contains(err.Error(), "s3cret") {
			t.Errorf("got %v", err)
		}
	})
	if strings.Contains(log.String(), "s3cret") {
		t.Error(log.String())
	}
}
