package web

import (
	"context"
	"net"
	"net/http"
	"sync"

	"github.com/hashicorp/golang-lru/v2/simplelru"
)

// maxConnections is how many connections stay open, besides those that stream /events.
const maxConnections = 256

// connections makes room for a new connection by closing the one that was used longest ago.
//
// Refusing or delaying the new one would bound memory too. But then a few hundred idle
// clients would keep out the liveness probe, and a healthy process would be restarted.
type connections struct {
	mu   sync.Mutex
	open *simplelru.LRU[net.Conn, struct{}]
}

func newConnections() *connections {
	open, _ := simplelru.NewLRU[net.Conn, struct{}](maxConnections, nil) // It fails only for a size below 1.
	return &connections{open: open}
}

// track is the [http.Server.ConnState] hook.
func (c *connections) track(conn net.Conn, state http.ConnState) {
	switch state {
	case http.StateNew:
		c.admit(conn)
	case http.StateClosed:
		c.forget(conn)
	default:
		c.touch(conn)
	}
}

func (c *connections) admit(conn net.Conn) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.open.Len() == maxConnections {
		oldest, _, _ := c.open.RemoveOldest()
		_ = oldest.Close() // Its client may have closed it already.
	}
	c.open.Add(conn, struct{}{})
}

func (c *connections) touch(conn net.Conn) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.open.Get(conn)
}

func (c *connections) forget(conn net.Conn) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.open.Remove(conn)
}

// spare keeps a request's connection open while serve runs, which must have a limit of its own.
func (c *connections) spare(r *http.Request, serve func()) {
	conn := r.Context().Value(connectionKey{}).(net.Conn)
	c.forget(conn)
	serve()
	c.admit(conn)
}

type connectionKey struct{}

func withConnection(ctx context.Context, conn net.Conn) context.Context {
	return context.WithValue(ctx, connectionKey{}, conn)
}
