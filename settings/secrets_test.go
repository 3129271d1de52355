package settings_test

import (
	"encoding/base64"
	"net"
	"os"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/detecting-tension/detecting-tension/eventlog"
	"github.com/detecting-tension/detecting-tension/settings"
)

func TestThePasswordFileIsReadAtEachConnection(t *testing.T) {
	var sent atomic.Pointer[[]string]
	server := grpc.NewServer(grpc.UnknownServiceHandler(grpc.StreamHandler(func(_ any, stream grpc.ServerStream) error {
		sent.Store(new(metadata.ValueFromIncomingContext(stream.Context(), "authorization")))
		return status.Error(codes.Unauthenticated, "")
	})))
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	go server.Serve(listener) //nolint:errcheck // It ends at Stop.
	defer server.Stop()

	s := call{flags: "password-file=secret store=esdb://admin:old@" + listener.Addr().String() + "?tls=false"}.must(t)
	for saved, password := range map[string]string{"first": "first", "p w \n": "p w ", "\ufeffsecond\r\n  \r\n": "second", "\xff\xfep\x00\r\x00\n\x00": "p"} {
		require.NoError(t, os.WriteFile("secret", []byte(saved), 0o600))
		_, err := s.Store.Dial(t.Context())
		require.ErrorIs(t, err, eventlog.ErrCredentials)
		assert.Equal(t, []string{"Basic " + base64.StdEncoding.EncodeToString([]byte("admin:"+password))}, *sent.Load())
	}

	require.NoError(t, os.Remove("secret"))
	_, err = s.Store.Dial(t.Context())
	assert.ErrorContains(t, err, "password-file: the file cannot be read")
}

func TestAConnectionStringInTheWrongPlaceShowsNoPassword(t *testing.T) {
	const misplaced = "esdb://admin:hunter2@localhost:2113"
	use := settings.Use{Takes: settings.All}
	for _, key := range use.Keys() {
		_, err := settings.Load(use, map[string][]string{key.Name: {misplaced}}, nil)
		if err != nil {
			assert.NotContains(t, err.Error(), "hunter2", key.Name)
		}
	}
}
