package main

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"sync/atomic"

	"github.com/alecthomas/kong"
	"golang.org/x/sync/errgroup"

	"github.com/detecting-tension/detecting-tension/eventlog"
	"github.com/detecting-tension/detecting-tension/input"
	"github.com/detecting-tension/detecting-tension/junction"
	"github.com/detecting-tension/detecting-tension/settings"
)

// parallelCorrections is how many nodes are corrected at once.
const parallelCorrections = 32

type correctCommand struct {
	InTransit *singleCount `placeholder:"N" xor:"count" required:"" help:"Say that N proposals are in transit now. N may be 0. It is safe to repeat."`
	Released  *int         `placeholder:"N" xor:"count" required:"" help:"Take N proposals out of transit that will never be accepted."`
	Staged    *int         `placeholder:"N" xor:"count" required:"" help:"Count N proposals whose staging was never seen."`
	Reason    string       `placeholder:"TEXT" help:"Why. It is stored with the correction, and explain shows it."`
	Parked    bool         `help:"Correct only the nodes that the fleet's last checkpoint shows as parked, for a cause that a correction ends."`
	Yes       bool         `help:"Correct every node of a fleet that a file or a variable gives."`
}

func (correctCommand) Help() string {
	return `Appends to the node's corrections stream, which is always routed. So every replica, replay and verify sees the
same count. --in-transit is for the flow to the output stream if one is given, and otherwise for every flow of the node.
--released and --staged are always for every flow, and each undoes the other.
--all-nodes takes the nodes in the checkpoints of the fleet with this output stream and shard.

Example:

	detecting-tension correct --store 'esdb://localhost:2113?tls=false' --node node_1 --in-transit 0 --reason 'staging lost its queue'
	detecting-tension correct --config fleet.yaml --parked --in-transit 0`
}

func (c correctCommand) Uses() settings.Use {
	return settings.Use{Takes: settings.Output | settings.Fleet, Needs: settings.Store | settings.Node, PicksNodes: !c.Parked}
}

func (c correctCommand) Run(ctx context.Context, app *app) error {
	if err := c.refuseWrongCall(app); err != nil {
		return err
	}
	return app.withStore(ctx, func(log eventlog.Log) error {
		nodes, leftOut, err := c.choose(ctx, app, log)
		if err != nil {
			return err
		}
		for _, refusal := range leftOut {
			app.report(refusal)
		}
		store := newRedialer(ctx, log, app.settings.Store.Dial)
		defer store.close()
		if err := c.correctAll(ctx, app, store, nodes); err != nil {
			return err
		}
		if !c.readsCheckpoints(app) {
			warnOfUnknown(ctx, app, log, nodes)
		}
		if len(leftOut) > 0 {
			return errFinding
		}
		return nil
	})
}

func (c correctCommand) refuseWrongCall(app *app) error {
	if c.InTransit != nil && (*c.InTransit < 0 || *c.InTransit > input.MaxInTransit) {
		return wrongCallf("--in-transit is from 0 to %d, not %d", input.MaxInTransit, *c.InTransit)
	}
	for _, count := range []*int{c.Released, c.Staged} {
		if count != nil && (*count < 1 || *count > junction.MaxCorrection) {
			return wrongCallf("a correction is of 1 to %d proposals, not %d", junction.MaxCorrection, *count)
		}
	}
	if c.InTransit == nil && app.settings.IsFlag("output-stream") {
		return wrongCallf("--released and --staged count for every flow of the node: leave out --output-stream, or use --in-transit")
	}
	if err := (input.Correction{Reason: c.Reason}).Validate(); err != nil {
		return wrongCallError{err}
	}
	return c.refuseWrongNodes(app)
}

func (c correctCommand) refuseWrongNodes(app *app) error {
	fleet := app.settings.Fleet()
	if c.Parked && fleet.IsSingle() {
		return wrongCallf("--parked chooses among a fleet's nodes: give the fleet's settings, or leave it out")
	}
	if !fleet.AllNodes && len(fleet.Named()) == 0 {
		return wrongCallf("shard %s holds none of these nodes", fleet.Shard)
	}
	// In a fleet's container the variables name every node, so a forgotten --node would overwrite every count.
	isMeant := app.settings.IsFlag("node") || fleet.AllNodes && app.settings.IsFlag("all-nodes") || c.Parked || c.Yes
	if !fleet.IsSingle() && !isMeant {
		return wrongCallf("the settings give a whole fleet: choose with --node or --parked, or add --yes to correct every node")
	}
	return nil
}

