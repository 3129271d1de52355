package pipe

import (
	"context"
	"time"

	"github.com/detecting-tension/detecting-tension/eventlog"
)

const (
	// retainInterval is the pause between two looks at the input stream's $maxCount.
	retainInterval = 10 * time.Second
	// retainEvery is the number of outputs between two looks at an output stream's.
	retainEvery = 1000
)

const retentionRemedy = "give this account the rights to read and write the stream's metadata, or set its $maxCount yourself and leave out --retain"

// retainOutputs sees to the $maxCount of a node's output stream, once that exists.
func (r *Run) retainOutputs(n *node) {
	next := n.machine.next
	if r.pipe.config.Retain == 0 || n.machine.last == nil || next < n.retainAt {
		return
	}
	n.retainAt = next + retainEvery
	stream := n.stream
	end := r.turns.begin(heavyLoad, false)
	r.spawn(r.jobs, func(ctx context.Context) func() error {
		err := r.retain(ctx, stream.Name)
		return func() error {
			end()
			return r.noticeIfBarred(NoticeRetention, stream.Node, err, retentionRemedy)
		}
	})
}

// retainInputs sees to the $maxCount of the input stream. It looks again and again,
// since a projection's first emit replaces the stream's metadata, also after a reset.
func (r *Run) retainInputs() {
	stream := r.source.InputStream()
	if r.pipe.config.Retain == 0 || stream == "" || time.Since(r.inputsRetainedAt) < retainInterval {
		return
	}
	r.inputsRetainedAt = time.Now()
	r.spawn(r.jobs, func(ctx context.Context) func() error {
		bounded, cancel := context.WithTimeout(ctx, readTimeout)
		defer cancel()
		_, exists, err := eventlog.Last(bounded, r.log, stream)
		if exists {
			err = r.retain(ctx, stream)
		}
		return func() error { return r.noticeIfBarred(NoticeRetention, "", err, retentionRemedy) }
	})
}

func (r *Run) retain(ctx context.Context, stream string) error {
	return setMaxCount(ctx, r.log, stream, func(uint64) uint64 { return r.pipe.config.Retain })
}
