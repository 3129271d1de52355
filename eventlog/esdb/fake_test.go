package esdb

import (
	"context"
	"net"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/EventStore/EventStore-Client-Go/v4/protos/gossip"
	"github.com/EventStore/EventStore-Client-Go/v4/protos/serverfeatures"
	"github.com/EventStore/EventStore-Client-Go/v4/protos/shared"
	"github.com/EventStore/EventStore-Client-Go/v4/protos/streams"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
	rpcstatus "google.golang.org/genproto/googleapis/rpc/status"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/anypb"

	"github.com/detecting-tension/detecting-tension/eventlog"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// fake is a server that misbehaves on cue, in the words of EventStoreDB 23.10.
type fake struct {
	streams.UnimplementedStreamsServer
	net.Listener
	server *grpc.Server
	// accepted and open count connections.
	accepted, open atomic.Int64
	batchCalls     atomic.Int64

	mu sync.Mutex
	// refuse, if set, is asked about every call on a stream or projection.
	refuse        func(grpc.ServerStream) error
	appendRefusal *rpcstatus.Status
	version       string
	answers       []answer
	asked         []*streams.ReadReq_Options
	members       []*gossip.MemberInfo
}

// answer is the reply to one read or subscription.
type answer struct {
	messages []*streams.ReadResp
	end      error
}

func listen(t *testing.T, address string, options ...grpc.ServerOption) *fake {
	t.Helper()
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", address)
	if err != nil && address[0] == '[' {
		t.Skip("this machine has no IPv6")
	}
	require.NoError(t, err)
	f := &fake{Listener: listener}
	f.server = grpc.NewServer(append(options, grpc.StreamInterceptor(f.intercept), grpc.UnknownServiceHandler(unimplemented))...)
	streams.RegisterStreamsServer(f.server, f)
	gossip.RegisterGossipServer(f.server, gossiper{fake: f})
	serverfeatures.RegisterServerFeaturesServer(f.server, features{fake: f})
	var serving sync.WaitGroup
	serving.Go(func() { _ = f.server.Serve(f) })
	t.Cleanup(func() { f.server.Stop(); serving.Wait() })
	return f
}

func unimplemented(any, grpc.ServerStream) error { return status.Error(codes.Unimplemented, "") }

func newFake(t *testing.T) *fake { return listen(t, "127.0.0.1:0") }

func (f *fake) url() string { return "esdb://" + f.Addr().String() + "?tls=false" }

func (f *fake) set(change func()) {
	f.mu.Lock()
	defer f.mu.Unlock()
	change()
}

func (f *fake) refuseAll(err error) {
	f.set(func() { f.refuse = func(grpc.ServerStream) error { return err } })
}

func (f *fake) follow(leader net.Addr) {
	host, port, _ := net.SplitHostPort(leader.String())
	f.set(func() {
		f.refuse = func(call grpc.ServerStream) error {
			if len(metadata.ValueFromIncomingContext(call.Context(), "requires-leader")) == 0 {
				return nil
			}
			call.SetTrailer(metadata.Pairs("exception", "not-leader", "leader-endpoint-host", host, "leader-endpoint-port", port))
			return status.Error(codes.NotFound, "Leader info available")
		}
	})
}

func (f *fake) refusal(call grpc.ServerStream) error {
	var refuse func(grpc.ServerStream) error
	f.set(func() { refuse = f.refuse })
	if refuse == nil {
		return nil
	}
	return refuse(call)
}

func (f *fake) intercept(server any, call grpc.ServerStream, _ *grpc.StreamServerInfo, handler grpc.StreamHandler) error {
	if err := f.refusal(call); err != nil {
		return err
	}
	return handler(server, call)
}

// Read gives the next answer. With none left, a read finds nothing and a subscription is silent.
func (f *fake) Read(request *streams.ReadReq, call streams.Streams_ReadServer) error {
	var next answer
	f.set(func() {
		if len(f.answers) > 0 {
			next = f.answers[0]
			f.answers = f.answers[1:]
			f.asked = append(f.asked, request.GetOptions())
		}
	})
	subscribing := request.GetOptions().GetSubscription() != nil
	if subscribing {
		_ = call.Send(&streams.ReadResp{Content: &streams.ReadResp_Confirmation{Confirmation: &streams.ReadResp_SubscriptionConfirmation{}}})
	}
	for _, message := range next.messages {
		_ = call.Send(message)
	}
	if subscribing && next.end == nil {
		<-call.Context().Done()
	}
	return next.end
}

// BatchAppend accepts all that expects no particular revision.
func (f *fake) BatchAppend(call streams.Streams_BatchAppendServer) error {
	f.batchCalls.Add(1)
	for {
		request, err := call.Recv()
		if err != nil {
			return err
		}
		if err := f.refusal(call); err != nil {
			return err
		}
		var refusal *rpcstatus.Status
		f.set(func() { refusal = f.appendRefusal })
		if refusal == nil && request.GetOptions().GetStreamPosition() > 0 {
			refusal = inAnswer(codes.AlreadyExists, "WrongExpectedVersion", &shared.WrongExpectedVersion{})
		}
		response := &streams.BatchAppendResp{CorrelationId: request.GetCorrelationId()}
		response.Result = &streams.BatchAppendResp_Success_{Success: &streams.BatchAppendResp_Success{}}
		if refusal != nil {
			response.Result = &streams.BatchAppendResp_Error{Error: refusal}
		}
		_ = call.Send(response)
	}
}

// inAnswer is the status with which a server refuses one append of a batch call.
func inAnswer(code codes.Code, text string, detail proto.Message) *rpcstatus.Status {
	packed, _ := anypb.New(detail)
	return &rpcstatus.Status{Code: int32(code), Message: text, Details: []*anypb.Any{packed}}
}

func (f *fake) refuseAppends(refusal *rpcstatus.Status) {
	f.set(func() { f.appendRefusal = refusal })
}

// hang makes every call wait for its end.
func (f *fake) hang() {
	f.set(func() {
		f.refuse = func(call grpc.ServerStream) error {
			<-call.Context().Done()
			return call.Context().Err()
		}
	})
}

type features struct {
	serverfeatures.UnimplementedServerFeaturesServer
	fake *fake
}

func (f features) GetSupportedMethods(context.Context, *shared.Empty) (*serverfeatures.SupportedMethods, error) {
	supported := &serverfeatures.SupportedMethods{}
	f.fake.set(func() { supported.EventStoreServerVersion = f.fake.version })
	return supported, nil
}

type gossiper struct {
	gossip.UnimplementedGossipServer
	fake *fake
}

func (g gossiper) Read(context.Context, *shared.Empty) (*gossip.ClusterInfo, error) {
	info := &gossip.ClusterInfo{}
	g.fake.set(func() { info.Members = g.fake.members })
	return info, nil
}

func (f *fake) member(state gossip.MemberInfo_VNodeState) *gossip.MemberInfo {
	host, port, _ := net.SplitHostPort(f.Addr().String())
	number, _ := strconv.ParseUint(port, 10, 16)
	return &gossip.MemberInfo{State: state, IsAlive: true, HttpEndPoint: &gossip.EndPoint{Address: host, Port: uint32(number)}}
}

func (f *fake) Accept() (net.Conn, error) {
	conn, err := f.Listener.Accept()
	if err != nil {
		return nil, err
	}
	f.accepted.Add(1)
	f.open.Add(1)
	return counted{conn, sync.OnceFunc(func() { f.open.Add(-1) })}, nil
}

type counted struct {
	net.Conn
	closed func()
}

func (c counted) Close() error { c.closed(); return c.Conn.Close() }

func (f *fake) awaitNoConnection(t *testing.T) {
	t.Helper()
	require.Eventually(t, func() bool { return f.open.Load() == 0 }, time.Minute, time.Millisecond)
}

func dial(t *testing.T, connectionString string) eventlog.Log {
	t.Helper()
	log, err := parse(t, connectionString).Dial(t.Context())
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, log.Close()) })
	return log
}

func dialError(t *testing.T, connectionString string) error {
	t.Helper()
	_, err := parse(t, connectionString).Dial(t.Context())
	require.Error(t, err)
	require.NotContains(t, err.Error(), "hunter2")
	return err
}

func write(ctx context.Context, log eventlog.Log) error {
	_, err := log.Append(ctx, "s", eventlog.Any, eventlog.Event{Type: "T"})
	return err
}
