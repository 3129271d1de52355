package junction

import (
	"context"
	"errors"

	"github.com/detecting-tension/detecting-tension/eventlog"
)

// upstreamReader applies the routes to $all.
type upstreamReader struct {
	source    *Source
	scavenges *scavengeWatch
	cursor    Cursor
	caughtUp  bool

	// tallies are those of the survey that the reader has not reached. The steps
	// since the last are held back, and routed counts the events that they cover.
	tallies []tally
	held    []Step
	routed  uint64
}

func (r *upstreamReader) follow(ctx context.Context, put putStep) error {
	var twins *guard
	if r.source.keeper != nil {
		twins = &guard{source: r.source}
		defer twins.stopFollowing()
	}
	for {
		if err := r.subscribe(ctx, twins, put); !errors.Is(err, errGivingWay) {
			return err
		}
		if err := r.source.awaitWay(ctx); err != nil {
			return err
		}
	}
}

// subscribe follows $all from the cursor. In a backlog it may end with errGivingWay.
func (r *upstreamReader) subscribe(ctx context.Context, twins *guard, put putStep) error {
	log := watchedLog{Log: r.source.log, scavenges: r.scavenges}
	for message, err := range log.SubscribeAll(ctx, r.cursor.Position, r.source.table.Prefixes()) {
		if err != nil {
			return err
		}
		step := Step{Cursor: r.cursor, CaughtUp: message.Kind == eventlog.CaughtUp}
		if message.Position.After(step.Cursor.Position) {
			step.Cursor.Position = message.Position
		}
		if message.Kind == eventlog.Appeared {
			step.Inputs = r.source.table.Match(nil, message.Record)
		}
		if twins != nil && len(step.Inputs) > 0 && !hidden(message.Record) {
			step = twins.exchange(ctx, step, r.cursor, r.caughtUp)
		}
		r.cursor = step.Cursor
		r.caughtUp = r.caughtUp || step.CaughtUp
		if err := r.pass(message, step, put); err != nil {
			return err
		}
		if !r.caughtUp && r.source.givesWay.Load() {
			return errGivingWay
		}
	}
	return ctx.Err()
}

// pass hands a step on, once it is certain that nothing before it has been removed.
//
// A scavenge may still be at work. It can remove an event that the survey saw
// before the reader gets there, and nothing would show that. So as far as the
// survey went, steps wait until the reader has counted as many events as it did.
func (r *upstreamReader) pass(message eventlog.Message, step Step, put putStep) error {
	isUnrouted := message.Kind == eventlog.Appeared && len(step.Inputs) == 0
	if len(r.tallies) == 0 {
		if isUnrouted {
			return nil
		}
		return put(step)
	}

	if message.Kind == eventlog.Appeared && r.source.table.Reads(message.Stream) {
		r.routed++
	}
	if !isUnrouted {
		r.held = append(r.held, step)
	}
	next := r.tallies[0]
	if next.through.After(step.Cursor.Position) && !step.CaughtUp {
		return nil
	}
	if next != (tally{through: step.Cursor.Position, routed: r.routed}) {
		return errScavenged
	}
	for _, held := range r.held {
		if err := put(held); err != nil {
			return err
		}
	}
	r.held = nil
	r.tallies = r.tallies[1:]
	return nil
}
