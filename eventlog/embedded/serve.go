package embedded

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strconv"
	"strings"
	"time"

	"github.com/EventStore/EventStore-Client-Go/v4/protos/gossip"
	"github.com/EventStore/EventStore-Client-Go/v4/protos/projections"
	"github.com/EventStore/EventStore-Client-Go/v4/protos/serverfeatures"
	"github.com/EventStore/EventStore-Client-Go/v4/protos/shared"
	"github.com/EventStore/EventStore-Client-Go/v4/protos/streams"
	"github.com/google/uuid"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/detecting-tension/detecting-tension/eventlog"
	"github.com/detecting-tension/detecting-tension/eventlog/internal/wire"
)

// apiVersion is the release of EventStoreDB whose answers clients may expect.
func (s *Store) apiVersion() string {
	if s.as24 {
		return "24.6.0"
	}
	return "23.10.8"
}

// ErrNotLoopback is an address that other machines could reach.
var ErrNotLoopback = errors.New("the embedded store has no accounts and no TLS, so it listens on loopback only")

// Serve answers EventStoreDB's gRPC API, without TLS, until the context ends or
// the store is closed, and then returns nil. It closes the listener, which must
// be on a loopback address.
func (s *Store) Serve(ctx context.Context, listener net.Listener) error {
	address, ok := listener.Addr().(*net.TCPAddr)
	if !ok || !address.IP.IsLoopback() {
		return errors.Join(fmt.Errorf("%w, not on %s", ErrNotLoopback, listener.Addr()), listener.Close())
	}
	c := s.connect()
	defer c.end()
	server := grpc.NewServer(
		grpc.WaitForHandlers(true),
		grpc.MaxRecvMsgSize(wire.MaxRequestSize),
		// Official clients ping every ten seconds, for which gRPC's default hangs up on them.
		grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: time.Nanosecond, PermitWithoutStream: true}),
		grpc.UnaryInterceptor(func(ctx context.Context, request any, _ *grpc.UnaryServerInfo, handle grpc.UnaryHandler) (any, error) {
			response, err := handle(ctx, request)
			return response, s.toStatus(ctx, err)
		}),
		grpc.StreamInterceptor(func(service any, call grpc.ServerStream, _ *grpc.StreamServerInfo, handle grpc.StreamHandler) error {
			return s.toStatus(call.Context(), handle(service, call))
		}),
		grpc.UnknownServiceHandler(func(_ any, call grpc.ServerStream) error {
			method, _ := grpc.MethodFromServerStream(call)
			return unimplemented(method)
		}),
	)
	streams.RegisterStreamsServer(server, streamsService{conn: c})
	gossip.RegisterGossipServer(server, gossipService{id: uuid.New(), address: address})
	serverfeatures.RegisterServerFeaturesServer(server, featuresService{server: server, version: s.apiVersion()})
	if !s.noProjections {
		projections.RegisterProjectionsServer(server, projectionsService{conn: c})
	}

	failed := make(chan error, 1)
	go func() { failed <- server.Serve(listener) }()
	defer server.Stop()
	select {
	case err := <-failed:
		return fmt.Errorf("serving on %s: %w", address, err)
	case <-ctx.Done():
	case <-c.life.Done():
	}
	server.Stop()
	<-failed
	return nil
}

func unimplemented(what string) error {
	return status.Errorf(codes.Unimplemented, "the embedded store does not implement %s", what)
}

// toStatus gives an error the code, words and trailers by which clients know it.
func (s *Store) toStatus(ctx context.Context, err error) error {
	exception := func(code codes.Code, text string, trailers ...string) error {
		_ = grpc.SetTrailer(ctx, metadata.Pairs(trailers...)) // It fails only if the client has gone.
		return status.Error(code, text)
	}
	if stream, ok := errors.AsType[tombstonedError](err); ok {
		return exception(codes.FailedPrecondition, fmt.Sprintf("Event stream '%s' is deleted.", string(stream)),
			"exception", "stream-deleted", "stream-name", headerText(string(stream)))
	}
	if e, ok := errors.AsType[conflictError](err); ok {
		expected := strconv.FormatInt(int64(e.expected), 10)
		actual := strconv.FormatInt(e.current, 10)
		return exception(codes.FailedPrecondition,
			fmt.Sprintf("Delete failed due to WrongExpectedVersion. Stream: %s, Expected version: %s, Actual version: %s", e.stream, expected, actual),
			"exception", "wrong-expected-version", "stream-name", headerText(e.stream), "expected-version", expected, "actual-version", actual)
	}
	switch {
	case errors.Is(err, eventlog.ErrTooLarge):
		return exception(codes.InvalidArgument, fmt.Sprintf("Maximum Append Size of %d Exceeded.", s.appendLimit),
			"exception", "maximum-append-size-exceeded", "maximum-append-size", strconv.Itoa(s.appendLimit))
	case errors.Is(err, errInvalid):
		return status.Error(codes.InvalidArgument, err.Error())
	case errors.Is(err, eventlog.ErrUnavailable):
		return status.Error(codes.Unavailable, err.Error())
	case errors.Is(err, eventlog.ErrExists):
		return unexpected("Updated", "Conflict")
	case errors.Is(err, eventlog.ErrNoSuchProjection) && s.as24:
		return status.Error(codes.NotFound, err.Error())
	case errors.Is(err, eventlog.ErrNoSuchProjection):
		return unexpected("Updated", "NotFound")
	case errors.Is(err, errRunning):
		return unexpected("Updated", "OperationFailed")
	}
	return err
}

// unexpected is how a real server refuses a projection call.
func unexpected(wanted, got string) error {
	return status.Errorf(codes.Unknown, "Envelope callback expected %s, received %s instead", wanted, got)
}

// headerText escapes what HTTP/2 forbids in a header.
func headerText(text string) string {
	quoted := strconv.QuoteToASCII(text)
	return quoted[1 : len(quoted)-1]
}

// gossipService describes a cluster of one.
type gossipService struct {
	gossip.UnimplementedGossipServer
	id      uuid.UUID
	address *net.TCPAddr
}

func (g gossipService) Read(context.Context, *shared.Empty) (*gossip.ClusterInfo, error) {
	return &gossip.ClusterInfo{Members: []*gossip.MemberInfo{{
		InstanceId: wire.UUID(g.id), TimeStamp: ticks(time.Now()), State: gossip.MemberInfo_Leader, IsAlive: true,
		HttpEndPoint: &gossip.EndPoint{Address: g.address.IP.String(), Port: uint32(g.address.Port)},
	}}}, nil
}

func ticks(t time.Time) int64 { return t.UnixNano() / int64(wire.Tick) }

type featuresService struct {
	serverfeatures.UnimplementedServerFeaturesServer
	server  *grpc.Server
	version string
}

func (f featuresService) GetSupportedMethods(context.Context, *shared.Empty) (*serverfeatures.SupportedMethods, error) {
	supported := &serverfeatures.SupportedMethods{EventStoreServerVersion: f.version}
	for service, info := range f.server.GetServiceInfo() {
		for _, method := range info.Methods {
			supported.Methods = append(supported.Methods,
				&serverfeatures.SupportedMethod{ServiceName: strings.ToLower(service), MethodName: strings.ToLower(method.Name)})
		}
	}
	return supported, nil
}
