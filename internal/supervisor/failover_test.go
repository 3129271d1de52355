package supervisor_test

import (
	"context"
	"iter"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/google/uuid"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/detecting-tension/detecting-tension/eventlog"
	"github.com/detecting-tension/detecting-tension/eventlog/embedded"
	"github.com/detecting-tension/detecting-tension/internal/flowtest"
	"github.com/detecting-tension/detecting-tension/internal/supervisor"
	"github.com/detecting-tension/detecting-tension/internal/teststore"
	"github.com/detecting-tension/detecting-tension/junction"
)

func byHand(t *testing.T, w *world, stream, kind, body string) {
	t.Helper()
	_, err := w.Log.Append(t.Context(), stream, eventlog.Any, eventlog.Event{ID: uuid.New(), Type: kind, JSON: true, Data: []byte(body)})
	require.NoError(t, err)
}

func TestOutputsGoOnAndTheProjectionIsRepaired(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		harm func(*testing.T, *world)
		// cause is what the status must name, if the harm degrades the service.
		cause string
	}{
		"disabled": {func(_ *testing.T, w *world) { w.command(eventlog.Disable) }, "is stopped"},
		"removed": {func(t *testing.T, w *world) {
			_, err := w.Flow(pull).Projection().Uninstall(t.Context(), w.Log)
			require.NoError(t, err)
		}, "is not installed"},
		"an append by hand": {func(t *testing.T, w *world) { byHand(t, w, w.inputStream(), "ConsensusReached", "{}") }, "is faulted"},
		"reset":             {func(_ *testing.T, w *world) { w.command(eventlog.Reset) }, ""},
		"its stream deleted": {func(t *testing.T, w *world) {
			require.NoError(t, w.Log.Delete(t.Context(), w.inputStream()))
		}, ""},
	} {
		t.Run(name, func(t *testing.T) {
			each(t, func(t *testing.T, w *world) {
				s := w.start()
				s.awaitReading(junction.Projection)
				w.Play("SRPSP")
				w.awaitInputs(5)
				test.harm(t, w)
				w.Play("RPP")
				w.Await(pull)
				if test.cause != "" {
					assert.NotEmpty(t, s.awaitChange(supervisor.Degraded, test.cause).Remedy)
				}
				s.awaitReading(junction.Projection)

				// An account that has only the input stream shows that it is whole again.
				s.stop()
				w.Play("SRP")
				w.start(plain)
				w.Await(pull)
			})
		})
	}
}

func TestASecondProjectionThatEmitsToTheInputStream(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		s := w.start()
		s.awaitReading(junction.Projection)
		w.Play("SRP")
		rival := w.Node + "_rival"
		require.NoError(t, w.Log.CreateProjection(t.Context(), rival, w.Flow(pull).Projection().Script))
		w.Play(flowtest.Blocks(8, 10))
		w.Await(pull)
		_ = w.Log.CommandProjection(t.Context(), rival, eventlog.Disable) // Only tidying.
	})
}

// stalling calls a stopped projection running, until the service restarts it.
type stalling struct {
	eventlog.Log
	stalled *atomic.Bool
}

func (s stalling) Projections(ctx context.Context) ([]eventlog.Projection, error) {
	listed, err := s.Log.Projections(ctx)
	for i := range listed {
		if s.stalled.Load() {
			listed[i].Status = "Running"
		}
	}
	return listed, err
}

func (s stalling) Projection(ctx context.Context, name string) (eventlog.Projection, error) {
	projection, err := s.Log.Projection(ctx, name)
	if s.stalled.Load() {
		projection.Status = "Running"
	}
	return projection, err
}

func (s stalling) CommandProjection(ctx context.Context, name string, command eventlog.Command) error {
	s.stalled.Store(false)
	return s.Log.CommandProjection(ctx, name, command)
}

func TestAProjectionThatRunsAndEmitsNothing(t *testing.T) {
	each(t, func(_ *testing.T, w *world) {
		var stalled atomic.Bool
		s := w.start(through(func(log eventlog.Log) eventlog.Log { return stalling{log, &stalled} }))
		s.awaitReading(junction.Projection)
		stalled.Store(true)
		w.command(eventlog.Disable)
		w.Play("SRP")
		w.Await(pull)
		s.awaitChange(supervisor.Degraded, "is stalled")
		s.awaitReading(junction.Projection)
	})
}

