package faultsim

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"
)

// What a seed may meet, besides blows and mishaps.
const (
	metUpgrade     = "upgrade"
	metVisitor     = "replica ended for good"
	metTakeBack    = "stream taken back"
	metHidden      = "hidden event"
	metRepeat      = "repeat"
	metWriteOff    = "write-off"
	metStart       = "start point"
	metLossRefused = "refusal: upstream lost"
	metLateNode    = "node turns up while the service is down"
)

// diary is what has happened in a seed. Any goroutine may add to it.
type diary struct {
	mu       sync.Mutex
	trace    []line
	met      map[string]bool
	landings []landing
	failure  error
}

// line is formatted only if somebody reads it.
type line struct {
	at          time.Time
	who, format string
	args        []any
}

func (w *world) note(who, format string, args ...any) {
	w.diary.mu.Lock()
	defer w.diary.mu.Unlock()
	w.diary.trace = append(w.diary.trace, line{time.Now(), who, format, args})
}

// meet notes a fault, for the trace and the tally.
func (w *world) meet(who, name, detail string) {
	w.note(who, "** %s %s", name, detail)
	w.diary.mu.Lock()
	defer w.diary.mu.Unlock()
	w.diary.met[name] = true
}

func (w *world) landed(l landing) {
	w.diary.mu.Lock()
	defer w.diary.mu.Unlock()
	w.diary.landings = append(w.diary.landings, l)
}

func (w *world) fail(format string, args ...any) {
	w.diary.mu.Lock()
	defer w.diary.mu.Unlock()
	w.diary.failure = cmp.Or(w.diary.failure, fmt.Errorf(format, args...))
}

// story is the plan and the trace.
func (w *world) story() string {
	w.diary.mu.Lock()
	defer w.diary.mu.Unlock()
	trace := slices.Clone(w.diary.trace)
	for _, event := range w.history.upstream {
		record := event.record
		args := []any{record.Locator(), record.Position.Commit, event.meaning, record.Metadata, event.isRemoved}
		trace = append(trace, line{record.Created, "upstream", "%s at %d %v, metadata %.3q, removed %t", args})
	}
	slices.SortStableFunc(trace, func(a, b line) int { return a.at.Compare(b.at) })
	var story strings.Builder
	story.WriteString(w.plan.String())
	for _, l := range trace {
		fmt.Fprintf(&story, "\n%8.3f %-8s %s", l.at.Sub(w.began).Seconds(), l.who, fmt.Sprintf(l.format, l.args...))
	}
	return strings.ReplaceAll(story.String(), "detecting_tension_", "")
}
