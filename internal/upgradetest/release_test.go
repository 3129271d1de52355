//go:build unix

package upgradetest

import (
	"bytes"
	"context"
	"encoding/json"
	"net"
	"net/http"
	"os"
	"os/exec"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// release is the path of a binary.
type release string

// command runs to its end, with the world's store and settings, and returns what it printed.
func (w *world) command(binary release, args ...string) (string, error) {
	printed, err := exec.CommandContext(w.t.Context(), string(binary), w.withSettings(args)...).CombinedOutput()
	return string(printed), err
}

func (w *world) mustRun(binary release, args ...string) string {
	w.t.Helper()
	printed, err := w.command(binary, args...)
	require.NoError(w.t, err, printed)
	return printed
}

func (w *world) withSettings(args []string) []string {
	return slices.Concat(args, []string{"--store", w.url, "--config", w.flow.settingsFile})
}

// service is a process of `run`.
type service struct {
	t       *testing.T
	address string
	// stop may be called again.
	stop func()
}

func (w *world) serve(binary release, flags ...string) service {
	address := freeAddress(w.t)
	process := exec.Command(string(binary), w.withSettings(append([]string{"run", "--listen", address}, flags...))...)
	var logged bytes.Buffer
	process.Stderr = &logged
	require.NoError(w.t, process.Start())
	stop := sync.OnceFunc(func() { interrupt(w.t, process) })
	w.t.Cleanup(func() {
		stop()
		if w.t.Failed() {
			w.t.Logf("%s logged:\n%s", binary, &logged)
		}
	})
	return service{t: w.t, address: address, stop: stop}
}

func interrupt(t *testing.T, process *exec.Cmd) {
	assert.NoError(t, process.Process.Signal(os.Interrupt))
	assert.NoError(t, process.Wait())
}

func listen(t *testing.T) net.Listener {
	listener, err := new(net.ListenConfig).Listen(context.Background(), "tcp", "127.0.0.1:0")
	require.NoError(t, err)
	return listener
}

func freeAddress(t *testing.T) string {
	listener := listen(t)
	defer listener.Close()
	return listener.Addr().String()
}

// status is as much of /status as every release has.
type status struct {
	State            string
	Staged, Released int
	Source           struct{ Reading string }
}

// status is zero while the service does not answer.
func (s service) status() status {
	var got status
	response, err := http.Get("http://" + s.address + "/status")
	if err != nil {
		return got
	}
	defer response.Body.Close()
	require.NoError(s.t, json.NewDecoder(response.Body).Decode(&got))
	return got
}

// awaitCount waits until the service runs on the given junction, and has the plain count.
func (w *world) awaitCount(s service, junction string) {
	w.t.Helper()
	_, count := w.owed()
	want := status{State: "running", Staged: count.Staged, Released: count.Released}
	want.Source.Reading = junction
	await(func() bool { return s.status() == want })
	require.Equal(w.t, want, s.status())
}
