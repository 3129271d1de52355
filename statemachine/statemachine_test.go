package statemachine_test

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/detecting-tension/detecting-tension/statemachine"
)

func signal(letter rune) statemachine.Signal {
	return statemachine.Signal(strings.IndexRune("SRP", letter))
}

// marks has a ^ under each letter at which the machine is tensed.
func marks(machine *statemachine.Machine, letters string) string {
	return strings.Map(func(letter rune) rune {
		if machine.Apply(signal(letter)) {
			return '^'
		}
		return '.'
	}, letters)
}

func TestRules(t *testing.T) {
	for _, test := range []struct{ name, signals, pull, eager string }{
		{"the first pull of a new node", "P", "^", "^"},
		{"every pull that finds nothing", "PPP", "^^^", "^^^"},
		{"undersupplied", "SRPSRP", "..^..^", "..^.^^"},
		{"overflowing", "SSRPSRP", ".......", "......."},
		{"a pull while one is in transit", "SPRP", "...^", "..^^"},
		{"a debt is tensed until it is paid", "RPSPSP", ".^.^..", "..^^.."},
		{"nothing before the first pull", "SRRS", "....", "...."},
	} {
		t.Run(test.name, func(t *testing.T) {
			assert.Equal(t, test.pull, marks(statemachine.New(statemachine.Pull, statemachine.Counts{}), test.signals))
			assert.Equal(t, test.eager, marks(statemachine.New(statemachine.Eager, statemachine.Counts{}), test.signals))
		})
	}
}

func TestAgainstAPlainCountWithRestarts(t *testing.T) {
	for seed := range uint64(300) {
		random := rand.New(rand.NewPCG(seed, 0))
		rule := []statemachine.Rule{statemachine.Pull, statemachine.Eager}[seed%2]
		machine := statemachine.New(rule, statemachine.Counts{})
		counts := map[rune]int{}
		for step := range 100 {
			if random.IntN(5) == 0 {
				machine = statemachine.New(rule, machine.Counts())
			}
			letter := rune("SRP"[random.IntN(3)])
			counts[letter]++
			transit := counts['S'] - counts['R']
			want := letter == 'P' && transit <= 0
			if rule == statemachine.Eager {
				want = counts['P'] > 0 && transit == 0
			}
			require.Equal(t, want, machine.Apply(signal(letter)), "seed %d, step %d", seed, step)
			require.EqualValues(t, transit, machine.Counts().InTransit())
		}
	}
}

func TestValidate(t *testing.T) {
	require.NoError(t, statemachine.Eager.Validate())
	require.EqualError(t, statemachine.Rule("lazy").Validate(), `"lazy" is no rule: write pull or eager`)
}

func Example() {
	machine := statemachine.New(statemachine.Pull, statemachine.Counts{})
	for _, signal := range []statemachine.Signal{statemachine.Staged, statemachine.Pulled, statemachine.Released, statemachine.Pulled} {
		fmt.Println(machine.Apply(signal), machine.Counts().InTransit())
	}
	// Output:
	// false 1
	// false 1
	// false 0
	// true 0
}
