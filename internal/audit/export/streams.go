package export

import (
	"fmt"

	"github.com/detecting-tension/detecting-tension/eventlog"
	"github.com/detecting-tension/detecting-tension/junction"
)

// streamCheck decides whether records with no stream may be routed by their
// type. They may while every stream that the file names is upstream's. Once it
// names another, a record with no stream could be from there too.
type streamCheck struct {
	routes            *junction.Table
	named, streamless uint64
	// unplaced is the first record that only its type routes, and foreign the first from a stream that no route reads.
	unplaced, foreign struct {
		line uint64
		name string
	}
}

func (c *streamCheck) add(e *entry) error {
	if e.Stream == "" {
		c.streamless++
		if c.unplaced.line == 0 && routed(c.routes, e, anyRoute) {
			c.unplaced.line = e.line
			c.unplaced.name = e.Type
		}
	} else {
		c.named++
		if c.foreign.line == 0 && !c.routes.Reads(e.Stream) {
			c.foreign.line = e.line
			c.foreign.name = e.Stream
		}
	}
	if c.unplaced.line == 0 || c.foreign.line == 0 {
		return nil
	}
	return fmt.Errorf("line %d: %w", c.unplaced.line, eventlog.Problemf(`give every record its "stream"`,
		"this %.80q has no stream, so it may be from one that no route reads, as line %d is from %.80q",
		c.unplaced.name, c.foreign.line, c.foreign.name))
}

// addList is for a list of records that names its stream. streamlessBefore is the count when the list began.
func (c *streamCheck) addList(stream string, line, streamlessBefore uint64) error {
	if stream == "" || c.streamless == streamlessBefore || c.routes.Reads(stream) {
		return nil
	}
	return fmt.Errorf("line %d: %w", line, eventlog.Problemf(`give every record its "stream"`,
		"this list is of %.80q, which no route reads, but its records have no stream and would be routed by their type", stream))
}

// mixed counts the records with no stream, if others have one.
func (c *streamCheck) mixed() uint64 {
	if c.named == 0 {
		return 0
	}
	return c.streamless
}

// routed reports whether a route for the entry's stream and type passes the test.
func routed(routes *junction.Table, e *entry, test func(*junction.Entry) bool) bool {
	entries := routes.Entries()
	for i := range entries {
		route := &entries[i]
		if route.Type == e.Type && (e.Stream == "" || route.Reads(e.Stream)) && test(route) {
			return true
		}
	}
	return false
}

func anyRoute(*junction.Entry) bool { return true }

func testsBody(route *junction.Entry) bool { return len(route.Where) > 0 || route.Each != nil }
