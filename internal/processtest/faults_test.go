//go:build linux

package processtest_test

import (
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/detecting-tension/detecting-tension/eventlog"
	"github.com/detecting-tension/detecting-tension/internal/flowtest"
	"github.com/detecting-tension/detecting-tension/internal/supervisor"
	"github.com/detecting-tension/detecting-tension/junction"
	"github.com/detecting-tension/detecting-tension/pipe"
	"github.com/detecting-tension/detecting-tension/statemachine"
)

// flushTimeout is how long a stopping service waits for the store.
const flushTimeout = 3 * time.Second

func TestTheServiceIsKilled(t *testing.T) {
	eachJunction(t, func(t *testing.T, mode junction.Mode) {
		w := newWorld(t)
		w.load()
		for round := range 8 {
			s := w.run(w.url, mode)
			s.awaitLog("listening")
			// Every other kill falls into the start: the install, the recovery or the catching up.
			if round%2 == 1 {
				s.awaitWork()
			}
			w.pause(60 * time.Millisecond)
			s.kill()
		}
		w.finish(w.run(w.url, mode))
	})
}

func TestTheStoreIsKilled(t *testing.T) {
	eachJunction(t, func(t *testing.T, mode junction.Mode) {
		dir := t.TempDir()
		address := reserve(t)
		store := startStore(t, dir, address)
		w := worldAt(t, plainURL(address))
		s := w.run(w.url, mode)
		w.load()
		for range 4 {
			s.awaitWork()
			w.pause(200 * time.Millisecond)
			store.kill()
			s.awaitChecking()
			store = startStore(t, dir, address)
		}
		w.reconnect()
		w.finish(s)
	})
}

// A frozen store accepts connections, and once thawed finds requests that their senders have given up.
func TestTheStoreIsFrozenAndThawed(t *testing.T) {
	t.Parallel()
	address := reserve(t)
	store := startStore(t, t.TempDir(), address)
	w := worldAt(t, plainURL(address))
	stays := w.run(w.url, junction.Projection)
	leaves := w.run(w.url, junction.Direct)
	w.load()
	stays.awaitWork()
	leaves.awaitWork()
	store.signal(syscall.SIGSTOP)
	stays.awaitChecking()
	leaves.awaitChecking()
	w.pause(300 * time.Millisecond)
	leaves.terminate()
	store.signal(syscall.SIGCONT)
	w.reconnect()
	stays.awaitWork()
	w.finish(stays)
}

func TestTheStoreIsDownAtTheStart(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.Play(flowtest.Blocks(*seed, 20))
	p := newProxy(t, w.url)
	s := w.run(p.url, junction.Projection)
	assert.Equal(t, supervisor.Checking, s.awaitCause("connection refused").State)
	assert.Equal(t, 1, spawn(t, nil, "status", "--listen", s.address).wait())

	p.open()
	w.finish(s)
}

func TestTheAnswerToAnAppendIsLost(t *testing.T) {
	eachJunction(t, func(t *testing.T, mode junction.Mode) {
		w := newWorld(t)
		p := newProxy(t, w.url).open()
		s := w.run(p.url, mode)
		for owed := range uint64(3) {
			restarts := s.awaitReady().Totals.Restarts
			// The store answers only once the output can be read, so that answer never gets through.
			p.cutsAnswer.Store(new(func() bool {
				last, found, _ := eventlog.Last(t.Context(), w.Log, w.Output)
				return found && last.Revision >= owed
			}))
			w.Play("SRP")
			w.Await(statemachine.Pull)
			status := s.await("cut off", func(status supervisor.Status) bool {
				return status.Totals.Restarts > restarts && status.State == supervisor.Checking
			})
			require.Zero(t, status.Totals.Outputs, "the service has heard of an append")
			p.cutsAnswer.Store(nil)
		}
		w.Play("SPRP")
		w.finish(s)
	})
}

func TestConnectionsAreCutDelayedAndLeftHalfOpen(t *testing.T) {
	eachJunction(t, func(t *testing.T, mode junction.Mode) {
		w := newWorld(t)
		p := newProxy(t, w.url).open()
		s := w.run(p.url, mode)
		w.load()
		for _, fault := range []func(*link){(*link).cut, (*link).cut, (*link).silence, (*link).cut} {
			s.awaitWork()
			w.pause(100 * time.Millisecond)
			restarts := s.awaitReady().Totals.Restarts
			p.each(fault)
			s.await("starting again", func(status supervisor.Status) bool { return status.Totals.Restarts > restarts })
		}

		// The round trip is now longer than the sink's first wait for an answer.
		outputs := s.awaitReady().Totals.Outputs
		p.delay.Store(int64(150 * time.Millisecond))
		s.await("writing", func(status supervisor.Status) bool { return status.Totals.Outputs > outputs+5 })
		p.delay.Store(0)
		w.finish(s)
	})
}

func TestAReplicaIsFrozenAndThawed(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	replicas := []*service{w.run(w.url, junction.Projection), w.run(w.url, junction.Direct), w.run(w.url, junction.Projection)}
	w.load()
	awaitMoreOutputs := func() {
		wanted := len(w.Want(statemachine.Pull)) + 5
		until(t, "the outputs go on", func() bool {
			last, _, err := eventlog.Last(t.Context(), w.Log, w.Output)
			require.NoError(t, err)
			return last.Revision >= uint64(wanted)
		})
	}
	for _, frozen := range replicas {
		frozen.awaitWork()
		w.pause(100 * time.Millisecond)
		frozen.signal(syscall.SIGSTOP)
		awaitMoreOutputs()
		frozen.signal(syscall.SIGCONT)
	}

	// One sleeps past all of its deadlines, and wakes as the only writer.
	replicas[0].signal(syscall.SIGSTOP)
	time.Sleep(3500 * time.Millisecond)
	replicas[1].kill()
	replicas[2].kill()
	replicas[0].signal(syscall.SIGCONT)
	awaitMoreOutputs()
	w.finish(replicas[0])
}

func TestSIGTERMFlushes(t *testing.T) {
	eachJunction(t, func(t *testing.T, mode junction.Mode) {
		w := newWorld(t)
		w.load()
		flushes := 0
		until(t, "three stops have flushed", func() bool {
			s := w.run(w.url, mode)
			s.awaitWork()
			w.pause(200 * time.Millisecond)
			stopTook := s.terminate()
			// A starved store can outlast the flush, or have cost the service its connection.
			if stopTook > flushTimeout || strings.Contains(s.log(), `"msg":"checking"`) {
				return false
			}
			checkpoints, err := pipe.Fleet{Flow: w.Flow(statemachine.Pull)}.ReadCheckpoints(t.Context(), w.Log)
			require.NoError(t, err)
			require.Len(t, w.Got(), int(checkpoints[w.Node][0].NextOutput), "the last checkpoint covers every output")
			flushes++
			return flushes == 3
		})
		w.finish(w.run(w.url, mode))
	})
}

func TestSIGTERMOnAHalfOpenConnection(t *testing.T) {
	eachJunction(t, func(t *testing.T, mode junction.Mode) {
		w := newWorld(t)
		p := newProxy(t, w.url).open()
		s := w.run(p.url, mode)
		w.load()
		s.awaitWork()
		s.awaitWork()
		p.each((*link).silence)
		w.stopLoad()
		s.terminate()
		w.finish(w.run(p.url, mode))
	})
}
