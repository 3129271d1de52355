package main

import (
	"context"
	_ "embed"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/google/uuid"

	"github.com/detecting-tension/detecting-tension/eventlog"
	"github.com/detecting-tension/detecting-tension/junction"
)

var (
	//go:embed plain.js
	plainScript string
	//go:embed server.js
	serverScript string
)

// errFaulted is a contender that the store cannot run, as the embedded one cannot run fromStreams.
var errFaulted = errors.New("its projection is faulted")

// contender starts a design that fills an output stream from the start of the history.
type contender struct {
	name  string
	start func(ctx context.Context, output string) (*entry, error)
}

// entry is a contender at work.
type entry struct {
	output string
	// projection is the name of its own, if it has one.
	projection string
	// service is set if it is this service.
	service *service
	stop    func() error
}

func (b *bench) contenders() []contender {
	var chosen []contender
	for _, c := range []contender{
		{"plain", b.plain},
		{"server", func(ctx context.Context, output string) (*entry, error) { return b.project(ctx, serverScript, output) }},
		{"projection", b.serviceWith(junction.Projection)},
		{"direct", b.serviceWith(junction.Direct)},
	} {
		if b.runs(c.name) {
			chosen = append(chosen, c)
		}
	}
	return chosen
}

// turn starts a contender, measures it, stops it, and checks all its outputs.
func (b *bench) turn(ctx context.Context, c contender, measure func(*entry) error) error {
	b.entries++
	output := fmt.Sprintf("out%d_%s", b.entries, b.node)
	e, err := c.start(ctx, output)
	if err == nil {
		e.output = output
		err = errors.Join(measure(e), e.stop())
	}
	if err == nil {
		err = b.check(ctx, output)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", c.name, err)
	}
	return nil
}

// level waits until the entry has written as many outputs as are owed.
func (b *bench) level(ctx context.Context, e *entry) error {
	for polls := 1; ; polls++ {
		last, ok, err := eventlog.Last(ctx, b.log, e.output)
		if err != nil || len(b.owed) == 0 || ok && int(last.Revision)+1 >= len(b.owed) {
			return err
		}
		if time.Sleep(10 * time.Millisecond); polls%100 != 0 {
			continue
		}
		if e.service != nil && e.service.ended() {
			return fmt.Errorf("the service has ended: %s", &e.service.log)
		}
		listed, _ := b.log.Projections(ctx) // The store may run none.
		for _, projection := range listed {
			if projection.Name == e.projection && projection.Faulted() {
				return fmt.Errorf("%w: %s", errFaulted, projection.Reason)
			}
		}
	}
}

func (b *bench) project(ctx context.Context, script, target string) (*entry, error) {
	name := target + "_projection"
	script = fmt.Sprintf("var node = %q, staging = %q, consensus = %q, target = %q;\n%s", b.node, b.staging(), b.consensus(), target, script)
	stop := func() error { return b.log.CommandProjection(context.WithoutCancel(ctx), name, eventlog.Disable) }
	return &entry{projection: name, stop: stop}, b.log.CreateProjection(ctx, name, script)
}

// plain is a fromStreams junction, a fold from the start, and one append for each output.
func (b *bench) plain(ctx context.Context, output string) (*entry, error) {
	inputs := output + "_inputs"
	e, err := b.project(ctx, plainScript, inputs)
	if err != nil {
		return nil, err
	}
	folding, cancel := context.WithCancel(ctx)
	ended := make(chan error, 1)
	go func() { ended <- b.foldPlainly(folding, inputs, output) }()
	disable := e.stop
	e.stop = func() error {
		cancel()
		if err := <-ended; !errors.Is(err, context.Canceled) {
			return errors.Join(err, disable())
		}
		return disable()
	}
	return e, nil
}

func (b *bench) foldPlainly(ctx context.Context, inputs, output string) error {
	state, next := tensed{Tag: "Tensed"}, uint64(0)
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
			body, _ := json.Marshal(state) // Strings and integers always encode.
			if _, err := b.log.Append(ctx, output, eventlog.ExpectNext(next), eventlog.Event{ID: uuid.New(), Type: state.Tag, JSON: true, Data: body}); err != nil {
				return err
			}
			next++
		}
	}
	return nil
}
