package pki_test

import (
	"crypto/x509"
	"io/fs"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/skeg-project/skeg/internal/pki/pki"
	"github.com/skeg-project/skeg/pkg/config"
)

// fixture holds the inputs of Ensure and its last results.
type fixture struct {
	t         *testing.T
	dir       string
	roots     pki.Roots
	cluster   config.Cluster
	node      pki.Node
	overrides config.Overrides
	now       time.Time

	leaves  map[pki.Name]pki.Leaf
	renewAt time.Time
}

func newFixture(t *testing.T) *fixture {
	t.Helper()
	f := &fixture{
		t: t, dir: filepath.Join(t.TempDir(), "pki"), roots: newRoots(t), now: epoch,
		cluster: config.Cluster{Name: "prod", Endpoint: "https://K8s.example.com:6443", Network: config.Network{
			ServiceSubnets: []config.Subnet{netip.MustParsePrefix("10.96.0.0/12"), netip.MustParsePrefix("fd00:96::/108")},
			DNSDomain:      "cluster.local",
		}},
		node: pki.Node{
			Name: "n1", Address: netip.MustParseAddr("192.0.2.11"), ID: "first",
			Balancer: netip.MustParseAddr("127.0.7.2"), APIServerPort: 7445,
		},
	}
	f.ensure()
	return f
}

// ensure returns the files that Ensure wrote.
func (f *fixture) ensure() (written []string) {
	f.t.Helper()
	before := f.files()
	leaves, renewAt, err := pki.Ensure(f.dir, pki.FirstKeys(f.roots), &f.cluster, f.node, f.overrides, f.now)
	require.NoError(f.t, err)
	f.leaves, f.renewAt = map[pki.Name]pki.Leaf{}, renewAt
	for _, leaf := range leaves {
		name := pki.Name(leaf.Name)
		f.leaves[name] = leaf
		require.Equal(f.t, leaf.KeyPair, pki.KeyPair{Cert: f.read(name.Cert(f.dir)), Key: f.read(name.Key(f.dir))})
		_, err := leaf.TLS()
		require.NoError(f.t, err, name)
	}
	for path, info := range f.files() {
		if !os.SameFile(before[path], info) {
			written = append(written, path)
		}
	}
	return written
}

func (f *fixture) files() map[string]fs.FileInfo {
	files := map[string]fs.FileInfo{}
	_ = fs.WalkDir(os.DirFS(f.dir), ".", func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			files[path], err = entry.Info()
		}
		return err
	})
	return files
}

func (f *fixture) read(path string) string {
	f.t.Helper()
	content, err := os.ReadFile(path)
	require.NoError(f.t, err)
	return string(content)
}

func TestEachLeafHasItsSubjectAndOnlyItsOwnCA(t *testing.T) {
	f := newFixture(t)
	r, client, server := f.roots, x509.ExtKeyUsageClientAuth, x509.ExtKeyUsageServerAuth
	want := map[pki.Name]struct {
		subject string
		ca      pki.KeyPair
		usage   x509.ExtKeyUsage
	}{
		"apiserver":                 {"CN=kube-apiserver", r.Kubernetes, server},
		"apiserver-kubelet-client":  {"CN=kube-apiserver-kubelet-client", r.Kubernetes, client},
		"apiserver-etcd-client":     {"CN=kube-apiserver-etcd-client", r.Etcd, client},
		"front-proxy-client":        {"CN=front-proxy-client", r.FrontProxy, client},
		"etcd/server":               {"CN=n1", r.Etcd, server},
		"etcd/peer":                 {"CN=n1", r.Etcd, client},
		"etcd/healthcheck-client":   {"CN=kube-etcd-healthcheck-client", r.Etcd, client},
		"controller-manager":        {"CN=system:kube-controller-manager", r.Kubernetes, client},
		"controller-manager-server": {"CN=kube-controller-manager", r.Kubernetes, server},
		"scheduler":                 {"CN=system:kube-scheduler", r.Kubernetes, client},
		"scheduler-server":          {"CN=kube-scheduler", r.Kubernetes, server},
		"skeg/kubernetes-client":    {"CN=skeg,O=system:masters", r.Kubernetes, client},
		"skeg/probe":                {"CN=skeg:probe,O=system:monitoring", r.Kubernetes, client},
		"skeg/node":                 {"SERIALNUMBER=first,CN=n1,O=skeg:node", r.API, server},
	}
	require.Len(t, f.leaves, len(want))
	for name, w := range want {
		cert := f.leaves[name].Parsed
		assert.Equal(t, w.subject, cert.Subject.String())
		for _, ca := range []pki.KeyPair{r.Kubernetes, r.FrontProxy, r.Etcd, r.API} {
			assert.Equal(t, ca == w.ca, verify(cert, ca, w.usage, epoch) == nil, "%s against %s", name, parse(t, ca).Subject)
		}
	}
	assert.True(t, strings.HasSuffix(f.leaves[pki.SkegNode].Cert, r.API.Cert), "a node presents the CA that tokens pin")
	assert.NoFileExists(t, pki.SkegCA.Key(f.dir))
}

