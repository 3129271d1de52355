package embedded

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"strconv"

	"github.com/EventStore/EventStore-Client-Go/v4/protos/shared"
	"github.com/EventStore/EventStore-Client-Go/v4/protos/streams"
	"github.com/dlclark/regexp2/v2"
	"github.com/google/uuid"

	"github.com/detecting-tension/detecting-tension/eventlog"
	"github.com/detecting-tension/detecting-tension/eventlog/internal/wire"
)

// defaultWindow is a real server's, for a filter that states none.
const defaultWindow = 32

func (s streamsService) Read(request *streams.ReadReq, call streams.Streams_ReadServer) error {
	ctx, stop := context.WithCancelCause(call.Context())
	defer stop(nil)
	options := request.GetOptions()
	sc, err := inTxn(ctx, s.conn, s.conn.store.view, func(t *txn) (scan, error) { return t.plan(options) })
	if err != nil {
		return err
	}
	if options.GetFilter() != nil {
		if err := sc.filter(options.GetFilter(), stop); err != nil {
			return err
		}
	}
	if sc.follow {
		confirmation := &streams.ReadResp_SubscriptionConfirmation{SubscriptionId: uuid.NewString()}
		if err := call.Send(&streams.ReadResp{Content: &streams.ReadResp_Confirmation{Confirmation: confirmation}}); err != nil {
			return err
		}
	}
	answer := readAnswer{options: options, as24: s.conn.store.as24}
	for p, err := range s.conn.pages(ctx, sc) {
		if err != nil || ctx.Err() != nil {
			return cmp.Or(context.Cause(ctx), err)
		}
		if err := answer.send(call, p); err != nil {
			return err
		}
	}
	return nil
}

// readAnswer turns the pages of one read or subscription into responses.
type readAnswer struct {
	options *streams.ReadReq_Options
	as24    bool
	// hasPosition says that a record or a checkpoint has been sent.
	hasPosition bool
	caughtUp    bool
}

func (a *readAnswer) send(call streams.Streams_ReadServer, p page) error {
	for _, record := range p.records {
		if record.Type == "$>" && a.options.GetResolveLinks() {
			return unimplemented("resolving links")
		}
		if err := call.Send(toResponse(record, a.options.GetUuidOption().GetString_() != nil)); err != nil {
			return err
		}
	}
	for _, response := range a.after(p) {
		if err := call.Send(response); err != nil {
			return err
		}
	}
	return nil
}

// after returns the responses that follow a page's records.
func (a *readAnswer) after(p page) []*streams.ReadResp {
	if a.options.GetSubscription() == nil {
		if !p.missing {
			return nil
		}
		notFound := &streams.ReadResp_StreamNotFound{StreamIdentifier: a.options.GetStream().GetStreamIdentifier()}
		return []*streams.ReadResp{{Content: &streams.ReadResp_StreamNotFound_{StreamNotFound: notFound}}}
	}

	var responses []*streams.ReadResp
	if p.scannedTo != 0 {
		responses = append(responses, checkpointResponse(p.scannedTo))
	}
	a.hasPosition = a.hasPosition || len(p.records) > 0 || p.scannedTo != 0
	// On 23.10, a subscription to a missing stream has nothing to catch up with yet.
	awaitsStream := p.missing && !a.as24 && a.options.GetStream().GetEnd() == nil
	if a.caughtUp || !p.end || awaitsStream {
		return responses
	}
	a.caughtUp = true
	filtersFromStart := a.options.GetFilter() != nil && a.options.GetAll().GetStart() != nil
	if a.as24 && filtersFromStart && !a.hasPosition {
		responses = append(responses, checkpointResponse(math.MaxUint64))
	}
	return append(responses, &streams.ReadResp{Content: &streams.ReadResp_CaughtUp_{}})
}

func checkpointResponse(position uint64) *streams.ReadResp {
	return &streams.ReadResp{Content: &streams.ReadResp_Checkpoint_{
		Checkpoint: &streams.ReadResp_Checkpoint{CommitPosition: position, PreparePosition: position},
	}}
}

// plan finds where a request begins. A read includes the place that it names,
// except backwards in $all; a subscription begins after it.
func (t *txn) plan(options *streams.ReadReq_Options) (scan, error) {
	one := options.GetStream()
	all := options.GetAll()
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
		var err error
		match, err = matchPattern(expression.GetRegex(), fail)
		if err != nil {
			return err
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

// matchPattern matches nothing once it has called fail.
func matchPattern(expression string, fail func(error)) (func(string) bool, error) {
	// Clients write patterns for .NET, with lookaheads that package regexp lacks.
	pattern, err := regexp2.Compile(expression)
	if err != nil {
		return nil, fmt.Errorf("%w: the filter: %w", errInvalid, err)
	}
	pattern.MatchTimeout = scriptTimeout
	failed := false
	return func(name string) bool {
		if failed {
			return false
		}
		matches, err := pattern.MatchString(name)
		if err != nil {
			failed = true
			fail(fmt.Errorf("%w: the filter: %w", errInvalid, err))
		}
		return matches
	}, nil
}

func toResponse(r eventlog.Record, idAsText bool) *streams.ReadResp {
	id := wire.UUID(r.ID)
	if idAsText {
		id.Value = &shared.UUID_String_{String_: r.ID.String()}
	}
	return &streams.ReadResp{Content: &streams.ReadResp_Event{Event: &streams.ReadResp_ReadEvent{
		Position: &streams.ReadResp_ReadEvent_CommitPosition{CommitPosition: r.Position.Commit},
		Event: &streams.ReadResp_ReadEvent_RecordedEvent{
			Id:               id,
			StreamIdentifier: wire.Stream(r.Stream),
			StreamRevision:   r.Revision,
			CommitPosition:   r.Position.Commit,
			PreparePosition:  r.Position.Prepare,
			Metadata: map[string]string{
				wire.TypeKey:        r.Type,
				wire.ContentTypeKey: wire.ContentType(r.JSON),
				wire.CreatedKey:     strconv.FormatInt(ticks(r.Created), 10),
			},
			CustomMetadata: r.Metadata,
			Data:           r.Data,
		},
	}}}
}
