// Package flowtest plays upstream for end-to-end tests, and holds the output
// stream to a plain count that shares no code with the service.
package flowtest

import (
	"context"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/detecting-tension/detecting-tension/eventlog"
	"github.com/detecting-tension/detecting-tension/internal/teststore"
	"github.com/detecting-tension/detecting-tension/junction"
	"github.com/detecting-tension/detecting-tension/pipe"
	"github.com/detecting-tension/detecting-tension/statemachine"
)

// Patience is how long a test waits for what must happen, on a starved machine.
const Patience = 60 * time.Second

// World is one node's streams in a store that may be shared.
type World struct {
	T    testing.TB
	Log  eventlog.Log
	Node string
	// Staging is a stream, Consensus a prefix with its *, and Output the output stream.
	Staging, Consensus, Output string

	start eventlog.Position

	mu      sync.Mutex
	block   int
	history []played
}

type played struct {
	letter   rune
	stream   string
	revision uint64
}

// New gives a world with names of its own. Its projections end with the test.
func New(t testing.TB, store teststore.Store) *World {
	t.Helper()
	node := teststore.Name(t)
	w := &World{T: t, Log: store.Log(t), Node: node, Staging: node + "_staging", Consensus: node + "_maestro-*", Output: node + "_output"}
	var err error
	w.start, err = eventlog.Head(t.Context(), w.Log)
	require.NoError(t, err)
	t.Cleanup(func() { w.Uninstall(w.Flow(statemachine.Pull)) })
	return w
}

// Uninstall removes a flow's junctions, at the end of a test.
func (w *World) Uninstall(flow pipe.Flow) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(w.T.Context()), 5*time.Second)
	defer cancel()
	_, _ = flow.Projection().Uninstall(ctx, w.Log) // The store may run none.
}

// Flow gives the default routes over the world's streams, and any more.
func (w *World) Flow(rule statemachine.Rule, more ...junction.Route) pipe.Flow {
	table, err := junction.NewTable(w.Node, append(junction.DefaultRoutes([]string{w.Staging}, []string{w.Consensus}), more...))
	require.NoError(w.T, err)
	return pipe.Flow{Routes: table, Rule: rule, OutputStream: w.Output, OutputType: "Tensed"}
}

// Play appends an event for each letter: S is staged, R released, P pulled and
// the end of a block, o another node's proposal. Each edit changes every event first.
func (w *World) Play(letters string, edits ...func(*eventlog.Event)) {
	w.T.Helper()
	w.mu.Lock()
	defer w.mu.Unlock()
	for rest := []rune(letters); len(rest) > 0; {
		stream := w.stream(rest[0])
		var events []eventlog.Event
		for len(events) < min(len(rest), 2000) && w.stream(rest[len(events)]) == stream {
			event := w.event(rest[len(events)])
			for _, edit := range edits {
				edit(&event)
			}
			events = append(events, event)
		}
		last, err := w.Log.Append(w.T.Context(), stream, eventlog.Any, events...)
		require.NoError(w.T, err)
		for i, letter := range rest[:len(events)] {
			w.history = append(w.history, played{letter, stream, last + uint64(i+1-len(events))})
		}
		if rest[len(events)-1] == 'P' {
			w.block++
		}
		rest = rest[len(events):]
	}
}

func (w *World) stream(letter rune) string {
	if letter == 'S' {
		return w.Staging
	}
	return fmt.Sprintf("%sblock_%d", strings.TrimSuffix(w.Consensus, "*"), w.block)
}

func (w *World) event(letter rune) eventlog.Event {
	kind, fields := "ProposalAccepted", `,"byProposer":{"proposerId":"another"}`
	switch letter {
	case 'S':
		kind, fields = "LocalProposalStaged", ""
	case 'P':
		kind, fields = "ConsensusReached", ""
	case 'R':
		fields = strings.Replace(fields, "another", w.Node, 1)
	}
	return eventlog.Event{ID: uuid.New(), Type: kind, JSON: true, Data: fmt.Appendf(nil, `{"tag":%q%s}`, kind, fields)}
}

