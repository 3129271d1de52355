package explain

import (
	"context"
	"encoding/json"

	"github.com/detecting-tension/detecting-tension/eventlog"
	"github.com/detecting-tension/detecting-tension/input"
	"github.com/detecting-tension/detecting-tension/junction"
	"github.com/detecting-tension/detecting-tension/pipe"
)

// This file keeps back the count where a scavenge has removed inputs that it rests on.

// losses is what scavenges have removed of the node's upstream.
type losses struct {
	// found lie after from. That is zero before the first search.
	found []junction.Loss
	from  eventlog.Position
	// cause is set while the count is unknown, and metAny once it has been.
	cause  string
	metAny bool
}

// findLosses is called wherever the fold's count is known: at the start of a link,
// and at a correction that sets it. It finds out whether the count stays known.
func (e *explainer) findLosses(ctx context.Context) error {
	state := e.link.Fold.State()
	known := state.Cursor.Position
	// A search from the very beginning says that history is missing, but not where, so it serves no later link.
	if e.losses.from == (eventlog.Position{}) || e.losses.from.After(known) {
		found, err := junction.FindLosses(ctx, e.log, e.flow.Routes, known, state.Known())
		if err != nil {
			return err
		}
		e.losses.found = found
		e.losses.from = known
	}
	e.losses.cause = ""
	for _, loss := range e.losses.found {
		if loss.Before.After(known) {
			e.losses.cause, _ = eventlog.Explain(loss.Cause)
			e.losses.metAny = true
		}
	}
	return nil
}

// withoutCount takes from a line all that rests on the fold. An output and a correction hold a count of their own.
func (e *explainer) withoutCount(folded Line, in *input.Input) Line {
	line := Line{
		Time:      folded.Time,
		Event:     folded.Event,
		Kind:      folded.Kind,
		Proposals: folded.Proposals,
		Keys:      folded.Keys,
		Output:    folded.Output,
	}
	switch {
	case line.Output != nil:
		var fate string
		line.Verdict, fate = e.fate(line)
		line.Tensed = true
		line.InTransit = e.flow.Fold(pipe.StateAt(e.next.Tensed)).Count().InTransit()
		line.Why = "tensed, by the service's own count; " + fate
	case e.link.SetsCount(in):
		line.InTransit = folded.InTransit
		line.Why = "sets the count, which was unknown"
	case in.Kind == input.ConsensusReached:
		line.CountUnknown = e.losses.cause
		line.Verdict = Unknown
		line.Why = "the count here is unknown, and so is whether this pull was tensed; the stream shows no output for it"
	default:
		line.CountUnknown = e.losses.cause
		line.Why = "the count here is unknown"
	}
	return line
}

// MarshalJSON gives null for what is unknown.
func (l Line) MarshalJSON() ([]byte, error) {
	type fields Line
	if l.CountUnknown == "" {
		return json.Marshal(fields(l))
	}
	return json.Marshal(struct {
		fields
		InTransit *int64 `json:"inTransit"`
		Tensed    *bool  `json:"tensed"`
	}{fields: fields(l)})
}
