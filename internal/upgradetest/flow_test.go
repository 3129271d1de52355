//go:build unix

package upgradetest

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/detecting-tension/detecting-tension/eventlog"
	"github.com/detecting-tension/detecting-tension/internal/flowtest"
)

const (
	requestsStream = "proposing_receptioning_output"
	stagingInput   = "proposing_staging_input"
	pollInterval   = 20 * time.Millisecond
)

// flow repeats what a settings file says, so that the tests need not ask the service.
type flow struct {
	settingsFile, node, rule             string
	staging, blockPrefix, output         string
	stagedType, releasedType, pulledType string
	// isKeyed is a flow whose routes have gained the key localOffset since format 1.
	isKeyed bool
}

var defaultFlow = flow{
	settingsFile: "testdata/format1/default.yaml", node: "node_1", rule: "pull",
	staging: "proposing_staging_output", blockPrefix: "maestro_output-", output: "detecting_tension_output-node_1",
	stagedType: "LocalProposalStaged", releasedType: "ProposalAccepted", pulledType: "ConsensusReached",
	isKeyed: true,
}

var customFlow = flow{
	settingsFile: "testdata/format1/custom.yaml", node: "orders", rule: "eager",
	staging: "batches-orders", blockPrefix: "loads-", output: "batcher_signals-orders",
	stagedType: "BatchSealed", releasedType: "BatchTaken", pulledType: "LoadFinished",
}

// world is one flow in one store.
type world struct {
	t    *testing.T
	flow flow
	url  string
	log  eventlog.Log

	// records is all of the log that has been read. It keeps what a scavenge has removed since.
	records []eventlog.Record
	// keysAfter is the position after which the service knows repeats.
	keysAfter eventlog.Position
}

// read brings records up to date, and returns them.
func (w *world) read() []eventlog.Record {
	head, err := eventlog.Head(w.t.Context(), w.log)
	require.NoError(w.t, err)
	var after eventlog.Position
	if len(w.records) > 0 {
		after = w.records[len(w.records)-1].Position
	}
	for record, err := range eventlog.ReadAll(w.t.Context(), w.log, after, head, []string{""}) {
		require.NoError(w.t, err)
		w.records = append(w.records, record)
	}
	return w.records
}

func (w *world) stream(name string) []eventlog.Record {
	var records []eventlog.Record
	for _, record := range w.read() {
		if record.Stream == name {
			records = append(records, record)
		}
	}
	return records
}

// play appends an event for each letter: S is staged, s the last S again, R released,
// o another node's proposal, P pulled and the end of a block, and q a client's request.
func (w *world) play(letters string) {
	offset := -1
	block := 0
	for _, record := range w.read() {
		if record.Stream == w.flow.staging {
			offset = bodyOf(w.t, record).LocalOffset
		}
		if record.Type == w.flow.pulledType && strings.HasPrefix(record.Stream, w.flow.blockPrefix) {
			block++
		}
	}
	for _, letter := range letters {
		blockStream := fmt.Sprintf("%sblock_%d", w.flow.blockPrefix, block)
		switch letter {
		case 'S':
			offset++
			fallthrough
		case 's':
			w.append(w.flow.staging, w.flow.stagedType, fmt.Sprintf(`{"localOffset":%d}`, offset))
		case 'R':
			w.append(blockStream, w.flow.releasedType, fmt.Sprintf(`{"byProposer":{"proposerId":%q}}`, w.flow.node))
		case 'o':
			w.append(blockStream, w.flow.releasedType, `{"byProposer":{"proposerId":"another"}}`)
		case 'P':
			w.append(blockStream, w.flow.pulledType, `{}`)
			block++
		case 'q':
			w.append(requestsStream, "Receptioned", fmt.Sprintf(`{"tag":"Receptioned","contents":%q}`, uuid.NewString()))
		}
	}
}

func (w *world) append(stream, eventType, data string) {
	_, err := w.log.Append(w.t.Context(), stream, eventlog.Any, eventlog.Event{ID: uuid.New(), Type: eventType, JSON: true, Data: []byte(data)})
	require.NoError(w.t, err)
}

// body has the fields that the tests read, of any event.
type body struct {
	LocalOffset      int
	ByProposer       struct{ ProposerID string }
	Contents         string
	Staged, Released int
	Cause            eventlog.Locator
}

func bodyOf(t *testing.T, record eventlog.Record) body {
	var decoded body
	require.NoError(t, json.Unmarshal(record.Data, &decoded), "%s", record.Locator())
	return decoded
}

// owed is the plain count of the whole log: a line for each output, and the count at the end.
func (w *world) owed() ([]string, flowtest.Count) {
	var lines []string
	count := flowtest.Count{Rule: w.flow.rule}
	for _, record := range w.read() {
		if w.countIn(&count, record) {
			lines = append(lines, flowtest.Line(record.Stream, record.Revision, count.Staged, count.Released))
		}
	}
	return lines, count
}

func (w *world) countIn(count *flowtest.Count, record eventlog.Record) (tensed bool) {
	isCorrection := record.Stream == "detecting_tension_corrections-"+w.flow.node
	isInBlock := strings.HasPrefix(record.Stream, w.flow.blockPrefix)
	switch {
	case isCorrection && record.Type == "LocalProposalStaged":
		return count.Stage(record.Stream, "")
	case isCorrection:
		return count.Release("")
	case record.Stream == w.flow.staging:
		return count.Stage(record.Stream, w.keyOf(record))
	case isInBlock && record.Type == w.flow.pulledType:
		return count.Pull()
	case isInBlock && bodyOf(w.t, record).ByProposer.ProposerID == w.flow.node:
		return count.Release("")
	}
	return false
}

func (w *world) keyOf(staged eventlog.Record) string {
	knowsRepeats := w.flow.isKeyed && w.keysAfter != eventlog.Position{}
	if !knowsRepeats || !staged.Position.After(w.keysAfter) {
		return ""
	}
	return fmt.Sprint(bodyOf(w.t, staged).LocalOffset)
}

// written has a line for each output that was ever appended.
func (w *world) written() []string {
	var lines []string
	for _, record := range w.stream(w.flow.output) {
		output := bodyOf(w.t, record)
		lines = append(lines, flowtest.Line(output.Cause.Stream, output.Cause.Revision, output.Staged, output.Released))
	}
	return lines
}

// awaitOutputs waits until the output stream has had all that is owed, and nothing else.
func (w *world) awaitOutputs() {
	w.t.Helper()
	want, _ := w.owed()
	await(func() bool { return len(w.written()) >= len(want) })
	require.Equal(w.t, want, w.written())
}

// awaitStaging waits until these streams, one after the other, hold a Stage for each output and a Package for each request.
func (w *world) awaitStaging(targets ...string) {
	w.t.Helper()
	var want, got []string
	for _, record := range w.read() {
		switch record.Stream {
		case w.flow.output:
			want = append(want, "Stage")
		case requestsStream:
			want = append(want, "Package"+bodyOf(w.t, record).Contents)
		}
	}
	await(func() bool {
		got = nil
		for _, target := range targets {
			for _, record := range w.stream(target) {
				got = append(got, record.Type+bodyOf(w.t, record).Contents)
			}
		}
		return len(got) >= len(want)
	})
	assert.Equal(w.t, want, got)
}

// await gives up in silence, so that its caller can show what is missing.
func await(done func() bool) {
	deadline := time.Now().Add(flowtest.Timeout)
	for !done() && time.Now().Before(deadline) {
		time.Sleep(pollInterval)
	}
}
