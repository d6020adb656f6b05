package daemon

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"
	"go.uber.org/zap"

	"github.com/skeg-project/skeg/internal/cluster/clients"
	"github.com/skeg-project/skeg/internal/model/component"
	"github.com/skeg-project/skeg/internal/model/staticpod"
	"github.com/skeg-project/skeg/internal/node/balancer"
	"github.com/skeg-project/skeg/internal/node/cri"
	"github.com/skeg-project/skeg/internal/node/executor/kubelet"
	"github.com/skeg-project/skeg/internal/node/executor/process"
	"github.com/skeg-project/skeg/internal/node/keyring"
	"github.com/skeg-project/skeg/internal/node/statedir"
	"github.com/skeg-project/skeg/pkg/config"
)

func stopCommand(dir *statedir.Dir) *cobra.Command {
	return &cobra.Command{
		Use: "stop", Short: "Stop this node's components gracefully. The service does this when the machine shuts down", Args: cobra.NoArgs,
		Example: "  systemctl stop skegd && skegd stop",
		RunE: func(command *cobra.Command, _ []string) error {
			return stopNode(command.Context(), *dir, progress(command))
		},
	}
}

// stopNode stops each component before the components that it depends on. If one fails to stop, the others are still stopped.
func stopNode(ctx context.Context, dir statedir.Dir, say func(string)) error {
	seed, document, err := dir.Load()
	if err != nil {
		return err
	}
	release, err := dir.Lock()
	if err != nil {
		return err
	}
	defer release()

	epoch, node := dir.Epoch(seed.Epoch), &document.Config
	// The balancer begins its hand-over first, and stops last: only a stopping API server can end connections without an error.
	if _, err := balancer.SetLeaving(epoch.BalancerConfig(), true); err != nil {
		say("the floating address is handed over only when the balancer stops: " + err.Error())
	}
	for _, name := range slices.Backward(component.Of(node)) {
		if name == config.ComponentAPIServer {
			if err := sampleStopping(ctx, dir, seed, node); err != nil {
				say("the latest requests for deprecated APIs are not recorded: " + err.Error())
			}
		}
		if name == config.ComponentEtcd {
			if err := handOver(ctx, dir, seed, node); err != nil {
				say("stopping etcd without handing its leadership over: " + err.Error())
			}
		}
		if stopErr := stopComponent(ctx, epoch, node, name); stopErr != nil {
			err = errors.Join(err, fmt.Errorf("stop %s: %w", name, stopErr))
		} else {
			say(string(name) + " has stopped")
		}
	}
	return err
}

// clientsFromDisk returns the connections of a node whose daemon is not running. The caller closes them.
func clientsFromDisk(dir statedir.Dir, seed statedir.Seed, node *config.Node) (*clients.Clients, error) {
	ring, err := keyring.Open(dir, seed)
	if err != nil {
		return nil, err
	}
	return clients.New(dir.PKI(), ring.Keys, node)
}

func handOver(ctx context.Context, dir statedir.Dir, seed statedir.Seed, node *config.Node) error {
	clients, err := clientsFromDisk(dir, seed, node)
	if err != nil {
		return err
	}
	defer clients.Close()
	return clients.Admin.HandOver(ctx, staticpod.EtcdPeerPort.URL(node.Address))
}

func stopComponent(ctx context.Context, epoch statedir.Epoch, node *config.Node, name config.ComponentName) error {
	if !staticpod.RunsAsStaticPod(node, name) {
		return process.Stop(ctx, epoch.Run(), string(name))
	}
	runtime, err := cri.Dial(node.CRISocket)
	if err != nil {
		return err
	}
	defer runtime.Close()
	return kubelet.Stop(ctx, podOptions(epoch, node, runtime, zap.NewNop()), string(name))
}

// handOverVIP stops the API server while the balancer still runs, which hands a floating address over as that server stops. Errors
// are ignored: the caller stops every component anyway, and a stopping balancer hands the address over too.
func handOverVIP(ctx context.Context, epoch statedir.Epoch, node *config.Node) {
	if floats, _ := balancer.SetLeaving(epoch.BalancerConfig(), true); floats {
		_ = stopComponent(ctx, epoch, node, config.ComponentKubelet)
		_ = stopComponent(ctx, epoch, node, config.ComponentAPIServer)
	}
}
