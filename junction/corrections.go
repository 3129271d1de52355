package junction

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/cenkalti/backoff/v5"
	"github.com/google/uuid"

	"github.com/detecting-tension/detecting-tension/eventlog"
	"github.com/detecting-tension/detecting-tension/input"
)

const correctionsStream = ownPrefix + "corrections-" + nodePlaceholder

// MaxCorrection is the most inputs in one correction, which is one append.
const MaxCorrection = 10_000

// How often, and how soon, the append of a correction is tried.
const (
	correctionTries      = 8
	correctionRetryDelay = 50 * time.Millisecond
)

// ErrOutcomeUnknown is a correction that may or may not have been written.
var ErrOutcomeUnknown = errors.New("the correction may or may not have been written")

// CorrectionsStream names the stream that every table of a node routes.
func CorrectionsStream(node string) string { return ForNode(correctionsStream, node) }

// IsCorrectionsStream reports whether the stream is any node's corrections stream.
func IsCorrectionsStream(stream string) bool {
	return strings.HasPrefix(stream, strings.TrimSuffix(correctionsStream, nodePlaceholder))
}

// correctionRoutes end every table. The last is no part of [Table.Hash], since
// the fingerprints that are stored in outputs were made without it.
func correctionRoutes() []Route {
	var routes []Route
	for _, kind := range []input.Kind{input.LocalProposalStaged, input.LocalProposalAccepted, input.InTransitSet} {
		routes = append(routes, Route{Stream: correctionsStream, Type: string(kind), Input: kind})
	}
	return routes
}

const plainCorrectionFormat = 1

// plainCorrection is the body of a correction that is one staged or accepted proposal.
type plainCorrection struct {
	Tag    input.Kind `json:"tag"`
	Format int        `json:"format"`
	Reason string     `json:"reason,omitempty"`
}

// Correct mends a node's count in the log, by appending n staged or accepted
// proposals, all or none. n is from 1 to [MaxCorrection]. Only the first of them
// carries the reason, so that they fit into one append.
func Correct(ctx context.Context, log eventlog.Appender, node string, kind input.Kind, n int, reason string) error {
	if n < 1 || n > MaxCorrection {
		return fmt.Errorf("a correction is of 1 to %d proposals, not %d", MaxCorrection, n)
	}
	if err := (input.Correction{Reason: reason}).Validate(); err != nil {
		return err
	}
	events := make([]eventlog.Event, n)
	for i := range events {
		data, _ := json.Marshal(plainCorrection{Tag: kind, Format: plainCorrectionFormat, Reason: reason}) // Strings and numbers always encode.
		events[i] = eventlog.Event{ID: uuid.New(), Type: string(kind), JSON: true, Data: data}
		reason = ""
	}
	return appendOnce(ctx, log, CorrectionsStream(node), events...)
}

// CorrectionReason returns the reason that an event of a corrections stream gives, if any.
func CorrectionReason(record eventlog.Record) string {
	var body plainCorrection
	if json.Unmarshal(record.Data, &body) != nil {
		return ""
	}
	return body.Reason
}

// SetInTransit says in the log how many of a node's proposals are in transit now.
func SetInTransit(ctx context.Context, log eventlog.Appender, node string, correction input.Correction) error {
	data, err := correction.Encode()
	if err != nil {
		return err
	}
	event := eventlog.Event{ID: uuid.New(), Type: string(input.InTransitSet), JSON: true, Data: data}
	return appendOnce(ctx, log, CorrectionsStream(node), event)
}

// LastInTransitSet returns the newest [input.InTransitSet] of a node that applies
// to the output stream, as that node's table gives it.
func LastInTransitSet(ctx context.Context, log eventlog.Reader, node, outputStream string) (input.Input, bool, error) {
	stream := CorrectionsStream(node)
	table := newTable(node, nil)
	for record, err := range log.Read(ctx, stream, eventlog.Range{From: eventlog.End, Backwards: true}) {
		if err != nil {
			return input.Input{}, false, err
		}
		for _, in := range table.Match(nil, record) {
			if in.Kind == input.InTransitSet && in.Correction.AppliesTo(node, outputStream) {
				return in, true, nil
			}
		}
	}
	return input.Input{}, false, nil
}

// appendOnce appends the events at the end of the stream, at most once.
//
// An append whose answer is lost may have been written. So it is repeated at the
// same revision, where the store knows the ids and answers with success. Only a
// conflict shows that the events are not there and never can be, and only then
// are they tried at a later revision.
func appendOnce(ctx context.Context, log eventlog.Appender, stream string, events ...eventlog.Event) error {
	var next uint64
	inDoubt := false
	try := func() (uint64, error) {
		if !inDoubt {
			var err error
			next, err = log.Next(ctx, stream)
			if err != nil {
				return 0, backoff.Permanent(err)
			}
		}
		last, err := log.Append(ctx, stream, eventlog.ExpectNext(next), events...)
		if refused(err) {
			return 0, backoff.Permanent(err)
		}
		inDoubt = err != nil && !errors.Is(err, eventlog.ErrConflict)
		return last, err
	}
	delays := backoff.NewExponentialBackOff()
	delays.InitialInterval = correctionRetryDelay
	_, err := backoff.Retry(ctx, try, backoff.WithBackOff(delays), backoff.WithMaxTries(correctionTries))
	if err != nil && inDoubt {
		return fmt.Errorf("%w: %w", ErrOutcomeUnknown, err)
	}
	return err
}

// refused reports an answer that says that nothing was written, and that a retry would get too.
func refused(err error) bool {
	refusals := []error{eventlog.ErrDenied, eventlog.ErrCredentials, eventlog.ErrTombstoned, eventlog.ErrTooLarge}
	return slices.ContainsFunc(refusals, func(refusal error) bool { return errors.Is(err, refusal) })
}
