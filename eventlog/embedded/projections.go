package embedded

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/detecting-tension/detecting-tension/eventlog"
)

var errRunning = errors.New("a running projection must be disabled before it is removed")

// definition is what commands change. It is also the body of the events in $projections-NAME.
type definition struct {
	// ID tells a projection from an earlier one of the same name.
	ID      uint64 `json:"id"`
	Query   string `json:"query"`
	Enabled bool   `json:"enabled"`
	Emit    bool   `json:"emitEnabled"`
	Deleted bool   `json:"deleted,omitempty"`
	// Version counts commands, and Epoch is the version of the last reset.
	Version int64 `json:"version"`
	Epoch   int64 `json:"epoch"`
}

// checkpoint is committed together with what was emitted up to it.
type checkpoint struct {
	Position uint64 `json:"position"`
	// State is JSON, or empty before the first event.
	State string `json:"state"`
}

// projection is one run of a definition. A command replaces it with another.
type projection struct {
	definition
	name string
	// halt returns once the run has ended.
	halt func()

	mu             sync.Mutex
	status, reason string
	reached        checkpoint
}

// report is a projection at one moment.
type report struct {
	eventlog.Projection
	definition
	state string
}

func (p *projection) report() report {
	p.mu.Lock()
	defer p.mu.Unlock()
	listed := eventlog.Projection{Name: p.name, Status: p.status, Reason: p.reason, Position: at(p.reached.Position)}
	return report{listed, p.definition, p.reached.State}
}

func (s *Store) loadProjections() error {
	definitions := map[string]definition{}
	err := s.view(func(t *txn) error {
		return t.Bucket([]byte(projectionBucket)).ForEach(func(name, value []byte) error {
			var d definition
			err := json.Unmarshal(value, &d)
			definitions[string(name)] = d
			return err
		})
	})
	for name, d := range definitions {
		if err == nil {
			err = s.launch(name, d)
		}
	}
	return err
}

// launch replaces the halted run of this name, if any.
func (s *Store) launch(name string, d definition) error {
	p := &projection{definition: d, name: name, status: "Stopped", halt: func() {}}
	s.projections[name] = p
	err := s.view(func(t *txn) error {
		if value := t.Bucket([]byte(checkpointBucket)).Get([]byte(name)); value != nil {
			return json.Unmarshal(value, &p.reached)
		}
		return nil
	})
	if err != nil || !d.Enabled {
		return err
	}
	c := s.connect()
	var running sync.WaitGroup
	p.status, p.halt = "Running", func() { c.end(); running.Wait() }
	running.Go(func() { p.run(c) })
	return nil
}

// manage runs a projection call while no other does.
func (c conn) manage(ctx context.Context, call func(*Store) error) error {
	c.store.manageMu.Lock()
	defer c.store.manageMu.Unlock()
	if err := c.alive(ctx); err != nil {
		return err
	}
	if c.store.noProjections {
		return eventlog.ErrNoProjections
	}
	return call(c.store)
}

// redefine stores a projection's next version, and runs that.
func (s *Store) redefine(name string, d definition) error {
	old := s.projections[name]
	if old != nil {
		old.halt()
	}
	d.Version++
	err := s.update(func(t *txn) (err error) {
		definitions, key := t.Bucket([]byte(projectionBucket)), []byte(name)
		if old == nil {
			d.ID, err = definitions.NextSequence()
		} else if d.Deleted || d.Epoch != old.Epoch {
			err = t.Bucket([]byte(checkpointBucket)).Delete(key)
		}
		if err == nil {
			_, err = putJSON(t, "$projections-"+name, "$ProjectionUpdated", d)
		}
		if d.Deleted {
			return errors.Join(err, definitions.Delete(key))
		}
		return errors.Join(err, putValue(t, projectionBucket, name, d))
	})
	switch {
	case err != nil && old != nil:
		return errors.Join(err, s.launch(name, old.definition))
	case err != nil || d.Deleted:
		delete(s.projections, name)
		return err
	}
	return s.launch(name, d)
}

func putValue[T definition | checkpoint](t *txn, bucket, name string, value T) error {
	data, err := json.Marshal(value)
	if err != nil {
		return err
	}
	return t.Bucket([]byte(bucket)).Put([]byte(name), data)
}

func (c conn) CreateProjection(ctx context.Context, name, script string) error {
	return c.create(ctx, name, script, true)
}

func (c conn) create(ctx context.Context, name, script string, emit bool) error {
	return c.manage(ctx, func(s *Store) error {
		if name == "" || len(name) > maxName {
			return fmt.Errorf("%w: a projection needs a name of 1 to %d bytes", errInvalid, maxName)
		}
		if s.projections[name] != nil {
			return fmt.Errorf("%q: %w", name, eventlog.ErrExists)
		}
		return s.redefine(name, definition{Query: script, Enabled: true, Emit: emit, Epoch: -1})
	})
}

// change edits a copy of the projection's definition, and applies that.
func (c conn) change(ctx context.Context, name string, edit func(*report) error) error {
	return c.manage(ctx, func(s *Store) error {
		if s.projections[name] == nil {
			return fmt.Errorf("%q: %w", name, eventlog.ErrNoSuchProjection)
		}
		r := s.projections[name].report()
		if err := edit(&r); err != nil {
			return fmt.Errorf("%q: %w", name, err)
		}
		return s.redefine(name, r.definition)
	})
}

func (c conn) CommandProjection(ctx context.Context, name string, command eventlog.Command) error {
	return c.change(ctx, name, func(r *report) error {
		switch command {
		case eventlog.Enable, eventlog.Disable, eventlog.Abort:
			r.Enabled = command == eventlog.Enable
		case eventlog.Reset:
			r.Epoch = r.Version + 1
		case eventlog.Remove:
			if r.Deleted = true; r.Running() {
				return errRunning
			}
		default:
			return fmt.Errorf("%w: no command %q", errInvalid, command)
		}
		return nil
	})
}

func (c conn) reports(ctx context.Context) (reports []report, err error) {
	err = c.manage(ctx, func(s *Store) error {
		for _, name := range slices.Sorted(maps.Keys(s.projections)) {
			reports = append(reports, s.projections[name].report())
		}
		return nil
	})
	return reports, err
}

func (c conn) Projections(ctx context.Context) ([]eventlog.Projection, error) {
	reports, err := c.reports(ctx)
	var projections []eventlog.Projection
	for _, r := range reports {
		projections = append(projections, r.Projection)
	}
	return projections, err
}

func (c conn) Projection(ctx context.Context, name string) (eventlog.Projection, error) {
	var found eventlog.Projection
	err := c.manage(ctx, func(s *Store) error {
		if s.projections[name] == nil {
			return fmt.Errorf("%q: %w", name, eventlog.ErrNoSuchProjection)
		}
		found = s.projections[name].report().Projection
		return nil
	})
	return found, err
}
