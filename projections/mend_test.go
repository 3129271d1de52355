package projections_test

import (
	"context"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/uuid"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/detecting-tension/detecting-tension/eventlog"
	"github.com/detecting-tension/detecting-tension/internal/teststore"
	"github.com/detecting-tension/detecting-tension/projections"
)

// copier is a junction whose script emits one event for each of its source's.
type copier struct {
	projections.Definition
	t      *testing.T
	ctx    context.Context //nolint:containedctx // It lives as long as the test.
	log    eventlog.Log
	source string
}

// newCopier installs a copier, and waits until it has emitted one event. It throws the type of any event but "Pull".
func newCopier(t *testing.T, store teststore.Store) *copier {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	t.Cleanup(cancel)
	node := teststore.Name(t)
	c := &copier{Definition: projections.Junction(node, "", []byte(`[]`)), t: t, ctx: ctx, log: store.Log(t), source: node}
	c.Script = `fromAll().when({$any: function (state, event) {
		if (event.streamId !== "` + c.source + `") return;
		if (event.eventType !== "Pull") throw new Error(event.eventType);
		emit("` + c.Target + `", "Copy", {});
	}});`
	require.NoError(t, c.Install(ctx, c.log))
	c.append(c.source, "Pull", "")
	c.awaitCopy(0)
	return c
}

func (c *copier) append(stream, eventType, metadata string) {
	event := eventlog.Event{ID: uuid.New(), Type: eventType, JSON: true, Data: []byte("{}"), Metadata: []byte(metadata)}
	_, err := c.log.Append(c.ctx, stream, eventlog.Any, event)
	require.NoError(c.t, err)
}

func (c *copier) awaitCopy(revision uint64) {
	c.t.Helper()
	record, _, err := eventlog.First(c.log.Subscribe(c.ctx, c.Target, revision))
	require.NoError(c.t, err)
	require.Equal(c.t, "Copy", record.Type)
}

func (c *copier) await(state func(projections.Finding) bool) projections.Finding {
	c.t.Helper()
	for {
		finding, err := c.Inspect(c.ctx, c.log)
		require.NoError(c.t, err)
		if state(finding) {
			return finding
		}
		time.Sleep(10 * time.Millisecond)
	}
}

func (c *copier) uninstall() {
	_, err := c.Uninstall(c.ctx, c.log)
	require.NoError(c.t, err)
}

// jam leaves a real server's projection running, unable to emit and unable to stop. The embedded store's faults.
func (c *copier) jam() {
	require.NoError(c.t, c.log.CommandProjection(c.ctx, c.Name, eventlog.Disable))
	c.await(projections.Finding.Stopped)
	c.append(c.Target, "ByHand", `"x"`)
	require.NoError(c.t, c.log.CommandProjection(c.ctx, c.Name, eventlog.Enable))
	c.append(c.source, "Pull", "")
	time.Sleep(100 * time.Millisecond) // Nothing shows when the write has got stuck.
}

func TestInstallMendsAJunctionJammedByAnotherWriter(t *testing.T) {
	teststore.Each(t, func(t *testing.T, store teststore.Store) {
		t.Parallel()
		c := newCopier(t, store)
		defer c.uninstall()
		c.jam()
		require.NoError(t, c.Install(c.ctx, c.log))
		c.awaitCopy(2)
		c.awaitCopy(3)
	})
}

func TestAJammedJunctionCanBeUninstalled(t *testing.T) {
	teststore.Each(t, func(t *testing.T, store teststore.Store) {
		c := newCopier(t, store)
		c.jam()
		c.uninstall()
		c.await(projections.Finding.Missing)
	})
}

// hangsInStopping is a server whose projection stays in Stopping until it is aborted.
type hangsInStopping struct {
	eventlog.Log
	aborted atomic.Bool
}

func (h *hangsInStopping) Projection(ctx context.Context, name string) (eventlog.Projection, error) {
	if h.aborted.Load() {
		return h.Log.Projection(ctx, name)
	}
	return eventlog.Projection{Name: name, Status: "Stopping"}, nil
}

func (h *hangsInStopping) CommandProjection(ctx context.Context, name string, command eventlog.Command) error {
	if command == eventlog.Abort {
		h.aborted.Store(true)
	}
	if h.aborted.Load() {
		return h.Log.CommandProjection(ctx, name, command)
	}
	<-ctx.Done()
	return ctx.Err()
}

func TestMendEndsALastingStopping(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newCopier(t, teststore.Embedded(t))
		require.NoError(t, c.log.CommandProjection(c.ctx, c.Name, eventlog.Disable))
		stopping := projections.Finding{Projection: eventlog.Projection{Name: c.Name, Status: "Stopping"}}
		require.NoError(t, c.Mend(c.ctx, &hangsInStopping{Log: c.log}, stopping, false))
		c.append(c.source, "Pull", "")
		c.awaitCopy(1)
	})
}

func TestAFaultOfTheScriptNeverCostsTheInputStream(t *testing.T) {
	for _, message := range []string{"Projection script took too long to execute", "out of range"} {
		teststore.Each(t, func(t *testing.T, store teststore.Store) {
			t.Parallel()
			c := newCopier(t, store)
			defer c.uninstall()
			c.append(c.source, message, "")
			require.NoError(t, c.Mend(c.ctx, c.log, c.await(projections.Finding.Faulted), true))
			c.await(projections.Finding.Faulted)
			err := c.Install(c.ctx, c.log)
			require.ErrorContains(t, err, message)
			require.ErrorContains(t, err, "it faults again when it is restarted")

			last, found, err := eventlog.Last(c.ctx, c.log, c.Target)
			require.NoError(t, err)
			assert.True(t, found)
			assert.Zero(t, last.Revision)
		})
	}
}

type mayNotCommand struct{ eventlog.Log }

func (mayNotCommand) CommandProjection(context.Context, string, eventlog.Command) error {
	return eventlog.ErrDenied
}

func TestAPlainAccountRetiresNothing(t *testing.T) {
	c := newCopier(t, teststore.Embedded(t))
	newer := c.successor()
	require.NoError(t, newer.RetireOthers(c.ctx, mayNotCommand{c.log}))
	_, err := newer.Retire(c.ctx, mayNotCommand{c.log})
	require.ErrorContains(t, err, "an account in $admins")
}

func TestMendLeavesAloneWhatAnotherProcessHasStarted(t *testing.T) {
	c := newCopier(t, teststore.Embedded(t))
	stopped := projections.Finding{Projection: eventlog.Projection{Name: c.Name, Status: "Stopped"}}
	require.NoError(t, c.Mend(c.ctx, mayNotCommand{c.log}, stopped, false), "it gives no command")
}
