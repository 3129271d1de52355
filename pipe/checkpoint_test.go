package pipe

import (
	"fmt"
	"strings"
	"testing"

	"github.com/google/uuid"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/detecting-tension/detecting-tension/eventlog"
	"github.com/detecting-tension/detecting-tension/internal/teststore"
	"github.com/detecting-tension/detecting-tension/junction"
	"github.com/detecting-tension/detecting-tension/output"
	"github.com/detecting-tension/detecting-tension/statemachine"
)

// Every release must read these.
const (
	checkpointOfFormat1 = `{"format":1,"outputStream":"outputs","fingerprint":"10099cc45889449c-pull","nextOutput":3,"floor":{"commit":1,"prepare":1},"staged":5,"released":2,"pulled":true,` +
		`"position":{"commit":7,"prepare":7},"inputStream":"inputs","inputNext":9,"last":{"stream":"s","revision":0,"commit":7,"prepare":7},"tensed":false,"unanswered":2}`
	checkpointOfFormat2 = `{"format":2,"outputStream":"outputs","version":"10099cc45889449c-pull","cursor":{"position":{"commit":7,"prepare":7},"inputStream":"inputs","inputNext":9},` +
		`"snapshot":"5b0c5c1e-7f0e-4f6b-9d53-0d7a3c1b2e44","pages":1,"nodes":[{"node":"n1","fingerprint":"10099cc45889449c-pull","nextOutput":3,"floor":{"commit":1,"prepare":1},` +
		`"count":{"staged":5,"released":2,"memory":"AQEAAAAA","queue":{"proposals":[{"hash":"12","key":"4"}],"charged":[{"depth":3,"charges":20}],"unanswered":2}},` +
		`"last":{"stream":"s","revision":0,"commit":7,"prepare":7},"lastStaged":{"stream":"s","revision":0}}]}`
)

func decode(body string) ([]Checkpoint, bool) {
	record := eventlog.Record{Event: eventlog.Event{Type: checkpointType, Data: []byte(body)}}
	_, checkpoints, ok := decodePage(record, func(page) bool { return true })
	return checkpoints, ok
}

func TestStoredCheckpoints(t *testing.T) {
	at := eventlog.Position{Commit: 7, Prepare: 7}
	for _, stored := range []string{checkpointOfFormat1, checkpointOfFormat2} {
		checkpoints, ok := decode(stored)
		require.True(t, ok)
		got := checkpoints[0]
		assert.EqualValues(t, "10099cc45889449c-pull", got.Fingerprint)
		assert.EqualValues(t, 3, got.NextOutput)
		assert.Equal(t, eventlog.Position{Commit: 1, Prepare: 1}, got.Floor)
		assert.Equal(t, junction.Cursor{Position: at, InputStream: "inputs", InputNext: 9}, got.Cursor)
		assert.Equal(t, eventlog.Locator{Stream: "s", Position: at}, got.Last)
		assert.EqualValues(t, 3, got.Count.InTransit())
		assert.Equal(t, stored == checkpointOfFormat1, got.CountsOnly)
		if !got.CountsOnly {
			assert.True(t, got.Count.Stuck())
			assert.Equal(t, []string{"4"}, got.Count.Keys(10))
			assert.Equal(t, output.EventRef{Stream: "s"}, got.LastStaged)
		}
	}
}

func TestACheckpointAtAPositionThatIsNoneIsPassedOver(t *testing.T) {
	_, ok := decode(strings.Replace(checkpointOfFormat1, `"position":{"commit":7,"prepare":7}`, `"position":{"commit":18446744073709551615,"prepare":18446744073709551615}`, 1))
	assert.False(t, ok)
}

func TestOnlyAWholeSnapshotOfAFleetIsRead(t *testing.T) {
	routes, err := junction.NewFleetTable(junction.DefaultRoutes([]string{"staging-{node}"}, []string{"blocks"}))
	require.NoError(t, err)
	fleet := Fleet{Flow: Flow{Routes: routes, Rule: statemachine.Pull, OutputStream: output.DefaultStream}, AllNodes: true}
	snapshot := func(nextOutput uint64) []eventlog.Event {
		checkpoints := make([]Checkpoint, 1000)
		for i := range checkpoints {
			checkpoints[i] = Checkpoint{Node: fmt.Sprint("n", i), NextOutput: nextOutput}
		}
		return encodeSnapshot(page{Format: pageFormat, OutputStream: fleet.Flow.OutputStream, Version: fleet.Flow.Output().Fingerprint}, checkpoints)
	}

	log := teststore.Embedded(t).Log(t)
	stranger := []eventlog.Event{{ID: uuid.New(), Type: "Other"}}
	for _, pages := range [][]eventlog.Event{snapshot(1), snapshot(2), stranger, snapshot(3)[1:]} {
		_, err := appendPages(t.Context(), log, fleet.CheckpointStream(), pages)
		require.NoError(t, err)
	}
	checkpoints, err := fleet.ReadCheckpoints(t.Context(), log)
	require.NoError(t, err)
	require.Len(t, checkpoints, 1000)
	for _, ofNode := range checkpoints {
		require.Len(t, ofNode, 1)
		require.EqualValues(t, 2, ofNode[0].NextOutput)
	}
}

func FuzzCheckpoint(f *testing.F) {
	f.Add(checkpointOfFormat1)
	f.Add(checkpointOfFormat2)
	f.Fuzz(func(t *testing.T, body string) {
		checkpoints, _ := decode(body)
		machine, err := Recover(testFlow(), Saved{Checkpoints: checkpoints, Tail: output.Tail{Next: 3}}, Claim{})
		if err != nil {
			require.True(t, IsRefusal(err), err)
			return
		}
		machine.fold.counter.Pull()
		machine.fold.counter.Release("")
		require.LessOrEqual(t, machine.Checkpoint().NextOutput, uint64(3))
	})
}
