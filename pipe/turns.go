package pipe

// A call to the store has a load from 1 to heavyLoad, and an append begins only while the
// calls under way add up to less than maxLoad. So the store has 64 long appends at
// a time, or 512 short ones, and needs about as long for either.
const (
	maxLoad        = 512
	heavyLoad      = 8
	outputsPerLoad = 4
	// stragglers is how many calls of a burst may still be under way when it counts as over.
	// Without it, one node's slow stream would hold up the reading for all.
	stragglers = 2
)

func loadOfAppend(outputs int) int { return min(1+outputs/outputsPerLoad, heavyLoad) }

// turns holds the nodes that wait for their turn at the store, and counts the calls under way.
type turns struct {
	// live nodes go before those with a backlog, and both before those that are only to be looked at.
	live, backlog, looks []*node

	load int
	// backlogCalls counts the calls for nodes that have not caught up.
	backlogCalls int
	inBurst      bool
}

// begin counts a call until end is called.
func (t *turns) begin(load int, isForBacklog bool) (end func()) {
	backlogCalls := 0
	if isForBacklog {
		backlogCalls = 1
	}
	t.load += load
	t.backlogCalls += backlogCalls
	return func() {
		t.load -= load
		t.backlogCalls -= backlogCalls
	}
}

// noteBurst reports whether a burst of appends is going on. One begins when nodes
// with a backlog must wait for their turn, and ends when nearly all have had it.
func (t *turns) noteBurst() bool {
	t.inBurst = len(t.backlog) > 0 || t.inBurst && t.backlogCalls > stragglers
	return t.inBurst
}
