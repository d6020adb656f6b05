package server

import (
	"context"
	"errors"
	"runtime/debug"

	"go.uber.org/zap"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	skegv1 "github.com/skeg-project/skeg/api/skeg/v1"
	"github.com/skeg-project/skeg/internal/cluster/relay"
)

func (s *server) unary(ctx context.Context, request any, info *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (reply any, err error) {
	defer s.finish(ctx, &err)
	c := callOf(ctx)
	c.subject = subjectOf(request)
	if c.refusal == nil {
		c.refusal = c.checkDryRun(request)
	}
	peer, err := s.admit(ctx)
	if err != nil {
		return nil, err
	}
	if change, ok := request.(*skegv1.ChangeNodeRequest); ok && peer != nil && peer.Worker() {
		return s.changeWorker(ctx, *peer, change)
	}
	if peer != nil {
		return s.forwardUnary(ctx, *peer, info.FullMethod, request)
	}
	if err := s.admitType(c, request); err != nil {
		return nil, err
	}
	if reply, err = handler(ctx, request); err == nil {
		c.addReplySubject(reply)
	}
	return reply, err
}

func (s *server) stream(service any, stream grpc.ServerStream, info *grpc.StreamServerInfo, handler grpc.StreamHandler) (err error) {
	if service == nil { // no service has the method, so there is nothing to guard
		return handler(service, stream)
	}
	defer s.finish(stream.Context(), &err)
	peer, err := s.admit(stream.Context())
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(stream.Context())
	defer cancel()
	defer context.AfterFunc(s.running, cancel)()
	switch stream = (streamWithContext{stream, ctx}); {
	case peer != nil:
		err = s.forwardStream(stream, *peer, info)
	case info.IsClientStream:
		s.writeAudit(callOf(ctx), outcomeBegun)
		err = handler(service, stream)
	default:
		err = handler(service, inspectedStream{stream, s})
	}
	if !info.IsServerStream {
		return err
	}
	// A handler may return nil when its caller's credential becomes invalid or the daemon stops. The client must not take
	// either for a clean end of the stream.
	if cause := context.Cause(ctx); status.Code(cause) == codes.Unauthenticated || errors.Is(cause, errKeysWithheld) {
		return cause
	}
	if s.running.Err() != nil {
		return status.Errorf(codes.Unavailable, "skegd on %s is stopping", s.self.Name)
	}
	return err
}

// finish converts a call's error to a gRPC status, writes the audit entry, and recovers from a panic in the handler.
func (s *server) finish(ctx context.Context, err *error) {
	c := callOf(ctx)
	if c.endTurn != nil {
		c.endTurn()
	}
	if cause := recover(); cause != nil {
		s.Log.Error("a call panicked", zap.String("method", c.method), zap.Any("cause", cause), zap.ByteString("stack", debug.Stack()))
		*err = status.Error(codes.Internal, "skegd failed on this request; its log has the details")
	}
	removed := errors.Is(*err, relay.ErrRemoved)
	*err = s.toStatus(*err)
	if cause := context.Cause(ctx); status.Code(*err) == codes.Canceled && status.Code(cause) == codes.Unauthenticated {
		*err = cause
	}
	if c.allowsAnonymous() {
		s.countFailure(c, status.Code(*err))
	}
	if !removed {
		*err = c.hidePermissionDenied(*err)
	}
	s.writeAudit(c, status.Code(*err).String())
}

type streamWithContext struct {
	grpc.ServerStream
	ctx context.Context
}

func (s streamWithContext) Context() context.Context { return s.ctx }

// inspectedStream is a stream with a single request. The handler receives that request only if the policy allows it.
type inspectedStream struct {
	grpc.ServerStream
	server *server
}

func (s inspectedStream) RecvMsg(request any) error {
	if err := s.ServerStream.RecvMsg(request); err != nil {
		return err
	}
	c := callOf(s.Context())
	c.subject = subjectOf(request)
	if err := s.server.admitType(c, request); err != nil {
		return err
	}
	s.server.writeAudit(c, outcomeBegun)
	return nil
}
