package statemachine_test

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/detecting-tension/detecting-tension/statemachine"
)

// apply takes a signal as the tests write it: S, R or P, with any keys after it, as in S1 or R1,2.
func apply(machine *statemachine.Machine, signal string) statemachine.Outcome {
	keys := strings.Split(signal[1:], ",")
	switch signal[0] {
	case 'S':
		return machine.Stage("staging", keys...)
	case 'R':
		return machine.Release(keys...)
	}
	return machine.Pull()
}

// transcript repeats the signals, with a ! after each at which the machine is tensed.
func transcript(machine *statemachine.Machine, signals string) string {
	fields := strings.Fields(strings.ReplaceAll(signals, "!", ""))
	for i, signal := range fields {
		if apply(machine, signal).Tensed {
			fields[i] += "!"
		}
	}
	return strings.Join(fields, " ")
}

func TestRules(t *testing.T) {
	const pull, once, eager = statemachine.Pull, statemachine.Once, statemachine.Eager
	for _, test := range []struct {
		name      string
		rule      statemachine.Rule
		lostAfter uint64
		signals   string
	}{
		{"every pull that finds nothing", pull, 0, "P! P! S P R P!"},
		{"a queue that is never empty", pull, 0, "S S R P S R P"},
		{"a debt is tensed until it is paid", pull, 0, "R P! S P! S P"},
		{"once in each idle spell", once, 0, "P! P S P R P! P"},
		{"a debt begins no new idle spell", once, 0, "P! R R P S P! S P! P"},
		{"eager waits for the first pull", eager, 0, "S R P! S R! P!"},
		{"eager wants exactly zero", eager, 0, "R P S! P! S P"},

		{"a repeat in transit", pull, 0, "S1 S1 R P!"},
		{"a repeat after its release", pull, 0, "S1 R P! S1 P!"},
		{"a repeat is no signal", eager, 0, "P! S1 R1! S1 R1"},
		{"a repeated release makes no debt", pull, 0, "S1 R1 R1 S2 P R2 P!"},
		{"a release names its proposal", pull, 0, "S1 S2 R2 R2 P R1 P!"},
		{"a Staged just after its release", pull, 0, "R1 S2 P S1 P R2 P!"},
		{"a release with a key, and a Staged without", pull, 0, "S R1 R1 P! R2 S P!"},
		{"releases with and without keys", pull, 0, "S1 S2 R P R1 P!"},
		{"several in one event", eager, 0, "P! S1,2,2 R1,2!"},

		{"a lost proposal", pull, 3, "S P P P! P!"},
		{"a lost proposal below others", pull, 3, "S P S R P P S P R P P!"},
		{"a long queue that moves", pull, 2, "S S S S P R P R P S R P R P R P!"},
		{"a late release with a key", pull, 2, "S1 P P! R1 S2 P"},
		{"a release that had no Staged shows as a debt", pull, 2, "R1 S R2 P! P! S P R3 P!"},
		{"a debt is forgiven", pull, 2, "R P! P! S P"},
		{"a write-off is tensed under every rule", once, 2, "P! R P P! S P P! P"},
	} {
		t.Run(test.name, func(t *testing.T) {
			machine := &statemachine.Machine{Rule: test.rule, LostAfter: test.lostAfter}
			assert.Equal(t, test.signals, transcript(machine, test.signals))
		})
	}
}

func TestAKeyIsARepeatOnlyInItsOwnStreamAndWhileItIsRecent(t *testing.T) {
	machine := &statemachine.Machine{Rule: statemachine.Pull}
	for key := range statemachine.RecentKeys + 1 {
		transcript(machine, fmt.Sprintf("S%d R", key))
	}
	assert.Equal(t, 1, machine.Stage("staging", "1").Repeats)
	assert.Zero(t, machine.Stage("another", "5").Repeats)
	assert.Zero(t, machine.Stage("staging", "0").Repeats)
}

