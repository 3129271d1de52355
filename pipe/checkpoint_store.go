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
	// readTimeout and writeTimeout are how long the store has for one call.
	readTimeout  = 5 * time.Second
	writeTimeout = 5 * time.Second
	// keptSnapshots leaves room for those of a replica that is behind, or of another version.
	keptSnapshots = 16
	// maxPagesRead is keptSnapshots of the largest fleet.
	maxPagesRead = 4096
)

// Checkpoints holds each node's checkpoints, newest first.
type Checkpoints map[string][]Checkpoint

// ReadCheckpoints reads the fleet's checkpoints. For a single node that is all the
// recent ones. For several it is the newest whole snapshot of each recent version.
func (f Fleet) ReadCheckpoints(ctx context.Context, log eventlog.Reader) (Checkpoints, error) {
	if !f.IsSingle() {
		return readSnapshots(ctx, log, f.CheckpointStream(), f.Flow.OutputStream, f.Flow.Output().Fingerprint)
	}
	checkpoints, err := f.Flow.readCheckpoints(ctx, log)
	return Checkpoints{f.Flow.Routes.Node(): checkpoints}, err
}

// readCheckpoints reads those that a process of the node's own has written.
func (f Flow) readCheckpoints(ctx context.Context, log eventlog.Reader) ([]Checkpoint, error) {
	var found []Checkpoint
	take := func(_ page, checkpoints []Checkpoint) (more bool) {
		found = append(found, checkpoints...)
		return true
	}
	always := func(page) bool { return true }
	err := readPages(ctx, log, f.CheckpointStream(), f.OutputStream, keptSnapshots, always, take)
	if err == nil && len(found) == 0 && f.tag() != "" {
		err = readPages(ctx, log, f.sharedCheckpointStream(), f.OutputStream, keptSnapshots, always, take)
	}
	return found, err
}

// readSnapshots reads back until it has the newest whole snapshot of the given
// versions, and that of each other version that it hears of on the way.
func readSnapshots(ctx context.Context, log eventlog.Reader, stream, outputStream string, versions ...output.Fingerprint) (Checkpoints, error) {
	found := Checkpoints{}
	// isWhole has an element for each version that is wanted.
	isWhole := map[output.Fingerprint]bool{}
	for _, version := range versions {
		isWhole[version] = false
	}
	pagesRead := map[uuid.UUID]int{}
	gathered := map[uuid.UUID][]Checkpoint{}
	wanted := func(p page) bool { return !isWhole[p.Version] }
	take := func(p page, checkpoints []Checkpoint) (more bool) {
		pagesRead[p.Snapshot]++
		gathered[p.Snapshot] = append(gathered[p.Snapshot], checkpoints...)
		isWhole[p.Version] = pagesRead[p.Snapshot] == p.Pages
		if !isWhole[p.Version] {
			return true
		}
		for _, checkpoint := range gathered[p.Snapshot] {
			found[checkpoint.Node] = append(found[checkpoint.Node], checkpoint)
		}
		delete(gathered, p.Snapshot)
		for _, whole := range isWhole {
			more = more || !whole
		}
		return more
	}
	return found, readPages(ctx, log, stream, outputStream, maxPagesRead, wanted, take)
}

// readPages gives take the wanted pages for an output stream, newest first, until it wants no more.
func readPages(ctx context.Context, log eventlog.Reader, stream, outputStream string, limit int, wanted func(page) bool, take func(page, []Checkpoint) bool) error {
	// The time limit is for each page, since a large fleet has many.
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	timeout := time.AfterFunc(readTimeout, func() { cancel(context.DeadlineExceeded) })
	defer timeout.Stop()

	heartbeats := map[output.Fingerprint]Heartbeat{}
	for record, err := range log.Read(ctx, stream, eventlog.Range{From: eventlog.End, Backwards: true, Limit: limit}) {
		if eventlog.IsBarred(err) {
			return nil
		}
		if err != nil && ctx.Err() != nil {
			return fmt.Errorf("reading %q: %w", stream, context.Cause(ctx))
		}
		if err != nil {
			return err
		}
		timeout.Reset(readTimeout)
		decoded, checkpoints, ok := decodePage(record, wanted)
		if !ok || decoded.OutputStream != outputStream {
			continue
		}
		if _, heard := heartbeats[decoded.Version]; !heard {
			heartbeats[decoded.Version] = Heartbeat{Written: record.Position, Reached: decoded.Cursor.Position}
		}
		for i := range checkpoints {
			checkpoints[i].Writer = heartbeats[decoded.Version]
		}
		if !take(decoded, checkpoints) {
			break
		}
	}
	return nil
}

// appendPages writes the pages of one snapshot, and returns the revision of the last.
func appendPages(ctx context.Context, log eventlog.Appender, stream string, pages []eventlog.Event) (revision uint64, err error) {
	for _, event := range pages {
		bounded, cancel := context.WithTimeout(ctx, writeTimeout)
		revision, err = log.Append(bounded, stream, eventlog.Any, event)
		cancel()
		if err != nil {
			return 0, fmt.Errorf("writing a checkpoint: %w", err)
		}
	}
	return revision, nil
}

// setMaxCount gives a stream the $maxCount that choose makes of its present one,
// which is 0 if it has none. The rest of its metadata stays.
func setMaxCount(ctx context.Context, log output.Store, stream string, choose func(present uint64) uint64) error {
	ctx, cancel := context.WithTimeout(ctx, writeTimeout)
	defer cancel()
	record, found, err := eventlog.Last(ctx, log, eventlog.MetadataStream(stream))
	if err != nil {
		return err
	}
	var fields map[string]json.RawMessage
	if json.Unmarshal(record.Data, &fields) != nil || fields == nil {
		fields = map[string]json.RawMessage{}
	}
	present, _ := strconv.ParseUint(string(fields["$maxCount"]), 10, 64)
	chosen := choose(present)
	if chosen == present {
		return nil
	}
	fields["$maxCount"] = strconv.AppendUint(nil, chosen, 10)

	expected := eventlog.NoStream
	if found {
		expected = eventlog.Expected(record.Revision)
	}
	err = eventlog.SetMetadata(ctx, log, stream, expected, fields)
	if errors.Is(err, eventlog.ErrConflict) {
		return nil // A replica was first, and the next look makes sure.
	}
	return err
}
