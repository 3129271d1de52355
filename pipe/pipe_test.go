package pipe_test

import (
	"context"
	"fmt"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/uuid"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/detecting-tension/detecting-tension/eventlog"
	"github.com/detecting-tension/detecting-tension/input"
	"github.com/detecting-tension/detecting-tension/internal/teststore"
	"github.com/detecting-tension/detecting-tension/junction"
	"github.com/detecting-tension/detecting-tension/pipe"
	"github.com/detecting-tension/detecting-tension/statemachine"
)

func newFlow() pipe.Flow {
	routes, err := junction.NewTable("node_1", junction.DefaultRoutes([]string{junction.DefaultStagingStream}, []string{junction.DefaultConsensusStream}))
	if err != nil {
		panic(err)
	}
	return pipe.Flow{Routes: routes, Rule: statemachine.Pull, OutputStream: "outputs", OutputType: "Tensed"}
}

func ExampleFold() {
	fold := newFlow().Fold(statemachine.Counts{})
	for _, kind := range input.Kinds() {
		tensed, ok := fold.Apply(input.Input{Kind: kind})
		fmt.Println(kind, ok, tensed.Staged, tensed.Released)
	}
	// Output:
	// LocalProposalStaged false 0 0
	// LocalProposalAccepted false 0 0
	// ConsensusReached true 1 1
}

type deaf struct{}

func (deaf) Flushed(pipe.Batch) {}
func (deaf) Waiting(time.Time)  {}
func (deaf) Noticed(error)      {}

// checkpoint1 is of format 1, which every release must go on from.
const checkpoint1 = `{"format":1,"outputStream":"outputs","fingerprint":"10099cc45889449c-pull","nextOutput":0,"staged":5,"released":2,"pulled":true,` +
	`"position":{"commit":1,"prepare":1},"inputStream":"inputs","inputNext":9,"last":{"stream":"","revision":0,"commit":1,"prepare":1},"tensed":false,"unanswered":2}`

func resume(t *testing.T, checkpoint string) (*pipe.Run, error) {
	log, flow := teststore.Embedded(t).Log(t), newFlow()
	for _, stream := range []string{"earlier", flow.CheckpointStream()} {
		_, err := log.Append(t.Context(), stream, eventlog.Any, eventlog.Event{ID: uuid.New(), Type: "Checkpoint", Data: []byte(checkpoint)})
		require.NoError(t, err)
	}
	return pipe.New(flow, deaf{}).Resume(t.Context(), log)
}

func TestACheckpointOfFormat1(t *testing.T) {
	run, err := resume(t, checkpoint1)
	require.NoError(t, err)
	at := eventlog.Position{Commit: 1, Prepare: 1}
	assert.Equal(t, pipe.State{
		Counts: statemachine.Counts{Staged: 5, Released: 2, Pulled: true},
		Cursor: junction.Cursor{Position: at, InputStream: "inputs", InputNext: 9},
		Last:   eventlog.Locator{Position: at}, Unanswered: 2,
	}, run.State())
}

func FuzzCheckpoint(f *testing.F) {
	f.Add(checkpoint1)
	f.Add(`{"format":2}`)
	f.Fuzz(func(t *testing.T, checkpoint string) {
		if run, err := resume(t, checkpoint); err != nil {
			require.ErrorIs(t, err, pipe.ErrContradiction)
		} else if run.State() != (pipe.State{}) {
			require.True(t, run.State().Position.After(eventlog.Position{}), "counts without a position")
		}
	})
}

// pulls is a source of so many pulls, which counts those that were taken.
type pulls struct {
	n     uint64
	taken atomic.Uint64
}

func (p *pulls) Run(ctx context.Context, _ junction.Cursor, send func(junction.Step) error) error {
	for i := uint64(1); i <= p.n; i++ {
		origin := eventlog.Locator{Stream: "blocks", Revision: i, Position: eventlog.Position{Commit: i}}
		if err := send(junction.Step{Input: input.Input{Kind: input.ConsensusReached, Origin: origin}, Cursor: junction.Cursor{Position: origin.Position}, Level: i == 1}); err != nil {
			return err
		}
		p.taken.Store(i)
	}
	<-ctx.Done()
	return ctx.Err()
}

func (*pulls) Pending(context.Context, junction.Cursor) (time.Time, bool, error) {
	return time.Time{}, false, nil
}

// gated holds every append until it is opened, and counts them.
type gated struct {
	eventlog.Log
	open    chan struct{}
	appends atomic.Int32
}

func (g *gated) Append(ctx context.Context, stream string, expected eventlog.Expected, events ...eventlog.Event) (uint64, error) {
	<-g.open
	g.appends.Add(1)
	return g.Log.Append(ctx, stream, expected, events...)
}

func TestASlowSinkSlowsTheSourceAndAnIdleOneWritesNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		log, source := &gated{Log: teststore.Embedded(t).Log(t), open: make(chan struct{})}, &pulls{n: 20_000}
		run, err := pipe.New(newFlow(), deaf{}).Resume(t.Context(), log)
		require.NoError(t, err)
		ctx, stop := context.WithCancel(t.Context())
		stopped := make(chan error)
		go func() { stopped <- run.Pump(ctx, source) }()

		synctest.Wait()
		assert.Less(t, source.taken.Load(), uint64(10_000))

		close(log.open)
		time.Sleep(time.Minute)
		next, err := log.Next(ctx, "outputs")
		require.NoError(t, err)
		assert.Equal(t, source.n, next)
		appends := log.appends.Load()

		time.Sleep(time.Hour)
		stop()
		require.NoError(t, <-stopped)
		assert.Equal(t, appends, log.appends.Load())
	})
}
