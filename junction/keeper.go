package junction

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/detecting-tension/detecting-tension/eventlog"
	"github.com/detecting-tension/detecting-tension/input"
	"github.com/detecting-tension/detecting-tension/projections"
)

const (
	// roundInterval is the pause between two looks at the projection.
	roundInterval = 400 * time.Millisecond
	// lookTimeout is how long the server has for one look.
	lookTimeout = 1500 * time.Millisecond
	// stallRounds is how many looks may find inputs owed and no progress.
	stallRounds = 3
	// changeRounds is how many may find the projection on its way to another state.
	changeRounds = 10
	// probationRounds is how many must find a projection well after it was broken.
	// Restarted, it runs until it meets the cause of its fault again.
	probationRounds = 3
)

var errBehind = errors.New("the projection is behind upstream")

// keeper judges the projection by its progress, since a stalled one still calls
// itself running, and repairs it. It makes every call that may hang, so that the guards make none.
type keeper struct {
	source *Source

	// mu guards what the keeper shares with the guards.
	mu      sync.Mutex
	healthy bool
	// expected is the position of the newest upstream event that the projection should emit.
	expected eventlog.Position
	// doubted is why a guard has stopped trusting the projection since the last round.
	doubted error

	progress   progress
	repairs    repairSchedule
	retirement retirement
	// changingRounds counts the rounds in a row that found the projection between two states.
	changingRounds int
	// broken is why the projection was last found broken, until wellRounds reaches probationRounds.
	broken     error
	wellRounds int
}

// progress is what the keeper has seen the projection do.
type progress struct {
	// due is what was expected a round ago, and emitted how far the projection owes nothing.
	due, emitted eventlog.Position
	// scanned and revision are the last signs of progress, and stillRounds counts the rounds since.
	scanned     eventlog.Position
	revision    uint64
	stillRounds int
	// needsRebuild is an input stream that is empty or ends in a stranger's event, which no restart mends.
	needsRebuild bool
}

// expect notes an upstream event that the projection should emit, and reports whether the projection is healthy.
func (k *keeper) expect(position eventlog.Position) bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	if position.After(k.expected) {
		k.expected = position
	}
	return k.healthy
}

// doubt keeps the guards off the input stream until a later round finds the projection healthy.
func (k *keeper) doubt(why error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.healthy = false
	k.doubted = why
}

// run waits for a source to catch up, so that the projection does not compete with a backlog for the server.
func (k *keeper) run(ctx context.Context) error {
	junction := k.source.junction
	junction.report(Report{Reading: Direct, Why: errBehind})
	select {
	case <-k.source.caughtUp:
	case <-ctx.Done():
		return ctx.Err()
	}
	k.source.tryInstall(ctx, briefInstallTimeout)
	_ = k.publish(errBehind) // It returns the trouble that it is given.

	for {
		finding, trouble := k.judge(ctx)
		if errors.Is(trouble, eventlog.ErrUnavailable) || ctx.Err() != nil {
			return errors.Join(trouble, ctx.Err())
		}
		report := k.report(finding, trouble)
		junction.report(report)

		isBroken := trouble != nil && !errors.Is(trouble, errBehind)
		switch {
		case !isBroken && junction.installed.Load():
			k.repairs.postpone(report.Why == nil)
			k.retirement.attempt(ctx, k.source, finding)
		case k.repairs.isDue():
			k.repair(ctx, finding)
		}
		if err := eventlog.Sleep(ctx, roundInterval); err != nil {
			return err
		}
	}
}

// report sums up a round, and tells the guards.
func (k *keeper) report(finding projections.Finding, trouble error) Report {
	switch {
	case trouble == nil:
		k.wellRounds++
	case !errors.Is(trouble, errBehind):
		k.broken = trouble
		k.wellRounds = 0
	}
	if k.wellRounds >= probationRounds {
		k.broken = nil
	}
	if k.broken != nil {
		trouble = k.broken
	}
	report := Report{Reading: Projection, Why: k.publish(trouble), Degraded: k.broken != nil, Projection: finding.Status}
	if report.Why != nil {
		report.Reading = Direct
	}
	return report
}

