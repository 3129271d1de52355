package junction_test

import (
	"context"
	"encoding/json"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/detecting-tension/detecting-tension/eventlog"
	"github.com/detecting-tension/detecting-tension/input"
	"github.com/detecting-tension/detecting-tension/internal/flowtest"
	"github.com/detecting-tension/detecting-tension/internal/teststore"
	"github.com/detecting-tension/detecting-tension/junction"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func pick[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }

// oddEvent is made of the parts on which two JSON readers are likeliest to disagree.
func oddEvent(random *rand.Rand, node string) eventlog.Event {
	quoted, _ := json.Marshal(node)
	value := func() string {
		return pick(random, string(quoted), string(quoted), `"other"`, "7", "7.0", "7e0", `"7"`, `"\u0037"`, "-0", "9007199254740993", "9007199254740992",
			"true", `"true"`, "null", "{}", "[7]", "\"a\u2028b\u2029\"", `"a\"7, 7\\"`)
	}
	body := pick(random,
		`{"owner":{"id":`+value()+`}}`, ` {"owner" : {"id":`+value()+`,"id":`+value()+"}}\r\n", `{"owner":`+value()+`}`, `{"own\u0065r":{"id":`+value()+`}}`,
		`{"n":`+value()+`,"ok":`+value()+`}`, `{"text":`+value()+`,"n":`+value()+`,"ok":true}`, `{"constructor":{"name":`+value()+`}}`,
		"\ufeff"+`{"owner":{"id":`+value()+`}}`, `{"owner":{"id":`+value(), value(), "{}", "", "\xff\x00")
	metadata := pick(random, "", "text", "[]", `{"$correlationId":`+value()+`}`, `{"$correlationId":"2024-01-02T03:04:05+01:00"}`, `{"$correlationId":"007"}`,
		`{"$correlationId":"a\ud800b"}`, "{\"$correlationId\":\"\xff\"}", `{"$correlationId":"é😀\u2028"}`, `{"$correlationId":"`+strings.Repeat("é", pick(random, 512, 513))+`"}`)
	// The server shows a projection no event that is marked as JSON and is not.
	return eventlog.Event{ID: uuid.New(), Type: pick(random, "A", "A", "B", "toString"), JSON: json.Valid([]byte(body)) && random.IntN(2) == 0, Data: []byte(body), Metadata: []byte(metadata)}
}

func TestTheScriptAndTheGoRoutesAgree(t *testing.T) {
	teststore.Each(t, func(t *testing.T, store teststore.Store) {
		for seed, suffix := range []string{"", `"];throw 1;//'\` + "`${x}\u2028</script> é*"} {
			ctx, cancel := context.WithTimeout(t.Context(), flowtest.Patience)
			defer cancel()
			log, node := store.Log(t), teststore.Name(t)+suffix
			table, err := junction.NewTable(node, []junction.Route{
				{Stream: "{node}_a", Type: "A", Where: map[string]string{"owner.id": "{node}"}, Input: input.LocalProposalAccepted},
				{Stream: "{node}_*", Type: "A", Where: map[string]string{"owner.id": "9007199254740993"}, Input: input.LocalProposalStaged},
				{Stream: "{node}_*", Type: "A", Where: map[string]string{"n": "7", "ok": "true"}, Input: input.ConsensusReached},
				{Stream: "{node}_*", Type: "B", Where: map[string]string{"constructor.name": "7"}, Input: input.LocalProposalStaged},
				{Stream: "{node}_b", Type: "B", Input: input.ConsensusReached},
			})
			require.NoError(t, err)
			start, err := eventlog.Head(ctx, log)
			require.NoError(t, err)
			random := rand.New(rand.NewPCG(uint64(seed), 0))
			for range 40 {
				events := make([]eventlog.Event, 25)
				for i := range events {
					events[i] = oddEvent(random, node)
				}
				_, err := log.Append(ctx, node+pick(random, "_a", "_a", "_ab", "_b", "c"), eventlog.Any, events...)
				require.NoError(t, err)
			}
			head, err := eventlog.Head(ctx, log)
			require.NoError(t, err)
			var want []input.Input
			origins := map[uuid.UUID]eventlog.Record{}
			for record, err := range eventlog.ReadAll(ctx, log, start, head, table.Prefixes()) {
				require.NoError(t, err)
				origins[record.ID] = record
				if in, ok := table.MatchOne(record); ok {
					want = append(want, in)
				}
			}
			require.Greater(t, len(want), 100)

			projection := table.Projection("")
			require.NoError(t, projection.Install(ctx, log))
			for record, err := range log.Subscribe(ctx, projection.Target, 0) {
				require.NoError(t, err, "waiting for %s", origins[want[0].ID].Data)
				emitted, err := input.Decode(record)
				require.NoError(t, err)
				got := emitted.Inputs[0]
				got.Created, want[0].Created = time.Time{}, time.Time{}
				require.Equal(t, want[0], got, "Go routed %q, the script %q", origins[want[0].ID].Data, origins[got.ID].Data)
				if want = want[1:]; len(want) == 0 {
					break
				}
			}
			_, err = projection.Uninstall(ctx, log)
			require.NoError(t, err)
		}
	})
}
