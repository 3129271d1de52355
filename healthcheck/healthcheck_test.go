package healthcheck_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/detecting-tension/detecting-tension/healthcheck"
)

func Example() {
	board := healthcheck.NewBoard("store", "output")
	board.Record("store", nil)
	board.Record("output", nil)
	_ = board.Check(context.Background(), "store", time.Second, func(context.Context) error { return errors.New("connection refused") })
	for _, result := range board.Results() {
		fmt.Printf("%s %s %q\n", result.Name, result.Health, result.Detail)
	}
	// Output:
	// store unhealthy "connection refused"
	// output unknown ""
}

func hang(ctx context.Context) error {
	<-ctx.Done()
	return ctx.Err()
}

func TestACheckThatHangsFailsButOneCutShortFindsNothing(t *testing.T) {
	board := healthcheck.NewBoard("store")
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	require.ErrorIs(t, board.Check(ctx, "store", time.Hour, hang), context.Canceled)
	assert.Equal(t, healthcheck.Unknown, board.Results()[0].Health)

	require.ErrorIs(t, board.Check(t.Context(), "store", time.Millisecond, hang), context.DeadlineExceeded)
	assert.Equal(t, healthcheck.Unhealthy, board.Results()[0].Health)
}