func TestServersAnswerToEveryNameThatClientsUse(t *testing.T) {
	f := newFixture(t)
	for name, hosts := range map[pki.Name][]string{
		pki.APIServer: {
			"kubernetes", "kubernetes.default.svc", "kubernetes.default.svc.cluster.local", "10.96.0.1", "fd00:96::1",
			"k8s.example.com", "127.0.7.2",
		},
		pki.EtcdServer: {"127.0.7.2"}, pki.SkegNode: {"k8s.example.com"},
		pki.EtcdPeer: nil, pki.SchedulerServer: nil, pki.ControllerManagerServer: nil,
	} {
		for _, host := range append(hosts, "n1", "192.0.2.11", "localhost", "127.0.0.1") {
			assert.NoError(t, f.leaves[name].Parsed.VerifyHostname(host), name)
		}
	}
}

func TestAChangeRewritesOnlyWhatDependsOnIt(t *testing.T) {
	for name, test := range map[string]struct {
		change func(*fixture)
		want   []string
	}{
		"nothing":          {func(f *fixture) { f.now = f.renewAt.Add(-time.Second) }, nil},
		"a repeated SAN":   {func(f *fixture) { f.cluster.APIServer.CertSANs = []string{"LOCALHOST.", "::ffff:192.0.2.11"} }, nil},
		"a new SAN":        {func(f *fixture) { f.cluster.APIServer.CertSANs = []string{"*.internal"} }, []string{"apiserver.crt"}},
		"a node's own SAN": {func(f *fixture) { f.overrides.Etcd.CertSANs = []string{"2001:db8::1"} }, []string{"etcd/server.crt"}},
		"membership":       {func(f *fixture) { f.node.ID = "second" }, []string{"skeg/node.crt"}},
		"port":             {func(f *fixture) { f.node.APIServerPort++ }, []string{"controller-manager.conf", "scheduler.conf"}},
		"address": {func(f *fixture) { f.node.Address = f.node.Address.Next() }, []string{
			"apiserver.crt", "etcd/server.crt", "etcd/peer.crt", "controller-manager-server.crt", "scheduler-server.crt", "skeg/node.crt",
		}},
		"CA": {
			func(f *fixture) { f.roots.FrontProxy = newRoots(f.t).FrontProxy },
			[]string{"front-proxy-ca.crt", "front-proxy-ca.key", "front-proxy-client.crt", "front-proxy-client.key"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			test.change(f)
			assert.ElementsMatch(t, test.want, f.ensure())
			assert.Empty(t, f.ensure())
		})
	}
}

func TestLeavesAreRenewedWithTheirKeys(t *testing.T) {
	for name, at := range map[string]func(*fixture) time.Time{
		"when due":               func(f *fixture) time.Time { return f.renewAt },
		"long after they expire": func(*fixture) time.Time { return epoch.Add(3 * pki.LeafLifetime) },
		"if the clock goes back": func(*fixture) time.Time { return epoch.Add(-time.Hour) },
		"as the CA nears expiry": func(*fixture) time.Time { return epoch.Add(pki.CALifetime - time.Second) },
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			assert.WithinDuration(t, epoch.Add(pki.LeafLifetime/3*2), f.renewAt, time.Minute)
			old := f.leaves
			f.now = at(f)
			assert.Len(t, f.ensure(), len(old))
			for name, leaf := range f.leaves {
				assert.Equal(t, pki.Fingerprint(old[name].Parsed), pki.Fingerprint(leaf.Parsed), name)
				assert.WithinRange(t, f.now, leaf.Parsed.NotBefore, leaf.Parsed.NotAfter, name)
			}
			assert.True(t, f.renewAt.After(f.now))
			assert.Empty(t, f.ensure())
		})
	}
}

