package output_test

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"os/exec"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/detecting-tension/detecting-tension/eventlog"
	"github.com/detecting-tension/detecting-tension/internal/teststore"
	"github.com/detecting-tension/detecting-tension/output"
)

// followed is an output stream, and a follower whose connections a test can spoil.
type followed struct {
	output.Follower
	t       *testing.T
	ctx     context.Context //nolint:containedctx // It lives as long as the test.
	log     eventlog.Log
	written uint64
	retried []error
	// spoil is given each new connection and its number, from 1.
	spoil func(dial int, log eventlog.Log) (eventlog.Log, error)
}

func newFollowed(t *testing.T, store teststore.Store, outputs int) *followed {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	t.Cleanup(cancel)
	f := &followed{t: t, ctx: ctx, log: store.Log(t)}
	dials := 0
	f.Follower = output.Follower{
		Stream:   teststore.Name(t),
		Retrying: func(err error) { f.retried = append(f.retried, err) },
		Dial: func(ctx context.Context) (eventlog.Log, error) {
			log, err := store.Dial(ctx)
			dials++
			if err != nil || f.spoil == nil {
				return log, err
			}
			return f.spoil(dials, log)
		},
	}
	f.write(outputs)
	return f
}

func (f *followed) write(n int) {
	stream := output.Stream{Name: f.Stream, Type: "Tensed", Node: "n"}
	for range n {
		tensed := stream.Tensed(eventlog.Locator{Stream: "block", Revision: f.written}, f.written, f.written)
		_, err := f.log.Append(f.ctx, f.Stream, eventlog.Any, stream.Encode(tensed, 0))
		require.NoError(f.t, err)
		f.written++
	}
}

func (f *followed) expire(before uint64) {
	require.NoError(f.t, eventlog.SetRetention(f.ctx, f.log, f.Stream, eventlog.Any, eventlog.Retention{TruncateBefore: before}))
}

// expect requires these revisions, and calls then after each.
func (f *followed) expect(outputs iter.Seq2[output.Recorded, error], want []uint64, then func(revision uint64)) {
	f.t.Helper()
	var got []uint64
	for tensed, err := range outputs {
		require.NoError(f.t, err)
		require.Equal(f.t, tensed.Revision, tensed.Staged)
		got = append(got, tensed.Revision)
		if len(got) == len(want) {
			break
		}
		if then != nil {
			then(tensed.Revision)
		}
	}
	require.Equal(f.t, want, got)
}

func ending(outputs iter.Seq2[output.Recorded, error]) (revisions []uint64, last error) {
	for tensed, err := range outputs {
		last = err
		if err == nil {
			revisions = append(revisions, tensed.Revision)
		}
	}
	return revisions, last
}

// faultyLog is a connection whose subscription gives so many records and then fails, or falls silent.
type faultyLog struct {
	eventlog.Log
	records int
	failure error
	// subscribing runs between the follower's look at the stream and its subscription.
	subscribing func()
}

func (s faultyLog) Subscribe(ctx context.Context, stream string, from uint64) iter.Seq2[eventlog.Record, error] {
	return func(yield func(eventlog.Record, error) bool) {
		if s.subscribing != nil {
			s.subscribing()
		}
		next, stop := iter.Pull2(s.Log.Subscribe(ctx, stream, from))
		defer stop()
		for range s.records {
			if record, err, _ := next(); !yield(record, err) || err != nil {
				return
			}
		}
		if s.failure == nil {
			<-ctx.Done()
			s.failure = ctx.Err()
		}
		yield(eventlog.Record{}, s.failure)
	}
}

type mayNotWrite struct{ eventlog.Log }

func (mayNotWrite) Next(context.Context, string) (uint64, error) { return 0, eventlog.ErrDenied }

func TestFollowerStarts(t *testing.T) {
	teststore.Each(t, func(t *testing.T, store teststore.Store) {
		f := newFollowed(t, store, 3)
		f.expect(f.All(f.ctx, output.FromStart()), []uint64{0, 1, 2}, nil)
		f.expect(f.All(f.ctx, output.After(0)), []uint64{1, 2, 3}, func(revision uint64) { f.write(int(revision) - 1) })
		f.expire(2)
		f.expect(f.All(f.ctx, output.FromStart()), []uint64{2, 3}, nil)
		f.expect(f.All(f.ctx, output.After(1)), []uint64{2, 3}, nil)
		require.Empty(t, f.retried)
	})
}

func TestFollowerLatestPassesOverStaleOutputs(t *testing.T) {
	teststore.Each(t, func(t *testing.T, store teststore.Store) {
		f := newFollowed(t, store, 5)
		f.expire(3)
		f.expect(f.Latest(f.ctx, output.After(0)), []uint64{4, 7, 10}, func(uint64) { f.write(3) })
	})
}

