package client

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	skegv1 "github.com/skeg-project/skeg/api/skeg/v1"
)

// pool makes all endpoints look like one gRPC connection. gRPC's own balancers switch only when a connection
// fails. That is not enough, because the connection to a node that has lost quorum stays up.
type pool struct {
	identity  identity
	endpoints []*endpoint
	preferred atomic.Pointer[endpoint]
	closed    atomic.Bool
}

func (p *pool) close() error {
	if p.closed.Swap(true) {
		return nil
	}
	var err error
	for _, e := range p.endpoints {
		err = errors.Join(err, e.conn.Close())
	}
	return err
}

// Invoke implements grpc.ClientConnInterface.
func (p *pool) Invoke(ctx context.Context, method string, request, reply any, options ...grpc.CallOption) error {
	tour := p.newTour(options)
	for {
		e, err := tour.next(ctx)
		if err != nil {
			return err
		}
		var trailer metadata.MD
		err = e.conn.Invoke(ctx, method, request, reply, append(slices.Clip(options), grpc.Trailer(&trailer))...)
		if status.Code(err) != codes.Unavailable {
			if err == nil {
				p.preferred.Store(e)
			}
			return asWorkerAnswers(err)
		}
		if tour.failed(err, trailer); tour.connected && !repeatable(request) {
			return tour.err()
		}
	}
}

// repeatable reports whether a request that may have been carried out can be sent again, to any node.
func repeatable(request any) bool {
	switch request := request.(type) {
	case *skegv1.ChangeRequest:
		return request.GetRequestId() != "" || request.GetDryRun()
	case *skegv1.ChangeNodeRequest:
		return false
	default:
		return true
	}
}

// NewStream implements grpc.ClientConnInterface.
func (p *pool) NewStream(ctx context.Context, desc *grpc.StreamDesc, method string, options ...grpc.CallOption) (grpc.ClientStream, error) {
	s := &stream{ctx: ctx, desc: desc, method: method, options: options, tour: p.newTour(options)}
	if err := s.open(); err != nil {
		return nil, err
	}
	if desc.ClientStreams {
		return s.ClientStream, nil
	}
	return s, nil
}

// stream is a server stream that moves to the next endpoint until its first message has arrived.
type stream struct {
	grpc.ClientStream
	ctx     context.Context
	desc    *grpc.StreamDesc
	method  string
	options []grpc.CallOption
	tour    *tour
	request any
	begun   bool
}

func (s *stream) open() error {
	for {
		e, err := s.tour.next(s.ctx)
		if err != nil {
			return err
		}
		opened, err := e.conn.NewStream(s.ctx, s.desc, s.method, s.options...)
		if err == nil {
			s.ClientStream = opened
		}
		if status.Code(err) != codes.Unavailable {
			return asWorkerAnswers(err)
		}
		s.tour.failed(err, nil)
	}
}

func (s *stream) SendMsg(request any) error {
	s.request = request
	return s.ClientStream.SendMsg(request)
}

func (s *stream) RecvMsg(reply any) error {
	for {
		err := s.ClientStream.RecvMsg(reply)
		if err == nil && !s.begun {
			s.begun = true
			s.tour.pool.preferred.Store(s.tour.current)
		}
		if s.begun || status.Code(err) != codes.Unavailable {
			return err
		}
		s.tour.failed(err, s.Trailer())
		if err := s.open(); err != nil {
			return err
		}
		// If either call fails, the next receive returns the error.
		_ = s.ClientStream.SendMsg(s.request)
		_ = s.CloseSend()
	}
}
