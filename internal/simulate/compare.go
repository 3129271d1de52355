package simulate

import (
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

// patience bounds the start of a contender's service, and the removal of its projection.
const patience = 30 * time.Second

// Contender is a policy, and what came of it.
type Contender struct {
	Name   string
	Policy Policy
	Rule   statemachine.Rule
	Result Result
}

// Comparison plays the same arrivals under every policy at once. Each has a
// node, streams and a service of its own.
type Comparison struct {
	Scenario
	Duration time.Duration
	Dial     eventlog.Dialer
	Junction junction.Mode
	// Guarded are the routes whose streams would show the store to be in use.
	Guarded *junction.Table
	Logger  *slog.Logger
}

// Run fails if the context ends first, as runs of unequal length prove nothing.
func (c Comparison) Run(ctx context.Context) ([]Contender, error) {
	log, err := c.Dial(ctx)
	if err != nil {
		return nil, err
	}
	defer log.Close() //nolint:errcheck // All that was asked of it has been answered.
	if _, err := survey(ctx, log, c.Guarded); err != nil {
		return nil, err
	}
	contenders := []Contender{
		{Name: "size alone", Rule: statemachine.Pull},
		{Name: "timer, 1/4 block", Policy: Policy{Timer: c.Block / 4}, Rule: statemachine.Pull},
		{Name: "timer, 1 block", Policy: Policy{Timer: c.Block}, Rule: statemachine.Pull},
		{Name: "timer, 4 blocks", Policy: Policy{Timer: 4 * c.Block}, Rule: statemachine.Pull},
		{Name: "Tensed, pull", Policy: Policy{Tensed: true}, Rule: statemachine.Pull},
		{Name: "Tensed, eager", Policy: Policy{Tensed: true}, Rule: statemachine.Eager},
	}
	group, ctx := errgroup.WithContext(ctx)
	for i := range contenders {
		// Their blocks are spread out, so that they do not queue at the store.
		lead := c.Block * time.Duration(i) / time.Duration(2*len(contenders))
		group.Go(func() error { return c.race(ctx, log, &contenders[i], lead) })
	}
	return contenders, group.Wait()
}

func (c Comparison) race(ctx context.Context, log eventlog.Log, contender *Contender, lead time.Duration) (err error) {
	node := "simulated_" + strings.ToLower(rand.Text()[:10])
	routes, err := junction.NewTable(node, junction.DefaultRoutes([]string{"{node}_staging"}, []string{"{node}_consensus-*"}))
	if err != nil {
		return err
	}
	if c.Junction == junction.Projection {
		defer func() {
			ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), patience)
			defer cancel()
			if _, left := routes.Projection("").Uninstall(ctx, log); err == nil {
				err = left
			}
		}()
		// A service would go on without it, and so not be the one that was asked for.
		installing, cancel := context.WithTimeout(ctx, patience)
		defer cancel()
		if err := routes.Projection("").Install(installing, log); err != nil {
			return err
		}
	}
	flow := pipe.Flow{Routes: routes, Rule: contender.Rule, OutputStream: output.StreamOf(node), OutputType: output.DefaultType}
	service := supervisor.New(supervisor.Config{Dial: c.Dial, Fleet: pipe.Fleet{Flow: flow}, Junction: c.Junction, Logger: c.Logger})
	var running sync.WaitGroup
	defer running.Wait()
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	running.Go(func() { service.Run(ctx) })

	// Each starts at its own point of a block, counted from the same instant.
	for began := time.Now(); ; {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(time.Until(time.Now().Truncate(c.Block).Add(c.Block + lead))):
		}
		if status := service.Status(); status.State == supervisor.Running {
			break
		} else if time.Since(began) > patience {
			return fmt.Errorf("after %s the service is still %s: %s", patience, status.State, status.Cause)
		}
	}
	contender.Result, err = Simulation{Scenario: c.Scenario, Policy: contender.Policy, Dial: c.Dial, Flow: flow, Duration: c.Duration}.Run(ctx)
	return errors.Join(err, ctx.Err())
}
