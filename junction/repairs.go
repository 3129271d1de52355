package junction

import (
	"context"
	"errors"
	"time"

	"github.com/cenkalti/backoff/v5"

	"github.com/detecting-tension/detecting-tension/eventlog"
	"github.com/detecting-tension/detecting-tension/projections"
)

const (
	// A repair waits, so that a passing fault mends itself, and then backs off.
	firstRepairDelay = 2 * time.Second
	lastRepairDelay  = time.Minute
	// repairTimeout leaves time to wait out a dead replica's lease, and then to abort a projection that does not stop.
	repairTimeout = 5 * time.Second
)

// repairSchedule says when a broken projection is repaired. The zero value is ready for use.
type repairSchedule struct {
	delays backoff.ExponentialBackOff
	// at is when the next repair is due, or zero while the projection is not broken.
	at time.Time
	// made counts the repairs since the projection last stayed well, and wellSince is when it became so.
	made      int
	wellSince time.Time
}

// isDue is asked in each round that finds the projection broken.
func (s *repairSchedule) isDue() bool {
	s.wellSince = time.Time{}
	if s.made == 0 && s.at.IsZero() {
		s.delays = backoff.ExponentialBackOff{InitialInterval: firstRepairDelay, MaxInterval: lastRepairDelay, Multiplier: 2, RandomizationFactor: 0.2}
	}
	if s.at.IsZero() {
		s.at = time.Now().Add(s.delays.NextBackOff())
	}
	return time.Now().After(s.at)
}

// begin notes a repair, and reports whether an earlier one has failed to last.
func (s *repairSchedule) begin() (isRepeat bool) {
	s.at = time.Time{}
	s.made++
	return s.made > 1
}

// postpone is called in each round that does not find the projection broken. One
// that breaks again soon after a repair needs the next, harder one.
func (s *repairSchedule) postpone(upToDate bool) {
	s.at = time.Time{}
	if s.wellSince.IsZero() {
		s.wellSince = time.Now()
	}
	if upToDate && time.Since(s.wellSince) > firstRepairDelay {
		s.made = 0
	}
}

// retirement disables the junctions of other versions. The zero value is ready for use.
type retirement struct {
	// retryAt spaces the attempts. A junction that cannot be stopped would otherwise hold up every round.
	retryAt time.Time
}

// attempt is called in each round once the process has caught up. It waits until this version's junction runs.
func (r *retirement) attempt(ctx context.Context, s *Source, finding projections.Finding) {
	if !finding.Running() || finding.RivalsUnknown || s.junction.retired.Load() || time.Now().Before(r.retryAt) {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, repairTimeout)
	defer cancel()
	s.junction.retired.Store(len(finding.Rivals) == 0 || s.projection.RetireOthers(ctx, s.log) == nil)
	if !s.junction.retired.Load() {
		r.retryAt = time.Now().Add(lastRepairDelay)
	}
}

// watchProjection stands in for the keeper where there is no upstream to fall
// back on: a projection that does not run ends the source.
func (s *Source) watchProjection(ctx context.Context) error {
	var retirement retirement
	for {
		look, cancel := context.WithTimeout(ctx, lookTimeout)
		finding, err := s.projection.Inspect(look, s.log)
		cancel()
		if ctx.Err() != nil {
			return ctx.Err()
		}
		if errors.Is(err, context.DeadlineExceeded) && !s.storeAnswers(ctx) {
			return unanswered(err)
		}
		if err == nil && !finding.Running() {
			return finding.Trouble()
		}
		s.junction.report(Report{Reading: Projection, Why: err, Degraded: err != nil, Projection: finding.Status})
		select {
		case <-s.caughtUp:
			retirement.attempt(ctx, s, finding)
		default:
		}
		if err := eventlog.Sleep(ctx, 2*roundInterval); err != nil {
			return err
		}
	}
}

// storeAnswers tells a store that hangs from one whose projections do.
func (s *Source) storeAnswers(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(ctx, lookTimeout)
	defer cancel()
	_, _, err := eventlog.Last(ctx, s.log, s.projection.Target)
	return !errors.Is(err, context.DeadlineExceeded) && ctx.Err() == nil
}
