package plugbridge

import (
	"context"
	"time"

	pb "plugbridge.invalid/plugbridge/internal/plugbridgev1"
)

// Under a long deadline, or none, Cancel still answers promptly.
const maxCancelWait = 250 * time.Millisecond

// service is the contract's four RPCs, on top of a runner.
type service struct {
	pb.UnimplementedPluginServiceServer
	runner   *runner
	security *security
}

func (s *service) Describe(ctx context.Context, request *pb.DescribeRequest) (*pb.DescribeResponse, error) {
	if err := s.security.admit(ctx, nil); err != nil {
		return nil, err
	}
	catalog, err := s.runner.plugin.describe()
	if err == nil && catalog.Revision == request.GetKnownRevision() {
		return &pb.DescribeResponse{Revision: catalog.Revision}, nil
	}
	return catalog, err
}

func (s *service) Invoke(ctx context.Context, request *pb.InvokeRequest) (*pb.InvokeResponse, error) {
	if err := s.security.admit(ctx, callerOf(request)); err != nil {
		return nil, err
	}
	var events gathered
	response, err := s.runner.run(ctx, request, events.add)
	if err != nil {
		return nil, err
	}
	events.finish(response)
	return response, nil
}

func (s *service) InvokeStream(request *pb.InvokeStreamRequest, stream pb.PluginService_InvokeStreamServer) error {
	if err := s.security.admit(stream.Context(), callerOf(request.GetCall())); err != nil {
		return err
	}
	response, err := s.runner.run(stream.Context(), request.GetCall(), stream.Send)
	if err != nil {
		return err
	}
	return stream.Send(&pb.InvokeStreamResponse{Event: &pb.InvokeStreamResponse_Done{Done: response}})
}

func (s *service) Cancel(ctx context.Context, request *pb.CancelRequest) (*pb.CancelResponse, error) {
	if err := s.security.admit(ctx, nil); err != nil {
		return nil, err
	}
	wait := maxCancelWait
	if deadline, ok := ctx.Deadline(); ok {
		wait = min(wait, time.Until(deadline)/2) // The rest is for the answer to arrive in.
	}
	reason := errCancelled
	if request.GetReason() == pb.CancelReason_CANCEL_REASON_DEADLINE {
		reason = errDeadline
	}
	named := func(call *Call) bool { return call.request.GetCallId() == request.GetCallId() }
	return &pb.CancelResponse{StillRunning: s.runner.stopCalls(named, reason, wait)}, nil
}

// callerOf is never nil, so that leaving out the caller does not skip the comparison with the token.
func callerOf(request *pb.InvokeRequest) *pb.Caller {
	if request.GetCaller() == nil {
		return &pb.Caller{}
	}
	return request.GetCaller()
}
