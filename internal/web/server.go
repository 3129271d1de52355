// Package web is the operator's interface to a running service: probes, status,
// metrics, live events, the page, and suspend and resume. It answers from what
// the supervisor has cached, and never touches the store.
package web

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"time"

	"github.com/detecting-tension/detecting-tension/internal/supervisor"
	"github.com/detecting-tension/detecting-tension/internal/web/feed"
	"github.com/detecting-tension/detecting-tension/internal/web/history"
	"github.com/detecting-tension/detecting-tension/internal/web/metrics"
)

const (
	// requestTimeout bounds the reading of a request, and the writing of any answer but /events.
	requestTimeout = 10 * time.Second
	idleTimeout    = 2 * time.Minute
	// shutdownTimeout is how long a stop waits for answers that are under way.
	shutdownTimeout = 500 * time.Millisecond
	maxHeaderBytes  = 64 << 10
)

// Service is what the server shows and controls. It is a [supervisor.Supervisor].
type Service interface {
	history.Service
	Suspend(ctx context.Context) error
	Resume() error
}

// Server is the HTTP interface of one service.
type Server struct {
	token       string
	logger      *slog.Logger
	feed        *feed.Feed
	history     *history.History
	metrics     *metrics.Metrics
	connections *connections
}

// New returns a server. With an empty token it refuses to suspend and resume.
func New(token, version string, logger *slog.Logger) *Server {
	return &Server{
		token:       token,
		logger:      logger,
		feed:        feed.New(),
		history:     history.New(),
		metrics:     metrics.New(version),
		connections: newConnections(),
	}
}

// Watchers must be given to the supervisor of the service that is served.
func (s *Server) Watchers() []supervisor.Watcher {
	return []supervisor.Watcher{s.feed, s.history, s.metrics}
}

// Serve answers on the listener until the context ends, and closes it.
func (s *Server) Serve(ctx context.Context, listener net.Listener, service Service) error {
	var sampling sync.WaitGroup
	defer sampling.Wait()
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	sampling.Go(func() { s.history.Run(ctx, service) })

	server := &http.Server{
		Handler:        s.routes(service),
		BaseContext:    func(net.Listener) context.Context { return ctx },
		ConnContext:    withConnection,
		ConnState:      s.connections.track,
		ReadTimeout:    requestTimeout,
		WriteTimeout:   requestTimeout,
		IdleTimeout:    idleTimeout,
		MaxHeaderBytes: maxHeaderBytes,
		ErrorLog:       slog.NewLogLogger(s.logger.Handler(), slog.LevelWarn),
	}
	served := make(chan error)
	go func() { served <- server.Serve(listener) }()
	select {
	case err := <-served:
		return errors.Join(fmt.Errorf("serving HTTP: %w", err), server.Close())
	case <-ctx.Done():
	}

	closing, cancel := context.WithTimeout(context.WithoutCancel(ctx), shutdownTimeout)
	defer cancel()
	if server.Shutdown(closing) != nil {
		_ = server.Close() // Only stalled clients are left, and the listener is closed.
	}
	<-served
	return nil
}
