package audit

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/detecting-tension/detecting-tension/eventlog"
)

func TestProgressLeavesOutWhatAScavengeSkips(t *testing.T) {
	position := func(offset uint64) eventlog.Position { return eventlog.Position{Commit: offset, Prepare: offset} }
	found := scavenges{points: []eventlog.Position{position(1000), position(eventlog.ChunkSize)}}
	assert.EqualValues(t, 900, found.writtenBetween(position(100), position(1000)))
	assert.EqualValues(t, 950, found.writtenBetween(position(100), position(2*eventlog.ChunkSize+50)))
	assert.EqualValues(t, 50, found.writtenBetween(position(2*eventlog.ChunkSize), position(2*eventlog.ChunkSize+50)))
}
