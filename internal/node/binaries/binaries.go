// Package binaries finds the programs of a release of Kubernetes or etcd, and fetches them if they are not on the machine.
//
// It reads $SKEG_BINARIES, writes only below skeg's cache directory, and may run micromamba or download from the
// projects' release sites.
package binaries

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/skeg-project/skeg/pkg/config"
)

// Env names the variable that points at binaries supplied by the operator, as <version>/bin/<program>.
// When it is set, nothing is fetched.
const Env = "SKEG_BINARIES"

// A bundle is a set of programs that are fetched together. A node fetches only the bundles that it needs.
type bundle struct {
	// product names the project in messages.
	product  string
	programs []string
	// packages are conda-forge's names for them.
	packages []string
	// subdir is the bundle's place in the cache.
	subdir string
}

var (
	serverPrograms = []string{"kube-apiserver", "kube-controller-manager", "kube-scheduler"}

	serverBundle = bundle{product: "Kubernetes", programs: append(slices.Clone(serverPrograms), "kubectl"), packages: []string{"kubernetes-server", "kubernetes-client"}}
	nodeBundle   = bundle{product: "Kubernetes", programs: []string{"kubelet"}, packages: []string{"kubernetes-node"}, subdir: "node"}
)

// Progress is told what a fetch is doing. It may be nil.
type Progress func(message string)

func (p Progress) report(message string) {
	if p != nil {
		p(message)
	}
}

// Dir returns the absolute path of a directory that holds kube-apiserver, kube-controller-manager,
// kube-scheduler and, unless the operator supplied the directory, kubectl.
func Dir(ctx context.Context, version config.Version, progress Progress) (string, error) {
	if root := os.Getenv(Env); root != "" {
		return serverBundle.supplied(root, version, serverPrograms...)
	}
	return serverBundle.cached(ctx, version, fetchFromBestSource, progress)
}

// Path returns the absolute path of etcd, of the kubelet, or of one of the programs in Dir. The first two are fetched separately
// from the other programs. For etcd, version is etcd's own.
func Path(ctx context.Context, version config.Version, program string, progress Progress) (path string, err error) {
	var dir string
	switch root := os.Getenv(Env); {
	case program == etcdProgram && root != "":
		dir, err = etcdBundle.supplied(root, version, program)
	case program == etcdProgram:
		dir, err = etcdBundle.cached(ctx, version, etcdReleases.fetchEtcd, progress)
	case !slices.Contains(slices.Concat(serverBundle.programs, nodeBundle.programs), program):
		err = fmt.Errorf("%q is not one of the Kubernetes programs that skeg runs", program)
	case root != "":
		dir, err = serverBundle.supplied(root, version, program)
	case slices.Contains(nodeBundle.programs, program):
		dir, err = nodeBundle.cached(ctx, version, fetchFromBestSource, progress)
	default:
		dir, err = serverBundle.cached(ctx, version, fetchFromBestSource, progress)
	}
	if err != nil {
		return "", err
	}
	return filepath.Join(dir, program), nil
}

func (b bundle) cached(ctx context.Context, version config.Version, fetch source, progress Progress) (string, error) {
	c, err := openCache(b)
	if err != nil {
		return "", err
	}
	return c.get(ctx, version, fetch, progress)
}

// Available lists, oldest first, the versions for which Dir has nothing to fetch.
func Available() []config.Version {
	if root := os.Getenv(Env); root != "" {
		return versionsUnder(root, serverPrograms)
	}
	c, err := openCache(serverBundle)
	if err != nil {
		return nil
	}
	return versionsUnder(c.root, c.programs)
}

func (b bundle) supplied(root string, version config.Version, programs ...string) (string, error) {
	dir, err := filepath.Abs(binDir(root, version))
	if err == nil {
		err = checkPrograms(dir, programs)
	}
	if err != nil {
		return "", fmt.Errorf("%s does not hold %s %s: %w; put the binaries there, or unset %[1]s to have them fetched",
			Env, b.product, version, err)
	}
	return dir, nil
}
