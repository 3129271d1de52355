package supervisor_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/detecting-tension/detecting-tension/eventlog"
	"github.com/detecting-tension/detecting-tension/internal/flowtest"
	"github.com/detecting-tension/detecting-tension/internal/supervisor"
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

func TestStraysLoseAndDoubleNoOutput(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		s := w.start(direct)
		w.Play("SRPP")
		w.Await(pull)
		first := string(w.Records(w.Output)[0].Data)
		for _, stray := range []struct{ kind, body string }{
			{"Other", "{}"},
			{"Tensed", "{}"},
			{"Tensed", `{"format":9}`},
			{"Tensed", first},
			{"Tensed", strings.Replace(first, `"staged":`, `"staged":9`, 1)},
		} {
			// One comes while outputs are owed and no process runs, and one under a running process.
			s.stop()
			past := len(w.Want(pull))
			w.Play("SRPP")
			byHand(t, w, w.Output, stray.kind, stray.body)
			want := append(w.Got(), w.Want(pull)[past:]...)
			s = w.start(direct)
			w.AwaitLines(want)

			past = len(w.Want(pull))
			byHand(t, w, w.Output, stray.kind, stray.body)
			want = w.Got()
			w.Play("SRP")
			w.AwaitLines(append(want, w.Want(pull)[past:]...))
			s.awaitNotice("another program has appended", "outputs go on")
			assert.Zero(t, s.Status().Totals.Restarts)
		}
	})
}

func TestRefusalsWriteNothingUntilTheCountIsSet(t *testing.T) {
	t.Parallel()
	// copied appends an output as another store held it, where its cause lay otherwise.
	copied := func(move func(*eventlog.Locator)) func(*testing.T, *world) {
		return func(t *testing.T, w *world) {
			cause := w.Records(w.Node + "_maestro-block_0")[1].Locator()
			move(&cause)
			stream := w.Flow(pull).Output()
			_, err := w.Log.Append(t.Context(), w.Output, eventlog.NoStream, stream.Encode(stream.Tensed(cause, 1, 1), 0))
			require.NoError(t, err)
		}
	}
	for name, test := range map[string]struct {
		prepare func(*testing.T, *world)
		cause   string
		forGood bool
	}{
		"tombstoned":             {func(t *testing.T, w *world) { require.NoError(t, w.Log.Tombstone(t.Context(), w.Output)) }, "tombstoned", true},
		"another type":           {func(t *testing.T, w *world) { byHand(t, w, w.Output, "OrderPlaced", "{}") }, `holds "OrderPlaced" events`, true},
		"another node":           {func(t *testing.T, w *world) { byHand(t, w, w.Output, "Tensed", `{"node":"n2"}`) }, `belongs to node "n2"`, true},
		"a cause that never was": {copied(func(cause *eventlog.Locator) { cause.Stream += "99" }), "has never held", false},
		"a cause elsewhere":      {copied(func(cause *eventlog.Locator) { cause.Revision = 0 }), "but it lies at", false},
		"a cause in the future":  {copied(func(cause *eventlog.Locator) { cause.Commit += 1 << 40 }), "but speaks of", false},
		"outputs lost in a restore": {func(t *testing.T, w *world) {
			byHand(t, w, w.Flow(pull).CheckpointStream(), "Checkpoint", fmt.Sprintf(`{"format":1,"outputStream":%q,"nextOutput":3}`, w.Output))
		}, "knows of 3 outputs", false},
		"another writer's outputs, deleted": {func(t *testing.T, w *world) {
			byHand(t, w, w.Output, "Tensed", "{}")
			byHand(t, w, w.Output, "Tensed", "{}")
			require.NoError(t, w.Log.Delete(t.Context(), w.Output))
		}, "neither a checkpoint nor upstream accounts", false},
	} {
		t.Run(name, func(t *testing.T) {
			each(t, func(t *testing.T, w *world) {
				w.Play("SRP")
				w.Play(flowtest.Blocks(9, 10))
				test.prepare(t, w)
				held := w.Got()
				checkpoints := len(w.Records(w.Flow(pull).CheckpointStream()))
				s := w.start(direct)
				assert.NotEmpty(t, s.awaitChange(supervisor.Checking, test.cause).Remedy)
				assert.Equal(t, held, w.Got())
				assert.Len(t, w.Records(w.Flow(pull).CheckpointStream()), checkpoints)
				if test.forGood {
					return
				}

				w.setInTransit(1)
				w.Play("PRP")
				held = append(held, w.LineAtLastPull(1, 1))
				w.AwaitLines(held)
				s.awaitReading(junction.Direct)
				s.stop()
				w.Play("P")
				w.start(direct)
				w.AwaitLines(append(held, w.LineAtLastPull(1, 1)))
			})
		})
	}
}
