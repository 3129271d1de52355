package esdb

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/EventStore/EventStore-Client-Go/v4/protos/shared"
	"github.com/EventStore/EventStore-Client-Go/v4/protos/streams"
	"github.com/google/uuid"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/detecting-tension/detecting-tension/eventlog"
	"github.com/detecting-tension/detecting-tension/eventlog/internal/wire"
)

// conflictError is a refused append, with the revision that the stream's next event will get.
type conflictError struct {
	next uint64
}

func (e conflictError) Error() string {
	return fmt.Sprintf("%v: its next revision is %d", e.Unwrap(), e.next)
}

func (conflictError) Unwrap() error { return eventlog.ErrConflict }

func (c *connection) Append(ctx context.Context, stream string, expected eventlog.Expected, events ...eventlog.Event) (uint64, error) {
	if len(events) == 0 {
		return 0, during("appending to", stream, errors.New("there are no events"))
	}
	last, err := c.append(ctx, stream, expected, events)
	return last, during("appending to", stream, err)
}

func (c *connection) Next(ctx context.Context, stream string) (uint64, error) {
	next, err := c.next(ctx, stream)
	return next, during("finding the next revision of", stream, err)
}

// next provokes a conflict, since no read tells the revision of a deleted stream.
func (c *connection) next(ctx context.Context, stream string) (uint64, error) {
	_, err := c.append(ctx, stream, beyondEveryRevision, nil)
	if err == nil {
		return 0, errors.New("the server accepted a revision that cannot be")
	}
	if conflict, ok := errors.AsType[conflictError](err); ok {
		return conflict.next, nil
	}
	return 0, err
}

func (c *connection) append(ctx context.Context, stream string, expected eventlog.Expected, events []eventlog.Event) (uint64, error) {
	id := uuid.New()
	request, err := encodeAppend(id, stream, expected, events)
	if err != nil {
		return 0, err
	}
	response, err := c.exchange(ctx, id, request)
	if err != nil {
		return 0, err
	}
	if response.GetSuccess() == nil {
		return 0, c.settle(ctx, c.explainRefusal(response))
	}
	return response.GetSuccess().GetCurrentRevision(), nil
}

// explainRefusal reads the status inside an answer, which is worded unlike that of a call.
func (c *connection) explainRefusal(response *streams.BatchAppendResp) error {
	refusal := response.GetError()
	for _, packed := range refusal.GetDetails() {
		detail, _ := packed.UnmarshalNew() // One of an unknown type is nil.
		switch detail := detail.(type) {
		case *shared.WrongExpectedVersion:
			if detail.GetCurrentNoStream() != nil {
				return conflictError{next: 0}
			}
			return conflictError{next: detail.GetCurrentStreamRevision() + 1}
		case *shared.StreamDeleted:
			return eventlog.ErrTombstoned
		case *shared.MaximumAppendSizeExceeded:
			return fmt.Errorf("%w: the server's limit is %d bytes", eventlog.ErrTooLarge, detail.GetMaxAppendSize())
		case *shared.BadRequest:
			return fmt.Errorf("the server refused it: %s", detail.GetMessage())
		}
	}
	switch {
	case strings.HasPrefix(refusal.GetMessage(), "MaximumAppend"):
		return fmt.Errorf("%w: an event is above the server's limit for one", eventlog.ErrTooLarge)
	case codes.Code(refusal.GetCode()) == codes.OK:
		// A node that is not ready, is busy, or knows no leader gives no code.
		return eventlog.Problemf("if this outlasts a start or an election, look in the store's log",
			"%w: %s", eventlog.ErrUnavailable, refusal.GetMessage())
	}
	return translate(status.ErrorProto(refusal), nil, c.options.tls)
}

func (c *connection) Delete(ctx context.Context, stream string) error {
	request := &streams.DeleteReq{Options: &streams.DeleteReq_Options{
		StreamIdentifier:       wire.Stream(stream),
		ExpectedStreamRevision: &streams.DeleteReq_Options_Any{Any: &shared.Empty{}},
	}}
	err := c.call(ctx, func(ctx context.Context) error {
		return errorOf(streams.NewStreamsClient(c.grpc).Delete(ctx, request))
	})
	if errors.Is(err, eventlog.ErrConflict) { // The server's word for a missing stream.
		return nil
	}
	return during("deleting", stream, err)
}

func (c *connection) Tombstone(ctx context.Context, stream string) error {
	request := &streams.TombstoneReq{Options: &streams.TombstoneReq_Options{
		StreamIdentifier:       wire.Stream(stream),
		ExpectedStreamRevision: &streams.TombstoneReq_Options_Any{Any: &shared.Empty{}},
	}}
	err := c.call(ctx, func(ctx context.Context) error {
		return errorOf(streams.NewStreamsClient(c.grpc).Tombstone(ctx, request))
	})
	return during("tombstoning", stream, err)
}

// errorOf drops an answer that says nothing.
func errorOf(_ proto.Message, err error) error { return err }
