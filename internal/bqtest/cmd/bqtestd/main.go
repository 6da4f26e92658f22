// Command bqtestd runs the BigQuery test server until it is interrupted, and prints its warehouse URL.
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"syscall"

	"github.com/bqferry/bqferry/internal/bqtest"
)

func main() {
	var opts bqtest.Options
	flag.StringVar(&opts.Project, "project", "", "the project in the URL")
	flag.StringVar(&opts.Location, "location", "", "the location in the URL")
	flag.BoolVar(&opts.CountOnly, "count-only", false, "count rows without decoding or keeping them")
	flag.DurationVar(&opts.Latency, "latency", 0, "time added to every answer")
	flag.IntVar(&opts.MaxJobs, "max-jobs", 0, "refuse jobs and transfer runs while this many are unfinished")
	flag.StringVar(&opts.GCSEndpoint, "gcs-endpoint", "", "the origin of the server that load jobs read from")
	flag.StringVar(&opts.S3.Endpoint, "s3-endpoint", "", "the origin of the server that transfers read from")
	flag.StringVar(&opts.S3.AccessKeyID, "s3-key", "", "the access key id that transfers must present")
	flag.StringVar(&opts.S3.SecretAccessKey, "s3-secret", "", "the secret that transfers must present")
	flag.Parse()

	server, err := bqtest.New(opts)
	if err != nil {
		log.Fatal(err)
	}
	defer server.Close()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	fmt.Println(server.URL())
	<-ctx.Done()
}
