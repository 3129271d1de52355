// Package eventlog holds the small interfaces of a log engine, and the values
// that pass through them. The engines are eventlog/esdb and eventlog/embedded;
// eventlog/logtest holds both to the comments here.
//
// Every method may be called from any goroutine, and returns soon after its
// context ends, with an error that wraps the context's. A sequence yields at
// most one error, as its last element, and leaving it early releases all that
// it holds. The bytes of a [Record] belong to the caller.
package eventlog

import (
	"context"
	"io"
	"iter"
)

// Log is one connection to a store. After [ErrUnavailable], [ErrCredentials] or
// [ErrCertificate] it is spent: close it, and dial another.
// Close ends the calls under way.
type Log interface {
	Appender
	Reader
	AllReader
	Deleter
	Projector
	io.Closer
}

// Dialer makes one attempt to connect. In a cluster it connects to the leader,
// so a read sees every append that was acknowledged before it. Only an account
// that may not write can get in while a new leader is still catching up.
type Dialer func(ctx context.Context) (Log, error)

// MaxAppendSize is the most that the [Event.Size] of one append may add up to.
const MaxAppendSize = 1 << 20

// Appender writes to streams.
type Appender interface {
	// Append writes all of events or none, and returns the revision of the last.
	// If the stream is not as expected the error is [ErrConflict], unless it
	// holds these very ids at the expected revisions, which is a success that
	// writes nothing. A deleted stream accepts [NoStream] and its last revision,
	// and goes on counting where it left off. After an error that is not a
	// refusal the events may or may not have been written.
	Append(ctx context.Context, stream string, expected Expected, events ...Event) (uint64, error)

	// Next returns the revision that the stream's next event will get, even if
	// its events have been deleted or have expired. It writes nothing, but needs
	// the right to write.
	Next(ctx context.Context, stream string) (uint64, error)
}

// Reader reads single streams. It passes over events that were truncated,
// deleted or have expired, so a missing stream reads as an empty one. Links are
// not resolved.
type Reader interface {
	// Read yields the records in the range, and ends.
	Read(ctx context.Context, stream string, within Range) iter.Seq2[Record, error]

	// Subscribe yields the records from the given revision on, as they come, each
	// once and however slowly the caller takes them. It ends only with an error.
	// The revision must not be past the stream's next.
	Subscribe(ctx context.Context, stream string, from uint64) iter.Seq2[Record, error]
}

// AllReader reads $all: the events of every stream in commit order, including
// those that are truncated or deleted but not yet scavenged. Among prefixes, the
// empty string matches every stream, system streams included.
type AllReader interface {
	// Recent yields the newest records, newest first, system events included.
	Recent(ctx context.Context, limit int) iter.Seq2[Record, error]

	// FirstAfter returns the first record that SubscribeAll would yield, if the
	// store holds one. It opens no subscription, and the store does the
	// filtering, so it is cheap to ask again and again on an idle store. It
	// takes as long as the search does, so give it a deadline.
	FirstAfter(ctx context.Context, after Position, prefixes []string) (Record, bool, error)

	// SubscribeAll yields, each once and however slowly the caller takes them,
	// the records after a position whose stream begins with one of the prefixes.
	// The position is zero, for the start, or one that this store gave out; its
	// record may have been scavenged since. It ends only with an error. To have
	// the record at a position too, give [Position.JustBefore].
	SubscribeAll(ctx context.Context, after Position, prefixes []string) iter.Seq2[Message, error]
}

// Deleter removes streams.
type Deleter interface {
	// Delete hides a stream's events. The stream can be written again. Deleting
	// a stream that is missing or deleted is no error.
	Delete(ctx context.Context, stream string) error

	// Tombstone closes a stream for good: every later call on it fails with
	// [ErrTombstoned].
	Tombstone(ctx context.Context, stream string) error
}

// Projector manages continuous JavaScript projections that may emit. A command
// may take effect after it returns. A server whose projections are not ready
// does not answer at all, so give each call a deadline.
type Projector interface {
	// Projections lists the continuous projections. Some servers fail at this
	// while anyone's projection has a syntax error.
	Projections(ctx context.Context) ([]Projection, error)

	// Projection returns one projection's state, or fails with [ErrNoSuchProjection].
	Projection(ctx context.Context, name string) (Projection, error)

	// CreateProjection creates and enables a projection, or fails with [ErrExists].
	CreateProjection(ctx context.Context, name, script string) error

	// CommandProjection applies a command, or fails with [ErrNoSuchProjection].
	CommandProjection(ctx context.Context, name string, command Command) error
}
