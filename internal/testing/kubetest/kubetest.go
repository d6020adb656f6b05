// Package kubetest runs a real kube-apiserver, on an etcd inside the test's process.
//
// It is for tests only. Both listen on loopback and keep their files in a temporary directory. There is no controller
// manager, so nothing collects garbage, empties a deleted namespace or writes a status.
package kubetest

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	mathrand "math/rand/v2"
	"net"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.etcd.io/etcd/server/v3/embed"
	"go.uber.org/zap"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/cert"

	"github.com/skeg-project/skeg/internal/model/versions"
	"github.com/skeg-project/skeg/internal/node/binaries"
)

const (
	// patience allows for a machine that is overloaded.
	patience     = 3 * time.Minute
	pollInterval = 50 * time.Millisecond
	logTailBytes = 4096
)

// Start runs an API server until the test ends, and returns an administrator's connection to it.
func Start(t testing.TB) *rest.Config {
	t.Helper()
	server, err := NewServer(t.Context())
	require.NoError(t, err)
	t.Cleanup(server.Close)
	return server.REST
}

// Create posts an object, in JSON, to the path of its collection.
func Create(t testing.TB, server *rest.Config, path, object string) {
	t.Helper()
	client, err := rest.HTTPClientFor(server)
	require.NoError(t, err)
	request, err := http.NewRequestWithContext(t.Context(), http.MethodPost, server.Host+path, strings.NewReader(object))
	require.NoError(t, err)
	response, err := client.Do(request)
	require.NoError(t, err)
	defer response.Body.Close()
	answer, err := io.ReadAll(response.Body)
	require.NoError(t, err)
	require.Equal(t, http.StatusCreated, response.StatusCode, "POST %s: %s", path, answer)
}

// Server is an API server that may outlive a test: TestMain can share one with a whole package.
type Server struct {
	// REST is an administrator's connection, with no rate limit.
	REST *rest.Config

	dir     string
	etcd    *embed.Etcd
	command []string
	process *os.Process
	exited  chan struct{}
}

