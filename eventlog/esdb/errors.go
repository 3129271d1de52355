package esdb

import (
	"fmt"
	"net"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/detecting-tension/detecting-tension/eventlog"
)

const (
	downRemedy = "check that the store is up, and the host and port in the connection string"
	hangRemedy = "check that the store is not frozen or overloaded, and that no firewall drops its traffic"
)

// notLeaderError is the leader's address, as a follower gave it.
type notLeaderError string

func (e notLeaderError) Error() string { return "the leader is " + string(e) }

func leaderAt(host, port string) error {
	leader := notLeaderError(net.JoinHostPort(strings.Trim(host, "[]"), port))
	return fmt.Errorf("%w: %w", eventlog.ErrUnavailable, leader)
}

// unreachableError says why no connection to a node came about.
type unreachableError string

func (e unreachableError) Error() string { return e.Unwrap().Error() + ": " + string(e) }
func (unreachableError) Unwrap() error   { return eventlog.ErrUnavailable }

// translate gives a gRPC status its sentinel and remedy, and leaves as it is one
// that has none. Many causes differ in the server's words alone. Those are
// matched at an end of the text, since a stream's name may stand in the middle.
func translate(err error, trailer metadata.MD, usesTLS bool) error {
	failure, isStatus := status.FromError(err)
	if !isStatus {
		return err
	}
	host := trailer.Get("leader-endpoint-host")
	port := trailer.Get("leader-endpoint-port")
	if len(host) > 0 && len(port) > 0 {
		return leaderAt(host[0], port[0])
	}
	code := failure.Code()
	text := failure.Message()
	switch {
	case code == codes.FailedPrecondition && strings.HasSuffix(text, "is deleted."):
		return eventlog.ErrTombstoned
	case code == codes.FailedPrecondition && strings.Contains(text, "failed due to WrongExpectedVersion"):
		return eventlog.ErrConflict
	case code == codes.Unauthenticated:
		return eventlog.Problemf("check the user name and the password", "%w", eventlog.ErrCredentials)
	case code == codes.PermissionDenied, code == codes.Unknown && strings.HasSuffix(text, "received NotAuthorized instead"):
		return eventlog.ErrDenied
	case code == codes.Aborted, code == codes.DeadlineExceeded:
		return eventlog.Problemf(hangRemedy, "%w: %s", eventlog.ErrTimeout, text)
	case code == codes.Unavailable:
		return translateUnavailable(text, usesTLS)
	case code == codes.Canceled, code == codes.Internal && !strings.Contains(text, "marshal"):
		// The server or a proxy has reset the call.
		return fmt.Errorf("%w: %s", eventlog.ErrUnavailable, text)
	case text == "Leader info available", strings.HasPrefix(text, "No leader info"):
		return fmt.Errorf("%w: the node no longer leads", eventlog.ErrUnavailable)
	}
	return err
}

// translateUnavailable goes by the words of gRPC's transport, which keeps no cause but its text.
func translateUnavailable(text string, usesTLS bool) error {
	if _, fault, found := strings.Cut(text, "x509: "); found {
		return eventlog.Problemf("set tlsCaFile to the certificate of its authority, and use a host name that it covers",
			"%w: %s", eventlog.ErrCertificate, strings.TrimSuffix(fault, `"`))
	}
	if _, fault, found := strings.Cut(text, "Error while dialing: "); found {
		return &eventlog.Problem{Cause: unreachableError(strings.TrimSuffix(fault, `"`)), Remedy: downRemedy}
	}
	switch {
	case strings.Contains(text, "does not look like a TLS handshake"):
		return eventlog.Problemf("add tls=false to the connection string", "%w: it does not speak TLS", eventlog.ErrUnavailable)
	case !usesTLS && strings.Contains(text, "error reading server preface"):
		return eventlog.Problemf("if it uses TLS, remove tls=false from the connection string",
			"%w: it hung up at once, as a server that wants TLS does", eventlog.ErrUnavailable)
	case strings.Contains(text, "keepalive ping failed"):
		return eventlog.Problemf(hangRemedy, "%w: it has stopped answering pings", eventlog.ErrUnavailable)
	}
	return eventlog.Problemf(downRemedy, "%w: %s", eventlog.ErrUnavailable, text)
}

// during says what failed, if anything did.
func during(doing, name string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s %q: %w", doing, name, err)
}