// outcome is what became of one node's correction. done says it in words, and counts only if err is nil.
type outcome struct {
	done string
	err  error
}

// correctAll tells of every node, and stops trying once the store is out of reach.
func (c correctCommand) correctAll(ctx context.Context, app *app, store eventlog.Appender, nodes []string) error {
	outcomes := make([]outcome, len(nodes))
	var (
		group   errgroup.Group
		givenUp atomic.Bool
	)
	group.SetLimit(parallelCorrections)
	for i, node := range nodes {
		group.Go(func() error {
			if givenUp.Load() {
				outcomes[i].err = errors.New("it was not tried, after another node's failure")
				return nil
			}
			done, err := c.correct(ctx, app, store, node)
			outcomes[i] = outcome{done, err}
			if err != nil && !eventlog.IsBarred(err) {
				givenUp.Store(true)
			}
			return nil
		})
	}
	_ = group.Wait() // The errors are in outcomes.

	failed := 0
	for i, outcome := range outcomes {
		if outcome.err != nil {
			app.report(c.explainFailure(outcome.err, nodes[i]))
			failed++
			continue
		}
		fmt.Fprintln(app.stdout, outcome.done)
	}
	if failed > 0 {
		return errFinding
	}
	return nil
}

// correct returns what it has done, in words.
func (c correctCommand) correct(ctx context.Context, app *app, store eventlog.Appender, node string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, adminTimeout)
	defer cancel()
	stream := junction.CorrectionsStream(node)
	if c.InTransit == nil {
		kind, count := c.proposals()
		err := junction.Correct(ctx, store, node, kind, count, c.Reason)
		return fmt.Sprintf("appended %d %s to %s", count, kind, stream), err
	}

	correction := input.Correction{InTransit: uint64(*c.InTransit), Reason: c.Reason}
	outputStream := junction.ForNode(app.settings.Flow().OutputStream, node)
	scope := "every flow of the node"
	if app.settings.IsGiven("output-stream") {
		correction.OutputStream = outputStream
		scope = "the flow to " + outputStream
	}
	next, err := store.Next(ctx, outputStream)
	if err != nil && !eventlog.IsBarred(err) {
		return "", err
	}
	if err == nil {
		correction.Seen = input.StreamEnd{Stream: outputStream, Next: next}
	}
	err = junction.SetInTransit(ctx, store, node, correction)
	return fmt.Sprintf("appended %s to %s: %d in transit, for %s", input.InTransitSet, stream, *c.InTransit, scope), err
}

// proposals is what --staged or --released asks for.
func (c correctCommand) proposals() (kind input.Kind, count int) {
	if c.Staged != nil {
		return input.LocalProposalStaged, *c.Staged
	}
	return input.LocalProposalAccepted, *c.Released
}

// explainFailure says whether the node may have been corrected after all, and what to do then.
func (c correctCommand) explainFailure(err error, node string) error {
	if !errors.Is(err, junction.ErrOutcomeUnknown) {
		return fmt.Errorf("node %q was not corrected: %w", node, err)
	}
	remedy := "do not repeat it, or it may count twice: ask the producer how many proposals are in transit, and give that with --in-transit"
	if c.InTransit != nil {
		remedy = "repeat it once the store answers, with the number that is in transit then: --in-transit is safe to repeat"
	}
	cause, _ := eventlog.Explain(err)
	return eventlog.Problemf(remedy, "the outcome for node %q is unknown: %s", node, cause)
}

// singleCount is a number that may be given only once. The flags of run may hold an
// --in-transit too, which would otherwise take the place of the correction's.
type singleCount int

// Decode implements [kong.MapperValue].
func (n *singleCount) Decode(ctx *kong.DecodeContext) error {
	if ctx.Value.Set {
		return errors.New("is given twice: leave out the one among the service's flags")
	}
	var text string
	if err := ctx.Scan.PopValueInto("number", &text); err != nil {
		return err
	}
	number, err := strconv.Atoi(text)
	if err != nil {
		return fmt.Errorf("expected a whole number, not %q", text)
	}
	*n = singleCount(number)
	return nil
}
