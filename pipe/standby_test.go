package pipe

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/detecting-tension/detecting-tension/eventlog"
)

func TestOnlyANewOutputOrCheckpointShowsARivalToBeAlive(t *testing.T) {
	known := Activity{lastOutput: 3, checkpoint: eventlog.Position{Commit: 100}}
	isAlive := map[Activity]bool{
		known:           false,
		{lastOutput: 3}: false,
		{lastOutput: 4}: true,
		{lastOutput: 3, checkpoint: eventlog.Position{Commit: 200}}: true,
	}
	for seen, want := range isAlive {
		s := standing{activity: known, idleSince: time.Now()}
		s.note(seen)
		assert.Equal(t, want, s.idleSince.IsZero(), "%+v", seen)
	}
}
