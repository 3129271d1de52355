// Package faultsim runs the real pipeline in virtual time, over a log engine
// that injects faults, and holds each output stream against a plain count.
//
//	go test ./internal/faultsim                                  # 500 seeds
//	go test ./internal/faultsim -run Seeds -timeout 0 -seeds 50000
//	go test ./internal/faultsim -run Seeds -v -seed 42           # one seed, with its trace
//
// A seed fixes the replicas, the upstream events, what befalls store and
// projection and when, and the delay and fate of each process's nth call of each
// kind. It does not fix the jitter of the service's backoff, the choice of a
// select with several cases ready, or the order of goroutines that wake at one
// instant. Those can shift which call is the nth, so a failure prints its own
// trace, and may need -count to come again.
package faultsim

import (
	"flag"
	"fmt"
	"maps"
	"os"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const (
	defaultSeeds = 500
	// maxFailures is how many seeds may fail before the rest are left out.
	maxFailures = 40
)

var (
	oneSeed = flag.Uint64("seed", 0, "run only this seed, and log its trace")
	seeds   = flag.Uint64("seeds", defaultSeeds, "how many seeds to run")
	from    = flag.Uint64("from", 1, "the first of them")
	stories = flag.Uint64("stories", 3, "how many failed seeds log their traces")
)

func TestSeeds(t *testing.T) {
	dir := scratch(t)
	if *oneSeed != 0 {
		w, err := simulate(t, dir, *oneSeed, noBug)
		t.Log(w.story())
		require.NoError(t, err)
		return
	}
	var (
		taken, failed atomic.Uint64
		workers       sync.WaitGroup
		mu            sync.Mutex
		met           = map[string]int{}
	)
	for worker := range runtime.GOMAXPROCS(0) {
		workers.Go(func() {
			t.Run(fmt.Sprint("worker ", worker), func(t *testing.T) {
				for n := taken.Add(1); n <= *seeds && failed.Load() < maxFailures; n = taken.Add(1) {
					w, err := simulate(t, dir, *from+n-1, noBug)
					if err != nil {
						t.Errorf("-seed %d: %v", w.plan.seed, err)
						if failed.Add(1) <= *stories {
							t.Log(w.story())
						}
					}
					mu.Lock()
					for name := range w.diary.met {
						met[name]++
					}
					mu.Unlock()
				}
			})
		})
	}
	workers.Wait()
	var tally strings.Builder
	for _, name := range slices.Sorted(maps.Keys(met)) {
		fmt.Fprintf(&tally, "\n%7d  %s", met[name], name)
	}
	t.Logf("seeds that met each:%s", &tally)
	if *seeds >= defaultSeeds && !t.Failed() {
		for _, name := range faultNames() {
			assert.Contains(t, met, name, "no seed met this fault")
		}
	}
}

// These seeds meet what only one in some ten thousands does.
func TestRareStories(t *testing.T) {
	for story, seed := range map[string]uint64{
		"a standby is frozen while it looks at its rival, which then ends":        9305,
		"a node is parked from the start, and upstream is scavenged meanwhile":    6585,
		"outputs and checkpoints are lost, and upstream is scavenged beside them": 19464,
	} {
		t.Run(story, func(t *testing.T) {
			w, err := simulate(t, scratch(t), seed, noBug)
			require.NoError(t, err, w.story())
		})
	}
}

func simulate(t *testing.T, dir string, seed uint64, planted bug) (w *world, verdict error) {
	t.Helper()
	dir, err := os.MkdirTemp(dir, "")
	require.NoError(t, err)
	defer func() {
		// The bubble panics at a goroutine that never ends.
		if stuck := recover(); stuck != nil {
			verdict = fmt.Errorf("%v", stuck)
		}
		assert.NoError(t, os.RemoveAll(dir))
	}()
	synctest.Test(t, func(t *testing.T) {
		w = newWorld(t, dir, seed, planted)
		verdict = w.run()
	})
	return w, verdict
}

// scratch makes seeds cheap: their stores lie in memory where there is such a
// file system, and the collector does not run for each start of a pipeline.
func scratch(t *testing.T) string {
	t.Helper()
	percent := debug.SetGCPercent(1000)
	t.Cleanup(func() { debug.SetGCPercent(percent) })
	dir, err := os.MkdirTemp("/dev/shm", "faultsim") //nolint:usetesting // t.TempDir may be on a disk.
	if err != nil {
		return t.TempDir()
	}
	t.Cleanup(func() { assert.NoError(t, os.RemoveAll(dir)) })
	return dir
}
