package junction

import (
	"context"
	"errors"
	"maps"
	"sync"
	"time"

	"github.com/detecting-tension/detecting-tension/eventlog"
	"github.com/detecting-tension/detecting-tension/input"
)

// backlogInterval is the pause between two deliveries of a backlog, each of which costs a call to the store.
const backlogInterval = 10 * time.Millisecond

// Run gives deliver every input after the cursor, once and in commit order, until
// the context ends or something fails. known says what lies before the cursor.
//
// The steps are valid during the call, and their inputs for good. A deliver that
// blocks slows the source.
func (s *Source) Run(ctx context.Context, from Cursor, known Revisions, deliver func([]Step) error) error {
	r := &run{source: s, deliver: deliver, cursor: from, known: Revisions{}}
	maps.Copy(r.known, known)
	if !s.readsAll {
		readersKnown := maps.Clone(r.known)
		return r.pump(ctx, nil, func(ctx context.Context, put putStep) error {
			return s.followInputStream(ctx, from, readersKnown, put)
		})
	}
	for {
		if err := r.fromUpstream(ctx); !errors.Is(err, errScavenged) {
			return err
		}
	}
}

// putStep hands a step on, and blocks while there is no room for it.
type putStep func(Step) error

// run is one call of [Source.Run]. Its fields describe what has been delivered.
type run struct {
	source   *Source
	deliver  func([]Step) error
	cursor   Cursor
	known    Revisions
	caughtUp bool
}

// fromUpstream looks for what a scavenge has removed, and then follows $all.
// It ends with errScavenged if more may have been removed since it looked.
func (r *run) fromUpstream(ctx context.Context) error {
	source := r.source
	cursor := r.cursor
	known := maps.Clone(r.known)
	surveyed, err := surveyUpstream(ctx, source.log, source.table, source.InputStream(), cursor.Position, known)
	if err != nil {
		return err
	}
	scavenges := newScavengeWatch(source.log, surveyed.point)
	return r.pump(ctx, scavenges, func(ctx context.Context, put putStep) error {
		losses := surveyed.losses
		if surveyed.kept != nil {
			var err error
			cursor, err = source.readKept(ctx, cursor, *surveyed.kept, known, put)
			if err != nil {
				return err
			}
			if !surveyed.kept.origin.After(cursor.Position) {
				losses = nil
			}
		}
		if err := put(Step{Losses: losses, Cursor: cursor}); err != nil {
			return err
		}
		reader := &upstreamReader{source: source, scavenges: scavenges, cursor: cursor, tallies: surveyed.tallies}
		return reader.follow(ctx, put)
	})
}

// pump runs read on a goroutine of its own, and delivers what it reads in batches.
func (r *run) pump(ctx context.Context, scavenges *scavengeWatch, read func(context.Context, putStep) error) error {
	var reader sync.WaitGroup
	defer reader.Wait()
	reading, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	steps := newQueue()
	reader.Go(func() {
		stop(read(reading, func(step Step) error { return steps.put(reading, step) }))
	})

	var batch []Step
	for {
		select {
		case <-steps.filled:
		case <-reading.Done():
			return context.Cause(reading)
		}
		batch = steps.take(batch)
		if len(batch) == 0 {
			continue
		}
		if scavenges != nil {
			if err := scavenges.check(ctx, r.cursor.Position, r.caughtUp); err != nil {
				return err
			}
		}
		if err := r.deliver(batch); err != nil {
			return err
		}
		r.note(batch)
		if !r.caughtUp && !steps.isFull() {
			_ = eventlog.Sleep(reading, backlogInterval) // The select above sees the same end.
		}
	}
}

// note keeps what a later survey must know of the steps that were delivered.
func (r *run) note(batch []Step) {
	var last *input.Input
	for i := range batch {
		step := &batch[i]
		for j := range step.Inputs {
			last = &step.Inputs[j]
			if last.Kind == input.LocalProposalStaged {
				r.known.Add(last.Origin.Stream, last.Origin.Revision)
			}
		}
		if step.CaughtUp {
			r.caughtUp = true
			r.source.markCaughtUp()
		}
	}
	if last != nil {
		r.known.Add(last.Origin.Stream, last.Origin.Revision)
	}
	r.cursor = batch[len(batch)-1].Cursor
}
