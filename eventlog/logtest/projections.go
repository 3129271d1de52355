package logtest

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/detecting-tension/detecting-tension/eventlog"
)

// projection returns the case's projection, which is the zero value if it is not listed.
func (s *suite) projection() eventlog.Projection {
	s.t.Helper()
	projection, err := s.log.Projection(s.ctx, s.name)
	if !errors.Is(err, eventlog.ErrNoSuchProjection) {
		s.NoError(err)
	}
	return projection
}

// create makes a projection that runs a statement for each event e of the case's
// stream. The script has a global, seen, that starts at 0.
func (s *suite) create(statement string) {
	s.t.Helper()
	script := fmt.Sprintf(`var seen = 0; fromAll().when({$any: function (state, e) { if (e.streamId === %q) { %s; } }});`, s.name, statement)
	s.NoError(s.log.CreateProjection(s.ctx, s.name, script))
	s.t.Cleanup(func() {
		var cancel context.CancelFunc
		s.ctx, cancel = context.WithTimeout(context.WithoutCancel(s.ctx), caseTimeout)
		defer cancel()
		s.await("the projection's removal", func() bool {
			// Either is refused while the one before it is still taking effect.
			_ = s.log.CommandProjection(s.ctx, s.name, eventlog.Disable)
			return errors.Is(s.log.CommandProjection(s.ctx, s.name, eventlog.Remove), eventlog.ErrNoSuchProjection)
		})
	})
}

func (s *suite) command(command eventlog.Command, done func(eventlog.Projection) bool) {
	s.t.Helper()
	s.NoError(s.log.CommandProjection(s.ctx, s.name, command))
	s.await(string(command), func() bool { return done(s.projection()) })
}

func projectionLives(s *suite) {
	output := s.name + "-out"
	s.write(s.name, 1)
	s.create(fmt.Sprintf(`emit(%q, "Seen" + e.sequenceNumber, {})`, output))
	s.ErrorIs(s.log.CreateProjection(s.ctx, s.name, "fromAll()"), eventlog.ErrExists)
	emitted := pull(s, s.log.Subscribe(s.ctx, output, 0))
	s.Equal("Seen0", emitted().Type)
	s.await("running", func() bool { return s.projection().Running() })
	listed, err := s.log.Projections(s.ctx)
	s.NoError(err)
	s.True(slices.ContainsFunc(listed, func(p eventlog.Projection) bool { return p.Name == s.name && p.Running() }))
	seen := s.read(s.name)[0].Position
	s.await("its position", func() bool { return !seen.After(s.projection().Position) })

	s.command(eventlog.Disable, eventlog.Projection.Stopped)
	s.write(s.name, 1)
	s.Equal(uint64(1), s.next(output))
	s.command(eventlog.Enable, eventlog.Projection.Running)
	s.Equal("Seen1", emitted().Type)

	s.command(eventlog.Abort, eventlog.Projection.Stopped)
	s.command(eventlog.Enable, eventlog.Projection.Running)

	s.command(eventlog.Reset, eventlog.Projection.Running)
	s.Equal([]string{"Seen0", "Seen1"}, []string{emitted().Type, emitted().Type})

	s.command(eventlog.Disable, eventlog.Projection.Stopped)
	s.command(eventlog.Remove, func(p eventlog.Projection) bool { return p.Name == "" })
	s.Equal([]uint64{2, 3}, revisions(s.read(output)))
}

func projectionKeepsGlobals(s *suite) {
	output := s.name + "-out"
	s.create(fmt.Sprintf(`seen++; emit(%q, "Seen" + seen, {})`, output))
	emitted := pull(s, s.log.Subscribe(s.ctx, output, 0))
	for _, want := range []string{"Seen1", "Seen2", "Seen3"} {
		s.write(s.name, 1)
		s.Equal(want, emitted().Type)
	}
}

func projectionFaults(s *suite) {
	s.write(s.name, 1)
	s.create(`throw new Error("boom")`)
	s.await("the fault", func() bool { return s.projection().Faulted() })
	s.Contains(s.projection().Reason, "boom")
}

func projectionIsMissing(s *suite) {
	s.ErrorIs(errorOf(s.log.Projection(s.ctx, s.name)), eventlog.ErrNoSuchProjection)
	for _, command := range []eventlog.Command{eventlog.Enable, eventlog.Disable, eventlog.Abort, eventlog.Reset, eventlog.Remove} {
		s.ErrorIs(s.log.CommandProjection(s.ctx, s.name, command), eventlog.ErrNoSuchProjection, command)
	}
}
