// Package check tries a service's settings against its store, and writes nothing.
package check

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/detecting-tension/detecting-tension/eventlog"
	"github.com/detecting-tension/detecting-tension/input"
	"github.com/detecting-tension/detecting-tension/internal/audit"
	"github.com/detecting-tension/detecting-tension/internal/audit/survey"
	"github.com/detecting-tension/detecting-tension/junction"
	"github.com/detecting-tension/detecting-tension/pipe"
)

const (
	// stepTimeout is how long the store has for a step that takes a call or two, and surveyTimeout for the survey.
	stepTimeout   = 5 * time.Second
	surveyTimeout = time.Minute
)

// Grade is the outcome of one step of a check.
type Grade string

// A note is worth reading, but would not keep the service from its work.
const (
	gradePassed Grade = "ok"
	gradeNoted  Grade = "note"
	gradeFailed Grade = "FAIL"
)

// Step is one line of a check. One that continues the line before has only a Detail.
type Step struct {
	Grade   Grade
	Subject string
	Detail  string
	// Settings are lines for the settings file, which follow the step.
	Settings string
}

func (s Step) String() string {
	return strings.TrimSuffix(fmt.Sprintf("%-4s  %-11s  %s\n%s", s.Grade, s.Subject, s.Detail, s.Settings), "\n")
}

func stepf(grade Grade, subject, format string, args ...any) Step {
	return Step{Grade: grade, Subject: subject, Detail: fmt.Sprintf(format, args...)}
}

// Config is the service's settings, and how much a check may read.
type Config struct {
	Dial     eventlog.Dialer
	Fleet    pipe.Fleet
	Start    pipe.StartAt
	Junction junction.Mode
	// Recent is how many of the newest events to hold the routes against.
	Recent int
	// CountFor is how long upstream is read, to bring the counts up to date.
	CountFor time.Duration
}

// checker is a check under way.
type checker struct {
	config Config
	tell   func(Step)
	failed bool

	log    eventlog.Log
	source *junction.Source
}

// Run tells of each step as it is done, and reports whether none failed.
func Run(ctx context.Context, config Config, tell func(Step)) bool {
	c := &checker{config: config}
	c.tell = func(step Step) {
		c.failed = c.failed || step.Grade == gradeFailed
		if ctx.Err() == nil {
			tell(step)
		}
	}
	if !c.try(ctx, "connection", c.connect) {
		return false
	}
	defer c.log.Close() //nolint:errcheck // Nothing was written.
	if !c.try(ctx, "upstream", c.openUpstream) {
		return false
	}
	counts := c.checkNodes(ctx)
	c.try(ctx, "checkpoints", c.checkCheckpoints)
	if config.Junction == junction.Projection {
		c.try(ctx, "projection", c.checkProjection)
	}
	c.checkLeftovers(ctx)
	c.checkRoutes(ctx, counts)
	return !c.failed
}

// try tells the outcome of a short step, and reports whether it gave no error.
func (c *checker) try(ctx context.Context, subject string, step func(context.Context) (Grade, string, error)) bool {
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	grade, detail, err := step(ctx)
	if err != nil {
		c.fail(subject, err)
		return false
	}
	c.tell(Step{Grade: grade, Subject: subject, Detail: detail})
	return true
}

func (c *checker) fail(subject string, err error) { c.tell(stepf(gradeFailed, subject, "%v", err)) }

func (c *checker) connect(ctx context.Context) (_ Grade, _ string, err error) {
	c.log, err = c.config.Dial(ctx)
	return gradePassed, "the store answers", err
}

func (c *checker) openUpstream(ctx context.Context) (_ Grade, _ string, err error) {
	flow := c.config.Fleet.Flow
	c.source, err = junction.New(flow.Routes, c.config.Junction, flow.Projection(), func(junction.Report) {}).Open(ctx, c.log)
	if err != nil {
		return gradeFailed, "", err
	}
	if c.source.ReadsAll() {
		return gradePassed, "this account may read $all", nil
	}
	return gradeNoted, "this account may not read $all, so the service depends on the projection alone: it cannot notice an event that the projection leaves out, " +
		"go on while the projection is slow or stopped, or tell how far behind it is; and only the streams that a route names in full are tried here", nil
}

func (c *checker) checkCheckpoints(ctx context.Context) (Grade, string, error) {
	stream := c.config.Fleet.CheckpointStream()
	_, err := c.log.Next(ctx, stream)
	if eventlog.IsBarred(err) {
		return gradeNoted, fmt.Sprintf("%q cannot be written, so a restart reads on from the last output: %v", stream, err), nil
	}
	return gradePassed, fmt.Sprintf("%q can be written", stream), err
}

func (c *checker) checkRoutes(ctx context.Context, counts survey.Counts) {
	ctx, cancel := context.WithTimeout(ctx, surveyTimeout)
	defer cancel()
	table := c.config.Fleet.Flow.Routes
	shared := newSharedFinder(c.log, c.config.Fleet)
	seen, err := survey.Recent(ctx, shared, table, c.config.Recent)
	if err != nil {
		c.fail("routes", err)
		return
	}
	c.tell(stepf(gradePassed, "routes", "matches among %s:", audit.Count(seen.Events, "recent event")))
	for _, route := range seen.Routes {
		if route.Untried {
			c.tell(stepf("", "", "%6s  %s (not tried: this account cannot look there)", "-", describe(route.Entry)))
			continue
		}
		c.tell(stepf("", "", "%6d  %s", route.Matched, describe(route.Entry)))
	}
	for _, step := range shared.steps() {
		c.tell(step)
	}

	hints := seen.Hints(counts)
	for _, hint := range hints {
		grade := gradeNoted
		if hint.Likely {
			grade = gradeFailed
		}
		c.tell(stepf(grade, "hint", "%v", hint.Problem))
	}
	if routes := survey.ExtraRoutes(hints); routes != "" {
		c.tell(Step{Detail: "these lines of the settings file would take those events:", Settings: routes})
	}
	if !c.failed && !counts.Pulled && !seen.Matched(input.ConsensusReached) {
		c.tell(noPullStep(seen))
	}
}

// noPullStep is only a note, since the store may be new, or shared with other programs.
func noPullStep(seen *survey.Survey) Step {
	streams, types, found := seen.Unrelated()
	if !found {
		return stepf(gradeNoted, "hint", "no pull has been seen yet, so nothing shows that the routes are right; check again once upstream has events")
	}
	return stepf(gradeNoted, "hint", "no pull has been seen yet, and no route takes any of the recent events, whose streams are %s and whose types are %s; "+
		"if they are your flow's, describe it under routes in a settings file, as docs/other-flows.md shows; otherwise check again once upstream has events", streams, types)
}

func describe(entry junction.Entry) string {
	text := entry.Type + " in " + entry.Stream
	if entry.Prefix {
		text += "*"
	}
	if entry.Each != nil {
		text += " for each of " + entry.Each.String()
	}
	for _, condition := range entry.Where {
		text += fmt.Sprintf(" where %s is %q", condition.Path, condition.Equals)
	}
	return text
}
