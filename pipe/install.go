package pipe

import (
	"context"

	"github.com/detecting-tension/detecting-tension/eventlog"
	"github.com/detecting-tension/detecting-tension/projections"
)

// This file is for the commands that prepare a store for a fleet, or clear it of one.

// PrepareJunction stores the start points that a process would store at its start,
// and returns the junction that it would install, and all start points. It writes nothing else.
func (f Fleet) PrepareJunction(ctx context.Context, log eventlog.Log, start StartAt) (projections.Definition, Starts, error) {
	if start.Now {
		// Only a run that is pumped, or that has been replaced, needs a source.
		opener := New(Config{Fleet: f, Start: start, Report: func(*Report) {}})
		if _, err := opener.Open(ctx, log, nil); err != nil {
			return projections.Definition{}, Starts{}, err
		}
	}
	starts, err := ReadStarts(ctx, log)
	if err != nil {
		return projections.Definition{}, Starts{}, err
	}
	projection := f.Flow.Projection()
	if after := f.junctionStart(starts); after != (eventlog.Locator{}) {
		projection = projection.After(after.Stream, after.Revision)
	}
	return projection, starts, nil
}

// Roster is whom an event of a checkpoint stream speaks of.
type Roster struct {
	// OutputStream has {node} left open if the event is a fleet's.
	OutputStream string
	// Nodes lists those that are served. An event of format 1 names none.
	Nodes []string
}

// RosterOf reads an event of any checkpoint stream.
func RosterOf(record eventlog.Record) (Roster, bool) {
	decoded, checkpoints, ok := decodePage(record, func(page) bool { return true })
	roster := Roster{OutputStream: decoded.OutputStream}
	for _, checkpoint := range checkpoints {
		if checkpoint.IsServed() {
			roster.Nodes = append(roster.Nodes, checkpoint.Node)
		}
	}
	return roster, ok
}
