// Package check tries a service's settings against its store, and writes nothing.
package check

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/detecting-tension/detecting-tension/eventlog"
	"github.com/detecting-tension/detecting-tension/internal/audit/survey"
	"github.com/detecting-tension/detecting-tension/junction"
	"github.com/detecting-tension/detecting-tension/pipe"
)

// answerWait is how long the store has for one step of a check.
const answerWait = 5 * time.Second

// Grade is the outcome of one step of a check.
type Grade string

// A note is worth reading, but would not keep the service from its work.
const (
	Passed Grade = "ok"
	Noted  Grade = "note"
	Failed Grade = "FAIL"
)

// Step is one line of a check.
type Step struct {
	Grade   Grade
	Subject string
	Detail  string
}

func (s Step) String() string { return fmt.Sprintf("%-4s  %-11s  %s", s.Grade, s.Subject, s.Detail) }

// Checker tries a service's settings against its store.
type Checker struct {
	Dial     eventlog.Dialer
	Flow     pipe.Flow
	Junction junction.Mode
	// Recent is how many of the newest events to hold the routes against.
	Recent int
}

// checking is a check under way.
type checking struct {
	Checker
	log      eventlog.Log
	readsAll bool
	counts   survey.Counts
}

// Check tells of each step as it is done, and reports whether none failed.
func (c Checker) Check(ctx context.Context, tell func(Step)) bool {
	run, ok := &checking{Checker: c}, true
	step := func(subject string, try func(context.Context) (Grade, string, error)) bool {
		bounded, cancel := context.WithTimeout(ctx, answerWait)
		defer cancel()
		grade, detail, err := try(bounded)
		if err != nil {
			grade, detail = Failed, err.Error()
		}
		if ok = ok && grade != Failed; ctx.Err() == nil {
			tell(Step{grade, subject, detail})
		}
		return err == nil
	}
	if !step("connection", run.connect) {
		return false
	}
	defer run.log.Close() //nolint:errcheck // Nothing was written.
	if !step("upstream", run.upstream) {
		return false
	}
	step("output", run.output)
	step("checkpoints", run.checkpoints)
	if c.Junction == junction.Projection {
		step("projection", run.projection)
	}
	if !run.readsAll {
		return ok
	}
	seen, err := survey.Recent(ctx, run.log, c.Flow.Routes, c.Recent)
	if err != nil {
		tell(Step{Failed, "routes", err.Error()})
		return false
	}
	tell(Step{Passed, "routes", "matches among the store's last " + count(uint64(seen.Events), "event") + ":"})
	for _, route := range seen.Routes {
		tell(Step{Detail: fmt.Sprintf("%6d  %s", route.Matched, describe(route.Entry))})
	}
	for _, hint := range seen.Hints(run.counts) {
		grade := Noted
		if hint.Likely {
			grade, ok = Failed, false
		}
		tell(Step{grade, "hint", hint.Problem.Error()})
	}
	return ok
}

func describe(entry junction.Entry) string {
	text := entry.Type + " in " + entry.Stream
	if entry.Prefix {
		text += "*"
	}
	for _, condition := range entry.Where {
		text += fmt.Sprintf(" where %s is %q", strings.Join(condition.Path, "."), condition.Equals)
	}
	return text
}

func (c *checking) connect(ctx context.Context) (_ Grade, _ string, err error) {
	c.log, err = c.Dial(ctx)
	return Passed, "the store answers", err
}

func (c *checking) upstream(ctx context.Context) (Grade, string, error) {
	source, err := junction.New(c.Flow.Routes, c.Junction, c.Flow.Projection(), nil).Open(ctx, c.log)
	if err != nil {
		return Failed, "", err
	}
	if c.readsAll = source.ReadsAll(); c.readsAll {
		return Passed, "this account may read $all", nil
	}
	_, _, err = eventlog.Last(ctx, c.log, c.Flow.Projection().Target)
	return Noted, "this account may not read $all, so the service goes without the guard, failover and true lag, and no route's matches can be counted here", err
}

func (c *checking) output(ctx context.Context) (Grade, string, error) {
	fleet := pipe.Fleet{Flow: c.Flow}
	stream := c.Flow.Output()
	starts, err := pipe.ReadStarts(ctx, c.log)
	if err != nil {
		return Failed, "", err
	}
	checkpoints, err := fleet.ReadCheckpoints(ctx, c.log)
	if err != nil {
		return Failed, "", err
	}
	found, err := fleet.Inspect(ctx, c.log, stream.Node, starts, checkpoints)
	if err != nil {
		return Failed, "", err
	}
	c.counts = survey.Counts{Staged: found.From.Count.Staged, Released: found.From.Count.Released, Pulled: found.Tail.Last != nil}
	next, err := c.log.Next(ctx, stream.Name)
	if errors.Is(err, eventlog.ErrDenied) {
		err = eventlog.Problemf("give this account the right to write it", "output stream %q: %w", stream.Name, eventlog.ErrDenied)
	}
	switch last := cmp.Or(found.Tail.Last, found.Tail.LastStray); {
	case next == 0:
		return Passed, fmt.Sprintf("%q is empty, and will get every output that the history owes", stream.Name), err
	case last != nil && last.Fingerprint != stream.Fingerprint:
		return Noted, fmt.Sprintf("%q was last written under other routes, another rule or by another program; the service will take it over", stream.Name), err
	}
	return Passed, fmt.Sprintf("%q has had %s, and can be written", stream.Name, count(next, "output")), err
}

func (c *checking) checkpoints(ctx context.Context) (Grade, string, error) {
	stream := c.Flow.CheckpointStream()
	_, err := c.log.Next(ctx, stream)
	if errors.Is(err, eventlog.ErrDenied) || errors.Is(err, eventlog.ErrTombstoned) {
		return Noted, fmt.Sprintf("%q cannot be written, so a restart reads on from the last output: %v", stream, err), nil
	}
	return Passed, fmt.Sprintf("%q can be written", stream), err
}

func (c *checking) projection(ctx context.Context) (Grade, string, error) {
	finding, err := c.Flow.Projection().Inspect(ctx, c.log)
	switch {
	case err != nil:
		return Failed, "", err
	case finding.Running():
		return Passed, fmt.Sprintf("%q is running", finding.Name), nil
	// By default only $admins may read $all, and they may manage projections too.
	case c.readsAll && (finding.Missing() || finding.Stopped() && !strings.Contains(finding.Status, "Enabled")):
		return Passed, fmt.Sprintf("the server has projections, and the service will start %q", finding.Name), nil
	}
	return Failed, "", finding.Trouble()
}

// count writes a number with its noun.
func count(n uint64, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}
