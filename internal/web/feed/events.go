package feed

import (
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"github.com/detecting-tension/detecting-tension/eventlog"
	"github.com/detecting-tension/detecting-tension/input"
	"github.com/detecting-tension/detecting-tension/internal/supervisor"
	"github.com/detecting-tension/detecting-tension/pipe"
)

const (
	// maxKeys is how many of an input's keys its event names.
	maxKeys = 10
	// eventOverhead is what an event takes in memory besides its strings, rounded up.
	eventOverhead = 384
)

// Input is the data of an input event: what one upstream event did to one node.
type Input struct {
	Node string     `json:"node"`
	Kind input.Kind `json:"kind"`
	eventlog.Locator
	Created time.Time `json:"created"`
	// InTransit is the count after the input, and Tensed whether the rule emits at it.
	InTransit int64 `json:"inTransit"`
	Tensed    bool  `json:"tensed"`
	// Proposals is how many were staged or released, Repeats how many of them had been before, and Keys names the first.
	Proposals int      `json:"proposals,omitempty"`
	Repeats   int      `json:"repeats,omitempty"`
	Keys      []string `json:"keys,omitempty"`
	// WrittenOff counts the proposals that a pull gave up on, and Forgiven the debt that it cancelled.
	WrittenOff uint64 `json:"writtenOff,omitempty"`
	Forgiven   uint64 `json:"forgiven,omitempty"`
}

// InputOf describes an input. The result outlives the report that it came in.
func InputOf(folded *pipe.Folded) Input {
	in := folded.Input
	described := Input{
		Node:       folded.Node,
		Kind:       in.Kind,
		Locator:    in.Origin,
		Created:    in.Created,
		InTransit:  folded.InTransit,
		Tensed:     folded.Tensed,
		Repeats:    folded.Repeats,
		Keys:       slices.Clone(in.Keys[:min(len(in.Keys), maxKeys)]),
		WrittenOff: folded.WrittenOff,
		Forgiven:   folded.Forgiven,
	}
	if in.Kind == input.LocalProposalStaged || in.Kind == input.LocalProposalAccepted {
		described.Proposals = in.Proposals()
	}
	return described
}

// missed is the data of a missed event.
type missed struct {
	Count uint64 `json:"count"`
}

// event is something to tell. Inputs and outputs are encoded by the client that sends them, not by the pipeline.
type event struct {
	// size estimates the bytes of memory that the event holds.
	size   int
	encode func() []byte
}

func inputEvent(folded *pipe.Folded) event {
	data := InputOf(folded)
	size := eventOverhead + len(data.Stream)
	for _, key := range data.Keys {
		size += len(key)
	}
	return event{size: size, encode: func() []byte { return frame("input", &data) }}
}

func outputEvent(written pipe.Written, at time.Time) event {
	data := supervisor.Output{Tensed: *written.Tensed, At: at}
	// These are not sent, and may be long.
	data.CorrelationID = ""
	data.Trace = input.Trace{}
	size := eventOverhead + len(data.Cause.Stream) + len(data.LastStaged.Stream) + len(data.Memory)
	return event{size: size, encode: func() []byte { return frame("output", &data) }}
}

// encodedEvent is for what is rare, and has too many strings to measure in another way.
func encodedEvent(encoded []byte) event {
	return event{size: eventOverhead + len(encoded), encode: func() []byte { return encoded }}
}

// presentStateEvent reads the status when it is sent, since a watcher may not call the supervisor.
func presentStateEvent(status StatusFunc) event {
	return event{size: eventOverhead, encode: func() []byte {
		present, isServed := status()
		if !isServed {
			return nil
		}
		return frame("state", &present)
	}}
}

// frame needs one data line only, since JSON escapes every line break.
func frame[T Input | missed | supervisor.Output | supervisor.Status | supervisor.NodeSummary](name string, data *T) []byte {
	line, _ := json.Marshal(data) // Strings, finite numbers and times always encode.
	return fmt.Appendf(nil, "event: %s\ndata: %s\n\n", name, line)
}
