// Package teststore gives end-to-end tests their stores: the embedded one in
// process, the same behind gRPC, and the server that TENSION_TEST_STORE names.
//
// An embedded store is new and ends with its test. The named server is shared
// and keeps what it is given, so tests take their names from [Name].
package teststore

import (
	"context"
	"crypto/rand"
	"net"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/detecting-tension/detecting-tension/eventlog"
	"github.com/detecting-tension/detecting-tension/eventlog/embedded"
	"github.com/detecting-tension/detecting-tension/eventlog/esdb"
)

// Variable holds the connection string of a real server, with an administrator's account.
const Variable = "TENSION_TEST_STORE"

// Store is a store that is up.
type Store struct {
	Dial eventlog.Dialer
	// URL is the connection string. It is empty for a store in process.
	URL string

	// embedded is nil for the named server.
	embedded *embedded.Store
}

// Log dials the store, and closes the connection when the test ends.
func (s Store) Log(t testing.TB) eventlog.Log {
	t.Helper()
	log, err := s.Dial(t.Context())
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, log.Close()) })
	return log
}

// Each runs a test as the subtests "embedded", "grpc" and, if a server is named, "real".
func Each(t *testing.T, test func(t *testing.T, store Store)) {
	t.Helper()
	t.Run("embedded", func(t *testing.T) { test(t, Embedded(t)) })
	t.Run("grpc", func(t *testing.T) { test(t, GRPC(t)) })
	if os.Getenv(Variable) != "" {
		t.Run("real", func(t *testing.T) { test(t, Serve(t)) })
	}
}

// Serve gives a store with a URL: the named server, or else [GRPC].
func Serve(t testing.TB) Store {
	t.Helper()
	if url := os.Getenv(Variable); url != "" {
		return at(t, url)
	}
	return GRPC(t)
}

// Embedded gives an empty store in process.
func Embedded(t testing.TB, options ...embedded.Option) Store {
	t.Helper()
	store := open(t, options)
	return Store{Dial: store.Dial, embedded: store}
}

// GRPC gives an empty embedded store, reached through the esdb engine.
func GRPC(t testing.TB, options ...embedded.Option) Store {
	t.Helper()
	store := open(t, options)
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	require.NoError(t, err)
	// The test's own context ends too soon for the cleanups that use the store.
	ctx, stop := context.WithCancel(context.WithoutCancel(t.Context()))
	served := make(chan error)
	go func() { served <- store.Serve(ctx, listener) }()
	t.Cleanup(func() {
		stop()
		require.NoError(t, <-served)
	})
	reached := at(t, "esdb://"+listener.Addr().String()+"?tls=false")
	reached.embedded = store
	return reached
}

// Name gives ten lower-case letters and digits, the first a letter, that no
// other test has. It suits a node, a stream and a projection.
func Name(t testing.TB) string {
	t.Helper()
	return "n" + strings.ToLower(rand.Text()[:9])
}

func open(t testing.TB, options []embedded.Option) *embedded.Store {
	t.Helper()
	store, err := embedded.Open(t.TempDir(), append([]embedded.Option{embedded.WithoutSync()}, options...)...)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, store.Close()) })
	return store
}

func at(t testing.TB, url string) Store {
	t.Helper()
	config, err := esdb.Parse(url)
	require.NoError(t, err)
	return Store{Dial: config.Dial, URL: url}
}
