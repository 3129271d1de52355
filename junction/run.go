package junction

import (
	"cmp"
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

// errFinished is a reader that has come to its end.
var errFinished = errors.New("all is read")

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
	if surveyed.kept != nil {
		hasMoved, err := r.fromKept(ctx, *surveyed.kept)
		if err != nil || hasMoved {
			return cmp.Or(err, errScavenged) // What follows needs a survey of its own.
		}
	}
	scavenges := newScavengeWatch(source.log, surveyed.point)
	return r.pump(ctx, scavenges, func(ctx context.Context, put putStep) error {
		if err := put(Step{Losses: surveyed.losses, Cursor: cursor}); err != nil {
			return err
		}
		reader := &upstreamReader{source: source, scavenges: scavenges, cursor: cursor, tallies: surveyed.tallies}
		return reader.follow(ctx, put)
	})
}

// fromKept delivers the inputs up to the given event of the input stream, and reports whether it could.
//
// The junction tells of an event that it missed only at the next of the same stream,
// and the outputs in between would be wrong. So the stream is first read to its end
// for nothing but losses.
func (r *run) fromKept(ctx context.Context, last emission) (bool, error) {
	isWhole := true
	lookForLosses := func(step Step) error {
		isWhole = isWhole && len(step.Losses) == 0
		return nil
	}
	reached, err := r.source.readKept(ctx, r.cursor, eventlog.End, maps.Clone(r.known), lookForLosses)
	if err != nil || !isWhole || last.origin.After(reached.Position) {
		return false, err
	}

	from := r.cursor
	known := maps.Clone(r.known)
	err = r.pump(ctx, nil, func(ctx context.Context, put putStep) error {
		_, err := r.source.readKept(ctx, from, last.revision, known, put)
		return cmp.Or(err, errFinished)
	})
	if !errors.Is(err, errFinished) {
		return false, err
	}
	return r.cursor.Position.After(from.Position), nil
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
		}
		// What a reader has left is delivered only if it came to its end.
		ended := context.Cause(reading)
		batch = steps.take(batch)
		if ended != nil && (len(batch) == 0 || !errors.Is(ended, errFinished)) {
			return ended
		}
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
