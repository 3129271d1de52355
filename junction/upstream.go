package junction

import (
	"context"
	"fmt"
	"hash/maphash"

	"github.com/detecting-tension/detecting-tension/eventlog"
)

// upstreamStep is a step as read from $all.
type upstreamStep struct {
	Step
	hidden bool
}

// hidden is an event that the server never shows to a projection: it is marked as
// JSON, and its body is empty or invalid.
func hidden(record eventlog.Record) bool { return record.JSON && !valid(record.Data) }

// readUpstream applies the routes to $all.
func (s *Source) readUpstream(ctx context.Context, cursor Cursor, send func(upstreamStep) error) error {
	var begun *beginnings
	if cursor.Position == (eventlog.Position{}) {
		begun = newBeginnings()
	}
	for message, err := range s.log.SubscribeAll(ctx, cursor.Position, s.table.Prefixes()) {
		if err != nil {
			return fmt.Errorf("following $all after %s: %w", cursor.Position, err)
		}
		var step upstreamStep
		switch {
		case message.Kind == eventlog.CaughtUp:
			step.Level, begun = true, nil
		case message.Position.After(cursor.Position):
			cursor.Position = message.Position
		default:
			continue
		}
		if message.Kind == eventlog.Appeared {
			if begun != nil && s.table.Reads(message.Stream) && begun.missing(message.Record) {
				s.observer.Noticed(eventlog.Problemf("compare the count in transit with the producer's, and mend it with `detecting-tension correct`",
					"the beginning of upstream is missing, so the count may be wrong: the first event left of %q is revision %d", message.Stream, message.Revision))
				begun = nil
			}
			var routed bool
			if step.Input, routed = s.table.MatchOne(message.Record); !routed {
				continue
			}
			step.hidden = s.mode == Projection && hidden(message.Record)
		}
		step.Cursor = cursor
		if err := send(step); err != nil {
			return err
		}
	}
	return ctx.Err()
}

// beginnings remembers which streams a fold from the start has met. There may be
// one for every block, so it keeps a bit for each in a fixed table: that can
// overlook a missing beginning, but never invents one.
type beginnings struct {
	seed maphash.Seed
	met  [1 << 16]uint64
}

func newBeginnings() *beginnings { return &beginnings{seed: maphash.MakeSeed()} }

// missing reports whether the record is the first met of its stream, yet not the stream's first.
func (b *beginnings) missing(record eventlog.Record) bool {
	hash := maphash.String(b.seed, record.Stream)
	word, bit := &b.met[hash/64%uint64(len(b.met))], uint64(1)<<(hash%64)
	first := *word&bit == 0
	*word |= bit
	return first && record.Revision > 0 && record.Type != "$streamDeleted"
}
