package faultsim

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/uuid"
	"github.com/stretchr/testify/require"

	"github.com/detecting-tension/detecting-tension/eventlog"
	"github.com/detecting-tension/detecting-tension/eventlog/embedded"
	"github.com/detecting-tension/detecting-tension/pipe"
	"github.com/detecting-tension/detecting-tension/projections"
)

// world is one seed's store and replicas. The goroutine that calls run is the
// director: it acts only while all the others wait.
type world struct {
	*plan
	t       *testing.T
	ctx     context.Context
	dir     string
	planted bug
	began   time.Time
	flows   map[version]pipe.Flow

	store    atomic.Pointer[embedded.Store]
	replicas []replica
	// operator makes its calls as a process does, but none goes wrong.
	operator *process
	// deployed ends when the replicas are to stop for good.
	deployed context.Context
	undeploy context.CancelFunc
	tasks    sync.WaitGroup
	// calm is set once faults have stopped, and mute while projection calls hang.
	calm, mute atomic.Bool
	// firstsInDoubt counts the calls under way on the strength of which a process would write output 0.
	firstsInDoubt atomic.Int32
	// unfinishedRebuilds counts the connections that have deleted an input stream, and not yet reset its projection.
	unfinishedRebuilds atomic.Int32

	// These belong to the director.
	producer
	record
	admin                               eventlog.Log
	current                             version
	inputLost, outputLost, upstreamLost bool
	closed                              map[string]bool

	mu      sync.Mutex
	stalled map[string]bool
	wedged  bool

	diary    sync.Mutex
	trace    []line
	met      map[string]bool
	landings []landing
	failure  error
}

// line is formatted only if somebody reads it.
type line struct {
	at          time.Time
	who, format string
	args        []any
}

func newWorld(t *testing.T, dir string, seed uint64, planted bug) *world {
	t.Helper()
	w := &world{
		plan: newPlan(seed), t: t, ctx: t.Context(), dir: dir, planted: planted, began: time.Now(),
		flows: map[version]pipe.Flow{}, producer: producer{meanings: map[uuid.UUID]meaning{}},
		closed: map[string]bool{}, stalled: map[string]bool{}, met: map[string]bool{},
	}
	for _, v := range w.versions {
		flow, err := v.flow()
		w.must(err)
		w.flows[v] = flow
	}
	w.current, w.replicas = w.versions[0], make([]replica, len(w.roles))
	for i := range w.replicas {
		w.replicas[i].version.Store(&w.versions[0])
	}
	w.deployed, w.undeploy = context.WithCancel(w.ctx)
	w.operator = w.newProcess("operator", guarded, w.current)
	return w
}

// run plays the seed, and returns what the oracle has against it.
func (w *world) run() error {
	w.openStore()
	if w.has(plain) {
		w.install()
	}
	for i, entry := range w.agenda {
		w.sleep(time.Until(w.began.Add(entry.at)))
		entry.act(w, newDice(w.seed, uint64(i+1)))
	}
	w.sleep(time.Until(w.began.Add(storm)))
	w.unstall(dice{}) // The first try may have met a server without projections.
	w.calm.Store(true)
	w.note("world", "faults stop")
	stuck := w.recover()

	w.undeploy()
	stopped := time.Now()
	if w.tasks.Wait(); time.Since(stopped) > liveness {
		w.fail("the replicas took %v to stop", time.Since(stopped))
	}
	_, wrong := w.audit()
	w.must(w.store.Load().Close())
	return cmp.Or(wrong, w.fought(), w.failure, stuck, w.tardy())
}

func (w *world) sleep(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

// must is for the simulation's own calls.
func (w *world) must(err error) {
	if err != nil {
		require.NoError(w.t, err, w.story())
	}
}

func (w *world) openStore(options ...embedded.Option) {
	store, err := embedded.Open(w.dir, append(options, embedded.WithoutSync())...)
	w.must(err)
	w.admin, err = store.Dial(w.ctx)
	w.must(err)
	w.store.Store(store)
}

func (w *world) restartStore(down time.Duration, options ...embedded.Option) {
	w.note("world", "the store is down for %v", down.Round(time.Millisecond))
	w.must(w.store.Load().Close())
	w.sleep(down)
	w.openStore(options...)
}

func (w *world) append(stream string, events ...eventlog.Event) {
	_, err := w.admin.Append(w.ctx, stream, eventlog.Any, events...)
	w.must(err)
}

func (w *world) projection() projections.Definition { return w.flows[w.current].Projection() }

// install is `detecting-tension install`. If it fails, a replica's status will ask for it again.
func (w *world) install() {
	ctx, cancel := context.WithTimeout(w.ctx, time.Second)
	defer cancel()
	log, err := w.operator.dial(ctx)
	w.must(err)
	w.note("operator", "has installed: %v", w.projection().Install(ctx, log))
	w.must(log.Close())
	synctest.Wait()
}

// release begins a rolling upgrade, or a rollback.
func (w *world) release(next version) {
	w.meet("world", "upgrade", next.String())
	if w.current = next; w.has(plain) {
		w.install()
	}
}

func (w *world) replace(index int, next version) {
	w.replicas[index].version.Store(&next)
	if p := w.replicas[index].process.Load(); p != nil {
		p.stop()
	}
}

func (w *world) handedOver() bool { return w.begun || len(w.versions) > 1 }

func (w *world) note(who, format string, args ...any) {
	w.diary.Lock()
	defer w.diary.Unlock()
	w.trace = append(w.trace, line{time.Now(), who, format, args})
}

// meet notes a fault, for the trace and the tally.
func (w *world) meet(who, name, detail string) {
	w.note(who, "** %s %s", name, detail)
	w.diary.Lock()
	defer w.diary.Unlock()
	w.met[name] = true
}

func (w *world) fail(format string, args ...any) {
	w.diary.Lock()
	defer w.diary.Unlock()
	w.failure = cmp.Or(w.failure, fmt.Errorf(format, args...))
}

// story is the plan and the trace.
func (w *world) story() string {
	w.diary.Lock()
	defer w.diary.Unlock()
	trace := slices.Clone(w.trace)
	for _, r := range w.upstream {
		m, _ := w.meant(r)
		trace = append(trace, line{r.Created, "upstream", "%s %s at %d %+v", []any{r.Type, r.Locator(), r.Position.Commit, m}})
	}
	slices.SortStableFunc(trace, func(a, b line) int { return a.at.Compare(b.at) })
	var story strings.Builder
	story.WriteString(w.String())
	for _, l := range trace {
		fmt.Fprintf(&story, "\n%8.3f %-8s %s", l.at.Sub(w.began).Seconds(), l.who, fmt.Sprintf(l.format, l.args...))
	}
	return strings.ReplaceAll(story.String(), "detecting_tension_", "")
}
