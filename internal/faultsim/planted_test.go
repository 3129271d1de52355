package faultsim

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"iter"
	"regexp"
	"strings"
	"testing"

	"github.com/google/uuid"
	"github.com/tidwall/gjson"

	"github.com/detecting-tension/detecting-tension/eventlog"
)

// bug is planted in the wire, which then shows the store, or the service, what a service with that bug would.
type bug string

const (
	noBug           bug = ""
	anyRevision     bug = "no expected revision"
	keptRepeats     bug = "no dropping of inputs that are emitted again"
	earlyCheckpoint bug = "a checkpoint ahead of the output"
	trustedCopies   bug = "strays taken for outputs"
	unseenScavenges bug = "no detection of losses"
	ignoredKeys     bug = "no keys"
	ignoredMissed   bug = "no reading of hidden events"
	lateDuplicate   bug = "a duplicate at the last stop"
)

func TestPlantedBugsAreCaught(t *testing.T) {
	const maxSeeds = 5000
	isSingle := func(p *plan) bool { return !p.isFleet() }
	// Each bug is tried on the seeds in which it can show.
	canShow := map[bug]func(*plan) bool{
		anyRevision:     isSingle,
		keptRepeats:     func(p *plan) bool { return p.hasRole(plain) && p.hasBlow("projection reset") },
		earlyCheckpoint: func(p *plan) bool { return isSingle(p) && len(p.mishaps) > 2 },
		trustedCopies:   func(p *plan) bool { return p.hasBlow(strayName) },
		unseenScavenges: func(p *plan) bool { return p.hasBlow(upstreamScavengedName) && p.hasBlow(allDown.name) },
		ignoredKeys:     func(p *plan) bool { return p.hasRole(direct) },
		ignoredMissed:   func(p *plan) bool { return p.hasRole(plain) },
		lateDuplicate:   isSingle,
	}
	dir := scratch(t)
	for planted, suits := range canShow {
		t.Run(string(planted), func(t *testing.T) {
			for seed := uint64(1); seed <= maxSeeds; seed++ {
				if !suits(newPlan(seed)) {
					continue
				}
				if _, err := simulate(t, dir, seed, planted); errors.Is(err, errWrongOutput) {
					t.Logf("seed %d: %v", seed, err)
					return
				}
			}
			t.Error("no seed found a wrong output")
		})
	}
}

// plantInAppend is called before outputs are appended, and returns the revision to expect.
func (c *wire) plantInAppend(ctx context.Context, node string, expected eventlog.Expected, events []eventlog.Event) eventlog.Expected {
	switch c.world.planted { //nolint:exhaustive // The rest are planted elsewhere.
	case anyRevision:
		return eventlog.Any
	case earlyCheckpoint:
		// The state after the batch is saved, and only then are its outputs appended.
		field := func(name string) string { return gjson.GetBytes(events[len(events)-1].Data, name).Raw }
		data := fmt.Appendf(nil, `{"format":2,"outputStream":%q,"version":%[2]s,"cursor":{"position":%s},"nodes":[`+
			`{"node":%q,"fingerprint":%[2]s,"nextOutput":%[5]d,"count":{"staged":%s,"released":%s,"memory":%s}}]}`,
			outputStream(node), field("fingerprint"), field("cause"), node, expected+1, field("staged"), field("released"), field("memory"))
		_, _ = c.inner.Append(ctx, checkpointPrefix+node, eventlog.Any, eventlog.Event{ID: uuid.New(), Type: "Checkpoint", JSON: true, Data: data})
	}
	return expected
}

// plantInClose writes the last output again, once the stream has been found right and all replicas are told to stop.
func (c *wire) plantInClose() {
	if c.world.planted != lateDuplicate || c.world.isAnyRunning() || !c.world.isCalm.Load() || c.world.replicas[0].deployed.Err() == nil {
		return
	}
	stream := outputStream(c.world.plan.nodes[0])
	if last, found, _ := eventlog.Last(c.world.ctx, c.inner, stream); found {
		_, _ = c.inner.Append(c.world.ctx, stream, eventlog.Expected(last.Revision), last.Event)
	}
}

var revisionField = regexp.MustCompile(`"revision":\d+`)

// plantInRecord changes a record that the service reads, and reports whether it is shown at all.
func (c *wire) plantInRecord(record *eventlog.Record) (isShown bool) {
	switch planted := c.world.planted; {
	case planted == trustedCopies && strings.HasPrefix(record.Stream, outputPrefix):
		record.Metadata = revisionField.ReplaceAll(record.Metadata, fmt.Appendf(nil, `"revision":%d`, record.Revision))
	case planted == ignoredKeys:
		record.Data = bytes.ReplaceAll(record.Data, []byte("localOffset"), []byte("otherOffset"))
	case planted == ignoredMissed:
		record.Data = bytes.ReplaceAll(record.Data, []byte(`"missed"`), []byte(`"unseen"`))
	case planted == unseenScavenges:
		return record.Stream != eventlog.ScavengePoints
	}
	return true
}

// plantInInputs moves each input that is emitted again just past the newest, so that nothing drops it.
func (c *wire) plantInInputs(records iter.Seq2[eventlog.Record, error]) iter.Seq2[eventlog.Record, error] {
	return func(yield func(eventlog.Record, error) bool) {
		var newest uint64
		for record, err := range records {
			c.plantInRecord(&record)
			commit := gjson.GetBytes(record.Metadata, "$c").Uint()
			if c.world.planted == keptRepeats && commit > 0 && commit <= newest {
				cause := gjson.GetBytes(record.Metadata, "$causedBy").Raw
				record.Metadata = fmt.Appendf(nil, `{"$c":%d,"$p":%d,"$causedBy":%s}`, newest, newest+record.Revision, cause)
			}
			newest = max(newest, commit)
			if !yield(record, err) {
				return
			}
		}
	}
}

func (c *wire) plantInMessages(messages iter.Seq2[eventlog.Message, error]) iter.Seq2[eventlog.Message, error] {
	return func(yield func(eventlog.Message, error) bool) {
		for message, err := range messages {
			c.plantInRecord(&message.Record)
			if !yield(message, err) {
				return
			}
		}
	}
}
