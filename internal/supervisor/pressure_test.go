package supervisor_test

import (
	"context"
	"fmt"
	"iter"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/detecting-tension/detecting-tension/eventlog"
	"github.com/detecting-tension/detecting-tension/input"
	"github.com/detecting-tension/detecting-tension/internal/teststore"
	"github.com/detecting-tension/detecting-tension/junction"
	"github.com/detecting-tension/detecting-tension/statemachine"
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

// slowLink takes its time over each append and each upstream event, and notes what is under way at once.
type slowLink struct {
	eventlog.Log
	mu sync.Mutex
	// readingBacklog counts the subscriptions that have not caught up.
	readingBacklog int
	// appends counts those of outputs, and duringBacklog those that ended beside such a subscription.
	appends, duringBacklog int
}

func (l *slowLink) Append(ctx context.Context, stream string, expected eventlog.Expected, events ...eventlog.Event) (uint64, error) {
	time.Sleep(20 * time.Millisecond)
	l.mu.Lock()
	if events[0].Type == "Tensed" {
		l.appends++
		l.duringBacklog += l.readingBacklog
	}
	l.mu.Unlock()
	return l.Log.Append(ctx, stream, expected, events...)
}

func (l *slowLink) SubscribeAll(ctx context.Context, after eventlog.Position, prefixes []string) iter.Seq2[eventlog.Message, error] {
	count := func(change int) {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.readingBacklog += change
	}
	return func(yield func(eventlog.Message, error) bool) {
		count(1)
		endBacklog := sync.OnceFunc(func() { count(-1) })
		defer endBacklog()
		for message, err := range l.Log.SubscribeAll(ctx, after, prefixes) {
			time.Sleep(time.Millisecond)
			if message.Kind == eventlog.CaughtUp {
				endBacklog()
			}
			if !yield(message, err) {
				return
			}
		}
	}
}

func TestTheReadingOfABacklogGivesWayToABurstOfAppends(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const nodes = 600
		w := newFleetWorld(t, teststore.Embedded(t), junction.Direct, statemachine.Once)
		for node := range nodes {
			w.play(fmt.Sprintf("S%d R%[1]d", node))
		}
		w.play("P")
		w.play(strings.Repeat("Sz ", 2000))
		w.play("S0 R0 P")

		link := &slowLink{}
		w.start(serving(w.fleet), through(func(log eventlog.Log) eventlog.Log {
			link.Log = log
			return link
		}))
		w.await("0", "P1 1-1", "P2 2-2")
		for node := 1; node < nodes; node++ {
			w.await(strconv.Itoa(node), "P1 1-1")
		}
		link.mu.Lock()
		defer link.mu.Unlock()
		assert.Equal(t, nodes+1, link.appends)
		assert.Zero(t, link.duringBacklog)
	})
}

func TestAPlainAccountThatWaitsForItsProjectionWritesLittle(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t, teststore.Embedded(t))
		w.install()
		w.command(eventlog.Disable)
		w.start(plain)
		time.Sleep(10 * time.Minute)

		lease := "detecting_tension_lease-" + w.Flow(pull).Projection().Name
		written, err := w.Log.Next(t.Context(), lease)
		require.NoError(t, err)
		assert.LessOrEqual(t, written, uint64(40), "a few events a minute")
		oldest, _, err := eventlog.First(w.Log.Read(t.Context(), lease, eventlog.Range{}))
		require.NoError(t, err)
		assert.Equal(t, written-1, oldest.Revision, "all but the last have expired")

		w.command(eventlog.Enable)
		w.Play("SRP")
		w.Await(pull)
	})
}