// hanging is a node whose projections have not started.
type hanging struct{ eventlog.Log }

func (hanging) Projections(ctx context.Context) ([]eventlog.Projection, error) {
	<-ctx.Done()
	return nil, ctx.Err()
}

func TestAStatusCallThatHangs(t *testing.T) {
	each(t, func(_ *testing.T, w *world) {
		s := w.start(through(func(log eventlog.Log) eventlog.Log { return hanging{log} }))
		w.Play("SRP")
		w.Await(pull)
		s.awaitChange(supervisor.Degraded, "does not answer about projections")
	})
}

func TestAServerWithoutProjections(t *testing.T) {
	t.Parallel()
	w := newWorld(t, teststore.GRPC(t, embedded.WithoutProjections()))
	s := w.start()
	w.Play("SRP")
	w.Await(pull)
	assert.Contains(t, s.awaitChange(supervisor.Degraded, "runs no projections").Remedy, "--run-projections=All")
}

// silent leaves the first subscription of the service's life open, and gives nothing more once it is muted.
type silent struct {
	eventlog.Log
	opened *atomic.Int32
	muted  *atomic.Bool
}

func mute[T any](ctx context.Context, s silent, all iter.Seq2[T, error]) iter.Seq2[T, error] {
	first := s.opened.Add(1) == 1
	return func(yield func(T, error) bool) {
		for element, err := range all {
			if first && s.muted.Load() && ctx.Err() == nil {
				continue
			}
			if !yield(element, err) {
				return
			}
		}
	}
}

func (s silent) Subscribe(ctx context.Context, stream string, from uint64) iter.Seq2[eventlog.Record, error] {
	return mute(ctx, s, s.Log.Subscribe(ctx, stream, from))
}

func TestASilentSubscriptionIsOpenedAgain(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		w.install()
		var (
			opened atomic.Int32
			muted  atomic.Bool
		)
		s := w.start(plain, through(func(log eventlog.Log) eventlog.Log { return silent{log, &opened, &muted} }))
		w.Play("SRP")
		w.Await(pull)
		muted.Store(true)
		w.Play("P")
		w.Await(pull)
		s.awaitChange(supervisor.Checking, "the subscription is silent")
		assert.EqualValues(t, 1, s.Status().Totals.Restarts)
	})
}

func TestABulkImportIsNoFailure(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		s := w.start()
		s.awaitReading(junction.Projection)
		w.Play(strings.Repeat("S", 1500) + strings.Repeat("R", 1500) + "P")
		w.Await(pull)
		assert.Zero(t, s.Status().Totals.Restarts)
		s.awaitReading(junction.Projection)
	})
}

// ordering notes whether $all was being followed when the projection was created.
type ordering struct {
	eventlog.Log
	following, followedFirst *atomic.Bool
}

func (o ordering) SubscribeAll(ctx context.Context, after eventlog.Position, prefixes []string) iter.Seq2[eventlog.Message, error] {
	o.following.Store(true)
	return o.Log.SubscribeAll(ctx, after, prefixes)
}

func (o ordering) CreateProjection(ctx context.Context, name, script string) error {
	o.followedFirst.Store(o.following.Load())
	return o.Log.CreateProjection(ctx, name, script)
}

func TestALongBacklogIsFoldedBeforeTheProjectionIsInstalled(t *testing.T) {
	t.Parallel()
	w := newWorld(t, teststore.GRPC(t))
	w.Play(strings.Repeat("SRP", 4), func(e *eventlog.Event) { e.Metadata = make([]byte, 500_000) })
	var following, followedFirst atomic.Bool
	s := w.start(through(func(log eventlog.Log) eventlog.Log { return ordering{log, &following, &followedFirst} }))
	w.Await(pull)
	s.awaitReading(junction.Projection)
	assert.True(t, followedFirst.Load())
}

// forgetful loses the answer to every other append that went through.
type forgetful struct {
	eventlog.Log
	appends *atomic.Int32
}

