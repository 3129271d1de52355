package pipe

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/detecting-tension/detecting-tension/eventlog"
	"github.com/detecting-tension/detecting-tension/junction"
)

const (
	// maxRecoveries is how many nodes are recovered at once.
	maxRecoveries = 32
	// retryInterval is the least pause before parked nodes are tried again. The
	// pause is retryFactor times as long as the last try took, if that is more.
	retryInterval = 2 * time.Second
	retryFactor   = 4
	// A try may have been long only because the process was frozen, so the pause is bounded. The first bound
	// lets a standby notice in time that its rival is dead. The second is for a loss, whose test may read all upstream.
	maxRetryInterval     = 4 * time.Second
	maxLossRetryInterval = 10 * time.Minute
)

// nextTry is when to try again what has taken from began until now.
func nextTry(began time.Time, longestPause time.Duration) time.Time {
	pause := max(retryInterval, retryFactor*time.Since(began))
	return time.Now().Add(min(pause, longestPause))
}

// attempt is the recovery of one node. It is filled in on the loop, and carried out beside it.
type attempt struct {
	node     *node
	flow     Flow
	standing standing
	// own is the node's checkpoint in this process.
	own      Checkpoint
	findings findings
	// retriesLoss is set if the loss is due to be put to the test.
	retriesLoss bool
	// needsRescue is set if other fleets are due to be asked, and rescues are what they hold.
	needsRescue bool
	rescues     []Checkpoint

	saved   Saved
	machine *Machine
	refusal error
}

// beginRecovery returns the job that recovers the nodes which wait for that.
func (r *Run) beginRecovery() job {
	began := time.Now()
	attempts := r.takeAttempts()
	// A large fleet's checkpoints are long, and most recoveries do without them.
	needsCheckpoints := r.fleet.IsSingle() || slices.ContainsFunc(attempts, func(a *attempt) bool {
		return a.findings.loss != nil || a.node.refusal != nil && !eventlog.IsBarred(a.node.refusal)
	})
	r.recoveryUnderWay = true
	return func(ctx context.Context) func() error {
		var (
			checkpoints Checkpoints
			err         error
		)
		if needsCheckpoints {
			checkpoints, err = r.fleet.ReadCheckpoints(ctx, r.log)
		}
		if err == nil {
			err = r.loader.readRescues(ctx, attempts)
		}
		if err == nil {
			err = r.loader.readAll(ctx, attempts, checkpoints)
		}
		if err == nil {
			err = r.loader.recoverAll(ctx, r.source, attempts)
		}
		return func() error {
			r.recoveryUnderWay = false
			if err == nil {
				r.takeOutcomes(attempts, began)
			}
			return err
		}
	}
}

func (r *Run) takeAttempts() []*attempt {
	var attempts []*attempt
	for _, n := range r.recovering {
		flow, _ := r.fleet.NodeFlow(n.stream.Node) // The node was made from it.
		retriesLoss := n.refusal != nil && time.Now().After(n.findings.lossRetryAt)
		meetsLoss := n.findings.loss != nil && !n.findings.loss.Beginning
		attempts = append(attempts, &attempt{
			node:        n,
			flow:        flow,
			standing:    n.standing,
			own:         n.saved,
			findings:    n.findings,
			retriesLoss: retriesLoss,
			needsRescue: meetsLoss && (n.refusal == nil || retriesLoss),
		})
	}
	r.recovering = nil
	return attempts
}

func (r *Run) takeOutcomes(attempts []*attempt, began time.Time) {
	// Other nodes' recoveries must not put off the parked nodes' next try.
	if slices.ContainsFunc(attempts, func(a *attempt) bool { return a.refusal != nil }) {
		r.retryAt = nextTry(began, maxRetryInterval)
	}
	for _, a := range attempts {
		n := a.node
		n.standing = a.standing
		r.pipe.standings[n.stream.Node] = a.standing
		if a.refusal != nil {
			r.park(n, a.refusal)
			r.noteFirstStart(n)
			continue
		}
		// A refusal that is only being put to the test may well be found again, and stays on show.
		testsLoss := a.findings.loss != nil && a.saved.Loss == nil
		testsOutputs := a.findings.unaccounted && a.machine.toRecompute > 0
		if !testsLoss && !testsOutputs && !a.findings.appendRefused {
			r.setRefusal(n, nil)
		}
		// The count that the node had from the template has given way to its outputs', so it matters no more what that one lacked.
		if a.own.AssumesEmpty && a.machine.last != nil {
			r.notice(Notice{Kind: NoticeHistory, Node: n.stream.Node})
		}
		n.findings = findings{}
		r.unsaved.isNew = r.unsaved.isNew || a.machine.isNew
		r.attach(n, a.machine)
		n.lookedAt = time.Now()
	}
}

