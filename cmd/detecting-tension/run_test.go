//go:build unix

package main

import (
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/detecting-tension/detecting-tension/internal/teststore"
)

func TestSIGTERMEndsOpenStreamsAndPendingNotifications(t *testing.T) {
	posted := make(chan string, 1)
	hung := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		select {
		case posted <- string(body):
		default:
		}
		<-r.Context().Done()
	}))
	t.Cleanup(hung.Close)
	service := exec.CommandContext(t.Context(), program, "run", "--store", teststore.GRPC(t).URL, "--node", "n1",
		"--listen", "127.0.0.1:0", "--notify-url", hung.URL+"/hunter2")
	stderr, err := service.StderrPipe()
	require.NoError(t, err)
	require.NoError(t, service.Start())
	logs := json.NewDecoder(stderr)
	var listening struct{ Address string }
	require.NoError(t, logs.Decode(&listening))

	request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, "http://"+listening.Address+"/events", nil)
	require.NoError(t, err)
	events, err := http.DefaultClient.Do(request)
	require.NoError(t, err)
	defer events.Body.Close()
	assert.Contains(t, <-posted, `"previous":"checking"`)

	require.NoError(t, service.Process.Signal(syscall.SIGTERM))
	told, err := io.ReadAll(events.Body)
	require.NoError(t, err)
	assert.Contains(t, string(told), `"state":"stopping"`)
	logged, err := io.ReadAll(io.MultiReader(logs.Buffered(), stderr))
	require.NoError(t, err)
	assert.Contains(t, string(logged), "a notification was given up")
	assert.NotContains(t, string(logged), "hunter2")
	require.NoError(t, service.Wait())
}
