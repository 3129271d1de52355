package esdb

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/EventStore/EventStore-Client-Go/v4/protos/projections"
	"github.com/EventStore/EventStore-Client-Go/v4/protos/shared"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/detecting-tension/detecting-tension/eventlog"
)

func (c *connection) Projections(ctx context.Context) ([]eventlog.Projection, error) {
	listed, err := c.statistics(ctx, &projections.StatisticsReq_Options{
		Mode: &projections.StatisticsReq_Options_Continuous{Continuous: &shared.Empty{}},
	})
	if err != nil {
		return nil, fmt.Errorf("listing the projections: %w", err)
	}
	return listed, nil
}

func (c *connection) Projection(ctx context.Context, name string) (eventlog.Projection, error) {
	listed, err := c.statistics(ctx, &projections.StatisticsReq_Options{
		Mode: &projections.StatisticsReq_Options_Name{Name: name},
	})
	if err == nil && (len(listed) == 0 || listed[0].Name != name) {
		err = eventlog.ErrNoSuchProjection
	}
	if err != nil {
		return eventlog.Projection{}, during("inspecting the projection", name, err)
	}
	return listed[0], nil
}

func (c *connection) statistics(ctx context.Context, options *projections.StatisticsReq_Options) ([]eventlog.Projection, error) {
	var listed []eventlog.Projection
	err := c.manage(ctx, func(ctx context.Context, client projections.ProjectionsClient) error {
		call, err := client.Statistics(ctx, &projections.StatisticsReq{Options: options})
		if err != nil {
			return err
		}
		for {
			response, err := call.Recv()
			if errors.Is(err, io.EOF) {
				return nil
			}
			if err != nil {
				return err
			}
			listed = append(listed, toProjection(response.GetDetails()))
		}
	})
	if status.Code(err) == codes.Unknown && strings.Contains(err.Error(), "Exception was thrown by handler") {
		return nil, eventlog.Problemf("look in the server's log for a projection with a syntax error, and mend or delete it",
			"the server failed to describe a projection: %w", err)
	}
	return listed, err
}

func toProjection(details *projections.StatisticsResp_Details) eventlog.Projection {
	projection := eventlog.Projection{Name: details.GetName(), Status: details.GetStatus(), Reason: details.GetStateReason()}
	var position eventlog.Position
	// This fails for a projection that has read nothing yet, or does not read $all.
	_, err := fmt.Sscanf(details.GetPosition(), "C:%d/P:%d", &position.Commit, &position.Prepare)
	if err == nil {
		projection.Position = position
	}
	return projection
}

func (c *connection) CreateProjection(ctx context.Context, name, script string) error {
	request := &projections.CreateReq{Options: &projections.CreateReq_Options{
		Query: script,
		Mode: &projections.CreateReq_Options_Continuous_{
			Continuous: &projections.CreateReq_Options_Continuous{Name: name, EmitEnabled: true},
		},
	}}
	err := c.manage(ctx, func(ctx context.Context, client projections.ProjectionsClient) error {
		return errorOf(client.Create(ctx, request))
	})
	return during("creating the projection", name, err)
}

func (c *connection) CommandProjection(ctx context.Context, name string, command eventlog.Command) error {
	err := c.manage(ctx, func(ctx context.Context, client projections.ProjectionsClient) error {
		return sendCommand(ctx, client, name, command)
	})
	return during("trying to "+string(command)+" the projection", name, err)
}

func sendCommand(ctx context.Context, client projections.ProjectionsClient, name string, command eventlog.Command) error {
	switch command {
	case eventlog.Enable:
		options := &projections.EnableReq_Options{Name: name}
		return errorOf(client.Enable(ctx, &projections.EnableReq{Options: options}))
	case eventlog.Disable, eventlog.Abort:
		options := &projections.DisableReq_Options{Name: name, WriteCheckpoint: command == eventlog.Disable}
		return errorOf(client.Disable(ctx, &projections.DisableReq{Options: options}))
	case eventlog.Reset:
		options := &projections.ResetReq_Options{Name: name}
		return errorOf(client.Reset(ctx, &projections.ResetReq{Options: options}))
	case eventlog.Remove:
		options := &projections.DeleteReq_Options{Name: name, DeleteCheckpointStream: true, DeleteStateStream: true}
		return errorOf(client.Delete(ctx, &projections.DeleteReq{Options: options}))
	}
	return errors.New("there is no such command")
}

// manage makes a call about projections, to which some answers mean more than elsewhere.
func (c *connection) manage(ctx context.Context, request func(context.Context, projections.ProjectionsClient) error) error {
	err := c.call(ctx, func(ctx context.Context) error {
		return request(ctx, projections.NewProjectionsClient(c.grpc))
	})
	code := status.Code(err)
	text := status.Convert(err).Message()
	switch {
	// A server with none answers HTTP 404 in gRPC's content type, which grpc-go takes for an empty Unknown.
	case code == codes.Unimplemented, code == codes.Unknown && text == "":
		return eventlog.Problemf("start it with --run-projections=All", "%w", eventlog.ErrNoProjections)
	// Older servers have no code for the next two, and name the message that they did not expect.
	case code == codes.NotFound, code == codes.Unknown && strings.HasSuffix(text, "received NotFound instead"):
		return eventlog.ErrNoSuchProjection
	case code == codes.AlreadyExists, code == codes.Unknown && strings.HasSuffix(text, "received Conflict instead"):
		return eventlog.ErrExists
	}
	return err
}
