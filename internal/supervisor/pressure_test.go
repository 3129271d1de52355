package supervisor_test

import (
	"context"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/detecting-tension/detecting-tension/eventlog"
	"github.com/detecting-tension/detecting-tension/input"
	"github.com/detecting-tension/detecting-tension/internal/teststore"
)

// heldBack holds every append until it is opened, and counts them.
type heldBack struct {
	eventlog.Log
	open    chan struct{}
	appends *atomic.Int32
}

func (g heldBack) Append(ctx context.Context, stream string, expected eventlog.Expected, events ...eventlog.Event) (uint64, error) {
	<-g.open
	g.appends.Add(1)
	return g.Log.Append(context.WithoutCancel(ctx), stream, expected, events...)
}

func TestASlowStoreHoldsBackTheFoldAndAnIdleServiceWritesNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const pulls = 6000
		w := newWorld(t, teststore.Embedded(t))
		w.Consensus = w.Node + "_" + strings.Repeat("long", 250) + "-*"
		metadata := []byte(`{"$correlationId":"` + strings.Repeat("x", input.MaxCorrelationID) + `"}`)
		for range pulls / 500 {
			w.Play(strings.Repeat("P", 500), func(e *eventlog.Event) { e.Metadata = metadata })
		}
		open := make(chan struct{})
		var appends atomic.Int32
		s := w.start(direct, through(func(log eventlog.Log) eventlog.Log { return heldBack{log, open, &appends} }))

		time.Sleep(time.Minute)
		assert.Less(t, s.Status().Totals.Pulled, uint64(pulls/2), "it holds the outputs of a few megabytes, not of a number of pulls")

		close(open)
		time.Sleep(time.Minute)
		w.Await(pull)
		before := appends.Load()
		time.Sleep(10 * time.Minute)
		s.stop()
		assert.Equal(t, before, appends.Load())
	})
}
