package history

import (
	"slices"
	"time"

	"github.com/detecting-tension/detecting-tension/internal/web/feed"
)

const (
	// window is how far back the counts go.
	window = 30 * time.Second
	// resolution is the time within which changes of the count share a span. It bounds the number of spans.
	resolution = 50 * time.Millisecond
	// maxSilence is how long a count is taken to hold. After that the process must have been frozen.
	maxSilence = 3 * sampleInterval
	maxEvents  = 10
)

// Past is what has been kept of a node, or of a fleet's sum.
type Past struct {
	// KeptMillis is how long ago the keeping began.
	KeptMillis int64 `json:"keptMillis"`
	// Spans and Events have the oldest first. Between two spans that do not touch, nothing was measured.
	Spans  []Span  `json:"spans"`
	Events []Event `json:"events"`
}

// Span is a time throughout which the count was known. Its ends are ages, so that no two clocks need agree.
type Span struct {
	FromMillis int64 `json:"from"`
	ToMillis   int64 `json:"to"`
	Counts
}

// Counts says that the count moved between Low and High as a span began, and then stayed at Last.
type Counts struct {
	Low    int64 `json:"low"`
	High   int64 `json:"high"`
	Last   int64 `json:"last"`
	Tensed bool  `json:"tensed,omitempty"`
}

// Event is an input, or else a new state with its cause.
type Event struct {
	At    time.Time  `json:"at"`
	Input feed.Input `json:"input,omitzero"`
	// Node is empty if the state is that of the process.
	Node  string `json:"node,omitempty"`
	State string `json:"state,omitempty"`
	Cause string `json:"cause,omitempty"`
}

type span struct {
	from, to time.Time
	counts   Counts
}

// track is the recent past of one node, or of a fleet's sum.
type track struct {
	began time.Time
	spans []span
	// isOpen is set while the last span's count is still the present one.
	isOpen bool
	// version rises whenever the track learns something of the count.
	version uint64
	events  []Event
}

// measure records the count at the present time.
func (t *track) measure(now time.Time, count int64, tensed bool) {
	t.version++
	if !t.extend(now, count, tensed) {
		t.spans = append(t.spans, span{from: now, to: now, counts: Counts{Low: count, High: count, Last: count, Tensed: tensed}})
	}
	t.isOpen = true
	for now.Sub(t.spans[0].to) > window {
		t.spans = t.spans[1:]
	}
}

// extend brings an open span up to the present, and reports whether the new count fits into it.
func (t *track) extend(now time.Time, count int64, tensed bool) (fits bool) {
	if !t.isOpen {
		return false
	}
	last := &t.spans[len(t.spans)-1]
	if now.Sub(last.to) > maxSilence {
		return false
	}
	last.to = now
	if count == last.counts.Last && !tensed {
		return true
	}
	if now.Sub(last.from) >= resolution {
		return false
	}
	last.counts = Counts{
		Low:    min(last.counts.Low, count),
		High:   max(last.counts.High, count),
		Last:   count,
		Tensed: last.counts.Tensed || tensed,
	}
	return true
}

// interrupt records that the count is not known from its last measurement on.
func (t *track) interrupt() {
	t.version++
	t.isOpen = false
}

func (t *track) list(event Event) {
	if len(t.events) == maxEvents {
		t.events = slices.Delete(t.events, 0, 1)
	}
	t.events = append(t.events, event)
}

func (t *track) past(now time.Time) Past {
	past := Past{KeptMillis: now.Sub(t.began).Milliseconds(), Spans: []Span{}, Events: append([]Event{}, t.events...)}
	for _, s := range t.spans {
		if now.Sub(s.to) <= window {
			past.Spans = append(past.Spans, Span{FromMillis: now.Sub(s.from).Milliseconds(), ToMillis: now.Sub(s.to).Milliseconds(), Counts: s.counts})
		}
	}
	return past
}
