package pipe

import (
	"cmp"
	"context"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/detecting-tension/detecting-tension/eventlog"
	"github.com/detecting-tension/detecting-tension/junction"
)

// rivalTimeout is how long a rival may leave an input unanswered before it is
// taken for dead. A live one writes a checkpoint within checkpointInterval.
const rivalTimeout = 2 * checkpointInterval

// standing is where a process stands with the other versions that write a node's stream.
type standing struct {
	claim Claim
	// activity is the last that was seen of the rival, and idleSince when
	// upstream was first found to have moved on without any more of it.
	activity  Activity
	idleSince time.Time
}

// watch takes note of a rival, and reports whether it has left an input unanswered for rivalTimeout.
func (s *standing) watch(ctx context.Context, rival *ReplacedError, upstream *movement) (isDead bool, err error) {
	s.note(rival.Activity)
	if !s.idleSince.IsZero() {
		return time.Since(s.idleSince) >= rivalTimeout, nil
	}
	// Under other routes, an input of this version's may be none of the rival's, which
	// would then rightly stay silent. A pull is what both are surest to read.
	onlyPulls := !rival.Rival.SameRoutes(rival.Stream.Fingerprint)
	moved, err := upstream.hasMoved(ctx, question{after: rival.Reached, onlyPulls: onlyPulls})
	if moved {
		s.idleSince = time.Now()
	}
	return false, err
}

// note takes what was seen of the rival. A fleet's checkpoints are read only back to its own
// last snapshot, so the rival's may drop out of sight. That is no sign of life.
func (s *standing) note(seen Activity) {
	seen.checkpoint = cmp.Or(seen.checkpoint, s.activity.checkpoint)
	if seen != s.activity {
		s.activity = seen
		s.idleSince = time.Time{}
	}
}

// movement asks whether upstream holds an input after a position, once for each question.
type movement struct {
	source *junction.Source
	// turn lets one caller ask at a time. Unlike a mutex, it is not waited for once the context has ended.
	turn    *semaphore.Weighted
	answers map[question]bool
	// blind is nil until the source has been asked.
	blind *bool
}

type question struct {
	after     eventlog.Position
	onlyPulls bool
}

func newMovement(source *junction.Source) *movement {
	return &movement{source: source, turn: semaphore.NewWeighted(1), answers: map[question]bool{}}
}

func (m *movement) hasMoved(ctx context.Context, asked question) (bool, error) {
	if err := m.turn.Acquire(ctx, 1); err != nil {
		return false, err
	}
	defer m.turn.Release(1)
	if moved, isAnswered := m.answers[asked]; isAnswered {
		return moved, nil
	}
	_, moved, err := m.source.Pending(ctx, junction.Cursor{Position: asked.after}, asked.onlyPulls)
	m.answers[asked] = moved
	return moved, err
}

// isBlind reports whether no movement could be seen.
func (m *movement) isBlind(ctx context.Context) bool {
	if m.turn.Acquire(ctx, 1) != nil {
		return false
	}
	defer m.turn.Release(1)
	if m.blind == nil {
		m.blind = new(m.source.IsBlind(ctx))
	}
	return *m.blind
}