// Corrected tells the plain count of letters that the test has appended some other way.
func (w *World) Corrected(letters string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, letter := range letters {
		w.history = append(w.history, played{letter: letter})
	}
}

// Blocks gives the letters of n seeded blocks, about half of them tensed.
func Blocks(seed uint64, n int) string {
	random := rand.New(rand.NewPCG(seed, 0))
	var letters strings.Builder
	for transit := 0; n > 0; n-- {
		for range random.IntN(2) + random.IntN(4)/3 {
			letters.WriteByte('S')
			transit++
		}
		if transit > 0 && random.IntN(8) > 0 {
			letters.WriteByte('R')
			transit--
		}
		letters.WriteString("oP")
	}
	return letters.String()
}

// Want is the plain count: a line for each output that the history owes.
func (w *World) Want(rule statemachine.Rule) []string {
	w.mu.Lock()
	defer w.mu.Unlock()
	lines := []string{}
	counts := map[rune]int{}
	for _, event := range w.history {
		counts[event.letter]++
		transit := counts['S'] - counts['R']
		if rule == statemachine.Pull && event.letter == 'P' && transit <= 0 ||
			rule == statemachine.Eager && event.letter != 'o' && counts['P'] > 0 && transit == 0 {
			lines = append(lines, line(event.stream, event.revision, counts['S'], counts['R']))
		}
	}
	return lines
}

// LineAtLastPull is the line of an output with these counts, for the last event played.
func (w *World) LineAtLastPull(staged, released int) string {
	w.mu.Lock()
	defer w.mu.Unlock()
	last := w.history[len(w.history)-1]
	return line(last.stream, last.revision, staged, released)
}

func line(stream string, revision uint64, staged, released int) string {
	return fmt.Sprintf("%d@%s staged %d released %d", revision, stream, staged, released)
}

// Records gives all that was ever appended to a stream, whether or not it was deleted since.
func (w *World) Records(stream string) []eventlog.Record {
	w.T.Helper()
	head, err := eventlog.Head(w.T.Context(), w.Log)
	require.NoError(w.T, err)
	var records []eventlog.Record
	for record, err := range eventlog.ReadAll(w.T.Context(), w.Log, w.start, head, []string{stream}) {
		require.NoError(w.T, err)
		if record.Stream == stream && record.Type != "$streamDeleted" {
			records = append(records, record)
		}
	}
	return records
}

// Got gives a line for each output ever appended. One that names no cause is an empty line.
func (w *World) Got() []string {
	w.T.Helper()
	lines := []string{}
	for _, record := range w.Records(w.Output) {
		var body struct {
			Staged, Released int
			Cause            *struct {
				Stream   string
				Revision uint64
			}
		}
		require.NoError(w.T, json.Unmarshal(record.Data, &body))
		if lines = append(lines, ""); body.Cause != nil {
			lines[len(lines)-1] = line(body.Cause.Stream, body.Cause.Revision, body.Staged, body.Released)
		}
	}
	return lines
}

// Await waits until the whole output stream is what the plain count owes.
func (w *World) Await(rule statemachine.Rule) {
	w.T.Helper()
	w.AwaitLines(w.Want(rule))
}

// AwaitLines waits until the whole output stream is these lines, and fails as soon as it cannot become them.
func (w *World) AwaitLines(want []string) {
	w.T.Helper()
	got := w.Got()
	for deadline := time.Now().Add(Patience); len(got) < len(want) && slices.Equal(got, want[:len(got)]) && time.Now().Before(deadline); got = w.Got() {
		time.Sleep(25 * time.Millisecond)
	}
	if !assert.Equal(w.T, want, got) {
		w.T.FailNow()
	}
}
