package esdb

import (
	"context"
	"fmt"
	"math"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/EventStore/EventStore-Client-Go/v4/protos/shared"
	"github.com/EventStore/EventStore-Client-Go/v4/protos/streams"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	rpcstatus "google.golang.org/genproto/googleapis/rpc/status"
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
		got = append(got, record.Revision)
		if record.Revision == 4 {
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
		got = append(got, fmt.Sprint([]string{"appeared", "scanned", "caught up"}[message.Kind], " ", message.Position.Commit))
		if message.Revision == 5 {
			break
		}
	}
	assert.Equal(t, []string{"appeared 40", "scanned 50", "appeared 60", "caught up 60", "appeared 70"}, got)
	assert.Equal(t, []uint64{30, 20, 30, 10, 30, 60, 40, 60}, f.askedPositions())
}

func TestSubscribeAllPassesOverTheCheckpointOfVersion24(t *testing.T) {
	_, log := scripted(t, sending(checkpoint(math.MaxUint64, math.MaxUint64), caughtUp(), event(0, 10)))
	var got []eventlog.Position
	for message, err := range log.SubscribeAll(t.Context(), eventlog.Position{}, []string{"s"}) {
		require.NoError(t, err)
		got = append(got, message.Position)
		if message.Kind == eventlog.Appeared {
			break
		}
	}
	assert.Equal(t, []eventlog.Position{{}, {Commit: 10, Prepare: 10}}, got)
}

func TestAForeignPositionIsNamed(t *testing.T) {
	for _, c := range []struct {
		version, text string
		isForeign     bool
	}{
		{"23.10.8.0", "Unexpected ReadAllResult: Error", true},
		{"24.6.0-prerelease", "Unexpected ReadAllResult: Error", true},
		{"24.10.14", "Unexpected ReadAllResult: InvalidPosition", true},
		{"24.10.14", "Unexpected ReadAllResult: Error", false},
		{"26.1.0-rc.1", "Unexpected ReadAllResult: Error", false},
	} {
		failure := answer{end: status.Error(codes.Unknown, c.text)}
		f, log := scripted(t, failure, failure)
		f.set(func() { f.version = c.version })
		_, _, subscribing := eventlog.First(eventlog.ReadAll(t.Context(), log, eventlog.Position{Commit: 7}, eventlog.Position{Commit: 9}, []string{"s"}))
		_, _, reading := log.FirstAfter(t.Context(), eventlog.Position{Commit: 7}, []string{"s"})
		for _, err := range []error{subscribing, reading} {
			require.Error(t, err)
			assert.Equal(t, c.isForeign, strings.Contains(err.Error(), "C:7/P:0 is no position in this store's log"), c)
		}
	}
}

func TestFirstAfterDownloadsTheRecordAtItsPositionOnce(t *testing.T) {
	misaligned := answer{end: status.Error(codes.Unknown, "Unexpected FilteredReadAllResult: InvalidPosition")}
	f, log := scripted(t, sending(event(0, 10)), sending(), misaligned, sending(event(0, 10)), sending(event(0, 10)))
	for range 4 {
		_, found, err := log.FirstAfter(t.Context(), eventlog.Position{Commit: 10, Prepare: 10}, []string{"s"})
		require.NoError(t, err)
		assert.False(t, found)
	}
	end := 10 + eventlog.Record{Stream: "s"}.StoredSize()
	assert.Equal(t, []uint64{10, end, end, 10, 10}, f.askedPositions(), "and it stops skipping if the server finds no record there")
}

func (f *fake) askedPositions() []uint64 {
	f.mu.Lock()
	defer f.mu.Unlock()
	var positions []uint64
	for _, asked := range f.asked {
		positions = append(positions, asked.GetAll().GetPosition().GetCommitPosition())
	}
	return positions
}

func TestReadTakesAnEventOf16MiB(t *testing.T) {
	large := event(0, 10)
	large.GetEvent().GetEvent().Data = make([]byte, 16<<20)
	_, log := scripted(t, sending(large))
	record, _, err := eventlog.Last(t.Context(), log, "s")
	require.NoError(t, err)
	assert.Len(t, record.Data, 16<<20)
}

func TestReadGivesNoPositionInAnOldTransaction(t *testing.T) {
	_, log := scripted(t, sending(event(3, math.MaxUint64)))
	record, _, err := eventlog.Last(t.Context(), log, "s")
	require.NoError(t, err)
	assert.Equal(t, eventlog.Locator{Stream: "s", Revision: 3}, record.Locator())
}

