package junction

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/detecting-tension/detecting-tension/eventlog"
)

func TestAnEventWhoseMetadataIsCutShortIsNotExpectedOfTheProjection(t *testing.T) {
	isHidden := map[string]bool{
		``: false, `[`: false, `{}`: false, `{"a":"{"}`: false, `{a:"{"}`: false,
		`{`: true, `{"a":1,`: true, `{"a":{"b":1}`: true,
	}
	for metadata, want := range isHidden {
		record := eventlog.Record{Event: eventlog.Event{JSON: true, Data: []byte("{}"), Metadata: []byte(metadata)}}
		assert.Equal(t, want, hidden(record), metadata)
	}
}
