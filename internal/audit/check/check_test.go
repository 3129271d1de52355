package check

import (
	"context"
	"fmt"
	"iter"
	"log/slog"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/detecting-tension/detecting-tension/eventlog"
	"github.com/detecting-tension/detecting-tension/eventlog/embedded"
	"github.com/detecting-tension/detecting-tension/input"
	"github.com/detecting-tension/detecting-tension/internal/flowtest"
	"github.com/detecting-tension/detecting-tension/internal/supervisor"
	"github.com/detecting-tension/detecting-tension/internal/teststore"
	"github.com/detecting-tension/detecting-tension/junction"
	"github.com/detecting-tension/detecting-tension/output"
	"github.com/detecting-tension/detecting-tension/pipe"
	"github.com/detecting-tension/detecting-tension/statemachine"
)

const waitLimit = time.Minute

// world is one node's streams, and the settings that are checked.
type world struct {
	*flowtest.World
	t      *testing.T
	store  teststore.Store
	config Config
}

func newWorld(t *testing.T, options ...embedded.Option) *world {
	store := teststore.GRPC(t, options...)
	w := &world{World: flowtest.New(t, store), t: t, store: store}
	w.config = Config{Dial: store.Dial, Fleet: pipe.Fleet{Flow: w.Flow(statemachine.Pull)}, Junction: junction.Direct, Recent: 1000, CountFor: waitLimit}
	return w
}

// expect runs the check, and returns its report.
func (w *world) expect(passes bool, patterns ...string) string {
	w.t.Helper()
	var report strings.Builder
	passed := Run(w.t.Context(), w.config, func(step Step) { fmt.Fprintln(&report, step) })
	assert.Equal(w.t, passes, passed, report.String())
	for _, pattern := range patterns {
		assert.Regexp(w.t, "(?m)"+pattern, report.String())
	}
	return report.String()
}

func (w *world) append(stream, eventType, body string) {
	_, err := w.Log.Append(w.t.Context(), stream, eventlog.Any, eventlog.Event{ID: uuid.New(), Type: eventType, JSON: true, Data: []byte(body)})
	require.NoError(w.t, err)
}

// serve runs the service with the same settings, until its status is as wanted.
func (w *world) serve(wanted func(supervisor.Status) bool) {
	w.t.Helper()
	service := supervisor.New(supervisor.Config{Dial: w.store.Dial, Fleet: w.config.Fleet, Start: w.config.Start, Junction: w.config.Junction, Logger: slog.New(slog.DiscardHandler)})
	var running sync.WaitGroup
	defer running.Wait()
	ctx, stop := context.WithCancel(w.t.Context())
	defer stop()
	running.Go(func() { service.Run(ctx) })
	require.Eventually(w.t, func() bool { return wanted(service.Status()) }, waitLimit, 5*time.Millisecond)
}

func isRunning(status supervisor.Status) bool { return status.State == supervisor.Running }

// account may not read $all. Only one in $ops may manage projections.
type account struct {
	eventlog.Log
	inOps bool
}

func (account) Recent(context.Context, int) iter.Seq2[eventlog.Record, error] {
	return func(yield func(eventlog.Record, error) bool) { yield(eventlog.Record{}, eventlog.ErrDenied) }
}

func (a account) CommandProjection(ctx context.Context, name string, command eventlog.Command) error {
	if !a.inOps {
		return eventlog.ErrDenied
	}
	return a.Log.CommandProjection(ctx, name, command)
}

func (w *world) useAccount(inOps bool) {
	w.config.Dial = func(ctx context.Context) (eventlog.Log, error) {
		log, err := w.store.Dial(ctx)
		return account{Log: log, inOps: inOps}, err
	}
}

