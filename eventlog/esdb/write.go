package esdb

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strconv"

	client "github.com/EventStore/EventStore-Client-Go/v4/esdb"

	"github.com/detecting-tension/detecting-tension/eventlog"
)

// unreachable is a revision that no stream reaches, and that no server overflows on.
const unreachable = 1 << 62

// currentRevision is in the client's words for a conflict, its only form of the number.
var currentRevision = regexp.MustCompile(`but got '(\d+|no_stream)'$`)

func (c *connection) Append(ctx context.Context, stream string, expected eventlog.Expected, events ...eventlog.Event) (uint64, error) {
	proposed, size := make([]client.EventData, len(events)), 0
	for i, event := range events {
		size += event.Size()
		proposed[i] = client.EventData{EventID: event.ID, EventType: event.Type, ContentType: client.ContentTypeBinary, Data: event.Data, Metadata: event.Metadata}
		if event.JSON {
			proposed[i].ContentType = client.ContentTypeJson
		}
	}
	switch {
	case len(events) == 0:
		return 0, during("appending to", stream, errors.New("there are no events"))
	case size > eventlog.MaxAppendSize:
		return 0, during("appending to", stream, eventlog.ErrTooLarge)
	}
	var last uint64
	err := c.call(ctx, func(ctx context.Context) error {
		result, err := c.client.AppendToStream(ctx, stream, expecting(expected), proposed...)
		if err == nil {
			last = result.NextExpectedVersion
		} else if errors.Is(err, io.EOF) {
			// The client loses the reason for a refusal in mid-send.
			if why := c.provoke(ctx, stream); !hasCode(why, client.ErrorCodeWrongExpectedVersion) {
				return why
			}
			return fmt.Errorf("%w: it broke off an append of %d bytes; is its MaxAppendSize lower?", eventlog.ErrUnavailable, size)
		}
		return err
	})
	return last, during("appending to", stream, err)
}

func expecting(expected eventlog.Expected) client.AppendToStreamOptions {
	switch expected {
	case eventlog.Any:
		return client.AppendToStreamOptions{ExpectedRevision: client.Any{}}
	case eventlog.NoStream:
		return client.AppendToStreamOptions{ExpectedRevision: client.NoStream{}}
	}
	return client.AppendToStreamOptions{ExpectedRevision: client.Revision(uint64(expected))}
}

// provoke returns the server's refusal of an append that holds no events and
// expects the impossible. Having so little to send, it nearly always gets to hear it.
func (c *connection) provoke(ctx context.Context, stream string) (err error) {
	for range 20 {
		if _, err = c.client.AppendToStream(ctx, stream, expecting(unreachable)); !errors.Is(err, io.EOF) {
			break
		}
	}
	return cmp.Or(err, errors.New("the server accepted a revision that cannot be"))
}

// Next provokes a conflict, since no read tells the revision of a deleted stream.
func (c *connection) Next(ctx context.Context, stream string) (uint64, error) {
	var next uint64
	err := c.call(ctx, func(ctx context.Context) error {
		err := c.provoke(ctx, stream)
		match := currentRevision.FindStringSubmatch(err.Error())
		if match == nil {
			return err
		}
		if last, err := strconv.ParseUint(match[1], 10, 64); err == nil {
			next = last + 1
		}
		return nil
	})
	return next, during("finding the next revision of", stream, err)
}

func (c *connection) Delete(ctx context.Context, stream string) error {
	err := c.call(ctx, func(ctx context.Context) error {
		_, err := c.client.DeleteStream(ctx, stream, client.DeleteStreamOptions{ExpectedRevision: client.Any{}})
		return err
	})
	if errors.Is(err, eventlog.ErrConflict) { // The server's word for a missing stream.
		return nil
	}
	return during("deleting", stream, err)
}

func (c *connection) Tombstone(ctx context.Context, stream string) error {
	return during("tombstoning", stream, c.call(ctx, func(ctx context.Context) error {
		_, err := c.client.TombstoneStream(ctx, stream, client.TombstoneStreamOptions{ExpectedRevision: client.Any{}})
		return err
	}))
}
