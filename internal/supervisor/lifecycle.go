package supervisor

import (
	"context"

	"github.com/looplab/fsm"
)

// State is a stage of the lifecycle.
type State string

// The states that a status shows.
const (
	Checking   State = "checking"
	Installing State = "installing"
	CatchingUp State = "catching-up"
	Running    State = "running"
	Degraded   State = "degraded"
	Suspended  State = "suspended"
	Stopping   State = "stopping"
	// Parked is only ever a node's state, in a fleet of several.
	Parked State = "parked"
)

// refusing is a pipeline that runs, and has parked all its nodes. It is shown as Checking.
const refusing State = "refusing"

// States lists the states of a process.
func States() []State {
	return []State{Checking, Installing, CatchingUp, Running, Degraded, Suspended, Stopping}
}

// Ready reports whether the process is doing what it was asked to.
func (s State) Ready() bool { return s == Running || s == Degraded || s == Suspended }

// event is something that may change the state.
type event string

const (
	failed     event = "failed"      // The connection, or a check of it, ended in an error.
	installs   event = "installs"    // The checks have passed, and the junction is being installed.
	pumps      event = "pumps"       // The pipeline has started.
	allRefused event = "all refused" // No node may write.
	isBehind   event = "is behind"   // The nodes are reading a backlog.
	isWell     event = "is well"     // They have caught up.
	isImpaired event = "is impaired" // They have caught up, and the projection is broken.
	suspends   event = "suspends"
	resumes    event = "resumes"
	stops      event = "stops"
)

// lifecycle is the state of a process. An event with no row for the present state changes nothing.
type lifecycle struct{ fsm *fsm.FSM }

func newLifecycle() lifecycle {
	starting := []State{Checking, Installing}
	pumping := []State{CatchingUp, Running, Degraded, refusing}
	table := []struct {
		event event
		from  []State
		to    State
	}{
		{installs, starting, Installing},
		{pumps, starting, CatchingUp},
		{allRefused, starting, Checking},
		{failed, starting, Checking},

		{isBehind, pumping, CatchingUp},
		{isWell, pumping, Running},
		{isImpaired, pumping, Degraded},
		{allRefused, pumping, refusing},
		{failed, pumping, Checking},

		{suspends, starting, Suspended},
		{suspends, pumping, Suspended},
		{suspends, []State{Suspended}, Suspended},
		{failed, []State{Suspended}, Suspended},
		{resumes, []State{Suspended}, Checking},

		{stops, starting, Stopping},
		{stops, pumping, Stopping},
		{stops, []State{Suspended}, Stopping},
	}

	var events fsm.Events
	for _, row := range table {
		for _, from := range row.from {
			events = append(events, fsm.EventDesc{Name: string(row.event), Src: []string{string(from)}, Dst: string(row.to)})
		}
	}
	return lifecycle{fsm.NewFSM(string(Checking), events, nil)}
}

// fire reports whether the event applies in the present state.
func (l lifecycle) fire(e event) bool {
	if l.fsm.Cannot(string(e)) {
		return false
	}
	// The only error left is that of a row which leads back to its own state.
	_ = l.fsm.Event(context.Background(), string(e))
	return true
}

func (l lifecycle) isPumping() bool { return l.fsm.Can(string(isWell)) }

func (l lifecycle) shown() State {
	if state := State(l.fsm.Current()); state != refusing {
		return state
	}
	return Checking
}
