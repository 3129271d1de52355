package supervisor_test

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/detecting-tension/detecting-tension/eventlog"
	"github.com/detecting-tension/detecting-tension/eventlog/embedded"
	"github.com/detecting-tension/detecting-tension/input"
	"github.com/detecting-tension/detecting-tension/internal/flowtest"
	"github.com/detecting-tension/detecting-tension/internal/supervisor"
	"github.com/detecting-tension/detecting-tension/internal/teststore"
	"github.com/detecting-tension/detecting-tension/junction"
)

func TestStreamsDeletedOrExpiredAreNotRefilled(t *testing.T) {
	t.Parallel()
	remove := func(w *world, stream string) error { return w.Log.Delete(w.t.Context(), stream) }
	expire := func(w *world, stream string) error {
		return eventlog.SetRetention(w.t.Context(), w.Log, stream, eventlog.Any, eventlog.Retention{TruncateBefore: uint64(len(w.Records(stream)))})
	}
	for name, harm := range map[string]func(w *world, checkpoints string) []error{
		"outputs deleted":     func(w *world, _ string) []error { return []error{remove(w, w.Output)} },
		"outputs expired":     func(w *world, _ string) []error { return []error{expire(w, w.Output)} },
		"checkpoints deleted": func(w *world, c string) []error { return []error{remove(w, c)} },
		"both deleted":        func(w *world, c string) []error { return []error{remove(w, w.Output), remove(w, c)} },
		"both expired":        func(w *world, c string) []error { return []error{expire(w, w.Output), expire(w, c)} },
		"upstream deleted": func(w *world, _ string) []error {
			return []error{remove(w, w.Staging), expire(w, w.Node+"_maestro-block_2")}
		},
	} {
		t.Run(name, func(t *testing.T) {
			each(t, func(t *testing.T, w *world) {
				w.Play("SRPPSRP")
				// Once between two runs, and once under a running service.
				for _, stopped := range []bool{true, false} {
					s := w.start(direct)
					s.awaitReading(junction.Direct)
					w.Play("SRP")
					w.Await(pull)
					if stopped {
						s.stop()
					}
					for _, err := range harm(w, w.Flow(pull).CheckpointStream()) {
						require.NoError(t, err)
					}
				}
				w.Play("PSRP")
				w.Await(pull)
			})
		})
	}
}

func TestATombstonedCheckpointStreamStopsNothing(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		require.NoError(t, w.Log.Tombstone(t.Context(), w.Flow(pull).CheckpointStream()))
		s := w.start(direct)
		w.Play("SRP")
		w.Await(pull)
		s.awaitNotice("tombstoned", "outputs go on")
	})
}

func TestTheCheckpointStreamStaysSmall(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		metadata := eventlog.MetadataStream(w.Flow(pull).CheckpointStream())
		byHand(t, w, metadata, "$metadata", `{"owner":"operations"}`)
		w.Play("P")
		s := w.start(direct)
		w.Await(pull)
		s.stop()
		last, _, err := eventlog.Last(t.Context(), w.Log, metadata)
		require.NoError(t, err)
		assert.JSONEq(t, `{"owner":"operations","$maxCount":16}`, string(last.Data))
	})
}

// scavengeable is a world on a store that the test can scavenge.
func scavengeable(t *testing.T) (*world, *embedded.Store) {
	store, err := embedded.Open(t.TempDir(), embedded.WithoutSync())
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, store.Close()) })
	return newWorld(t, teststore.Store{Dial: store.Dial}), store
}

func TestAScavengeOfUpstream(t *testing.T) {
	t.Parallel()
	w, store := scavengeable(t)
	s := w.start()
	w.Play("SRPSSSP")
	s.await("level", func(status supervisor.Status) bool { return status.Totals.Pulled == 2 })
	s.stop()
	for _, stream := range []string{w.Staging, w.Node + "_maestro-block_0", w.Node + "_maestro-block_1"} {
		require.NoError(t, w.Log.Delete(t.Context(), stream))
	}
	require.NoError(t, store.Scavenge(t.Context()))

	s = w.start()
	w.Play("RRPRP")
	w.Await(pull)
	assert.Empty(t, s.Status().Notices, "what was folded is not missed")

	w.Output += "_new"
	w.start(direct).awaitNotice("the beginning of upstream is missing", "correct")
}

func TestARollingUpgradeAndARollback(t *testing.T) {
	t.Parallel()
	extra := junction.Route{Stream: "{node}_extra", Type: "Sealed", Input: input.LocalProposalStaged}
	t.Run("a new rule", func(t *testing.T) {
		each(t, func(t *testing.T, w *world) {
			old := w.start()
			w.Play("SRPSRP")
			w.Await(pull)
			want := w.Want(pull)
			past := len(w.Want(eager))

			upgraded := w.start(flow(w.Flow(eager)))
			upgraded.awaitReading(junction.Projection)
			w.Play("SR")
			w.AwaitLines(slices.Concat(want, w.Want(eager)[past:]))
			w.Play("SRSRS")
			w.AwaitLines(slices.Concat(want, w.Want(eager)[past:]))
			w.Play("R")
			want = slices.Concat(want, w.Want(eager)[past:])
			w.AwaitLines(want)
			upgraded.stop()

			// The old process owes this one by its rule, and finds that it may not write it.
			past = len(w.Want(pull))
			w.Play("P")
			old.awaitChange(supervisor.Checking, "has been replaced")
			assert.Equal(t, want, w.Got())

			w.start()
			w.Play("SRP")
			w.AwaitLines(slices.Concat(want, w.Want(pull)[past:]))
		})
	})
	t.Run("new routes", func(t *testing.T) {
		each(t, func(t *testing.T, w *world) {
			byHand(t, w, w.Node+"_extra", "Sealed", "{}")
			old := w.start()
			old.awaitReading(junction.Projection)
			w.Play("PSRP")
			w.Await(pull)
			want := w.Want(pull)

			upgraded := w.start(flow(w.Flow(pull, extra)))
			upgraded.awaitReading(junction.Projection)
			assert.EqualValues(t, 1, upgraded.Status().InTransit, "the count is made anew")
			old.awaitChange(supervisor.Degraded, "has given way")
			old.stop()

			w.Play("PRP")
			w.AwaitLines(append(want, fmt.Sprintf("2@%s_maestro-block_2 staged 2 released 2", w.Node)))
		})
	})
}

