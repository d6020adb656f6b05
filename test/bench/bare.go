package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/skeg-project/skeg/internal/model/configdoc"
	"github.com/skeg-project/skeg/internal/model/staticpod"
	"github.com/skeg-project/skeg/internal/node/binaries"
	"github.com/skeg-project/skeg/internal/pki/pki"
	"github.com/skeg-project/skeg/pkg/config"
	"github.com/skeg-project/skeg/pkg/resources"
)

const bareSubnet = "127.0.21"

// bare is the baseline that skeg is compared with: the same programs as plain processes, with nothing managing them.
type bare struct {
	site
	*options
	// fail cancels the context that withBare passed to its callback.
	fail context.CancelCauseFunc

	mu        sync.Mutex
	processes map[string]*process
}

type process struct {
	*os.Process
	command  []string
	stopping atomic.Bool
	exited   chan struct{}
}

func findHAProxy() (string, error) {
	path, err := exec.LookPath("haproxy")
	if err != nil {
		return "", errors.New("the bare cluster needs haproxy on PATH; install it, with `apt-get install haproxy` for example")
	}
	return path, nil
}

// withBare calls use with an empty bare cluster, and a context that ends if a process exits unexpectedly. It kills all
// the processes afterwards.
func (o *options) withBare(ctx context.Context, use func(context.Context, *bare) error) error {
	s, err := newSite(bareSubnet)
	if err != nil {
		return err
	}
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	b := &bare{site: s, options: o, fail: fail, processes: map[string]*process{}}
	// When run under this name, skegd acts only as etcd.
	if err = os.Symlink(filepath.Join(o.bin, "skegd"), b.path("etcd")); err == nil {
		err = use(ctx, b)
	}
	for _, p := range b.processes {
		p.signal(syscall.SIGKILL)
		<-p.exited
	}
	return errors.Join(err, os.RemoveAll(b.dir))
}

func (b *bare) spawn(name, program string, args ...string) error {
	output, err := os.Create(b.path(name + ".log"))
	if err != nil {
		return err
	}
	defer output.Close()
	command := exec.Command(program, args...)
	command.Dir, command.Stdout, command.Stderr = b.dir, output, output
	// A separate session gives the process the same CPU share as one of skeg's components gets.
	command.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Pdeathsig: syscall.SIGKILL}
	if err := command.Start(); err != nil {
		return err
	}
	p := &process{Process: command.Process, command: command.Args, exited: make(chan struct{})}
	go func() {
		defer close(p.exited)
		if _ = command.Wait(); !p.stopping.Load() {
			text, _ := os.ReadFile(output.Name())
			b.fail(fmt.Errorf("the bare %s ended with %s:\n%s", name, command.ProcessState, tail(text)))
		}
	}()
	b.mu.Lock()
	defer b.mu.Unlock()
	b.processes[name] = p
	return nil
}

func (p *process) signal(signal syscall.Signal) {
	p.stopping.Store(true)
	_ = p.Signal(signal) // it may have exited already
}

// document returns the Cluster document with the given settings, and defaults for the rest.
func (s site) document(settings string) (*config.Cluster, error) {
	text := fmt.Appendf(nil, "%sname: bench\nendpoint: %s\n%s", clusterHead, staticpod.APIServerPort.URL(s.front()), settings)
	version := binaries.ChooseLocal(configdoc.DefaultVersion).Version
	document, err := configdoc.Default(configdoc.Source{Name: "the benchmark's configuration", Text: text}, version.String(), "kubernetes", "version")
	if err != nil {
		return nil, err
	}
	return configdoc.ParseCluster(document)
}

// certify writes the nodes' certificates, and the site's kubeconfig.
func (b *bare) certify(nodes []node) error {
	document, err := b.document("")
	if err != nil {
		return err
	}
	roots, err := pki.NewRoots(time.Now())
	if err != nil {
		return err
	}
	for _, n := range nodes {
		subject := pki.Node{Name: n.name, Address: n.address, Balancer: n.address, APIServerPort: uint16(staticpod.APIServerPort)}
		if _, _, err := pki.Ensure(n.dir.PKI(), pki.FirstKeys(roots), document, subject, config.Overrides{}, time.Now()); err != nil {
			return err
		}
	}
	return b.first().writeKubeconfig(b.path("kubeconfig"), b.front())
}

