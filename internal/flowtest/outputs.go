package flowtest

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/google/uuid"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/detecting-tension/detecting-tension/eventlog"
	"github.com/detecting-tension/detecting-tension/statemachine"
)

const pollInterval = 25 * time.Millisecond

// Want is the plain count: a line for each output that the history owes.
func (w *World) Want(rule statemachine.Rule) []string {
	w.mu.Lock()
	defer w.mu.Unlock()
	lines := []string{}
	count := Count{Rule: string(rule)}
	for _, event := range w.history {
		if event.countIn(&count) {
			lines = append(lines, Line(event.stream, event.revision, count.Staged, count.Released))
		}
	}
	return lines
}

func (p played) countIn(count *Count) (tensed bool) {
	switch p.letter {
	case stagedLetter:
		return count.Stage(p.stream, p.key)
	case releasedLetter:
		return count.Release("")
	case pulledLetter:
		return count.Pull()
	}
	return false
}

// LineAtLastPull is the line of an output with these counts, for the last event played.
func (w *World) LineAtLastPull(staged, released int) string {
	w.mu.Lock()
	defer w.mu.Unlock()
	last := w.history[len(w.history)-1]
	return Line(last.stream, last.revision, staged, released)
}

// Line describes an output by its cause and its counts.
func Line(stream string, revision uint64, staged, released int) string {
	return fmt.Sprintf("%d@%s staged %d released %d", revision, stream, staged, released)
}

// outputBody is as much of an output as the plain count knows.
type outputBody struct {
	Staged, Released int
	Cause            *eventlog.Locator
}

func (w *World) bodyOf(record eventlog.Record) outputBody {
	w.T.Helper()
	var body outputBody
	require.NoError(w.T, json.Unmarshal(record.Data, &body))
	return body
}

func (b outputBody) line() string {
	if b.Cause == nil {
		return ""
	}
	return Line(b.Cause.Stream, b.Cause.Revision, b.Staged, b.Released)
}

// Records gives all that was ever appended to a stream, whether or not it was deleted since.
func (w *World) Records(stream string) []eventlog.Record {
	w.T.Helper()
	records, _ := w.recordsAfter(w.T.Context(), stream, w.start)
	return records
}

// recordsAfter also returns how far it has read.
func (w *World) recordsAfter(ctx context.Context, stream string, after eventlog.Position) ([]eventlog.Record, eventlog.Position) {
	w.T.Helper()
	head, err := eventlog.Head(ctx, w.Log)
	require.NoError(w.T, err)
	var records []eventlog.Record
	for record, err := range eventlog.ReadAll(ctx, w.Log, after, head, []string{stream}) {
		require.NoError(w.T, err)
		if record.Stream == stream && record.Type != "$streamDeleted" {
			records = append(records, record)
		}
	}
	return records, head
}

// Got gives a line for each output ever appended. One that names no cause is an empty line.
func (w *World) Got() []string {
	w.T.Helper()
	lines, _ := w.outputLines()
	return lines
}

func (w *World) outputLines() (lines []string, head eventlog.Position) {
	w.T.Helper()
	records, head := w.recordsAfter(w.T.Context(), w.Output, w.start)
	lines = []string{}
	for _, record := range records {
		lines = append(lines, w.bodyOf(record).line())
	}
	return lines, head
}

// Await waits until the whole output stream is what the plain count owes.
func (w *World) Await(rule statemachine.Rule) {
	w.T.Helper()
	w.AwaitLines(w.Want(rule))
}

// AwaitLines waits until the whole output stream is these lines, and fails as soon as it cannot
// become them. The stream is checked again when the test ends, for an output that came late.
func (w *World) AwaitLines(want []string) {
	w.T.Helper()
	deadline := time.Now().Add(Timeout)
	got, head := w.outputLines()
	for len(got) < len(want) && slices.Equal(got, want[:len(got)]) && time.Now().Before(deadline) {
		time.Sleep(pollInterval)
		got, head = w.outputLines()
	}
	if !assert.Equal(w.T, want, got) {
		w.T.FailNow()
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.settled = settled{stream: w.Output, through: head}
}

// settled is an output stream that was found to hold all that is owed up to a position.
type settled struct {
	stream  string
	through eventlog.Position
}

// checkLateOutputs runs when the test's services have stopped. An await returns the moment
// that the stream is right, so it cannot see a second replica write the same output just after.
// A test may play on after its last await, so a later output is fine if its cause is a new one.
func (w *World) checkLateOutputs() {
	if w.settled.stream == "" || w.T.Failed() {
		return
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(w.T.Context()), Timeout)
	defer cancel()
	_, err := eventlog.Head(ctx, w.Log)
	if errors.Is(err, eventlog.ErrUnavailable) {
		w.T.Log("the test has ended its store or its connection, so late outputs were not looked for")
		return
	}
	late, _ := w.recordsAfter(ctx, w.settled.stream, w.settled.through)
	answered := w.settled.through
	for _, record := range late {
		if w.isAppendedByTest(record.ID, record.Revision) {
			continue
		}
		body := w.bodyOf(record)
		if body.Cause == nil {
			continue
		}
		if !body.Cause.After(answered) {
			w.T.Errorf("%s came after the last await, and is not owed: %s", record.Locator(), body.line())
			continue
		}
		answered = body.Cause.Position
	}
}

// placed is an event at a revision. A copy of an output has its id, and lies elsewhere.
type placed struct {
	id       uuid.UUID
	revision uint64
}

// testLog notes what the test itself appends, which may be a forged output.
type testLog struct {
	eventlog.Log
	world *World
}

func (l testLog) Append(ctx context.Context, stream string, expected eventlog.Expected, events ...eventlog.Event) (uint64, error) {
	last, err := l.Log.Append(ctx, stream, expected, events...)
	if err != nil || stream != l.world.Output {
		return last, err
	}
	l.world.mu.Lock()
	defer l.world.mu.Unlock()
	for i, event := range events {
		l.world.forged = append(l.world.forged, placed{id: event.ID, revision: revisionOf(i, events, last)})
	}
	return last, nil
}

func (w *World) isAppendedByTest(id uuid.UUID, revision uint64) bool {
	return slices.Contains(w.forged, placed{id: id, revision: revision})
}

// revisionOf gives the revision of one of the events of an append, from that of the last.
func revisionOf(index int, events []eventlog.Event, last uint64) uint64 {
	return last - uint64(len(events)-1-index)
}
