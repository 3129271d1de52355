package flowtest

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/detecting-tension/detecting-tension/eventlog"
	"github.com/detecting-tension/detecting-tension/input"
	"github.com/detecting-tension/detecting-tension/junction"
	"github.com/detecting-tension/detecting-tension/output"
	"github.com/detecting-tension/detecting-tension/pipe"
	"github.com/detecting-tension/detecting-tension/statemachine"
)

// These cases were worked out from the manual, so that the plain count is more than a second opinion.
func TestThePlainCount(t *testing.T) {
	// S and R may be followed by a key, and = by a count. A ! marks an event that is tensed.
	for name, test := range map[string]struct {
		count   Count
		history string
	}{
		"every idle pull":            {Count{Rule: "pull"}, "P! S P R P! P! R P!"},
		"the first idle pull":        {Count{Rule: "once"}, "P! P S1 R P! S1 P R P"},
		"every exact zero":           {Count{Rule: "eager"}, "S R P! S R! P! R P S!"},
		"a retry":                    {Count{Rule: "pull"}, "S1 S1 R P! S1 P!"},
		"a repeated release":         {Count{Rule: "pull"}, "S1 S2 R1 R1 P R2 P!"},
		"a release before its stage": {Count{Rule: "pull"}, "R1 S2 P R2 S1 P!"},
		"a loss under other traffic": {Count{Rule: "pull", LostAfter: 3}, "S P S R P P S P P R P P!"},
		"a queue that moves":         {Count{Rule: "pull", LostAfter: 2}, "S S S P R P P R P P R P!"},
		"a debt that is forgiven":    {Count{Rule: "once", LostAfter: 2}, "R P! P! S P"},
		"a correction":               {Count{Rule: "once"}, "S1 S2 =1 P R P! =0 P! S1 P"},
	} {
		t.Run(name, func(t *testing.T) {
			var got []string
			for word := range strings.FieldsSeq(strings.ReplaceAll(test.history, "!", "")) {
				if countWord(t, &test.count, word) {
					word += "!"
				}
				got = append(got, word)
			}
			require.Equal(t, test.history, strings.Join(got, " "))
		})
	}
}

func countWord(t *testing.T, count *Count, word string) (tensed bool) {
	argument := word[1:]
	switch word[0] {
	case stagedLetter:
		return count.Stage("staging", argument)
	case releasedLetter:
		return count.Release(argument)
	case pulledLetter:
		return count.Pull()
	}
	inTransit, err := strconv.Atoi(argument)
	require.NoError(t, err)
	count.SetInTransit(inTransit)
	return false
}

const (
	seeds         = 600
	historyLength = 250
)

// The fold is also stopped at random, and goes on from a checkpoint's JSON or from its last output.
func TestTheFoldAgreesWithThePlainCount(t *testing.T) {
	routes, err := junction.NewTable("a", []junction.Route{
		{Stream: "staging-*", Type: "Staged", Key: "id", Input: input.LocalProposalStaged},
		{Stream: "staging-*", Type: "StagedEach", Each: "proposals", Key: "id", Input: input.LocalProposalStaged},
		{Stream: "blocks", Type: "Released", Key: "id", Input: input.LocalProposalAccepted},
		{Stream: "blocks", Type: "ReleasedEach", Each: "proposals", Where: map[string]string{"by": "{node}"}, Key: "id", Input: input.LocalProposalAccepted},
		{Stream: "blocks", Type: "Pulled", Input: input.ConsensusReached},
	})
	require.NoError(t, err)

	seen := map[string]bool{}
	for seed := range uint64(seeds) {
		random := rand.New(rand.NewPCG(seed, 0))
		rule := statemachine.Rules()[int(seed)%len(statemachine.Rules())]
		lostAfter := []int{0, 1, 3, 8}[random.IntN(4)]
		flow := pipe.Flow{Routes: routes, Rule: rule, LostAfter: uint64(lostAfter), OutputStream: "output", OutputType: "Tensed"}
		fold := flow.Fold(pipe.State{})
		upstream := newRandomUpstream(random, Count{Rule: string(rule), LostAfter: lostAfter})

		for range historyLength {
			record, tensed := upstream.next(t)
			in, matches := routes.MatchOne(record)
			require.True(t, matches)
			outcome, _ := fold.Apply(&in)

			want := verdict{tensed: tensed, staged: upstream.count.Staged, released: upstream.count.Released}
			if in.Kind == input.ConsensusReached {
				want.writtenOff = upstream.count.WrittenOff
				want.forgiven = upstream.count.Forgiven
			}
			if got := verdictOf(fold, outcome); got != want {
				require.Equal(t, want, got, "seed %d, rule %s, lost after %d:\n%s", seed, rule, lostAfter, upstream.transcript.String())
			}
			seen["repeat"] = seen["repeat"] || outcome.Repeats > 0
			seen["write-off"] = seen["write-off"] || outcome.WrittenOff > 0
			seen["forgiven debt"] = seen["forgiven debt"] || outcome.Forgiven > 0
			seen["early release"] = seen["early release"] || len(upstream.count.early) > 0

			switch {
			case outcome.Tensed && random.IntN(3) == 0:
				fold = flow.Fold(stateFromOutput(fold.Output(&in, outcome)))
			case random.IntN(20) == 0:
				fold = flow.Fold(stateFromJSON(t, fold.State()))
			}
		}
	}
	require.Equal(t, map[string]bool{"repeat": true, "write-off": true, "forgiven debt": true, "early release": true}, seen)
}

