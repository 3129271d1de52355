package projections_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/detecting-tension/detecting-tension/eventlog"
	"github.com/detecting-tension/detecting-tension/projections"
)

func TestAFaultIsNamedByItsCause(t *testing.T) {
	for _, c := range []struct{ reason, cause, remedy string }{
		{"It has been written to from the outside.\r\nMore.", "It has been written to from the outside.", "other writer"},
		{"It failed.\r\nHandler: H\r\nEvent Position: C:1/P:1\r\n\r\nMessage:\r\n\r\nThe script took too long", "The script took too long", "more CPU"},
	} {
		finding := projections.Finding{Projection: eventlog.Projection{Name: "p", Status: "Faulted", Reason: c.reason}}
		cause, remedy := eventlog.Explain(finding.Trouble())
		assert.Equal(t, `projection "p" is faulted: `+c.cause, cause)
		assert.Contains(t, remedy, c.remedy)
	}
}
