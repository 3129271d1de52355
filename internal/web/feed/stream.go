package feed

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"strconv"
	"time"

	"github.com/detecting-tension/detecting-tension/eventlog"
)

const (
	// keepAliveInterval is the most time between two writes: a comment then keeps proxies from closing the stream.
	keepAliveInterval = 15 * time.Second
	keepAliveComment  = ":\n\n"
	// stallTimeout is how long a client may leave a write unread before it is dropped.
	stallTimeout = time.Minute

	// In a turn, all clients together get at most so many events in so many writes, so
	// that many fast clients cannot take the processor from the pipeline.
	turnInterval  = 50 * time.Millisecond
	eventsPerTurn = 6000
	writesPerTurn = 10
)

// Serve streams the events of a node, or of all if it is empty, beginning with the present state.
func (f *Feed) Serve(w http.ResponseWriter, r *http.Request, node string, status StatusFunc) {
	newest, err := strconv.ParseUint(cmp.Or(r.URL.Query().Get("newest"), strconv.Itoa(maxBehind)), 10, 64)
	if err != nil || newest == 0 {
		http.Error(w, "newest must be a whole number above 0", http.StatusBadRequest)
		return
	}
	cursor := f.join(node, newest, status)
	if cursor == nil {
		w.Header().Set("Retry-After", "5")
		http.Error(w, fmt.Sprintf("%d clients are listening already", maxClients), http.StatusServiceUnavailable)
		return
	}
	defer f.leave(cursor)

	w.Header().Set("Content-Type", "text/event-stream")
	w.Header().Set("X-Accel-Buffering", "no")
	if r.Method == http.MethodHead {
		return
	}
	c := client{feed: f, cursor: cursor, response: w, control: http.NewResponseController(w)}
	_ = c.stream(r.Context(), status) // It fails only for a client that has gone or stalled.
}

type client struct {
	feed     *Feed
	cursor   *cursor
	response http.ResponseWriter
	control  *http.ResponseController
}

func (c client) stream(ctx context.Context, status StatusFunc) error {
	err := c.send(presentStateEvent(status).encode())
	for err == nil {
		select {
		case <-ctx.Done():
			// One more turn, so that the client hears of the stop.
			return c.sendTurn(eventsPerTurn)
		case <-time.After(keepAliveInterval):
			err = c.send([]byte(keepAliveComment))
		case <-c.feed.await(c.cursor):
			events, pause := c.feed.share()
			err = c.sendTurn(events)
			_ = eventlog.Sleep(ctx, pause) // The loop sees an ended context next.
		}
	}
	return err
}

// sendTurn sends the events that are waiting, up to a limit.
func (c client) sendTurn(limit int) error {
	for limit > 0 {
		lost, events := c.feed.take(c.cursor, limit)
		var frames []byte
		if lost > 0 {
			frames = frame("missed", &missed{Count: lost})
		}
		for _, e := range events {
			frames = append(frames, e.encode()...)
		}
		if err := c.write(frames); err != nil {
			return err
		}
		if len(events) == 0 {
			break
		}
		limit -= len(events)
	}
	return c.control.Flush()
}

func (c client) send(frames []byte) error {
	if err := c.write(frames); err != nil {
		return err
	}
	return c.control.Flush()
}

func (c client) write(frames []byte) error {
	if err := c.control.SetWriteDeadline(time.Now().Add(stallTimeout)); err != nil {
		return err
	}
	_, err := c.response.Write(frames)
	return err
}
