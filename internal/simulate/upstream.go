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

// ErrForeign is a store whose upstream streams belong to real neighbours.
var ErrForeign = errors.New("the upstream streams hold events that the simulation did not write")

// mark begins the correlation id of every simulated event. The time at which
// the event was due follows, and so comes back in the Tensed that it causes.
const mark = "detecting-tension-simulation:"

// peers is how many other nodes have a proposal in every block.
const peers = 3

// upstream writes what staging and the consensus would.
type upstream struct {
	log  eventlog.Appender
	node string
	// The routes that staging's events and the consensus's must meet.
	staging, consensus junction.Entry
	// offset and block are the numbers of the next proposal and of this block.
	offset, block uint64
}

// survey counts the inputs of earlier simulations, and refuses a store that holds any other event upstream.
func survey(ctx context.Context, log eventlog.AllReader, routes *junction.Table) (map[input.Kind]uint64, error) {
	head, err := eventlog.Head(ctx, log)
	if err != nil {
		return nil, fmt.Errorf("making sure that the store is not in use: %w", err)
	}
	counts := map[input.Kind]uint64{}
	for record, err := range eventlog.ReadAll(ctx, log, eventlog.Position{}, head, routes.Prefixes()) {
		if err != nil {
			return nil, fmt.Errorf("making sure that the store is not in use: %w", err)
		}
		in, _ := routes.MatchOne(record)
		if routes.Reads(record.Stream) && record.Stream != junction.CorrectionsStream(routes.Node()) && !strings.Contains(string(record.Metadata), mark) {
			return nil, eventlog.Problemf("use an empty store, such as that of `detecting-tension store`", "%w, such as %s", ErrForeign, record.Locator())
		}
		counts[in.Kind]++
	}
	return counts, nil
}

// openUpstream goes on where an earlier simulation left off. It has the
// consensus accept what that one left in transit, or no pull would be tensed.
func openUpstream(ctx context.Context, log eventlog.Log, routes *junction.Table) (*upstream, error) {
	route := func(eventType string) (junction.Entry, bool) {
		at := slices.IndexFunc(routes.Entries(), func(e junction.Entry) bool {
			return e.Type == eventType && e.Stream != junction.CorrectionsStream(routes.Node())
		})
		return routes.Entries()[max(0, at)], at >= 0
	}
	staging, stages := route("LocalProposalStaged")
	consensus, accepts := route("ProposalAccepted")
	if !stages || !accepts {
		return nil, eventlog.Problemf("leave routes out of the settings", "the simulation writes the events of the default routes, which these routes do not count")
	}
	counts, err := survey(ctx, log, routes)
	if err != nil {
		return nil, err
	}
	u := &upstream{log, routes.Node(), staging, consensus, counts[input.LocalProposalStaged], counts[input.ConsensusReached] + 1}
	var stranded []body
	for released := counts[input.LocalProposalAccepted]; released < u.offset; released++ {
		stranded = append(stranded, u.accepted(u.node))
	}
	for some := range slices.Chunk(stranded, 500) {
		if err := u.append(ctx, u.blockStream(), time.Now(), some...); err != nil {
			return nil, err
		}
	}
	return u, nil
}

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

func (u *upstream) accepted(proposer string) body {
	return body{Tag: "ProposalAccepted", ByProposer: origin{u.block, proposer}}
}

func (u *upstream) blockStream() string {
	if u.consensus.Prefix {
		return fmt.Sprintf("%sblock_%d", u.consensus.Stream, u.block)
	}
	return u.consensus.Stream
}

// write tells the store of a step. local is whether the block has a proposal of this node.
func (u *upstream) write(ctx context.Context, step step, due time.Time, local bool) error {
	switch step {
	case staged:
		u.offset++
		return u.append(ctx, u.staging.Stream, due, body{Tag: "LocalProposalStaged", LocalOffset: new(u.offset - 1)})
	case took:
		var bodies []body
		for peer := range peers {
			bodies = append(bodies, u.accepted(fmt.Sprintf("peer_%d_of_%s", peer+1, u.node)))
		}
		if local {
			bodies = append(bodies, u.accepted(u.node))
		}
		return u.append(ctx, u.blockStream(), due, bodies...)
	case reached:
		defer func() { u.block++ }()
		return u.append(ctx, u.blockStream(), due, body{Tag: "ConsensusReached", ByBlockOffset: origin{BlockOffset: u.block}})
	default:
		return nil
	}
}

func (u *upstream) append(ctx context.Context, stream string, due time.Time, bodies ...body) error {
	metadata := fmt.Appendf(nil, `{"$correlationId":"%s%d"}`, mark, due.UnixNano())
	events := make([]eventlog.Event, len(bodies))
	for i, body := range bodies {
		data, _ := json.Marshal(body) // Strings and integers always encode.
		events[i] = eventlog.Event{ID: uuid.New(), Type: body.Tag, JSON: true, Data: data, Metadata: metadata}
	}
	_, err := u.log.Append(ctx, stream, eventlog.Any, events...)
	return err
}

// dueOf reads the time that append put in a correlation id.
func dueOf(correlationID string) (time.Time, bool) {
	nanoseconds, err := strconv.ParseInt(strings.TrimPrefix(correlationID, mark), 10, 64)
	return time.Unix(0, nanoseconds), err == nil
}
