// Package audit has [Verify] and [Replay], which go over a history. They share the
// service's routes and fold, write nothing to the store, and work up to a
// position fixed at their start, so they are right while the service runs.
package audit

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync/atomic"
	"unicode"
	"unicode/utf8"

	"github.com/detecting-tension/detecting-tension/eventlog"
)

// longestShown is how many bytes of a stranger's text are printed.
const longestShown = 2000

// Progress is how far a job has come, in bytes of the log or the file. The job
// moves it, and a display may look at it from any goroutine.
type Progress struct {
	// Total is zero while it is not known.
	Done, Total atomic.Int64
}

// Newest returns the store's last record, or the zero record if it is empty.
func Newest(ctx context.Context, log eventlog.AllReader) (eventlog.Record, error) {
	record, _, err := eventlog.First(log.Recent(ctx, 1))
	if errors.Is(err, eventlog.ErrDenied) {
		err = eventlog.Problemf("use an account in $admins", "this account may not read $all, which alone has upstream in commit order: %w", eventlog.ErrDenied)
	}
	return record, err
}

// NeverServed says what it means, and what to do, when a store has no output and no checkpoint of a node.
func NeverServed(node, outputStream string) string {
	return fmt.Sprintf("no service has ever served the node %q here: it has no checkpoint, and no output in %q; "+
		"check the node's spelling, --store and --output-stream, or start the service; `detecting-tension check` tries the settings", node, outputStream)
}

// Count writes a number with its noun.
func Count[N int | int64 | uint64](n N, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}

// Printable keeps a stranger's bytes from filling the terminal, or steering it.
func Printable(text string) string {
	if len(text) > longestShown {
		text = text[:longestShown] + "..."
	}
	if text == "" || !utf8.ValidString(text) || strings.ContainsFunc(text, unicode.IsControl) {
		return strconv.Quote(text)
	}
	return text
}

func later(a, b eventlog.Position) eventlog.Position {
	if a.After(b) {
		return a
	}
	return b
}
