package main

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"sync"

	"github.com/google/uuid"

	"github.com/detecting-tension/detecting-tension/eventlog"
	"github.com/detecting-tension/detecting-tension/output"
)

// stager gathers requests, and cuts them into proposals.
type stager struct {
	size int
	out  io.Writer
	// log is nil if proposals are only printed.
	log    eventlog.Log
	stream string

	mu   sync.Mutex
	held []string
	// owed is a Tensed that found nothing to cut. Under --rule once, or if the consensus
	// waits for a proposal, no other would come for the next request.
	owed bool
	// lastStaged is the stream's newest event, or zero.
	lastStaged eventlog.Locator
}

// writeTo has the proposals appended to a stream that nothing else writes.
func (s *stager) writeTo(ctx context.Context, log eventlog.Log, stream string) error {
	s.log = log
	s.stream = stream
	return s.readLastStaged(ctx)
}

func (s *stager) readLastStaged(ctx context.Context) error {
	last, _, err := eventlog.Last(ctx, s.log, s.stream)
	s.lastStaged = last.Locator()
	return err
}

// follow begins with the last Tensed there is, as it may still be owed.
func (s *stager) follow(ctx context.Context, follower output.Follower) error {
	for recorded, err := range follower.Latest(ctx, output.FromStart()) {
		if err != nil {
			return err
		}
		if err := s.tensed(ctx, recorded.Tensed); err != nil {
			return err
		}
	}
	return nil
}

func (s *stager) tensed(ctx context.Context, tensed output.Tensed) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if tensed.Stale(s.lastStaged) {
		return nil
	}
	if len(s.held) == 0 {
		s.owed = true
		return nil
	}
	return s.cut(ctx, "tensed")
}

func (s *stager) request(ctx context.Context, text string) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.held = append(s.held, text)
	switch {
	case s.owed:
		return s.cut(ctx, "tensed before")
	case len(s.held) == s.size:
		return s.cut(ctx, "full")
	}
	return nil
}

func (s *stager) flush(ctx context.Context) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.held) == 0 {
		return nil
	}
	return s.cut(ctx, "the input has ended")
}

func (s *stager) cut(ctx context.Context, why string) error {
	if s.log != nil {
		if err := s.appendStaged(ctx); err != nil {
			return err
		}
	}
	fmt.Fprintf(s.out, "proposal %q: %s\n", s.held, why)
	s.held = nil
	s.owed = false
	return nil
}

type proposal struct {
	LocalOffset uint64   `json:"localOffset"`
	Requests    []string `json:"requests"`
}

func (s *stager) appendStaged(ctx context.Context) error {
	next, err := s.log.Next(ctx, s.stream)
	if err != nil {
		return err
	}
	body, err := json.Marshal(proposal{LocalOffset: next, Requests: s.held})
	if err != nil {
		return err
	}
	staged := eventlog.Event{ID: uuid.New(), Type: "LocalProposalStaged", JSON: true, Data: body}
	if _, err := s.log.Append(ctx, s.stream, eventlog.ExpectNext(next), staged); err != nil {
		return err
	}
	// An append does not tell the event's position, and a read does.
	return s.readLastStaged(ctx)
}
