package daemon

import (
	"context"
	"path/filepath"

	cosiruntime "github.com/cosi-project/runtime/pkg/controller/runtime"
	"github.com/cosi-project/runtime/pkg/controller/runtime/options"
	etcdversion "go.etcd.io/etcd/api/v3/version"
	"golang.org/x/sync/errgroup"

	"github.com/skeg-project/skeg/internal/addon"
	"github.com/skeg-project/skeg/internal/app/server"
	"github.com/skeg-project/skeg/internal/apply"
	"github.com/skeg-project/skeg/internal/binaries"
	"github.com/skeg-project/skeg/internal/buildinfo"
	"github.com/skeg-project/skeg/internal/change"
	configctrl "github.com/skeg-project/skeg/internal/controllers/config"
	"github.com/skeg-project/skeg/internal/controllers/controlplane"
	"github.com/skeg-project/skeg/internal/controllers/etcd"
	"github.com/skeg-project/skeg/internal/controllers/manifests"
	"github.com/skeg-project/skeg/internal/controllers/nodes"
	"github.com/skeg-project/skeg/internal/controllers/reconcile"
	"github.com/skeg-project/skeg/internal/controllers/rollout"
	"github.com/skeg-project/skeg/internal/controllers/secrets"
	"github.com/skeg-project/skeg/internal/executor/process"
	"github.com/skeg-project/skeg/internal/nodeclient"
	"github.com/skeg-project/skeg/internal/staticpod"
	"github.com/skeg-project/skeg/internal/store"
	"github.com/skeg-project/skeg/pkg/config"
)

// serve wires one run of the daemon together. It is the table of contents of skegd.
func (r *run) serve(ctx context.Context) error {
	dir, seed, epoch, node := r.Dir, r.seed, r.Dir.Epoch(r.seed.Epoch), &r.document.Config

	clients, err := nodeclient.New(dir.PKI(), seed.Roots, node)
	if err != nil {
		return err
	}
	defer clients.Close()
	shared, err := store.New(clients.Etcd, seed.Roots.StoreKey)
	if err != nil {
		return err
	}
	executor, err := process.New(process.Options{
		Dir: epoch.Run(), LogDir: dir.Logs(), Resolve: controlplane.Resolver(r.copies, epoch, r.Log), Logger: r.Log,
	})
	if err != nil {
		return err
	}
	defer executor.Close()
	pods, err := controlplane.Pods(seed, epoch, staticpod.Host{
		PKI: dir.PKI(), BalancerConfig: epoch.BalancerConfig(), Build: r.copies.Build, SkegVersion: buildinfo.Version(), EtcdVersion: etcdversion.Version,
	}, executor)
	if err != nil {
		return err
	}
	document := configctrl.NewNodeFile(dir.Node(), r.document)
	loader := addon.NewLoader(shared.Contents)
	archiver := &etcd.Archiver{Client: clients.Etcd, Dir: dir, Seed: seed}
	self := store.Member{ID: seed.MemberID, Name: node.Name, Address: node.Address, Role: node.Role}

	controllers := []reconcile.Controller{
		// Configuration, from etcd and from disk.
		configctrl.Founder(shared, seed, epoch.Contents()),
		configctrl.Mirror(shared, r.known.Head),
		configctrl.Keeper(epoch.Known(), r.known),
		configctrl.Node(document),
		secrets.PKI(dir.PKI(), seed),

		// This node's components.
		etcd.Seat(clients.Admin, epoch, node),
		controlplane.Fetcher(),
		controlplane.Balancer(epoch.BalancerConfig(), dir.PKI(), node, r.Front),
		pods,
		controlplane.Runner(executor, func(ctx context.Context) error {
			return clients.Admin.HandOver(ctx, staticpod.EtcdPeerPort.URL(node.Address))
		}),
		controlplane.Health(func(ctx context.Context, name config.ComponentName) error {
			return clients.Ready(ctx, name, node.Address)
		}),
		controlplane.Sweeper(r.copies),
		etcd.Relief(clients.Admin, node.Name),
		etcd.Snapshots(archiver, seed.Created),

		// Its part in the cluster, and what it shows of the cluster.
		nodes.Presence(shared, self, func(ctx context.Context, name config.ComponentName) []string {
			return controlplane.LastLines(ctx, executor, name)
		}),
		nodes.Standing(clients, seed, r),
		nodes.Members(),
		manifests.Sources(loader),
		manifests.Statuses(),
		rollout.Rollouts(),

		// Work that one node does for all, under a lock.
		rollout.Leader(shared, node.Name, rollout.Effects{Survey: clients.Survey, Snapshot: archiver.Save}),
		manifests.Applier(shared, node.Name, apply.Options{REST: clients.Kubernetes(), ClusterID: seed.ClusterID}),
		etcd.Upkeep(shared, clients.Admin, node.Name),
	}

	state := reconcile.NewState()
	runtime, err := cosiruntime.NewRuntime(reconcile.Resyncing(state), r.Log, options.WithMetrics(false))
	if err != nil {
		return err
	}
	for _, controller := range controllers {
		if err := runtime.RegisterController(controller); err != nil {
			return err
		}
	}

	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return shared.Follow(ctx) })
	group.Go(func() error { return mustOutlive(ctx, "the controller runtime", runtime.Run(ctx)) })
	group.Go(func() error {
		return server.Serve(ctx, r.listener, server.Node{
			Dir: dir, Seed: seed, Document: document, State: state, Store: shared, Clients: clients,
			Executor: executor, Archiver: archiver, Log: r.Log, Reload: func() { r.end(errReload) },
			Drafter: &change.Drafter{Store: shared, Loader: loader, Binary: r.binary, AtHand: binaries.Available, Metrics: clients.Metrics},
		})
	})
	return group.Wait()
}

// binary returns the program that a component would run after its next restart.
func (r *run) binary(ctx context.Context, name config.ComponentName, version config.Version) (string, error) {
	if staticpod.Linked(name) {
		return r.copies.Path(r.copies.Build, string(name))
	}
	dir, err := binaries.Dir(ctx, version, func(message string) { r.Log.Info(message) })
	return filepath.Join(dir, string(name)), err
}
