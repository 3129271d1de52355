package junction

import (
	"context"
	"fmt"

	"github.com/google/uuid"

	"github.com/detecting-tension/detecting-tension/eventlog"
	"github.com/detecting-tension/detecting-tension/input"
)

const correctionsStream = "detecting_tension_corrections-{node}"

// MaxCorrection is the most inputs in one correction, which is one append.
const MaxCorrection = 10_000

// CorrectionsStream names the stream that every table of a node routes.
func CorrectionsStream(node string) string { return ForNode(correctionsStream, node) }

func correctionRoutes() []Route {
	return []Route{
		{Stream: correctionsStream, Type: string(input.LocalProposalStaged), Input: input.LocalProposalStaged},
		{Stream: correctionsStream, Type: string(input.LocalProposalAccepted), Input: input.LocalProposalAccepted},
	}
}

// Correct mends a node's count in the log, by appending n staged or accepted
// proposals, all or none. n is from 1 to [MaxCorrection].
func Correct(ctx context.Context, log eventlog.Appender, node string, kind input.Kind, n int) error {
	events := make([]eventlog.Event, n)
	for i := range events {
		events[i] = eventlog.Event{ID: uuid.New(), Type: string(kind), JSON: true, Data: fmt.Appendf(nil, `{"tag":%q,"format":1}`, kind)}
	}
	if _, err := log.Append(ctx, CorrectionsStream(node), eventlog.Any, events...); err != nil {
		return fmt.Errorf("appending to %q: %w", CorrectionsStream(node), err)
	}
	return nil
}
