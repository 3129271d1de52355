// Package notify posts each change in the process or in a node to a URL, in order,
// without ever holding up the pipeline. The URL may hold a secret, so it shows in no log.
package notify

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"os"
	"time"

	"github.com/cenkalti/backoff/v5"

	"github.com/detecting-tension/detecting-tension/internal/supervisor"
	"github.com/detecting-tension/detecting-tension/pipe"
)

const (
	// attemptTimeout bounds one POST, and deliveryTimeout all those of one notification.
	attemptTimeout  = 10 * time.Second
	deliveryTimeout = 15 * time.Minute
	// The pause before a retry doubles from the first to the last.
	firstRetryDelay = 200 * time.Millisecond
	lastRetryDelay  = 30 * time.Second
	// stopTimeout is how long a stop waits for what is not yet sent.
	stopTimeout = 500 * time.Millisecond
)

// subject is what a notification is about.
type subject string

const (
	aboutProcess subject = "process"
	aboutNode    subject = "node"
	// aboutNodes stands for the changes in nodes that came too fast to be told one by one.
	aboutNodes subject = "nodes"
)

// notification is the body of a POST. Its JSON is a public format.
type notification struct {
	About subject `json:"about"`
	// Node is empty if the notification is about a whole fleet, and Shard if the process serves a single node.
	Node  string `json:"node"`
	Shard string `json:"shard,omitempty"`
	// Host tells replicas apart.
	Host string `json:"host"`
	// Sequence counts from 1 in each process. A retry repeats it, and a gap is a loss.
	Sequence uint64    `json:"sequence"`
	At       time.Time `json:"at"`
	// State and Ready are the node's if the notification is about one, and otherwise the process's.
	State    supervisor.State `json:"state"`
	Previous supervisor.State `json:"previous,omitempty"`
	Ready    bool             `json:"ready"`
	Stuck    bool             `json:"stuck,omitempty"`
	// LeftOut counts the changes that a notification about nodes stands for.
	LeftOut int `json:"leftOut,omitempty"`
	supervisor.Explanation
}

// Notifier is a [supervisor.Watcher] that posts to one URL.
type Notifier struct {
	url    string
	logger *slog.Logger
	client *http.Client
	queue  *queue

	host, shard string
	// state is the process's. The supervisor calls its watchers one at a time, so it needs no lock.
	state supervisor.State
}

// New returns a notifier for the process that serves the fleet. It queues until it is run.
func New(url string, fleet pipe.Fleet, logger *slog.Logger) *Notifier {
	host, _ := os.Hostname() // A notification is of use without one.
	client := &http.Client{
		Timeout: attemptTimeout,
		// Following a redirect would turn the POST into a GET, and lose the body unnoticed.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
	n := &Notifier{url: url, logger: logger, client: client, queue: newQueue(), host: host, state: supervisor.Checking}
	if !fleet.IsSingle() {
		n.shard = fleet.Shard.String()
	}
	return n
}

// Reported implements [supervisor.Watcher].
func (*Notifier) Reported(*pipe.Report) {}

// Changed implements [supervisor.Watcher].
func (n *Notifier) Changed(status supervisor.Status) {
	change := n.newNotification(aboutProcess, status.State)
	change.Node = status.Node
	change.Previous = n.state
	change.Explanation = status.Explanation
	n.queue.addProcess(change)
	n.state = status.State
}

// NodeChanged implements [supervisor.Watcher].
func (n *Notifier) NodeChanged(node supervisor.NodeSummary) {
	change := n.newNotification(aboutNode, node.State)
	change.Node = node.Node
	change.Stuck = node.Stuck
	change.Explanation = node.Explanation

	summary := n.newNotification(aboutNodes, n.state)
	summary.LeftOut = 1
	summary.Cause = "more nodes have changed than can be told one by one"
	summary.Remedy = "see how they stand now with `detecting-tension status --list`"
	n.queue.addNode(change, summary)
}

func (n *Notifier) newNotification(about subject, state supervisor.State) notification {
	return notification{About: about, Shard: n.shard, Host: n.host, At: time.Now(), State: state, Ready: state.Ready()}
}

// Run posts until the context ends, and then for a moment more if any are left.
func (n *Notifier) Run(ctx context.Context) {
	defer n.client.CloseIdleConnections()
	sending, abandon := context.WithCancel(context.WithoutCancel(ctx))
	defer abandon()
	context.AfterFunc(ctx, func() { time.AfterFunc(stopTimeout, abandon) })

	for sending.Err() == nil {
		isStopping := ctx.Err() != nil
		if isStopping {
			n.queue.skipToProcess()
		}
		next, found := n.queue.take()
		switch {
		case found:
			n.deliver(sending, next)
		case isStopping:
			return
		default:
			n.queue.wait(ctx)
		}
	}
}

func (n *Notifier) deliver(ctx context.Context, next notification) {
	body, _ := json.Marshal(next) // Strings, integers and times always encode.
	attempt := func() (struct{}, error) { return struct{}{}, n.post(ctx, body) }
	hasWarned := false
	warnOnce := func(err error, _ time.Duration) {
		if !hasWarned {
			n.logger.Warn("a notification failed, and is being retried", "cause", err)
		}
		hasWarned = true
	}
	delays := &backoff.ExponentialBackOff{InitialInterval: firstRetryDelay, MaxInterval: lastRetryDelay, Multiplier: 2, RandomizationFactor: 0.3}
	_, err := backoff.Retry(ctx, attempt, backoff.WithBackOff(delays), backoff.WithMaxElapsedTime(deliveryTimeout), backoff.WithNotify(warnOnce))
	if err != nil {
		n.logger.Warn("a notification was given up", "about", next.About, "node", next.Node, "state", next.State, "cause", err)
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
		return errors.Unwrap(err) // The client's wrapper quotes the URL.
	}
	defer response.Body.Close()

	code := response.StatusCode
	if code >= http.StatusOK && code < http.StatusMultipleChoices {
		return nil
	}
	refusal := fmt.Errorf("the receiver answered %d %s", code, http.StatusText(code))
	mayPass := code >= http.StatusInternalServerError || code == http.StatusRequestTimeout || code == http.StatusTooManyRequests
	if mayPass {
		return refusal
	}
	return backoff.Permanent(refusal)
}
