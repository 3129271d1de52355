package feed

import (
	"bufio"
	"cmp"
	"context"
	"fmt"
	"net/http"
	"strconv"
	"time"

	"github.com/detecting-tension/detecting-tension/internal/supervisor"
)

const (
	// quiet is the most time between two writes: a comment then keeps proxies from closing the stream.
	quiet = 15 * time.Second
	// stalled is how long a client may leave a write unread before it is dropped.
	stalled = time.Minute
	// buffered is all the bytes that a client holds of its own.
	buffered = 32 << 10
)

// Handler streams the events, beginning with the present state.
func (f *Feed) Handler(status func() supervisor.Status) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		newest, err := strconv.ParseUint(cmp.Or(r.URL.Query().Get("newest"), strconv.Itoa(kept)), 10, 64)
		if err != nil || newest == 0 {
			http.Error(w, "newest must be a whole number above 0", http.StatusBadRequest)
			return
		}
		from, ok := f.join()
		if !ok {
			w.Header().Set("Retry-After", "5")
			http.Error(w, fmt.Sprintf("%d clients are listening already", MaxClients), http.StatusServiceUnavailable)
			return
		}
		defer f.leave()
		w.Header().Set("Content-Type", "text/event-stream")
		w.Header().Set("X-Accel-Buffering", "no")
		to := client{bufio.NewWriterSize(w, buffered), http.NewResponseController(w)}
		if r.Method != http.MethodHead && to.send(frame("state", new(status())), nil) == nil {
			f.stream(r.Context(), to, from, newest)
		}
	}
}

// stream takes one more turn after the context ends, so that a client hears of the stop.
func (f *Feed) stream(ctx context.Context, to client, from, newest uint64) {
	for {
		ending := ctx.Err() != nil
		share := f.take(from, newest)
		from += share.missed + uint64(len(share.events))
		var missed []byte
		if share.missed > 0 {
			missed = frame("missed", &Missed{share.missed})
		}
		idle := share.more != nil
		if !idle && to.send(missed, share.events) != nil || ending {
			return
		}
		select {
		case <-ctx.Done():
		case <-share.more:
		case <-time.After(share.pause):
			if idle && to.send([]byte(":\n\n"), nil) != nil {
				return
			}
		}
	}
}

type client struct {
	buffer  *bufio.Writer
	control *http.ResponseController
}

// send ignores the errors of Write, since Flush returns the first of them.
func (c client) send(first []byte, events []*event) error {
	if err := c.control.SetWriteDeadline(time.Now().Add(stalled)); err != nil {
		return err
	}
	_, _ = c.buffer.Write(first)
	for _, event := range events {
		event.once.Do(event.encode)
		_, _ = c.buffer.Write(event.frame)
	}
	if err := c.buffer.Flush(); err != nil {
		return err
	}
	return c.control.Flush()
}
