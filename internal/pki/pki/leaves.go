package pki

import (
	"cmp"
	"fmt"
	"net/netip"
	"net/url"
	"slices"
	"time"

	"github.com/skeg-project/skeg/pkg/config"
)

// Node is what a control-plane node's credentials say about it.
type Node struct {
	Name    string
	Address netip.Addr
	// Balancer and APIServerPort are where the node's own clients reach the API servers.
	Balancer      netip.Addr
	APIServerPort uint16
	// ID is the node's member ID. A node that is removed and joins again gets a new one.
	ID string
	// Kubelet is set if the node runs a kubelet. Server is the address at which that kubelet reaches the node's own API server.
	Kubelet bool
	Server  netip.AddrPort
}

func (n Node) balanced() netip.AddrPort { return netip.AddrPortFrom(n.Balancer, n.APIServerPort) }

// clientOverlap is how long a Kubernetes client's old certificate must stay valid after its renewal. client-go keeps a
// connection with the old certificate for up to five minutes, and the server checks the expiry at every request.
const clientOverlap = 10 * time.Minute

// leafSpec is a certificate that a node needs.
type leafSpec struct {
	name, issuer Name
	request      Request
}

// ofDaemon reports whether skegd and its balancer use the leaf, rather than a component. They can change keys while they run.
func (s leafSpec) ofDaemon() bool {
	return slices.Contains([]Name{SkegNode, SkegProbe, SkegKubernetesClient, EtcdHealthcheckClient}, s.name)
}

func leafSpecs(cluster *config.Cluster, node Node, overrides config.Overrides) ([]leafSpec, error) {
	endpoint, err := url.Parse(cluster.Endpoint)
	if err != nil || endpoint.Hostname() == "" {
		return nil, fmt.Errorf("the endpoint %q is not a URL such as https://k8s.example.com:6443", cluster.Endpoint)
	}
	// etcd checks a peer's source address against these SANs. Over loopback, the source is 127.0.0.1 whatever the node's address.
	own := []string{node.Name, node.Address.String(), "localhost", "127.0.0.1", "::1"}
	serving := func(component config.ComponentName, more ...string) []string {
		return slices.Concat(own, more, cluster.Component(component).CertSANs, overrides.Component(component).CertSANs)
	}
	identity := peer(node.Name, slices.Concat(own, []string{endpoint.Hostname()}))
	identity.Organizations, identity.subjectSerial = []string{NodeGroup}, node.ID

	specs := []leafSpec{
		{APIServer, CA, server("kube-apiserver", serving(config.ComponentAPIServer, append(APIServerNames(cluster), node.Balancer.String())...))},
		{APIServerKubeletClient, CA, client(KubeletClientUser)},
		{APIServerEtcdClient, EtcdCA, client("kube-apiserver-etcd-client")},
		{FrontProxyClient, FrontProxyCA, client(FrontProxyUser)},
		// etcd's HTTP gateway calls its gRPC server with the serving certificate.
		{EtcdServer, EtcdCA, peer(node.Name, serving(config.ComponentEtcd, node.Balancer.String()))},
		{EtcdPeer, EtcdCA, peer(node.Name, own)},
		{EtcdHealthcheckClient, EtcdCA, client("kube-etcd-healthcheck-client")},
		{ControllerManager, CA, client("system:kube-controller-manager")},
		{ControllerManagerServer, CA, server("kube-controller-manager", serving(config.ComponentControllerManager))},
		{Scheduler, CA, client("system:kube-scheduler")},
		{SchedulerServer, CA, server("kube-scheduler", serving(config.ComponentScheduler))},
		{SkegKubernetesClient, CA, client("skeg", "system:masters")},
		{SkegProbe, CA, client("skeg:probe", "system:monitoring")},
		{SkegNode, SkegCA, identity},
	}
	if node.Kubelet {
		specs = append(specs, leafSpec{KubeletClient, CA, client("system:node:"+node.Name, "system:nodes")})
	}
	for i := range specs {
		request := &specs[i].request
		if request.Lifetime = Lifetime(cluster); !request.Server && specs[i].issuer != EtcdCA {
			request.overlap = max(0, clientOverlap-request.Lifetime/3)
		}
	}
	return specs, nil
}

// APIServerNames returns the names and addresses that all API servers share. Each server also has its node's name and address.
func APIServerNames(cluster *config.Cluster) []string {
	names := []string{"localhost", "kubernetes", "kubernetes.default", "kubernetes.default.svc", "kubernetes.default.svc." + cluster.Network.DNSDomain}
	if endpoint, err := url.Parse(cluster.Endpoint); err == nil {
		names = append(names, endpoint.Hostname())
	}
	if address := cluster.VIP.Address; address.IsValid() {
		names = append(names, address.String())
	}
	for _, subnet := range cluster.Network.ServiceSubnets {
		names = append(names, subnet.Masked().Addr().Next().String())
	}
	return append(names, cluster.APIServer.CertSANs...)
}

// IsAPIServerName reports whether a name or an address matches one of APIServerNames, as a TLS client would match
// it. A worker must not have such a name or address. Its kubelet's serving certificate comes from the same CA as the
// API servers', so it could impersonate them.
func IsAPIServerName(cluster *config.Cluster, host string) bool {
	return Request{SANs: APIServerNames(cluster)}.template().VerifyHostname(host) == nil
}

// Lifetime returns how long a cluster's node certificates are valid.
func Lifetime(cluster *config.Cluster) time.Duration {
	return cmp.Or(cluster.Certificates.Lifetime.Std(), LeafLifetime)
}

func client(user string, groups ...string) Request {
	return Request{CommonName: user, Organizations: groups, Client: true}
}

func server(name string, sans []string) Request {
	return Request{CommonName: name, SANs: sans, Server: true}
}

func peer(name string, sans []string) Request {
	return Request{CommonName: name, SANs: sans, Server: true, Client: true}
}
