// Package notify posts each change of state to a URL, in order, without ever
// holding up the pipeline. The URL may hold a secret, so it shows in no log.
package notify

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/url"
	"os"
	"time"

	"github.com/cenkalti/backoff/v5"

	"github.com/detecting-tension/detecting-tension/internal/supervisor"
	"github.com/detecting-tension/detecting-tension/pipe"
)

const (
	// queued bounds the notifications that wait; the oldest go first.
	queued = 64
	// One attempt may take patience, and all for one notification persistence.
	patience, persistence = 10 * time.Second, 15 * time.Minute
	// grace is how long a stop waits for what is not yet sent.
	grace = 500 * time.Millisecond
)

// Notification is the body of a POST. Its JSON is a public format.
type Notification struct {
	Node string `json:"node"`
	// Host tells replicas apart.
	Host string `json:"host"`
	// Sequence counts from 1 in each process. A retry repeats it, and a gap is a loss.
	Sequence uint64           `json:"sequence"`
	At       time.Time        `json:"at"`
	State    supervisor.State `json:"state"`
	Previous supervisor.State `json:"previous"`
	Ready    bool             `json:"ready"`
	supervisor.Explanation
}

// Notifier is a [supervisor.Watcher] that posts to one URL.
type Notifier struct {
	url    string
	logger *slog.Logger
	client *http.Client
	queue  chan Notification
	// last is guarded by the supervisor's lock.
	last Notification
}

// New returns a notifier that queues until it is run.
func New(url string, logger *slog.Logger) *Notifier {
	host, _ := os.Hostname() // A notification is of use without one.
	return &Notifier{
		url: url, logger: logger, queue: make(chan Notification, queued), last: Notification{Host: host, State: supervisor.Checking},
		// Following a redirect would turn the POST into a GET, and lose the body unnoticed.
		client: &http.Client{Timeout: patience, CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }},
	}
}

// NodeChanged implements [supervisor.Watcher].
func (*Notifier) NodeChanged(supervisor.NodeSummary) {}

// Reported implements [supervisor.Watcher].
func (*Notifier) Reported(*pipe.Report) {}

// Changed implements [supervisor.Watcher].
func (n *Notifier) Changed(status supervisor.Status) {
	n.last = Notification{
		Node: status.Node, Host: n.last.Host, Sequence: n.last.Sequence + 1, At: time.Now(),
		State: status.State, Previous: n.last.State, Ready: status.State.Ready(), Explanation: status.Explanation,
	}
	if len(n.queue) == queued {
		select {
		case <-n.queue:
		default:
		}
	}
	n.queue <- n.last // There is room, since nobody else sends.
}

// Run posts until the context ends, and then for a moment more if any are left.
func (n *Notifier) Run(ctx context.Context) {
	defer n.client.CloseIdleConnections()
	sending, abandon := context.WithCancel(context.WithoutCancel(ctx))
	defer abandon()
	defer context.AfterFunc(ctx, func() { time.AfterFunc(grace, abandon) })()
	for sending.Err() == nil && (ctx.Err() == nil || len(n.queue) > 0) {
		select {
		case notification := <-n.queue:
			n.deliver(sending, notification)
		case <-ctx.Done():
		}
	}
}

func (n *Notifier) deliver(ctx context.Context, notification Notification) {
	body, _ := json.Marshal(notification) // Strings, integers and times always encode.
	warned := false
	_, err := backoff.Retry(ctx, func() (struct{}, error) { return struct{}{}, n.post(ctx, body) },
		backoff.WithBackOff(&backoff.ExponentialBackOff{InitialInterval: 200 * time.Millisecond, MaxInterval: 30 * time.Second, Multiplier: 2, RandomizationFactor: 0.3}),
		backoff.WithMaxElapsedTime(persistence),
		backoff.WithNotify(func(err error, _ time.Duration) {
			if !warned {
				warned = true
				n.logger.Warn("a notification failed, and is being retried", "cause", err)
			}
		}))
	if err != nil {
		n.logger.Warn("a notification was given up", "state", notification.State, "cause", err)
	}
}

func (n *Notifier) post(ctx context.Context, body []byte) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, n.url, bytes.NewReader(body))
	if err != nil {
		return backoff.Permanent(errors.New("notify-url is not a URL"))
	}
	request.Header.Set("Content-Type", "application/json")
	response, err := n.client.Do(request)
	if err != nil {
		if quoting, ok := errors.AsType[*url.Error](err); ok {
			return quoting.Err
		}
		return err
	}
	defer response.Body.Close()
	refusal := fmt.Errorf("the receiver answered %d %s", response.StatusCode, http.StatusText(response.StatusCode))
	switch code := response.StatusCode; {
	case code/100 == 2:
		return nil
	case code/100 == 5, code == http.StatusRequestTimeout, code == http.StatusTooManyRequests:
		return refusal
	default:
		return backoff.Permanent(refusal)
	}
}
