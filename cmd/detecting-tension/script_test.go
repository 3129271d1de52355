package main

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"net"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/rogpeppe/go-internal/testscript"

	"github.com/detecting-tension/detecting-tension/eventlog"
	"github.com/detecting-tension/detecting-tension/internal/teststore"
)

var update = flag.Bool("update", false, "rewrite the files that the scripts compare with")

func TestMain(m *testing.M) { testscript.Main(m, map[string]func(){program: main}) }

// TestScripts runs testdata/script/*.txtar. Each has a running store at $STORE, a
// node id of its own in $NODE, and a free loopback address in $ADDR. The store may
// be a shared server, so a script puts $NODE in the names of its upstream streams.
// Beside testscript's own commands there are:
//
//	exits N COMMAND ARG...       exec, and require that exit status
//	append STREAM TYPE [BODY]    append one event
//	await STREAM N [TEXT]        wait for N events that hold the text, then print all there are as "TYPE BODY"
//	capture NAME REGEXP          set a variable to the first group of a match in stdout
//	until REGEXP COMMAND ARG...  exec until stdout or stderr matches
func TestScripts(t *testing.T) {
	testscript.Run(t, testscript.Params{
		Dir:                 "testdata/script",
		UpdateScripts:       *update,
		RequireExplicitExec: true,
		Setup:               setup,
		Cmds: map[string]func(*testscript.TestScript, bool, []string){
			"exits":   exits,
			"append":  appendEvent,
			"await":   await,
			"until":   until,
			"capture": capture,
		},
	})
}

// scriptLog is the key of a script's connection to its store.
type scriptLog struct{}

func setup(env *testscript.Env) error {
	t := env.T().(testing.TB)
	store := teststore.Serve(t)
	if strings.HasSuffix(t.Name(), "/check") {
		store = teststore.GRPC(t) // check looks at every stream, so it cannot share a server.
	}
	env.Values[scriptLog{}] = store.Log(t)
	env.Setenv("STORE", store.URL)
	env.Setenv("NODE", teststore.Name(t))
	env.Setenv("GORACE", "atexit_sleep_ms=0") // Or each command takes a second under the race detector.
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	env.Setenv("ADDR", listener.Addr().String())
	return listener.Close()
}

func appendEvent(ts *testscript.TestScript, negated bool, args []string) {
	if negated || len(args) < 2 || len(args) > 3 {
		ts.Fatalf("usage: append STREAM TYPE [BODY]")
	}
	body := cmp.Or(strings.Join(args[2:], ""), "{}")
	event := eventlog.Event{ID: uuid.New(), Type: args[1], JSON: true, Data: []byte(body)}
	_, err := ts.Value(scriptLog{}).(eventlog.Log).Append(context.Background(), args[0], eventlog.Any, event)
	ts.Check(err)
}

func await(ts *testscript.TestScript, negated bool, args []string) {
	if negated || len(args) < 2 || len(args) > 3 {
		ts.Fatalf("usage: await STREAM N [TEXT]")
	}
	text := strings.Join(args[2:], "")
	want, err := strconv.Atoi(args[1])
	ts.Check(err)
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	for ; ; time.Sleep(10 * time.Millisecond) {
		var lines []string
		found := 0
		for record, err := range ts.Value(scriptLog{}).(eventlog.Log).Read(ctx, args[0], eventlog.Range{}) {
			if err != nil {
				ts.Fatalf("waiting for %d events in %s: %v", want, args[0], err)
			}
			lines = append(lines, fmt.Sprintf("%s %s\n", record.Type, record.Data))
			if strings.Contains(string(record.Data), text) {
				found++
			}
		}
		if found >= want {
			fmt.Fprint(ts.Stdout(), strings.Join(lines, ""))
			return
		}
	}
}

func capture(ts *testscript.TestScript, negated bool, args []string) {
	if negated || len(args) != 2 {
		ts.Fatalf("usage: capture NAME REGEXP")
	}
	match := regexp.MustCompile(args[1]).FindStringSubmatch(ts.ReadFile("stdout"))
	if len(match) < 2 {
		ts.Fatalf("stdout does not match %s", args[1])
	}
	ts.Setenv(args[0], match[1])
}

func until(ts *testscript.TestScript, negated bool, args []string) {
	if negated || len(args) < 2 {
		ts.Fatalf("usage: until REGEXP COMMAND ARG...")
	}
	want := regexp.MustCompile(args[0])
	for deadline := time.Now().Add(time.Minute); time.Now().Before(deadline); time.Sleep(20 * time.Millisecond) {
		_ = ts.Exec(args[1], args[2:]...) // Only what it prints counts.
		if want.MatchString(ts.ReadFile("stdout")) || want.MatchString(ts.ReadFile("stderr")) {
			return
		}
	}
	ts.Fatalf("neither stdout nor stderr ever matched %s", want)
}

func exits(ts *testscript.TestScript, negated bool, args []string) {
	if negated || len(args) < 2 {
		ts.Fatalf("usage: exits N COMMAND ARG...")
	}
	status := 0
	err := ts.Exec(args[1], args[2:]...)
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		status = exit.ExitCode()
	} else {
		ts.Check(err)
	}
	if strconv.Itoa(status) != args[0] {
		ts.Fatalf("exit status %d, want %s", status, args[0])
	}
}
