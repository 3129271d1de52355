package bar

import (
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestLinesNeverShareTheBarsAndNothingIsLeft(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var terminal strings.Builder
		bar := Start("working", &terminal, &terminal)
		bar.Progress.Total.Store(100)
		for range 3 {
			bar.Progress.Done.Add(25)
			time.Sleep(time.Second + refresh/2)
			_, err := bar.Write([]byte("line\n"))
			require.NoError(t, err)
		}
		bar.Progress.Done.Add(50)
		time.Sleep(time.Second)
		bar.Stop()
		assert.Regexp(t, `working +50% .*\[\d+s:\d+s\]`, terminal.String())
		assert.Equal(t, 3, strings.Count(terminal.String(), " \rline\n"))
		assert.Regexp(t, `\r +\r$`, terminal.String())
	})
}
