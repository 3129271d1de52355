package pipe

import (
	"slices"
	"time"
	"unsafe"

	"github.com/detecting-tension/detecting-tension/eventlog"
	"github.com/detecting-tension/detecting-tension/output"
)

// owed is the outputs that a machine has computed, and does not know to be in the stream. The oldest is first.
type owed struct {
	outputs []output.Tensed
	// causedAt has the time at which each output's cause was written.
	causedAt []time.Time
	// bytes estimates their memory.
	bytes int
}

func (o *owed) len() int { return len(o.outputs) }

func (o *owed) add(tensed output.Tensed, causedAt time.Time) {
	o.outputs = append(o.outputs, tensed)
	o.causedAt = append(o.causedAt, causedAt)
	o.bytes += sizeOf(&tensed)
}

// keep drops all but a range. It copies, since slicing alone would keep the memory of a whole backlog.
func (o *owed) keep(from, end int) {
	kept := owed{outputs: slices.Clone(o.outputs[from:end]), causedAt: slices.Clone(o.causedAt[from:end])}
	for i := range kept.outputs {
		kept.bytes += sizeOf(&kept.outputs[i])
	}
	*o = kept
}

// countThrough is how many have a cause at or before the position.
func (o *owed) countThrough(position eventlog.Position) int {
	count := 0
	for count < o.len() && !o.outputs[count].Cause.After(position) {
		count++
	}
	return count
}

func sizeOf(t *output.Tensed) int {
	trace := len(t.Trace.TraceParent) + len(t.Trace.TraceState) + len(t.Trace.TraceID) + len(t.Trace.SpanID)
	return int(unsafe.Sizeof(*t)) + len(t.Cause.Stream) + len(t.Memory) + len(t.CorrelationID) + trace
}
