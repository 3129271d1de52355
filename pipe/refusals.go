package pipe

import (
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/detecting-tension/detecting-tension/eventlog"
	"github.com/detecting-tension/detecting-tension/junction"
	"github.com/detecting-tension/detecting-tension/output"
)

var (
	// ErrContradiction is saved state that does not belong to this log.
	ErrContradiction = errors.New("the saved state contradicts the log")
	// ErrUnaccounted is an output stream whose events are gone, and were not the ones that this flow computes.
	ErrUnaccounted = errors.New("its last outputs are deleted or have expired, and neither a checkpoint nor upstream accounts for them")
)

// ReplacedError is an output stream that a version with other routes or another rule has taken over.
type ReplacedError struct {
	Stream output.Stream
	Rival  output.Fingerprint
	// Activity changes whenever the rival writes an output or a checkpoint.
	Activity Activity
	// Reached is how far the rival is known to have read upstream.
	Reached eventlog.Position
}

// Activity is the last that has been seen of a rival.
type Activity struct {
	lastOutput uint64
	checkpoint eventlog.Position
}

func (e *ReplacedError) Error() string {
	return fmt.Sprintf("this process has been replaced: %q is now written under fingerprint %s, not %s", e.Stream.Name, e.Rival, e.Stream.Fingerprint)
}

// mayShowOnlyInAppend reports a refusal that an append can meet although the recovery, which only reads, has not.
func mayShowOnlyInAppend(refusal error) bool {
	return errors.Is(refusal, eventlog.ErrDenied) || errors.Is(refusal, eventlog.ErrTooLarge)
}

// isFault is true of every refusal but that of a version which stands by. In a rollout
// the old version does so for every node, and no count is any the worse.
func isFault(refusal error) bool {
	_, standsBy := errors.AsType[*ReplacedError](refusal)
	return refusal != nil && !standsBy
}

func replaced(rival *ReplacedError) error {
	return &eventlog.Problem{Cause: rival, Remedy: "stop the version that you do not want; this one stands by, and takes the stream back if the other stops"}
}

// replacedAndBlind is for a process that cannot see upstream move, and so would never take the stream back.
func replacedAndBlind(rival *ReplacedError) error {
	return &eventlog.Problem{
		Cause:  rival,
		Remedy: "stop it; or if the other version is gone, have an administrator run `detecting-tension install` for this one, whose junction does not run",
	}
}

func contradiction(stream output.Stream, format string, args ...any) error {
	return eventlog.Problemf("check that --store is the right server; after a restore or a copy, "+sayTheCount(stream),
		"%w: %s", ErrContradiction, fmt.Sprintf(format, args...))
}

func unaccounted(stream output.Stream) error {
	return eventlog.Problemf("choose another --output-stream, or to go on from now, "+sayTheCount(stream),
		"output stream %q: %w", stream.Name, ErrUnaccounted)
}

func lost(stream output.Stream, loss junction.Loss) error {
	remedy := sayTheCount(stream)
	cause := loss.Cause
	if problem, ok := errors.AsType[*eventlog.Problem](cause); ok {
		cause = problem.Cause
		remedy = problem.Remedy + "; or " + remedy
	}
	return &eventlog.Problem{Cause: cause, Remedy: remedy}
}

func sayTheCount(stream output.Stream) string {
	return fmt.Sprintf("ask the producer how many proposals are in transit, and run `%s`", CorrectCommand(stream.Node, stream.Name, "--in-transit N"))
}

// CorrectCommand is the call of `correct` for a node's flow, fit to be pasted into a shell.
func CorrectCommand(node, outputStream, flags string) string {
	command := "detecting-tension correct " + flags + " --node " + shellWord(node)
	if outputStream != output.StreamOf(node) {
		command += " --output-stream " + shellWord(outputStream)
	}
	return command
}

var plainWord = regexp.MustCompile(`^\w[\w.:@/-]*$`)

func shellWord(text string) string {
	if plainWord.MatchString(text) {
		return text
	}
	return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'"
}

// IsRefusal tells an error that parks one node from one that ends the connection.
func IsRefusal(err error) bool {
	_, isReplaced := errors.AsType[*ReplacedError](err)
	return isReplaced || EndsWithCorrection(err) || eventlog.IsBarred(err) ||
		errors.Is(err, output.ErrForeignStream) || errors.Is(err, eventlog.ErrTooLarge)
}
