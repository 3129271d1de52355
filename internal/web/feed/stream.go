package feed

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"strconv"
	"time"

	"github.com/detecting-tension/detecting-tension/internal/supervisor"
)

const (
	// turn is the least time between two writes to a client.
	turn = 50 * time.Millisecond
	// quiet is the most: a comment then keeps proxies from closing the stream.
	quiet = 15 * time.Second
	// stalled is how long a client may leave a write unread before it is dropped.
	stalled = time.Minute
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
		if r.Method != http.MethodHead && send(w, frame("state", new(status()))) == nil {
			f.stream(r.Context(), w, from, newest)
		}
	}
}

// stream takes one more turn after the context ends, so that a client hears of the stop.
func (f *Feed) stream(ctx context.Context, w http.ResponseWriter, from, newest uint64) {
	var frames []byte
	for {
		ending := ctx.Err() != nil
		events, missed, more := f.take(from, newest)
		from += missed + uint64(len(events))
		if frames = frames[:0]; missed > 0 {
			frames = append(frames, frame("missed", &Missed{missed})...)
		}
		for _, event := range events {
			event.once.Do(event.encode)
			frames = append(frames, event.frame...)
		}
		pause := quiet
		if len(frames) > 0 {
			if pause = turn; send(w, frames) != nil {
				return
			}
		}
		if ending {
			return
		}
		select {
		case <-ctx.Done():
		case <-more:
		case <-time.After(pause):
			if pause == quiet && send(w, []byte(":\n\n")) != nil {
				return
			}
		}
	}
}

func send(w http.ResponseWriter, frames []byte) error {
	control := http.NewResponseController(w)
	if err := control.SetWriteDeadline(time.Now().Add(stalled)); err != nil {
		return err
	}
	if _, err := w.Write(frames); err != nil {
		return err
	}
	return control.Flush()
}