func TestAnyDamagedFileIsMadeAgain(t *testing.T) {
	f := newFixture(t)
	count := len(f.files())
	for file := range f.files() {
		path := filepath.Join(f.dir, file)
		good := f.read(path)
		for _, damaged := range []string{"", good[:len(good)/2], good + "\x00\x00"} {
			require.NoError(t, os.WriteFile(path, []byte(damaged), 0o600))
			assert.Contains(t, f.ensure(), file)
		}
		require.NoError(t, os.Rename(path, path+".tmp"))
		assert.Contains(t, f.ensure(), file)
	}
	assert.Len(t, f.files(), count, "temporary files are left")
}

func TestACertificateThatCannotBeWrittenIsNamedAndTheOldOneStays(t *testing.T) {
	f := newFixture(t)
	obstacle := pki.APIServer.Cert(f.dir) + ".tmp"
	require.NoError(t, os.MkdirAll(filepath.Join(obstacle, "in the way"), 0o700))
	f.cluster.APIServer.CertSANs = []string{"new.example.com"}
	_, _, err := pki.Ensure(f.dir, pki.FirstKeys(f.roots), &f.cluster, f.node, f.overrides, f.now)
	require.ErrorContains(t, err, "replace apiserver.crt")
	assert.Equal(t, f.leaves[pki.APIServer].Cert, f.read(pki.APIServer.Cert(f.dir)))

	require.NoError(t, os.RemoveAll(obstacle))
	assert.Equal(t, []string{"apiserver.crt"}, f.ensure())
	assert.NoError(t, f.leaves[pki.APIServer].Parsed.VerifyHostname("new.example.com"))
}

func TestOnlyTheOwnerCanReadTheDirectory(t *testing.T) {
	f := newFixture(t)
	require.NoError(t, os.Chmod(f.dir, 0o755))
	require.NoError(t, os.Chmod(pki.CA.Key(f.dir), 0o644))
	assert.Empty(t, f.ensure())
	for file, info := range f.files() {
		assert.Equal(t, fs.FileMode(0o600), info.Mode(), file)
		parent, err := os.Stat(filepath.Dir(filepath.Join(f.dir, file)))
		require.NoError(t, err)
		assert.Equal(t, fs.FileMode(0o700), parent.Mode().Perm(), file)
	}
}

func TestComponentKubeconfigsReferToTheFilesAndTheBalancer(t *testing.T) {
	f := newFixture(t)
	for file, name := range map[pki.File]pki.Name{pki.SchedulerKubeconfig: pki.Scheduler, pki.ControllerManagerKubeconfig: pki.ControllerManager} {
		rest, err := clientcmd.BuildConfigFromFlags("", file.Path(f.dir))
		require.NoError(t, err)
		assert.Equal(t, "https://127.0.7.2:7445", rest.Host)
		assert.Equal(t, []string{pki.CA.Cert(f.dir), name.Cert(f.dir), name.Key(f.dir)}, []string{rest.CAFile, rest.CertFile, rest.KeyFile})
	}
}

func TestEnsureRefusesBadInputBeforeWriting(t *testing.T) {
	f := newFixture(t)
	dir := filepath.Join(t.TempDir(), "pki")
	_, _, err := pki.Ensure(dir, pki.FirstKeys(pki.Roots{}), &f.cluster, f.node, f.overrides, epoch)
	assert.ErrorContains(t, err, "root secrets are damaged")
	_, _, err = pki.Ensure(dir, pki.FirstKeys(f.roots), &config.Cluster{}, f.node, f.overrides, epoch)
	assert.ErrorContains(t, err, "is not a URL")
	_, _, err = pki.Ensure(dir, pki.FirstKeys(f.roots), &f.cluster, pki.Node{Name: "n1"}, f.overrides, epoch)
	assert.ErrorContains(t, err, "its address")
	assert.NoDirExists(t, dir)
}

func TestAStaticPodGetsOnlyItsOwnKeysAndSeesThemRenewed(t *testing.T) {
	f := newFixture(t)
	f.node.Kubelet, f.node.Server = true, netip.MustParseAddrPort("192.0.2.11:6443")
	f.ensure()
	var authorities []string
	for path := range f.files() {
		if strings.HasPrefix(path, "pods/") && strings.HasSuffix(path, "ca.key") {
			authorities = append(authorities, path)
		}
	}
	assert.Equal(t, []string{"pods/kube-controller-manager/ca.key"}, authorities)

	certificate := pki.APIServer.Cert(pki.PodDir(f.dir, config.ComponentAPIServer))
	before := f.read(certificate)
	f.now = f.renewAt.Add(time.Hour)
	f.ensure()
	assert.NotEqual(t, before, f.read(certificate))
	assert.Equal(t, f.leaves[pki.APIServer].Cert, f.read(certificate))
}
