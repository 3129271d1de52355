// Package client asks running services for their status, or to suspend or resume, and prints the answers.
package client

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"sync"

	"github.com/detecting-tension/detecting-tension/internal/supervisor"
)

// Answer is what one service said. Its JSON is a public format.
type Answer struct {
	Address string `json:"address"`
	Ready   bool   `json:"ready"`
	// Error says why the request failed. Status may be set all the same, as by a service that refuses to suspend.
	Error string `json:"error,omitempty"`
	*supervisor.Status
	*NodeList

	// lacksNode is a service that answers, and does not serve the node that was asked for.
	lacksNode bool
}

// NodeList is the answer of /nodes: the first of the nodes that a search finds, and how many it finds. Its JSON is a public format.
type NodeList struct {
	Nodes   []supervisor.NodeSummary `json:"nodes"`
	Matches int                      `json:"matches"`
}

// Services are the base URLs of processes. Each method asks them all at once, and keeps their order in the answers.
type Services []*url.URL

// Status asks for the status of each process.
func (all Services) Status(ctx context.Context) []Answer {
	return all.ask(func(s service) Answer { return s.answer(s.status(ctx, "")) })
}

// NodeStatus asks for the status of one node. An operator need not know its shard:
// if any process serves the node, those that do not are left out of the answers.
func (all Services) NodeStatus(ctx context.Context, node string) []Answer {
	answers := all.ask(func(s service) Answer { return s.answerForNode(ctx, node) })
	isServed := slices.ContainsFunc(answers, func(answer Answer) bool { return answer.Status != nil })
	if !isServed {
		return answers
	}
	return slices.DeleteFunc(answers, func(answer Answer) bool { return answer.lacksNode })
}

// List asks for the status of each process, and for up to limit of its nodes whose id holds the text.
func (all Services) List(ctx context.Context, search string, limit int) []Answer {
	return all.ask(func(s service) Answer {
		status, err := s.status(ctx, "")
		if err != nil {
			return s.answer(nil, err)
		}
		list, err := s.nodes(ctx, search, limit)
		answer := s.answer(status, err)
		answer.NodeList = list
		return answer
	})
}

// Suspend asks each process to flush and hold.
func (all Services) Suspend(ctx context.Context, token string) []Answer {
	return all.ask(func(s service) Answer { return s.answerToOrder(ctx, "suspend", token) })
}

// Resume asks each suspended process to go on.
func (all Services) Resume(ctx context.Context, token string) []Answer {
	return all.ask(func(s service) Answer { return s.answerToOrder(ctx, "resume", token) })
}

func (all Services) ask(question func(service) Answer) []Answer {
	answers := make([]Answer, len(all))
	var asking sync.WaitGroup
	for i, base := range all {
		asking.Go(func() { answers[i] = question(service{base: base}) })
	}
	asking.Wait()
	return answers
}

func (s service) answer(status *supervisor.Status, err error) Answer {
	answer := Answer{Address: s.address(), Status: status}
	if status != nil {
		answer.Ready = status.State.Ready()
	}
	if err != nil {
		answer.Error = err.Error()
	}
	return answer
}

func (s service) answerForNode(ctx context.Context, node string) Answer {
	status, err := s.status(ctx, node)
	refusal, isRefused := errors.AsType[*refusalError](err)
	if isRefused && refusal.code == http.StatusNotFound {
		// A wrong path gets 404 too, and must not pass for another shard.
		status, err = s.status(ctx, "")
	}
	if err != nil || status.Node == node {
		return s.answer(status, err)
	}
	answer := s.answer(nil, fmt.Errorf("this process does not serve node %q", node))
	answer.lacksNode = true
	return answer
}

// answerToOrder shows, beside a refusal, the state in which the process has stayed.
func (s service) answerToOrder(ctx context.Context, path, token string) Answer {
	status, err := s.order(ctx, path, token)
	_, isRefused := errors.AsType[*refusalError](err)
	if isRefused {
		status, _ = s.status(ctx, "") // The refusal is the error to show.
	}
	return s.answer(status, err)
}