func (f forgetful) Append(ctx context.Context, stream string, expected eventlog.Expected, events ...eventlog.Event) (uint64, error) {
	revision, err := f.Log.Append(ctx, stream, expected, events...)
	if n := f.appends.Add(1); err == nil && n%2 == 1 {
		return 0, []error{eventlog.ErrTimeout, eventlog.ErrUnavailable}[n/2%2]
	}
	return revision, err
}

func TestLostAcknowledgements(t *testing.T) {
	each(t, func(_ *testing.T, w *world) {
		var appends atomic.Int32
		w.start(direct, through(func(log eventlog.Log) eventlog.Log { return forgetful{log, &appends} }))
		for range 6 {
			w.Play("SRPP")
			w.Await(pull)
		}
	})
}

func TestAPlainAccount(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		w.Play("SRP")
		assert.Contains(t, w.start(plain, direct).awaitChange(supervisor.Checking, "may not read $all").Remedy, "--junction projection")
		s := w.start(plain)
		assert.Contains(t, s.awaitChange(supervisor.Checking, "may not manage projection").Remedy, "install")
		w.install()
		w.Await(pull)
		status := s.await("running", func(status supervisor.Status) bool { return status.State == supervisor.Running })
		assert.False(t, status.Source.ReadsAll)
		s.await("unsure of its lag", func(status supervisor.Status) bool { return status.LagSeconds == nil })

		w.command(eventlog.Reset)
		w.awaitInputs(6)
		w.Play("SRP")
		w.Await(pull)
	})
}

// unreadable fails every read of one stream, while failing is set.
type unreadable struct {
	eventlog.Log
	stream  string
	err     error
	failing *atomic.Bool
}

func (u unreadable) Read(ctx context.Context, stream string, within eventlog.Range) iter.Seq2[eventlog.Record, error] {
	if stream == u.stream && u.failing.Load() {
		return func(yield func(eventlog.Record, error) bool) { yield(eventlog.Record{}, u.err) }
	}
	return u.Log.Read(ctx, stream, within)
}

func TestAPlainAccountIsToldThatItMustReadTheInputStream(t *testing.T) {
	t.Parallel()
	w := newWorld(t, teststore.Embedded(t))
	w.install()
	w.Play("SRP")
	var denied atomic.Bool
	denied.Store(true)
	s := w.start(plain, through(func(log eventlog.Log) eventlog.Log {
		return unreadable{log, w.inputStream(), eventlog.ErrDenied, &denied}
	}))
	assert.Contains(t, s.awaitChange(supervisor.Checking, "neither $all nor the input stream").Remedy, "ACL")
	denied.Store(false)
	w.Await(pull)
}

func TestASlowReadOfTheInputStreamIsNotBlamedOnTheStream(t *testing.T) {
	t.Parallel()
	w := newWorld(t, teststore.Embedded(t))
	w.Play("SRP")
	var slow atomic.Bool
	slow.Store(true)
	s := w.start(through(func(log eventlog.Log) eventlog.Log {
		return unreadable{log, w.inputStream(), context.DeadlineExceeded, &slow}
	}))
	assert.Contains(t, s.awaitChange(supervisor.Degraded, "cannot be read").Remedy, "load")
	w.Await(pull)
}

func TestAGapInTheInputStreamIsNeverFoldedOver(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		w.install()
		s := w.start(plain)
		w.Play("SRP")
		w.Await(pull)
		s.stop()
		truncate := func(before uint64) {
			require.NoError(t, eventlog.SetRetention(t.Context(), w.Log, w.inputStream(), eventlog.Any, eventlog.Retention{TruncateBefore: before}))
		}

		// Losing only what was taken is no gap.
		w.Play("P")
		w.awaitInputs(4)
		truncate(3)
		s = w.start(plain)
		w.Await(pull)
		s.stop()

		before := w.Want(pull)
		w.Play("SPRP")
		w.awaitInputs(8)
		truncate(5)
		s = w.start(plain)
		assert.Contains(t, s.awaitChange(supervisor.Checking, "revisions 4 to 4").Remedy, "reset the projection")
		assert.Equal(t, 1, strings.Count(s.log(), "has a gap"))
		assert.Equal(t, before, w.Got())

		w.command(eventlog.Reset)
		w.Await(pull)
	})
}
