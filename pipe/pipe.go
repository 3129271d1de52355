package pipe

import (
	"context"
	"time"

	"github.com/detecting-tension/detecting-tension/eventlog"
	"github.com/detecting-tension/detecting-tension/junction"
	"github.com/detecting-tension/detecting-tension/output"
)

// Config is what a pipe needs.
type Config struct {
	Fleet Fleet
	Start StartAt
	// Retain is the $maxCount of the output and input streams, or 0 to leave them as they are.
	Retain uint64
	// Report is told what the pipe does, in order and one call at a time. It must not block.
	Report func(*Report)
}

// Pipe is a fleet over the life of a process, which makes one [Run] at a time.
type Pipe struct {
	config Config
	// standings is all that a run leaves to the next. The rest is read from the
	// store again, which may have been restored from a backup in between.
	standings map[string]standing
}

// New returns the pipe of a fleet.
func New(config Config) *Pipe {
	return &Pipe{config: config, standings: map[string]standing{}}
}

// Open makes a run on one connection, and finds where each node goes on.
func (p *Pipe) Open(ctx context.Context, log eventlog.Log, source *junction.Source) (*Run, error) {
	return p.open(ctx, log, source, p.config.Start)
}

// OpenToHold is [Pipe.Open] for a run that will only be held. It writes nothing, not even a start point.
func (p *Pipe) OpenToHold(ctx context.Context, log eventlog.Log, source *junction.Source) (*Run, error) {
	return p.open(ctx, log, source, StartAt{})
}

func (p *Pipe) open(ctx context.Context, log eventlog.Log, source *junction.Source, startAt StartAt) (*Run, error) {
	r := &Run{
		pipe:       p,
		fleet:      p.config.Fleet,
		startAt:    startAt,
		log:        log,
		source:     source,
		sink:       output.NewSink(log),
		loader:     loader{fleet: p.config.Fleet, log: log},
		nodes:      map[string]*node{},
		deliveries: make(chan delivery),
		finished:   make(chan func() error, maxLoad),
	}
	if err := r.load(ctx); err != nil {
		return nil, err
	}
	r.keepStandings()
	r.publish()
	return r, nil
}

// Hold measures the lag of a run that is not pumped, until that fails or the context ends.
func (r *Run) Hold(ctx context.Context) error {
	var oldest time.Time
	for {
		if cursor, found := r.hindmost(); found && oldest.IsZero() {
			var err error
			if oldest, _, err = r.source.Pending(ctx, cursor, false); err != nil {
				return err
			}
		}
		r.report.Lag = &Lag{Since: oldest}
		r.publish()
		if err := eventlog.Sleep(ctx, tickInterval); err != nil {
			return err
		}
	}
}

// hindmost is the cursor of the node that is furthest behind, among those that wait for a lane.
func (r *Run) hindmost() (cursor junction.Cursor, found bool) {
	if len(r.homeless) == 0 {
		return junction.Cursor{}, false
	}
	return hindmostCursor(r.homeless), true
}

// AwaitNodes returns once any node can go on. While all are refused, it tries them again and again.
func (r *Run) AwaitNodes(ctx context.Context) error {
	for len(r.homeless) == 0 && len(r.nodes) > 0 {
		if err := eventlog.Sleep(ctx, time.Until(r.retryAt)); err != nil {
			return err
		}
		r.retryParked()
		if err := r.beginRecovery()(ctx)(); err != nil {
			return err
		}
		r.publish()
	}
	return nil
}

// Install gets the junction going. It fails only if the run cannot do without it.
func (r *Run) Install(ctx context.Context) error {
	cursor, _ := r.hindmost()
	return r.source.Install(ctx, cursor.Position, r.fleet.junctionStart(r.loader.starts))
}

// Inspection is where a node would go on.
type Inspection struct {
	Tail output.Tail
	// From is the state that it would go on from, and Floor the position up to which it would owe no output.
	From    State
	Floor   eventlog.Position
	Notices []Notice
}

// Inspect recovers a node as a process would at its start, and writes nothing. A refusal is an error that [IsRefusal] knows.
func (f Fleet) Inspect(ctx context.Context, log eventlog.Log, node string, starts Starts, checkpoints Checkpoints) (Inspection, error) {
	flow, err := f.NodeFlow(node)
	if err != nil {
		return Inspection{}, err
	}
	l := loader{fleet: f, log: log, starts: starts}
	saved, err := l.read(ctx, flow, checkpoints[node])
	if err != nil {
		return Inspection{}, err
	}
	machine, err := l.recover(ctx, flow, saved, Claim{})
	if err != nil {
		return Inspection{}, err
	}
	return Inspection{Tail: saved.Tail, From: machine.fold.State(), Floor: machine.floor, Notices: machine.TakeNotices()}, nil
}
