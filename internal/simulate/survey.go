package simulate

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/detecting-tension/detecting-tension/eventlog"
	"github.com/detecting-tension/detecting-tension/junction"
	"github.com/detecting-tension/detecting-tension/pipe"
)

// errForeign is a store whose upstream streams belong to real neighbours.
var errForeign = errors.New("the upstream streams hold events that the simulation did not write")

// earlierRuns is what simulations have left of one node's flow.
type earlierRuns struct {
	blocks     uint64
	nextOffset uint64
	lastStaged eventlog.Locator
	inTransit  int64
}

// survey reads what earlier simulations wrote, and refuses a store that holds any other event upstream.
func survey(ctx context.Context, log eventlog.AllReader, flow pipe.Flow) (earlierRuns, error) {
	head, err := eventlog.Head(ctx, log)
	if err != nil {
		return earlierRuns{}, fmt.Errorf("making sure that the store is not in use: %w", err)
	}
	var earlier earlierRuns
	fold := flow.Fold(pipe.State{})
	for record, err := range eventlog.ReadAll(ctx, log, eventlog.Position{}, head, flow.Routes.Prefixes()) {
		if err != nil {
			return earlierRuns{}, fmt.Errorf("making sure that the store is not in use: %w", err)
		}
		if !flow.Routes.Reads(record.Stream) {
			continue
		}
		in, matches := flow.Routes.MatchOne(record)
		if matches {
			fold.Apply(&in)
		}
		if junction.IsCorrectionsStream(record.Stream) {
			continue
		}
		var written body
		if !bytes.Contains(record.Metadata, []byte(mark)) || json.Unmarshal(record.Data, &written) != nil {
			return earlierRuns{}, eventlog.Problemf("use an empty store, such as that of `detecting-tension store`", "%w, such as %s", errForeign, record.Locator())
		}
		earlier.add(written, record.Locator())
	}
	earlier.inTransit = fold.Count().InTransit()
	return earlier, nil
}

func (e *earlierRuns) add(written body, at eventlog.Locator) {
	if written.Tag == reachedType {
		e.blocks++
	}
	if written.LocalOffset != nil && *written.LocalOffset >= e.nextOffset {
		e.nextOffset = *written.LocalOffset + 1
		e.lastStaged = at
	}
}
