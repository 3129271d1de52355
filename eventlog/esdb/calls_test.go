package esdb

import (
	"fmt"
	"math"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/EventStore/EventStore-Client-Go/v4/protos/shared"
	"github.com/EventStore/EventStore-Client-Go/v4/protos/streams"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/detecting-tension/detecting-tension/eventlog"
)

func event(revision, position uint64) *streams.ReadResp {
	return &streams.ReadResp{Content: &streams.ReadResp_Event{Event: &streams.ReadResp_ReadEvent{Event: &streams.ReadResp_ReadEvent_RecordedEvent{
		StreamIdentifier: &shared.StreamIdentifier{StreamName: []byte("s")}, StreamRevision: revision,
		CommitPosition: position, PreparePosition: position, Metadata: map[string]string{"created": "0"},
	}}}}
}

func checkpoint(commit, prepare uint64) *streams.ReadResp {
	return &streams.ReadResp{Content: &streams.ReadResp_Checkpoint_{Checkpoint: &streams.ReadResp_Checkpoint{CommitPosition: commit, PreparePosition: prepare}}}
}

func caughtUp() *streams.ReadResp {
	return &streams.ReadResp{Content: &streams.ReadResp_CaughtUp_{CaughtUp: &streams.ReadResp_CaughtUp{}}}
}

func sending(messages ...*streams.ReadResp) answer { return answer{messages: messages} }

func (a answer) thenTooSlow() answer {
	a.end = status.Error(codes.Aborted, "Operation timed out: Consumer too slow to handle event while live. Client resubscription required.")
	return a
}

func scripted(t *testing.T, answers ...answer) (*fake, eventlog.Log) {
	f := newFake(t)
	log := dial(t, f.url())
	f.set(func() { f.answers = answers })
	return f, log
}

func TestSubscribeRepairsTheSwitchToLive(t *testing.T) {
	f, log := scripted(t,
		sending(event(0, 10), caughtUp(), event(2, 30), event(3, 40)).thenTooSlow(), // It skips 1.
		sending(event(1, 20), event(2, 30)),
		sending(event(4, 50)),
	)
	var got []uint64
	for record, err := range log.Subscribe(t.Context(), "s", 0) {
		require.NoError(t, err)
		if got = append(got, record.Revision); record.Revision == 4 {
			break
		}
	}
	assert.Equal(t, []uint64{0, 1, 2, 3, 4}, got)
	f.set(func() { assert.EqualValues(t, 3, f.asked[2].GetStream().GetRevision()) })
}

func TestSubscribeAllStartsAtALivingRecordAndNeverGoesBack(t *testing.T) {
	f, log := scripted(t,
		sending(event(1, 20)), sending(), // The anchor at 20 is scavenged as the subscription opens.
		sending(event(0, 10)), sending(event(2, 30), event(3, 40), checkpoint(50, 0), event(4, 60), caughtUp(), checkpoint(55, 55)).thenTooSlow(),
		sending(event(0, 10)),
		sending(event(3, 40)), sending(event(4, 60), caughtUp(), event(5, 70)),
		sending(event(3, 40)),
	)
	var got []string
	for message, err := range log.SubscribeAll(t.Context(), eventlog.Position{Commit: 30, Prepare: 30}, []string{"s"}) {
		require.NoError(t, err)
		if got = append(got, fmt.Sprint([]string{"appeared", "scanned", "caught up"}[message.Kind], " ", message.Position.Commit)); message.Revision == 5 {
			break
		}
	}
	assert.Equal(t, []string{"appeared 40", "scanned 50", "appeared 60", "caught up 60", "appeared 70"}, got)
	f.set(func() {
		var from []uint64
		for _, asked := range f.asked {
			from = append(from, asked.GetAll().GetPosition().GetCommitPosition())
		}
		assert.Equal(t, []uint64{30, 20, 30, 10, 30, 60, 40, 60}, from)
	})
}

