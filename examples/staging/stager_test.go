package main

import (
	"context"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/google/uuid"
	"github.com/stretchr/testify/require"

	"github.com/detecting-tension/detecting-tension/eventlog"
	"github.com/detecting-tension/detecting-tension/internal/teststore"
	"github.com/detecting-tension/detecting-tension/output"
)

// world is a store with an output stream, and what its stagers have printed.
type world struct {
	t       *testing.T
	store   teststore.Store
	log     eventlog.Log
	printed strings.Builder
}

func newWorld(t *testing.T) *world {
	t.Helper()
	store := teststore.Embedded(t)
	return &world{t: t, store: store, log: store.Log(t)}
}

// start runs a stager, which writes to the stream if one is named, until stop is called.
func (w *world) start(stream string) (s *stager, stop func()) {
	s = &stager{size: 3, out: &w.printed}
	if stream != "" {
		require.NoError(w.t, s.writeTo(w.t.Context(), w.log, stream))
	}
	ctx, cancel := context.WithCancel(w.t.Context())
	ended := make(chan error)
	go func() { ended <- s.follow(ctx, output.Follower{Dial: w.store.Dial, Stream: "out"}) }()
	synctest.Wait()
	return s, func() {
		cancel()
		require.ErrorIs(w.t, <-ended, context.Canceled)
	}
}

func (w *world) tense(tensed output.Tensed) {
	_, err := w.log.Append(w.t.Context(), "out", eventlog.Any, eventlog.Event{ID: uuid.New(), Type: "Tensed", Data: tensed.Body()})
	require.NoError(w.t, err)
	synctest.Wait()
}

func (w *world) request(s *stager, letters string) {
	for request := range strings.SplitSeq(letters, "") {
		require.NoError(w.t, s.request(w.t.Context(), request))
	}
}

func TestRemembersOneTensed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t)
		w.tense(output.Tensed{})
		w.tense(output.Tensed{})
		s, stop := w.start("")
		w.request(s, "abcdef")
		w.tense(output.Tensed{})
		w.request(s, "g")
		stop()
		require.Equal(t, `proposal ["a"]: tensed before
proposal ["b" "c" "d"]: full
proposal ["e" "f"]: tensed
`, w.printed.String())
	})
}

func TestIgnoresAStaleTensed(t *testing.T) {
	after := func(revision uint64) output.Tensed {
		return output.Tensed{LastStaged: output.EventRef{Stream: "staged", Revision: revision}}
	}
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t)
		s, stop := w.start("staged")
		pull := eventlog.Locator{Stream: "block", Position: eventlog.Position{Commit: 1}}
		w.tense(output.Tensed{Cause: pull})
		w.request(s, "ab")
		w.tense(output.Tensed{Cause: pull})
		w.request(s, "c")
		w.tense(after(0))
		stop()

		// After a restart the last Tensed is not owed, since it was answered.
		s, stop = w.start("staged")
		w.request(s, "de")
		w.tense(after(1))
		stop()
		require.Equal(t, `proposal ["a"]: tensed before
proposal ["b" "c"]: tensed
proposal ["d" "e"]: tensed
`, w.printed.String())
	})
}
