package audit

import (
	"context"
	"errors"
	"slices"
	"sync"

	"github.com/detecting-tension/detecting-tension/eventlog"
	"github.com/detecting-tension/detecting-tension/junction"
)

// remembered bounds the streams that a scan keeps in mind, as there may be one for every block.
const remembered = 1 << 14

// horizon is the position before which all scavenged upstream events lay. A
// scavenge leaves each stream its last event or its tombstone, so every loss
// shows as a record whose revision does not follow the one before.
type horizon struct {
	log    Store
	routes *junction.Table

	mu    sync.Mutex
	known eventlog.Position
}

// after reports whether an event after the position may have been scavenged. It
// says no only after a fresh scan, since a scavenge may be under way.
func (h *horizon) after(ctx context.Context, position eventlog.Position) (scavenged bool, err error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if !h.known.After(position) {
		err = h.scan(ctx)
	}
	return h.known.After(position), err
}

func (h *horizon) scan(ctx context.Context) error {
	head, err := newest(ctx, h.log)
	if err != nil {
		return err
	}
	var (
		// The next revisions of the streams met lately, and of those before them.
		lately, earlier = map[string]uint64{}, map[string]uint64{}
		gaps            []eventlog.Locator
	)
	for record, err := range eventlog.ReadAll(ctx, h.log, eventlog.Position{}, head.Position, h.routes.Prefixes()) {
		if err != nil {
			return err
		} else if !h.routes.Reads(record.Stream) {
			continue
		}
		next := max(lately[record.Stream], earlier[record.Stream])
		if record.Revision > next && (record.Type != "$streamDeleted" || next == 0) {
			gaps = append(gaps[max(0, len(gaps)-remembered):], record.Locator())
		}
		if lately[record.Stream] = record.Revision + 1; len(lately) == remembered {
			lately, earlier = map[string]uint64{}, lately
		}
	}
	// A stream that was only forgotten still has the event before.
	for _, gap := range slices.Backward(gaps) {
		_, found, err := eventlog.First(h.log.Read(ctx, gap.Stream, eventlog.Range{From: gap.Revision - 1, Backwards: true, Limit: 1}))
		if err != nil && !errors.Is(err, eventlog.ErrTombstoned) {
			return err
		} else if !found {
			h.known = gap.Position
			break
		}
	}
	return nil
}
