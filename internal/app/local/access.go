//go:build linux

package local

import (
	"cmp"
	"context"
	"net/netip"
	"os"
	"path/filepath"

	"google.golang.org/protobuf/types/known/durationpb"

	skegv1 "github.com/skeg-project/skeg/api/skeg/v1"
	"github.com/skeg-project/skeg/internal/app/setup"
	"github.com/skeg-project/skeg/internal/node/binaries"
	"github.com/skeg-project/skeg/internal/pkg/atomicfile"
	"github.com/skeg-project/skeg/internal/pki/pki"
	"github.com/skeg-project/skeg/pkg/client"
	"github.com/skeg-project/skeg/pkg/config"
)

// Describe returns how to reach the cluster in dir, whether or not it is running.
func Describe(ctx context.Context, dir string) (Summary, error) {
	c, err := open(dir)
	if err != nil {
		return Summary{}, err
	}
	return c.summarise(ctx), nil
}

// Nodes returns the node names of the cluster in dir, whether or not it is running. It returns nil if there is no
// cluster.
func Nodes(dir string) []string {
	c, err := open(dir)
	if err != nil {
		return nil
	}
	return c.names()
}

// Owns reports whether the skegconfig at path is one that Up writes and Down deletes.
func Owns(path string) bool {
	_, err := open(filepath.Dir(path))
	return err == nil && filepath.Base(path) == skegconfigFile
}

func (c *cluster) names() (names []string) {
	for _, n := range c.members() {
		names = append(names, n.name)
	}
	return names
}

func (c *cluster) summarise(ctx context.Context) Summary {
	summary := Summary{Kubeconfig: c.path(kubeconfigFile), Skegconfig: c.path(skegconfigFile), Nodes: c.names()}
	if version, ok := c.version(); ok {
		dir, _ := binaries.Dir(ctx, version, nil) // the nodes report a failed download
		if _, err := os.Stat(filepath.Join(dir, "kubectl")); err == nil && dir != "" {
			summary.Kubectl = filepath.Join(dir, "kubectl")
		}
	}
	return summary
}

// version returns the Kubernetes version in the cached state of the first node that can be read.
func (c *cluster) version() (config.Version, bool) {
	for _, n := range c.members() {
		seed, _, err := n.dir.Load()
		if err != nil {
			continue
		}
		cached, _, _ := n.dir.Epoch(seed.Epoch).CachedState().Read() // a node that has not run yet has only its seed
		return cmp.Or(cached.Head, seed.CachedState.Head).Config.Kubernetes.Version, true
	}
	return config.Version{}, false
}

func (c *cluster) writeKubeconfig(ctx context.Context, api *client.Client) error {
	reply, err := api.Cluster().Kubeconfig(ctx, &skegv1.KubeconfigRequest{Ttl: durationpb.New(pki.LeafLifetime)})
	if err != nil {
		return err
	}
	return atomicfile.Write(c.path(kubeconfigFile), reply.GetKubeconfig())
}

func (c *cluster) writeSkegconfig() error {
	members := c.members()
	seed, _, err := members[0].dir.Load()
	if err != nil {
		return err
	}
	keys, err := members[0].dir.Keys(seed)
	if err != nil {
		return err
	}
	var endpoints []netip.Addr
	for _, n := range members {
		endpoints = append(endpoints, n.address)
	}
	return setup.WriteSkegconfig(c.path(skegconfigFile), keys, seed.CachedState.Head.Config.Name, endpoints...)
}

// addEndpoint adds a new node's address to the skegconfig, and leaves the credential unchanged.
func (c *cluster) addEndpoint(n node) error {
	skegconfig, err := client.LoadConfig(c.path(skegconfigFile))
	if err != nil {
		return err
	}
	for name, each := range skegconfig.Contexts {
		each.Endpoints = append(each.Endpoints, n.address.String())
		skegconfig.Contexts[name] = each
	}
	text, err := skegconfig.Marshal()
	if err != nil {
		return err
	}
	return atomicfile.Write(c.path(skegconfigFile), text)
}

// connect returns a client of the given nodes.
func (c *cluster) connect(nodes ...node) (*client.Client, error) {
	skegconfig, err := client.LoadConfig(c.path(skegconfigFile))
	if err != nil {
		return nil, err
	}
	current, err := skegconfig.Current()
	if err != nil {
		return nil, err
	}
	current.Endpoints = nil
	for _, n := range nodes {
		current.Endpoints = append(current.Endpoints, n.address.String())
	}
	return client.New(current)
}
