package output_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/detecting-tension/detecting-tension/eventlog"
	"github.com/detecting-tension/detecting-tension/output"
)

func TestStale(t *testing.T) {
	event := func(stream string, revision, position uint64) eventlog.Locator {
		return eventlog.Locator{Stream: stream, Revision: revision, Position: eventlog.Position{Commit: position, Prepare: position}}
	}
	cause := event("block", 0, 500)
	named := output.Tensed{Cause: cause, LastStaged: output.EventRef{Stream: "a", Revision: 3}}
	unnamed := output.Tensed{Cause: cause}
	for name, c := range map[string]struct {
		tensed output.Tensed
		staged eventlog.Locator
		stale  bool
	}{
		"never staged":                       {named, eventlog.Locator{}, false},
		"the event that it names":            {named, event("a", 3, 0), false},
		"an older event":                     {named, event("a", 2, 0), false},
		"a newer event":                      {named, event("a", 4, 0), true},
		"another stream, before the cause":   {named, event("b", 9, 400), false},
		"another stream, after the cause":    {named, event("b", 0, 600), true},
		"none named, and never staged":       {unnamed, eventlog.Locator{}, false},
		"staged before the count was set":    {unnamed, event("a", 7, 400), false},
		"the first proposal, since":          {unnamed, event("a", 0, 600), true},
		"none named, and no position":        {unnamed, event("a", 0, 0), false},
		"another program's, without a cause": {output.Tensed{}, event("a", 0, 600), false},
	} {
		assert.Equal(t, c.stale, c.tensed.Stale(c.staged), name)
	}
}
