package export

import (
	"cmp"
	"context"
	"fmt"
	"iter"
	"slices"
	"time"

	"github.com/detecting-tension/detecting-tension/eventlog"
	"github.com/detecting-tension/detecting-tension/junction"
)

const (
	// maxReordered is the most events that are put in order, which takes memory for each.
	maxReordered = 1_000_000
	// recentStreams is how many streams' last revisions are remembered at a time.
	recentStreams = 10_000
)

const exportForwards = "export them oldest first from $all, or with their positions"

// order is what a sequence of entries shows of its own order.
type order struct {
	entries, withPosition, withTime, withLocator, inFeed uint64
	// stream and feed are those of the first entry, and the flags say whether others differ.
	stream                       string
	feed                         uint64
	severalStreams, severalFeeds bool
	firstFeedLine                uint64

	// The last entries that told each of these, and the first step back in each.
	position, time                       stamp
	revisions                            map[string]revisionStamp
	positionBack, timeBack, revisionBack error
}

type stamp struct {
	line     uint64
	position eventlog.Position
	time     time.Time
}

type revisionStamp struct{ line, revision uint64 }

func newOrder() *order { return &order{revisions: map[string]revisionStamp{}} }

func orderOf(ctx context.Context, entries iter.Seq2[*entry, error]) (*order, error) {
	found := newOrder()
	for e, err := range entries {
		if err := cmp.Or(err, ctx.Err()); err != nil {
			return nil, err
		}
		found.add(e)
	}
	return found, nil
}

func (o *order) add(e *entry) {
	if o.entries == 0 {
		o.stream = e.Stream
		o.feed = e.feed
	}
	o.entries++
	o.severalStreams = o.severalStreams || e.Stream != o.stream
	o.severalFeeds = o.severalFeeds || e.feed != o.feed
	if e.feed != 0 {
		o.inFeed++
		o.firstFeedLine = cmp.Or(o.firstFeedLine, e.line)
	}
	if e.hasPosition() {
		o.addPosition(e)
	}
	if !e.Created.IsZero() {
		o.addTime(e)
	}
	if e.hasLocator() {
		o.addRevision(e)
	}
}

func (o *order) addPosition(e *entry) {
	o.withPosition++
	if o.positionBack == nil && o.position.position.After(e.Position) {
		o.positionBack = fmt.Errorf("line %d: position %v follows %v on line %d", e.line, e.Position, o.position.position, o.position.line)
	}
	o.position = stamp{line: e.line, position: e.Position}
}

func (o *order) addTime(e *entry) {
	o.withTime++
	if o.timeBack == nil && o.time.time.After(e.Created) {
		o.timeBack = fmt.Errorf("line %d: the time %s follows %s on line %d",
			e.line, e.Created.Format(time.RFC3339Nano), o.time.time.Format(time.RFC3339Nano), o.time.line)
	}
	o.time = stamp{line: e.line, time: e.Created}
}

func (o *order) addRevision(e *entry) {
	o.withLocator++
	last := o.revisions[e.Stream]
	if o.revisionBack == nil && last.revision > e.Revision {
		o.revisionBack = fmt.Errorf("line %d: revision %d of %.80q follows revision %d on line %d", e.line, e.Revision, e.Stream, last.revision, last.line)
	}
	if len(o.revisions) == recentStreams {
		clear(o.revisions)
	}
	o.revisions[e.Stream] = revisionStamp{e.line, e.Revision}
}

func (o *order) allPositions() bool { return o.withPosition == o.entries }
func (o *order) allTimes() bool     { return o.withTime == o.entries }
func (o *order) oneStream() bool    { return o.withLocator == o.entries && !o.severalStreams }
func (o *order) oneFeed() bool      { return o.inFeed > 0 && !o.severalFeeds }

// stepBack describes an entry that is older than one before it, if there is one.
// A clock can be set back, so times count only where nothing surer gives the order.
func (o *order) stepBack() error {
	if o.allPositions() || o.oneStream() {
		return cmp.Or(o.positionBack, o.revisionBack)
	}
	return cmp.Or(o.positionBack, o.revisionBack, o.timeBack)
}

// asWritten reports whether the entries can be folded as they come. Those of a
// feed are newest first even where nothing in them shows it.
func (o *order) asWritten() bool { return o.stepBack() == nil && (o.inFeed == 0 || o.entries == 1) }

