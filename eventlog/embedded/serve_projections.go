package embedded

import (
	"cmp"
	"context"
	"slices"

	"github.com/EventStore/EventStore-Client-Go/v4/protos/projections"
	"google.golang.org/protobuf/types/known/structpb"

	"github.com/detecting-tension/detecting-tension/eventlog"
)

type projectionsService struct {
	projections.UnimplementedProjectionsServer
	conn conn
}

func (s projectionsService) Create(ctx context.Context, request *projections.CreateReq) (*projections.CreateResp, error) {
	continuous := request.GetOptions().GetContinuous()
	if continuous == nil {
		return nil, unimplemented("one-time and transient projections")
	} else if continuous.GetTrackEmittedStreams() {
		return nil, unimplemented("tracking emitted streams")
	}
	return &projections.CreateResp{}, s.conn.create(ctx, continuous.GetName(), request.GetOptions().GetQuery(), continuous.GetEmitEnabled())
}

func (s projectionsService) Update(ctx context.Context, request *projections.UpdateReq) (*projections.UpdateResp, error) {
	options := request.GetOptions()
	return &projections.UpdateResp{}, s.conn.change(ctx, options.GetName(), func(r *report) error {
		if r.Query = options.GetQuery(); options.GetNoEmitOptions() == nil {
			r.Emit = options.GetEmitEnabled()
		}
		return nil
	})
}

func (s projectionsService) Enable(ctx context.Context, request *projections.EnableReq) (*projections.EnableResp, error) {
	return &projections.EnableResp{}, s.conn.CommandProjection(ctx, request.GetOptions().GetName(), eventlog.Enable)
}

func (s projectionsService) Disable(ctx context.Context, request *projections.DisableReq) (*projections.DisableResp, error) {
	return &projections.DisableResp{}, s.conn.CommandProjection(ctx, request.GetOptions().GetName(), eventlog.Disable)
}

func (s projectionsService) Reset(ctx context.Context, request *projections.ResetReq) (*projections.ResetResp, error) {
	return &projections.ResetResp{}, s.conn.CommandProjection(ctx, request.GetOptions().GetName(), eventlog.Reset)
}

func (s projectionsService) Delete(ctx context.Context, request *projections.DeleteReq) (*projections.DeleteResp, error) {
	return &projections.DeleteResp{}, s.conn.CommandProjection(ctx, request.GetOptions().GetName(), eventlog.Remove)
}

// find returns the projection of this name, or all of them if it is empty.
func (s projectionsService) find(ctx context.Context, name, wanted string) ([]report, error) {
	reports, err := s.conn.reports(ctx)
	if name == "" || err != nil {
		return reports, err
	}
	if reports = slices.DeleteFunc(reports, func(r report) bool { return r.Name != name }); len(reports) == 0 {
		if s.conn.store.as24 {
			return nil, eventlog.ErrNoSuchProjection
		}
		return nil, unexpected(wanted, "NotFound")
	}
	return reports, nil
}

func (s projectionsService) Statistics(request *projections.StatisticsReq, call projections.Projections_StatisticsServer) error {
	options := request.GetOptions()
	if options.GetTransient() != nil || options.GetOneTime() != nil {
		return nil
	}
	reports, err := s.find(call.Context(), options.GetName(), "Statistics")
	if err != nil {
		return err
	}
	head, err := eventlog.Head(call.Context(), s.conn)
	for _, r := range reports {
		err = cmp.Or(err, call.Send(&projections.StatisticsResp{Details: &projections.StatisticsResp_Details{
			Name: r.Name, EffectiveName: r.Name, Mode: "Continuous", Status: r.Status, StateReason: r.Reason, Version: r.Version, Epoch: r.Epoch,
			Position: r.Position.String(), Progress: float32(100 * float64(r.Position.Commit) / float64(max(head.Commit, 1))),
		}}))
	}
	return err
}

func (s projectionsService) State(ctx context.Context, request *projections.StateReq) (*projections.StateResp, error) {
	if options := request.GetOptions(); options.GetPartition() != "" {
		return nil, unimplemented("partitions")
	} else if options.GetName() == "" {
		return nil, unexpected("ProjectionState", "NotFound")
	}
	reports, err := s.find(ctx, request.GetOptions().GetName(), "ProjectionState")
	if err != nil {
		return nil, err
	}
	state := new(structpb.Value)
	return &projections.StateResp{State: state}, state.UnmarshalJSON([]byte(cmp.Or(reports[0].state, "{}")))
}
