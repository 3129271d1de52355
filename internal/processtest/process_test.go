//go:build linux

// Package processtest_test runs the real binary as child processes over real TCP,
// kills, freezes and cuts them off, and holds the output stream to a plain count.
package processtest_test

import (
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/detecting-tension/detecting-tension/internal/flowtest"
	"github.com/detecting-tension/detecting-tension/internal/teststore"
)

const (
	program = "detecting-tension"
	source  = "../../cmd/" + program

	pollInterval = 25 * time.Millisecond
)

func TestMain(m *testing.M) {
	// These tests mostly wait. A real server faults a script that it is too busy to run in time.
	if os.Getenv(teststore.Variable) == "" {
		_ = flag.Set("test.parallel", "16")
	}
	dir, err := os.MkdirTemp("", program)
	if err != nil {
		panic(err)
	}
	defer os.RemoveAll(dir)
	printed, err := exec.Command("go", "build", "-buildvcs=false", "-ldflags=-s", "-o", dir, source).CombinedOutput()
	if err != nil {
		panic(fmt.Sprintf("building %s: %v\n%s", program, err, printed))
	}
	_ = os.Setenv("PATH", dir+":"+os.Getenv("PATH"))
	m.Run()
}

// process is a child that ends with its test at the latest.
type process struct {
	t       *testing.T
	cmd     *exec.Cmd
	logFile string
	exited  chan struct{}
}

func spawn(t *testing.T, env []string, args ...string) *process {
	t.Helper()
	// Having listed the source, go test does not answer from its cache after a change there.
	_, err := os.ReadDir(source)
	require.NoError(t, err)
	output, err := os.Create(filepath.Join(t.TempDir(), "output"))
	require.NoError(t, err)
	defer output.Close()

	p := &process{t: t, cmd: exec.Command(program, args...), logFile: output.Name(), exited: make(chan struct{})}
	p.cmd.Env = append([]string{}, env...) // A nil one would pass on the test's own.
	p.cmd.Stdout = output
	p.cmd.Stderr = output
	p.cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	require.NoError(t, p.cmd.Start())
	go func() {
		defer close(p.exited)
		_ = p.cmd.Wait() // The exit status is read from ProcessState.
	}()
	t.Cleanup(func() {
		_ = p.cmd.Process.Kill() // It may have exited.
		<-p.exited
		if t.Failed() {
			t.Logf("%s, %s:\n%s", args[0], p.cmd.ProcessState, p.log())
		}
	})
	return p
}

// log is all that the process has written to stdout and stderr.
func (p *process) log() string {
	p.t.Helper()
	text, err := os.ReadFile(p.logFile)
	require.NoError(p.t, err)
	return string(text)
}

func (p *process) awaitLog(text string) {
	p.t.Helper()
	until(p.t, "the log says "+text, func() bool { return strings.Contains(p.log(), text) })
}

// signal fails if the process has ended by itself.
func (p *process) signal(signal syscall.Signal) {
	p.t.Helper()
	require.NoError(p.t, p.cmd.Process.Signal(signal))
}

// wait returns the exit status.
func (p *process) wait() int {
	p.t.Helper()
	select {
	case <-p.exited:
	case <-time.After(flowtest.Timeout):
		require.FailNow(p.t, "the process does not exit")
	}
	return p.cmd.ProcessState.ExitCode()
}

func (p *process) kill() {
	p.t.Helper()
	p.signal(syscall.SIGKILL)
	p.wait()
}

// terminate requires a clean exit, and returns how long it took.
func (p *process) terminate() time.Duration {
	p.t.Helper()
	began := time.Now()
	p.signal(syscall.SIGTERM)
	require.Zero(p.t, p.wait(), "exit status")
	took := time.Since(began)
	p.t.Logf("exited %s after SIGTERM", took.Round(time.Millisecond))
	return took
}

func until(t *testing.T, what string, holds func() bool) {
	t.Helper()
	deadline := time.Now().Add(flowtest.Timeout)
	for !holds() {
		require.True(t, time.Now().Before(deadline), "gave up waiting until %s", what)
		time.Sleep(pollInterval)
	}
}

// reserve gives a loopback address that refuses connections while nothing listens
// on it. A socket that is bound but does not listen keeps the kernel from giving
// the port to anyone who does not ask for it by number.
func reserve(t *testing.T) string {
	t.Helper()
	socket, err := syscall.Socket(syscall.AF_INET, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC, 0)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, syscall.Close(socket)) })
	require.NoError(t, syscall.Bind(socket, &syscall.SockaddrInet4{Addr: [4]byte{127, 0, 0, 1}}))
	require.NoError(t, syscall.SetsockoptInt(socket, syscall.SOL_SOCKET, syscall.SO_REUSEADDR, 1))
	name, err := syscall.Getsockname(socket)
	require.NoError(t, err)
	return fmt.Sprintf("127.0.0.1:%d", name.(*syscall.SockaddrInet4).Port)
}
