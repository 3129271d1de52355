package junction

import (
	"context"
	"errors"
	"time"

	"github.com/cenkalti/backoff/v5"

	"github.com/detecting-tension/detecting-tension/eventlog"
	"github.com/detecting-tension/detecting-tension/input"
	"github.com/detecting-tension/detecting-tension/projections"
)

const (
	// round is the pause between two looks at the projection.
	round = 400 * time.Millisecond
	// answer is how long the server has for one look.
	answer = 1500 * time.Millisecond
	// stallRounds is how many looks may find inputs owed and no progress.
	stallRounds = 3
	// changeRounds is how many may find the projection on its way to another state.
	changeRounds = 10
	// A repair waits, so that a passing fault mends itself, and then backs off.
	firstRepair, lastRepair = 2 * time.Second, time.Minute
)

// keeper judges the projection by its progress, since a stalled one still calls
// itself running, and repairs it. It makes every call that may hang, so that the guard makes none.
type keeper struct {
	*Source
	guard *guard

	// due is what was due a round ago, and emitted how far the projection owes nothing.
	due, emitted eventlog.Position
	// scanned and revision are the last signs of progress; still counts the rounds since.
	scanned  eventlog.Position
	revision uint64
	still    int
	changing int
	// spoilt is an input stream that is empty or ends in a stranger's event, which no restart mends.
	spoilt bool
}

func newKeeper(source *Source, guard *guard) *keeper {
	return &keeper{Source: source, guard: guard, due: *guard.due.Load()}
}

func (k *keeper) run(ctx context.Context) error {
	pauses := backoff.ExponentialBackOff{InitialInterval: firstRepair, MaxInterval: lastRepair, Multiplier: 2, RandomizationFactor: 0.2}
	var (
		repairAt time.Time
		repairs  int
		healthy  time.Time
	)
	return every(ctx, round, func() error {
		finding, verdict := k.judge(ctx)
		if errors.Is(verdict.Why, eventlog.ErrUnavailable) || ctx.Err() != nil {
			return verdict.Why
		}
		select {
		case <-k.guard.verdicts:
		default:
		}
		k.guard.verdicts <- verdict

		switch now := time.Now(); {
		case !verdict.Degraded && k.installed:
			// A projection that faults again soon after a repair needs the next, harder one.
			if repairAt = (time.Time{}); healthy.IsZero() {
				healthy = now
			} else if verdict.Why == nil && now.Sub(healthy) > firstRepair {
				repairs = 0
			}
		case repairAt.IsZero():
			if healthy = (time.Time{}); repairs == 0 {
				pauses.Reset()
			}
			repairAt = now.Add(pauses.NextBackOff())
		case now.After(repairAt):
			k.repair(ctx, finding, repairs > 0 && (finding.Faulted() || k.spoilt))
			repairAt, repairs, k.still = time.Time{}, repairs+1, 0
		}
		return nil
	})
}

func (k *keeper) judge(ctx context.Context) (projections.Finding, Report) {
	ctx, cancel := context.WithTimeout(ctx, answer)
	defer cancel()
	finding, trouble := k.projection.Inspect(ctx, k.log)
	if trouble == nil {
		trouble = finding.Trouble()
	}
	// A busy server may still be at the creation that the start did not wait for.
	if k.changing++; !finding.Changing() && (k.installed || !finding.Missing()) {
		k.changing = 0
	} else if k.changing < changeRounds {
		trouble = errBehind
	}
	if trouble == nil {
		trouble = k.progress(ctx, finding.Position)
	}
	k.due = *k.guard.due.Load()
	return finding, Report{Why: trouble, Degraded: trouble != nil && !errors.Is(trouble, errBehind), Projection: finding.Status}
}

// progress is nil if the projection has emitted all that was due a round ago.
func (k *keeper) progress(ctx context.Context, scanned eventlog.Position) error {
	if !k.due.After(k.emitted) {
		return nil
	}
	last, _, err := eventlog.Last(ctx, k.log, k.projection.Target)
	if err != nil {
		remedy := "look at the server's load and its log"
		if errors.Is(err, eventlog.ErrTombstoned) || errors.Is(err, eventlog.ErrDenied) {
			remedy = "use --junction direct, or change the routes, which names another stream"
		}
		return eventlog.Problemf(remedy, "input stream %q cannot be read: %w", k.projection.Target, err)
	}
	in, err := input.Decode(last)
	if k.spoilt = err != nil; !k.spoilt {
		k.emitted = in.Origin.Position
	}
	// On its way to what is due, it may pass many events that are not ours.
	moved := last.Revision != k.revision || scanned != k.scanned && k.due.After(scanned)
	k.revision, k.scanned = last.Revision, scanned
	if k.still++; moved || !k.due.After(k.emitted) {
		k.still = 0
	} else if k.still == stallRounds && k.scavenged(ctx) {
		k.emitted, k.still = k.due, 0
	}
	switch {
	case !k.due.After(k.emitted):
		return nil
	case k.still < stallRounds:
		return errBehind
	}
	return eventlog.Problemf("the service restarts it; if that does not help, restart the server's projection subsystem",
		"projection %q is stalled: it runs, but does not emit what upstream holds", k.projection.Name)
}

// scavenged reports whether all that is due has gone from upstream, so that the projection can never emit it.
func (k *keeper) scavenged(ctx context.Context) bool {
	for record, err := range eventlog.ReadAll(ctx, k.log, k.emitted, k.due, k.table.Prefixes()) {
		if _, routed := k.table.MatchOne(record); err != nil || routed && !hidden(record) {
			return false
		}
	}
	return true
}

// repair does not report its own failure: the next round finds what is still wrong.
func (k *keeper) repair(ctx context.Context, finding projections.Finding, rebuild bool) {
	ctx, cancel := context.WithTimeout(ctx, 2*answer)
	defer cancel()
	if !k.installed {
		k.installed = k.takeOver(ctx) == nil
	} else if finding.Status != "" && !finding.Superseded() {
		_ = k.projection.Mend(ctx, k.log, finding, rebuild)
	}
}

// watchProjection stands in for the keeper where there is no upstream to fall
// back on: a projection that does not run ends the source.
func (s *Source) watchProjection(ctx context.Context) error {
	return every(ctx, 2*round, func() error {
		look, cancel := context.WithTimeout(ctx, answer)
		defer cancel()
		finding, err := s.projection.Inspect(look, s.log)
		if err == nil && !finding.Running() {
			return finding.Trouble()
		}
		if ctx.Err() == nil {
			s.observer.Reported(Report{Reading: Projection, Why: err, Degraded: err != nil, Projection: finding.Status})
		}
		return nil
	})
}

// every calls step at once, and again after each pause, until it fails or the context ends.
func every(ctx context.Context, pause time.Duration, step func() error) error {
	for {
		if err := step(); err != nil {
			return err
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(pause):
		}
	}
}
