package embedded_test

import (
	"context"
	"errors"
	"io"
	"math"
	"net"
	"testing"

	"github.com/EventStore/EventStore-Client-Go/v4/protos/gossip"
	"github.com/EventStore/EventStore-Client-Go/v4/protos/persistent"
	"github.com/EventStore/EventStore-Client-Go/v4/protos/projections"
	"github.com/EventStore/EventStore-Client-Go/v4/protos/shared"
	"github.com/EventStore/EventStore-Client-Go/v4/protos/streams"
	"github.com/google/uuid"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/prototext"
	"google.golang.org/protobuf/proto"

	"github.com/detecting-tension/detecting-tension/eventlog"
	"github.com/detecting-tension/detecting-tension/eventlog/embedded"
)

// These tests cover what other clients use. Package esdb runs the contract suite over gRPC.

func (f fixture) listen() net.Listener {
	listener, err := new(net.ListenConfig).Listen(f.t.Context(), "tcp", "127.0.0.1:0")
	f.NoError(err)
	return listener
}

func (f fixture) serve() *grpc.ClientConn {
	listener := f.listen()
	served := make(chan error)
	go func() { served <- f.store.Serve(f.t.Context(), listener) }()
	client, err := grpc.NewClient(listener.Addr().String(), grpc.WithTransportCredentials(insecure.NewCredentials()))
	f.NoError(err)
	f.t.Cleanup(func() { f.NoError(errors.Join(client.Close(), <-served)) })
	return client
}

func parse[M proto.Message](f fixture, message M, text string) M {
	f.t.Helper()
	f.NoError(prototext.Unmarshal([]byte(text), message))
	return message
}

type claimsPublic struct{ net.Listener }

func (claimsPublic) Addr() net.Addr { return &net.TCPAddr{IP: net.IPv4zero, Port: 2113} }

func TestServesLoopbackOnly(t *testing.T) {
	f := open(t, t.TempDir(), embedded.WithoutSync())
	f.ErrorIs(f.store.Serve(t.Context(), claimsPublic{f.listen()}), embedded.ErrNotLoopback)
}

func TestGossipNamesItselfLeader(t *testing.T) {
	f := open(t, t.TempDir(), embedded.WithoutSync())
	client := f.serve()
	info, err := gossip.NewGossipClient(client).Read(t.Context(), &shared.Empty{})
	f.NoError(err)
	f.Len(info.GetMembers(), 1)
	member := info.GetMembers()[0]
	f.Equal(gossip.MemberInfo_Leader, member.GetState())
	f.Equal(client.Target(), (&net.TCPAddr{IP: net.ParseIP(member.GetHttpEndPoint().GetAddress()), Port: int(member.GetHttpEndPoint().GetPort())}).String())
}

func TestRefusesByName(t *testing.T) {
	f := open(t, t.TempDir(), embedded.WithoutSync(), embedded.WithoutProjections())
	client := f.serve()
	_, err := persistent.NewPersistentSubscriptionsClient(client).Create(t.Context(), &persistent.CreateReq{})
	f.Equal(codes.Unimplemented, status.Code(err))
	f.ErrorContains(err, "PersistentSubscriptions/Create")
	_, err = projections.NewProjectionsClient(client).Enable(t.Context(), &projections.EnableReq{})
	f.Equal(codes.Unimplemented, status.Code(err))
}

func TestReadRequests(t *testing.T) {
	f := open(t, t.TempDir(), embedded.WithoutSync())
	f.put("a", "A0", "A1")
	f.put("b", "$Own", "B1")
	f.put("link", "$>")
	client := streams.NewStreamsClient(f.serve())
	for options, want := range map[string][]string{
		`all {end {}} read_direction: Backwards count: 2`:                                          {"$>", "B1"},
		`all {start {}} read_direction: Backwards count: 2`:                                        nil,
		`all {end {}} read_direction: Backwards count: 9 filter {stream_identifier {prefix: "a"}}`: {"A1", "A0"},
		`all {start {}} count: 9 filter {event_type {regex: "^(?!\\$)"}}`:                          {"A0", "A1", "B1"},
		`all {start {}} subscription {} filter {stream_identifier {prefix: "link"} max: 2}`:        {"checkpoint", "checkpoint", "$>", "caught up"},
		`all {end {}} subscription {}`:                                                             {"caught up"},
		`all {start {}} count: 9 filter {event_type {regex: "("}}`:                                 {"InvalidArgument"},
		`stream {stream_identifier {stream_name: "a"} revision: 0} subscription {}`:                {"A1", "caught up"},
		`stream {stream_identifier {stream_name: "none"} start {}} count: 1`:                       {"not found"},
		`stream {stream_identifier {stream_name: "link"} start {}} count: 1 resolve_links: true`:   {"Unimplemented"},
		``: {"InvalidArgument"},
	} {
		f.Equal(want, f.transcript(client, options), options)
	}
}

