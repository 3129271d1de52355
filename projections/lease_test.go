package projections_test

import (
	"context"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/detecting-tension/detecting-tension/eventlog"
	"github.com/detecting-tension/detecting-tension/internal/teststore"
	"github.com/detecting-tension/detecting-tension/projections"
)

const leasePrefix = "detecting_tension_lease-"

// asReplicas makes the same call several times at once.
func asReplicas(call func() error) error {
	var replicas errgroup.Group
	for range 3 {
		replicas.Go(call)
	}
	return replicas.Wait()
}

func (c *copier) successor() projections.Definition {
	return projections.Junction(c.source, "", []byte(`[ ]`))
}

// slowToStore is a server that takes a while to receive a command, and then to store the
// definition. Like a real one it shows the new state meanwhile, and commits writes in order.
type slowToStore struct {
	eventlog.Log
	delay time.Duration
	// storedAt is when the last definition is stored, in Unix nanoseconds.
	storedAt           atomic.Int64
	commands, overlaps atomic.Int32
}

func (s *slowToStore) untilStored() time.Duration { return time.Until(time.Unix(0, s.storedAt.Load())) }

func (s *slowToStore) CommandProjection(ctx context.Context, name string, command eventlog.Command) error {
	time.Sleep(time.Millisecond)
	s.commands.Add(1)
	if s.storedAt.Swap(time.Now().Add(s.delay).UnixNano()) > time.Now().UnixNano() {
		s.overlaps.Add(1)
	}
	if err := s.Log.CommandProjection(ctx, name, command); err != nil {
		return err
	}
	return eventlog.Sleep(ctx, s.untilStored())
}

func (s *slowToStore) Append(ctx context.Context, stream string, expected eventlog.Expected, events ...eventlog.Event) (uint64, error) {
	if err := eventlog.Sleep(ctx, s.untilStored()); err != nil {
		return 0, err
	}
	return s.Log.Append(ctx, stream, expected, events...)
}

func TestNoCommandReachesAServerThatIsStoringTheLast(t *testing.T) {
	// The second is longer than a stop is waited for, and the third than a lease lasts.
	for _, delay := range []time.Duration{300 * time.Millisecond, 1500 * time.Millisecond, 3 * time.Second} {
		synctest.Test(t, func(t *testing.T) {
			c := newCopier(t, teststore.Embedded(t))
			server := &slowToStore{Log: c.log, delay: delay}
			require.NoError(t, asReplicas(func() error { return c.successor().RetireOthers(c.ctx, server) }))
			require.NoError(t, asReplicas(func() error { return c.Install(c.ctx, server) }))
			assert.EqualValues(t, 2, server.commands.Load(), delay)

			running := c.await(projections.Finding.Running)
			require.NoError(t, c.Mend(c.ctx, server, running, true))
			require.NoError(t, asReplicas(func() error { return projections.Remove(c.ctx, server, c.Name) }))
			c.await(projections.Finding.Missing)
			assert.Zero(t, server.overlaps.Load(), delay)
		})
	}
}

func TestReplicasRebuildAJunctionOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newCopier(t, teststore.Embedded(t))
		server := &slowToStore{Log: c.log, delay: 10 * time.Millisecond}
		running := c.await(projections.Finding.Running)
		require.NoError(t, asReplicas(func() error { return c.Mend(c.ctx, server, running, true) }))
		assert.EqualValues(t, 3, server.commands.Load(), "disable, reset and enable")
		c.awaitCopy(1)
	})
}

func TestTheLeaseOfADeadProcessRunsOutAndGoesWithItsProjection(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newCopier(t, teststore.Embedded(t))
		c.append(leasePrefix+c.Name, "ProjectionLeased", "")
		c.uninstall()
		c.await(projections.Finding.Missing)
		_, found, err := eventlog.Last(c.ctx, c.log, leasePrefix+c.Name)
		require.NoError(t, err)
		assert.False(t, found)
	})
}

// freezes is a process that stands still after its first look at a projection.
type freezes struct {
	eventlog.Log
	meanwhile func()
}

func (f *freezes) Projection(ctx context.Context, name string) (eventlog.Projection, error) {
	projection, err := f.Log.Projection(ctx, name)
	f.meanwhile()
	f.meanwhile = func() {}
	return projection, err
}

func TestAProcessThatHasLostItsLeaseLooksAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newCopier(t, teststore.Embedded(t))
		require.NoError(t, c.successor().RetireOthers(c.ctx, c.log))
		frozen := &freezes{Log: mayNotCommand{c.log}, meanwhile: func() { require.NoError(t, c.Install(c.ctx, c.log)) }}
		require.NoError(t, c.Mend(c.ctx, frozen, c.await(projections.Finding.Stopped), false), "it gives no command")
	})
}

// mayNotLease is an account in $ops under an ACL that grants it no stream of a lease.
type mayNotLease struct{ eventlog.Log }

func (m mayNotLease) Append(ctx context.Context, stream string, expected eventlog.Expected, events ...eventlog.Event) (uint64, error) {
	if strings.HasPrefix(stream, leasePrefix) {
		return 0, eventlog.ErrDenied
	}
	return m.Log.Append(ctx, stream, expected, events...)
}

func (mayNotLease) Delete(context.Context, string) error { return eventlog.ErrDenied }

func TestAnAccountThatMayNotWriteTheLeaseStillManagesProjections(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newCopier(t, teststore.Embedded(t))
		ops := mayNotLease{c.log}
		retired, err := c.successor().Retire(c.ctx, ops)
		require.NoError(t, err)
		assert.Equal(t, []string{c.Name}, retired)
		require.NoError(t, c.Install(c.ctx, ops))
		c.append(c.source, "Pull", "")
		c.awaitCopy(1)
		require.NoError(t, projections.Remove(c.ctx, ops, c.Name))
	})
}

func TestReplicasRetireAndInstallAJunctionAgainAndAgain(t *testing.T) {
	teststore.Each(t, func(t *testing.T, store teststore.Store) {
		t.Parallel()
		c := newCopier(t, store)
		for round := range uint64(5) {
			require.NoError(t, asReplicas(func() error { return c.successor().RetireOthers(c.ctx, c.log) }))
			require.NoError(t, asReplicas(func() error { return c.Install(c.ctx, c.log) }))
			c.append(c.source, "Pull", "")
			c.awaitCopy(round + 1)
		}
		require.NoError(t, asReplicas(func() error { return projections.Remove(c.ctx, c.log, c.Name) }))
	})
}
