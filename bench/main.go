// Command bench builds bqferry and measures it beside reference programs, each as a process of its own. The broker and
// the BigQuery test server run in this process, so their work is not counted.
//
//	go run ./bench [flags] [suite...]
//
// Results go to stdout as Markdown, and progress to stderr.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"maps"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"syscall"
)

const module = "github.com/bqferry/bqferry"

// A suite measures one path and prints its table.
type suite struct {
	about string
	run   func(*bench) error
}

var suites = map[string]suite{}

// register adds a suite from any file: var _ = register("name", "What it measures", run).
func register(name, about string, run func(*bench) error) bool {
	suites[name] = suite{about, run}
	return true
}

// A bench is what a suite works with.
type bench struct {
	ctx     context.Context
	dir     string // scratch space, removed when the suite ends
	bqferry string // the binary
	against string // another binary, to measure beside it
	kafka   bool   // the broker is Apache Kafka
	rusage  string
	events  int
	runs    int
	only    regexp.Regexp
	keep    bool

	headed bool // the suite's table has its header
	serial int
}

func main() {
	log.SetFlags(0)
	b := &bench{}
	flag.IntVar(&b.events, "events", 1_000_000, "events in a run; other inputs are scaled to match")
	flag.IntVar(&b.runs, "runs", 3, "runs of each program, of which the median is shown")
	flag.TextVar(&b.only, "only", regexp.MustCompile(""), "run only where \"case/program\" matches this `regexp`")
	flag.BoolVar(&b.keep, "keep", false, "set up the first case, print its commands and wait, for profiling")
	flag.StringVar(&b.bqferry, "binary", "", "measure this `file`, and do not build bqferry")
	flag.StringVar(&b.against, "against", "",
		"in the suites json, avro, protobuf, shapes and duckdb, measure this other bqferry `file` too")
	flag.BoolVar(&b.kafka, "kafka", false,
		"read from Apache Kafka, which BQFERRY_TEST_KAFKA points to, and not from a fake broker")
	spec := flag.String("reference", "", "be the baseline or the limit, as this `JSON` says; the suites pass it")
	flag.Usage = usage
	flag.Parse()

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	b.ctx = ctx
	var err error
	if *spec != "" {
		err = runReference(ctx, *spec)
	} else {
		err = b.runSuites(flag.Args())
	}
	stop()
	if err != nil && !errors.Is(err, errKept) {
		log.Fatal(err)
	}
}

func usage() {
	log.Print("Usage: go run ./bench [flags] [suite...]\n\nSuites (default: all):")
	for _, name := range slices.Sorted(maps.Keys(suites)) {
		log.Printf("  %-10s %s", name, suites[name].about)
	}
	log.Print("\nFlags:")
	flag.PrintDefaults()
}

func (b *bench) runSuites(names []string) error {
	if len(names) == 0 {
		names = slices.Sorted(maps.Keys(suites))
	}
	for _, name := range names {
		if suites[name].run == nil {
			return fmt.Errorf("there is no suite %q; -help lists them, and flags go first", name)
		}
	}
	if b.events < 1 || b.runs < 1 {
		return errors.New("-events and -runs must be positive")
	}
	root, err := os.MkdirTemp("", "bqferry-bench-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(root)
	if err := b.build(root); err != nil {
		return err
	}
	fmt.Printf("%s, %s/%s, %d CPUs; medians of %d interleaved runs.\n",
		runtime.Version(), runtime.GOOS, runtime.GOARCH, runtime.NumCPU(), b.runs)
	for _, name := range names {
		b.dir, b.headed = filepath.Join(root, name), false
		if err := os.MkdirAll(b.dir, 0o700); err != nil {
			return err
		}
		fmt.Printf("\n### %s\n\n%s.\n\n", name, suites[name].about)
		if err := errors.Join(suites[name].run(b), os.RemoveAll(b.dir)); err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
	}
	return nil
}

func (b *bench) build(root string) (err error) {
	bin := filepath.Join(root, "bin") + string(filepath.Separator)
	packages := []string{module + "/bench/rusage"}
	if b.bqferry == "" {
		packages, b.bqferry = append(packages, module+"/cmd/bqferry"), bin+"bqferry"
	} else if b.bqferry, err = filepath.Abs(b.bqferry); err != nil {
		return err
	}
	b.rusage = bin + "rusage"
	log.Print("building ", strings.Join(packages, " "))
	cmd := exec.CommandContext(b.ctx, "go", append([]string{"build", "-o", bin}, packages...)...)
	cmd.Stderr = os.Stderr
	return cmd.Run()
}

// unique returns a name that this run of the benchmark has not used, for a table, a topic or a file.
func (b *bench) unique(prefix string) string {
	b.serial++
	return fmt.Sprintf("%s_%d", prefix, b.serial)
}

// writeFile puts a new file in the scratch space and returns its path.
func (b *bench) writeFile(extension string, content []byte) (string, error) {
	path := filepath.Join(b.dir, b.unique("file")+extension)
	return path, os.WriteFile(path, content, 0o600)
}