// NewServer starts an API server of conda-forge's newest version and waits until it is ready. The caller closes it.
// flags are added to the server's own.
func NewServer(ctx context.Context, flags ...string) (*Server, error) {
	bin, err := binaries.Dir(ctx, versions.NewestOnCondaForge(), nil)
	if err != nil {
		return nil, err
	}
	s := &Server{}
	if s.dir, err = os.MkdirTemp("", "kubetest"); err != nil {
		return nil, err
	}
	// A random loopback address keeps other tests from taking the server's port while it is stopped.
	ip := net.IPv4(127, byte(128+mathrand.IntN(127)), byte(mathrand.IntN(256)), byte(1+mathrand.IntN(254)))
	if err = s.startEtcd(ctx, ip); err == nil {
		err = s.configure(bin, ip)
	}
	if err == nil {
		s.command = append(s.command, flags...)
		err = s.Resume(ctx)
	}
	if err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

func (s *Server) startEtcd(ctx context.Context, ip net.IP) (err error) {
	urls := []url.URL{{Scheme: "http", Host: ip.String() + ":0"}}
	config := embed.NewConfig()
	config.Dir = filepath.Join(s.dir, "etcd")
	config.ListenPeerUrls, config.ListenClientUrls = urls, urls
	config.AdvertisePeerUrls, config.AdvertiseClientUrls = urls, urls
	config.InitialCluster = config.InitialClusterFromName(config.Name)
	config.ZapLoggerBuilder = embed.NewZapLoggerBuilder(zap.NewNop())
	config.EnableGRPCGateway = false
	config.UnsafeNoFsync = true
	if s.etcd, err = embed.StartEtcd(config); err != nil {
		return fmt.Errorf("starting etcd: %w", err)
	}
	select {
	case <-s.etcd.Server.ReadyNotify():
		return nil
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(patience):
		return fmt.Errorf("etcd is not ready after %s", patience)
	}
}

func (s *Server) configure(bin string, ip net.IP) error {
	listener, err := net.Listen("tcp", ip.String()+":0")
	if err != nil {
		return err
	}
	address := listener.Addr().(*net.TCPAddr)
	_ = listener.Close()
	certPEM, keyPEM, err := cert.GenerateSelfSignedCertKey(ip.String(), nil, nil)
	if err != nil {
		return err
	}
	token := rand.Text()
	certFile, keyFile, tokenFile := filepath.Join(s.dir, "tls.crt"), filepath.Join(s.dir, "tls.key"), filepath.Join(s.dir, "tokens")
	s.REST = &rest.Config{Host: "https://" + address.String(), BearerToken: token, QPS: -1, TLSClientConfig: rest.TLSClientConfig{CAData: certPEM}}
	s.command = []string{
		filepath.Join(bin, "kube-apiserver"),
		"--bind-address=" + ip.String(), "--advertise-address=" + ip.String(), fmt.Sprint("--secure-port=", address.Port),
		"--endpoint-reconciler-type=none", "--etcd-servers=http://" + s.etcd.Clients[0].Addr().String(),
		"--tls-cert-file=" + certFile, "--tls-private-key-file=" + keyFile,
		"--token-auth-file=" + tokenFile, "--enable-bootstrap-token-auth", "--authorization-mode=Node,RBAC",
		"--service-account-issuer=https://kubernetes.default.svc",
		"--service-account-key-file=" + keyFile, "--service-account-signing-key-file=" + keyFile,
		"--service-cluster-ip-range=10.96.0.0/12", "--allow-privileged",
		// Webhooks and APIServices are reached through endpoints, so that nothing dials a cluster IP.
		"--enable-aggregator-routing",
	}
	return errors.Join(
		os.WriteFile(certFile, certPEM, 0o600),
		os.WriteFile(keyFile, keyPEM, 0o600),
		os.WriteFile(tokenFile, []byte(token+",admin,admin,system:masters\n"), 0o600),
	)
}

// Resume starts the API server again after Kill, with the same address and data, and waits until it is ready.
func (s *Server) Resume(ctx context.Context) error {
	log, err := os.Create(filepath.Join(s.dir, "log"))
	if err != nil {
		return err
	}
	defer log.Close()
	command := exec.Command(s.command[0], s.command[1:]...)
	command.Stdout, command.Stderr = log, log
	command.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	if err := command.Start(); err != nil {
		return fmt.Errorf("starting kube-apiserver: %w", err)
	}
	exited := make(chan struct{})
	s.process, s.exited = command.Process, exited
	go func() {
		_ = command.Wait() // its log says more than its status
		close(exited)
	}()
	if err := s.awaitReady(ctx); err != nil {
		text, _ := os.ReadFile(log.Name())
		return fmt.Errorf("waiting for kube-apiserver: %w; its log ends:\n%s", err, text[max(0, len(text)-logTailBytes):])
	}
	return nil
}

func (s *Server) awaitReady(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	client, err := rest.HTTPClientFor(s.REST)
	if err != nil {
		return err
	}
	// The default namespace is the last one that the server creates at startup, and /readyz does not wait for it.
	for _, path := range []string{"/readyz", "/api/v1/namespaces/default"} {
		for !answers(ctx, client, s.REST.Host+path) {
			select {
			case <-ctx.Done():
				return ctx.Err()
			case <-s.exited:
				return errors.New("it has exited")
			case <-time.After(pollInterval):
			}
		}
	}
	return nil
}

func answers(ctx context.Context, client *http.Client, address string) bool {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil {
		return false
	}
	response, err := client.Do(request)
	if err != nil {
		return false
	}
	defer response.Body.Close()
	_, err = io.Copy(io.Discard, response.Body)
	return err == nil && response.StatusCode == http.StatusOK
}

// Kill ends the API server as a crash would. etcd keeps running.
func (s *Server) Kill() {
	if s.process != nil {
		_ = s.process.Kill() // it may have exited already
		<-s.exited
		s.process = nil
	}
}

// Close stops everything and removes its files.
func (s *Server) Close() {
	s.Kill()
	if s.etcd != nil {
		s.etcd.Close()
	}
	_ = os.RemoveAll(s.dir)
}
