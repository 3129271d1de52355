package feed

// queue holds the newest events of one node, or of all, for the clients that asked for them.
type queue struct {
	status  StatusFunc
	clients int

	events []event
	// first is the number of events[0], and size the sum of the events' sizes.
	first uint64
	size  int
	// grown is closed at the next event. It is nil while nobody waits.
	grown chan struct{}
}

// end is the number that the next event will have.
func (q *queue) end() uint64 { return q.first + uint64(len(q.events)) }

func (q *queue) add(e event, maxSize int) {
	q.events = append(q.events, e)
	q.size += e.size
	q.trim(maxSize)
	if q.grown != nil {
		close(q.grown)
		q.grown = nil
	}
}

// trim drops the oldest events until the rest are within the limits.
func (q *queue) trim(maxSize int) {
	for q.size > maxSize || len(q.events) > maxBehind {
		q.size -= q.events[0].size
		q.events[0] = event{}
		q.events = q.events[1:]
		q.first++
	}
}

// read copies out up to limit events and about maxSize bytes, from the given number on.
func (q *queue) read(from uint64, limit, maxSize int) []event {
	var events []event
	size := 0
	for _, e := range q.events[from-q.first:] {
		if len(events) == limit || size >= maxSize {
			break
		}
		events = append(events, e)
		size += e.size
	}
	return events
}

// await returns a channel that is closed once the event with the given number has been added.
func (q *queue) await(number uint64) <-chan struct{} {
	if number < q.end() {
		added := make(chan struct{})
		close(added)
		return added
	}
	if q.grown == nil {
		q.grown = make(chan struct{})
	}
	return q.grown
}
