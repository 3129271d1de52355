package esdb_test

import (
	"context"
	"fmt"
	"testing"

	client "github.com/EventStore/EventStore-Client-Go/v4/esdb"
	"github.com/google/uuid"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/detecting-tension/detecting-tension/eventlog"
	"github.com/detecting-tension/detecting-tension/eventlog/embedded"
	"github.com/detecting-tension/detecting-tension/internal/teststore"
)

func sized(bytes int) eventlog.Event {
	return eventlog.Event{ID: uuid.New(), Type: "T", Data: make([]byte, bytes)}
}

func TestALowerAppendLimitSpendsNothing(t *testing.T) {
	log := teststore.GRPC(t, embedded.WithAppendLimit(64<<10)).Log(t)
	events := []eventlog.Event{sized(40 << 10), sized(40 << 10)}
	_, err := log.Append(t.Context(), "s", eventlog.NoStream, events...)
	require.ErrorIs(t, err, eventlog.ErrTooLarge)
	require.ErrorContains(t, err, "65536 bytes")

	last, err := log.Append(t.Context(), "s", eventlog.NoStream, events[0])
	require.NoError(t, err)
	assert.Zero(t, last)
}

func TestEachOfManyAppendsGetsItsOwnAnswer(t *testing.T) {
	log := teststore.Serve(t).Log(t)
	prefix := teststore.Name(t)
	var writers errgroup.Group
	for count := 1; count <= 64; count++ {
		writers.Go(func() error {
			stream := fmt.Sprint(prefix, "-", count)
			abandoned, cancel := context.WithCancel(t.Context())
			go cancel()
			_, _ = log.Next(abandoned, stream)

			events := make([]eventlog.Event, count)
			for i := range events {
				events[i] = sized(1)
			}
			last, err := log.Append(t.Context(), stream, eventlog.NoStream, events...)
			if err != nil {
				return err
			}
			next, err := log.Next(t.Context(), stream)
			assert.EqualValues(t, count-1, last)
			assert.EqualValues(t, count, next)
			return err
		})
	}
	require.NoError(t, writers.Wait())
}

func TestTheOfficialClientSeesTheSameEvents(t *testing.T) {
	store := teststore.Serve(t)
	log := store.Log(t)
	stream := teststore.Name(t)
	config, err := client.ParseConnectionString(store.URL)
	require.NoError(t, err)
	config.Logger = client.NoopLogging()
	official, err := client.NewClient(config)
	require.NoError(t, err)
	defer official.Close()

	ours := eventlog.Event{ID: uuid.New(), Type: "Ours", JSON: true, Data: []byte(`{"a":1}`), Metadata: []byte(`{}`)}
	_, err = log.Append(t.Context(), stream, eventlog.NoStream, ours)
	require.NoError(t, err)
	theirs := client.EventData{EventID: uuid.New(), EventType: "Theirs", ContentType: client.ContentTypeBinary, Data: []byte{1}, Metadata: []byte{2}}
	_, err = official.AppendToStream(t.Context(), stream, client.AppendToStreamOptions{}, theirs)
	require.NoError(t, err)

	reading, err := official.ReadStream(t.Context(), stream, client.ReadStreamOptions{}, 2)
	require.NoError(t, err)
	defer reading.Close()
	var ids []uuid.UUID
	for record, err := range log.Read(t.Context(), stream, eventlog.Range{}) {
		require.NoError(t, err)
		resolved, err := reading.Recv()
		require.NoError(t, err)
		want := resolved.Event
		assert.Equal(t, eventlog.Record{
			Event: eventlog.Event{
				ID: want.EventID, Type: want.EventType, JSON: want.ContentType == "application/json",
				Data: want.Data, Metadata: want.UserMetadata,
			},
			Stream: want.StreamID, Revision: want.EventNumber, Position: eventlog.Position(want.Position), Created: want.CreatedDate,
		}, record)
		ids = append(ids, record.ID)
	}
	assert.Equal(t, []uuid.UUID{ours.ID, theirs.EventID}, ids)
}
