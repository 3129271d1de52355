package supervisor_test

import (
	"context"
	"iter"
	"sync/atomic"
	"testing"

	"github.com/detecting-tension/detecting-tension/eventlog"
	"github.com/detecting-tension/detecting-tension/internal/supervisor"
	"github.com/detecting-tension/detecting-tension/junction"
	"github.com/detecting-tension/detecting-tension/pipe"
)

// pausedReader holds back the reads of a stream until it is resumed.
type pausedReader struct {
	eventlog.Log
	stream  string
	reached chan<- struct{}
	resumed <-chan struct{}
}

func (p pausedReader) Read(ctx context.Context, stream string, within eventlog.Range) iter.Seq2[eventlog.Record, error] {
	if stream == p.stream {
		select {
		case p.reached <- struct{}{}:
			<-p.resumed
		case <-p.resumed:
		}
	}
	return p.Log.Read(ctx, stream, within)
}

// startAround starts a service, and does something else just before its first read of a stream.
func (w *world) startAround(stream string, meanwhile func(), options ...option) *service {
	reached := make(chan struct{})
	resumed := make(chan struct{})
	defer close(resumed)
	paused := through(func(log eventlog.Log) eventlog.Log {
		return pausedReader{Log: log, stream: stream, reached: reached, resumed: resumed}
	})
	s := w.start(append(options, paused)...)
	<-reached
	meanwhile()
	return s
}

// runBriefly lets a service store its first checkpoint.
func (w *world) runBriefly(options ...option) {
	s := w.start(options...)
	s.awaitReading(junction.Direct)
	s.stop()
}

func TestAStartPointThatAnotherVersionStoresDuringAStartIsKept(t *testing.T) {
	each(t, func(_ *testing.T, w *world) {
		startsNow := func(config *supervisor.Config) { config.Start = pipe.StartAt{Now: true, InTransit: new(uint64(1))} }
		w.Play("SSS")
		other := func() { w.runBriefly(direct, startsNow, flow(w.Flow(eager))) }
		w.startAround(w.Flow(pull).CheckpointStream(), other, direct, startsNow)
		w.Play("RP")
		w.AwaitLines([]string{w.LineAtLastPull(1, 1)})
	})
}

func TestAStrayAfterAReplicasFirstCheckpointIsNoTakeover(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		w.startAround(w.Output, func() {
			w.runBriefly(direct)
			w.Play("SRP")
			byHand(t, w, w.Output, "Tensed", "{}")
		}, direct).await("writing what was owed before the stray", func(status supervisor.Status) bool { return status.Totals.Outputs == 1 })
	})
}

func TestAFlowThatIsDeniedItsStreamAtFirstStillStartsNow(t *testing.T) {
	each(t, func(_ *testing.T, w *world) {
		var isDenied atomic.Bool
		isDenied.Store(true)
		denied := through(func(log eventlog.Log) eventlog.Log { return denial{Log: log, stream: w.Output, isSet: &isDenied} })
		w.Play("SRPP")
		s := w.start(direct, denied, func(config *supervisor.Config) { config.Start.Now = true })
		s.awaitChange(supervisor.Checking, "denied")
		isDenied.Store(false)
		w.Play("SRP")
		w.AwaitLines([]string{w.LineAtLastPull(2, 2)})
	})
}
