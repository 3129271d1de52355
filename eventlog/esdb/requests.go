package esdb

import (
	"github.com/EventStore/EventStore-Client-Go/v4/protos/shared"
	"github.com/EventStore/EventStore-Client-Go/v4/protos/streams"
	"github.com/google/uuid"

	"github.com/detecting-tension/detecting-tension/eventlog"
	"github.com/detecting-tension/detecting-tension/eventlog/internal/wire"
)

const (
	// beyondEveryRevision is one that no stream reaches, and that no server overflows on.
	beyondEveryRevision = 1 << 62
	// searchWindow is how many records the server examines for one page of a
	// filtered read, and between two checkpoints of a subscription.
	searchWindow = 2048
)

// readRequest is a read or a subscription.
type readRequest = streams.ReadReq_Options

func newReadRequest() *readRequest {
	return &readRequest{
		FilterOption: &streams.ReadReq_Options_NoFilter{NoFilter: &shared.Empty{}},
		UuidOption: &streams.ReadReq_Options_UUIDOption{
			Content: &streams.ReadReq_Options_UUIDOption_Structured{Structured: &shared.Empty{}},
		},
	}
}

// fromStream begins at the start of a stream.
func fromStream(stream string) *readRequest {
	request := newReadRequest()
	request.StreamOption = &streams.ReadReq_Options_Stream{Stream: &streams.ReadReq_Options_StreamOptions{
		StreamIdentifier: wire.Stream(stream),
		RevisionOption:   &streams.ReadReq_Options_StreamOptions_Start{Start: &shared.Empty{}},
	}}
	return request
}

// fromAll begins at a position, or at the start of the log if that is zero.
func fromAll(position eventlog.Position) *readRequest {
	all := &streams.ReadReq_Options_AllOptions{AllOption: &streams.ReadReq_Options_AllOptions_Start{Start: &shared.Empty{}}}
	if position != (eventlog.Position{}) {
		all.AllOption = &streams.ReadReq_Options_AllOptions_Position{
			Position: &streams.ReadReq_Options_Position{CommitPosition: position.Commit, PreparePosition: position.Prepare},
		}
	}
	request := newReadRequest()
	request.StreamOption = &streams.ReadReq_Options_All{All: all}
	return request
}

func atRevision(request *readRequest, revision uint64) *readRequest {
	request.GetStream().RevisionOption = &streams.ReadReq_Options_StreamOptions_Revision{Revision: min(revision, beyondEveryRevision)}
	return request
}

func backwards(request *readRequest) *readRequest {
	request.ReadDirection = streams.ReadReq_Options_Backwards
	return request
}

func limited(request *readRequest, count uint64) *readRequest {
	request.CountOption = &streams.ReadReq_Options_Count{Count: count}
	return request
}

func subscribing(request *readRequest) *readRequest {
	request.CountOption = &streams.ReadReq_Options_Subscription{Subscription: &streams.ReadReq_Options_SubscriptionOptions{}}
	return request
}

func filtered(request *readRequest, prefixes []string) *readRequest {
	if len(prefixes) == 0 { // A filter needs one, and this matches nothing.
		prefixes = []string{uuid.NewString()}
	}
	request.FilterOption = &streams.ReadReq_Options_Filter{Filter: &streams.ReadReq_Options_FilterOptions{
		Filter: &streams.ReadReq_Options_FilterOptions_StreamIdentifier{
			StreamIdentifier: &streams.ReadReq_Options_FilterOptions_Expression{Prefix: prefixes},
		},
		Window:                       &streams.ReadReq_Options_FilterOptions_Max{Max: searchWindow},
		CheckpointIntervalMultiplier: 1,
	}}
	return request
}

func readStreamRequest(stream string, within eventlog.Range) *readRequest {
	request := limited(fromStream(stream), beyondEveryRevision)
	if within.Limit > 0 {
		request = limited(request, uint64(within.Limit))
	}
	if within.Backwards {
		request = backwards(request)
	}
	if within.From != eventlog.End {
		return atRevision(request, within.From)
	}
	request.GetStream().RevisionOption = &streams.ReadReq_Options_StreamOptions_End{End: &shared.Empty{}}
	if !within.Backwards {
		// The server's end lies after the last event, so a read forwards from it would find nothing.
		return limited(backwards(request), 1)
	}
	return request
}

func readRecentRequest(count uint64) *readRequest {
	request := fromAll(eventlog.Position{})
	request.GetAll().AllOption = &streams.ReadReq_Options_AllOptions_End{End: &shared.Empty{}}
	return limited(backwards(request), count)
}

// subscribeStreamRequest names the revision before the first that is wanted, as the server expects.
func subscribeStreamRequest(stream string, from uint64) *readRequest {
	request := subscribing(fromStream(stream))
	if from == 0 {
		return request
	}
	return atRevision(request, from-1)
}