// refusal says why the entries are not [order.asWritten].
func (o *order) refusal(remedy string) error {
	if back := o.stepBack(); back != nil {
		return eventlog.Problemf(remedy, "%w, but the records must be oldest first", back)
	}
	return eventlog.Problemf(remedy, "line %d: nothing shows the order between this feed and the rest of the file", o.firstFeedLine)
}

// place is an entry's rank in some order, and where to find it.
type place struct {
	rank [2]uint64
	// revision orders the events of one stream that have the same rank.
	revision uint64
	extent   extent
}

// ranking is something that gives the order of entries.
type ranking struct {
	name string
	rank func(*entry) [2]uint64
}

var (
	byPosition = ranking{"position", func(e *entry) [2]uint64 { return [2]uint64{e.Position.Commit, e.Position.Prepare} }}
	byRevision = ranking{"revision", func(e *entry) [2]uint64 { return [2]uint64{e.Revision} }}
	byTime     = ranking{"time", func(e *entry) [2]uint64 { return [2]uint64{uint64(e.Created.UnixNano())} }}
)

// ranking returns the surest one that holds for all of the entries.
func (o *order) ranking() (ranking, bool) {
	switch {
	case o.allPositions():
		return byPosition, true
	case o.oneStream():
		return byRevision, true
	}
	return byTime, o.allTimes()
}

// reorder gives the entries oldest first and says how, or refuses if that would take a guess.
func reorder(ctx context.Context, held *holding, routes *junction.Table) (iter.Seq2[*entry, error], string, error) {
	ranking, ranked := held.order.ranking()
	if !ranked && !held.order.oneFeed() {
		return nil, "", held.order.refusal(exportForwards)
	}
	if held.order.entries > maxReordered {
		return nil, "", held.order.refusal(fmt.Sprintf("sort the file by %s, since it has more than the %d events that replay puts in order", ranking.name, maxReordered))
	}
	places := make([]place, 0, held.order.entries)
	err := held.scan(func(e *entry, at extent) bool {
		places = append(places, place{ranking.rank(e), e.Revision, at})
		return true
	})
	if err != nil {
		return nil, "", err
	}

	// A file that is simply newest first also tells the order of events with the same time.
	slices.Reverse(places)
	reversed, err := orderOf(ctx, held.at(places))
	if err != nil {
		return nil, "", err
	}
	if reversed.stepBack() == nil {
		return held.at(places), "the file is newest first, and was read from its end", nil
	}
	if held.order.oneFeed() && held.order.stepBack() == nil {
		return held.inFileOrder(), "", nil
	}
	if !ranked {
		return nil, "", held.order.refusal(exportForwards)
	}

	slices.SortFunc(places, func(a, b place) int {
		return cmp.Or(slices.Compare(a.rank[:], b.rank[:]), cmp.Compare(a.revision, b.revision), cmp.Compare(a.extent.offset, b.extent.offset))
	})
	if err := checkSorted(held.at(places), ranking, routes); err != nil {
		return nil, "", err
	}
	return held.at(places), "the records were sorted by " + ranking.name, nil
}

// checkSorted refuses an order that the revisions contradict, and one in which
// chance has decided between two inputs: a Staged and a pull of the same
// millisecond give an output in one order and none in the other.
func checkSorted(entries iter.Seq2[*entry, error], ranking ranking, routes *junction.Table) error {
	sorted := newOrder()
	var last entry
	for e, err := range entries {
		if err != nil {
			return err
		}
		sorted.add(e)
		if !routed(routes, e, anyRoute) {
			continue
		}
		sameStream := e.hasLocator() && last.hasLocator() && e.Stream == last.Stream
		if last.line != 0 && !sameStream && ranking.rank(e) == ranking.rank(&last) {
			return eventlog.Problemf(exportForwards, "line %d: the file is out of order, and this %.80q has the same %s as the %.80q on line %d",
				e.line, e.Type, ranking.name, last.Type, last.line)
		}
		last = *e
	}
	if back := sorted.stepBack(); back != nil {
		return eventlog.Problemf(exportForwards, "%w once the records are sorted by %s", back, ranking.name)
	}
	return nil
}
