// Package flowtest plays upstream for end-to-end tests, and holds the output
// stream to a plain count that shares no code with the service.
package flowtest

import (
	"context"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/stretchr/testify/require"

	"github.com/detecting-tension/detecting-tension/eventlog"
	"github.com/detecting-tension/detecting-tension/internal/teststore"
	"github.com/detecting-tension/detecting-tension/junction"
	"github.com/detecting-tension/detecting-tension/pipe"
	"github.com/detecting-tension/detecting-tension/statemachine"
)

// Timeout is how long a test waits for what must happen, on a starved machine.
const Timeout = 60 * time.Second

const (
	uninstallTimeout = 5 * time.Second
	eventsPerAppend  = 2000
)

// The letters of a history. Any other is another node's proposal.
const (
	stagedLetter   = 'S'
	releasedLetter = 'R'
	pulledLetter   = 'P'
)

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
	settled settled
	forged  []placed
}

// played is one event of the history.
type played struct {
	letter   rune
	stream   string
	revision uint64
	key      string
}

// New gives a world with names of its own. Its projections end with the test.
// Start the services after it, so that they have stopped when it checks their outputs for the last time.
func New(t testing.TB, store teststore.Store) *World {
	t.Helper()
	node := teststore.Name(t)
	w := &World{T: t, Node: node, Staging: node + "_staging", Consensus: node + "_maestro-*", Output: node + "_output"}
	w.Log = testLog{Log: store.Log(t), world: w}
	start, err := eventlog.Head(t.Context(), w.Log)
	require.NoError(t, err)
	w.start = start
	t.Cleanup(func() { w.Uninstall(w.Flow(statemachine.Pull)) })
	t.Cleanup(w.checkLateOutputs)
	return w
}

// Uninstall removes a flow's junctions, at the end of a test.
func (w *World) Uninstall(flow pipe.Flow) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(w.T.Context()), uninstallTimeout)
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
// The plain count takes the localOffset of an S, if an edit gives it one, for its key.
func (w *World) Play(letters string, edits ...func(*eventlog.Event)) {
	w.T.Helper()
	w.mu.Lock()
	defer w.mu.Unlock()
	rest := []rune(letters)
	for len(rest) > 0 {
		rest = rest[w.playRun(rest, edits):]
	}
}

// playRun appends the first letters that go to one stream, and returns how many they are.
func (w *World) playRun(letters []rune, edits []func(*eventlog.Event)) int {
	w.T.Helper()
	stream := w.stream(letters[0])
	var events []eventlog.Event
	for _, letter := range letters[:min(len(letters), eventsPerAppend)] {
		if w.stream(letter) != stream {
			break
		}
		event := w.event(letter)
		for _, edit := range edits {
			edit(&event)
		}
		events = append(events, event)
	}
	last, err := w.Log.Append(w.T.Context(), stream, eventlog.Any, events...)
	require.NoError(w.T, err)
	for i, event := range events {
		w.history = append(w.history, played{letter: letters[i], stream: stream, revision: revisionOf(i, events, last), key: offsetOf(event)})
	}
	if letters[len(events)-1] == pulledLetter {
		w.block++
	}
	return len(events)
}

func (w *World) stream(letter rune) string {
	if letter == stagedLetter {
		return w.Staging
	}
	return fmt.Sprintf("%sblock_%d", strings.TrimSuffix(w.Consensus, "*"), w.block)
}

func (w *World) event(letter rune) eventlog.Event {
	eventType := "ProposalAccepted"
	fields := ""
	switch letter {
	case stagedLetter:
		eventType = "LocalProposalStaged"
	case pulledLetter:
		eventType = "ConsensusReached"
	case releasedLetter:
		fields = fmt.Sprintf(`,"byProposer":{"proposerId":%q}`, w.Node)
	default:
		fields = `,"byProposer":{"proposerId":"another"}`
	}
	return eventlog.Event{ID: uuid.New(), Type: eventType, JSON: true, Data: fmt.Appendf(nil, `{"tag":%q%s}`, eventType, fields)}
}

// Offset is an edit for [World.Play] that gives an event a localOffset. Two S with the same are one proposal.
func Offset(offset int) func(*eventlog.Event) {
	return func(event *eventlog.Event) {
		if event.Type == "LocalProposalStaged" {
			event.Data = fmt.Appendf(nil, `{"tag":%q,"localOffset":%d}`, event.Type, offset)
		}
	}
}

func offsetOf(event eventlog.Event) string {
	var body struct{ LocalOffset json.Number }
	if json.Unmarshal(event.Data, &body) != nil {
		return ""
	}
	return body.LocalOffset.String()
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
	inTransit := 0
	for range n {
		for range random.IntN(2) + random.IntN(4)/3 {
			letters.WriteByte(stagedLetter)
			inTransit++
		}
		if inTransit > 0 && random.IntN(8) > 0 {
			letters.WriteByte(releasedLetter)
			inTransit--
		}
		letters.WriteString("oP")
	}
	return letters.String()
}
