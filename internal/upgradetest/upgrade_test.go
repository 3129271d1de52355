//go:build unix

// Package upgradetest runs today's binary on stores that commit a56630e left, whose formats all have the version 1.
package upgradetest

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/detecting-tension/detecting-tension/eventlog"
	"github.com/detecting-tension/detecting-tension/eventlog/embedded"
)

// today is built from this tree.
var today release

func TestMain(m *testing.M) {
	dir, err := os.MkdirTemp("", "upgradetest-")
	if err != nil {
		panic(err)
	}
	defer os.RemoveAll(dir)
	today = release(filepath.Join(dir, "detecting-tension"))
	printed, err := exec.Command("go", "build", "-buildvcs=false", "-ldflags=-s", "-o", string(today), "../../cmd/detecting-tension").CombinedOutput()
	if err != nil {
		panic(fmt.Sprintf("%v: %s", err, printed))
	}
	m.Run()
}

func TestASampleOpensWhole(t *testing.T) {
	for _, s := range samples {
		t.Run(s.name, func(t *testing.T) {
			t.Parallel()
			w, _ := s.open(t)
			sum, err := os.ReadFile(s.path(".sum"))
			require.NoError(t, err)
			require.Equal(t, string(sum), digest(w.read()))
			_, count := w.owed()
			require.Equal(t, s.inTransit, count.InTransit())
			w.awaitOutputs()
		})
	}
}

// interlude is what happens to a sample between the earlier release's stop and today's start.
type interlude struct {
	name   string
	happen func(*world, *embedded.Store)
	// junctions are those of two runs, one after the other.
	junctions [2]string
	// losesHistory takes away outputs or upstream events.
	losesHistory bool
}

var (
	projectionFirst = [2]string{"projection", "direct"}
	directFirst     = [2]string{"direct", "projection"}
)

var interludes = []interlude{
	{name: "as stored", junctions: projectionFirst, happen: func(*world, *embedded.Store) {}},
	{name: "upstream has gone on", junctions: directFirst, happen: func(w *world, _ *embedded.Store) {
		w.play("SRPRRRSPSRP")
	}},
	{name: "outputs deleted", junctions: projectionFirst, losesHistory: true, happen: func(w *world, _ *embedded.Store) {
		require.NoError(w.t, w.log.Delete(w.t.Context(), w.flow.output))
	}},
	{name: "outputs scavenged", junctions: directFirst, losesHistory: true, happen: func(w *world, store *embedded.Store) {
		require.NoError(w.t, w.log.Delete(w.t.Context(), w.flow.output))
		require.NoError(w.t, store.Scavenge(w.t.Context()))
	}},
	// Only the checkpoint then knows what is in transit.
	{name: "upstream scavenged", junctions: projectionFirst, losesHistory: true, happen: func(w *world, store *embedded.Store) {
		for _, record := range w.read() {
			if record.Stream == w.flow.staging || strings.HasPrefix(record.Stream, w.flow.blockPrefix) {
				require.NoError(w.t, w.log.Delete(w.t.Context(), record.Stream))
			}
		}
		require.NoError(w.t, store.Scavenge(w.t.Context()))
	}},
}

func TestTheServiceGoesOnExact(t *testing.T) {
	for _, s := range samples {
		for _, between := range interludes {
			t.Run(s.name+"/"+between.name, func(t *testing.T) {
				t.Parallel()
				testUpgrade(t, s, between)
			})
		}
	}
}

func testUpgrade(t *testing.T, s sample, between interlude) {
	w, store := s.open(t)
	stored := len(w.written())
	between.happen(w, store)
	for _, junction := range between.junctions {
		running := w.serve(today, "--junction", junction)
		w.awaitCount(running, junction)
		w.drain()
		w.play("SsRPSP")
		w.awaitOutputs()
		w.awaitCount(running, junction)
		running.stop()
	}
	w.awaitOutputs()

	verify := []string{"verify"}
	if between.losesHistory {
		// Verify proves an output from the one before it, so it can begin only at the second new one.
		verify = append(verify, "--from", strconv.Itoa(stored+1))
	}
	assert.Contains(t, w.mustRun(today, verify...), "ok: no difference")
}

// drain releases what is in transit, a block each, so that an output shows any count that is off by one.
func (w *world) drain() {
	_, count := w.owed()
	w.play(strings.Repeat("RP", max(0, count.InTransit())) + "P")
}

func TestVerifyPassesBeforeTheUpgrade(t *testing.T) {
	for _, s := range samples {
		t.Run(s.name, func(t *testing.T) {
			t.Parallel()
			w, _ := s.open(t)
			assert.Contains(t, w.mustRun(today, "verify"), fmt.Sprintf(": %d outputs verified", len(w.written())))
		})
	}
}

func TestARetryOfAProposalInTransitCountsOnce(t *testing.T) {
	t.Parallel()
	w, _ := inTransitSample.open(t)
	before := len(w.written())
	w.serve(today)
	w.play("sRPRP")
	w.awaitOutputs()
	require.Len(t, w.written(), before+1)
}

func TestTheEarlierJunctionGoesOnAndIsRetired(t *testing.T) {
	t.Parallel()
	w, _ := inTransitSample.open(t)
	earlier := w.projections()[0]
	earlierInput := strings.Replace(earlier.Name, "junction", "input", 1)
	inputs := len(w.stream(earlierInput))
	w.play("RP")
	await(func() bool { return len(w.stream(earlierInput)) >= inputs+2 })
	require.Len(t, w.stream(earlierInput), inputs+2)

	w.awaitCount(w.serve(today), "projection")
	isRunning := func() bool {
		projection, err := w.log.Projection(t.Context(), earlier.Name)
		require.NoError(t, err)
		return projection.Running()
	}
	await(func() bool { return !isRunning() })
	require.False(t, isRunning())
}

func (w *world) projections() []eventlog.Projection {
	projections, err := w.log.Projections(w.t.Context())
	require.NoError(w.t, err)
	return projections
}

func TestTheStagingJunctionGoesOnAndCanBeReplaced(t *testing.T) {
	t.Parallel()
	w, _ := idleSample.open(t)
	w.serve(today)
	w.play("qPqSRPq")
	w.awaitOutputs()
	w.awaitStaging(stagingInput)

	const newInput = "staging_input_2"
	w.mustRun(today, "uninstall", "--staging")
	w.play("qPq")
	w.mustRun(today, "install", "--staging", "--staging-input", newInput)
	w.play("SRPq")
	w.awaitOutputs()
	w.awaitStaging(stagingInput, newInput)
}