// verdict is what one event leaves.
type verdict struct {
	tensed               bool
	staged, released     int
	writtenOff, forgiven int
}

func verdictOf(fold *pipe.Fold, outcome statemachine.Outcome) verdict {
	return verdict{
		tensed:     outcome.Tensed,
		staged:     int(fold.Count().Staged),
		released:   int(fold.Count().Released),
		writtenOff: int(outcome.WrittenOff),
		forgiven:   int(outcome.Forgiven),
	}
}

func stateFromOutput(tensed output.Tensed) pipe.State {
	return pipe.StateAt(output.Decode(eventlog.Record{Event: eventlog.Event{Data: tensed.Body()}}).Tensed)
}

func stateFromJSON(t *testing.T, state pipe.State) pipe.State {
	data, err := json.Marshal(state)
	require.NoError(t, err)
	var read pipe.State
	require.NoError(t, json.Unmarshal(data, &read))
	return read
}

// randomUpstream makes events, and gives each to the plain count.
type randomUpstream struct {
	random *rand.Rand
	count  Count
	// These are the shares of the Staged events and of the releases that have a key.
	keyedStaged, keyedReleases float64
	// staged and released are the highest keys that were used in turn.
	staged, released int

	position   uint64
	transcript strings.Builder
}

func newRandomUpstream(random *rand.Rand, count Count) *randomUpstream {
	shares := []float64{0, 0.7, 1, 1}
	return &randomUpstream{random: random, count: count, keyedStaged: shares[random.IntN(4)], keyedReleases: shares[random.IntN(4)]}
}

type element struct {
	ID string `json:"id,omitempty"`
	By string `json:"by,omitempty"`
}

func (u *randomUpstream) next(t *testing.T) (record eventlog.Record, tensed bool) {
	// Releases become likelier as the line grows, so that it keeps running dry.
	releasesBelow := 55 + 5*min(u.count.InTransit(), 5)
	record.Stream = "blocks"
	switch roll := u.random.IntN(100); {
	case roll == 0:
		inTransit := u.random.IntN(3)
		u.count.SetInTransit(inTransit)
		record.Stream = junction.CorrectionsStream("a")
		record.Event = eventlog.Event{Type: "InTransitSet", Data: fmt.Appendf(nil, `{"format":2,"inTransit":%d}`, inTransit)}
	case roll < 30:
		keys := u.keys(&u.staged, u.keyedStaged)
		record.Stream = "staging-" + strconv.Itoa(u.random.IntN(8)/7)
		record.Event = proposalsEvent(t, "Staged", keys)
		tensed = u.count.Stage(record.Stream, keys...)
	case roll < releasesBelow:
		keys := u.keys(&u.released, u.keyedReleases)
		record.Event = proposalsEvent(t, "Released", keys, element{ID: strconv.Itoa(u.staged), By: "another"})
		tensed = u.count.Release(keys...)
	default:
		record.Event = eventlog.Event{Type: "Pulled", Data: []byte("{}")}
		tensed = u.count.Pull()
	}
	u.position++
	record.JSON = true
	record.Revision = u.position
	record.Position = eventlog.Position{Commit: u.position, Prepare: u.position}
	fmt.Fprintf(&u.transcript, "%s %s %s\n", record.Stream, record.Type, record.Data)
	return record, tensed
}

// keys gives mostly the next key, and sometimes an earlier one, which may be older than those that are remembered.
func (u *randomUpstream) keys(highest *int, keyedShare float64) []string {
	keys := make([]string, 1+u.random.IntN(8)/6*u.random.IntN(4))
	for i := range keys {
		switch {
		case u.random.Float64() >= keyedShare:
		case u.random.IntN(5) == 0:
			keys[i] = strconv.Itoa(*highest - u.random.IntN(1+u.random.IntN(2*remembered)))
		default:
			*highest++
			keys[i] = strconv.Itoa(*highest)
		}
	}
	return keys
}

// proposalsEvent puts one key in the body, and several in an array after the other elements.
func proposalsEvent(t *testing.T, eventType string, keys []string, others ...element) eventlog.Event {
	var body struct {
		ID        string    `json:"id,omitempty"`
		Proposals []element `json:"proposals,omitempty"`
	}
	if len(keys) == 1 {
		body.ID = keys[0]
	} else {
		eventType += "Each"
		body.Proposals = others
		for _, key := range keys {
			body.Proposals = append(body.Proposals, element{ID: key, By: "a"})
		}
	}
	data, err := json.Marshal(body)
	require.NoError(t, err)
	return eventlog.Event{Type: eventType, Data: data}
}