// noteFirstStart gives a fleet's node that is parked before it has a count what a running one
// gets in its lane. Without it, a scavenge during the wait would pass for a missing beginning.
func (r *Run) noteFirstStart(n *node) {
	if !r.fleet.IsSingle() && n.saved.Cursor.Position == (eventlog.Position{}) {
		n.saved.Since = cmp.Or(n.saved.Since, r.source.Head())
	}
}

func (l loader) readRescues(ctx context.Context, attempts []*attempt) error {
	var stranded []Stranded
	for _, a := range attempts {
		if a.needsRescue {
			stranded = append(stranded, Stranded{Flow: a.flow, Loss: *a.findings.loss})
		}
	}
	rescues, err := l.starts.ReadRescues(ctx, l.log, l.fleet, stranded)
	for _, a := range attempts {
		a.rescues = rescues[a.flow.Routes.Node()]
	}
	return err
}

// readAll fills in what the store holds for each attempt.
func (l loader) readAll(ctx context.Context, attempts []*attempt, checkpoints Checkpoints) error {
	return eachAttempt(ctx, attempts, func(ctx context.Context, a *attempt) (err error) {
		a.saved, err = l.read(ctx, a.flow, slices.Concat(checkpoints[a.flow.Routes.Node()], a.rescues))
		a.saved.Loss = a.findings.loss
		a.saved.Unaccounted = a.findings.unaccounted
		if a.own.AssumesEmpty {
			a.saved.Begun = a.own.Floor
		}
		if !a.own.isBlank() {
			a.saved.Checkpoints = append(slices.Clip(a.saved.Checkpoints), a.own)
		}
		return err
	})
}

// recoverAll gives each attempt a machine or a refusal.
func (l loader) recoverAll(ctx context.Context, source *junction.Source, attempts []*attempt) error {
	upstream := newMovement(source)
	return eachAttempt(ctx, attempts, func(ctx context.Context, a *attempt) (err error) {
		a.machine, err = l.recoverAttempt(ctx, a, a.standing.claim)
		if rival, isReplaced := errors.AsType[*ReplacedError](err); isReplaced {
			isDead, watchErr := a.standing.watch(ctx, rival, upstream)
			switch {
			case watchErr != nil:
				return watchErr
			case !isDead && upstream.isBlind(ctx):
				return replacedAndBlind(rival)
			case !isDead:
				return err
			}
			source.Reclaim()
			a.machine, err = l.recoverAttempt(ctx, a, Claim{})
		}
		if err == nil {
			a.standing = standing{claim: a.machine.claim}
		}
		return err
	})
}

// recoverAttempt also puts a loss to the test, if that is due. An administrator
// may have brought the inputs back, by resetting the projection.
func (l loader) recoverAttempt(ctx context.Context, a *attempt, claim Claim) (*Machine, error) {
	machine, err := l.recover(ctx, a.flow, a.saved, claim)
	if errors.Is(err, junction.ErrLost) && a.retriesLoss {
		a.saved.Loss = nil
		return l.recover(ctx, a.flow, a.saved, claim)
	}
	return machine, err
}

// eachAttempt does a step of the attempts that are not refused yet. A refusal ends only its own.
func eachAttempt(ctx context.Context, attempts []*attempt, step func(context.Context, *attempt) error) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(maxRecoveries)
	for _, a := range attempts {
		if a.refusal != nil {
			continue
		}
		group.Go(func() error {
			err := step(ctx, a)
			if IsRefusal(err) {
				a.refusal = err
				return nil
			}
			return err
		})
	}
	return group.Wait()
}
