package audit

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/detecting-tension/detecting-tension/eventlog"
	"github.com/detecting-tension/detecting-tension/output"
	"github.com/detecting-tension/detecting-tension/pipe"
	"github.com/detecting-tension/detecting-tension/statemachine"
)

// Each stretch costs a subscription, and what the server has sent ahead when it ends.
const (
	stretchesPerWorker = 2
	shortestStretch    = 2048
)

// Options steer [Verify]. The zero value checks everything, in sequence, and does not wait.
type Options struct {
	// From is the first revision to check. The output before it is trusted.
	From    uint64
	Workers int
	// Wait is how long the service has to write an output that is owed.
	Wait time.Duration

	// stretch, unless zero, is the number of outputs in one.
	stretch uint64
}

// verifier holds each output to the one before it: it must be the first that
// the fold gives from there. No such link depends on another, so the stream can
// be cut anywhere; and no counts are trusted that the link before does not prove.
type verifier struct {
	log    Store
	flow   pipe.Flow
	stream output.Stream
	// flows are those that can be refolded: the same routes, under each rule.
	flows    map[output.Fingerprint]pipe.Flow
	horizon  *horizon
	progress *Progress
}

// Verify refolds upstream and compares it with the flow's output stream, as far
// as the first difference. With an error, the report holds up to its Next.
func Verify(ctx context.Context, log Store, flow pipe.Flow, options Options, progress *Progress) (Report, error) {
	v := &verifier{
		log: log, flow: flow, stream: flow.Output(), flows: map[output.Fingerprint]pipe.Flow{},
		horizon: &horizon{log: log, routes: flow.Routes}, progress: progress,
	}
	for _, flow.Rule = range []statemachine.Rule{statemachine.Pull, statemachine.Eager} {
		v.flows[flow.Output().Fingerprint] = flow
	}
	report := Report{Stream: v.stream.Name, Next: options.From}
	err := v.run(ctx, options, &report)
	return report, err
}

func (v *verifier) run(ctx context.Context, options Options, report *Report) error {
	// In this order, the stream has all that a checkpoint knows of, and the log all that the stream does.
	checkpoints, err := pipe.Fleet{Flow: v.flow}.ReadCheckpoints(ctx, v.log)
	if err != nil {
		return err
	}
	var reached eventlog.Position
	for _, checkpoint := range checkpoints[v.stream.Node] {
		if checkpoint.Fingerprint == v.stream.Fingerprint && checkpoint.Cursor.Position.After(reached) {
			reached = checkpoint.Cursor.Position
		}
	}
	last, err := v.lastOutput(ctx)
	if err != nil {
		return err
	}
	head, err := newest(ctx, v.log)
	if err != nil {
		return err
	}
	began := time.Now()
	if options.From > after(last) {
		return fmt.Errorf("there is no revision %d to go on from: %q has had %s", options.From, v.stream.Name, count(after(last), "output"))
	}
	v.progress.Total.Store(int64(head.Position.Commit))
	if err := v.stretches(ctx, options, after(last), head.Position, report); err != nil || report.Difference != nil {
		return err
	}

	tail := v.walk(ctx, last, head.Position)
	defer tail.close()
	owed, err := tail.advance(v.stream.Fingerprint, head.Position)
	if err != nil || owed.outputs == 0 {
		return err
	}
	if !owed.first.Cause.After(reached) {
		// The service has been past here, and found nothing to write.
		if report.EndScavenged, err = v.horizon.after(ctx, tail.origin); err == nil && !report.EndScavenged {
			report.Difference = missing(report.Next, owed.first)
		}
		return err
	}
	// The head's own time bounds the age from below, should this clock be behind the store's.
	lag := &Lag{Outputs: owed.outputs, First: owed.first, Age: max(began.Sub(owed.since), head.Created.Sub(owed.since))}
	lag.OtherWriter = last != nil && last.Fingerprint != v.stream.Fingerprint
	return v.await(ctx, options.Wait, lag, report)
}

