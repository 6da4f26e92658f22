package e2e

import (
	"context"
	"errors"
	"os/exec"
	"runtime"
	"strconv"
	"strings"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"
	"github.com/twmb/franz-go/pkg/kfake"

	"github.com/bqferry/bqferry/internal/bqtest"
	"github.com/bqferry/bqferry/internal/testenv"
)

func TestAWaitForBigQueryIsLoggedInTheChosenFormat(t *testing.T) {
	t.Parallel()
	for method, warning := range map[string]string{
		"AppendRows": "waiting for BigQuery to take rows", "CreateWriteStream": "waiting for BigQuery to answer",
	} {
		t.Run(method, func(t *testing.T) {
			t.Parallel()
			s, kafka := onBigQuery(t), startKafka(t, kfake.SeedTopics(1, "t"))
			kafka.produce("t", `{"id":1}`)
			s.server.SetHook(func(_ context.Context, call bqtest.Call) error {
				return map[string]error{method: errors.New("down")}[call.Method]
			})
			p := s.start("load", "kafka://"+kafka.Addr+"/t", "raw.t")
			eventually(t, "the warning", func() bool { return strings.Contains(p.stderr.String(), warning) })
			if entries := jsonLines[map[string]any](t, p.kill().Stderr); entries[0]["severity"] != "WARNING" {
				t.Error(entries)
			}
		})
	}
}

// TestCLI runs the scripts in testdata/cli. They have two commands of their own:
//
//	bqferry CODE ARG...   runs the binary, which must exit with CODE
//	produce FILE          sends each line to the topic orders of the broker at $KAFKA
func TestCLI(t *testing.T) {
	path := binary(t)
	testscript.Run(t, testscript.Params{
		Dir: "testdata/cli",
		Setup: func(env *testscript.Env) error {
			kafka := startKafka(t, kfake.SeedTopics(2, "orders"))
			env.Values["kafka"] = kafka
			env.Vars = append(append(env.Vars, scrubbedEnv(env.WorkDir)...), "KAFKA="+kafka.Addr)
			return nil
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){
			"bqferry": func(ts *testscript.TestScript, _ bool, args []string) {
				code, err := 0, ts.Exec(path, args[1:]...)
				if exit, ok := errors.AsType[*exec.ExitError](err); ok {
					code, err = exit.ExitCode(), nil
				}
				ts.Check(err)
				if strconv.Itoa(code) != args[0] {
					ts.Fatalf("exit code %d, want %s", code, args[0])
				}
			},
			"produce": func(ts *testscript.TestScript, _ bool, args []string) {
				ts.Value("kafka").(*broker).produce("orders", strings.Split(strings.TrimSpace(ts.ReadFile(args[0])), "\n")...)
			},
		},
	})
}

func TestTerminalGetsBarsColourAndEveryResult(t *testing.T) {
	t.Parallel()
	if runtime.GOOS != "linux" {
		t.Skip("script takes other flags here")
	}
	script := testenv.Program(t, "script")
	w := newWorkspace(t)
	w.Env = []string{"TERM=xterm", "BQFERRY=" + binary(t)}
	w.write("a.json", `{"id": 1}`)
	for source, want := range map[string][]string{
		"a.json":  {"\x1b[32mloaded", "1 written", "100 %"},
		"nowhere": {"\x1b[33mempty", "no data in"}, // no bar is ever drawn
	} {
		out := w.startProgram(script, "-qc", `stty rows 40 cols 120; "$BQFERRY" load `+source+" raw.t", "/dev/null").wait()
		for _, text := range want {
			if !strings.Contains(out.Stdout, text) {
				t.Errorf("the terminal lacks %q: %q", text, out.Stdout)
			}
		}
	}
}
