package pipe

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/detecting-tension/detecting-tension/eventlog"
	"github.com/detecting-tension/detecting-tension/junction"
	"github.com/detecting-tension/detecting-tension/output"
)

func TestAnIdleNodeDoesNotGoOnFromAnOutputBeforePullsThatItWasSpared(t *testing.T) {
	at := func(offset uint64) eventlog.Position { return eventlog.Position{Commit: offset, Prepare: offset} }
	flow := testFlow("rule=once")
	idle := &node{stream: flow.Output(), machine: newMachine(flow, Checkpoint{}, Claim{})}
	l := &lane{nodes: map[*node]struct{}{}, awake: map[*node]struct{}{}, cursor: junction.Cursor{Position: at(200)}}
	l.add(idle)

	others := testFlow("rule=eager", "extra").Output().Tensed(eventlog.Locator{Stream: "blocks", Position: at(100)}, 1, 1)
	tail := output.Tail{Next: 1, Last: &output.Recorded{Tensed: others}}
	assert.ErrorIs(t, idle.advance(Result{Tail: &tail}), ErrStale)
}

func TestOnlyANodeWithAFaultIsSavedAsParked(t *testing.T) {
	stream := testFlow("rule=pull").Output()
	faulty := (&node{stream: stream, refusal: unaccounted(stream)}).checkpoint()
	assert.True(t, faulty.Parked)

	standby := (&node{stream: stream, refusal: replaced(&ReplacedError{Stream: stream})}).checkpoint()
	assert.False(t, standby.Parked)
	assert.True(t, standby.Recovering, "a start must not go on from it without a look at the stream")
}
