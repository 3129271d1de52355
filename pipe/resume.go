package pipe

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/detecting-tension/detecting-tension/eventlog"
	"github.com/detecting-tension/detecting-tension/output"
)

// ErrReplaced is an output stream that a service with other routes or another rule has taken over.
var ErrReplaced = errors.New("this process has been replaced")

// ErrContradiction is saved state that does not belong to this log.
var ErrContradiction = errors.New("the saved state contradicts the log")

// Pipe is a flow over the life of a process, which makes one [Run] at a time.
type Pipe struct {
	flow     Flow
	stream   output.Stream
	observer Observer

	// started is set once the process knows who wrote the last output, which may have been deleted.
	started bool
	// predecessor is the fingerprint that the process started on, until the stream
	// holds one of its own. Any other that turns up is a successor's.
	predecessor output.Fingerprint
	// sink is the latest run's.
	sink *output.Sink
}

// New returns the pipe of a flow.
func New(flow Flow, observer Observer) *Pipe {
	return &Pipe{flow: flow, stream: flow.Output(), observer: observer}
}

// meet takes note of who wrote the last output. An output without a fingerprint
// is from no service that would give way to us, so it replaces nobody.
func (p *Pipe) meet(writer output.Fingerprint) error {
	switch {
	case writer == p.stream.Fingerprint:
		p.predecessor = ""
	case !p.started:
		p.predecessor = writer
	case writer != "" && writer != p.predecessor:
		return eventlog.Problemf("stop it, or restart it to take the stream back",
			"%w: %q is now written under fingerprint %s, not %s", ErrReplaced, p.stream.Name, writer, p.stream.Fingerprint)
	}
	p.started = true
	return nil
}

// tail is the sink's, with a word about any other program's events at its end.
func (p *Pipe) tail() output.Tail {
	tail := p.sink.Tail()
	if tail.Strays > 0 {
		p.observer.Noticed(eventlog.Problemf("outputs go on, and consumers get that event too: stop whatever appends it",
			"another program has appended to output stream %q", p.stream.Name))
	} else if tail.Last != nil && tail.Last.Fingerprint == "" {
		p.observer.Noticed(eventlog.Problemf("that is right for a takeover; after a stray append, `detecting-tension replay` prints all that the history owes",
			"output stream %q ends in another program's event, so no output is written for an earlier cause", p.stream.Name))
	}
	return tail
}

// Resume finds where to go on from, in the output stream's tail and the
// checkpoints. It writes nothing, and refuses what it could only get wrong.
func (p *Pipe) Resume(ctx context.Context, log output.Store) (*Run, error) {
	// In this order, no checkpoint can know of an output that the tail does not.
	saved, err := p.flow.checkpoints(ctx, log)
	if err != nil {
		return nil, err
	}
	sink, err := output.OpenSink(ctx, log, p.stream, p.sink != nil && p.sink.Established())
	if err != nil {
		return nil, err
	}
	p.sink = sink
	run, tail := &Run{Pipe: p, log: log}, p.tail()
	for _, c := range saved {
		if c.NextOutput > tail.Next {
			return nil, contradiction("checkpoint %s knows of %d outputs, but %q has had %d", c.written, c.NextOutput, p.stream.Name, tail.Next)
		}
	}

	// mark is the latest that is known of the output stream.
	mark := checkpoint{Fingerprint: p.stream.Fingerprint}
	switch last := tail.Last; {
	case last != nil:
		mark = checkpoint{Fingerprint: last.Fingerprint, NextOutput: tail.Next, LastOutput: last.Tensed, Floor: last.Covers(), State: stateAt(last.Tensed),
			written: eventlog.Locator{Stream: p.stream.Name, Revision: last.Revision, Position: last.Position}}
	case len(saved) > 0:
		mark = slices.MaxFunc(saved, func(a, b checkpoint) int {
			return cmp.Or(cmp.Compare(a.NextOutput, b.NextOutput), a.Position.Compare(b.Position))
		})
	}
	if mark.NextOutput > 0 {
		run.floor, run.last = cmp.Or(mark.Floor, mark.Position), mark.LastOutput
	}
	if tail.Next > 0 && mark.NextOutput == tail.Next {
		err = p.meet(run.last.Fingerprint)
	} else if tail.Next == 0 && !p.started {
		p.started, p.predecessor = true, mark.Fingerprint
	}
	if err != nil {
		return nil, err
	}
	if sink.Rewind(mark.NextOutput); mark.Fingerprint != p.stream.Fingerprint && sink.Settled() != nil {
		return nil, sink.Settled()
	}

	// Counts hold under the same routes. Past the floor they will do only if no output is owed before them.
	// At the floor an output's are trusted over a checkpoint's, whose writer may have slept through a scavenge.
	var best checkpoint
	atOutput := checkpoint{Fingerprint: run.last.Fingerprint, State: stateAt(run.last), written: mark.written}
	for _, c := range append(saved, atOutput) {
		settled := c.Fingerprint == p.stream.Fingerprint && c.NextOutput == mark.NextOutput
		if c.Fingerprint.SameRoutes(p.stream.Fingerprint) && (settled || c == atOutput || run.floor.After(c.Position)) && c.Position.After(best.Position) {
			best = c
		}
	}
	for _, c := range slices.Compact([]checkpoint{mark, best}) {
		if err := c.check(ctx, log); err != nil {
			return nil, err
		}
	}
	run.state = best.State
	if best.written.Stream == p.flow.CheckpointStream() && best.Fingerprint == p.stream.Fingerprint {
		run.saved = best.State
	}
	return run, nil
}

// check holds a checkpoint against the log. An input that has expired or was
// deleted proves nothing; one that lies elsewhere, or never was, does.
func (c checkpoint) check(ctx context.Context, log eventlog.Reader) error {
	if c.Position.After(c.written.Position) {
		return contradiction("%s lies at %s, but speaks of %s", c.written, c.written.Position, c.Position)
	}
	if c.Last.Stream == "" {
		return nil
	}
	record, found, err := eventlog.First(log.Read(ctx, c.Last.Stream, eventlog.Range{From: c.Last.Revision, Backwards: true, Limit: 1}))
	var mayExpire bool
	if err == nil && !found {
		_, mayExpire, err = eventlog.Last(ctx, log, eventlog.MetadataStream(c.Last.Stream))
	}
	switch {
	case barred(err), mayExpire:
		return nil
	case err != nil:
		return fmt.Errorf("reading %s: %w", c.Last, err)
	case !found || record.Revision != c.Last.Revision:
		return contradiction("%s counted %s, which this store has never held", c.written, c.Last)
	case record.Position != c.Last.Position && record.Position != eventlog.Position{}: // A stream read has none for an old TCP transaction.
		return contradiction("%s counted %s at %s, but it lies at %s", c.written, c.Last, c.Last.Position, record.Position)
	}
	return nil
}

func contradiction(format string, args ...any) error {
	return eventlog.Problemf("check that --store is the right server; after a restore or a copy, choose another --output-stream, or see the troubleshooting guide to keep this one",
		"%w: %s", ErrContradiction, fmt.Sprintf(format, args...))
}
