package web_test

import (
	"context"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/detecting-tension/detecting-tension/eventlog"
	"github.com/detecting-tension/detecting-tension/healthcheck"
	"github.com/detecting-tension/detecting-tension/input"
	"github.com/detecting-tension/detecting-tension/internal/supervisor"
	"github.com/detecting-tension/detecting-tension/internal/web"
	"github.com/detecting-tension/detecting-tension/junction"
	"github.com/detecting-tension/detecting-tension/pipe"
	"github.com/detecting-tension/detecting-tension/statemachine"
)

// proxy puts a service under a path, and can be told to answer in its place.
type proxy struct {
	url       string
	intercept atomic.Pointer[interceptor]
}

// interceptor reports whether it has answered the request.
type interceptor func(http.ResponseWriter, *http.Request) (answered bool)

func startProxy(t *testing.T, serviceURL string) *proxy {
	t.Helper()
	const prefix = "/tools/tension"
	target, err := url.Parse(serviceURL)
	require.NoError(t, err)
	forward := httputil.NewSingleHostReverseProxy(target)
	forward.Transport = &http.Transport{DisableKeepAlives: true}
	forward.ErrorLog = slog.NewLogLogger(slog.DiscardHandler, slog.LevelError)
	p := &proxy{}
	server := httptest.NewServer(http.StripPrefix(prefix, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		intercept := p.intercept.Load()
		if intercept == nil || !(*intercept)(w, r) {
			forward.ServeHTTP(w, r)
		}
	})))
	t.Cleanup(server.Close)
	p.url = server.URL + prefix + "/"
	return p
}

func (p *proxy) answerWith(intercept interceptor) { p.intercept.Store(&intercept) }

func (p *proxy) forwardAll() { p.intercept.Store(nil) }

// fakeService is one node in whatever state a test sets, behind a real server and a proxy.
type fakeService struct {
	// Service is nil: the page neither suspends nor resumes.
	web.Service
	watchers []supervisor.Watcher
	proxy    *proxy
	stop     func()

	mu     sync.Mutex
	status supervisor.Status
}

func startFake(t *testing.T, state supervisor.State) *fakeService {
	t.Helper()
	server := web.New("", "v1.2.3", slog.New(slog.DiscardHandler))
	f := &fakeService{watchers: server.Watchers(), status: supervisor.Status{
		Node: "node_1", Rule: statemachine.Pull, OutputStream: "out",
		Source:  supervisor.Source{Junction: junction.Direct, Reading: junction.Direct},
		Notices: []supervisor.Notice{}, NoticeCounts: map[pipe.NoticeKind]int{},
	}}
	for _, name := range []string{"store", "upstream", "output"} {
		f.status.Checks = append(f.status.Checks, healthcheck.Result{Name: name, Health: healthcheck.Healthy})
	}
	f.enter(state, supervisor.Explanation{})

	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	require.NoError(t, err)
	ctx, cancel := context.WithCancel(t.Context())
	var serving sync.WaitGroup
	serving.Go(func() { assert.NoError(t, server.Serve(ctx, listener, f)) })
	f.stop = func() {
		cancel()
		serving.Wait()
	}
	t.Cleanup(f.stop)
	f.proxy = startProxy(t, "http://"+listener.Addr().String())
	return f
}

func (f *fakeService) Status() supervisor.Status {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.status
}

func (f *fakeService) NodeStatus(node string) (supervisor.Status, bool) {
	status := f.Status()
	return status, node == status.Node
}

func (f *fakeService) Nodes(string, int) ([]supervisor.NodeSummary, int) {
	return []supervisor.NodeSummary{{Node: f.Status().Node}}, 1
}

func (f *fakeService) edit(change func(*supervisor.Status)) {
	f.mu.Lock()
	defer f.mu.Unlock()
	change(&f.status)
}

// enter leaves the last count in the status when the state is not a running one, as the supervisor does.
func (f *fakeService) enter(state supervisor.State, why supervisor.Explanation) {
	f.edit(func(status *supervisor.Status) {
		status.State = state
		status.Since = time.Now()
		status.Explanation = why
		status.Counted = status.Counted || state == supervisor.Running
		for _, watcher := range f.watchers {
			watcher.Changed(*status)
		}
	})
}

// stage reports a Staged event that leaves so many in transit.
func (f *fakeService) stage(stream string, inTransit int64) {
	f.edit(func(status *supervisor.Status) {
		status.InTransit = inTransit
		in := &input.Input{Kind: input.LocalProposalStaged, Origin: eventlog.Locator{Stream: stream}, Created: time.Now()}
		report := &pipe.Report{Inputs: []pipe.Folded{{Node: status.Node, Input: in, InTransit: inTransit, Live: true}}}
		for _, watcher := range f.watchers {
			watcher.Reported(report)
		}
	})
}
