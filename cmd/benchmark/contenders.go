package main

import (
	"context"
	_ "embed"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/google/uuid"
	"golang.org/x/sync/errgroup"

	"github.com/detecting-tension/detecting-tension/eventlog"
	"github.com/detecting-tension/detecting-tension/junction"
)

var (
	//go:embed plain.js
	plainScript string
	//go:embed server.js
	serverScript string
	//go:embed fleet.js
	fleetScript string
)

const (
	limitName = "limit"
	// bareAppends is how many appends the limit has under way at once: the most that the service has.
	bareAppends = 512
	// eventsPerAppend keeps the limit's appends below the server's size limit.
	eventsPerAppend = 4000
)

// errFaulted is a contender that the store cannot run, as the embedded one cannot run fromStreams.
var errFaulted = errors.New("its projection is faulted")

// contender starts a design that fills the output streams with a prefix, from the start of the history.
type contender struct {
	name  string
	start func(ctx context.Context, outputs string) (*entry, error)
}

// entry is a contender at work.
type entry struct {
	// outputs is the prefix of its output streams.
	outputs string
	// projection is the name of its own, if it has one.
	projection string
	// service is set if it is this service.
	service *service
	stop    func() error
}

func (b *bench) contenders() []contender {
	all := []contender{
		{limitName, b.startLimit},
		{"plain", b.startPlain},
		{"server", b.startServer},
		{"projection", b.serviceWith(variant{junction: junction.Projection, key: defaultKey})},
		{"direct", b.serviceWith(variant{junction: junction.Direct, key: defaultKey})},
		{"keyless", b.serviceWith(variant{junction: junction.Direct})},
	}
	return slices.DeleteFunc(all, func(c contender) bool {
		cannotRun := c.name == "plain" && !b.history.shape.isOneNodeUnderPull()
		return cannotRun || !slices.Contains(b.options.Only, c.name)
	})
}

// startLimit reads upstream and does nothing with it, and then appends the outputs that it was told beforehand.
func (b *bench) startLimit(ctx context.Context, outputs string) (*entry, error) {
	h := b.history
	if err := b.bare.read(ctx, h.upstream, h.stagingPrefix(), h.consensusPrefix()); err != nil {
		return nil, err
	}
	return &entry{stop: func() error { return nil }}, b.appendOwed(ctx, outputs, false)
}

// appendOwed writes each node's outputs, or only its last.
func (b *bench) appendOwed(ctx context.Context, outputs string, onlyLast bool) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(bareAppends)
	for _, n := range b.history.nodes {
		owed := n.owed
		if onlyLast {
			owed = owed[len(owed)-1:]
		}
		group.Go(func() error {
			var writes []write
			for part := range slices.Chunk(owed, eventsPerAppend) {
				w := write{stream: outputs + n.id}
				for _, output := range part {
					w.events = append(w.events, output.event())
				}
				writes = append(writes, w)
			}
			return b.append(ctx, writes...)
		})
	}
	return group.Wait()
}

func (t tensed) event() eventlog.Event {
	body, _ := json.Marshal(t) // Strings and integers always encode.
	return eventlog.Event{ID: uuid.New(), Type: t.Tag, JSON: true, Data: body}
}

// startServer runs the whole rule in one projection.
func (b *bench) startServer(ctx context.Context, outputs string) (*entry, error) {
	if !b.history.shape.isOneNodeUnderPull() {
		return b.project(ctx, fleetScript, outputs)
	}
	return b.project(ctx, serverScript, outputs+b.history.nodes[0].id)
}

func (b *bench) project(ctx context.Context, script, target string) (*entry, error) {
	h := b.history
	variables := fmt.Sprintf("var node = %q, staging = %q, consensus = %q, target = %q, oneStream = %t, once = %t;\n",
		h.nodes[0].id, h.stagingPrefix(), h.consensusPrefix(), target, h.shape.Streams == 1, h.shape.Rule == "once")
	name := "projection_" + target
	stop := func() error { return b.log.CommandProjection(context.WithoutCancel(ctx), name, eventlog.Disable) }
	return &entry{projection: name, stop: stop}, b.log.CreateProjection(ctx, name, variables+script)
}

// startPlain runs a junction, a fold from the start, and one append for each output.
func (b *bench) startPlain(ctx context.Context, outputs string) (*entry, error) {
	inputs := "inputs_" + outputs
	e, err := b.project(ctx, plainScript, inputs)
	if err != nil {
		return nil, err
	}
	output := outputs + b.history.nodes[0].id
	folding, cancel := context.WithCancel(ctx)
	ended := make(chan error, 1)
	go func() { ended <- b.foldPlainly(folding, inputs, output) }()
	disable := e.stop
	e.stop = func() error {
		cancel()
		err := <-ended
		if !errors.Is(err, context.Canceled) {
			return errors.Join(err, disable())
		}
		return disable()
	}
	return e, nil
}

func (b *bench) foldPlainly(ctx context.Context, inputs, output string) error {
	state := tensed{Tag: "Tensed"}
	var next uint64
	for record, err := range b.log.Subscribe(ctx, inputs, 0) {
		switch {
		case err != nil:
			return err
		case record.Type == "LocalProposalStaged":
			state.Staged++
		case record.Type == "LocalProposalAccepted":
			state.Released++
		case state.Staged <= state.Released:
			if err := json.Unmarshal(record.Data, &state.Cause); err != nil {
				return err
			}
			if _, err := b.log.Append(ctx, output, eventlog.ExpectNext(next), state.event()); err != nil {
				return err
			}
			next++
		}
	}
	return nil
}
