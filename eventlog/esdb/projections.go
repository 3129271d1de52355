package esdb

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	client "github.com/EventStore/EventStore-Client-Go/v4/esdb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/detecting-tension/detecting-tension/eventlog"
)

func (c *connection) Projections(ctx context.Context) (projections []eventlog.Projection, err error) {
	err = c.manage(ctx, func(ctx context.Context, manager *client.ProjectionClient) error {
		listed, err := manager.ListContinuous(ctx, client.GenericProjectionOptions{})
		for _, p := range listed {
			var at eventlog.Position
			if _, err := fmt.Sscanf(p.Position, "C:%d/P:%d", &at.Commit, &at.Prepare); err != nil {
				at = eventlog.Position{} // It has read nothing yet, or does not read $all.
			}
			projections = append(projections, eventlog.Projection{Name: p.Name, Status: p.Status, Reason: p.StateReason, Position: at})
		}
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("listing the projections: %w", err)
	}
	return projections, nil
}

func (c *connection) Projection(ctx context.Context, name string) (eventlog.Projection, error) {
	listed, err := c.Projections(ctx)
	for _, projection := range listed {
		if projection.Name == name {
			return projection, nil
		}
	}
	return eventlog.Projection{}, cmp.Or(err, eventlog.ErrNoSuchProjection)
}

func (c *connection) CreateProjection(ctx context.Context, name, script string) error {
	return during("creating the projection", name, c.manage(ctx, func(ctx context.Context, manager *client.ProjectionClient) error {
		return manager.Create(ctx, name, script, client.CreateProjectionOptions{Emit: true})
	}))
}

func (c *connection) CommandProjection(ctx context.Context, name string, command eventlog.Command) error {
	return during("trying to "+string(command)+" the projection", name, c.manage(ctx, func(ctx context.Context, manager *client.ProjectionClient) error {
		switch command {
		case eventlog.Enable:
			return manager.Enable(ctx, name, client.GenericProjectionOptions{})
		case eventlog.Disable:
			return manager.Disable(ctx, name, client.GenericProjectionOptions{})
		case eventlog.Abort:
			return manager.Abort(ctx, name, client.GenericProjectionOptions{})
		case eventlog.Reset:
			return manager.Reset(ctx, name, client.ResetProjectionOptions{})
		case eventlog.Remove:
			return manager.Delete(ctx, name, client.DeleteProjectionOptions{DeleteCheckpointStream: true, DeleteStateStream: true})
		}
		return errors.New("there is no such command")
	}))
}

// manage makes a call about projections, to which two answers mean more than elsewhere.
func (c *connection) manage(ctx context.Context, request func(context.Context, *client.ProjectionClient) error) error {
	err := c.call(ctx, func(ctx context.Context) error {
		return request(ctx, client.NewProjectionClientFromExistingClient(c.client))
	})
	switch code := status.Code(err); {
	// A server with none answers HTTP 404 in gRPC's content type, which grpc-go takes for an empty Unknown.
	case code == codes.Unimplemented, code == codes.Unknown && status.Convert(err).Message() == "":
		return eventlog.Problemf("start it with --run-projections=All", "%w", eventlog.ErrNoProjections)
	case code == codes.NotFound, code == codes.Unknown && strings.Contains(err.Error(), "received NotFound"):
		return eventlog.ErrNoSuchProjection
	}
	return err
}
