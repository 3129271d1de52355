package pipe

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/google/uuid"

	"github.com/detecting-tension/detecting-tension/eventlog"
	"github.com/detecting-tension/detecting-tension/output"
)

const (
	checkpointType   = "Checkpoint"
	checkpointFormat = 1
	// keptCheckpoints leaves room for those of a replica that is behind, or of another version.
	keptCheckpoints = 16
)

// checkpoint says: under this fingerprint, the output stream holds every output
// owed up to the state's position, and had NextOutput events at that point.
// That stays true, so checkpoints need no order and no expected revision.
type checkpoint struct {
	Format       int                `json:"format"`
	OutputStream string             `json:"outputStream"`
	Fingerprint  output.Fingerprint `json:"fingerprint"`
	NextOutput   uint64             `json:"nextOutput"`
	// LastOutput is the last of those, which covers up to Floor. They stand in for it once it is deleted.
	LastOutput output.Tensed     `json:"lastOutput,omitzero"`
	Floor      eventlog.Position `json:"floor,omitzero"`
	State

	// written is where the log holds this checkpoint, or the output that stands for one.
	written eventlog.Locator
}

// decodeCheckpoint passes over what it cannot read, such as a later release's
// format: the outputs alone are enough to go on from.
func decodeCheckpoint(record eventlog.Record) (checkpoint, bool) {
	saved := checkpoint{written: record.Locator()}
	ok := record.Type == checkpointType && json.Unmarshal(record.Data, &saved) == nil && saved.Format == checkpointFormat
	return saved, ok
}

// checkpoints returns the recent ones for the flow's output stream, newest first.
func (f Flow) checkpoints(ctx context.Context, log eventlog.Reader) ([]checkpoint, error) {
	var found []checkpoint
	for record, err := range log.Read(ctx, f.CheckpointStream(), eventlog.Range{From: eventlog.End, Backwards: true, Limit: keptCheckpoints}) {
		if barred(err) {
			return nil, nil
		} else if err != nil {
			return nil, fmt.Errorf("reading %q: %w", f.CheckpointStream(), err)
		}
		if saved, ok := decodeCheckpoint(record); ok && saved.OutputStream == f.OutputStream {
			found = append(found, saved)
		}
	}
	return found, nil
}

// Reached returns the position up to which the flow's checkpoints say that
// every output owed is in the stream. It is zero if there are none.
func (f Flow) Reached(ctx context.Context, log eventlog.Reader) (reached eventlog.Position, err error) {
	found, err := f.checkpoints(ctx, log)
	for _, saved := range found {
		if saved.Fingerprint == f.Output().Fingerprint && saved.Position.After(reached) {
			reached = saved.Position
		}
	}
	return reached, err
}

// barred is a stream that this account will not get at by trying again.
func barred(err error) bool {
	return errors.Is(err, eventlog.ErrTombstoned) || errors.Is(err, eventlog.ErrDenied)
}

// save appends a checkpoint. With bound, it also sees to the stream's $maxCount.
func (f Flow) save(ctx context.Context, log output.Store, saved checkpoint, bound bool) error {
	stream := f.CheckpointStream()
	data, err := json.Marshal(saved)
	if err != nil {
		return err
	}
	revision, err := log.Append(ctx, stream, eventlog.Any, eventlog.Event{ID: uuid.New(), Type: checkpointType, JSON: true, Data: data})
	// Deleting the stream takes its $maxCount along, so look again now and then.
	if err == nil && (bound || revision%keptCheckpoints == 0) {
		err = limit(ctx, log, stream)
	}
	if err != nil {
		return fmt.Errorf("writing a checkpoint to %q: %w", stream, err)
	}
	return nil
}

// limit gives a stream a $maxCount if it has none, and keeps the rest of its metadata.
func limit(ctx context.Context, log output.Store, stream string) error {
	record, ok, err := eventlog.Last(ctx, log, eventlog.MetadataStream(stream))
	if err != nil {
		return err
	}
	var fields map[string]json.RawMessage
	if json.Unmarshal(record.Data, &fields) != nil || fields == nil {
		fields = map[string]json.RawMessage{}
	}
	if fields["$maxCount"] != nil {
		return nil
	}
	fields["$maxCount"] = json.RawMessage(strconv.Itoa(keptCheckpoints))
	expected := eventlog.NoStream
	if ok {
		expected = eventlog.Expected(record.Revision)
	}
	if err := eventlog.SetMetadata(ctx, log, stream, expected, fields); !errors.Is(err, eventlog.ErrConflict) {
		return err
	}
	return nil
}

const (
	// checkpointPause is the least time between two checkpoints, but for a burst:
	// after burstInputs that no output covers, checkpointBurst is enough.
	checkpointPause = 5 * time.Second
	checkpointBurst = 100 * time.Millisecond
	burstInputs     = 1000
	// scanBytes of other people's events are worth a checkpoint too.
	scanBytes = 4 << 20
	// checkpointWait is how long the store has to take one.
	checkpointWait = 5 * time.Second
)

// checkpointDue says whether a checkpoint is owed, and how soon. An idle flow owes none.
func (r *Run) checkpointDue() (wait time.Duration, owed bool) {
	pause := checkpointPause
	if r.unsaved >= burstInputs {
		pause = checkpointBurst
	}
	moved := r.state.Last != r.saved.Last || r.state.Position.Commit > r.saved.Position.Commit+scanBytes
	return time.Until(r.savedAt.Add(pause)), moved && !r.floor.After(r.state.Position) && r.sink.Settled() == nil
}

// checkpoint writes one, if it is owed at all.
func (r *Run) checkpoint(ctx context.Context) error {
	if _, owed := r.checkpointDue(); !owed {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, checkpointWait)
	defer cancel()
	saved := checkpoint{
		Format: checkpointFormat, OutputStream: r.stream.Name, Fingerprint: r.stream.Fingerprint,
		NextOutput: r.sink.Next(), LastOutput: r.last, Floor: r.floor, State: r.state,
	}
	err := r.flow.save(ctx, r.log, saved, r.savedAt.IsZero())
	r.saved, r.savedAt, r.unsaved = r.state, time.Now(), 0
	if barred(err) {
		r.observer.Noticed(eventlog.Problemf("outputs go on, but a restart reads on from the last of them; unless the stream is tombstoned, give this account the rights to it and its metadata", "%w", err))
		return nil
	}
	return err
}
