// Package web is the operator's interface to a running service: probes, status,
// metrics, live events, the page, and suspend and resume. It answers from what
// the supervisor has cached, and never touches the store.
package web

import (
	"context"
	"crypto/sha256"
	"crypto/subtle"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"strings"
	"time"

	"github.com/detecting-tension/detecting-tension/internal/supervisor"
	"github.com/detecting-tension/detecting-tension/internal/web/feed"
	"github.com/detecting-tension/detecting-tension/internal/web/metrics"
	"github.com/detecting-tension/detecting-tension/internal/web/page"
)

const (
	// patience bounds the reading of a request, and the writing of any answer but /events.
	patience = 10 * time.Second
	// grace is how long a stop waits for answers that are under way.
	grace = 500 * time.Millisecond
)

// Service is what the server shows and controls. It is a [supervisor.Supervisor].
type Service interface {
	Status() supervisor.Status
	Suspend(ctx context.Context) error
	Resume() error
}

// Server is the HTTP interface of one service.
type Server struct {
	token   string
	logger  *slog.Logger
	feed    *feed.Feed
	metrics *metrics.Metrics
}

// New returns a server. With an empty token it refuses to suspend and resume.
func New(token, version string, logger *slog.Logger) *Server {
	return &Server{token: token, logger: logger, feed: feed.New(), metrics: metrics.New(version)}
}

// Watchers must be given to the supervisor of the service that is served.
func (s *Server) Watchers() []supervisor.Watcher { return []supervisor.Watcher{s.feed, s.metrics} }

// Serve answers on the listener until the context ends, and closes it.
func (s *Server) Serve(ctx context.Context, listener net.Listener, service Service) error {
	server := &http.Server{
		Handler:        s.routes(service),
		BaseContext:    func(net.Listener) context.Context { return ctx },
		ReadTimeout:    patience,
		WriteTimeout:   patience,
		IdleTimeout:    2 * time.Minute,
		MaxHeaderBytes: 64 << 10,
		ErrorLog:       slog.NewLogLogger(s.logger.Handler(), slog.LevelWarn),
	}
	served := make(chan error)
	go func() { served <- server.Serve(listener) }()
	select {
	case err := <-served:
		return errors.Join(fmt.Errorf("serving HTTP: %w", err), server.Close())
	case <-ctx.Done():
	}
	closing, cancel := context.WithTimeout(context.WithoutCancel(ctx), grace)
	defer cancel()
	if server.Shutdown(closing) != nil {
		_ = server.Close() // Only stalled clients are left, and the listener is closed.
	}
	<-served
	return nil
}

func (s *Server) routes(service Service) http.Handler {
	mux := http.NewServeMux()
	page.Register(mux)
	mux.Handle("GET /metrics", s.metrics.Handler(service.Status))
	mux.Handle("GET /events", s.feed.Handler(service.Status))
	mux.HandleFunc("GET /status", func(w http.ResponseWriter, _ *http.Request) { show(w, service.Status()) })
	mux.HandleFunc("GET /livez", func(w http.ResponseWriter, _ *http.Request) {
		// The status needs the pipeline's lock, so a deadlock there fails the probe.
		http.Error(w, string(service.Status().State), http.StatusOK)
	})
	mux.HandleFunc("GET /readyz", func(w http.ResponseWriter, _ *http.Request) {
		code, state := http.StatusOK, service.Status().State
		if !state.Ready() {
			code = http.StatusServiceUnavailable
		}
		http.Error(w, string(state), code)
	})
	mux.Handle("POST /suspend", s.control(service, service.Suspend))
	mux.Handle("POST /resume", s.control(service, func(ctx context.Context) error { return resume(ctx, service) }))
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Security-Policy", page.Policy)
		w.Header().Set("X-Content-Type-Options", "nosniff")
		w.Header().Set("Cache-Control", "no-store")
		mux.ServeHTTP(w, r)
	})
}

// control does the act for a caller who has the token, and answers with the status after it.
func (s *Server) control(service Service, act func(context.Context) error) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if s.token == "" {
			http.Error(w, "suspend and resume are off: start the service with a token", http.StatusForbidden)
			return
		}
		if !s.bears(r) {
			w.Header().Set("WWW-Authenticate", "Bearer")
			http.Error(w, "the bearer token is missing or wrong", http.StatusUnauthorized)
			return
		}
		s.logger.Info("asked to "+r.URL.Path[1:], "by", r.RemoteAddr)
		ctx, cancel := context.WithTimeout(r.Context(), patience-time.Second)
		defer cancel()
		switch err := act(ctx); {
		case errors.Is(err, supervisor.ErrNotSuspended):
			http.Error(w, err.Error(), http.StatusConflict)
		case err != nil:
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
		default:
			show(w, service.Status())
		}
	}
}

// resume waits for the state to move, so that the answer is not still "suspended".
func resume(ctx context.Context, service Service) error {
	err := service.Resume()
	for err == nil && ctx.Err() == nil && service.Status().State == supervisor.Suspended {
		time.Sleep(5 * time.Millisecond)
	}
	return err
}

// bears compares digests, so that the time taken tells not even the token's length.
func (s *Server) bears(r *http.Request) bool {
	scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	given, wanted := sha256.Sum256([]byte(strings.TrimSpace(token))), sha256.Sum256([]byte(s.token))
	return strings.EqualFold(scheme, "Bearer") && subtle.ConstantTimeCompare(given[:], wanted[:]) == 1
}

func show(w http.ResponseWriter, status supervisor.Status) {
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(status) // It fails only for a client that has gone.
}