func TestFollowerReconnectsWithNoGapAndNoRepeat(t *testing.T) {
	teststore.Each(t, func(t *testing.T, store teststore.Store) {
		f := newFollowed(t, store, 5)
		f.spoil = func(dial int, log eventlog.Log) (eventlog.Log, error) {
			if dial == 2 {
				return nil, errors.Join(eventlog.ErrUnavailable, log.Close())
			}
			return faultyLog{Log: log, records: 2, failure: eventlog.ErrUnavailable}, nil
		}
		f.expect(f.All(f.ctx, output.FromStart()), []uint64{0, 1, 2, 3, 4}, nil)
		require.Len(t, f.retried, 3)
		require.ErrorIs(t, f.retried[2], eventlog.ErrUnavailable)
	})
}

func TestFollowerFixesTheEndOnce(t *testing.T) {
	teststore.Each(t, func(t *testing.T, store teststore.Store) {
		for _, before := range []uint64{0, 2} {
			f := newFollowed(t, store, int(before))
			f.spoil = func(dial int, log eventlog.Log) (eventlog.Log, error) {
				if dial == 1 {
					return faultyLog{Log: log, failure: eventlog.ErrUnavailable, subscribing: func() { f.write(2) }}, nil
				}
				return log, nil
			}
			f.expect(f.All(f.ctx, output.FromEnd()), []uint64{before, before + 1}, nil)
		}
	})
}

func TestFollowerRefusesWhatIsGoneOrNeverWas(t *testing.T) {
	teststore.Each(t, func(t *testing.T, store teststore.Store) {
		f := newFollowed(t, store, 0)
		ends := func(from output.Start) error {
			revisions, err := ending(f.All(f.ctx, from))
			require.Empty(t, revisions)
			require.ErrorContains(t, err, f.Stream)
			return err
		}
		gap := func(from output.Start) output.GapError {
			var gap *output.GapError
			require.ErrorAs(t, ends(from), &gap)
			return *gap
		}
		require.ErrorIs(t, ends(output.After(0)), output.ErrPastEnd)
		f.write(5)
		require.ErrorIs(t, ends(output.After(5)), output.ErrPastEnd)
		require.ErrorIs(t, ends(output.After(eventlog.End)), output.ErrPastEnd)
		f.expire(3)
		require.Equal(t, output.GapError{First: 1, Last: 2}, gap(output.After(0)))
		require.NoError(t, f.log.Delete(f.ctx, f.Stream))
		require.Equal(t, output.GapError{First: 3, Last: 4}, gap(output.After(2)))

		// An account that may only read learns of it from the next output.
		f.spoil = func(_ int, log eventlog.Log) (eventlog.Log, error) {
			return mayNotWrite{faultyLog{Log: log, records: 1, subscribing: func() { f.write(1) }}}, nil
		}
		require.Equal(t, output.GapError{First: 3, Last: 4}, gap(output.After(2)))

		require.NoError(t, f.log.Tombstone(f.ctx, f.Stream))
		require.ErrorIs(t, ends(output.FromStart()), eventlog.ErrTombstoned)
	})
}

func TestFollowerFindsASilentSubscription(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFollowed(t, teststore.Embedded(t), 3)
		f.spoil = func(_ int, log eventlog.Log) (eventlog.Log, error) { return faultyLog{Log: log, records: 2}, nil }
		// Neither a slow caller nor an idle stream is silence.
		f.expect(f.All(f.ctx, output.FromStart()), []uint64{0, 1, 2}, func(uint64) { time.Sleep(10 * time.Second) })
		_, err := ending(f.All(f.ctx, output.FromEnd()))
		require.ErrorIs(t, err, context.DeadlineExceeded)
		require.Len(t, f.retried, 1)
		require.ErrorContains(t, f.retried[0], "silent")
	})
}

func TestFollowerGivesUpOnlyOnWhatNoRetryMends(t *testing.T) {
	hopeless := []error{eventlog.ErrCredentials, eventlog.ErrDenied, eventlog.ErrTombstoned}
	for _, failure := range append(hopeless, eventlog.ErrUnavailable, eventlog.ErrTimeout, eventlog.ErrCertificate) {
		synctest.Test(t, func(t *testing.T) {
			retries := 0
			follower := output.Follower{
				Stream: "s", Retrying: func(error) { retries++ },
				Dial: func(context.Context) (eventlog.Log, error) { return nil, fmt.Errorf("connecting: %w", failure) },
			}
			ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
			defer cancel()
			_, err := ending(follower.Latest(ctx, output.FromEnd()))
			if slices.Contains(hopeless, failure) {
				require.ErrorIs(t, err, failure)
				require.Zero(t, retries)
			} else {
				require.ErrorIs(t, err, context.DeadlineExceeded)
				require.InDelta(t, 36, retries, 12, "about one in two seconds")
			}
		})
	}
}

func TestConsumersLinkNeitherTheEmbeddedStoreNorJavaScript(t *testing.T) {
	imports, err := exec.CommandContext(t.Context(), "go", "list", "-deps", ".", "../eventlog/esdb", "../examples/staging").Output()
	require.NoError(t, err)
	require.Contains(t, string(imports), "EventStore-Client-Go")
	require.NotRegexp(t, `goja|bbolt|eventlog/embedded`, string(imports))
}
