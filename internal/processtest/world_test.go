//go:build linux

package processtest_test

import (
	"context"
	"errors"
	"flag"
	"math/rand/v2"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/detecting-tension/detecting-tension/eventlog"
	"github.com/detecting-tension/detecting-tension/eventlog/esdb"
	"github.com/detecting-tension/detecting-tension/internal/flowtest"
	"github.com/detecting-tension/detecting-tension/internal/teststore"
	"github.com/detecting-tension/detecting-tension/junction"
	"github.com/detecting-tension/detecting-tension/statemachine"
)

var seed = flag.Uint64("seed", 1, "decides the upstream events, and the pauses before faults")

// blockInterval is the time between two blocks of a load.
const blockInterval = 30 * time.Millisecond

// world is one node's streams, and the processes that work on them.
type world struct {
	*flowtest.World
	t        *testing.T
	url      string
	producer *producer
	random   *rand.Rand
	// stopLoad ends the load, and returns once the last event of it is in the store.
	stopLoad func()
}

// newWorld is on the named server, or else on a store process of its own.
func newWorld(t *testing.T) *world {
	t.Helper()
	url := os.Getenv(teststore.Variable)
	if url != "" {
		return worldAt(t, url)
	}
	address := reserve(t)
	startStore(t, t.TempDir(), address)
	return worldAt(t, plainURL(address))
}

func plainURL(address string) string { return "esdb://" + address + "?tls=false" }

func startStore(t *testing.T, dir, address string) *process {
	t.Helper()
	store := spawn(t, nil, "store", "--dir", dir, "--listen", address)
	store.awaitLog(plainURL(address))
	return store
}

func worldAt(t *testing.T, url string) *world {
	t.Helper()
	config, err := esdb.Parse(url)
	require.NoError(t, err)
	store := teststore.Store{Dial: config.Dial, URL: url}
	w := &world{World: flowtest.New(t, store), t: t, url: url, random: rand.New(rand.NewPCG(*seed, 1)), stopLoad: func() {}}
	w.producer = &producer{Log: w.Log, store: store, next: map[string]uint64{}}
	w.Log = w.producer
	t.Cleanup(w.producer.hangUp)
	return w
}

// eachJunction runs a test in both modes, side by side.
func eachJunction(t *testing.T, test func(t *testing.T, mode junction.Mode)) {
	t.Helper()
	t.Parallel()
	for _, mode := range []junction.Mode{junction.Projection, junction.Direct} {
		t.Run(string(mode), func(t *testing.T) {
			t.Parallel()
			test(t, mode)
		})
	}
}

// command starts the binary with the world's settings.
func (w *world) command(url string, args ...string) *process {
	w.t.Helper()
	return spawn(w.t, []string{
		"TENSION_STORE=" + url, "TENSION_NODE=" + w.Node, "TENSION_OUTPUT_STREAM=" + w.Output,
		"TENSION_STAGING_STREAM=" + w.Staging, "TENSION_CONSENSUS_STREAM=" + w.Consensus,
	}, args...)
}

func (w *world) run(url string, mode junction.Mode, flags ...string) *service {
	w.t.Helper()
	address := reserve(w.t)
	args := append([]string{"run", "--listen", address, "--junction", string(mode)}, flags...)
	return &service{process: w.command(url, args...), address: address}
}

// pause sleeps for a seeded time below the limit.
func (w *world) pause(limit time.Duration) { time.Sleep(time.Duration(w.random.Int64N(int64(limit)))) }

// load plays blocks in the background until stopLoad. It ends on a tensed one, so a
// service that has written the last output has seen every input.
func (w *world) load() {
	ctx, stop := context.WithCancel(w.t.Context())
	var playing sync.WaitGroup
	playing.Go(func() {
		for round := *seed << 32; ctx.Err() == nil; round++ {
			letters := flowtest.Blocks(round, 4)
			letters += strings.Repeat("R", strings.Count(letters, "S")-strings.Count(letters, "R")) + "P"
			for block := range strings.SplitAfterSeq(letters, "P") {
				w.Play(block)
				time.Sleep(blockInterval)
			}
		}
	})
	w.stopLoad = func() {
		stop()
		playing.Wait()
	}
	w.t.Cleanup(w.stopLoad)
}

// finish ends the load, waits for every output owed, and stops the services. The
// stream is compared once more when nobody is left who could add to it.
func (w *world) finish(services ...*service) {
	w.t.Helper()
	w.stopLoad()
	want := w.Want(statemachine.Pull)
	require.NotEmpty(w.t, want)
	w.AwaitLines(want)
	for _, s := range services {
		s.awaitReady()
		s.terminate()
	}
	require.Equal(w.t, want, w.Got())
	w.t.Logf("%d outputs, as the plain count owes", len(want))
}

// reconnect replaces the connection that the test reads on, after the store was gone.
func (w *world) reconnect() { w.producer.Log = w.producer.store.Log(w.t) }

// producer appends upstream events on a connection of its own. It names the revision
// and tries until it is answered, so each event is written once though the store is killed.
type producer struct {
	// Log does everything but the appends.
	eventlog.Log
	store  teststore.Store
	writer eventlog.Log
	next   map[string]uint64
}

func (p *producer) Append(ctx context.Context, stream string, _ eventlog.Expected, events ...eventlog.Event) (uint64, error) {
	// A load that the end of its test interrupts still finishes its round.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), flowtest.Timeout)
	defer cancel()
	for {
		last, err := p.appendOnce(ctx, stream, events)
		if err == nil {
			p.next[stream] = last + 1
			return last, nil
		}
		mayPass := errors.Is(err, eventlog.ErrUnavailable) || errors.Is(err, eventlog.ErrTimeout)
		// A store that stays away must fail the test, not keep it waiting.
		if !mayPass || ctx.Err() != nil {
			return 0, err
		}
		p.hangUp()
		time.Sleep(pollInterval)
	}
}

func (p *producer) appendOnce(ctx context.Context, stream string, events []eventlog.Event) (last uint64, err error) {
	if p.writer == nil {
		writer, err := p.store.Dial(ctx)
		if err != nil {
			return 0, err
		}
		p.writer = writer
	}
	return p.writer.Append(ctx, stream, eventlog.ExpectNext(p.next[stream]), events...)
}

func (p *producer) hangUp() {
	if p.writer != nil {
		_ = p.writer.Close()
		p.writer = nil
	}
}