func TestSubscribeAllNamesAForeignPosition(t *testing.T) {
	_, log := scripted(t, answer{end: status.Error(codes.Unknown, "Unexpected ReadAllResult: Error")})
	_, _, err := eventlog.First(eventlog.ReadAll(t.Context(), log, eventlog.Position{Commit: 7}, eventlog.Position{Commit: 9}, []string{"s"}))
	require.ErrorContains(t, err, "C:7/P:0 is no position in this store's log")
}

func TestReadGivesNoPositionInAnOldTransaction(t *testing.T) {
	_, log := scripted(t, sending(event(3, math.MaxUint64)))
	record, _, err := eventlog.Last(t.Context(), log, "s")
	require.NoError(t, err)
	assert.Equal(t, eventlog.Locator{Stream: "s", Revision: 3}, record.Locator())
}

func TestOnlyTheLossOfTheLeaderSpendsALog(t *testing.T) {
	large := make([]eventlog.Event, 1000) // Still being sent when the refusal arrives.
	for i := range large {
		large[i] = eventlog.Event{Type: "T", Data: make([]byte, 1000)}
	}
	for _, c := range []struct {
		code codes.Code
		text string
		want error
	}{
		{codes.Aborted, "Operation timed out: Commit phase timeout.", eventlog.ErrTimeout},
		{codes.PermissionDenied, "Access Denied", eventlog.ErrDenied},
		{codes.Unauthenticated, "", eventlog.ErrCredentials},
		{codes.FailedPrecondition, "Event stream 'received Conflict' is deleted.", eventlog.ErrTombstoned},
		{codes.InvalidArgument, "Maximum Append Size of 1024 Exceeded.", eventlog.ErrTooLarge},
		{codes.Unavailable, "Server Is Not Ready", eventlog.ErrUnavailable},
		{codes.Unknown, "No leader info available in response", eventlog.ErrUnavailable},
	} {
		f, log := scripted(t)
		f.refuseAll(status.Error(c.code, c.text))
		_, err := log.Append(t.Context(), "s", eventlog.Any, large...)
		require.ErrorIs(t, err, c.want)
		f.refuseAll(nil)
		assert.Equal(t, c.want == eventlog.ErrUnavailable || c.want == eventlog.ErrCredentials, write(t.Context(), log) != nil, "spent by %v", err) //nolint:errorlint // The sentinel itself.
	}
}

// With --run-projections=None, 23.10 answers with no gRPC status at all.
func TestProjectionsOnAServerThatHasNoRouteForThem(t *testing.T) {
	f := newFake(t)
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !strings.Contains(r.URL.Path, ".Projections/") {
			f.server.ServeHTTP(w, r)
			return
		}
		w.Header().Set("Content-Type", "application/grpc")
		w.WriteHeader(http.StatusNotFound)
	}))
	server.Config.Protocols = new(http.Protocols)
	server.Config.Protocols.SetUnencryptedHTTP2(true)
	server.Start()
	defer server.Close()
	config, err := Parse("esdb://" + server.Listener.Addr().String() + "?tls=false")
	require.NoError(t, err)
	log, err := config.Dial(t.Context())
	require.NoError(t, err)
	defer log.Close()

	_, err = log.Projections(t.Context())
	require.ErrorIs(t, err, eventlog.ErrNoProjections)
	require.ErrorIs(t, log.CreateProjection(t.Context(), "p", ""), eventlog.ErrNoProjections)
}

func TestProjectionsOnAServerWithNoneOrGone(t *testing.T) {
	f, log := scripted(t)
	_, err := log.Projections(t.Context())
	require.ErrorIs(t, err, eventlog.ErrNoProjections)
	require.ErrorIs(t, log.CreateProjection(t.Context(), "p", ""), eventlog.ErrNoProjections)
	f.server.Stop()
	_, err = log.Projections(t.Context())
	require.ErrorIs(t, err, eventlog.ErrUnavailable)
}
