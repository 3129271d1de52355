package embedded

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"

	"go.etcd.io/bbolt"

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
	name       string
	definition definition
	// halt returns once the run has ended.
	halt func()

	mu      sync.Mutex
	status  string
	reason  string
	reached checkpoint
}

// report is a projection at one moment.
type report struct {
	listed     eventlog.Projection
	definition definition
	state      string
}

func (p *projection) report() report {
	p.mu.Lock()
	defer p.mu.Unlock()
	return report{
		listed:     eventlog.Projection{Name: p.name, Status: p.status, Reason: p.reason, Position: at(p.reached.Position)},
		definition: p.definition,
		state:      p.reached.State,
	}
}

func (s *Store) loadProjections() error {
	definitions := map[string]definition{}
	err := s.view(func(t *txn) error {
		return t.definitions.ForEach(func(name, value []byte) error {
			var d definition
			err := json.Unmarshal(value, &d)
			definitions[string(name)] = d
			return err
		})
	})
	if err != nil {
		return err
	}
	for name, d := range definitions {
		if err := s.launch(name, d); err != nil {
			return err
		}
	}
	return nil
}

// launch replaces the halted run of this name, if any.
func (s *Store) launch(name string, d definition) error {
	p := &projection{definition: d, name: name, status: "Stopped", halt: func() {}}
	s.projections[name] = p
	err := s.view(func(t *txn) error {
		value := t.checkpoints.Get([]byte(name))
		if value == nil {
			return nil
		}
		return json.Unmarshal(value, &p.reached)
	})
	if err != nil || !d.Enabled {
		return err
	}
	c := s.connect()
	var running sync.WaitGroup
	p.status = "Running"
	p.halt = func() {
		c.end()
		running.Wait()
	}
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

// manageOne is manage for a call on a projection that must exist.
func (c conn) manageOne(ctx context.Context, name string, call func(*projection) error) error {
	return c.manage(ctx, func(s *Store) error {
		p := s.projections[name]
		if p == nil {
			return fmt.Errorf("%q: %w", name, eventlog.ErrNoSuchProjection)
		}
		return call(p)
	})
}

// putDefinition stores a version of a projection, and logs it as a server does.
func (t *txn) putDefinition(name string, d definition) error {
	if _, err := putJSON(t, "$projections-"+name, "$ProjectionUpdated", d); err != nil {
		return err
	}
	if d.Deleted {
		return t.definitions.Delete([]byte(name))
	}
	return putValue(t.definitions, name, d)
}

func putValue[T definition | checkpoint](bucket *bbolt.Bucket, name string, value T) error {
	data, err := json.Marshal(value)
	if err != nil {
		return err
	}
	return bucket.Put([]byte(name), data)
}

// redefine stores a projection's next version, and runs that.
func (s *Store) redefine(old *projection, d definition) error {
	old.halt()
	d.Version++
	err := s.update(func(t *txn) error {
		if d.Deleted || d.Epoch != old.definition.Epoch {
			if err := t.checkpoints.Delete([]byte(old.name)); err != nil {
				return err
			}
		}
		return t.putDefinition(old.name, d)
	})
	if err != nil {
		return errors.Join(err, s.launch(old.name, old.definition))
	}
	if d.Deleted {
		delete(s.projections, old.name)
		return nil
	}
	return s.launch(old.name, d)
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
		d := definition{Query: script, Enabled: true, Emit: emit, Version: 1, Epoch: -1}
		err := s.update(func(t *txn) error {
			var err error
			d.ID, err = t.definitions.NextSequence()
			if err != nil {
				return err
			}
			return t.putDefinition(name, d)
		})
		if err != nil {
			return err
		}
		return s.launch(name, d)
	})
}

func (c conn) CommandProjection(ctx context.Context, name string, command eventlog.Command) error {
	return c.manageOne(ctx, name, func(p *projection) error {
		d := p.definition
		switch command {
		case eventlog.Enable:
			d.Enabled = true
		// A checkpoint is committed with what was emitted, so an abort has none to leave out.
		case eventlog.Disable, eventlog.Abort:
			d.Enabled = false
		case eventlog.Reset:
			d.Epoch = d.Version + 1
		case eventlog.Remove:
			if p.report().listed.Running() {
				return fmt.Errorf("%q: %w", name, errRunning)
			}
			d.Deleted = true
		default:
			return fmt.Errorf("%w: no command %q", errInvalid, command)
		}
		return c.store.redefine(p, d)
	})
}

func (c conn) report(ctx context.Context, name string) (report, error) {
	var found report
	err := c.manageOne(ctx, name, func(p *projection) error {
		found = p.report()
		return nil
	})
	return found, err
}

func (c conn) reports(ctx context.Context) ([]report, error) {
	var reports []report
	err := c.manage(ctx, func(s *Store) error {
		for _, name := range slices.Sorted(maps.Keys(s.projections)) {
			reports = append(reports, s.projections[name].report())
		}
		return nil
	})
	return reports, err
}

func (c conn) Projection(ctx context.Context, name string) (eventlog.Projection, error) {
	found, err := c.report(ctx, name)
	return found.listed, err
}

func (c conn) Projections(ctx context.Context) ([]eventlog.Projection, error) {
	reports, err := c.reports(ctx)
	var projections []eventlog.Projection
	for _, r := range reports {
		projections = append(projections, r.listed)
	}
	return projections, err
}
