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
)

const jsonContent, binaryContent = "application/json", "application/octet-stream"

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

func propose[Empty any](options writeOptions[Empty], revision uint64) proposal {
	p := proposal{stream: string(options.GetStreamIdentifier().GetStreamName()), expected: eventlog.Expected(min(revision, math.MaxInt64))}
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
		ID: fromUUID(m.GetId()), Type: m.GetMetadata()["type"], JSON: m.GetMetadata()["content-type"] == jsonContent,
		Data: m.GetData(), Metadata: m.GetCustomMetadata(),
	}
}

func (s streamsService) Append(call streams.Streams_AppendServer) error {
	request, err := call.Recv()
	if err != nil {
		return err
	}
	p := propose(request.GetOptions(), request.GetOptions().GetRevision())
	for err == nil {
		if request, err = call.Recv(); err == nil {
			err = p.add(s.conn.store.appendLimit, toEvent(request.GetProposedMessage()))
		}
	}
	if !errors.Is(err, io.EOF) {
		return err
	}
	result, err := s.conn.append(call.Context(), p)
	if conflict, ok := errors.AsType[conflictError](err); ok {
		return call.SendAndClose(&streams.AppendResp{Result: conflict.forAppend()})
	} else if err != nil {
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
	pending := map[uuid.UUID]*proposal{}
	for {
		request, err := call.Recv()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		id := fromUUID(request.GetCorrelationId())
		if options := request.GetOptions(); options != nil {
			pending[id] = new(propose(options, options.GetStreamPosition()))
		}
		p := pending[id]
		if p == nil { // The rest of an append that was refused.
			continue
		}
		for _, message := range request.GetProposedMessages() {
			err = p.add(s.conn.store.appendLimit, toEvent(message))
		}
		if err == nil && !request.GetIsFinal() {
			continue
		}
		delete(pending, id)
		var result written
		if err == nil {
			result, err = s.conn.append(call.Context(), *p)
		}
		response := &streams.BatchAppendResp{CorrelationId: request.GetCorrelationId(), StreamIdentifier: identify(p.stream), Result: result.forBatch()}
		if err != nil {
			refusal, err := s.batchRefusal(p.stream, err)
			if err != nil {
				return err
			}
			response.Result = &streams.BatchAppendResp_Error{Error: refusal.Proto()}
		}
		if err := call.Send(response); err != nil {
			return err
		}
	}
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

// batchRefusal words an error that concerns one append alone, and passes on any other.
func (s streamsService) batchRefusal(stream string, err error) (*status.Status, error) {
	refuse := func(code codes.Code, name string, detail protoadapt.MessageV1) (*status.Status, error) {
		return status.New(code, name).WithDetails(detail)
	}
	switch conflict, conflicts := errors.AsType[conflictError](err); {
	case conflicts:
		return refuse(codes.AlreadyExists, "WrongExpectedVersion", conflict.forBatch())
	case errors.Is(err, eventlog.ErrTombstoned):
		return refuse(codes.NotFound, "StreamDeleted", &shared.StreamDeleted{StreamIdentifier: identify(stream)})
	case errors.Is(err, eventlog.ErrTooLarge):
		return refuse(codes.InvalidArgument, "MaximumAppendSizeExceeded", &shared.MaximumAppendSizeExceeded{MaxAppendSize: uint32(s.conn.store.appendLimit)})
	case errors.Is(err, errInvalid):
		return refuse(codes.InvalidArgument, "BadRequest", &shared.BadRequest{Message: err.Error()})
	}
	return nil, fmt.Errorf("appending to %q: %w", stream, err)
}

func identify(stream string) *shared.StreamIdentifier {
	return &shared.StreamIdentifier{StreamName: []byte(stream)}
}

func (s streamsService) Delete(ctx context.Context, request *streams.DeleteReq) (*streams.DeleteResp, error) {
	p := propose(request.GetOptions(), request.GetOptions().GetRevision())
	result, err := s.conn.delete(ctx, p.stream, p.expected, false)
	position := &streams.DeleteResp_Position{CommitPosition: result.position, PreparePosition: result.position}
	return &streams.DeleteResp{PositionOption: &streams.DeleteResp_Position_{Position: position}}, err
}

func (s streamsService) Tombstone(ctx context.Context, request *streams.TombstoneReq) (*streams.TombstoneResp, error) {
	p := propose(request.GetOptions(), request.GetOptions().GetRevision())
	result, err := s.conn.delete(ctx, p.stream, p.expected, true)
	position := &streams.TombstoneResp_Position{CommitPosition: result.position, PreparePosition: result.position}
	return &streams.TombstoneResp{PositionOption: &streams.TombstoneResp_Position_{Position: position}}, err
}
