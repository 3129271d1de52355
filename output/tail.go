package output

import (
	"context"

	"github.com/detecting-tension/detecting-tension/eventlog"
)

// Tail is the end of an output stream.
type Tail struct {
	// Next is the revision of the next output.
	Next uint64
	// Last is the last output, or nil if there is none or it cannot be read.
	Last *Recorded
	// Strays counts the events after Last, which no service wrote.
	Strays uint64
}

// mostStrays is how far an established sink looks back for an output.
const mostStrays = 10_000

func (s *Sink) readTail(ctx context.Context) (Tail, error) {
	tail, err := tailOf(ctx, s.store, s.stream.Name)
	if err == nil && tail.Last != nil && !s.stream.signs(*tail.Last) {
		tail.Last.Fingerprint = ""
		if s.established {
			err = s.passStrays(ctx, &tail)
		}
	}
	if err != nil || tail.Last == nil {
		return tail, s.explain(err)
	}
	s.established = s.established || tail.Last.Fingerprint == s.stream.Fingerprint
	return tail, s.stream.Admits(*tail.Last)
}

// signs reports whether a service wrote the event. A copy of an output, edited or not, has another id.
func (s Stream) signs(event Recorded) bool {
	return event.Format > format || event.Format == format && event.ID == s.ID(event.Tensed)
}

func (s *Sink) passStrays(ctx context.Context, tail *Tail) error {
	ctx, cancel := context.WithTimeout(ctx, longestWait)
	defer cancel()
	for record, err := range s.store.Read(ctx, s.stream.Name, eventlog.Range{From: tail.Last.Revision, Backwards: true, Limit: mostStrays}) {
		if err != nil {
			return err
		}
		if event := Decode(record); s.stream.signs(event) {
			tail.Last, tail.Strays = &event, tail.Last.Revision-event.Revision
			break
		}
	}
	return nil
}

func tailOf(ctx context.Context, store Store, stream string) (Tail, error) {
	ctx, cancel := context.WithTimeout(ctx, longestWait)
	defer cancel()
	record, ok, err := eventlog.Last(ctx, store, stream)
	if err == nil && !ok {
		// The stream may be missing, or only look so. Reading again afterwards
		// keeps a first output that came in between from passing for a lost one.
		var next uint64
		if next, err = store.Next(ctx, stream); err == nil && next > 0 {
			record, ok, err = eventlog.Last(ctx, store, stream)
		}
		if err == nil && !ok {
			return Tail{Next: next}, nil
		}
	}
	if err != nil {
		return Tail{}, err
	}
	last := Decode(record)
	return Tail{Next: last.Revision + 1, Last: &last}, nil
}

// Admits refuses an output that shows the stream to be another node's, or of another type.
func (s Stream) Admits(last Recorded) error {
	switch {
	case last.Tag != s.Type:
		return eventlog.Problemf("set --output-type to match, or choose another --output-stream; if only the last event is a stray, see the troubleshooting guide", "output stream %q holds %q events, not %q", s.Name, last.Tag, s.Type)
	case last.Node != "" && last.Node != s.Node:
		return eventlog.Problemf("check --node, or give each node its own --output-stream", "output stream %q belongs to node %q, not %q", s.Name, last.Node, s.Node)
	}
	return nil
}
