package faultsim

import (
	"encoding/json"
	"fmt"
	"slices"
	"sort"
	"time"

	"github.com/google/uuid"

	"github.com/detecting-tension/detecting-tension/eventlog"
)

// tensed is what an output must say.
type tensed struct {
	Staged, Released uint64
	Cause            eventlog.Locator
	Causation        uuid.UUID `json:"$causationId"`
	Correlation      string    `json:"$correlationId"`
}

// count is the oracle: the outputs that upstream owes under a version, and the final counts.
func (w *world) count(v version) (owed []tensed, staged, released uint64) {
	var pulled bool
	for _, r := range w.upstream {
		m, _ := w.meant(r)
		if m.side && !v.wide || m.hidden && w.blind() || m.staged+m.released == 0 && !m.pulled {
			continue
		}
		staged, released, pulled = staged+m.staged, released+m.released, pulled || m.pulled
		if v.rule == "pull" && m.pulled && staged <= released || v.rule == "eager" && pulled && staged == released {
			owed = append(owed, tensed{staged, released, r.Locator(), r.ID, m.correlation})
		}
	}
	return owed, staged, released
}

// record is $all as it was written: nothing that is deleted or scavenged leaves it.
type record struct {
	upstream []eventlog.Record
	written  []written
	through  eventlog.Position
}

// written is an event of the output stream.
type written struct {
	tensed
	Fingerprint string
	record      eventlog.Record
}

func (o written) byHand() bool { return o.Fingerprint == "" }

// covers is the position after which the next output's cause must lie.
func (o written) covers() eventlog.Position {
	if o.byHand() {
		return o.record.Position
	}
	return o.Cause.Position
}

func (w *world) harvest() {
	for message, err := range w.admin.SubscribeAll(w.ctx, w.through, []string{outputStream, "proposing", "maestro", "detecting_tension_corrections"}) {
		if w.must(err); message.Kind == eventlog.CaughtUp {
			return
		}
		if w.through = message.Position; message.Stream == outputStream {
			o := written{record: message.Record}
			if w.must(json.Unmarshal(message.Data, &o)); !o.byHand() {
				w.must(json.Unmarshal(message.Metadata, &o))
			}
			w.written = append(w.written, o)
		} else if _, ok := w.meant(message.Record); ok && message.Type != "$streamDeleted" {
			w.upstream = append(w.upstream, message.Record)
		}
	}
}

func (w *world) outputs() []written {
	w.harvest()
	return w.written
}

func (w *world) fingerprint(v version) string { return string(w.flows[v].Output().Fingerprint) }

// audit holds each output to be the first that its writer's version owes after
// the one before. Under one version that is the whole count, in order; across a
// takeover it is no output for the past, and the right ones from then on. An
// event by hand is a takeover only to a process that has yet to write. It
// returns what the current version still owes.
func (w *world) audit() (missing []tensed, err error) {
	outputs, owed := w.outputs(), map[string][]tensed{}
	for v := range w.flows {
		owed[w.fingerprint(v)], _, _ = w.count(v)
	}
	due := func(fingerprint string, after eventlog.Position) []tensed {
		all := owed[fingerprint]
		return all[sort.Search(len(all), func(i int) bool { return all[i].Cause.After(after) }):]
	}
	// signed is what the last output that is not by hand covers.
	var covered, signed eventlog.Position
	for i, o := range outputs {
		if !o.byHand() {
			next := due(o.Fingerprint, covered)
			if passing := due(o.Fingerprint, signed); signed != (eventlog.Position{}) && len(passing) > 0 && (passing[0] == o.tensed || w.mustPassStrays(i)) {
				next = passing
			}
			if len(next) == 0 || next[0] != o.tensed {
				return nil, fmt.Errorf("wrong output %d: it is %+v, where %+v was owed", i, o.tensed, next[:min(1, len(next))])
			}
			signed = o.covers()
		}
		covered = o.covers()
	}
	return due(w.fingerprint(w.current), covered), nil
}

// mustPassStrays reports whether an output's writer had written before, and could still read that.
func (w *world) mustPassStrays(revision int) bool {
	w.diary.Lock()
	defer w.diary.Unlock()
	return !w.outputLost && slices.ContainsFunc(w.landings, func(l landing) bool { return l.revision == uint64(revision) && l.again })
}

// landing is an append that the output stream took as new.
type landing struct {
	by            *process
	revision, end uint64
	// again is set if the process had written before.
	again bool
}

func (w *world) landed(by *process, revision, end uint64, again bool) {
	w.diary.Lock()
	defer w.diary.Unlock()
	if n := len(w.landings); n == 0 || end > w.landings[n-1].end {
		w.landings = append(w.landings, landing{by, revision, end, again})
	}
}

// fought finds a process that took the stream from a version which it did not start on, or took it twice.
func (w *world) fought() error {
	for _, l := range w.landings {
		if l.revision == 0 || w.written[l.revision-1].byHand() {
			continue
		}
		rival := w.written[l.revision-1].Fingerprint
		first := w.written[slices.IndexFunc(w.written, func(o written) bool { return o.Fingerprint == rival })]
		startedBefore := first.record.Created.After(l.by.resumeAt) && w.written[0].record.Created.Before(l.by.born)
		if rival != w.fingerprint(l.by.version) && (l.again || startedBefore) {
			return fmt.Errorf("a fight: %s took the stream back at output %d", l.by.name, l.revision)
		}
	}
	return nil
}

// tardy finds an output that a broken projection held up, although upstream could be read.
func (w *world) tardy() error {
	if !w.prompt {
		return nil
	}
	ready := w.began.Add(2 * time.Second) // A replica has started, and tried to install.
	for i, o := range w.written {
		cause := w.upstream[slices.IndexFunc(w.upstream, func(r eventlog.Record) bool { return r.ID == o.Causation })]
		if delay := o.record.Created.Sub(cause.Created); delay > failover && cause.Created.After(ready) {
			return fmt.Errorf("output %d came %v after its cause", i, delay)
		}
	}
	return nil
}
