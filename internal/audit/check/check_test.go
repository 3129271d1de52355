package check

import (
	"context"
	"fmt"
	"iter"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/detecting-tension/detecting-tension/eventlog"
	"github.com/detecting-tension/detecting-tension/eventlog/embedded"
	"github.com/detecting-tension/detecting-tension/internal/flowtest"
	"github.com/detecting-tension/detecting-tension/internal/teststore"
	"github.com/detecting-tension/detecting-tension/junction"
	"github.com/detecting-tension/detecting-tension/statemachine"
)

const pull = statemachine.Pull

type world struct {
	*flowtest.World
	t     *testing.T
	store teststore.Store
}

func newWorld(t *testing.T, store teststore.Store) world {
	return world{flowtest.New(t, store), t, store}
}

func (w world) check(dial eventlog.Dialer, mode junction.Mode) (string, bool) {
	var text strings.Builder
	passed := Checker{dial, w.Flow(pull), mode, 100}.Check(w.t.Context(), func(step Step) { fmt.Fprintln(&text, step) })
	return text.String(), passed
}

// plainAccount may not read $all.
type plainAccount struct{ eventlog.Log }

func (plainAccount) FirstAfter(context.Context, eventlog.Position, []string) (eventlog.Record, bool, error) {
	return eventlog.Record{}, false, eventlog.ErrDenied
}

func (plainAccount) Recent(context.Context, int) iter.Seq2[eventlog.Record, error] {
	return func(yield func(eventlog.Record, error) bool) { yield(eventlog.Record{}, eventlog.ErrDenied) }
}

func TestAnAccountThatMayNotReadAll(t *testing.T) {
	t.Parallel()
	w := newWorld(t, teststore.Embedded(t))

	dial := func(ctx context.Context) (eventlog.Log, error) {
		log, err := w.store.Dial(ctx)
		return plainAccount{log}, err
	}
	text, passed := w.check(dial, junction.Projection)
	assert.False(t, passed)
	assert.Regexp(t, `FAIL +projection .* is not installed`, text)

	require.NoError(t, w.Flow(pull).Projection().Install(t.Context(), w.Log))
	text, passed = w.check(dial, junction.Projection)
	assert.True(t, passed, text)
	assert.Contains(t, text, "without the guard, failover and true lag")
	_, passed = w.check(dial, junction.Direct)
	assert.False(t, passed)
}

func TestCheckWritesNothingAndNeedsProjectionsOnlyForTheProjection(t *testing.T) {
	t.Parallel()
	w := newWorld(t, teststore.GRPC(t, embedded.WithoutProjections()))
	w.Play("SRoP")
	before, err := eventlog.Head(t.Context(), w.Log)
	require.NoError(t, err)
	text, passed := w.check(w.store.Dial, junction.Projection)
	assert.False(t, passed)
	assert.Contains(t, text, "--run-projections=All")
	text, passed = w.check(w.store.Dial, junction.Direct)
	assert.True(t, passed, text)
	head, err := eventlog.Head(t.Context(), w.Log)
	require.NoError(t, err)
	assert.Equal(t, before, head)
}
