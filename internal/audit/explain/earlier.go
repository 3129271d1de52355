package explain

import (
	"context"
	"slices"
	"time"
)

// earlierTimeout is how long the inputs before the first origin are looked for.
const earlierTimeout = 3 * time.Second

// listEarlier goes back from origin to origin, until enough inputs are listed
// before the span. It reports false if it ran out of time. opened is the explainer before its first fold.
//
// The first origin is chosen by positions, and their difference is only an upper
// bound of what lies between them: a scavenge removes records, and makes the log go
// on at the next multiple of 256 MiB. So an origin that seemed too far may be three
// events away, and only reading shows that.
func (e *explainer) listEarlier(ctx context.Context, opened explainer) (isWhole bool, err error) {
	bounded, cancel := context.WithTimeout(ctx, earlierTimeout)
	defer cancel()
	for e.missingBefore() > 0 && (e.answer.Origin.Kind == fromOutput || e.answer.Origin.Kind == fromCheckpoint) {
		earlier := opened
		earlier.span = Span{From: Moment{Position: e.from}, To: Moment{Position: e.from}}
		earlier.options.Around = e.missingBefore()
		err := earlier.list(bounded)
		if err != nil && bounded.Err() != nil {
			return false, ctx.Err()
		}
		if err != nil {
			return false, err
		}
		if !e.from.After(earlier.from) {
			break // The start point lies here, and nothing before it is counted.
		}
		e.prepend(earlier.answer.Inputs)
		e.from = earlier.from
		e.answer.Origin = earlier.answer.Origin
		e.losses.metAny = e.losses.metAny || earlier.losses.metAny
	}
	return true, nil
}

// missingBefore is how many more lines are wanted before the span.
func (e *explainer) missingBefore() int {
	return e.options.Around - (len(e.answer.Inputs) - e.within - e.after)
}

// prepend lists the last of some lines, as far as they are missing.
func (e *explainer) prepend(lines []Line) {
	if len(e.answer.Inputs) > 0 {
		first := e.answer.Inputs[0].Event
		lines = slices.DeleteFunc(lines, func(line Line) bool { return !first.After(line.Event.Position) })
	}
	lines = lines[max(0, len(lines)-e.missingBefore()):]
	for i := range lines {
		lines[i].Place = Before
	}
	e.answer.Inputs = slices.Insert(e.answer.Inputs, 0, lines...)
}
