package bigquery

import (
	"context"
	"crypto/rand"
	"os"
	"strings"
	"testing"

	"github.com/bqferry/bqferry/internal/bqtest"
	"github.com/bqferry/bqferry/internal/bucket"
	"github.com/bqferry/bqferry/internal/bucket/buckettest"
	"github.com/bqferry/bqferry/internal/warehouse"
	"github.com/bqferry/bqferry/internal/warehouse/warehousetest"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func open(t testing.TB, url string) *Warehouse {
	t.Helper()
	w, err := Open(t.Context(), url)
	must(t, err)
	t.Cleanup(func() { must(t, w.Close()) })
	return w
}

func harness(url string, stage *bucket.Bucket) warehousetest.Harness {
	h := warehousetest.Harness{Dataset: "bqferry_test", Open: func(t *testing.T) warehouse.Warehouse { return open(t, url) }}
	if stage != nil {
		h.Stage = func(t *testing.T, key string, data []byte) string {
			must(t, stage.WriteAll(t.Context(), key, data, bucket.WriteOptions{}))
			return stage.URL(key)
		}
	}
	return h
}

func TestConformance(t *testing.T) {
	t.Parallel()
	gcs := buckettest.GCS(t, "stage")
	srv := bqtest.Start(t, bqtest.Options{GCSEndpoint: gcs.Endpoint, Location: "asia-northeast3", NullDecorator: true})
	h := harness(srv.URL(), buckettest.Open(t, gcs.URL("stage")))
	h.Expire = func(t *testing.T, table, stream string) {
		must(t, srv.ExpireStream("projects/"+srv.Project()+"/datasets/"+strings.Replace(table, ".", "/tables/", 1)+"/streams/"+stream))
	}
	warehousetest.Run(t, h)
	facts(t, h)
}

// TestRealBigQuery runs the suite in the dataset bqferry_test of a real project, with the
// credentials at hand. Jobs are tested too if BQFERRY_TEST_BUCKET is a gs:// URL in the same location.
func TestRealBigQuery(t *testing.T) {
	url := os.Getenv("BQFERRY_TEST_WAREHOUSE")
	if url == "" {
		t.Skip("set BQFERRY_TEST_WAREHOUSE to bigquery://PROJECT?location=LOCATION")
	}
	var stage *bucket.Bucket
	if root := os.Getenv("BQFERRY_TEST_BUCKET"); root != "" {
		stage = buckettest.Open(t, root).Sub("bqferry-test-" + rand.Text())
		t.Cleanup(func() { must(t, stage.Clear(context.WithoutCancel(t.Context()), "")) })
	}
	warehousetest.Run(t, harness(url, stage))
	facts(t, harness(url, stage))
}
