package esdb

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
	"time"

	"github.com/EventStore/EventStore-Client-Go/v4/protos/streams"
	"github.com/google/uuid"
	"google.golang.org/grpc/codes"

	"github.com/detecting-tension/detecting-tension/eventlog"
	"github.com/detecting-tension/detecting-tension/eventlog/internal/wire"
)

// batchCall is one BatchAppend call, which carries the appends of all callers.
// It costs both ends much less than a call for each append.
type batchCall struct {
	// life ends with the call. Its cause is what the appends under way fail with.
	life context.Context
	end  context.CancelCauseFunc
	// requests lets a caller give up while the server takes nothing in.
	requests chan encoded

	mu sync.Mutex
	// waiting has the appends under way, by correlation id.
	waiting map[uuid.UUID]chan<- *streams.BatchAppendResp
	// retired is a call that takes no more appends, and ends after its last.
	retired bool
}

// exchange sends one append, and waits for the server's answer to it.
func (c *connection) exchange(ctx context.Context, id uuid.UUID, request encoded) (*streams.BatchAppendResp, error) {
	if ctx.Err() != nil || c.life.Err() != nil {
		return nil, c.settle(ctx, errClosed)
	}
	answer := make(chan *streams.BatchAppendResp, 1)
	batch := c.joinBatch(id, answer)
	defer batch.leave(id)
	timeout := time.NewTimer(c.options.callTimeout)
	defer timeout.Stop()

	unsent := batch.requests
	for {
		select {
		case unsent <- request:
			unsent = nil
		case response := <-answer:
			if codes.Code(response.GetError().GetCode()) == codes.PermissionDenied {
				// The server looks up the account's groups once a call. A right
				// that is granted from now on would never take effect on this one.
				batch.retire()
			}
			return response, nil
		case <-batch.life.Done():
			return nil, c.settle(ctx, context.Cause(batch.life))
		case <-timeout.C:
			batch.retire() // The call may have fallen silent on a connection that works.
			return nil, c.settle(ctx, c.timeoutError())
		case <-ctx.Done():
			if errors.Is(ctx.Err(), context.DeadlineExceeded) {
				batch.retire()
			}
			return nil, c.settle(ctx, ctx.Err())
		}
	}
}

// joinBatch adds an append to the current call, or to a new one if that takes no more.
func (c *connection) joinBatch(id uuid.UUID, answer chan<- *streams.BatchAppendResp) *batchCall {
	c.batchMu.Lock()
	defer c.batchMu.Unlock()
	if c.batch != nil && c.batch.join(id, answer) {
		return c.batch
	}
	life, end := c.bind(context.Background())
	c.batch = &batchCall{
		life:     life,
		end:      end,
		requests: make(chan encoded),
		waiting:  map[uuid.UUID]chan<- *streams.BatchAppendResp{id: answer},
	}
	go c.batch.run(streams.NewStreamsClient(c.grpc), c.options.tls)
	return c.batch
}

func (b *batchCall) join(id uuid.UUID, answer chan<- *streams.BatchAppendResp) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.retired || b.life.Err() != nil {
		return false
	}
	b.waiting[id] = answer
	return true
}

func (b *batchCall) leave(id uuid.UUID) {
	b.mu.Lock()
	defer b.mu.Unlock()
	delete(b.waiting, id)
	if b.retired && len(b.waiting) == 0 {
		b.end(nil)
	}
}

func (b *batchCall) retire() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.retired = true
}

// run returns when the call has ended.
func (b *batchCall) run(client streams.StreamsClient, usesTLS bool) {
	stream, err := client.BatchAppend(b.life)
	if err != nil {
		b.end(translate(err, nil, usesTLS))
		return
	}
	go b.send(stream)
	for {
		response, err := stream.Recv()
		if errors.Is(err, io.EOF) {
			b.end(fmt.Errorf("%w: it has stopped taking appends", eventlog.ErrUnavailable))
			return
		}
		if err != nil {
			b.end(translate(err, stream.Trailer(), usesTLS))
			return
		}
		b.deliver(response)
	}
}

func (b *batchCall) send(stream streams.Streams_BatchAppendClient) {
	for {
		select {
		case request := <-b.requests:
			if stream.SendMsg(request) != nil {
				return // The receiving side learns why.
			}
		case <-b.life.Done():
			return
		}
	}
}

// deliver drops an answer whose caller has left.
func (b *batchCall) deliver(response *streams.BatchAppendResp) {
	b.mu.Lock()
	defer b.mu.Unlock()
	select {
	case b.waiting[wire.ParseUUID(response.GetCorrelationId())] <- response:
	default:
	}
}
