//go:build unix

package main

import (
	"bufio"
	"context"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"regexp"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/detecting-tension/detecting-tension/internal/flowtest"
)

func TestDemoWithItsPortTakenUntilCtrlC(t *testing.T) {
	t.Parallel()
	ctx, cancel := context.WithTimeout(t.Context(), flowtest.Timeout)
	defer cancel()
	// If this fails, the port is taken already.
	if taken, err := new(net.ListenConfig).Listen(ctx, "tcp", "127.0.0.1:8080"); err == nil {
		defer taken.Close()
	}
	scratch := t.TempDir()
	demo := exec.CommandContext(ctx, program, "demo")
	demo.Env = append(os.Environ(), "TMPDIR="+scratch)
	pipe, err := demo.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, demo.Start())
	stdout := bufio.NewReader(pipe)
	await := func(pattern string) string {
		for {
			line, err := stdout.ReadString('\n')
			require.NoError(t, err, "waiting for %s", pattern)
			if found := regexp.MustCompile(pattern).FindString(line); found != "" {
				return found
			}
		}
	}
	page := await(`http://\S+`)
	await(`waited \d\.\d\ds +Tensed`)

	request, err := http.NewRequestWithContext(ctx, http.MethodGet, page+"/status", nil)
	require.NoError(t, err)
	response, err := http.DefaultClient.Do(request)
	require.NoError(t, err)
	defer response.Body.Close()
	status, err := io.ReadAll(response.Body)
	require.NoError(t, err)
	require.Contains(t, string(status), `"node":"node_1"`)

	require.NoError(t, demo.Process.Signal(os.Interrupt))
	await(`^size alone`)
	require.NoError(t, demo.Wait())
	left, err := os.ReadDir(scratch)
	require.NoError(t, err)
	require.Empty(t, left)
}