func TestAccountsThatMayNotReadAll(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.useAccount(true)
	w.expect(false, `^FAIL +upstream .* may not read \$all`)
	w.config.Junction = junction.Projection
	w.expect(true, `^ok +projection .* will start`)

	w.useAccount(false)
	w.expect(false, `^FAIL +projection .* is not installed`)
	require.NoError(t, w.config.Fleet.Flow.Projection().Install(t.Context(), w.Log))
	w.expect(true, "depends on the projection alone")
	w.append(w.Staging, "V1.LocalProposalStaged", "{}")
	w.expect(false, `^FAIL +hint .*"V1.LocalProposalStaged"`)
}

func TestCheckWritesNothingAndNeedsProjectionsOnlyForTheProjection(t *testing.T) {
	t.Parallel()
	w := newWorld(t, embedded.WithoutProjections())
	w.Play("SRoP")
	before, err := eventlog.Head(t.Context(), w.Log)
	require.NoError(t, err)
	w.config.Start.Now = true
	w.expect(true, `^ok +start`)
	w.config.Junction = junction.Projection
	w.expect(false, "--run-projections=All")
	after, err := eventlog.Head(t.Context(), w.Log)
	require.NoError(t, err)
	assert.Equal(t, before, after)
}

func TestAnotherProgramsStreamIsTakenOver(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.Play("SRP")
	w.append(w.Output, "Tensed", `{"tag":"Tensed"}`)
	w.expect(true, `^note +output .* only another program's events`)
}

func TestAStuckCountFails(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.Play("SRP")
	w.serve(isRunning)
	w.append(w.Staging, "LocalProposalStaged", `{"localOffset":7}`)
	w.Play(strings.Repeat("P", statemachine.StuckCharges-1))
	w.expect(true, `^ok +count +2 staged, 1 released, 1 in transit`)
	w.Play("P")
	w.expect(false, `^FAIL +count +the count is stuck: .* keys are "7"`)

	w.config.Fleet.Flow.LostAfter = 100
	w.expect(true, `^note +count +the count is stuck: .* will write that off`)
	w.config.Fleet.Flow.LostAfter = 0
	require.NoError(t, junction.SetInTransit(t.Context(), w.Log, w.Node, input.Correction{}))
	w.expect(true, `^ok +count .* 0 in transit`)
}

func TestALongHistoryPointsToStartNow(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.Play(strings.Repeat("P", longHistory))
	w.expect(true, `^note +start .* use --start now`)
	w.config.CountFor = time.Nanosecond
	w.expect(true, `^note +count +upstream was not read to its end`, `^note +start .* use --start now`)
	w.config.Start = pipe.StartAt{Now: true, InTransit: new(uint64)}
	assert.NotContains(t, w.expect(true, `^ok +start`), "note")
}

func TestLostUpstreamFailsUntilItIsCorrected(t *testing.T) {
	w := newWorld(t)
	w.Play("SRP")
	w.serve(isRunning)
	w.Play("SRPSRPSRP")
	w.scavengeAllButLast(w.Staging)
	w.expect(false, `^FAIL +output .* were scavenged.* correct --in-transit`)
	require.NoError(t, junction.SetInTransit(t.Context(), w.Log, w.Node, input.Correction{}))
	w.expect(true, `^ok +count .* 0 in transit`)
}

func TestWhatTheInputStreamHasKeptIsNoLoss(t *testing.T) {
	w := newWorld(t)
	w.config.Junction = junction.Projection
	w.Play("SRP")
	w.serve(isRunning)
	projection := w.config.Fleet.Flow.Projection()
	require.NoError(t, projection.Install(t.Context(), w.Log))
	w.Play("SRPSRPSRP")
	require.Eventually(t, func() bool { return len(w.Records(projection.Target)) == 12 }, waitLimit, 5*time.Millisecond)
	w.scavengeAllButLast(w.Staging)
	w.expect(true, `^ok +count +4 staged, 4 released`)
	w.config.Junction = junction.Direct
	w.expect(false, `^FAIL +output .* were scavenged`)
}

func TestDeletedOutputsMustBeAccountedFor(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.Play("P")
	w.append(w.Output, "Tensed", "{}")
	w.append(w.Output, "Tensed", "{}")
	require.NoError(t, w.Log.Delete(t.Context(), w.Output))
	w.expect(false, `^FAIL +output .* deleted or have expired`)
}

