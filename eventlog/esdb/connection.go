package esdb

import (
	"context"
	"errors"
	"fmt"
	"net"
	"runtime"
	"strings"
	"sync"
	"time"

	client "github.com/EventStore/EventStore-Client-Go/v4/esdb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/detecting-tension/detecting-tension/eventlog"
)

// connection is an [eventlog.Log]: one client, on one node, for one life.
type connection struct {
	client  *client.Client
	headers metadata.MD
	plain   bool
	// anonymous is a connection that has no account.
	anonymous bool

	// life ends, with an ErrUnavailable as its cause, when the connection is spent.
	life  context.Context
	spend context.CancelCauseFunc
	// calls is read-locked inside the client, which must not be closed on a caller.
	calls sync.RWMutex
}

func newConnection(config client.Configuration, headers metadata.MD) (c *connection, err error) {
	c = &connection{headers: headers, plain: config.DisableTLS, anonymous: len(headers.Get("authorization")) == 0 && config.UserCertFile == ""}
	c.life, c.spend = context.WithCancelCause(context.Background())
	config.Logger = c.preventRediscovery
	c.client, err = client.NewClient(&config)
	return c, err
}

// preventRediscovery stops the client on its way to another connection. Left
// alone it would leak the old one or the new one, and hang its callers if it
// found none. It has no option against that: its logger is the only hook.
func (c *connection) preventRediscovery(_ client.LogLevel, format string, args ...any) {
	switch format {
	case "unexpected exception: %v":
		// This is the caller's goroutine, about to order a discovery. See guard.
		if err, ok := args[0].(error); ok && status.Code(err) == codes.Unavailable {
			panic(err)
		}
	case "Connecting to leader node %s ...":
		// This is the client's goroutine, which has closed the old connection.
		address := fmt.Sprint(args[0])
		colon := strings.LastIndex(address, ":")
		leader := notLeaderError(net.JoinHostPort(strings.Trim(address[:colon], "[]"), address[colon+1:]))
		c.spend(fmt.Errorf("%w: %w", eventlog.ErrUnavailable, leader))
		c.abandon()
		runtime.Goexit()
	case "not leader exception, reconnecting to %v":
		// This is the caller's goroutine, which needs the cause from above.
		<-c.life.Done()
	}
}

// abandon closes a client whose goroutine is ending. A caller who waits for that
// goroutine can be freed only by closing the channel that it sends on. That is
// well defined, and guard recovers, but the race detector reports it.
func (c *connection) abandon() {
	stuck := time.AfterFunc(100*time.Millisecond, func() { _ = c.client.Close() })
	defer stuck.Stop()
	_ = c.Close()
}

// Close ends the calls under way, and then the client.
func (c *connection) Close() error {
	c.spend(fmt.Errorf("%w: the connection is closed", eventlog.ErrUnavailable))
	c.calls.Lock()
	defer c.calls.Unlock()
	return c.client.Close()
}

// bind returns a context for the client, which also ends when the connection does.
func (c *connection) bind(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(metadata.NewOutgoingContext(ctx, c.headers))
	stop := context.AfterFunc(c.life, cancel)
	return ctx, func() { stop(); cancel() }
}

// call makes one request.
func (c *connection) call(ctx context.Context, request func(context.Context) error) error {
	bound, release := c.bind(ctx)
	defer release()
	return c.guard(ctx, func() error { return request(bound) })
}

// guard is the only way into the client. It turns panics into errors, and errors
// into those of eventlog; ctx is the caller's own.
func (c *connection) guard(ctx context.Context, step func() error) (err error) {
	c.calls.RLock()
	defer c.calls.RUnlock()
	defer func() {
		if failure := recover(); failure != nil {
			// The client's own panics all follow a request that could not be sent.
			if err, _ = failure.(error); status.Code(err) != codes.Unavailable {
				err = status.Error(codes.Unavailable, "the request could not be sent")
			}
		}
		if err != nil {
			err = c.settle(ctx, err)
		}
	}()
	if err := errors.Join(ctx.Err(), c.life.Err()); err != nil {
		return err
	}
	return step()
}

// settle decides what a failure means to the caller, and whether it spends the connection.
func (c *connection) settle(ctx context.Context, err error) error {
	if deadline, ok := ctx.Deadline(); ok && !time.Now().Before(deadline) {
		<-ctx.Done() // The server's timer can beat the context's.
	}
	switch {
	case ctx.Err() != nil:
		return ctx.Err()
	case c.life.Err() != nil:
		return context.Cause(c.life)
	}
	if err = translate(err, c.plain); errors.Is(err, eventlog.ErrUnavailable) || errors.Is(err, eventlog.ErrCredentials) {
		c.spend(err)
	} else if c.anonymous && errors.Is(err, eventlog.ErrDenied) {
		return fmt.Errorf("%w, and the connection string names no user", err)
	}
	return err
}
