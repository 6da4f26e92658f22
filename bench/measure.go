package main

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"
)

// errKept ends the benchmark after -keep.
var errKept = errors.New("stopped")

// A workload is the input that every contender of a case gets.
type workload struct {
	name  string
	rows  int
	bytes int64
}

// A contender is one program in a case.
type contender struct {
	name string
	// prepare sets up one run from nothing: a fresh table, folder or database. It is not timed.
	prepare func() (trial, error)
}

// A trial is one run.
type trial struct {
	command []string
	env     []string // added to this process's own
	exit    int      // the exit code to expect
	// check proves that the work was done, and may clean up. It is not timed.
	check func(stdout []byte) error
}

// A cost is what one run took.
type cost struct {
	Wall, CPU time.Duration
	PeakRSS   int64
}

// compare measures the contenders and prints a row for each. Ratios are to the first.
func (b *bench) compare(w workload, contenders ...contender) error {
	contenders = slices.DeleteFunc(slices.Clone(contenders), func(c contender) bool { return !b.wants(w.name, c.name) })
	costs, err := b.medians(w.name, contenders)
	if err != nil {
		return err
	}
	for i, c := range costs {
		b.row([]string{
			"Case", "Program", "Rows", "k rows per CPU-s", "Speed by CPU", "Wall s", "Speed by wall", "MB/s", "Peak RSS MiB",
		},
			w.name, contenders[i].name, w.rows,
			fmt.Sprintf("%.1f", float64(w.rows)/c.CPU.Seconds()/1000),
			fmt.Sprintf("%.2fx", costs[0].CPU.Seconds()/c.CPU.Seconds()),
			fmt.Sprintf("%.2f", c.Wall.Seconds()), fmt.Sprintf("%.2fx", costs[0].Wall.Seconds()/c.Wall.Seconds()),
			fmt.Sprintf("%.1f", float64(w.bytes)/c.Wall.Seconds()/1e6), c.PeakRSS>>20)
	}
	return nil
}

// wants reports whether -only lets any of a case's programs run. A suite can ask before it makes the input.
func (b *bench) wants(caseName string, programs ...string) bool {
	return slices.ContainsFunc(programs, func(program string) bool {
		return b.only.MatchString(caseName + "/" + program)
	})
}

// row prints one row of the suite's table, after the header if it is the first.
func (b *bench) row(header []string, cells ...any) {
	if !b.headed {
		b.headed = true
		fmt.Printf("| %s |\n|%s\n", strings.Join(header, " | "), strings.Repeat("---|", len(header)))
	}
	fmt.Printf("|"+strings.Repeat(" %v |", len(cells))+"\n", cells...)
}

// medians runs the contenders in turn, repeatedly, so that a change in the machine's load affects them all
// alike.
func (b *bench) medians(caseName string, contenders []contender) ([]cost, error) {
	if b.keep && len(contenders) > 0 {
		return nil, b.hold(contenders)
	}
	runs := make([][]cost, len(contenders))
	for range b.runs {
		for i, c := range contenders {
			t, err := c.prepare()
			if err != nil {
				return nil, fmt.Errorf("prepare %s/%s: %w", caseName, c.name, err)
			}
			spent, err := b.measure(b.ctx, t)
			if err != nil {
				return nil, fmt.Errorf("%s/%s: %w", caseName, c.name, err)
			}
			log.Printf("%s/%s: %.3f s CPU, %.3f s wall, %d MiB",
				caseName, c.name, spent.CPU.Seconds(), spent.Wall.Seconds(), spent.PeakRSS>>20)
			runs[i] = append(runs[i], spent)
		}
	}
	costs := make([]cost, len(runs))
	for i, r := range runs {
		costs[i] = cost{
			Wall:    median(r, func(c cost) time.Duration { return c.Wall }),
			CPU:     median(r, func(c cost) time.Duration { return c.CPU }),
			PeakRSS: median(r, func(c cost) int64 { return c.PeakRSS }),
		}
	}
	return costs, nil
}

func median[T ~int64](costs []cost, of func(cost) T) T {
	values := make([]T, len(costs))
	for i, c := range costs {
		values[i] = of(c)
	}
	slices.Sort(values)
	return (values[(len(values)-1)/2] + values[len(values)/2]) / 2
}

// measure runs a trial and checks it. When ctx ends, the program gets SIGTERM.
func (b *bench) measure(ctx context.Context, t trial) (cost, error) {
	report := filepath.Join(b.dir, "rusage.json")
	cmd := exec.CommandContext(ctx, b.rusage, append([]string{report}, t.command...)...)
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) }
	var stdout, stderr bytes.Buffer
	cmd.Dir, cmd.Env, cmd.Stdout, cmd.Stderr = b.dir, append(os.Environ(), t.env...), &stdout, &stderr
	if err := cmd.Run(); cmd.ProcessState.ExitCode() != t.exit {
		return cost{}, fmt.Errorf("%w\n%s%s", cmp.Or(err, errors.New("it should have failed")), &stdout, &stderr)
	}
	if err := t.check(stdout.Bytes()); err != nil {
		return cost{}, err
	}
	var spent cost
	text, err := os.ReadFile(report)
	if err != nil {
		return cost{}, err
	}
	return spent, json.Unmarshal(text, &spent)
}

// hold prints each contender's command and keeps the servers up until it is interrupted.
func (b *bench) hold(contenders []contender) error {
	for _, c := range contenders {
		t, err := c.prepare()
		if err != nil {
			return err
		}
		line := "env"
		for _, word := range slices.Concat(t.env, t.command) {
			line += " '" + strings.ReplaceAll(word, "'", `'\''`) + "'"
		}
		fmt.Printf("# %s\n%s\n", c.name, line)
	}
	log.Printf("Waiting; interrupt process %d to stop. Where a command sets RUN, a new value loads everything again.",
		os.Getpid())
	<-b.ctx.Done()
	return errKept
}

// wantCount is the usual end of a check.
func wantCount(what string, got, want int64) error {
	if got != want {
		return fmt.Errorf("%s has %d rows, not %d", what, got, want)
	}
	return nil
}

// wantDuckDBCount counts a table's rows in a DuckDB file, through the binary.
func (b *bench) wantDuckDBCount(file, table string, want int64) error {
	query := "SELECT COUNT(*) AS n FROM " + table
	out, err := exec.CommandContext(b.ctx, b.bqferry, "--warehouse", file, "--json", "query", query).Output()
	if err != nil {
		return fmt.Errorf("count %s: %w", table, err)
	}
	var result struct {
		N int64 `json:"n,string"`
	}
	if err := json.Unmarshal(out, &result); err != nil {
		return fmt.Errorf("count %s: %w", table, err)
	}
	return wantCount(table, result.N, want)
}
