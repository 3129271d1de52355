package embedded

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"

	"github.com/EventStore/EventStore-Client-Go/v4/protos/shared"
	"github.com/EventStore/EventStore-Client-Go/v4/protos/streams"
	"github.com/google/uuid"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/protoadapt"

	"github.com/detecting-tension/detecting-tension/eventlog"
	"github.com/detecting-tension/detecting-tension/eventlog/internal/wire"
)

type streamsService struct {
	streams.UnimplementedStreamsServer
	conn conn
}

// writeOptions is what the requests of every kind of write have in common.
type writeOptions[Empty any] interface {
	GetStreamIdentifier() *shared.StreamIdentifier
	GetAny() *Empty
	GetNoStream() *Empty
	GetStreamExists() *Empty
}

func newPendingAppend[Empty any](options writeOptions[Empty], revision uint64) pendingAppend {
	p := pendingAppend{stream: string(options.GetStreamIdentifier().GetStreamName()), expected: eventlog.Expected(min(revision, math.MaxInt64))}
	switch {
	case options.GetAny() != nil:
		p.expected = eventlog.Any
	case options.GetNoStream() != nil, revision == math.MaxUint64:
		p.expected = eventlog.NoStream
	case options.GetStreamExists() != nil:
		p.expected = streamExists
	}
	return p
}

type proposedMessage interface {
	GetId() *shared.UUID
	GetMetadata() map[string]string
	GetCustomMetadata() []byte
	GetData() []byte
}

func toEvent(m proposedMessage) eventlog.Event {
	return eventlog.Event{
		ID:       wire.ParseUUID(m.GetId()),
		Type:     m.GetMetadata()[wire.TypeKey],
		JSON:     m.GetMetadata()[wire.ContentTypeKey] == wire.JSONContent,
		Data:     m.GetData(),
		Metadata: m.GetCustomMetadata(),
	}
}

// receiveAppend takes in an append's options, and then its events.
func (s streamsService) receiveAppend(call streams.Streams_AppendServer) (pendingAppend, error) {
	request, err := call.Recv()
	if err != nil {
		return pendingAppend{}, err
	}
	p := newPendingAppend(request.GetOptions(), request.GetOptions().GetRevision())
	for {
		request, err := call.Recv()
		if errors.Is(err, io.EOF) {
			return p, nil
		}
		if err != nil {
			return pendingAppend{}, err
		}
		if err := p.add(s.conn.store.appendLimit, toEvent(request.GetProposedMessage())); err != nil {
			return pendingAppend{}, err
		}
	}
}

func (s streamsService) Append(call streams.Streams_AppendServer) error {
	p, err := s.receiveAppend(call)
	if err != nil {
		return err
	}
	result, err := s.conn.append(call.Context(), p)
	if conflict, ok := errors.AsType[conflictError](err); ok {
		return call.SendAndClose(&streams.AppendResp{Result: conflict.forAppend()})
	}
	if err != nil {
		return err
	}
	success := &streams.AppendResp_Success{
		CurrentRevisionOption: &streams.AppendResp_Success_CurrentRevision{CurrentRevision: uint64(result.revision)},
		PositionOption: &streams.AppendResp_Success_Position{
			Position: &streams.AppendResp_Position{CommitPosition: result.position, PreparePosition: result.position},
		},
	}
	if result.revision < 0 {
		success.CurrentRevisionOption = &streams.AppendResp_Success_NoStream{}
	}
	return call.SendAndClose(&streams.AppendResp{Result: &streams.AppendResp_Success_{Success: success}})
}

func (e conflictError) forAppend() *streams.AppendResp_WrongExpectedVersion_ {
	wrong := &streams.AppendResp_WrongExpectedVersion{
		CurrentRevisionOption:  &streams.AppendResp_WrongExpectedVersion_CurrentRevision{CurrentRevision: uint64(e.current)},
		ExpectedRevisionOption: &streams.AppendResp_WrongExpectedVersion_ExpectedRevision{ExpectedRevision: uint64(e.expected)},
	}
	if e.current < 0 {
		wrong.CurrentRevisionOption = &streams.AppendResp_WrongExpectedVersion_CurrentNoStream{}
	}
	switch e.expected {
	case eventlog.Any:
		wrong.ExpectedRevisionOption = &streams.AppendResp_WrongExpectedVersion_ExpectedAny{}
	case eventlog.NoStream:
		wrong.ExpectedRevisionOption = &streams.AppendResp_WrongExpectedVersion_ExpectedNoStream{}
	case streamExists:
		wrong.ExpectedRevisionOption = &streams.AppendResp_WrongExpectedVersion_ExpectedStreamExists{}
	}
	return &streams.AppendResp_WrongExpectedVersion_{WrongExpectedVersion: wrong}
}

func (e conflictError) forBatch() *shared.WrongExpectedVersion {
	wrong := &shared.WrongExpectedVersion{
		CurrentStreamRevisionOption:  &shared.WrongExpectedVersion_CurrentStreamRevision{CurrentStreamRevision: uint64(e.current)},
		ExpectedStreamPositionOption: &shared.WrongExpectedVersion_ExpectedStreamPosition{ExpectedStreamPosition: uint64(e.expected)},
	}
	if e.current < 0 {
		wrong.CurrentStreamRevisionOption = &shared.WrongExpectedVersion_CurrentNoStream{}
	}
	switch e.expected {
	case eventlog.Any:
		wrong.ExpectedStreamPositionOption = &shared.WrongExpectedVersion_ExpectedAny{}
	case eventlog.NoStream:
		wrong.ExpectedStreamPositionOption = &shared.WrongExpectedVersion_ExpectedNoStream{}
	case streamExists:
		wrong.ExpectedStreamPositionOption = &shared.WrongExpectedVersion_ExpectedStreamExists{}
	}
	return wrong
}

