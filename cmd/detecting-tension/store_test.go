package main

import (
	"bufio"
	"context"
	"io"
	"strings"
	"testing"

	"github.com/google/uuid"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/detecting-tension/detecting-tension/eventlog"
	"github.com/detecting-tension/detecting-tension/eventlog/esdb"
)

func TestStoreKeepsEventsBetweenRuns(t *testing.T) {
	args := []string{"store", "--dir", t.TempDir(), "--listen", "127.0.0.1:0"}
	for revision := range uint64(2) {
		ctx, interrupt := context.WithCancel(t.Context())
		printed, stdout := io.Pipe()
		status := make(chan int, 1)
		go func() {
			defer stdout.Close()
			status <- execute(ctx, &app{stdout: stdout, stderr: t.Output()}, args, nil)
		}()
		line, err := bufio.NewReader(printed).ReadString('\n')
		require.NoError(t, err)
		config, err := esdb.Parse(strings.TrimSpace(line))
		require.NoError(t, err)
		log, err := config.Dial(ctx)
		require.NoError(t, err)
		_, err = log.Append(ctx, "a", eventlog.ExpectNext(revision), eventlog.Event{ID: uuid.New(), Type: "A"})
		require.NoError(t, err)

		var complaint strings.Builder
		assert.Equal(t, 1, execute(ctx, &app{stdout: io.Discard, stderr: &complaint}, args, nil))
		assert.Contains(t, complaint.String(), "another process is using it")

		interrupt()
		assert.Equal(t, 0, <-status, "a connected client does not hold it up")
		require.NoError(t, log.Close())
	}
}
