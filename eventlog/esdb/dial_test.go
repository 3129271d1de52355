package esdb

import (
	"context"
	"encoding/base64"
	"encoding/pem"
	"net"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/EventStore/EventStore-Client-Go/v4/protos/gossip"
	"github.com/EventStore/EventStore-Client-Go/v4/protos/shared"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/detecting-tension/detecting-tension/eventlog"
)

func TestDialNamesWhatIsWrongWithTLS(t *testing.T) {
	donor := httptest.NewTLSServer(nil)
	donor.Close()
	secure := listen(t, "127.0.0.1:0", grpc.Creds(credentials.NewServerTLSFromCert(&donor.TLS.Certificates[0])))
	ca := filepath.Join(t.TempDir(), "my ca+1.crt")
	saved := "\ufeff" + strings.ReplaceAll(string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: donor.Certificate().Raw})), "\n", "\r\n")
	require.NoError(t, os.WriteFile(ca, []byte(saved), 0o600))
	url := "esdb://admin:hunter2@" + secure.Addr().String()

	require.NoError(t, write(t.Context(), dial(t, url+"?tlsCaFile="+ca)))
	der := filepath.Join(t.TempDir(), "ca.der")
	require.NoError(t, os.WriteFile(der, donor.Certificate().Raw, 0o600))
	require.NoError(t, write(t.Context(), dial(t, url+"?tlsCaFile="+der)))
	require.NoError(t, write(t.Context(), dial(t, url+"?tlsVerifyCert=false")))
	for url, want := range map[string]struct {
		err    error
		remedy string
	}{
		url:                                    {eventlog.ErrCertificate, "set tlsCaFile"},
		url + "?tls=false":                     {eventlog.ErrUnavailable, "remove tls=false"},
		"esdb://" + newFake(t).Addr().String(): {eventlog.ErrUnavailable, "add tls=false"},
	} {
		err := dialError(t, url)
		require.ErrorIs(t, err, want.err)
		_, remedy := eventlog.Explain(err)
		assert.Contains(t, remedy, want.remedy, err)
	}
}

func (f *fake) requirePassword(user, password string) {
	want := []string{"Basic " + base64.StdEncoding.EncodeToString([]byte(user+":"+password))}
	f.set(func() {
		f.refuse = func(call grpc.ServerStream) error {
			if slices.Equal(metadata.ValueFromIncomingContext(call.Context(), "authorization"), want) {
				return nil
			}
			return status.Error(codes.Unauthenticated, "")
		}
	})
}

func TestDialSendsCredentials(t *testing.T) {
	f := newFake(t)
	f.requirePassword("me", "p@ss")
	as := func(user string) string { return strings.Replace(f.url(), "//", "//"+user+"@", 1) }
	require.NoError(t, write(t.Context(), dial(t, as("me:p@ss"))))
	require.ErrorIs(t, dialError(t, as("me:hunter2")), eventlog.ErrCredentials)
	require.ErrorContains(t, dialError(t, as("me")), "no password")

	log, err := parse(t, as("me")).WithPassword("p@ss").Dial(t.Context())
	require.NoError(t, err)
	require.NoError(t, log.Close())
	_, err = parse(t, f.url()).WithPassword("p@ss").Dial(t.Context())
	require.ErrorContains(t, err, "no user")
}

func TestDialFindsTheLeader(t *testing.T) {
	for _, loopback := range []string{"127.0.0.1:0", "[::1]:0"} {
		t.Run(loopback, func(t *testing.T) {
			leader, follower, broken := listen(t, loopback), listen(t, loopback), listen(t, loopback)
			follower.follow(leader.Addr())
			follower.set(func() {
				follower.members = []*gossip.MemberInfo{follower.member(gossip.MemberInfo_Follower), leader.member(gossip.MemberInfo_Leader)}
			})
			broken.refuseAll(status.Error(codes.Unavailable, "Server Is Not Ready"))
			for _, url := range []string{
				follower.url(),
				strings.Replace(follower.url(), "esdb", "kurrentdb+discover", 1),
				strings.Replace(follower.url(), "//", "//"+broken.Addr().String()+",", 1),
			} {
				require.NoError(t, write(t.Context(), dial(t, url)), url)
			}
			follower.awaitNoConnection(t)
			require.ErrorContains(t, dialError(t, strings.Replace(broken.url(), "esdb", "esdb+discover", 1)), "the store is unavailable")
		})
	}
}

func TestDialWantsALeaderThatTakesAppends(t *testing.T) {
	f := newFake(t)
	f.refuseAppends(inAnswer(codes.OK, "Server Is Not Ready", &shared.Empty{}))
	require.ErrorIs(t, dialError(t, f.url()), eventlog.ErrUnavailable)

	f.refuseAppends(inAnswer(codes.PermissionDenied, "AccessDenied", &shared.AccessDenied{}))
	require.ErrorIs(t, write(t.Context(), dial(t, f.url())), eventlog.ErrDenied, "an account that may only read gets in")
}

func TestDialAsksGossipIfTheProbeIsDenied(t *testing.T) {
	leader, follower := newFake(t), newFake(t)
	follower.refuseAll(status.Error(codes.PermissionDenied, "Access Denied"))
	follower.set(func() {
		follower.members = []*gossip.MemberInfo{follower.member(gossip.MemberInfo_Follower), leader.member(gossip.MemberInfo_Leader)}
	})
	require.NoError(t, write(t.Context(), dial(t, follower.url())))
}

