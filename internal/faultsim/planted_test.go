package faultsim

import (
	"context"
	"encoding/json"
	"fmt"
	"iter"
	"strings"
	"testing"

	"github.com/google/uuid"
	"github.com/tidwall/gjson"

	"github.com/detecting-tension/detecting-tension/eventlog"
	"github.com/detecting-tension/detecting-tension/output"
)

// bug is planted in the wire, which then shows the store, or the service, what a service with that bug would.
type bug string

const (
	noBug           bug = ""
	anyRevision     bug = "no expected revision"
	keptRepeats     bug = "no dropping of repeats"
	earlyCheckpoint bug = "a checkpoint ahead of the output"
)

func TestPlantedBugsAreCaught(t *testing.T) {
	dir := scratch(t)
	for _, planted := range []bug{anyRevision, keptRepeats, earlyCheckpoint} {
		t.Run(string(planted), func(t *testing.T) {
			for seed := uint64(1); seed <= defaultSeeds; seed++ {
				if planted == keptRepeats && !newPlan(seed).has(plain) {
					continue // The guard would hide it.
				}
				if _, err := simulate(t, dir, seed, planted); err != nil && strings.HasPrefix(err.Error(), "wrong output") {
					t.Logf("seed %d: %v", seed, err)
					return
				}
			}
			t.Error("no seed found a wrong output")
		})
	}
}

func (c *wire) plantInAppend(ctx context.Context, stream string, expected eventlog.Expected, events []eventlog.Event) eventlog.Expected {
	switch {
	case stream != outputStream:
	case c.world.planted == anyRevision:
		return eventlog.Any
	case c.world.planted == earlyCheckpoint:
		// The state after the batch is saved, and only then are its outputs appended.
		last := output.Decode(eventlog.Record{Event: events[len(events)-1]})
		data, _ := json.Marshal(map[string]any{
			"format": 1, "outputStream": stream, "fingerprint": last.Fingerprint, "nextOutput": expected + 1,
			"staged": last.Staged, "released": last.Released, "pulled": true, "position": last.Cause.Position, "last": last.Cause,
		})
		_, _ = c.inner.Append(ctx, checkpointStream, eventlog.Any, eventlog.Event{ID: uuid.New(), Type: "Checkpoint", JSON: true, Data: data})
	}
	return expected
}

// plantInInputs moves each repeat just past the newest input, so that nothing drops it.
func (c *wire) plantInInputs(records iter.Seq2[eventlog.Record, error]) iter.Seq2[eventlog.Record, error] {
	if c.world.planted != keptRepeats {
		return records
	}
	return func(yield func(eventlog.Record, error) bool) {
		var newest uint64
		for record, err := range records {
			if commit := gjson.GetBytes(record.Metadata, "$c").Uint(); commit > newest {
				newest = commit
			} else if commit > 0 {
				record.Metadata = fmt.Appendf(nil, `{"$c":%d,"$p":%d,"$causedBy":%s}`,
					newest, newest+record.Revision, gjson.GetBytes(record.Metadata, "$causedBy").Raw)
			}
			if !yield(record, err) {
				return
			}
		}
	}
}
