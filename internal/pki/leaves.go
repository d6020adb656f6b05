package pki

import (
	"fmt"
	"net/netip"
	"net/url"
	"slices"

	"github.com/skeg-project/skeg/pkg/config"
)

// Node is what a control-plane node's credentials say about it.
type Node struct {
	Name    string
	Address netip.Addr
	// Balancer and APIServerPort are where the node's own clients reach the API servers.
	Balancer      netip.Addr
	APIServerPort uint16
	// ID is unique to this membership: a node that is removed and joins again has another.
	ID string
}

// leafSpec is a certificate that a node needs.
type leafSpec struct {
	name, issuer Name
	request      Request
}

func leafSpecs(cluster *config.Cluster, node Node, overrides config.Overrides) ([]leafSpec, error) {
	endpoint, err := url.Parse(cluster.Endpoint)
	if err != nil || endpoint.Hostname() == "" {
		return nil, fmt.Errorf("the endpoint %q is not a URL such as https://k8s.example.com:6443", cluster.Endpoint)
	}
	// etcd checks a peer's source address against these, and over loopback that is 127.0.0.1 whatever the node's address.
	own := []string{node.Name, node.Address.String(), "localhost", "127.0.0.1", "::1"}
	serving := func(component config.ComponentName, more ...string) []string {
		return slices.Concat(own, more, cluster.Component(component).CertSANs, overrides.Component(component).CertSANs)
	}
	apiServer := []string{
		endpoint.Hostname(), node.Balancer.String(),
		"kubernetes", "kubernetes.default", "kubernetes.default.svc", "kubernetes.default.svc." + cluster.Network.DNSDomain,
	}
	for _, subnet := range cluster.Network.ServiceSubnets {
		apiServer = append(apiServer, subnet.Masked().Addr().Next().String())
	}
	identity := peer(node.Name, slices.Concat(own, []string{endpoint.Hostname()}))
	identity.Organizations, identity.subjectSerial = []string{NodeGroup}, node.ID

	return []leafSpec{
		{APIServer, CA, server("kube-apiserver", serving(config.ComponentAPIServer, apiServer...))},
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
	}, nil
}

func client(user string, groups ...string) Request {
	return Request{CommonName: user, Organizations: groups, Client: true, Lifetime: LeafLifetime}
}

func server(name string, sans []string) Request {
	return Request{CommonName: name, SANs: sans, Server: true, Lifetime: LeafLifetime}
}

func peer(name string, sans []string) Request {
	return Request{CommonName: name, SANs: sans, Server: true, Client: true, Lifetime: LeafLifetime}
}
