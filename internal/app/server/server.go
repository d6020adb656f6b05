// Package server is skegd's gRPC API. It authenticates callers, enforces their roles and limits, writes the audit log, and
// forwards each call to the node that the call names. Its handlers translate between messages and the packages that do the
// work, such as change, membership and nodechange.
package server

import (
	"context"
	"net"
	"sync"
	"time"

	cosiv1 "github.com/cosi-project/runtime/api/v1alpha1"
	"github.com/cosi-project/runtime/pkg/state"
	"go.uber.org/zap"
	"google.golang.org/grpc"
	"google.golang.org/grpc/health"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/reflection"
	"google.golang.org/grpc/tap"
	"k8s.io/client-go/rest"

	skegv1 "github.com/skeg-project/skeg/api/skeg/v1"
	"github.com/skeg-project/skeg/internal/addons/apply"
	"github.com/skeg-project/skeg/internal/app/audit"
	"github.com/skeg-project/skeg/internal/app/support"
	"github.com/skeg-project/skeg/internal/app/talos"
	"github.com/skeg-project/skeg/internal/app/talos/talospb"
	"github.com/skeg-project/skeg/internal/cluster/apiusage"
	"github.com/skeg-project/skeg/internal/cluster/change"
	"github.com/skeg-project/skeg/internal/cluster/clients"
	"github.com/skeg-project/skeg/internal/cluster/membership"
	"github.com/skeg-project/skeg/internal/cluster/nodechange"
	"github.com/skeg-project/skeg/internal/cluster/peerpb"
	"github.com/skeg-project/skeg/internal/cluster/relay"
	"github.com/skeg-project/skeg/internal/cluster/rotation"
	"github.com/skeg-project/skeg/internal/cluster/store"
	configctrl "github.com/skeg-project/skeg/internal/controllers/config"
	etcdctrl "github.com/skeg-project/skeg/internal/controllers/etcd"
	"github.com/skeg-project/skeg/internal/controllers/reconcile"
	"github.com/skeg-project/skeg/internal/k8s/checks"
	"github.com/skeg-project/skeg/internal/k8s/csr"
	"github.com/skeg-project/skeg/internal/k8s/drain"
	"github.com/skeg-project/skeg/internal/k8s/nodes"
	"github.com/skeg-project/skeg/internal/node/executor"
	"github.com/skeg-project/skeg/internal/node/keyring"
	"github.com/skeg-project/skeg/internal/node/statedir"
	"github.com/skeg-project/skeg/internal/pkg/logtail"
	"github.com/skeg-project/skeg/internal/pkg/throttle"
	"github.com/skeg-project/skeg/internal/pki/credential"
	"github.com/skeg-project/skeg/internal/pki/pki"
	"github.com/skeg-project/skeg/pkg/config"
)

// stopGrace lets unary calls finish when the daemon stops.
const stopGrace = 2 * time.Second

// Node holds the parts of a daemon that the API uses.
type Node struct {
	Dir     statedir.Dir
	Seed    statedir.Seed
	Keyring *keyring.Keyring
	// InitialState is the cached state that was on disk when the daemon started.
	InitialState statedir.CachedState
	Document     *configctrl.NodeFile
	State        state.State
	Clients      *clients.Clients
	Executor     executor.Executor
	// InstanceHistory remembers the settings that components have run with, so that their secrets can be scrubbed from logs.
	InstanceHistory *support.InstanceHistory
	Log             *zap.Logger
	// Recent holds the latest lines that Log has written.
	Recent *logtail.Ring
	// Controllers are those that run on this node.
	Controllers []reconcile.Controller
	// ControlPlane is nil on a worker, which serves only the calls that are about the worker itself.
	*ControlPlane
}

// ControlPlane holds the parts that only a control-plane node has.
type ControlPlane struct {
	Store       *store.Store
	Drafter     *change.Drafter
	Members     *membership.Manager
	Archiver    *etcdctrl.Archiver
	LocalMember *etcdctrl.LocalMember
	Relay       *relay.Relay
	Nodes       *nodes.Client
	Drainer     *drain.Drainer
	Checks      *checks.Evaluator
	Kubelets    *csr.Client
	Usage       *apiusage.Recorder
	Rotation    *rotation.Work
	// CheckLease returns nil if some instance of a component holds its Lease.
	CheckLease func(context.Context, config.ComponentName) error
	// Reload makes the daemon start over from its state directory.
	Reload func()
}

