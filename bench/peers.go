package main

import (
	"cmp"
	_ "embed"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
)

var _ = register("peers", "NDJSON and CSV to DuckDB, beside dlt and Sling; docs/performance.md says what they need",
	besidePeers)

//go:embed dlt_load.py
var dltScript []byte

func besidePeers(b *bench) error {
	python := os.Getenv("BQFERRY_BENCH_PYTHON")
	if python == "" {
		return errors.New("set BQFERRY_BENCH_PYTHON to a Python that has dlt[duckdb] and pyarrow")
	}
	script, err := b.writeFile(".py", dltScript)
	if err != nil {
		return err
	}
	ndjson := textFormat{name: "NDJSON", extension: "json", write: writeNDJSON}
	for _, format := range []textFormat{ndjson, textFormats[0]} {
		w := workload{name: format.name, rows: b.events}
		err := b.withTextFile(format, w, func(file string, w workload) error {
			return b.compare(w, b.intoDuckDB(bqferry, "bench.events", w, "load", file, "bench.events"),
				b.dlt(python, script, "records", file, w), b.dlt(python, script, "arrow", file, w),
				b.sling("csv_http", file, w), b.sling("csv_files", file, w), b.sling("named_pipes", file, w))
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func writeNDJSON(out io.Writer, rows int) (err error) {
	for i := 0; i < rows && err == nil; i++ {
		_, err = out.Write(append(eventJSON(i), '\n'))
	}
	return err
}

func (b *bench) dlt(python, script, way, file string, w workload) contender {
	return contender{"dlt, " + way, func() (trial, error) {
		home := filepath.Join(b.dir, b.unique("dlt"))
		// It normalises files side by side, so its input is cut into several.
		env := []string{
			"RUNTIME__DLTHUB_TELEMETRY=false", "DLT_DATA_DIR=" + home, fmt.Sprint("NORMALIZE__WORKERS=", runtime.NumCPU()),
			"DATA_WRITER__BUFFER_MAX_ITEMS=50000", "SOURCES__DATA_WRITER__FILE_MAX_ITEMS=100000",
		}
		check := func([]byte) error {
			const count = "import duckdb, sys; print(duckdb.connect(sys.argv[1])" +
				".execute('SELECT count(*) FROM bench.events').fetchone()[0])"
			out, err := exec.CommandContext(b.ctx, python, "-c", count, filepath.Join(home, "dlt.duckdb")).Output()
			rows, _ := strconv.ParseInt(strings.TrimSpace(string(out)), 10, 64)
			return cmp.Or(err, wantCount("dlt's table", rows, int64(w.rows)), os.RemoveAll(home))
		}
		return trial{command: []string{python, script, way, file, home}, env: env, check: check}, os.Mkdir(home, 0o700)
	}}
}

// sling loads a file by one of Sling's ways into DuckDB. It needs sling and duckdb on PATH.
func (b *bench) sling(copyMethod, file string, w workload) contender {
	return contender{"Sling, " + copyMethod, func() (trial, error) {
		duckDB, err := exec.LookPath("duckdb")
		if err != nil {
			return trial{}, err
		}
		home := filepath.Join(b.dir, b.unique("sling"))
		database := filepath.Join(home, "sling.duckdb")
		env := []string{
			"SLING_DISABLE_TELEMETRY=true", "SLING_HOME_DIR=" + home, "SLING_TEMP_DIR=" + home,
			"DUCKDB_PATH=" + duckDB, "DUCKDB_USE_INSTALLED_EXTENSIONS=true",
			"TARGET=" + string(mustJSON(map[string]string{"type": "duckdb", "instance": database, "copy_method": copyMethod})),
		}
		// Its check for updates has no switch, so it runs in a network namespace that has only a loopback interface.
		command := []string{
			"unshare", "--map-root-user", "--net", "sh", "-c", `ip link set lo up && exec "$@"`, "sh",
			"sling", "run", "--src-stream", "file://" + file, "--tgt-conn", "TARGET", "--tgt-object", "bench.events",
		}
		if filepath.Ext(file) == ".json" {
			command = append(command, "--src-options", "{format: jsonlines, flatten: 1}") // a column for each top-level field
		}
		check := func([]byte) error {
			const count = "SELECT count(*) FROM bench.events"
			out, err := exec.CommandContext(b.ctx, duckDB, "-csv", "-noheader", database, count).Output()
			rows, _ := strconv.ParseInt(strings.TrimSpace(string(out)), 10, 64)
			return cmp.Or(err, wantCount("Sling's table", rows, int64(w.rows)), os.RemoveAll(home))
		}
		return trial{command: command, env: env, check: check}, os.Mkdir(home, 0o700)
	}}
}
