package staticpod

import (
	"net/netip"

	"github.com/skeg-project/skeg/internal/plan"
	"github.com/skeg-project/skeg/pkg/config"
)

// Port is one that a component listens on, at the node's address.
type Port uint16

// The ports.
const (
	EtcdClientPort Port = 2379
	EtcdPeerPort   Port = 2380
	// EtcdHTTPPort is apart from the client port because only then does etcd let gRPC calls finish when it stops.
	EtcdHTTPPort          Port = 2381
	APIServerPort         Port = 6443
	KubeletHealthzPort    Port = 10248
	KubeletPort           Port = 10250
	ControllerManagerPort Port = 10257
	SchedulerPort         Port = 10259
)

// At returns the port at an address.
func (p Port) At(address netip.Addr) netip.AddrPort { return netip.AddrPortFrom(address, uint16(p)) }

// URL returns the port's URL at an address.
func (p Port) URL(address netip.Addr) string { return "https://" + p.At(address).String() }

var readiness = map[config.ComponentName]struct {
	port Port
	path string
}{
	config.ComponentEtcd:              {EtcdHTTPPort, "/readyz"},
	config.ComponentAPIServer:         {APIServerPort, "/readyz"},
	config.ComponentControllerManager: {ControllerManagerPort, "/healthz"},
	config.ComponentScheduler:         {SchedulerPort, "/readyz"},
}

// ReadyURL returns where a component tells any node whether it is ready. The balancer and the kubelet have no such place.
func ReadyURL(name config.ComponentName, address netip.Addr) (string, bool) {
	at, ok := readiness[name]
	return at.port.URL(address) + at.path, ok
}

// KubeletHealthz returns where the kubelet tells its own node whether it is well. That has no TLS, so it is on loopback.
func KubeletHealthz(node *config.Node) netip.AddrPort {
	if node.Address.IsLoopback() {
		return KubeletHealthzPort.At(node.Address)
	}
	return KubeletHealthzPort.At(node.Balancer.Address)
}

// BalancedAPIServer returns where the node's own clients reach the API servers.
func BalancedAPIServer(node *config.Node) netip.AddrPort {
	return Port(node.Balancer.APIServerPort).At(node.Balancer.Address)
}

// BalancedEtcd returns where the node's own clients reach etcd.
func BalancedEtcd(node *config.Node) netip.AddrPort {
	return Port(node.Balancer.EtcdPort).At(node.Balancer.Address)
}

func listeners(name config.ComponentName, node *config.Node) []netip.AddrPort {
	at := node.Address
	switch name {
	case config.ComponentEtcd:
		return []netip.AddrPort{EtcdClientPort.At(at), EtcdPeerPort.At(at), EtcdHTTPPort.At(at)}
	case config.ComponentAPIServer:
		return []netip.AddrPort{APIServerPort.At(at)}
	case config.ComponentControllerManager:
		return []netip.AddrPort{ControllerManagerPort.At(at)}
	case config.ComponentScheduler:
		return []netip.AddrPort{SchedulerPort.At(at)}
	case config.ComponentKubelet:
		return []netip.AddrPort{KubeletPort.At(at), KubeletHealthz(node)}
	}
	if node.Role == config.RoleWorker {
		return []netip.AddrPort{BalancedAPIServer(node)}
	}
	return []netip.AddrPort{BalancedAPIServer(node), BalancedEtcd(node)}
}

// Listeners returns every address that the node's components listen on.
func Listeners(node *config.Node) []netip.AddrPort {
	var all []netip.AddrPort
	for _, name := range plan.Of(node) {
		all = append(all, listeners(name, node)...)
	}
	return all
}
