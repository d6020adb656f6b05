//go:build machines

package machines

import (
	"crypto/sha256"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/skeg-project/skeg/internal/binaries"
)

const (
	oldVersion = "1.33.4"
	newVersion = "1.34.3"

	// mirrorEnv names a Debian mirror, for a host whose apt knows none.
	mirrorEnv = "SKEG_DEBIAN_MIRROR"
	suite     = "bookworm"
	packages  = "systemd-sysv,udev,dbus,kmod,linux-image-cloud-amd64,containerd,runc,containernetworking-plugins," +
		"iptables,conntrack,iproute2,busybox-static,ca-certificates,procps,openssh-server,curl"
)

// disk returns a directory that holds a kernel, an initrd and the disk from which every guest starts.
func disk(t *testing.T) string {
	// The etcd image is made of skegd, but it need not follow the rest of skegd.
	recipe := fmt.Sprint(suite, packages, oldVersion, newVersion, contents(t, "testdata/disk.sh", "testdata/guest", "../../internal/etcdrun"),
		host(t, ".", "go", "list", "-m", "go.etcd.io/etcd/server/v3"))
	return cached(t, "disk", recipe, func(dir string) {
		skegd := filepath.Join(t.TempDir(), "skegd")
		host(t, ".", "go", "build", "-ldflags", "-s -w", "-o", skegd, "../../cmd/skegd")
		script, err := filepath.Abs("testdata/disk.sh")
		require.NoError(t, err)
		host(t, dir, script, debian(t), skegd, oldVersion+"="+kubernetes(t, oldVersion), newVersion+"="+kubernetes(t, newVersion))

		m := start(t, newNetwork(t), "template", 1, dir, "format=raw,file="+filepath.Join(dir, "disk"))
		m.connect(t)
		m.run(t, `for image in /var/tmp/images/*; do ctr --namespace k8s.io images import $image; rm $image; done
			fstrim /; : >/etc/machine-id`)
		m.powerOff(t)
	})
}

func debian(t *testing.T) string {
	return cached(t, "debian", suite+packages, func(dir string) {
		require.Zero(t, os.Geteuid(), "debootstrap needs root")
		mirror := os.Getenv(mirrorEnv)
		if mirror == "" {
			mirror, _, _ = strings.Cut(host(t, ".", "apt-get", "indextargets", "--format", "$(REPO_URI)", "Label: Debian"), "\n")
		}
		require.NotEmpty(t, mirror, "apt knows no Debian mirror: set %s", mirrorEnv)
		host(t, ".", "debootstrap", "--variant=minbase", "--include="+packages, suite, dir, mirror)
	})
}

// kubernetes returns the directory of a release's programs, with the kubelet, kube-proxy and kubeadm.
func kubernetes(t *testing.T, version string) string {
	if root := os.Getenv(binaries.Env); root != "" {
		dir, err := filepath.Abs(filepath.Join(root, version, "bin"))
		require.NoError(t, err)
		return dir
	}
	return filepath.Join(cached(t, "kubernetes-"+version, version, func(dir string) {
		host(t, ".", "micromamba", "create", "--yes", "--prefix", filepath.Join(dir, "prefix"), "--override-channels", "--channel", "conda-forge",
			"kubernetes-server=="+version, "kubernetes-node=="+version, "kubernetes-client=="+version)
	}), "prefix", "bin")
}

// cached returns the directory that build filled from this recipe, now or in an earlier run.
// What other recipes left under the same name is deleted.
func cached(t *testing.T, name, recipe string, build func(dir string)) string {
	cache, err := os.UserCacheDir()
	require.NoError(t, err)
	parent := filepath.Join(cache, "skeg", "machines", name)
	dir := filepath.Join(parent, fmt.Sprintf("%.6x", sha256.Sum256([]byte(recipe))))
	if _, err := os.Stat(dir); err == nil {
		return dir
	}
	t.Log("building", dir)
	require.NoError(t, os.RemoveAll(parent))
	require.NoError(t, os.MkdirAll(dir+".partial", 0o755))
	build(dir + ".partial")
	require.NoError(t, os.Rename(dir+".partial", dir))
	return dir
}

// contents returns the names and text of the files at or below paths.
func contents(t *testing.T, paths ...string) string {
	var all strings.Builder
	for _, path := range paths {
		require.NoError(t, filepath.WalkDir(path, func(path string, entry fs.DirEntry, err error) error {
			if err != nil || entry.IsDir() || strings.HasSuffix(path, "_test.go") {
				return err
			}
			text, err := os.ReadFile(path)
			fmt.Fprintln(&all, path, string(text))
			return err
		}))
	}
	return all.String()
}

// host runs a program outside the guests, and returns its output. What it compiles is static.
func host(t *testing.T, dir, program string, args ...string) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), program, args...)
	cmd.Dir, cmd.Env = dir, append(os.Environ(), "CGO_ENABLED=0")
	output, err := cmd.CombinedOutput()
	require.NoError(t, err, "%s\n%s", cmd, output)
	return string(output)
}