// transcript words the responses to a read, up to its end or until it has caught up.
func (f fixture) transcript(client streams.StreamsClient, options string) []string {
	ctx, cancel := context.WithCancel(f.t.Context())
	defer cancel()
	call, err := client.Read(ctx, parse(f, &streams.ReadReq{}, "options {"+options+" uuid_option {string {}}}"))
	f.NoError(err)
	var words []string
	for {
		response, err := call.Recv()
		switch {
		case errors.Is(err, io.EOF):
			return words
		case err != nil:
			return append(words, status.Code(err).String())
		case response.GetCaughtUp() != nil:
			return append(words, "caught up")
		case response.GetCheckpoint().GetCommitPosition() == math.MaxUint64:
			words = append(words, "checkpoint at 2^64-1")
		case response.GetCheckpoint() != nil:
			words = append(words, "checkpoint")
		case response.GetStreamNotFound() != nil:
			words = append(words, "not found")
		case response.GetEvent() != nil:
			f.NoError(uuid.Validate(response.GetEvent().GetEvent().GetId().GetString_()))
			words = append(words, response.GetEvent().GetEvent().GetMetadata()["type"])
		}
	}
}

func TestAsVersion24(t *testing.T) {
	f := open(t, t.TempDir(), embedded.WithoutSync(), embedded.AsVersion24())
	f.put("a", "A")
	connection := f.serve()
	for options, want := range map[string][]string{
		`all {start {}} subscription {} filter {stream_identifier {prefix: "none"}}`: {"checkpoint at 2^64-1", "caught up"},
		`all {start {}} subscription {} filter {stream_identifier {prefix: "a"}}`:    {"A", "caught up"},
		`stream {stream_identifier {stream_name: "none"} start {}} subscription {}`:  {"caught up"},
	} {
		f.Equal(want, f.transcript(streams.NewStreamsClient(connection), options), options)
	}
	_, err := projections.NewProjectionsClient(connection).State(t.Context(), parse(f, &projections.StateReq{}, `options {name: "none"}`))
	f.Equal(codes.NotFound, status.Code(err))
}

func TestBatchAppend(t *testing.T) {
	f := open(t, t.TempDir(), embedded.WithoutSync())
	f.NoError(f.log.Tombstone(t.Context(), "closed"))
	call, err := streams.NewStreamsClient(f.serve()).BatchAppend(t.Context())
	f.NoError(err)
	send := func(id uuid.UUID, fields, kind string, size int) {
		request := parse(f, &streams.BatchAppendReq{}, `correlation_id {string: "`+id.String()+`"} `+fields+
			` proposed_messages {id {string: "`+uuid.NewString()+`"} metadata {key: "type" value: "`+kind+`"}}`)
		request.ProposedMessages[0].Data = make([]byte, size)
		f.NoError(call.Send(request))
	}
	to := func(stream, expected string) string {
		return `options {stream_identifier {stream_name: "` + stream + `"} ` + expected + `}`
	}
	answer := func() *streams.BatchAppendResp {
		response, err := call.Recv()
		f.NoError(err)
		return response
	}
	split, large := uuid.New(), uuid.New()
	send(split, to("a", "no_stream {}"), "First", 0)
	send(large, to("a", "any {}"), "Large", eventlog.MaxAppendSize)
	f.Equal("MaximumAppendSizeExceeded", answer().GetError().GetMessage())
	send(large, "is_final: true", "Rest", 0)
	send(split, "is_final: true", "Second", 0)
	f.EqualValues(1, answer().GetSuccess().GetCurrentRevision())

	send(uuid.New(), to("a", "stream_position: 7")+" is_final: true", "Late", 0)
	var wrong shared.WrongExpectedVersion
	f.NoError(answer().GetError().GetDetails()[0].UnmarshalTo(&wrong))
	f.EqualValues(1, wrong.GetCurrentStreamRevision())
	f.EqualValues(7, wrong.GetExpectedStreamPosition())
	send(uuid.New(), to("missing", "stream_exists {}")+" is_final: true", "Early", 0)
	f.Equal("WrongExpectedVersion", answer().GetError().GetMessage())
	send(uuid.New(), to("closed", "any {}")+" is_final: true", "Never", 0)
	f.Equal("StreamDeleted", answer().GetError().GetMessage())
	f.Equal("0:First 1:Second", f.list("a"))
}

func TestUpdateKeepsStateAndPosition(t *testing.T) {
	f := open(t, t.TempDir(), embedded.WithoutSync())
	client := projections.NewProjectionsClient(f.serve())
	await := func(revision uint64) string {
		record, _, err := eventlog.First(f.log.Subscribe(t.Context(), "out", revision))
		f.NoError(err)
		return record.Type + string(record.Data)
	}
	f.NoError(f.log.CreateProjection(t.Context(), "p", counting))
	f.put("in", "A")
	f.Equal(`A{"n":1}`, await(0))
	_, err := client.Update(t.Context(), &projections.UpdateReq{Options: &projections.UpdateReq_Options{
		Name: "p", Query: forEach(`emit("out", "New", s)`), EmitOption: &projections.UpdateReq_Options_NoEmitOptions{},
	}})
	f.NoError(err)
	state, err := client.State(t.Context(), parse(f, &projections.StateReq{}, `options {name: "p"}`))
	f.NoError(err)
	f.InDelta(1, state.GetState().GetStructValue().GetFields()["n"].GetNumberValue(), 0)
	f.put("in", "B")
	f.Equal(`New{"n":1}`, await(1))
}
