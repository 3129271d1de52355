package esdb

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/connectivity"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/metadata"

	"github.com/detecting-tension/detecting-tension/eventlog"
)

const (
	// maxResponseSize holds the largest event of any server, 16 MiB, with its names.
	maxResponseSize = 17 << 20
	// readAhead is how many bytes the server may send on one call before the
	// caller has taken them, beyond the event that is being read. Left to itself,
	// gRPC would let it grow to 16 MiB.
	readAhead = 256 << 10
	// connectionWindow costs no memory: gRPC hands on all that arrives to its call.
	connectionWindow = 8 << 20
	// socketBuffer lets one system call bring in many events.
	socketBuffer = 128 << 10
)

var errClosed = fmt.Errorf("%w: the connection is closed", eventlog.ErrUnavailable)

// connection is an [eventlog.Log]: one gRPC connection, to one node, for one life.
type connection struct {
	grpc    *grpc.ClientConn
	options options
	headers metadata.MD

	// life ends when the connection is spent. Its cause is what every later call fails with.
	life  context.Context
	spend context.CancelCauseFunc

	// batchMu guards batch, which is nil before the first append.
	batchMu sync.Mutex
	batch   *batchCall

	// lastSkip is what FirstAfter has learnt of the position that it was last asked about.
	lastSkip atomic.Pointer[skip]
}

// connect returns once the node has accepted or refused. The first call reports a refusal.
func (d dialer) connect(ctx context.Context, node endpoint) (*connection, error) {
	// Without a scheme, gRPC would take a host named "dns" or "unix" for one.
	client, err := grpc.NewClient("passthrough:///"+node.address,
		grpc.WithAuthority(node.name),
		grpc.WithTransportCredentials(d.transport),
		grpc.WithKeepaliveParams(keepalive.ClientParameters{
			Time: d.options.pingInterval, Timeout: d.options.pingTimeout, PermitWithoutStream: true,
		}),
		grpc.WithIdleTimeout(0),
		grpc.WithStaticStreamWindowSize(readAhead),
		grpc.WithStaticConnWindowSize(connectionWindow),
		grpc.WithReadBufferSize(socketBuffer),
		grpc.WithDefaultCallOptions(grpc.ForceCodecV2(codec{}), grpc.MaxCallRecvMsgSize(maxResponseSize)),
	)
	if err != nil {
		return nil, err
	}
	c := &connection{grpc: client, options: d.options, headers: d.headers}
	c.life, c.spend = context.WithCancelCause(context.Background())
	if !c.awaitHandshake(ctx) {
		defer c.Close()
		silence := unreachableError(fmt.Sprintf("%s gave no answer within %s", node.name, d.options.connectTimeout))
		return nil, c.settle(ctx, &eventlog.Problem{Cause: silence, Remedy: hangRemedy})
	}
	return c, nil
}

// awaitHandshake reports whether the handshake ended in time, well or badly.
func (c *connection) awaitHandshake(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(ctx, c.options.connectTimeout)
	defer cancel()
	for {
		state := c.grpc.GetState()
		switch state {
		case connectivity.Idle:
			c.grpc.Connect()
		case connectivity.Connecting:
		case connectivity.Ready, connectivity.TransientFailure, connectivity.Shutdown:
			return true
		}
		if !c.grpc.WaitForStateChange(ctx, state) {
			return false
		}
	}
}

// Close ends the calls under way.
func (c *connection) Close() error {
	c.spend(errClosed)
	_ = c.grpc.Close() // It fails only if it is closed already.
	return nil
}

// bind returns a context for a gRPC call, which also ends when the connection is spent.
func (c *connection) bind(ctx context.Context) (context.Context, context.CancelCauseFunc) {
	bound, cancel := context.WithCancelCause(metadata.NewOutgoingContext(ctx, c.headers))
	if c.life.Err() != nil {
		cancel(nil)
	}
	unbind := context.AfterFunc(c.life, func() { cancel(nil) })
	return bound, func(cause error) {
		unbind()
		cancel(cause)
	}
}

// call makes a request that has one short answer.
func (c *connection) call(ctx context.Context, request func(context.Context) error) error {
	bound, end := c.bind(ctx)
	defer end(nil)
	timer := c.endAfterTimeout(end)
	defer timer.Stop()
	err := request(bound)
	if err != nil {
		return c.fail(ctx, bound, err, nil)
	}
	return nil
}

// endAfterTimeout ends a call unless the timer is stopped in time.
func (c *connection) endAfterTimeout(end context.CancelCauseFunc) *time.Timer {
	return time.AfterFunc(c.options.callTimeout, func() { end(c.timeoutError()) })
}

func (c *connection) timeoutError() error {
	return eventlog.Problemf(hangRemedy+", or raise defaultDeadline in the connection string if it is only slow",
		"%w: no answer within %s", eventlog.ErrTimeout, c.options.callTimeout)
}

// fail gives the error for a gRPC call that has failed. The caller's own context is ctx, and the call's is bound.
func (c *connection) fail(ctx, bound context.Context, err error, trailer metadata.MD) error {
	if cause := context.Cause(bound); errors.Is(cause, eventlog.ErrTimeout) {
		return c.settle(ctx, cause)
	}
	return c.settle(ctx, translate(err, trailer, c.options.tls))
}

// settle decides what a failure means to the caller, and whether it spends the connection.
func (c *connection) settle(ctx context.Context, err error) error {
	if deadline, ok := ctx.Deadline(); ok && !time.Now().Before(deadline) {
		<-ctx.Done() // The server's timer can beat the context's.
	}
	switch {
	case errors.Is(ctx.Err(), context.DeadlineExceeded):
		return eventlog.Problemf(hangRemedy, "the store gave no answer in time: %w", ctx.Err())
	case ctx.Err() != nil:
		return ctx.Err()
	case c.life.Err() != nil:
		return context.Cause(c.life)
	case errors.Is(err, eventlog.ErrUnavailable), errors.Is(err, eventlog.ErrCredentials), errors.Is(err, eventlog.ErrCertificate):
		// Dial reads the password and the certificates again.
		c.spend(err)
	case errors.Is(err, eventlog.ErrDenied) && c.isAnonymous():
		return fmt.Errorf("%w, and the connection string names no user", err)
	}
	return err
}

func (c *connection) isAnonymous() bool {
	return len(c.headers.Get("authorization")) == 0 && c.options.userCertFile == ""
}
