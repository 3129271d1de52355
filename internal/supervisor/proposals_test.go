package supervisor_test

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/detecting-tension/detecting-tension/eventlog"
	"github.com/detecting-tension/detecting-tension/internal/flowtest"
	"github.com/detecting-tension/detecting-tension/internal/supervisor"
	"github.com/detecting-tension/detecting-tension/junction"
	"github.com/detecting-tension/detecting-tension/output"
	"github.com/detecting-tension/detecting-tension/pipe"
	"github.com/detecting-tension/detecting-tension/statemachine"
)

func offset(n int) func(*eventlog.Event) {
	return func(e *eventlog.Event) { e.Data = fmt.Appendf(nil, `{"localOffset":%d}`, n) }
}

func (w *world) lastOutput() output.Recorded {
	records := w.Records(w.Output)
	return output.Decode(records[len(records)-1])
}

func TestARetryCountsOnce(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		w.install()
		var want []string
		for i, option := range []option{direct, plain} {
			s := w.start(option)
			w.Play("SS", offset(i))
			w.Play("S", offset(0))
			w.Play("RP")
			want = append(want, w.LineAtLastPull(i+1, i+1))
			w.AwaitLines(want)
			s.await("sure of the repeats", func(status supervisor.Status) bool { return status.Totals.Repeats == 2 })
			s.stop()
		}
		assert.Equal(t, output.EventRef{Stream: w.Staging, Revision: 5}, w.lastOutput().LastStaged)
	})
}

func TestAStuckCountStaysReportedAcrossARestart(t *testing.T) {
	each(t, func(_ *testing.T, w *world) {
		w.Play("S", offset(41))
		w.Play(strings.Repeat("P", statemachine.StuckCharges))
		s := w.start(direct)
		s.awaitNotice(`the oldest keys are "41"`, "--lost-after")
		s.stop()

		s = w.start(direct)
		w.Play("SRPSRP")
		s.awaitNotice("while others came and went", "correct --in-transit")
		w.setInTransit(0)
		s.await("mended", func(status supervisor.Status) bool { return len(status.Notices) == 0 })
	})
}

func TestALostProposalIsWrittenOff(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		healing := w.Flow(pull)
		healing.LostAfter = 3
		s := w.start(direct, flow(healing))
		w.Play("SSRPPPP")
		w.AwaitLines([]string{w.LineAtLastPull(2, 2)})
		assert.EqualValues(t, 1, w.lastOutput().WrittenOff)
		s.await("counting it", func(status supervisor.Status) bool { return status.Totals.WrittenOff == 1 })
		assert.Contains(t, s.log(), "wrote off")
	})
}

func TestStartingNow(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		start            pipe.StartAt
		staged, released int
		inputs           int
	}{
		"counts the history": {pipe.StartAt{Now: true}, 2, 2, 9},
		"with a count":       {pipe.StartAt{Now: true, InTransit: new(uint64(1))}, 1, 1, 3},
	} {
		t.Run(name, func(t *testing.T) {
			each(t, func(t *testing.T, w *world) {
				startNow := func(config *supervisor.Config) { config.Start = test.start }
				w.Play("PSRPSP")
				s := w.start(startNow)
				s.awaitReading(junction.Projection)
				s.stop()

				// The flag is ignored from now on.
				w.Play("PRP")
				w.start(startNow)
				w.AwaitLines([]string{w.LineAtLastPull(test.staged, test.released)})
				w.awaitInputs(test.inputs)
				assert.Len(t, w.Records(w.inputStream()), test.inputs)
			})
		})
	}
}

func TestRetentionKeepsOtherMetadata(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		byHand(t, w, eventlog.MetadataStream(w.Output), "$metadata", `{"owner":"operations","$maxCount":5}`)
		w.install()
		w.Play("PP")
		w.awaitInputs(2)
		w.start(func(config *supervisor.Config) { config.Retain = 1000 })
		for stream, want := range map[string]string{w.Output: "operations", w.inputStream(): ""} {
			require.EventuallyWithT(t, func(c *assert.CollectT) {
				record, _, err := eventlog.Last(t.Context(), w.Log, eventlog.MetadataStream(stream))
				require.NoError(c, err)
				var metadata struct {
					eventlog.Retention
					Owner string
				}
				require.NoError(c, json.Unmarshal(record.Data, &metadata))
				assert.EqualValues(c, 1000, metadata.MaxCount)
				assert.Equal(c, want, metadata.Owner)
			}, flowtest.Timeout, 50*time.Millisecond)
		}
	})
}

func TestStartingNowOnAStreamWhoseOutputsWerePurged(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		s := w.start(direct)
		w.Play("P")
		w.Await(pull)
		s.stop()
		held := w.Got()
		for _, stream := range []string{w.Output, w.Flow(pull).CheckpointStream()} {
			require.NoError(t, w.Log.Delete(t.Context(), stream))
		}

		w.Play("PPS")
		w.start(direct, func(config *supervisor.Config) { config.Start.Now = true }).awaitReading(junction.Direct)
		w.Play("RP")
		w.AwaitLines(append(held, w.LineAtLastPull(1, 1)))
	})
}