type server struct {
	skegv1.UnimplementedClusterServiceServer
	peerpb.UnimplementedPeerServiceServer
	Node

	// self is the node's configuration at start-up. Read only the fields that cannot change, such as the name and address.
	self config.Node
	// running ends when the daemon stops.
	running context.Context
	// warm is closed once the controllers have written their first resources.
	warm chan struct{}
	// retrying serialises the changes that have lost a race, so that their retries do not race each other.
	retrying sync.Mutex
	// changer changes the Node document. A restore and a rebuild of etcd take its lock too.
	changer *nodechange.Changer
	// kubernetes is the API server for previews, and reader reads from it for charts. Both are nil on a worker.
	kubernetes *rest.Config
	reader     *apply.Reader

	// encrypting is locked while an encrypted snapshot is being sent.
	encrypting sync.Mutex
	// plannerTurns has an entry for each call that awaitTurn has let in.
	plannerTurns chan struct{}
	uploads      uploads

	calls calls
	seen  seenCredentials
	audit *audit.Log
	// failures limits failed attempts to join and renew. auditLimit limits the audit entries that one client can cause.
	failures, auditLimit *throttle.Throttle
}

// Serve answers on listener until ctx ends.
func Serve(ctx context.Context, listener net.Listener, node Node) error {
	s := &server{
		Node: node, self: node.Document.Get().Config, running: ctx, warm: make(chan struct{}),
		plannerTurns: make(chan struct{}, maxPlannerCalls),
		calls:        calls{open: map[string]map[*call]bool{}},
		seen:         seenCredentials{expiries: map[string]time.Time{}, pending: map[string]credential.Credential{}, added: make(chan struct{}, 1)},
		audit:        audit.Open(node.Dir.Audit()),
		failures:     throttle.New(maxFailures, failureInterval), auditLimit: throttle.New(auditBurst, auditInterval),
	}
	s.changer = s.newChanger()
	resources, err := newStateService(ctx, node.State, redactorOf)
	if err != nil {
		return err
	}
	if s.ControlPlane != nil {
		s.kubernetes = node.Clients.Kubernetes()
		if s.reader, err = apply.NewReader(s.kubernetes); err != nil {
			return err
		}
	}
	inProcess, stopInProcess, err := s.dialInProcess(resources)
	if err != nil {
		return err
	}
	defer stopInProcess()
	go s.warmUp(ctx)
	go s.endRevokedCalls(ctx)
	if s.ControlPlane != nil {
		go s.syncCredentials(ctx)
	}
	handshakes := newAuthenticator(node.Clients.ServerTLS())
	node.Keyring.OnChange(func(keys pki.Keys) {
		handshakes.trust(keys.Pool(pki.SkegCA))
		s.calls.withholdKeys(keys)
		if err := s.carryOwnSkegconfig(keys); err != nil {
			s.Log.Warn("the skegconfig in the state directory has not taken up the new CA; `skegctl credentials --state-dir` issues another", zap.Error(err))
		}
	})
	g := s.newGRPC(resources, s.identify,
		grpc.Creds(handshakes),
		grpc.ConnectionTimeout(handshakeTimeout),
		grpc.ReadBufferSize(0), // TLS has its own buffer, and each of a thousand workers holds a connection
		grpc.MaxRecvMsgSize(maxRequest),
		grpc.MaxHeaderListSize(maxHeaders),
		grpc.MaxConcurrentStreams(maxStreams),
		grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: 5 * time.Second, PermitWithoutStream: true}),
		grpc.KeepaliveParams(keepalive.ServerParameters{Time: 30 * time.Second, Timeout: 10 * time.Second}),
		grpc.UnknownServiceHandler(s.unsupported),
	)
	peerpb.RegisterPeerServiceServer(g, s)
	talospb.RegisterMachineServiceServer(g, talos.NewService(s.self.Name, inProcess))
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

// newGRPC returns a server with the two services that operators use. It checks every call against the policy.
func (s *server) newGRPC(resources cosiv1.StateServer, identify identifier, options ...grpc.ServerOption) *grpc.Server {
	g := grpc.NewServer(append(options,
		grpc.InTapHandle(func(ctx context.Context, info *tap.Info) (context.Context, error) {
			return s.beginCall(ctx, info, identify), nil
		}),
		grpc.UnaryInterceptor(s.unary),
		grpc.StreamInterceptor(s.stream),
	)...)
	skegv1.RegisterClusterServiceServer(g, s)
	cosiv1.RegisterStateServer(g, resources)
	return g
}
