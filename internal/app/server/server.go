// Package server is skegd's gRPC API. It authenticates callers, sends each call to the node that it names,
// and translates between messages and the packages that do the work.
package server

import (
	"context"
	"fmt"
	"net"
	"runtime/debug"
	"strings"
	"sync"
	"time"

	"github.com/skeg-project/skeg/internal/drain"
	"github.com/skeg-project/skeg/internal/kubeletcert"
	"github.com/skeg-project/skeg/internal/kubenode"
	"github.com/skeg-project/skeg/internal/relay"

	cosiv1 "github.com/cosi-project/runtime/api/v1alpha1"
	"github.com/cosi-project/runtime/pkg/state"
	"go.uber.org/zap"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/health"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/reflection"
	"google.golang.org/grpc/status"

	skegv1 "github.com/skeg-project/skeg/api/skeg/v1"
	"github.com/skeg-project/skeg/internal/change"
	configctrl "github.com/skeg-project/skeg/internal/controllers/config"
	etcdctrl "github.com/skeg-project/skeg/internal/controllers/etcd"
	"github.com/skeg-project/skeg/internal/controllers/reconcile"
	"github.com/skeg-project/skeg/internal/controllers/unlisted"
	"github.com/skeg-project/skeg/internal/executor"
	"github.com/skeg-project/skeg/internal/nodeclient"
	"github.com/skeg-project/skeg/internal/statedir"
	"github.com/skeg-project/skeg/internal/store"
	"github.com/skeg-project/skeg/pkg/config"
)

const (
	// maxRequest is above the largest document and the largest chunk.
	maxRequest = 2 << 20
	// maxStreams is for one connection, which between nodes carries the calls of many clients.
	maxStreams       = 4096
	handshakeTimeout = 10 * time.Second
	// stopGrace lets unary calls finish when the daemon stops.
	stopGrace = 2 * time.Second
)

// Node is all of a daemon that the API reaches.
type Node struct {
	Dir      statedir.Dir
	Seed     statedir.Seed
	Document *configctrl.NodeFile
	State    state.State
	Clients  *nodeclient.Clients
	Executor executor.Executor
	Log      *zap.Logger
	// ControlPlane is nil on a worker, which serves only the calls that are about itself.
	*ControlPlane
}

// ControlPlane is what only a control-plane node has.
type ControlPlane struct {
	Store    *store.Store
	Drafter  *change.Drafter
	Archiver *etcdctrl.Archiver
	Relay    *relay.Relay
	Nodes    *kubenode.Client
	Drainer  *drain.Drainer
	Kubelets *kubeletcert.Client
	// Reload makes the daemon start over from its state directory.
	Reload func()
}

type server struct {
	skegv1.UnimplementedClusterServiceServer
	skegv1.UnimplementedPeerServiceServer
	Node

	// self holds only what cannot change.
	self config.Node
	// running ends when the daemon stops.
	running context.Context
	// warm is closed once the controllers have filled the state in.
	warm chan struct{}
	// contended queues the changes that have lost a race, so that they stop racing each other.
	contended sync.Mutex
	// local admits one change to this node at a time: its document, or a restore.
	local sync.Mutex
}

