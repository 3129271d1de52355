package esdb

import (
	"errors"
	"fmt"
	"io"
	"strings"

	client "github.com/EventStore/EventStore-Client-Go/v4/esdb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/detecting-tension/detecting-tension/eventlog"
)

// notLeaderError is the leader's address, as a follower gave it.
type notLeaderError string

func (e notLeaderError) Error() string { return "the leader is " + string(e) }

// statusError is gRPC's error, from under the client's wrappings.
type statusError interface {
	error
	GRPCStatus() *status.Status
}

// translate gives an error of the client its sentinel and remedy. Many causes
// differ in their text alone. It leaves other errors as they are.
func translate(err error, plain bool) error {
	code, text := codes.OK, err.Error()
	_, last, undiscovered := strings.Cut(text, "Last Error: ")
	if undiscovered {
		text = last
	}
	if failure, ok := errors.AsType[statusError](err); ok {
		code, text = failure.GRPCStatus().Code(), failure.GRPCStatus().Message()
	}
	says := func(words string) bool { return code != codes.OK && strings.Contains(text, words) }
	switch {
	case hasCode(err, client.ErrorCodeWrongExpectedVersion):
		return fmt.Errorf("%w: %w", eventlog.ErrConflict, errors.Unwrap(err))
	case code == codes.FailedPrecondition && says("failed due to WrongExpectedVersion"):
		return eventlog.ErrConflict
	case hasCode(err, client.ErrorCodeStreamDeleted), code == codes.FailedPrecondition && says("is deleted"):
		return eventlog.ErrTombstoned
	case code == codes.Unauthenticated:
		return eventlog.Problemf("check the user name and the password", "%w", eventlog.ErrCredentials)
	case code == codes.PermissionDenied, says("received NotAuthorized"):
		return eventlog.ErrDenied
	case code == codes.Unknown && says("received Conflict"):
		return eventlog.ErrExists
	case says("Maximum Append Size"):
		return fmt.Errorf("%w, or than the server's own limit: %s", eventlog.ErrTooLarge, text)
	case says("x509: "):
		_, fault, _ := strings.Cut(text, "x509: ")
		return eventlog.Problemf("set tlsCaFile to the certificate of its authority, and use a host name that it covers",
			"%w: %s", eventlog.ErrCertificate, strings.TrimSuffix(fault, `"`))
	case says("does not look like a TLS handshake"):
		return eventlog.Problemf("add tls=false to the connection string", "%w: it does not speak TLS", eventlog.ErrUnavailable)
	case plain && says("error reading server preface"):
		return eventlog.Problemf("if it uses TLS, remove tls=false from the connection string",
			"%w: it hung up at once, as a server that wants TLS does", eventlog.ErrUnavailable)
	case undiscovered:
		return eventlog.Problemf("check that the store is up, and the host and port in the connection string", "%w: %s", eventlog.ErrUnavailable, text)
	case code == codes.Aborted, code == codes.DeadlineExceeded:
		return fmt.Errorf("%w: %s", eventlog.ErrTimeout, text)
	case code == codes.Unavailable, code == codes.Canceled, code == codes.Internal && !says("marshaling"),
		says("Leader info available"), says("No leader info"), errors.Is(err, io.EOF):
		return fmt.Errorf("%w: %s", eventlog.ErrUnavailable, text)
	case code != codes.OK:
		return status.Error(code, text)
	}
	return err
}

func hasCode(err error, code client.ErrorCode) bool {
	failure, ok := errors.AsType[*client.Error](err)
	return ok && failure.Code() == code
}

// during says what failed, if anything did.
func during(doing, name string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s %q: %w", doing, name, err)
}
