package flowtest

import (
	"fmt"
	"testing"

	"github.com/google/uuid"
	"github.com/stretchr/testify/require"

	"github.com/detecting-tension/detecting-tension/eventlog"
	"github.com/detecting-tension/detecting-tension/internal/teststore"
	"github.com/detecting-tension/detecting-tension/output"
	"github.com/detecting-tension/detecting-tension/statemachine"
)

// spy keeps a test's errors in place of failing it.
type spy struct {
	testing.TB
	errors []string
}

func (s *spy) Errorf(format string, args ...any) {
	s.errors = append(s.errors, fmt.Sprintf(format, args...))
}

func TestAnOutputThatComesLate(t *testing.T) {
	// Each case goes on after an await. answer writes an output for the last pull.
	for name, test := range map[string]struct {
		goOn   func(w *World, answer func(eventlog.Log), service eventlog.Log)
		faults int
	}{
		"is a duplicate": {faults: 1, goOn: func(_ *World, answer func(eventlog.Log), service eventlog.Log) {
			answer(service)
		}},
		"is for a later pull, twice": {faults: 1, goOn: func(w *World, answer func(eventlog.Log), service eventlog.Log) {
			w.Play("P")
			answer(service)
			answer(service)
		}},
		"is the test's own": {goOn: func(w *World, answer func(eventlog.Log), _ eventlog.Log) {
			answer(w.Log)
		}},
	} {
		watched := &spy{}
		t.Run(name, func(t *testing.T) {
			store := teststore.Embedded(t)
			service := store.Log(t)
			watched.TB = t
			w := New(watched, store)
			answer := func(log eventlog.Log) {
				pull := w.Records(w.history[len(w.history)-1].stream)[0]
				event := eventlog.Event{ID: uuid.New(), Type: "Tensed", JSON: true, Data: output.Tensed{Cause: pull.Locator()}.Body()}
				_, err := log.Append(t.Context(), w.Output, eventlog.Any, event)
				require.NoError(t, err)
			}
			w.Play("P")
			answer(service)
			w.Await(statemachine.Pull)
			test.goOn(w, answer, service)
		})
		require.Len(t, watched.errors, test.faults, name)
	}
}

func TestTheWorldTakesAnOffsetForAKey(t *testing.T) {
	w := New(t, teststore.Embedded(t))
	w.Play("SSRP", Offset(7))
	require.Equal(t, []string{w.LineAtLastPull(1, 1)}, w.Want(statemachine.Pull))
}
