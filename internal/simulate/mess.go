package simulate

import (
	"cmp"
	"context"
	"time"

	"github.com/detecting-tension/detecting-tension/eventlog"
	"github.com/detecting-tension/detecting-tension/output"
	"github.com/detecting-tension/detecting-tension/pipe"
	"github.com/detecting-tension/detecting-tension/statemachine"
)

const (
	// messBlocks is long enough for a fault in a thousand proposals to happen several times at every load.
	messBlocks = 20_000
	// usualLostAfter is the point at which the service would call the count stuck.
	usualLostAfter = statemachine.StuckCharges

	rareFault = 0.001
	usualSkip = 0.1
)

// Trial is one kind of upstream, and what came of it.
type Trial struct {
	name      string
	mess      Mess
	lostAfter uint64
	result    Result
}

// TryMesses plays the scenario's arrivals over a clean upstream and over messy
// ones. That takes too many blocks for a clock, so the events go straight through
// the service's routes and fold, and a Tensed reaches staging at once. If
// lostAfter is 0, the trials that need one take the usual value.
func (s Scenario) TryMesses(ctx context.Context, rule statemachine.Rule, lostAfter uint64) ([]Trial, error) {
	return s.tryMesses(ctx, rule, cmp.Or(lostAfter, usualLostAfter), messBlocks)
}

func (s Scenario) tryMesses(ctx context.Context, rule statemachine.Rule, lostAfter uint64, blocks int) ([]Trial, error) {
	trials := []Trial{
		{name: "clean"},
		{name: "repeats", mess: Mess{Repeated: rareFault}},
		{name: "repeats, losses", mess: Mess{Repeated: rareFault, Lost: rareFault}},
		{name: "repeats, losses", mess: Mess{Repeated: rareFault, Lost: rareFault}, lostAfter: lostAfter},
		{name: "repeats, skips", mess: Mess{Repeated: rareFault, Skipped: usualSkip}, lostAfter: lostAfter},
	}
	for i, trial := range trials {
		flow, err := ownFlow("simulated", rule, trial.lostAfter)
		if err != nil {
			return nil, err
		}
		s.Mess = trial.mess
		trials[i].result, err = s.playInstantly(ctx, flow, blocks)
		if err != nil {
			return nil, err
		}
	}
	return trials, nil
}

// playInstantly plays so many blocks with no store and no clock.
func (s Scenario) playInstantly(ctx context.Context, flow pipe.Flow, blocks int) (Result, error) {
	m := newModel(s, Policy{Tensed: true}, s.alone(flow.Routes.Node()))
	m.remembers = flow.Rule == statemachine.Once
	service := &instantService{flow: flow, fold: flow.Fold(pipe.State{})}
	writer, err := newUpstream(flow.Routes, flow.Routes.Node())
	if err != nil {
		return Result{}, err
	}
	writer.append = service.append

	write := func(taken step) error { return writer.write(ctx, taken, m.nodes, time.Time{}) }
	err = m.runUntil(time.Duration(blocks)*s.Block, func(taken step) error {
		err := write(taken)
		for err == nil && len(service.outputs) > 0 {
			err = write(m.answer(service.takeOutput()))
		}
		return err
	})
	return m.result(), err
}

// instantService stands for the store and the service together. It folds each event as it is appended.
type instantService struct {
	flow pipe.Flow
	fold *pipe.Fold
	// appended is each event's position and its revision too, since only their order matters.
	appended uint64
	outputs  []output.Tensed
}

func (s *instantService) append(ctx context.Context, stream string, _ eventlog.Expected, events ...eventlog.Event) (uint64, error) {
	for _, event := range events {
		s.appended++
		position := eventlog.Position{Commit: s.appended, Prepare: s.appended}
		in, matches := s.flow.Routes.MatchOne(eventlog.Record{Event: event, Stream: stream, Revision: s.appended, Position: position})
		if !matches {
			continue
		}
		outcome, _ := s.fold.Apply(&in)
		if outcome.Tensed {
			s.outputs = append(s.outputs, s.fold.Output(&in, outcome))
		}
	}
	return s.appended, ctx.Err()
}

func (s *instantService) takeOutput() output.Tensed {
	oldest := s.outputs[0]
	s.outputs = s.outputs[1:]
	return oldest
}