func TestAStreamThatAnotherWriterBegan(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		w.Play("SRPPSS")
		past := len(w.Want(pull))
		byHand(t, w, w.Output, "Tensed", `{"tag":"Tensed"}`)
		w.Play("RPRP")
		w.start().awaitNotice("no output is written for an earlier cause", "takeover")
		w.Play("P")
		w.AwaitLines(append([]string{""}, w.Want(pull)[past:]...))
	})
}

func TestAStrayEventInTheOutputStreamLosesNoOutput(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		s := w.start(direct)
		w.Play("SRP")
		w.Await(pull)
		want := w.Want(pull)
		owed := func(letters string) {
			past := len(w.Want(pull))
			w.Play(letters)
			want = append(want, w.Want(pull)[past:]...)
		}

		// One comes while outputs are owed.
		require.NoError(t, s.Suspend(t.Context()))
		want = append(want, "")
		owed("SRPP")
		byHand(t, w, w.Output, "Other", "{}")
		require.NoError(t, s.Resume())
		w.AwaitLines(want)
		s.awaitNotice("another program has appended", "outputs go on")

		// One is a copy of the last output with another count, for a running process and for a new one.
		for _, restart := range []bool{false, true} {
			if restart {
				s.stop()
			}
			outputs := w.Records(w.Output)
			byHand(t, w, w.Output, "Tensed", strings.Replace(string(outputs[len(outputs)-1].Data), `"staged":`, `"staged":9`, 1))
			want = w.Got()
			if restart {
				s = w.start(direct)
			}
			owed("SRP")
			w.AwaitLines(want)
			assert.Zero(t, s.Status().Totals.Restarts)
		}
	})
}

func TestRefusalsWriteNothing(t *testing.T) {
	t.Parallel()
	// ours is an output of the world's own flow for its first pull, with one part replaced.
	ours := func(w *world, old, replacement string) string {
		cause := w.Records(w.Node + "_maestro-block_0")[1].Locator()
		body := w.Flow(pull).Output().Tensed(cause, 1, 1).Body()
		require.True(w.t, bytes.Contains(body, []byte(old)))
		return strings.Replace(string(body), old, replacement, 1)
	}
	for name, test := range map[string]struct {
		prepare func(*testing.T, *world)
		cause   string
	}{
		"tombstoned":   {func(t *testing.T, w *world) { require.NoError(t, w.Log.Tombstone(t.Context(), w.Output)) }, "tombstoned"},
		"another type": {func(t *testing.T, w *world) { byHand(t, w, w.Output, "OrderPlaced", "{}") }, `holds "OrderPlaced" events`},
		"another node": {func(t *testing.T, w *world) { byHand(t, w, w.Output, "Tensed", `{"node":"n2"}`) }, `belongs to node "n2"`},
		"a cause that never was": {func(t *testing.T, w *world) {
			byHand(t, w, w.Output, "Tensed", ours(w, "block_0", "block_9"))
		}, "has never held"},
		"a cause elsewhere": {func(t *testing.T, w *world) {
			byHand(t, w, w.Output, "Tensed", ours(w, `"revision":1`, `"revision":0`))
		}, "but it lies at"},
		"a cause in the future": {func(t *testing.T, w *world) {
			byHand(t, w, w.Output, "Tensed", ours(w, `"commit":`, `"commit":9999`))
		}, "but speaks of"},
		"outputs lost in a restore": {func(t *testing.T, w *world) {
			byHand(t, w, w.Flow(pull).CheckpointStream(), "Checkpoint", fmt.Sprintf(`{"format":1,"outputStream":%q,"nextOutput":3}`, w.Output))
		}, "knows of 3 outputs"},
		"another writer's outputs, deleted": {func(t *testing.T, w *world) {
			byHand(t, w, w.Output, "Tensed", "{}")
			byHand(t, w, w.Output, "Tensed", "{}")
			require.NoError(t, w.Log.Delete(t.Context(), w.Output))
		}, "neither a checkpoint nor upstream accounts"},
	} {
		t.Run(name, func(t *testing.T) {
			each(t, func(t *testing.T, w *world) {
				w.Play("SRP")
				w.Play(flowtest.Blocks(9, 10))
				test.prepare(t, w)
				written := func() []int { return []int{len(w.Records(w.Output)), len(w.Records(w.Flow(pull).CheckpointStream()))} }
				before := written()
				s := w.start(direct)
				assert.NotEmpty(t, s.awaitChange(supervisor.Checking, test.cause).Remedy)
				s.stop()
				assert.Equal(t, before, written())
				if name == "tombstoned" {
					return
				}

				// The troubleshooting guide's way to start afresh on the same stream.
				require.NoError(t, w.Log.Delete(t.Context(), w.Flow(pull).CheckpointStream()))
				byHand(t, w, w.Output, "Tensed", "{}")
				held, past := w.Got(), len(w.Want(pull))
				w.start(direct)
				w.Play("RRRRRRP")
				require.Len(t, w.Want(pull), past+1)
				w.AwaitLines(append(held, w.Want(pull)[past:]...))
			})
		})
	}
}
