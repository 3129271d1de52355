package pipe

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/detecting-tension/detecting-tension/eventlog"
	"github.com/detecting-tension/detecting-tension/junction"
)

const (
	// nearBytes is how much of the log a node will wait for a lane to read, rather than have one of its own.
	nearBytes = 4 << 20
	// maxLanes is how many lanes read at once.
	maxLanes = 4
)

// lane is one reading of upstream, which a group of nodes shares.
//
// Nearly always there is one. A node that is far behind gets another, so that its
// backlog delays nobody else. When that lane has caught up, the two become one.
type lane struct {
	nodes map[*node]struct{}
	// awake holds the nodes that a pull can change or tense. In a large fleet they are few.
	awake map[*node]struct{}

	// cursor is how far the nodes have been given their inputs.
	cursor   junction.Cursor
	caughtUp bool
	// caughtUpAt is where the lane's backlog ended, or that of a lane which it has taken in.
	caughtUpAt eventlog.Position
	// fromBeginning is a lane that started at the beginning of the log.
	fromBeginning bool
	// losses holds the last of each node, for those that join later. The key "" is every node.
	losses map[string]junction.Loss

	// steps are delivered and not yet folded. folded tells the source to deliver more.
	steps  []junction.Step
	folded chan struct{}
	stop   context.CancelFunc
	// behindSince is when the last input folded was written, if the lane is behind.
	behindSince time.Time

	// owedBytes is the memory of the nodes' owed outputs. held are the nodes whose
	// outputs wait for more to join them, and heldSince is when the first began to.
	owedBytes int
	held      []*node
	heldSince time.Time
	// lastInputAt is when a delivery last held an input.
	lastInputAt time.Time
}

type delivery struct {
	lane  *lane
	steps []junction.Step
}

func (l *lane) accept(steps []junction.Step) {
	if len(l.nodes) > 0 {
		l.steps = steps
	}
}

func (l *lane) add(n *node) {
	n.lane = l
	n.joinedAt = time.Now()
	l.nodes[n] = struct{}{}
	l.awake[n] = struct{}{}
	l.owedBytes += n.machine.owed.bytes
}

func (l *lane) remove(n *node) {
	n.machine.Reach(l.cursor)
	n.lane = nil
	delete(l.nodes, n)
	delete(l.awake, n)
	l.owedBytes -= n.machine.owed.bytes
}

func (l *lane) hasWrittenBacklog() bool {
	if !l.caughtUp {
		return false
	}
	for n := range l.nodes {
		if !n.caughtUp {
			return false
		}
	}
	return true
}

// takeLag returns when an input was written that the lane has been slow to fold since the last call, or zero.
func (l *lane) takeLag() time.Time {
	since := l.behindSince
	if l.caughtUp && len(l.steps) == 0 {
		l.behindSince = time.Time{}
	}
	return since
}

// suits reports whether a node at the position can join the lane, and would not wait long for it.
func (l *lane) suits(position eventlog.Position) bool {
	switch {
	case l.cursor.Position.After(position):
		return false
	case l.caughtUp:
		return true
	case l.fromBeginning:
		// Such a lane finds out that history is missing, but not where it lay.
		return position == eventlog.Position{}
	}
	return position.Commit-l.cursor.Position.Commit <= nearBytes
}

// placeHomeless gives a lane to each node that waits for one.
func (r *Run) placeHomeless() {
	if len(r.homeless) == 0 {
		return
	}
	var (
		unplaced []*node
		furthest eventlog.Position
	)
	for _, n := range r.homeless {
		position := n.machine.position()
		if index := slices.IndexFunc(r.lanes, func(l *lane) bool { return l.suits(position) }); index >= 0 {
			r.join(r.lanes[index], n)
			continue
		}
		unplaced = append(unplaced, n)
		furthest = later(furthest, position)
	}
	r.homeless = nil

	var atBeginning, behind, ahead []*node
	for _, n := range unplaced {
		switch position := n.machine.position(); {
		case position == eventlog.Position{}:
			atBeginning = append(atBeginning, n)
		case furthest.Commit-position.Commit > nearBytes:
			behind = append(behind, n)
		default:
			ahead = append(ahead, n)
		}
	}
	for _, group := range [][]*node{ahead, behind, atBeginning} {
		if len(group) > 0 {
			r.openLane(group)
		}
	}
}

