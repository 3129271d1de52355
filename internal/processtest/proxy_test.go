//go:build linux

package processtest_test

import (
	"net"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// proxy stands between a service and the store. It does not look at the bytes, so TLS passes too.
type proxy struct {
	t *testing.T
	// url is the store's connection string, by way of the proxy.
	url             string
	address, target string

	// delay holds up each piece, in each direction.
	delay atomic.Int64
	// cutsAnswer is asked before each piece of an answer. If it says so, the connection is cut instead.
	cutsAnswer atomic.Pointer[func() bool]

	mu    sync.Mutex
	links []*link
}

// link is one connection through the proxy.
type link struct {
	client, server net.Conn
	// silent drops all that either side sends, its hanging up included.
	silent atomic.Bool
}

// newProxy gives a proxy that refuses connections until it is opened.
func newProxy(t *testing.T, store string) *proxy {
	t.Helper()
	parsed, err := url.Parse(store)
	if err != nil || strings.Contains(parsed.Host, ",") || strings.HasSuffix(parsed.Scheme, "+discover") || parsed.Port() == "" {
		t.Skip("a proxy can stand only before a store of one host and port")
	}
	p := &proxy{t: t, address: reserve(t), target: parsed.Host}
	parsed.Host = p.address
	p.url = parsed.String()
	return p
}

func (p *proxy) open() *proxy {
	p.t.Helper()
	listener, err := new(net.ListenConfig).Listen(p.t.Context(), "tcp", p.address)
	require.NoError(p.t, err)
	var accepting, copying sync.WaitGroup
	accepting.Go(func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			server, err := new(net.Dialer).DialContext(p.t.Context(), "tcp", p.target)
			if err != nil {
				_ = client.Close()
				continue
			}
			l := &link{client: client, server: server}
			p.mu.Lock()
			p.links = append(p.links, l)
			p.mu.Unlock()
			copying.Go(func() { p.copy(l, server, client) })
			copying.Go(func() { p.copy(l, client, server) })
		}
	})
	p.t.Cleanup(func() {
		_ = listener.Close()
		accepting.Wait()
		p.each((*link).cut)
		copying.Wait()
	})
	return p
}

func (p *proxy) copy(l *link, to, from net.Conn) {
	piece := make([]byte, 64<<10)
	for {
		n, err := from.Read(piece)
		time.Sleep(time.Duration(p.delay.Load()))
		if l.silent.Load() {
			return
		}
		if err != nil || from == l.server && p.mustCutAnswer() {
			break
		}
		if _, err := to.Write(piece[:n]); err != nil {
			break
		}
	}
	l.cut()
}

func (p *proxy) mustCutAnswer() bool {
	cuts := p.cutsAnswer.Load()
	return cuts != nil && (*cuts)()
}

// each does something to the connections made so far. Later ones are sound.
func (p *proxy) each(fault func(*link)) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, l := range p.links {
		fault(l)
	}
}

// cut may find either side closed already.
func (l *link) cut() {
	_ = l.client.Close()
	_ = l.server.Close()
}

func (l *link) silence() { l.silent.Store(true) }
