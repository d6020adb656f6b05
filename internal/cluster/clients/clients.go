// Package clients makes a daemon's connections: to etcd, to Kubernetes, to components' readiness endpoints and to
// other daemons. It reads the trusted CAs and the certificates at each handshake, so that renewals and rotations take effect.
package clients

import (
	"crypto/tls"
	"errors"
	"maps"
	"net/http"
	"slices"
	"sync"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"

	"github.com/skeg-project/skeg/internal/etcd/admin"
	"github.com/skeg-project/skeg/internal/model/staticpod"
	"github.com/skeg-project/skeg/internal/pkg/livetls"
	"github.com/skeg-project/skeg/internal/pki/pki"
	"github.com/skeg-project/skeg/pkg/config"
)

const (
	dialTimeout = 3 * time.Second
	// pingEvery is the shortest keepalive interval that gRPC allows. The balancer usually closes a dead connection sooner.
	pingEvery = 10 * time.Second
)

// Clients are one node's connections.
type Clients struct {
	// Etcd reaches any member, through the node's balancer. A worker has neither Etcd nor Admin.
	Etcd  *clientv3.Client
	Admin admin.Client

	dir                string
	keys               func() pki.Keys
	node               *config.Node
	kubeHTTP, etcdHTTP *http.Client

	mu    sync.Mutex
	peers map[server]*grpc.ClientConn
	// identity is the certificate that the connections in peers were opened with. retired has those opened with an earlier one.
	identity []byte
	retired  []*grpc.ClientConn
	// trusted is the bundle of skeg's CA when DropRetired was last called.
	trusted string
}

// New returns clients that connect when they are first used.
func New(pkiDir string, keys func() pki.Keys, node *config.Node) (c *Clients, err error) {
	c = &Clients{dir: pkiDir, keys: keys, node: node, peers: map[server]*grpc.ClientConn{}}
	c.kubeHTTP = c.httpClient(pki.CA, pki.SkegProbe)
	c.etcdHTTP = c.httpClient(pki.EtcdCA, pki.EtcdHealthcheckClient)
	if node.Role == config.RoleWorker {
		return c, nil
	}
	c.Etcd, err = c.DialEtcd("https://" + staticpod.BalancedEtcd(node).String())
	c.Admin = admin.Client{Client: c.Etcd, Dial: c.DialEtcd}
	return c, err
}

// Close drops every connection.
func (c *Clients) Close() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.kubeHTTP.CloseIdleConnections()
	c.etcdHTTP.CloseIdleConnections()
	var errs []error
	if c.Etcd != nil {
		errs = append(errs, c.Etcd.Close())
	}
	for _, conn := range slices.AppendSeq(c.retired, maps.Values(c.peers)) {
		errs = append(errs, conn.Close())
	}
	return errors.Join(errs...)
}

// DialEtcd returns a client of one endpoint. The caller closes it.
func (c *Clients) DialEtcd(clientURL string) (*clientv3.Client, error) {
	return clientv3.New(clientv3.Config{
		Endpoints:            []string{clientURL},
		DialKeepAliveTime:    pingEvery,
		DialKeepAliveTimeout: dialTimeout,
		DialOptions:          append(fastReconnect(), c.grpcTLS(pki.EtcdCA, pki.EtcdHealthcheckClient)),
		Logger:               zap.NewNop(),
	})
}

// ServerTLS returns the TLS configuration of skeg's API. The handshake succeeds without a client certificate. A joining node has
// none, and any other client then gets an error that says what it lacks.
func (c *Clients) ServerTLS() *tls.Config {
	return &tls.Config{
		MinVersion:     tls.VersionTLS13,
		ClientAuth:     tls.RequestClientCert,
		GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return c.load(pki.SkegNode) },
	}
}

func (c *Clients) clientTLS(ca, leaf pki.Name) *tls.Config {
	return &tls.Config{
		MinVersion:           tls.VersionTLS12,
		RootCAs:              c.keys().Pool(ca),
		GetClientCertificate: func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return c.load(leaf) },
	}
}

func (c *Clients) grpcTLS(ca, leaf pki.Name) grpc.DialOption {
	return livetls.DialOption(func() (*tls.Config, error) { return c.clientTLS(ca, leaf), nil })
}

func (c *Clients) load(leaf pki.Name) (*tls.Certificate, error) {
	files, err := pki.LoadPair(c.dir, leaf)
	if err != nil {
		return nil, err
	}
	pair, err := files.TLS()
	return &pair, err
}

// fastReconnect replaces gRPC's reconnection delay, which starts at a second and grows to two minutes.
func fastReconnect() []grpc.DialOption {
	return []grpc.DialOption{grpc.WithNoProxy(), grpc.WithConnectParams(grpc.ConnectParams{
		Backoff:           backoff.Config{BaseDelay: 20 * time.Millisecond, Multiplier: 1.2, Jitter: 0.2, MaxDelay: 500 * time.Millisecond},
		MinConnectTimeout: dialTimeout,
	})}
}