func TestLeftoverJunctions(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	flow := w.config.Fleet.Flow
	require.NoError(t, flow.Projection().Install(t.Context(), w.Log))
	w.expect(true, `^note +leftover .* --junction direct does not read.*detecting-tension uninstall`)
	w.config.Junction = junction.Projection
	assert.NotContains(t, w.expect(true), "leftover")

	older := w.Flow(statemachine.Pull, junction.Route{Stream: "old", Type: "Old", Input: input.ConsensusReached}).Projection()
	require.NoError(t, older.Install(t.Context(), w.Log))
	flow.OutputStream = output.DefaultStream
	require.NoError(t, flow.Projection().Install(t.Context(), w.Log))
	w.expect(true, older.Name+".*install --retire", flow.Projection().Name+".*uninstall --output-stream")
}

// useFleet checks all nodes, whose streams are named staging-ID and out-ID.
func (w *world) useFleet() {
	table, err := junction.NewFleetTable(junction.DefaultRoutes([]string{"staging-{node}"}, []string{w.Consensus}))
	require.NoError(w.t, err)
	w.config.Fleet = pipe.Fleet{AllNodes: true, Flow: pipe.Flow{Routes: table, Rule: statemachine.Once, OutputStream: "out-{node}", OutputType: "Tensed"}}
}

func TestAFleetListsItsFailingNodesFirst(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.useFleet()
	w.append("staging-"+w.Node, "LocalProposalStaged", "{}")
	w.Play("RP")
	w.expect(true, `^ok +nodes +1 node can go on`)
	w.serve(isRunning)

	w.append("out-foreign", "Invoice", "{}")
	w.append("staging-foreign", "Opened", "{}")
	for i := range listedNodes + 1 {
		w.append(fmt.Sprintf("staging-stuck%02d", i), "LocalProposalStaged", "{}")
	}
	w.Play(strings.Repeat("P", statemachine.StuckCharges))
	report := []string{`^FAIL +output +node "foreign": .*"Invoice".*\nFAIL +count +node "stuck00"`, `and 2 more failures`, `^FAIL +nodes +12 of 13 nodes`}
	w.expect(false, report...)

	w.config.Fleet.AllNodes = false
	w.config.Fleet.Nodes = []string{w.Node, "misspelt"}
	w.expect(true, `^note +nodes +2 nodes can go on, but 1 of them staged nothing`)
}

func TestTheServiceGivesTheHintsUntilTheInputComes(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.useFleet()
	w.append("staging-a", "V1.LocalProposalStaged", "{}")
	hasHinted := false
	w.serve(func(status supervisor.Status) bool {
		hints := status.NoticeCounts[supervisor.NoticeRoutes]
		if hints > 0 && !hasHinted {
			hasHinted = true
			assert.Contains(t, status.Notices[0].Cause, `"V1.LocalProposalStaged"`)
			w.append("staging-a", "LocalProposalStaged", "{}")
		}
		return hasHinted && hints == 0
	})
}

func TestARouteThatWasNotTriedShowsNoNumber(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.config.Fleet.Flow = w.Flow(statemachine.Pull, junction.Route{Stream: "blocks-*", Type: "Sealed", Input: input.ConsensusReached})
	w.expect(true, `^ +0  Sealed in blocks-\*$`)
	w.useAccount(true)
	w.config.Junction = junction.Projection
	w.expect(true, `^ +-  Sealed in blocks-\* \(not tried`, `^ +0  LocalProposalStaged in `)
}

func TestEventsOfAnotherFlowAreNamed(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.append("Packer-east", "BoxPacked", "{}")
	w.append("Trucks", "TruckArrived", "{}")
	w.expect(true, `^note +hint .*"Packer-east", "Trucks" .*"BoxPacked", "TruckArrived"; .*other-flows.md`)
}
