package faultsim

import (
	"cmp"
	"context"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/uuid"
	"github.com/stretchr/testify/require"

	"github.com/detecting-tension/detecting-tension/eventlog"
	"github.com/detecting-tension/detecting-tension/eventlog/embedded"
)

const operatorName = "operator"

// world is one seed's store and replicas. The goroutine that calls run is the
// director: it acts only while all the others wait.
type world struct {
	plan     *plan
	t        *testing.T
	ctx      context.Context
	dir      string
	planted  bug
	began    time.Time
	replicas []*replica
	tasks    sync.WaitGroup
	diary    diary

	store atomic.Pointer[embedded.Store]
	// isCalm is set once faults have stopped.
	isCalm, projectionsHang atomic.Bool
	// downUntil is the time before which no process starts again.
	downUntil    atomic.Pointer[time.Time]
	deniedStream atomic.Pointer[string]
	// firstsInDoubt counts the calls under way on the strength of which a process would write output 0.
	firstsInDoubt atomic.Int32
	// inputsDeleted is set once a process has deleted an input stream, to rebuild it.
	inputsDeleted atomic.Bool
	stalls        stalls

	// These belong to the director.
	admin    eventlog.Log
	producer producer
	history  history
	ledgers  map[string]*ledger
	damage   damage
}

// stalls holds the projections that are stopped, and that the server calls running.
type stalls struct {
	mu      sync.Mutex
	stalled map[string]bool
	wedged  bool
}

func newWorld(t *testing.T, dir string, seed uint64, planted bug) *world {
	t.Helper()
	w := &world{
		plan:     newPlan(seed),
		t:        t,
		ctx:      t.Context(),
		dir:      dir,
		planted:  planted,
		began:    time.Now(),
		diary:    diary{met: map[string]bool{}},
		stalls:   stalls{stalled: map[string]bool{}},
		producer: producer{meanings: map[uuid.UUID]meaning{}, queues: map[queueName]*queue{}},
		ledgers:  map[string]*ledger{},
		damage:   damage{tombstoned: map[string]bool{}},
	}
	for _, node := range w.plan.nodes {
		w.ledgers[node] = &ledger{world: w, node: node, versions: map[string]version{}, strays: map[uint64]bool{}}
		for _, v := range w.plan.versions {
			w.ledgers[node].versions[w.fingerprint(v, node)] = v
		}
	}
	for i, planned := range w.plan.replicas {
		r := &replica{name: string(rune('a' + i)), role: planned.role, scope: planned.scope}
		r.deployed, r.undeploy = context.WithCancel(w.ctx)
		w.configure(r, planned.version)
		w.replicas = append(w.replicas, r)
	}
	return w
}

func (w *world) fingerprint(v version, node string) string {
	own, err := w.plan.fleet(v, scope{named: []string{node}})
	w.must(err)
	return string(own.Flow.Output().Fingerprint)
}

// run plays the seed, and returns what the oracle has against it.
func (w *world) run() error {
	w.openStore()
	for i, entry := range w.plan.agenda {
		w.sleep(entry.at - w.elapsed())
		entry.act(w, newDice(w.plan.seed, uint64(i+1)))
		// The sooner an output is judged, the fewer faults there are to excuse it.
		if w.audit() != nil {
			break
		}
	}
	w.sleep(storm - w.elapsed())
	w.unstall(dice{}) // The first try may have met a server without projections.
	w.isCalm.Store(true)
	w.note("world", "faults stop")
	stuck := w.recover()

	for _, r := range w.replicas {
		r.undeploy()
	}
	stopped := time.Now()
	w.tasks.Wait()
	if took := time.Since(stopped); took > liveness {
		w.fail("the replicas took %v to stop", took)
	}
	// Every append has landed by now, so this also finds a duplicate that came after the stream was right.
	wrong := w.audit()
	w.must(w.store.Load().Close())
	if wrong != nil {
		return wrong
	}
	return cmp.Or(w.findFight(), w.diary.failure, stuck, w.findDelay())
}

func (w *world) audit() error {
	w.harvest()
	for _, node := range w.plan.nodes {
		if err := w.ledgers[node].audit(); err != nil {
			return err
		}
	}
	return nil
}

func (w *world) elapsed() time.Duration { return time.Since(w.began) }

// sleep lets time pass, and a scavenge that is under way finish.
func (w *world) sleep(span time.Duration) {
	until := time.Now().Add(span)
	if removalAt := w.damage.removalAt; !removalAt.IsZero() && removalAt.Before(until) {
		time.Sleep(time.Until(removalAt))
		synctest.Wait()
		w.finishScavenge()
	}
	time.Sleep(time.Until(until))
	synctest.Wait()
}

// must is for the simulation's own calls.
func (w *world) must(err error) {
	if err != nil {
		require.NoError(w.t, err, w.story())
	}
}

func (w *world) openStore(options ...embedded.Option) {
	options = append(options, embedded.WithoutSync())
	if w.plan.onVersion24 {
		options = append(options, embedded.AsVersion24())
	}
	store, err := embedded.Open(w.dir, options...)
	w.must(err)
	w.admin, err = store.Dial(w.ctx)
	w.must(err)
	w.store.Store(store)
}

func (w *world) restartStore(down time.Duration, options ...embedded.Option) {
	w.note("world", "the store is down for %v", down.Round(time.Millisecond))
	w.must(w.store.Load().Close())
	time.Sleep(down)
	synctest.Wait()
	w.openStore(options...)
}

func (w *world) append(stream string, events ...eventlog.Event) {
	_, err := w.admin.Append(w.ctx, stream, eventlog.Any, events...)
	w.must(err)
}

func (w *world) next(stream string) uint64 {
	next, err := w.admin.Next(w.ctx, stream)
	w.must(err)
	return next
}

func (w *world) isDenied(stream string) bool {
	denied := w.deniedStream.Load()
	return denied != nil && *denied == stream
}

// install is `detecting-tension install`. If it fails, a status will ask for it again.
func (w *world) install(of *settings) {
	// Like the command, it waits for longer than a dead process's lease lasts.
	ctx, cancel := context.WithTimeout(w.ctx, 4*time.Second)
	defer cancel()
	// The operator makes its calls as a process does, but none goes wrong.
	operator := &process{world: w, name: operatorName, role: guarded, alive: w.ctx, calls: map[string]uint64{}}
	log, err := operator.dial(ctx)
	w.must(err)
	w.note(operatorName, "has installed: %v", of.fleet.Flow.Projection().Install(ctx, log))
	w.must(log.Close())
	synctest.Wait()
}
