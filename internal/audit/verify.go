package audit

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/detecting-tension/detecting-tension/eventlog"
	"github.com/detecting-tension/detecting-tension/output"
	"github.com/detecting-tension/detecting-tension/pipe"
)

const (
	// Each stretch costs a subscription, and what the server has sent ahead when it ends.
	stretchesPerWorker = 2
	shortestStretch    = 2048

	// readsAtOnce is how many output streams are read side by side.
	readsAtOnce = 32
	// eventsAhead is how many events of output streams are held in all. A page
	// is the share of one stream, but from smallestPage to largestPage.
	eventsAhead  = 16 << 10
	smallestPage = 3
	largestPage  = 512
)

// Options steer [Verify]. The zero value checks everything, in sequence, and does not wait.
type Options struct {
	// From is the first revision to check. The output before it is trusted. It is for a single node, as Workers is.
	From    uint64
	Workers int
	// Since trusts the outputs that were written before it.
	Since time.Time
	// Wait is how long the service has to write an output that is owed.
	Wait time.Duration

	// stretch, unless zero, is the number of events in one.
	stretch uint64
}

// verifier holds what all the stretches of one run share.
type verifier struct {
	log      eventlog.Log
	fleet    pipe.Fleet
	options  Options
	progress *Progress

	checkpoints pipe.Checkpoints
	starts      pipe.Starts
	// head is the store's last record at the time began. Nothing after it is checked.
	head  eventlog.Record
	began time.Time

	scavenges scavenges
	pageSize  int
}

// Verify folds upstream again and compares it with each node's output stream, as far as
// that stream's first difference. With an error, a single node's report holds up to its Next.
func Verify(ctx context.Context, log eventlog.Log, fleet pipe.Fleet, options Options, progress *Progress) (Result, error) {
	v := &verifier{log: log, fleet: fleet, options: options, progress: progress, pageSize: largestPage}
	result := Result{IsFleet: !fleet.IsSingle()}
	verify := v.verifySingle
	if result.IsFleet {
		verify = v.verifyFleet
	}
	if err := verify(ctx, &result); err != nil || result.OK() {
		return result, err
	}
	return result, v.scavenges.checkUnchanged(ctx, log)
}

// open reads in the order in which the log has all that a checkpoint knows of,
// and so have the output streams, which are read later.
func (v *verifier) open(ctx context.Context) (err error) {
	v.checkpoints, err = v.fleet.ReadCheckpoints(ctx, v.log)
	if err != nil {
		return err
	}
	v.starts, err = pipe.ReadStarts(ctx, v.log)
	if err != nil {
		return err
	}
	v.head, err = Newest(ctx, v.log)
	v.began = time.Now()
	return err
}

// verifySingle cuts the stream into stretches, and checks them side by side.
func (v *verifier) verifySingle(ctx context.Context, result *Result) error {
	flow := v.fleet.Flow
	revisions, err := v.cut(ctx, flow.OutputStream)
	if err != nil {
		return err
	}
	if err := v.open(ctx); err != nil {
		return err
	}
	var stretches []*stretch
	for i, from := range revisions[:len(revisions)-1] {
		stretches = append(stretches, v.newStretch(flow, from, revisions[i+1]))
	}
	if err := v.findLossesFromFirstLink(ctx, stretches); err != nil {
		return err
	}

	var pool errgroup.Group
	pool.SetLimit(max(v.options.Workers, 1))
	errs := make([]error, len(stretches))
	rest := ctx
	for i, s := range stretches {
		// A stretch that fails ends those after it. Those before may yet find an earlier difference.
		own := rest
		after, endThoseAfter := context.WithCancel(own)
		defer endThoseAfter()
		rest = after
		pool.Go(func() error {
			errs[i] = cmp.Or(v.check(own, []*stretch{s}, nil), s.report.Err)
			if errs[i] != nil || s.report.Difference != nil {
				endThoseAfter()
			}
			return nil
		})
	}
	_ = pool.Wait() // The errors are in errs, in order.

	last := stretches[len(stretches)-1]
	if cmp.Or(errs...) == nil {
		errs[len(errs)-1] = cmp.Or(v.await(ctx, []*stretch{last}), last.report.Err)
	}
	result.Nodes = []Report{{Node: flow.Routes.Node(), Stream: flow.OutputStream}}
	for i, s := range stretches {
		result.Nodes[0].add(s.report)
		if errs[i] != nil || s.report.Difference != nil {
			return errs[i]
		}
	}
	return nil
}

