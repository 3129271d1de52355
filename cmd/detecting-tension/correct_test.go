package main

import (
	"bytes"
	"context"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/detecting-tension/detecting-tension/eventlog"
	"github.com/detecting-tension/detecting-tension/internal/teststore"
	"github.com/detecting-tension/detecting-tension/junction"
)

// losesAnswer is a connection that breaks after the store has taken its first append.
type losesAnswer struct {
	eventlog.Log
	isBroken bool
}

func (l *losesAnswer) Append(ctx context.Context, stream string, expected eventlog.Expected, events ...eventlog.Event) (uint64, error) {
	if !l.isBroken {
		l.isBroken = true
		if _, err := l.Log.Append(ctx, stream, expected, events...); err != nil {
			return 0, err
		}
	}
	return 0, eventlog.ErrUnavailable
}

func TestACorrectionWhoseAnswerIsLost(t *testing.T) {
	storeIsDown := func(context.Context) (eventlog.Log, error) { return nil, eventlog.ErrUnavailable }
	for name, comesBack := range map[string]bool{"is confirmed on a new connection": true, "is said to be unknown": false} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			store := teststore.Embedded(t)
			dial := storeIsDown
			if comesBack {
				dial = store.Dial
			}
			appender := newRedialer(t.Context(), &losesAnswer{Log: store.Log(t)}, dial)
			defer appender.close()
			var stdout, stderr bytes.Buffer
			err := correctCommand{Released: new(2)}.correctAll(t.Context(), &app{stdout: &stdout, stderr: &stderr}, appender, []string{"n"})

			written, nextErr := store.Log(t).Next(t.Context(), junction.CorrectionsStream("n"))
			require.NoError(t, nextErr)
			assert.Equal(t, uint64(2), written)
			if comesBack {
				require.NoError(t, err)
				assert.Contains(t, stdout.String(), "appended 2")
				return
			}
			require.ErrorIs(t, err, errFinding)
			assert.Empty(t, stdout.String())
			assert.Regexp(t, `the outcome for node "n" is unknown: .*\nremedy: do not repeat it.*--in-transit`, stderr.String())
		})
	}
}