// lastOutput returns nil only for a stream that was never written. One that was
// deleted or has expired keeps its last event in $all, even through a scavenge.
func (v *verifier) lastOutput(ctx context.Context) (*output.Recorded, error) {
	head, err := newest(ctx, v.log)
	if err != nil {
		return nil, err
	}
	last, found, err := eventlog.Last(ctx, v.log, v.stream.Name)
	hidden := false
	if err == nil && !found {
		_, hidden, err = eventlog.Last(ctx, v.log, eventlog.MetadataStream(v.stream.Name))
	}
	if err != nil {
		return nil, err
	}
	if hidden {
		for record, err := range eventlog.ReadAll(ctx, v.log, eventlog.Position{}, head.Position, []string{v.stream.Name}) {
			if err != nil {
				return nil, err
			} else if record.Stream == v.stream.Name {
				last, found = record, true
			}
		}
	}
	if !found {
		return nil, nil
	}
	recorded := output.Decode(last)
	return &recorded, v.stream.Admits(recorded)
}

// after is the revision that follows an output, or the first.
func after(last *output.Recorded) uint64 {
	if last == nil {
		return 0
	}
	return last.Revision + 1
}

// stretches checks the revisions from the report's Next up to end in a pool, and adds up the results in order.
func (v *verifier) stretches(ctx context.Context, options Options, end uint64, through eventlog.Position, report *Report) error {
	first, found, err := eventlog.First(v.log.Read(ctx, v.stream.Name, eventlog.Range{From: report.Next, Limit: 1}))
	if err != nil {
		return err
	} else if !found {
		first.Revision = end
	}
	report.expire(min(first.Revision, end))
	if report.Next > 0 && found {
		v.progress.Total.Add(-int64(min(cmp.Or(output.Decode(first).Cause.Position, first.Position).Commit, through.Commit)))
	}
	workers := max(options.Workers, 1)
	length := cmp.Or(options.stretch, max(shortestStretch, (end-report.Next)/uint64(workers)/stretchesPerWorker+1))
	var (
		pool    errgroup.Group
		results = make([]Report, (end-report.Next+length-1)/length)
		errs    = make([]error, len(results))
	)
	pool.SetLimit(workers)
	for i, own := 0, ctx; i < len(results); i++ {
		// A stretch that fails ends those after it. Those before may yet find an earlier difference.
		later, endLater := context.WithCancel(own)
		defer endLater()
		ctx, result := own, &results[i]
		result.Next = report.Next + uint64(i)*length
		pool.Go(func() error {
			if errs[i] = v.stretch(ctx, min(result.Next+length, end), through, result); errs[i] != nil || result.Difference != nil {
				endLater()
			}
			return nil
		})
		own = later
	}
	_ = pool.Wait() // The errors are in errs, in order.
	for i, result := range results {
		if report.add(result); errs[i] != nil || result.Difference != nil {
			return errs[i]
		}
	}
	return nil
}

// await tells lag from a standstill by watching the stream, so no clock need be right.
func (v *verifier) await(ctx context.Context, wait time.Duration, lag *Lag, report *Report) error {
	waiting, cancel := context.WithTimeout(ctx, wait)
	defer cancel()
	if _, _, err := eventlog.First(v.log.Subscribe(waiting, v.stream.Name, report.Next)); err != nil && !errors.Is(err, context.DeadlineExceeded) {
		return err
	}
	next, moved, err := eventlog.First(v.log.Read(ctx, v.stream.Name, eventlog.Range{From: report.Next, Limit: 1}))
	if err == nil && moved {
		var head eventlog.Record
		if head, err = newest(ctx, v.log); err == nil {
			err = v.stretch(ctx, next.Revision+1, head.Position, report)
		}
	}
	if lag.Stopped = !moved; err == nil && report.Difference == nil {
		report.Lag = lag
	}
	return err
}
