package eventlog

import (
	"cmp"
	"fmt"
	"math"
	"strings"
	"time"

	"github.com/google/uuid"
)

// Position is a place in $all. The zero value lies before every event. Commit
// alone does not tell apart the events of an old TCP transaction.
type Position struct {
	Commit  uint64 `json:"commit"`
	Prepare uint64 `json:"prepare"`
}

// Compare orders positions as [cmp.Compare] does numbers.
func (p Position) Compare(q Position) int {
	return cmp.Or(cmp.Compare(p.Commit, q.Commit), cmp.Compare(p.Prepare, q.Prepare))
}

// After reports whether p comes later in the log than q.
func (p Position) After(q Position) bool { return p.Compare(q) > 0 }

// Valid reports whether a log can have this position. Servers from 24.2 to
// 24.10.4 give out 2^64-1 as a checkpoint. No engine passes that on, but it may
// be found in saved state.
func (p Position) Valid() bool { return p.Commit <= math.MaxInt64 && p.Prepare <= math.MaxInt64 }

// Validate fails with [ErrNoSuchPosition] unless the position is [Position.Valid].
func (p Position) Validate() error {
	if !p.Valid() {
		return fmt.Errorf("%s %w", p, ErrNoSuchPosition)
	}
	return nil
}

// Earliest is the least position that lies after the start of the log.
var Earliest = Position{Prepare: 1}

// JustBefore returns a position after which the record at p is the first.
func (p Position) JustBefore() Position {
	return Position{Commit: p.Commit, Prepare: max(p.Prepare, 1) - 1}
}

// String gives the position as EventStoreDB writes it.
func (p Position) String() string { return fmt.Sprintf("C:%d/P:%d", p.Commit, p.Prepare) }

// Event is what is appended.
type Event struct {
	ID   uuid.UUID
	Type string
	// JSON is the writer's claim about Data. Nothing checks it.
	JSON     bool
	Data     []byte
	Metadata []byte
}

// Size is the most that any server version charges for the event against
// [MaxAppendSize]. Types are counted in UTF-16.
func (e Event) Size() int { return len(e.Data) + len(e.Metadata) + 2*len(e.Type) }

// Record is an event as the log holds it.
type Record struct {
	Event
	Stream   string
	Revision uint64
	// Position is zero where a read of a single stream cannot tell it: for the
	// events of an old TCP transaction, and on servers before 22.10.
	Position Position
	// Created is by the store's clock.
	Created time.Time
}

// Locator says where an event is: in its stream, and in $all.
type Locator struct {
	Stream   string `json:"stream"`
	Revision uint64 `json:"revision"`
	Position
}

// Locator says where the record is.
func (r Record) Locator() Locator { return Locator{r.Stream, r.Revision, r.Position} }

// String gives the event's name as EventStoreDB writes it: revision@stream.
func (l Locator) String() string { return fmt.Sprintf("%d@%s", l.Revision, l.Stream) }

// Expected is the state of a stream on which an append insists: the revision of
// its last event, or one of the constants.
type Expected int64

// The expectations that name no revision.
const (
	NoStream Expected = -1
	Any      Expected = -2
)

// ExpectNext expects the first event appended to get the given revision.
func ExpectNext(revision uint64) Expected { return Expected(revision) - 1 }

// End is a stream's last event, as [Range.From].
const End uint64 = math.MaxUint64

// Range is a part of a stream. The zero value is all of it, oldest first.
type Range struct {
	// From is the first revision to yield, if the stream has it.
	From      uint64
	Backwards bool
	// Limit is the most records to yield; 0 is no limit.
	Limit int
}

// MessageKind says what a [Message] tells.
type MessageKind int

const (
	// Appeared carries a record.
	Appeared MessageKind = iota
	// Scanned carries only a Position, up to and including which every matching
	// record has been yielded. One comes at least every few thousand records that
	// do not match, so the last few may go unreported. It need not be a record's.
	Scanned
	// CaughtUp comes once, after every matching record that the store held when
	// the subscription began. It waits for as long as the caller cannot keep up
	// with the writers. Its Position is that of the message before, not the head.
	CaughtUp
)

// Message is one element of a subscription to $all. Positions never go back.
type Message struct {
	Record
	Kind MessageKind
}

// Projection is a projection's state as the server words it.
type Projection struct {
	Name string
	// Status is, for example, "Running", "Stopped" or "Faulted (Enabled)".
	Status string
	// Reason explains a fault.
	Reason string
	// Position is how far in $all it has read, or zero if the server does not say.
	Position Position
}

// Running reports whether the server says so. A stalled projection runs too.
func (p Projection) Running() bool { return strings.HasPrefix(p.Status, "Running") }

// Stopped reports whether the projection is at rest without a fault.
func (p Projection) Stopped() bool {
	return strings.HasPrefix(p.Status, "Stopped") || strings.HasPrefix(p.Status, "Aborted")
}

// Faulted reports whether the projection has stopped on an error.
func (p Projection) Faulted() bool { return strings.HasPrefix(p.Status, "Faulted") }

// Command is what can be done to a projection that exists.
type Command string

const (
	// Enable starts a stopped or faulted projection from its checkpoint.
	Enable Command = "enable"
	// Disable stops a projection, and keeps its checkpoint.
	Disable Command = "disable"
	// Abort stops a projection without writing a checkpoint. Nothing else frees one that hangs in "Stopping".
	Abort Command = "abort"
	// Reset makes a projection emit everything again.
	Reset Command = "reset"
	// Remove deletes a disabled projection and its checkpoint, but not what it emitted.
	Remove Command = "remove"
)
