package simulate

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/detecting-tension/detecting-tension/eventlog"
	"github.com/detecting-tension/detecting-tension/internal/supervisor"
	"github.com/detecting-tension/detecting-tension/junction"
	"github.com/detecting-tension/detecting-tension/output"
	"github.com/detecting-tension/detecting-tension/pipe"
	"github.com/detecting-tension/detecting-tension/statemachine"
)

// serviceTimeout bounds the start of a contender's service, and the removal of its projection.
const serviceTimeout = 30 * time.Second

// Contender is a policy, and what came of it.
type Contender struct {
	name   string
	policy Policy
	rule   statemachine.Rule
	result Result
}

// Comparison plays the same arrivals under every policy at once. Each has a
// node, streams and a service of its own.
type Comparison struct {
	Scenario Scenario
	Duration time.Duration
	Dial     eventlog.Dialer
	Junction junction.Mode
	// Flow is that of the settings. The contenders take its LostAfter, and
	// events in its routes' streams would show the store to be in use.
	Flow   pipe.Flow
	Logger *slog.Logger
}

// Run fails if the context ends first, as runs of unequal length prove nothing.
func (c Comparison) Run(ctx context.Context) ([]Contender, error) {
	log, err := c.Dial(ctx)
	if err != nil {
		return nil, err
	}
	defer log.Close()
	if _, err := survey(ctx, log, c.Flow); err != nil {
		return nil, err
	}
	block := c.Scenario.Block
	contenders := []Contender{
		{name: "size alone", rule: statemachine.Pull},
		{name: "timer, 1/4 block", policy: Policy{Timer: block / 4}, rule: statemachine.Pull},
		{name: "timer, 1 block", policy: Policy{Timer: block}, rule: statemachine.Pull},
		{name: "timer, 4 blocks", policy: Policy{Timer: 4 * block}, rule: statemachine.Pull},
	}
	for _, rule := range statemachine.Rules() {
		contenders = append(contenders, Contender{name: "Tensed, " + string(rule), policy: Policy{Tensed: true}, rule: rule})
	}
	group, ctx := errgroup.WithContext(ctx)
	for i := range contenders {
		// Their blocks are spread out, so that they do not queue at the store.
		lead := block * time.Duration(i) / time.Duration(2*len(contenders))
		group.Go(func() error { return c.race(ctx, log, &contenders[i], lead) })
	}
	return contenders, group.Wait()
}

// ownFlow has the default routes, over streams that are the node's alone.
func ownFlow(node string, rule statemachine.Rule, lostAfter uint64) (pipe.Flow, error) {
	routes, err := junction.NewTable(node, junction.DefaultRoutes([]string{"{node}_staging"}, []string{"{node}_consensus-*"}))
	return pipe.Flow{Routes: routes, Rule: rule, LostAfter: lostAfter, OutputStream: output.StreamOf(node), OutputType: output.DefaultType}, err
}

// race plays one contender, and leaves no projection behind.
func (c Comparison) race(ctx context.Context, log eventlog.Log, contender *Contender, lead time.Duration) error {
	flow, err := ownFlow("simulated_"+strings.ToLower(rand.Text()[:10]), contender.rule, c.Flow.LostAfter)
	if err != nil {
		return err
	}
	if c.Junction != junction.Projection {
		return c.serveAndPlay(ctx, flow, contender, lead)
	}

	// A service would go on without its projection, and so not be the one that was asked for.
	installing, cancel := context.WithTimeout(ctx, serviceTimeout)
	defer cancel()
	err = flow.Projection().Install(installing, log)
	if err == nil {
		err = c.serveAndPlay(ctx, flow, contender, lead)
	}
	removing, cancel := context.WithTimeout(context.WithoutCancel(ctx), serviceTimeout)
	defer cancel()
	_, removalErr := flow.Projection().Uninstall(removing, log)
	if err != nil {
		return err
	}
	return removalErr
}

func (c Comparison) serveAndPlay(ctx context.Context, flow pipe.Flow, contender *Contender, lead time.Duration) error {
	service := supervisor.New(supervisor.Config{Dial: c.Dial, Fleet: pipe.Fleet{Flow: flow}, Junction: c.Junction, Logger: c.Logger})
	var running sync.WaitGroup
	defer running.Wait()
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	running.Go(func() { service.Run(ctx) })

	err := c.awaitTurn(ctx, service, lead)
	if err != nil {
		return err
	}
	simulation := Simulation{Scenario: c.Scenario, Policy: contender.policy, Dial: c.Dial, Flow: flow, Duration: c.Duration}
	contender.result, err = simulation.Run(ctx)
	return errors.Join(err, ctx.Err())
}

// awaitTurn returns when the service runs on its junction, at the contender's own point of a block.
func (c Comparison) awaitTurn(ctx context.Context, service *supervisor.Supervisor, lead time.Duration) error {
	deadline := time.Now().Add(serviceTimeout)
	for {
		turn := time.Now().Truncate(c.Scenario.Block).Add(c.Scenario.Block + lead)
		if err := eventlog.Sleep(ctx, time.Until(turn)); err != nil {
			return err
		}
		status := service.Status()
		if status.State == supervisor.Running && status.Source.Reading == c.Junction {
			return nil
		}
		if time.Now().After(deadline) {
			return fmt.Errorf("after %s the service is still %s, and not on its junction: %s", serviceTimeout, status.State, cmp.Or(status.Cause, status.Source.Why))
		}
	}
}
