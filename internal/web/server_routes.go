package web

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"strconv"

	"github.com/detecting-tension/detecting-tension/internal/supervisor"
	"github.com/detecting-tension/detecting-tension/internal/web/client"
	"github.com/detecting-tension/detecting-tension/internal/web/history"
	"github.com/detecting-tension/detecting-tension/internal/web/page"
)

const (
	defaultListedNodes = 100
	// maxListedNodes is the most that /nodes lists, whatever its limit.
	maxListedNodes = 1000
)

// handlers answers the requests for one service.
type handlers struct {
	server  *Server
	service Service
}

func (s *Server) routes(service Service) http.Handler {
	h := handlers{server: s, service: service}
	mux := http.NewServeMux()
	page.Register(mux)
	mux.Handle("GET /metrics", s.metrics.Handler(service.Status))
	mux.HandleFunc("GET /livez", h.live)
	mux.HandleFunc("GET /readyz", h.ready)
	mux.HandleFunc("GET /nodes", h.nodes)
	mux.Handle("GET /status", h.forNode(h.status))
	mux.Handle("GET /events", h.forNode(h.events))
	mux.Handle("GET /view", h.forNode(h.view))
	mux.Handle("POST /suspend", h.control("suspend", service.Suspend))
	mux.Handle("POST /resume", h.control("resume", h.resume))

	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Security-Policy", page.Policy)
		w.Header().Set("X-Content-Type-Options", "nosniff")
		w.Header().Set("Cache-Control", "no-store")
		// URL.Query drops what it cannot read, so a badly escaped id would get the answer for the whole fleet.
		if _, err := url.ParseQuery(r.URL.RawQuery); err != nil {
			http.Error(w, "the query cannot be read: "+err.Error(), http.StatusBadRequest)
			return
		}
		mux.ServeHTTP(w, r)
	})
}

// live reads the status, which needs the pipeline's lock, so that a deadlock there fails the probe.
func (h handlers) live(w http.ResponseWriter, _ *http.Request) {
	http.Error(w, string(h.service.Status().State), http.StatusOK)
}

func (h handlers) ready(w http.ResponseWriter, _ *http.Request) {
	state := h.service.Status().State
	code := http.StatusServiceUnavailable
	if state.Ready() {
		code = http.StatusOK
	}
	http.Error(w, string(state), code)
}

func (h handlers) nodes(w http.ResponseWriter, r *http.Request) {
	query := r.URL.Query()
	limit, err := strconv.Atoi(cmp.Or(query.Get("limit"), strconv.Itoa(defaultListedNodes)))
	if err != nil || limit < 0 {
		http.Error(w, "limit must be a whole number", http.StatusBadRequest)
		return
	}
	nodes, matches := h.service.Nodes(query.Get("search"), min(limit, maxListedNodes))
	writeJSON(w, client.NodeList{Nodes: nodes, Matches: matches})
}

// forNode hands on the status of the node in the query, or answers 404.
func (h handlers) forNode(handle func(http.ResponseWriter, *http.Request, supervisor.Status)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		node := r.URL.Query().Get("node")
		status, isServed := history.StatusOf(h.service, node)
		if !isServed {
			refuseNode(w, node)
			return
		}
		handle(w, r, status)
	}
}

func (handlers) status(w http.ResponseWriter, _ *http.Request, status supervisor.Status) {
	writeJSON(w, status)
}

func (h handlers) events(w http.ResponseWriter, r *http.Request, status supervisor.Status) {
	node := status.Node
	presentStatus := func() (supervisor.Status, bool) { return history.StatusOf(h.service, node) }
	h.server.connections.spare(r, func() { h.server.feed.Serve(w, r, node, presentStatus) })
}

func (h handlers) view(w http.ResponseWriter, _ *http.Request, status supervisor.Status) {
	view, isServed := h.server.history.View(h.service, status.Node)
	if !isServed {
		refuseNode(w, status.Node)
		return
	}
	writeJSON(w, view)
}

// refuseNode has words by which the page tells it from a proxy's 404.
func refuseNode(w http.ResponseWriter, node string) {
	http.Error(w, fmt.Sprintf("this process does not serve node %q", node), http.StatusNotFound)
}

func writeJSON[T supervisor.Status | client.NodeList | history.View](w http.ResponseWriter, answer T) {
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(answer) // It fails only for a client that has gone.
}
