package daemon

import (
	"context"
	"errors"
	"os"
	"time"

	cosiruntime "github.com/cosi-project/runtime/pkg/controller/runtime"
	"github.com/cosi-project/runtime/pkg/controller/runtime/options"
	"golang.org/x/sync/errgroup"

	"github.com/skeg-project/skeg/internal/addon"
	"github.com/skeg-project/skeg/internal/app/server"
	"github.com/skeg-project/skeg/internal/binaries"
	"github.com/skeg-project/skeg/internal/change"
	"github.com/skeg-project/skeg/internal/controllers/etcd"
	"github.com/skeg-project/skeg/internal/controllers/reconcile"
	"github.com/skeg-project/skeg/internal/drain"
	"github.com/skeg-project/skeg/internal/kubeletcert"
	"github.com/skeg-project/skeg/internal/kubenode"
	"github.com/skeg-project/skeg/internal/nodeclient"
	"github.com/skeg-project/skeg/internal/relay"
	"github.com/skeg-project/skeg/internal/staticpod"
	"github.com/skeg-project/skeg/internal/store"
	"github.com/skeg-project/skeg/internal/systemd"
	"github.com/skeg-project/skeg/pkg/config"
	"github.com/skeg-project/skeg/pkg/resources"
)

// serve runs the controllers and the API until ctx ends.
func (r *run) serve(ctx context.Context) error {
	captureLibraryLogs(r.Log)
	clients, err := nodeclient.New(r.Dir.PKI(), r.seed.Roots, r.node())
	if err != nil {
		return err
	}
	defer clients.Close()
	executors, err := r.openExecutors()
	if err != nil {
		return err
	}
	defer executors.Close()
	w, err := r.wire(clients, executors)
	if err != nil {
		return err
	}
	runtime, err := cosiruntime.NewRuntime(reconcile.Resyncing(w.api.State), r.Log, options.WithMetrics(false))
	if err != nil {
		return err
	}
	pulse := make(chan struct{})
	// It takes its signal only while the runtime turns, which is what the watchdog is to know.
	w.add(reconcile.Controller{ID: "daemon.Pulse", Signal: pulse, Body: reconcile.Loop(func(context.Context, reconcile.Runtime) (time.Duration, error) {
		return 0, nil
	})})
	for _, controller := range w.controllers {
		if err := runtime.RegisterController(controller); err != nil {
			return err
		}
	}

	w.api.Controllers = w.controllers

	group, ctx := errgroup.WithContext(ctx)
	if w.api.ControlPlane != nil {
		group.Go(func() error { return w.api.Store.Follow(ctx) })
	}
	group.Go(func() error { return mustOutlive(ctx, "the controller runtime", runtime.Run(ctx)) })
	group.Go(func() error { return server.Serve(ctx, r.listener, w.api) })
	systemd.Ready()
	go systemd.Watchdog(ctx, func(ctx context.Context) error {
		reconcile.All[resources.ServiceSpec](ctx, w.api.State) // hangs if the state is deadlocked
		select {
		case pulse <- struct{}{}:
			return nil
		case <-ctx.Done():
			return ctx.Err()
		}
	})
	return group.Wait()
}

// controlPlane makes what the controllers and the API of a control-plane node share. None of it connects before it is used.
func (r *run) controlPlane(clients *nodeclient.Clients) (*server.ControlPlane, error) {
	shared, storeErr := store.New(clients.Etcd, r.seed.Roots.StoreKey)
	nodes, nodesErr := kubenode.New(clients.Kubernetes())
	drainer, drainerErr := drain.New(clients.Kubernetes())
	kubelets, kubeletsErr := kubeletcert.New(clients.Kubernetes())
	if err := errors.Join(storeErr, nodesErr, drainerErr, kubeletsErr); err != nil {
		return nil, err
	}
	return &server.ControlPlane{
		Store: shared, Relay: relay.New(shared), Nodes: nodes, Drainer: drainer, Kubelets: kubelets,
		Archiver: &etcd.Archiver{Client: clients.Etcd, Dir: r.Dir, Seed: r.seed},
		Drafter: &change.Drafter{
			Store: shared, Loader: addon.NewLoader(shared.Contents), CA: r.seed.Roots.Kubernetes.Cert,
			Binary: r.binary, AtHand: binaries.Available, Metrics: clients.Metrics,
		},
		Reload: func() { r.end(errReload) },
	}, nil
}

// binary returns the program that a component would run after its next restart.
func (r *run) binary(ctx context.Context, name config.ComponentName, version config.Version) (string, error) {
	if staticpod.Linked(name) {
		return r.copies.Path(r.copies.Build, string(name))
	}
	return binaries.Path(ctx, version, string(name), func(message string) { r.Log.Info(message) })
}

// resolvConf returns systemd-resolved's list of real resolvers, if it runs: no pod can reach its stub on loopback.
func resolvConf() string {
	const upstream = "/run/systemd/resolve/resolv.conf"
	if _, err := os.Stat(upstream); err != nil {
		return ""
	}
	return upstream
}