// listenSilently gives the address of a host that accepts connections, and says nothing.
func listenSilently(t *testing.T, address string) string {
	t.Helper()
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", address)
	require.NoError(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	return listener.Addr().String()
}

func TestDialPassesHostsThatHang(t *testing.T) {
	for _, loopback := range []string{"127.0.0.1:0", "[::1]:0"} {
		t.Run(loopback, func(t *testing.T) {
			healthy, frozen := listen(t, loopback), listen(t, loopback)
			frozen.hang()
			hosts := []string{listenSilently(t, loopback), frozen.Addr().String(), healthy.Addr().String()}
			// A host that was waited for would outlast the tests.
			url := "esdb://u:p@" + strings.Join(hosts, ",") + "?tls=false&gossipTimeout=1h&defaultDeadline=1h"
			require.NoError(t, write(t.Context(), dial(t, url)))

			healthy.refuseAll(status.Error(codes.Unauthenticated, ""))
			require.ErrorIs(t, dialError(t, url), eventlog.ErrCredentials)
		})
	}
}

func TestDialAndAnAdvertisedAddressThatCannotBeReached(t *testing.T) {
	gone, node := newFake(t), newFake(t)
	require.NoError(t, gone.Close())
	url := strings.Replace(node.url(), "esdb", "esdb+discover", 1)

	node.set(func() { node.members = []*gossip.MemberInfo{gone.member(gossip.MemberInfo_Leader)} })
	require.NoError(t, write(t.Context(), dial(t, url)), "a node that leads is used at the address given")

	node.follow(gone.Addr())
	err := dialError(t, url)
	require.ErrorIs(t, err, eventlog.ErrUnavailable)
	cause, remedy := eventlog.Explain(err)
	assert.Contains(t, cause, "the leader is "+gone.Addr().String())
	assert.Contains(t, remedy, "--advertise-host-to-client-as")
}

func TestDialEndsWithItsContext(t *testing.T) {
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
	defer cancel()
	_, err := parse(t, "esdb://"+listenSilently(t, "127.0.0.1:0")+"?tls=false&gossipTimeout=1h").Dial(ctx)
	require.ErrorIs(t, err, context.DeadlineExceeded)
	require.ErrorContains(t, err, hangRemedy)
}

func TestDialTakesSilenceForUnavailable(t *testing.T) {
	frozen := newFake(t)
	frozen.hang()
	for _, url := range []string{
		frozen.url() + "&defaultDeadline=20ms",
		"esdb://" + listenSilently(t, "127.0.0.1:0") + "?gossipTimeout=20ms",
	} {
		err := dialError(t, url)
		require.ErrorIs(t, err, eventlog.ErrUnavailable)
		_, remedy := eventlog.Explain(err)
		assert.Equal(t, hangRemedy, remedy)
	}
}

func TestDialAsksForThePasswordEachTime(t *testing.T) {
	f := newFake(t)
	f.requirePassword("me", "new")
	password := "old"
	config := parse(t, strings.Replace(f.url(), "//", "//me@", 1)).WithPasswordFunc(func() (string, error) { return password, nil })
	_, err := config.Dial(t.Context())
	require.ErrorIs(t, err, eventlog.ErrCredentials)

	password = "new"
	log, err := config.Dial(t.Context())
	require.NoError(t, err)
	require.NoError(t, log.Close())

	_, err = config.WithPasswordFunc(func() (string, error) { return "", os.ErrNotExist }).Dial(t.Context())
	require.ErrorIs(t, err, os.ErrNotExist)
}

func callers(ctx context.Context, log eventlog.Log) []func() error {
	return []func() error{
		func() error { return write(ctx, log) },
		func() error { _, _, err := eventlog.Last(ctx, log, "s"); return err },
		func() error { _, _, err := eventlog.First(log.Subscribe(ctx, "s", 0)); return err },
		func() error { _, err := eventlog.Head(ctx, log); return err },
	}
}

func TestNothingGrowsOverFailedDialsAndReconnects(t *testing.T) {
	leader, follower, gone := newFake(t), newFake(t), newFake(t)
	gone.refuseAll(status.Error(codes.Unavailable, "Server Is Not Ready"))
	follower.follow(gone.Addr())
	baseline := goleak.IgnoreCurrent()

	const rounds = 40
	for round := range rounds {
		require.ErrorIs(t, dialError(t, gone.url()), eventlog.ErrUnavailable)
		require.ErrorContains(t, dialError(t, follower.url()), "the leader is "+gone.Addr().String())

		leader.refuseAll(nil)
		log := dial(t, leader.url())
		calls := callers(t.Context(), log)
		var calling sync.WaitGroup
		for _, call := range calls {
			calling.Go(func() {
				err := call()
				for err == nil {
					err = call()
				}
				assert.ErrorIs(t, err, eventlog.ErrUnavailable)
			})
		}
		if round%2 == 0 {
			leader.refuseAll(status.Error(codes.Unavailable, "Server Is Not Ready"))
		} else {
			leader.follow(gone.Addr())
		}
		calling.Wait()
		leader.refuseAll(nil)
		require.ErrorIs(t, write(t.Context(), log), eventlog.ErrUnavailable, "it stays spent")
		require.NoError(t, log.Close())
	}

	assert.EqualValues(t, rounds, leader.accepted.Load(), "the client made no connection of its own")
	assert.EqualValues(t, 2*rounds, gone.accepted.Load())
	for _, f := range []*fake{leader, follower, gone} {
		f.awaitNoConnection(t)
	}
	for deadline := time.Now().Add(time.Minute); goleak.Find(baseline) != nil && time.Now().Before(deadline); {
		time.Sleep(time.Millisecond)
	}
	goleak.VerifyNone(t, baseline)
}
