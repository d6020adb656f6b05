// Package binaries finds the Kubernetes programs of a release, and fetches them if they are not at hand.
//
// It reads $SKEG_BINARIES, writes only below the user's cache directory, and may run micromamba or
// download from the Kubernetes release site.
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

var (
	serverPrograms = []string{"kube-apiserver", "kube-controller-manager", "kube-scheduler"}
	allPrograms    = append(slices.Clone(serverPrograms), "kubectl")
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
		return supplied(root, version)
	}
	c, err := userCache()
	if err != nil {
		return "", err
	}
	return c.get(ctx, version, fetchFromBestSource, progress)
}

// Available lists, oldest first, the versions for which Dir has nothing to fetch.
func Available() []config.Version {
	if root := os.Getenv(Env); root != "" {
		return versionsUnder(root, serverPrograms)
	}
	c, err := userCache()
	if err != nil {
		return nil
	}
	return versionsUnder(c.root, allPrograms)
}

func supplied(root string, version config.Version) (string, error) {
	dir, err := filepath.Abs(binDir(root, version))
	if err == nil {
		err = checkPrograms(dir, serverPrograms)
	}
	if err != nil {
		return "", fmt.Errorf("%s does not hold Kubernetes %s: %w; put the binaries there, or unset %[1]s to have them fetched",
			Env, version, err)
	}
	return dir, nil
}

func binDir(root string, version config.Version) string {
	return filepath.Join(root, version.String(), "bin")
}

func checkPrograms(dir string, programs []string) error {
	for _, program := range programs {
		path := filepath.Join(dir, program)
		info, err := os.Stat(path)
		switch {
		case err != nil:
			return err
		case !info.Mode().IsRegular() || info.Mode()&0o111 == 0 || info.Size() == 0:
			return fmt.Errorf("%s is not an executable file", path)
		}
	}
	return nil
}

func versionsUnder(root string, programs []string) []config.Version {
	entries, _ := os.ReadDir(root) // what cannot be read is not at hand
	var versions []config.Version
	for _, entry := range entries {
		version, err := config.ParseVersion(entry.Name())
		if err == nil && version.String() == entry.Name() && checkPrograms(binDir(root, version), programs) == nil {
			versions = append(versions, version)
		}
	}
	slices.SortFunc(versions, config.Version.Compare)
	return versions
}
