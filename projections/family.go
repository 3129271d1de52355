package projections

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/detecting-tension/detecting-tension/eventlog"
)

const (
	// probeDelay is how long a listing may take before the store is asked for an ordinary read too.
	probeDelay = 200 * time.Millisecond
	// describeAttempts is how often the server is asked for what it fails to describe.
	describeAttempts = 10
)

// errUnlisted is a server that answers about projections, but fails to list them.
// Some releases do so while anyone's projection has a syntax error.
var errUnlisted = errors.New("the server cannot list its projections")

// Family lists the installed versions of the projection, this one included if it is installed.
func (d Definition) Family(ctx context.Context, store Store) ([]eventlog.Projection, error) {
	listed, err := d.list(ctx, store)
	return d.familyAmong(listed), err
}

func (d Definition) familyAmong(listed []eventlog.Projection) []eventlog.Projection {
	return slices.DeleteFunc(listed, func(projection eventlog.Projection) bool {
		return projection.Name != d.Name && !d.IsVersion(projection.Name)
	})
}

// RetireOthers disables the other versions of the projection. A service calls it
// once it has taken over from them. An account that may not disable them can
// still use this one, so a denial is no error.
func (d Definition) RetireOthers(ctx context.Context, store Store) error {
	_, err := d.Retire(ctx, store)
	if errors.Is(err, eventlog.ErrDenied) {
		return nil
	}
	return err
}

// Retire disables the other versions that are not at rest, and returns their names.
// Unlike [Definition.RetireOthers] it fails for an account that may not.
func (d Definition) Retire(ctx context.Context, store Store) ([]string, error) {
	family, err := d.Family(ctx, store)
	if err != nil {
		return nil, err
	}
	var retired []string
	for _, projection := range family {
		if projection.Name == d.Name || atRest(projection) {
			continue
		}
		err := withLease(ctx, store, projection.Name, func(held *lease) error { return held.stop(ctx) })
		if err != nil {
			return retired, d.explain(err)
		}
		retired = append(retired, projection.Name)
	}
	return retired, nil
}

// Uninstall removes every projection of the family, and returns their names.
// What they emitted stays.
func (d Definition) Uninstall(ctx context.Context, store Store) ([]string, error) {
	family, err := d.Family(ctx, store)
	if err != nil {
		return nil, err
	}
	var removed []string
	for _, projection := range family {
		if err := Remove(ctx, store, projection.Name); err != nil {
			return removed, err
		}
		removed = append(removed, projection.Name)
	}
	return removed, nil
}

// Installed names all of the server's projections.
func (d Definition) Installed(ctx context.Context, store Store) ([]string, error) {
	listed, err := d.list(ctx, store)
	var names []string
	for _, projection := range listed {
		names = append(names, projection.Name)
	}
	return names, err
}

// Remove deletes one projection. What it emitted stays.
func Remove(ctx context.Context, store Store, name string) error {
	err := withLease(ctx, store, name, func(held *lease) error { return held.remove(ctx) })
	if err == nil {
		err = forgetLease(ctx, store, name)
	}
	return Definition{Name: name}.explain(err)
}

// list gives all of the server's projections, or an error with its remedy.
func (d Definition) list(ctx context.Context, store Store) ([]eventlog.Projection, error) {
	return untilDescribed(ctx, func() ([]eventlog.Projection, error) { return d.listOnce(ctx, store) })
}

// untilDescribed repeats a question about projections that the server fails to
// answer. Some releases fail so for a moment while a projection is being created.
func untilDescribed[T eventlog.Projection | []eventlog.Projection](ctx context.Context, ask func() (T, error)) (T, error) {
	for attempt := 1; ; attempt++ {
		answer, err := ask()
		settled := err == nil || isRefusal(err) || timedOut(err) || errors.Is(err, eventlog.ErrNoSuchProjection)
		if settled || attempt == describeAttempts {
			return answer, err
		}
		if eventlog.Sleep(ctx, pollInterval) != nil {
			return answer, err
		}
	}
}

// listOnce is one attempt of list.
//
// A listing goes unanswered when the projection subsystem is down, and also
// when the whole store hangs. The remedies differ, so a slow listing is joined
// by a read, which needs no projections.
func (d Definition) listOnce(ctx context.Context, store Store) ([]eventlog.Projection, error) {
	probing, stopProbing := context.WithCancel(ctx)
	defer stopProbing()
	probed := make(chan probeResult, 1)
	go func() { probed <- d.probe(probing, store) }()
	listed, err := store.Projections(ctx)
	stopProbing()
	reads := <-probed

	switch {
	case err == nil:
		return listed, nil
	case timedOut(err) && reads == readsAnswered:
		return nil, eventlog.Problemf(remedySubsystem, "the server does not answer about projections: %w", context.DeadlineExceeded)
	case timedOut(err) && reads == readsUnanswered:
		return nil, eventlog.Problemf("check that the server is up and not overloaded, and the network to it", "the store does not answer: %w", context.DeadlineExceeded)
	case timedOut(err), isRefusal(err), ctx.Err() != nil:
		return nil, d.explain(err)
	}
	return nil, fmt.Errorf("%w: %w", errUnlisted, err)
}

type probeResult int

const (
	readsUntried probeResult = iota
	readsAnswered
	readsUnanswered
)

func (d Definition) probe(ctx context.Context, store eventlog.Reader) probeResult {
	if eventlog.Sleep(ctx, probeDelay) != nil {
		return readsUntried
	}
	// No stream has the projection's name, so the answer is small. A refusal is an answer too.
	_, _, err := eventlog.Last(ctx, store, d.Name)
	if err == nil || errors.Is(err, eventlog.ErrDenied) {
		return readsAnswered
	}
	return readsUnanswered
}
