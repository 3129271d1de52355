package supervisor_test

import (
	"context"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/detecting-tension/detecting-tension/eventlog"
	"github.com/detecting-tension/detecting-tension/internal/supervisor"
	"github.com/detecting-tension/detecting-tension/internal/teststore"
	"github.com/detecting-tension/detecting-tension/junction"
)

// readOnlyStream refuses the appends to one stream while it is set, and counts them.
type readOnlyStream struct {
	stream  string
	refusal error
	isSet   atomic.Bool
	refused atomic.Int32
}

func (r *readOnlyStream) option() option {
	return through(func(log eventlog.Log) eventlog.Log { return readOnlyLog{Log: log, readOnly: r} })
}

type readOnlyLog struct {
	eventlog.Log
	readOnly *readOnlyStream
}

func (l readOnlyLog) Append(ctx context.Context, stream string, expected eventlog.Expected, events ...eventlog.Event) (uint64, error) {
	if stream != l.readOnly.stream || !l.readOnly.isSet.Load() {
		return l.Log.Append(ctx, stream, expected, events...)
	}
	l.readOnly.refused.Add(1)
	return 0, l.readOnly.refusal
}

// Such a node's recovery succeeds, since that only reads.
func TestANodeWhoseAppendsAreRefusedStaysParkedUntilOneIsTaken(t *testing.T) {
	for _, refusal := range []error{eventlog.ErrDenied, eventlog.ErrTooLarge} {
		synctest.Test(t, func(t *testing.T) {
			w := newFleetWorld(t, teststore.Embedded(t), junction.Direct, pull)
			readOnly := &readOnlyStream{stream: w.outputOf("a"), refusal: refusal}
			s := w.start(serving(w.fleet), readOnly.option())
			w.play("Ha Hb P")
			w.await("a", "P1 0-0")

			readOnly.isSet.Store(true)
			w.play("P")
			time.Sleep(time.Minute)
			assert.Equal(t, 1, strings.Count(s.log(), "msg=parked"))
			assert.NotContains(t, s.log(), "any more")
			assert.LessOrEqual(t, readOnly.refused.Load(), int32(31), "it is tried at most every two seconds")

			readOnly.isSet.Store(false)
			w.await("a", "P1 0-0", "P2 0-0")
			s.await("without a parked node", func(status supervisor.Status) bool { return status.Fleet.Running == 2 })
		})
	}
}

func TestASingleNodeWhoseAppendsAreDeniedSaysSoOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t, teststore.Embedded(t))
		readOnly := &readOnlyStream{stream: w.Output, refusal: eventlog.ErrDenied}
		s := w.start(direct, readOnly.option())
		w.Play("P")
		w.Await(pull)

		readOnly.isSet.Store(true)
		w.Play("P")
		s.awaitChange(supervisor.Checking, "denied")
		said := s.log()
		time.Sleep(time.Minute)
		assert.Equal(t, said, s.log())

		readOnly.isSet.Store(false)
		w.Await(pull)
		s.awaitReading(junction.Direct)
	})
}