// startAPIServers starts one etcd without TLS, and API servers on it. It does not wait for them.
func (b *bare) startAPIServers(ctx context.Context, nodes []node, flags ...string) error {
	if err := b.certify(nodes); err != nil {
		return err
	}
	clients, peers := b.plainEtcd(staticpod.EtcdClientPort), b.plainEtcd(staticpod.EtcdPeerPort)
	err := b.spawn("etcd", b.path("etcd"), "--data-dir=data", "--listen-client-urls="+clients, "--advertise-client-urls="+clients,
		"--listen-peer-urls="+peers, "--initial-advertise-peer-urls="+peers, "--initial-cluster=default="+peers)
	if err != nil {
		return err
	}
	if err := awaitOK(ctx, clients+"/readyz", b.first().kubernetes()); err != nil {
		return err
	}
	for _, n := range nodes {
		if err := b.startAPIServer(n, flags); err != nil {
			return err
		}
	}
	return nil
}

func (b *bare) plainEtcd(port staticpod.Port) string {
	return "http://" + port.At(b.first().address).String()
}

func (n node) processName(component config.ComponentName) string {
	return n.name + "-" + string(component)
}

// startAPIServer starts an API server with only the required flags and the given ones.
func (b *bare) startAPIServer(n node, flags []string) error {
	dir := n.dir.PKI()
	return b.spawn(n.processName(config.ComponentAPIServer), filepath.Join(b.kubernetes, "kube-apiserver"), slices.Concat([]string{
		"--bind-address=" + n.address.String(), "--advertise-address=" + n.address.String(), "--endpoint-reconciler-type=none",
		"--etcd-servers=" + b.plainEtcd(staticpod.EtcdClientPort), "--authorization-mode=Node,RBAC", "--allow-privileged",
		"--client-ca-file=" + pki.CA.Cert(dir),
		"--tls-cert-file=" + pki.APIServer.Cert(dir), "--tls-private-key-file=" + pki.APIServer.Key(dir),
		"--service-account-issuer=https://kubernetes.default.svc", "--service-cluster-ip-range=10.96.0.0/12",
		"--service-account-key-file=" + pki.ServiceAccountPublicKey.Path(dir),
		"--service-account-signing-key-file=" + pki.ServiceAccountKey.Path(dir),
	}, flags)...)
}

// restartAll starts a component's command again on each node in turn, with one more flag.
func (b *bare) restartAll(ctx context.Context, component config.ComponentName, flag string) error {
	for _, n := range b.nodes(3) {
		name := n.processName(component)
		old := b.processes[name]
		old.signal(syscall.SIGTERM)
		if _, err := receive(ctx, old.exited); err != nil {
			return err
		}
		if err := b.spawn(name, old.command[0], append(old.command[1:], flag)...); err != nil {
			return err
		}
		if err := n.awaitReady(ctx, component); err != nil {
			return err
		}
	}
	return nil
}

// haproxyConfig is a common production setup. It checks /readyz every second, and retries only failed connection
// attempts.
const haproxyConfig = `global
  maxconn 1000
defaults
  mode tcp
  timeout connect 1s
  timeout client 1h
  timeout server 1h
  retries 2
  option redispatch 1
listen kubernetes
  bind %s
  balance roundrobin
  option httpchk GET /readyz
  default-server check check-ssl verify none inter 1s downinter 100ms rise 1 fall 2
`

// startFront waits for the API servers, and starts haproxy in front of them.
func (b *bare) startFront(ctx context.Context, nodes []node) error {
	haproxy, err := findHAProxy()
	if err != nil {
		return err
	}
	text := fmt.Appendf(nil, haproxyConfig, staticpod.APIServerPort.At(b.front()))
	for _, n := range nodes {
		if err := n.awaitReady(ctx, config.ComponentAPIServer); err != nil {
			return err
		}
		text = fmt.Appendf(text, "  server %s %s\n", n.name, staticpod.APIServerPort.At(n.address))
	}
	if err := os.WriteFile(b.path("haproxy.cfg"), text, 0o600); err != nil {
		return err
	}
	if err := b.spawn("haproxy", haproxy, "-db", "-f", "haproxy.cfg"); err != nil {
		return err
	}
	return b.awaitFront(ctx)
}

// render returns the pod that skeg would run for a component on a node.
func (n node) render(document *config.Cluster, component config.ComponentName, bootstrap staticpod.EtcdBootstrap, extra map[string]config.Arg) resources.StaticPodSpec {
	host := staticpod.Host{Node: &config.Node{Name: n.name, Address: n.address}, PKI: n.dir.PKI(), Etcd: bootstrap}
	return staticpod.Render(staticpod.SettingsFor(component, document, 0), config.Component{ExtraArgs: extra}, host)
}
