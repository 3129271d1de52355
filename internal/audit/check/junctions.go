package check

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/google/uuid"

	"github.com/detecting-tension/detecting-tension/eventlog"
	"github.com/detecting-tension/detecting-tension/junction"
	"github.com/detecting-tension/detecting-tension/output"
)

func (c *checker) checkProjection(ctx context.Context) (Grade, string, error) {
	finding, err := c.config.Fleet.Flow.Projection().Inspect(ctx, c.log)
	if err != nil {
		return gradeFailed, "", err
	}
	if finding.Running() {
		return gradePassed, fmt.Sprintf("%q is running", finding.Name), nil
	}
	// One that is enabled and yet stopped is on a server that starts only its system projections.
	canBeStarted := finding.Missing() || finding.Stopped() && !strings.Contains(finding.Status, "Enabled")
	if !canBeStarted {
		return gradeFailed, "", finding.Trouble()
	}
	mayManage, err := c.mayManageProjections(ctx)
	if err != nil {
		return gradeFailed, "", err
	}
	if !mayManage {
		return gradeFailed, "", finding.Trouble()
	}
	return gradePassed, fmt.Sprintf("the server has projections, and the service will start %q", finding.Name), nil
}

// mayManageProjections removes a projection that does not exist. The server lets the same
// groups create and remove, and only for a removal does it test them before it looks for the name.
func (c *checker) mayManageProjections(ctx context.Context) (bool, error) {
	err := c.log.CommandProjection(ctx, "detecting_tension_absent-"+uuid.NewString(), eventlog.Remove)
	switch {
	case errors.Is(err, eventlog.ErrDenied):
		return false, nil
	case errors.Is(err, eventlog.ErrNoSuchProjection):
		return true, nil
	}
	return err == nil, err
}

// checkLeftovers points out the junctions that the service will not read.
func (c *checker) checkLeftovers(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	flow := c.config.Fleet.Flow
	own := flow.Projection()
	family, err := own.Family(ctx, c.log)
	if err != nil {
		return // The step for the projection has said why, and --junction direct needs no projections.
	}
	const uninstall = "`detecting-tension uninstall` with these settings"
	for _, member := range family {
		switch {
		case c.config.Junction == junction.Direct && member.Running():
			c.noteLeftover(member, "which --junction direct does not read, costs the server as much as ever; unless another process reads it, remove it with "+uninstall)
		case member.Name == own.Name:
		case member.Running():
			c.noteLeftover(member, "a junction of another version or other routes, is left over once that version has stopped; disable it with `detecting-tension install --retire`, or remove all versions with "+uninstall)
		default:
			c.noteLeftover(member, "a junction of another version or other routes, is left over; stop the service, and remove all versions with "+uninstall)
		}
	}

	// The first release named every junction as that of the default output stream is named.
	flow.OutputStream = output.DefaultStream
	untagged := flow.Projection()
	if untagged.Name == own.Name {
		return
	}
	family, _ = untagged.Family(ctx, c.log) // The same listing has just been given.
	for _, member := range family {
		c.noteLeftover(member, fmt.Sprintf("named for the default output stream, may be this flow's from an earlier release; unless a flow to the default output stream reads it, "+
			"remove it with `detecting-tension uninstall --output-stream '%s'` and otherwise these settings", output.DefaultStream))
	}
}

func (c *checker) noteLeftover(projection eventlog.Projection, text string) {
	c.tell(stepf(gradeNoted, "leftover", "projection %q (%s), %s", projection.Name, strings.ToLower(projection.Status), text))
}