// Serve answers on listener until ctx ends.
func Serve(ctx context.Context, listener net.Listener, node Node) error {
	s := &server{Node: node, self: node.Document.Get().Config, running: ctx, warm: make(chan struct{})}
	resources, err := NewStateService(ctx, node.State)
	if err != nil {
		return err
	}
	go s.warmUp(ctx)
	g := grpc.NewServer(
		grpc.Creds(newAuthenticator(node.Clients.ServerTLS(), node.Seed.Roots.API.Pool())),
		grpc.ConnectionTimeout(handshakeTimeout),
		grpc.MaxRecvMsgSize(maxRequest),
		grpc.MaxConcurrentStreams(maxStreams),
		grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: 5 * time.Second, PermitWithoutStream: true}),
		grpc.KeepaliveParams(keepalive.ServerParameters{Time: 30 * time.Second, Timeout: 10 * time.Second}),
		grpc.UnaryInterceptor(s.unary),
		grpc.StreamInterceptor(s.stream),
	)
	skegv1.RegisterClusterServiceServer(g, s)
	skegv1.RegisterPeerServiceServer(g, s)
	cosiv1.RegisterStateServer(g, resources)
	grpc_health_v1.RegisterHealthServer(g, health.NewServer())
	reflection.Register(g)

	stopped := make(chan struct{})
	context.AfterFunc(ctx, func() {
		defer close(stopped)
		defer time.AfterFunc(stopGrace, g.Stop).Stop()
		g.GracefulStop()
	})
	if err := g.Serve(listener); ctx.Err() == nil {
		return err
	}
	<-stopped
	return nil
}

func (s *server) unary(ctx context.Context, request any, info *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (reply any, err error) {
	defer s.finish(info.FullMethod, &err)
	ctx, peer, err := s.admit(ctx, info.FullMethod)
	switch {
	case err != nil:
		return nil, err
	case peer != nil:
		return s.forwardUnary(ctx, *peer, info.FullMethod, request)
	default:
		return handler(ctx, request)
	}
}

func (s *server) stream(service any, stream grpc.ServerStream, info *grpc.StreamServerInfo, handler grpc.StreamHandler) (err error) {
	defer s.finish(info.FullMethod, &err)
	ctx, peer, err := s.admit(stream.Context(), info.FullMethod)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(s.running, cancel)()
	if stream = (streamWithContext{stream, ctx}); peer != nil {
		err = s.forwardStream(stream, *peer, info)
	} else {
		err = handler(service, stream)
	}
	if s.running.Err() != nil && info.IsServerStream {
		return status.Errorf(codes.Unavailable, "skegd on %s is stopping", s.self.Name)
	}
	return err
}

// admit authorises a call. It returns the node to send it on to, or nil if it is for this one.
func (s *server) admit(ctx context.Context, method string) (context.Context, *store.Member, error) {
	ctx, err := s.authorise(ctx, method)
	if err != nil {
		return ctx, nil, err
	}
	var peer *store.Member
	if policy[method].least != roleStranger && callerOf(ctx).role != roleWorker {
		peer, err = s.route(ctx)
	}
	if err == nil && s.ControlPlane == nil && (peer != nil || !policy[method].onWorker) {
		return ctx, nil, notNow(fmt.Errorf("%s is a worker, and answers only for itself; ask a control-plane node", s.self.Name))
	}
	if peer == nil && strings.HasPrefix(method, "/"+cosiv1.State_ServiceDesc.ServiceName+"/") {
		<-s.warm
	}
	return ctx, peer, err
}

// finish gives an error its status, and keeps a panic from taking the daemon down.
func (s *server) finish(method string, err *error) {
	if cause := recover(); cause != nil {
		s.Log.Error("a call panicked", zap.String("method", method), zap.Any("cause", cause), zap.ByteString("stack", debug.Stack()))
		*err = status.Error(codes.Internal, "skegd failed on this request; its log has the details")
	}
	*err = s.toStatus(*err)
}

type streamWithContext struct {
	grpc.ServerStream
	ctx context.Context
}

func (s streamWithContext) Context() context.Context { return s.ctx }

// known returns the best that is known of the cluster without asking etcd.
func (s *server) known(ctx context.Context) statedir.Known {
	if s.ControlPlane != nil {
		if view, _ := s.Store.Latest(); view != nil && view.Head != nil {
			return statedir.KnownFrom(view)
		}
	}
	if known, ok := reconcile.Current[unlisted.Known](ctx, s.State); ok {
		return known.Known
	}
	return s.Seed.Known
}

// linked reports whether this node is in touch with an etcd that has quorum.
func (s *server) linked(ctx context.Context) bool {
	link, _ := reconcile.Current[unlisted.Link](ctx, s.State)
	return link.Up
}