// cut returns the revision at which each stretch begins, and then [eventlog.End].
func (v *verifier) cut(ctx context.Context, stream string) ([]uint64, error) {
	from := v.options.From
	_, _, next, err := output.ReadEnd(ctx, v.log, stream)
	if err != nil {
		return nil, err
	}
	if from > next {
		return nil, fmt.Errorf("there is no revision %d to go on from: %q has had %s", from, stream, Count(next, "event"))
	}
	first, found, err := eventlog.First(v.log.Read(ctx, stream, eventlog.Range{From: from, Limit: 1}))
	if err != nil {
		return nil, err
	}

	revisions := []uint64{from}
	if found && v.options.Since.IsZero() {
		stretches := uint64(max(v.options.Workers, 1)) * stretchesPerWorker
		length := cmp.Or(v.options.stretch, max(shortestStretch, (next-first.Revision)/stretches+1))
		for revision := first.Revision + length; revision < next; revision += length {
			revisions = append(revisions, revision)
		}
	}
	return append(revisions, eventlog.End), nil
}

// verifyFleet checks each node's whole stream as one stretch, and all in one reading of upstream.
func (v *verifier) verifyFleet(ctx context.Context, result *Result) error {
	if err := v.open(ctx); err != nil {
		return err
	}
	nodes := newCensus(v)
	known := nodes.takeNew()
	if err := v.findLosses(ctx, known); err != nil {
		return err
	}
	if err := v.check(ctx, known, nodes); err != nil {
		return err
	}
	// No checkpoint told of these, so they were met only when the reading was under way.
	unknown := nodes.takeNew()
	if err := v.check(ctx, unknown, nil); err != nil {
		return err
	}

	stretches := slices.Concat(known, unknown)
	if err := v.await(ctx, stretches); err != nil {
		return err
	}
	result.Unusable = nodes.unusable
	for _, s := range stretches {
		result.Nodes = append(result.Nodes, s.report)
	}
	slices.SortFunc(result.Nodes, func(a, b Report) int { return cmp.Compare(a.Node, b.Node) })
	return nil
}

// findLossesFromFirstLink is [verifier.findLosses] for the stretches of one stream, of which the first with a link needs the most.
// One before it holds only outputs of other routes, or strays. A search for that one would find no loss, and the rest would pass.
func (v *verifier) findLossesFromFirstLink(ctx context.Context, stretches []*stretch) error {
	for i, s := range stretches {
		if err := s.unlessOwnError(s.open(ctx)); err != nil {
			return err
		}
		if !s.done {
			return v.findLosses(ctx, stretches[i:i+1])
		}
	}
	return v.findLosses(ctx, nil)
}

// findLosses finds out what scavenges have taken from the upstream that the stretches need.
func (v *verifier) findLosses(ctx context.Context, stretches []*stretch) (err error) {
	if err := v.openAll(ctx, stretches); err != nil {
		return err
	}
	from := v.earliest(stretches, v.fleet.AllNodes)
	v.scavenges, err = findScavenges(ctx, v.log, v.fleet.Flow.Routes, from)
	v.progress.Total.Store(v.scavenges.writtenBetween(from, v.head.Position))
	return err
}

// check takes the stretches to their ends. nodes, unless nil, is told of the nodes that turn up.
func (v *verifier) check(ctx context.Context, stretches []*stretch, nodes *census) error {
	if err := v.openAll(ctx, stretches); err != nil {
		return err
	}
	for len(stretches) > 0 || nodes != nil {
		if err := v.read(ctx, stretches, nodes); err != nil {
			return err
		}
		stretches = slices.DeleteFunc(slices.Clone(stretches), func(s *stretch) bool { return s.done })
		nodes = nil
	}
	return nil
}

func (v *verifier) openAll(ctx context.Context, stretches []*stretch) error {
	return eachStretch(ctx, stretches, func(ctx context.Context, s *stretch) error { return s.open(ctx) })
}

// earliest is the position after which the stretches need upstream, and a search for new nodes does.
func (v *verifier) earliest(stretches []*stretch, findsNodes bool) eventlog.Position {
	positions := []eventlog.Position{v.head.Position}
	if findsNodes {
		positions = append(positions, v.starts.Of(v.fleet.Flow).State().Cursor.Position)
	}
	for _, s := range stretches {
		if !s.done {
			positions = append(positions, s.link.From)
		}
	}
	return slices.MinFunc(positions, eventlog.Position.Compare)
}

// eachStretch does a step of the stretches side by side.
func eachStretch(ctx context.Context, stretches []*stretch, step func(context.Context, *stretch) error) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(readsAtOnce)
	for _, s := range stretches {
		group.Go(func() error { return s.unlessOwnError(step(ctx, s)) })
	}
	return group.Wait()
}

// unlessOwnError ends the stretch if the error concerns only its stream, and returns any other.
func (s *stretch) unlessOwnError(err error) error {
	isOwn := eventlog.IsBarred(err) || errors.Is(err, output.ErrForeignStream)
	if !isOwn {
		return err
	}
	s.report.Err = err
	s.report.Lag = nil
	s.done = true
	return nil
}
