package embedded

import (
	"cmp"
	"context"
	"errors"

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
	}
	if continuous.GetTrackEmittedStreams() {
		return nil, unimplemented("tracking emitted streams")
	}
	return &projections.CreateResp{}, s.conn.create(ctx, continuous.GetName(), request.GetOptions().GetQuery(), continuous.GetEmitEnabled())
}

func (s projectionsService) Update(ctx context.Context, request *projections.UpdateReq) (*projections.UpdateResp, error) {
	options := request.GetOptions()
	err := s.conn.manageOne(ctx, options.GetName(), func(p *projection) error {
		d := p.definition
		d.Query = options.GetQuery()
		if options.GetNoEmitOptions() == nil {
			d.Emit = options.GetEmitEnabled()
		}
		return s.conn.store.redefine(p, d)
	})
	return &projections.UpdateResp{}, err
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

// find returns one projection. For a missing one, 23.10 names the answer that it had expected.
func (s projectionsService) find(ctx context.Context, name, expectedAnswer string) (report, error) {
	found, err := s.conn.report(ctx, name)
	if errors.Is(err, eventlog.ErrNoSuchProjection) && !s.conn.store.as24 {
		return report{}, unexpected(expectedAnswer, "NotFound")
	}
	return found, err
}

func (s projectionsService) selectReports(ctx context.Context, options *projections.StatisticsReq_Options) ([]report, error) {
	if options.GetTransient() != nil || options.GetOneTime() != nil {
		return nil, nil
	}
	if options.GetName() == "" {
		return s.conn.reports(ctx)
	}
	found, err := s.find(ctx, options.GetName(), "Statistics")
	return []report{found}, err
}

func (s projectionsService) Statistics(request *projections.StatisticsReq, call projections.Projections_StatisticsServer) error {
	reports, err := s.selectReports(call.Context(), request.GetOptions())
	if err != nil {
		return err
	}
	head, err := eventlog.Head(call.Context(), s.conn)
	if err != nil {
		return err
	}
	for _, r := range reports {
		details := &projections.StatisticsResp_Details{
			Name:          r.listed.Name,
			EffectiveName: r.listed.Name,
			Mode:          "Continuous",
			Status:        r.listed.Status,
			StateReason:   r.listed.Reason,
			Version:       r.definition.Version,
			Epoch:         r.definition.Epoch,
			Position:      r.listed.Position.String(),
			Progress:      float32(100 * float64(r.listed.Position.Commit) / float64(max(head.Commit, 1))),
		}
		if err := call.Send(&projections.StatisticsResp{Details: details}); err != nil {
			return err
		}
	}
	return nil
}

func (s projectionsService) State(ctx context.Context, request *projections.StateReq) (*projections.StateResp, error) {
	if request.GetOptions().GetPartition() != "" {
		return nil, unimplemented("partitions")
	}
	found, err := s.find(ctx, request.GetOptions().GetName(), "ProjectionState")
	if err != nil {
		return nil, err
	}
	state := new(structpb.Value)
	err = state.UnmarshalJSON([]byte(cmp.Or(found.state, "{}")))
	return &projections.StateResp{State: state}, err
}