// publish begins the next round. It returns the trouble, or else a guard's doubt.
func (k *keeper) publish(trouble error) error {
	k.mu.Lock()
	defer k.mu.Unlock()
	if trouble == nil {
		trouble = k.doubted
	}
	k.doubted = nil
	k.healthy = trouble == nil
	k.progress.due = k.expected
	return trouble
}

// judge returns what the server says of the projection, and why it is not running and up to date.
func (k *keeper) judge(ctx context.Context) (projections.Finding, error) {
	look, cancel := context.WithTimeout(ctx, lookTimeout)
	defer cancel()
	finding, err := k.source.projection.Inspect(look, k.source.log)
	if errors.Is(err, context.DeadlineExceeded) && !k.source.storeAnswers(ctx) {
		return finding, errBehind // The projection is not to blame, and the watchdog will end this connection.
	}
	if err != nil {
		return finding, err
	}

	// A busy server may still be at the creation that the start did not wait for.
	isBeingCreated := finding.Missing() && !k.source.junction.installed.Load()
	if finding.Changing() || isBeingCreated {
		k.changingRounds++
		if k.changingRounds < changeRounds {
			return finding, errBehind
		}
	} else {
		k.changingRounds = 0
	}
	if trouble := finding.Trouble(); trouble != nil {
		return finding, trouble
	}
	return finding, k.judgeProgress(look, finding.Position)
}

// judgeProgress is nil if the projection has emitted all that was due a round ago.
func (k *keeper) judgeProgress(ctx context.Context, scanned eventlog.Position) error {
	p := &k.progress
	if !p.due.After(p.emitted) {
		return nil
	}
	projection := k.source.projection
	last, _, err := eventlog.Last(ctx, k.source.log, projection.Target)
	if err != nil {
		remedy := "look at the server's load and its log"
		if eventlog.IsBarred(err) {
			remedy = "use --junction direct, or change the routes, which names another stream"
		}
		return eventlog.Problemf(remedy, "input stream %q cannot be read: %w", projection.Target, err)
	}
	origin, stamped := input.Stamp(last)
	p.needsRebuild = !stamped
	if stamped {
		p.emitted = origin
	}

	// On its way to what is due, it may pass many events that are not ours.
	moved := last.Revision != p.revision || scanned != p.scanned && p.due.After(scanned)
	p.revision = last.Revision
	p.scanned = scanned
	p.stillRounds++
	if p.stillRounds == stallRounds && !moved && k.allDueIsScavenged(ctx) {
		p.emitted = p.due
	}
	if moved || !p.due.After(p.emitted) {
		p.stillRounds = 0
	}
	switch {
	case !p.due.After(p.emitted):
		return nil
	case p.stillRounds < stallRounds:
		return errBehind
	}
	return eventlog.Problemf("the service restarts it; if that does not help, restart the server's projection subsystem",
		"projection %q is stalled: it runs, but does not emit what upstream holds", projection.Name)
}

// allDueIsScavenged reports whether all that is due has gone from upstream, so that the projection can never emit it.
func (k *keeper) allDueIsScavenged(ctx context.Context) bool {
	table := k.source.table
	for record, err := range eventlog.ReadAll(ctx, k.source.log, k.progress.emitted, k.progress.due, table.Prefixes()) {
		if err != nil || len(table.Match(nil, record)) > 0 && !hidden(record) {
			return false
		}
	}
	return true
}

// repair does not report its own failure: the next round finds what is still wrong.
func (k *keeper) repair(ctx context.Context, finding projections.Finding) {
	isRepeat := k.repairs.begin()
	k.progress.stillRounds = 0
	if !k.source.junction.installed.Load() {
		k.source.tryInstall(ctx, repairTimeout)
		return
	}
	if finding.Status == "" || finding.Superseded() {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, repairTimeout)
	defer cancel()
	rebuild := isRepeat && (finding.Faulted() || k.progress.needsRebuild)
	_ = k.source.projection.Mend(ctx, k.source.log, finding, rebuild)
}
