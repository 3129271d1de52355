package projections

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/google/uuid"

	"github.com/detecting-tension/detecting-tension/eventlog"
)

// A projection's lease is a stream. It is held while its last event is of typeLeased.
const (
	leasePrefix  = "detecting_tension_lease-"
	leaseBody    = `{"format":1}`
	typeLeased   = "ProjectionLeased"
	typeReturned = "ProjectionReturned"

	// leaseTimeout is how long a lease may be seen without a renewal before it is taken
	// over. Each process measures that by itself, so no two clocks need agree.
	leaseTimeout = 2 * time.Second
	// longestStagger bounds the random pause that an account makes if it may not write the lease.
	longestStagger = 200 * time.Millisecond
)

var errLeaseLost = errors.New("another process has taken the lease over")

// lease is the sole right to give commands to one projection.
//
// For each command the server stores the projection's definition, with a version that must
// equal the revision at which it lands. Say two replicas disable the projection. The first
// command stops it, and the server begins to store version 1. The second comes before that
// is done, and the server stores version 1 again, at revision 2. No version fits from
// then on, so the next enable leaves the projection in Prepared. No command frees it,
// since each stores the definition first. Only a restart of all projections does.
type lease struct {
	store      Store
	projection string

	// next is the revision of the lease's next event.
	next uint64
	// waited says that another process held the lease when this one asked for it.
	waited bool
	// barred is an account that may not use the lease's stream, and goes on without.
	barred bool
}

// withLease does some work under a projection's lease. The work must begin with a look
// at the projection, since it is done again if the lease is lost in the middle.
func withLease(ctx context.Context, store Store, projection string, work func(*lease) error) error {
	for {
		held := &lease{store: store, projection: projection}
		if err := held.take(ctx); err != nil {
			return fmt.Errorf("taking the lease of projection %q: %w", projection, err)
		}
		err := work(held)
		if errors.Is(err, errLeaseLost) {
			continue
		}
		_ = held.append(ctx, typeReturned) // A lease that is not returned runs out.
		return err
	}
}

func (l *lease) take(ctx context.Context) error {
	for {
		err := l.awaitVacancy(ctx)
		if err == nil {
			err = l.renew(ctx)
		}
		// An account in $ops may manage projections, whatever the streams' ACL.
		// After the pause it most likely sees that another replica is at work.
		if eventlog.IsBarred(err) {
			l.barred = true
			return eventlog.Sleep(ctx, rand.N(longestStagger))
		}
		if !errors.Is(err, errLeaseLost) {
			return err
		}
		l.waited = true
	}
}

// awaitVacancy returns once the lease has been returned, or has run out.
func (l *lease) awaitVacancy(ctx context.Context) error {
	stream := leasePrefix + l.projection
	renewedAt := time.Now()
	for {
		next, err := l.store.Next(ctx, stream)
		if err != nil {
			return err
		}
		if next != l.next {
			l.next = next
			renewedAt = time.Now()
		}
		last, _, err := eventlog.Last(ctx, l.store, stream)
		if err != nil || last.Type != typeLeased || time.Since(renewedAt) >= leaseTimeout {
			return err
		}
		l.waited = true
		if err := eventlog.Sleep(ctx, pollInterval); err != nil {
			return err
		}
	}
}

// renew extends the lease, or fails with errLeaseLost.
//
// It also waits out a command that was given up on. The server calls a projection
// stopped while it is still storing the definition. It commits writes in order, so
// that one is done when a renewal that followed the look is.
func (l *lease) renew(ctx context.Context) error {
	err := l.append(ctx, typeLeased)
	if errors.Is(err, eventlog.ErrConflict) {
		return errLeaseLost
	}
	return err
}

func (l *lease) append(ctx context.Context, eventType string) error {
	if l.barred {
		return nil
	}
	event := eventlog.Event{ID: uuid.New(), Type: eventType, JSON: true, Data: []byte(leaseBody)}
	revision, err := l.store.Append(ctx, leasePrefix+l.projection, eventlog.ExpectNext(l.next), event)
	if err != nil {
		return err
	}
	l.next = revision + 1
	if revision == 0 {
		// Only the last event matters. This fails if the stream has metadata, or the account may give it none.
		_ = eventlog.SetRetention(ctx, l.store, leasePrefix+l.projection, eventlog.NoStream, eventlog.Retention{MaxCount: 1})
	}
	return nil
}

// forgetLease deletes the lease of a projection that has been removed.
func forgetLease(ctx context.Context, store eventlog.Deleter, projection string) error {
	err := store.Delete(ctx, leasePrefix+projection)
	if err != nil && !eventlog.IsBarred(err) {
		return fmt.Errorf("deleting the lease of projection %q: %w", projection, err)
	}
	return nil
}
