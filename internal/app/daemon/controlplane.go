package daemon

import (
	"context"
	"errors"

	corev1 "k8s.io/api/core/v1"

	"github.com/skeg-project/skeg/internal/addons/source"
	"github.com/skeg-project/skeg/internal/app/recovery"
	"github.com/skeg-project/skeg/internal/app/server"
	"github.com/skeg-project/skeg/internal/app/setup"
	"github.com/skeg-project/skeg/internal/cluster/change"
	"github.com/skeg-project/skeg/internal/cluster/clients"
	"github.com/skeg-project/skeg/internal/cluster/membership"
	"github.com/skeg-project/skeg/internal/cluster/migration"
	"github.com/skeg-project/skeg/internal/cluster/proof"
	"github.com/skeg-project/skeg/internal/cluster/relay"
	"github.com/skeg-project/skeg/internal/cluster/rotation"
	"github.com/skeg-project/skeg/internal/cluster/store"
	"github.com/skeg-project/skeg/internal/controllers/controlplane"
	"github.com/skeg-project/skeg/internal/controllers/etcd"
	"github.com/skeg-project/skeg/internal/k8s/checks"
	"github.com/skeg-project/skeg/internal/k8s/client"
	"github.com/skeg-project/skeg/internal/k8s/csr"
	"github.com/skeg-project/skeg/internal/k8s/drain"
	"github.com/skeg-project/skeg/internal/k8s/nodes"
	"github.com/skeg-project/skeg/internal/model/component"
	"github.com/skeg-project/skeg/internal/model/staticpod"
	"github.com/skeg-project/skeg/internal/model/versions"
	"github.com/skeg-project/skeg/internal/node/binaries"
	"github.com/skeg-project/skeg/internal/pki/pki"
	"github.com/skeg-project/skeg/pkg/config"
)

// controlPlane makes what the controllers and the API of a control-plane node share. None of it connects before it is used.
func (r *run) controlPlane(clients *clients.Clients) (*server.ControlPlane, error) {
	shared, storeErr := store.New(clients.Etcd, r.keyring.Keys().Signing().StoreKey)
	nodes, nodesErr := nodes.New(clients.Kubernetes())
	drainer, drainerErr := drain.New(clients.Kubernetes())
	kubelets, kubeletsErr := csr.New(clients.Kubernetes())
	evaluator, evaluatorErr := checks.New(clients.Kubernetes())
	kubernetes, kubernetesErr := client.New(clients.Kubernetes(), "skeg-preflight")
	adapt, adaptErr := recovery.Adapter(r.Dir)
	rotation := &rotation.Work{Node: r.node().Name, Keys: r.keyring.Keys, Store: shared, Etcd: clients.Admin, Nodes: clients}
	rotationErr := rotation.Connect(clients.Kubernetes())
	if err := errors.Join(adaptErr, storeErr, nodesErr, drainerErr, kubeletsErr, evaluatorErr, kubernetesErr, rotationErr); err != nil {
		return nil, err
	}
	r.keyring.OnChange(func(keys pki.Keys) {
		seal, others := keys.StoreKeys()
		if err := shared.UseKeys(seal, others...); err != nil {
			r.end(err)
		}
	})
	return &server.ControlPlane{
		Store: shared, Relay: relay.New(shared), Nodes: nodes, Drainer: drainer, Kubelets: kubelets, Checks: evaluator, Rotation: rotation,
		Archiver:    &etcd.Archiver{Admin: clients.Admin, Dir: r.Dir, Seed: r.seed, Keys: r.keyring.Keys},
		LocalMember: etcd.NewLocalMember(clients.Admin, r.epoch(), r.node()),
		Members: &membership.Manager{
			Self: *r.node(), Seed: r.seed, Keys: r.keyring.Keys, Store: shared, Clients: clients, Nodes: nodes, Drainer: drainer, Log: r.Log, ReadNode: setup.ReadNode,
		},
		Drafter: &change.Drafter{
			Store: shared, Loader: source.NewLoader(shared.Contents), CA: r.keyring.Keys().Bundle(pki.CA), Adapt: adapt,
			Binary: r.binary, LocalVersions: binaries.Available, Nodes: nodes.List, EtcdVersions: clients.EtcdVersions,
			APIServer: clients.APIServer, APIUsage: clients.APIUsage, Kubernetes: kubernetes,
			Unreadable: migrator(clients, adapt != nil).Unreadable,
		},
		Reload: func() { r.end(errReload) },
	}, nil
}

func migrator(clients *clients.Clients, sealed bool) migration.Migrator {
	return migration.Migrator{Kubernetes: clients.Kubernetes(), Etcd: clients.Admin, Sealed: sealed}
}

// binary returns the program that a component would run after its next restart.
func (r *run) binary(ctx context.Context, name config.ComponentName, version config.Version) (string, error) {
	if name == config.ComponentEtcd && version == versions.LinkedEtcd {
		return r.copies.Path(r.copies.Build, string(name))
	}
	return binaries.Path(ctx, version, string(name), func(message string) { r.Log.Info(message) })
}

// leadership moves etcd's leadership before its member stops, and frees a Lease after its holder has.
func leadership(clients *clients.Clients, prover *proof.Prover, node *config.Node) controlplane.HandOver {
	return func(ctx context.Context, pod *corev1.Pod) (exited func(context.Context) error, err error) {
		switch name := config.ComponentName(pod.Name); {
		case name == config.ComponentEtcd:
			err = clients.Admin.HandOver(ctx, staticpod.EtcdPeerPort.URL(node.Address))
		case component.Elected(name):
			if holder := prover.LeaseTerm(ctx, pod); holder != "" {
				exited = func(ctx context.Context) error { return prover.Release(ctx, name, holder) }
			}
		}
		return exited, err
	}
}