func TestAStuckCount(t *testing.T) {
	for name, test := range map[string]struct {
		signals string
		stuck   bool
		keys    []string
	}{
		"waiting":               {"S7" + strings.Repeat(" P", statemachine.StuckCharges-1), false, []string{"7"}},
		"lost":                  {"S7" + strings.Repeat(" P", statemachine.StuckCharges), true, []string{"7"}},
		"others come and go":    {"S7" + strings.Repeat(" S R P P", statemachine.StuckCharges), true, nil},
		"a queue that moves":    {"S S S" + strings.Repeat(" S P R P", 100), false, nil},
		"nothing ever released": {strings.Repeat("S P ", statemachine.StuckPulls), true, nil},
	} {
		t.Run(name, func(t *testing.T) {
			machine := &statemachine.Machine{Rule: statemachine.Pull}
			transcript(machine, test.signals)
			assert.Equal(t, test.stuck, machine.State.Stuck())
			assert.Equal(t, test.keys, machine.State.Keys(10))
		})
	}
}

func TestTheStateStaysSmallWithManyInTransit(t *testing.T) {
	const proposals = 100_000
	machine := &statemachine.Machine{Rule: statemachine.Pull}
	for key := range proposals {
		machine.Stage("staging", strconv.Itoa(key))
		machine.Pull()
	}
	stored, err := json.Marshal(machine.State)
	require.NoError(t, err)
	assert.Less(t, len(stored), 60<<10)

	for key := range proposals {
		machine.Release(strconv.Itoa(key))
	}
	assert.Zero(t, machine.State.InTransit())
}

// A machine that is restored from its JSON before every signal, and is not given
// the pulls that find it idle, must be tensed just where an undisturbed one is.
func TestTheStoredStateIsAllThatMatters(t *testing.T) {
	for seed := range uint64(120) {
		random := rand.New(rand.NewPCG(seed, 0))
		undisturbed := &statemachine.Machine{Rule: statemachine.Rules()[int(seed)%len(statemachine.Rules())], LostAfter: seed % 4}
		restored := *undisturbed
		for step := range 150 {
			signal := []string{"S", "R", "P"}[random.IntN(3)]
			if random.IntN(3) > 0 {
				signal += strconv.Itoa(step/5 + random.IntN(3))
			}
			stored, err := json.Marshal(restored.State)
			require.NoError(t, err)
			restored.State = statemachine.State{}
			require.NoError(t, json.Unmarshal(stored, &restored.State))

			var outcome statemachine.Outcome
			if signal[0] != 'P' || !restored.IgnoresPulls() {
				outcome = apply(&restored, signal)
			}
			require.Equal(t, apply(undisturbed, signal), outcome, "seed %d, step %d", seed, step)
			require.Equal(t, undisturbed.State.Memory, restored.State.Memory)
			if outcome.Tensed {
				require.Zero(t, restored.State.Queue, "an output does not carry the queue")
			}
		}
	}
}

// Outputs hold this text, so every release must read it and write it.
func TestTheMemorysFormat(t *testing.T) {
	machine := &statemachine.Machine{Rule: statemachine.Pull, LostAfter: 5}
	transcript(machine, "S1 R1 R2 R P")
	text, err := machine.State.Memory.MarshalText()
	require.NoError(t, err)
	assert.Equal(t, "BAEBAcMfg_Bk19L9Are0EnY2BWTUYCG1YhaAWYsBYCG1YhaAWYs", string(text))
}

func FuzzMemory(f *testing.F) {
	f.Add("BAEBAcMfg_Bk19L9Are0EnY2BWTUYCG1YhaAWYsBYCG1YhaAWYs")
	f.Fuzz(func(t *testing.T, text string) {
		var first, second statemachine.Memory
		if first.UnmarshalText([]byte(text)) != nil {
			return
		}
		written, err := first.MarshalText()
		require.NoError(t, err)
		require.NoError(t, second.UnmarshalText(written))
		require.Equal(t, first, second)
	})
}

func Example() {
	machine := statemachine.Machine{Rule: statemachine.Pull}
	machine.Stage("staging", "17")
	machine.Stage("staging", "17") // A retry.
	fmt.Println(machine.Pull().Tensed)
	machine.Release("")
	fmt.Println(machine.Pull().Tensed)
	// Output:
	// false
	// true
}
