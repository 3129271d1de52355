package check

import (
	"context"
	"iter"
	"slices"

	"github.com/detecting-tension/detecting-tension/eventlog"
	"github.com/detecting-tension/detecting-tension/input"
	"github.com/detecting-tension/detecting-tension/internal/audit/survey"
	"github.com/detecting-tension/detecting-tension/junction"
	"github.com/detecting-tension/detecting-tension/pipe"
)

// sharedFinder is the store that a survey reads. Among the events that pass, it finds those
// that a fleet would count as a proposal of every node, since their route names none.
type sharedFinder struct {
	survey.Store
	table      *junction.Table
	hasSeveral bool
	// examples holds one event for each such route, by the route's index.
	examples map[int]eventlog.Locator
}

func newSharedFinder(store survey.Store, fleet pipe.Fleet) *sharedFinder {
	return &sharedFinder{
		Store:      store,
		table:      fleet.Flow.Routes,
		hasSeveral: fleet.AllNodes || len(fleet.Nodes) > 1,
		examples:   map[int]eventlog.Locator{},
	}
}

func (f *sharedFinder) Read(ctx context.Context, stream string, part eventlog.Range) iter.Seq2[eventlog.Record, error] {
	return f.watch(f.Store.Read(ctx, stream, part))
}

func (f *sharedFinder) Recent(ctx context.Context, limit int) iter.Seq2[eventlog.Record, error] {
	return f.watch(f.Store.Recent(ctx, limit))
}

func (f *sharedFinder) watch(records iter.Seq2[eventlog.Record, error]) iter.Seq2[eventlog.Record, error] {
	return func(yield func(eventlog.Record, error) bool) {
		for record, err := range records {
			if err == nil && f.hasSeveral {
				f.examine(record)
			}
			if !yield(record, err) {
				return
			}
		}
	}
}

func (f *sharedFinder) examine(record eventlog.Record) {
	if !slices.ContainsFunc(f.table.Match(nil, record), input.Input.IsProposalOfEveryNode) {
		return
	}
	// No given route takes a correction, which may well be meant for every node.
	route := slices.IndexFunc(f.table.Given(), func(entry junction.Entry) bool {
		if namesNode(entry) || entry.Type != record.Type || !entry.Reads(record.Stream) {
			return false
		}
		holds, _ := entry.Test(record)
		return holds
	})
	if _, isKnown := f.examples[route]; route >= 0 && !isKnown {
		f.examples[route] = record.Locator()
	}
}

func namesNode(entry junction.Entry) bool {
	hasPlaceholder := func(text string) bool { return junction.ForNode(text, "") != text }
	return hasPlaceholder(entry.Stream) || slices.ContainsFunc(entry.Where, func(c junction.Condition) bool { return hasPlaceholder(c.Equals) })
}

// steps has a failure for each route that has taken such an event.
func (f *sharedFinder) steps() []Step {
	var steps []Step
	for route, entry := range f.table.Given() {
		event, found := f.examples[route]
		if !found {
			continue
		}
		verb := "releases"
		if entry.Input == input.LocalProposalStaged {
			verb = "stages"
		}
		steps = append(steps, stepf(gradeFailed, "routes", "the route for %s names no node, so an event such as %q %s a proposal of every node; "+
			"in the settings file, write routes without it, or with {node} in its stream or in a where", describe(entry), event, verb))
	}
	return steps
}
