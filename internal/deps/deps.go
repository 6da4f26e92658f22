//go:build deps

// Package deps pins modules in go.mod ahead of the code that imports them.
package deps

import (
	_ "cloud.google.com/go/bigquery"
	_ "cloud.google.com/go/bigquery/datatransfer/apiv1"
	_ "cloud.google.com/go/bigquery/storage/managedwriter"
	_ "cloud.google.com/go/bigquery/storage/managedwriter/adapt"
	_ "cloud.google.com/go/storage"
	_ "github.com/agnivade/levenshtein"
	_ "github.com/apache/arrow-go/v18/parquet/pqarrow"
	_ "github.com/aws/aws-msk-iam-sasl-signer-go/signer"
	_ "github.com/bufbuild/protocompile"
	_ "github.com/cenkalti/backoff/v5"
	_ "github.com/duckdb/duckdb-go/v2"
	_ "github.com/fsouza/fake-gcs-server/fakestorage"
	_ "github.com/go-faster/jx"
	_ "github.com/goccy/go-yaml"
	_ "github.com/google/go-cmp/cmp"
	_ "github.com/johannesboyne/gofakes3"
	_ "github.com/johannesboyne/gofakes3/backend/s3mem"
	_ "github.com/klauspost/compress/zstd"
	_ "github.com/linkedin/goavro/v2"
	_ "github.com/lmittmann/tint"
	_ "github.com/prometheus/client_golang/prometheus/promhttp"
	_ "github.com/robfig/cron/v3"
	_ "github.com/rogpeppe/go-internal/testscript"
	_ "github.com/spf13/cobra"
	_ "github.com/twmb/avro"
	_ "github.com/twmb/franz-go/pkg/kadm"
	_ "github.com/twmb/franz-go/pkg/kfake"
	_ "github.com/twmb/franz-go/pkg/kgo"
	_ "github.com/twmb/franz-go/pkg/sr"
	_ "github.com/twpayne/go-geom/encoding/wkt"
	_ "github.com/vbauerster/mpb/v8"
	_ "gocloud.dev/blob/fileblob"
	_ "gocloud.dev/blob/gcsblob"
	_ "gocloud.dev/blob/s3blob"
	_ "gocloud.dev/runtimevar/gcpsecretmanager"
	_ "golang.org/x/oauth2/clientcredentials"
	_ "golang.org/x/sync/errgroup"
	_ "golang.org/x/term"
	_ "golang.org/x/text/encoding/unicode"
	_ "golang.org/x/time/rate"
	_ "pgregory.net/rapid"
)

import _ "github.com/coreos/go-oidc/v3/oidc"

import _ "github.com/chromedp/chromedp"

import _ "github.com/getkin/kin-openapi/openapi3filter"

import _ "github.com/dustin/go-humanize"
