// Package healthcheck runs named checks of dependencies, and keeps their last
// results, so that a probe is answered without touching any of them.
package healthcheck

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/detecting-tension/detecting-tension/eventlog"
)

// Health is the outcome of a check.
type Health string

// A check is unknown until it has run, and again when one before it fails.
const (
	Unknown   Health = "unknown"
	Healthy   Health = "healthy"
	Unhealthy Health = "unhealthy"
)

// Result is what a check last found.
type Result struct {
	Name   string `json:"name"`
	Health Health `json:"health"`
	// Detail is the cause, if unhealthy.
	Detail string `json:"detail,omitempty"`
	// Since is when Health last changed.
	Since time.Time `json:"since"`
}

// Board holds the results of checks, each of which depends on those before it.
// It is safe for concurrent use.
type Board struct {
	mu      sync.Mutex
	results []Result
}

// NewBoard returns a board on which every check is unknown.
func NewBoard(names ...string) *Board {
	board := &Board{}
	for _, name := range names {
		board.results = append(board.results, Result{Name: name, Health: Unknown, Since: time.Now()})
	}
	return board
}

// Check runs one check within a timeout, and records the result. A check
// cut short by its context has found nothing.
func (b *Board) Check(ctx context.Context, name string, timeout time.Duration, check func(context.Context) error) error {
	bounded, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	err := check(bounded)
	if ctx.Err() == nil {
		b.Record(name, err)
	}
	return err
}

// Record keeps a result that was found some other way. A name that is not on the board is ignored.
func (b *Board) Record(name string, err error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	at := slices.IndexFunc(b.results, func(result Result) bool { return result.Name == name })
	if at < 0 {
		return
	}
	if err == nil {
		b.results[at].set(Healthy, "")
		return
	}
	cause, _ := eventlog.Explain(err)
	b.results[at].set(Unhealthy, cause)
	for later := at + 1; later < len(b.results); later++ {
		b.results[later].set(Unknown, "")
	}
}

func (r *Result) set(health Health, detail string) {
	if r.Health != health {
		r.Since = time.Now()
	}
	r.Health = health
	r.Detail = detail
}

// Results returns a copy of the results, in order.
func (b *Board) Results() []Result {
	b.mu.Lock()
	defer b.mu.Unlock()
	return slices.Clone(b.results)
}