func (r *Run) join(l *lane, n *node) {
	n.machine.since = cmp.Or(n.machine.since, r.source.Head())
	l.add(n)
	if n.owes() {
		r.queue(n)
	}
	for _, id := range slices.Compact([]string{"", n.stream.Node}) {
		if loss, found := l.losses[id]; found && n.lane == l {
			r.suffer(n, loss)
		}
	}
	if l.caughtUp && n.lane == l {
		r.nodeCaughtUp(n)
	}
}

// openLane starts to read for a group of nodes, from the one that is furthest behind.
func (r *Run) openLane(group []*node) {
	fromBeginning := group[0].machine.position() == eventlog.Position{}
	if len(r.lanes) >= maxLanes {
		isAlike := func(l *lane) bool { return !l.caughtUp && l.fromBeginning == fromBeginning }
		if index := slices.IndexFunc(r.lanes, isAlike); index >= 0 {
			group = append(group, r.closeLane(r.lanes[index])...)
		}
	}
	from := hindmostCursor(group)

	ctx, stop := context.WithCancel(r.jobs)
	l := &lane{
		nodes:         map[*node]struct{}{},
		awake:         map[*node]struct{}{},
		cursor:        from,
		fromBeginning: fromBeginning,
		losses:        map[string]junction.Loss{},
		folded:        make(chan struct{}, 1),
		stop:          stop,
	}
	if start := r.fleet.junctionStart(r.loader.starts); !r.source.ReadsAll() && start.After(from.Position) {
		cause := fmt.Errorf("%w: the junction emits nothing before the start point, %s", junction.ErrLost, start)
		l.losses[""] = junction.Loss{Cause: cause, Before: start.Position}
	}
	known := r.knownBefore(from.Position, group)
	r.lanes = append(r.lanes, l)
	for _, n := range group {
		r.join(l, n)
	}

	r.spawn(ctx, func(ctx context.Context) func() error {
		err := r.source.Run(ctx, from, known, func(steps []junction.Step) error {
			select {
			case r.deliveries <- delivery{lane: l, steps: steps}:
			case <-ctx.Done():
				return ctx.Err()
			}
			select {
			case <-l.folded:
				return nil
			case <-ctx.Done():
				return ctx.Err()
			}
		})
		return func() error { return unlessCancelled(ctx, err) }
	})
}

// hindmostCursor is that of the node which is furthest behind. There must be a node.
func hindmostCursor(nodes []*node) junction.Cursor {
	hindmost := slices.MinFunc(nodes, func(a, b *node) int { return a.machine.position().Compare(b.machine.position()) })
	return hindmost.machine.fold.cursor
}

// knownBefore gathers the revisions that a lane from the position need not find
// again. A node that is further on speaks only for the streams that are its alone.
func (r *Run) knownBefore(position eventlog.Position, group []*node) junction.Revisions {
	known := junction.Revisions{}
	for _, n := range group {
		fold := n.machine.fold
		for stream, revision := range (&State{Last: fold.last, LastStaged: fold.lastStaged}).Known() {
			concerned, _ := r.fleet.Flow.Routes.Reader(stream)
			if n.machine.position() == position || concerned != "" && concerned == n.stream.Node {
				known.Add(stream, revision)
			}
		}
	}
	return known
}

// closeLane ends a lane, and returns the nodes that it had.
func (r *Run) closeLane(l *lane) []*node {
	l.stop()
	l.steps = nil
	r.releaseHeld(l)
	r.lanes = slices.DeleteFunc(r.lanes, func(other *lane) bool { return other == l })
	nodes := slices.Collect(maps.Keys(l.nodes))
	for _, n := range nodes {
		l.remove(n)
	}
	return nodes
}

// mergeLanes closes the lanes that are empty, and makes one of those that have caught up.
// The one that is further behind stays, since a machine passes over inputs that it has had.
func (r *Run) mergeLanes() {
	var kept *lane
	for _, l := range slices.Clone(r.lanes) {
		switch {
		case len(l.nodes) == 0:
			r.closeLane(l)
		case !l.caughtUp:
		case kept == nil:
			kept = l
		default:
			closed := l
			if kept.cursor.Position.After(l.cursor.Position) {
				closed, kept = kept, l
			}
			// The nodes that move have not caught up until they have written their own lane's backlog.
			kept.caughtUpAt = later(kept.caughtUpAt, closed.caughtUpAt)
			for _, n := range r.closeLane(closed) {
				r.join(kept, n)
			}
		}
	}
}
