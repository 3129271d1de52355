package simulate

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/google/uuid"

	"github.com/detecting-tension/detecting-tension/eventlog"
	"github.com/detecting-tension/detecting-tension/input"
	"github.com/detecting-tension/detecting-tension/junction"
)

// ErrRoutes is a table of routes that would not count what the simulation writes.
var ErrRoutes = errors.New("the simulation writes the events of the default routes, which these routes do not count")

const (
	// mark begins the correlation id of every simulated event. The time at which
	// the event was due follows, and so comes back in the Tensed that it causes.
	mark = "detecting-tension-simulation:"
	// eventsPerAppend keeps an append far below the store's limit.
	eventsPerAppend = 500

	stagedType   = "LocalProposalStaged"
	acceptedType = "ProposalAccepted"
	reachedType  = "ConsensusReached"
)

// appendFunc is as [eventlog.Appender.Append].
type appendFunc func(ctx context.Context, stream string, expected eventlog.Expected, events ...eventlog.Event) (uint64, error)

// upstream writes what staging and the consensus would.
type upstream struct {
	append appendFunc
	// staging and consensus are the routes whose streams are written to.
	staging, consensus junction.Entry
	// peers are nodes that are not simulated, and have a proposal in every block.
	peers []string
	// block is the number of the block that is under way.
	block uint64
}

// newUpstream finds the streams to write to. It fails unless the routes count the node's events there.
func newUpstream(routes *junction.Table, node string) (*upstream, error) {
	given := routes.Given()
	staging := slices.IndexFunc(given, func(route junction.Entry) bool { return route.Type == stagedType })
	consensus := slices.IndexFunc(given, func(route junction.Entry) bool { return route.Type == acceptedType })
	if staging < 0 || consensus < 0 {
		return nil, ErrRoutes
	}
	u := &upstream{staging: given[staging], consensus: given[consensus], block: 1}

	countsAs := func(kind input.Kind, stream string, sample body) bool {
		inputs := routes.Match(nil, eventlog.Record{Stream: stream, Event: sample.event(nil)})
		return len(inputs) > 0 && inputs[0].Kind == kind
	}
	countsAll := countsAs(input.LocalProposalStaged, u.stagingStream(node), stagedBody(0)) &&
		countsAs(input.LocalProposalAccepted, u.blockStream(), u.acceptedBody(node)) &&
		countsAs(input.ConsensusReached, u.blockStream(), u.reachedBody())
	if !countsAll {
		return nil, ErrRoutes
	}
	return u, nil
}

func (u *upstream) stagingStream(node string) string {
	return junction.ForNode(u.staging.Stream, node)
}

func (u *upstream) blockStream() string {
	if u.consensus.Prefix {
		return fmt.Sprintf("%sblock_%d", u.consensus.Stream, u.block)
	}
	return u.consensus.Stream
}

// write tells the store of a step of the nodes' model, which was due at the given time.
func (u *upstream) write(ctx context.Context, taken step, nodes []*node, due time.Time) error {
	switch taken.kind {
	case staged, repeated:
		return u.writeStaged(ctx, taken, due)
	case took:
		proposers := slices.Clone(u.peers)
		for _, n := range nodes {
			if len(n.taken) > 0 {
				proposers = append(proposers, n.id)
			}
		}
		return u.writeAccepted(ctx, proposers, due)
	case reached:
		_, err := u.writeBodies(ctx, u.blockStream(), due, u.reachedBody())
		u.block++
		return err
	}
	return nil
}

func (u *upstream) writeStaged(ctx context.Context, taken step, due time.Time) error {
	stream := u.stagingStream(taken.node.id)
	revision, err := u.writeBodies(ctx, stream, due, stagedBody(taken.offset))
	// A repeat puts nothing in transit, so a Tensed that it overtakes is not stale.
	// Under the rule "once" no other would follow, and requests would wait for a full proposal.
	if taken.kind == staged {
		taken.node.lastStaged = eventlog.Locator{Stream: stream, Revision: revision}
	}
	return err
}

func (u *upstream) writeAccepted(ctx context.Context, proposers []string, due time.Time) error {
	for some := range slices.Chunk(proposers, eventsPerAppend) {
		var bodies []body
		for _, proposer := range some {
			bodies = append(bodies, u.acceptedBody(proposer))
		}
		if _, err := u.writeBodies(ctx, u.blockStream(), due, bodies...); err != nil {
			return err
		}
	}
	return nil
}

// writeBodies returns the revision of the last.
func (u *upstream) writeBodies(ctx context.Context, stream string, due time.Time, bodies ...body) (uint64, error) {
	metadata := fmt.Appendf(nil, `{"$correlationId":"%s%d"}`, mark, due.UnixNano())
	events := make([]eventlog.Event, len(bodies))
	for i, b := range bodies {
		events[i] = b.event(metadata)
	}
	revision, err := u.append(ctx, stream, eventlog.Any, events...)
	if err != nil {
		return 0, fmt.Errorf("playing block %d: %w", u.block, err)
	}
	return revision, nil
}

// dueOf reads the time that writeBodies put in a correlation id.
func dueOf(correlationID string) (time.Time, bool) {
	nanoseconds, err := strconv.ParseInt(strings.TrimPrefix(correlationID, mark), 10, 64)
	return time.Unix(0, nanoseconds), err == nil
}

// body is that of any upstream event.
type body struct {
	Tag           string  `json:"tag"`
	LocalOffset   *uint64 `json:"localOffset,omitempty"`
	ByProposer    origin  `json:"byProposer,omitzero"`
	ByBlockOffset origin  `json:"byBlockOffset,omitzero"`
}

type origin struct {
	BlockOffset uint64 `json:"blockOffset"`
	ProposerID  string `json:"proposerId,omitempty"`
}

func stagedBody(offset uint64) body { return body{Tag: stagedType, LocalOffset: &offset} }

func (u *upstream) acceptedBody(proposer string) body {
	return body{Tag: acceptedType, ByProposer: origin{BlockOffset: u.block, ProposerID: proposer}}
}

func (u *upstream) reachedBody() body {
	return body{Tag: reachedType, ByBlockOffset: origin{BlockOffset: u.block}}
}

func (b body) event(metadata []byte) eventlog.Event {
	data, _ := json.Marshal(b) // Strings and integers always encode.
	return eventlog.Event{ID: uuid.New(), Type: b.Tag, JSON: true, Data: data, Metadata: metadata}
}