func TestWhichFailuresSpendALog(t *testing.T) {
	for _, c := range []struct {
		code   codes.Code
		text   string
		want   error
		spends bool
	}{
		{codes.Aborted, "Operation timed out: Commit phase timeout.", eventlog.ErrTimeout, false},
		{codes.PermissionDenied, "Access Denied", eventlog.ErrDenied, false},
		{codes.FailedPrecondition, "Event stream 'failed due to WrongExpectedVersion' is deleted.", eventlog.ErrTombstoned, false},
		{codes.Unauthenticated, "", eventlog.ErrCredentials, true},
		{codes.Unavailable, "Server Is Not Ready", eventlog.ErrUnavailable, true},
		{codes.Unknown, "No leader info available in response", eventlog.ErrUnavailable, true},
	} {
		f, log := scripted(t, answer{end: status.Error(c.code, c.text)})
		_, _, err := eventlog.Last(t.Context(), log, "s")
		require.ErrorIs(t, err, c.want)
		f.refuseAll(nil)
		assert.Equal(t, c.spends, write(t.Context(), log) != nil, "spent by %v", err)
	}
}

func TestRefusalsOfAnAppend(t *testing.T) {
	for _, c := range []struct {
		refusal *rpcstatus.Status
		want    error
		spends  bool
	}{
		{inAnswer(codes.DeadlineExceeded, "Timeout", &shared.Timeout{}), eventlog.ErrTimeout, false},
		{inAnswer(codes.PermissionDenied, "AccessDenied", &shared.AccessDenied{}), eventlog.ErrDenied, false},
		{inAnswer(codes.InvalidArgument, "MaximumAppendEventSizeExceeded", &shared.Empty{}), eventlog.ErrTooLarge, false},
		{inAnswer(codes.OK, "Server Is Not Ready", &shared.Empty{}), eventlog.ErrUnavailable, true},
	} {
		f, log := scripted(t)
		f.refuseAppends(c.refusal)
		require.ErrorIs(t, write(t.Context(), log), c.want)
		f.refuseAppends(nil)
		assert.Equal(t, c.spends, write(t.Context(), log) != nil, c.refusal)
	}
}

func TestAppendsShareACallUntilOneIsDenied(t *testing.T) {
	f, log := scripted(t)
	for range 3 {
		require.NoError(t, write(t.Context(), log))
	}
	f.refuseAppends(inAnswer(codes.PermissionDenied, "AccessDenied", &shared.AccessDenied{}))
	require.ErrorIs(t, write(t.Context(), log), eventlog.ErrDenied)
	assert.EqualValues(t, 1, f.batchCalls.Load())

	f.refuseAppends(nil)
	require.NoError(t, write(t.Context(), log))
	assert.EqualValues(t, 2, f.batchCalls.Load(), "the server must look up the account's groups again")
}

func TestAStoreThatHangsGivesARemedy(t *testing.T) {
	f := newFake(t)
	log := dial(t, f.url())
	f.hang()
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
	defer cancel()
	for _, call := range callers(ctx, log) {
		err := call()
		require.ErrorIs(t, err, context.DeadlineExceeded)
		require.ErrorContains(t, err, hangRemedy)
	}

	log.(*connection).options.callTimeout = 20 * time.Millisecond
	for _, call := range callers(t.Context(), log) {
		err := call()
		require.ErrorIs(t, err, eventlog.ErrTimeout)
		require.ErrorContains(t, err, hangRemedy)
	}

	log.(*connection).options.callTimeout = time.Minute
	f.refuseAll(nil)
	require.NoError(t, write(t.Context(), log), "appends leave the call that fell silent")
}

func TestAnswersAboutProjections(t *testing.T) {
	for _, c := range []struct {
		code codes.Code
		text string
		want error
	}{
		{codes.Unknown, "Envelope callback expected Updated, received Conflict instead", eventlog.ErrExists},
		{codes.AlreadyExists, "Projection 'p' already exists", eventlog.ErrExists},
		{codes.Unknown, "Envelope callback expected Updated, received NotFound instead", eventlog.ErrNoSuchProjection},
		{codes.NotFound, "Projection 'p' not found", eventlog.ErrNoSuchProjection},
		{codes.Unknown, "Envelope callback expected Updated, received NotAuthorized instead", eventlog.ErrDenied},
	} {
		f, log := scripted(t)
		f.refuseAll(status.Error(c.code, c.text))
		require.ErrorIs(t, log.CreateProjection(t.Context(), "p", ""), c.want)
	}

	f, log := scripted(t)
	f.refuseAll(status.Error(codes.Unknown, "Exception was thrown by handler."))
	_, err := log.Projections(t.Context())
	_, remedy := eventlog.Explain(err)
	assert.Contains(t, remedy, "syntax error")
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
