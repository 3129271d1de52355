package junction

import (
	"context"
	"errors"
	"time"

	"github.com/detecting-tension/detecting-tension/eventlog"
	"github.com/detecting-tension/detecting-tension/projections"
)

// How long a start waits for the projection, with upstream to fall back on and without.
const (
	briefInstallTimeout = time.Second
	fullInstallTimeout  = 10 * time.Second
)

// longBacklog is the length of log, in bytes, that is read before the projection
// is started: the two would share the server, and the outputs take three times as long.
const longBacklog = 4 << 20

// Install gets the projection going, if the mode has one, for a Run from the given
// position. If after is not zero, a new projection emits nothing up to that event.
// Install fails only if the source cannot do without the projection. Otherwise
// [Source.Keep] goes on trying.
func (s *Source) Install(ctx context.Context, from eventlog.Position, after eventlog.Locator) error {
	if after != (eventlog.Locator{}) {
		s.projection = s.projection.After(after.Stream, after.Revision)
	}
	if s.junction.mode == Direct {
		return nil
	}
	if !s.readsAll {
		return s.installOrFail(ctx)
	}
	isBehind := s.head.Commit > from.Commit+longBacklog
	startsNow := after != (eventlog.Locator{}) && from == after.Position
	if !isBehind && !startsNow {
		s.tryInstall(ctx, briefInstallTimeout)
	}
	return nil
}

func (s *Source) tryInstall(ctx context.Context, timeout time.Duration) {
	if s.junction.installed.Load() {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	s.junction.installed.Store(s.projection.Install(ctx, s.log) == nil)
}

func (s *Source) installOrFail(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, fullInstallTimeout)
	defer cancel()
	finding, err := s.projection.Inspect(ctx, s.log)
	switch {
	case errors.Is(err, context.DeadlineExceeded):
		return nil // The input stream may be filling all the same.
	case err == nil && finding.Superseded() && s.junction.installed.Load():
		return finding.Trouble()
	case err != nil || !finding.Running():
		if err := s.installUnlessDenied(ctx, finding); err != nil {
			return err
		}
	}
	s.junction.installed.Store(true)
	return nil
}

// denial is an attempt to install that the account had no right to.
type denial struct {
	err error
	at  time.Time
	// status is what the projection was found in.
	status string
}

// installUnlessDenied repeats a denied attempt only once a minute, or when the projection has changed.
// Each attempt writes to the projection's lease, and a process that waits for an administrator connects every two seconds.
func (s *Source) installUnlessDenied(ctx context.Context, finding projections.Finding) error {
	last := s.junction.lastDenial.Load()
	if last != nil && last.status == finding.Status && time.Since(last.at) < lastRepairDelay {
		return last.err
	}
	err := s.projection.Install(ctx, s.log)
	if errors.Is(err, eventlog.ErrDenied) {
		s.junction.lastDenial.Store(&denial{err: err, at: time.Now(), status: finding.Status})
	}
	return err
}

// Reclaim is for a process that takes an output stream back from a version
// which has died: its projection takes the place of that version's again.
func (s *Source) Reclaim() {
	s.junction.installed.Store(false)
	s.junction.retired.Store(false)
}
