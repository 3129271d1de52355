package main

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"

	"github.com/detecting-tension/detecting-tension/eventlog"
)

// redialer is an appender that moves to a second connection once the first is lost.
//
// A correction whose answer is lost is repeated with the same ids at the same
// revision, which tells whether it was written. On the lost connection no repeat would be answered.
type redialer struct {
	first  eventlog.Appender
	isLost atomic.Bool
	second func() (eventlog.Log, error)
	// opened is the second connection, once there is one.
	opened eventlog.Log
}

func newRedialer(ctx context.Context, first eventlog.Appender, dial eventlog.Dialer) *redialer {
	r := &redialer{first: first}
	r.second = sync.OnceValues(func() (log eventlog.Log, err error) {
		r.opened, err = dial(ctx)
		return r.opened, err
	})
	return r
}

func (r *redialer) Append(ctx context.Context, stream string, expected eventlog.Expected, events ...eventlog.Event) (uint64, error) {
	return r.call(func(log eventlog.Appender) (uint64, error) { return log.Append(ctx, stream, expected, events...) })
}

func (r *redialer) Next(ctx context.Context, stream string) (uint64, error) {
	return r.call(func(log eventlog.Appender) (uint64, error) { return log.Next(ctx, stream) })
}

// call does not repeat a call itself. A refusal of the repeat would hide that the first try may have been written.
func (r *redialer) call(call func(eventlog.Appender) (uint64, error)) (uint64, error) {
	if r.isLost.Load() {
		log, err := r.second()
		if err != nil {
			return 0, err
		}
		return call(log)
	}
	revision, err := call(r.first)
	if errors.Is(err, eventlog.ErrUnavailable) {
		r.isLost.Store(true)
	}
	return revision, err
}

// close must come after every call has returned.
func (r *redialer) close() {
	if r.opened != nil {
		_ = r.opened.Close() // Every append has had its answer, or has failed already.
	}
}
