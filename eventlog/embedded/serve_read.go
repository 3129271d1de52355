package embedded

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"strconv"

	"github.com/EventStore/EventStore-Client-Go/v4/protos/streams"
	"github.com/dlclark/regexp2/v2"
	"github.com/google/uuid"

	"github.com/detecting-tension/detecting-tension/eventlog"
)

// defaultWindow is a real server's, for a filter that states none.
const defaultWindow = 32

func (s streamsService) Read(request *streams.ReadReq, call streams.Streams_ReadServer) error {
	ctx, stop := context.WithCancelCause(call.Context())
	defer stop(nil)
	options := request.GetOptions()
	sc, err := inTxn(ctx, s.conn, s.conn.store.view, func(t *txn) (scan, error) { return t.plan(options) })
	if err == nil && options.GetFilter() != nil {
		err = sc.filter(options.GetFilter(), stop)
	}
	if err != nil {
		return err
	}
	send := func(response *streams.ReadResp) {
		if err := call.Send(response); err != nil {
			stop(err)
		}
	}
	if sc.follow {
		confirmation := &streams.ReadResp_SubscriptionConfirmation{SubscriptionId: uuid.NewString()}
		send(&streams.ReadResp{Content: &streams.ReadResp_Confirmation{Confirmation: confirmation}})
	}
	behind, fromEnd := sc.follow, options.GetStream().GetEnd() != nil
	owesBogusCheckpoint := s.conn.store.as24 && sc.follow && options.GetFilter() != nil && options.GetAll().GetStart() != nil
	for p, err := range s.conn.pages(ctx, sc) {
		if err = cmp.Or(context.Cause(ctx), err); err != nil {
			return err
		}
		for _, record := range p.records {
			if record.Type == "$>" && options.GetResolveLinks() {
				return unimplemented("resolving links")
			}
			send(toResponse(record, options.GetUuidOption().GetString_() != nil))
		}
		switch {
		case p.missing && !sc.follow:
			send(&streams.ReadResp{Content: &streams.ReadResp_StreamNotFound_{
				StreamNotFound: &streams.ReadResp_StreamNotFound{StreamIdentifier: identify(sc.stream)},
			}})
		case p.mark != 0:
			send(&streams.ReadResp{Content: &streams.ReadResp_Checkpoint_{
				Checkpoint: &streams.ReadResp_Checkpoint{CommitPosition: p.mark, PreparePosition: p.mark},
			}})
		}
		if len(p.records) > 0 || p.mark != 0 {
			owesBogusCheckpoint = false
		}
		// A subscription to a missing stream has nothing to catch up with yet.
		if behind && p.end && (!p.missing || fromEnd || s.conn.store.as24) {
			if owesBogusCheckpoint {
				send(&streams.ReadResp{Content: &streams.ReadResp_Checkpoint_{
					Checkpoint: &streams.ReadResp_Checkpoint{CommitPosition: math.MaxUint64, PreparePosition: math.MaxUint64},
				}})
			}
			behind = false
			send(&streams.ReadResp{Content: &streams.ReadResp_CaughtUp_{}})
		}
	}
	return context.Cause(ctx)
}

// plan finds where a request begins. A read includes the place that it names,
// except backwards in $all; a subscription begins after it.
func (t *txn) plan(options *streams.ReadReq_Options) (scan, error) {
	one, all := options.GetStream(), options.GetAll()
	sc := scan{
		stream:    string(one.GetStreamIdentifier().GetStreamName()),
		from:      cmp.Or(one.GetRevision(), all.GetPosition().GetCommitPosition()),
		backwards: options.GetReadDirection() == streams.ReadReq_Options_Backwards,
		left:      options.GetCount(),
		follow:    options.GetSubscription() != nil,
	}
	next := t.log.Sequence()
	if all == nil {
		s := t.stream(sc.stream)
		if err := cmp.Or(validate(s.name, nil), s.usable()); err != nil {
			return sc, err
		}
		next = uint64(s.last + 1)
	}
	if sc.follow {
		sc.left = unlimited
	}
	switch {
	case sc.follow && sc.backwards, all == nil && options.GetFilter() != nil:
		return sc, fmt.Errorf("%w: a subscription goes forwards, and only $all takes a filter", errInvalid)
	case one.GetEnd() != nil, all.GetEnd() != nil, sc.from == eventlog.End:
		sc.from = next
	case sc.follow && one.GetStart() == nil:
		sc.from++
	case sc.backwards && all != nil:
		sc.from = max(sc.from, 1) - 1
	}
	return sc, nil
}

// filter narrows the scan, and calls fail if a pattern takes too long.
func (sc *scan) filter(options *streams.ReadReq_Options_FilterOptions, fail func(error)) error {
	expression := cmp.Or(options.GetStreamIdentifier(), options.GetEventType())
	match := func(name string) bool { return hasAnyPrefix(name, expression.GetPrefix()) }
	if expression.GetRegex() != "" {
		// Clients write patterns for .NET, with lookaheads that package regexp lacks.
		pattern, err := regexp2.Compile(expression.GetRegex())
		if err != nil {
			return fmt.Errorf("%w: the filter: %w", errInvalid, err)
		}
		pattern.MatchTimeout = scriptLimit
		var failure error
		match = func(name string) (matches bool) {
			if failure == nil {
				if matches, failure = pattern.MatchString(name); failure != nil {
					fail(fmt.Errorf("%w: the filter: %w", errInvalid, failure))
				}
			}
			return matches
		}
	}
	sc.match = func(r eventlog.Record) bool { return match(r.Stream) }
	if options.GetEventType() != nil {
		sc.match = func(r eventlog.Record) bool { return match(r.Type) }
	}
	if sc.follow {
		sc.window = uint64(cmp.Or(options.GetMax(), defaultWindow)) * uint64(max(options.GetCheckpointIntervalMultiplier(), 1))
	}
	return nil
}

func toResponse(r eventlog.Record, textID bool) *streams.ReadResp {
	content := binaryContent
	if r.JSON {
		content = jsonContent
	}
	return &streams.ReadResp{Content: &streams.ReadResp_Event{Event: &streams.ReadResp_ReadEvent{
		Position: &streams.ReadResp_ReadEvent_CommitPosition{CommitPosition: r.Position.Commit},
		Event: &streams.ReadResp_ReadEvent_RecordedEvent{
			Id: toUUID(r.ID, textID), StreamIdentifier: identify(r.Stream), StreamRevision: r.Revision,
			CommitPosition: r.Position.Commit, PreparePosition: r.Position.Prepare,
			Metadata:       map[string]string{"type": r.Type, "content-type": content, "created": strconv.FormatInt(ticks(r.Created), 10)},
			CustomMetadata: r.Metadata, Data: r.Data,
		},
	}}}
}
