package eventlog

import "errors"

// What an engine's errors wrap, where the cause is one of these.
var (
	// ErrUnavailable is a store that cannot be reached, or a node that no longer leads.
	ErrUnavailable = errors.New("the store is unavailable")
	// ErrTimeout is a call that the store or the engine gave up waiting for. The
	// connection is still good. EventStoreDB answers so, after two or three
	// seconds, to the twin of an append still under way.
	ErrTimeout = errors.New("the store timed out")
	// ErrCredentials is a user name or password that the store does not accept.
	ErrCredentials = errors.New("the store rejected the credentials")
	// ErrCertificate is a server certificate that cannot be verified.
	ErrCertificate = errors.New("the store's certificate is not trusted")
	// ErrDenied is an account that lacks the right for this call.
	ErrDenied = errors.New("access denied")
	// ErrConflict is a stream that is not at the expected revision.
	ErrConflict = errors.New("the stream is not at the expected revision")
	// ErrTombstoned is a stream that is closed for good.
	ErrTombstoned = errors.New("the stream is tombstoned")
	// ErrTooLarge is an append above [MaxAppendSize], or above the server's own
	// limit if that is lower. Nothing was written, and the connection is still good.
	ErrTooLarge = errors.New("the append is too large")
	// ErrNoSuchPosition is a position that the store cannot have given out. Not every such position is noticed.
	ErrNoSuchPosition = errors.New("is no position in this store's log")
	// ErrExists is a projection name that is taken.
	ErrExists = errors.New("the projection exists")
	// ErrNoSuchProjection is a projection name that is not taken.
	ErrNoSuchProjection = errors.New("the projection does not exist")
	// ErrNoProjections is a server that was started without projections.
	ErrNoProjections = errors.New("the server runs no projections")
)

// IsBarred reports whether the error is of a stream that this account will not get at by trying again.
func IsBarred(err error) bool {
	return errors.Is(err, ErrDenied) || errors.Is(err, ErrTombstoned)
}
