package plugbridge

import (
	"context"
	"slices"
	"time"

	"google.golang.org/grpc"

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

// register serves each RPC behind a check of its headers, so that a stranger's request is never read.
// An interceptor would not do: a unary one runs after decoding. Nor would a tap handle, which would stall
// the whole connection while keys are fetched.
func (s *service) register(server *grpc.Server) {
	guarded := pb.PluginService_ServiceDesc
	guarded.Methods, guarded.Streams = slices.Clone(guarded.Methods), slices.Clone(guarded.Streams)
	for i, method := range guarded.Methods {
		guarded.Methods[i].Handler = func(
			srv any, ctx context.Context, decode func(any) error, interceptor grpc.UnaryServerInterceptor,
		) (any, error) {
			ctx, err := s.security.authenticate(ctx)
			if err != nil {
				return nil, err
			}
			return method.Handler(srv, ctx, decode, interceptor)
		}
	}
	for i, method := range guarded.Streams {
		guarded.Streams[i].Handler = func(srv any, stream grpc.ServerStream) error {
			ctx, err := s.security.authenticate(stream.Context())
			if err != nil {
				return err
			}
			return method.Handler(srv, authenticatedStream{stream, ctx})
		}
	}
	server.RegisterService(&guarded, s)
}

type authenticatedStream struct {
	grpc.ServerStream
	ctx context.Context
}

func (s authenticatedStream) Context() context.Context { return s.ctx }

func (s *service) Describe(ctx context.Context, request *pb.DescribeRequest) (*pb.DescribeResponse, error) {
	catalog, err := s.runner.plugin.describe()
	if err == nil && catalog.Revision == request.GetKnownRevision() {
		return &pb.DescribeResponse{Revision: catalog.Revision}, nil
	}
	return catalog, err
}

func (s *service) Invoke(ctx context.Context, request *pb.InvokeRequest) (*pb.InvokeResponse, error) {
	if err := s.security.checkCaller(ctx, callerOf(request)); err != nil {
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
	if err := s.security.checkCaller(stream.Context(), callerOf(request.GetCall())); err != nil {
		return err
	}
	response, err := s.runner.run(stream.Context(), request.GetCall(), stream.Send)
	if err != nil {
		return err
	}
	return stream.Send(&pb.InvokeStreamResponse{Event: &pb.InvokeStreamResponse_Done{Done: response}})
}

func (s *service) Cancel(ctx context.Context, request *pb.CancelRequest) (*pb.CancelResponse, error) {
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
