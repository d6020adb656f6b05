package server

import (
	"context"
	"errors"
	"io"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/emptypb"

	skegv1 "github.com/skeg-project/skeg/api/skeg/v1"
	"github.com/skeg-project/skeg/internal/model/records"
)

// opaque can hold any message, because protobuf keeps unknown fields and encodes them again.
type opaque = emptypb.Empty

// forwardingContext always names the original caller, so that a forwarded call never gets this node's own rights.
func forwardingContext(ctx context.Context, to records.Member) context.Context {
	return withCallerMetadata(metadata.NewOutgoingContext(ctx, metadata.Pairs(skegv1.NodeMetadata, to.Name)))
}

func (s *server) forwardUnary(ctx context.Context, to records.Member, method string, request any) (any, error) {
	conn, err := s.Clients.Peer(to)
	if err != nil {
		return nil, err
	}
	var reply opaque
	var reached peer.Peer
	if err := conn.Invoke(forwardingContext(ctx, to), method, request, &reply, grpc.Peer(&reached)); err != nil {
		if reached.Addr == nil {
			return nil, unreachable(to, err)
		}
		return nil, err
	}
	return &reply, nil
}

func (s *server) forwardStream(from grpc.ServerStream, to records.Member, info *grpc.StreamServerInfo) error {
	conn, err := s.Clients.Peer(to)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(forwardingContext(from.Context(), to))
	defer cancel()
	stream, err := conn.NewStream(ctx, &grpc.StreamDesc{ClientStreams: true, ServerStreams: true}, info.FullMethod)
	if err != nil {
		return unreachable(to, err)
	}
	go func() {
		for {
			var message opaque
			if err := from.RecvMsg(&message); errors.Is(err, io.EOF) {
				_ = stream.CloseSend() // RecvMsg below reports the errors of CloseSend and SendMsg
				return
			} else if err != nil {
				cancel() // so that the peer does not take a broken upload for a complete one
				return
			}
			if stream.SendMsg(&message) != nil {
				return
			}
		}
	}()
	for {
		var message opaque
		if err := stream.RecvMsg(&message); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		if err := from.SendMsg(&message); err != nil {
			return err
		}
	}
}

func unreachable(to records.Member, err error) error {
	if status.Code(err) != codes.Unavailable {
		return err
	}
	return status.Errorf(codes.Unavailable, "skegd on %s (%s) cannot be reached", to.Name, to.Address)
}
