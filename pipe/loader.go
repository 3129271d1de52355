package pipe

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/detecting-tension/detecting-tension/eventlog"
	"github.com/detecting-tension/detecting-tension/junction"
)

// loader does the reading that [Recover] needs. It is safe for concurrent use.
type loader struct {
	fleet  Fleet
	log    eventlog.Log
	starts Starts
}

// read gathers what the store holds of a node. known are its checkpoints in the fleet's stream.
func (l loader) read(ctx context.Context, flow Flow, known []Checkpoint) (Saved, error) {
	saved := Saved{Checkpoints: known, Start: l.starts.Of(flow)}
	if !l.fleet.IsSingle() {
		// The node may have had a process of its own.
		own, err := flow.readCheckpoints(ctx, l.log)
		if err != nil {
			return Saved{}, err
		}
		saved.Checkpoints = slices.Concat(known, own)
	}
	var err error
	saved.Tail, err = flow.Output().ReadTail(ctx, l.log)
	if err == nil && saved.situation() == outputsGone {
		return l.accountForDeletion(ctx, flow, saved)
	}
	if err != nil || saved.situation() != takeover {
		return saved, err
	}

	// A replica may have stored its first checkpoint, and the strays have come, since the
	// checkpoints were read. A takeover would then give up the outputs that it owes.
	saved.Checkpoints, err = flow.readCheckpoints(ctx, l.log)
	if err == nil && len(saved.Checkpoints) > 0 {
		saved.Tail, err = flow.Output().ReadTail(ctx, l.log)
	}
	return saved, err
}

// accountForDeletion finds out whether the output stream was deleted before the start point,
// as by a purge. A start point for all nodes cannot itself say that of each.
func (l loader) accountForDeletion(ctx context.Context, flow Flow, saved Saved) (Saved, error) {
	if saved.Start == (Start{}) || saved.Tail.Strays > 0 {
		return saved, nil
	}
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	record, _, err := eventlog.Last(ctx, l.log, eventlog.MetadataStream(flow.OutputStream))
	if err != nil && !eventlog.IsBarred(err) {
		return Saved{}, err
	}
	// The store marks a deleted stream so, until it is next written to.
	var retention eventlog.Retention
	isDeleted := json.Unmarshal(record.Data, &retention) == nil && retention.TruncateBefore == math.MaxInt64
	if isDeleted && saved.Start.Event.After(record.Position) {
		saved.Start.Deleted = saved.Tail.Next
	}
	return saved, nil
}

// recover calls [Recover], and again with what the log shows if that may change the answer.
func (l loader) recover(ctx context.Context, flow Flow, saved Saved, claim Claim) (*Machine, error) {
	machine, refusal := l.recoverChecked(ctx, flow, saved, claim)
	if !EndsWithCorrection(refusal) {
		return machine, refusal
	}

	bounded, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	correction, found, err := junction.LastInTransitSet(bounded, l.log, flow.Routes.Node(), flow.OutputStream)
	if err != nil && !eventlog.IsBarred(err) {
		return nil, err
	}
	if !found {
		return nil, refusal
	}
	saved.Correction = &correction
	if errors.Is(refusal, ErrContradiction) {
		saved.Contradiction = refusal
	}
	return l.recoverChecked(ctx, flow, saved, claim)
}

func (l loader) recoverChecked(ctx context.Context, flow Flow, saved Saved, claim Claim) (*Machine, error) {
	machine, err := Recover(flow, saved, claim)
	if err != nil {
		return nil, err
	}
	for _, checkpoint := range machine.basis {
		if err := l.check(ctx, flow, checkpoint); err != nil {
			return nil, err
		}
	}
	machine.basis = nil
	return machine, nil
}

// check makes sure that the last event that a stored checkpoint has counted is in the
// log. One that has expired or was deleted proves nothing. One that lies elsewhere, or never was, does.
func (l loader) check(ctx context.Context, flow Flow, checkpoint Checkpoint) error {
	last := checkpoint.Last
	if last.Stream == "" || checkpoint.Written.Stream == "" {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	record, found, err := eventlog.First(l.log.Read(ctx, last.Stream, eventlog.Range{From: last.Revision, Backwards: true, Limit: 1}))
	var mayHaveExpired bool
	if err == nil && !found {
		_, mayHaveExpired, err = eventlog.Last(ctx, l.log, eventlog.MetadataStream(last.Stream))
	}
	// A read of a stream gives no position for an event of an old TCP transaction.
	hasPosition := record.Position != eventlog.Position{}
	switch {
	case eventlog.IsBarred(err), mayHaveExpired:
		return nil
	case err != nil:
		return fmt.Errorf("reading %s: %w", last, err)
	case !found || record.Revision != last.Revision:
		return contradiction(flow.Output(), "%s counted %s, which this store has never held", checkpoint.Written, last)
	case hasPosition && record.Position != last.Position:
		return contradiction(flow.Output(), "%s counted %s at %s, but it lies at %s", checkpoint.Written, last, last.Position, record.Position)
	}
	return nil
}