// BatchAppend carries many appends, each in parts that share a correlation id.
func (s streamsService) BatchAppend(call streams.Streams_BatchAppendServer) error {
	pending := map[uuid.UUID]*pendingAppend{}
	for {
		request, err := call.Recv()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
		response, err := s.takePart(call.Context(), pending, request)
		if err != nil {
			return err
		}
		if response == nil {
			continue
		}
		response.CorrelationId = request.GetCorrelationId()
		if err := call.Send(response); err != nil {
			return err
		}
	}
}

// takePart adds a part to its append. It returns no response unless that ends the append.
func (s streamsService) takePart(ctx context.Context, pending map[uuid.UUID]*pendingAppend, part *streams.BatchAppendReq) (*streams.BatchAppendResp, error) {
	id := wire.ParseUUID(part.GetCorrelationId())
	if options := part.GetOptions(); options != nil {
		pending[id] = new(newPendingAppend(options, options.GetStreamPosition()))
	}
	p := pending[id]
	if p == nil { // The rest of an append that was refused.
		return nil, nil
	}
	for _, message := range part.GetProposedMessages() {
		if err := p.add(s.conn.store.appendLimit, toEvent(message)); err != nil {
			delete(pending, id)
			return s.refuseInBatch(p.stream, err)
		}
	}
	if !part.GetIsFinal() {
		return nil, nil
	}
	delete(pending, id)
	result, err := s.conn.append(ctx, *p)
	if err != nil {
		return s.refuseInBatch(p.stream, err)
	}
	return &streams.BatchAppendResp{StreamIdentifier: wire.Stream(p.stream), Result: result.forBatch()}, nil
}

func (w written) forBatch() *streams.BatchAppendResp_Success_ {
	success := &streams.BatchAppendResp_Success{
		CurrentRevisionOption: &streams.BatchAppendResp_Success_CurrentRevision{CurrentRevision: uint64(w.revision)},
		PositionOption: &streams.BatchAppendResp_Success_Position{
			Position: &shared.AllStreamPosition{CommitPosition: w.position, PreparePosition: w.position},
		},
	}
	if w.revision < 0 {
		success.CurrentRevisionOption = &streams.BatchAppendResp_Success_NoStream{}
	}
	return &streams.BatchAppendResp_Success_{Success: success}
}

// refuseInBatch words an error that concerns one append alone, and passes on any other.
func (s streamsService) refuseInBatch(stream string, err error) (*streams.BatchAppendResp, error) {
	refuse := func(code codes.Code, name string, detail protoadapt.MessageV1) (*streams.BatchAppendResp, error) {
		refusal, err := status.New(code, name).WithDetails(detail)
		if err != nil {
			return nil, err
		}
		return &streams.BatchAppendResp{StreamIdentifier: wire.Stream(stream), Result: &streams.BatchAppendResp_Error{Error: refusal.Proto()}}, nil
	}
	conflict, conflicts := errors.AsType[conflictError](err)
	switch {
	case conflicts:
		return refuse(codes.AlreadyExists, "WrongExpectedVersion", conflict.forBatch())
	case errors.Is(err, eventlog.ErrTombstoned):
		return refuse(codes.NotFound, "StreamDeleted", &shared.StreamDeleted{StreamIdentifier: wire.Stream(stream)})
	case errors.Is(err, eventlog.ErrTooLarge):
		return refuse(codes.InvalidArgument, "MaximumAppendSizeExceeded", &shared.MaximumAppendSizeExceeded{MaxAppendSize: uint32(s.conn.store.appendLimit)})
	case errors.Is(err, errInvalid):
		return refuse(codes.InvalidArgument, "BadRequest", &shared.BadRequest{Message: err.Error()})
	}
	return nil, fmt.Errorf("appending to %q: %w", stream, err)
}

func (s streamsService) Delete(ctx context.Context, request *streams.DeleteReq) (*streams.DeleteResp, error) {
	p := newPendingAppend(request.GetOptions(), request.GetOptions().GetRevision())
	result, err := s.conn.delete(ctx, p.stream, p.expected, softly)
	position := &streams.DeleteResp_Position{CommitPosition: result.position, PreparePosition: result.position}
	return &streams.DeleteResp{PositionOption: &streams.DeleteResp_Position_{Position: position}}, err
}

func (s streamsService) Tombstone(ctx context.Context, request *streams.TombstoneReq) (*streams.TombstoneResp, error) {
	p := newPendingAppend(request.GetOptions(), request.GetOptions().GetRevision())
	result, err := s.conn.delete(ctx, p.stream, p.expected, forGood)
	position := &streams.TombstoneResp_Position{CommitPosition: result.position, PreparePosition: result.position}
	return &streams.TombstoneResp{PositionOption: &streams.TombstoneResp_Position_{Position: position}}, err
}
