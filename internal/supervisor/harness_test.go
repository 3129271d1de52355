package supervisor_test

import (
	"bytes"
	"context"
	"flag"
	"iter"
	"log/slog"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/detecting-tension/detecting-tension/eventlog"
	"github.com/detecting-tension/detecting-tension/input"
	"github.com/detecting-tension/detecting-tension/internal/flowtest"
	"github.com/detecting-tension/detecting-tension/internal/supervisor"
	"github.com/detecting-tension/detecting-tension/internal/teststore"
	"github.com/detecting-tension/detecting-tension/junction"
	"github.com/detecting-tension/detecting-tension/pipe"
	"github.com/detecting-tension/detecting-tension/statemachine"
)

const (
	pull  = statemachine.Pull
	eager = statemachine.Eager
)

func TestMain(m *testing.M) {
	// These tests mostly wait, so many more can run at once than there are cores.
	// A real server faults a script that it is too busy to run in time.
	if os.Getenv(teststore.Variable) == "" {
		_ = flag.Set("test.parallel", "16")
	}
	goleak.VerifyTestMain(m)
}

type world struct {
	*flowtest.World
	t     *testing.T
	store teststore.Store
	// mode is the junction of a service that is given no other.
	mode junction.Mode
}

// each runs a test on every store, side by side.
func each(t *testing.T, test func(t *testing.T, w *world)) {
	t.Helper()
	t.Parallel()
	teststore.Each(t, func(t *testing.T, store teststore.Store) {
		t.Parallel()
		test(t, newWorld(t, store))
	})
}

func newWorld(t *testing.T, store teststore.Store) *world {
	return &world{flowtest.New(t, store), t, store, junction.Projection}
}

// service is a supervisor under test, with what it has told.
type service struct {
	*supervisor.Supervisor
	t    *testing.T
	stop func()

	mu      sync.Mutex
	logged  bytes.Buffer
	changes []supervisor.Status
}

func (s *service) Write(line []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.logged.Write(line)
}

func (s *service) Changed(status supervisor.Status) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.changes = append(s.changes, status)
}

func (s *service) Reported(*pipe.Report) {}

func (s *service) NodeChanged(supervisor.NodeSummary) {}

func (s *service) log() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.logged.String()
}

type option func(*supervisor.Config)

func direct(config *supervisor.Config) { config.Junction = junction.Direct }

func flow(f pipe.Flow) option {
	return func(config *supervisor.Config) { config.Fleet = pipe.Fleet{Flow: f} }
}

// through puts a wrapper around each connection.
func through(wrap func(eventlog.Log) eventlog.Log) option {
	return func(config *supervisor.Config) {
		dial := config.Dial
		config.Dial = func(ctx context.Context) (eventlog.Log, error) {
			log, err := dial(ctx)
			if err != nil {
				return nil, err
			}
			return wrap(log), nil
		}
	}
}

func (w *world) start(options ...option) *service {
	s := &service{t: w.t}
	config := supervisor.Config{
		Dial: w.store.Dial, Fleet: pipe.Fleet{Flow: w.Flow(pull)}, Junction: w.mode,
		Logger: slog.New(slog.NewTextHandler(s, nil)), Watchers: []supervisor.Watcher{s},
	}
	for _, option := range options {
		option(&config)
	}
	s.Supervisor = supervisor.New(config)
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { s.Run(ctx) })
	s.stop = func() {
		cancel()
		running.Wait()
	}
	w.t.Cleanup(func() {
		if s.stop(); w.t.Failed() {
			w.t.Logf("status %+v, log:\n%s", s.Status(), s.log())
		}
	})
	return s
}

func (s *service) await(what string, holds func(supervisor.Status) bool) supervisor.Status {
	s.t.Helper()
	for deadline := time.Now().Add(flowtest.Timeout); ; time.Sleep(10 * time.Millisecond) {
		if status := s.Status(); holds(status) {
			return status
		}
		require.True(s.t, time.Now().Before(deadline), "the service never came to be %s", what)
	}
}

func (s *service) awaitReading(mode junction.Mode) {
	s.t.Helper()
	s.await("running on "+string(mode), func(status supervisor.Status) bool {
		return status.State == supervisor.Running && status.Source.Reading == mode
	})
}

// awaitChange waits for a state to have been entered for a cause, however briefly.
func (s *service) awaitChange(state supervisor.State, cause string) (found supervisor.Status) {
	s.t.Helper()
	s.await(string(state)+" for "+cause, func(supervisor.Status) bool {
		s.mu.Lock()
		defer s.mu.Unlock()
		for _, found = range s.changes {
			if found.State == state && strings.Contains(found.Cause, cause) {
				return true
			}
		}
		return false
	})
	return found
}

func (s *service) awaitNotice(cause, remedy string) {
	s.t.Helper()
	s.await("noticing "+cause, func(status supervisor.Status) bool {
		for _, notice := range status.Notices {
			if strings.Contains(notice.Cause, cause) && strings.Contains(notice.Remedy, remedy) {
				return true
			}
		}
		return false
	})
}

// command applies a command to the world's projection, as an administrator would.
func (w *world) command(command eventlog.Command) {
	w.t.Helper()
	require.EventuallyWithT(w.t, func(t *assert.CollectT) {
		require.NoError(t, w.Log.CommandProjection(w.t.Context(), w.Flow(pull).Projection().Name, command))
	}, flowtest.Timeout, 50*time.Millisecond)
}

func (w *world) install() {
	w.t.Helper()
	ctx, cancel := context.WithTimeout(w.t.Context(), flowtest.Timeout)
	defer cancel()
	installed := w.Flow(pull)
	w.t.Cleanup(func() { w.Uninstall(installed) })
	require.NoError(w.t, installed.Projection().Install(ctx, w.Log))
}

func (w *world) inputStream() string { return w.Flow(pull).Projection().Target }

func (w *world) awaitInputs(n int) {
	w.t.Helper()
	require.Eventually(w.t, func() bool { return len(w.Records(w.inputStream())) >= n }, flowtest.Timeout, 25*time.Millisecond)
}

// setInTransit does what `correct --in-transit` does.
func (w *world) setInTransit(proposals uint64) {
	w.t.Helper()
	next, err := w.Log.Next(w.t.Context(), w.Output)
	require.NoError(w.t, err)
	correction := input.Correction{InTransit: proposals, Seen: input.StreamEnd{Stream: w.Output, Next: next}}
	require.NoError(w.t, junction.SetInTransit(w.t.Context(), w.Log, w.Node, correction))
}

// plainAccount may neither read $all nor manage projections.
type plainAccount struct{ eventlog.Log }

var plain = through(func(log eventlog.Log) eventlog.Log { return plainAccount{log} })

func (plainAccount) FirstAfter(context.Context, eventlog.Position, []string) (eventlog.Record, bool, error) {
	return eventlog.Record{}, false, eventlog.ErrDenied
}

func (plainAccount) Recent(context.Context, int) iter.Seq2[eventlog.Record, error] {
	return func(yield func(eventlog.Record, error) bool) { yield(eventlog.Record{}, eventlog.ErrDenied) }
}

func (plainAccount) SubscribeAll(context.Context, eventlog.Position, []string) iter.Seq2[eventlog.Message, error] {
	return func(yield func(eventlog.Message, error) bool) { yield(eventlog.Message{}, eventlog.ErrDenied) }
}

func (plainAccount) CreateProjection(context.Context, string, string) error {
	return eventlog.ErrDenied
}

func (plainAccount) CommandProjection(context.Context, string, eventlog.Command) error {
	return eventlog.ErrDenied
}
